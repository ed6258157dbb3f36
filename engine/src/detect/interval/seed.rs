//! The latest row that each key has in its table says whether its `WHILE` interval is open: when a
//! rule starts, and when the table is read again.
//!
//! A second reading is newer than the changes that are still to come. So it waits until those up to
//! its own time are in, and leaves to them the keys that they touch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decide::same_value;
use super::feed::{identity, truth};
use crate::change::{Change, Op};
use crate::detect::Detector;
use crate::detect::compute::{self, Arrival, Database, Interrupted};
use crate::detect::eval::{Env, may_pass};
use crate::detect::event::Event;
use crate::plan::{Origin, Plan, Source, StepId, Steps};
use crate::row::Row;
use crate::time::Time;
use crate::value::key::Key;

/// Which row is the later: by its time, then by a primary key that is one integer, then the one that
/// holds an interval open, then as read.
type Rank = (Time, Option<i64>, bool, u64);

#[derive(Default)]
pub(in crate::detect) struct Seeds {
    /// Whether they have all been taken in. Only this is stored, so reading starts over after a restore.
    pub are_applied: bool,
    /// The tables that have been read.
    tables_read: Vec<usize>,
    latest: BTreeMap<(StepId, Key), (Rank, Arrival)>,
    /// At the start, the rows that are dated after it. Each waits for its moment.
    ahead: Vec<Arrival>,
    count: u64,
    /// When the last table was read, and whether that one is still being read.
    read_at: (Time, bool),
    /// The rows that hold an interval open, and are still there.
    holders: BTreeSet<(StepId, u64)>,
    /// The keys, and the rows, that changes since the reading have decided.
    keys_written: BTreeSet<(StepId, Key)>,
    rows_replaced: BTreeSet<(StepId, u64)>,
}

/// Each `WHILE` step, with its table.
fn readers(plan: &Plan) -> impl Iterator<Item = (StepId, usize)> {
    plan.steps.iter().enumerate().filter_map(|(id, step)| match step.source {
        Source::Rows { table, .. } if plan.is_of_readings(id) => Some((id, table)),
        _ => None,
    })
}

fn key_of(plan: &Plan, event: &Event) -> Option<Key> {
    let key = Env::of(plan, event).key(plan.steps[event.step].key.iter().map(|(_, part)| part));
    key.ok().filter(|_| may_pass(plan, event))
}

