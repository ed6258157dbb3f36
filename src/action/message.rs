//! What an attempt is given to send, and why it can fail.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Deserialize;

use crate::definitions::action::template::{self, Format};
use crate::period::Period;
use crate::postgres;
use crate::store::firings::OfAlert;

pub const TAKEN: &str = "another agent has taken the delivery";

/// What an action is told. It is the same on every attempt.
pub struct Message<'a> {
    pub id: &'a str,
    pub time: DateTime<Utc>,
    pub firing: Option<&'a str>,
    pub args: &'a str,
}

/// Why an attempt failed.
pub struct Failure {
    /// May quote a row's values, so it is never logged, and stored without the hidden ones.
    pub reason: String,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// Trying again is pointless.
    pub is_final: bool,
    /// A lock or a full server was in the way, which uses up no attempt.
    pub is_passing: bool,
}

/// Gives up on `work` after `limit`.
pub async fn within<F: Future>(limit: Period, work: F) -> Result<F::Output, Failure> {
    let outcome = tokio::time::timeout(limit.duration(), work).await;
    outcome.map_err(|_| format!("timed out: no answer within {limit}").into())
}

/// For a delivery's arguments.
pub fn unreadable(error: serde_json::Error) -> String {
    format!("cannot read the delivery's arguments: {error}")
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code());
        let is_passing = code.is_some_and(|code| postgres::is_passing(&code));
        Self { is_passing, ..crate::store::reason(&error).into() }
    }
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        Self { is_passing: matches!(error, postgres::Error::Busy(_)), ..error.to_string().into() }
    }
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, status: None, retry_after: None, is_final: false, is_passing: false }
    }
}

impl Message<'_> {
    /// Fills a template in. An error starts with `field`.
    pub fn render(&self, field: &str, template: &str, format: Format) -> Result<String, String> {
        template::render(field, template, format, &self.json(), self.id)
    }

    /// The default body. The firing's JSON is spliced in, as parsing it could fail or change it.
    pub fn json(&self) -> String {
        #[derive(Deserialize)]
        struct Firing {
            alert: OfAlert,
        }
        let kind = match self.firing.map(serde_json::from_str) {
            Some(Ok(Firing { alert })) => &format!("alert.{}", alert.event.name()),
            Some(Err(_)) => "firing",
            None => "invocation",
        };
        let time = self.time.to_rfc3339_opts(SecondsFormat::Millis, true);
        let object = self.firing.unwrap_or("{}").trim();
        let members =
            object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or("").trim();
        let comma = if members.is_empty() { "" } else { "," };
        let args = self.args;
        format!(
            r#"{{"type":"watchword.{kind}","timestamp":"{time}","data":{{{members}{comma}"args":{args}}}}}"#
        )
    }
}
