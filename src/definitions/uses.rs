//! What a rule depends on.

use watchword_engine::align::Listing;
use watchword_engine::compile::Compiled;
use watchword_engine::sources::first;

use crate::catalog::hierarchy;
use crate::store::{actions, events, sources, streams};

/// Each as `(kind, name)`.
pub fn uses_of(compiled: &Compiled) -> Vec<(&str, &str)> {
    let actions = compiled.plan.actions().map(|(name, _)| (actions::KIND, name));
    let events = compiled.events.iter().map(|name| (events::KIND, name.as_str()));
    let tables = compiled.plan.tables().iter().map(|watched| &watched.table);
    let paths = tables.clone().filter_map(|table| table.source.as_deref());
    let sources = paths.map(|path| (sources::KIND, first(path).0));
    let streams = tables
        .filter(|table| table.source.is_none())
        .filter_map(|table| Listing::of(&table.schema, &table.name));
    let streams = streams.map(|(_, stream)| (streams::KIND, stream));
    actions
        .chain(hierarchy::uses_of(compiled))
        .chain(events)
        .chain(streams)
        .chain(sources)
        .collect()
}
