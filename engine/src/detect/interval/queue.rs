//! Intervals that are over and may still be part of a solution: a queue for each track of each group.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::GroupId;
use crate::detect::event::Event;
use crate::detect::tracked::Tracked;

/// A group, a track and an interval's position.
pub(in crate::detect) type Slot = (GroupId, usize, u64);

/// One map for all queues, so that a save writes only the intervals that came or went.
#[derive(Default)]
pub(in crate::detect) struct Queues {
    pub all: Tracked<Slot, Arc<Event>>,
    ages: BTreeSet<(u64, GroupId, usize)>,
}

impl Queues {
    /// A queue, from its head.
    pub fn of<'q>(
        &'q self,
        id: &GroupId,
        track: usize,
    ) -> impl Iterator<Item = &'q Arc<Event>> + use<'q> {
        self.all.range((id.clone(), track, 0)..=(id.clone(), track, u64::MAX)).map(|(_, own)| own)
    }

    pub fn push(&mut self, id: &GroupId, track: usize, interval: Arc<Event>) {
        self.ages.insert((interval.position, id.clone(), track));
        self.all.insert((id.clone(), track, interval.position), interval);
    }

    pub fn remove(&mut self, slot: &Slot) {
        self.all.remove(slot);
        self.ages.remove(&(slot.2, slot.0.clone(), slot.1));
    }

    /// Drops heads for as long as they meet `test`.
    pub fn drop_while(&mut self, id: &GroupId, track: usize, test: impl Fn(&Event) -> bool) {
        let gone: Vec<_> =
            self.of(id, track).take_while(|own| test(own)).map(|own| own.position).collect();
        gone.into_iter().for_each(|position| self.remove(&(id.clone(), track, position)));
    }

    pub fn oldest(&self) -> Option<Slot> {
        self.ages.first().map(|(position, id, track)| (id.clone(), *track, *position))
    }

    pub fn reindex(&mut self) {
        self.ages = self.all.keys().map(|(id, track, at)| (*at, id.clone(), *track)).collect();
    }
}
