//! One rule's latest facts, with the plans that they came from.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Place, slim};
use crate::detect::fact::{Entry, Fact, Facts, Subject};
use crate::limits::{TRACE_ENTRIES, TRACE_EVENTS};
use crate::plan::Plan;
use crate::time::Time;

/// How many edits a trace reaches back over, as it keeps the plan of each.
const PLANS: usize = 32;
/// Fewer entries are added to the run before them. More are not worth copying.
const SHORT_RUN: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Kept {
    /// The entries, in runs that each come from one plan. None is empty.
    runs: VecDeque<(Arc<Plan>, VecDeque<Entry>)>,
    entries: usize,
    /// Which plan judged the rows from each place on, unless the rule could not run.
    pub eras: VecDeque<(Place, Option<Arc<Plan>>)>,
    pub resets: VecDeque<Time>,
    pub is_from_first: bool,
    events: usize,
    pub bytes: usize,
    pub lost_until: Option<Time>,
}

impl Kept {
    pub fn of(plan: &Arc<Plan>, Facts { entries, lost, .. }: Facts) -> Kept {
        let mut kept = Kept {
            entries: entries.len(),
            events: entries.iter().filter(|entry| entry.counts).count(),
            lost_until: entries.front().filter(|_| lost > 0).map(|first| first.at),
            runs: [(Arc::clone(plan), entries)].into(),
            ..Kept::default()
        };
        kept.drop_while(|kept| kept.events > TRACE_EVENTS);
        let mut has_cause = false;
        for entry in kept.runs.iter_mut().flat_map(|(_, run)| run) {
            if entry.begins_turn {
                has_cause = matches!(entry.fact, Fact::Met);
            } else if has_cause && matches!(entry.fact, Fact::Fired { .. }) {
                entry.subject = Subject::None;
            }
            kept.bytes += slim::entry(entry);
        }
        kept
    }

    pub fn append(&mut self, mut later: Kept) {
        // What is kept has no holes.
        if later.lost_until.is_some() || self.runs.is_empty() {
            self.lost_until = self.lost_until.max(later.lost_until);
            (self.runs, self.entries) = (later.runs, later.entries);
            (self.events, self.bytes) = (later.events, later.bytes);
        } else {
            for (plan, mut run) in later.runs {
                match self.runs.back_mut().filter(|last| Arc::ptr_eq(&last.0, &plan)) {
                    Some((_, last)) if run.len() < SHORT_RUN => last.append(&mut run),
                    _ => self.runs.push_back((plan, run)),
                }
            }
            self.entries += later.entries;
            (self.events, self.bytes) = (self.events + later.events, self.bytes + later.bytes);
        }
        self.is_from_first |= later.is_from_first;
        self.eras.append(&mut later.eras);
        self.eras.drain(..self.eras.len().saturating_sub(PLANS));
        self.resets.append(&mut later.resets);
        self.resets.drain(..self.resets.len().saturating_sub(PLANS));
        let most = TRACE_ENTRIES.min(self.entries_of_latest_plans());
        self.drop_while(|it| it.events > TRACE_EVENTS || it.entries > most);
    }

    fn entries_of_latest_plans(&self) -> usize {
        let (mut plans, mut later) = (0, None);
        let latest = self.runs.iter().rev().take_while(|(plan, _)| {
            plans += usize::from(later.replace(Arc::as_ptr(plan)) != Some(Arc::as_ptr(plan)));
            plans <= PLANS
        });
        latest.map(|(_, run)| run.len()).sum()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.drop_while(|kept| kept.bytes > bytes);
    }

    /// Drops the oldest entries, and then the rest of their turn unless that is all that is left.
    fn drop_while(&mut self, is_too_much: impl Fn(&Kept) -> bool) {
        while is_too_much(self) && self.pop() {}
        let rest = self.runs.iter().flat_map(|(_, run)| run).position(|entry| entry.begins_turn);
        (0..rest.unwrap_or(0)).for_each(|_| _ = self.pop());
        if let Some((_, run)) = self.runs.front_mut()
            && run.capacity() > 2 * run.len() + 4
        {
            // The allocator would not move a block that is shrunk by half.
            let mut smaller = VecDeque::with_capacity(run.len() + run.len() / 4);
            smaller.append(run);
            *run = smaller;
        }
    }

    fn pop(&mut self) -> bool {
        let Some(entry) = self.runs.front_mut().and_then(|(_, run)| run.pop_front()) else {
            return false;
        };
        self.runs.pop_front_if(|(_, run)| run.is_empty());
        self.entries -= 1;
        self.events -= usize::from(entry.counts);
        self.bytes -= entry.bytes as usize;
        self.lost_until = self.lost_until.max(Some(entry.at));
        true
    }

    pub fn by_plan(&self) -> impl Iterator<Item = (&Plan, Vec<&Entry>)> {
        let mut runs = self.runs.iter().peekable();
        std::iter::from_fn(move || {
            let (plan, _) = *runs.peek()?;
            let own = std::iter::from_fn(|| runs.next_if(|(of, _)| Arc::ptr_eq(of, plan)));
            Some((&**plan, own.flat_map(|(_, run)| run).collect()))
        })
    }

    /// Which plan judged a row, if that is known and the rule could run.
    pub fn plan_at(&self, place: Place) -> Option<Option<&Plan>> {
        self.eras.iter().rfind(|(from, _)| *from <= place).map(|(_, plan)| plan.as_deref())
    }
}
