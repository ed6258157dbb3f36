//! The action agent's side of deliveries: claim, renew, record.
//!
//! Each claim makes a new token, and every later statement must show it. So an agent that
//! outlives its lease changes nothing once another has taken the delivery.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

use super::deliveries::{CHANNEL, State};
use super::locks;
use super::text::storable;

/// The right to make one attempt at one delivery.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Lease {
    seq: i64,
    token: String,
}

/// A delivery with all that an attempt needs.
#[derive(sqlx::FromRow)]
pub struct Claim {
    #[sqlx(flatten)]
    pub lease: Lease,
    pub id: String,
    pub action: String,
    pub definition: String,
    /// A JSON array.
    pub args: String,
    /// A JSON array of [`super::deliveries::ArgQuery`], until their results are in `args`.
    pub queries: Option<String>,
    pub failures: i32,
    /// The firing's JSON, unless the action was invoked by hand.
    pub firing: Option<String>,
    /// When it fired or was invoked.
    pub time: DateTime<Utc>,
    /// How many SQL actions led to its firing, one causing the next.
    pub depth: i32,
}

/// How an attempt ended and what follows.
pub struct Outcome {
    pub lease: Lease,
    pub state: State,
    /// How long a delivery that stays pending waits.
    pub delay: Duration,
    pub duration: Duration,
    pub status: Option<u16>,
    pub error: Option<String>,
    /// Whether it uses up an attempt.
    pub is_failure: bool,
}

impl Outcome {
    pub fn delivered(claim: &Claim, duration: Duration) -> Self {
        let (lease, state) = (claim.lease.clone(), State::Delivered);
        Self {
            lease,
            state,
            delay: Duration::ZERO,
            duration,
            status: None,
            error: None,
            is_failure: false,
        }
    }
}

/// Leases what is due, oldest first, as far as each action's limits allow across all agents.
/// An action that needs more than `holdings` is passed over, and on a copy one that would leave it.
pub async fn claim(
    conn: &mut PgConnection,
    lease: Duration,
    holdings: &[String],
    is_copy: bool,
) -> sqlx::Result<Vec<Claim>> {
    let sql = "SELECT * FROM watchword.claim_deliveries($1, make_interval(secs => $2), $3, $4, $5) ORDER BY seq";
    query_as!(sql, locks::CLAIM, lease.as_secs_f64(), CHANNEL, holdings, is_copy)
        .fetch_all(conn)
        .await
}

/// How long it is until an action that was waiting `since` ago may go on.
pub async fn shortest_pause(
    conn: &mut PgConnection,
    since: Duration,
) -> sqlx::Result<Option<Duration>> {
    // With no parameter it is planned only once. No turn of an agent takes a minute.
    let sql = "SELECT extract(epoch FROM until - now())::float8 FROM watchword.pauses
               WHERE until > now() - interval '1 minute'";
    let waits: Vec<f64> = sqlx::query_scalar(sql).fetch_all(conn).await?;
    let waits = waits.into_iter().filter(|seconds| *seconds > -since.as_secs_f64());
    Ok(waits.map(|seconds| Duration::from_secs_f64(seconds.max(0.0))).min())
}

/// Makes leases end `lease` from now. Zero gives them up. One whose SQL action is committing is
/// passed over, as nobody can claim it meanwhile.
pub async fn renew(
    conn: &mut PgConnection,
    leases: &[&Lease],
    lease: Duration,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.deliveries SET due_at = now() + make_interval(secs => $3)
               WHERE seq = ANY (ARRAY(SELECT seq FROM watchword.deliveries
                                      WHERE seq = ANY ($1) AND lease = ANY ($2::text[]::uuid[])
                                      FOR NO KEY UPDATE SKIP LOCKED))";
    query!(
        sql,
        leases.iter().map(|lease| lease.seq).collect::<Vec<_>>(),
        leases.iter().map(|lease| lease.token.as_str()).collect::<Vec<_>>(),
        lease.as_secs_f64()
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Keeps computed arguments for later attempts. False if the lease is lost.
pub async fn keep_args(db: impl PgExecutor<'_>, lease: &Lease, args: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.deliveries SET args = $3, queries = NULL WHERE seq = $1 AND lease = $2::uuid";
    query!(sql, lease.seq, &lease.token, storable(args))
        .execute(db)
        .await
        .map(|done| done.rows_affected() == 1)
}

/// Ends attempts, adds them to the history, and counts those whose lease still stood. Recording
/// one again changes nothing. What is delivered loses its arguments, which may be credentials.
pub async fn record(conn: &mut PgConnection, outcomes: &[Outcome]) -> sqlx::Result<u64> {
    let sql = "WITH ended AS (
                   SELECT o.*, d.attempts, d.leased_at
                   FROM unnest($1::int8[], $2::text[], $3::text[], $4::float8[], $5::float8[], $6::int4[], $7::text[], $8::bool[])
                        AS o (seq, token, state, delay, duration, status, error, is_failure)
                   JOIN watchword.deliveries d ON d.seq = o.seq AND d.lease = o.token::uuid
                   WHERE d.seq = ANY ($1)
                   FOR NO KEY UPDATE OF d),
               history AS (
                   INSERT INTO watchword.attempts (delivery, number, started_at, duration_ms, status, error)
                   SELECT seq, attempts, leased_at, duration * 1000, status, error FROM ended)
               UPDATE watchword.deliveries d
               SET state = e.state, error = e.error, lease = NULL, leased_at = NULL,
                   args = CASE WHEN e.state = 'delivered' THEN '[]' ELSE d.args END,
                   failures = d.failures + e.is_failure::int,
                   due_at = CASE WHEN e.state = 'pending' THEN now() + make_interval(secs => e.delay) END,
                   finished_at = CASE WHEN e.state <> 'pending' THEN now() END
               FROM ended e WHERE d.seq = e.seq AND d.seq = ANY ($1)";
    query!(
        sql,
        outcomes.iter().map(|o| o.lease.seq).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.lease.token.as_str()).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.state).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.delay.as_secs_f64()).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.duration.as_secs_f64()).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.status.map(i32::from)).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.error.as_deref().map(storable)).collect::<Vec<_>>(),
        outcomes.iter().map(|o| o.is_failure).collect::<Vec<_>>()
    )
    .execute(conn)
    .await
    .map(|done| done.rows_affected())
}
