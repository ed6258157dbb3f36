//! Shards that merge feeds: their positions, and at a site what they have for the parent.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::Time;
use watchword_engine::compile::Sends;

use super::shards::{CHANNEL, Lease};
use crate::source::database::{Cursor, Seen};

/// One thing that a shard reads. It is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Feed {
    Log { source: String },
    Poll { source: String, schema: String, table: String },
    Site { source: String, sends: Sends },
}

impl Feed {
    pub fn source(&self) -> &str {
        let (Feed::Log { source } | Feed::Poll { source, .. } | Feed::Site { source, .. }) = self;
        source
    }
}

/// How far a feed has been judged. It is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    /// `reads` counts the copies of the cursor that `reader` has left in the source.
    Log {
        reader: String,
        reads: i64,
        cursor: Cursor,
    },
    Poll {
        seen: Seen,
        at: Time,
    },
    /// Dispatches up to `n`, and `skip` results of the next. `life` changes when a site starts the part afresh.
    Site {
        part: String,
        life: String,
        n: i64,
        skip: i64,
    },
}

/// A part of a parent's rule. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub id: String,
    pub life: String,
    pub sends: Sends,
}

/// How far a shard has got in time.
#[derive(Clone, Default, PartialEq, sqlx::FromRow)]
pub struct Reach {
    pub judged_until: Time,
    #[sqlx(json)]
    pub unreachable: BTreeMap<String, String>,
    pub tried_at: Time,
}

#[derive(PartialEq, sqlx::FromRow)]
pub struct Behind {
    #[sqlx(flatten)]
    pub reach: Reach,
    pub is_held: bool,
}

#[derive(sqlx::FromRow)]
pub struct Merge {
    pub part: Option<Json<Part>>,
    pub sent: i64,
}

pub async fn create(
    tx: &mut PgConnection,
    feeds: &[(Feed, Position)],
    part: Option<&Part>,
) -> sqlx::Result<i32> {
    sqlx::query_scalar(
        "WITH shard AS (INSERT INTO watchword.shards (is_shared) VALUES (false) RETURNING id),
         merged AS (INSERT INTO watchword.merges (shard, part) SELECT id, $2 FROM shard),
         fed AS (INSERT INTO watchword.feeds SELECT id, f->0, f->1 FROM shard, jsonb_array_elements($1) f)
         SELECT id, pg_notify($3, '') FROM shard",
    )
    .bind(Json(feeds))
    .bind(part.map(Json))
    .bind(CHANNEL)
    .fetch_one(tx)
    .await
}

