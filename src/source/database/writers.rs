//! The transactions that have written to watched tables and that a snapshot lacks.

use chrono::{DateTime, Utc};
use tokio_postgres::Row;
use watchword_engine::Time;

use super::{Cursor, Database, Error, TableName};

const UNREAD: &str = "SELECT w.schema_name, w.table_name, l.since FROM (
        SELECT watched, min(written_at) AS since FROM watchword.log_unread($1, $2::text::pg_snapshot) GROUP BY watched
    ) l JOIN watchword.watched w ON w.id = l.watched";

/// A transaction's id, a table that it writes to, and when it began if our role may know.
type Running = (i64, TableName, Option<Time>);

fn table(row: &Row) -> TableName {
    TableName { schema: row.get("schema_name"), name: row.get("table_name") }
}

fn time(row: &Row, column: &str) -> Option<Time> {
    row.get::<_, Option<DateTime<Utc>>>(column).map(|time| time.timestamp_micros())
}

impl Database {
    /// The open and the prepared ones that have logged a change, with the clock just before.
    pub async fn running_writers(&self) -> Result<(Time, Vec<Running>), Error> {
        let rows = self.query(include_str!("sql/writers.sql"), &[]).await?;
        let running =
            |row: &Row| Some((row.get::<_, Option<_>>("xid")?, table(row), time(row, "began")));
        let clock = rows.first().and_then(|row| time(row, "clock")).unwrap_or_default();
        Ok((clock, rows.iter().filter_map(running).collect()))
    }

    /// For each table, when the oldest of the committed changes beyond `cursor` was written.
    pub async fn unread_since(&self, cursor: &Cursor) -> Result<Vec<(TableName, Time)>, Error> {
        let rows = self.query(UNREAD, &[&cursor.epoch, &cursor.done.to_string()]).await?;
        Ok(rows.iter().filter_map(|row| Some((table(row), time(row, "since")?))).collect())
    }
}
