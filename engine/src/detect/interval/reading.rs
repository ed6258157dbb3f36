//! Keeps a `WHILE` true to its table. A key's *reading* is its latest row. That is judged when it is
//! written, and again whenever the clock, a window or a subquery may give another answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::decide::same_value;
use super::{Intervals, crossing};
use crate::change::{Change, Op, Rows};
use crate::detect::Detector;
use crate::detect::compute::{self, Database, Interrupted};
use crate::detect::eval::{Env, may_pass};
use crate::detect::event::Event;
use crate::detect::fact::{Fact, Subject};
use crate::detect::tracked::Tracked;
use crate::detect::verdict::Judged;
use crate::detect::window::Version;
use crate::plan::{Condition, Expr, Holds, Plan, Source, StepId};
use crate::row::Row;
use crate::time::{Time, earliest};
use crate::value::Value;
use crate::value::key::Key;

/// It has only the keys that need theirs.
#[derive(Default)]
pub(in crate::detect) struct Readings {
    pub by_key: Tracked<(StepId, Key), Reading>,
    by_row: BTreeMap<(StepId, u64), Key>,
    queue: BTreeSet<(Time, StepId, Key)>,
    /// When, in time of arrival, subqueries are next asked again.
    recheck_at: Time,
}

#[derive(Clone)]
pub(in crate::detect) struct Reading {
    pub event: Arc<Event>,
    /// The row's identity. `None` once it has gone, and only stands for its key beside the windows.
    pub row: Option<u64>,
    /// When it is to be judged again.
    pub wake: Option<Time>,
}

impl Readings {
    pub fn next(&self) -> Option<Time> {
        self.queue.first().map(|(wake, ..)| *wake)
    }

    pub fn get(&self, step: StepId, key: &Key) -> Option<&Reading> {
        self.by_key.get(&(step, key.clone()))
    }

    /// Each row that is a reading, with its step and its key.
    pub fn rows(&self) -> &BTreeMap<(StepId, u64), Key> {
        &self.by_row
    }

    fn set(&mut self, step: StepId, key: &Key, reading: Option<Reading>) -> Option<Reading> {
        let id = (step, key.clone());
        let old = self.by_key.remove(&id);
        if let Some(Reading { row, wake, .. }) = &old {
            row.map(|row| self.by_row.remove(&(step, row)));
            wake.map(|wake| self.queue.remove(&(wake, step, key.clone())));
        }
        if let Some(reading) = reading {
            self.by_row.extend(reading.row.map(|row| ((step, row), key.clone())));
            self.queue.extend(reading.wake.map(|wake| (wake, step, key.clone())));
            self.by_key.insert(id, reading);
        }
        old
    }

    pub fn reindex(&mut self) {
        let all = || self.by_key.iter();
        self.by_row =
            all().filter_map(|((step, key), it)| Some(((*step, it.row?), key.clone()))).collect();
        self.queue =
            all().filter_map(|((step, key), it)| Some((it.wake?, *step, key.clone()))).collect();
    }
}

