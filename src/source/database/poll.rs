//! Finds a table's new rows without triggers, by a column that rises.
//!
//! Rows commit out of order, so each poll looks again at a window: the highest rows, an overlap below
//! them, and whatever a transaction that is still open may add to. A row there is new by its key, or
//! else if its value has more rows than before, so an update is not taken for an insert.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;
use watchword_engine::qualified_name;
use watchword_engine::row::{Row, Table, Type};

use super::missed::{Outside, Pace};
use super::{Database, Error, Texts, quote};

const PAGE: usize = 5000;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// For counting the rows outside the window, which holds up an edit at first and the polls later.
const FIRST_COUNT: Duration = Duration::from_secs(1);
const COUNT: Duration = Duration::from_secs(5);
/// The window holds at least so many rows, so that a few values far ahead do not move it.
const TOP_ROWS: usize = 1000;
/// Past so many, it waits for no transaction.
const MOST_ROWS: usize = 50_000;

const END_OF_TIME: &str = "'10000-01-01'";
const ENCODING: &str = "pg_catalog.getdatabaseencoding()";
const NOW: &str = "floor(extract(epoch FROM now()))";
const OLDEST_WRITER: &str = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint";
const NEXT_WRITER: &str = "pg_snapshot_xmax(pg_current_snapshot())::text::bigint";

/// How to poll one table.
pub struct Polling {
    pub table: Table,
    pub column: String,
    /// In the column's own units, or in seconds for a time.
    pub overlap: i64,
}

/// The rows within the window. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// Nothing is known of the rows below this value, so a larger overlap must not reach them.
    from: Option<i64>,
    /// Each whole value in order, with a hash of the key of each of its rows.
    rows: Vec<(i64, Vec<u64>)>,
    /// Where it will start once the transactions below this id have ended.
    #[serde(default)]
    next: Option<(i64, i64)>,
    /// The highest id that a snapshot has reached.
    #[serde(default)]
    next_writer: i64,
    #[serde(default)]
    outside: Outside,
}

/// The clock in seconds and the transaction ids of a poll's snapshot. A replica has its primary's ids.
#[derive(Clone, Copy)]
struct Moment {
    now: i64,
    oldest_writer: i64,
    next_writer: i64,
}

/// What one poll found.
pub struct Polled {
    pub rows: Vec<Row>,
    pub seen: Seen,
    /// False if there is more to read at once.
    pub is_complete: bool,
    /// Why some rows may be the wrong ones.
    pub doubt: Option<String>,
}

impl Polling {
    /// Whether a column of this type is a time, or `None` if it cannot be polled.
    pub fn is_time(kind: &Type) -> Option<bool> {
        match kind {
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric => Some(false),
            Type::Date | Type::Timestamp | Type::Timestamptz => Some(true),
            _ => None,
        }
    }

    fn kind(&self) -> Option<&Type> {
        let layout = &self.table.layout;
        layout.position(&self.column).map(|at| &layout.columns[at].kind)
    }

    /// The column in SQL, and whether it is a time.
    fn cursor(&self) -> Result<(String, bool), Error> {
        let lost = || format!("{} has no column {} to poll", self.table.name, self.column);
        let is_time =
            self.kind().and_then(Polling::is_time).ok_or_else(|| Error::Refused(lost()))?;
        Ok((format!("t.{}", quote(&self.column)), is_time))
    }

    /// A whole value in SQL, or else the least that is usable.
    fn literal(&self, value: Option<i64>) -> String {
        let time = value.and_then(DateTime::from_timestamp_secs);
        let time = time.map_or("0001-01-01".into(), |time| time.to_rfc3339());
        match self.kind() {
            Some(Type::Timestamptz) => format!("'{time}'"),
            Some(Type::Timestamp | Type::Date) => format!("'{time}'::timestamp"),
            _ => value.unwrap_or(i64::MIN).to_string(),
        }
    }

