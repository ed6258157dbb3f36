//! The kinds of definitions, and their names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use utoipa::ToSchema;

use crate::maps::IntoMap;
use crate::source::site::PART;
use crate::store::named::{self, Version};
use crate::store::uses::User;

/// A kind of definition.
// A change set takes them in this order, in which each uses only its own kind and earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = DefinitionKind)]
pub enum Kind {
    Source,
    Action,
    Profile,
    Tah,
    Concept,
    Event,
    Stream,
    Rule,
}

impl Kind {
    /// Those that `export` writes and `apply` reads. Of a source, that is its lists of columns.
    pub const IN_FILES: [Kind; 7] = [
        Kind::Source,
        Kind::Action,
        Kind::Profile,
        Kind::Tah,
        Kind::Concept,
        Kind::Event,
        Kind::Rule,
    ];

    /// Its table, its route under `/v1`, its member in an export, and its folder.
    pub fn plural(self) -> &'static str {
        match self {
            Kind::Source => "sources",
            Kind::Action => "actions",
            Kind::Profile => "profiles",
            Kind::Tah => "tahs",
            Kind::Concept => "concepts",
            Kind::Event => "events",
            Kind::Stream => "streams",
            Kind::Rule => "rules",
        }
    }

    /// Its name in messages, and in [`crate::store::uses`].
    pub fn word(self) -> &'static str {
        self.plural().trim_end_matches('s')
    }

    /// Whether it is written in the rule language, and not in JSON.
    pub fn is_text(self) -> bool {
        matches!(self, Kind::Event | Kind::Rule)
    }

    pub fn named(self, name: &str) -> Key {
        Key { kind: self, name: name.into() }
    }
}

/// Which definition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[schema(as = DefinitionName)]
pub struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub(super) fn gives_terms(&self) -> bool {
        matches!(self.kind, Kind::Tah | Kind::Concept)
    }

    pub(super) fn of(user: &User) -> Option<Key> {
        Some(serde_json::from_value::<Kind>(user.kind.as_str().into()).ok()?.named(&user.name))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} {:?}", self.kind.word(), self.name)
    }
}

pub(super) type Versions = BTreeMap<Key, Version>;

/// The versions of those among `keys` that are stored.
pub(super) async fn versions_of(db: &mut PgConnection, keys: Vec<&Key>) -> sqlx::Result<Versions> {
    let mut found = Versions::new();
    for keys in keys.chunk_by(|a, b| a.kind == b.kind) {
        let names = Vec::from_iter(keys.iter().map(|key| key.name.as_str()));
        found.extend(versions(db, keys[0].kind, Some(&names)).await?);
    }
    Ok(found)
}

/// The versions of all that an export holds whole, and that `prune` may delete.
pub(super) async fn versions_in_files(db: &mut PgConnection) -> sqlx::Result<Versions> {
    let mut found = Versions::new();
    for kind in Kind::IN_FILES.into_iter().filter(|kind| *kind != Kind::Source) {
        found.extend(versions(db, kind, None).await?);
    }
    // What a site runs for its parent is neither exported nor pruned.
    found.retain(|key, _| key.kind != Kind::Rule || !key.name.starts_with(PART));
    Ok(found)
}

async fn versions(
    db: &mut PgConnection,
    kind: Kind,
    of: Option<&[&str]>,
) -> sqlx::Result<Versions> {
    let rows = named::versions(db, kind.plural(), of).await?;
    Ok(rows.into_iter().map(|(name, version)| (Key { kind, name }, version)).into_map())
}
