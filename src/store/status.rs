//! The counts that status and metrics are made of.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::PgExecutor;
use sqlx::types::Json;

#[derive(sqlx::FromRow)]
pub struct Rule {
    pub name: String,
    pub paused: bool,
    pub problem: Option<String>,
    /// What is wrong with the triggers on its tables.
    pub capture_problem: Option<String>,
    pub waits_for: Option<String>,
    pub firings: i64,
    pub late: i64,
    pub errors: i64,
    pub dropped: i64,
    pub partial_matches: i64,
    pub waiting_events: i64,
    /// How many firings were withheld for each reason.
    pub withheld: Json<BTreeMap<String, i64>>,
    /// Those that are withheld as `gap`, and neither replayed nor dismissed.
    pub in_gaps: i64,
    /// Each of these three is null unless it is recent.
    pub late_at: Option<DateTime<Utc>>,
    pub error_at: Option<DateTime<Utc>>,
    pub dropped_at: Option<DateTime<Utc>>,
    pub last_error: Option<String>,
}

pub async fn rules(db: impl PgExecutor<'_>, recent: Duration) -> sqlx::Result<Vec<Rule>> {
    let sql = "SELECT r.name, r.paused, p.problem, p.capture_problem, p.firings, p.late, p.errors, p.dropped,
                      p.partial_matches, p.waiting_events, p.waits_for, p.withheld,
                      (SELECT count(*) FROM watchword.firings f
                       WHERE f.rule = r.name AND f.withheld = 'gap' AND f.replayed_at IS NULL AND f.dismissed_at IS NULL) AS in_gaps,
                      CASE WHEN p.late_at > since THEN p.late_at END AS late_at,
                      CASE WHEN p.error_at > since THEN p.error_at END AS error_at,
                      CASE WHEN p.dropped_at > since THEN p.dropped_at END AS dropped_at,
                      CASE WHEN p.error_at > since THEN (
                          SELECT left(message, 300) FROM watchword.rule_notices
                          WHERE rule = r.id AND kind = 'error' ORDER BY n DESC LIMIT 1) END AS last_error
               FROM watchword.rules r JOIN watchword.rule_progress p ON p.rule = r.id,
                    (SELECT now() - make_interval(secs => $1)) AS recent (since)
               ORDER BY r.name";
    query_as!(sql, recent.as_secs_f64()).fetch_all(db).await
}

pub async fn rule_names(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT name FROM watchword.rules").fetch_all(db).await
}

/// No rule's id is less than 1, so they seldom need counting.
pub async fn has_more_rules_than(db: impl PgExecutor<'_>, count: i64) -> sqlx::Result<bool> {
    let sql = "SELECT CASE WHEN (SELECT max(id) FROM watchword.rules) <= $1 THEN false
                           ELSE (SELECT count(*) FROM watchword.rules) > $1 END";
    query_scalar!(sql, count).fetch_one(db).await
}

/// One action's unfinished deliveries.
#[derive(sqlx::FromRow)]
pub struct Queue {
    pub action: String,
    pub pending: i64,
    /// Those of the pending that have failed before.
    pub failing: i64,
    pub dead: i64,
    /// The age of the oldest that is pending.
    pub oldest_seconds: f64,
}

/// Every action, and those deleted that have dead deliveries left.
pub async fn queues(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<Queue>> {
    let sql =
        "SELECT action, coalesce(pending, 0) AS pending, coalesce(failing, 0) AS failing, coalesce(dead, 0) AS dead,
                greatest(extract(epoch FROM now() - oldest)::float8, 0) AS oldest_seconds
         FROM (SELECT name AS action FROM watchword.actions) a
         FULL JOIN (SELECT action, count(*) AS pending, count(*) FILTER (WHERE error IS NOT NULL) AS failing,
                           min(created_at) AS oldest
                    FROM watchword.deliveries WHERE state = 'pending' GROUP BY action) p USING (action)
         FULL JOIN (SELECT action, count(*) AS dead
                    FROM watchword.deliveries WHERE state = 'dead' GROUP BY action) d USING (action)
         ORDER BY action";
    sqlx::query_as(sql).fetch_all(db).await
}

/// The size of each of our tables, with its indexes.
pub async fn table_sizes(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(String, i64)>> {
    let sql = "SELECT relname::text, coalesce(pg_total_relation_size(oid), 0) FROM pg_class
               WHERE relnamespace = 'watchword'::regnamespace AND relkind = 'r' AND NOT relispartition ORDER BY 1";
    sqlx::query_as(sql).fetch_all(db).await
}

/// The bytes of stored detector state.
pub async fn state_bytes(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    let sql = "SELECT coalesce(sum(octet_length(blob)), 0) FROM watchword.rule_state";
    sqlx::query_scalar(sql).fetch_one(db).await
}
