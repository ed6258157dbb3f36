//! One alert, from when it is pending until it has resolved.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use ulid::Ulid;

use super::event::Event;
use super::json::{event_json, key_of};
use crate::plan::{self, Plan};
use crate::time::Time;

/// It is stored, with its row as that event's place in the blob, so its form is fixed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Life<E> {
    pub id: u128,
    pub since: Time,
    pub fired_at: Option<Time>,
    /// When `fired` went out, which reminders and escalations count from.
    pub told_at: Option<Time>,
    /// When the throttle ends that keeps it from that.
    pub throttled_until: Option<Time>,
    /// How long after `told_at` the last reminder and the last escalation were due.
    pub reminded: i64,
    pub escalated: i64,
    pub end: Option<(Time, Reason)>,
    pub row: E,
}

/// Why an alert has resolved. It is stored, so variants are only ever added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Its condition has failed, or its `UNTIL` holds.
    Recovered,
    /// Its key's row has gone.
    RowGone,
    /// Its rule was deleted.
    RuleDeleted,
    /// Its rule has started afresh.
    RuleReset,
    /// It was the oldest at `max_partial`.
    Dropped,
}

/// An alert as it now stands. One that ends before it has fired is to be forgotten.
#[derive(Clone)]
pub struct Alert(pub(super) Life<Arc<Event>>);

impl Alert {
    /// The same from when it is pending until it has resolved.
    pub fn id(&self) -> String {
        Ulid(self.0.id).to_string()
    }

    /// When its condition came to hold.
    pub fn since(&self) -> Time {
        self.0.since
    }

    /// When it fired, unless it is pending.
    pub fn fired_at(&self) -> Option<Time> {
        self.0.fired_at
    }

    /// When it ended and why, unless it is open.
    pub fn end(&self) -> Option<(Time, Reason)> {
        self.0.end
    }

    /// The values of its key. `plan` is the one that it came from.
    pub fn key(&self, plan: &Plan) -> Vec<Json> {
        key_of(plan, &self.0.row)
    }

    /// Its key's latest row, as an event of a firing.
    pub fn event(&self, plan: &Plan) -> Json {
        event_json(plan, &self.0.row).unwrap_or_default()
    }
}

impl Reason {
    /// As alerts show it.
    pub fn name(self) -> &'static str {
        match self {
            Reason::Recovered => "recovered",
            Reason::RowGone => "row_gone",
            Reason::RuleDeleted => "rule_deleted",
            Reason::RuleReset => "rule_reset",
            Reason::Dropped => "dropped",
        }
    }
}

impl<E> Life<E> {
    pub fn map<F>(&self, replace: impl FnOnce(&E) -> Option<F>) -> Option<Life<F>> {
        let Life {
            id, since, fired_at, told_at, throttled_until, reminded, escalated, end, ..
        } = *self;
        let row = replace(&self.row)?;
        Some(Life { id, since, fired_at, told_at, throttled_until, reminded, escalated, end, row })
    }

    /// The next of its reminders, and of its escalations, each by its delay.
    pub fn delays(&self, alert: &plan::Alert) -> [Option<i64>; 2] {
        let reminder = alert.reminds_every.map(|period| (self.reminded / period + 1) * period);
        [reminder, alert.escalation_after(self.escalated)]
    }
}
