//! API tokens, of which only hashes are kept.

use sqlx::PgPool;

/// Stores `hash` as the admin token's unless there is one. Gives back the one that stands.
pub async fn keep_admin(pool: &PgPool, hash: &[u8]) -> sqlx::Result<Vec<u8>> {
    sqlx::query_scalar(
        "INSERT INTO watchword.tokens AS t (name, hash) VALUES ('admin', $1)
         ON CONFLICT (name) DO UPDATE SET hash = t.hash RETURNING hash",
    )
    .bind(hash)
    .fetch_one(pool)
    .await
}
