//! Moves one partial match on by one event or deadline. Every operator's meaning is here.
//!
//! A walk goes down the pattern to each step that can take the event, forks there, and on the way
//! back up lets each operator note in its cell what became of its part.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::Run;
use super::thread::{Cell, Phase, Thread};
use crate::detect::eval::Env;
use crate::detect::event::Event;
use crate::detect::fact::{Check, Subject};
use crate::detect::verdict::Judged;
use crate::plan::{Gap, Matcher, Node, NodeId, Operator, Report, StepId, Steps};
use crate::value::key::Key;

/// One occurrence as one key sees it. With no events and outside the view, it is a deadline.
#[derive(Clone, Copy)]
pub(super) struct Offer<'e> {
    /// What each step made of the occurrence, whatever its key.
    pub verdicts: &'e [Judged],
    /// The steps whose events are on offer.
    pub steps: Steps,
    pub in_view: bool,
}

impl<'e> Offer<'e> {
    #[inline]
    pub fn empty(verdicts: &'e [Judged]) -> Offer<'e> {
        Offer { verdicts, steps: Steps::NONE, in_view: false }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.steps.is_empty() && !self.in_view
    }

    /// Whether a matcher has any use for a verdict.
    #[inline]
    pub fn has_part_in(Judged { step, event, .. }: &Judged, matcher: &Matcher) -> bool {
        event.is_some() && matcher.inputs.has(*step) || matcher.view.has(*step)
    }

    /// This offer, and one of its verdicts.
    #[inline(always)]
    pub fn and(self, Judged { step, event, .. }: &Judged, matcher: &Matcher) -> Offer<'e> {
        let steps = self.steps | (Steps::of(*step).only_if(event.is_some()) & matcher.inputs);
        Offer { steps, in_view: self.in_view || matcher.view.has(*step), ..self }
    }

    #[inline(always)]
    pub fn and_those_of(self, key: &Key, matcher: &Matcher) -> Offer<'e> {
        let own = self.verdicts.iter().filter(|verdict| verdict.key == *key);
        own.fold(self, |offer, verdict| offer.and(verdict, matcher))
    }

    #[inline]
    fn event(self, step: StepId) -> Option<&'e Arc<Event>> {
        let offered = self.steps.has(step).then_some(self.verdicts)?;
        offered.iter().find(|verdict| verdict.step == step)?.event.as_ref()
    }
}

pub(super) struct Fork {
    pub thread: Thread,
    /// Whether the part being walked is complete.
    pub done: bool,
    /// Whether passing the event over could never do better, so that the old thread may go.
    pub supersedes: bool,
}

/// What hangs on which event a part takes. Where nothing does, the earliest is always as good.
#[derive(Clone, Copy)]
struct Stakes {
    /// Beginning the part is a choice, or starts a window.
    start: bool,
    /// Something is measured from where the part ends.
    end: bool,
    /// The part's events have to begin after this position.
    after: u64,
}

pub(super) struct Walk<'w, 'r, 'e> {
    pub run: &'w mut Run<'r>,
    pub key: &'w Key,
    pub offer: Offer<'e>,
    pub forks: &'w mut Vec<Fork>,
}

