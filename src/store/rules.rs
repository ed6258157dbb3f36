//! Rules and their revisions.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::compile::{Catalog, Relaxed, TableName};
use watchword_engine::row::{Table, Type};
use watchword_engine::sources::{self, HOME, table_at};
use watchword_engine::{Diagnostic, Op, Plan, qualified_name};

use super::feeds::Feed;
use crate::maps::IntoMap;

/// A rule with its progress.
#[derive(sqlx::FromRow)]
pub struct StoredRule {
    pub id: i64,
    pub name: String,
    pub shard: i32,
    pub version: i64,
    pub paused: bool,
    #[sqlx(flatten)]
    pub definition: Definition,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    pub firings: i64,
    pub late: i64,
    pub errors: i64,
    pub dropped: i64,
    pub partial_matches: i64,
    pub waiting_events: i64,
    pub learning_keys: i64,
    pub remembered_keys: i64,
    /// Its firings that are withheld as `gap`, and neither replayed nor dismissed.
    pub in_gaps: i64,
    /// Seen and passed, for each step.
    pub counts: Json<Vec<(u64, u64)>>,
    pub problem: Option<String>,
    /// The open transaction that holds up a deadline.
    pub waits_for: Option<String>,
    /// Whether it reads more than the home log, or is a part of a parent's rule.
    pub marks_by_time: bool,
    pub feeds: Json<Vec<Feed>>,
    /// Why each of its sources that cannot be read cannot.
    pub unreachable: Json<BTreeMap<String, String>>,
}

/// A rule's text and what follows from it.
#[derive(Clone, PartialEq, sqlx::FromRow)]
pub struct Definition {
    pub source: String,
    pub exact: String,
    pub shape: String,
    pub terms: Json<Vec<Relaxed>>,
    pub warnings: Json<Vec<Diagnostic>>,
    pub steps: Vec<String>,
    pub watches: Json<Vec<Watched>>,
    pub known: Json<Known>,
    pub is_alert: bool,
}

impl Definition {
    /// Whether it watches a table of this source. One that watches none is on the home database.
    pub fn is_on(&self, source: &str) -> bool {
        let is_there = |watched: &Watched| sources::first(&watched.source).0 == source;
        self.watches.iter().any(is_there) || self.watches.is_empty() && source == HOME
    }
}

/// What a rule needs captured from one table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watched {
    pub source: String,
    pub schema: String,
    pub table: String,
    pub ops: Vec<Op>,
    pub statements: Vec<Op>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_polled: bool,
    /// Whether it is a `DEFINE QUERY`, which also counts as polled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_query: bool,
    /// Whether the rule has triggers on another table of the same source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_one_of_several: bool,
    /// What it asks of the sessions that write.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub writer: BTreeSet<String>,
    /// If set, an update that changes none of these columns means nothing to the rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated: Option<BTreeSet<String>>,
}

impl Watched {
    /// Whether both are for the same changes, whatever else they ask to know of them.
    pub fn is_like(&self, other: &Watched) -> bool {
        (self.full_name(), &self.ops, &self.statements, self.is_polled)
            == (other.full_name(), &other.ops, &other.statements, other.is_polled)
    }

    /// The name that its changes carry.
    pub fn full_name(&self) -> String {
        let source = Some(self.source.as_str()).filter(|source| *source != HOME);
        table_at(source, &qualified_name(&self.schema, &self.table))
    }
}

/// What a rule was checked against, so that it can still be compiled after its tables have changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Known {
    /// Each with the schema that the rule names it by, if any.
    tables: Vec<(Option<String>, Table)>,
    types: Vec<(String, (Type, String))>,
}

