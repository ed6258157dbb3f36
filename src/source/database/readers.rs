//! Reading a source whose positions are stored in another database.

use tokio_postgres::types::Json;
use watchword_engine::Time;

use super::{Cursor, Database, Edits, Error};

/// A copy never goes back, whenever a reader that has been replaced gets here.
const SECURE: &str = "INSERT INTO watchword.capture_readers AS r
    SELECT $1, $2::jsonb FROM set_config('synchronous_commit', 'on', true)
    WHERE $3::int8 IS NULL OR $3 IN (SELECT id FROM watchword.capture_run)
    ON CONFLICT (name) DO UPDATE SET cursor = CASE
        WHEN (r.cursor->'epoch', r.cursor#>'{done,xmax}') > ($2->'epoch', $2#>'{done,xmax}')
        THEN r.cursor ELSE $2 END
    RETURNING 1";

const RECALL: &str = "SELECT c.epoch, r.cursor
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
    /// of it. The cursor must be at the end of a batch.
    pub async fn secure(&self, reader: &str, cursor: &Cursor) -> Result<(), Error> {
        match self.query(SECURE, &[&reader, &Json(cursor), &cursor.run]).await?.len() {
            0 => Err(Error::Connection("the database has crashed or failed over".into())),
            _ => Ok(()),
        }
    }

    /// Where to go on instead, if the source may have lost commits that `cursor` has seen. A copy is
    /// committed after all that it has seen, so one that reaches as far shows that none is lost.
    pub async fn recall(&self, reader: &str, cursor: &Cursor) -> Result<Option<Cursor>, Error> {
        let row = self.query_one(RECALL, &[&reader]).await?;
        // A restored log is drained under the old cursor.
        if row.get::<_, i32>(0) > cursor.epoch {
            return Ok(None);
        }
        let copy = row.try_get(1).map_err(|error| Error::unreadable("a position", error))?;
        let latest = match copy {
            Some(Json::<Cursor>(copy)) if copy.reach() >= cursor.reach() => return Ok(None),
            Some(Json(copy)) => copy,
            None => self.cursor_now().await?,
        };
        // To go forward would skip what is unread.
        let start = Cursor { part: None, ..cursor.clone() };
        Ok(Some(std::cmp::min_by_key(latest, start, Cursor::reach)))
    }

    /// Forgets every reader but these, unless there have been more edits.
    pub async fn keep_readers(&self, names: &[String], edits: Edits) -> Result<(), Error> {
        let sql = "DELETE FROM watchword.capture_readers
            WHERE name <> ALL ($1) AND watchword.capture_is_unedited($2)";
        self.query(sql, &[&names, &edits.0]).await.map(drop)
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
