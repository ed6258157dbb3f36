//! Backtests and their firings.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use crate::postgres::PgPool;

pub const KIND: &str = "backtest";

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = BacktestState)]
pub enum State {
    Running,
    Done,
    Failed,
}

#[derive(sqlx::FromRow)]
pub struct StoredBacktest {
    pub id: String,
    #[sqlx(flatten)]
    pub asked: Asked,
    pub state: State,
    pub problem: Option<String>,
    /// JSON.
    pub summary: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

#[derive(sqlx::FromRow)]
pub struct Asked {
    pub source: String,
    pub exact: String,
    /// JSON.
    pub warnings: String,
    pub from_time: Option<DateTime<Utc>>,
    pub to_time: Option<DateTime<Utc>>,
}

pub async fn create(pool: &PgPool, id: &str, asked: &Asked) -> sqlx::Result<StoredBacktest> {
    let sql = "INSERT INTO watchword.backtests (id, source, exact, warnings, from_time, to_time)
               VALUES ($1, $2, $3, $4, $5, $6) RETURNING *";
    query_as!(sql, id, &asked.source, &asked.exact, &asked.warnings, asked.from_time, asked.to_time)
        .fetch_one(pool)
        .await
}

pub async fn get(pool: &PgPool, id: &str) -> sqlx::Result<Option<StoredBacktest>> {
    query_as!("SELECT * FROM watchword.backtests WHERE id = $1", id).fetch_optional(pool).await
}

/// Records how a backtest stands. False if it has been deleted, or taken for dead.
pub async fn update(
    pool: &PgPool,
    id: &str,
    summary: &str,
    state: State,
    problem: Option<&str>,
) -> sqlx::Result<bool> {
    let sql =
        "UPDATE watchword.backtests SET summary = $2, state = $3, problem = $4, updated_at = now()
         WHERE id = $1 AND state = 'running'";
    query!(sql, id, summary, state, problem)
        .execute(pool)
        .await
        .map(|done| done.rows_affected() > 0)
}

/// Fails the running backtests that have not been updated for `silence`.
pub async fn fail_silent(pool: &PgPool, silence: Duration, problem: &str) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.backtests SET state = 'failed', problem = $2
               WHERE state = 'running' AND updated_at < now() - make_interval(secs => $1)";
    query!(sql, silence.as_secs_f64(), problem).execute(pool).await.map(drop)
}

pub async fn delete(pool: &PgPool, id: &str) -> sqlx::Result<bool> {
    let done = query!("DELETE FROM watchword.backtests WHERE id = $1", id).execute(pool);
    Ok(done.await?.rows_affected() > 0)
}

/// Keeps the backtests that ended last, within an age, a count and a size.
pub async fn prune(pool: &PgPool, age: Duration, count: i64, bytes: i64) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.backtests WHERE id IN (
                   SELECT id FROM (
                       SELECT id, updated_at, count(*) OVER w AS place, sum(stored_bytes) OVER w AS bytes
                       FROM watchword.backtests WHERE state <> 'running'
                       WINDOW w AS (ORDER BY updated_at DESC, id DESC)) ended
                   WHERE updated_at < now() - make_interval(secs => $1) OR place > $2 OR bytes > $3)";
    query!(sql, age.as_secs_f64(), count, bytes).execute(pool).await.map(drop)
}

/// Adds the firings that follow number `after`, unless the backtest is gone.
pub async fn add_firings(
    pool: &PgPool,
    id: &str,
    after: i64,
    bodies: &[String],
) -> sqlx::Result<()> {
    let bytes: usize = bodies.iter().map(String::len).sum();
    let sql = "WITH counted AS (
                   UPDATE watchword.backtests SET stored_bytes = stored_bytes + $4 WHERE id = $1 RETURNING id)
               INSERT INTO watchword.backtest_firings (backtest, number, body)
               SELECT id, $2 + place, body FROM counted, unnest($3::text[]) WITH ORDINALITY AS f (body, place)";
    query!(sql, id, after, bodies, bytes as i64).execute(pool).await.map(drop)
}

/// Stores each band's key and body, unless the backtest is gone.
pub async fn add_bands(pool: &PgPool, id: &str, bands: &[(String, String)]) -> sqlx::Result<()> {
    if bands.is_empty() {
        return Ok(());
    }
    let storable = |text: &String| super::text::storable(text.as_str());
    let (keys, bodies): (Vec<_>, Vec<_>) =
        bands.iter().map(|(key, body)| (storable(key), storable(body))).unzip();
    let bytes: usize = bodies.iter().map(String::len).sum();
    let sql = "WITH counted AS (
                   UPDATE watchword.backtests SET stored_bytes = stored_bytes + $4 WHERE id = $1 RETURNING id)
               INSERT INTO watchword.backtest_bands (backtest, number, key, body)
               SELECT id, place, key, body FROM counted, unnest($2::text[], $3::text[]) WITH ORDINALITY AS b (key, body, place)";
    query!(sql, id, keys, bodies, bytes as i64).execute(pool).await.map(drop)
}

/// The bands after a number: those of one key, or of all.
pub async fn bands(
    pool: &PgPool,
    id: &str,
    key: Option<&str>,
    after: i32,
    limit: i64,
) -> sqlx::Result<Vec<(i32, String)>> {
    let sql = "SELECT number, body FROM watchword.backtest_bands
               WHERE backtest = $1 AND number > $2 AND key = coalesce($3, key) ORDER BY number LIMIT $4";
    query_as!(sql, id, after, key.map(super::text::storable), limit).fetch_all(pool).await
}

pub async fn firings(
    db: impl sqlx::PgExecutor<'_>,
    id: &str,
    after: i64,
    limit: i64,
) -> sqlx::Result<Vec<(i64, String)>> {
    let sql = "SELECT number, body FROM watchword.backtest_firings
               WHERE backtest = $1 AND number > $2 ORDER BY number LIMIT $3";
    query_as!(sql, id, after, limit).fetch_all(db).await
}
