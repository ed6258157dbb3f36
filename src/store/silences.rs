//! Stored silences.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::detect;

use super::text::storable;

#[derive(Clone, sqlx::FromRow)]
pub struct Silence {
    pub name: String,
    pub version: i64,
    /// A rule's name, in which `*` is any text.
    pub rule: Option<String>,
    /// A JSON array.
    pub key: Option<String>,
    pub starts_at: DateTime<Utc>,
    pub ends_at: DateTime<Utc>,
    pub comment: Option<String>,
    /// The name of the token that put it.
    pub author: String,
    pub created_at: DateTime<Utc>,
}

named!(Silence, "silence", "SELECT * FROM watchword.silences");

impl Silence {
    pub fn parts(&self) -> Option<Vec<Value>> {
        self.key.as_deref().map(|key| serde_json::from_str(key).unwrap_or_default())
    }

    /// What a detector needs of it.
    pub fn of_keys(&self) -> detect::Silence {
        let during = self.starts_at.timestamp_micros()..self.ends_at.timestamp_micros();
        detect::Silence { key: self.parts().map(Into::into), during }
    }

    pub fn names(&self, rule: &str) -> bool {
        is_named(self.rule.as_deref(), rule)
    }
}

/// Whether a silence with this `rule` is for the rule of that name.
pub fn is_named(pattern: Option<&str>, rule: &str) -> bool {
    let mut parts = pattern.unwrap_or("*").split('*');
    let Some(rest) = rule.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

pub async fn in_force(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Silence>> {
    let sql = "SELECT * FROM watchword.silences WHERE starts_at <= now() AND ends_at > now()";
    sqlx::query_as(sql).fetch_all(db).await
}

/// Creates it or gives it a new version, and has every shard look at the silences again.
pub async fn put(tx: &mut PgConnection, silence: &Silence) -> sqlx::Result<Silence> {
    let sql = "INSERT INTO watchword.silences AS s (name, rule, key, starts_at, ends_at, comment, author)
               VALUES ($1, $2, $3, $4, $5, $6, $7)
               ON CONFLICT (name) DO UPDATE
               SET (version, rule, key, starts_at, ends_at, comment, author) = (s.version + 1, $2, $3, $4, $5, $6, $7)
               RETURNING *";
    let Silence { name, rule, key, starts_at, ends_at, comment, author, .. } = silence;
    tell_shards(tx).await?;
    let key = key.as_deref().map(storable);
    query_as!(sql, name, rule, key, starts_at, ends_at, comment, author).fetch_one(tx).await
}

pub async fn delete(tx: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    tell_shards(tx).await?;
    super::named::delete(tx, "silences", name).await
}

async fn tell_shards(tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("UPDATE watchword.shards SET changes = changes + 1").execute(tx).await.map(drop)
}

/// Deletes those that ended more than `keep` ago.
pub async fn prune(db: impl PgExecutor<'_>, keep: Duration) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.silences WHERE ends_at < now() - make_interval(secs => $1)";
    query!(sql, keep.as_secs_f64()).execute(db).await.map(drop)
}
