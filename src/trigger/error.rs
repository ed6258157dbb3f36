//! Why a shard stops, to be loaded again or left to another agent.

use watchword_engine::detect::Interrupted;

use crate::postgres;
use crate::store;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the lease is lost")]
    LeaseLost,
    #[error("what it has in memory is out of date")]
    Stopped,
    #[error("it runs a part of a parent's rule; start this agent with --site and --parent")]
    NoSite,
    #[error("{0}")]
    NewerState(String),
    #[error("{}", store::reason(.0))]
    Store(#[from] sqlx::Error),
    #[error(transparent)]
    Source(#[from] postgres::Error),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("a commit was cut short: {0}")]
    Task(#[from] tokio::task::JoinError),
}
