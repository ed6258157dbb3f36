//! The options of `USING`, with their defaults.

use chrono_tz::Tz;

use crate::limits;
use crate::time::{DAY, SECOND};

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub report: Report,
    pub throttle: Option<i64>,
    pub max_partial: usize,
    pub order: Order,
    pub lateness: i64,
    pub late: Late,
    pub max_ahead: i64,
    pub zone: Tz,
    pub missed: Missed,
    pub profile: Option<String>,
    pub context: Option<String>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            report: Report::Once,
            throttle: None,
            max_partial: limits::PARTIAL_MATCHES,
            order: Order::Arrival,
            lateness: 5 * SECOND,
            late: Late::SetAside,
            max_ahead: DAY,
            zone: Tz::UTC,
            missed: Missed::All,
            profile: None,
            context: None,
        }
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
