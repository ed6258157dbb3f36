//! What shards have made of the log: each rule's counts, state and notices.

use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::detect::NoticeKind;

/// How many notices of each kind a rule keeps.
pub const NOTICES: i64 = 1000;

/// Where a rule stood at its shard's last commit.
#[derive(sqlx::FromRow)]
pub struct Progress {
    pub rule: i64,
    pub born_after: i64,
    pub revision: i64,
    pub steps: Json<Vec<(u64, u64)>>,
    pub problem: Option<String>,
}

/// One rule's part of a commit. The first four counts are added, and the rest replaces.
#[derive(Default, Serialize)]
pub struct Update {
    pub rule: i64,
    pub firings: u64,
    pub late: u64,
    pub errors: u64,
    pub dropped: u64,
    pub revision: i64,
    /// Unknown while the rule is broken.
    pub partial_matches: Option<usize>,
    pub waiting_events: Option<usize>,
    pub steps: Vec<(u64, u64)>,
    pub problem: Option<String>,
}

pub struct NewNotice {
    pub rule: i64,
    pub kind: NoticeKind,
    pub step: Option<String>,
    pub message: String,
    /// JSON.
    pub event: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct Notice {
    pub n: i64,
    pub at: DateTime<Utc>,
    pub step: Option<String>,
    pub message: String,
    pub event: Option<String>,
}

fn kind_name(kind: NoticeKind) -> &'static str {
    match kind {
        NoticeKind::Late => "late",
        NoticeKind::Error => "error",
    }
}

pub async fn load(db: impl PgExecutor<'_>, rules: &[i64]) -> sqlx::Result<Vec<Progress>> {
    sqlx::query_as(
        "SELECT rule, born_after, revision, steps, problem
         FROM watchword.rule_progress WHERE rule = ANY ($1)",
    )
    .bind(rules)
    .fetch_all(db)
    .await
}

/// The blobs of these rules, each rule's in order.
pub async fn state(db: impl PgExecutor<'_>, rules: &[i64]) -> sqlx::Result<Vec<(i64, Vec<u8>)>> {
    sqlx::query_as(
        "SELECT rule, blob FROM watchword.rule_state WHERE rule = ANY ($1) ORDER BY rule, n",
    )
    .bind(rules)
    .fetch_all(db)
    .await
}

/// Also removes the revisions that these rules have left behind.
pub async fn update(tx: &mut PgConnection, updates: &[Update]) -> sqlx::Result<()> {
    sqlx::query(
        "WITH u AS (
             SELECT * FROM jsonb_to_recordset($1) AS u (rule int8, firings int8, late int8, errors int8, dropped int8,
                 revision int8, partial_matches int8, waiting_events int8, steps jsonb, problem text)),
         outdated AS (
             DELETE FROM watchword.rule_revisions v USING u
             WHERE v.rule = ANY ($2) AND v.rule = u.rule AND v.id < u.revision)
         UPDATE watchword.rule_progress p
         SET firings = p.firings + u.firings, late = p.late + u.late, errors = p.errors + u.errors,
             dropped = p.dropped + u.dropped, revision = u.revision, steps = u.steps, problem = u.problem,
             late_at = CASE WHEN u.late > 0 THEN now() ELSE p.late_at END,
             error_at = CASE WHEN u.errors > 0 THEN now() ELSE p.error_at END,
             dropped_at = CASE WHEN u.dropped > 0 THEN now() ELSE p.dropped_at END,
             partial_matches = coalesce(u.partial_matches, p.partial_matches),
             waiting_events = coalesce(u.waiting_events, p.waiting_events)
         FROM u WHERE p.rule = ANY ($2) AND p.rule = u.rule",
    )
    .bind(Json(updates))
    .bind(updates.iter().map(|update| update.rule).collect::<Vec<_>>())
    .execute(tx)
    .await
    .map(drop)
}

