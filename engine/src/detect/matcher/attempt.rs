//! The partial matches that begin with one event, and how an event or the clock moves them on.

use super::thread::{Thread, rank};
use super::wakes::{NEVER, Wake};
use super::walk::{Fork, Walk};
use crate::detect::event::Trail;
use crate::detect::fact::Became;
use crate::detect::few::Few;
use crate::plan::Matcher;
use crate::time::Time;

#[derive(Clone)]
pub(in crate::detect) struct Attempt {
    /// Its first event's position.
    pub id: u64,
    pub threads: Few<Thread>,
    /// How many threads the matcher's total has for it.
    pub counted: u32,
    /// The time that its entry among the wakes has.
    pub wake: Time,
    pub is_stored: bool,
    pub is_dirty: bool,
}

/// What is left of a thread that is complete.
pub(super) struct Complete {
    /// Its attempt's.
    pub id: u64,
    pub trail: Trail,
    pub spent: bool,
    pub is_maybe: bool,
}

impl Attempt {
    #[inline]
    pub fn new(id: u64) -> Attempt {
        let threads = Few::default();
        Attempt { id, threads, counted: 0, wake: NEVER, is_stored: false, is_dirty: true }
    }

    /// Offers an event to each thread, with `room` for so many more. Gives what became of them, if anything.
    pub(super) fn offer(
        &mut self,
        walk: &mut Walk<'_, '_, '_>,
        room: usize,
        complete: &mut Vec<Complete>,
    ) -> Option<Became> {
        let (mut changed, completed) = (false, complete.len());
        let may_close = walk.offer.in_view || walk.offer.steps.meets(walk.run.matcher.absent);
        let most = 2 * walk.run.plan.options.max_partial.max(crate::limits::STEPS);
        self.threads.retain(|thread| {
            let Some(closed) = (if may_close { walk.observe(thread) } else { Some(false) }) else {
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
        let is_dropped = is_cut_short || self.threads.len() > self.counted as usize + room;
        if is_dropped {
            walk.run.output.dropped += std::mem::take(&mut self.threads).len() as u64;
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
        while matcher.has_waits && self.threads.iter().any(is_due) {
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

    #[inline(always)]
    pub(super) fn absorb(
        &mut self,
        matcher: &Matcher,
        forks: &mut Vec<Fork>,
        complete: &mut Vec<Complete>,
    ) {
        let before = self.threads.len();
        for Fork { thread, done, .. } in forks.drain(..) {
            if done {
                let Thread { trail, spent, is_maybe, .. } = thread;
                complete.push(Complete { id: self.id, trail, spent, is_maybe });
            } else if thread.is_viable(matcher) {
                self.threads.push(thread);
            }
        }
        if self.threads.len() > before.max(1) {
            self.merge(matcher);
        }
    }

    /// Keeps the best of the threads that have the same future.
    #[inline(never)]
    fn merge(&mut self, matcher: &Matcher) {
        let mut threads = std::mem::take(&mut self.threads).into_vec();
        let mut signed: Vec<_> = threads.drain(..).map(|t| (t.signature(matcher), t)).collect();
        signed.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| rank(&a.1.trail, &b.1.trail)));
        signed.dedup_by(|later, earlier| later.0 == earlier.0);
        self.threads = Few::Many(if signed.len() > 1 { threads } else { Vec::new() });
        self.threads.extend(signed.into_iter().map(|(_, thread)| thread));
    }

    /// When it next needs the clock.
    #[inline]
    pub fn next_wake(&self, matcher: &Matcher) -> Time {
        let wakes = self.threads.iter().map(|thread| thread.next_wake(matcher).unwrap_or(NEVER));
        wakes.fold(NEVER, Time::min)
    }

    /// Its entry among the wakes.
    #[inline]
    pub(super) fn wake_in(&self, slot: usize) -> Option<Wake> {
        let wake = Wake { time: self.wake, attempt: self.id as u32, slot: slot as u32 };
        (self.wake != NEVER).then_some(wake)
    }
}
