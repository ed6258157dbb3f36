//! Why an attempt can fail, and whose doing that is.

use std::time::Duration;

use crate::period::Period;
use crate::postgres;

pub struct Failure {
    /// May quote a row's values, so it is never logged, and stored without the hidden ones.
    pub reason: String,
    pub cause: Cause,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The receiver is not there, whatever was to be sent.
    Unreachable,
    /// It failed in a way that may hit all deliveries, or only this one.
    Receiver,
    /// It is gone for good.
    Gone,
    /// Something about this delivery, which may be mended.
    Delivery,
    /// The same, but trying again is pointless.
    Final,
    /// A lock, a full server or another agent was in the way, which uses up no attempt.
    Passing,
}

impl Cause {
    /// Makes a failure of a reason.
    pub fn because(self) -> impl Fn(String) -> Failure {
        move |reason| Failure { reason, cause: self, retry_after: None }
    }
}

/// Gives up on `work` after `limit`.
pub async fn within<F: Future>(limit: Period, work: F) -> Result<F::Output, Failure> {
    let outcome = tokio::time::timeout(limit.duration(), work).await;
    outcome.map_err(|_| Cause::Receiver.because()(format!("timed out: no answer within {limit}")))
}

/// The attempt has lost its lease, which says nothing of the delivery.
pub fn taken() -> Failure {
    Cause::Passing.because()("another agent has taken the delivery".into())
}

/// For a delivery's arguments.
pub fn unreadable(error: serde_json::Error) -> String {
    format!("cannot read the delivery's arguments: {error}")
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code());
        let is_passing = code.is_some_and(|code| postgres::is_passing(&code));
        (if is_passing { Cause::Passing } else { Cause::Delivery }).because()(crate::store::reason(
            &error,
        ))
    }
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        let is_passing = matches!(error, postgres::Error::Busy(_));
        (if is_passing { Cause::Passing } else { Cause::Delivery }).because()(error.to_string())
    }
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Cause::Delivery.because()(reason)
    }
}
