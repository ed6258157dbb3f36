//! The running processes.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::PgExecutor;
use sqlx::types::Json;

use super::clock;
use crate::health::Trouble;

/// An agent that has not reported for this long counts as gone.
const SILENCE: Duration = Duration::from_secs(10);

/// What a process says of itself.
#[derive(Clone, sqlx::FromRow)]
pub struct Identity {
    pub id: String,
    pub kinds: Vec<String>,
    pub host: String,
    pub version: String,
    pub started_at: DateTime<Utc>,
    /// The [needs](super::needs) that it meets.
    pub holdings: Vec<String>,
}

#[derive(sqlx::FromRow)]
pub struct Agent {
    #[sqlx(flatten)]
    pub identity: Identity,
    pub seen_at: DateTime<Utc>,
    pub troubles: Json<Vec<Trouble>>,
}

/// Reports that a process is alive, forgets those that are long gone, and sets the [`clock`]. Gives
/// the number of the schema's newest migration.
pub async fn beat(
    conn: impl PgExecutor<'_>,
    identity: &Identity,
    troubles: &[Trouble],
) -> sqlx::Result<i64> {
    let sql = "WITH seen AS (
                   INSERT INTO watchword.agents (id, kinds, host, version, started_at, seen_at, backend_pid, troubles, holdings)
                   VALUES ($1, $2, $3, $4, $5, now(), pg_backend_pid(), $6, $7)
                   ON CONFLICT (id) DO UPDATE SET seen_at = now(), backend_pid = pg_backend_pid(), troubles = $6),
               gone AS (
                   DELETE FROM watchword.agents WHERE id = ANY (ARRAY(
                       SELECT id FROM watchword.agents WHERE id <> $1 AND seen_at < now() - interval '1 minute'
                       FOR UPDATE SKIP LOCKED)))
               SELECT clock_timestamp(), max(version) FROM watchword.migrations";
    let Identity { id, kinds, host, version, started_at, holdings } = identity;
    let query = query_as!(sql, id, kinds, host, version, started_at, Json(troubles), holdings);
    clock::set_by(query.fetch_one(conn)).await
}

pub async fn leave(conn: impl PgExecutor<'_>, id: &str) -> sqlx::Result<()> {
    query!("DELETE FROM watchword.agents WHERE id = $1", id).execute(conn).await.map(drop)
}

/// The processes that are alive, oldest first.
pub async fn live(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Agent>> {
    let sql = "SELECT id, kinds, host, version, started_at, holdings, seen_at, troubles FROM watchword.agents
               WHERE seen_at > now() - make_interval(secs => $1)
                 AND backend_pid IN (SELECT pid FROM pg_stat_activity)
               ORDER BY started_at, id";
    query_as!(sql, SILENCE.as_secs_f64()).fetch_all(db).await
}

/// How many agents offer to run shards.
pub async fn offering(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    let sql = "SELECT count(*) FROM watchword.agents
               WHERE offers_until > now() AND backend_pid IN (SELECT pid FROM pg_stat_activity)";
    sqlx::query_scalar(sql).fetch_one(db).await
}

/// Offers to run shards for `length`, and gives all that do, this one among them.
pub async fn offer(
    conn: impl PgExecutor<'_>,
    id: &str,
    length: Duration,
) -> sqlx::Result<Vec<String>> {
    let sql = "WITH offered AS (
                   UPDATE watchword.agents SET offers_until = now() + make_interval(secs => $2) WHERE id = $1)
               SELECT id FROM watchword.agents
               WHERE offers_until > now() AND backend_pid IN (SELECT pid FROM pg_stat_activity)
               UNION SELECT $1 ORDER BY 1";
    query_scalar!(sql, id, length.as_secs_f64()).fetch_all(conn).await
}
