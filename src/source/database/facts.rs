//! What the compiler asks of a database besides its tables and the types of queries.

use watchword_engine::compile::SourceFacts;

use super::{Database, Error};

impl Database {
    /// Its zone, and which of `words` are columns that hold times or functions that read the session.
    pub async fn facts(&self, words: &[String]) -> Result<SourceFacts, Error> {
        let lease = self.0.quick.get().await?;
        let row = lease.query_one(include_str!("sql/zone.sql"), &[&words]).await?;
        let (names, types): (Vec<String>, Vec<String>) = (row.get(1), row.get(2));
        let columns = names.into_iter().zip(types).collect();
        let functions = lease.query(include_str!("sql/session_functions.sql"), &[&words]).await?;
        let session_functions = functions.iter().map(|row| row.get(0)).collect();
        Ok(SourceFacts { given: None, database: row.get(0), columns, session_functions })
    }
}
