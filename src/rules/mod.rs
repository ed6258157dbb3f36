//! Registering rules: checking them against the database, starting capture, and handing them to
//! shards. Any process can do this; the trigger agent learns of it from the tables.

mod actions;
pub mod capture;
mod computer;
mod edit;
mod events;
mod exclude;
mod feeds;
mod inspect;
mod limit;
mod place;
mod remote;
mod resolve;
mod sources;
mod sync;
mod uses;

use std::sync::Arc;

use sqlx::PgPool;
use tokio::sync::Mutex;
use watchword_engine::Diagnostic;

pub use computer::Computer;
pub use edit::{Edit, Refreshed};
pub use feeds::split;
pub use inspect::Trial;
pub use resolve::Resolver;

use crate::notification::{self, Source};
use crate::source::Sources;

#[derive(Clone)]
pub struct Registry {
    pool: PgPool,
    /// The home database.
    source: Source,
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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Refused(Vec<Diagnostic>),
    #[error("this would break the rule {rule:?}: {}", summary(diagnostics))]
    WouldBreak { rule: String, diagnostics: Vec<Diagnostic> },
    #[error(
        "this changes the pattern of the rule {rule:?}, and would discard {count} partial matches; \
         repeat the request with ?reset=true to do that"
    )]
    WouldDiscard { rule: String, count: i64 },
    #[error(
        "this changes the pattern of the rule {0:?}, and its partial matches cannot be counted while \
         no trigger agent has caught up; try again, or add ?reset=true to discard them"
    )]
    MayDiscard(String),
    /// Something else stands in the way.
    #[error("{0}")]
    InUse(String),
    /// The request is wrong in something other than a rule's text.
    #[error("{0}")]
    Invalid(String),
    /// The rule that the request is about cannot run.
    #[error("{0}")]
    Broken(String),
    /// It cannot be done as things stand, and may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Source(#[from] notification::Error),
    #[error("{}", crate::store::reason(.0))]
    Store(#[from] sqlx::Error),
}

/// The first diagnostic in one line.
pub fn summary(diagnostics: &[Diagnostic]) -> String {
    let Some(Diagnostic { message, hint, line, column, .. }) = diagnostics.first() else {
        return String::new();
    };
    let hint = hint.as_ref().map_or(String::new(), |hint| format!(" ({hint})"));
    let more = match diagnostics.len() - 1 {
        0 => String::new(),
        more => format!("; and {more} more"),
    };
    format!("line {line}, column {column}: {message}{hint}{more}")
}

/// A warning about a rule as a whole.
pub fn warning(code: &str, message: String, hint: &str) -> Diagnostic {
    Diagnostic {
        code: code.into(),
        message,
        hint: Some(hint.into()),
        line: 1,
        column: 1,
        length: 1,
    }
}
