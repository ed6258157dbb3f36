//! What one matcher holds for one key: its gates, its counts and its attempts.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::Run;
use super::thread::{Thread, rank};
use super::walk::{Fork, Offer, Walk};
use crate::detect::fact::Became;
use crate::plan::{Matcher, StepId, Steps};
use crate::time::Time;
use crate::value::key::Key;

#[derive(Clone, Default)]
pub(in crate::detect) struct Partition {
    pub key: Key,
    /// The open gates, as bits.
    pub open: u64,
    /// How often each step with `{…}` has occurred, in the order of the steps.
    pub counts: Vec<(StepId, u32)>,
    /// Oldest first.
    pub attempts: VecDeque<Attempt>,
    /// Stored attempts that have ended since the last save.
    pub ended: Vec<u64>,
    pub is_stored: bool,
    pub is_dirty: bool,
}

/// The partial matches that begin with one event.
#[derive(Clone)]
pub(in crate::detect) struct Attempt {
    /// That event's position.
    pub id: u64,
    pub threads: SmallVec<[Thread; 1]>,
    /// How many threads the matcher's total has for it.
    pub counted: usize,
    /// The time that its entry among the timers has.
    pub wake: Option<Time>,
    pub is_stored: bool,
    pub is_dirty: bool,
}

/// A thread that is complete, with its attempt's id.
pub(super) type Complete = (u64, Thread);

impl Partition {
    /// Counts occurrences and works the gates. Takes from the offer what does not reach the
    /// pattern, and gives whether a gate closed on the partial matches.
    pub(super) fn admit(&mut self, offer: &mut Offer<'_>, run: &mut Run<'_>) -> bool {
        let matcher = run.matcher;
        let mut has_closed = false;
        if !matcher.gates.is_empty() {
            self.count(offer, matcher.bounds, run);
            let gates = |bound: fn(&crate::plan::Gate) -> Option<StepId>| -> u64 {
                let hit = |gate| bound(gate).is_some_and(|step| offer.steps.has(step));
                (0..).zip(&matcher.gates).map(|(bit, gate)| u64::from(hit(gate)) << bit).sum()
            };
            let (opened, closed) = (gates(|gate| gate.opens), gates(|gate| gate.closes));
            let open = (self.open & !closed) | opened;
            // Where one interval ends as another begins, their union has no hole.
            has_closed = open & !(closed & self.open) == 0;
            self.is_dirty |= open != self.open;
            self.open = open;
            offer.steps = if open == 0 { Steps::NONE } else { offer.steps - matcher.bounds };
        }
        self.count(offer, matcher.inputs, run);
        has_closed
    }

    fn count(&mut self, offer: &mut Offer<'_>, among: Steps, run: &mut Run<'_>) {
        for step in (offer.steps & among).iter() {
            let wanted = &run.plan.steps[step].occurrences;
            if wanted.is_empty() {
                continue;
            }
            let count = run.remembered.count(run.plan, step, &self.key, run.output);
            let count = &count.unwrap_or_else(|| self.count_here(step));
            if !wanted
                .iter()
                .any(|(first, last)| (*first..=last.unwrap_or(u32::MAX)).contains(count))
            {
                offer.steps = offer.steps - Steps::of(step);
            }
        }
    }

    /// For a step whose events may have no key, and then reach every partition.
    fn count_here(&mut self, step: StepId) -> u32 {
        let at = self.counts.binary_search_by_key(&step, |(step, _)| *step).unwrap_or_else(|at| {
            self.counts.insert(at, (step, 0));
            at
        });
        let count = &mut self.counts[at].1;
        (*count, self.is_dirty) = (count.saturating_add(1), true);
        *count
    }

    /// Most keys only ever have one attempt, and a queue would begin with room for four.
    pub fn insert(&mut self, at: usize, attempt: Attempt) {
        if self.attempts.capacity() == 0 {
            self.attempts.reserve_exact(1);
        }
        self.attempts.insert(at, attempt);
    }

    pub fn find(&self, id: u64) -> Option<usize> {
        self.attempts.binary_search_by_key(&id, |attempt| attempt.id).ok()
    }
}

