//! Counts the rows of a polled table that lie where no poll looks. If there come to be more, rows
//! have been missed.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Database, Error, Polling};

/// Past so many rows, the near ones join the far ones, so that counting them stays quick.
const MOST_NEAR: i64 = 100_000;
/// After a count the next waits this long, and [`REST`] times as long as that one took.
const LEAST_REST: Duration = Duration::from_secs(2);
const REST: u32 = 100;

/// How many rows there should be outside the window, where that is known. It is stored.
///
/// Late rows land just below the window and old ones are deleted far below it, so these are counted
/// apart, and the one does not hide the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outside {
    /// Where the far rows end and the near ones begin.
    floor: Option<i64>,
    near: Option<i64>,
    far: Option<i64>,
    /// Those with no usable value.
    unset: Option<i64>,
}

/// When each count is next due.
#[derive(Default)]
pub struct Pace([Option<Instant>; 3]);

impl Outside {
    /// Once the window has moved to `from`, and left so many rows behind.
    pub fn after(&self, from: Option<i64>, passed: usize) -> Outside {
        let near = self.near.map(|near| near + passed as i64);
        Outside { floor: self.floor.min(from), near, ..self.clone() }
    }

    pub fn is_empty_below(&self) -> bool {
        (self.near, self.far) == (Some(0), Some(0))
    }

    /// Makes the counts that are due, each within `limit`, and says what they show to be missed.
    /// `from` is where the window begins.
    pub(super) async fn audit(
        &mut self,
        (database, polling): (&Database, &Polling),
        from: Option<i64>,
        pace: &mut Pace,
        limit: Duration,
    ) -> Result<Vec<String>, Error> {
        if self.near.is_none_or(|near| near > MOST_NEAR) {
            let far = self.far.zip(self.near).map(|(far, near)| far + near);
            (self.floor, self.near, self.far) = (from, Some(0), far);
        }
        let (table, column) = (polling.table.full_name(), &polling.column);
        let late = format!(
            "came with a {column} below those that are still looked at; raise its overlap, or poll \
             by a column that rises with each commit"
        );
        let unset = format!("have a NULL or infinite {column}; give it a default and NOT NULL");
        let counts = [
            (&mut self.near, polling.between(self.floor, from)?, &late),
            (&mut self.far, polling.between(None, self.floor)?, &late),
            (&mut self.unset, polling.unset()?, &unset),
        ];
        let mut missed = Vec::new();
        for ((expected, test, why), due) in counts.into_iter().zip(&mut pace.0) {
            let began = Instant::now();
            if due.is_some_and(|due| began < due) {
                continue;
            }
            let sql =
                format!("SELECT pg_catalog.count(*)::text FROM {} WHERE {test}", polling.from());
            let counted = database.texts(&sql, limit).await;
            *due = Some(Instant::now() + LEAST_REST.max(REST * began.elapsed()));
            let count = match counted {
                Err(error) if error.is_timeout() => continue,
                other => other?.concat().pop().flatten().and_then(|count| count.parse().ok()),
            };
            if let Some(more @ 1..) =
                count.zip(*expected).map(|(now, before): (i64, _)| now - before)
            {
                missed.push(format!("{more} new rows of {table} were not judged, as they {why}"));
            }
            *expected = count;
        }
        Ok(missed)
    }
}
