//! Keeps the rows that a flood leaves at the front of a queue from slowing every claim.

use std::time::Duration;

use sqlx::PgExecutor;
use tokio::time::sleep;

use crate::postgres::PgPool;

/// A claim steps over so many deleted rows in a few milliseconds.
const HARMLESS: u64 = 20_000;
pub const REST_AGAIN: Duration = Duration::from_millis(250);
/// A very large table is not worth keeping its actions waiting any longer.
const MOST_RESTS: usize = 12;

/// Has claims pass over these actions for a moment, as the front of their queues is being cleared.
/// Each claim would otherwise step over all of those rows, and so hold up the other actions.
pub async fn rest(db: impl PgExecutor<'_>, actions: &[String]) -> sqlx::Result<()> {
    let sql = "INSERT INTO watchword.pauses AS p (action, until)
               SELECT name, now() + interval '500 ms' FROM watchword.actions WHERE name = ANY ($1) ORDER BY name FOR KEY SHARE
               ON CONFLICT (action) DO UPDATE SET until = greatest(p.until, excluded.until)";
    query!(sql, actions).execute(db).await.map(drop)
}

/// Takes the rows that are `gone` from these actions' queues out of the index, while the actions
/// rest. Autovacuum would come up to a minute later.
pub async fn clear(pool: &PgPool, actions: &[String], gone: u64) -> sqlx::Result<()> {
    if gone <= HARMLESS {
        return Ok(());
    }
    let sql = "VACUUM (INDEX_CLEANUP on, TRUNCATE off, PARALLEL 0) watchword.deliveries";
    let resting = async {
        for _ in 0..MOST_RESTS {
            rest(pool, actions).await?;
            sleep(REST_AGAIN).await;
        }
        Ok(())
    };
    tokio::select! {
        done = sqlx::raw_sql(sql).execute(pool) => done.map(drop),
        done = resting => done,
    }
}
