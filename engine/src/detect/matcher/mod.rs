//! Runs one matcher over all its keys, and keeps the books: timers, counts and what to store.
//!
//! The partition with no key sees only events that have none. A key that has no partition stands
//! where that one does, so it gets a copy when it first needs its own.

pub(super) mod attempt;
mod attempts;
mod cap;
mod deadlines;
mod extent;
mod notes;
pub(super) mod partition;
mod select;
mod slots;
pub(super) mod thread;
mod uncertain;
mod wakes;
mod walk;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use self::attempt::{Attempt, Complete};
use self::partition::Partition;
use self::slots::Slots;
use self::thread::Thread;
use self::wakes::Wakes;
use self::walk::{Fork, Offer, Walk};
use super::fact::Became;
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

impl Run<'_> {
    /// Whether events of these steps pass gates or are counted on their way to the pattern.
    #[inline]
    fn must_admit(&self, steps: Steps) -> bool {
        !self.matcher.gates.is_empty()
            || steps.iter().any(|step| !self.plan.steps[step].occurrences.is_empty())
    }
}

#[derive(Default)]
pub(super) struct RunningMatcher {
    /// A slot other than the first is free when its key is empty.
    pub partitions: Vec<Partition>,
    slots: Slots,
    free: Vec<usize>,
    wakes: Wakes,
    /// Attempts by age, kept only once the cap has been reached.
    ages: Option<BinaryHeap<Reverse<(u64, Key)>>>,
    threads: usize,
    /// Slots that may have changed since the last save.
    pub dirty: Vec<usize>,
    /// Stored attempts that have ended since then, by key and id.
    pub ended: Vec<(Key, u64)>,
    /// Keys whose stored partition is gone.
    pub removed: Vec<Key>,
    /// Keys that have just become valid, for the intervals that are open then.
    pub opened: Vec<Key>,
    /// What every attempt begins as.
    blank: Thread,
    // Buffers that are reused from one event to the next.
    forks: Vec<Fork>,
    complete: Vec<Complete>,
    touched: Vec<usize>,
    /// Slot, id and place.
    due: Vec<(usize, u64, usize)>,
}

impl RunningMatcher {
    pub fn new(plan: &Plan, index: usize, start: Time) -> RunningMatcher {
        // Bounds whose conditions need the source are worked out again before the first event.
        let open = ticks::open_gates(plan, &plan.matchers[index], start, &mut super::NoDatabase)
            .unwrap_or(0);
        let is_dirty = !plan.matchers[index].gates.is_empty();
        let mut keyless = Partition::default();
        (keyless.open, keyless.is_dirty) = (open, is_dirty);
        RunningMatcher::of(&plan.matchers[index], vec![keyless])
    }

    /// From partitions, the first of which has no key.
    pub fn of(matcher: &Matcher, mut partitions: Vec<Partition>) -> RunningMatcher {
        for attempt in partitions.iter_mut().flat_map(|partition| partition.attempts.iter_mut()) {
            attempt.wake = attempt.next_wake(matcher);
            attempt.counted = attempt.threads.len() as u32;
        }
        let blank = Thread::new(matcher);
        let mut running = RunningMatcher { partitions, blank, ..RunningMatcher::default() };
        running.rebuild();
        running
    }

    /// Closes up the free slots, and makes the indexes anew without their stale entries.
    #[cold]
    fn rebuild(&mut self) {
        let mut slot = 0..;
        self.partitions
            .retain(|partition| slot.next() == Some(KEYLESS) || !partition.key.is_empty());
        self.partitions.shrink_to_fit();
        self.slots = Slots::of(&mut self.partitions);
        let all = || self.partitions.iter().enumerate();
        let attempts =
            || all().flat_map(|(slot, p)| p.attempts.iter().map(move |attempt| (slot, attempt)));
        self.wakes = Wakes::of(attempts().filter_map(|(slot, it)| it.wake_in(slot)).collect());
        self.threads = attempts().map(|(_, attempt)| attempt.threads.len()).sum();
        self.dirty =
            all().filter(|(_, partition)| partition.is_dirty).map(|(slot, _)| slot).collect();
        (self.free, self.ages) = (Vec::new(), None);
    }

