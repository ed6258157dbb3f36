//! What can go wrong with a source, sorted by what the caller should do about it.

use std::error::Error as _;

use tokio_postgres::error::{Severity, SqlState};

/// A failure, in words fit to show a user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The database can't be reached, or the connection broke. Reload cursors and try again.
    #[error("{0}")]
    Connection(String),
    /// A lock was not obtained in time, or the server had no room for the work. Nothing changed, and a later try may work.
    #[error("{0}")]
    Busy(String),
    /// It won't work until someone changes something, which the text names.
    #[error("{0}")]
    Refused(String),
    /// PostgreSQL rejected a statement. For a user's SQL the message may quote values.
    #[error("{message}")]
    Statement {
        /// The SQLSTATE.
        code: String,
        /// PostgreSQL's message.
        message: String,
        /// PostgreSQL's hint.
        hint: Option<String>,
    },
}

impl Error {
    pub fn is(&self, state: &SqlState) -> bool {
        matches!(self, Error::Statement { code, .. } if code == state.code())
    }

    /// Whether a statement ran out of time.
    pub fn is_timeout(&self) -> bool {
        self.is(&SqlState::QUERY_CANCELED)
    }

    /// Where a privilege is lacking, says to run `grant`.
    pub fn with_grant(self, grant: &str) -> Error {
        match self.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
            true => Error::Refused(format!("{self}; run: {grant}")),
            false => self,
        }
    }

    pub fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
        Error::Refused(format!("the source gave {what} that cannot be read: {cause}"))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Error {
        let fatal = |severity| matches!(severity, Some(Severity::Fatal | Severity::Panic));
        match error.as_db_error() {
            Some(db) if !fatal(db.parsed_severity()) => match *db.code() {
                SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => {
                    Error::Busy("another transaction held a lock for too long".into())
                }
                _ if is_passing(db.code().code()) => Error::Busy(db.message().into()),
                _ => Error::Statement {
                    code: db.code().code().into(),
                    message: db.message().into(),
                    hint: db.hint().map(Into::into),
                },
            },
            _ => {
                Error::Connection(format!("lost the connection to the database: {}", cause(&error)))
            }
        }
    }
}

/// Whether an SQLSTATE says nothing of the statement or its values: a lock, a conflict, a foreign
/// server that is down, a lack of memory or disk, a snapshot that is too old.
pub fn is_passing(code: &str) -> bool {
    let passing = ["55P03", "40", "08", "531", "532", "533", "53000", "58030", "72"];
    passing.iter().any(|start| code.starts_with(start))
}

/// The driver's own message, such as "db error", says little without its source.
pub(super) fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db), _) => db.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