    /// The column's whole value in SQL, and the condition that it is usable and at least `from`.
    fn sql(&self, from: Option<i64>) -> Result<(String, String), Error> {
        let (name, is_time) = self.cursor()?;
        let (value, end) = match is_time {
            true => (format!("extract(epoch FROM {name})"), END_OF_TIME.into()),
            false => (format!("{name}::numeric"), i64::MAX.to_string()),
        };
        let range = format!("{name} >= {} AND {name} < {end}", self.literal(from));
        Ok((format!("floor({value})::bigint"), range))
    }

    /// The condition that the column is at least `from` and below `to`.
    pub(super) fn between(&self, from: Option<i64>, to: Option<i64>) -> Result<String, Error> {
        let (name, _) = self.cursor()?;
        let [from, to] = [from, to].map(|value| self.literal(value));
        Ok(format!("{name} >= {from} AND {name} < {to}"))
    }

    /// The condition that it is not usable, in a form that an index serves.
    pub(super) fn unset(&self) -> Result<String, Error> {
        let (name, is_time) = self.cursor()?;
        let end = if is_time { END_OF_TIME.into() } else { i64::MAX.to_string() };
        Ok(format!("{name} IS NULL OR {name} < {} OR {name} >= {end}", self.literal(None)))
    }

    /// Where a window starts whose top rows reach down to `top`. A time that is still to come moves
    /// it no further than `now`.
    fn start(&self, top: i64, now: i64) -> i64 {
        const DAY: i64 = 24 * 60 * 60;
        let start = |most: i64| top.min(most).saturating_sub(self.overlap);
        match self.kind() {
            Some(Type::Timestamptz) => start(now),
            // These may be in any zone.
            Some(Type::Timestamp) => start(now + DAY),
            Some(Type::Date) => start(now + DAY).div_euclid(DAY) * DAY,
            _ => start(i64::MAX),
        }
    }

    /// Where the window starts now, and where it will once the transactions that are open have ended.
    fn window(
        &self,
        before: &Seen,
        rows: &BTreeMap<i64, Vec<u64>>,
        moment: Moment,
    ) -> (Option<i64>, Option<(i64, i64)>) {
        let highest = |count: usize| {
            rows.iter().rev().flat_map(|(value, rows)| rows.iter().map(|_| *value)).nth(count - 1)
        };
        let wanted = highest(TOP_ROWS).map(|top| self.start(top, moment.now));
        let mut from = before.from.max(highest(MOST_ROWS).min(wanted));
        let mut is_open = |(start, writers): &(i64, i64)| {
            // More than the next id is another database's, as after a restore.
            let is_open = (moment.oldest_writer + 1..=moment.next_writer).contains(writers);
            from = from.max((!is_open).then_some(*start));
            is_open
        };
        let latest = wanted.map(|start| (start, moment.next_writer));
        let [next, latest] = [before.next, latest].map(|it| it.filter(&mut is_open));
        (from, next.or(latest).filter(|(start, _)| Some(*start) > from))
    }

    /// FNV-1a, which is the same in every build.
    fn hash(&self, row: &Row) -> u64 {
        let key = self.table.primary_key.iter().filter_map(|name| row.layout().position(name));
        let mut fields: Vec<_> = key.map(|at| row.field(at)).collect();
        if fields.is_empty() {
            fields.extend(row.fields());
        }
        let bytes = fields.iter().flat_map(|field| {
            field.unwrap_or_default().bytes().chain([0xfe + u8::from(field.is_some())])
        });
        bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    }

    /// The text of a row in SQL.
    fn row(&self) -> String {
        let columns = self.table.layout.columns.iter().map(|it| format!("t.{}", quote(&it.name)));
        format!("pg_catalog.format('%s', ROW({}))", Vec::from_iter(columns).join(", "))
    }

    pub(super) fn from(&self) -> String {
        format!("{} t", qualified_name(&self.table.schema, &self.table.name))
    }
}

