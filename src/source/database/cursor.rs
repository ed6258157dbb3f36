//! A reader's position: the transactions that it has seen, as a snapshot.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Database, Error};

/// Each slot's index gives its earliest transaction first.
const LAGS: &str = "SELECT greatest(extract(epoch FROM clock_timestamp() - (
        SELECT min(first.written_at) FROM generate_series(0, 2) s (slot), LATERAL (
            SELECT written_at FROM watchword.log_unread_in(c.epoch, c.done, s.slot, s.slot) LIMIT 1) first
    ))::float8, 0)
    FROM unnest($1::integer[], $2::text[]::pg_snapshot[]) WITH ORDINALITY c (epoch, done, n) ORDER BY n";

/// How far one reader has read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(super) epoch: i32,
    /// Everything visible in this snapshot has been read.
    pub(super) done: Snapshot,
    pub(super) part: Option<Part>,
    #[serde(skip)]
    pub(super) run: Option<i64>,
}

/// A batch that has been read up to a sequence number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Part {
    pub until: Snapshot,
    pub clock: DateTime<Utc>,
    pub after: i64,
    /// A later entry, and how many of its changes have been read too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<(i64, usize)>,
    /// The tables whose entries are arranged, as schemas and names, in each order that a rule needs.
    /// Their numbers depend on this, so it holds for the whole batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<Vec<(String, String)>>,
}

impl Part {
    pub fn new(until: Snapshot, clock: DateTime<Utc>) -> Part {
        Part { until, clock, after: 0, within: None, orders: Vec::new() }
    }
}

impl Cursor {
    /// The row of `watchword.capture_run` that this was read under. A crash or a failover hands out
    /// transaction ids again, so a cursor may only be stored while that row is there. Storing it is
    /// a synchronous commit, after which it holds for good and has no run.
    pub fn run(&self) -> Option<i64> {
        self.run
    }

    /// The cursor as it is once [`Database::secure`] has made it hold for good.
    pub fn secured(self) -> Cursor {
        Cursor { run: None, ..self }
    }

    /// Orders cursors by the latest snapshot of which they have read anything.
    pub(super) fn reach(&self) -> (i32, u64) {
        (self.epoch, self.part.as_ref().map_or(&self.done, |part| &part.until).xmax)
    }

    /// Moves a cursor that is within a batch to just after an entry of it, or after `some` more of
    /// that entry's changes.
    pub fn stop_after(&mut self, seq: i64, some: Option<usize>) {
        let Some(part) = &mut self.part else { return };
        let before = part.within.filter(|(entry, _)| *entry == seq).map_or(0, |(_, count)| count);
        part.after = seq - i64::from(some.is_some());
        part.within = some.map(|some| (seq, before + some));
    }

    /// A cursor whose next batch ends just where `other` is, unless either is within a batch. The
    /// log must have nothing that this one has read and `other` has not.
    pub fn up_to(&self, other: &Cursor) -> Option<Cursor> {
        let part = Part::new(other.done.clone(), DateTime::UNIX_EPOCH);
        let can_meet = self.epoch == other.epoch && self.part.is_none() && other.part.is_none();
        can_meet.then(|| Cursor { part: Some(part), ..self.clone() })
    }

    /// Epochs and snapshots as two arrays, for `unnest`.
    pub(super) fn unzip(cursors: &[Cursor]) -> (Vec<i32>, Vec<String>) {
        cursors.iter().map(|cursor| (cursor.epoch, cursor.done.to_string())).unzip()
    }
}

impl Database {
    /// A cursor that has read all that is committed now. See [`Database::prune`] before storing it.
    pub async fn cursor_now(&self) -> Result<Cursor, Error> {
        let sql = "SELECT epoch, pg_current_snapshot()::text FROM watchword.capture";
        let row = self.query_one(sql, &[]).await?;
        Ok(Cursor { epoch: row.get(0), done: Snapshot::parse(row.get(1))?, part: None, run: None })
    }

    /// For each cursor, the age in seconds of the oldest change that it has yet to read, or 0.
    pub async fn lags(&self, cursors: &[Cursor]) -> Result<Vec<f64>, Error> {
        let (epochs, snapshots) = Cursor::unzip(cursors);
        Ok(self.query(LAGS, &[&epochs, &snapshots]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// A sequence number below that of every entry from a statement that starts later.
    pub async fn mark(&self) -> Result<i64, Error> {
        let sql = "SELECT nextval('watchword.log_seq')";
        Ok(self.query_one(sql, &[]).await?.get(0))
    }
}

/// A `pg_snapshot`: it sees the transactions below `xmax` that are not `running`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub xmax: u64,
    running: Vec<u64>,
}

impl Snapshot {
    pub const NOTHING: Snapshot = Snapshot { xmax: 1, running: Vec::new() };
    pub const EVERYTHING: Snapshot = Snapshot { xmax: i64::MAX as u64, running: Vec::new() };

    pub fn parse(text: &str) -> Result<Snapshot, Error> {
        let parse = || {
            let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
            let running = running.split_terminator(',').map(|xid| xid.parse().ok());
            Some(Snapshot { xmax: xmax.parse().ok()?, running: running.collect::<Option<_>>()? })
        };
        parse().ok_or_else(|| Error::unreadable("a snapshot", text))
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let running: Vec<_> = self.running.iter().map(u64::to_string).collect();
        let xmin = self.running.first().unwrap_or(&self.xmax);
        write!(f, "{xmin}:{}:{}", self.xmax, running.join(","))
    }
}
