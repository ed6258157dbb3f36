//! The action agent's side of deliveries: claim, renew, record.
//!
//! Each claim makes a new token, and every later statement must show it. So an agent that
//! outlives its lease changes nothing once another has taken the delivery.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{PgConnection, PgExecutor};

use super::deliveries::{CHANNEL, Item, State};
use super::holds::Trouble;
use super::locks;
use super::text::storable;

/// How long a dead agent's deliveries wait for another.
pub const LEASE: Duration = Duration::from_secs(8);

/// The right to make one attempt at one delivery.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Lease {
    pub seq: i64,
    token: String,
    pub action: String,
    /// If the delivery is a digest, how many firings it has.
    pub digest_size: Option<i64>,
}

/// A delivery with all that an attempt needs.
#[derive(sqlx::FromRow)]
pub struct Claim {
    #[sqlx(flatten)]
    pub lease: Lease,
    pub id: String,
    pub definition: String,
    #[sqlx(flatten)]
    pub item: Item,
    pub failures: i32,
    /// When it fired or was invoked.
    pub time: DateTime<Utc>,
    /// How many SQL actions led to its firing, one causing the next.
    pub depth: i32,
    /// See [`Exchange::reached`].
    pub reached: Option<String>,
    /// The seconds since it was made, or retried by hand.
    pub age: f64,
    /// Whether its receiver has been failing every attempt.
    pub is_down: bool,
}

/// What an attempt sent and got back, with no secret in it.
#[derive(Default)]
pub struct Exchange {
    /// Empty for the default body.
    pub sent: Option<String>,
    pub status: Option<u16>,
    pub reply: Option<String>,
    pub error: Option<String>,
    /// What a mail's next attempt needs in order to leave out those who have it.
    pub reached: Option<String>,
}

/// What an attempt shows of its receiver.
#[derive(Clone, Copy)]
pub enum Sign {
    Up,
    Failing(Trouble),
    Gone,
}

/// How an attempt ended and what follows.
pub struct Outcome {
    pub lease: Lease,
    pub state: State,
    /// How long a delivery that stays pending waits.
    pub delay: Duration,
    /// `None` if it was interrupted.
    pub duration: Option<Duration>,
    pub exchange: Exchange,
    /// Whether it uses up an attempt.
    pub is_failure: bool,
    /// The arguments that stay, if some may be credentials that are no longer needed.
    pub args: Option<String>,
    pub sign: Option<Sign>,
}

impl Outcome {
    pub fn delivered(lease: &Lease, duration: Duration, args: Option<String>) -> Self {
        Self {
            lease: lease.clone(),
            state: State::Delivered,
            delay: Duration::ZERO,
            duration: Some(duration),
            exchange: Exchange::default(),
            is_failure: false,
            args,
            sign: None,
        }
    }

    /// Of an attempt that its agent hands on as it stops.
    pub fn handed_on(lease: &Lease) -> Self {
        let error = Some("interrupted: its agent was stopped".into());
        let exchange = Exchange { error, ..Exchange::default() };
        let base = Self::delivered(lease, Duration::ZERO, None);
        Self { state: State::Pending, duration: None, exchange, ..base }
    }
}

/// Leases what is due, oldest first, as far as each action's limits allow across all agents.
/// An action that needs more than `holdings` is passed over, and on a copy one that would leave it.
pub async fn claim(
    conn: &mut PgConnection,
    holdings: &[String],
    is_copy: bool,
) -> sqlx::Result<Vec<Claim>> {
    let sql = "SELECT * FROM watchword.claim_deliveries($1, make_interval(secs => $2), $3, $4, $5) ORDER BY seq";
    query_as!(sql, locks::CLAIM, LEASE.as_secs_f64(), CHANNEL, holdings, is_copy)
        .fetch_all(conn)
        .await
}

