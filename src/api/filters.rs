//! What the filters of lists share: a span of time, a key and an order.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::problem::Problem;
use crate::period::Period;
use crate::store::{Span, clock};

const EXAMPLE: &str = "an RFC 3339 time, such as 2026-02-08T21:10:00Z";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct During {
    /// Only those from this time on. It is in RFC 3339, or says how long ago, as `2h` does.
    since: Option<String>,
    /// Only those from before this time, which is written in the same way.
    until: Option<String>,
}

impl During {
    pub fn span(&self) -> Result<Span, Problem> {
        span(&self.since, &self.until)
    }
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Asc,
    Desc,
}

/// A key in a query or in a body, as [`crate::store::key::readings`] takes it.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Key(pub String);

impl From<Value> for Key {
    fn from(key: Value) -> Key {
        Key(key.as_str().map_or_else(|| key.to_string(), String::from))
    }
}

/// What the query and the body of a request say of one filter.
pub fn one<T: PartialEq>(name: &str, both: [Option<T>; 2]) -> Result<Option<T>, Problem> {
    match both {
        [Some(a), Some(b)] if a != b => {
            Err(Problem::invalid(format!("{name}: the query and the body differ")))
        }
        [a, b] => Ok(a.or(b)),
    }
}

pub fn span(since: &Option<String>, until: &Option<String>) -> Result<Span, Problem> {
    Ok(Span { since: moment("since", since)?, until: moment("until", until)? })
}

/// A parameter that is a time, or says how long ago.
pub fn moment(name: &str, text: &Option<String>) -> Result<Option<DateTime<Utc>>, Problem> {
    let Some(text) = text else { return Ok(None) };
    let time = rfc3339(text).or_else(|| Period::try_from(text.clone()).ok().map(ago));
    let why = || format!("{name} must be {EXAMPLE}, or say how long ago, such as 2h");
    time.map(Some).ok_or_else(|| Problem::bad_request(why()))
}

/// A member of a body that is a time.
pub fn time(name: &str, text: &Option<String>) -> Result<Option<DateTime<Utc>>, Problem> {
    let refuse = || Problem::invalid(format!("{name} must be {EXAMPLE}"));
    text.as_deref().map(|text| rfc3339(text).ok_or_else(refuse)).transpose()
}

fn rfc3339(text: &str) -> Option<DateTime<Utc>> {
    let read = |text: &str| DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    // An offset's `+` arrives as a space unless it was percent-encoded.
    read(text).or_else(|| text.rsplit_once(' ').and_then(|(at, by)| read(&format!("{at}+{by}"))))
}

fn ago(length: Period) -> DateTime<Utc> {
    // PostgreSQL's times begin in 4713 BC.
    let longest = TimeDelta::days(5000 * 365);
    clock::now() - TimeDelta::from_std(length.duration()).map_or(longest, |it| it.min(longest))
}
