//! Finds a table's new rows without triggers, by a column that rises.
//!
//! Rows commit out of order, so each poll looks again at an overlap below the highest value. A row
//! there is new if its value has more rows than before, so an update is not taken for an insert.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use watchword_engine::qualified_name;
use watchword_engine::row::{Row, Table, Type};

use super::{Error, Source, quote};

const PAGE: usize = 5000;
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// How to poll one table.
pub struct Polling {
    pub table: Table,
    pub column: String,
    /// In the column's own units, or in seconds for a time.
    pub overlap: i64,
}

/// The rows within the overlap: for each whole value, a hash of each row's key. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen(BTreeMap<String, Vec<u32>>);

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

    fn hash(&self, row: &Row) -> u32 {
        let key = self.table.primary_key.iter().filter_map(|name| row.layout().position(name));
        let mut fields: Vec<_> = key.map(|at| row.field(at)).collect();
        if fields.is_empty() {
            fields.extend(row.fields());
        }
        let digest = Sha256::digest(serde_json::json!(fields).to_string());
        u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]])
    }
}

impl Source {
    /// What has been seen of a table whose rows so far do not count.
    pub async fn poll_start(&self, polling: &Polling) -> Result<Seen, Error> {
        let (value, range) = polling.sql(None)?;
        let order = format!("WHERE {range} ORDER BY t.{} DESC LIMIT 1", quote(&polling.column));
        let Some((highest, _)) = self.values(polling, &value, &order).await?.pop() else {
            return Ok(Seen::default());
        };
        let mut seen = Seen([(highest.to_string(), Vec::new())].into());
        loop {
            let polled = self.poll(polling, &seen).await?;
            seen = polled.seen;
            if polled.is_complete {
                return Ok(seen);
            }
        }
    }

    pub async fn poll(&self, polling: &Polling, Seen(seen): &Seen) -> Result<Polled, Error> {
        let values =
            seen.iter().filter_map(|(value, rows)| Some((value.parse().ok()?, rows.clone())));
        let mut seen: BTreeMap<i64, Vec<u32>> = values.collect();
        let from =
            |seen: &BTreeMap<i64, _>| Some(seen.keys().last()?.saturating_sub(polling.overlap));
        let (value, range) = polling.sql(from(&seen))?;
        let limit = PAGE + seen.values().map(Vec::len).sum::<usize>();
        let order = format!("WHERE {range} ORDER BY t.{} LIMIT {limit}", quote(&polling.column));
        let found = self.values(polling, &value, &order).await?;
        let (is_complete, mut rows) = (found.len() < limit, Vec::new());
        for group in found.chunk_by(|a, b| a.0 == b.0) {
            let known = seen.entry(group[0].0).or_default();
            let mut unmatched = BTreeMap::<u32, usize>::new();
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
        let from = from(&seen);
        let kept = seen.into_iter().filter(|(value, _)| Some(*value) >= from);
        let seen = Seen(kept.map(|(value, rows)| (value.to_string(), rows)).collect());
        Ok(Polled { rows, seen, is_complete })
    }

    async fn values(
        &self,
        polling: &Polling,
        value: &str,
        rest: &str,
    ) -> Result<Vec<(i64, Row)>, Error> {
        let Table { schema, name, layout, .. } = &polling.table;
        let columns = layout.columns.iter().map(|column| format!("t.{}", quote(&column.name)));
        let sql = format!(
            "SELECT {value}::text, pg_catalog.format('%s', ROW({})) FROM {} t {rest}",
            Vec::from_iter(columns).join(", "),
            qualified_name(schema, name)
        );
        let reading = self.reading(TIME_LIMIT).await?;
        let texts = reading.rows(&sql).await?;
        reading.end().await?;
        let layout = Arc::new(layout.clone());
        let parse = |texts: Vec<Option<String>>| {
            let [Some(value), Some(row)] = &texts[..] else { return None };
            Some((value.parse().ok()?, Row::parse(layout.clone(), row).ok()?))
        };
        let rows = texts.into_iter().map(parse).collect::<Option<_>>();
        rows.ok_or_else(|| Error::unreadable("a row", "it does not fit its table"))
    }
}
