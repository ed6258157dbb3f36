//! How many connections a process opens to one database, for what, and for how long.
//!
//! Each purpose has a pool of its own, so no kind of work can starve another. Beside the pools there
//! is a doorbell for each database that rules read, and at home one connection for the heartbeat
//! and one for the action agent's claims. `docs/operations.md` gives users the same table.

use std::time::Duration;

use sqlx::postgres::PgPoolOptions;

/// A connection that nobody has asked for in this time is closed.
pub(super) const IDLE: Duration = Duration::from_secs(10);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// What a pool is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// At home: short statements on our tables.
    Store,
    /// At home: the trigger agent's leases and commits.
    Shards,
    /// At home: the SQL of actions.
    Actions,
    /// In another database: the SQL of actions.
    RemoteActions,
    /// Statements that end in milliseconds. Nothing slow may hold one of these.
    Quick,
    /// Batches of the log that are too big for one page.
    Streaming,
    /// The rows that a table holds when a rule starts.
    Scanning,
    /// Polls, backtests, cooperative queries and the generation of TAHs.
    Reading,
    /// The SQL in rules' conditions.
    Computing,
}

impl Purpose {
    /// The most connections.
    pub const fn limit(self) -> usize {
        match self {
            Self::Store | Self::Actions => 16,
            Self::Shards | Self::Streaming | Self::Reading | Self::Computing => 8,
            Self::Quick => 6,
            Self::RemoteActions | Self::Scanning => 4,
        }
    }

    /// How many stay open however idle. One does, as its lock shows `uninstall` that we are running.
    pub(super) fn kept(self) -> usize {
        usize::from(self == Self::Quick)
    }

    /// The start of a sqlx pool for this purpose.
    pub fn sqlx_pool(self) -> PgPoolOptions {
        PgPoolOptions::new()
            .max_connections(self.limit() as u32)
            .acquire_timeout(CONNECT_TIMEOUT)
            .idle_timeout(IDLE)
    }
}
