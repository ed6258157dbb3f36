//! The versions of definitions of any kind.

use chrono::{DateTime, Utc};
use sqlx::{AssertSqlSafe, PgExecutor};

/// The time of creation tells a definition from an earlier one of the same name.
#[derive(Clone, Copy, PartialEq, sqlx::FromRow)]
pub struct Version {
    pub number: i64,
    pub created_at: DateTime<Utc>,
}

/// The versions in one table, of the rows with these names or else of all.
pub async fn list(
    db: impl PgExecutor<'_>,
    table: &'static str,
    names: Option<&[&str]>,
) -> sqlx::Result<Vec<(String, Version)>> {
    let rows: Vec<(String, i64, DateTime<Utc>)> = sqlx::query_as(AssertSqlSafe(format!(
        "SELECT name, version::int8, created_at FROM watchword.{table}
         WHERE $1::text[] IS NULL OR name = ANY ($1)"
    )))
    .bind(names)
    .fetch_all(db)
    .await?;
    Ok(rows
        .into_iter()
        .map(|(name, number, created_at)| (name, Version { number, created_at }))
        .collect())
}