    #[inline]
    fn sweep(&mut self) {
        let entries = self.wakes.len().max(self.ages.as_ref().map_or(0, BinaryHeap::len));
        let live = self.threads + self.slots.len();
        if entries.max(self.free.len()).max(self.dirty.len()) > 2 * live + SLACK {
            self.rebuild();
        }
    }

    #[inline]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// How many keys have a partition.
    pub fn keys(&self) -> usize {
        self.slots.len()
    }

    /// The slots in use whose keys meet `test`, in order.
    pub fn slots_where(&self, test: impl Fn(&Key) -> bool) -> Vec<usize> {
        let keys = self.partitions.iter().map(|partition| &partition.key).enumerate();
        let used = keys.filter(|(slot, key)| *slot == KEYLESS || !key.is_empty());
        used.filter(|(_, key)| test(key)).map(|(slot, _)| slot).collect()
    }

    #[inline]
    pub fn next_wake(&self) -> Option<Time> {
        self.wakes.first().map(|wake| wake.time)
    }

    /// The partition that stands for `key`.
    pub fn partition(&self, key: &Key) -> &Partition {
        &self.partitions[self.slots.get(key, &self.partitions).unwrap_or(KEYLESS)]
    }

    /// Offers an occurrence to each key that it has. A step with no key offers it to all of them.
    pub fn deliver(&mut self, verdicts: &[Judged], run: &mut Run<'_>) {
        let matcher = run.matcher;
        match verdicts {
            [only] if !only.key.is_empty() => {
                if Offer::has_part_in(only, matcher) {
                    self.deliver_to(&only.key, Offer::empty(verdicts).and(only, matcher), run);
                }
            }
            _ => self.deliver_each(verdicts, run),
        }
        self.sweep();
    }

    #[inline(never)]
    fn deliver_each(&mut self, verdicts: &[Judged], run: &mut Run<'_>) {
        let (matcher, empty) = (run.matcher, Offer::empty(verdicts));
        let keyless = empty.and_those_of(&Key::default(), matcher);
        if !keyless.is_empty() {
            return self.broadcast(keyless, run);
        }
        for (at, verdict @ Judged { key, .. }) in verdicts.iter().enumerate() {
            // A key has one offer, in the turn of its first step.
            if Offer::has_part_in(verdict, matcher)
                && Offer::empty(&verdicts[..at]).and_those_of(key, matcher).is_empty()
            {
                self.deliver_to(key, empty.and_those_of(key, matcher), run);
            }
        }
    }

    #[inline(always)]
    fn deliver_to(&mut self, key: &Key, offer: Offer<'_>, run: &mut Run<'_>) {
        let (matcher, hash) = (run.matcher, self.slots.hash(key));
        let slot = match self.slots.find(key, hash, &self.partitions) {
            Some(slot) => slot,
            None if offer.steps.meets(matcher.nodes[matcher.root()].first)
                || run.must_admit(offer.steps)
                || !self.partitions[KEYLESS].attempts.is_empty() =>
            {
                self.add(key, hash)
            }
            None => return run.note_unwanted(key, offer.steps, 0),
        };
        self.offer(slot, offer, true, run);
        self.release(slot);
    }

    fn broadcast(&mut self, keyless: Offer<'_>, run: &mut Run<'_>) {
        let matcher = run.matcher;
        let keyed = keyless.verdicts.iter().filter(|it| !it.key.is_empty());
        let keyed = keyed.filter(|it| Offer::has_part_in(it, matcher)).map(|it| &it.key);
        for key in keyed.clone() {
            if self.slots.get(key, &self.partitions).is_none() {
                self.add(key, self.slots.hash(key));
            }
        }
        if self.slots.len() == 0 {
            return self.offer(KEYLESS, keyless, true, run);
        }
        // Slots are numbered differently after a restore, and keys are not.
        let mut slots = Vec::from_iter(self.slots.iter());
        slots.sort_by_key(|slot| &self.partitions[*slot].key);
        self.offer(KEYLESS, keyless, false, run);
        for slot in slots {
            let key = &self.partitions[slot].key;
            let offer = keyless.and_those_of(key, matcher);
            let is_own = keyed.clone().any(|own| own == key);
            self.offer(slot, offer, is_own, run);
            self.release(slot);
        }
    }

