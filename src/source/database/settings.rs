//! A source's settings. They are kept in the source, as they must hold while Watchword is stopped.

use std::collections::BTreeSet;

use super::describe::{Described, describe};
use super::watch::take_surveys;
use super::{Database, Error, TableName, health, install};
use crate::postgres::Lease;

const READ: &str = "SELECT schema_name, table_name, column_name, format('%I.%I.%I', schema_name, table_name, column_name)
    FROM watchword.capture_excluded ORDER BY 1, 2, 3";

const COLUMNS: &str = "SELECT a.attname::text
    FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_attribute a ON a.attrelid = c.oid
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum";

const STORE: &str = "INSERT INTO watchword.capture_excluded
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[])";

const CLEAR: &str = "DELETE FROM watchword.capture_excluded";

/// A column's exact name, unquoted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnName {
    /// Its table.
    pub table: TableName,
    /// Its name in that table.
    pub name: String,
}

impl Database {
    /// Each column that is left out, with its full name in SQL.
    pub async fn excluded(&self) -> Result<Vec<(ColumnName, String)>, Error> {
        let rows = self.query(READ, &[]).await?;
        let excluded = rows.iter().map(|row| {
            let table = TableName { schema: row.get(0), name: row.get(1) };
            (ColumnName { table, name: row.get(2) }, row.get(3))
        });
        Ok(excluded.collect())
    }

    /// Looks up columns written as in SQL, `table.column` or `schema.table.column`. One that is
    /// left out already need not exist any more.
    pub async fn find_columns(&self, names: &[String]) -> Result<BTreeSet<ColumnName>, Error> {
        let known = self.excluded().await?;
        let (lease, mut found) = (self.0.quick.get().await?, BTreeSet::new());
        for name in names {
            found.insert(match known.iter().find(|(_, sql)| sql == name) {
                Some((column, _)) => column.clone(),
                None => find_column(&lease, name).await?,
            });
        }
        Ok(found)
    }

    /// Leaves exactly `columns` out of capture, in every transaction that begins later. Only
    /// functions are replaced, so no table is locked.
    pub async fn exclude_columns(&self, columns: &BTreeSet<ColumnName>) -> Result<(), Error> {
        let known = self.excluded().await?.into_iter().map(|(column, _)| column);
        if BTreeSet::from_iter(known) == *columns {
            return Ok(());
        }
        let (schemas, tables) = TableName::unzip(columns.iter().map(|column| &column.table));
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let mut lease = self.0.quick.get().await?;
        lease.begin(&format!("BEGIN; {}; {CLEAR}", install::LOCK)).await?;
        lease.query(STORE, &[&schemas, &tables, &names]).await?;
        let watched = health::watched(&lease).await?;
        for survey in take_surveys(&lease, &Vec::from_iter(&watched)).await? {
            if let Some(ddl) = survey.redefinition() {
                lease.client().batch_execute(&ddl).await?;
            }
        }
        lease.end("COMMIT").await
    }
}

async fn find_column(lease: &Lease, text: &str) -> Result<ColumnName, Error> {
    let refused = |why: String| Error::Refused(format!("cannot leave out {text:?}: {why}"));
    let parts: Vec<String> = match lease.query_one("SELECT parse_ident($1)", &[&text]).await {
        Ok(row) => row.get(0),
        Err(Error::Statement { .. }) => Vec::new(),
        Err(other) => return Err(other),
    };
    let (schema, table, name) = match &parts[..] {
        [table, name] => (None, table, name),
        [schema, table, name] => (Some(schema.as_str()), table, name),
        _ => return Err(refused("write table.column or schema.table.column, as in SQL".into())),
    };
    let table = match describe(lease, &[(schema, table)]).await?.pop() {
        Some(Described::Table(table)) => TableName { schema: table.schema, name: table.name },
        Some(Described::Pollable(_, why) | Described::Unwatchable(why)) => {
            return Err(refused(why));
        }
        _ => return Err(refused(format!("no table is called {table}"))),
    };
    let rows = lease.query(COLUMNS, &[&table.schema, &table.name]).await?;
    let columns: Vec<&str> = rows.iter().map(|row| row.get(0)).collect();
    if !columns.contains(&name.as_str()) {
        let hint = match columns.iter().find(|column| column.eq_ignore_ascii_case(name)) {
            Some(column) => format!("; write {column} in double quotes"),
            None => String::new(),
        };
        return Err(refused(format!("{table} has no column {name}{hint}")));
    }
    Ok(ColumnName { table, name: name.clone() })
}
