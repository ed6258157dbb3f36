//! When a rule starts, the latest row that each key already has may open its `WHILE` interval.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::change::Change;
use crate::detect::Detector;
use crate::detect::compute::{self, Arrival, Database, Interrupted};
use crate::detect::eval::{Env, may_pass};
use crate::detect::event::Event;
use crate::plan::{Plan, Source, StepId, Steps};
use crate::row::Row;
use crate::time::Time;
use crate::value::key::Key;

/// Which row is the later: by its time, then by a primary key that is one integer, then as read.
type Rank = (Time, Option<i64>, u64);

#[derive(Default)]
pub(in crate::detect) struct Seeds {
    /// Whether they have all been taken in. Only this is stored, so reading starts over after a restore.
    pub are_applied: bool,
    /// The tables that have been read.
    tables_read: Vec<usize>,
    latest: BTreeMap<(StepId, Key), (Rank, Arrival)>,
    count: u64,
}

/// Each `WHILE` step, with its table.
fn readers(plan: &Plan) -> impl Iterator<Item = (StepId, usize)> {
    plan.steps.iter().enumerate().filter_map(|(id, step)| match step.source {
        Source::Rows { table, .. } if plan.is_of_readings(id) => Some((id, table)),
        _ => None,
    })
}

impl Detector {
    pub(in crate::detect) fn unseeded_readings_table(&self) -> Option<usize> {
        let seeds = &self.intervals.seeds;
        let mut tables = readers(&self.plan).map(|(_, table)| table);
        if seeds.are_applied {
            None
        } else {
            tables.find(|table| !seeds.tables_read.contains(table))
        }
    }

    pub(in crate::detect) fn seed_readings(
        &mut self,
        plan: &Plan,
        rows: Vec<Row>,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let Some(table) = self.unseeded_readings_table() else { return Ok(()) };
        let (watched, start) = (&plan.tables[table], self.clock);
        let change = |row| Arc::new(Change::of_row(watched.name.clone(), start, None, Some(row)));
        let changes: Vec<_> = rows.into_iter().map(change).collect();
        let serial = |row: &Row| -> Option<i64> {
            let [name] = &watched.table.primary_key[..] else { return None };
            row.field(row.layout().position(name)?)?.parse().ok()
        };
        let seeds = &mut self.intervals.seeds;
        for (step, _) in readers(plan).filter(|(_, read)| *read == table) {
            let event =
                |change: &Arc<Change>| Event::new(step, 0, start, Some(change.clone()), Vec::new());
            let mut events: Vec<_> = changes.iter().map(event).collect();
            compute::fill(plan, step, &mut events, plan.steps[step].notes.len(), database)?;
            for (event, change) in events.into_iter().zip(&changes) {
                // A row from after the start is not one that was there, and comes through the log.
                let time =
                    compute::occurs_at(plan, &event).ok().flatten().filter(|at| *at <= start);
                let key =
                    Env::of(plan, &event).key(plan.steps[step].key.iter().map(|(_, part)| part));
                let (Some(time), Ok(key), true) = (time, key, may_pass(plan, &event)) else {
                    continue;
                };
                seeds.count += 1;
                let (id, rank) =
                    ((step, key), (time, change.new_row().and_then(serial), seeds.count));
                if seeds.latest.get(&id).is_none_or(|(known, _)| *known < rank) {
                    let (steps, notes) = (Steps::of(step), vec![(step, event.notes)]);
                    seeds
                        .latest
                        .insert(id, (rank, Arrival { change: change.clone(), steps, notes }));
                }
            }
        }
        Ok(())
    }

    pub(in crate::detect) fn finish_readings_table(&mut self) {
        let table = self.unseeded_readings_table();
        self.intervals.seeds.tables_read.extend(table);
    }

    /// Takes the rows in, in order and before any change.
    pub(in crate::detect) fn apply_seeds(
        &mut self,
        plan: &Plan,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if self.intervals.seeds.tables_read.is_empty() || self.unseeded_readings_table().is_some() {
            return Ok(());
        }
        let applied = Seeds { are_applied: true, ..Seeds::default() };
        let mut rows: Vec<_> =
            std::mem::replace(&mut self.intervals.seeds, applied).latest.into_values().collect();
        rows.sort_by_key(|(rank, _)| *rank);
        self.clock_is_dirty = true;
        for (_, arrival) in rows {
            self.output.count_seen(plan, arrival.steps);
            match self.reorder {
                Some(_) => self.admit(plan, arrival, database)?,
                None => self.occur(plan, &arrival, self.position + 1, database)?,
            }
        }
        Ok(())
    }
}
