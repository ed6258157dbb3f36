//! Reading a source whose positions are stored in another database.

use serde::{Deserialize, Serialize};
use tokio_postgres::Row;
use tokio_postgres::types::Json;
use watchword_engine::Time;

use super::{Cursor, Database, Edits, Error};
use crate::postgres::Params;

/// A copy never goes back, whenever a reader that has been replaced gets here.
const COPY: &str = "INSERT INTO watchword.capture_readers AS r
    SELECT $1, $2::jsonb FROM set_config('synchronous_commit', 'on', true)
    WHERE $3::int8 IS NULL OR $3 IN (SELECT id FROM watchword.capture_run)
    ON CONFLICT (name) DO UPDATE SET cursor = CASE
        WHEN (r.cursor->'epoch', r.cursor#>'{done,xmax}') > ($2->'epoch', $2#>'{done,xmax}')
        THEN r.cursor ELSE $2 END
    RETURNING 1";

/// The epoch, the run, and the furthest of a reader's copies.
const RECALL: &str = "SELECT epoch, (SELECT id FROM watchword.capture_run),
        (SELECT cursor FROM watchword.capture_readers WHERE name = ANY ($1)
            ORDER BY cursor->'epoch' DESC, cursor#>'{done,xmax}' DESC, array_position($1, name) DESC
            LIMIT 1)
    FROM watchword.capture";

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

/// A reader's id, and after a space each branch that it has entered. One begins with each run of
/// the database, and each time that the reader goes back. Every branch has its own copy of the
/// cursor, so nothing that is read in a later one can hide that the end of an earlier one is lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reader(String);

impl Reader {
    pub fn new(id: String) -> Reader {
        Reader(id)
    }

    fn id(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(id, _)| id)
    }

    fn branches(&self) -> impl Iterator<Item = &str> {
        self.0.split(' ').skip(1)
    }

    fn entering(&self, branch: i64) -> Reader {
        match self.branches().any(|entered| entered.parse() == Ok(branch)) {
            true => self.clone(),
            false => Reader(format!("{} {branch}", self.0)),
        }
    }

    /// The names of its copies, the latest last.
    fn copies(&self) -> Vec<String> {
        let later = self.branches().map(|branch| format!("{} {branch}", self.id()));
        std::iter::once(self.id().into()).chain(later).collect()
    }
}

impl Database {
    /// The database's clock.
    pub async fn clock(&self) -> Result<Time, Error> {
        let row = self.query_one("SELECT clock_timestamp()", &[]).await?;
        Ok(row.get::<_, chrono::DateTime<chrono::Utc>>(0).timestamp_micros())
    }

    /// Makes sure that no crash hands out the cursor's transaction ids again, by committing a copy
    /// of it. The cursor must be at the end of a batch.
    pub async fn secure(&self, reader: &mut Reader, cursor: &Cursor) -> Result<(), Error> {
        let next = cursor.run.map_or_else(|| reader.clone(), |run| reader.entering(run));
        self.copy(&next, cursor).await?;
        *reader = next;
        Ok(())
    }

    async fn copy(&self, reader: &Reader, cursor: &Cursor) -> Result<(), Error> {
        let params: Params = &[&reader.copies().pop(), &Json(cursor), &cursor.run];
        self.query(COPY, params).await?.pop().map(drop).ok_or_else(crashed)
    }

    /// Gives whether the source may have lost commits that `cursor` has seen, and if so moves it back.
    /// A copy is committed after all that it has seen, so one that reaches as far shows that none is
    /// lost. That holds for the present run, to which the cursor is tied.
    pub async fn recall(&self, reader: &mut Reader, cursor: &mut Cursor) -> Result<bool, Error> {
        let row = self.query_one(RECALL, &[&reader.copies()]).await?;
        let run = Some(row.get::<_, Option<i64>>(1).ok_or_else(crashed)?);
        let copy = furthest_copy(&row)?;
        // A restored log is drained under the old cursor.
        if row.get::<_, i32>(0) > cursor.epoch
            || copy.as_ref().is_some_and(|copy| copy.reach() >= cursor.reach())
        {
            cursor.run = run;
            return Ok(false);
        }
        let latest = match copy {
            Some(copy) => copy,
            None => self.cursor_now().await?,
        };
        // To go forward would skip what is unread.
        let start = Cursor { part: None, ..cursor.clone() };
        let back = Cursor { run, ..std::cmp::min_by_key(latest, start, Cursor::reach) };
        let next = reader.entering(rand::random());
        self.copy(&next, &back).await?;
        (*reader, *cursor) = (next, back.secured());
        Ok(true)
    }

    /// Where the reader would go back to, if the source has lost what it read after that.
    pub async fn fallback(&self, reader: &Reader) -> Result<Option<Cursor>, Error> {
        furthest_copy(&self.query_one(RECALL, &[&reader.copies()]).await?)
    }

    /// Forgets every reader but these, unless there have been more edits.
    pub async fn keep_readers(&self, readers: &[Reader], edits: Edits) -> Result<(), Error> {
        let sql = "DELETE FROM watchword.capture_readers
            WHERE split_part(name, ' ', 1) <> ALL ($1) AND watchword.capture_is_unedited($2)";
        let ids = Vec::from_iter(readers.iter().map(Reader::id));
        self.query(sql, &[&ids, &edits.0]).await.map(drop)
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

fn furthest_copy(recalled: &Row) -> Result<Option<Cursor>, Error> {
    let copy: Option<Json<Cursor>> =
        recalled.try_get(2).map_err(|error| Error::unreadable("a position", error))?;
    Ok(copy.map(|Json(copy)| copy))
}

fn crashed() -> Error {
    Error::Connection("the database has crashed or failed over".into())
}
