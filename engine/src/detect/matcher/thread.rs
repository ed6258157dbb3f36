//! A partial match: one cell of progress for each operator, and the events taken so far.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::num::NonZeroU64;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::detect::event::{Event, Trail};
use crate::detect::few::Few;
use crate::plan::{Gap, Matcher, Node, NodeId, Operator, Report, Steps};
use crate::time::{Time, earliest};

#[derive(Clone, Default)]
pub(in crate::detect) struct Thread {
    pub cells: Few<Cell>,
    pub trail: Trail,
    /// Completing will not fire it. Under `once` it holds an event that has fired; under `all` and
    /// `latest` its events as they stand have had their firing.
    pub spent: bool,
    /// Whether bounds leave its order or a window open, or an open transaction an absence.
    pub is_maybe: bool,
}

/// Where a partial match stands in one operator. It is stored, so its form is fixed. It holds
/// when things began and not when they end, so that a change of duration applies to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::detect) struct Cell {
    pub phase: Phase,
    /// The branch of an `OR`, the complete branches of an `AND` as bits, or the repeats so far.
    pub count: u64,
    /// The time of the operator's first event.
    pub start: Time,
    /// When a wait began, or the second part of a loose sequence did before its first was complete.
    pub since: Time,
    /// The next part has to begin after this position,
    pub after: u64,
    /// and no later than this one, which is set when something closes the gap.
    pub before: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::detect) enum Phase {
    Idle,
    /// In the first part of a sequence, or the only part of another operator.
    First,
    /// In a gap or a wait.
    Between,
    /// In the second part of a sequence.
    Second,
}

impl Cell {
    pub const IDLE: Cell =
        Cell { phase: Phase::Idle, count: 0, start: Time::MAX, since: 0, after: 0, before: None };
}

impl Thread {
    pub fn new(matcher: &Matcher) -> Thread {
        Thread {
            cells: std::iter::repeat_n(Cell::IDLE, matcher.cells).collect(),
            ..Thread::default()
        }
    }

