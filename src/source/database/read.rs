//! Reads the transactions that committed between a cursor's snapshot and a new one.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::Json;

use super::cursor::{Part, Snapshot};
use super::paused::{Paused, Stream};
use super::{Cursor, Database, Entry, Error, TableName, arrange};
use crate::postgres::Params;

/// A page ends with the log row that reaches either of these.
pub(super) const PAGE_BYTES: usize = 2 << 20;
const PAGE_ENTRIES: usize = 5000;

/// Sorting takes far less than this for each entry.
const ARRANGING_ONE: Duration = Duration::from_micros(200);

/// An edit updates its shard's row before it takes its mark. So if a snapshot has passed the mark,
/// it shows the new count, or else a row that somebody has begun to replace.
const CHANGES: &str =
    "(SELECT s.changes FROM watchword.shards s WHERE s.id = $7::integer AND s.xmax = '0')";

static SMALL: LazyLock<[String; 2]> = LazyLock::new(|| {
    let sql = whole(include_str!("sql/read_small.sql"));
    ["$7::integer::bigint", CHANGES].map(|changes| sql.replace("{changes}", changes))
});
static TANGLED: LazyLock<String> = LazyLock::new(|| whole(include_str!("sql/read_tangled.sql")));
static BIG: LazyLock<String> = LazyLock::new(|| whole(include_str!("sql/read_big.sql")));

fn whole(sql: &str) -> String {
    sql.replace("{entry}", include_str!("sql/entry.sql"))
        .replace("{tangled}", include_str!("sql/tangled.sql"))
        .replace("{arranged}", include_str!("sql/arranged.sql"))
}

impl Database {
    /// Takes a snapshot, and gives what it holds for `tables` beyond `cursor`. Reading changes
    /// nothing, so a batch may be dropped at any point.
    pub async fn read(&self, cursor: &Cursor, tables: &[TableName]) -> Result<Read, Error> {
        self.read_for(None, cursor, tables).await
    }

    /// The same, which for a shard at home also finds its [count of changes](Read::changes).
    pub async fn read_for(
        &self,
        shard: Option<i32>,
        cursor: &Cursor,
        tables: &[TableName],
    ) -> Result<Read, Error> {
        let batch = |run, part, new, caught_up, rest| Read {
            source: self.clone(),
            tables: tables.iter().cloned().map(Arc::new).collect(),
            from: Cursor { part: None, run: Some(run), ..cursor.clone() },
            part,
            new,
            caught_up,
            is_tangled: false,
            changes: None,
            opening: Duration::ZERO,
            rest,
        };
        if let Some(part) = &cursor.part {
            let sql = "SELECT (SELECT id FROM watchword.capture_run) AS run";
            let run = same_run(cursor, &self.query_one(sql, &[]).await?)?;
            return Ok(batch(run, part.clone(), true, false, Rest::Unopened));
        }
        let (schemas, names) = TableName::unzip(tables);
        let (done, entries, bytes) =
            (cursor.done.to_string(), PAGE_ENTRIES as i64, PAGE_BYTES as i64);
        let params: Params = &[&cursor.epoch, &done, &schemas, &names, &entries, &bytes, &shard];
        let mut rows = self.query(&SMALL[usize::from(shard.is_some())], params).await?;
        let head = rows.first().ok_or_else(|| Error::unreadable("a batch", "it has no head"))?;
        let run = same_run(cursor, head)?;
        let (epoch, now) = (head.get::<_, i32>("epoch"), Snapshot::parse(head.get("snapshot"))?);
        if (epoch, now.xmax) < (cursor.epoch, cursor.done.xmax) {
            return Err(Error::Refused(
                "the stored position is ahead of the source, which has lost transactions or is \
                 another database"
                    .into(),
            ));
        }
        // An earlier epoch came out of a dump, so all of it is committed.
        let current = epoch == cursor.epoch;
        let until = if current { now } else { Snapshot::EVERYTHING };
        let clock = if current { head.get("clock") } else { DateTime::UNIX_EPOCH };
        let (new, big) = (head.get::<_, bool>("new") || !current, head.get("big"));
        let (is_tangled, changes) = (head.get("tangled"), head.get("changes"));
        rows.retain(|row| row.get::<_, Option<i64>>(0).is_some());
        let rest = if big { Rest::Unopened } else { Rest::Fetched(rows) };
        Ok(Read { is_tangled, changes, ..batch(run, Part::new(until, clock), new, current, rest) })
    }
}

