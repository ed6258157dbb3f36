//! All definitions as one document: `export` writes it, and `apply` makes a change set of it.

mod apply;
mod diff;
mod export;
mod secrets;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use diff::Applied;

use super::kind::{Key, Kind};

/// What this release writes. It reads every format up to it.
pub const FORMAT: u32 = 1;

pub type Members = Map<String, Value>;
type Bodies = BTreeMap<String, Members>;

/// Definitions by kind and name, each as the body of its own `PUT`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(examples(json!({"format": 1, "rules": {"big": {"source": "ON INSERT ON orders IF total > 100"}}})))]
pub struct Definitions {
    /// The format that they are written in. By default, the newest.
    format: Option<u32>,
    /// The lists of columns of each source that has any.
    #[serde(skip_serializing_if = "Bodies::is_empty")]
    #[schema(value_type = Object)]
    sources: Bodies,
    #[schema(value_type = Object)]
    actions: Bodies,
    #[schema(value_type = Object)]
    profiles: Bodies,
    #[schema(value_type = Object)]
    tahs: Bodies,
    #[schema(value_type = Object)]
    concepts: Bodies,
    #[schema(value_type = Object)]
    events: Bodies,
    #[schema(value_type = Object)]
    rules: Bodies,
}

impl Definitions {
    pub fn into_bodies(self) -> impl Iterator<Item = (Key, Members)> {
        let Definitions { sources, actions, profiles, tahs, concepts, events, rules, format: _ } =
            self;
        let kinds = Kind::IN_FILES
            .into_iter()
            .zip([sources, actions, profiles, tahs, concepts, events, rules]);
        kinds.flat_map(|(kind, bodies)| {
            bodies.into_iter().map(move |(name, body)| (Key { kind, name }, body))
        })
    }
}

/// Without the members that say nothing.
fn given(mut members: Members) -> Members {
    members.retain(|_, value| !value.is_null());
    members
}
