//! TAHs and concepts as the service keeps them: what each is a hierarchy of, how its rows are read
//! from the source, and how the compiler learns of it. The algorithms are in `watchword_tah`.

pub mod build;
mod catalog;
pub mod change;
mod data;
pub mod definition;
mod names;
pub mod progress;
mod subject;

use sqlx::PgConnection;
use watchword_engine::compile::{NamedTah, Need};

pub use catalog::fill_catalog;

use self::definition::{Definition, Generate};
use crate::notification::{self, Source};
use crate::store::tahs::{self, Content};

/// A TAH's kind in [`crate::store::uses`].
pub const KIND: &str = "tah";

/// Why a hierarchy could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request or the data is at fault, and the text says how.
    #[error("{0}")]
    Invalid(String),
    /// The source could not be asked.
    #[error(transparent)]
    Source(notification::Error),
    /// The home database failed.
    #[error(transparent)]
    Store(#[from] sqlx::Error),
}

impl From<watchword_tah::Error> for Error {
    fn from(error: watchword_tah::Error) -> Error {
        Error::Invalid(error.to_string())
    }
}

impl From<notification::Error> for Error {
    fn from(error: notification::Error) -> Error {
        match error {
            notification::Error::Statement { message, hint: Some(hint), .. } => {
                Error::Invalid(format!("{message}; {hint}"))
            }
            notification::Error::Statement { message, .. } => Error::Invalid(message),
            other => Error::Source(other),
        }
    }
}

/// A TAH that a rule needed, and that is not stored yet.
#[derive(Clone)]
pub struct Generated {
    /// As the compiler wants it, at version 1.
    pub named: NamedTah,
    content: Content,
    instance_of: Option<(String, String)>,
}

/// Makes the TAH that the compiler asks for. Gives its name, and it or why there can be none.
pub async fn generate_needed(
    source: &Source,
    need: &Need,
) -> Result<(String, Result<Generated, String>), notification::Error> {
    let Need::DefaultTah { name, table, column } = need else {
        return Err(notification::Error::Refused("this need is not for a TAH".into()));
    };
    let definition = Definition {
        table: Some(names::written(table)),
        column: Some(column.clone()),
        generate: Some(Generate::default()),
        ..Definition::default()
    };
    let made = async {
        let content = build::generate(source, name, &definition).await?;
        let named = catalog::named(name, 1, &content)?;
        Ok(Generated { named, content, instance_of: None })
    };
    match made.await {
        Err(Error::Source(error)) => Err(error),
        made => Ok((name.clone(), made.map_err(|error| error.to_string()))),
    }
}

/// Stores it, unless a TAH of its name has been stored meanwhile.
pub async fn store_generated(tx: &mut PgConnection, generated: &Generated) -> sqlx::Result<()> {
    let Generated { named, content, instance_of } = generated;
    if tahs::get(&mut *tx, &named.name).await?.is_none() {
        tahs::put(tx, &named.name, content, instance_of.as_ref()).await?;
    }
    Ok(())
}

/// Reads JSON that we stored.
pub fn decode<T: serde::de::DeserializeOwned>(text: &str) -> sqlx::Result<T> {
    serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Writes JSON to store.
pub fn encode(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}
