//! Why a change is refused, or cannot be made now.

use watchword_engine::Diagnostic;

use super::kind::{Key, Kind};
use crate::catalog::{self, summary};
use crate::postgres;
use crate::store::uses::User;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Refused(Vec<Diagnostic>),
    /// Rules come first, and the diagnostics are those of the first.
    #[error("this would break {}: {}", listed(all), summary(diagnostics))]
    WouldBreak { all: Vec<Key>, diagnostics: Vec<Diagnostic> },
    #[error(
        "this changes the pattern of the rule {rule:?}, and would discard {count} partial matches; \
         repeat the request with ?reset=true to do that"
    )]
    WouldDiscard { rule: String, count: i64 },

    /// The request is sound, but what is stored or running stands in the way.
    #[error("{0}")]
    Conflict(String),
    /// The request is wrong in something other than a rule's text.
    #[error("{0}")]
    Invalid(String),
    /// It reaches further than the caller may.
    #[error("{0}")]
    Forbidden(String),

    /// It cannot be done as things stand, and may work later.
    #[error("{0}")]
    Unavailable(String),
    /// Those that use the definition stand in the way.
    #[error("{why}")]
    Used { why: String, users: Vec<User> },
    #[error("there is no {0}")]
    Missing(Key),
    /// The stored version is not one that the precondition allows.
    #[error("{0}")]
    OtherVersion(&'static str),
    #[error("others keep changing definitions meanwhile; try again")]
    Outdated,
    /// The fault lies with one definition of the change set. `others` are further ones.
    #[error("{key}: {error}")]
    In { key: Key, error: Box<Error>, others: Vec<Error> },
    #[error(transparent)]
    Source(#[from] postgres::Error),
    #[error("{}", crate::store::reason(.0))]
    Store(#[from] sqlx::Error),
}

/// The first hundred by name, and then what the fault that follows is of.
fn listed(all: &[Key]) -> String {
    const NAMED: usize = 100;
    let mut names = Vec::from_iter(all.iter().take(NAMED).map(|key| format!("the {key}")));
    names.extend((all.len() > NAMED).then(|| format!("{} more", all.len() - NAMED)));
    match names.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} and {last}; in the first", rest.join(", ")),
        _ => names.concat(),
    }
}

impl Error {
    /// Refuses if there are any, each with its faults.
    pub(super) fn refuse_breaking(mut broken: Vec<(Key, Vec<Diagnostic>)>) -> Result<(), Error> {
        broken.sort_by_key(|(key, _)| (key.kind != Kind::Rule, key.clone()));
        let (all, diagnostics): (Vec<_>, Vec<_>) = broken.into_iter().unzip();
        let first = diagnostics.into_iter().next();
        first.map_or(Ok(()), |diagnostics| Err(Error::WouldBreak { all, diagnostics }))
    }

    /// Says which definition it is about.
    pub(super) fn within(self, key: &Key) -> Error {
        Error::In { key: key.clone(), error: Box::new(self), others: Vec::new() }
    }
}

impl From<catalog::Error> for Error {
    fn from(error: catalog::Error) -> Error {
        match error {
            catalog::Error::Refused(diagnostics) => Error::Refused(diagnostics),
            catalog::Error::Invalid(why) => Error::Invalid(why),
            catalog::Error::Forbidden(why) => Error::Forbidden(why),
            catalog::Error::Source(error) => Error::Source(error),
            catalog::Error::Store(error) => Error::Store(error),
        }
    }
}