impl Database {
    /// What has been seen of a table whose rows so far do not count.
    pub async fn poll_start(&self, polling: &Polling) -> Result<Seen, Error> {
        let (value, range) = polling.sql(None)?;
        let (table, column) = (polling.from(), quote(&polling.column));
        let top = format!(
            "SELECT {value}::text FROM {table} WHERE {range} ORDER BY t.{column} DESC OFFSET {} LIMIT 1",
            TOP_ROWS - 1
        );
        let top = self.texts(&top, TIME_LIMIT).await?.concat().pop().flatten();
        let top = top.and_then(|top| top.parse().ok());
        let now = self.values(polling, &value, "LIMIT 0").await?.1.now;
        let mut seen = Seen { from: top.map(|top| polling.start(top, now)), ..Seen::default() };
        loop {
            let polled = self.poll(polling, &seen).await?;
            seen = polled.seen;
            if polled.is_complete {
                seen.outside
                    .audit((self, polling), seen.from, &mut Pace::default(), FIRST_COUNT)
                    .await?;
                return Ok(seen);
            }
        }
    }

    /// Says which rows have come where no poll looks, as far as it is time to count them.
    pub async fn audit(
        &self,
        polling: &Polling,
        seen: &mut Seen,
        pace: &mut Pace,
    ) -> Result<Vec<String>, Error> {
        seen.outside.audit((self, polling), seen.from, pace, COUNT).await
    }

    /// It changes when [`Self::poll`] would read other rows or move on, and costs less than that.
    pub async fn digest(&self, polling: &Polling, seen: &Seen) -> Result<Vec<Texts>, Error> {
        let ((_, range), text, table) = (polling.sql(seen.from)?, polling.row(), polling.from());
        let sum = format!("pg_catalog.sum(pg_catalog.hashtextextended({text} COLLATE \"C\", 0))");
        let writers = seen.next.map_or(0, |(_, writers)| writers);
        let sql = format!(
            "SELECT {sum}::text, ({OLDEST_WRITER} < {writers})::text FROM {table} WHERE {range}"
        );
        self.texts(&sql, TIME_LIMIT).await
    }

    pub async fn poll(&self, polling: &Polling, before: &Seen) -> Result<Polled, Error> {
        let mut seen = BTreeMap::from_iter(before.rows.iter().cloned());
        let (value, range) = polling.sql(before.from)?;
        let known: usize = seen.values().map(Vec::len).sum();
        let limit = known + known.max(PAGE);
        let order = format!("WHERE {range} ORDER BY t.{} LIMIT {limit}", quote(&polling.column));
        let (found, moment) = self.values(polling, &value, &order).await?;
        let (is_complete, mut rows, mut doubtful) = (found.len() < limit, Vec::new(), 0);
        let has_key = !polling.table.primary_key.is_empty();
        let read_to = found.last().map(|(value, _)| *value).filter(|_| !is_complete);
        // A row that is gone is forgotten, as another may take its place. To a replica that is
        // further behind than the last, it has only not come yet.
        let forgets = moment.next_writer >= before.next_writer;
        if forgets {
            let is_there = |value: &i64| found.binary_search_by_key(value, |it| it.0).is_ok();
            seen.retain(|value, _| is_there(value) || read_to.is_some_and(|last| *value > last));
        }
        for group in found.chunk_by(|a, b| a.0 == b.0) {
            let known = seen.entry(group[0].0).or_default();
            let mut unmatched = BTreeMap::<u64, usize>::new();
            known.iter().for_each(|hash| *unmatched.entry(*hash).or_default() += 1);
            let hashes: Vec<_> = group.iter().map(|(_, row)| polling.hash(row)).collect();
            let mut new = Vec::from_iter(hashes.iter().zip(group).filter(|(hash, _)| {
                let count = unmatched.get_mut(hash).filter(|count| **count > 0);
                count.map(|count| *count -= 1).is_none()
            }));
            if !has_key {
                // The others are taken for updates, which are likelier among the earlier rows.
                let updated = new.len().saturating_sub(group.len().saturating_sub(known.len()));
                doubtful += if updated < new.len() { updated } else { 0 };
                new.drain(..updated);
            }
            known.extend(new.iter().map(|(hash, _)| **hash));
            rows.extend(new.into_iter().map(|(_, (_, row))| row.clone()));
            if (forgets || hashes.len() == known.len()) && read_to != Some(group[0].0) {
                *known = hashes;
            }
            known.sort_unstable();
        }
        let (from, next) = polling.window(before, &seen, moment);
        let from = from.min(read_to.or(from)).max(before.from);
        // So a table that has been emptied can start again from a lower value.
        let from = from.filter(|_| found.len() >= TOP_ROWS || !before.outside.is_empty_below());
        let outside = before.outside.after(from, found.partition_point(|it| Some(it.0) < from));
        let kept = seen.into_iter().filter(|(value, _)| Some(*value) >= from).collect();
        let doubt = (doubtful > 0).then(|| {
            format!(
                "{doubtful} rows of {} were taken for updates, but may be the new ones, as rows with \
                 their {} were added at the same time; poll by a column that is unique",
                polling.table.full_name(),
                polling.column
            )
        });
        let next_writer = moment.next_writer.max(before.next_writer);
        Ok(Polled {
            rows,
            seen: Seen { from, next, next_writer, rows: kept, outside },
            is_complete,
            doubt,
        })
    }

