//! Gives `DUE`, `WHILE` and windows the rows that their tables hold: at the start, and when those have changed unseen.

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use watchword_engine::detect::{Gaps, Unseeded};
use watchword_engine::{Detector, Time};

use super::{Body, Rule, Work};
use crate::postgres;
use crate::source::{Evaluator, Unlogged};
use crate::trigger::error::Error;

impl Rule {
    /// Gives whether it now has a table to read. One that is not running reads all when it next does.
    pub fn reread(&mut self, what: &Unlogged, evaluator: &mut Evaluator) -> Result<bool, Error> {
        let Body::Running(detector) = &mut self.body else { return Ok(false) };
        let (plan, needed_rows) = (Arc::clone(detector.plan()), detector.unseeded().is_some());
        for table in
            plan.followed_tables().filter(|it| it.table.query.is_none()).map(|table| &table.name)
        {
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

    pub(super) fn seed(&mut self, Work { evaluator, commit, .. }: &mut Work) -> Result<(), Error> {
        if std::mem::take(&mut self.must_reread) {
            self.reread(&Unlogged::ANYTHING, evaluator)?;
        }
        while let Body::Running(detector) = &mut self.body
            && let Some(name) = detector.unseeded().map(|it| it.table.name.clone())
        {
            match read_table(detector, &mut self.gaps, evaluator) {
                Err(Error::Source(
                    why @ (postgres::Error::Refused(_) | postgres::Error::Statement { .. }),
                )) if !why.is_timeout() => {
                    if detector.plan().followed_tables().any(|table| table.name == name) {
                        self.break_down(format!(
                            "DUE and WHILE need the table's existing rows: {why}"
                        ));
                    } else {
                        detector.seed(Vec::new(), 0, evaluator)?;
                        detector.seeded();
                        let message =
                            format!("it starts without the rows that {name} holds: {why}");
                        self.list_error(message, commit);
                    }
                }
                other => other?,
            }
            self.gaps_changed();
        }
        Ok(())
    }
}

fn read_table(
    detector: &mut Detector,
    gaps: &mut Gaps,
    evaluator: &mut Evaluator,
) -> Result<(), Error> {
    let Some(Unseeded { table: watched, recent }) = detector.unseeded() else { return Ok(()) };
    let (table, sources) = (watched.table.clone(), evaluator.sources().clone());
    let result = detector.result_of(watched);
    // On the database's clock, and never before a write that the scan sees.
    let (began, clock) = (Instant::now(), Handle::current().block_on(sources.home().clock())?);
    let now = || clock + began.elapsed().as_micros() as Time;
    let mut seed = |rows| Ok::<_, Error>(detector.seed(rows, now(), evaluator)?);
    match result {
        Some(rows) => seed(rows)?,
        None => Handle::current().block_on(sources.scan(&table, recent, &mut seed))?,
    }
    seed(Vec::new())?;
    detector.seeded();
    gaps.note_read(&table.full_name().into(), clock);
    Ok(())
}
