//! TAHs and concepts as the service keeps them: what each is a hierarchy of, how its rows are read
//! from the source, and how the compiler learns of it. The algorithms are in `watchword_tah`.

pub mod build;
mod catalog;
pub mod concept;
mod data;
pub mod definition;
pub mod groups;
mod names;
pub mod progress;
pub mod query;
mod subject;
pub mod template;
mod values;

use std::sync::Arc;

use sqlx::PgConnection;
use watchword_engine::compile::{Grouped, NamedTah, Need, TahVersion};
use watchword_engine::syntax::quote_name;

pub use catalog::fill_catalog;
pub use names::{table, written};
pub use values::Values;

use self::definition::{Definition, Generate};
use super::Error;
use crate::postgres;
use crate::source::Sources;
use crate::store::tahs::{self, Content, StoredTah};
use watchword_engine::row::Table;

/// A TAH that a rule needed, and that is not stored yet.
#[derive(Clone)]
pub struct Generated {
    /// As the compiler wants it, at version 1.
    pub named: NamedTah,
    content: Content,
    grouped: Option<Arc<Grouped>>,
    instance_of: Option<(String, String)>,
}

/// Makes the TAH that the compiler asks for. Gives its name, and it or why there can be none.
pub async fn generate_needed(
    sources: &Sources,
    need: &Need,
) -> Result<(String, Result<Generated, String>), postgres::Error> {
    let (name, definition, instance_of) = match need {
        Need::DefaultTah { name, table, column, per, zone } => {
            let (per, zone) = (Some(per.clone()).filter(|per| !per.is_empty()), zone.clone());
            let query = table.query.as_ref().map(|query| query.select.clone());
            let (table, column) = (Some(names::written(table)), Some(column.clone()));
            let generate = Some(Generate::default());
            (
                name,
                Ok(Definition {
                    table,
                    column,
                    per,
                    zone,
                    query,
                    generate,
                    ..Definition::default()
                }),
                None,
            )
        }
        Need::ScaleTah { name, table, column } => {
            let from = names::written(&Table { source: None, ..table.clone() });
            let from = table.query.as_ref().map_or(from, |query| format!("{} q", query.select));
            let query = Some(format!("SELECT {} FROM {from}", quote_name(column)));
            // A query runs in the source of the table that stands beside it.
            let table = table.source.is_some().then(|| names::written(table));
            let terms = Some(vec!["lower".into(), "upper".into()]);
            let generate = Some(Generate { terms, ..Generate::default() });
            (name, Ok(Definition { table, query, generate, ..Definition::default() }), None)
        }
        Need::InstanceTah { name, template, arguments } => {
            let definition = decode::<Definition>(&template.definition).map_err(Error::from);
            let definition = definition.and_then(|definition| definition.instance(arguments));
            (name, definition, Some((template.name.clone(), arguments.clone())))
        }
        Need::Table(_) | Need::Type(_) | Need::Facts(_) | Need::Groups { .. } => {
            return Err(postgres::Error::Refused("this need is not for a TAH".into()));
        }
    };
    let made = async {
        let content = definition?.generate_tree(sources, name, None).await?;
        let named = catalog::named(name, 1, &content)?;
        let grouped =
            content.new_groups.as_ref().map(|all| groups::grouped(&content, all.to_vec()));
        Ok(Generated { named, grouped: grouped.transpose()?.map(Arc::new), content, instance_of })
    };
    match made.await {
        Err(Error::Source(error)) => Err(error),
        made => Ok((name.clone(), made.map_err(|error| error.to_string()))),
    }
}

impl Generated {
    /// Its entry in a catalog's `groups`.
    pub(super) fn groups<E>(&self) -> Option<(TahVersion, Result<Arc<Grouped>, E>)> {
        Some(((self.named.name.clone(), self.named.version), Ok(self.grouped.clone()?)))
    }

    pub async fn store(&self, tx: &mut PgConnection) -> sqlx::Result<StoredTah> {
        tahs::put(tx, &self.named.name, &self.content, self.instance_of.as_ref()).await
    }
}

/// The stored tree.
pub fn tree_of(stored: &StoredTah) -> Result<watchword_tah::Tah, Error> {
    let Some(tree) = &stored.content.tree else {
        return Err(Error::Invalid(format!(
            "{0} has parameters, and so a tree for each set of arguments; those are TAHs of their \
             own, named {0}(…)",
            stored.name
        )));
    };
    Ok(decode(tree)?)
}

/// Reads JSON that we stored.
pub fn decode<T: serde::de::DeserializeOwned>(text: &str) -> sqlx::Result<T> {
    serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Writes JSON to store.
pub fn encode(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|error| sqlx::Error::Encode(error.into()))
}