/// How long it is until an action that was waiting `since` ago may go on, and the actions whose
/// receivers have failed last.
pub async fn outlook(
    conn: &mut PgConnection,
    since: Duration,
) -> sqlx::Result<(Option<Duration>, Vec<String>)> {
    // With no parameter it is planned only once. No turn of an agent takes a minute.
    let sql = "SELECT extract(epoch FROM until - now())::float8, NULL::text FROM watchword.pauses
               WHERE until > now() - interval '1 minute'
               UNION ALL
               SELECT extract(epoch FROM greatest(asked_until, probe_at) - now())::float8, action FROM watchword.troubles";
    let all: Vec<(f64, Option<String>)> = sqlx::query_as(sql).fetch_all(conn).await?;
    let waits = all.iter().map(|(seconds, _)| *seconds).filter(|it| *it > -since.as_secs_f64());
    let shortest = waits.map(|seconds| Duration::from_secs_f64(seconds.max(0.0))).min();
    Ok((shortest, all.into_iter().filter_map(|(_, action)| action).collect()))
}

/// Makes leases end [`LEASE`] from now. One whose SQL action is committing is
/// passed over, as nobody can claim it meanwhile.
pub async fn renew(conn: &mut PgConnection, leases: &[&Lease]) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.deliveries SET due_at = now() + make_interval(secs => $3)
               WHERE seq = ANY (ARRAY(SELECT seq FROM watchword.deliveries
                                      WHERE seq = ANY ($1) AND lease = ANY ($2::text[]::uuid[])
                                      FOR NO KEY UPDATE SKIP LOCKED))";
    query!(
        sql,
        leases.iter().map(|lease| lease.seq).collect::<Vec<_>>(),
        leases.iter().map(|lease| lease.token.as_str()).collect::<Vec<_>>(),
        LEASE.as_secs_f64()
    )
    .execute(conn)
    .await
    .map(drop)
}

/// Whether no other agent has taken the delivery, and nobody has discarded it.
pub async fn is_held(db: impl PgExecutor<'_>, lease: &Lease) -> sqlx::Result<bool> {
    let sql =
        "SELECT EXISTS (SELECT FROM watchword.deliveries WHERE seq = $1 AND lease = $2::uuid)";
    query_scalar!(sql, lease.seq, &lease.token).fetch_one(db).await
}

/// Keeps computed arguments for later attempts. False if the lease is lost.
pub async fn keep_args(db: impl PgExecutor<'_>, lease: &Lease, args: &str) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.deliveries SET args = $3, queries = NULL WHERE seq = $1 AND lease = $2::uuid";
    query!(sql, lease.seq, &lease.token, storable(args))
        .execute(db)
        .await
        .map(|done| done.rows_affected() == 1)
}

#[derive(sqlx::Encode)]
struct OutcomeRow<'a> {
    seq: i64,
    token: &'a str,
    state: State,
    delay: f64,
    duration: Option<f64>,
    status: Option<i32>,
    is_failure: bool,
    error: Option<String>,
    reply: Option<String>,
    sent: Option<String>,
    reached: Option<String>,
    args: Option<String>,
}

composite!(OutcomeRow<'_>, "watchword.outcome");

/// Ends attempts, adds them to the history, and counts those whose lease still stood. Recording
/// one again changes nothing. A digest that is delivered loses its firings' arguments.
pub async fn record(conn: &mut PgConnection, outcomes: &[Outcome]) -> sqlx::Result<i64> {
    let text = |text: &Option<String>| text.as_deref().map(storable);
    let rows = outcomes.iter().map(|outcome| OutcomeRow {
        seq: outcome.lease.seq,
        token: &outcome.lease.token,
        state: outcome.state,
        delay: outcome.delay.as_secs_f64(),
        duration: outcome.duration.map(|it| it.as_secs_f64()),
        status: outcome.exchange.status.map(i32::from),
        is_failure: outcome.is_failure,
        error: text(&outcome.exchange.error),
        reply: text(&outcome.exchange.reply),
        sent: text(&outcome.exchange.sent),
        reached: text(&outcome.exchange.reached),
        args: text(&outcome.args),
    });
    query_scalar!("SELECT watchword.end_attempts($1)", Vec::from_iter(rows)).fetch_one(conn).await
}
