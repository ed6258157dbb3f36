//! The record of firings, and the hand-over from the trigger agent to the action agent.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sqlx::types::Json;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor};
use utoipa::ToSchema;
use watchword_engine::detect::Reason;
use watchword_engine::{AlertEvent, Diagnostic, Occasion};

use super::deliveries::{self, Call, FiringRow, NewDelivery, Start};
use super::{Span, key, text};
use crate::maps::IntoMap;

/// Notified when firings are stored. Only a hint: readers also poll.
pub const CHANNEL: &str = "watchword_firings";

/// A firing to be stored.
pub struct NewFiring<'a> {
    pub body: &'a Body,
    pub fired_at: DateTime<Utc>,
    /// How many actions led to it, one causing the next.
    pub depth: i16,
    /// What keeps the deliveries of different keys apart, where those are shown as hidden.
    pub lane: Option<u8>,
    pub deliveries: Option<(&'a [Call], Start<'a>)>,
    /// JSON of the arguments that any replay is to use.
    pub kept: Option<String>,
    /// JSON of the others, which go once it is replayed or dismissed.
    pub pending: Option<String>,
}

/// A firing as users see it. Its JSON is stored, served and sent as it is.
#[derive(Serialize, Deserialize)]
pub struct Body {
    pub id: String,
    /// Null in a backtest.
    pub rule: Option<String>,
    pub rule_version: Option<i64>,
    pub key: Vec<Value>,
    pub certainty: Certainty,
    pub throttled: bool,
    pub paused: bool,
    #[serde(default)]
    pub withheld: Option<Withheld>,
    pub fired_at: String,
    pub span: [DateTime<Utc>; 2],
    /// Rows are most of a firing, and take far less room as text.
    pub events: Vec<Box<RawValue>>,
    pub intervals: Vec<Value>,
    pub relations: Vec<Value>,
    pub terms: Vec<Term>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alert: Option<OfAlert>,
    /// What a newer site has added.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// What a firing says of its alert.
#[derive(Serialize, Deserialize)]
pub struct OfAlert {
    pub id: String,
    pub event: AlertEvent,
    pub since: String,
    pub fired_at: Option<String>,
    pub resolved_at: Option<String>,
    pub reason: Option<Reason>,
    /// An escalation's delay, which tells it from the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_ms: Option<i64>,
}

impl OfAlert {
    pub fn occasion(&self) -> Occasion {
        (self.event, self.after_ms.map_or(0, |after| after * 1000 + 999))
    }
}

impl Body {
    pub fn to_json(&self) -> String {
        // Only a map whose keys are not text could fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Why a firing's actions did not run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Withheld {
    Paused,
    Throttled,
    Silenced,
    Acknowledged,
    /// It rests on an absence, in a time in which the event could have been missed.
    Gap,
    /// It was stopped at `max_depth` or `max_rate`.
    Loop,
}

impl Withheld {
    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Throttled => "throttled",
            Self::Silenced => "silenced",
            Self::Acknowledged => "acknowledged",
            Self::Gap => "gap",
            Self::Loop => "loop",
        }
    }
}

/// Whether its events' bounds settle their order and its windows.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    Yes,
    Maybe,
}

/// A term that took part, and the exact condition that it stood for.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub term: String,
    /// Null for `UNUSUAL`.
    pub tah: Option<String>,
    pub tah_version: Option<i32>,
    pub exact: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// For `FOR ITS`, the row's group, unless the tree of all rows applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Vec<Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expected>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What would have been usual. An end that could not be judged is null.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub min: Value,
    pub max: Value,
}

