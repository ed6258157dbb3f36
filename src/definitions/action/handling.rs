//! How an action's deliveries are handled, whatever its kind.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::period::Period;
use crate::store::actions::Limits;
use crate::store::holds::Trouble;

const MAX_ATTEMPTS: i32 = 1000;
const MAX_CONCURRENCY: i32 = 500;
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// Delays stop doubling here.
const LONG_DELAY: Duration = Duration::from_secs(60 * 60);
/// The most that `first_delay`, a rate limit or a receiver can ask for.
const MAX_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

/// While a receiver is down, no delivery waits longer than this to find that it is back.
const WHILE_DOWN: Duration = Duration::from_secs(60);
/// How many firings a digest lists by default, and at most.
pub(super) const LISTED: i32 = 100;
const MOST_LISTED: i32 = 10_000;

/// What every kind of action takes.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Handling {
    pub retry: Retry,
    /// The limit on one attempt. Time in the queue does not count.
    #[schema(value_type = String)]
    pub timeout: Period,
    /// The most attempts under way at once, across all agents.
    #[schema(minimum = 1, maximum = 500)]
    concurrency: i32,
    /// Whether a delivery waits for the earlier ones of its firing's key.
    ordered: bool,
    /// The most attempts that start in a period, across all agents. They are spaced evenly.
    #[schema(value_type = Option<String>, example = "10 per second")]
    rate_limit: Option<Rate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// Has one delivery carry all the firings of a group that come within a window.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"window": "5 minutes"}"#)]
pub struct Digest {
    /// It opens with the group's first firing.
    #[schema(value_type = String, example = "5 minutes")]
    window: Period,
    #[serde(default)]
    by: By,
    /// How many of the firings the body lists. Its `count` is of all.
    #[serde(default = "listed")]
    #[schema(default = 100, minimum = 1, maximum = 10_000)]
    max: i32,
}

fn listed() -> i32 {
    LISTED
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = DigestBy)]
enum By {
    #[default]
    Rule,
    Key,
    All,
}

impl Default for Handling {
    fn default() -> Self {
        Self {
            retry: Retry::default(),
            timeout: Period::seconds(15),
            concurrency: 16,
            ordered: false,
            rate_limit: None,
            digest: None,
        }
    }
}

impl Handling {
    pub(super) const FIELDS: &[&str] =
        &["retry", "timeout", "concurrency", "ordered", "rate_limit", "digest"];

    /// Allows one attempt in this period, unless it has a limit of its own.
    pub(super) fn limit_by_default(&mut self, per: Period) {
        self.rate_limit.get_or_insert(Rate { count: 1, per });
    }

    /// The part that the queue enforces.
    pub(super) fn limits(&self) -> Limits {
        let digest = |Digest { window, by, max }: &Digest| {
            let by = match by {
                By::Rule => "rule",
                By::Key => "key",
                By::All => "all",
            };
            (window.duration(), by, *max)
        };
        Limits {
            concurrency: self.concurrency,
            ordered: self.ordered,
            spacing: self.rate_limit.map(Rate::spacing),
            digest: self.digest.as_ref().map(digest),
        }
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        if !(1..=MAX_ATTEMPTS).contains(&self.retry.attempts) {
            return Err(format!(
                "retry.attempts: must be from 1 to {MAX_ATTEMPTS}; the first attempt counts"
            ));
        }
        if self.retry.first_delay.duration() > MAX_DELAY {
            return Err("retry.first_delay: must be at most 1 day".into());
        }
        if self.timeout.duration().is_zero() || self.timeout.duration() > MAX_TIMEOUT {
            return Err("timeout: must be from 1 ms to 10 minutes".into());
        }
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            return Err(format!("concurrency: must be from 1 to {MAX_CONCURRENCY}"));
        }
        if self.rate_limit.is_some_and(|rate| rate.spacing() > MAX_DELAY) {
            return Err("rate_limit: must allow at least 1 per day".into());
        }
        match &self.digest {
            Some(Digest { window, .. })
                if window.duration().is_zero() || window.duration() > 7 * MAX_DELAY =>
            {
                Err("digest.window: must be from 1 ms to 1 week".into())
            }
            Some(Digest { max, .. }) if !(1..=MOST_LISTED).contains(max) => {
                Err(format!("digest.max: must be from 1 to {MOST_LISTED}"))
            }
            _ => Ok(()),
        }
    }
}

