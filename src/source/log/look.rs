//! Looks for what was written before a snapshot and is not in it.

use std::sync::Arc;

use watchword_engine::sources::{HOME, qualified_name, table_at};

use super::super::{Writer, Writers};
use crate::postgres::Error;
use crate::source::database::{Cursor, Database, TableName};

/// The writers that a reader lacks once it is at `end`, as far as `last` and the database tell. That
/// is so many microseconds `ahead` of the home database.
pub(super) async fn look(
    (source, database): (&str, &Database),
    end: &Cursor,
    last: &Writers,
    ahead: i64,
) -> Result<Writers, Error> {
    // No absence may overlook the rows of a new child.
    database.adopt_children().await?;
    // In this order, so that one that commits in between is found by the second.
    let (clock, running) = database.running_writers().await?;
    let committed = database.unread_since(end).await?;
    let looked_at = clock - ahead;
    let named = |TableName { schema, name }| {
        Arc::from(table_at(Some(source).filter(|it| *it != HOME), &qualified_name(&schema, &name)))
    };
    let running = running.into_iter().map(|(xid, table, began)| {
        let table = named(table);
        let is_same = |it: &&Writer| it.table == table && it.running.is_some_and(|it| it.0 == xid);
        last.open.iter().find(is_same).cloned().unwrap_or_else(|| Writer {
            since: began.map_or(last.looked_at, |began| last.looked_at.max(began - ahead)),
            running: Some((xid, looked_at)),
            table,
        })
    });
    let committed = committed.into_iter().map(|(table, since)| Writer {
        table: named(table),
        since: since - ahead,
        running: None,
    });
    Ok(Writers { until: last.until, looked_at, open: running.chain(committed).collect() })
}
