//! Stored definitions, by kind and name.

use std::collections::BTreeMap;

use crate::store::{actions, concepts, events, profiles, rules, sources, streams, tahs};

#[derive(Default)]
pub struct Stored {
    pub sources: BTreeMap<String, sources::StoredSource>,
    pub actions: BTreeMap<String, actions::StoredAction>,
    pub profiles: BTreeMap<String, profiles::StoredProfile>,
    pub tahs: BTreeMap<String, tahs::StoredTah>,
    pub concepts: BTreeMap<String, concepts::StoredConcept>,
    pub events: BTreeMap<String, events::StoredEvent>,
    pub streams: BTreeMap<String, streams::StoredStream>,
    pub rules: BTreeMap<String, rules::StoredRule>,
}
