//! What a rule depends on.

use watchword_engine::compile::Compiled;

use crate::hierarchy;
use crate::store::{actions, events};

/// Each as `(kind, name)`.
pub fn uses_of(compiled: &Compiled) -> Vec<(&str, &str)> {
    let actions = compiled.plan.actions().map(|(name, _)| (actions::KIND, name));
    let events = compiled.events.iter().map(|name| (events::KIND, name.as_str()));
    actions.chain(hierarchy::uses_of(compiled)).chain(events).collect()
}
