//! A source's lists of columns, and keeping them on their columns through renames.

use std::collections::BTreeSet;

use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::row::Table;

use super::database::{Database, List, Pin, TableName};
use super::{Registered, Sources, of_store};
use crate::postgres::Error;
use crate::store::sources::{self, StoredSource};

/// The members of a source's definition that list columns. They are all of it that files hold.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lists {
    pub exclude_columns: Vec<String>,
    pub hide_columns: Vec<String>,
    pub reveal_columns: Vec<String>,
}

impl Lists {
    pub fn of(stored: &StoredSource) -> Lists {
        let definition: Value = serde_json::from_str(&stored.definition).unwrap_or_default();
        let list = |name: &str| Vec::deserialize(&definition[name]).unwrap_or_default();
        Lists {
            exclude_columns: list("exclude_columns"),
            hide_columns: list("hide_columns"),
            reveal_columns: list("reveal_columns"),
        }
    }

    pub fn of_pins(pins: &[Pin]) -> Lists {
        let list =
            |list| pins.iter().filter(|pin| pin.list == list).map(|pin| pin.column.sql()).collect();
        Lists {
            exclude_columns: list(List::Exclude),
            hide_columns: list(List::Hide),
            reveal_columns: list(List::Reveal),
        }
    }

    /// As the members of a JSON object.
    pub fn members(&self) -> Map<String, Value> {
        if let Value::Object(members) = json!(self) { members } else { Map::new() }
    }
}

/// A source's pins, as they were when it was last looked at.
pub async fn stored_pins(db: impl PgExecutor<'_>, source: &str) -> Result<Vec<Pin>, Error> {
    let text = sources::pins(db, source).await.map_err(of_store)?;
    let pins = text.map_or(Ok(Vec::new()), |text| serde_json::from_str(&text));
    pins.map_err(|_| Error::Refused(format!("cannot read the listed columns of {source:?}")))
}

/// Stores a source's pins, and has its definition list them by the names that they now have.
pub async fn store_pins(tx: &mut PgConnection, source: &str, pins: &[Pin]) -> sqlx::Result<()> {
    let Some(stored) = sources::get(&mut *tx, source).await? else { return Ok(()) };
    let lists = Lists::of_pins(pins);
    if Lists::of(&stored) != lists {
        let mut definition: Map<_, _> = serde_json::from_str(&stored.definition)
            .map_err(|error| sqlx::Error::Decode(error.into()))?;
        definition.extend(lists.members());
        sources::put(tx, source, (&Value::from(definition).to_string(), &stored.needs)).await?;
    }
    sources::set_pins(tx, source, &json!(pins).to_string()).await
}

impl Sources {
    /// Tells tables of a database which of their columns it lists.
    pub(super) async fn list_in(
        &self,
        registered: &Registered,
        tables: &mut [&mut Table],
    ) -> Result<(), Error> {
        let mut pins = stored_pins(&self.pool, &registered.name).await?;
        // Every watched table may have guesses, and each is its own table's alone.
        pins.retain(|pin| {
            pin.list != List::Guessed || tables.iter().any(|it| pin.column.is_of(it))
        });
        registered.database()?.follow(&pins, tables).await.map(drop)
    }
}

impl Registered {
    /// The pins of these lists. It changes nothing.
    pub async fn pin(&self, db: impl PgExecutor<'_>, lists: &Lists) -> Result<Vec<Pin>, Error> {
        let database = self.database()?;
        let known = self.with_excluded(stored_pins(db, &self.name).await?).await?;
        let mut pins = Vec::new();
        for (list, names) in [
            (List::Exclude, &lists.exclude_columns),
            (List::Hide, &lists.hide_columns),
            (List::Reveal, &lists.reveal_columns),
        ] {
            for name in names {
                pins.push(database.pin(list, name, &known).await?);
            }
        }
        pins.extend(known.into_iter().filter(|pin| pin.list == List::Guessed));
        let pins = database.follow(&pins, &mut []).await?;
        let Lists { hide_columns, reveal_columns, .. } = Lists::of_pins(&pins);
        match hide_columns.iter().find(|name| reveal_columns.contains(name)) {
            Some(name) => Err(Error::Refused(format!(
                "{name} is in both hide_columns and reveal_columns; take it out of one"
            ))),
            None => Ok(pins),
        }
    }

    /// Brings the lists in step with renames, and pins the credentials of these tables. The caller
    /// keeps edits that use the source waiting.
    pub async fn follow_columns(
        &self,
        tx: &mut PgConnection,
        watched: &BTreeSet<TableName>,
    ) -> Result<(), Error> {
        let Ok(database) = self.database() else { return Ok(()) };
        let edits = OptionFuture::from(self.with_log().map(Database::edits)).await.transpose()?;
        let before = stored_pins(&mut *tx, &self.name).await?;
        let mut pins = self.with_excluded(before.clone()).await?;
        pins.extend(database.guess(watched).await?);
        let pins = database.follow(&pins, &mut []).await?;
        if pins != before {
            store_pins(tx, &self.name, &pins).await.map_err(of_store)?;
        }
        match edits {
            Some(edits) if !pins.is_empty() => database.exclude(&pins, edits).await,
            _ => Ok(()),
        }
    }

    /// Adds what the database itself leaves out, which an earlier release kept only there.
    async fn with_excluded(&self, mut pins: Vec<Pin>) -> Result<Vec<Pin>, Error> {
        let Some(database) = self.with_log() else { return Ok(pins) };
        for pin in database.excluded().await? {
            let known = pins.iter().filter(|it| it.list == List::Exclude);
            let is_new = known.flat_map(Pin::names).all(|name| *name != pin.column);
            pins.extend(is_new.then_some(pin));
        }
        Ok(pins)
    }
}
