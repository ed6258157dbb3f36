//! Reading a source whose positions are stored in another database.

use tokio_postgres::types::Json;
use watchword_engine::Time;

use super::{Cursor, Database, Error};

const SECURE: &str = "INSERT INTO watchword.capture_readers
    SELECT $1, $2, $3 FROM set_config('synchronous_commit', 'on', true)
    WHERE $4::int8 IS NULL OR $4 IN (SELECT id FROM watchword.capture_run)
    ON CONFLICT (name) DO UPDATE SET reads = excluded.reads, cursor = excluded.cursor RETURNING 1";

const RECALL: &str = "SELECT c.epoch, r.reads, r.cursor
    FROM watchword.capture c LEFT JOIN watchword.capture_readers r ON r.name = $1";

const CLAIMANT: &str = "SELECT (SELECT owner FROM watchword.capture_claim),
    to_regclass('watchword.migrations') IS NOT NULL";

/// Who looks after a database's triggers and log. Two would undo each other's work.
#[derive(PartialEq)]
pub enum Claimant {
    Nobody,
    /// The Watchword whose home it is.
    Resident,
    Other(String),
}

impl Database {
    /// The database's clock.
    pub async fn clock(&self) -> Result<Time, Error> {
        let row = self.query_one("SELECT clock_timestamp()", &[]).await?;
        Ok(row.get::<_, chrono::DateTime<chrono::Utc>>(0).timestamp_micros())
    }

    /// Makes sure that no crash hands out the cursor's transaction ids again, by committing a copy
    /// of it. `reads` counts the reader's copies.
    pub async fn secure(&self, reader: &str, reads: i64, cursor: &Cursor) -> Result<(), Error> {
        match self.query(SECURE, &[&reader, &reads, &Json(cursor), &cursor.run]).await?.len() {
            0 => Err(Error::Connection("the database has crashed or failed over".into())),
            _ => Ok(()),
        }
    }

    /// Where to go on instead, if the source has lost the commit that secured `cursor`.
    pub async fn recall(
        &self,
        reader: &str,
        reads: i64,
        cursor: &Cursor,
    ) -> Result<Option<Cursor>, Error> {
        let row = self.query_one(RECALL, &[&reader]).await?;
        // A restored log is drained under the old cursor.
        if row.get::<_, i32>(0) > cursor.epoch || row.get::<_, Option<i64>>(1) >= Some(reads) {
            return Ok(None);
        }
        match row.try_get(2).map_err(|error| Error::unreadable("a position", error))? {
            Some(Json(copy)) => Ok(Some(copy)),
            None => self.cursor_now().await.map(Some),
        }
    }

    /// Forgets every reader but these.
    pub async fn keep_readers(&self, names: &[String]) -> Result<(), Error> {
        let sql = "DELETE FROM watchword.capture_readers WHERE name <> ALL ($1)";
        self.query(sql, &[&names]).await.map(drop)
    }

    pub async fn claimant(&self) -> Result<Claimant, Error> {
        let row = self.query_one(CLAIMANT, &[]).await?;
        Ok(match (row.get(0), row.get(1)) {
            (Some(owner), _) => Claimant::Other(owner),
            (None, true) => Claimant::Resident,
            (None, false) => Claimant::Nobody,
        })
    }

    /// Claims the database, unless someone has. Gives who then holds it.
    pub async fn claim(&self, owner: &str) -> Result<Claimant, Error> {
        if self.claimant().await? == Claimant::Nobody {
            let sql =
                "INSERT INTO watchword.capture_claim (owner) VALUES ($1) ON CONFLICT DO NOTHING";
            self.query(sql, &[&owner]).await?;
        }
        self.claimant().await
    }

    pub async fn release(&self, owner: &str) -> Result<(), Error> {
        let sql = "DELETE FROM watchword.capture_claim WHERE owner = $1";
        self.query(sql, &[&owner]).await.map(drop)
    }
}