impl Known {
    pub fn of(plan: &Plan, catalog: &Catalog) -> Known {
        let (tables, types) = (catalog.tables.iter(), catalog.types.iter());
        let tables =
            tables.filter_map(|(name, found)| Some((name.schema.clone(), found.clone().ok()?)));
        let types = types.filter_map(|(sql, found)| Some((sql.clone(), found.clone().ok()?)));
        let is_watched =
            |(_, table): &(_, Table)| plan.tables().iter().any(|watched| watched.table == *table);
        Known { tables: tables.filter(is_watched).collect(), types: types.collect() }
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|(_, table)| table)
    }

    pub fn queries(&self) -> impl Iterator<Item = &String> {
        self.types.iter().map(|(sql, _)| sql)
    }

    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut Table> {
        self.tables.iter_mut().map(|(_, table)| table)
    }

    /// Whether the catalog says the same of all this.
    pub fn holds_in(&self, catalog: &Catalog) -> bool {
        self.tables.iter().all(|(schema, table)| {
            matches!(catalog.tables.get(&name_of(schema, table)), Some(Ok(now)) if now == table)
        }) && self.types.iter().all(|(sql, found)| matches!(catalog.types.get(sql), Some(Ok(now)) if now == found))
    }

    pub fn catalog(&self) -> Catalog {
        let tables =
            self.tables.iter().map(|(schema, table)| (name_of(schema, table), Ok(table.clone())));
        let types = self.types.iter().cloned().map(|(sql, found)| (sql, Ok(found)));
        let (tables, types) = (tables.into_map(), types.into_map());
        Catalog { tables, types, zone_data: crate::zones::MACHINE, ..Catalog::default() }
    }
}

fn name_of(schema: &Option<String>, table: &Table) -> TableName {
    let Table { source, name, query, .. } = table;
    TableName {
        source: source.clone(),
        schema: schema.clone(),
        name: name.clone(),
        query: query.clone(),
    }
}

/// A rule as it runs from one point of the log on.
#[derive(sqlx::FromRow)]
pub struct Revision {
    pub id: i64,
    pub rule: i64,
    pub name: String,
    pub version: i64,
    pub paused: bool,
    pub resets: bool,
    pub exact: String,
    pub terms: Json<Vec<Relaxed>>,
    pub watches: Json<Vec<Watched>>,
    pub known: Json<Known>,
    pub starts_after: i64,
    pub starts_at: DateTime<Utc>,
}

named!(
    StoredRule,
    "rule",
    "SELECT r.*, p.firings, p.late, p.errors, p.dropped, p.partial_matches, p.waiting_events, p.learning_keys, p.remembered_keys, p.waits_for,
            watchword.step_counts(p) AS counts, coalesce(p.problem, p.capture_problem) AS problem,
            (SELECT coalesce(jsonb_agg(f.feed), '[]') FROM watchword.feeds f WHERE f.shard = r.shard) AS feeds,
            (SELECT count(*) FROM watchword.firings f
             WHERE f.rule = r.name AND f.withheld = 'gap' AND f.replayed_at IS NULL AND f.dismissed_at IS NULL) AS in_gaps,
            s.marks_by_time, s.unreachable
     FROM watchword.rules r JOIN watchword.rule_progress p ON p.rule = r.id
     JOIN watchword.shards s ON s.id = r.shard",
    "r.name"
);

/// Creates or replaces a rule, and gives its id. A new one sees the log after `mark`.
pub async fn put(
    tx: &mut PgConnection,
    name: &str,
    (shard, version, mark): (i32, i64, i64),
    definition: &Definition,
) -> sqlx::Result<i64> {
    let sql =
        "WITH put AS (
             INSERT INTO watchword.rules (name, shard, version, source, exact, shape, terms, warnings, steps, watches, known, is_alert)
             VALUES ($1, $2, $3, $5, $6, $7, $8, $9, $10, $11, $12, $13)
             ON CONFLICT (name) DO UPDATE
             SET (shard, version, source, exact, shape, terms, warnings, steps, watches, known, is_alert, updated_at)
               = ($2, $3, $5, $6, $7, $8, $9, $10, $11, $12, $13, now())
             RETURNING id),
         progress AS (
             INSERT INTO watchword.rule_progress (rule, born_after) SELECT id, $4 FROM put
             ON CONFLICT DO NOTHING)
         SELECT id FROM put";
    let Definition { source, exact, shape, terms, warnings, steps, watches, known, is_alert } =
        definition;
    query_scalar!(
        sql, name, shard, version, mark, source, exact, shape, terms, warnings, steps, watches,
        known, is_alert
    )
    .fetch_one(tx)
    .await
}

