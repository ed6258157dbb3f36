//! When a table's rows have changed in a way that no change shows, they are read again, and timers
//! and intervals are brought in line with them.

use std::sync::Arc;

use super::Detector;
use super::compute::{Database, Interrupted};
use crate::change::Change;
use crate::plan::Source;
use crate::time::Time;

impl Detector {
    /// Makes [`unseeded`](Self::unseeded) name `table` again, if `DUE` or `WHILE` reads it. The rows
    /// that are then read must show every change that is written before `until`, pushed or not.
    pub fn reread(
        &mut self,
        table: &str,
        until: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let plan = Arc::clone(&self.plan);
        let Some((at, watched)) = plan.tables.iter().enumerate().find(|(_, it)| *it.name == *table)
        else {
            return Ok(());
        };
        // One reading serves all that was committed by then.
        let last = self.reread.get(table).copied().unwrap_or(Time::MIN);
        if last == until && until > Time::MIN {
            return Ok(());
        }
        self.begin_with_history(&plan, Time::MAX, database)?;
        // Or else a table that is read again at every snapshot would hold the clock for good.
        if self.seeds_due().is_some_and(|due| due <= until) {
            self.take_seeds(&plan, last, database)?;
        }
        self.unseed_readings(&plan, at);
        let is_on_it = |step: usize| matches!(plan.steps[step].source, Source::Due { table, .. } if table == at);
        self.timers.seeded.retain(|(step, _)| !is_on_it(*step));
        self.reread.insert(watched.name.clone(), until.max(last));
        self.clock_is_dirty = true;
        Ok(())
    }

    /// Whether the rows that were read again already show what became of a change.
    pub(super) fn is_overtaken(&self, change: &Change) -> bool {
        self.reread.get(&change.table).is_some_and(|until| change.written < *until)
    }
}
