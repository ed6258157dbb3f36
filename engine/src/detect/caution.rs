//! An answer may be written before a deadline and committed after it. So the clock stops at a
//! deadline until the caller has all that was written before it, and later rows are deferred.

use std::sync::Arc;

use super::Detector;
use super::compute::{Arrival, Database, Interrupted};
use super::tracked::Tracked;
use crate::change::{Change, Rows};
use crate::limits;
use crate::plan::Plan;
use crate::row::Row;
use crate::time::Time;

/// What is known of the writes that are not committed yet. Times are those of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caution {
    /// Deadlines from this time on wait.
    pub waits_from: Time,
    /// An absence that ends from this time on is a `maybe`.
    pub doubts_from: Time,
    /// Whether some transaction is no longer waited for.
    pub has_given_up: bool,
}

impl Default for Caution {
    fn default() -> Caution {
        Caution { waits_from: Time::MAX, doubts_from: Time::MAX, has_given_up: false }
    }
}

/// The rows behind a deadline that waits.
#[derive(Default)]
pub(super) struct Deferred {
    /// By when they were written, then by arrival.
    pub rows: Tracked<(Time, u64), Arrival>,
    count: u64,
    bytes: usize,
}

impl Deferred {
    pub fn reindex(&mut self) {
        self.count = self.rows.keys().map(|(_, number)| *number).max().unwrap_or(0);
        self.bytes = self.rows.values().map(|arrival| size(&arrival.change)).sum();
    }

    pub fn first(&self) -> Option<Time> {
        self.rows.keys().next().map(|(time, _)| *time)
    }

    fn add(&mut self, arrival: Arrival) {
        self.count += 1;
        self.bytes += size(&arrival.change);
        self.rows.insert((arrival.change.written, self.count), arrival);
    }

    fn pop(&mut self) -> Option<Arrival> {
        let first = *self.rows.keys().next()?;
        self.rows.remove(&first).inspect(|arrival| self.bytes -= size(&arrival.change))
    }
}

fn size(change: &Change) -> usize {
    let of_row = |row: &Row| row.size() + 64;
    256 + match &change.rows {
        Rows::One { old, new } => old.iter().chain(new).map(of_row).sum::<usize>(),
        Rows::Statement { old, new, .. } => old.iter().chain(new).map(of_row).sum(),
        Rows::Match(rows) => rows.iter().map(|(_, row)| size(row)).sum(),
    }
}

impl Detector {
    /// Holds for all that follows, and is not stored. Deferred rows go on as far as it lets them.
    pub fn heed(
        &mut self,
        caution: Caution,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.caution = caution;
        if !self.has_deferred() || self.awaits_history() {
            return Ok(());
        }
        let plan = Arc::clone(&self.plan);
        while let Some(time) = self.deferred.first()
            && self.may_take(&plan, time, database)?
            && let Some(arrival) = self.deferred.pop()
        {
            self.take(&plan, arrival, database)?;
        }
        Ok(())
    }

    /// Whether rows wait behind a deadline.
    pub fn has_deferred(&self) -> bool {
        !self.deferred.rows.is_empty()
    }

    /// Lets deferred rows go on, as the last [`heed`](Self::heed) allows.
    pub(super) fn release_deferred(
        &mut self,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        self.heed(self.caution, database)
    }

    /// Takes a row, or defers it.
    pub(super) fn receive(
        &mut self,
        plan: &Plan,
        mut arrival: Arrival,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if arrival.change.delay > 0 {
            self.backdate(plan, &mut arrival);
        }
        self.begin_with_history(plan, arrival.change.written - 1, database)?;
        if !self.has_deferred()
            && !self.awaits_history()
            && self.may_take(plan, arrival.change.written, database)?
        {
            return self.take(plan, arrival, database);
        }
        self.deferred.add(arrival);
        if self.deferred.bytes > limits::DEFERRED_BYTES {
            self.begin_with_history(plan, Time::MAX, database)?;
        }
        while self.deferred.bytes > limits::DEFERRED_BYTES
            && let Some(arrival) = self.deferred.pop()
        {
            let caution = self.caution;
            let doubts_from = caution.doubts_from.min(caution.waits_from);
            self.caution = Caution { waits_from: Time::MAX, doubts_from, has_given_up: true };
            self.approach(plan, arrival.change.written, database)?;
            self.take(plan, arrival, database)?;
            self.caution = caution;
        }
        Ok(())
    }

    /// A row that commits late arrives when it commits, unless a deadline hangs on it.
    fn backdate(&mut self, plan: &Plan, arrival: &mut Arrival) {
        let (arrived, stamp) = (arrival.change.written, arrival.change.stamp);
        let written = arrived - arrival.change.delay;
        if self.overrun.take_if(|deadline| written + stamp.error < *deadline).is_some() {
            let message = format!(
                "a transaction wrote to {} before a deadline of this rule, but committed too late \
                 to count for it",
                arrival.change.table
            );
            let event = arrival.steps.iter().next().map(|step| arrival.event(step, 0, written));
            self.output.error(plan, message, event.as_ref());
        }
        // Deferred rows are sorted, so the first of them is dated as those that follow it.
        if self.has_deferred() || self.is_due_by(arrived) || self.may_end_too_soon(plan, arrived) {
            arrival.change = Arc::new(Change::clone(&arrival.change).dated(written));
        }
    }

    fn may_take(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<bool, Interrupted> {
        Ok(self.approach(plan, time, database)? && !self.may_end_too_soon(plan, time))
    }

    /// Whether a row that arrives by `time` may be deferred, and so be sorted among others.
    pub(super) fn may_defer(&self, plan: &Plan, time: Time) -> bool {
        self.has_deferred()
            || self.may_end_too_soon(plan, time)
            || time > self.caution.waits_from && self.is_due_by(time)
    }

    /// Where `NOT` stands between steps, any row may be the one that ends an absence.
    fn may_end_too_soon(&self, plan: &Plan, time: Time) -> bool {
        time > self.caution.waits_from && plan.has_absent_gaps() && self.partial_matches() > 0
    }

    /// Gives whether the clock may go to `time`. Deadlines on the way that are judged otherwise than
    /// the last are passed here.
    pub(super) fn approach(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<bool, Interrupted> {
        let Caution { waits_from, doubts_from, .. } = self.caution;
        for stop in [doubts_from.min(waits_from), waits_from] {
            if stop < time && self.is_due_by(stop) {
                self.is_in_doubt = doubts_from < stop;
                self.run_to(plan, stop, database)?;
            }
        }
        self.is_in_doubt = doubts_from < time;
        Ok(time <= waits_from || !self.is_due_by(time))
    }

    fn is_due_by(&self, time: Time) -> bool {
        self.next_moment().is_some_and(|moment| moment <= time)
    }
}
