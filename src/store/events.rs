//! Shared event definitions.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;

#[derive(sqlx::FromRow)]
pub struct StoredEvent {
    pub name: String,
    pub version: i64,
    pub source: String,
    pub created_at: DateTime<Utc>,
}

named!(StoredEvent, "event", "SELECT * FROM watchword.events");

pub async fn put(tx: &mut PgConnection, name: &str, source: &str) -> sqlx::Result<StoredEvent> {
    let sql = "INSERT INTO watchword.events AS e (name, source) VALUES ($1, $2)
               ON CONFLICT (name) DO UPDATE SET source = $2, version = e.version + 1 RETURNING *";
    query_as!(sql, name, source).fetch_one(tx).await
}
