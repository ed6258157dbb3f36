//! Reads what a table holds now.

use std::pin::pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::detect::Recent;
use watchword_engine::row::{Layout, Row, Type};

use super::describe::require;
use super::entry::text_of;
use super::read::PAGE_BYTES;
use super::{Database, Error, TableName, quote, row_security};
use crate::postgres::Lease;
use crate::task::spawn;

type Page = Vec<tokio_postgres::Row>;

/// The rows of a table in one snapshot. It fails once a statement such as `ALTER TABLE` waits for it,
/// as the table's writers would wait behind that.
pub struct Scan {
    layout: Arc<Layout>,
    pages: mpsc::Receiver<Page>,
    /// A task of its own gives way even while a page is being worked on.
    reader: Option<AbortOnDropHandle<Result<(), Error>>>,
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
        let who =
            lease.query_one("SELECT quote_ident(current_user), pg_backend_pid()", &[]).await?;
        let (role, backend): (String, i32) = (who.get(0), who.get(1));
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
        let why = format!("reading {table} gave way to a statement that needed to lock it");
        let ((sender, pages), source, backends) = (mpsc::channel(1), self.clone(), [backend]);
        let reader = spawn(async move {
            tokio::select! {
                read = read(&lease, &sql, sender) => read?,
                error = source.give_way(&backends, &why) => {
                    source.interrupt(backend).await?;
                    return Err(error);
                }
            }
            lease.end("ROLLBACK").await
        });
        Ok(Scan { layout, pages, reader: Some(AbortOnDropHandle::new(reader)) })
    }
}

async fn read(lease: &Lease, sql: &str, pages: mpsc::Sender<Page>) -> Result<(), Error> {
    let mut stream = pin!(lease.client().query_raw(sql, None::<i32>).await?);
    loop {
        // Only once the page before has been taken, so that no more than one waits.
        let room =
            pages.reserve().await.map_err(|_| Error::Busy("the scan was given up".into()))?;
        let (mut page, mut bytes) = (Page::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(row) = stream.try_next().await?
        {
            bytes += row.raw_size_bytes() + size_of_val(&row);
            page.push(row);
        }
        if !page.is_empty() {
            room.send(page);
        }
        if bytes < PAGE_BYTES {
            return Ok(());
        }
    }
}

impl Scan {
    /// The next few megabytes of rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>, Error> {
        let Some(page) = self.pages.recv().await else {
            if let Some(reader) = self.reader.take() {
                reader.await.map_err(|error| Error::Connection(error.to_string()))??;
            }
            return Ok(None);
        };
        let rows =
            page.into_iter().map(|row| Row::parse(self.layout.clone(), &text_of(row.get(0))));
        rows.collect::<Result<_, _>>().map(Some).map_err(|error| Error::Refused(error.to_string()))
    }
}
