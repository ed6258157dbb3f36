//! Statements that only look around: the database's tables, and firings over time.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use sqlx::PgExecutor;

/// An index on `fired_at` would slow every append, so a count reads only so many of the newest.
const MOST_COUNTED: i64 = 250_000;

#[derive(sqlx::FromRow)]
pub struct ListedTable {
    /// Unique, and in the order of the list.
    pub cursor: String,
    pub schema: String,
    pub name: String,
    pub columns: Vec<String>,
    pub types: Vec<String>,
}

/// The full names of the tables that a TAH or a concept is of.
pub async fn tables_with_terms(db: impl PgExecutor<'_>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT of_table FROM watchword.tahs JOIN watchword.tah_versions USING (name, version) WHERE of_table IS NOT NULL
               UNION SELECT of_table FROM watchword.concepts";
    sqlx::query_scalar(sql).fetch_all(db).await
}

/// The application's tables that follow the cursor `after`, or `only` those of these schemas and names.
pub async fn tables(
    db: impl PgExecutor<'_>,
    only: Option<(Vec<String>, Vec<String>)>,
    after: Option<&str>,
    limit: i64,
) -> sqlx::Result<Vec<ListedTable>> {
    let sql = "SELECT t.cursor, t.schema, t.name,
                      coalesce(c.columns, '{}') AS columns, coalesce(c.types, '{}') AS types
               FROM (
                   SELECT * FROM (
                       SELECT r.oid, n.nspname::text AS schema, r.relname::text AS name,
                              format('%I.%I', n.nspname, r.relname) COLLATE \"C\" AS cursor
                       FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
                       WHERE r.relkind IN ('r', 'p') AND NOT r.relispartition
                         AND n.nspname NOT IN ('watchword', 'information_schema')
                         AND NOT starts_with(n.nspname, 'pg_')
                         AND has_table_privilege(r.oid, 'SELECT, TRIGGER')) every
                   WHERE ($1::text IS NULL OR cursor > $1)
                     AND ($3::text[] IS NULL OR (schema, name) IN (SELECT * FROM unnest($3, $4::text[])))
                   ORDER BY cursor LIMIT $2) t,
               LATERAL (
                   SELECT array_agg(attname::text ORDER BY attnum) AS columns,
                          array_agg(format_type(atttypid, atttypmod) ORDER BY attnum) AS types
                   FROM pg_catalog.pg_attribute
                   WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped) c
               ORDER BY t.cursor";
    let (schemas, names) = only.unzip();
    query_as!(sql, after, limit, schemas, names).fetch_all(db).await
}

/// How many firings each bucket of `step` seconds holds, numbered from `since`, and whether those
/// are all that there are.
pub async fn firing_counts(
    db: impl PgExecutor<'_>,
    rule: Option<&str>,
    since: DateTime<Utc>,
    step: i64,
) -> sqlx::Result<(HashMap<i64, i64>, bool)> {
    let sql = "SELECT CASE WHEN fired_at < $2 THEN -1
                           ELSE floor(date_part('epoch', fired_at - $2) / $3)::int8 END, count(*)
               FROM (SELECT fired_at FROM watchword.firings WHERE $1::text IS NULL OR rule = $1
                     ORDER BY seq DESC LIMIT $4) newest
               GROUP BY 1";
    let counts: Vec<(i64, i64)> =
        query_as!(sql, rule, since, step, MOST_COUNTED).fetch_all(db).await?;
    let counts = HashMap::from_iter(counts);
    let complete = counts.contains_key(&-1) || counts.values().sum::<i64>() < MOST_COUNTED;
    Ok((counts, complete))
}
