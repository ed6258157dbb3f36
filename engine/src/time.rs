//! Moments and durations, both in microseconds.

use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};

use crate::limits;

/// Microseconds since 1970 in UTC.
pub type Time = i64;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The years 1 to 9999, which RFC 3339 can write. Sums of these and durations cannot overflow.
pub(crate) const RANGE: std::ops::Range<Time> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

/// A moment as RFC 3339 text.
pub fn rfc3339(time: Time) -> String {
    let time = DateTime::<Utc>::from_timestamp_micros(time).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// A fixed length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Duration(pub i64);

/// Each unit's length and spellings, longest unit first. The first spelling is printed.
const UNITS: [(i64, &[&str]); 7] = [
    (7 * DAY, &["week", "weeks", "w"]),
    (DAY, &["day", "days", "d"]),
    (HOUR, &["hour", "hours", "h", "hr", "hrs"]),
    (MINUTE, &["minute", "minutes", "m", "min", "mins"]),
    (SECOND, &["second", "seconds", "s", "sec", "secs"]),
    (1000, &["millisecond", "milliseconds", "ms", "msec", "msecs"]),
    (1, &["microsecond", "microseconds", "us", "usec", "usecs"]),
];

impl Duration {
    pub const LONGEST: Duration = Duration(limits::DURATION_DAYS * DAY);

    /// The length of the unit that a lower-case word names.
    pub fn unit(word: &str) -> Option<i64> {
        UNITS.iter().find(|(_, names)| names.contains(&word)).map(|(length, _)| *length)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Weeks are left out, as `7 days` is what most people write.
        let fits = UNITS[1..].iter().find(|(length, _)| self.0 % length == 0 && self.0 != 0);
        let (length, names) = fits.unwrap_or(&UNITS[4]);
        let count = self.0 / length;
        write!(f, "{count} {}", names[usize::from(count != 1)])
    }
}

pub(crate) fn earliest<const N: usize>(times: [Option<Time>; N]) -> Option<Time> {
    times.into_iter().flatten().min()
}
