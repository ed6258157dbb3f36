//! Which time zone a database is in.

use watchword_engine::compile::SourceZone;

use super::{Database, Error};

impl Database {
    /// Its zone, and the columns among `words` that hold times.
    pub async fn zone(&self, words: &[String]) -> Result<SourceZone, Error> {
        let row =
            self.0.quick.get().await?.query_one(include_str!("sql/zone.sql"), &[&words]).await?;
        let (names, types): (Vec<String>, Vec<String>) = (row.get(1), row.get(2));
        let columns = names.into_iter().zip(types).collect();
        Ok(SourceZone { given: None, database: row.get(0), columns })
    }
}