pub async fn set_paused(tx: &mut PgConnection, id: i64, paused: bool) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.rules SET paused = $2, paused_at = now(), updated_at = now() WHERE id = $1";
    query!(sql, id, paused).execute(tx).await.map(drop)
}

/// Has the rule, as it now stands, take over after `mark`.
pub async fn add_revision(
    tx: &mut PgConnection,
    id: i64,
    mark: i64,
    resets: bool,
) -> sqlx::Result<()> {
    let sql =
        "INSERT INTO watchword.rule_revisions (rule, version, paused, resets, exact, terms, watches, known, starts_after)
         SELECT id, version, paused, $3, exact, terms, watches, known, $2 FROM watchword.rules WHERE id = $1";
    query!(sql, id, mark, resets).execute(tx).await.map(drop)
}

pub async fn delete(tx: &mut PgConnection, id: i64) -> sqlx::Result<()> {
    let sql = "WITH gone AS (DELETE FROM watchword.rules WHERE id = $1 RETURNING shard)
               UPDATE watchword.shards SET deletions = deletions + 1 WHERE id = (SELECT shard FROM gone)";
    query!(sql, id).execute(&mut *tx).await?;
    super::shelf::clear(tx, id).await
}

/// A shard's revisions after the one numbered `after`, in order.
pub async fn revisions(
    db: impl PgExecutor<'_>,
    shard: i32,
    after: i64,
) -> sqlx::Result<Vec<Revision>> {
    let sql = match after {
        0 => {
            "SELECT v.*, r.name FROM watchword.rule_revisions v JOIN watchword.rules r ON r.id = v.rule
             WHERE r.shard = $1 AND v.id > $2 ORDER BY v.id"
        }
        // Few are new, whatever the statistics of the moment say.
        _ => {
            "SELECT v.*, r.name FROM watchword.rule_revisions v,
                 LATERAL (SELECT name, shard FROM watchword.rules WHERE id = v.rule OFFSET 0) r
             WHERE r.shard = $1 AND v.id > $2 ORDER BY v.id"
        }
    };
    query_as!(sql, shard, after).fetch_all(db).await
}

pub async fn shard_of(tx: &mut PgConnection, id: i64) -> sqlx::Result<i32> {
    query_scalar!("SELECT shard FROM watchword.rules WHERE id = $1", id).fetch_one(tx).await
}

