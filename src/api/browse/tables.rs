//! `/v1/tables`.

use watchword_engine::compile::TableName;
use watchword_engine::syntax::quote_name;

use crate::api::prelude::*;
use crate::store::browse::{self, ListedTable};

#[derive(Serialize, ToSchema)]
pub struct Table {
    /// As a rule would write it: in quotes if need be, and with its schema unless that is `public`.
    name: String,
    columns: Vec<TableColumn>,
}

#[derive(Serialize, ToSchema)]
struct TableColumn {
    /// As it is in a firing's row.
    name: String,
    /// As a rule would write it.
    written: String,
    /// Its type in SQL.
    r#type: String,
}

/// List the home database's tables with their columns, by schema and name
///
/// Partitions are left out, and so are tables that Watchword's database role has no right to.
/// Below `admin`, so are those that no stored definition names, and hidden and excluded columns.
#[utoipa::path(get, path = "/v1/tables", tag = "rules", params(Paging),
    responses((status = 200, description = "A page of tables", body = Page<Table>)))]
pub async fn list_tables(state: AppState, Limited(reach): Limited, paging: Paging) -> Paged<Table> {
    let only = reach.as_ref().map(|reach| reach.home_tables().unzip());
    let mut rows =
        browse::tables(&state.pool, only, paging.after.as_deref(), paging.fetch()).await?;
    if reach.is_some() {
        let name = |row: &ListedTable| TableName {
            source: None,
            schema: Some(row.schema.clone()),
            name: row.name.clone(),
            query: None,
        };
        let described =
            state.sources.describe(&Vec::from_iter(rows.iter().map(name)), true).await?;
        for (row, table) in rows.iter_mut().zip(described) {
            let is_shown =
                |(name, _): &(String, _)| table.as_ref().is_ok_and(|it| !it.withholds(name));
            let columns = row.columns.drain(..).zip(row.types.drain(..)).filter(is_shown).unzip();
            (row.columns, row.types) = columns;
        }
    }
    paging.page(rows, |row| row.cursor.clone(), |row| Ok(row.into()))
}

impl From<ListedTable> for Table {
    fn from(ListedTable { schema, name, columns, types, .. }: ListedTable) -> Table {
        let name = match schema.as_str() {
            "public" => quote_name(&name),
            schema => format!("{}.{}", quote_name(schema), quote_name(&name)),
        };
        let column = |(name, r#type): (String, String)| TableColumn {
            written: quote_name(&name),
            name,
            r#type,
        };
        Table { name, columns: columns.into_iter().zip(types).map(column).collect() }
    }
}