    /// Gives a key a copy of the keyless partition.
    fn add(&mut self, key: &Key, hash: u32) -> usize {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.partitions.push(Partition::default());
            self.partitions.len() - 1
        });
        let (head, tail) = self.partitions.split_at_mut(slot);
        let (keyless, partition) = (&head[KEYLESS], &mut tail[0]);
        (partition.key, partition.hash, partition.open) = (key.clone(), hash, keyless.open);
        partition.set_counts(keyless.counts());
        for attempt in keyless.attempts.iter() {
            partition.attempts.push(Attempt {
                is_stored: false,
                is_dirty: true,
                ..attempt.clone()
            });
            self.threads += attempt.counted as usize;
            attempt.wake_in(slot).into_iter().for_each(|wake| self.wakes.push(wake));
            self.ages.iter_mut().for_each(|ages| ages.push(Reverse((attempt.id, key.clone()))));
        }
        self.slots.insert(slot, &self.partitions);
        self.mark(slot);
        slot
    }

    #[inline]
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
    #[inline]
    fn release(&mut self, slot: usize) {
        let (partition, keyless) = (&self.partitions[slot], &self.partitions[KEYLESS]);
        let is_empty = partition.attempts.is_empty() && keyless.attempts.is_empty();
        if slot == KEYLESS
            || !is_empty
            || partition.open != keyless.open
            || partition.counts() != keyless.counts()
        {
            return;
        }
        let partition = &mut self.partitions[slot];
        let key = std::mem::take(&mut partition.key);
        self.slots.remove(slot, partition.hash);
        if std::mem::take(&mut partition.is_stored) {
            while self.ended.pop_if(|(of, _)| *of == key).is_some() {}
            self.removed.push(key);
        }
        self.free.push(slot);
    }

    /// Works a partition's gates and counts, and takes from the offer what does not reach the pattern.
    #[inline(never)]
    fn admit(&mut self, slot: usize, offer: &mut Offer<'_>, is_own: bool, run: &mut Run<'_>) {
        let partition = &mut self.partitions[slot];
        let (was_dirty, was_open, offered) = (partition.is_dirty, partition.open != 0, offer.steps);
        let has_closed = partition.admit(offer, run);
        if offered != offer.steps && (is_own || was_open != (partition.open != 0)) {
            run.note_admission(partition, was_open, [offered, offer.steps]);
        }
        if has_closed {
            for attempt in partition.attempts.iter_mut() {
                attempt.threads.clear();
                run.note_taken(&partition.key, attempt, Became::Invalidated, offered);
            }
            self.touched.extend(0..partition.attempts.len());
        }
        if !was_open && partition.open != 0 && !run.plan.intervals.is_empty() {
            self.opened.push(partition.key.clone());
        }
        self.dirty.extend((partition.is_dirty && !was_dirty).then_some(slot));
    }

    /// An offer that is not the key's `own` is traced only where it changes something.
    fn offer(&mut self, slot: usize, mut offer: Offer<'_>, is_own: bool, run: &mut Run<'_>) {
        if run.must_admit(offer.steps) {
            self.admit(slot, &mut offer, is_own, run);
        }
        let (matcher, position) = (run.matcher, run.position);
        let RunningMatcher { partitions, forks, complete, touched, blank, ages, .. } = self;
        let Partition { key, attempts, .. } = &mut partitions[slot];
        let held = attempts.len();
        let mut walk = Walk { run, key, offer, forks };
        if offer.in_view || offer.steps.meets(matcher.continues) {
            let mut room = walk.run.plan.options.max_partial;
            // Newest first, so that if this event forks past the cap, it is the oldest that go.
            for at in (0..held).rev() {
                let attempt = &mut attempts[at];
                if let Some(became) = attempt.offer(&mut walk, room, complete) {
                    walk.run.note_taken(key, attempt, became, offer.steps);
                    touched.push(at);
                }
                let added = attempt.threads.len().saturating_sub(attempt.counted as usize);
                room = room.saturating_sub(added);
            }
        }
        let first = offer.steps & matcher.nodes[matcher.root()].first;
        if !first.is_empty() {
            let (mut attempt, completed) = (Attempt::new(position), complete.len());
            walk.advance(blank);
            attempt.absorb(matcher, walk.forks, complete);
            if complete.len() > completed {
                run.note_taken(key, &attempt, Became::Completed, first);
            } else if !attempt.threads.is_empty() {
                run.note_taken(key, &attempt, Became::Began, first);
            }
            if !attempt.threads.is_empty() {
                touched.push(held);
                attempts.push(attempt);
                ages.iter_mut().for_each(|ages| ages.push(Reverse((position, key.clone()))));
            }
        }
        if !touched.is_empty() || !complete.is_empty() {
            self.conclude(slot, run);
        } else if is_own {
            run.note_unwanted(key, offer.steps, held);
        }
    }

    /// Hands on the matches that fire, and brings the books up to date with the touched attempts.
    fn conclude(&mut self, slot: usize, run: &mut Run<'_>) {
        let (matcher, moved) = (run.matcher, self.touched.len());
        if !self.complete.is_empty() {
            self.hand_on(slot, run);
        }
        if self.touched.is_empty() {
            return;
        }
        let Partition { key, attempts, .. } = &mut self.partitions[slot];
        // A later start is no better where it may be skipped as a `maybe`.
        let may_skip = || run.plan.options.skips_maybe && run.plan.uncertainty.is_some();
        if matcher.report == Report::Latest && attempts.len() > 1 && !may_skip() {
            select::drop_outdated(matcher, attempts, &mut self.touched);
        }
        for at in &self.touched[moved..] {
            if attempts[*at].threads.is_empty() {
                run.note_taken(key, &attempts[*at], Became::Displaced, Steps::NONE);
            }
        }
        self.account(slot, matcher);
    }

    fn hand_on(&mut self, slot: usize, run: &mut Run<'_>) {
        let matcher = run.matcher;
        let is_valid_by_key = self.partitions[slot].open & !self.partitions[KEYLESS].open != 0;
        let Partition { key, attempts, .. } = &mut self.partitions[slot];
        select::select(matcher, &mut self.complete, attempts, &mut self.touched);
        for Complete { trail, is_maybe, .. } in self.complete.drain(..) {
            // A match with no keyed event is the same for every key, and fires for none of them,
            // unless the key's own event has made the pattern valid.
            if slot == KEYLESS
                || is_valid_by_key
                || trail.iter().any(|event| event.has_key(run.plan))
            {
                let only = trail.iter().next().filter(|_| matcher.cells == 0);
                let end = only.map_or(run.now, |only| only.time);
                let found = Match { key: key.clone(), trail, began: None, end, is_maybe };
                run.matches.push_back((matcher.feeds, found));
            }
        }
    }

    /// Counts the threads of the touched attempts and sets their wakes. Those that have none go.
    fn account(&mut self, slot: usize, matcher: &Matcher) {
        let Partition { key, attempts, .. } = &mut self.partitions[slot];
        let (mut empty, mut last_empty) = (0, 0);
        for &at in &self.touched {
            let attempt = &mut attempts[at];
            let count = attempt.threads.len();
            self.threads = self.threads + count - attempt.counted as usize;
            (attempt.counted, attempt.is_dirty) = (count as u32, true);
            if count == 0 {
                (empty, last_empty) = (empty + 1, at);
                if std::mem::take(&mut attempt.is_stored) {
                    self.ended.push((key.clone(), attempt.id));
                }
                continue;
            }
            let time = attempt.next_wake(matcher);
            if std::mem::replace(&mut attempt.wake, time) != time
                && let Some(wake) = attempt.wake_in(slot)
            {
                self.wakes.push(wake);
            }
        }
        self.touched.clear();
        if empty > 0 {
            attempts.remove_ended((empty == 1).then_some(last_empty));
        }
        self.mark(slot);
    }
}
