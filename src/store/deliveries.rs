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
//! A delivery stays `pending` during an attempt, under a lease; see [`super::queue`].

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgExecutor};
use ulid::Ulid;
use utoipa::ToSchema;

use super::firings::Call;
use super::{locks, queue};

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
    /// Why the last attempt failed, or why the delivery is dead.
    pub error: Option<String>,
    /// Null during an attempt and after the last.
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
    /// The receiver's HTTP status, if it answered.
    status: Option<i32>,
    /// Null if it succeeded.
    error: Option<String>,
}

pub(super) struct NewDelivery<'a> {
    pub id: Ulid,
    pub firing: Option<i64>,
    pub call: &'a Call,
}

/// The caller holds [`locks::append`].
pub(super) async fn insert(tx: &mut PgConnection, new: &[NewDelivery<'_>]) -> sqlx::Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let encode = |error: serde_json::Error| sqlx::Error::Encode(error.into());
    let (mut args, mut queries) = (Vec::new(), Vec::new());
    for NewDelivery { call, .. } in new {
        args.push(serde_json::to_string(&call.args).map_err(encode)?);
        let text = (!call.queries.is_empty()).then(|| serde_json::to_string(&call.queries));
        queries.push(text.transpose().map_err(encode)?);
    }
    sqlx::query(
        "WITH new AS (
             INSERT INTO watchword.deliveries (id, firing, action, args, queries, state, due_at, finished_at, error)
             SELECT id, firing, action, args, queries,
                    CASE WHEN a.name IS NULL THEN 'dead' ELSE 'pending' END,
                    CASE WHEN a.name IS NOT NULL THEN now() END,
                    CASE WHEN a.name IS NULL THEN now() END,
                    CASE WHEN a.name IS NULL THEN 'the action was deleted' END
             FROM unnest($1::text[], $2::int8[], $3::text[], $4::text[], $5::text[])
                  WITH ORDINALITY AS t (id, firing, action, args, queries, n)
             LEFT JOIN watchword.actions a ON a.name = t.action
             ORDER BY n)
         SELECT pg_notify($6, '')",
    )
    .bind(new.iter().map(|delivery| delivery.id.to_string()).collect::<Vec<_>>())
    .bind(new.iter().map(|delivery| delivery.firing).collect::<Vec<_>>())
    .bind(new.iter().map(|delivery| delivery.call.action.as_str()).collect::<Vec<_>>())
    .bind(args)
    .bind(queries)
    .bind(queue::CHANNEL)
    .execute(tx)
    .await
    .map(drop)
}

/// Queues a call that no firing asked for, and gives back the delivery's id.
pub async fn invoke(tx: &mut PgConnection, call: &Call) -> sqlx::Result<String> {
    let id = Ulid::generate();
    locks::append(tx).await?;
    insert(tx, &[NewDelivery { id, firing: None, call }]).await?;
    Ok(id.to_string())
}

/// Which deliveries to list.
#[derive(Default)]
pub struct Filter<'a> {
    pub id: Option<&'a str>,
    pub state: Option<State>,
    pub action: Option<&'a str>,
    pub rule: Option<&'a str>,
}

/// Deliveries in the order they were made, starting after `after`.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<Delivery>> {
    sqlx::query_as(
        "SELECT d.seq, d.id, d.action, f.rule, f.id AS firing_id, d.state, d.attempts, d.error,
                CASE WHEN d.lease IS NULL THEN d.due_at END AS next_attempt_at, d.created_at, d.finished_at,
                (SELECT coalesce(jsonb_agg(a ORDER BY a.number), '[]') FROM watchword.attempts a
                 WHERE a.delivery = d.seq) AS history
         FROM watchword.deliveries d LEFT JOIN watchword.firings f ON f.seq = d.firing
         WHERE ($1::text IS NULL OR d.id = $1)
           AND ($2::text IS NULL OR d.state = $2)
           AND ($3::text IS NULL OR d.action = $3)
           AND ($4::text IS NULL OR f.rule = $4)
           AND ($5::int8 IS NULL OR d.seq > $5)
         ORDER BY d.seq LIMIT $6",
    )
    .bind(filter.id)
    .bind(filter.state)
    .bind(filter.action)
    .bind(filter.rule)
    .bind(after)
    .bind(limit)
    .fetch_all(db)
    .await
}

pub async fn get(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<Delivery>> {
    Ok(list(db, &Filter { id: Some(id), ..Filter::default() }, None, 1).await?.pop())
}

/// Makes a dead or waiting delivery due now, with all its attempts again. One that is delivered
/// or under way is left alone.
pub async fn retry(tx: &mut PgConnection, id: &str) -> sqlx::Result<()> {
    sqlx::query(
        "WITH revived AS (
             UPDATE watchword.deliveries SET state = 'pending', due_at = now(), failures = 0, finished_at = NULL
             WHERE id = $1 AND state <> 'delivered' AND lease IS NULL)
         SELECT pg_notify($2, '')",
    )
    .bind(id)
    .bind(queue::CHANNEL)
    .execute(tx)
    .await
    .map(drop)
}
