//! What a watched name stands for. A table can gain and lose rows by DDL, which no trigger sees.

use super::{Database, Error, TableName};

/// It reads only catalogs, so it waits for no table's lock.
const LINEAGE: &str = "SELECT concat_ws(' ', root.oid, below.sum, (
            SELECT extract(epoch FROM max(g.ended_at)) FROM watchword.capture_gaps g
            WHERE g.table_name IS NULL OR (g.schema_name, g.table_name) = (t.schema_name, t.table_name)), (
            SELECT sum(hashtextextended(a.attnum || ' ' || a.xmin, 0)) FROM pg_attribute a WHERE a.attrelid = root.oid AND a.attnum > 0),
            (SELECT max(r.xmin::text) FROM watchword.capture_run r WHERE below.is_unlogged)),
        below.sum IS NOT NULL, coalesce(root.oid = w.relations[1], false)
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t (schema_name, table_name, place)
    LEFT JOIN watchword.watched w USING (schema_name, table_name)
    LEFT JOIN LATERAL (
        SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = t.table_name::name AND n.nspname = t.schema_name::name) root ON true
    CROSS JOIN LATERAL (
        WITH RECURSIVE member (oid, joined) AS (
            SELECT root.oid, NULL::text
            UNION SELECT i.inhrelid, i.xmin::text FROM pg_inherits i JOIN member ON i.inhparent = member.oid)
        SELECT sum(hashtextextended(oid || ' ' || joined, 0)), bool_or(c.relpersistence = 'u') AS is_unlogged
        FROM member LEFT JOIN pg_class c USING (oid)) below
    ORDER BY place";

#[derive(Clone, PartialEq)]
pub struct Lineage {
    /// It changes when the name comes to mean another table, when a partition or a child comes or
    /// goes, when a column is altered, when a crash empties an unlogged table, and when a gap in capture ends.
    pub digest: String,
    pub has_children: bool,
    /// Whether the name means the table that our triggers were put on.
    pub is_captured: bool,
}

impl Database {
    /// Of each table, in order.
    pub async fn lineages(&self, tables: &[TableName]) -> Result<Vec<Lineage>, Error> {
        let (schemas, names) = TableName::unzip(tables);
        let rows = self.query(LINEAGE, &[&schemas, &names]).await?;
        let lineages = rows.iter().map(|row| Lineage {
            digest: row.get(0),
            has_children: row.get(1),
            is_captured: row.get(2),
        });
        Ok(lineages.collect())
    }
}
