//! Deliveries: their states, how they are made, and how people see and retry them.
//!
//! ```text
//!              ┌── an attempt fails, or its lease runs out
//!              ▼        │
//!  append ─▶ pending ───┴── an attempt succeeds ──▶ delivered
//!            ▲     │
//!      retry │     │ no attempts left, a final refusal, or the action is deleted
//!            │     ▼
//!             dead
//! ```
//!
//! One that a rule's limits stop is `dead` from the start, and one that they slow is due later.
//!
//! A delivery stays `pending` during an attempt, under a lease; see [`super::queue`].
//!
//! The deliveries of an `ordered` action for one key form a lane, and so do those of any action for
//! one key of an alert. Those behind the lane's first are parked, due at infinity, so that claims never read them.
//! Nor do they read those that are held for a paused rule; see [`super::holds`].

mod digest;
#[macro_use]
mod filter;
pub mod front;
mod insert;
mod remove;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, PgExecutor};
use utoipa::ToSchema;

pub(super) use digest::add as add_to_digests;
pub use digest::{keep_args as keep_digested_args, listed as digested};
pub use filter::Filter;
pub(super) use insert::{AT_ONCE, FiringRow, NewDelivery, insert, insert_as_asked};
pub use insert::{About, ArgQuery, Call, Start, acknowledge, follow, invoke};
pub use remove::{discard, prune};

/// Notified when deliveries become due. Only a hint: agents also poll.
pub const CHANNEL: &str = "watchword_deliveries";

/// Where a delivery stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = DeliveryState)]
pub enum State {
    Pending,
    Delivered,
    Dead,
}

/// One run of one action.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
#[schema(as = StoredDelivery)]
pub struct Delivery {
    #[serde(skip)]
    pub seq: i64,
    /// Also the `webhook-id` of every attempt.
    pub id: String,
    pub action: String,
    /// Null when it was invoked by hand.
    pub rule: Option<String>,
    /// Of a digest, the first. Like `rule`, it is null if that has firings of several rules.
    pub firing_id: Option<String>,
    /// For a digest, how many firings it carries.
    pub digest_count: Option<i64>,
    pub state: State,
    /// How many attempts have started.
    pub attempts: i32,
    /// Why the last attempt failed, why none can be made, or why the delivery is dead.
    pub error: Option<String>,
    /// Null during an attempt, after the last, and behind an earlier delivery of its key.
    pub next_attempt_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// The last 1,000 attempts that have ended, oldest first.
    #[sqlx(json)]
    pub history: Vec<Attempt>,
    #[serde(skip)]
    #[sqlx(flatten)]
    pub item: Item,
    /// JSON of the first members of its firing, up to the `key`. A digest has none.
    #[serde(skip)]
    pub firing_head: Option<String>,
    /// When it fired or was invoked.
    #[serde(skip)]
    pub time: DateTime<Utc>,
    /// Its last body without secrets, which is empty if that was the default one.
    #[serde(skip)]
    pub sent: Option<String>,
    /// Whether a pause of its rule holds it.
    #[serde(skip)]
    pub is_held: bool,
}

/// What a delivery says of one firing, as it is stored.
#[derive(Clone, Default, sqlx::FromRow)]
pub struct Item {
    /// The firing's JSON, unless the action was invoked by hand.
    pub firing: Option<String>,
    /// A JSON array.
    pub args: String,
    /// A JSON array of [`ArgQuery`], until their results are in `args`.
    pub queries: Option<String>,
    /// JSON of an [`About`].
    pub signature: Option<String>,
}

/// How one attempt ended.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    number: i32,
    started_at: DateTime<Utc>,
    /// Null if it was interrupted.
    duration_ms: Option<i64>,
    /// The receiver's HTTP status or SMTP reply code, if it answered.
    status: Option<i32>,
    /// The first 1,000 characters of the receiver's reply, without secrets.
    reply: Option<String>,
    /// Null if it succeeded in full.
    error: Option<String>,
}

/// How many deliveries a list looks through for those of a rule or a key, before it goes by their
/// firings. The one way is quick for those that are common, and the other for those that are rare.
const NEARBY: i64 = 5000;