/// A rule that leaves a shard in any other way is moved by that shard, or ends its lease.
pub async fn deleted_from(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Option<i64>> {
    let sql = "SELECT deletions FROM watchword.shards WHERE id = $1";
    query_scalar!(sql, shard).fetch_optional(db).await
}

pub async fn ids_in(db: impl PgExecutor<'_>, shard: i32) -> sqlx::Result<Vec<i64>> {
    query_scalar!("SELECT id FROM watchword.rules WHERE shard = $1", shard).fetch_all(db).await
}

/// All that any rule needs captured by triggers in one source.
pub async fn watches(db: impl PgExecutor<'_>, source: &str) -> sqlx::Result<Vec<Json<Watched>>> {
    let sql = "SELECT DISTINCT w FROM watchword.rules, jsonb_array_elements(watches) w
               WHERE w->>'source' = $1 AND NOT w ? 'is_polled'";
    query_scalar!(sql, source).fetch_all(db).await
}

/// The source, schema and name of every table that a rule watches or polls.
pub async fn tables(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<(String, String, String)>> {
    let sql = "SELECT DISTINCT w->>'source', w->>'schema', w->>'table' FROM watchword.rules, jsonb_array_elements(watches) w
               WHERE NOT w ? 'is_query'";
    sqlx::query_as(sql).fetch_all(db).await
}

/// What a rule, or one of its revisions, was checked against.
#[derive(Clone, sqlx::FromRow)]
pub struct KnownBy {
    pub shard: i32,
    pub of_rule: i64,
    rule: Option<i64>,
    revision: Option<i64>,
    pub known: Json<Known>,
}

/// Those of all rules that watch a table of one source, or did in a revision that is still kept.
pub async fn all_known(tx: &mut PgConnection, source: &str) -> sqlx::Result<Vec<KnownBy>> {
    let sql = "SELECT * FROM (
                   SELECT shard, id AS of_rule, id AS rule, NULL::int8 AS revision, known, watches FROM watchword.rules UNION ALL
                   SELECT shard, r.id, NULL, v.id, v.known, v.watches
                   FROM watchword.rule_revisions v JOIN watchword.rules r ON r.id = v.rule) every
               WHERE watches @> jsonb_build_array(jsonb_build_object('source', $1::text))";
    query_as!(sql, source).fetch_all(tx).await
}

/// The caller has its shard load the rule again.
pub async fn set_known(tx: &mut PgConnection, by: &KnownBy) -> sqlx::Result<()> {
    let sql = "WITH rule AS (UPDATE watchword.rules SET known = $3 WHERE id = $1)
               UPDATE watchword.rule_revisions SET known = $3 WHERE id = $2";
    query!(sql, by.rule, by.revision, &by.known).execute(tx).await.map(drop)
}

/// All that the rules of these names watch.
pub async fn watches_of(db: impl PgExecutor<'_>, names: &[String]) -> sqlx::Result<Vec<Watched>> {
    let sql = "SELECT DISTINCT w FROM watchword.rules, jsonb_array_elements(watches) w WHERE name = ANY ($1)";
    let rows: Vec<Json<Watched>> = query_scalar!(sql, names).fetch_all(db).await?;
    Ok(rows.into_iter().map(|watched| watched.0).collect())
}

/// The rules that watch one table of a source, or any.
pub async fn watching(
    db: impl PgExecutor<'_>,
    source: &str,
    table: Option<(&str, &str)>,
) -> sqlx::Result<Vec<i64>> {
    let (schema, table) = table.unzip();
    let sql = "SELECT id FROM watchword.rules WHERE watches @> jsonb_build_array(jsonb_strip_nulls(
                   jsonb_build_object('source', $1::text, 'schema', $2::text, 'table', $3::text)))";
    query_scalar!(sql, source, schema, table).fetch_all(db).await
}

/// The name of one of the rules that watch a table.
pub async fn first_watching(
    tx: &mut PgConnection,
    source: &str,
    table: (&str, &str),
) -> sqlx::Result<Option<String>> {
    let ids = watching(&mut *tx, source, Some(table)).await?;
    let sql = "SELECT min(name) FROM watchword.rules WHERE id = ANY ($1)";
    query_scalar!(sql, ids).fetch_one(tx).await
}

/// Drops a rule's state and revisions, for a new shard in which it sees all after `mark`.
pub async fn restart(tx: &mut PgConnection, id: i64, mark: i64) -> sqlx::Result<()> {
    let sql = "WITH state AS (DELETE FROM watchword.rule_state WHERE rule = $1),
                    revisions AS (DELETE FROM watchword.rule_revisions WHERE rule = $1)
               UPDATE watchword.rule_progress SET born_after = $2, revision = 0, partial_matches = 0,
                   waiting_events = 0, learning_keys = 0, remembered_keys = 0, steps = '[]', tally = NULL,
                   problem = NULL, capture_problem = NULL
               WHERE rule = $1";
    query!(sql, id, mark).execute(&mut *tx).await?;
    super::shelf::clear(tx, id).await
}
