//! Shards, their leases and their positions.

use std::time::Duration;

use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};

use crate::notification::Cursor;

/// Told when there is a shard that nobody runs.
pub const CHANNEL: &str = "watchword_shards";

/// The right to commit for a shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Lease {
    pub id: i32,
    pub epoch: i64,
    pub is_shared: bool,
}

/// The shard of the rules that ask the source nothing.
pub async fn shared(tx: &mut PgConnection) -> sqlx::Result<Option<i32>> {
    sqlx::query_scalar("SELECT min(id) FROM watchword.shards WHERE is_shared").fetch_one(tx).await
}

pub async fn create(tx: &mut PgConnection, is_shared: bool, cursor: &Cursor) -> sqlx::Result<i32> {
    sqlx::query_scalar(
        "WITH shard AS (INSERT INTO watchword.shards (is_shared) VALUES ($1) RETURNING id)
         INSERT INTO watchword.positions (shard, cursor) SELECT id, $2 FROM shard
         RETURNING shard, pg_notify($3, '')",
    )
    .bind(is_shared)
    .bind(Json(cursor))
    .bind(CHANNEL)
    .fetch_one(tx)
    .await
}

/// Ends a shard's lease, so that whoever ran it commits nothing more, and it is loaded afresh.
pub async fn revoke(tx: &mut PgConnection, id: i32) -> sqlx::Result<()> {
    sqlx::query("UPDATE watchword.shards SET epoch = epoch + 1, owner = NULL WHERE id = $1")
        .bind(id)
        .execute(tx)
        .await
        .map(drop)
}

/// Notes a change to a shard's rules. It waits for a commit of the shard that is under way, and
/// holds off the next, so call it before writing any of them.
pub async fn touch(tx: &mut PgConnection, id: i32) -> sqlx::Result<()> {
    sqlx::query("UPDATE watchword.shards SET changes = changes + 1 WHERE id = $1")
        .bind(id)
        .execute(tx)
        .await
        .map(drop)
}

pub async fn delete_if_empty(tx: &mut PgConnection, id: i32) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.shards WHERE id = $1 AND NOT EXISTS (SELECT FROM watchword.rules WHERE shard = $1)")
        .bind(id)
        .execute(tx)
        .await
        .map(drop)
}

/// Renews `owner`'s leases, takes those that have run out or whose owner's connection is gone, and
/// gives all that it holds. A shard in mid-commit is passed over until the next call.
pub async fn hold(
    conn: impl PgExecutor<'_>,
    owner: &str,
    length: Duration,
) -> sqlx::Result<Vec<Lease>> {
    sqlx::query_as(
        "WITH free AS (
             SELECT id FROM watchword.shards
             WHERE owner IS NULL OR owner = $1 OR lease_until < now()
                OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = owner_pid)
             FOR NO KEY UPDATE SKIP LOCKED),
         held AS (
             UPDATE watchword.shards
             SET epoch = epoch + (owner IS DISTINCT FROM $1)::int, owner = $1,
                 owner_pid = pg_backend_pid(), lease_until = now() + make_interval(secs => $2)
             WHERE id IN (SELECT id FROM free) RETURNING id, epoch, is_shared)
         SELECT * FROM held
         UNION ALL
         SELECT id, epoch, is_shared FROM watchword.shards WHERE owner = $1 AND id NOT IN (SELECT id FROM held)",
    )
    .bind(owner)
    .bind(length.as_secs_f64())
    .fetch_all(conn)
    .await
}

/// How often the shard's rules have changed, or `None` if the lease is lost.
pub async fn changes(db: impl PgExecutor<'_>, lease: Lease) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT changes FROM watchword.shards WHERE id = $1 AND epoch = $2")
        .bind(lease.id)
        .bind(lease.epoch)
        .fetch_optional(db)
        .await
}

/// Like [`changes`], and also renews the lease and moves the position. The row stays locked, so
/// neither the lease nor the rules change before the commit; a frozen agent's lock is timed out.
pub async fn advance(
    tx: &mut PgConnection,
    lease: Lease,
    length: Duration,
    cursor: &Cursor,
) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar(
        "WITH shard AS (
             UPDATE watchword.shards SET lease_until = now() + make_interval(secs => $3)
             WHERE id = $1 AND epoch = $2 RETURNING id, changes)
         UPDATE watchword.positions p SET cursor = $4 FROM shard WHERE p.shard = shard.id
         RETURNING shard.changes, set_config('idle_in_transaction_session_timeout', ($3 * 1000)::int::text, true)",
    )
    .bind(lease.id)
    .bind(lease.epoch)
    .bind(length.as_secs_f64())
    .bind(Json(cursor))
    .fetch_optional(tx)
    .await
}

/// A shard's position, once any commit of it that is still under way has ended.
pub async fn position(tx: &mut PgConnection, id: i32) -> sqlx::Result<Cursor> {
    let cursor =
        sqlx::query_scalar("SELECT cursor FROM watchword.positions WHERE shard = $1 FOR SHARE");
    cursor.bind(id).fetch_one(tx).await.map(|Json(cursor)| cursor)
}

/// Every shard's position, and whether an agent holds its lease.
pub async fn positions(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(i32, Json<Cursor>, bool)>> {
    sqlx::query_as(
        "SELECT s.id, p.cursor, coalesce(s.owner IS NOT NULL AND s.lease_until > now()
                    AND EXISTS (SELECT FROM pg_stat_activity WHERE pid = s.owner_pid), false)
         FROM watchword.shards s JOIN watchword.positions p ON p.shard = s.id ORDER BY s.id",
    )
    .fetch_all(db)
    .await
}
