//! What shards have made of the log: each rule's counts and notices.

use chrono::{DateTime, Utc};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::detect::{Gaps, NoticeKind};

use super::firings::Withheld;
use super::text::storable;

/// How many notices of each kind a rule keeps.
pub const NOTICES: i64 = 1000;

/// Where a rule stood at its shard's last commit.
#[derive(sqlx::FromRow)]
pub struct Progress {
    pub rule: i64,
    pub born_after: i64,
    pub revision: i64,
    pub steps: Json<Vec<(u64, u64)>>,
    pub gaps: Json<Gaps>,
    pub problem: Option<String>,
    /// The open transaction that holds up a deadline.
    pub waits_for: Option<String>,
}

/// One rule's part of a commit. The first four counts are added, and the rest replaces.
#[derive(Default)]
pub struct Update {
    pub rule: i64,
    pub firings: u64,
    pub late: u64,
    pub errors: u64,
    pub dropped: u64,
    pub revision: i64,
    /// Whether it has taken up that revision since the last commit.
    pub has_switched: bool,
    /// Unknown while the rule is broken.
    pub partial_matches: Option<usize>,
    pub waiting_events: Option<usize>,
    pub learning_keys: Option<usize>,
    pub remembered_keys: Option<usize>,
    pub steps: Vec<(u64, u64)>,
    /// The tally whose gains from now on count as seen by its first step.
    pub tally: Option<Tallied>,
    /// If they have changed.
    pub gaps: Option<Gaps>,
    pub problem: Option<String>,
    /// The open transaction that holds up a deadline.
    pub waits_for: Option<String>,
}

/// How many rows a tally has counted.
#[derive(Clone, Copy)]
pub struct Tallied {
    pub id: i64,
    pub rows: i64,
}

pub struct NewNotice {
    pub rule: i64,
    pub kind: NoticeKind,
    pub step: Option<String>,
    pub message: String,
    /// JSON.
    pub event: Option<String>,
}

impl NewNotice {
    /// An error that is about no one event.
    pub fn error(rule: i64, message: String) -> Self {
        Self { rule, kind: NoticeKind::Error, step: None, message, event: None }
    }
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
    let sql = "SELECT rule, born_after, revision, watchword.step_counts(p) AS steps, gaps, problem, waits_for
               FROM watchword.rule_progress p WHERE rule = ANY ($1)";
    query_as!(sql, rules).fetch_all(db).await
}

#[derive(sqlx::Encode)]
pub(super) struct UpdateRow<'a> {
    rule: i64,
    firings: i64,
    late: i64,
    errors: i64,
    dropped: i64,
    revision: i64,
    has_switched: bool,
    partial_matches: Option<i64>,
    waiting_events: Option<i64>,
    learning_keys: Option<i64>,
    remembered_keys: Option<i64>,
    steps: Json<&'a [(u64, u64)]>,
    gaps: Option<Json<&'a Gaps>>,
    problem: Option<String>,
    waits_for: Option<&'a str>,
    tally: Option<i64>,
    tallied: Option<i64>,
}

composite!(UpdateRow<'_>, "watchword.rule_update");

pub(super) fn rows(updates: &[Update]) -> Vec<UpdateRow<'_>> {
    let size = |size: Option<usize>| size.map(|size| size as i64);
    Vec::from_iter(updates.iter().map(|update| UpdateRow {
        rule: update.rule,
        firings: update.firings as i64,
        late: update.late as i64,
        errors: update.errors as i64,
        dropped: update.dropped as i64,
        revision: update.revision,
        has_switched: update.has_switched,
        partial_matches: size(update.partial_matches),
        waiting_events: size(update.waiting_events),
        learning_keys: size(update.learning_keys),
        remembered_keys: size(update.remembered_keys),
        steps: Json(&update.steps),
        gaps: update.gaps.as_ref().map(Json),
        problem: update.problem.as_deref().map(storable),
        waits_for: update.waits_for.as_deref(),
        tally: update.tally.map(|tally| tally.id),
        tallied: update.tally.map(|tally| tally.rows),
    }))
}

