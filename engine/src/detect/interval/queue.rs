//! Intervals that are over and may still be part of a solution: a queue for each track of each group.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::GroupId;
use crate::detect::event::Event;

/// A group, a track and an interval's position.
pub(in crate::detect) type Slot = (GroupId, usize, u64);

/// Joining a queue and leaving from its head cost the same however long it is.
#[derive(Default)]
pub(in crate::detect) struct Queues {
    /// Each in the order of positions, and none empty.
    queues: BTreeMap<(GroupId, usize), VecDeque<Queued>>,
    /// The position of each queue's head.
    heads: BTreeSet<(u64, GroupId, usize)>,
    len: usize,
    /// The queues that have unsaved intervals, each with the lowest position among those.
    grown: BTreeMap<(GroupId, usize), u64>,
    /// Stored intervals that have left since the last save.
    gone: Vec<Slot>,
}

struct Queued {
    /// The interval's own, kept here so that a search reads no events.
    position: u64,
    interval: Arc<Event>,
    is_stored: bool,
}

/// Where a position is or belongs. It is nearly always at one end.
fn place(queue: &VecDeque<Queued>, position: u64) -> Result<usize, usize> {
    match (queue.front(), queue.back()) {
        (Some(head), _) if head.position == position => Ok(0),
        (_, Some(last)) if last.position < position => Err(queue.len()),
        _ => queue.binary_search_by_key(&position, |queued| queued.position),
    }
}

impl Queues {
    pub fn len(&self) -> usize {
        self.len
    }

    /// A queue, from its head.
    pub fn of<'q>(
        &'q self,
        id: &GroupId,
        track: usize,
    ) -> impl Iterator<Item = &'q Arc<Event>> + use<'q> {
        self.queues.get(&(id.clone(), track)).into_iter().flatten().map(|queued| &queued.interval)
    }

    /// Every interval, with its group and track.
    pub fn iter(&self) -> impl Iterator<Item = (&GroupId, usize, &Arc<Event>)> {
        self.queues.iter().flat_map(|((id, track), queue)| {
            queue.iter().map(move |queued| (id, *track, &queued.interval))
        })
    }

    pub fn push(&mut self, id: &GroupId, track: usize, interval: Arc<Event>) {
        let position = interval.position;
        self.remove(&(id.clone(), track, position));
        let lowest = self.grown.entry((id.clone(), track)).or_insert(position);
        *lowest = position.min(*lowest);
        self.insert(id, track, Queued { position, interval, is_stored: false });
    }

    pub fn remove(&mut self, slot: &Slot) {
        if self.take(slot).is_some_and(|queued| queued.is_stored) {
            self.gone.push(slot.clone());
        }
    }

    /// Drops heads for as long as they meet `test`.
    pub fn drop_while(&mut self, id: &GroupId, track: usize, test: impl Fn(&Event) -> bool) {
        let gone: Vec<_> = self
            .of(id, track)
            .take_while(|interval| test(interval))
            .map(|interval| interval.position)
            .collect();
        gone.into_iter().for_each(|position| self.remove(&(id.clone(), track, position)));
    }

    pub fn oldest(&self) -> Option<Slot> {
        self.heads.first().map(|(position, id, track)| (id.clone(), *track, *position))
    }

    /// What to store, `None` for an interval that is gone: those that changed, or for a checkpoint
    /// all of the groups that meet its test.
    pub fn take_changes(
        &mut self,
        checkpoint: Option<impl Fn(&GroupId) -> bool>,
    ) -> Vec<(Slot, Option<Arc<Event>>)> {
        let (mut grown, gone) = (std::mem::take(&mut self.grown), std::mem::take(&mut self.gone));
        let all = checkpoint.is_some();
        if let Some(test) = checkpoint {
            let names = self.queues.keys().filter(|(id, _)| test(id));
            grown = names.map(|name| (name.clone(), 0)).collect();
        }
        let mut changes =
            Vec::from_iter(gone.into_iter().filter(|_| !all).map(|slot| (slot, None)));
        for (name, lowest) in grown {
            let Some(queue) = self.queues.get_mut(&name) else { continue };
            let (Ok(first) | Err(first)) = place(queue, lowest);
            for queued in queue.range_mut(first..).filter(|queued| all || !queued.is_stored) {
                queued.is_stored = true;
                changes.push((
                    (name.0.clone(), name.1, queued.position),
                    Some(queued.interval.clone()),
                ));
            }
        }
        changes
    }

    /// Applies a stored entry, which is no change.
    pub fn restore(&mut self, slot: Slot, interval: Option<Arc<Event>>) {
        self.take(&slot);
        let (id, track, position) = slot;
        if let Some(interval) = interval {
            self.insert(&id, track, Queued { position, interval, is_stored: true });
        }
    }

    fn insert(&mut self, id: &GroupId, track: usize, new: Queued) {
        let queue = self.queues.entry((id.clone(), track)).or_default();
        let (Ok(at) | Err(at)) = place(queue, new.position);
        if at == 0 {
            queue.front().map(|head| self.heads.remove(&(head.position, id.clone(), track)));
            self.heads.insert((new.position, id.clone(), track));
        }
        queue.insert(at, new);
        self.len += 1;
    }

    fn take(&mut self, (id, track, position): &Slot) -> Option<Queued> {
        let name = (id.clone(), *track);
        let queue = self.queues.get_mut(&name)?;
        let at = place(queue, *position).ok()?;
        let taken = queue.remove(at)?;
        self.len -= 1;
        if at == 0 {
            self.heads.remove(&(*position, id.clone(), *track));
            self.heads.extend(queue.front().map(|head| (head.position, id.clone(), *track)));
        }
        if queue.is_empty() {
            self.queues.remove(&name);
            self.grown.remove(&name);
        }
        Some(taken)
    }
}