/// A reader that outlives a failover may be ahead of its own stored position.
fn same_run(cursor: &Cursor, head: &Row) -> Result<i64, Error> {
    let run = head.get::<_, Option<i64>>("run");
    run.filter(|run| cursor.run.is_none_or(|last| last == *run)).ok_or_else(|| {
        Error::Connection("the database has crashed or failed over since the last read".into())
    })
}

/// The entries between two snapshots.
pub struct Read {
    source: Database,
    tables: Vec<Arc<TableName>>,
    from: Cursor,
    part: Part,
    new: bool,
    caught_up: bool,
    /// Whether the rows that were fetched have to be arranged.
    is_tangled: bool,
    changes: Option<i64>,
    /// The longest that the first row of a stream has taken.
    opening: Duration,
    rest: Rest,
}

enum Rest {
    Fetched(Vec<Row>),
    Unopened,
    /// The driver reads from the socket only as fast as rows are taken, which bounds memory.
    Streaming(Paused),
    Finished,
}

/// Some entries of a batch, in sequence order.
#[derive(Debug)]
pub struct Page {
    /// The last page's may be empty.
    pub entries: Vec<Entry>,
    /// Where to resume once these are dealt with.
    pub cursor: Cursor,
    /// Whether this page finishes the batch.
    pub last: bool,
}

impl Read {
    /// The source's clock just before the snapshot: whatever that lacks was committed later.
    /// While the log of a restored dump is drained it is 1970, as newer rows are still unread.
    pub fn clock(&self) -> DateTime<Utc> {
        self.part.clock
    }

    /// Whether the log had anything new, for any table. If not, the old cursor is as good.
    pub fn is_new(&self) -> bool {
        self.new
    }

    /// False if this batch only finishes an earlier snapshot: read again without waiting.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    /// How often the shard's rules had changed by this snapshot, if no edit can have been under way.
    pub fn changes(&self) -> Option<i64> {
        self.changes
    }

    /// The entry of which some changes were read before, and how many.
    pub fn within(&self) -> Option<(i64, usize)> {
        self.part.within
    }

    /// If the batch is big, the tables that it seems to be full of. It comes before the first page.
    pub async fn flooded(&self) -> Result<Vec<&TableName>, Error> {
        if matches!(self.rest, Rest::Fetched(_)) {
            return Ok(Vec::new());
        }
        let (schemas, names) = TableName::unzip(self.tables.iter().map(Arc::as_ref));
        let (done, entries, bytes) =
            (self.from.done.to_string(), PAGE_ENTRIES as i64, PAGE_BYTES as i64);
        let params: Params = &[&self.from.epoch, &done, &schemas, &names, &entries, &bytes];
        let rows = self.source.query(include_str!("sql/flooded.sql"), params).await?;
        Ok(rows.iter().map(|row| &*self.tables[row.get::<_, i64>(0) as usize - 1]).collect())
    }

    /// Settles how the batch is arranged for `rules`, which are lists of the tables that each names.
    /// It comes before the first page, and gives the time that the database may need to sort it.
    pub async fn arrange(&mut self, rules: &BTreeSet<Vec<TableName>>) -> Result<Duration, Error> {
        if matches!(self.rest, Rest::Fetched(_)) && !self.is_tangled {
            return Ok(Duration::ZERO);
        }
        self.rest = Rest::Unopened;
        let (schemas, names) = TableName::unzip(self.tables.iter().map(Arc::as_ref));
        let (done, until) = (self.from.done.to_string(), self.part.until.to_string());
        let params: Params = &[&self.from.epoch, &done, &schemas, &names, &until];
        let found = self.source.0.streaming.get().await?.query_one(&TANGLED, params).await?;
        if self.part.after == 0 && self.part.within.is_none() {
            let places = found.get::<_, Vec<i64>>(1).into_iter();
            let tangled = Vec::from_iter(places.map(|at| (*self.tables[at as usize - 1]).clone()));
            let orders = arrange::orders(&tangled, rules).into_iter();
            let names = |order: Vec<TableName>| order.into_iter().map(|t| (t.schema, t.name));
            self.part.orders = orders.map(|order| names(order).collect()).collect();
        }
        Ok(ARRANGING_ONE.saturating_mul(found.get::<_, i64>(0).try_into().unwrap_or(u32::MAX)))
    }

