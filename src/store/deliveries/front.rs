//! Keeps the rows that a flood leaves at the front of a queue from slowing every claim.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::postgres::PgPool;

/// A claim steps over so many deleted rows in a few milliseconds.
const HARMLESS: u64 = 20_000;
const REST_AGAIN: Duration = Duration::from_millis(250);
/// A very large table is not worth keeping its actions waiting any longer.
const MOST_RESTS: usize = 12;

/// Has claims pass over some actions while the front of their queues is being cleared. Each claim
/// would otherwise step over all of those rows, and so hold up the other actions.
pub struct Rest {
    again_at: Instant,
}

impl Rest {
    pub fn new() -> Self {
        Self { again_at: Instant::now() }
    }

    /// Begins it or keeps it up. It ends by itself a moment after the last call.
    pub async fn keep(&mut self, pool: &PgPool, actions: &[String]) -> sqlx::Result<()> {
        if Instant::now() < self.again_at {
            return Ok(());
        }
        self.again_at = Instant::now() + REST_AGAIN;
        let sql = "INSERT INTO watchword.pauses AS p (action, until)
                   SELECT name, now() + interval '500 ms' FROM watchword.actions WHERE name = ANY ($1) ORDER BY name FOR KEY SHARE
                   ON CONFLICT (action) DO UPDATE SET until = greatest(p.until, excluded.until)";
        query!(sql, actions).execute(pool).await.map(drop)
    }
}

/// Takes the rows that are `gone` from these actions' queues out of the index, while the actions
/// rest. Autovacuum would come up to a minute later.
pub async fn clear(pool: &PgPool, actions: &[String], gone: u64) -> sqlx::Result<()> {
    if gone <= HARMLESS {
        return Ok(());
    }
    let sql = "VACUUM (INDEX_CLEANUP on, TRUNCATE off, PARALLEL 0) watchword.deliveries";
    let resting = async {
        let mut rest = Rest::new();
        for _ in 0..MOST_RESTS {
            rest.keep(pool, actions).await?;
            sleep_until(rest.again_at).await;
        }
        Ok(())
    };
    tokio::select! {
        done = sqlx::raw_sql(sql).execute(pool) => done.map(drop),
        done = resting => done,
    }
}
