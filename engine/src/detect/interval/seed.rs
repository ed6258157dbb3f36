//! The latest row that each key has in its table says whether its `WHILE` interval is open: when a
//! rule starts, and when the table is read again.
//!
//! A second reading is newer than the changes that are still to come. So it waits until those up to
//! its own time are in, and leaves to them the keys that they touch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intervals;
use super::decide::same_value;
use super::history::{History, Latest};
use super::inert::{self, Inert};
use super::reading::{decides, identity, keep_previous, key_of};
use crate::change::{Change, Op};
use crate::detect::Detector;
use crate::detect::compute::{self, Arrival, Database, Interrupted};
use crate::detect::eval::Env;
use crate::detect::event::Event;
use crate::plan::{Expr, Plan, Source, StepId, Steps, Watched};
use crate::row::{Column, Row};
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

#[derive(Default)]
pub(in crate::detect) struct Seeds {
    /// Whether they have all been taken in. Only this is stored, so reading starts over after a restore.
    pub are_applied: bool,
    /// The tables that have been read.
    tables_read: Vec<usize>,
    pub(super) latest: Latest,
    /// By step, the rows that are not among those.
    inert: BTreeMap<StepId, Inert>,
    pub(super) history: History,
    /// At the start, the rows that are dated after it. Each waits for its moment.
    pub(super) ahead: Vec<Arrival>,
    count: u64,
    has_begun: bool,
    /// When the last table was read, and whether that one is still being read.
    read_at: (Time, bool),
    /// The rows that hold an interval open, and are still there.
    holders: BTreeSet<(StepId, u64)>,
    /// The keys, and the rows, that changes since the reading have decided.
    keys_written: BTreeSet<(StepId, Key)>,
    rows_replaced: BTreeSet<(StepId, u64)>,
}

/// A table whose existing rows a detector needs.
pub struct Unseeded<'d> {
    /// The table.
    pub table: &'d Watched,
    /// Set if its rows' times are a column's.
    pub recent: Option<Recent>,
}

/// Which of a table's rows are wanted, and how, by a column of times.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Recent {
    /// The column.
    pub column: String,
    /// If only recent rows matter, how many microseconds before the latest that is past those lie.
    pub reach: Option<i64>,
    /// Whether they must come oldest first.
    pub is_in_order: bool,
}

/// What best says which of a key's rows is the latest, where neither `OCCURS AT` nor a serial key does.
fn dated_by<'p>(plan: &Plan, step: StepId, watched: &'p Watched) -> Option<&'p Column> {
    let sides =
        || plan.holds(step).into_iter().flat_map(|it| &it.clocks).flat_map(|(_, sides)| sides);
    let is_compared = |column: &&Column| {
        sides().any(|side| {
            side.has(&|it| matches!(it, Expr::Column { name, .. } if *name == column.name))
        })
    };
    let mut times = watched.table.layout.columns.iter().filter(|column| column.kind.is_time());
    times.find(is_compared).or(watched.table.time_column())
}