    /// The orders that an entry's `audience` is a place among, as schemas and names.
    pub fn orders(&self) -> &[Vec<(String, String)>] {
        &self.part.orders
    }

    /// The next page; there is always at least one. If this fails or is cancelled, the next call
    /// starts after the last page that was given. It is up to `scale` times the usual size.
    pub async fn next_page(&mut self, scale: usize) -> Result<Option<Page>, Error> {
        let (mut entries, began) = (Vec::new(), Instant::now());
        let (mut stream, mut lease) = match std::mem::replace(&mut self.rest, Rest::Unopened) {
            Rest::Finished => {
                self.rest = Rest::Finished;
                return Ok(None);
            }
            Rest::Fetched(rows) => {
                for row in &rows {
                    self.source.decode(row, &self.tables, &mut entries).await?;
                }
                return Ok(Some(self.finish(entries)));
            }
            Rest::Unopened => self.open().await?,
            Rest::Streaming(paused) => match paused.resume().await {
                Some(stream) => stream,
                None => self.open().await?,
            },
        };
        let mut bytes = 0;
        while let Some(row) = stream.try_next().await? {
            if bytes == 0 {
                self.opening = self.opening.max(began.elapsed());
            }
            self.source.decode(&row, &self.tables, &mut entries).await?;
            bytes += row.raw_size_bytes();
            // The copies of an entry share its number, and so its page.
            let audience = entries.last().and_then(|entry| entry.audience);
            let is_whole = audience.is_none_or(|place| place + 1 == self.part.orders.len());
            if is_whole && (bytes >= scale * PAGE_BYTES || entries.len() >= scale * PAGE_ENTRIES) {
                self.part.after = row.get(0);
                let paused = Paused::new(self.source.clone(), (stream, lease), self.opening);
                self.rest = Rest::Streaming(paused);
                return Ok(Some(Page { entries, cursor: self.partly(), last: false }));
            }
        }
        lease.unfinished = false;
        Ok(Some(self.finish(entries)))
    }

    /// Both snapshots are parameters, so this finds the same rows whenever and wherever it runs.
    async fn open(&self) -> Result<Stream, Error> {
        let (schemas, names) = TableName::unzip(self.tables.iter().map(Arc::as_ref));
        let (done, until) = (self.from.done.to_string(), self.part.until.to_string());
        let (after, orders) = (self.part.after, Json(&self.part.orders));
        let params: Params = &[&self.from.epoch, &done, &schemas, &names, &until, &after, &orders];
        let mut lease = self.source.0.streaming.get().await?;
        let statement = lease.prepared(&BIG).await?;
        lease.unfinished = true;
        let stream = lease.client().query_raw(&statement, params.iter().copied()).await?;
        Ok((Box::pin(stream), lease))
    }

    fn finish(&mut self, entries: Vec<Entry>) -> Page {
        self.rest = Rest::Finished;
        Page { entries, cursor: self.end(), last: true }
    }

    /// A cursor within the batch, after the last page that did not finish it.
    pub fn partly(&self) -> Cursor {
        Cursor { part: Some(self.part.clone()), ..self.from.clone() }
    }

    /// The cursor after the whole batch.
    pub fn end(&self) -> Cursor {
        let (epoch, done) = match &self.part.until {
            until if *until == Snapshot::EVERYTHING => (self.from.epoch + 1, Snapshot::NOTHING),
            until => (self.from.epoch, until.clone()),
        };
        Cursor { epoch, done, part: None, run: self.from.run }
    }
}
