//! The virtual clock, and times as scenarios write them.

use crate::diagnostic::{Fallible, Fault, Span};
use crate::row::Type;
use crate::syntax::Parser;
use crate::time::{self, DAY, Time};
use crate::value::{Value, calendar};
use crate::zone::Zone;

/// Where a scenario starts unless it says otherwise: a Monday morning.
pub const START: &str = "2026-01-05 09:00";

#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub now: Time,
    pub zone: Zone,
}

/// A timestamp, or a time of day.
pub(super) struct Moment {
    pub text: String,
    pub span: Span,
}

impl Moment {
    pub fn parse(parser: &mut Parser<'_>) -> Fallible<Moment> {
        let span = parser.span();
        Ok(Moment { text: parser.text("a time in single quotes")?, span })
    }
}

impl Clock {
    pub fn start(zone: Zone, at: Option<&Moment>) -> Fallible<Clock> {
        let usual = Clock { now: 0, zone }.read(START).unwrap_or_default();
        let clock = Clock { now: usual, zone };
        Ok(Clock { now: at.map_or(Ok(usual), |moment| clock.time(moment))?, zone })
    }

    /// A time of day is one of the clock's own day.
    pub fn read(self, text: &str) -> Option<Time> {
        let time = match calendar::clock(text) {
            Some(of_day) => {
                let local = calendar::to_local(self.now.into(), self.zone);
                calendar::from_local(local - local.rem_euclid(DAY.into()) + of_day, self.zone)
            }
            None => calendar::parse(&Type::Timestamptz, text, self.zone)?,
        };
        time.try_into().ok().filter(|time| time::RANGE.contains(time))
    }

    pub fn time(self, moment: &Moment) -> Fallible<Time> {
        self.read(&moment.text).ok_or_else(|| {
            Fault::new("bad_time", moment.span, format!("'{}' is no time", moment.text))
                .hint("write '10:30' or '2026-01-31 10:30'")
        })
    }

    pub fn show(self, time: Time) -> String {
        let text = Value::Time(time.into()).into_text(&Type::Timestamptz, self.zone);
        text.unwrap_or_default().into_owned()
    }
}
