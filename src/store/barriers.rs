//! Requests that every shard judge all that is committed so far. Each has a number, and a shard
//! commits the last that it has answered.

use std::collections::BTreeMap;

use sqlx::PgExecutor;

use super::shards::is_held;

/// Told the number of each.
pub const CHANNEL: &str = "watchword_barriers";

/// How a shard stands with a barrier.
#[derive(PartialEq, sqlx::FromRow)]
pub struct Answer {
    pub has_answered: bool,
    /// Why each source that it had to leave out could not be read.
    #[sqlx(json)]
    pub unreachable: BTreeMap<String, String>,
    /// Whether an agent holds its lease.
    pub is_held: bool,
    /// It changes when the shard gets on.
    pub positions: Option<String>,
}

pub async fn raise(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    let sql = "SELECT n, pg_notify($1, n::text) FROM nextval('watchword.barriers') n";
    query_scalar!(sql, CHANNEL).fetch_one(db).await
}

pub async fn latest(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    let sql = "SELECT coalesce(pg_sequence_last_value('watchword.barriers'), 0)";
    sqlx::query_scalar(sql).fetch_one(db).await
}

/// The shards that have yet to answer a barrier, or could not read a source.
pub async fn outstanding(db: impl PgExecutor<'_>, barrier: i64) -> sqlx::Result<Vec<Answer>> {
    let sql = concat!(
        "SELECT barrier >= $1 AS has_answered, unreachable, ",
        is_held!(),
        " AS is_held, (SELECT md5(string_agg(position::text, '' ORDER BY feed)) FROM watchword.feeds WHERE shard = s.id) AS positions
         FROM watchword.shards s WHERE barrier < $1 OR unreachable <> '{}' ORDER BY id"
    );
    query_as!(sql, barrier).fetch_all(db).await
}