/// The deliveries that follow `after` in the filter's order.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<Delivery>> {
    let (beyond, order, last) =
        if filter.newest_first { ("<", "DESC", "min") } else { (">", "ASC", "max") };
    let nearby = if filter.rule.or(filter.key).is_some() { NEARBY } else { limit };
    let (own, of_firing) = (own_conditions!(), firings_conditions!());
    let sql = format!(
        "WITH nearby AS (
             SELECT seq, $7::text IS NULL AND $8::bytea[] IS NULL
                         OR (SELECT {of_firing} FROM watchword.firings f WHERE f.seq = d.firing) AS is_meant
             FROM (SELECT seq, firing FROM watchword.deliveries d
                   WHERE {own} AND ($9::int8 IS NULL OR seq {beyond} $9) ORDER BY seq {order} LIMIT $11) d),
         further AS (
             SELECT seq FROM watchword.deliveries d
             WHERE (SELECT count(*) = $11 AND count(*) FILTER (WHERE is_meant) < $10 FROM nearby)
               AND firing = ANY (ARRAY(SELECT seq FROM watchword.firings f WHERE {of_firing}))
               AND {own} AND seq + 0 {beyond} (SELECT {last}(seq) FROM nearby)
             ORDER BY seq + 0 {order} LIMIT $10)
         SELECT d.seq, d.id, d.action, f.rule, f.id AS firing_id, d.state, d.attempts, d.error,
                CASE WHEN d.lease IS NULL THEN nullif(d.due_at, 'infinity') END AS next_attempt_at, d.created_at, d.finished_at,
                (SELECT coalesce(jsonb_agg(a ORDER BY a.number), '[]') FROM watchword.attempts a
                 WHERE a.delivery = d.seq AND a.number > d.attempts - 1000) AS history,
                d.digest_size AS digest_count, d.args, d.queries, d.signature, d.sent,
                d.state = 'pending' AND watchword.holder(d.firing, d.asked_at) IS NOT NULL AS is_held,
                CASE WHEN d.digest_size IS NULL THEN split_part(f.body, '],\"certainty\":', 1) || ']}}' END AS firing_head,
                CASE WHEN d.sent = '' THEN f.body END AS firing, coalesce(f.fired_at, d.created_at) AS time
         FROM watchword.deliveries d LEFT JOIN watchword.firings f ON f.seq = d.firing
         WHERE d.seq = ANY (ARRAY(
             SELECT seq FROM nearby WHERE is_meant UNION ALL TABLE further ORDER BY seq {order} LIMIT $10))
         ORDER BY d.seq {order}"
    );
    filtered!(filter, AssertSqlSafe(sql), after, limit, nearby).fetch_all(db).await
}

pub async fn get(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<Delivery>> {
    Ok(list(db, &Filter { id: Some(id), ..Filter::default() }, None, 1).await?.pop())
}

/// Makes the filter's dead or waiting deliveries due now, with all their attempts again, and
/// counts them. Those that are under way, or whose action is gone, are left alone. Gives their actions too.
pub async fn retry(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
) -> sqlx::Result<(i64, Vec<String>)> {
    let sql = concat!("WITH a AS (
                   SELECT name, ordered FROM watchword.actions WHERE $3::text IS NULL OR name = $3 FOR KEY SHARE),
               revived AS (
                   UPDATE watchword.deliveries d
                   SET state = 'pending', due_at = now(), failures = 0, finished_at = NULL, asked_at = now(), held_by = NULL,
                       lane = CASE WHEN d.digest_size IS NOT NULL THEN d.lane ELSE (
                           SELECT watchword.lane(a.ordered, key_hash, CASE WHEN alert IS NOT NULL THEN rule END)
                           FROM watchword.firings WHERE seq = d.firing) END
                   FROM a
                   WHERE a.name = d.action AND d.state <> 'delivered' AND d.lease IS NULL
                     AND d.due_at IS DISTINCT FROM 'infinity'
                     AND ", own_conditions!(), "
                     AND ($7::text IS NULL AND $8::bytea[] IS NULL
                          OR (SELECT ", firings_conditions!(), " FROM watchword.firings f WHERE f.seq = d.firing))
                   RETURNING d.action)
               SELECT count(*), coalesce(array_agg(DISTINCT action), '{}'), pg_notify($9, '') FROM revived");
    filtered!(filter, sql, CHANNEL).fetch_one(db).await
}

/// How many that carry a rule's firings are pending, apart from those that tell of an alert's end.
pub async fn count_pending(db: impl PgExecutor<'_>, rule: &str) -> sqlx::Result<i64> {
    let sql = "SELECT (SELECT count(*) FROM watchword.deliveries d JOIN watchword.firings f ON f.seq = d.firing
                       WHERE d.state = 'pending' AND f.rule = $1 AND (f.alert IS NULL OR NOT watchword.is_resolved(f.body)))
                    + (SELECT count(DISTINCT d.seq) FROM watchword.deliveries d
                       JOIN watchword.digested m ON m.delivery = d.seq JOIN watchword.firings f ON f.seq = m.firing
                       WHERE d.state = 'pending' AND d.firing IS NULL AND f.rule = $1)";
    query_scalar!(sql, rule).fetch_one(db).await
}

/// Whether it was retried or replayed after its alert resolved, with no word of that end behind it.
pub async fn would_reopen(db: impl PgExecutor<'_>, seq: i64, alert: &str) -> sqlx::Result<bool> {
    let sql = "SELECT EXISTS (
                   SELECT FROM watchword.deliveries d
                   WHERE d.seq = $1 AND d.asked_at IS NOT NULL
                     AND NOT EXISTS (SELECT FROM watchword.alerts WHERE id = $2 AND state = 'firing')
                     AND NOT EXISTS (
                         SELECT FROM watchword.firings f JOIN watchword.deliveries e ON e.firing = f.seq
                         WHERE f.alert = $2 AND watchword.is_resolved(f.body)
                           AND e.action = d.action AND e.state = 'pending' AND e.seq > d.seq))";
    query_scalar!(sql, seq, alert).fetch_one(db).await
}