/// FNV-1a of a row's primary key, or of all of it if it has none. It is stored, so it is fixed.
pub(in crate::detect) fn identity(plan: &Plan, step: StepId, row: &Row) -> u64 {
    let Source::Rows { table, .. } = plan.steps[step].source else { return 0 };
    let key = &plan.tables[table].table.primary_key;
    let fields = row.layout().columns.iter().zip(row.fields());
    let fields = fields.filter(|(column, _)| key.is_empty() || key.contains(&column.name));
    let bytes = fields.flat_map(|(_, field)| field.unwrap_or("\0").bytes().chain([0]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// A row's key, unless its `IF` leaves it out.
pub(super) fn key_of(plan: &Plan, event: &Event) -> Option<Key> {
    let key = Env::of(plan, event).key(plan.steps[event.step].key.iter().map(|(_, part)| part));
    key.ok().filter(|_| may_pass(plan, event))
}

/// By `OCCURS AT`.
pub(super) fn own_time(plan: &Plan, event: &Event) -> Option<Time> {
    plan.steps[event.step].occurs_at.as_ref().and(compute::occurs_at(plan, event).ok()?)
}

/// A chain of `AND`s with SQL's three values.
fn truth(env: Env<'_>, parts: &[Condition]) -> Result<Option<bool>, String> {
    let mut result = Some(true);
    for Condition { expr, text, .. } in parts {
        match env.eval(expr).map_err(|error| format!("{text}: {error}"))? {
            Value::Bool(true) => {}
            Value::Bool(false) => return Ok(Some(false)),
            _ => result = None,
        }
    }
    Ok(result)
}

/// Whether a row that is judged by itself opens an interval, ends one, or does neither.
pub(super) fn decides(plan: &Plan, event: &Event) -> Option<bool> {
    let (holds, env) = (plan.holds(event.step)?, Env::of(plan, event));
    match truth(env, &holds.condition).ok()? {
        answer if answer == Some(true) || holds.until.is_empty() => answer,
        _ => truth(env, &holds.until).ok()?.filter(|ends| *ends).map(|_| false),
    }
}

/// The same event with other rows.
fn with_rows(event: &Event, old: Option<&Row>, new: Option<&Row>) -> Option<Event> {
    let before @ Change { table, written, depth, .. } = event.change.as_deref()?;
    let change = Change::of_row(table.clone(), *written, old.cloned(), new.cloned());
    Some(Event {
        change: Some(Arc::new(Change { provenance: before.stamp.into(), depth: *depth, ..change })),
        ..event.copy()
    })
}

impl Detector {
    /// Judges a row of a `WHILE`, which may also take away the row that was a key's latest.
    pub(in crate::detect) fn take_reading(
        &mut self,
        plan: &Plan,
        mut event: Event,
    ) -> Option<Judged> {
        let (step, change) = (event.step, event.change.clone()?);
        let holds = plan.holds(step)?;
        if holds.has_subquery {
            self.intervals.readings.recheck_at = 0;
        }
        if change.new_row().is_none() {
            let gone = || (Subject::copy_of(&event), Fact::Gone([false; 2]));
            self.output.facts.note(&Key::default(), gone);
        }
        if change.op == Op::Truncate {
            // It may have emptied only some partitions, and the rows that are left have been read.
            if !self.is_overtaken(&change) {
                self.windows.clear(step, None);
                for key in self.keys_with_rows(step) {
                    self.lose_row(plan, &key, &event);
                }
            }
            return None;
        }
        let [old, new] =
            [change.old_row(), change.new_row()].map(|it| Some(identity(plan, step, it?)));
        let held = old.and_then(|old| self.key_held_by(step, old));
        let (left, is_superseded) = self.enter_windows(plan, holds, &mut event, (old, new), &held);
        let cause = held.as_ref().map(|_| event.copy());
        let judged = new.and_then(|_| self.judge(plan, event, None));
        let read = judged.as_ref().and_then(|judged| Some((&judged.key, judged.event.as_ref()?)));
        let is_elsewhere = |key: &Key| read.is_none_or(|(new_key, _)| new_key != key);
        match (held.filter(is_elsewhere).zip(cause), left.filter(is_elsewhere)) {
            (Some((key, cause)), _) => self.lose_row(plan, &key, &cause),
            (None, Some(key)) => self.judge_again(plan, step, &key),
            (None, None) => {}
        }
        if let Some((key, row)) = read {
            let is_true = !is_superseded && self.follow(plan, key, row, (new, true));
            self.output.steps[step].1 -= u64::from(!is_true);
            if is_superseded {
                self.output.facts.note(key, || (Subject::None, Fact::Superseded));
                self.judge_again(plan, step, key);
            }
        }
        judged
    }

    /// Has the windows follow a change, and notes their values on its event. Gives the key whose
    /// windows may have lost a row, and whether the new row's key has a later one.
    fn enter_windows(
        &mut self,
        plan: &Plan,
        holds: &Holds,
        event: &mut Event,
        (old, new): (Option<u64>, Option<u64>),
        held: &Option<Key>,
    ) -> (Option<Key>, bool) {
        let (step, time) = (event.step, own_time(plan, event));
        if !self.windows.has(step) && (time.is_none() || holds.is_per_row) {
            return (None, false);
        }
        let key = new.and_then(|_| key_of(plan, event));
        let latest = key.as_ref().filter(|_| key != *held && !holds.is_per_row);
        let latest = latest.and_then(|key| self.intervals.readings.get(step, key));
        let latest = latest.filter(|it| it.row.is_some()).and_then(|it| own_time(plan, &it.event));
        let is_superseded = time.zip(latest).is_some_and(|(time, latest)| time < latest);
        if !self.windows.has(step) {
            return (None, is_superseded);
        }
        let old_row = event.change.as_ref().and_then(|change| change.old_row());
        let before = old_row.and_then(|row| with_rows(event, None, Some(row)));
        let left = before.as_ref().and_then(|before| key_of(plan, before));
        let is_query = plan.table_of(step).is_some_and(|watched| watched.table.query.is_some());
        let keeps_versions = holds.is_per_row || is_query;
        if holds.is_per_row && left.is_some() && left != key {
            self.windows.clear(step, left.as_ref());
        }
        let old = left.as_ref().zip(before.as_ref()).zip(old).filter(|_| !keeps_versions);
        let old =
            old.map(|((key, event), row)| Version { key, event, row, time: own_time(plan, event) });
        let new = key.as_ref().zip(new).map(|(key, row)| Version { key, event, row, time });
        self.windows.replace(plan, step, [old.as_ref(), new.as_ref()], &mut self.output);
        if let Some(key) = key.as_ref().filter(|_| !is_superseded) {
            self.windows.note_previous(plan, key, event, &mut self.output);
            self.windows.read(plan, key, event);
            self.windows.learn(plan, key, event, &mut self.output);
        }
        (left, is_superseded)
    }

    /// The key whose latest row this is, if anything hangs on that.
    pub(super) fn key_held_by(&self, step: StepId, row: u64) -> Option<Key> {
        let Intervals { holders, readings, .. } = &self.intervals;
        readings.by_row.get(&(step, row)).or_else(|| holders.get(&(step, row))).cloned()
    }

    /// Whether nothing but counts would come of taking a row for its key's latest, at `time` or later.
    pub(super) fn is_inert(&self, plan: &Plan, key: &Key, event: &Event, time: Time) -> bool {
        let step = &plan.steps[event.step];
        let (Some(holds), Some((at, _))) = (plan.holds(event.step), step.track) else {
            return false;
        };
        let env = Env { now: time.min(self.clock), ..Env::of(plan, event) };
        let is_kept_anyway = self.windows.has(event.step)
            || step.occurs_at.is_some() && !holds.is_per_row
            || plan.uncertainty.is_some()
            || plan.matchers.iter().any(|matcher| matcher.view.has(event.step));
        !is_kept_anyway
            && truth(env, &holds.condition).is_ok_and(|answer| answer != Some(true))
            && truth(env, &holds.until).is_ok()
            && env.holds(&step.conditions).is_ok()
            && next_crossing(env, holds, false).is_none()
            && self.intervals.readings.get(event.step, key).is_none()
            && !self.intervals.groups.contains_key(&(at, key.clone()))
    }

    /// Every key of a step that has a reading or an open interval.
    pub(super) fn keys_with_rows(&self, step: StepId) -> BTreeSet<Key> {
        let open = self.intervals.holders.range((step, 0)..(step + 1, 0)).map(|(_, key)| key);
        let read = self
            .intervals
            .readings
            .by_key
            .range((step, Key::default())..(step + 1, Key::default()));
        open.chain(read.map(|((_, key), _)| key)).cloned().collect()
    }

    /// A key's latest row has gone, by `cause`.
    pub(super) fn lose_row(&mut self, plan: &Plan, key: &Key, cause: &Event) {
        let (step, now) = (cause.step, self.clock);
        let last = self.intervals.readings.set(step, key, None);
        let mut again = last.map(|last| self.renewed(plan, key, &last.event));
        let has_windows = self.windows.extent(step, key).changes_at.is_some();
        if let Some(event) =
            again.take_if(|_| has_windows && plan.holds(step).is_some_and(|it| it.outlives_row))
        {
            self.follow(plan, key, &event.into(), (None, false));
            return;
        }
        // An alert's arguments read the row that it had, whatever became of that.
        let gone = again.filter(|_| plan.is_alert()).and_then(|last| {
            let (row, cause) = (last.change.as_ref()?.new_row()?, cause.change.as_deref()?);
            let rows = Rows::One { old: Some(row.clone()), new: None };
            let change = Arc::new(Change { op: Op::Delete, rows, ..cause.clone() });
            Some(Event { change: Some(change), ..last.copy() })
        });
        let closer = Arc::new(gone.unwrap_or_else(|| cause.copy()));
        if self.opener(plan, step, key).is_some() {
            self.output.facts.note(key, || (Subject::copy_of(cause), Fact::Gone([true, false])));
            self.change_line(plan, step, key, |line, _| line.lower((now, closer.clone())));
        }
    }

    /// Has a key's interval agree with its latest row, and gives whether that meets the condition.
    /// A row that is not new is traced only if that changes something.
    pub(super) fn follow(
        &mut self,
        plan: &Plan,
        key: &Key,
        event: &Arc<Event>,
        (row, is_new): (Option<u64>, bool),
    ) -> bool {
        let (step, now, env) = (event.step, self.clock, Env::of(plan, event));
        let (Some(holds), Some((at, track))) = (plan.holds(step), plan.steps[step].track) else {
            return false;
        };
        let mut judge = |parts| {
            truth(env, parts).unwrap_or_else(|message| {
                self.output.error(plan, message, Some(&**event));
                Some(false)
            })
        };
        let answer = judge(&holds.condition);
        let is_true = answer == Some(true);
        let until = (!is_true && !holds.until.is_empty()).then(|| judge(&holds.until));
        let windows = self.windows.extent(step, key);
        let start = self.start_of(plan, step, key);
        // A missing reading says nothing, but these NULLs are how things now stand.
        let is_void = answer.is_none()
            && (windows.has_empty
                || !holds.clocks.is_empty()
                || holds.is_per_row && plan.is_alert());
        let is_pending = plan.is_alert()
            && !self.has_fired(key)
            && start.is_some_and(|at| now != at + plan.lasts(step));
        let ends = match until.filter(|_| !is_pending) {
            Some(until) => until.unwrap_or(is_void),
            None => answer == Some(false) || is_void,
        };
        if is_true || self.intervals.groups.contains_key(&(at, key.clone())) {
            let value = |row: &Event| same_value(plan, &plan.intervals[at].tracks[track], row);
            self.change_line(plan, step, key, |line, _| {
                line.latest = row.unwrap_or(line.latest);
                if ends || is_true && line.current().is_some_and(|open| value(open) != value(event))
                {
                    line.lower((now, event.clone()));
                }
                if is_true {
                    line.raise((now, event.clone()));
                }
            });
        }
        let open = [start.is_some(), is_true || start.is_some() && !ends];
        if is_new || open[0] != open[1] {
            let reading = Fact::Reading { holds: is_true, is_new, was_pending: is_pending, open };
            self.output.facts.note(key, || (Subject::shared(event), reading));
        }
        // To tell an update of the latest row from one of an earlier row.
        let is_dated = plan.steps[step].occurs_at.is_some() && !holds.is_per_row;
        if plan.is_live(step) || is_dated {
            let start = self.start_of(plan, step, key);
            // Just before, as what ends when it has lasted has lasted.
            let fires = start.map(|start| start + plan.lasts(step) - 1);
            let fires = fires.filter(|at| holds.has_subquery && *at > now);
            let crossing = next_crossing(Env { now, ..env }, holds, start.is_some());
            let wake = earliest([windows.changes_at, fires, crossing]);
            let is_kept = start.is_some() || wake.is_some() || is_dated && !windows.has_empty;
            let reading = is_kept.then(|| Reading { event: event.clone(), row, wake });
            let last = self.intervals.readings.set(step, key, reading);
            let is_same = |last: Reading| {
                last.event.change.as_ref().map(Arc::as_ptr)
                    == event.change.as_ref().map(Arc::as_ptr)
            };
            if plan.is_alert() && !last.is_some_and(is_same) {
                self.show_alert(key, event);
            }
        }
        is_true
    }

    /// When a key's interval began, if it is open after the rows so far.
    fn start_of(&self, plan: &Plan, step: StepId, key: &Key) -> Option<Time> {
        let (event, track) = plan.steps[step].track?;
        let line = &self.intervals.groups.get(&(event, key.clone()))?.lines[track];
        line.current().and(line.open.as_ref().or(line.next.as_ref())).map(|(start, _)| *start)
    }

    /// The row that opened a key's interval, if that is open.
    pub(super) fn opener(&self, plan: &Plan, step: StepId, key: &Key) -> Option<&Arc<Event>> {
        let (event, track) = plan.steps[step].track?;
        self.intervals.groups.get(&(event, key.clone()))?.lines[track].current()
    }

    /// A row as an event of this moment.
    pub(super) fn renewed(&mut self, plan: &Plan, key: &Key, last: &Event) -> Event {
        self.position += 1;
        let mut event = Event::new(
            last.step,
            self.position,
            self.clock,
            last.change.clone(),
            last.notes.clone(),
        );
        self.windows.read(plan, key, &mut event);
        self.windows.learn_again(plan, key, &mut event, &mut self.output);
        event
    }

    fn judge_again(&mut self, plan: &Plan, step: StepId, key: &Key) {
        if let Some(last) =
            self.intervals.readings.get(step, key).filter(|_| plan.is_live(step)).cloned()
        {
            self.judge_anew(plan, key, &last.event, last.row);
        }
    }

    fn judge_anew(&mut self, plan: &Plan, key: &Key, last: &Event, row: Option<u64>) {
        let event = self.renewed(plan, key, last);
        match (row, self.windows.extent(event.step, key).changes_at) {
            (None, None) => self.lose_row(plan, key, &event),
            _ => drop(self.follow(plan, key, &event.into(), (row, false))),
        }
    }

    /// Judges keys again, with new answers from the source.
    fn ask_again(
        &mut self,
        plan: &Plan,
        step: StepId,
        keys: impl IntoIterator<Item = Key>,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let with_reading = |key| Some((self.intervals.readings.get(step, &key)?.clone(), key));
        let all = Vec::from_iter(keys.into_iter().filter_map(with_reading));
        let mut events = Vec::from_iter(all.iter().map(|(last, _)| last.event.copy()));
        let spec = &plan.steps[step];
        // An edit may have asked for a value that the row lacks.
        let is_lacking = |event: &Event| event.notes.iter().any(Result::is_err);
        if plan.holds(step).is_some_and(|it| it.has_subquery) || events.iter().any(is_lacking) {
            events.iter_mut().for_each(|event| event.notes.clear());
            compute::fill(plan, step, &mut events, spec.notes.len(), database)?;
        }
        for ((last, key), mut event) in all.into_iter().zip(events) {
            keep_previous(plan, &last.event, &mut event);
            self.begin_turn();
            self.judge_anew(plan, &key, &event, last.row);
        }
        self.settle(plan);
        Ok(())
    }

    pub(in crate::detect) fn judge_due_readings(
        &mut self,
        plan: &Plan,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let due = self.intervals.readings.queue.iter().take_while(|(wake, ..)| *wake <= self.clock);
        let mut due = Vec::from_iter(due.map(|(_, step, key)| (*step, key.clone())));
        due.sort_by_key(|(step, _)| *step);
        for keys in due.chunk_by(|a, b| a.0 == b.0) {
            self.ask_again(plan, keys[0].0, keys.iter().map(|(_, key)| key.clone()), database)?;
        }
        Ok(())
    }

    /// When the subqueries of open intervals are next asked again, in time of arrival.
    pub(in crate::detect) fn next_recheck(&self) -> Option<Time> {
        let is_asking =
            |(step, _): &(StepId, u64)| self.plan.holds(*step).is_some_and(|it| it.has_subquery);
        let has_any = self.plan.asks_source() && self.intervals.holders.keys().any(is_asking);
        has_any.then(|| self.intervals.readings.recheck_at.max(self.clock))
    }

    /// A subquery reads the tables as they are now, so once serves for any number of changes.
    pub(in crate::detect) fn recheck(
        &mut self,
        plan: &Plan,
        now: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if self.next_recheck().is_none() || now < self.intervals.readings.recheck_at {
            return Ok(());
        }
        for step in
            (0..plan.steps.len()).filter(|it| plan.holds(*it).is_some_and(|it| it.has_subquery))
        {
            let open = self.intervals.holders.range((step, 0)..(step + 1, 0));
            let open = Vec::from_iter(open.map(|(_, key)| key.clone()));
            self.ask_again(plan, step, open, database)?;
        }
        self.intervals.readings.recheck_at = now + plan.options.recheck;
        Ok(())
    }
}

/// `PREV` stays what it was when the row was written.
pub(super) fn keep_previous(plan: &Plan, last: &Event, event: &mut Event) {
    for (at, _) in plan.steps[event.step].windows() {
        if let (Some(note), Some(Ok(value))) = (event.notes.get_mut(at), last.notes.get(at)) {
            *note = Ok(value.clone());
        }
    }
}

/// When the clock next changes the answer of a comparison, if the interval can hang on that.
fn next_crossing(env: Env<'_>, holds: &Holds, is_open: bool) -> Option<Time> {
    let is_timeless = |part: &&Condition| !part.expr.has(&|it| matches!(it, Expr::Now));
    let fails = |part: &Condition| !env.eval(&part.expr).is_ok_and(|value| value.is_true());
    if holds.clocks.is_empty() || !is_open && holds.condition.iter().filter(is_timeless).any(fails)
    {
        return None;
    }
    holds.clocks.iter().filter_map(|clock| crossing::next(env, clock)).min()
}
