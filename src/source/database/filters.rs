//! The filters that a database's triggers read, where they cannot change in their rules' commit.

use std::collections::BTreeMap;

use tokio_postgres::types::Json;

use super::{Database, Edits, Error, TableName};
use crate::store::filters::{EDIT, Need};

const HOLD: &str = r#"INSERT INTO watchword.capture_filters (watched, op, rule)
    SELECT DISTINCT w.id, n.op, $2::int8
    FROM jsonb_to_recordset($1) AS n (schema_name text, table_name text, op "char")
    JOIN watchword.watched w USING (schema_name, table_name)
    ON CONFLICT (watched, op, rule) DO UPDATE SET test = NULL"#;

/// A transaction that has left rows out holds its table's lock shared.
const FILTERING: &str = "SELECT w.schema_name, w.table_name
    FROM unnest($1::text[], $2::text[]) t (schema_name, table_name) JOIN watchword.watched w USING (schema_name, table_name)
    WHERE CASE WHEN t.table_name = w.table_name
        THEN NOT pg_try_advisory_xact_lock('watchword.capture_filters'::regclass::integer, w.id) END";

const REPLACE: &str = r#"WITH wanted AS (
        SELECT w.id AS watched, n.op, r.key::int8 AS rule, n.test, n.columns
        FROM jsonb_each($1) r,
            jsonb_to_recordset(r.value) AS n (schema_name text, table_name text, op "char", test text, columns jsonb)
            JOIN watchword.watched w USING (schema_name, table_name)
    ), allowed AS (SELECT WHERE watchword.capture_is_unedited($2)), gone AS (
        DELETE FROM watchword.capture_filters USING allowed
        WHERE (watched, op, rule) NOT IN (SELECT watched, op, rule FROM wanted))
    INSERT INTO watchword.capture_filters
    SELECT wanted.* FROM wanted, allowed EXCEPT TABLE watchword.capture_filters
    ON CONFLICT (watched, op, rule) DO UPDATE SET test = excluded.test, columns = excluded.columns"#;

impl Database {
    /// Has every row kept wherever these needs apply, until the filters are next stored. It comes
    /// before an edit takes its mark, as the edit's own filters show only later.
    pub async fn keep_all_rows(&self, needs: &[Need]) -> Result<(), Error> {
        self.query(HOLD, &[&Json(needs), &EDIT]).await.map(drop)
    }

    /// After [`Database::keep_all_rows`]: fails as busy while a transaction is open that has left out
    /// rows of these tables, since a rule's new text could need them.
    pub async fn check_unfiltered(&self, tables: &[TableName]) -> Result<(), Error> {
        let (schemas, names) = TableName::unzip(tables);
        let Some(row) = self.query(FILTERING, &[&schemas, &names]).await?.pop() else {
            return Ok(());
        };
        let table = TableName { schema: row.get(0), name: row.get(1) };
        Err(Error::Busy(format!(
            "a big statement on {table} has been filtered for the rule as it is, and has yet to \
             commit; try again when it has"
        )))
    }

    /// Makes the filters those of these rules, unless there have been more edits.
    pub async fn set_filters(
        &self,
        rules: &BTreeMap<i64, Vec<Need>>,
        edits: Edits,
    ) -> Result<(), Error> {
        self.query(REPLACE, &[&Json(rules), &edits.0]).await.map(drop)
    }
}
