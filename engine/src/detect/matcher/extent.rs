//! The three-valued answers to "before" and "within", for sets of events whose times have bounds.

use smallvec::SmallVec;

use crate::detect::bounds::Bounds;
use crate::detect::event::Event;
use crate::time::Time;

/// The answer for several questions together is the least of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Answer {
    No,
    Maybe,
    Yes,
}

impl Answer {
    fn of(is_sure: bool, is_ruled_out: bool) -> Answer {
        match (is_sure, is_ruled_out) {
            (true, _) => Answer::Yes,
            (_, true) => Answer::No,
            _ => Answer::Maybe,
        }
    }
}

/// The least and the greatest of something.
#[derive(Clone, Copy)]
struct Ends<T>(T, T);

impl<T: Ord + Copy> Ends<T> {
    fn add(&mut self, value: T) {
        *self = Ends(self.0.min(value), self.1.max(value));
    }
}

/// The events of one clock, or those that have no exact reading.
struct Group {
    clock: Option<u64>,
    /// Equal readings go by position.
    readings: Ends<(Time, u64)>,
    lo: Ends<Time>,
    hi: Ends<Time>,
    drift: u32,
}

/// All that "before" and "within" need to know of a set of events.
#[derive(Default)]
pub(super) struct Extent(SmallVec<[Group; 2]>);

impl Extent {
    pub fn of<'e>(events: impl Iterator<Item = &'e Event>) -> Extent {
        let mut extent = Extent::default();
        events.for_each(|event| extent.add_event(event));
        extent
    }

    /// A derived event that spans its events occurs at all of them.
    fn add_event(&mut self, event: &Event) {
        self.add(event.bounds(), event.position);
        if event.began().0 < event.position {
            event.inner.iter().for_each(|inner| self.add_event(inner));
        }
    }

    pub fn add(&mut self, Bounds { lo, hi, reading, drift, .. }: Bounds, position: u64) {
        let (clock, at) = (reading.map(|r| r.0), (reading.map_or(0, |r| r.1), position));
        let Some(group) = self.0.iter_mut().find(|group| group.clock == clock) else {
            let (readings, lo, hi) = (Ends(at, at), Ends(lo, lo), Ends(hi, hi));
            return self.0.push(Group { clock, readings, lo, hi, drift });
        };
        group.readings.add(at);
        group.lo.add(lo);
        group.hi.add(hi);
        group.drift = group.drift.max(drift);
    }

    /// Whether each of its events came before each of `later`'s.
    pub fn is_before(&self, later: &Extent) -> Answer {
        self.ask(later, |a, b, is_one_clock| match is_one_clock {
            true => Answer::of(a.readings.1 < b.readings.0, true),
            false => Answer::of(a.hi.1 < b.lo.0, b.hi.0 < a.lo.1),
        })
    }

    /// Whether no two of its events are more than `most` apart.
    pub fn is_within(&self, most: i64) -> Answer {
        self.ask(self, |a, b, is_one_clock| {
            if is_one_clock {
                return Answer::of(b.readings.1.0 - a.readings.0.0 <= most, true);
            }
            let drifted = i128::from(most) * i128::from(a.drift.max(b.drift)) / 1_000_000;
            let (longest, shortest) = (b.hi.1 - a.lo.0, b.lo.1 - a.hi.0);
            Answer::of(i128::from(most - longest) >= drifted, i128::from(shortest - most) > drifted)
        })
    }

    fn ask(&self, other: &Extent, pair: impl Fn(&Group, &Group, bool) -> Answer) -> Answer {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let answers = pairs.map(|(a, b)| pair(a, b, a.clock.is_some() && a.clock == b.clock));
        answers.min().unwrap_or(Answer::Yes)
    }
}
