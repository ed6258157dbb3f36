//! With `OCCURS AT`, a rule starts from the rows that exist: they fill its windows and `PREV`, and
//! are replayed for an alert and under `start = existing`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::reading::{decides, identity, key_of};
use crate::change::Op;
use crate::detect::Detector;
use crate::detect::compute::{Arrival, Database, Interrupted};
use crate::detect::event::Event;
use crate::detect::window::Version;
use crate::plan::{Plan, StepId};
use crate::time::Time;
use crate::value::key::Key;

/// Which row is the later: by its time, then by a primary key that is one integer or a column of times,
/// then the one that holds an interval open, then as read.
pub(super) type Rank = (Time, i64, bool, u64);
pub(super) type Ranked = (Rank, Arrival);
/// The latest row of each step and key.
pub(super) type Latest = BTreeMap<(StepId, Key), Ranked>;

/// Rows come in any order, and it holds only those that may matter.
#[derive(Default)]
pub(super) struct History {
    /// By step, those within its reach of the present, or else of its newest row.
    recent: BTreeMap<StepId, BTreeMap<Rank, (Key, Arrival)>>,
    /// Of the others, each key's last few, oldest first.
    older: BTreeMap<(StepId, Key), Vec<Ranked>>,
}

/// Whether the rule is about the present, so that its clock does not stay with the existing rows.
fn is_about_now(plan: &Plan) -> bool {
    plan.options.lead_in.is_some() || (0..plan.steps.len()).any(|step| plan.is_live(step))
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty()
    }

    /// Gives the rows that it no longer needs.
    pub fn add(
        &mut self,
        plan: &Plan,
        (step, key): (StepId, &Key),
        (rank, row): Ranked,
        (now, is_in_order): (Time, bool),
    ) -> Vec<Ranked> {
        let mut dropped = Vec::new();
        // Rows that come in order are learned from as they are dropped, so weeks of them need no room.
        let reach = plan.reach(step).unwrap_or(0) + if is_in_order { 0 } else { plan.memory(step) };
        let recent = self.recent.entry(step).or_default();
        recent.insert(rank, (key.clone(), row));
        let newest = recent.keys().next_back().filter(|_| !is_about_now(plan));
        let horizon =
            newest.map_or(now - plan.options.lateness, |rank| rank.0).saturating_sub(reach);
        // A `WHILE` has its latest row beside these.
        let has_memory = plan.holds(step).is_some_and(|holds| !holds.is_per_row);
        let count = plan.deepest_previous(step) + usize::from(has_memory);
        while let Some(first) = recent.first_entry().filter(|first| first.key().0 < horizon) {
            let (rank, (key, row)) = first.remove_entry();
            if count == 0 {
                dropped.push((rank, row));
                continue;
            }
            let kept = self.older.entry((step, key)).or_default();
            kept.insert(kept.partition_point(|(other, _)| *other < rank), (rank, row));
            // The last row that opened or ended the interval counts, however many have come since.
            let is_decisive =
                |(rank, row): &Ranked| decides(plan, &row.event(step, 0, rank.0)).is_some();
            let decisive = kept.iter().rposition(is_decisive);
            let (surplus, mut places) = (kept.len().saturating_sub(count), 0..);
            let goes =
                |_: &mut _| places.next().is_some_and(|at| at < surplus && Some(at) != decisive);
            dropped.extend(kept.extract_if(.., goes));
        }
        dropped
    }

    fn into_rows(self) -> impl Iterator<Item = ((Rank, StepId), Arrival)> {
        let recent = self.recent.into_iter().flat_map(|(step, rows)| {
            rows.into_iter().map(move |(rank, (_, row))| ((rank, step), row))
        });
        recent.chain(self.older.into_iter().flat_map(|((step, _), rows)| {
            rows.into_iter().map(move |(rank, row)| ((rank, step), row))
        }))
    }
}

impl Detector {
    /// Takes the first rows in, and then the changes that waited, if all before `now` have come.
    pub(in crate::detect) fn begin_with_history(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if self.awaits_history() && self.apply_seeds(plan, now, database)? {
            self.release_deferred(database)?;
        }
        Ok(())
    }

