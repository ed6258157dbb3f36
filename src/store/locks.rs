//! The store's advisory locks. The database is shared, so each key starts with the bytes `wwst`.

use sqlx::PgConnection;

const CLASS: i32 = i32::from_be_bytes(*b"wwst");

pub(super) const MIGRATIONS: i64 = (CLASS as i64) << 32;
pub(super) const CLAIM: i64 = MIGRATIONS + 1;
pub(super) const APPEND: i64 = MIGRATIONS + 2;
pub(super) const TIDY: i64 = MIGRATIONS + 3;
const DEFINITIONS: i64 = MIGRATIONS + 16;

/// Held by an edit from its first change to a shard's rules.
pub(super) fn shard(id: i32) -> i64 {
    MIGRATIONS + (1 << 31) + i64::from(id)
}

/// Keeps everyone else from putting, deleting or starting to use one resource until the
/// transaction ends. It need not exist yet.
pub async fn resource(tx: &mut PgConnection, kind: &str, name: &str) -> sqlx::Result<()> {
    let sql = "SELECT pg_advisory_xact_lock($1, hashtext($2 || '/' || $3))";
    query!(sql, CLASS, kind, name).execute(tx).await.map(drop)
}

/// The same for a holder that others should not wait long for if it freezes.
pub async fn resource_briefly(tx: &mut PgConnection, kind: &str, name: &str) -> sqlx::Result<()> {
    sqlx::query("SET LOCAL idle_in_transaction_session_timeout = '60s'").execute(&mut *tx).await?;
    resource(tx, kind, name).await
}

/// Fails if the transaction has ended, and its locks with it.
pub async fn confirm(tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("SELECT").execute(tx).await.map(drop)
}

/// Keeps resources as they are until the transaction ends. Others may do the same meanwhile.
pub(super) async fn share_resources(
    tx: &mut PgConnection,
    kind: &str,
    names: &[&str],
) -> sqlx::Result<()> {
    let sql = "SELECT pg_advisory_xact_lock_shared($1, key)
               FROM (SELECT DISTINCT hashtext($2 || '/' || name) AS key FROM unnest($3::text[]) name ORDER BY 1) keys";
    query!(sql, CLASS, kind, names).execute(tx).await.map(drop)
}

/// Taken before numbering firings or deliveries. PostgreSQL frees it only once the commit is
/// visible, so a reader never sees a number before a smaller one.
pub(super) async fn append(tx: &mut PgConnection) -> sqlx::Result<()> {
    query!("SELECT pg_advisory_xact_lock($1)", APPEND).execute(tx).await.map(drop)
}

/// Keeps action agents from claiming, and from parking or waking lanes.
pub(super) async fn claim(tx: &mut PgConnection) -> sqlx::Result<()> {
    query!("SELECT pg_advisory_xact_lock($1)", CLAIM).execute(tx).await.map(drop)
}

/// Keeps the deliveries of paused rules from being moved, which would take another core from the actions
/// that go on. Others may do the same meanwhile.
pub(super) async fn tidy(tx: &mut PgConnection) -> sqlx::Result<()> {
    query!("SELECT pg_advisory_xact_lock_shared($1)", TIDY).execute(tx).await.map(drop)
}

/// Held for every change to a definition, and for every change to capture. A
/// frozen holder is timed out.
pub async fn definitions(tx: &mut PgConnection) -> sqlx::Result<()> {
    let sql = "SELECT pg_advisory_xact_lock($1), set_config('idle_in_transaction_session_timeout', '60s', true)";
    query!(sql, DEFINITIONS).execute(tx).await.map(drop)
}
