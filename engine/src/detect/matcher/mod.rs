//! Runs one matcher over all its keys, and keeps the books: timers, counts and what to store.
//!
//! The partition with no key sees only events that have none. A key that has no partition stands
//! where that one does, so it gets a copy when it first needs its own.

mod extent;
mod notes;
pub(super) mod partition;
mod select;
pub(super) mod thread;
mod uncertain;
mod walk;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;
use smallvec::SmallVec;

use self::partition::{Attempt, Complete, Partition};
use self::thread::Thread;
use self::walk::{Fork, Offer, Walk};
use super::fact::{Became, Fact, Outlook, Subject};
use super::nearby::Nearby;
use super::output::Output;
use super::remembered::Remembered;
use super::ticks;
use super::verdict::{Judged, Match};
use crate::plan::{Matcher, Plan, Report, StepId, Steps};
use crate::time::Time;
use crate::value::key::Key;

const KEYLESS: usize = 0;
/// Stale entries are swept once they outnumber the live ones by this much.
const SLACK: usize = 4096;

/// A matcher's surroundings for one occurrence or deadline.
pub(super) struct Run<'r> {
    pub plan: &'r Plan,
    pub matcher: &'r Matcher,
    /// That matcher's place in the plan.
    pub index: usize,
    pub now: Time,
    pub position: u64,
    /// Whether an absence that ends now is a `maybe`.
    pub is_in_doubt: bool,
    pub nearby: &'r Nearby,
    pub remembered: &'r mut Remembered,
    pub matches: &'r mut VecDeque<(Option<StepId>, Match)>,
    pub output: &'r mut Output,
}

#[derive(Default)]
pub(super) struct RunningMatcher {
    /// A slot other than the first is free when its key is empty.
    pub partitions: Vec<Partition>,
    slots: HashMap<Key, usize>,
    free: Vec<usize>,
    /// Wake time, attempt and slot. An entry is stale unless the attempt still has that time.
    timers: BinaryHeap<Reverse<(Time, u64, usize)>>,
    /// Attempts by age, kept only once the cap has been reached.
    ages: Option<BinaryHeap<Reverse<(u64, Key)>>>,
    threads: usize,
    /// Slots that may have changed since the last save.
    pub dirty: Vec<usize>,
    /// Keys whose stored partition is gone.
    pub removed: Vec<Key>,
    /// Keys that have just become valid, for the intervals that are open then.
    pub opened: Vec<Key>,
    // Buffers that are reused from one event to the next.
    forks: Vec<Fork>,
    complete: Vec<Complete>,
    touched: Vec<usize>,
}

impl RunningMatcher {
    pub fn new(plan: &Plan, index: usize, start: Time) -> RunningMatcher {
        // Bounds whose conditions need the source are worked out again before the first event.
        let open = ticks::open_gates(plan, &plan.matchers[index], start, &mut super::NoDatabase)
            .unwrap_or(0);
        let is_dirty = !plan.matchers[index].gates.is_empty();
        RunningMatcher::of(
            &plan.matchers[index],
            vec![Partition { open, is_dirty, ..Partition::default() }],
        )
    }

    /// From partitions, the first of which has no key.
    pub fn of(matcher: &Matcher, mut partitions: Vec<Partition>) -> RunningMatcher {
        for attempt in partitions.iter_mut().flat_map(|partition| &mut partition.attempts) {
            attempt.wake = attempt.next_wake(matcher);
            attempt.counted = attempt.threads.len();
        }
        let mut running = RunningMatcher { partitions, ..RunningMatcher::default() };
        running.rebuild();
        running
    }

    /// Closes up the free slots, and makes the indexes anew without their stale entries.
    fn rebuild(&mut self) {
        let mut slot = 0..;
        self.partitions
            .retain(|partition| slot.next() == Some(KEYLESS) || !partition.key.is_empty());
        self.partitions.shrink_to_fit();
        let all = || self.partitions.iter().enumerate();
        let attempts =
            || all().flat_map(|(slot, p)| p.attempts.iter().map(move |attempt| (slot, attempt)));
        self.slots = all().skip(1).map(|(slot, partition)| (partition.key.clone(), slot)).collect();
        self.timers =
            attempts().filter_map(|(slot, a)| Some(Reverse((a.wake?, a.id, slot)))).collect();
        self.threads = attempts().map(|(_, attempt)| attempt.threads.len()).sum();
        self.dirty =
            all().filter(|(_, partition)| partition.is_dirty).map(|(slot, _)| slot).collect();
        (self.free, self.ages) = (Vec::new(), None);
    }

