//! Intervals. `line` follows one track's edges, `feed` brings events to the lines, `decide` says what
//! they give rise to, and `solve` finds the solutions of `INTERVALS`. `reading` keeps a `WHILE` true
//! to its table, and `alert` gives an interval a life cycle. This file keeps the books.
//!
//! A *group* is the lines of one interval event for one key. Where only some tracks have a key, the
//! group with no key follows the others, and a key starts with a copy of it.

mod alert;
mod crossing;
mod decide;
mod feed;
mod history;
mod inert;
mod line;
mod queue;
mod reading;
mod seed;
mod show;
mod solve;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(super) use feed::span_of;
pub(super) use line::{Group, Line};
pub(super) use queue::Slot;
pub(super) use reading::{Reading, identity};
pub use seed::{Recent, Unseeded};

use self::alert::Alerts;
use self::queue::Queues;
use self::reading::Readings;
use self::seed::Seeds;
use super::event::Event;
use super::fact::{Fact, Facts, Subject};
use super::tracked::Tracked;
use crate::plan::{Form, IntervalEvent, Origin, Plan, StepId};
use crate::time::{Time, earliest};
use crate::value::key::Key;

/// An interval event by its place in the plan, and a key.
pub(super) type GroupId = (usize, Key);
type Live = Group<Arc<Event>>;

#[derive(Default)]
pub(super) struct Intervals {
    pub groups: Tracked<GroupId, Live>,
    pub queues: Queues,
    pub seeds: Seeds,
    pub readings: Readings,
    pub alerts: Alerts,
    /// The rule's start, if rows from before it were replayed. Nothing fires before that.
    pub quiet_until: Option<Time>,
    wakes: BTreeSet<(Time, GroupId)>,
    /// Open intervals by the position of what opened them, with their tracks.
    open: BTreeSet<(u64, GroupId, usize)>,
    /// For the latest row of each open `WHILE`, the key that it holds open.
    holders: BTreeMap<(StepId, u64), Key>,
}

/// Whether a group is the one that a track's intervals belong to, and not a copy or a stand-in.
fn owns(event: &IntervalEvent, track: usize, key: &Key) -> bool {
    event.tracks[track].is_keyed != key.is_empty()
}

fn is_mixed(event: &IntervalEvent) -> bool {
    event.tracks.iter().any(|track| track.is_keyed != event.tracks[0].is_keyed)
}

impl Intervals {
    pub fn len(&self) -> usize {
        self.open.len() + self.queues.len()
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.wakes.first().map(|(time, _)| *time)
    }

    /// The keys that have a group of an interval event, the empty one first in any case.
    fn keys(&self, event: usize) -> Vec<Key> {
        let groups = self.groups.range((event, Key::default())..(event + 1, Key::default()));
        let keyed = groups.map(|((_, key), _)| key.clone()).filter(|key| !key.is_empty());
        [Key::default()].into_iter().chain(keyed).collect()
    }

    /// Takes a group out, to be changed and `put` back.
    fn take(&mut self, plan: &Plan, id: &GroupId) -> Live {
        if let Some(group) = self.groups.remove(id) {
            self.index(plan, id, &group, false);
            return group;
        }
        let (event, keyless) = (&plan.intervals[id.0], (id.0, Key::default()));
        if id.1.is_empty() || !is_mixed(event) {
            return Group::new(event.tracks.len());
        }
        for track in 0..event.tracks.len() {
            let shared: Vec<_> = self.queues.of(&keyless, track).cloned().collect();
            shared.into_iter().for_each(|interval| self.queues.push(id, track, interval));
        }
        self.groups.get(&keyless).cloned().unwrap_or_else(|| Group::new(event.tracks.len()))
    }

    /// Keeps a group, unless `take` would make it again as it is.
    fn put(&mut self, plan: &Plan, id: &GroupId, mut group: Live) {
        let event = &plan.intervals[id.0];
        group.wake = self.wake(plan, id, &group);
        let mut owned =
            group.lines.iter().enumerate().filter(|(track, _)| owns(event, *track, &id.1));
        if group.wake.is_some()
            || owned.any(|(_, line)| !line.is_blank())
            || (is_mixed(event) && event.has_queues())
        {
            self.index(plan, id, &group, true);
            self.groups.insert(id.clone(), group);
        }
    }

    fn wake(&self, plan: &Plan, id: &GroupId, group: &Live) -> Option<Time> {
        let event = &plan.intervals[id.0];
        let lasted = match (&event.form, &group.lines[0]) {
            (Form::Lasts(length), Line { open: Some((start, _)), has_lasted: false, .. }) => {
                Some(start + length)
            }
            (Form::Alert(alert), _) => self.next_event(alert, &id.1),
            _ => None,
        };
        let expiry =
            event.within.filter(|_| decide::is_on_the_clock(plan, event)).and_then(|within| {
                let heads =
                    (0..event.tracks.len()).filter_map(|track| self.queues.of(id, track).next());
                heads.map(|head| decide::anchor(event, head) + within + 1).min()
            });
        earliest([group.instant, lasted, expiry])
    }

    fn index(&mut self, plan: &Plan, id: &GroupId, group: &Live, is_there: bool) {
        fn set<T: Ord>(all: &mut BTreeSet<T>, entry: T, is_there: bool) {
            if is_there {
                all.insert(entry)
            } else {
                all.remove(&entry)
            };
        }
        let event = &plan.intervals[id.0];
        group.wake.into_iter().for_each(|wake| set(&mut self.wakes, (wake, id.clone()), is_there));
        for (track, line) in
            group.lines.iter().enumerate().filter(|(track, _)| owns(event, *track, &id.1))
        {
            let Some((_, opener)) = line.open.as_ref().or(line.next.as_ref()) else { continue };
            set(&mut self.open, (opener.position, id.clone(), track), is_there);
            if let Origin::While { rows, .. } = event.tracks[track].origin
                && line.current().is_some()
            {
                match is_there {
                    true => self.holders.insert((rows, line.latest), id.1.clone()),
                    false => self.holders.remove(&(rows, line.latest)),
                };
            }
        }
    }

    /// The position of what `drop_oldest` would drop. Open intervals go last, as no row may come
    /// to open them again.
    pub fn oldest(&self) -> Option<u64> {
        self.queues.oldest().map(|slot| slot.2).or_else(|| Some(self.open.first()?.0))
    }

    /// Gives how many partial matches that was.
    pub fn drop_oldest(&mut self, plan: &Plan, facts: &mut Facts) -> u64 {
        let mut note = |key: &Key| facts.note(key, || (Subject::None, Fact::IntervalDropped));
        if let Some(slot) = self.queues.oldest() {
            note(&slot.0.1);
            let group = self.take(plan, &slot.0);
            self.queues.remove(&slot);
            self.put(plan, &slot.0, group);
        } else if let Some((_, id, track)) = self.open.pop_first() {
            note(&id.1);
            for key in if id.1.is_empty() { self.keys(id.0) } else { vec![id.1] } {
                let mut group = self.take(plan, &(id.0, key.clone()));
                group.lines[track] = Line::default();
                self.put(plan, &(id.0, key), group);
            }
        }
        1
    }

    /// Indexes what was restored. An edit may have moved the deadlines.
    pub fn reindex(&mut self, plan: &Plan) {
        self.readings.reindex();
        let all: Vec<_> =
            self.groups.iter().map(|(id, group)| (id.clone(), group.clone())).collect();
        for (id, mut group) in all {
            group.wake = self.wake(plan, &id, &group);
            self.index(plan, &id, &group, true);
            self.groups.restore(id, Some(group));
        }
    }
}