impl Detector {
    /// Each step that needs its table's rows, with that table.
    fn readers<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = (StepId, usize)> + use<'p> {
        let is_first = !self.is_rereading();
        plan.steps.iter().enumerate().filter_map(move |(id, step)| match step.source {
            Source::Rows { table, .. } if plan.is_of_readings(id) => Some((id, table)),
            Source::Rows { table, .. } if is_first && plan.reach(id).is_some() => Some((id, table)),
            _ => None,
        })
    }

    fn unseeded_readings_table(&self) -> Option<usize> {
        let seeds = Some(&self.intervals.seeds).filter(|seeds| !seeds.are_applied)?;
        self.readers(&self.plan).map(|(_, table)| table).find(|it| !seeds.tables_read.contains(it))
    }

    pub(in crate::detect) fn unseeded_readings(&self) -> Option<Unseeded<'_>> {
        let (plan, table) = (&*self.plan, self.unseeded_readings_table()?);
        let mut each = self.readers(plan).filter(|(_, read)| *read == table).map(|(step, _)| {
            let is_bounded = plan.deepest_previous(step) == 0
                && plan.holds(step).is_none_or(|it| it.needs_window && it.until.is_empty());
            let time = plan.steps[step].occurs_at.as_ref()?;
            let time = if let Expr::Cast(inner, _) = time { &inner.expr } else { time };
            let Expr::Column { name, .. } = time else { return None };
            let reach = plan.reach(step).filter(|_| is_bounded).map(|it| it + plan.memory(step));
            Some(Recent { column: name.clone(), reach, is_in_order: plan.steps[step].learns() })
        });
        let recent = each.next().flatten().and_then(|first| {
            each.try_fold(first, |all, next| {
                let next = next.filter(|next| next.column == all.column)?;
                let reach = all.reach.zip(next.reach).map(|(a, b)| a.max(b));
                Some(Recent { reach, is_in_order: all.is_in_order || next.is_in_order, ..all })
            })
        });
        Some(Unseeded { table: &plan.tables[table], recent })
    }

    /// Whether rows that are read now are not the rule's first.
    pub(super) fn is_rereading(&self) -> bool {
        self.position > 0 || !self.reread.is_empty()
    }

    /// Has every table of a `WHILE` read again, if this is one.
    pub(in crate::detect) fn unseed_readings(&mut self, plan: &Plan, table: usize) {
        if self.readers(plan).any(|(step, read)| read == table && plan.is_of_readings(step)) {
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
        let recent = self.unseeded_readings().and_then(|unseeded| unseeded.recent);
        let is_in_order = recent.is_some_and(|recent| recent.is_in_order);
        // A reading that a restart cut short may have taught it some of these rows.
        if !is_again && !std::mem::replace(&mut self.intervals.seeds.has_begun, true) {
            let learning = self.readers(plan).filter(|(step, _)| plan.steps[*step].learns());
            learning.for_each(|(step, _)| self.windows.start_afresh(step));
        }
        let first = self.intervals.seeds.count + 1;
        self.intervals.seeds.count += changes.len() as u64;
        for (step, _) in self.readers(plan).filter(|(_, read)| *read == table) {
            let event =
                |change: &Arc<Change>| Event::new(step, 0, start, Some(change.clone()), Vec::new());
            let mut events: Vec<_> = changes.iter().map(event).collect();
            compute::fill(plan, step, &mut events, plan.steps[step].notes.len(), database)?;
            let (is_reading, dated_by) = (plan.is_of_readings(step), dated_by(plan, step, watched));
            let dated = |row: &Row| {
                let at = row.layout().position(&dated_by?.name)?;
                match Value::parse(&dated_by?.kind, row.field(at)?, plan.options.zone)? {
                    Value::Time(time) => time.try_into().ok(),
                    _ => None,
                }
            };
            for ((event, change), number) in events.into_iter().zip(&changes).zip(first..) {
                let own =
                    compute::occurs_at(plan, &event).ok().flatten().filter(|at| *at <= newest);
                let time = own.or(plan.holds(step).filter(|it| it.is_per_row).map(|_| start));
                let key = match is_reading {
                    true => key_of(plan, &event),
                    false => {
                        Env::of(plan, &event).key(plan.steps[step].key.iter().map(|it| &it.1)).ok()
                    }
                };
                let (Some(time), Some(key), Some(row)) = (time, key, change.new_row()) else {
                    continue;
                };
                let holder = (step, identity(plan, step, row));
                let is_holder = self.key_held_by(holder.0, holder.1).is_some();
                let is_inert = own.is_some()
                    && !(is_again && self.is_yet_to_occur(time))
                    && self.is_inert(plan, &key, &event, time);
                let seeds = &mut self.intervals.seeds;
                seeds.holders.extend(is_holder.then_some(holder));
                let order = serial(row).or_else(|| dated(row)).unwrap_or(i64::MIN);
                let rank = (time, order, is_holder, number);
                let (steps, notes) = (Steps::of(step), vec![(step, event.into_notes())]);
                let arrival = Arrival { change: change.clone(), steps, notes };
                if time > start && !is_again {
                    seeds.ahead.extend(is_reading.then_some(arrival));
                    continue;
                }
                if is_inert && !seeds.latest.contains_key(&(step, key.clone())) {
                    let inert = seeds.inert.entry(step).or_default();
                    if inert.takes_next() {
                        let is_per_row = plan.holds(step).is_some_and(|it| it.is_per_row);
                        inert.add((key, (rank, arrival)), is_again || !is_per_row);
                        continue;
                    }
                }
                let mut dropped = Vec::new();
                if plan.reach(step).is_some() {
                    let row = (rank, arrival.clone());
                    dropped = seeds.history.add(plan, (step, &key), row, (start, is_in_order));
                }
                if is_reading {
                    inert::offer(&mut seeds.latest, (step, key), (rank, arrival));
                }
                if is_in_order && !is_again && plan.steps[step].learns() {
                    for (rank, row) in dropped {
                        self.take_past(plan, row.event(step, 0, rank.0));
                    }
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
            let Seeds { inert, latest, .. } = &mut self.intervals.seeds;
            inert.iter_mut().for_each(|(step, inert)| inert.finish(*step, latest));
            // At once, so that nothing lasts on a row that is gone.
            let present = std::mem::take(&mut self.intervals.seeds.holders);
            self.end_unfounded(plan, |holder| !present.contains(holder));
        }
    }

    /// The time from which rows that have been read wait to be taken in.
    pub(in crate::detect) fn seeds_due(&self) -> Option<Time> {
        let seeds = &self.intervals.seeds;
        let is_read = !seeds.tables_read.is_empty() && self.unseeded_readings_table().is_none();
        let waits = || self.is_rereading() || !seeds.history.is_empty();
        is_read.then(|| if waits() { seeds.read_at.0 } else { Time::MIN })
    }

    /// Whether the first rows wait for the changes up to their reading, as some may be among both.
    pub(in crate::detect) fn awaits_history(&self) -> bool {
        !self.intervals.seeds.history.is_empty()
            && !self.is_rereading()
            && self.seeds_due().is_some()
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
        let applied = Seeds { are_applied: self.end_unfounded(plan, |_| true), ..Seeds::default() };
        let seeds = std::mem::replace(&mut self.intervals.seeds, applied);
        self.clock_is_dirty = true;
        for (step, inert) in seeds.inert.iter().filter(|_| !is_again) {
            self.output.steps[*step].0 += inert.count();
        }
        if !is_again && !seeds.history.is_empty() {
            return self.take_history(plan, (seeds.latest, seeds.history, seeds.ahead), database);
        }
        let Seeds { latest, history, ahead, rows_replaced, .. } = seeds;
        let mut rows = Vec::from_iter(latest);
        rows.sort_by_key(|(_, (rank, _))| *rank);
        if is_again && self.reorder.is_none() {
            self.pass(plan, at, database)?;
        }
        self.mend_windows(plan, history, &rows_replaced);
        for ((step, key), ((time, ..), arrival)) in rows {
            if is_again && !self.is_yet_to_occur(time) {
                self.agree_with(plan, &key, arrival.event(step, self.position + 1, self.clock));
                continue;
            }
            self.output.count_seen(plan, arrival.steps);
            match self.reorder {
                Some(_) => self.admit(plan, arrival, database)?,
                // Without `OCCURS AT`, nothing says which of the existing rows lie in a window.
                None if let Some(length) = plan.longest_window(step) => {
                    // So a lack of rows raises no alarm until a whole window has been watched.
                    let may_be_a_lack = plan.holds(step).is_some_and(|it| !it.needs_window);
                    if plan.is_alert() && may_be_a_lack {
                        self.intervals.quiet_until = Some(self.clock + length);
                    }
                    self.agree_with(plan, &key, arrival.event(step, self.position + 1, self.clock));
                }
                None => self.occur(plan, arrival.borrow(), self.position + 1, database)?,
            }
        }
        ahead.into_iter().try_for_each(|arrival| self.admit(plan, arrival, database))
    }

    /// Whether a row that is read again has to wait for the rule's clock.
    fn is_yet_to_occur(&self, time: Time) -> bool {
        self.reorder.is_some() && (self.position == 0 || time > self.clock)
    }

    /// Ends the intervals and readings of these rows, where the key now has no row or one that says so.
    /// Gives whether it had every row that it needed. If not, the table has to be read once more.
    fn end_unfounded(&mut self, plan: &Plan, is_meant: impl Fn(&(StepId, u64)) -> bool) -> bool {
        let mut is_whole = true;
        let Intervals { holders, readings, .. } = &self.intervals;
        let rows = holders.iter().chain(readings.rows()).filter(|(row, _)| is_meant(row));
        for id in BTreeSet::from_iter(rows.map(|((step, _), key)| (*step, key.clone()))) {
            let (seeds, (step, key), now) = (&self.intervals.seeds, &id, self.clock);
            let position = self.position + 1;
            match seeds.latest.get(&id) {
                _ if seeds.keys_written.contains(&id) => {}
                // It is yet to occur, and ends the interval then.
                Some(((time, ..), _)) if self.reorder.is_some() && *time > now => {}
                Some((_, row)) => {
                    let event = row.event(*step, position, now);
                    let is_plain = !self.windows.has(*step);
                    let is_pending = plan.is_alert() && !self.has_fired(key);
                    let ends = decides(plan, &event).map_or(is_pending, |holds| !holds);
                    if is_plain && ends && self.opener(plan, *step, key).is_some() {
                        self.agree_with(plan, key, event);
                    }
                }
                // Its row was inert when it was read, but an older change has come since.
                None if seeds.inert.get(step).is_some_and(|it| it.has(key)) => is_whole = false,
                None => {
                    let reading = self.intervals.readings.get(*step, key).map(|it| &it.event);
                    let Some(last) = reading.or(self.opener(plan, *step, key)) else { continue };
                    let Some(change) = &last.change else { continue };
                    let gone =
                        Change::of_row(change.table.clone(), now, change.new_row().cloned(), None);
                    let cause =
                        Event::new(*step, position, now, Some(gone.into()), last.notes.clone());
                    self.position = position;
                    self.begin_turn();
                    self.lose_row(plan, key, &cause);
                }
            }
        }
        is_whole
    }

    /// Takes a row for its key's latest, though it is no new one. An interval that it agrees with goes on.
    pub(super) fn agree_with(&mut self, plan: &Plan, key: &Key, mut event: Event) {
        let step = event.step;
        let row = event.change.as_ref().and_then(|change| change.new_row());
        let (Some(row), Some((at, track))) = (row, plan.steps[step].track) else { return };
        let row = identity(plan, step, row);
        if let Some(last) = self.intervals.readings.get(step, key).filter(|it| it.row == Some(row))
        {
            keep_previous(plan, &last.event, &mut event);
        }
        let event = Arc::new(self.renewed(plan, key, &event));
        let value = |it: &Detector| {
            it.opener(plan, step, key)
                .map(|open| same_value(plan, &plan.intervals[at].tracks[track], open))
        };
        let before = value(self);
        self.begin_turn();
        if self.follow(plan, key, &event, (Some(row), false)) && value(self) != before {
            let (seen, passed) = &mut self.output.steps[step];
            (*seen, *passed) = (*seen + 1, *passed + 1);
        }
        self.settle(plan);
    }
}
