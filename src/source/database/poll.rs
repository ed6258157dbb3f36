//! Finds a table's new rows without triggers, by a column that rises.
//!
//! Rows commit out of order, so each poll looks again at an overlap below the highest value. A row
//! there is new if its value has more rows than before, so an update is not taken for an insert.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use watchword_engine::qualified_name;
use watchword_engine::row::{Row, Table, Type};

use super::{Database, Error, Texts, quote};

const PAGE: usize = 5000;
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// How to poll one table.
pub struct Polling {
    pub table: Table,
    pub column: String,
    /// In the column's own units, or in seconds for a time.
    pub overlap: i64,
}

/// The rows within the overlap. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// Nothing is known of the rows below this value, so a larger overlap must not reach them.
    from: Option<i64>,
    /// Each whole value in order, with a hash of the key of each of its rows.
    rows: Vec<(i64, Vec<u64>)>,
}

/// What one poll found.
pub struct Polled {
    pub rows: Vec<Row>,
    pub seen: Seen,
    /// False if there is more to read at once.
    pub is_complete: bool,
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

    /// The column's whole value in SQL, and the condition that it is finite and at least `from`.
    fn sql(&self, from: Option<i64>) -> Result<(String, String), Error> {
        let (layout, name) = (&self.table.layout, format!("t.{}", quote(&self.column)));
        let kind = layout.position(&self.column).map(|at| &layout.columns[at].kind);
        let lost = || format!("{} has no column {} to poll", self.table.name, self.column);
        if !kind.and_then(Polling::is_time).ok_or_else(|| Error::Refused(lost()))? {
            let range = format!("{name} BETWEEN {} AND {}", from.unwrap_or(i64::MIN), i64::MAX);
            return Ok((format!("floor({name}::numeric)::bigint"), range));
        }
        let from = from.and_then(DateTime::from_timestamp_secs);
        let from = from.map_or("0001-01-01".into(), |time| time.to_rfc3339());
        let range = format!("{name} >= '{from}' AND {name} < 'infinity'");
        Ok((format!("floor(extract(epoch FROM {name}))::bigint"), range))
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

    /// The text of a row in SQL, and the table that it comes from.
    fn row(&self) -> (String, String) {
        let Table { schema, name, layout, .. } = &self.table;
        let columns = layout.columns.iter().map(|column| format!("t.{}", quote(&column.name)));
        let text = format!("pg_catalog.format('%s', ROW({}))", Vec::from_iter(columns).join(", "));
        (text, format!("{} t", qualified_name(schema, name)))
    }
}

impl Database {
    /// What has been seen of a table whose rows so far do not count.
    pub async fn poll_start(&self, polling: &Polling) -> Result<Seen, Error> {
        let (value, range) = polling.sql(None)?;
        let order = format!("WHERE {range} ORDER BY t.{} DESC LIMIT 1", quote(&polling.column));
        let Some((highest, _)) = self.values(polling, &value, &order).await?.pop() else {
            return Ok(Seen::default());
        };
        let mut seen =
            Seen { from: Some(highest.saturating_sub(polling.overlap)), rows: Vec::new() };
        loop {
            let polled = self.poll(polling, &seen).await?;
            seen = polled.seen;
            if polled.is_complete {
                return Ok(seen);
            }
        }
    }

    /// A sum that changes when [`Self::poll`] would read other rows, and costs less than that.
    pub async fn digest(&self, polling: &Polling, seen: &Seen) -> Result<Vec<Texts>, Error> {
        let ((_, range), (text, table)) = (polling.sql(seen.from)?, polling.row());
        let sum = format!("pg_catalog.sum(pg_catalog.hashtextextended({text} COLLATE \"C\", 0))");
        self.texts(&format!("SELECT {sum}::text FROM {table} WHERE {range}")).await
    }

    pub async fn poll(&self, polling: &Polling, before: &Seen) -> Result<Polled, Error> {
        let mut seen = BTreeMap::from_iter(before.rows.iter().cloned());
        let (value, range) = polling.sql(before.from)?;
        let known: usize = seen.values().map(Vec::len).sum();
        let limit = known + known.max(PAGE);
        let order = format!("WHERE {range} ORDER BY t.{} LIMIT {limit}", quote(&polling.column));
        let found = self.values(polling, &value, &order).await?;
        let (is_complete, mut rows) = (found.len() < limit, Vec::new());
        for group in found.chunk_by(|a, b| a.0 == b.0) {
            let known = seen.entry(group[0].0).or_default();
            let mut unmatched = BTreeMap::<u64, usize>::new();
            known.iter().for_each(|hash| *unmatched.entry(*hash).or_default() += 1);
            let hashes: Vec<_> = group.iter().map(|(_, row)| polling.hash(row)).collect();
            let has_key = !polling.table.primary_key.is_empty();
            for (hash, (_, row)) in hashes.iter().zip(group) {
                match unmatched.get_mut(hash) {
                    Some(count @ 1..) => *count -= 1,
                    _ if has_key || known.len() < group.len() => {
                        known.push(*hash);
                        rows.push(row.clone());
                    }
                    _ => {}
                }
            }
            if is_complete && hashes.len() == known.len() {
                *known = hashes;
            }
            known.sort_unstable();
        }
        let from = seen.keys().last().map(|highest| highest.saturating_sub(polling.overlap));
        let from = from.max(before.from);
        let seen = Seen {
            from,
            rows: seen.into_iter().filter(|(value, _)| Some(*value) >= from).collect(),
        };
        Ok(Polled { rows, seen, is_complete })
    }

    async fn texts(&self, sql: &str) -> Result<Vec<Texts>, Error> {
        let reading = self.reading(TIME_LIMIT).await?;
        let texts = reading.rows(sql).await?;
        reading.end().await.map(|()| texts)
    }

    async fn values(
        &self,
        polling: &Polling,
        value: &str,
        rest: &str,
    ) -> Result<Vec<(i64, Row)>, Error> {
        let (text, table) = polling.row();
        let texts =
            self.texts(&format!("SELECT {value}::text, {text} FROM {table} {rest}")).await?;
        let layout = Arc::new(polling.table.layout.clone());
        let parse = |texts: Vec<Option<String>>| {
            let [Some(value), Some(row)] = &texts[..] else { return None };
            Some((value.parse().ok()?, Row::parse(layout.clone(), row).ok()?))
        };
        let rows = texts.into_iter().map(parse).collect::<Option<_>>();
        rows.ok_or_else(|| Error::unreadable("a row", "it does not fit its table"))
    }
}