/// Stores firings and their deliveries, and wakes the action agents at commit.
pub async fn append(tx: &mut PgConnection, firings: &[NewFiring<'_>]) -> sqlx::Result<()> {
    let (firings, new) = rows(firings)?;
    deliveries::insert(tx, &firings, &new).await.map(drop)
}

pub(super) fn rows<'a>(
    firings: &[NewFiring<'a>],
) -> sqlx::Result<(Vec<FiringRow<'a>>, Vec<NewDelivery<'a>>)> {
    let (mut rows, mut new) = (Vec::with_capacity(firings.len()), Vec::new());
    for (place, firing) in (1..).zip(firings) {
        let body = firing.body;
        let key_hash = key::hash(&Value::from(body.key.as_slice()).to_string());
        let (calls, start) = firing.deliveries.unwrap_or((&[], deliveries::AT_ONCE));
        for call in calls {
            new.push(NewDelivery {
                new_firing: Some(place),
                key: Some(key_hash.iter().copied().chain(firing.lane).collect()),
                rule: body.rule.as_deref(),
                is_of_alert: body.alert.is_some(),
                ..NewDelivery::new(call, start)?
            });
        }
        rows.push(FiringRow {
            id: &body.id,
            rule: body.rule.as_deref(),
            key_hash,
            fired_at: firing.fired_at,
            depth: firing.depth,
            body: text::storable(body.to_json()),
            withheld: body.withheld.map(Withheld::name),
            kept: firing.kept.as_deref().map(text::storable),
            pending: firing.pending.as_deref().map(text::storable),
            alert: body.alert.as_ref().map(|alert| alert.id.as_str()),
        });
    }
    Ok((rows, new))
}

/// The budgets of those of the rules that have any.
pub async fn budgets<T: DeserializeOwned>(
    tx: &mut PgConnection,
    rules: &[&str],
) -> sqlx::Result<BTreeMap<String, T>> {
    let query = sqlx::query_as("SELECT rule, state FROM watchword.budgets WHERE rule = ANY ($1)");
    let rows: Vec<(String, String)> = query.bind(rules).fetch_all(tx).await?;
    let read = |(rule, state): (String, String)| Some((rule, serde_json::from_str(&state).ok()?));
    Ok(rows.into_iter().filter_map(read).into_map())
}

pub async fn save_budgets<T: Serialize>(
    tx: &mut PgConnection,
    budgets: &BTreeMap<String, T>,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO watchword.budgets (rule, state) SELECT * FROM jsonb_each_text($1)
               ON CONFLICT (rule) DO UPDATE SET state = excluded.state";
    query!(sql, Json(budgets)).execute(tx).await.map(drop)
}

/// Deletes the budgets of rules that are gone.
pub async fn prune_budgets(db: impl PgExecutor<'_>) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.budgets WHERE rule NOT IN (SELECT name FROM watchword.rules)";
    sqlx::query(sql).execute(db).await.map(drop)
}

/// Adds a warning to a rule unless it has it. Gives the rule's id, if it still exists.
pub async fn warn_rule(
    tx: &mut PgConnection,
    rule: &str,
    warning: &Diagnostic,
) -> sqlx::Result<Option<i64>> {
    let sql = "WITH warned AS (
                   UPDATE watchword.rules SET warnings = warnings || $2 WHERE name = $1 AND NOT warnings @> $2)
               SELECT id FROM watchword.rules WHERE name = $1";
    query_scalar!(sql, rule, Json([warning])).fetch_optional(tx).await
}

/// Which firings are meant.
#[derive(Default)]
pub struct Filter<'a> {
    pub id: Option<&'a str>,
    pub rule: Option<&'a str>,
    /// The id of their alert.
    pub alert: Option<&'a str>,
    /// As a person writes it.
    pub key: Option<&'a str>,
    pub withheld: Option<Withheld>,
    /// By `fired_at`.
    pub span: Span,
    pub newest_first: bool,
}

/// A filter's conditions, with its keys' hashes in `$keys`. Every run is planned with its values, so
/// the unused conditions fall away. Unlike `=`, `= ANY` lets a column still count in `ORDER BY`.
macro_rules! conditions {
    ($keys:literal) => {
        concat!(
            " WHERE ($1::text IS NULL OR id = $1)
                AND ($2::text IS NULL OR rule = ANY (ARRAY[$2]))
                AND ($3::bytea[] IS NULL OR key_hash = ANY (",
            $keys,
            "))
                AND ($4::text IS NULL OR withheld = ANY (ARRAY[$4]))
                AND ($5::timestamptz IS NULL OR fired_at >= $5)
                AND ($6::timestamptz IS NULL OR fired_at < $6)
                AND ($7::text IS NULL OR alert = $7) "
        )
    };
}

/// A statement with those conditions, whose own arguments start at `$8`.
macro_rules! filtered {
    ($filter:expr, $sql:expr $(, $argument:expr)*) => {{
        let Filter { id, rule, key, withheld, span: Span { since, until }, alert, .. } = *$filter;
        query_as!($sql, id, rule, key.map(key::readings), withheld, since, until, alert $(, $argument)*)
    }};
}

#[derive(sqlx::FromRow)]
struct Listed {
    seq: i64,
    body: String,
    withheld: Option<Withheld>,
    lacks_withheld: bool,
    replayed_at: Option<DateTime<Utc>>,
    dismissed_at: Option<DateTime<Utc>>,
}

impl Listed {
    /// A body is never written again, so that every attempt sends the same. What is newer is added here.
    fn shown(mut self) -> (i64, String) {
        let later = [
            ("withheld", self.lacks_withheld.then(|| json!(self.withheld))),
            ("replayed_at", self.replayed_at.map(|at| json!(at))),
            ("dismissed_at", self.dismissed_at.map(|at| json!(at))),
        ];
        for (name, value) in later.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))) {
            self.body.pop();
            self.body += &format!(",\"{name}\":{value}}}");
        }
        (self.seq, self.body)
    }
}