/// Whether a row meets its `WHILE`, unless that is NULL or fails.
fn holds(plan: &Plan, event: &Event) -> Option<bool> {
    let Origin::While { holds, .. } = plan.origin(event.step)? else { return None };
    truth(Env::of(plan, event), holds).ok()?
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

    /// Whether rows that are read now are not the rule's first.
    fn is_rereading(&self) -> bool {
        self.position > 0 || !self.reread.is_empty()
    }

    /// Has every table of a `WHILE` read again, if this is one.
    pub(in crate::detect) fn unseed_readings(&mut self, plan: &Plan, table: usize) {
        if readers(plan).any(|(_, read)| read == table) {
            self.intervals.seeds = Seeds::default();
        }
    }

    pub(in crate::detect) fn seed_readings(
        &mut self,
        plan: &Plan,
        rows: Vec<Row>,
        read_at: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let Some(table) = self.unseeded_readings_table() else { return Ok(()) };
        if !self.intervals.seeds.read_at.1 {
            self.intervals.seeds.read_at = (read_at, true);
        }
        let is_again = self.is_rereading();
        let start = if is_again { self.intervals.seeds.read_at.0 } else { self.clock };
        let newest = start + plan.options.max_ahead;
        let watched = &plan.tables[table];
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
                let time =
                    compute::occurs_at(plan, &event).ok().flatten().filter(|at| *at <= newest);
                let (Some(time), Some(key), Some(row)) =
                    (time, key_of(plan, &event), change.new_row())
                else {
                    continue;
                };
                let holder = (step, identity(plan, step, row));
                let is_holder = self.intervals.holders.contains_key(&holder);
                seeds.holders.extend(is_holder.then_some(holder));
                seeds.count += 1;
                let (id, rank) = ((step, key), (time, serial(row), is_holder, seeds.count));
                let arrival = || {
                    let (steps, notes) = (Steps::of(step), vec![(step, event.notes)]);
                    Arrival { change: change.clone(), steps, notes }
                };
                if time > start && !is_again {
                    seeds.ahead.push(arrival());
                } else if seeds.latest.get(&id).is_none_or(|(known, _)| *known < rank) {
                    seeds.latest.insert(id, (rank, arrival()));
                }
            }
        }
        Ok(())
    }

    pub(in crate::detect) fn finish_readings_table(&mut self, plan: &Plan) {
        let table = self.unseeded_readings_table();
        self.intervals.seeds.tables_read.extend(table);
        self.intervals.seeds.read_at.1 = false;
        if self.seeds_due().is_some() {
            // At once, so that nothing lasts on a row that is gone.
            let present = std::mem::take(&mut self.intervals.seeds.holders);
            self.end_unfounded(plan, |holder| !present.contains(holder));
        }
    }

    /// The time from which rows that have been read wait to be taken in.
    pub(in crate::detect) fn seeds_due(&self) -> Option<Time> {
        let seeds = &self.intervals.seeds;
        let is_read = !seeds.tables_read.is_empty() && self.unseeded_readings_table().is_none();
        is_read.then(|| if self.is_rereading() { seeds.read_at.0 } else { Time::MIN })
    }

    /// Takes note of a change that comes while a second reading waits.
    pub(in crate::detect) fn note_for_seeds(&mut self, plan: &Plan, arrival: &Arrival) {
        let change = &arrival.change;
        if self.seeds_due().is_none() || self.is_overtaken(change) {
            return;
        }
        let seeds = &mut self.intervals.seeds;
        for step in arrival.steps.iter().filter(|step| plan.is_of_readings(*step)) {
            seeds.latest.retain(|(other, _), _| *other != step || change.op != Op::Truncate);
            seeds
                .rows_replaced
                .extend(change.old_row().map(|old| (step, identity(plan, step, old))));
            let event = change.new_row().map(|_| arrival.event(step, 0, change.written));
            seeds.keys_written.extend(event.and_then(|it| Some((step, key_of(plan, &it)?))));
        }
    }

    /// Takes the rows in if all changes before `now` have come. Gives whether none wait.
    pub(in crate::detect) fn apply_seeds(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<bool, Interrupted> {
        match self.seeds_due() {
            Some(due) if due <= now => self.take_seeds(plan, due, database).map(|()| true),
            due => Ok(due.is_none()),
        }
    }

    /// Nobody knows when the rows changed, so intervals end at the clock and start only `at` this time.
    pub(in crate::detect) fn take_seeds(
        &mut self,
        plan: &Plan,
        at: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let is_again = self.is_rereading();
        let Seeds { latest, keys_written, rows_replaced, .. } = &mut self.intervals.seeds;
        latest.retain(|id, (_, arrival)| {
            let is_replaced = |row| rows_replaced.contains(&(id.0, identity(plan, id.0, row)));
            !keys_written.contains(id) && !arrival.change.new_row().is_some_and(is_replaced)
        });
        self.end_unfounded(plan, |_| true);
        let applied = Seeds { are_applied: true, ..Seeds::default() };
        let Seeds { latest, ahead, .. } = std::mem::replace(&mut self.intervals.seeds, applied);
        let mut rows = Vec::from_iter(latest);
        rows.sort_by_key(|(_, (rank, _))| *rank);
        self.clock_is_dirty = true;
        if is_again && self.reorder.is_none() {
            self.pass(plan, at, database)?;
        }
        for ((step, key), ((time, ..), arrival)) in rows {
            let is_ahead = self.reorder.is_some() && (self.position == 0 || time > self.clock);
            if is_again && !is_ahead {
                self.agree_with(plan, &key, arrival.event(step, self.position + 1, self.clock));
                continue;
            }
            self.output.count_seen(plan, arrival.steps);
            match self.reorder {
                Some(_) => self.admit(plan, arrival, database)?,
                None => self.occur(plan, &arrival, self.position + 1, database)?,
            }
        }
        ahead.into_iter().try_for_each(|arrival| self.admit(plan, arrival, database))
    }

    /// Ends the intervals of these holders, where the key now has no row or one that says so.
    fn end_unfounded(&mut self, plan: &Plan, is_meant: impl Fn(&(StepId, u64)) -> bool) {
        let holders = self.intervals.holders.iter().filter(|(holder, _)| is_meant(holder));
        for id in Vec::from_iter(holders.map(|((step, _), key)| (*step, key.clone()))) {
            let (seeds, (step, key), now) = (&self.intervals.seeds, &id, self.clock);
            let event = |arrival: &Arrival| arrival.event(*step, self.position + 1, now);
            let closer = match seeds.latest.get(&id) {
                _ if seeds.keys_written.contains(&id) => None,
                // It is yet to occur, and ends the interval then.
                Some(((time, ..), _)) if self.reorder.is_some() && *time > now => None,
                Some((_, row)) => Some(event(row)).filter(|it| holds(plan, it) == Some(false)),
                None => self.opener(plan, *step, key).and_then(|opener| {
                    let last = opener.change.as_ref()?;
                    let gone =
                        Change::of_row(last.table.clone(), now, last.new_row().cloned(), None);
                    let (steps, notes) = (Steps::of(*step), vec![(*step, opener.notes.clone())]);
                    Some(event(&Arrival { change: gone.into(), steps, notes }))
                }),
            };
            let Some(closer) = closer.map(Arc::new) else { continue };
            self.position += 1;
            self.change_line(plan, *step, key, |line, _| line.lower((now, closer.clone())));
        }
    }

    /// Has a key's latest row open its interval. One that is open goes on, held by this row.
    fn agree_with(&mut self, plan: &Plan, key: &Key, event: Event) {
        let step = event.step;
        let row = event.change.as_ref().and_then(|change| change.new_row());
        let (Some(row), Some((at, track))) = (row, plan.steps[step].track) else { return };
        let (holder, is_true) = (identity(plan, step, row), holds(plan, &event) == Some(true));
        let value = |row: &Event| same_value(plan, &plan.intervals[at].tracks[track], row);
        let open = self.opener(plan, step, key);
        if is_true && open.is_none_or(|open| value(open) != value(&event)) {
            self.position += 1;
            self.output.steps[step].0 += 1;
            self.take_reading(plan, event);
            self.settle(plan);
        } else if open.is_some() && !self.intervals.holders.contains_key(&(step, holder)) {
            self.change_line(plan, step, key, |line, _| line.latest = holder);
        }
    }

    /// The row that opened a key's interval, if that is open.
    fn opener(&self, plan: &Plan, step: StepId, key: &Key) -> Option<&Arc<Event>> {
        let (event, track) = plan.steps[step].track?;
        self.intervals.groups.get(&(event, key.clone()))?.lines[track].current()
    }
}
