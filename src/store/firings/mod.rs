//! The record of firings, and the hand-over from the trigger agent to the action agent.

mod brake;
mod termination;

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};
use ulid::Ulid;

use super::deliveries::{self, NewDelivery};
use super::{key, locks};
pub use brake::MaxRate;
pub use termination::prune_brakes;

/// Notified when firings are stored. Only a hint: readers also poll.
pub const CHANNEL: &str = "watchword_firings";

/// A firing to be stored.
#[derive(Debug, Clone)]
pub struct NewFiring {
    pub id: Ulid,
    pub rule: String,
    /// A JSON array.
    pub key: String,
    pub fired_at: DateTime<Utc>,
    /// The firing's complete JSON object, which is served and sent as it is.
    pub body: String,
    /// How many actions led to it, one causing the next.
    pub depth: i16,
    /// The actions to run: none for a paused or throttled firing.
    pub calls: Vec<Call>,
    pub limits: Limits,
}

/// When a rule's firings stop running its actions.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub max_depth: i16,
    pub max_rate: MaxRate,
}

/// One action with its arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub action: String,
    pub args: Vec<Value>,
    pub queries: Vec<ArgQuery>,
}

/// An argument that is computed when the action first runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArgQuery {
    /// The index in `args` that the result replaces.
    pub position: usize,
    /// Gives one row of one nullable `text` column that holds JSON.
    pub sql: String,
    /// Bound as `$1`, of type `text`.
    pub input: String,
}

/// Stores firings and their deliveries, and wakes the action agents at commit.
///
/// Call it in a `READ COMMITTED` transaction, as late as possible: other appends wait for its end.
pub async fn append(tx: &mut PgConnection, firings: &[NewFiring]) -> sqlx::Result<()> {
    if firings.is_empty() {
        return Ok(());
    }
    let ids: Vec<String> = firings.iter().map(|firing| firing.id.to_string()).collect();
    let keys = Vec::from_iter(firings.iter().map(|firing| key::hash(&firing.key)));
    let insert = sqlx::query_scalar(
        "WITH new AS (
             INSERT INTO watchword.firings (id, rule, key_hash, fired_at, depth, body)
             SELECT id, rule, key_hash, fired_at, depth, body
             FROM unnest($1::text[], $2::text[], $3::bytea[], $4::timestamptz[], $5::int2[], $6::text[])
                  WITH ORDINALITY AS t (id, rule, key_hash, fired_at, depth, body, n)
             ORDER BY n
             RETURNING seq)
         SELECT array_agg(seq ORDER BY seq), pg_notify($7, '') FROM new",
    )
    .bind(ids)
    .bind(firings.iter().map(|firing| firing.rule.as_str()).collect::<Vec<_>>())
    .bind(&keys)
    .bind(firings.iter().map(|firing| firing.fired_at).collect::<Vec<_>>())
    .bind(firings.iter().map(|firing| firing.depth).collect::<Vec<_>>())
    .bind(firings.iter().map(|firing| firing.body.as_str()).collect::<Vec<_>>())
    .bind(CHANNEL);
    let stops = termination::judge(tx, firings).await?;
    locks::append(tx).await?;
    let seqs: Vec<i64> = insert.fetch_one(&mut *tx).await?;

    let calls =
        firings.iter().zip(seqs).zip(&keys).zip(stops).flat_map(|(((firing, seq), key), stop)| {
            firing.calls.iter().map(move |call| NewDelivery {
                id: Ulid::generate(),
                firing: Some(seq),
                call,
                key: Some(key),
                stopped: stop.map(termination::Stop::reason),
            })
        });
    deliveries::insert(tx, &calls.collect::<Vec<_>>()).await
}

/// Which firings to list.
pub struct Filter<'a> {
    pub rule: Option<&'a str>,
    /// A JSON array, or the bare value of a key with one part.
    pub key: Option<&'a str>,
    pub since: Option<DateTime<Utc>>,
    pub newest_first: bool,
}

/// The numbers and bodies of the firings that follow `after` in the filter's order.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<(i64, String)>> {
    // Every run is planned with its values, so the unused conditions and order fall away.
    sqlx::query_as(
        "SELECT seq, body FROM watchword.firings
         WHERE ($1::text IS NULL OR rule = $1)
           AND ($2::bytea[] IS NULL OR key_hash = ANY ($2))
           AND ($3::timestamptz IS NULL OR fired_at >= $3)
           AND ($5::int8 IS NULL OR CASE WHEN $4 THEN seq < $5 ELSE seq > $5 END)
         ORDER BY CASE WHEN $4 THEN seq END DESC, seq
         LIMIT $6",
    )
    .bind(filter.rule)
    .bind(filter.key.map(key::readings))
    .bind(filter.since)
    .bind(filter.newest_first)
    .bind(after)
    .bind(limit)
    .fetch_all(db)
    .await
}

/// The number of the firing with this id.
pub async fn seq_of(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT seq FROM watchword.firings WHERE id = $1")
        .bind(id)
        .fetch_optional(db)
        .await
}

/// The number of the newest firing, or 0.
pub async fn newest(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT coalesce(max(seq), 0) FROM watchword.firings").fetch_one(db).await
}

/// Of the next few firings after `after`, deletes those stored more than `keep` ago that have no
/// delivery left. Gives back where to go on, until it meets one that is younger.
pub async fn prune(
    db: impl PgExecutor<'_>,
    keep: Duration,
    after: i64,
) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar(
        "WITH batch AS (SELECT seq, stored_at FROM watchword.firings WHERE seq > $2 ORDER BY seq LIMIT 2000),
         gone AS (
             DELETE FROM watchword.firings WHERE seq = ANY (ARRAY(
                 SELECT seq FROM watchword.firings f
                 WHERE seq = ANY (ARRAY(SELECT seq FROM batch))
                   AND stored_at < now() - make_interval(secs => $1)
                   AND NOT EXISTS (SELECT FROM watchword.deliveries WHERE firing = f.seq)
                 FOR UPDATE SKIP LOCKED)))
         SELECT CASE WHEN max(stored_at) < now() - make_interval(secs => $1) THEN max(seq) END FROM batch",
    )
    .bind(keep.as_secs_f64())
    .bind(after)
    .fetch_one(db)
    .await
}
