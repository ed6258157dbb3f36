//! `/v1/tables`.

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
#[utoipa::path(get, path = "/v1/tables", tag = "rules", params(Paging),
    responses((status = 200, description = "A page of tables", body = Page<Table>)))]
pub async fn list_tables(state: AppState, paging: Paging) -> Paged<Table> {
    let rows = browse::tables(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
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
