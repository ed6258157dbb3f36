//! What words mean to whom: concepts, and each profile's defaults for queries. Definitions are JSON
//! that only `crate::catalog::hierarchy` reads.

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

/// A concept's kind in [`super::uses`].
pub const KIND: &str = "concept";
pub const PROFILE: &str = "profile";

#[derive(sqlx::FromRow)]
pub struct StoredConcept {
    pub name: String,
    pub version: i32,
    pub of_table: String,
    pub definition: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

#[derive(sqlx::FromRow)]
pub struct StoredProfile {
    pub name: String,
    pub version: i32,
    pub controls: String,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

pub async fn get(db: impl PgExecutor<'_>, name: &str) -> sqlx::Result<Option<StoredConcept>> {
    sqlx::query_as("SELECT * FROM watchword.concepts WHERE name = $1")
        .bind(name)
        .fetch_optional(db)
        .await
}

/// Concepts by name, starting after `after`.
pub async fn list(
    db: impl PgExecutor<'_>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<StoredConcept>> {
    sqlx::query_as(
        "SELECT * FROM watchword.concepts WHERE $1::text IS NULL OR name > $1 ORDER BY name LIMIT $2",
    )
    .bind(after)
    .bind(limit)
    .fetch_all(db)
    .await
}

/// Creates the concept or gives it a new version.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    of_table: &str,
    definition: &str,
) -> sqlx::Result<StoredConcept> {
    sqlx::query_as(
        "INSERT INTO watchword.concepts AS c (name, of_table, definition) VALUES ($1, $2, $3)
         ON CONFLICT (name) DO UPDATE
         SET of_table = $2, definition = $3, version = c.version + 1, updated_at = now()
         RETURNING *",
    )
    .bind(name)
    .bind(of_table)
    .bind(definition)
    .fetch_one(tx)
    .await
}

pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.concepts WHERE name = $1")
        .bind(name)
        .execute(tx)
        .await
        .map(drop)
}

pub async fn get_profile(
    db: impl PgExecutor<'_>,
    name: &str,
) -> sqlx::Result<Option<StoredProfile>> {
    sqlx::query_as("SELECT * FROM watchword.profiles WHERE name = $1")
        .bind(name)
        .fetch_optional(db)
        .await
}

/// Profiles by name, starting after `after`.
pub async fn list_profiles(
    db: impl PgExecutor<'_>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<StoredProfile>> {
    sqlx::query_as(
        "SELECT * FROM watchword.profiles WHERE $1::text IS NULL OR name > $1 ORDER BY name LIMIT $2",
    )
    .bind(after)
    .bind(limit)
    .fetch_all(db)
    .await
}

/// Creates the profile or gives it a new version.
pub async fn put_profile(
    tx: &mut PgConnection,
    name: &str,
    controls: &str,
) -> sqlx::Result<StoredProfile> {
    sqlx::query_as(
        "INSERT INTO watchword.profiles AS p (name, controls) VALUES ($1, $2)
         ON CONFLICT (name) DO UPDATE SET controls = $2, version = p.version + 1, updated_at = now()
         RETURNING *",
    )
    .bind(name)
    .bind(controls)
    .fetch_one(tx)
    .await
}

pub async fn delete_profile(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.profiles WHERE name = $1")
        .bind(name)
        .execute(tx)
        .await
        .map(drop)
}
