//! Reads what a table holds now.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio_postgres::RowStream;
use watchword_engine::detect::Recent;
use watchword_engine::row::{Layout, Row, Type};

use super::describe::require;
use super::entry::text_of;
use super::read::PAGE_BYTES;
use super::{Database, Error, TableName, quote, row_security};
use crate::postgres::Lease;

/// The rows of a table in one snapshot. It holds off `ALTER TABLE` until it ends or is dropped.
pub struct Scan {
    layout: Arc<Layout>,
    open: Option<(Pin<Box<RowStream>>, Lease)>,
}

impl Database {
    /// Starts reading `table`, with its partitions and children, under its own layout.
    pub async fn scan(&self, table: &TableName, recent: Option<Recent>) -> Result<Scan, Error> {
        let mut lease = self.0.scanning.get().await?;
        let describe = async |lease: &Lease| {
            let described = require(lease, &[table]).await?.pop();
            described
                .unwrap_or(Err(format!("table {table} does not exist")))
                .map_err(Error::Refused)
        };
        describe(&lease).await?;
        let role: String = lease.query_one("SELECT quote_ident(current_user)", &[]).await?.get(0);
        let (schema, name) = (quote(&table.schema), quote(&table.name));
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL enable_seqscan = on;
             SET LOCAL idle_in_transaction_session_timeout = '5min';
             LOCK {schema}.{name} IN ACCESS SHARE MODE"
        );
        let grant = format!(
            "GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT SELECT ON {schema}.{name} TO {role}"
        );
        lease.begin(&begin).await.map_err(|error| error.with_grant(&grant))?;
        row_security::check_unrun(&lease, &format!("SELECT FROM {schema}.{name}")).await?;
        // Only now, under the lock, is the layout sure to be that of the rows.
        let layout = Arc::new(describe(&lease).await?.layout);
        let columns =
            Vec::from_iter(layout.columns.iter().map(|c| format!("t.{}", quote(&c.name))));
        let order =
            recent.as_ref().filter(|it| it.is_in_order && layout.position(&it.column).is_some());
        let order = order.map_or(String::new(), |it| format!("ORDER BY t.{}", quote(&it.column)));
        let bound = recent.and_then(|Recent { column, reach, .. }| {
            let reach = reach?;
            // Where the zone decides, a time may be read as two days earlier or later.
            let slack = match layout.columns[layout.position(&column)?].kind {
                Type::Timestamptz => 0,
                Type::Timestamp | Type::Date => 2,
                _ => return None,
            };
            let (column, slack) = (quote(&column), format!("interval '{slack} days'"));
            Some(format!(
                "WHERE t.{column} >= coalesce((SELECT max({column}) FROM {schema}.{name} WHERE {column} <= now() - {slack}), now())
                     - {reach} * interval '1 microsecond' - 2 * {slack}"
            ))
        });
        let bound = bound.unwrap_or_default();
        let sql = format!(
            "SELECT watchword.log_bytes(format('%s', ROW({})))
             FROM {schema}.{name} t {bound} {order}",
            columns.join(", ")
        );
        let stream = lease.client().query_raw(&sql, None::<i32>).await?;
        Ok(Scan { layout, open: Some((Box::pin(stream), lease)) })
    }
}

impl Scan {
    /// The next few megabytes of rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>, Error> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some((stream, lease)) = self.open.as_mut().filter(|_| bytes < PAGE_BYTES) {
            if let Some(row) = stream.try_next().await? {
                bytes += row.raw_size_bytes() + size_of::<Row>();
                let parsed = Row::parse(self.layout.clone(), &text_of(row.get(0)));
                rows.push(parsed.map_err(|error| Error::Refused(error.to_string()))?);
            } else {
                lease.end("ROLLBACK").await?;
                self.open = None;
            }
        }
        Ok((!rows.is_empty()).then_some(rows))
    }
}