/// `None` for a shard that reads the home log alone.
pub async fn get(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Option<Merge>> {
    sqlx::query_as("SELECT part, sent FROM watchword.merges WHERE shard = $1")
        .bind(shard)
        .fetch_optional(db)
        .await
}

/// Waits for any commit of a shard that is still under way.
pub async fn await_commit(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<()> {
    sqlx::query("SELECT FROM watchword.shards WHERE id = $1 FOR SHARE")
        .bind(shard)
        .execute(db)
        .await
        .map(drop)
}

/// A shard's feeds in order.
pub async fn feeds(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Vec<(Feed, Position)>> {
    let rows: Vec<(Json<Feed>, Json<Position>)> =
        sqlx::query_as("SELECT feed, position FROM watchword.feeds WHERE shard = $1")
            .bind(shard)
            .fetch_all(db)
            .await?;
    let sorted: BTreeMap<_, _> = rows.into_iter().map(|(feed, at)| (feed.0, at.0)).collect();
    Ok(sorted.into_iter().collect())
}

/// Every shard's feeds from one source.
pub async fn feeds_in(
    db: impl PgExecutor<'_>,
    source: &str,
) -> sqlx::Result<Vec<(i32, Json<Feed>, Json<Position>)>> {
    sqlx::query_as("SELECT shard, feed, position FROM watchword.feeds WHERE feed->>'source' = $1")
        .bind(source)
        .fetch_all(db)
        .await
}

/// Like [`super::shards::advance`], for these positions.
pub async fn advance(
    tx: &mut PgConnection,
    lease: Lease,
    length: Duration,
    (reach, moved): (&Reach, &[(Feed, Position)]),
) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar(
        "WITH shard AS (
             UPDATE watchword.shards SET lease_until = now() + make_interval(secs => $3)
             WHERE id = $1 AND epoch = $2 RETURNING id, changes),
         moved AS (
             UPDATE watchword.feeds f SET position = m->1 FROM shard, jsonb_array_elements($4) m
             WHERE f.shard = shard.id AND f.feed = m->0)
         UPDATE watchword.merges m
         SET judged_until = greatest(judged_until, $5), unreachable = $6, tried_at = greatest(tried_at, $7)
         FROM shard WHERE m.shard = shard.id
         RETURNING shard.changes, set_config('idle_in_transaction_session_timeout', ($3 * 1000)::int::text, true)",
    )
    .bind(lease.id)
    .bind(lease.epoch)
    .bind(length.as_secs_f64())
    .bind(Json(moved))
    .bind(reach.judged_until)
    .bind(Json(&reach.unreachable))
    .bind(reach.tried_at)
    .fetch_optional(tx)
    .await
}

/// Asks the merging shards to catch up, if there are any, and gives the time.
pub async fn hurry(db: impl PgExecutor<'_>) -> sqlx::Result<Time> {
    sqlx::query_scalar(
        "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
             (SELECT pg_notify($1, '') FROM watchword.merges LIMIT 1)",
    )
    .bind(CHANNEL)
    .fetch_one(db)
    .await
}

/// The merging shards that have not judged all that was committed before `time`.
pub async fn behind(db: impl PgExecutor<'_>, time: Time) -> sqlx::Result<Vec<Behind>> {
    sqlx::query_as(
        "SELECT m.judged_until, m.unreachable, m.tried_at, coalesce(s.lease_until > now(), false) AS is_held
         FROM watchword.merges m JOIN watchword.shards s ON s.id = m.shard
         WHERE m.judged_until < $1 ORDER BY m.shard",
    )
    .bind(time)
    .fetch_all(db)
    .await
}

/// How one feed stands.
#[derive(sqlx::FromRow)]
pub struct Lag {
    pub shard: i32,
    pub source: String,
    /// How long its shard has been behind. One that is up to date commits only every second or two.
    pub seconds: f64,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

pub async fn lags(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Lag>> {
    sqlx::query_as(
        "SELECT shard, feed->>'source' AS source, unreachable->>(feed->>'source') AS problem,
             greatest(0, extract(epoch FROM now())::float8 - nullif(judged_until, 0) / 1e6::float8 - 3) AS seconds
         FROM watchword.merges JOIN watchword.feeds USING (shard)",
    )
    .fetch_all(db)
    .await
}

/// The parts that a site runs for one parent: each one's id, and its rule's text.
pub async fn parts(db: impl PgExecutor<'_>, parent: &str) -> sqlx::Result<Vec<(String, String)>> {
    sqlx::query_as(
        "SELECT m.part->>'id', r.source FROM watchword.merges m JOIN watchword.rules r ON r.shard = m.shard
         WHERE starts_with(m.part->>'id', $1)",
    )
    .bind(parent)
    .fetch_all(db)
    .await
}

/// Queues the pieces of one dispatch, numbered on from `after`.
pub async fn add_dispatch(
    tx: &mut PgConnection,
    shard: i32,
    after: i64,
    pieces: &[&[u8]],
) -> sqlx::Result<()> {
    sqlx::query(
        "WITH counted AS (UPDATE watchword.merges SET sent = $2 + cardinality($3) WHERE shard = $1)
         INSERT INTO watchword.dispatches
         SELECT $1, $2 + n, $2 + 1, n < cardinality($3), body FROM unnest($3::bytea[]) WITH ORDINALITY t (body, n)",
    )
    .bind(shard)
    .bind(after)
    .bind(pieces)
    .execute(tx)
    .await
    .map(drop)
}

/// Forgets the pieces up to `stored`, and gives the next few: each one's `n`, `first`, `more` and body.
pub async fn next_dispatches(
    db: impl PgExecutor<'_>,
    shard: i32,
    stored: i64,
) -> sqlx::Result<Vec<(i64, i64, bool, Vec<u8>)>> {
    sqlx::query_as(
        "WITH done AS (DELETE FROM watchword.dispatches WHERE shard = $1 AND n <= $2)
         SELECT n, first, more, body FROM watchword.dispatches WHERE shard = $1 AND n > $2 ORDER BY n LIMIT 32",
    )
    .bind(shard)
    .bind(stored)
    .fetch_all(db)
    .await
}
