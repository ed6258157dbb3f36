//! Events as steps take them, and the trail of those that a partial match holds.

use std::ops::{Deref, DerefMut};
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
    /// None for a time event, a derived one or an interval.
    pub change: Option<Arc<Change>>,
    /// They read as the event's own fields, and are made when one is first written.
    pub details: Option<Box<Details>>,
}

/// What the event of a plain row lacks. Those are held by the million.
#[derive(Clone, Default)]
pub(super) struct Details {
    /// Where and when it began, if not as it occurred.
    pub start: Option<(u64, Time)>,
    /// The events that a derived one is made of.
    pub inner: Trail,
    pub notes: Notes,
    /// Only in a rule whose times are uncertain.
    pub uncertain: Option<Box<Uncertain>>,
}

impl Deref for Event {
    type Target = Details;

    #[inline]
    fn deref(&self) -> &Details {
        static NONE: Details =
            Details { start: None, inner: Trail::NONE, notes: Vec::new(), uncertain: None };
        self.details.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for Event {
    fn deref_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }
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
    #[inline]
    pub fn new(
        step: StepId,
        position: u64,
        time: Time,
        change: Option<Arc<Change>>,
        notes: Notes,
    ) -> Event {
        let details =
            (!notes.is_empty()).then(|| Box::new(Details { notes, ..Details::default() }));
        Event { step, position, time, change, details }
    }

    /// Events are shared, so a copy is made only on purpose.
    pub fn copy(&self) -> Event {
        Event { change: self.change.clone(), details: self.details.clone(), ..*self }
    }

    pub fn into_notes(self) -> Notes {
        self.details.map_or(Vec::new(), |details| details.notes)
    }

    /// Where and when it began, which for a derived event is before it occurred.
    #[inline]
    pub fn began(&self) -> (u64, Time) {
        self.details.as_ref().and_then(|it| it.start).unwrap_or((self.position, self.time))
    }

    pub fn bounds(&self) -> Bounds {
        self.uncertain.as_ref().map_or(Bounds::exact(self.time), |uncertain| uncertain.bounds)
    }

    /// Its time as users know it.
    #[inline]
    pub fn stated(&self) -> Time {
        self.uncertain.as_ref().map_or(self.time, |uncertain| uncertain.bounds.stated)
    }

    pub fn arrival(&self) -> u64 {
        self.uncertain.as_ref().map_or(0, |uncertain| uncertain.arrival)
    }

    #[inline]
    pub fn is_maybe(&self) -> bool {
        self.uncertain.as_ref().is_some_and(|uncertain| uncertain.is_maybe)
    }

    /// When it began, as users know it.
    pub fn stated_start(&self) -> Time {
        match self.uncertain {
            Some(_) if self.began().0 < self.position => {
                self.inner.iter().map(|inner| inner.stated_start()).fold(self.stated(), Time::min)
            }
            Some(_) => self.stated(),
            None => self.began().1,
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
        [self.began().1, self.time].map(|edge| {
            let row = self.inner.iter().find(|row| row.time == edge);
            RANGE.contains(&edge).then(|| row.map_or(edge, |row| row.stated()))
        })
    }

    /// The position that adjacency goes by. The edge of an interval comes after the row that made it.
    pub fn cause(&self, plan: &Plan) -> u64 {
        if !matches!(plan.steps[self.step].source, Source::Intervals) {
            return self.began().0;
        }
        let row = self.inner.flattened().into_iter().rfind(|event| event.change.is_some());
        row.map_or(self.began().0, |row| row.position.min(self.began().0))
    }

    /// Whether a row is behind it. Only such events are used up by `report = once`.
    pub fn has_row(&self) -> bool {
        self.change.is_some() || self.inner.iter().any(|event| event.has_row())
    }

    /// A derived event that is made of keyless events has no key, though its step may.
    #[inline]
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
#[derive(Clone)]
pub(super) struct Trail(Events);

/// The two oldest need no link, and most matches have no more.
#[derive(Clone)]
enum Events {
    Short(Arc<Event>, Option<Arc<Event>>),
    Linked(Option<Arc<Link>>),
}

struct Link {
    event: Arc<Event>,
    earlier: Trail,
}

impl Default for Trail {
    #[inline]
    fn default() -> Trail {
        Trail::NONE
    }
}

impl Trail {
    const NONE: Trail = Trail(Events::Linked(None));
    pub const EMPTY: &'static Trail = &Trail::NONE;

    #[inline]
    pub fn with(&self, event: Arc<Event>) -> Trail {
        Trail(match &self.0 {
            Events::Linked(None) => Events::Short(event, None),
            Events::Short(first, None) => Events::Short(event, Some(Arc::clone(first))),
            _ => Events::Linked(Some(Arc::new(Link { event, earlier: self.clone() }))),
        })
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Event>> {
        let (mut rest, mut oldest) = (self, None);
        std::iter::from_fn(move || match &rest.0 {
            Events::Short(event, earlier) => {
                (rest, oldest) = (Trail::EMPTY, earlier.as_ref());
                Some(event)
            }
            Events::Linked(Some(link)) => {
                rest = &link.earlier;
                Some(&link.event)
            }
            Events::Linked(None) => oldest.take(),
        })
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
        self.iter().map(|event| event.began()).min()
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
        let mut earlier = std::mem::take(&mut self.earlier);
        while let Events::Linked(Some(link)) = earlier.0
            && let Some(mut link) = Arc::into_inner(link)
        {
            earlier = std::mem::take(&mut link.earlier);
        }
    }
}
