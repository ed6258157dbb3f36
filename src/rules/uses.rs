//! What a rule depends on.

use watchword_engine::align::Listing;
use watchword_engine::compile::Compiled;

use crate::hierarchy;
use crate::store::{actions, events, streams};

/// Each as `(kind, name)`.
pub fn uses_of(compiled: &Compiled) -> Vec<(&str, &str)> {
    let actions = compiled.plan.actions().map(|(name, _)| (actions::KIND, name));
    let events = compiled.events.iter().map(|name| (events::KIND, name.as_str()));
    let tables = compiled.plan.tables().iter().map(|watched| &watched.table);
    let streams = tables.filter_map(|table| Listing::of(&table.schema, &table.name));
    let streams = streams.map(|(_, stream)| (streams::KIND, stream));
    actions.chain(hierarchy::uses_of(compiled)).chain(events).chain(streams).collect()
}
