//! Finds the tables and columns that a request names, and words a slip as it would be for a rule.

use watchword_engine::compile::{TableName, no_such_table};
use watchword_engine::qualified_name;
use watchword_engine::row::Table;
use watchword_engine::syntax::quote_name;

use super::Error;
use crate::notification::{Described, Source};

/// The table that a rule would mean by `text`, or else the one that is called exactly that.
pub async fn table(source: &Source, text: &str) -> Result<Table, Error> {
    let parsed = TableName::parse(text);
    let folded = parsed.iter().map(|name| (name.schema.as_deref(), name.name.as_str()));
    let mut found = source.describe(&folded.chain([(None, text)]).collect::<Vec<_>>()).await?;
    let best = found.iter().position(|described| !matches!(described, Described::Missing { .. }));
    let why = match found.swap_remove(best.unwrap_or(0)) {
        Described::Table(table) => return Ok(table),
        Described::Unwatchable(why) => why,
        Described::Missing { existing } => no_such_table(text, &existing),
    };
    Err(Error::Invalid(format!("table: {why}")))
}

/// The table's name as a person would write it.
pub fn written(table: &Table) -> String {
    match table.schema.as_str() {
        "public" => quote_name(&table.name),
        schema => qualified_name(schema, &table.name),
    }
}

/// A name after PostgreSQL's folding and unquoting. What is no name stays as it is.
pub fn folded(text: &str) -> String {
    let parsed = TableName::parse(text).filter(|name| name.schema.is_none());
    parsed.map_or_else(|| text.to_owned(), |name| name.name)
}
