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

#[derive(Clone, Default)]
pub(super) struct Kept {
    entries: VecDeque<Entry>,
    /// Each with how many of the entries are its own.
    plans: VecDeque<(Arc<Plan>, usize)>,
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
            plans: [(Arc::clone(plan), entries.len())].into(),
            events: entries.iter().filter(|entry| entry.counts).count(),
            lost_until: entries.front().filter(|_| lost > 0).map(|first| first.at),
            entries,
            ..Kept::default()
        };
        kept.drop_while(|kept| kept.events > TRACE_EVENTS);
        let mut has_cause = false;
        for entry in &mut kept.entries {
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
        if later.lost_until.is_some() || self.entries.is_empty() {
            self.lost_until = self.lost_until.max(later.lost_until);
            (self.entries, self.plans) = (later.entries, later.plans);
            (self.events, self.bytes) = (later.events, later.bytes);
        } else {
            for (plan, count) in later.plans {
                match self.plans.back_mut().filter(|last| Arc::ptr_eq(&last.0, &plan)) {
                    Some((_, own)) => *own += count,
                    None => self.plans.push_back((plan, count)),
                }
            }
            self.entries.append(&mut later.entries);
            (self.events, self.bytes) = (self.events + later.events, self.bytes + later.bytes);
        }
        self.is_from_first |= later.is_from_first;
        self.eras.append(&mut later.eras);
        self.eras.drain(..self.eras.len().saturating_sub(PLANS));
        self.resets.append(&mut later.resets);
        self.resets.drain(..self.resets.len().saturating_sub(PLANS));
        self.drop_while(|it| {
            it.events > TRACE_EVENTS || it.entries.len() > TRACE_ENTRIES || it.plans.len() > PLANS
        });
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.drop_while(|kept| kept.bytes > bytes);
    }

    /// Drops the oldest entries, and then the rest of their turn unless that is all that is left.
    fn drop_while(&mut self, is_too_much: impl Fn(&Kept) -> bool) {
        while is_too_much(self) && self.pop() {}
        let rest = self.entries.iter().position(|entry| entry.begins_turn);
        (0..rest.unwrap_or(0)).for_each(|_| _ = self.pop());
        if self.entries.capacity() > 2 * self.entries.len() + 4 {
            // Shrinking in place would leave each rule a hole, just too small for the next rule's facts.
            let mut smaller = VecDeque::with_capacity(self.entries.len() + self.entries.len() / 4);
            smaller.append(&mut self.entries);
            self.entries = smaller;
        }
    }

    fn pop(&mut self) -> bool {
        let Some(entry) = self.entries.pop_front() else { return false };
        self.events -= usize::from(entry.counts);
        self.bytes -= entry.bytes as usize;
        self.lost_until = self.lost_until.max(Some(entry.at));
        self.plans[0].1 -= 1;
        self.plans.pop_front_if(|(_, own)| *own == 0);
        true
    }

    pub fn by_plan(&self) -> impl Iterator<Item = (&Plan, Vec<&Entry>)> {
        let mut entries = self.entries.iter();
        self.plans.iter().map(move |(plan, own)| (&**plan, entries.by_ref().take(*own).collect()))
    }

    /// Which plan judged a row, if that is known and the rule could run.
    pub fn plan_at(&self, place: Place) -> Option<Option<&Plan>> {
        self.eras.iter().rfind(|(from, _)| *from <= place).map(|(_, plan)| plan.as_deref())
    }
}
