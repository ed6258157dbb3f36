//! An alert's durations, and which actions run on which of its events.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Call, Form, Plan};

/// What can happen to an alert that has held for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertEvent {
    /// It has held for `FOR`.
    Fired,
    /// `REMIND EVERY`.
    Reminded,
    /// `ESCALATE AFTER`.
    Escalated,
    /// It is over.
    Resolved,
}

/// An event of an alert. An escalation comes with its delay, and the others with 0.
pub type Occasion = (AlertEvent, i64);

#[derive(Debug, Default)]
pub(crate) struct Alert {
    pub lasts: i64,
    pub reminds_every: Option<i64>,
    /// Each with its part of the plan's calls.
    pub handlers: Vec<(Occasion, Range<usize>)>,
}

impl AlertEvent {
    /// As firings show it.
    pub fn name(self) -> &'static str {
        match self {
            AlertEvent::Fired => "fired",
            AlertEvent::Reminded => "reminded",
            AlertEvent::Escalated => "escalated",
            AlertEvent::Resolved => "resolved",
        }
    }
}

impl Alert {
    /// The delay of the escalation that follows the one after `delay`.
    pub fn escalation_after(&self, delay: i64) -> Option<i64> {
        self.handlers.iter().map(|((_, after), _)| *after).filter(|after| *after > delay).min()
    }
}

impl Plan {
    pub(crate) fn alert(&self) -> Option<&Alert> {
        if let Form::Alert(alert) = &self.intervals.first()?.form { Some(alert) } else { None }
    }

    /// Whether it is an `ALERT`.
    pub fn is_alert(&self) -> bool {
        self.alert().is_some()
    }

    /// Whether it is an `ALERT` that judges each row by itself, so that their order cannot matter.
    pub(crate) fn alerts_row_by_row(&self) -> bool {
        let [watched] = self.tables() else { return false };
        let (primary_key, key) = (&watched.table.primary_key, self.key_columns(0));
        let is_in_key = |name: &String| key.iter().flatten().any(|column| column.name == *name);
        self.is_alert()
            && !primary_key.is_empty()
            && primary_key.iter().all(is_in_key)
            && self.steps.iter().all(|step| step.windows().next().is_none())
    }

    /// Whether an alert tells an action that it fires only by escalating.
    pub fn only_escalates_to(&self, action: &str) -> bool {
        let handlers = self.alert().into_iter().flat_map(|alert| &alert.handlers);
        let calling =
            handlers.filter(|(_, at)| self.calls[at.clone()].iter().any(|it| it.action == action));
        let events = Vec::from_iter(calling.map(|((event, _), _)| *event));
        events.contains(&AlertEvent::Escalated) && !events.contains(&AlertEvent::Fired)
    }

    /// The calls for one firing. Of escalations, the last that is due by the delay is meant.
    pub(crate) fn calls_on(&self, occasion: Option<Occasion>) -> &[Call] {
        let Some(alert) = self.alert() else { return &self.calls };
        let (event, delay) = occasion.unwrap_or((AlertEvent::Fired, 0));
        let meant =
            alert.handlers.iter().filter(|((of, after), _)| *of == event && *after <= delay);
        meant.max_by_key(|((_, after), _)| *after).map_or(&[], |(_, at)| &self.calls[at.clone()])
    }
}