pub async fn clear_state(tx: &mut PgConnection, rules: &[i64]) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.rule_state WHERE rule = ANY ($1)")
        .bind(rules)
        .execute(tx)
        .await
        .map(drop)
}

pub async fn append_state(tx: &mut PgConnection, blobs: &[(i64, Vec<u8>)]) -> sqlx::Result<()> {
    let (rules, blobs): (Vec<i64>, Vec<&[u8]>) =
        blobs.iter().map(|(rule, blob)| (*rule, blob.as_slice())).unzip();
    sqlx::query(
        "INSERT INTO watchword.rule_state (rule, blob)
         SELECT rule, blob FROM unnest($1::int8[], $2::bytea[]) WITH ORDINALITY AS t (rule, blob, n) ORDER BY n",
    )
    .bind(rules)
    .bind(blobs)
    .execute(tx)
    .await
    .map(drop)
}

/// Adds notices, and drops each rule's oldest beyond [`NOTICES`].
pub async fn add_notices(tx: &mut PgConnection, notices: &[NewNotice]) -> sqlx::Result<()> {
    let rules: Vec<_> = notices.iter().map(|notice| notice.rule).collect();
    sqlx::query(
        "INSERT INTO watchword.rule_notices (rule, kind, step, message, event)
         SELECT rule, kind, step, message, event
         FROM unnest($1::int8[], $2::text[], $3::text[], $4::text[], $5::text[])
              WITH ORDINALITY AS t (rule, kind, step, message, event, n) ORDER BY n",
    )
    .bind(&rules)
    .bind(notices.iter().map(|notice| kind_name(notice.kind)).collect::<Vec<_>>())
    .bind(notices.iter().map(|notice| notice.step.as_deref()).collect::<Vec<_>>())
    .bind(notices.iter().map(|notice| notice.message.as_str()).collect::<Vec<_>>())
    .bind(notices.iter().map(|notice| notice.event.as_deref()).collect::<Vec<_>>())
    .execute(&mut *tx)
    .await?;
    sqlx::query(
        "DELETE FROM watchword.rule_notices WHERE (rule, kind, n) IN (
             SELECT rule, kind, n FROM (
                 SELECT rule, kind, n, row_number() OVER (PARTITION BY rule, kind ORDER BY n DESC) AS age
                 FROM watchword.rule_notices WHERE rule = ANY ($1)) aged
             WHERE age > $2)",
    )
    .bind(rules)
    .bind(NOTICES)
    .execute(tx)
    .await
    .map(drop)
}

pub async fn notices(
    db: impl PgExecutor<'_>,
    (rule, kind): (i64, NoticeKind),
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<Notice>> {
    sqlx::query_as("SELECT * FROM watchword.rule_notices WHERE rule = $1 AND kind = $2 AND n > $3 ORDER BY n LIMIT $4")
        .bind(rule)
        .bind(kind_name(kind))
        .bind(after.unwrap_or(0))
        .bind(limit)
        .fetch_all(db)
        .await
}

/// Counts an error that no shard saw.
pub async fn count_error(db: impl PgExecutor<'_>, rule: i64) -> sqlx::Result<()> {
    sqlx::query(
        "UPDATE watchword.rule_progress SET errors = errors + 1, error_at = now() WHERE rule = $1",
    )
    .bind(rule)
    .execute(db)
    .await
    .map(drop)
}

/// The rules whose capture is known to be at fault.
pub async fn capture_problems(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(i64, String)>> {
    sqlx::query_as("SELECT rule, capture_problem FROM watchword.rule_progress WHERE capture_problem IS NOT NULL")
        .fetch_all(db)
        .await
}

pub async fn set_capture_problem(
    db: impl PgExecutor<'_>,
    rule: i64,
    problem: Option<&str>,
) -> sqlx::Result<()> {
    sqlx::query("UPDATE watchword.rule_progress SET capture_problem = $2 WHERE rule = $1")
        .bind(rule)
        .bind(problem)
        .execute(db)
        .await
        .map(drop)
}
