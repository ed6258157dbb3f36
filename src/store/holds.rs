//! What holds deliveries back besides their action's limits: its receiver's trouble, and a pause of
//! the action or of their rule. `claim_deliveries` heeds all of these.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::{PgConnection, PgExecutor};
use utoipa::ToSchema;

use super::deliveries::CHANNEL;
use super::locks;
use crate::postgres::PgPool;

/// Who has paused an action. A receiver does so by answering 410.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum PausedBy {
    Operator,
    Receiver,
}

/// An action whose deliveries wait.
#[derive(sqlx::FromRow)]
pub struct Held {
    pub action: String,
    pub paused_by: Option<PausedBy>,
    asked_until: Option<DateTime<Utc>>,
    down_since: Option<DateTime<Utc>>,
}

impl Held {
    /// As a clause that follows "as".
    pub fn why(&self) -> String {
        let moment = |at: DateTime<Utc>| at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        match (self.paused_by, self.asked_until, self.down_since) {
            (Some(PausedBy::Operator), ..) => "the action is paused".into(),
            (Some(PausedBy::Receiver), ..) => {
                "the receiver answered 410 Gone, which paused the action".into()
            }
            (_, Some(until), _) => {
                format!("the receiver has asked for a rest until {}", moment(until))
            }
            (.., since) => format!(
                "the receiver has failed every attempt since {}",
                moment(since.unwrap_or_default())
            ),
        }
    }
}

pub async fn all(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Held>> {
    let sql = "SELECT a.name AS action, a.paused_by, CASE WHEN t.asked_until > now() THEN t.asked_until END AS asked_until,
                      CASE WHEN t.is_down THEN t.since END AS down_since
               FROM watchword.actions a LEFT JOIN watchword.troubles t ON t.action = a.name
               WHERE a.paused_by IS NOT NULL OR t.asked_until > now() OR t.is_down ORDER BY 1";
    sqlx::query_as(sql).fetch_all(db).await
}

/// An operator's pause is not taken for the receiver's, which a retry would end.
pub async fn pause(db: impl PgExecutor<'_>, action: &str, by: PausedBy) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.actions SET paused_by = $2 WHERE name = $1 AND paused_by IS DISTINCT FROM 'operator'";
    query!(sql, action, by).execute(db).await.map(drop)
}

/// Lets actions try their receivers again at once. With `also_operators`, any pause ends.
pub async fn lift(
    tx: &mut PgConnection,
    actions: &[String],
    also_operators: bool,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.actions SET paused_by = NULL
               WHERE name = ANY ($1) AND (paused_by = 'receiver' OR $2 AND paused_by = 'operator')
               RETURNING pg_notify($3, '')";
    query!(sql, actions, also_operators, CHANNEL).execute(&mut *tx).await?;
    end_trouble(tx, actions, true).await
}

/// Takes receivers to be up. What has waited for one that was down goes at once. A rest that one has
/// asked for stands, unless this is `by_hand`.
pub async fn end_trouble(
    db: impl PgExecutor<'_>,
    actions: &[String],
    by_hand: bool,
) -> sqlx::Result<()> {
    let sql = "WITH ended AS (
                   DELETE FROM watchword.troubles WHERE action = ANY ($1) AND ($2 OR asked_until IS NULL OR asked_until <= now())
                   RETURNING action, is_down OR asked_until > now() AS has_held),
               woken AS (
                   UPDATE watchword.deliveries SET due_at = created_at WHERE seq = ANY (ARRAY(
                       SELECT seq FROM watchword.deliveries
                       WHERE action = ANY (ARRAY(SELECT action FROM ended WHERE has_held)) AND state = 'pending'
                         AND held_by IS NULL AND due_at > now() AND due_at < 'infinity' AND lease IS NULL AND attempts > 0
                       FOR NO KEY UPDATE SKIP LOCKED)))
               SELECT pg_notify($3, '') FROM ended WHERE has_held";
    query!(sql, actions, by_hand, CHANNEL).execute(db).await.map(drop)
}

/// A failure that may be the receiver's.
#[derive(Clone, Copy)]
pub struct Trouble {
    /// By `Retry-After`.
    pub asked: Option<Duration>,
    /// The least time between two probes.
    pub probe_every: Duration,
    /// How long all retries of one delivery would last.
    pub patience: Duration,
}

/// `failed` are the numbers of the deliveries.
pub async fn note_trouble(
    db: impl PgExecutor<'_>,
    action: &str,
    failed: &[i64],
    Trouble { asked, probe_every, patience }: Trouble,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO watchword.troubles AS t (action, failed, asked_until, probe_at, probe_every, patience)
               SELECT name, $2, now() + make_interval(secs => $3), now() + make_interval(secs => $4),
                      make_interval(secs => $4), make_interval(secs => $5)
               FROM watchword.actions WHERE name = $1 FOR KEY SHARE
               ON CONFLICT (action) DO UPDATE
               SET failed = ARRAY(SELECT DISTINCT unnest(t.failed || excluded.failed) LIMIT 5),
                   asked_until = greatest(t.asked_until, excluded.asked_until),
                   probe_at = CASE WHEN t.is_down THEN t.probe_at ELSE excluded.probe_at END";
    let [probe_every, patience] = [probe_every, patience].map(|it| it.as_secs_f64());
    let (failed, asked) = (&failed[..failed.len().min(5)], asked.map(|it| it.as_secs_f64()));
    query!(sql, action, failed, asked, probe_every, patience).execute(db).await.map(drop)
}