    /// The operators that it is in the middle of.
    #[inline]
    pub fn active<'t>(
        &'t self,
        matcher: &'t Matcher,
    ) -> impl Iterator<Item = (&'t Node, &'t Cell)> {
        let cells = matcher.with_cells.iter().zip(&*self.cells);
        let active = cells.filter(|(_, cell)| cell.phase != Phase::Idle);
        active.map(|(id, cell)| (&matcher.nodes[*id], cell))
    }

    /// The events that a condition can read: inside a repeat, none of an earlier round.
    pub fn readable(&self, matcher: &Matcher) -> Cow<'_, Trail> {
        if self.active(matcher).all(|(node, _)| node.read_inside.is_empty()) {
            return Cow::Borrowed(&self.trail);
        }
        let current = self
            .trail
            .iter()
            .filter(|event| !self.is_past(matcher, event, |node| node.read_inside));
        let events: Vec<_> = current.collect();
        Cow::Owned(
            events
                .into_iter()
                .rfold(Trail::default(), |trail, event| trail.with(Arc::clone(event))),
        )
    }

    /// Whether an event is of an earlier round of a repeat, and one of the `steps` of that repeat.
    fn is_past(&self, matcher: &Matcher, event: &Event, steps: fn(&Node) -> Steps) -> bool {
        self.active(matcher)
            .any(|(node, cell)| steps(node).has(event.step) && event.position <= cell.after)
    }

    /// The steps that can move it on, and those that would end it.
    pub fn expects(&self, matcher: &Matcher) -> (Steps, Steps) {
        self.expected_in(matcher, matcher.root())
    }

    fn expected_in(&self, matcher: &Matcher, id: NodeId) -> (Steps, Steps) {
        let (node, within) = (&matcher.nodes[id], |part: &NodeId| self.expected_in(matcher, *part));
        let Some(cell) = self.cells.get(node.cell).filter(|cell| cell.phase != Phase::Idle) else {
            return (node.first, Steps::NONE);
        };
        match (&node.operator, cell.phase) {
            (Operator::Step(_), _) => (node.first, Steps::NONE),
            (Operator::Or(parts), _) => within(&parts[cell.count as usize]),
            (Operator::And(parts), _) => {
                let open = (0..).zip(parts).filter(|(branch, _)| cell.count >> branch & 1 == 0);
                let each = open.map(|(_, part)| within(part));
                each.fold(Default::default(), |all: (_, _), it| (all.0 | it.0, all.1 | it.1))
            }
            (Operator::Then(_, Gap::Without(steps), right), Phase::Between) => {
                let (wanted, unwanted) = within(right);
                (wanted, unwanted | *steps)
            }
            (Operator::Wait { .. }, Phase::Between) => (Steps::NONE, node.absent()),
            (Operator::Then(part, ..), Phase::First)
            | (
                Operator::Then(_, _, part)
                | Operator::Repeat { body: part, .. }
                | Operator::Wait { body: part, .. },
                _,
            ) => within(part),
        }
    }

    /// The length of the window that ends first, as the rule states it.
    pub fn window(&self, matcher: &Matcher) -> i64 {
        let windows = self.active(matcher).filter_map(|(node, cell)| {
            Some((cell.start + node.within?, node.window.or(node.within)?))
        });
        windows.min().map_or(0, |(_, length)| length)
    }

    /// When its earliest wait is over.
    pub fn wait_ends(&self, matcher: &Matcher) -> Option<Time> {
        let ends = self.active(matcher).filter_map(|(node, cell)| match node.operator {
            Operator::Wait { duration, .. } if cell.phase == Phase::Between => {
                Some(cell.since + duration)
            }
            _ => None,
        });
        ends.min()
    }

    /// The last moment at which it can still complete.
    #[inline]
    pub fn expires(&self, matcher: &Matcher) -> Option<Time> {
        let ends = self.active(matcher).filter_map(|(node, cell)| {
            let window = node.within.map(|within| cell.start + within);
            match node.patience {
                Some(patience) if cell.after > 0 => earliest([window, Some(cell.since + patience)]),
                _ => window,
            }
        });
        ends.min()
    }

    /// When it next needs the clock.
    #[inline]
    pub fn next_wake(&self, matcher: &Matcher) -> Option<Time> {
        let expires = self.expires(matcher);
        match matcher.has_waits {
            true => earliest([self.wait_ends(matcher), expires]),
            false => expires,
        }
    }

    /// Whether it can go on. Past a closed gap only a derived event can come, which began in time.
    #[inline]
    pub fn is_viable(&self, matcher: &Matcher) -> bool {
        self.cells.iter().all(|cell| cell.before.is_none()) || self.awaits_derived(matcher)
    }

    #[inline(never)]
    fn awaits_derived(&self, matcher: &Matcher) -> bool {
        let awaits_derived = |next: &Node, cell: &Cell| {
            let derived = next.first & matcher.derived;
            let is_open_and = |(inner, _): (&Node, _)| {
                matches!(inner.operator, Operator::And(_))
                    && inner.cell <= next.cell
                    && inner.first.meets(derived)
            };
            !derived.is_empty()
                && (cell.phase == Phase::Between || self.active(matcher).any(is_open_and))
        };
        self.active(matcher).all(|(node, cell)| {
            cell.before.is_none()
                || node.after_gap().is_some_and(|next| awaits_derived(&matcher.nodes[next], cell))
        })
    }

    /// All that its future depends on. Of threads with equal signatures only the best can fire.
    pub fn signature(&self, matcher: &Matcher) -> SmallVec<[u64; 8]> {
        let mut words = SmallVec::new();
        let has_derived = !matcher.derived.is_empty();
        for (node, cell) in matcher.operators().zip(&*self.cells) {
            words.extend([cell.phase as u64, cell.count, cell.since as u64]);
            // Within an attempt the root's start is the same, and between attempts the later wins.
            if node.within.is_some() && (has_derived || node.cell + 1 < matcher.cells) {
                words.push(cell.start as u64);
            }
            if has_derived || node.read_inside.meets(node.read_outside) {
                words.extend([cell.after, cell.before.map_or(0, NonZeroU64::get)]);
            }
        }
        if matcher.report == Report::Latest && matcher.has_waits {
            words.push(self.trail.last_position());
        }
        let mut unseen = matcher.read;
        for event in self.trail.iter() {
            if unseen.is_empty() && matcher.report != Report::All {
                break;
            }
            if matcher.report == Report::All {
                words.push(event.position << 1);
            }
            if unseen.has(event.step)
                && !self.is_past(matcher, event, |node| node.read_inside - node.read_outside)
            {
                words.extend([event.position << 1 | 1, event.step as u64]);
                unseen = unseen - (Steps::of(event.step) - matcher.folded);
            }
        }
        words
    }
}

/// The better of two matches is the lesser: earlier events, position by position, then the longer,
/// then the leftmost step.
pub(super) fn rank(a: &Trail, b: &Trail) -> Ordering {
    let oldest_first = |trail: &Trail| {
        let mut events: SmallVec<[_; 8]> =
            trail.iter().map(|event| (event.position, event.step)).collect();
        events.reverse();
        events
    };
    let (a, b) = (oldest_first(a), oldest_first(b));
    let mut by_position = a.iter().zip(&b).map(|(a, b)| a.0.cmp(&b.0));
    by_position
        .find(|order| order.is_ne())
        .unwrap_or_else(|| b.len().cmp(&a.len()).then_with(|| a.cmp(&b)))
}
