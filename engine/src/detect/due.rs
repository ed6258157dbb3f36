//! The timers of `DUE`: one for each row whose moment is still to come.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Detector;
use super::bounds::Bounds;
use super::compute::{self, Database, Interrupted};
use super::eval::Env;
use super::event::{Event, Uncertain};
use super::fact::{Fact, Subject};
use super::interval::Unseeded;
use super::tracked::Tracked;
use crate::change::{Change, Op};
use crate::plan::{Plan, Source, StepId};
use crate::row::Row;
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

#[derive(Default)]
pub(super) struct Timers {
    /// By step and primary key.
    pub rows: Tracked<(StepId, Key), Timer>,
    queue: BTreeSet<(Time, StepId, Key)>,
    /// The timers that have fired, by when their rows were read.
    fired: BTreeSet<(Time, StepId, Key)>,
    /// The steps whose existing rows have been read, with the moment's text at that time.
    pub seeded: Vec<(StepId, String)>,
    /// While a step's rows are read: its timers whose rows have not been found yet.
    unfound: Option<(StepId, BTreeSet<Key>)>,
}

pub(super) struct Timer {
    pub moment: Time,
    pub change: Arc<Change>,
    /// It came from reading the table and has fired, but the write that made it may still be unread.
    pub has_fired: bool,
}

impl Timers {
    pub fn next(&self) -> Option<Time> {
        self.queue.first().map(|(moment, ..)| *moment)
    }

    fn set(&mut self, step: StepId, key: Key, moment: Time, change: Arc<Change>) {
        self.cancel(step, key.clone());
        self.queue.insert((moment, step, key.clone()));
        self.rows.insert((step, key), Timer { moment, change, has_fired: false });
    }

    fn cancel(&mut self, step: StepId, key: Key) -> Option<Timer> {
        let timer = self.rows.remove(&(step, key.clone()))?;
        match timer.has_fired {
            true => self.fired.remove(&(timer.change.written, step, key)),
            false => self.queue.remove(&(timer.moment, step, key)),
        };
        Some(timer)
    }

    /// Forgets the fired timers of rows read before `now`, as the writes behind those are all in.
    pub fn expire(&mut self, now: Time) {
        while self.fired.first().is_some_and(|(read, ..)| *read < now) {
            self.fired.pop_first().and_then(|(_, step, key)| self.rows.remove(&(step, key)));
        }
    }

    fn unfound(&mut self, step: StepId) -> &mut BTreeSet<Key> {
        let waiting = self.queue.iter().filter(|(_, of_step, _)| *of_step == step);
        self.unfound.take_if(|(of_step, _)| *of_step != step);
        &mut self.unfound.get_or_insert_with(|| (step, waiting.map(|it| it.2.clone()).collect())).1
    }

    fn clear(&mut self, step: StepId) {
        let keys: Vec<_> =
            self.rows.keys().filter(|(of_step, _)| *of_step == step).cloned().collect();
        keys.into_iter().for_each(|(step, key)| drop(self.cancel(step, key)));
    }

    /// Orders restored timers, and drops those of steps whose moment has been edited.
    pub fn reindex(&mut self, plan: &Plan) {
        for ((step, key), timer) in self.rows.iter() {
            match timer.has_fired {
                true => self.fired.insert((timer.change.written, *step, key.clone())),
                false => self.queue.insert((timer.moment, *step, key.clone())),
            };
        }
        let is_current = |(step, old): &(StepId, String)| matches!(&plan.steps[*step].source, Source::Due { basis, .. } if basis == old);
        let (current, edited) = std::mem::take(&mut self.seeded).into_iter().partition(is_current);
        self.seeded = current;
        Vec::into_iter(edited).for_each(|(step, _)| self.clear(step));
    }
}