/// The numbers and JSON of the firings that follow `after` in the filter's order.
pub async fn list(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    after: Option<i64>,
    limit: i64,
) -> sqlx::Result<Vec<(i64, String)>> {
    // The order is that of the index that fits best. By `seq` alone, the planner would read the
    // whole table for a rule or a key that was once common and is now quiet.
    let (first, is_by_each_rule) = match filter {
        Filter { id: Some(_), .. } => ("id", false),
        Filter { alert: Some(_), .. } => ("alert", false),
        Filter { key: Some(_), .. } => ("key_hash", false),
        Filter { withheld: Some(_), .. } => ("withheld", false),
        Filter { rule: Some(_), .. } => ("rule", false),
        Filter { span: Span { since: None, until: None }, .. } => ("seq", false),
        // Only the index by rule holds the times.
        _ => ("rule", true),
    };
    let (beyond, order) = if filter.newest_first { ("<", "DESC") } else { (">", "ASC") };
    let sql = format!(
        "WITH RECURSIVE rules (name) AS (
             SELECT CASE WHEN {is_by_each_rule} THEN (SELECT min(rule) FROM watchword.firings) END
             UNION ALL
             SELECT next FROM rules, LATERAL (SELECT min(rule) AS next FROM watchword.firings WHERE rule > name) n
             WHERE name IS NOT NULL AND next IS NOT NULL)
         SELECT seq, body, withheld, lacks_withheld, replayed_at, dismissed_at FROM watchword.firings
         WHERE seq = ANY (ARRAY(
             SELECT seq FROM rules, unnest(coalesce($3::bytea[], '{{NULL}}')) wanted, LATERAL (
                 SELECT seq FROM watchword.firings
                 {} AND (NOT {is_by_each_rule} OR rule = ANY (ARRAY[name])) AND ($8::int8 IS NULL OR seq {beyond} $8)
                 ORDER BY {first} {order}, seq {order} LIMIT $9) page
             ORDER BY seq {order} LIMIT $9))
         ORDER BY seq {order}",
        conditions!("ARRAY[wanted]")
    );
    let query = filtered!(filter, AssertSqlSafe(sql), after, limit);
    Ok(query.fetch_all(db).await?.into_iter().map(Listed::shown).collect())
}

#[derive(sqlx::FromRow)]
pub struct Replayable {
    pub seq: i64,
    pub id: String,
    pub body: String,
    pub kept: Option<String>,
    pub pending: Option<String>,
    key_hash: Vec<u8>,
    rule: String,
    alert: Option<String>,
}

/// Locks the next firings of the filter's one rule with numbers in (`after`, `last`]. Unless the filter names one,
/// those that were replayed or dismissed are left out, also if that happens during the wait for them.
pub async fn to_replay(
    tx: &mut PgConnection,
    filter: &Filter<'_>,
    (after, last): (i64, i64),
    limit: i64,
) -> sqlx::Result<Vec<Replayable>> {
    let sql = concat!(
        "SELECT seq, id, body, kept, pending, key_hash, rule, alert FROM watchword.firings",
        conditions!("$3"),
        "AND ($1 IS NOT NULL OR replayed_at IS NULL AND dismissed_at IS NULL) AND seq > $8 AND seq <= $9
         ORDER BY rule, seq LIMIT $10 FOR NO KEY UPDATE"
    );
    filtered!(filter, sql, after, last, limit).fetch_all(tx).await
}

