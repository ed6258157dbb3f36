//! What the compiler asks of a database besides its tables and the types of queries.

use tokio_postgres::Row;
use tokio_postgres::types::Json;
use watchword_engine::compile::{SourceFacts, TableWarning};

use super::{Database, Error};

impl Database {
    /// Its zone, and which of `words` are views, functions, or columns that hold times. With no words,
    /// it gives the warnings for its watched tables.
    pub async fn facts(&self, words: &[String]) -> Result<SourceFacts, Error> {
        let warnings = if words.is_empty() { self.warnings().await? } else { Vec::new() };
        let lease = self.0.quick.get().await?;
        let row = lease.query_one(include_str!("sql/zone.sql"), &[&words]).await?;
        let (names, types): (Vec<String>, Vec<String>) = (row.get(1), row.get(2));
        let columns = names.into_iter().zip(types).collect();
        let mut facts =
            SourceFacts { database: row.get(0), columns, warnings, ..SourceFacts::default() };
        if !words.is_empty() {
            let rows = lease.query(include_str!("sql/definitions.sql"), &[&words]).await?;
            facts.definitions = rows.iter().map(|row| row.get::<_, Json<_>>(0).0).collect();
        }
        Ok(facts)
    }

    pub async fn warnings(&self) -> Result<Vec<TableWarning>, Error> {
        if !self.0.installs {
            return Ok(Vec::new());
        }
        let lease = self.0.quick.get().await?;
        let rows = lease.query(include_str!("sql/replicated.sql"), &[]).await?;
        Ok(rows.iter().map(warning).collect())
    }
}

fn warning(row: &Row) -> TableWarning {
    let [schema, table, code, message, hint] = [0, 1, 2, 3, 4].map(|column| row.get(column));
    TableWarning { schema, table, code, message, hint }
}