    pub(super) fn take_history(
        &mut self,
        plan: &Plan,
        (latest, history, ahead): (Latest, History, Vec<Arrival>),
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let (start, last) =
            (self.clock, BTreeSet::from_iter(latest.iter().map(|(id, it)| (it.0, id.0))));
        let mut rows = BTreeMap::from_iter(history.into_rows());
        rows.extend(latest.into_iter().map(|((step, _), (rank, row))| ((rank, step), row)));
        // A row that was inserted since the start comes as that change.
        let inserts = self.deferred.rows.values().filter(|row| row.change.op == Op::Insert);
        let identities = |row: &Arrival| {
            Vec::from_iter(
                row.steps
                    .iter()
                    .filter_map(|it| Some((it, identity(plan, it, row.change.new_row()?)))),
            )
        };
        let inserted = BTreeSet::from_iter(inserts.flat_map(identities));
        let is_old = |row: &Arrival| !identities(row).iter().any(|it| inserted.contains(it));
        rows.retain(|_, row| is_old(row));
        let is_about_now = is_about_now(plan) && !rows.is_empty();
        let replays = plan.is_alert() || plan.options.lead_in.is_some();
        self.intervals.quiet_until = Some(start).filter(|_| replays && is_about_now);

        let (mut admitted, mut standing) = (Vec::<(Rank, Arrival)>::new(), Vec::new());
        for ((rank, step), row) in rows {
            let (event, is_last) = (row.event(step, 0, rank.0), last.contains(&(rank, step)));
            let is_to_come = rank.0 > start - plan.options.lateness;
            if replays || plan.is_live(step) && is_to_come || is_last && !plan.is_live(step) {
                // One row is one event of all its steps.
                match admitted
                    .last_mut()
                    .filter(|(at, it)| at.0 == rank.0 && Arc::ptr_eq(&it.change, &row.change))
                {
                    Some((_, same)) => {
                        same.steps |= row.steps;
                        same.notes.extend(row.notes);
                    }
                    None => admitted.push((rank, row)),
                }
            } else {
                standing.extend(self.take_past(plan, event).filter(|_| is_last));
            }
        }
        let mut admitted = admitted.into_iter().peekable();
        let is_past = |(rank, _): &Ranked| !is_about_now || rank.0 <= start - plan.options.lateness;
        while let Some((_, row)) = admitted.next_if(is_past) {
            self.output.count_seen(plan, row.steps);
            self.admit(plan, row, database)?;
        }
        if is_about_now {
            self.come_to(plan, start, database)?;
        }
        standing.into_iter().for_each(|(key, event)| self.agree_with(plan, &key, event));
        for row in admitted.map(|(_, row)| row).chain(ahead.into_iter().filter(is_old)) {
            self.output.count_seen(plan, row.steps);
            self.admit(plan, row, database)?;
        }
        Ok(())
    }

    /// Adds an existing row to its step's windows. Gives that of a `WHILE` back, with its key.
    pub(super) fn take_past(&mut self, plan: &Plan, mut event: Event) -> Option<(Key, Event)> {
        if !plan.is_of_readings(event.step) {
            self.sample(plan, event);
            return None;
        }
        let key = key_of(plan, &event)?;
        self.windows.note_previous(plan, &key, &mut event, &mut self.output);
        self.fill_windows(plan, &key, &event);
        if plan.steps[event.step].learns() {
            self.windows.read(plan, &key, &mut event);
            self.windows.learn(plan, &key, &mut event, &mut self.output);
        }
        Some((key, event))
    }

    /// Has the windows of a `WHILE` hold a row as of its event's time, once.
    fn fill_windows(&mut self, plan: &Plan, key: &Key, event: &Event) {
        let (step, time) = (event.step, Some(event.time));
        let Some(row) = event.change.as_ref().and_then(|change| change.new_row()) else { return };
        let version = Version { key, event, row: identity(plan, step, row), time };
        self.windows.replace(plan, step, [Some(&version); 2], &mut self.output);
    }

    /// After a table is read again, adds the rows that the windows lack, as after a gap or an edit.
    pub(super) fn mend_windows(
        &mut self,
        plan: &Plan,
        history: History,
        replaced: &BTreeSet<(StepId, u64)>,
    ) {
        for ((rank, step), row) in history.into_rows() {
            let event = row.event(step, 0, rank.0);
            let is_replaced = |row| replaced.contains(&(step, identity(plan, step, row)));
            let is_in = rank.0 <= self.clock && !row.change.new_row().is_some_and(is_replaced);
            if let Some(key) = key_of(plan, &event).filter(|_| is_in) {
                self.fill_windows(plan, &key, &event);
            }
        }
    }
}
