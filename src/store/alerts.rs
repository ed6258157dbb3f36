//! Alerts as people see them: a copy of what the detectors hold, with acknowledgements and the past.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use ulid::Ulid;
use utoipa::ToSchema;

use super::firings::Withheld;
use super::text::storable;
use super::{Span, key};
use crate::maps::IntoMap;

const AT_ONCE: usize = 5000;

/// Where an alert stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = AlertState)]
pub enum State {
    Pending,
    Firing,
    Resolved,
}

/// What a detector says of an alert.
#[derive(sqlx::FromRow)]
pub struct Alert {
    pub id: String,
    pub rule: String,
    pub key_hash: Vec<u8>,
    /// JSON of its `key`, and of its latest row as the one item of `events`.
    pub body: String,
    pub since: DateTime<Utc>,
    pub fired_at: Option<DateTime<Utc>>,
    pub resolved_at: Option<DateTime<Utc>>,
    pub reason: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct StoredAlert {
    #[sqlx(flatten)]
    pub alert: Alert,
    pub state: State,
    pub untold: Option<Withheld>,
    pub acknowledged_at: Option<DateTime<Utc>>,
    pub acknowledged_by: Option<String>,
    pub comment: Option<String>,
}

/// Who knows of an alert.
#[derive(Default, Serialize, sqlx::FromRow)]
pub struct Audience {
    pub id: String,
    pub is_acknowledged: bool,
    /// Why its `fired` was withheld, unless anyone has been told of it since.
    pub untold: Option<Withheld>,
    /// The actions that have been called for it.
    pub told: Vec<String>,
}

/// Stores alerts as they now stand. One that has ended without firing leaves nothing behind.
pub async fn put(tx: &mut PgConnection, all: &[Alert]) -> sqlx::Result<()> {
    let sql = "WITH new AS (
                   SELECT * FROM unnest($1::text[], $2::text[], $3::bytea[], $4::text[], $5::timestamptz[],
                                        $6::timestamptz[], $7::timestamptz[], $8::text[])
                        AS t (id, rule, key_hash, body, since, fired_at, resolved_at, reason)),
               forgotten AS (
                   DELETE FROM watchword.alerts
                   WHERE id = ANY (ARRAY(SELECT id FROM new WHERE fired_at IS NULL AND resolved_at IS NOT NULL)))
               INSERT INTO watchword.alerts (id, rule, key_hash, body, since, fired_at, resolved_at, reason, closed_at)
               SELECT *, CASE WHEN resolved_at IS NOT NULL THEN now() END FROM new
               WHERE fired_at IS NOT NULL OR resolved_at IS NULL
               ON CONFLICT (id) DO UPDATE
               SET (key_hash, body, fired_at, resolved_at, reason, closed_at) = (
                   excluded.key_hash, excluded.body, excluded.fired_at, excluded.resolved_at,
                   excluded.reason, excluded.closed_at)";
    for some in all.chunks(AT_ONCE) {
        let put = query!(
            sql,
            Vec::from_iter(some.iter().map(|it| it.id.as_str())),
            Vec::from_iter(some.iter().map(|it| it.rule.as_str())),
            Vec::from_iter(some.iter().map(|it| it.key_hash.as_slice())),
            Vec::from_iter(some.iter().map(|it| storable(&it.body))),
            Vec::from_iter(some.iter().map(|it| it.since)),
            Vec::from_iter(some.iter().map(|it| it.fired_at)),
            Vec::from_iter(some.iter().map(|it| it.resolved_at)),
            Vec::from_iter(some.iter().map(|it| it.reason.as_deref()))
        );
        put.execute(&mut *tx).await?;
    }
    Ok(())
}

/// Ends all that is open of a rule, as its detector may be unable to.
pub async fn close(tx: &mut PgConnection, rule: &str, reason: &str) -> sqlx::Result<()> {
    let sql =
        "WITH forgotten AS (DELETE FROM watchword.alerts WHERE rule = $1 AND state = 'pending')
               UPDATE watchword.alerts SET resolved_at = now(), closed_at = now(), reason = $2
               WHERE rule = $1 AND state = 'firing'";
    query!(sql, rule, reason).execute(tx).await.map(drop)
}

/// By their ids.
pub async fn audiences(
    tx: &mut PgConnection,
    ids: &[&str],
) -> sqlx::Result<BTreeMap<String, Audience>> {
    let sql = "SELECT id, acknowledged_at IS NOT NULL AS is_acknowledged, untold, told
               FROM watchword.alerts WHERE id = ANY ($1)";
    let all: Vec<Audience> = query_as!(sql, ids).fetch_all(tx).await?;
    Ok(all.into_iter().map(|audience| (audience.id.clone(), audience)).into_map())
}

