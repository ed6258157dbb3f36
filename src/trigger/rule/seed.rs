//! Gives `DUE` and `WHILE` the rows that their tables hold: at the start, and when those have changed unseen.

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use watchword_engine::detect::Gaps;
use watchword_engine::{Detector, Time};

use super::{Body, Rule};
use crate::postgres;
use crate::source::{Evaluator, Unlogged};
use crate::trigger::error::Error;

impl Rule {
    /// Gives whether it now has a table to read. One that is not running reads all when it next does.
    pub fn reread(&mut self, what: &Unlogged, evaluator: &mut Evaluator) -> Result<bool, Error> {
        let Body::Running(detector) = &mut self.body else { return Ok(false) };
        let (plan, needed_rows) = (Arc::clone(detector.plan()), detector.unseeded().is_some());
        for table in plan.followed_tables().map(|table| &table.name) {
            if what.table.as_ref().is_none_or(|meant| meant == table) {
                detector.reread(table, what.until, evaluator)?;
            }
        }
        let is_new = !needed_rows && detector.unseeded().is_some();
        self.look_out();
        Ok(is_new)
    }

    /// Whether rows that it has read again are yet to take effect.
    pub fn is_rereading(&self) -> bool {
        matches!(&self.body, Body::Running(detector) if detector.is_rereading_rows())
    }

    pub(super) fn seed(&mut self, evaluator: &mut Evaluator) -> Result<(), Error> {
        if std::mem::take(&mut self.must_reread) {
            self.reread(&Unlogged::ANYTHING, evaluator)?;
        }
        let Body::Running(detector) = &mut self.body else { return Ok(()) };
        if detector.unseeded().is_none() {
            return Ok(());
        }
        let read = read_tables(detector, &mut self.gaps, evaluator);
        self.gaps_changed();
        match read {
            Err(Error::Source(
                why @ (postgres::Error::Refused(_) | postgres::Error::Statement { .. }),
            )) if !why.is_timeout() => {
                self.break_down(format!("DUE and WHILE need the table's existing rows: {why}"))
            }
            other => other?,
        }
        Ok(())
    }
}

fn read_tables(
    detector: &mut Detector,
    gaps: &mut Gaps,
    evaluator: &mut Evaluator,
) -> Result<(), Error> {
    while let Some(watched) = detector.unseeded() {
        let (table, sources) = (watched.table.clone(), evaluator.sources().clone());
        // On the database's clock, and never before a write that the scan sees.
        let (began, clock) = (Instant::now(), Handle::current().block_on(sources.home().clock())?);
        let now = || clock + began.elapsed().as_micros() as Time;
        let mut seed = |rows| Ok::<_, Error>(detector.seed(rows, now(), evaluator)?);
        Handle::current().block_on(sources.scan(&table, &mut seed))?;
        seed(Vec::new())?;
        detector.seeded();
        gaps.note_read(&table.full_name().into(), clock);
    }
    Ok(())
}
