//! Why a text is refused, or cannot be compiled now.

use watchword_engine::Diagnostic;

use crate::postgres;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", summary(.0))]
    Refused(Vec<Diagnostic>),
    #[error(transparent)]
    Source(#[from] postgres::Error),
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
    let (code, hint) = (code.into(), Some(hint.into()));
    Diagnostic { code, message, hint, line: 1, column: 1, length: 1 }
}
