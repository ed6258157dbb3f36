//! The times in which a rule may have missed what it waits for. Its detector judges firings by them.

use std::sync::Arc;
use std::time::Instant;

use watchword_engine::detect::Gap;
use watchword_engine::{Change, Plan, Time};

use super::{Body, Rule, Work};
use crate::store::clock;
use crate::trigger::error::Error;

/// After reading a table for a gap, the next such reading waits this many times as long as it took.
const REST: u32 = 4;

impl Rule {
    /// Takes note of a gap, if that can make a firing false here or at the parent.
    pub fn miss(&mut self, gap: &Gap) {
        let is_on_it = |plan: &Arc<Plan>| plan.awaited_tables().any(|table| gap.is_on(&table.name));
        let matters = self.versions().any(|version| version.plan.as_ref().is_none_or(is_on_it));
        if (matters || self.forwards) && !self.runs_at_site && self.gaps.add(gap.clone()) {
            self.gaps_changed();
        }
    }

    pub(super) fn gaps_changed(&mut self) {
        (self.update.gaps, self.is_dirty) = (Some(self.gaps.clone()), true);
        if let Body::Running(detector) = &mut self.body {
            detector.set_gaps(self.gaps.clone());
        }
    }

    /// For a change that the rule passes over, as it cannot run.
    pub(super) fn pass_over(&mut self, change: &Change) {
        let (table, op) = (Some(change.table.clone()), Some(change.op));
        self.miss(&Gap { table, op, from: change.written, to: change.written });
    }

    /// For as long as a table's columns break the rule, its rows cannot be counted on to be read.
    pub(super) fn miss_unfit_tables(&mut self) {
        let now = || clock::now().timestamp_micros();
        let unfit = self.current.iter().flat_map(|version| &version.unfit);
        let unfit = Vec::from_iter(unfit.map(|table| (Arc::clone(table), now())));
        for (table, from) in std::mem::replace(&mut self.unfit_at, unfit) {
            self.miss(&Gap { table: Some(table), op: None, from, to: now() });
        }
    }

    /// Has `DUE` and `WHILE` read the tables that gaps have outdated by `now`. Gives whether time may
    /// pass, which it may not while that has to wait.
    pub(super) fn catch_up(&mut self, now: Time, work: &mut Work) -> Result<bool, Error> {
        let Body::Running(detector) = &mut self.body else { return Ok(true) };
        let (outdated, began) = (detector.outdated_tables(now), Instant::now());
        if outdated.is_empty() || !work.can_read_tables || self.update.problem.is_some() {
            return Ok(true);
        }
        if self.rests_until.is_some_and(|until| began < until) {
            return Ok(false);
        }
        outdated.iter().try_for_each(|table| detector.reread(table, now, &mut work.evaluator))?;
        self.seed(work)?;
        self.rests_until = Some(Instant::now() + REST * began.elapsed());
        Ok(true)
    }
}
