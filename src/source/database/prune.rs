//! Keeps the log small by turning a ring of partitions and truncating those that have been read.

use super::{Cursor, Database, Edits, Error};

const SLOTS: i32 = 3;

const PRUNE: &str = "SELECT watchword.log_prune($1, $2, $3::text[]::pg_snapshot[])
    WHERE watchword.capture_is_unedited($4)";

/// Moves writers on to an empty slot, if there is one and theirs has been used.
const ROTATE: &str = "SELECT setval('watchword.log_slot', next.slot) FROM (
        SELECT (now + step) % $1::integer AS slot
        FROM pg_sequence_last_value('watchword.log_slot') now, generate_series(1, $1 - 1) step
        WHERE pg_relation_size('watchword.log_' || now) > 0
            AND pg_relation_size('watchword.log_' || (now + step) % $1) = 0
        ORDER BY step LIMIT 1
    ) next";

impl Database {
    /// Empties the retired partitions that all `cursors` have read, then retires the current one.
    /// A row goes on the second call after it was read, at the earliest.
    ///
    /// `cursors` must be the stored cursors of every reader after these `edits`. So they are loaded
    /// under a lock that is also held from [`Database::cursor_now`] until its result is stored.
    pub async fn prune(&self, cursors: &[Cursor], edits: Edits) -> Result<(), Error> {
        let (epochs, snapshots) = Cursor::unzip(cursors);
        let lease = self.0.quick.get().await?;
        for slot in 0..SLOTS {
            lease.query(PRUNE, &[&slot, &epochs, &snapshots, &edits.0]).await?;
        }
        lease.query(ROTATE, &[&SLOTS]).await?;
        Ok(())
    }
}
