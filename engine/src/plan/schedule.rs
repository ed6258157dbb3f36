//! When time events occur.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::time::{SECOND, Time};
use crate::zone::Zone;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Schedule {
    At(Time),
    /// Counted from the epoch.
    Every(i64),
    Calendar(Box<Cron>, Zone),
}

impl Schedule {
    /// A cron schedule. A fixed time that a clock change skips fires after the gap, and one that it
    /// repeats fires once. A schedule with `*` or a step in its minute or hour keeps its pace.
    pub fn calendar(pattern: &str, seconds: Seconds, zone: Zone) -> Result<Schedule, String> {
        let parser = CronParser::builder()
            .seconds(seconds)
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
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
                Some(next.timestamp().as_microsecond())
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
                Some(last.timestamp().as_microsecond())
            }
        }
    }

    pub fn shape(&self) -> String {
        match self {
            Schedule::At(moment) => format!("at {moment}"),
            Schedule::Every(period) => format!("every {period}"),
            Schedule::Calendar(cron, zone) => format!("cron {} {}", cron.as_str(), zone.name()),
        }
    }
}

fn whole_second(time: Time, zone: Zone) -> Option<ZonedDateTime> {
    let rules = zone.rules().map_or(TimeZone::UTC, TimeZone::clone);
    Some(ZonedDateTime::new(Timestamp::from_second(time.div_euclid(SECOND)).ok()?, rules))
}
