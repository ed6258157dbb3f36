//! How much of its rates a rule has spent. Time is an argument, in microseconds.

use serde::{Deserialize, Serialize};
use watchword_engine::Time;

/// One rule's budgets. They are stored as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Budgets {
    /// For a fixed `max_rate`.
    pub rate: Budget,
    /// For firings deep in a cascade.
    pub deep: Budget,
}

/// When all that was spent will have been earned back, in nanoseconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Budget(i128);

impl Budget {
    /// Spends one of `count` in each `period`, if one is left. All may be spent at once.
    pub fn spend(&mut self, time: Time, count: u32, period: i64) -> bool {
        let (time, period) = (i128::from(time) * 1000, i128::from(period) * 1000);
        // No debt outlasts a period, even one from before the rate was changed.
        self.0 = self.0.clamp(time, time + period);
        let repaid_at = self.0 + period / i128::from(count);
        let fits = repaid_at <= time + period;
        if fits {
            self.0 = repaid_at;
        }
        fits
    }
}
