//! Events as steps take them, and the trail of those that a partial match holds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::bounds::Bounds;
use crate::change::Change;
use crate::plan::{Plan, Source, StepId};
use crate::time::{RANGE, Time};
use crate::value::Computed;

/// The values of a step's notes, in their order.
pub(super) type Notes = Vec<Computed<'static>>;

/// One occurrence, as one step sees it. The events of one row share a position.
///
/// An interval is an event that began at its start and has its end for a time. Where it has no start
/// or no end yet, that is `Time::MIN` or `Time::MAX`.
pub(super) struct Event {
    pub step: StepId,
    pub position: u64,
    /// Where it stands on the rule's clock, which for sorted bounds is the upper one.
    pub time: Time,
    /// Where and when it began, which for a derived event is before it occurred.
    pub began: (u64, Time),
    /// None for a time event, a derived one or an interval.
    pub change: Option<Arc<Change>>,
    /// The events that a derived one is made of.
    pub inner: Trail,
    pub notes: Notes,
    /// Only in a rule whose times are uncertain.
    pub uncertain: Option<Box<Uncertain>>,
}

/// It is stored, so its form is fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Uncertain {
    pub bounds: Bounds,
    /// Tells its row from the others that are nearby.
    pub arrival: u64,
    /// Whether it rests on an order that its bounds leave open.
    pub is_maybe: bool,
}

impl Event {
    pub fn new(
        step: StepId,
        position: u64,
        time: Time,
        change: Option<Arc<Change>>,
        notes: Notes,
    ) -> Event {
        Event {
            step,
            position,
            time,
            began: (position, time),
            change,
            inner: Trail::default(),
            notes,
            uncertain: None,
        }
    }

    /// Events are shared, so a copy is made only on purpose.
    pub fn copy(&self) -> Event {
        let (change, inner, notes) = (self.change.clone(), self.inner.clone(), self.notes.clone());
        Event { change, inner, notes, uncertain: self.uncertain.clone(), ..*self }
    }

    pub fn bounds(&self) -> Bounds {
        self.uncertain.as_ref().map_or(Bounds::exact(self.time), |uncertain| uncertain.bounds)
    }

    /// Its time as users know it.
    pub fn stated(&self) -> Time {
        self.uncertain.as_ref().map_or(self.time, |uncertain| uncertain.bounds.stated)
    }

    pub fn arrival(&self) -> u64 {
        self.uncertain.as_ref().map_or(0, |uncertain| uncertain.arrival)
    }

    pub fn is_maybe(&self) -> bool {
        self.uncertain.as_ref().is_some_and(|uncertain| uncertain.is_maybe)
    }

    /// When it began, as users know it.
    pub fn stated_start(&self) -> Time {
        match self.uncertain {
            Some(_) if self.began.0 < self.position => {
                self.inner.iter().map(|inner| inner.stated_start()).fold(self.stated(), Time::min)
            }
            Some(_) => self.stated(),
            None => self.began.1,
        }
    }

    /// This event or the latest inside it that is `step`'s.
    pub fn find(&self, step: StepId) -> Option<&Event> {
        if self.step == step { Some(self) } else { self.parts().find(step) }
    }

    /// A closing row holds its event as a reading, for the key alone.
    fn parts(&self) -> &Trail {
        if self.change.is_some() { Trail::EMPTY } else { &self.inner }
    }

    /// The start and end of an interval as users know them, unless it has none.
    pub fn edges(&self) -> [Option<Time>; 2] {
        [self.began.1, self.time].map(|edge| {
            let row = self.inner.iter().find(|row| row.time == edge);
            RANGE.contains(&edge).then(|| row.map_or(edge, |row| row.stated()))
        })
    }

    /// The position that adjacency goes by. The edge of an interval comes after the row that made it.
    pub fn cause(&self, plan: &Plan) -> u64 {
        if !matches!(plan.steps[self.step].source, Source::Intervals) {
            return self.began.0;
        }
        let row = self.inner.flattened().into_iter().rfind(|event| event.change.is_some());
        row.map_or(self.began.0, |row| row.position.min(self.began.0))
    }

    /// Whether a row is behind it. Only such events are used up by `report = once`.
    pub fn has_row(&self) -> bool {
        self.change.is_some() || self.inner.iter().any(|event| event.has_row())
    }

    /// A derived event that is made of keyless events has no key, though its step may.
    pub fn has_key(&self, plan: &Plan) -> bool {
        let step = &plan.steps[self.step];
        match step.source {
            Source::Derived { .. } if self.inner.iter().next().is_none() => !step.key.is_empty(),
            Source::Derived { rekeyed: false, .. } | Source::Intervals => {
                self.inner.iter().any(|event| event.has_key(plan))
            }
            _ => !step.key.is_empty(),
        }
    }

    /// Adds this event and those inside it.
    pub fn flatten<'e>(&'e self, all: &mut Vec<&'e Event>) {
        self.parts().iter().for_each(|event| event.flatten(all));
        all.push(self);
    }
}

/// Events, newest first. Partial matches that forked share what they have in common.
#[derive(Clone, Default)]
pub(super) struct Trail(Option<Arc<Link>>);

struct Link {
    event: Arc<Event>,
    earlier: Trail,
}

impl Trail {
    pub const EMPTY: &'static Trail = &Trail(None);

    pub fn with(&self, event: Arc<Event>) -> Trail {
        Trail(Some(Arc::new(Link { event, earlier: self.clone() })))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Event>> {
        std::iter::successors(self.0.as_ref(), |link| link.earlier.0.as_ref())
            .map(|link| &link.event)
    }

    pub fn find(&self, step: StepId) -> Option<&Event> {
        self.iter().find_map(|event| event.find(step))
    }

    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.iter().map(|event| event.position)
    }

    pub fn last_position(&self) -> u64 {
        self.positions().next().unwrap_or(0)
    }

    /// Where and when the earliest of its events began.
    pub fn began(&self) -> Option<(u64, Time)> {
        self.iter().map(|event| event.began).min()
    }

    /// Every event, those inside derived ones too, oldest first.
    pub fn flattened(&self) -> Vec<&Event> {
        let mut all = Vec::new();
        self.iter().for_each(|event| event.flatten(&mut all));
        all.sort_by_key(|event| event.position);
        all
    }
}

/// Dropping link by link keeps a long run from overflowing the stack.
impl Drop for Link {
    fn drop(&mut self) {
        let mut earlier = self.earlier.0.take();
        while let Some(mut link) = earlier.and_then(Arc::into_inner) {
            earlier = link.earlier.0.take();
        }
    }
}
