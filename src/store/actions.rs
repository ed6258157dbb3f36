//! Stored actions. Their definitions are JSON that only `crate::action` reads.

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

use super::locks;

/// An action's kind in [`super::uses`] and [`locks::resource`].
pub const KIND: &str = "action";

#[derive(sqlx::FromRow)]
pub struct StoredAction {
    pub name: String,
    pub version: i64,
    pub definition: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

pub async fn get(db: impl PgExecutor<'_>, name: &str) -> sqlx::Result<Option<StoredAction>> {
    sqlx::query_as("SELECT * FROM watchword.actions WHERE name = $1")
        .bind(name)
        .fetch_optional(db)
        .await
}

/// Actions by name, starting after `after`.
pub async fn list(
    db: impl PgExecutor<'_>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<StoredAction>> {
    sqlx::query_as("SELECT * FROM watchword.actions WHERE $1::text IS NULL OR name > $1 ORDER BY name LIMIT $2")
        .bind(after)
        .bind(limit)
        .fetch_all(db)
        .await
}

/// Creates the action or gives it a new version.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    definition: &str,
    concurrency: i32,
) -> sqlx::Result<StoredAction> {
    sqlx::query_as(
        "INSERT INTO watchword.actions AS a (name, definition, concurrency) VALUES ($1, $2, $3)
         ON CONFLICT (name) DO UPDATE
         SET definition = $2, concurrency = $3, version = a.version + 1, updated_at = now()
         RETURNING *",
    )
    .bind(name)
    .bind(definition)
    .bind(concurrency)
    .fetch_one(tx)
    .await
}

/// Deletes the action. Its pending deliveries become dead, to be retried if it comes back.
pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    // An append either commits before this and is seen here, or finds the action gone.
    locks::append(tx).await?;
    sqlx::query(
        "WITH gone AS (DELETE FROM watchword.actions WHERE name = $1)
         UPDATE watchword.deliveries
         SET state = 'dead', error = 'the action was deleted', finished_at = now(),
             due_at = NULL, lease = NULL, leased_at = NULL
         WHERE action = $1 AND state = 'pending'",
    )
    .bind(name)
    .execute(tx)
    .await
    .map(drop)
}
