//! Actions, and the agent that runs them.
//!
//! A kind of action is a module beside [`webhook`], with its settings and a way to run one
//! attempt, and a variant of [`Kind`]. Claims, leases, retries and history are the same for all.

mod agent;
mod args;
mod attempt;
mod period;
mod setting;
pub mod webhook;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use agent::Agent;
pub use period::Period;
pub use setting::Setting;

const MAX_ATTEMPTS: i32 = 1000;
const MAX_CONCURRENCY: i32 = 500;
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// Delays stop doubling here.
const LONG_DELAY: Duration = Duration::from_secs(60 * 60);
/// The most that `first_delay` or a receiver can ask for.
const MAX_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

/// An action's definition, as it is stored. It may hold secrets, so it has no `Debug`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub kind: Kind,
    pub retry: Retry,
    pub timeout: Period,
    pub concurrency: i32,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Webhook(webhook::Webhook),
}

impl Action {
    pub const DEFAULT_TIMEOUT: u64 = 15;
    pub const DEFAULT_CONCURRENCY: i32 = 16;

    /// Says which field is wrong and why, without repeating a secret.
    pub fn validate(&self) -> Result<(), String> {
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
        match &self.kind {
            Kind::Webhook(webhook) => webhook.validate(),
        }
    }
}

/// How often and how soon a failed attempt is repeated.
#[derive(PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object with attempts and first_delay")]
pub struct Retry {
    /// Counts the first attempt.
    attempts: i32,
    /// The wait after the first failure. It doubles after each, up to an hour.
    #[schema(value_type = String)]
    first_delay: Period,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 20, first_delay: Period::seconds(1) }
    }
}

impl Retry {
    /// The wait after this many failures, or nothing if no attempt is left. `jitter` is in 0..1.
    fn delay(&self, failures: i32, asked: Option<Duration>, jitter: f64) -> Option<Duration> {
        if failures >= self.attempts {
            return None;
        }
        let first = self.first_delay.duration();
        let doubled = first.saturating_mul(1 << (failures - 1).clamp(0, 30));
        let backoff = doubled.min(LONG_DELAY.max(first));
        let asked = asked.unwrap_or_default().min(MAX_DELAY);
        Some(backoff.max(asked) + backoff.mul_f64(jitter / 4.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
