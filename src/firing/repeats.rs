//! Notices a row that sets one rule off again and again, as a loop through an outside system does.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use watchword_engine::row::HIDDEN;
use watchword_engine::sources::HOME;
use watchword_engine::{Plan, Time};

/// How often a row may set a rule off in `PERIOD`.
const MOST: usize = 100;
const PERIOD: i64 = 60_000_000;
/// A row is remembered until at least this many others have been seen since.
const ROWS: usize = 8192;

/// What a row is known by before and after a change: a hash of its table and primary key.
#[derive(Clone, Copy)]
pub struct RowId {
    pub before: u64,
    pub after: u64,
}

impl RowId {
    /// The row of a firing's event. Where there is no primary key, all its values stand for one,
    /// and only an update shows that two rows are the same.
    pub fn of(event: &Value, plan: &Plan) -> Option<RowId> {
        let (source, name) = (event["source"].as_str()?, event["table"].as_str()?);
        let table = plan.tables().iter().map(|watched| &watched.table).find(|table| {
            table.source.as_deref().unwrap_or(HOME) == source
                && watchword_engine::qualified_name(&table.schema, &table.name) == name
        })?;
        let key = &table.primary_key;
        let (old, new) = (event["old"].as_object(), event["new"].as_object());
        // A column that capture leaves out, or that is hidden, is the same in every row.
        let row = new.or(old)?;
        let is_captured =
            |column: &String| row.get(column).is_some_and(|it| !it.is_null() && it != HIDDEN);
        let has_key = !key.is_empty() && key.iter().all(is_captured);
        let rows = if has_key { [old.unwrap_or(row), row] } else { [old?, new?] };
        let [before, after] = rows.map(|row| {
            let values = row.iter().filter(|(column, _)| !has_key || key.contains(column));
            hash((source, name, Vec::from_iter(values)))
        });
        Some(RowId { before, after })
    }
}

/// When rows last set rules off. Each full generation replaces the one before, which bounds it.
#[derive(Default)]
pub struct Repeats {
    recent: HashMap<u64, VecDeque<Time>>,
    older: HashMap<u64, VecDeque<Time>>,
}

impl Repeats {
    /// Notes that a row set a rule off, and gives whether that was once too often.
    pub fn note(&mut self, rule: &str, row: RowId, time: Time) -> bool {
        let known = hash((rule, row.before));
        let times = self.recent.remove(&known).or_else(|| self.older.remove(&known));
        let mut times = times.unwrap_or_default();
        // One write counts once, though it completes many matches or a failed commit repeats it.
        times.retain(|earlier| (time.saturating_sub(PERIOD) + 1..time).contains(earlier));
        let is_too_often = times.len() >= MOST;
        if is_too_often {
            times.pop_front();
        }
        times.push_back(time);
        if self.recent.len() >= ROWS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(hash((rule, row.after)), times);
        is_too_often
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
