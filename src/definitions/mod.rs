//! Rules and all that they use: checking them, storing them, and handing rules to shards. Every
//! write is a [`change`] set. Any process can make one; the agents learn of it from the tables.

pub mod action;
mod change;
mod columns;
mod edit;
mod error;
mod feeds;
pub mod files;
pub mod keys;
mod kind;
mod place;
mod sources;
mod stored;
pub mod stream;
mod sync;
pub mod tah;
mod uses;

use std::sync::Arc;

use tokio::sync::Mutex;

pub use change::{Change, Options, Outcome, Precondition, Refreshed};
pub use edit::Edit;
pub use error::Error;
pub use kind::{Key, Kind};

use self::action::Guard;
use crate::keyring::Keyring;
use crate::postgres::PgPool;
use crate::source::Sources;

#[derive(Clone)]
pub struct Registry {
    pool: PgPool,
    sources: Sources,
    /// Edits queue here first, so that those that wait hold no connection.
    turn: Arc<Mutex<()>>,
    max_rules: u32,
    guard: Guard,
}

impl Registry {
    pub fn new(pool: PgPool, sources: Sources, max_rules: u32, guard: Guard) -> Self {
        Self { pool, sources, turn: Arc::default(), max_rules, guard }
    }

    pub fn keyring(&self) -> &Keyring {
        self.sources.keyring()
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}
