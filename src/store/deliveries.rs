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

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};
use ulid::Ulid;
use utoipa::ToSchema;

use super::locks;
use super::text::storable;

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
pub struct Delivery {
    #[serde(skip)]
    pub seq: i64,
    /// Also the `webhook-id` of every attempt.
    pub id: String,
    pub action: String,
    /// Null when it was invoked by hand.
    pub rule: Option<String>,
    pub firing_id: Option<String>,
    pub state: State,
    /// How many attempts have started.
    pub attempts: i32,
    /// Why the last attempt failed, why none can be made, or why the delivery is dead.
    pub error: Option<String>,
    /// Null during an attempt, after the last, and behind an earlier delivery of its key.
    pub next_attempt_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// The attempts that have ended, oldest first.
    #[sqlx(json)]
    pub history: Vec<Attempt>,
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
    /// Null if it succeeded.
    error: Option<String>,
}

/// One action with its arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub action: String,
    pub args: Vec<Value>,
    pub queries: Vec<ArgQuery>,
}

/// An argument that is computed when the action first runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArgQuery {
    /// The index in `args` that the result replaces.
    pub position: usize,
    /// Gives one row of one nullable `text` column that holds JSON.
    pub sql: String,
    /// Bound as `$1`, of type `text`.
    pub input: String,
}

/// How a delivery begins.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Pending, and due this long after it is stored.
    After(Duration),
    /// Dead, for this reason.
    Dead(&'a str),
}

pub(super) const AT_ONCE: Start<'static> = Start::After(Duration::ZERO);

pub(super) struct NewDelivery<'a> {
    pub id: Ulid,
    pub firing: Option<i64>,
    pub call: &'a Call,
    /// The hash of its firing's key.
    pub key: Option<&'a [u8]>,
    /// Its rule, if that is an alert.
    pub alert_of: Option<&'a str>,
    pub start: Start<'a>,
}

/// The caller holds [`locks::append`].
pub(super) async fn insert(tx: &mut PgConnection, new: &[NewDelivery<'_>]) -> sqlx::Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let encode = |error: serde_json::Error| sqlx::Error::Encode(error.into());
    let (mut args, mut queries) = (Vec::new(), Vec::new());
    for NewDelivery { call, .. } in new {
        args.push(storable(serde_json::to_string(&call.args).map_err(encode)?));
        let text = (!call.queries.is_empty()).then(|| serde_json::to_string(&call.queries));
        queries.push(text.transpose().map_err(encode)?.map(storable));
    }
    let starts = new.iter().map(|delivery| match delivery.start {
        Start::After(delay) => (delay.as_secs_f64(), None),
        Start::Dead(reason) => (0.0, Some(reason)),
    });
    let (delays, reasons): (Vec<_>, Vec<_>) = starts.unzip();
    // A parked delivery is due as soon as it is woken, so it is parked only behind an equal delay.
    let sql =
        "WITH new AS (
             INSERT INTO watchword.deliveries (id, firing, action, args, queries, lane, state, due_at, finished_at, error)
             SELECT id, firing, action, args, queries, lane,
                    CASE WHEN a.name IS NULL THEN 'dead' ELSE 'pending' END,
                    CASE WHEN lane IS NOT NULL AND n > min(n) OVER (PARTITION BY a.name, lane, delay)
                         THEN 'infinity'
                         WHEN a.name IS NOT NULL THEN statement_timestamp() + make_interval(secs => delay) END,
                    CASE WHEN a.name IS NULL THEN now() END,
                    CASE WHEN a.name IS NULL THEN coalesce(stopped, 'the action was deleted') END
             FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], $5::text[], $7::bytea[], $8::text[], $9::float8[], $10::text[])
                  WITH ORDINALITY AS t (id, firing, action, args, queries, key, stopped, delay, alert_of, n)
             LEFT JOIN watchword.actions a ON a.name = t.action AND stopped IS NULL,
             LATERAL (SELECT watchword.lane(a.ordered, key, alert_of)) l (lane)
             ORDER BY n)
         SELECT pg_notify($6, '')";
    query!(
        sql,
        new.iter().map(|delivery| delivery.id.to_string()).collect::<Vec<_>>(),
        new.iter().map(|delivery| delivery.firing).collect::<Vec<_>>(),
        new.iter().map(|delivery| delivery.call.action.as_str()).collect::<Vec<_>>(),
        args,
        queries,
        CHANNEL,
        new.iter().map(|delivery| delivery.key).collect::<Vec<_>>(),
        reasons,
        delays,
        new.iter().map(|delivery| delivery.alert_of).collect::<Vec<_>>()
    )
    .execute(tx)
    .await
    .map(drop)
}

/// Queues a call that no firing asked for, and gives back the delivery's id. If the action is
/// ordered, it goes behind the earlier calls with this key.
pub async fn invoke(
    tx: &mut PgConnection,
    call: &Call,
    key: Option<&[u8]>,
) -> sqlx::Result<String> {
    let id = Ulid::generate();
    locks::append(tx).await?;
    insert(tx, &[NewDelivery { id, firing: None, call, key, alert_of: None, start: AT_ONCE }])
        .await?;
    Ok(id.to_string())
}

