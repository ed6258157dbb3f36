//! The last result of each `DEFINE QUERY`, and the changes by which the next one differs from it.
//!
//! A row that stays as it was is a *sample*, which is an update that changes nothing. Windows,
//! `WHILE` and `DUE` take it, and it is no event.

use std::sync::Arc;

use super::Detector;
use super::compute::{self, Arrival, Database, Interrupted};
use super::tracked::Tracked;
use crate::change::Change;
use crate::plan::{Plan, Source, Watched};
use crate::row::{Row, Type};
use crate::syntax::join;
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

#[derive(Default)]
pub(super) struct Results {
    /// By the query's place among the plan's tables.
    pub rows: Tracked<(usize, Key), Row>,
    /// The places of the queries that have had a result.
    pub known: Vec<usize>,
}

impl Results {
    fn of(&self, table: usize) -> impl Iterator<Item = (&Key, &Row)> {
        let all = self.rows.range((table, Key::default())..(table + 1, Key::default()));
        all.map(|((_, key), row)| (key, row))
    }
}

/// The rows in the order of their keys, or what is wrong with them.
fn by_key<'r>(watched: &Watched, rows: &'r [Row]) -> Result<Vec<(Key, &'r Row)>, String> {
    let (name, columns) = (&watched.table.name, &watched.table.primary_key);
    let places = columns.iter().map(|column| {
        let place = rows.first().map_or(Some(0), |row| row.layout().position(column));
        place.ok_or_else(|| format!("the query {name} no longer has the column {column}"))
    });
    let places = places.collect::<Result<Vec<_>, _>>()?;
    let mut keyed = Vec::from_iter(rows.iter().map(|row| {
        let mut key = Key::default();
        for field in places.iter().map(|place| row.field(*place)) {
            key.push(&field.map_or(Value::Null, |text| Value::Text(text.into())), &Type::Text);
        }
        (key, row)
    }));
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    match keyed.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        false => Ok(keyed),
        true if columns.is_empty() => {
            Err(format!("the query {name} gave several rows; write PER and what tells them apart"))
        }
        true => Err(format!(
            "the query {name} gave a duplicate key: two rows have the same {}; group by that, or add a column to its PER",
            join(columns, " and ")
        )),
    }
}

impl Detector {
    /// The rows that a query gave last, which are its existing ones. `None` for a table.
    pub fn result_of(&self, watched: &Watched) -> Option<Vec<Row>> {
        let at = self.plan.tables.iter().position(|it| it.name == watched.name);
        let at = at.filter(|_| watched.table.query.is_some())?;
        Some(self.results.of(at).map(|(_, row)| row.clone()).collect())
    }

    /// Takes what a query gave at a time. The inner error says why that changes nothing.
    pub fn push_result(
        &mut self,
        query: &str,
        (time, rows): (Time, &[Row]),
        database: &mut dyn Database,
    ) -> Result<Result<(), String>, Interrupted> {
        let plan = Arc::clone(&self.plan);
        let Some(table) = plan.tables.iter().position(|it| *it.name == *query) else {
            return Ok(Ok(()));
        };
        let changes = match by_key(&plan.tables[table], rows) {
            Ok(rows) => self.compare(&plan, table, time, rows),
            Err(why) => return Ok(Err(why)),
        };
        if !plan.is_alert() || self.reorder.is_some() {
            return self.push(&changes, database).map(Ok);
        }
        // Nothing is known of a time without results, so what fell due in it is judged by this one.
        self.apply_seeds(&plan, Time::MAX, database)?;
        self.pass(&plan, time.min(self.clock + 1), database)?;
        self.clock = self.clock.max(time);
        let mut notes = compute::notes_for(&plan, &changes, database)?.into_iter();
        for change in &changes {
            let arrival = Arrival::new(&plan, change, notes.next().unwrap_or_default());
            self.output.count_seen(&plan, arrival.steps);
            self.occur(&plan, arrival.borrow(), self.position + 1, database)?;
        }
        self.judge_due_readings(&plan, database).map(Ok)
    }

    /// Keeps the rows, and gives the changes from those that were kept. Deletes come first.
    fn compare(
        &mut self,
        plan: &Plan,
        table: usize,
        time: Time,
        rows: Vec<(Key, &Row)>,
    ) -> Vec<Arc<Change>> {
        let is_first = !self.results.known.contains(&table);
        let has_windows = plan.steps.iter().any(|step| {
            matches!(step.source, Source::Rows { table: of, .. } if of == table)
                && step.windows().next().is_some()
        });
        let mut differences = Vec::new();
        let mut old = self.results.of(table).peekable();
        for (key, new) in rows {
            while let Some((key, row)) = old.next_if(|(other, _)| **other < key) {
                differences.push((key.clone(), Some(row.clone()), None));
            }
            let was = old.next_if(|(other, _)| **other == key).map(|(_, row)| row);
            if was != Some(new) || has_windows {
                let was = was.or(is_first.then_some(new));
                differences.push((key, was.cloned(), Some(new.clone())));
            }
        }
        differences.extend(old.map(|(key, row)| (key.clone(), Some(row.clone()), None)));
        differences.sort_by_key(|(.., new)| new.is_some());
        if is_first {
            self.results.known.push(table);
            self.clock_is_dirty = true;
        }
        let changes = differences.into_iter().map(|(key, old, new)| {
            match &new {
                Some(row) if is_first || old != new => {
                    self.results.rows.insert((table, key), row.clone())
                }
                Some(_) => {}
                None => drop(self.results.rows.remove(&(table, key))),
            }
            Arc::new(Change::of_row(plan.tables[table].name.clone(), time, old, new))
        });
        changes.collect()
    }
}
