//! The options of `USING`, with their defaults.

use watchword_tah::Margins;

use super::Plan;
use crate::limits;
use crate::row::Query;
use crate::time::{DAY, SECOND};
use crate::zone::Zone;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub report: Report,
    pub throttle: Option<i64>,
    pub max_partial: usize,
    pub max_depth: i16,
    pub max_rate: Option<(u32, i64)>,
    pub stops_loops: bool,
    pub order: Order,
    pub lateness: i64,
    pub late: Late,
    pub max_ahead: i64,
    pub derived_time: DerivedTime,
    pub derived_delay: i64,
    /// `priority = raw`.
    pub rows_go_first: bool,
    pub max_wait: i64,
    /// `maybe = skip`.
    pub skips_maybe: bool,
    pub zone: Zone,
    pub missed: Missed,
    /// With `start = existing`, how long before the start a partial match can have begun.
    pub lead_in: Option<i64>,
    pub recheck: i64,
    /// By `sensitivity`.
    pub margins: Margins,
    /// Of a query's run.
    pub timeout: Option<i64>,
    pub profile: Option<String>,
    pub context: Option<String>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            report: Report::Once,
            throttle: None,
            max_partial: limits::PARTIAL_MATCHES,
            max_depth: 32,
            max_rate: None,
            stops_loops: true,
            order: Order::Arrival,
            lateness: 5 * SECOND,
            late: Late::SetAside,
            max_ahead: DAY,
            derived_time: DerivedTime::Span,
            derived_delay: 0,
            rows_go_first: false,
            max_wait: 60 * SECOND,
            skips_maybe: false,
            zone: Zone::UTC,
            missed: Missed::All,
            lead_in: None,
            recheck: 60 * SECOND,
            margins: Margins::NORMAL,
            timeout: None,
            profile: None,
            context: None,
        }
    }
}

impl Plan {
    /// How many microseconds a rule over several sources waits for a silent one.
    pub fn max_wait(&self) -> i64 {
        self.options.max_wait
    }

    /// How many microseconds a run of one of its queries may take.
    pub fn timeout(&self, query: &Query) -> i64 {
        self.options.timeout.unwrap_or(query.period.min(60 * SECOND))
    }

    /// The name of its time zone.
    pub fn zone(&self) -> &'static str {
        self.options.zone.name()
    }

    /// The depth of a cascade at which the rule's firings no longer run its actions.
    pub fn max_depth(&self) -> i16 {
        self.options.max_depth
    }

    /// How many firings may run its actions in how many microseconds, if `max_rate` is a rate.
    pub fn max_rate(&self) -> Option<(u32, i64)> {
        self.options.max_rate
    }

    /// Whether `max_rate` is `auto`, which stops only a rule that keeps setting itself off.
    pub fn stops_loops(&self) -> bool {
        self.options.stops_loops
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    All,
    Each,
    Once,
    Latest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Arrival,
    Occurrence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DerivedTime {
    Span,
    Last,
    Detection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Late {
    SetAside,
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Missed {
    All,
    Last,
    Skip,
}
