//! Times in which changes may have been missed. Each is stored by the commit that ends it.

use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::entry::{letter_op, op_letter};
use super::{Database, Error, Op, TableName};
use crate::postgres::Lease;

pub(super) const SWITCHED_OFF: &str = "capture is switched off";
pub(super) const SWITCH_ON: &str = "run: SELECT watchword.switch_on()";

/// A time in which changes may have been missed.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = CaptureGap)]
pub struct Gap {
    #[serde(skip)]
    id: i64,
    /// Null for every table.
    #[schema(value_type = Option<String>)]
    pub table: Option<TableName>,
    /// When capture was last known to be whole.
    pub from: DateTime<Utc>,
    /// Null while capture is switched off.
    pub to: Option<DateTime<Utc>>,
    /// What happened.
    pub cause: String,
    /// The one kind of change that was at risk, unless all were.
    #[serde(skip)]
    pub op: Option<Op>,
}

impl Gap {
    /// One that goes on, and is not stored.
    pub(super) fn open(
        table: Option<TableName>,
        from: DateTime<Utc>,
        cause: String,
        op: Option<Op>,
    ) -> Gap {
        Gap { id: 0, table, from, to: None, cause, op }
    }

    fn read(row: &Row) -> Gap {
        let table = Option::zip(row.get("schema_name"), row.get("table_name"));
        Gap {
            id: row.get("id"),
            table: table.map(|(schema, name)| TableName { schema, name }),
            from: row.get("began_at"),
            to: row.get("ended_at"),
            cause: row.get("cause"),
            op: row.get::<_, Option<&str>>("op").and_then(|op| letter_op(op.chars().next()?)),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let table = self.table.as_ref().map_or("any table".into(), TableName::to_string);
        let (cause, from, to) = (&self.cause, time(self.from), self.to.map_or("now".into(), time));
        write!(f, "{cause}; changes to {table} from {from} to {to} may have been missed")
    }
}

impl Database {
    /// The gaps that have ended, and that rules have not been told of.
    pub async fn unreported_gaps(&self) -> Result<Vec<Gap>, Error> {
        let sql = "SELECT * FROM watchword.capture_gaps
            WHERE NOT reported AND ended_at IS NOT NULL ORDER BY id";
        Ok(self.query(sql, &[]).await?.iter().map(Gap::read).collect())
    }

    /// The gaps of restores and failovers, which also took back what rules had made of other sources.
    pub async fn losses(&self) -> Result<Vec<Gap>, Error> {
        let sql = "SELECT * FROM watchword.capture_gaps WHERE is_loss";
        Ok(self.query(sql, &[]).await?.iter().map(Gap::read).collect())
    }

    /// Notes that rules have been told, and forgets all but the last thousand such gaps.
    pub async fn mark_reported(&self, gap: &Gap) -> Result<(), Error> {
        let sql = "WITH forgotten AS (
                DELETE FROM watchword.capture_gaps WHERE id IN (
                    SELECT id FROM watchword.capture_gaps WHERE reported ORDER BY id DESC OFFSET 999))
            UPDATE watchword.capture_gaps SET reported = true WHERE id = $1";
        self.query(sql, &[&gap.id]).await.map(drop)
    }
}

pub(super) async fn all(lease: &Lease) -> Result<Vec<Gap>, Error> {
    let sql = "SELECT * FROM watchword.capture_gaps ORDER BY id";
    Ok(lease.query(sql, &[]).await?.iter().map(Gap::read).collect())
}

/// Those of the last week, newest first.
pub(super) async fn recent(lease: &Lease) -> Result<Vec<Gap>, Error> {
    let sql = "SELECT * FROM watchword.capture_gaps
        WHERE coalesce(ended_at, now()) > now() - interval '7 days' ORDER BY id DESC LIMIT 100";
    Ok(lease.query(sql, &[]).await?.iter().map(Gap::read).collect())
}

/// Stores the gap of a table that this transaction has repaired.
pub(super) async fn record(
    lease: &Lease,
    table: &TableName,
    cause: &str,
    op: Option<Op>,
) -> Result<(), Error> {
    let sql = "WITH mended AS (
            UPDATE watchword.watched SET broken_since = NULL WHERE (schema_name, table_name) = ($1, $2))
        INSERT INTO watchword.capture_gaps (schema_name, table_name, began_at, ended_at, cause, op)
        SELECT $1, $2, coalesce(w.broken_since, s.checked_at), clock_timestamp(), $3, $4
        FROM watchword.watched w, watchword.capture_state s WHERE (w.schema_name, w.table_name) = ($1, $2)";
    let op = op.map(|op| op_letter(op).to_string());
    lease.query(sql, &[&table.schema, &table.name, &cause, &op]).await.map(drop)
}

/// One look at all triggers. A gap reaches back to the last that found its table whole.
pub(super) struct Check {
    began_at: DateTime<Utc>,
    pub is_on: bool,
}

pub(super) async fn begin_check(lease: &Lease) -> Result<Check, Error> {
    let sql =
        "SELECT now(), watchword.capture_note_switch(checked_at) FROM watchword.capture_state";
    let row = lease.query_one(sql, &[]).await?;
    Ok(Check { began_at: row.get(0), is_on: row.get(1) })
}

/// `broken` are the ids of the tables that could not be mended.
pub(super) async fn end_check(lease: &Lease, check: &Check, broken: &[i32]) -> Result<(), Error> {
    let sql = "WITH changed AS (
            UPDATE watchword.watched SET broken_since = CASE WHEN broken_since IS NULL THEN s.checked_at END
            FROM watchword.capture_state s WHERE (broken_since IS NULL) = (id = ANY ($2)))
        UPDATE watchword.capture_state SET checked_at = $1, timeline = watchword.capture_timeline()";
    lease.query(sql, &[&check.began_at, &broken]).await.map(drop)
}