pub async fn save_audiences(
    tx: &mut PgConnection,
    all: &BTreeMap<String, Audience>,
) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.alerts a
               SET (untold, told) = (SELECT * FROM jsonb_to_record($1 -> a.id) AS t (untold text, told text[]))
               WHERE id = ANY ($2)";
    query!(sql, Json(all), Vec::from_iter(all.keys())).execute(tx).await.map(drop)
}

/// Which alerts are meant.
pub struct Filter<'a> {
    pub rule: Option<&'a str>,
    /// As a person writes it.
    pub key: Option<&'a str>,
    pub states: &'a [State],
    /// By when they began.
    pub span: Span,
}

/// Newest first, from before the one with the id `after`.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<StoredAlert>> {
    let sql = "SELECT a.* FROM jsonb_array_elements_text($3) wanted (state), LATERAL (
                   SELECT * FROM watchword.alerts
                   WHERE state = wanted.state AND ($1::text IS NULL OR rule = $1)
                     AND ($2::bytea[] IS NULL OR key_hash = ANY ($2)) AND ($4::text IS NULL OR id < $4)
                     AND ($6::timestamptz IS NULL OR since >= $6 AND id >= $8)
                     AND ($7::timestamptz IS NULL OR since < $7 AND id <= $9)
                   ORDER BY id DESC LIMIT $5) a
               ORDER BY id DESC LIMIT $5";
    let Filter { rule, key, states, span: Span { since, until } } = *filter;
    // An id starts with the millisecond of `since`, so the indexes that order a list also bound it.
    let [first, last] = [(since, 0), (until, u128::MAX)].map(|(time, rest)| {
        time.map(|at| {
            Ulid::from_parts(at.timestamp_millis().max(0).cast_unsigned(), rest).to_string()
        })
    });
    query_as!(
        sql,
        rule,
        key.map(key::readings),
        Json(states),
        after,
        limit,
        since,
        until,
        first,
        last
    )
    .fetch_all(db)
    .await
}

pub async fn get(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<StoredAlert>> {
    query_as!("SELECT * FROM watchword.alerts WHERE id = $1", id).fetch_optional(db).await
}

/// Acknowledges an open alert in someone's name and with their comment, or takes that back. Gives
/// whether there is such an alert.
pub async fn acknowledge(
    db: impl PgExecutor<'_>,
    id: &str,
    by: Option<(&str, Option<&str>)>,
) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.alerts
               SET acknowledged_at = CASE WHEN $2::text IS NOT NULL THEN now() END, acknowledged_by = $2, comment = $3
               WHERE id = $1 AND state <> 'resolved'";
    let (name, comment) = by.unzip();
    Ok(query!(sql, id, name, comment.flatten()).execute(db).await?.rows_affected() > 0)
}

/// The ids and the bodies of the next few that are open, of the rules with these names.
pub async fn open_of(
    db: impl PgExecutor<'_>,
    rules: &[String],
    after: &str,
) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "SELECT id, body FROM watchword.alerts
               WHERE rule = ANY ($1) AND state IN ('pending', 'firing') AND id > $2 ORDER BY id LIMIT 5000";
    query_as!(sql, rules, after).fetch_all(db).await
}

/// How many are pending and how many fire, of each rule that is an alert.
pub async fn counts(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(String, i64, i64)>> {
    let sql = "SELECT r.name, count(*) FILTER (WHERE a.state = 'pending'), count(*) FILTER (WHERE a.state = 'firing')
               FROM watchword.rules r
               LEFT JOIN watchword.alerts a ON a.rule = r.name AND a.state IN ('pending', 'firing')
               WHERE r.is_alert GROUP BY 1 ORDER BY 1";
    sqlx::query_as(sql).fetch_all(db).await
}

/// Deletes a few of those that ended more than `keep` ago. Gives whether there may be more.
pub async fn prune(db: impl PgExecutor<'_>, keep: Duration) -> sqlx::Result<bool> {
    let sql = "DELETE FROM watchword.alerts WHERE id = ANY (ARRAY(
                   SELECT id FROM watchword.alerts WHERE closed_at < now() - make_interval(secs => $1)
                   LIMIT 2000 FOR UPDATE SKIP LOCKED))";
    Ok(query!(sql, keep.as_secs_f64()).execute(db).await?.rows_affected() == 2000)
}
