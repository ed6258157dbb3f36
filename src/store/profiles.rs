//! Each profile's defaults for queries, as JSON that only `crate::catalog::hierarchy` reads.

use chrono::{DateTime, Utc};
use sqlx::PgConnection;

#[derive(sqlx::FromRow)]
pub struct StoredProfile {
    pub name: String,
    pub version: i32,
    pub controls: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

named!(StoredProfile, "profile", "SELECT * FROM watchword.profiles");

/// Creates the profile or gives it a new version.
pub async fn put(tx: &mut PgConnection, name: &str, controls: &str) -> sqlx::Result<StoredProfile> {
    let sql = "INSERT INTO watchword.profiles AS p (name, controls) VALUES ($1, $2)
               ON CONFLICT (name) DO UPDATE SET controls = $2, version = p.version + 1, updated_at = now()
               RETURNING *";
    query_as!(sql, name, controls).fetch_one(tx).await
}
