//! What is the same for all that is stored under a name: definitions of any kind, and tokens.

use chrono::{DateTime, Utc};
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};

/// A row with a name and a version. The macro `named!` implements it.
pub trait Named {
    const KIND: &str;
    fn name(&self) -> &str;
    fn version(&self) -> Version;
}

/// The time of creation tells a definition from an earlier one of the same name.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    pub number: i64,
    pub created_at: DateTime<Utc>,
}

impl Version {
    /// As an `ETag`.
    pub fn tag(self) -> String {
        format!("\"{}-{:x}\"", self.number, self.created_at.timestamp_micros())
    }
}

/// The versions in one table, of the rows with these names or else of all.
pub async fn versions(
    db: impl PgExecutor<'_>,
    table: &'static str,
    names: Option<&[&str]>,
) -> sqlx::Result<Vec<(String, Version)>> {
    let sql = format!(
        "SELECT name, version::int8, created_at FROM watchword.{table}
         WHERE $1::text[] IS NULL OR name = ANY ($1)"
    );
    let rows = query_as!(AssertSqlSafe(sql), names).fetch_all(db).await?;
    let entry = |(name, number, created_at)| (name, Version { number, created_at });
    Ok(rows.into_iter().map(entry).collect())
}

/// A TAH takes its versions with it, and the trees made from it for sets of arguments.
pub async fn delete(tx: &mut PgConnection, table: &'static str, name: &str) -> sqlx::Result<()> {
    let sql = format!("DELETE FROM watchword.{table} WHERE name = $1");
    query!(AssertSqlSafe(sql), name).execute(tx).await.map(drop)
}