impl Detector {
    /// A table whose existing rows the detector needs. Hand them to `seed`, then call `seeded`.
    pub fn unseeded(&self) -> Option<Unseeded<'_>> {
        let whole = |table: usize| Unseeded { table: &self.plan.tables[table], recent: None };
        let step = Some(self).filter(|it| it.reads_tables)?.unseeded_step();
        step.map(|(_, table, _)| whole(table)).or_else(|| self.unseeded_readings())
    }

    fn unseeded_step(&self) -> Option<(StepId, usize, &String)> {
        self.plan.steps.iter().enumerate().find_map(|(id, step)| match &step.source {
            Source::Due { table, basis, .. }
                if self.timers.seeded.iter().all(|(step, _)| *step != id) =>
            {
                Some((id, *table, basis))
            }
            _ => None,
        })
    }

    /// Takes rows that the table held at `read_at`. Each sets a timer unless its moment is past, or
    /// as its key's latest may open an interval. Give it at least one page, if only an empty one.
    pub fn seed(
        &mut self,
        rows: Vec<Row>,
        read_at: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let plan = Arc::clone(&self.plan);
        let Some((step, table, _)) = self.unseeded_step() else {
            return self.seed_readings(&plan, rows, read_at, database);
        };
        let change = |row| {
            Arc::new(Change::of_row(plan.tables[table].name.clone(), read_at, None, Some(row)))
        };
        let mut events: Vec<_> = rows
            .into_iter()
            .map(|row| Event::new(step, 0, read_at, Some(change(row)), Vec::new()))
            .collect();
        compute::fill(&plan, step, &mut events, plan.steps[step].needed_notes, database)?;
        for event in events {
            if let (Some((key, Some(moment))), Some(change)) =
                (self.timer_of(&plan, &event), event.change)
                && moment > self.clock
            {
                self.timers.unfound(step).remove(&key);
                let is_same = self.timers.rows.get(&(step, key.clone())).is_some_and(|timer| {
                    timer.moment == moment && timer.change.new_row() == change.new_row()
                });
                if !is_same {
                    self.timers.set(step, key, moment, change);
                }
            }
        }
        Ok(())
    }

    /// Says that `seed` has had every row of the table that `unseeded` named.
    pub fn seeded(&mut self) {
        if let Some((step, _, text)) = self.unseeded_step() {
            self.timers.seeded.push((step, text.clone()));
            for key in std::mem::take(self.timers.unfound(step)) {
                self.timers.cancel(step, key);
            }
            (self.timers.unfound, self.clock_is_dirty) = (None, true);
        } else {
            self.finish_readings_table(&Arc::clone(&self.plan));
        }
    }

    /// A row's primary key and moment. NULL and infinity are no moment.
    fn timer_of(&mut self, plan: &Plan, event: &Event) -> Option<(Key, Option<Time>)> {
        let Source::Due { moment, primary_key, text, .. } = &plan.steps[event.step].source else {
            return None;
        };
        let env = Env::of(plan, event);
        let mut report =
            |error| self.output.error(plan, format!("DUE {text}: {error}"), Some(event));
        let key = env.key(primary_key).map_err(&mut report).ok()?;
        match env.eval(moment).map_err(report) {
            Ok(Value::Time(time)) => Some((key, compute::moment(time))),
            _ => Some((key, None)),
        }
    }

    /// Sets, moves or cancels the timer of a row that was written.
    pub(super) fn set_timer(
        &mut self,
        plan: &Plan,
        event: Event,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        if let Some(fact) = self.move_timer(plan, &event, database)? {
            self.output.facts.note(&Key::default(), || (Subject::of(event), fact));
        }
        Ok(())
    }

    /// Gives what became of the timer, unless the row is of no account.
    fn move_timer(
        &mut self,
        plan: &Plan,
        event: &Event,
        database: &mut dyn Database,
    ) -> Result<Option<Fact>, Interrupted> {
        let (step, Some(change)) = (event.step, event.change.clone()) else { return Ok(None) };
        // The rows that were read have set the timers. Only a moment that was past is still to fire.
        if self.is_overtaken(&change) {
            let new = change.new_row().and_then(|_| self.timer_of(plan, event));
            let Some((key, Some(moment))) = new else { return Ok(None) };
            if moment > self.clock || self.timers.rows.contains_key(&(step, key)) {
                return Ok(None);
            }
        }
        if change.op == Op::Truncate {
            self.timers.clear(step);
            return Ok(Some(Fact::Timer { moment: None, was_set: true, is_set: false }));
        }
        let as_row = |row: &Row| {
            Arc::new(Change::of_row(change.table.clone(), change.written, None, Some(row.clone())))
        };
        let old = change
            .old_row()
            .map(|row| Event::new(step, 0, event.time, Some(as_row(row)), Vec::new()));
        let old_key = old.as_ref().and_then(|old| self.timer_of(plan, old));
        let replaced = old_key.and_then(|(key, _)| self.timers.cancel(step, key));
        let new = if change.op == Op::Delete { None } else { self.timer_of(plan, event) };
        let replaced =
            new.as_ref().and_then(|(key, _)| self.timers.cancel(step, key.clone())).or(replaced);
        let was_set = replaced.as_ref().is_some_and(|timer| !timer.has_fired);
        let outcome = |moment, is_set| Ok(Some(Fact::Timer { moment, was_set, is_set }));
        let Some((key, Some(moment))) = new else { return outcome(None, false) };
        if moment <= self.clock {
            if replaced.is_some_and(|timer| timer.has_fired && timer.moment == moment) {
                return outcome(Some(moment), false);
            }
            // An update that leaves a past moment where it was is not that moment coming again.
            if let Some(mut old) = old {
                compute::fill(
                    plan,
                    step,
                    std::slice::from_mut(&mut old),
                    plan.steps[step].needed_notes,
                    database,
                )?;
                if self.timer_of(plan, &old).is_some_and(|(_, before)| before == Some(moment)) {
                    return outcome(Some(moment), false);
                }
            }
        }
        self.timers.set(step, key, moment.max(self.clock), change);
        outcome(Some(moment), true)
    }

    pub(super) fn fall_due(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        while let Some((_, step, key)) =
            self.timers.queue.first().filter(|(moment, ..)| *moment <= time).cloned()
        {
            let Some(timer) = self.timers.cancel(step, key.clone()) else { break };
            // A later reading of the table knows by the clock alone what has fired.
            (self.position, self.clock_is_dirty) = (self.position + 1, true);
            self.begin_turn();
            let mut event = Event::new(
                step,
                self.position,
                self.clock,
                Some(Arc::clone(&timer.change)),
                Vec::new(),
            );
            if self.is_in_doubt && timer.moment > timer.change.written {
                let bounds = Bounds::exact(self.clock);
                event.uncertain = Some(Box::new(Uncertain { bounds, arrival: 0, is_maybe: true }));
            }
            if timer.change.written > self.clock {
                self.timers.fired.insert((timer.change.written, step, key.clone()));
                self.timers.rows.insert((step, key), Timer { has_fired: true, ..timer });
            }
            let judged = self.judge_now(plan, event, database)?;
            self.deliver(plan, judged.as_slice());
            self.settle(plan);
        }
        Ok(())
    }
}
