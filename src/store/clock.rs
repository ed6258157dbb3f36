//! The home database's clock, which is the only one that counts, read without a round trip.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use chrono::{DateTime, Utc};
use sqlx::PgExecutor;

/// A moment of ours, and what the database's clock then read in microseconds. It is counted on from
/// there, so setting this machine's clock changes nothing.
static ORIGIN: LazyLock<(Instant, AtomicI64)> =
    LazyLock::new(|| (Instant::now(), Utc::now().timestamp_micros().into()));

/// The database's time, to within a round trip. It holds once the process has announced itself.
pub fn now() -> DateTime<Utc> {
    DateTime::from_timestamp_micros(ORIGIN.1.load(Relaxed) + elapsed()).unwrap_or_default()
}

/// Asks the database for its time, and sets [`now`] by it.
pub async fn read(db: impl PgExecutor<'_>) -> sqlx::Result<DateTime<Utc>> {
    let query = sqlx::query_as("SELECT clock_timestamp(), clock_timestamp()");
    set_by(query.fetch_one(db)).await
}

/// Runs a query that gives `clock_timestamp()` beside its result. [`now`] moves only as far as that
/// proves it wrong, so a slow answer does no harm.
pub(super) async fn set_by<T>(
    query: impl Future<Output = sqlx::Result<(DateTime<Utc>, T)>>,
) -> sqlx::Result<T> {
    let (asked, (time, result), answered) = (elapsed(), query.await?, elapsed());
    ORIGIN.1.fetch_max(time.timestamp_micros() - answered, Relaxed);
    ORIGIN.1.fetch_min(time.timestamp_micros() - asked, Relaxed);
    Ok(result)
}

fn elapsed() -> i64 {
    ORIGIN.0.elapsed().as_micros() as i64
}
