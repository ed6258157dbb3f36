//! Why a text or a hierarchy is refused, or cannot be made now.

use watchword_engine::Diagnostic;
use watchword_engine::row::{Table, may_read_hidden, without_quoted};

use crate::postgres;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Refused(Vec<Diagnostic>),
    /// The request or the data is at fault, and the text says how.
    #[error("{0}")]
    Invalid(String),
    /// It reaches further than the caller may.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Source(postgres::Error),
    #[error("{}", crate::store::reason(.0))]
    Store(#[from] sqlx::Error),
}

impl Error {
    /// Without the values that it quotes, if it comes from SQL that may read hidden ones.
    pub(super) fn discreet(self, sql: &str, tables: &[&Table]) -> Error {
        match self {
            Error::Invalid(why) if may_read_hidden(sql, tables) => {
                Error::Invalid(without_quoted(&why))
            }
            other => other,
        }
    }
}

impl From<watchword_tah::Error> for Error {
    fn from(error: watchword_tah::Error) -> Error {
        Error::Invalid(error.to_string())
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        match error {
            postgres::Error::Statement { message, hint: Some(hint), .. } => {
                Error::Invalid(format!("{message}; {hint}"))
            }
            postgres::Error::Statement { message, .. } => Error::Invalid(message),
            other => Error::Source(other),
        }
    }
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
    let (code, hint) = (code.into(), Some(hint.into()));
    Diagnostic { code, message, hint, line: 1, column: 1, length: 1 }
}
