//! Times with bounds.

use serde::{Deserialize, Serialize};

use crate::change::{Change, Stamp};
use crate::plan::Step;
use crate::time::Time;

/// When an event may have occurred, on the home clock. It is stored, so its form is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bounds {
    pub lo: Time,
    pub hi: Time,
    /// The time that firings show, and that `now()` gives.
    pub stated: Time,
    /// The clock that stamped it and what that read, unless the rule widens the reading with `+-`.
    pub reading: Option<(u64, Time)>,
    pub drift: u32,
}

impl Bounds {
    pub fn exact(time: Time) -> Bounds {
        Bounds { lo: time, hi: time, stated: time, reading: Some((0, time)), drift: 0 }
    }

    /// Those of a row whose `OCCURS AT`, or else whose write time, is `stated`.
    pub fn of_row(step: &Step, change: Option<&Change>, stated: Time) -> Bounds {
        let stamp = change.map_or(Stamp::default(), |change| change.stamp);
        let (middle, reading, spread) = match step.occurs_at {
            Some(_) => (stated - stamp.offset, stated, step.spread),
            None => (stated, stated + stamp.offset, 0),
        };
        let (lo, hi) = (middle - spread - stamp.error, middle + spread + stamp.error);
        let reading = (spread == 0).then_some((stamp.clock, reading));
        Bounds { lo, hi, stated, reading, drift: stamp.drift }
    }

    pub fn later_by(self, delay: i64) -> Bounds {
        let reading = self.reading.map(|(clock, reading)| (clock, reading + delay));
        let (lo, hi, stated) = (self.lo + delay, self.hi + delay, self.stated + delay);
        Bounds { lo, hi, stated, reading, ..self }
    }

    /// Whether either of the two may have come first.
    pub fn overlaps(&self, other: &Bounds) -> bool {
        let is_one_clock = self.reading.zip(other.reading).is_some_and(|(a, b)| a.0 == b.0);
        !is_one_clock && self.lo <= other.hi && other.lo <= self.hi
    }
}
