//! Keeps upkeep from undoing an edit that it does not know of.
//!
//! Upkeep works from the rules that it read under a lock at home. A process that freezes loses that
//! lock and may then go on. So each edit is counted here first, and upkeep writes only while the
//! count is the one that it read before the rules.

use super::{Database, Error};
use crate::postgres::Lease;

/// It waits for a write of upkeep that is under way.
const COUNT: &str = "SELECT nextval('watchword.capture_edits')
    FROM pg_advisory_xact_lock('watchword.capture_edits'::regclass::integer, 0)";

/// How many edits had begun at a database.
#[derive(Clone, Copy)]
pub struct Edits(pub(super) i64);

impl Database {
    /// Counts an edit, before it looks at what is installed or changes it.
    pub async fn count_edit(&self) -> Result<Edits, Error> {
        Ok(Edits(self.query_one(COUNT, &[]).await?.get(0)))
    }

    /// Call it under the lock that keeps edits waiting, and then read the rules in that lock's
    /// transaction, which shows that it was still held.
    pub async fn edits(&self) -> Result<Edits, Error> {
        let sql = "SELECT coalesce(pg_sequence_last_value('watchword.capture_edits'), 0)";
        Ok(Edits(self.query_one(sql, &[]).await?.get(0)))
    }
}

impl Edits {
    /// Fails if there have been more, and else keeps the next waiting until the transaction ends.
    pub(super) async fn hold(self, lease: &Lease) -> Result<(), Error> {
        match lease.query_one("SELECT watchword.capture_is_unedited($1)", &[&self.0]).await?.get(0)
        {
            true => Ok(()),
            false => Err(Error::Connection("the rules were edited meanwhile".into())),
        }
    }
}
