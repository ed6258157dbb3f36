//! What each rule needs of a big statement's rows. The triggers read this table themselves, so at
//! home a filter changes in the same commit as its rule.

use serde::Serialize;
use sqlx::PgConnection;
use sqlx::types::Json;
use watchword_engine::row::Column;

/// In place of a rule's id, for an edit that is under way.
pub const EDIT: i64 = 0;

/// One rule's need of one kind of change to a table.
#[derive(Clone, Debug, Serialize)]
pub struct Need {
    pub schema_name: String,
    pub table_name: String,
    /// As the log spells it.
    pub op: char,
    /// None if every row is needed.
    pub test: Option<String>,
    pub columns: Vec<Column>,
}

/// Ends the keeping of all rows for edits. The caller has the lock that those take.
pub async fn release(tx: &mut PgConnection) -> sqlx::Result<()> {
    delete(tx, EDIT).await
}

pub async fn delete(tx: &mut PgConnection, rule: i64) -> sqlx::Result<()> {
    let sql = "DELETE FROM watchword.capture_filters WHERE rule = $1";
    query!(sql, rule).execute(tx).await.map(drop)
}

pub async fn replace(tx: &mut PgConnection, rule: i64, needs: &[Need]) -> sqlx::Result<()> {
    delete(tx, rule).await?;
    let sql =
        "INSERT INTO watchword.capture_filters (watched, op, rule, test, columns)
         SELECT w.id, n.op, $2, n.test, n.columns
         FROM jsonb_to_recordset($1) AS n (schema_name text, table_name text, op \"char\", test text, columns jsonb)
         JOIN watchword.watched w USING (schema_name, table_name)";
    query!(sql, Json(needs), rule).execute(tx).await.map(drop)
}
