//! Shared event definitions.

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

pub const KIND: &str = "event";

#[derive(sqlx::FromRow)]
pub struct StoredEvent {
    pub name: String,
    pub version: i64,
    pub source: String,
    pub created_at: DateTime<Utc>,
}

pub async fn get(db: impl PgExecutor<'_>, name: &str) -> sqlx::Result<Option<StoredEvent>> {
    sqlx::query_as("SELECT * FROM watchword.events WHERE name = $1")
        .bind(name)
        .fetch_optional(db)
        .await
}

pub async fn list(
    db: impl PgExecutor<'_>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<StoredEvent>> {
    sqlx::query_as(
        "SELECT * FROM watchword.events WHERE $1::text IS NULL OR name > $1 ORDER BY name LIMIT $2",
    )
    .bind(after)
    .bind(limit)
    .fetch_all(db)
    .await
}

pub async fn put(tx: &mut PgConnection, name: &str, source: &str) -> sqlx::Result<StoredEvent> {
    sqlx::query_as(
        "INSERT INTO watchword.events AS e (name, source) VALUES ($1, $2)
         ON CONFLICT (name) DO UPDATE SET source = $2, version = e.version + 1 RETURNING *",
    )
    .bind(name)
    .bind(source)
    .fetch_one(tx)
    .await
}

pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.events WHERE name = $1")
        .bind(name)
        .execute(tx)
        .await
        .map(drop)
}