/// How many deliveries of a rule [`follow_rules`] puts back at once, which is faster than they are sent.
const RELEASED: i64 = 200;

/// One turn of [`follow_rules`].
#[derive(sqlx::FromRow)]
pub struct Moved {
    /// The actions whose whole front it took.
    pub flooded: Vec<String>,
    /// Whether a queue that it took from has deliveries that may go, at its front or at its end.
    pub is_awaited_at_an_end: bool,
}

/// Of the `front` first deliveries of each queue, takes those of paused rules out of the way of claims.
/// It puts some back whose rules no longer are paused, and gives nothing if it did neither.
pub async fn follow_rules(db: impl PgExecutor<'_>, front: u32) -> sqlx::Result<Option<Moved>> {
    let sql =
        "WITH RECURSIVE holders (rule) AS (
             SELECT min(held_by) FROM watchword.deliveries WHERE held_by IS NOT NULL
             UNION ALL
             SELECT (SELECT min(held_by) FROM watchword.deliveries WHERE held_by > holders.rule) FROM holders WHERE rule IS NOT NULL),
         released AS (
             UPDATE watchword.deliveries SET held_by = NULL WHERE seq = ANY (ARRAY(
                 SELECT d.seq FROM holders h, LATERAL (
                     SELECT seq FROM watchword.deliveries WHERE held_by = h.rule ORDER BY seq LIMIT $4
                     FOR NO KEY UPDATE SKIP LOCKED) d
                 WHERE NOT EXISTS (SELECT FROM watchword.rules WHERE name = h.rule AND paused)))
             RETURNING 1),
         held AS (
             UPDATE watchword.deliveries d SET held_by = watchword.holder(firing, asked_at)
             WHERE seq = ANY (ARRAY(
                 SELECT seq FROM watchword.deliveries
                 WHERE state = 'pending' AND due_at <= now() AND seq = ANY (ARRAY(
                     SELECT front.seq FROM watchword.actions a, LATERAL (
                         SELECT seq, firing, asked_at FROM watchword.deliveries
                         WHERE action = a.name AND state = 'pending' AND held_by IS NULL AND due_at <= now()
                         ORDER BY due_at, seq LIMIT $1) front
                     WHERE (SELECT pg_try_advisory_xact_lock($3)) AND a.paused_by IS NULL
                       AND EXISTS (SELECT FROM watchword.rules WHERE paused)
                       AND watchword.holder(front.firing, front.asked_at) IS NOT NULL))
                 FOR NO KEY UPDATE SKIP LOCKED))
             RETURNING action)
         SELECT ARRAY(SELECT action FROM held GROUP BY action HAVING count(*) = $1) AS flooded,
                EXISTS (SELECT FROM (SELECT action, count(*) FROM held GROUP BY action) h, LATERAL (
                            SELECT firing, asked_at FROM watchword.deliveries
                            WHERE action = h.action AND state = 'pending' AND held_by IS NULL AND due_at <= now()
                            ORDER BY due_at DESC, seq DESC LIMIT 1) back
                        WHERE h.count < $1 OR watchword.holder(back.firing, back.asked_at) IS NULL) AS is_awaited_at_an_end,
                pg_notify($2, '')
         WHERE EXISTS (TABLE released) OR EXISTS (TABLE held)";
    query_as!(sql, i64::from(front), CHANNEL, locks::TIDY, RELEASED).fetch_optional(db).await
}

/// Whether a delivery that may go waits anywhere in these queues. It reads all of a flood, which is
/// too slow for each turn.
pub async fn is_awaited_within(pool: &PgPool, actions: &[String]) -> sqlx::Result<bool> {
    let sql = concat!(
        "SELECT EXISTS (
             SELECT FROM (SELECT seq, of_rule, firing, asked_at FROM watchword.deliveries
                          WHERE action = ANY ($1) AND state = 'pending' AND held_by IS NULL AND due_at <= now() OFFSET 0) queued
             WHERE CASE WHEN NOT ", with_breaks!(), " THEN false
                        WHEN asked_at IS NULL AND of_rule IN (SELECT name FROM watchword.rules WHERE paused) THEN false
                        ELSE watchword.holder(firing, asked_at) IS NULL END)"
    );
    let mut tx = pool.begin_with("BEGIN; SET LOCAL max_parallel_workers_per_gather = 0").await?;
    let is_any = query_scalar!(sql, actions).fetch_one(&mut *tx).await?;
    tx.commit().await.map(|()| is_any)
}

/// Whether [`follow_rules`] may have anything to do. It costs next to nothing.
pub async fn has_paused_rules(db: impl PgExecutor<'_>) -> sqlx::Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM watchword.rules WHERE paused)
                      OR (SELECT min(held_by) FROM watchword.deliveries WHERE held_by IS NOT NULL) IS NOT NULL";
    sqlx::query_scalar(sql).fetch_one(db).await
}
