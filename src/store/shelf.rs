//! The rows of `DUE` timers. They are added ahead of the commit that names them, and removed by the
//! commit that no longer does.
//!
//! The table goes from empty to large in a moment, so no statement that searches it keeps its plan.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sqlx::PgConnection;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use watchword_engine::detect::{self, Interrupted};

use super::{reason, within};
use crate::postgres::PgPool;

/// Rows go to the shelf so many bytes at a time. A rule with fewer never needs it.
const ROOM: usize = 256 << 10;
/// The most rows that one statement removes, and the most ranges that it is given.
const REMOVED: usize = 50_000;

/// One rule's rows.
pub struct Shelf {
    pool: PgPool,
    rule: i64,
    room: usize,
    last: AtomicU64,
    /// How long a statement is waited for.
    limit: Duration,
}

impl Shelf {
    pub async fn open(pool: &PgPool, rule: i64, limit: Duration) -> sqlx::Result<Shelf> {
        let sql = "SELECT coalesce(max(number), 0) FROM watchword.timer_rows WHERE rule = $1";
        let last: i64 =
            within(limit, query_scalar!(sql, rule).persistent(false).fetch_one(pool)).await?;
        let last = last.cast_unsigned().into();
        Ok(Shelf { room: ROOM, last, ..Shelf::to_read(pool, rule, limit) })
    }

    /// For a copy of a detector, which is never saved.
    pub fn to_read(pool: &PgPool, rule: i64, limit: Duration) -> Shelf {
        Shelf { pool: pool.clone(), rule, room: usize::MAX, last: 0.into(), limit }
    }

    fn wait<T>(&self, call: impl Future<Output = sqlx::Result<T>>) -> Result<T, Interrupted> {
        block_in_place(|| Handle::current().block_on(within(self.limit, call)))
            .map_err(|error| Interrupted(format!("the rows of its timers: {}", reason(&error))))
    }
}

impl detect::Shelf for Shelf {
    fn room(&self) -> usize {
        self.room
    }

    fn last(&self) -> u64 {
        self.last.load(Relaxed)
    }

    fn put(&self, rows: &[Vec<u8>]) -> Result<u64, Interrupted> {
        // The lock does what a foreign key would.
        let sql = "WITH rule AS (SELECT id FROM watchword.rules WHERE id = $1 FOR KEY SHARE),
                        first AS MATERIALIZED (SELECT nextval('watchword.timer_rows_first') AS number FROM rule),
                        added AS (INSERT INTO watchword.timer_rows (rule, number, change)
                                  SELECT $1, first.number + t.n - 1, t.change
                                  FROM first, unnest($2::bytea[]) WITH ORDINALITY AS t (change, n))
                   SELECT number FROM first";
        let first: Option<i64> =
            self.wait(query_scalar!(sql, self.rule, rows).fetch_optional(&self.pool))?;
        let first = first.ok_or_else(|| Interrupted("the rule has been deleted".into()))?;
        self.last.store(first.cast_unsigned() + rows.len() as u64 - 1, Relaxed);
        Ok(first.cast_unsigned())
    }

    fn get(&self, numbers: &[u64]) -> Result<Vec<Option<Vec<u8>>>, Interrupted> {
        let sql = "SELECT t.number, r.change FROM unnest($2::int8[]) AS t (number),
                   LATERAL (SELECT change FROM watchword.timer_rows WHERE rule = $1 AND number = t.number OFFSET 0) r";
        let numbers = Vec::from_iter(numbers.iter().map(|number| number.cast_signed()));
        let rows: Vec<(i64, Vec<u8>)> =
            self.wait(query_as!(sql, self.rule, &numbers).persistent(false).fetch_all(&self.pool))?;
        let mut rows: HashMap<_, _> = rows.into_iter().collect();
        Ok(numbers.iter().map(|number| rows.remove(number)).collect())
    }
}

/// Removes the rows with these numbers, and waits `limit` for each statement.
pub(super) async fn free(
    tx: &mut PgConnection,
    rule: i64,
    numbers: &[Range<u64>],
    limit: Duration,
) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.timer_rows
         WHERE ctid = ANY (ARRAY(
             SELECT r.ctid FROM unnest($2::int8[], $3::int8[]) AS t (first, beyond),
                  LATERAL (SELECT ctid FROM watchword.timer_rows
                           WHERE rule = $1 AND number >= t.first AND number < t.beyond OFFSET 0) r
             LIMIT $4))";
    for ranges in numbers.chunks(REMOVED) {
        let ends = |range: &Range<u64>| (range.start.cast_signed(), range.end.cast_signed());
        let (starts, ends): (Vec<_>, Vec<_>) = ranges.iter().map(ends).unzip();
        let remove = || query!(sql, rule, &starts, &ends, REMOVED as i64).persistent(false);
        while within(limit, remove().execute(&mut *tx)).await?.rows_affected() == REMOVED as u64 {}
    }
    Ok(())
}

/// Removes all of a rule's rows.
pub(super) async fn clear(tx: &mut PgConnection, rule: i64) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.timer_rows WHERE rule = $1";
    query!(sql, rule).persistent(false).execute(tx).await.map(drop)
}
