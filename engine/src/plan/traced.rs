//! What a trace needs to know of a plan, to show its events and to replay them.

use super::{Expr, Operator, Plan, Source, Step};
use crate::row::{Column, Table};

impl Plan {
    /// Whether a row of a source is all that it takes to tell a step's key, and that it fails the
    /// plain parts of its condition.
    pub(crate) fn is_told_by_rows(&self, step: usize) -> bool {
        let Step { source, needed_notes, .. } = &self.steps[step];
        matches!(source, Source::Rows { table, .. } if self.tables[*table].table.query.is_none())
            && *needed_notes == 0
    }

    /// Whether it hides all of its tables that is hidden in `now`.
    pub fn hides_as_much_as<'t>(&self, now: impl IntoIterator<Item = &'t Table>) -> bool {
        now.into_iter().all(|now| {
            let Some(then) = self.table(&now.full_name()) else { return true };
            then.layout.columns.iter().all(|Column { name, .. }| {
                (then.withholds(name) || !now.withholds(name))
                    && (now.reveals(name) || !then.reveals(name) || now.column(name).is_none())
            })
        })
    }

    /// For each part of the key, the column of one of [`Plan::tables`] that it is, if rows with
    /// another value there are nothing to that key. A hidden column is never given.
    pub fn key_columns(&self, table: usize) -> Vec<Option<&Column>> {
        let is_rekeyed = |step: &Step| matches!(step.source, Source::Derived { rekeyed: true, .. });
        let steps = self.steps.iter().filter(|step| match step.source {
            Source::Rows { table: own, .. } | Source::Due { table: own, .. } => own == table,
            _ => false,
        });
        let table = &self.tables[table].table;
        let column = |step: &Step, part: usize| match &step.key.get(part)?.1.expr {
            Expr::Column { name, .. } => table.column(name).filter(|it| !table.hides(it)),
            _ => None,
        };
        let common = |part| {
            let first = column(steps.clone().next()?, part)?;
            steps.clone().all(|step| column(step, part) == Some(first)).then_some(first)
        };
        let parts = if self.steps.iter().any(is_rekeyed) { 0 } else { self.key_names().len() };
        (0..parts).map(common).collect()
    }

    /// How long its longest window and all its waits are together.
    pub fn stated_span(&self) -> i64 {
        let nodes = self.matchers.iter().flat_map(|matcher| &matcher.nodes);
        let waits = nodes.clone().map(|node| match node.operator {
            Operator::Wait { duration, .. } => duration,
            _ => 0,
        });
        nodes.filter_map(|node| node.within).max().unwrap_or(0) + waits.sum::<i64>()
    }
}
