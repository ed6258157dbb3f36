//! Streams: their settings and order, the messages that wait, and what they went on without.

pub mod listings;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

const GAPS_KEPT: i64 = 1000;

#[derive(sqlx::FromRow)]
pub struct StoredStream {
    pub name: String,
    pub version: i64,
    pub settings: String,
    pub aligner: String,
    pub delivered: i64,
    pub gaps: i64,
    pub created_at: DateTime<Utc>,
}

/// Messages that a stream went on without.
#[derive(Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[schema(as = StreamGap)]
pub struct Gap {
    #[serde(skip)]
    pub n: i64,
    pub at: DateTime<Utc>,
    /// `missing`, `history` or `late`.
    pub kind: String,
    pub source: String,
    /// The sequence number of the first.
    pub first: i64,
    pub last: i64,
    pub message: String,
}

named!(StoredStream, "stream", "SELECT * FROM watchword.streams");

/// Gives a stream to one transaction at a time, with the time at which it got it.
pub async fn lock(
    tx: &mut PgConnection,
    name: &str,
) -> sqlx::Result<Option<(StoredStream, DateTime<Utc>)>> {
    let sql = "SELECT * FROM watchword.streams WHERE name = $1 FOR UPDATE";
    let stream = query_as!(sql, name).fetch_optional(&mut *tx).await?;
    // A frozen holder would stall the stream.
    let sql = "SELECT clock_timestamp()
               FROM set_config('idle_in_transaction_session_timeout', '10s', true)";
    let now = sqlx::query_scalar(sql).fetch_one(tx).await?;
    Ok(stream.map(|stream| (stream, now)))
}

/// The streams in which a message has waited enough.
pub async fn due(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT name FROM watchword.streams WHERE due_at <= now()";
    sqlx::query_scalar(sql).fetch_all(db).await
}

/// A stream with waiting messages becomes due, so that a new `max_wait` applies to them.
pub async fn put(tx: &mut PgConnection, name: &str, settings: &str) -> sqlx::Result<StoredStream> {
    let sql = "INSERT INTO watchword.streams AS s (name, settings) VALUES ($1, $2)
               ON CONFLICT (name) DO UPDATE SET settings = $2, version = s.version + (s.settings <> $2)::int,
                   due_at = CASE WHEN s.due_at IS NOT NULL THEN now() END
               RETURNING *";
    query_as!(sql, name, settings).fetch_one(tx).await
}

/// Stores a stream's order, and counts what was delivered to reach it.
pub async fn advance(
    tx: &mut PgConnection,
    name: &str,
    aligner: &str,
    due_at: Option<DateTime<Utc>>,
    delivered: usize,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.streams SET aligner = $2, due_at = $3, delivered = delivered + $4
               WHERE name = $1";
    query!(sql, name, aligner, due_at, delivered as i64).execute(tx).await.map(drop)
}

/// `messages` is a JSON list. They are stored as `jsonb`, so what that refuses is refused now and
/// cannot stall the stream later.
pub async fn add_waiting(
    tx: &mut PgConnection,
    name: &str,
    messages: &Value,
    arrived_at: DateTime<Utc>,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO watchword.stream_waiting
               SELECT $1, m->>'source', (m->>'seq')::bigint, m, $3 FROM jsonb_array_elements($2) m";
    query!(sql, name, messages, arrived_at).execute(tx).await.map(drop)
}

/// Removes waiting messages, and gives each as JSON with its time of arrival.
pub async fn take_waiting(
    tx: &mut PgConnection,
    name: &str,
    sources: &[&str],
    seqs: &[i64],
) -> sqlx::Result<Vec<(String, DateTime<Utc>)>> {
    let sql =
        "DELETE FROM watchword.stream_waiting w USING unnest($2::text[], $3::int8[]) t (source, seq)
         WHERE (w.stream, w.source, w.seq) = ($1, t.source, t.seq)
         RETURNING w.message::text, w.arrived_at";
    query_as!(sql, name, sources, seqs).fetch_all(tx).await
}

/// Counts gaps, and lists the latest.
pub async fn add_gaps(tx: &mut PgConnection, name: &str, gaps: &[Gap]) -> sqlx::Result<()> {
    let sql = "WITH counted AS (UPDATE watchword.streams SET gaps = gaps + jsonb_array_length($2) WHERE name = $1)
               INSERT INTO watchword.stream_gaps (stream, at, kind, source, first, last, message)
               SELECT $1, at, kind, source, first, last, message
               FROM jsonb_populate_recordset(NULL::watchword.stream_gaps, $2)";
    query!(sql, name, sqlx::types::Json(gaps)).execute(&mut *tx).await?;
    let sql = "DELETE FROM watchword.stream_gaps WHERE stream = $1 AND n <= (
                   SELECT n FROM watchword.stream_gaps WHERE stream = $1 ORDER BY n DESC OFFSET $2 LIMIT 1)";
    query!(sql, name, GAPS_KEPT).execute(tx).await.map(drop)
}

/// The streams that have had a gap within this time.
pub async fn with_gaps(
    db: impl PgExecutor<'_>,
    within: std::time::Duration,
) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT stream FROM watchword.stream_gaps WHERE at > now() - $1 ORDER BY 1";
    query_scalar!(sql, within).fetch_all(db).await
}

/// A stream's gaps, oldest first.
pub async fn gaps(
    db: impl PgExecutor<'_>,
    name: &str,
    after: i64,
    limit: i64,
) -> sqlx::Result<Vec<Gap>> {
    let sql =
        "SELECT * FROM watchword.stream_gaps WHERE stream = $1 AND n > $2 ORDER BY n LIMIT $3";
    query_as!(sql, name, after, limit).fetch_all(db).await
}