/// Queues the calls and gives their ids. They take the place of the deliveries that a limit stopped.
pub async fn replay(
    tx: &mut PgConnection,
    called: &[(&Replayable, Vec<Call>)],
) -> sqlx::Result<Vec<String>> {
    let sql = "WITH marked AS (
                   UPDATE watchword.firings SET replayed_at = now(), pending = NULL WHERE seq = ANY ($1) RETURNING seq, withheld, alert),
               told AS (
                   UPDATE watchword.alerts a
                   SET untold = NULL, told = ARRAY(
                       SELECT unnest(a.told) UNION SELECT action FROM unnest($2::text[], $3::text[]) t (alert, action) WHERE alert = a.id)
                   WHERE id = ANY (ARRAY(SELECT alert FROM marked)))
               DELETE FROM watchword.deliveries
               WHERE firing = ANY (ARRAY(SELECT seq FROM marked WHERE withheld = 'loop'))
                 AND state = 'dead' AND attempts = 0 AND lane IS NULL";
    let seqs = Vec::from_iter(called.iter().map(|(firing, _)| firing.seq));
    let told = called.iter().flat_map(|(firing, calls)| {
        calls.iter().filter_map(|call| Some((firing.alert.as_deref()?, call.action.as_str())))
    });
    let (alerts, actions): (Vec<_>, Vec<_>) = told.unzip();
    query!(sql, seqs, alerts, actions).execute(&mut *tx).await?;
    let mut new = Vec::new();
    for (Replayable { seq, key_hash, rule, alert, .. }, calls) in called {
        for call in calls {
            new.push(NewDelivery {
                firing: Some(*seq),
                key: Some(key_hash.clone()),
                rule: Some(rule),
                is_of_alert: alert.is_some(),
                ..NewDelivery::new(call, deliveries::AT_ONCE)?
            });
        }
    }
    deliveries::insert_as_asked(tx, &new).await
}

/// Dismisses those of the filter's withheld firings that are not yet replayed, and counts them.
pub async fn dismiss(
    db: impl PgExecutor<'_>,
    filter: &Filter<'_>,
    is_dry_run: bool,
) -> sqlx::Result<i64> {
    let sql = concat!(
        "WITH meant AS (SELECT seq FROM watchword.firings",
        conditions!("$3"),
        "AND withheld IS NOT NULL AND replayed_at IS NULL AND dismissed_at IS NULL ORDER BY seq FOR NO KEY UPDATE),
         dismissed AS (UPDATE watchword.firings SET dismissed_at = now(), pending = NULL WHERE NOT $8 AND seq IN (TABLE meant))
         SELECT count(*) FROM meant"
    );
    filtered!(filter, sql, is_dry_run).fetch_one(db).await.map(|(count,): (i64,)| count)
}

/// Dismisses what is withheld of these alerts, as later firings have taken its place.
pub async fn dismiss_of_alerts(tx: &mut PgConnection, alerts: &[&str]) -> sqlx::Result<()> {
    if alerts.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE watchword.firings SET dismissed_at = now(), pending = NULL WHERE seq = ANY (ARRAY(
                   SELECT seq FROM watchword.firings
                   WHERE alert = ANY ($1) AND withheld IS NOT NULL AND replayed_at IS NULL AND dismissed_at IS NULL
                   FOR NO KEY UPDATE SKIP LOCKED))";
    query!(sql, alerts).execute(tx).await.map(drop)
}

/// The name of the rule of the firing with this id.
pub async fn rule_of(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<String>> {
    query_scalar!("SELECT rule FROM watchword.firings WHERE id = $1", id).fetch_optional(db).await
}

/// The number of the firing with this id.
pub async fn seq_of(db: impl PgExecutor<'_>, id: &str) -> sqlx::Result<Option<i64>> {
    query_scalar!("SELECT seq FROM watchword.firings WHERE id = $1", id).fetch_optional(db).await
}

/// The number of the newest firing, or 0.
pub async fn newest(db: impl PgExecutor<'_>) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT coalesce(max(seq), 0) FROM watchword.firings").fetch_one(db).await
}

/// Of the next few firings after `after`, deletes those stored more than `keep` ago that have no
/// delivery left. Gives back where to go on, until it meets one that is younger.
pub async fn prune(
    db: impl PgExecutor<'_>,
    keep: Duration,
    after: i64,
) -> sqlx::Result<Option<i64>> {
    let sql = "WITH batch AS (SELECT seq, stored_at FROM watchword.firings WHERE seq > $2 ORDER BY seq LIMIT 2000),
               gone AS (
                   DELETE FROM watchword.firings WHERE seq = ANY (ARRAY(
                       SELECT seq FROM watchword.firings f
                       WHERE seq = ANY (ARRAY(SELECT seq FROM batch))
                         AND stored_at < now() - make_interval(secs => $1)
                         AND NOT EXISTS (SELECT FROM watchword.deliveries WHERE firing = f.seq)
                         AND NOT EXISTS (SELECT FROM watchword.digested WHERE firing = f.seq)
                       FOR UPDATE SKIP LOCKED)))
               SELECT CASE WHEN max(stored_at) < now() - make_interval(secs => $1) THEN max(seq) END FROM batch";
    query_scalar!(sql, keep.as_secs_f64(), after).fetch_one(db).await
}
