//! `DUE`: each row whose moment is still to come has a timer, and is an event when that falls due.

use std::sync::Arc;

use super::Detector;
use super::bounds::Bounds;
use super::compute::{self, Database, Interrupted};
use super::eval::Env;
use super::event::{Event, Uncertain};
use super::fact::{Fact, Subject};
use super::interval::Unseeded;
use super::shelf::Shelf;
use super::timers::{Kept, Timer, TimerId};
use crate::change::{Change, Op};
use crate::plan::{Plan, Source, StepId};
use crate::row::Row;
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

impl Detector {
    /// Gives it a place for the rows of its timers. Without one they stay in memory. State that was
    /// saved with a shelf needs the same one.
    pub fn set_shelf(&mut self, shelf: Arc<dyn Shelf>) {
        self.timers.set_shelf(shelf);
    }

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
        let mut found = Vec::new();
        for event in events {
            if let (Some((key, Some(moment))), Some(change)) =
                (self.timer_of(&plan, &event), event.change)
                && moment > self.clock
            {
                found.push((TimerId(step, key), moment, change));
            }
        }
        self.timers.find(&plan, found)
    }

    /// Says that `seed` has had every row of the table that `unseeded` named.
    pub fn seeded(&mut self) {
        if let Some((step, _, text)) = self.unseeded_step() {
            self.timers.seeded.push((step, text.clone()));
            self.timers.cancel_unfound(step);
            self.clock_is_dirty = true;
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
            if moment > self.clock || self.timers.get(&TimerId(step, key)).is_some() {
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
        let replaced = old_key.and_then(|(key, _)| self.timers.cancel(&TimerId(step, key)));
        let new = if change.op == Op::Delete { None } else { self.timer_of(plan, event) };
        let new = new.map(|(key, moment)| (TimerId(step, key), moment));
        let replaced = new.as_ref().and_then(|(id, _)| self.timers.cancel(id)).or(replaced);
        let was_set = replaced.as_ref().is_some_and(|timer| !timer.has_fired());
        let outcome = |moment, is_set| Ok(Some(Fact::Timer { moment, was_set, is_set }));
        let Some((id, Some(moment))) = new else { return outcome(None, false) };
        if moment <= self.clock {
            if replaced.is_some_and(|timer| timer.has_fired() && timer.moment == moment) {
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
        self.timers.set(Timer { id, moment: moment.max(self.clock), row: Kept::Held(change) });
        outcome(Some(moment), true)
    }

    pub(super) fn fall_due(
        &mut self,
        plan: &Plan,
        time: Time,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        while let Some(timer) = self.timers.first_by(time) {
            database.proceed()?;
            let (change, moment) = (self.timers.next_change(plan)?, timer.moment);
            self.timers.cancel(&timer.id);
            // A later reading of the table knows by the clock alone what has fired.
            (self.position, self.clock_is_dirty) = (self.position + 1, true);
            self.begin_turn();
            let Some(change) = change else {
                let message = "a row fell due, but the copy of it that was stored is lost";
                self.output.error(plan, message.into(), None);
                continue;
            };
            let row = Some(Arc::clone(&change));
            let mut event = Event::new(timer.id.0, self.position, self.clock, row, Vec::new());
            if self.is_in_doubt && moment > change.written {
                let bounds = Bounds::exact(self.clock);
                event.uncertain = Some(Box::new(Uncertain { bounds, arrival: 0, is_maybe: true }));
            }
            if change.written > self.clock {
                self.timers.set(Timer { id: timer.id.clone(), moment, row: Kept::Fired(change) });
            }
            let judged = self.judge_now(plan, event, database)?;
            self.deliver(plan, judged.as_slice());
            self.settle(plan);
        }
        Ok(())
    }
}
