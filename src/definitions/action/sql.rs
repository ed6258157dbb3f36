//! An SQL action's settings, and what is asked of its statement when it is registered.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::{Connection, PgConnection};
use utoipa::ToSchema;
use watchword_engine::sources::HOME;

use super::statement::Statement;
use crate::source::database::row_security::{DENIED, HIDDEN_ROWS, STRICTLY};

/// Statements that have a plan.
const PLANNED: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "SELECT", "WITH", "VALUES"];
/// The others that PostgreSQL checks without running them, and that cannot end our transaction.
const UTILITIES: &[&str] = &["CALL", "NOTIFY"];

/// One statement, with the call's arguments as `$1`, `$2` and so on.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    pub sql: String,
    /// The database to run it in. In any but `default`, it may run more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    /// The types that PostgreSQL gives the parameters.
    #[serde(default)]
    #[schema(read_only)]
    pub(super) parameters: Vec<String>,
    /// What the statement changes itself. What its functions and triggers change is not seen.
    #[serde(default)]
    #[schema(read_only)]
    pub writes: Vec<Write>,
}

/// A change that a statement makes.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Write {
    pub schema: String,
    pub table: String,
    /// `insert`, `update` or `delete`.
    pub op: String,
}

/// The tables whose rows a policy may have hidden from a statement, in words. A second run
/// [`STRICTLY`] tells whether it did.
pub struct Suspects(String);

impl Suspects {
    /// For the statement that the transaction has just run or prepared.
    pub async fn of(
        conn: &mut PgConnection,
        sql: &str,
        writes: &[Write],
    ) -> sqlx::Result<Option<Self>> {
        // These sessions keep no plans, and that of the real question takes milliseconds.
        let is_any = sqlx::query_scalar::<_, bool>(
            "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relrowsecurity)",
        );
        if !is_any.fetch_one(&mut *conn).await? {
            return Ok(None);
        }
        let query = sqlx::query_scalar(HIDDEN_ROWS).bind(sql).bind(json!(writes).to_string());
        Ok(query.fetch_optional(conn).await?.map(Self))
    }

    /// Takes the place of PostgreSQL's refusal in that run.
    pub fn explain(&self, error: sqlx::Error) -> sqlx::Error {
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            Some(DENIED) => sqlx::Error::Configuration(self.0.clone().into()),
            _ => error,
        }
    }
}

impl Sql {
    /// Its source, unless that is the home database.
    pub fn elsewhere(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| *source != HOME)
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let allowed = [PLANNED, UTILITIES].concat();
        if !allowed.contains(&first_word(&self.sql).as_str()) {
            return Err(format!(
                "sql: must be one statement that starts with one of {}; put anything else in a procedure, and CALL that",
                allowed.join(", ")
            ));
        }
        match self.sql.contains('\0') {
            true => Err("sql: must hold no NUL character".into()),
            false => Ok(()),
        }
    }

    /// Has PostgreSQL prepare and plan the statement, and notes its parameters and what it writes.
    /// Nothing is run, and `tx` is left as it was.
    pub async fn check(&mut self, tx: &mut PgConnection) -> sqlx::Result<()> {
        // What this connection prepared earlier may no longer fit the tables.
        tx.clear_cached_statements().await?;
        let mut trial = tx.begin().await?;
        let settings = format!("{}; SET LOCAL statement_timeout = '10s'", crate::store::USERS_PATH);
        sqlx::raw_sql(sqlx::AssertSqlSafe(settings)).execute(&mut *trial).await?;
        let statement = Statement::prepare(&mut trial, &self.sql).await?;
        if PLANNED.contains(&first_word(&self.sql).as_str()) {
            let mut planning = trial.begin().await?;
            let plan = statement.explain(&mut planning).await;
            if plan.is_ok() {
                planning.commit().await?
            } else {
                planning.rollback().await?
            }
            match plan {
                Ok(plan) => find_writes(&plan[0]["Plan"], &mut self.writes),
                // Any other refusal may be due to the nulls that stood in for the arguments.
                Err(sqlx::Error::Database(error)) if error.code().as_deref() != Some(DENIED) => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(suspects) = Suspects::of(&mut trial, &self.sql, &self.writes).await? {
            trial.clear_cached_statements().await?;
            sqlx::raw_sql(STRICTLY).execute(&mut *trial).await?;
            let again = Statement::prepare(&mut trial, &self.sql).await;
            again.map_err(|error| suspects.explain(error))?;
        }
        self.parameters = statement.type_names;
        trial.rollback().await
    }
}

fn find_writes(node: &Value, writes: &mut Vec<Write>) {
    let ops: &[&str] = match node["Operation"].as_str() {
        Some("Insert") if node["Conflict Resolution"] == "UPDATE" => &["insert", "update"],
        Some("Insert") => &["insert"],
        Some("Update") => &["update"],
        Some("Delete") => &["delete"],
        Some("Merge") => &["insert", "update", "delete"],
        _ => &[],
    };
    if let (Some(schema), Some(table)) = (node["Schema"].as_str(), node["Relation Name"].as_str()) {
        writes.extend(ops.iter().map(|op| Write {
            schema: schema.into(),
            table: table.into(),
            op: (*op).into(),
        }));
    }
    for child in node["Plans"].as_array().into_iter().flatten() {
        find_writes(child, writes);
    }
}

/// The first keyword in capitals, past comments and brackets.
fn first_word(sql: &str) -> String {
    let (mut rest, mut comments) = (sql.as_bytes(), 0);
    loop {
        rest = match rest {
            [b'/', b'*', tail @ ..] => {
                comments += 1;
                tail
            }
            [b'*', b'/', tail @ ..] if comments > 0 => {
                comments -= 1;
                tail
            }
            [first, tail @ ..] if comments > 0 || first.is_ascii_whitespace() || *first == b'(' => {
                tail
            }
            [b'-', b'-', tail @ ..] => {
                &tail[tail.iter().take_while(|byte| !b"\r\n".contains(byte)).count()..]
            }
            _ => break,
        };
    }
    rest.iter()
        .take_while(|byte| byte.is_ascii_alphabetic())
        .map(|byte| char::from(byte.to_ascii_uppercase()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_word_is_found_as_postgresql_finds_it() {
        for (sql, word) in [
            (" (select 1)", "SELECT"),
            ("-- SELECT\rcommit", "COMMIT"),
            ("/* /* é */ SELECT */ COMMIT", "COMMIT"),
            ("/* -- */ DO $$ $$", "DO"),
            ("/* SELECT", ""),
            ("; COMMIT", ""),
        ] {
            assert_eq!(super::first_word(sql), word, "{sql}");
        }
    }
}