    fn sweep(&mut self) {
        let entries = self.timers.len().max(self.ages.as_ref().map_or(0, BinaryHeap::len));
        let live = self.threads + self.slots.len();
        if entries.max(self.free.len()).max(self.dirty.len()) > 2 * live + SLACK {
            self.rebuild();
        }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many keys have a partition.
    pub fn keys(&self) -> usize {
        self.slots.len()
    }

    /// The slots in use whose keys meet `test`, in order. The index is far smaller than the partitions.
    pub fn slots_where(&self, test: impl Fn(&Key) -> bool) -> Vec<usize> {
        let keyed = self.slots.iter().filter(|(key, _)| test(key)).map(|(_, slot)| *slot);
        let mut slots = Vec::from_iter(keyed.chain(test(&Key::default()).then_some(KEYLESS)));
        slots.sort_unstable();
        slots
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers.peek().map(|Reverse((time, ..))| *time)
    }

    /// The partition that stands for `key`.
    pub fn partition(&self, key: &Key) -> &Partition {
        &self.partitions[self.slots.get(key).copied().unwrap_or(KEYLESS)]
    }

    /// Offers an occurrence to each key that it has. A step with no key offers it to all of them.
    pub fn deliver(&mut self, verdicts: &[Judged], run: &mut Run<'_>) {
        let mut keyless = Offer::default();
        let mut keyed: SmallVec<[(&Key, Offer<'_>); 1]> = SmallVec::new();
        for Judged { step, key, event } in verdicts {
            let event = event.as_ref().filter(|_| run.matcher.inputs.has(*step));
            let in_view = run.matcher.view.has(*step);
            if event.is_none() && !in_view {
                continue;
            }
            if !key.is_empty() && keyed.iter().all(|(known, _)| *known != key) {
                keyed.push((key, Offer::default()));
            }
            let offer = keyed
                .iter_mut()
                .find(|(known, _)| *known == key)
                .map_or(&mut keyless, |(_, offer)| offer);
            offer.add(event, in_view);
        }
        if keyless.steps.is_empty() && !keyless.in_view {
            for (key, offer) in keyed {
                let slot = self.slot(key);
                self.offer(slot, offer, true, run);
                self.release(slot);
            }
        } else {
            self.broadcast(&keyless, &keyed, run);
        }
        self.sweep();
    }

    fn broadcast<'e>(
        &mut self,
        keyless: &Offer<'e>,
        keyed: &[(&Key, Offer<'e>)],
        run: &mut Run<'_>,
    ) {
        keyed.iter().for_each(|(key, _)| _ = self.slot(key));
        // Slots are numbered differently after a restore, and keys are not.
        let mut slots: Vec<_> = self.slots.values().copied().collect();
        slots.sort_by_key(|slot| &self.partitions[*slot].key);
        self.offer(KEYLESS, keyless.clone(), slots.is_empty(), run);
        for slot in slots {
            let mut offer = keyless.clone();
            let own = keyed.iter().find(|(key, _)| **key == self.partitions[slot].key);
            if let Some((_, for_key)) = own {
                offer.add(for_key.events.iter().copied(), for_key.in_view);
            }
            self.offer(slot, offer, own.is_some(), run);
            self.release(slot);
        }
    }

    fn slot(&mut self, key: &Key) -> usize {
        if let Some(slot) = self.slots.get(key) {
            return *slot;
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.partitions.push(Partition::default());
            self.partitions.len() - 1
        });
        let (head, tail) = self.partitions.split_at_mut(slot);
        let (keyless, partition) = (&head[KEYLESS], &mut tail[0]);
        partition.key = key.clone();
        partition.open = keyless.open;
        partition.counts.clone_from(&keyless.counts);
        partition.attempts.extend(keyless.attempts.iter().map(|a| Attempt {
            is_stored: false,
            is_dirty: true,
            ..a.clone()
        }));
        for attempt in &partition.attempts {
            self.threads += attempt.counted;
            self.timers.extend(attempt.wake.map(|wake| Reverse((wake, attempt.id, slot))));
            self.ages.iter_mut().for_each(|ages| ages.push(Reverse((attempt.id, key.clone()))));
        }
        self.slots.insert(key.clone(), slot);
        self.mark(slot);
        slot
    }

    fn mark(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.partitions[slot].is_dirty, true) {
            self.dirty.push(slot);
        }
    }

    /// Frees the restored partitions that had nothing of their own but counts which are remembered.
    pub fn release_all(&mut self) {
        (1..self.partitions.len()).for_each(|slot| self.release(slot));
        self.rebuild();
    }

    /// Frees a partition that has come to stand where the keyless one does.
    fn release(&mut self, slot: usize) {
        let (partition, keyless) = (&self.partitions[slot], &self.partitions[KEYLESS]);
        let is_empty = partition.attempts.is_empty() && keyless.attempts.is_empty();
        if slot == KEYLESS
            || !is_empty
            || partition.open != keyless.open
            || partition.counts != keyless.counts
        {
            return;
        }
        let partition = &mut self.partitions[slot];
        let key = std::mem::take(&mut partition.key);
        self.slots.remove(&key);
        partition.ended.clear();
        if std::mem::take(&mut partition.is_stored) {
            self.removed.push(key);
        }
        self.free.push(slot);
    }

    /// An offer that is not the key's `own` is traced only where it changes something.
    fn offer(&mut self, slot: usize, mut offer: Offer<'_>, is_own: bool, run: &mut Run<'_>) {
        let matcher = run.matcher;
        let RunningMatcher { partitions, forks, complete, touched, dirty, opened, .. } = self;
        let partition = &mut partitions[slot];
        let (was_dirty, was_open) = (partition.is_dirty, partition.open != 0);
        let (offered, held) = (offer.steps, partition.attempts.len());
        let has_closed = partition.admit(&mut offer, run);
        if offered != offer.steps && (is_own || was_open != (partition.open != 0)) {
            run.note_admission(partition, was_open, [offered, offer.steps]);
        }
        if has_closed {
            for attempt in &mut partition.attempts {
                attempt.threads.clear();
                run.note_taken(&partition.key, attempt, Became::Invalidated, offered);
            }
            touched.extend(0..partition.attempts.len());
        }
        if !was_open && partition.open != 0 && !run.plan.intervals.is_empty() {
            opened.push(partition.key.clone());
        }
        dirty.extend((partition.is_dirty && !was_dirty).then_some(slot));
        let position = run.position;
        let mut walk = Walk { run, key: &partition.key, offer: &offer, forks };
        if offer.in_view || offer.steps.meets(matcher.continues) {
            let mut room = walk.run.plan.options.max_partial;
            // Newest first, so that if this event forks past the cap, it is the oldest that go.
            for (at, attempt) in partition.attempts.iter_mut().enumerate().rev() {
                if let Some(became) = attempt.offer(&mut walk, room, complete) {
                    walk.run.note_taken(walk.key, attempt, became, offer.steps);
                    touched.push(at);
                }
                room = room.saturating_sub(attempt.threads.len().saturating_sub(attempt.counted));
            }
        }
        let first = offer.steps & matcher.nodes[matcher.root()].first;
        if !first.is_empty() {
            let (mut attempt, completed) = (Attempt::new(position), complete.len());
            walk.advance(&Thread::new(matcher));
            attempt.absorb(matcher, walk.forks, complete);
            if complete.len() > completed {
                walk.run.note_taken(walk.key, &attempt, Became::Completed, first);
            } else if !attempt.threads.is_empty() {
                walk.run.note_taken(walk.key, &attempt, Became::Began, first);
            }
            if !attempt.threads.is_empty() {
                touched.push(partition.attempts.len());
                partition.insert(partition.attempts.len(), attempt);
                self.ages
                    .iter_mut()
                    .for_each(|ages| ages.push(Reverse((position, partition.key.clone()))));
            }
        }
        if is_own && !offer.steps.is_empty() && touched.is_empty() && complete.is_empty() {
            let unwanted = Fact::Unwanted { matcher: run.index, steps: offer.steps, open: held };
            run.output.facts.note(&partition.key, || (Subject::None, unwanted));
        }
        self.conclude(slot, run);
    }

    /// Passes the deadlines at `run.now`, key by key, the key with the oldest attempt first.
    pub fn elapse(&mut self, run: &mut Run<'_>) {
        let mut due = Vec::new();
        while let Some(Reverse((time, id, slot))) =
            self.timers.peek().copied().filter(|entry| entry.0.0 <= run.now)
        {
            self.timers.pop();
            let partition = &mut self.partitions[slot];
            if let Some(at) =
                partition.find(id).filter(|at| partition.attempts[*at].wake == Some(time))
            {
                partition.attempts[at].wake = None;
                due.push((slot, id, at));
            }
        }
        if due.is_empty() {
            return;
        }
        due.sort_unstable();
        let mut groups: Vec<_> = due.chunk_by(|a, b| a.0 == b.0).collect();
        groups.sort_by_key(|group| (group[0].1, &self.partitions[group[0].0].key));
        for group in groups {
            let Partition { key, attempts, .. } = &mut self.partitions[group[0].0];
            let mut walk = Walk { run, key, offer: &Offer::default(), forks: &mut self.forks };
            for (_, _, at) in group {
                let attempt = &mut attempts[*at];
                let before = match walk.run.is_traced() {
                    true => (attempt.subject(), attempt.outlook(walk.run.matcher)),
                    false => (Subject::None, Outlook::default()),
                };
                let became = attempt.elapse(&mut walk, &mut self.complete);
                walk.run.note(key, became, Steps::NONE, |matcher| match became {
                    Became::Moved | Became::Narrowed => (before.0, attempt.outlook(matcher)),
                    _ => before,
                });
                self.touched.push(*at);
            }
            self.conclude(group[0].0, run);
            self.release(group[0].0);
        }
        self.sweep();
    }

    /// Hands on the matches that fire, and brings the books up to date with the touched attempts.
    fn conclude(&mut self, slot: usize, run: &mut Run<'_>) {
        let matcher = run.matcher;
        let is_valid_by_key = self.partitions[slot].open & !self.partitions[KEYLESS].open != 0;
        let Partition { key, attempts, .. } = &mut self.partitions[slot];
        let moved = self.touched.len();
        if !self.complete.is_empty() {
            select::select(matcher, &mut self.complete, attempts, &mut self.touched);
        }
        for (_, Thread { trail, is_maybe, .. }) in self.complete.drain(..) {
            // A match with no keyed event is the same for every key, and fires for none of them,
            // unless the key's own event has made the pattern valid.
            if slot == KEYLESS
                || is_valid_by_key
                || trail.iter().any(|event| event.has_key(run.plan))
            {
                let end = trail
                    .iter()
                    .next()
                    .filter(|_| matcher.cells == 0)
                    .map_or(run.now, |only| only.time);
                run.matches.push_back((
                    matcher.feeds,
                    Match { key: key.clone(), trail, began: None, end, is_maybe },
                ));
            }
        }
        if self.touched.is_empty() {
            return;
        }
        // A later start is no better where it may be skipped as a `maybe`.
        let may_skip = run.plan.options.skips_maybe && run.plan.uncertainty.is_some();
        if matcher.report == Report::Latest && attempts.len() > 1 && !may_skip {
            select::drop_outdated(matcher, attempts, &mut self.touched);
        }
        for (nth, at) in self.touched.iter().enumerate() {
            let attempt = &mut attempts[*at];
            if nth >= moved && attempt.threads.is_empty() {
                run.note_taken(key, attempt, Became::Displaced, Steps::NONE);
            }
            let wake = attempt.next_wake(matcher);
            if std::mem::replace(&mut attempt.wake, wake) != wake {
                self.timers.extend(wake.map(|wake| Reverse((wake, attempt.id, slot))));
            }
        }
        self.account(slot);
    }

    /// Counts the threads of the touched attempts, and removes the attempts that have none.
    fn account(&mut self, slot: usize) {
        let Partition { attempts, ended, .. } = &mut self.partitions[slot];
        let mut empty = SmallVec::<[usize; 4]>::new();
        for at in self.touched.drain(..) {
            let attempt = &mut attempts[at];
            self.threads = self.threads + attempt.threads.len() - attempt.counted;
            (attempt.counted, attempt.is_dirty) = (attempt.threads.len(), true);
            if attempt.threads.is_empty() {
                ended.extend(std::mem::take(&mut attempt.is_stored).then_some(attempt.id));
                empty.push(at);
            }
        }
        match empty[..] {
            [] => {}
            [at] => drop(attempts.remove(at)),
            _ => attempts.retain(|attempt| !attempt.threads.is_empty()),
        }
        if attempts.capacity() > 4 * attempts.len() + 16 {
            attempts.shrink_to(2 * attempts.len());
        }
        self.mark(slot);
    }

    /// The id of the oldest attempt.
    pub fn oldest(&mut self) -> Option<u64> {
        let RunningMatcher { ages, partitions, slots, .. } = self;
        let ages = ages.get_or_insert_with(|| {
            let of = |p: &Partition| {
                p.attempts.iter().map(|a| Reverse((a.id, p.key.clone()))).collect::<Vec<_>>()
            };
            partitions.iter().flat_map(of).collect()
        });
        loop {
            let Reverse((id, key)) = ages.peek()?;
            let slot = if key.is_empty() { Some(&KEYLESS) } else { slots.get(key) };
            if slot.is_some_and(|slot| partitions[*slot].find(*id).is_some()) {
                return Some(*id);
            }
            ages.pop();
        }
    }

    /// Drops the attempt that `oldest` named, and gives how many partial matches it had.
    pub fn drop_oldest(&mut self, run: &mut Run<'_>) -> u64 {
        let Some(Reverse((_, key))) = self.ages.as_mut().and_then(BinaryHeap::pop) else {
            return 0;
        };
        let slot = self.slots.get(&key).copied().unwrap_or(KEYLESS);
        let oldest = &mut self.partitions[slot].attempts[0];
        let described = |_: &_| (oldest.subject(), Outlook::default());
        run.note(&key, Became::Dropped, Steps::NONE, described);
        let count = oldest.threads.drain(..).count();
        self.touched.push(0);
        self.account(slot);
        self.release(slot);
        count as u64
    }
}