/// Queues a call for the same firing as the delivery with this id.
pub async fn follow(tx: &mut PgConnection, id: &str, call: &Call) -> sqlx::Result<()> {
    let sql = "SELECT f.seq, f.key_hash, CASE WHEN f.alert IS NOT NULL THEN f.rule END
               FROM watchword.deliveries d LEFT JOIN watchword.firings f ON f.seq = d.firing WHERE d.id = $1";
    let (firing, key, rule): (Option<i64>, Option<Vec<u8>>, Option<String>) =
        query_as!(sql, id).fetch_one(&mut *tx).await?;
    locks::append(tx).await?;
    let (id, key, alert_of) = (Ulid::generate(), key.as_deref(), rule.as_deref());
    insert(tx, &[NewDelivery { id, firing, call, key, alert_of, start: AT_ONCE }]).await
}

/// Which deliveries to list.
#[derive(Default)]
pub struct Filter<'a> {
    pub id: Option<&'a str>,
    pub state: Option<State>,
    pub action: Option<&'a str>,
    pub rule: Option<&'a str>,
    /// A firing's id.
    pub firing: Option<&'a str>,
    pub newest_first: bool,
}

/// The deliveries that follow `after` in the filter's order.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<Delivery>> {
    let sql =
        "SELECT d.seq, d.id, d.action, f.rule, f.id AS firing_id, d.state, d.attempts, d.error,
                CASE WHEN d.lease IS NULL THEN nullif(d.due_at, 'infinity') END AS next_attempt_at, d.created_at, d.finished_at,
                (SELECT coalesce(jsonb_agg(a ORDER BY a.number), '[]') FROM watchword.attempts a
                 WHERE a.delivery = d.seq) AS history
         FROM watchword.deliveries d LEFT JOIN watchword.firings f ON f.seq = d.firing
         WHERE ($1::text IS NULL OR d.id = $1)
           AND ($2::text IS NULL OR d.state = $2)
           AND ($3::text IS NULL OR d.action = $3)
           AND ($4::text IS NULL OR f.rule = $4)
           AND ($7::text IS NULL OR f.id = $7)
           AND ($5::int8 IS NULL OR CASE WHEN $8 THEN d.seq < $5 ELSE d.seq > $5 END)
         ORDER BY CASE WHEN $8 THEN d.seq END DESC, d.seq LIMIT $6";
    let Filter { id, state, action, rule, firing, newest_first } = *filter;
    query_as!(sql, id, state, action, rule, after, limit, firing, newest_first).fetch_all(db).await
}

pub async fn get(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<Delivery>> {
    Ok(list(db, &Filter { id: Some(id), ..Filter::default() }, None, 1).await?.pop())
}

/// Makes the filter's dead or waiting deliveries due now, with all their attempts again, and
/// counts them. Those that are under way, or whose action is gone, are left alone.
pub async fn retry(db: impl PgExecutor<'_>, filter: &Filter<'_>) -> sqlx::Result<i64> {
    let sql = "WITH a AS (
                   SELECT name, ordered FROM watchword.actions WHERE $3::text IS NULL OR name = $3 FOR KEY SHARE),
               revived AS (
                   UPDATE watchword.deliveries d
                   SET state = 'pending', due_at = now(), failures = 0, finished_at = NULL,
                       lane = (SELECT watchword.lane(a.ordered, key_hash, CASE WHEN alert IS NOT NULL THEN rule END)
                               FROM watchword.firings WHERE seq = d.firing)
                   FROM a
                   WHERE a.name = d.action AND d.state <> 'delivered' AND d.lease IS NULL
                     AND d.due_at IS DISTINCT FROM 'infinity'
                     AND ($1::text IS NULL OR d.id = $1)
                     AND ($2::text IS NULL OR d.state = $2)
                     AND ($4::text IS NULL OR (SELECT rule FROM watchword.firings WHERE seq = d.firing) = $4)
                   RETURNING 1)
               SELECT count(*), pg_notify($5, '') FROM revived";
    query_scalar!(sql, filter.id, filter.state, filter.action, filter.rule, CHANNEL)
        .fetch_one(db)
        .await
}

/// Deletes the dead deliveries of an action, a rule, both or all, and counts them. One that died
/// a moment ago stays until a claim has let its lane go on.
pub async fn discard(
    db: impl PgExecutor<'_>,
    action: Option<&str>,
    rule: Option<&str>,
) -> sqlx::Result<u64> {
    let sql = "DELETE FROM watchword.deliveries d
               WHERE state = 'dead' AND lane IS NULL
                 AND ($1::text IS NULL OR action = $1)
                 AND ($2::text IS NULL OR (SELECT rule FROM watchword.firings WHERE seq = d.firing) = $2)";
    query!(sql, action, rule).execute(db).await.map(|done| done.rows_affected())
}

/// Of the next few deliveries after `after`, deletes those delivered more than `keep` ago. Gives
/// back where to go on, until it meets one that is younger.
pub async fn prune(
    db: impl PgExecutor<'_>,
    keep: Duration,
    after: i64,
) -> sqlx::Result<Option<i64>> {
    let sql = "WITH batch AS (SELECT seq, created_at FROM watchword.deliveries WHERE seq > $2 ORDER BY seq LIMIT 2000),
               gone AS (
                   DELETE FROM watchword.deliveries WHERE seq = ANY (ARRAY(
                       SELECT seq FROM watchword.deliveries
                       WHERE seq = ANY (ARRAY(SELECT seq FROM batch)) AND state = 'delivered' AND lane IS NULL
                         AND finished_at < now() - make_interval(secs => $1)
                       FOR UPDATE SKIP LOCKED)))
               SELECT CASE WHEN max(created_at) < now() - make_interval(secs => $1) THEN max(seq) END FROM batch";
    query_scalar!(sql, keep.as_secs_f64(), after).fetch_one(db).await
}
