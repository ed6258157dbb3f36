//! A rule's deadlines wait for the transactions that wrote before them. Only that rule stands still.

use std::sync::Arc;

use watchword_engine::detect::Caution;
use watchword_engine::sources::of_table;
use watchword_engine::{Plan, Time};

use super::Rule;
use crate::source::{Logged, Writers};

/// What is known of the writers of each log or site that is waited for.
#[derive(Default)]
pub(in crate::trigger) struct Known(pub Vec<(String, Arc<Writers>)>);

impl Known {
    fn of<'k>(&'k self, tables: &'k [Logged]) -> impl Iterator<Item = (&'k Logged, &'k Writers)> {
        tables.iter().filter_map(|logged| {
            let (_, writers) = self.0.iter().find(|(source, _)| logged.comes_from(source))?;
            Some((logged, &**writers))
        })
    }

    /// Those of all sources, which have been read up to `watermark`.
    pub fn all(&self, watermark: Time) -> Writers {
        self.0.iter().fold(Writers::none(watermark), |all, (_, writers)| all.and(writers))
    }

    pub(super) fn caution(&self, tables: &[Logged]) -> Caution {
        let mut caution = Caution::default();
        self.of(tables).for_each(|(logged, writers)| writers.restrain(logged, &mut caution));
        caution
    }
}

/// The tables whose writers a plan's deadlines wait for.
pub(super) fn logged(plan: &Plan) -> Arc<[Logged]> {
    let tables = plan.tables().iter().enumerate().filter(|(_, it)| it.table.is_logged());
    let logged = tables.map(|(place, watched)| Logged {
        table: watched.name.clone(),
        max_wait: plan.awaits(place).then(|| plan.max_wait()),
    });
    logged.collect()
}

impl Rule {
    /// The time at which it stands, if it waits and may go on in a moment.
    pub fn pauses_at(&self) -> Option<Time> {
        self.outlook.stands_at.filter(|_| !self.lingers())
    }

    /// Whether it has waited for more than a moment, so that nobody should wait with it.
    pub fn lingers(&self) -> bool {
        self.update.waits_for.is_some()
    }

    /// Notes whether it waits, and for whom.
    pub(super) fn note_wait(&mut self, known: &Known) {
        let tables = &self.outlook.tables;
        let stands_at = self.next_deadline().filter(|at| *at > known.caution(tables).waits_from);
        let waits_for = known.of(tables).find_map(|(logged, writers)| {
            let xid =
                writers.lingering(logged, stands_at.filter(|at| *at <= writers.looked_at)?)?;
            let (source, table) = of_table(&logged.table);
            let place = source.map_or(String::new(), |source| format!(" in {source}"));
            Some(format!(
                "transaction {xid}, which has written to {table}{place} and is still open"
            ))
        });
        self.is_dirty |= waits_for != self.update.waits_for;
        (self.outlook.stands_at, self.update.waits_for) = (stands_at, waits_for);
    }
}
