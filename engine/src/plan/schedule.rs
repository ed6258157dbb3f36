//! When time events occur.

use chrono::DateTime;
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

use crate::time::{SECOND, Time};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Schedule {
    At(Time),
    /// Counted from the epoch.
    Every(i64),
    Calendar(Box<Cron>, Tz),
}

impl Schedule {
    /// A cron schedule. A time that a clock change skips fires after the gap, and one that it
    /// repeats fires once.
    pub fn calendar(pattern: &str, seconds: Seconds, zone: Tz) -> Result<Schedule, String> {
        let parser = CronParser::builder()
            .seconds(seconds)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::All)
            .build();
        let cron = parser.parse(pattern).map_err(|error| error.to_string())?;
        Ok(Schedule::Calendar(Box::new(cron), zone))
    }

    /// The first tick later than `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        match self {
            Schedule::At(moment) => (*moment > time).then_some(*moment),
            Schedule::Every(period) => Some((time.div_euclid(*period) + 1) * period),
            Schedule::Calendar(cron, zone) => {
                let next = cron.find_next_occurrence(&whole_second(time, *zone)?, false).ok()?;
                Some(next.timestamp_micros())
            }
        }
    }

    /// The last tick at or before `time`.
    pub fn until(&self, time: Time) -> Option<Time> {
        match self {
            Schedule::At(moment) => (*moment <= time).then_some(*moment),
            Schedule::Every(period) => Some(time.div_euclid(*period) * period),
            Schedule::Calendar(cron, zone) => {
                let last = cron.find_previous_occurrence(&whole_second(time, *zone)?, true).ok()?;
                Some(last.timestamp_micros())
            }
        }
    }

    pub fn shape(&self) -> String {
        match self {
            Schedule::At(moment) => format!("at {moment}"),
            Schedule::Every(period) => format!("every {period}"),
            Schedule::Calendar(cron, zone) => format!("cron {} {zone}", cron.as_str()),
        }
    }
}

fn whole_second(time: Time, zone: Tz) -> Option<DateTime<Tz>> {
    Some(DateTime::from_timestamp(time.div_euclid(SECOND), 0)?.with_timezone(&zone))
}