/// A rate in words, such as `10 per second` or `3 per 5 minutes`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Rate {
    count: u32,
    per: Period,
}

impl Rate {
    fn spacing(self) -> Duration {
        (self.per.duration() / self.count).max(Duration::from_micros(1))
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rate = text.split_once(" per ").and_then(|(count, per)| {
            let per =
                Period::try_from(per.to_owned()).or_else(|_| format!("1 {per}").try_into()).ok()?;
            Some(Self { count: count.trim().parse().ok()?, per })
        });
        rate.filter(|rate| rate.count > 0 && !rate.per.duration().is_zero()).ok_or_else(|| {
            format!("{text:?} is not a rate such as \"10 per second\" or \"3 per 5 minutes\"")
        })
    }
}

impl From<Rate> for String {
    fn from(Rate { count, per }: Rate) -> Self {
        let per = per.to_string();
        format!("{count} per {}", per.strip_prefix("1 ").unwrap_or(&per))
    }
}

/// How often and how soon a failed attempt is repeated.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with attempts and first_delay")]
pub struct Retry {
    /// Counts the first attempt. The default lasts three days.
    attempts: i32,
    /// The wait after the first failure. It doubles after each, up to an hour.
    #[schema(value_type = String)]
    first_delay: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 84, first_delay: Period::seconds(1) }
    }
}

impl Retry {
    /// The wait after this many failures, or nothing if no attempt is left. `jitter` is in 0..1.
    pub fn delay(&self, failures: i32, asked: Option<Duration>, jitter: f64) -> Option<Duration> {
        if failures >= self.attempts {
            return None;
        }
        let backoff = self.backoff(failures);
        Some(backoff.max(asked.unwrap_or_default().min(MAX_DELAY)) + backoff.mul_f64(jitter / 4.0))
    }

    fn backoff(&self, failures: i32) -> Duration {
        let first = self.first_delay.duration();
        first.saturating_mul(1 << (failures - 1).clamp(0, 30)).min(LONG_DELAY.max(first))
    }

    /// How long it is from the first attempt to the last, at the least.
    pub fn patience(&self) -> Duration {
        (1..self.attempts).map(|failures| self.backoff(failures)).sum()
    }

    /// The wait in place of a long [`Retry::delay`] while the receiver is down. Such a failure uses
    /// up no attempt, so it is the delivery's age that ends them.
    pub fn delay_while_down(&self, failures: i32) -> Option<Duration> {
        let delay = WHILE_DOWN.max(self.first_delay.duration());
        (failures < self.attempts && self.backoff(failures) > delay).then_some(delay)
    }

    pub fn trouble(&self, asked: Option<Duration>) -> Trouble {
        let asked = asked.map(|asked| asked.min(MAX_DELAY));
        Trouble { asked, probe_every: self.first_delay.duration(), patience: self.patience() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_retries_outlast_a_weekend() {
        let retry = Retry::default();
        assert_eq!(retry.patience().as_secs() / 3600, 72);
        assert_eq!([6, 7, 84].map(|n| retry.delay_while_down(n)), [None, Some(WHILE_DOWN), None]);
    }

    #[test]
    fn delays_double_up_to_an_hour_and_yield_to_the_receiver() {
        let retry = Retry { attempts: 100, ..Retry::default() };
        let seconds = |failures, asked: Option<u64>, jitter| {
            retry.delay(failures, asked.map(Duration::from_secs), jitter).map(|d| d.as_secs())
        };
        assert_eq!(
            [1, 2, 3, 13, 99].map(|n| seconds(n, None, 0.0)),
            [1, 2, 4, 3600, 3600].map(Some)
        );
        assert_eq!(seconds(3, None, 1.0), Some(5));
        assert_eq!(seconds(1, Some(30), 0.0), Some(30));
        assert_eq!(seconds(1, Some(u64::MAX), 0.0), Some(86_400));
        assert_eq!(seconds(100, Some(30), 0.0), None);
    }
}
