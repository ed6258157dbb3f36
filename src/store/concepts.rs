//! What words mean to whom: concepts. Definitions are JSON that only
//! `crate::catalog::hierarchy` reads.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;

#[derive(sqlx::FromRow)]
pub struct StoredConcept {
    pub name: String,
    pub version: i32,
    pub of_table: String,
    pub definition: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

named!(StoredConcept, "concept", "SELECT * FROM watchword.concepts");

/// Creates the concept or gives it a new version.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    of_table: &str,
    definition: &str,
) -> sqlx::Result<StoredConcept> {
    let sql = "INSERT INTO watchword.concepts AS c (name, of_table, definition) VALUES ($1, $2, $3)
               ON CONFLICT (name) DO UPDATE
               SET of_table = $2, definition = $3, version = c.version + 1, updated_at = now()
               RETURNING *";
    query_as!(sql, name, of_table, definition).fetch_one(tx).await
}
