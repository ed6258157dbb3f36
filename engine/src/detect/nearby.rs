//! The rows around the rule's clock, kept to tell whether sorting by bounds could have misplaced one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use super::eval::{Env, may_pass};
use super::event::Event;
use super::tracked::Tracked;
use crate::plan::{Plan, StepId, Steps};
use crate::time::Time;
use crate::value::key::Key;

/// A row's upper bound, its number among the arrivals, and its step.
pub(super) type Place = (Time, u64, StepId);

/// It is stored, so its form is fixed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Neighbour {
    key: Key,
    bounds: Bounds,
    passes: bool,
}

/// Which rows of some steps count.
#[derive(Clone, Copy)]
pub(super) enum Among {
    Rows(Steps),
    /// Those that meet their step's own condition.
    Events(Steps),
}

#[derive(Default)]
pub(super) struct Nearby {
    pub rows: Tracked<Place, Neighbour>,
    by_key: BTreeSet<(Key, Place)>,
}

impl Nearby {
    /// Notes a row, if the rule cares on which side of an event it lies.
    pub fn add(&mut self, plan: &Plan, event: &Event, bounds: Bounds, number: u64) {
        if !plan.uncertainty.is_some_and(|uncertainty| uncertainty.neighbours.has(event.step)) {
            return;
        }
        let parts = plan.steps[event.step].key.iter().map(|(_, part)| part);
        let Ok(key) = Env::of(plan, event).key(parts) else { return };
        let place = (bounds.hi, number, event.step);
        self.by_key.insert((key.clone(), place));
        self.rows.insert(place, Neighbour { key, bounds, passes: may_pass(plan, event) });
    }

    /// Whether a row that `key` sees, other than arrival `number`, may lie on either side of `bounds`.
    pub fn has_overlapping(&self, key: &Key, bounds: Bounds, number: u64, among: Among) -> bool {
        [key.clone(), Key::default()].into_iter().any(|key| {
            let from = self.by_key.range((key.clone(), (bounds.lo, 0, 0))..);
            from.take_while(|(found, _)| *found == key).any(|(_, place @ (_, arrival, step))| {
                let row = &self.rows[place];
                let counts = match among {
                    Among::Rows(steps) => steps.has(*step),
                    Among::Events(steps) => steps.has(*step) && row.passes,
                };
                counts && *arrival != number && row.bounds.overlaps(&bounds)
            })
        })
    }

    /// Forgets the rows that were surely over before `time`.
    pub fn expire(&mut self, time: Time) {
        while let Some(place) = self.rows.keys().next().copied().filter(|place| place.0 < time) {
            self.rows.remove(&place).map(|row| self.by_key.remove(&(row.key, place)));
        }
    }

    pub fn reindex(&mut self) {
        self.by_key = self.rows.iter().map(|(place, row)| (row.key.clone(), *place)).collect();
    }
}