impl Attempt {
    pub fn new(id: u64) -> Attempt {
        Attempt {
            id,
            threads: SmallVec::new(),
            counted: 0,
            wake: None,
            is_stored: false,
            is_dirty: true,
        }
    }

    /// Offers an event to each thread, with `room` for so many more. Gives what became of them, if anything.
    pub(super) fn offer(
        &mut self,
        walk: &mut Walk<'_, '_, '_>,
        room: usize,
        complete: &mut Vec<Complete>,
    ) -> Option<Became> {
        let (mut changed, completed) = (false, complete.len());
        let most = 2 * walk.run.plan.options.max_partial.max(crate::limits::STEPS);
        self.threads.retain(|thread| {
            let Some(closed) = walk.observe(thread) else {
                changed = true;
                return false;
            };
            let first = walk.forks.len();
            // Past the cap this attempt is lost anyway, so it need not grow further.
            if !walk.offer.steps.is_empty() && first <= most {
                walk.advance(thread);
            }
            changed |= closed || walk.forks.len() > first;
            let is_superseded = walk.forks[first..].iter().any(|fork| fork.supersedes);
            !is_superseded && (!closed || thread.is_viable(walk.run.matcher))
        });
        let (has_moved, is_cut_short) = (!walk.forks.is_empty(), walk.forks.len() > most);
        self.absorb(walk.run.matcher, walk.forks, complete);
        let is_dropped = is_cut_short || self.threads.len() > self.counted + room;
        if is_dropped {
            walk.run.output.dropped += self.threads.drain(..).count() as u64;
        }
        changed.then_some(match () {
            _ if complete.len() > completed => Became::Completed,
            _ if is_dropped => Became::Dropped,
            _ if self.threads.is_empty() => Became::Broken,
            _ if has_moved => Became::Moved,
            _ => Became::Narrowed,
        })
    }

    /// Ends the waits that are over, then the threads whose window is.
    pub(super) fn elapse(
        &mut self,
        walk: &mut Walk<'_, '_, '_>,
        complete: &mut Vec<Complete>,
    ) -> Became {
        let (matcher, now, completed) = (walk.run.matcher, walk.run.now, complete.len());
        let (mut has_waited, mut window) = (false, None);
        let is_due = |thread: &Thread| thread.wait_ends(matcher).is_some_and(|end| end <= now);
        while self.threads.iter().any(is_due) {
            has_waited = true;
            self.threads.retain(|thread| {
                let is_due = is_due(thread);
                if is_due {
                    walk.advance(thread);
                }
                !is_due
            });
            self.absorb(matcher, walk.forks, complete);
        }
        self.threads.retain(|thread| {
            let is_over = thread.expires(matcher).is_some_and(|end| end <= now);
            window = window.or_else(|| is_over.then(|| thread.window(matcher)));
            !is_over
        });
        match self.threads.is_empty() {
            _ if complete.len() > completed => Became::Completed,
            true => window.map_or(Became::Refused, Became::Expired),
            false if has_waited => Became::Moved,
            false => Became::Narrowed,
        }
    }

    pub(super) fn absorb(
        &mut self,
        matcher: &Matcher,
        forks: &mut Vec<Fork>,
        complete: &mut Vec<Complete>,
    ) {
        let before = self.threads.len();
        for Fork { thread, done, .. } in forks.drain(..) {
            if done {
                complete.push((self.id, thread));
            } else if thread.is_viable(matcher) {
                self.threads.push(thread);
            }
        }
        if self.threads.len() > before.max(1) {
            let mut signed: Vec<_> =
                self.threads.drain(..).map(|t| (t.signature(matcher), t)).collect();
            signed.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| rank(&a.1.trail, &b.1.trail)));
            signed.dedup_by(|later, earlier| later.0 == earlier.0);
            self.threads.extend(signed.into_iter().map(|(_, thread)| thread));
        }
    }

    /// When it next needs the clock.
    pub fn next_wake(&self, matcher: &Matcher) -> Option<Time> {
        self.threads.iter().filter_map(|thread| thread.next_wake(matcher)).min()
    }
}
