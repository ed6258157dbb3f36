//! What goes into a matcher and what comes out: each step's verdict on an occurrence, and matches.

use std::sync::Arc;

use super::event::{Event, Trail};
use super::few::Few;
use crate::time::Time;
use crate::value::key::Key;

/// What one step made of an occurrence.
pub(super) struct Judged {
    pub step: usize,
    pub key: Key,
    /// None if it failed the step's condition, and only counts as part of the view.
    pub event: Option<Arc<Event>>,
}

pub(super) type Verdicts = Few<Judged>;

pub(super) struct Match {
    pub key: Key,
    pub trail: Trail,
    /// Where and when it began, if not with the first event of its trail.
    pub began: Option<(u64, Time)>,
    pub end: Time,
    pub is_maybe: bool,
}

impl Match {
    /// In `began`, the position at which it enters the stream.
    pub const HERE: u64 = u64::MAX;
}