    /// What makes a table unfit for polling, each with its cure.
    pub async fn polling_flaws(&self, polling: &Polling) -> Result<Vec<(String, String)>, Error> {
        let table = qualified_name(&polling.table.schema, &polling.table.name);
        let lease = self.0.quick.get().await?;
        let rows = lease.query(include_str!("sql/polling.sql"), &[&table, &polling.column]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub(super) async fn texts(&self, sql: &str, limit: Duration) -> Result<Vec<Texts>, Error> {
        let reading = self.reading(limit).await?;
        let texts = reading.rows(sql).await?;
        reading.end().await.map(|()| texts)
    }

    async fn values(
        &self,
        polling: &Polling,
        value: &str,
        rest: &str,
    ) -> Result<(Vec<(i64, Row)>, Moment), Error> {
        let read = async |text: &str| {
            let reading = self.reading(TIME_LIMIT).await?;
            let rows = format!("SELECT {value}::text, {text} FROM {} {rest}", polling.from());
            let moment = format!(
                "SELECT {NOW}::text, {OLDEST_WRITER}::text, {NEXT_WRITER}::text, {ENCODING}::text"
            );
            let found = (reading.rows(&rows).await?, reading.rows(&moment).await?.concat());
            reading.end().await.map(|()| found)
        };
        let (texts, moment) = match read(&polling.row()).await {
            // A character that has no place in UTF-8 fails the whole reply.
            Err(error)
                if error.is(&SqlState::UNTRANSLATABLE_CHARACTER)
                    || error.is(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) =>
            {
                let bytes = format!("pg_catalog.convert_to({}, {ENCODING})", polling.row());
                let (mut texts, moment) =
                    read(&format!("pg_catalog.encode({bytes}, 'base64')")).await?;
                let encoding = moment.last().cloned().flatten().unwrap_or_default();
                let rows = texts.iter_mut().filter_map(|texts| texts.last_mut());
                rows.for_each(|row| *row = row.as_ref().and_then(|row| decode(row, &encoding)));
                (texts, moment)
            }
            other => other?,
        };
        let number = |at: usize| moment.get(at)?.as_ref()?.parse().ok();
        let [now, oldest_writer, next_writer] = [0, 1, 2].map(|at| number(at).unwrap_or_default());
        let layout = Arc::new(polling.table.layout.clone());
        let parse = |texts: Vec<Option<String>>| {
            let [Some(value), Some(row)] = &texts[..] else { return None };
            Some((value.parse().ok()?, Row::parse(layout.clone(), row).ok()?))
        };
        let rows = texts.into_iter().map(parse).collect::<Option<_>>();
        let rows = rows.ok_or_else(|| Error::unreadable("a row", "it does not fit its table"))?;
        Ok((rows, Moment { now, oldest_writer, next_writer }))
    }
}

/// Text from its bytes in base 64, and PostgreSQL's name for their encoding.
fn decode(bytes: &str, encoding: &str) -> Option<String> {
    let label = encoding.replace("WIN", "windows-").replace("EUC_CN", "gbk").replace('_', "-");
    let encoding = Encoding::for_label(label.as_bytes()).unwrap_or(UTF_8);
    let bytes = BASE64_STANDARD.decode(bytes.replace('\n', "")).ok()?;
    Some(encoding.decode_without_bom_handling(&bytes).0.into())
}
