//! At a site: the parts of parents' rules, and the results that wait for the broker.

use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::compile::Sends;

/// A part of a parent's rule. It is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub id: String,
    pub life: String,
    pub sends: Sends,
}

/// The parts that a site runs for one parent: each one's id, and its rule's text.
pub async fn parts(db: impl PgExecutor<'_>, parent: &str) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "SELECT s.part->>'id', r.source FROM watchword.shards s JOIN watchword.rules r ON r.shard = s.id
         WHERE starts_with(s.part->>'id', $1)";
    query_as!(sql, parent).fetch_all(db).await
}

/// A part, with the number of its last dispatch.
pub async fn sent(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<(Json<Part>, i64)>> {
    let sql = "SELECT part, sent FROM watchword.shards WHERE part->>'id' = $1";
    query_as!(sql, id).fetch_optional(db).await
}

/// Queues the fragments of one dispatch, numbered on from `after`.
pub async fn add(
    tx: &mut PgConnection,
    shard: i32,
    after: i64,
    fragments: &[&[u8]],
) -> sqlx::Result<()> {
    let sql = "WITH counted AS (UPDATE watchword.shards SET sent = $2 + cardinality($3) WHERE id = $1)
         INSERT INTO watchword.dispatches
         SELECT $1, $2 + n, $2 + 1, n < cardinality($3), body FROM unnest($3::bytea[]) WITH ORDINALITY t (body, n)";
    query!(sql, shard, after, fragments).execute(tx).await.map(drop)
}

/// Forgets the fragments up to `stored`, and gives the next few: each one's `n`, `first`, `more` and body.
pub async fn next(
    db: impl PgExecutor<'_>,
    shard: i32,
    stored: i64,
) -> sqlx::Result<Vec<(i64, i64, bool, Vec<u8>)>> {
    let sql = "WITH done AS (DELETE FROM watchword.dispatches WHERE shard = $1 AND n <= $2)
         SELECT n, first, more, body FROM watchword.dispatches WHERE shard = $1 AND n > $2 ORDER BY n LIMIT 32";
    query_as!(sql, shard, stored).fetch_all(db).await
}