impl Walk<'_, '_, '_> {
    /// Adds a fork for each way in which `thread` can take the offer, or pass a deadline.
    #[inline]
    pub fn advance(&mut self, thread: &Thread) {
        let end = self.run.matcher.report == Report::Latest;
        self.node(self.run.matcher.root(), thread, Stakes { start: false, end, after: 0 });
    }

    /// Lets the offer close the gaps that must not hold it. Gives whether it did; a wait that it
    /// breaks ends the thread, which is `None`.
    pub fn observe(&mut self, thread: &mut Thread) -> Option<bool> {
        let mut changed = false;
        for node in self.run.matcher.operators() {
            let cell = thread.cells[node.cell];
            if cell.phase != Phase::Between || cell.before.is_some() {
                continue;
            }
            let closes = match node.operator {
                Operator::Wait { unless: Some(step), .. }
                    if self.occurs(step, thread, cell.after) =>
                {
                    return None;
                }
                Operator::Then(_, gap, _) | Operator::Repeat { gap, .. } => match gap {
                    Gap::Anything => false,
                    Gap::Nothing => self.offer.in_view,
                    Gap::Without(steps) => {
                        steps.iter().any(|step| self.occurs(step, thread, cell.after))
                    }
                },
                _ => false,
            };
            if closes {
                thread.cells[node.cell].before = NonZeroU64::new(self.run.position);
                changed = true;
            }
        }
        Some(changed)
    }

    /// Whether the offer is an event of `step` for this thread, begun after `after`.
    fn occurs(&mut self, step: StepId, thread: &Thread, after: u64) -> bool {
        self.offer.event(step).is_some_and(|event| self.counts_for(event, thread, after))
    }

    #[inline]
    fn counts_for(&mut self, event: &Arc<Event>, thread: &Thread, after: u64) -> bool {
        let (position, time) = event.began();
        // A span's row comes at its end, so its position says nothing of its start.
        let is_later = |taken: &Arc<Event>| taken.position <= after && taken.time > time;
        position > after
            && !(time < event.time && thread.trail.iter().any(is_later))
            && (self.run.plan.steps[event.step].checks.is_empty() || self.check(event, thread))
    }

    /// Applies the conditions of an event's step that read earlier ones.
    #[inline(never)]
    fn check(&mut self, event: &Arc<Event>, thread: &Thread) -> bool {
        let (Run { plan, matcher, output, .. }, step) = (&mut *self.run, event.step);
        let env = Env { trail: &thread.readable(matcher), ..Env::of(plan, event) };
        let holds = output.check(plan, env.holds(&plan.steps[step].checks), event);
        if !holds {
            self.run.note_refusal(self.key, Check::Step(step), thread, Subject::shared(event));
        }
        holds
    }

    #[inline]
    pub(super) fn is_deadline(&self) -> bool {
        self.offer.steps.is_empty()
    }

    #[inline(always)]
    fn node(&mut self, id: NodeId, thread: &Thread, stakes: Stakes) {
        let matcher = self.run.matcher;
        let node = &matcher.nodes[id];
        match node.operator {
            Operator::Step(step) => self.step(step, node.within, thread, stakes),
            _ => self.operator(id, node, thread, stakes),
        }
    }

    fn operator(&mut self, id: NodeId, node: &Node, thread: &Thread, mut stakes: Stakes) {
        let cell = thread.cells[node.cell];
        let is_idle = cell.phase == Phase::Idle;
        let can_move = match self.is_deadline() {
            true => !is_idle,
            false => self.offer.steps.meets(if is_idle { node.first } else { node.steps }),
        };
        if !can_move {
            return;
        }
        stakes.start = is_idle && (stakes.start || node.within.is_some() || node.optional);
        stakes.end |= node.conditions.iter().any(|condition| condition.is_timed);
        let first = self.forks.len();
        match &node.operator {
            Operator::Step(_) => {}
            Operator::Or(parts) => self.or(node.cell, parts, thread, stakes),
            Operator::And(parts) => self.and(node, parts, thread, stakes),
            Operator::Then(left, gap, right) => {
                self.then(node.cell, (*left, *gap, *right), thread, stakes)
            }
            Operator::Repeat { body, least, most, gap } => {
                self.repeat(node.cell, *body, (*least, *most), *gap, thread, stakes);
            }
            Operator::Wait { body, duration, .. } => {
                self.wait(node.cell, *body, *duration, thread, stakes)
            }
        }
        if self.run.is_in_doubt && cell.phase == Phase::Between && !node.absent().is_empty() {
            self.forks[first..].iter_mut().for_each(|fork| fork.thread.is_maybe = true);
        }
        if self.run.plan.uncertainty.is_some() {
            self.judge_by_bounds(id, cell, stakes.after, first);
        }
        self.finish(id, first);
    }

    #[inline(never)]
    fn step(&mut self, step: StepId, within: Option<i64>, thread: &Thread, stakes: Stakes) {
        let matcher = self.run.matcher;
        let Some(event) = self.offer.event(step) else { return };
        if let Some(within) = within.filter(|within| event.time - event.began().1 > *within) {
            return self.run.note_refusal(self.key, Check::Within(within), thread, Subject::None);
        }
        if !self.counts_for(event, thread, stakes.after) {
            return;
        }
        let matters =
            stakes.start || stakes.end || matcher.read.has(step) || !matcher.derived.is_empty();
        let spent = thread.spent && matcher.report == Report::Once;
        let is_maybe = thread.is_maybe || event.is_maybe();
        let supersedes = !matters && matcher.report != Report::All;
        // Unlike `push`, this makes the fork where it will stand.
        self.forks.extend(std::iter::once_with(|| {
            let (cells, trail) = (thread.cells.clone(), thread.trail.with(Arc::clone(event)));
            Fork { thread: Thread { cells, trail, spent, is_maybe }, done: true, supersedes }
        }));
    }

    /// Walks a part, then has `update` set the cell and say whether this operator is complete
    /// and whether it can go on. Where it can do both, the fork splits.
    fn part(
        &mut self,
        part: NodeId,
        thread: &Thread,
        stakes: Stakes,
        cell: usize,
        update: impl Fn(&mut Cell, bool) -> (bool, bool),
    ) {
        let first = self.forks.len();
        self.node(part, thread, stakes);
        if let Some(before) = thread.cells[cell].before {
            self.pass_closed_gap(first, cell, before.get());
        }
        for at in first..self.forks.len() {
            let fork = &mut self.forks[at];
            let (done, goes_on) = update(&mut fork.thread.cells[cell], fork.done);
            fork.done = done;
            if done && goes_on {
                let open =
                    Fork { thread: fork.thread.clone(), done: false, supersedes: fork.supersedes };
                self.forks.push(open);
            }
        }
    }

    /// Past a closed gap, a part needs an event that began in time. Under `AND`, that may be a
    /// derived event which comes after the others.
    #[inline(never)]
    fn pass_closed_gap(&mut self, first: usize, cell: usize, before: u64) {
        let plan = self.run.plan;
        let is_too_late = |Fork { thread, done, .. }: &mut Fork| {
            if thread.trail.iter().next().is_some_and(|event| event.cause(plan) <= before) {
                thread.cells[cell].before = None;
            }
            *done && thread.cells[cell].before.is_some()
        };
        self.forks.extract_if(first.., is_too_late).for_each(drop);
    }

    #[inline(never)]
    fn or(&mut self, at: usize, parts: &[NodeId], thread: &Thread, mut stakes: Stakes) {
        let matcher = self.run.matcher;
        let cell = thread.cells[at];
        let is_plain = |part: &NodeId| matches!(matcher.nodes[*part].operator, Operator::Step(step) if !matcher.read.has(step));
        stakes.start |= cell.phase == Phase::Idle && !parts.iter().all(is_plain);
        for (branch, part) in (0..).zip(parts) {
            if cell.phase == Phase::Idle || cell.count == branch {
                self.part(*part, thread, stakes, at, |cell, done| {
                    (cell.phase, cell.count) = (Phase::First, branch);
                    (done, !done)
                });
            }
        }
    }

    #[inline(never)]
    fn and(&mut self, node: &Node, parts: &[NodeId], thread: &Thread, stakes: Stakes) {
        let (at, now, position) = (node.cell, self.run.now, self.run.position);
        let nodes = &self.run.matcher.nodes;
        let complete = thread.cells[at].count;
        let open = || (0..).zip(parts).filter(move |(branch, _)| complete >> branch & 1 == 0);
        let can_stay_out = |part: NodeId| {
            nodes[part].optional && thread.cells[nodes[part].cell].phase == Phase::Idle
        };
        let first = self.forks.len();
        for (branch, part) in open() {
            let others = || open().filter(|(other, _)| *other != branch);
            let (is_enough, is_last) =
                (others().all(|(_, part)| can_stay_out(*part)), others().next().is_none());
            // Which event begins the second part of a loose sequence decides what can still precede it.
            let is_early =
                node.patience.is_some() && (branch, complete, thread.cells[at].after) == (1, 0, 0);
            let stakes = Stakes { start: stakes.start || is_early, ..stakes };
            self.part(*part, thread, stakes, at, |cell, done| {
                cell.phase = Phase::First;
                if is_early {
                    (cell.since, cell.after) = (now, position);
                } else if done && branch == 0 {
                    (cell.since, cell.after) = (0, 0);
                }
                cell.count |= u64::from(done) << branch;
                (done && is_enough, !done || !is_last)
            });
            // Waits that end together are passed one at a time.
            if self.is_deadline() && self.forks.len() > first {
                break;
            }
        }
    }

    fn then(
        &mut self,
        at: usize,
        (left, gap, right): (NodeId, Gap, NodeId),
        thread: &Thread,
        stakes: Stakes,
    ) {
        let nodes = &self.run.matcher.nodes;
        let (cell, position) = (thread.cells[at], self.run.position);
        let right_is_optional = nodes[right].optional;
        if matches!(cell.phase, Phase::Idle | Phase::First) {
            let end = gap != Gap::Anything || (right_is_optional && stakes.end);
            self.part(left, thread, Stakes { end, ..stakes }, at, |cell, done| {
                (cell.phase, cell.after) =
                    if done { (Phase::Between, position) } else { (Phase::First, 0) };
                (done && right_is_optional, true)
            });
        }
        let stakes = match cell.phase {
            Phase::Idle if nodes[left].optional => Stakes { start: true, ..stakes },
            Phase::Idle | Phase::First => return,
            Phase::Between | Phase::Second => stakes.past(&cell),
        };
        self.part(right, thread, stakes, at, |cell, done| {
            cell.phase = Phase::Second;
            (done, !done)
        });
    }

    #[inline(never)]
    fn repeat(
        &mut self,
        at: usize,
        body: NodeId,
        (least, most): (u32, Option<u32>),
        gap: Gap,
        thread: &Thread,
        stakes: Stakes,
    ) {
        let (cell, position) = (thread.cells[at], self.run.position);
        let count = cell.count + 1;
        let (is_enough, is_last) =
            (count >= least.into(), most.is_some_and(|most| count == u64::from(most)));
        let end = (is_enough && stakes.end) || (!is_last && gap != Gap::Anything);
        let start = stakes.start || (cell.phase == Phase::Between && cell.count >= least.into());
        self.part(body, thread, Stakes { start, end, ..stakes.past(&cell) }, at, |cell, done| {
            cell.phase = if done { Phase::Between } else { Phase::First };
            if done {
                // Past the minimum of an open-ended run the count tells nothing, and would keep threads apart.
                cell.count = if most.is_none() { count.min(least.into()) } else { count };
                cell.after = position;
            }
            (done && is_enough, !done || !is_last)
        });
    }

    fn wait(&mut self, at: usize, body: NodeId, duration: i64, thread: &Thread, stakes: Stakes) {
        let (cell, now, position) = (thread.cells[at], self.run.now, self.run.position);
        if cell.phase != Phase::Between {
            self.part(body, thread, Stakes { end: true, ..stakes }, at, |cell, done| {
                cell.phase = Phase::First;
                if done {
                    (cell.phase, cell.since, cell.after) = (Phase::Between, now, position);
                }
                (false, true)
            });
        } else if self.is_deadline() && cell.since + duration <= now {
            self.forks.push(Fork { thread: thread.clone(), done: true, supersedes: true });
        }
    }

    /// Applies a node's window and condition to the forks that complete it, and resets their cell.
    fn finish(&mut self, id: NodeId, first: usize) {
        let Run { plan, matcher, index, now, .. } = *self.run;
        let node = &matcher.nodes[id];
        let mut kept = first;
        for at in first..self.forks.len() {
            let Fork { thread, done, .. } = &mut self.forks[at];
            let Some(last) = thread.trail.iter().next() else { continue };
            let cell = &mut thread.cells[node.cell];
            if !self.offer.steps.is_empty() {
                cell.start = cell.start.min(last.began().1);
            }
            let mut failed = node.within.filter(|it| now - cell.start > *it).map(Check::Within);
            if failed.is_none() && *done {
                *cell = Cell::IDLE;
            }
            if failed.is_none() && *done && !node.conditions.is_empty() {
                let env = Env {
                    current: None,
                    trail: &thread.readable(matcher),
                    now,
                    zone: plan.options.zone,
                };
                let holds = self.run.output.check(plan, env.holds(&node.conditions), last);
                failed = (!holds).then_some(Check::Node(index, id));
            }
            match failed {
                Some(check) => self.run.note_refusal(self.key, check, thread, Subject::None),
                None => {
                    if kept < at {
                        self.forks.swap(kept, at);
                    }
                    kept += 1;
                }
            }
        }
        self.forks.truncate(kept);
    }
}

impl Stakes {
    /// The stakes of a part that comes after the gap that `cell` records.
    fn past(self, cell: &Cell) -> Stakes {
        Stakes { after: self.after.max(cell.after), ..self }
    }
}
