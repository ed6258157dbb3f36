//! A stream's own two tables: its delivered messages, and its closed slots.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};
use utoipa::ToSchema;
use watchword_engine::align::{Kind, Listing, OCCURRED_AT, Slot};
use watchword_engine::qualified_name;

/// The most messages that are shown with a slot.
const SHOWN: i64 = 1000;
const PRUNED_AT_ONCE: i64 = 10_000;

/// A message in its place.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = DeliveredMessage)]
pub struct Placed {
    /// Its place in the stream, from 1.
    pub position: i64,
    pub source: String,
    pub seq: i64,
    #[schema(value_type = String)]
    pub kind: Kind,
    pub slot: i64,
    pub data: Value,
    /// Null unless the stream has `closeness` and the message a `location`.
    pub closeness: Option<f64>,
    pub hops: i32,
    pub arrived_at: DateTime<Utc>,
    /// Its arrival less its closeness, where that is in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occurred_at: Option<DateTime<Utc>>,
}

fn tables(stream: &str) -> [String; 2] {
    [Listing::Messages, Listing::Slots]
        .map(|listing| qualified_name("watchword", &listing.table(stream)))
}

async fn run(tx: &mut PgConnection, sql: String) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(tx).await.map(drop)
}

pub async fn create(tx: &mut PgConnection, stream: &str) -> sqlx::Result<()> {
    let [messages, slots] = tables(stream);
    let sql = format!(
        "CREATE TABLE {messages} (
             position bigint PRIMARY KEY, source text NOT NULL, seq bigint NOT NULL, kind text NOT NULL,
             slot bigint NOT NULL, data jsonb, closeness double precision, hops integer NOT NULL,
             arrived_at timestamptz NOT NULL);
         CREATE INDEX ON {messages} (slot, position);
         COMMENT ON TABLE {messages} IS 'The messages that a stream has delivered.';
         CREATE TABLE {slots} (
             slot bigint PRIMARY KEY, sources text[] NOT NULL, size bigint NOT NULL,
             closed_at timestamptz NOT NULL DEFAULT now());
         COMMENT ON TABLE {slots} IS 'The slots that a stream has closed.'"
    );
    run(tx, sql).await
}

/// Adds or removes the column that says when a message occurred.
pub async fn set_timed(tx: &mut PgConnection, stream: &str, is_timed: bool) -> sqlx::Result<()> {
    let [messages, _] = tables(stream);
    let change = match is_timed {
        true => format!("ADD {OCCURRED_AT} timestamptz"),
        false => format!("DROP {OCCURRED_AT}"),
    };
    run(tx, format!("ALTER TABLE {messages} {change}")).await
}

pub async fn remove(tx: &mut PgConnection, stream: &str) -> sqlx::Result<()> {
    run(tx, format!("DROP TABLE IF EXISTS {}", tables(stream).join(", "))).await
}

pub async fn add_messages(tx: &mut PgConnection, stream: &str, new: &[Placed]) -> sqlx::Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let [messages, _] = tables(stream);
    let sql = format!(
        "INSERT INTO {messages} SELECT * FROM jsonb_populate_recordset(NULL::{messages}, $1)"
    );
    // Not kept prepared, as the table's columns may change.
    sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(Json(new)).execute(tx).await.map(drop)
}

pub async fn add_slot(tx: &mut PgConnection, stream: &str, slot: &Slot) -> sqlx::Result<()> {
    let [_, slots] = tables(stream);
    query!(
        AssertSqlSafe(format!("INSERT INTO {slots} VALUES ($1, $2, $3)")),
        slot.number,
        &slot.sources,
        slot.size
    )
    .execute(tx)
    .await
    .map(drop)
}

/// Messages in order, starting after the position `after`.
pub async fn messages(
    db: impl PgExecutor<'_>,
    stream: &str,
    slot: Option<i64>,
    after: i64,
    limit: i64,
) -> sqlx::Result<Vec<Json<Placed>>> {
    let [messages, _] = tables(stream);
    let sql = format!(
        "SELECT to_jsonb(m) FROM {messages} m
         WHERE position > $1 AND ($3::bigint IS NULL OR slot = $3) ORDER BY position LIMIT $2"
    );
    query_scalar!(AssertSqlSafe(sql), after, limit, slot).fetch_all(db).await
}

/// A stretch of time in which the same sources were active.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = StreamSlot)]
pub struct ShownSlot {
    pub slot: i64,
    /// Only the last can be open, and it may take more messages.
    closed: bool,
    sources: Vec<String>,
    size: i64,
    /// Its first 1,000 messages in order.
    #[sqlx(json)]
    messages: Vec<Member>,
}

/// A message of a slot.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = SlotMessage)]
struct Member {
    source: String,
    seq: i64,
    kind: String,
    closeness: Option<f64>,
}

/// The closed slots and `open`, starting beyond the number `after`.
pub async fn slots(
    db: impl PgExecutor<'_>,
    stream: &str,
    open: Option<Slot>,
    (after, is_descending): (Option<i64>, bool),
    limit: i64,
) -> sqlx::Result<Vec<ShownSlot>> {
    let [messages, slots] = tables(stream);
    let (beyond, order) = if is_descending { ("<", "DESC") } else { (">", "") };
    let sql = format!(
        "SELECT s.*, (SELECT coalesce(jsonb_agg(m ORDER BY m.position), '[]') FROM (
                 SELECT position, source, seq, kind, closeness FROM {messages}
                 WHERE slot = s.slot ORDER BY position LIMIT {SHOWN}) m) AS messages
         FROM (SELECT * FROM (
                 SELECT slot, sources, size, true AS closed FROM {slots}
                 UNION ALL SELECT $1, $2, $3, false WHERE $1::bigint IS NOT NULL) s
             WHERE $4::bigint IS NULL OR slot {beyond} $4 ORDER BY slot {order} LIMIT $5) s
         ORDER BY slot {order}"
    );
    query_as!(
        AssertSqlSafe(sql),
        open.as_ref().map(|slot| slot.number),
        open.as_ref().map(|slot| &slot.sources),
        open.as_ref().map(|slot| slot.size),
        after,
        limit
    )
    .fetch_all(db)
    .await
}

/// Removes some of the oldest messages and slots if they are older than `keep`, and gives whether
/// there may be more.
pub async fn prune(db: impl PgExecutor<'_>, stream: &str, keep: Duration) -> sqlx::Result<bool> {
    let [messages, slots] = tables(stream);
    let sql = format!(
        "WITH m AS (DELETE FROM {messages} WHERE arrived_at < now() - $1
                        AND position < (SELECT min(position) FROM {messages}) + $2 RETURNING 1),
              s AS (DELETE FROM {slots} WHERE closed_at < now() - $1
                        AND slot < (SELECT min(slot) FROM {slots}) + $2 RETURNING 1)
         SELECT EXISTS (SELECT FROM m) OR EXISTS (SELECT FROM s)"
    );
    query_scalar!(AssertSqlSafe(sql), keep, PRUNED_AT_ONCE).fetch_one(db).await
}