/// Deletes the tallies that no rule is stored with. One that a commit takes up meanwhile is no longer old.
pub async fn prune_tallies(db: impl PgExecutor<'_>) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.tallies t WHERE stored_at < now() - interval '1 hour'
                 AND NOT EXISTS (SELECT FROM watchword.rule_progress WHERE tally = t.id)";
    sqlx::query(sql).execute(db).await.map(drop)
}

/// Adds to a rule's count of the firings that were withheld for a reason.
pub async fn count_withheld(
    tx: &mut PgConnection,
    rule: &str,
    reason: Withheld,
    count: i64,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rule_progress
               SET withheld = withheld || jsonb_build_object($2::text, coalesce((withheld ->> $2)::int8, 0) + $3)
               WHERE rule = (SELECT id FROM watchword.rules WHERE name = $1)";
    query!(sql, rule, reason, count).execute(tx).await.map(drop)
}

/// Adds notices, and drops each rule's oldest beyond [`NOTICES`].
pub async fn add_notices(tx: &mut PgConnection, notices: &[NewNotice]) -> sqlx::Result<()> {
    let rules: Vec<_> = notices.iter().map(|notice| notice.rule).collect();
    let sql = "INSERT INTO watchword.rule_notices (rule, kind, step, message, event)
               SELECT rule, kind, step, message, event
               FROM unnest($1::int8[], $2::text[], $3::text[], $4::text[], $5::text[])
                    WITH ORDINALITY AS t (rule, kind, step, message, event, n) ORDER BY n";
    query!(
        sql,
        &rules,
        notices.iter().map(|notice| kind_name(notice.kind)).collect::<Vec<_>>(),
        notices.iter().map(|notice| notice.step.as_deref()).collect::<Vec<_>>(),
        notices.iter().map(|notice| storable(&notice.message)).collect::<Vec<_>>(),
        notices.iter().map(|notice| notice.event.as_deref().map(storable)).collect::<Vec<_>>()
    )
    .execute(&mut *tx)
    .await?;
    let sql = "DELETE FROM watchword.rule_notices WHERE (rule, kind, n) IN (
                   SELECT rule, kind, n FROM (
                       SELECT rule, kind, n, row_number() OVER (PARTITION BY rule, kind ORDER BY n DESC) AS age
                       FROM watchword.rule_notices WHERE rule = ANY ($1)) aged
                   WHERE age > $2)";
    query!(sql, rules, NOTICES).execute(tx).await.map(drop)
}

pub async fn notices(
    db: impl PgExecutor<'_>,
    (rule, kind): (i64, NoticeKind),
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<Notice>> {
    let sql = "SELECT * FROM watchword.rule_notices WHERE rule = $1 AND kind = $2 AND n > $3 ORDER BY n LIMIT $4";
    query_as!(sql, rule, kind_name(kind), after.unwrap_or(0), limit).fetch_all(db).await
}

/// Counts an error that no shard saw.
pub async fn count_error(db: impl PgExecutor<'_>, rule: i64) -> sqlx::Result<()> {
    let sql =
        "UPDATE watchword.rule_progress SET errors = errors + 1, error_at = now() WHERE rule = $1";
    query!(sql, rule).execute(db).await.map(drop)
}

/// For a rule that cannot get as far as its next commit, which replaces it.
pub async fn set_problem(db: impl PgExecutor<'_>, rule: i64, problem: &str) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rule_progress SET problem = $2 WHERE rule = $1";
    query!(sql, rule, problem).execute(db).await.map(drop)
}

/// The rules whose capture is known to be at fault.
pub async fn capture_problems(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(i64, String)>> {
    let sql = "SELECT rule, capture_problem FROM watchword.rule_progress WHERE capture_problem IS NOT NULL";
    sqlx::query_as(sql).fetch_all(db).await
}

pub async fn set_capture_problem(
    db: impl PgExecutor<'_>,
    rule: i64,
    problem: Option<&str>,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rule_progress SET capture_problem = $2 WHERE rule = $1";
    query!(sql, rule, problem).execute(db).await.map(drop)
}
