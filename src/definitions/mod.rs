//! Registering rules: checking them against the database, starting capture, and handing them to
//! shards. Any process can do this; the trigger agent learns of it from the tables.

pub mod action;
mod actions;
mod edit;
mod events;
mod exclude;
mod feeds;
mod limit;
mod place;
mod sources;
pub mod stream;
mod sync;
mod uses;

use std::sync::Arc;

use sqlx::PgPool;
use tokio::sync::Mutex;

pub use edit::{Edit, Refreshed};

pub use crate::catalog::{Error, warning};

use crate::source::Sources;
use crate::source::database::Database;

#[derive(Clone)]
pub struct Registry {
    pool: PgPool,
    /// The home database.
    source: Database,
    sources: Sources,
    /// Edits queue here first, so that those that wait hold no connection.
    turn: Arc<Mutex<()>>,
    max_rules: u32,
}

impl Registry {
    pub fn new(pool: PgPool, sources: Sources, max_rules: u32) -> Self {
        Self { pool, source: sources.home().clone(), sources, turn: Arc::default(), max_rules }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}
