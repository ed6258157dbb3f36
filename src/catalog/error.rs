//! Why a definition is refused, or cannot be checked now.

use watchword_engine::Diagnostic;

use crate::source::database;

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
    Source(#[from] database::Error),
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
