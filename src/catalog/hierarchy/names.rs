//! Finds the tables and columns that a request names, and words a mistake as it would be for a rule.

use watchword_engine::compile::{NoTable, TableName, no_such_table};
use watchword_engine::row::{Query, Table};
use watchword_engine::sources::table_at;
use watchword_engine::syntax::quote_name;

use super::Error;
use crate::source::Sources;

/// The table that a rule would mean by `text`, or else the one that is called exactly that.
pub async fn table(sources: &Sources, text: &str) -> Result<Table, Error> {
    let exactly = TableName { name: text.into(), ..TableName::default() };
    let names: Vec<_> = TableName::parse(text).into_iter().chain([exactly]).collect();
    let mut found = sources.describe(&names, true).await?;
    let best = found
        .iter()
        .position(|it| matches!(it, Ok(_) | Err(NoTable::Unwatchable(_) | NoTable::OnlyRows(..))));
    let why = match found.swap_remove(best.unwrap_or(0)) {
        Ok(table) => return Ok(table),
        Err(NoTable::Unwatchable(why) | NoTable::OnlyRows(why, _)) => why,
        Err(NoTable::Missing(existing)) => no_such_table(text, &existing),
        Err(NoTable::NoSource(_)) => format!("{text} names no source that is registered"),
    };
    Err(Error::Invalid(format!("table: {why}")))
}

/// What stands for a `DEFINE QUERY`, if `text` is the name that the rows of one carry.
pub fn of_query(text: &str) -> Option<Table> {
    let TableName { source, schema, name, .. } = TableName::parse(text)?;
    let schema = schema.filter(|schema| schema == Query::SCHEMA)?;
    Some(Table { source, schema, name, ..Table::default() })
}

/// The table's name as a person would write it.
pub fn written(table: &Table) -> String {
    match table.schema.as_str() {
        "public" => table_at(table.source.as_deref(), &quote_name(&table.name)),
        _ => table.full_name(),
    }
}

/// A name after PostgreSQL's folding and unquoting. What is no name stays as it is.
pub fn folded(text: &str) -> String {
    let parsed =
        TableName::parse(text).filter(|name| name.schema.is_none() && name.source.is_none());
    parsed.map_or_else(|| text.to_owned(), |name| name.name)
}
