//! Finds the tables and columns that a request names, and words a slip as it would be for a rule.

use watchword_engine::compile::{Catalog, Need, NoTable, NotCompiled, compile};
use watchword_engine::qualified_name;
use watchword_engine::row::Table;
use watchword_engine::syntax::quote_name;

use super::Error;
use crate::notification::{Described, Source};

/// The table that a rule would mean by `text`, or else the one that is called exactly that.
pub async fn table(source: &Source, text: &str) -> Result<Table, Error> {
    let rule = format!("ON {text} DUE now()");
    let wanted = wanted(&rule);
    let folded = wanted.iter().map(|name| (name.schema.as_deref(), name.name.as_str()));
    let mut found = source.describe(&folded.chain([(None, text)]).collect::<Vec<_>>()).await?;
    let best = found.iter().position(|described| !matches!(described, Described::Missing { .. }));
    let existing = match found.swap_remove(best.unwrap_or(0)) {
        Described::Table(table) => return Ok(table),
        Described::Unwatchable(why) => return Err(Error::Invalid(format!("table: {why}"))),
        Described::Missing { existing } => existing,
    };
    let mut catalog = Catalog::default();
    catalog.tables.extend(wanted.clone().map(|name| (name, Err(NoTable::Missing(existing)))));
    let why = wanted.and_then(|_| complaint(&rule, &catalog));
    Err(Error::Invalid(format!("table: {}", why.unwrap_or(format!("no table is called {text}")))))
}

/// Says that the table has no such column, and which one may be meant.
pub fn no_column(table: &Table, column: &str) -> String {
    let rule = format!("ON UPDATE OF {} ON {}", quote_name(column), written(table));
    let mut catalog = Catalog::default();
    catalog.tables.extend(wanted(&rule).map(|name| (name, Ok(table.clone()))));
    complaint(&rule, &catalog).unwrap_or(format!("{} has no column {column}", table.name))
}

/// The table's name as a person would write it.
pub fn written(table: &Table) -> String {
    match table.schema.as_str() {
        "public" => quote_name(&table.name),
        schema => qualified_name(schema, &table.name),
    }
}

fn wanted(rule: &str) -> Option<watchword_engine::compile::TableName> {
    let Err(NotCompiled::Needs(needs)) = compile(rule, &Catalog::default()) else { return None };
    match needs.as_slice() {
        [Need::Table(name)] => Some(name.clone()),
        _ => None,
    }
}

fn complaint(rule: &str, catalog: &Catalog) -> Option<String> {
    let Err(NotCompiled::Refused(faults)) = compile(rule, catalog) else { return None };
    let fault = faults.into_iter().next()?;
    Some([fault.message].into_iter().chain(fault.hint).collect::<Vec<_>>().join("; "))
}
