//! Why a text or a hierarchy is refused, or cannot be made now.

use watchword_engine::Diagnostic;

use crate::postgres;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Refused(Vec<Diagnostic>),
    /// The request or the data is at fault, and the text says how.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Source(postgres::Error),
    #[error("{}", crate::store::reason(.0))]
    Store(#[from] sqlx::Error),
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
