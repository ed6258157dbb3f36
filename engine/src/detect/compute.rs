//! Asks the source for the values that the engine does not compute, many events at a time.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::eval::Env;
use super::event::{Event, Notes};
use crate::change::{Change, Rows};
use crate::plan::{Note, NoteKind, Plan, Query, Source, StepId, Steps};
use crate::row::{Hider, field_to_json, without_quoted};
use crate::sources::{apart, of_query, query_at};
use crate::time::{self, Time};
use crate::value::{Computed, Error, UNSURE, Value};

/// The most events in one query.
pub(super) const BATCH: usize = 1000;

/// The source database, as far as the detector needs it.
pub trait Database {
    /// Runs `sql` read-only with `input` as `$1`, in the time zone `zone`, and gives its first
    /// column. The inner error is PostgreSQL's message, and counts against the events.
    fn compute(
        &mut self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted>;

    /// Asked before each event and deadline, so that whoever runs the detector can stop it.
    fn proceed(&mut self) -> Result<(), Interrupted> {
        Ok(())
    }
}

/// The source could not be reached, which says nothing about the events.
#[derive(Debug, thiserror::Error)]
#[error("the source could not compute a value: {0}")]
pub struct Interrupted(pub String);

/// For rules that ask the source nothing.
pub struct NoDatabase;

impl Database for NoDatabase {
    fn compute(
        &mut self,
        _: &str,
        _: &str,
        _: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        Err(Interrupted("there is no database".into()))
    }
}

/// A change, with the steps that see it and what the source computed for them.
#[derive(Clone)]
pub(super) struct Arrival {
    pub change: Arc<Change>,
    pub steps: Steps,
    pub notes: Vec<(StepId, Notes)>,
}

impl Arrival {
    pub fn new(plan: &Plan, change: &Arc<Change>, notes: Vec<(StepId, Notes)>) -> Arrival {
        let steps = (0..plan.steps.len()).filter(|step| sees(plan, *step, change)).collect();
        Arrival { change: Arc::clone(change), steps, notes }
    }

    pub fn borrow(&self) -> Arrived<'_> {
        Arrived { change: &self.change, steps: self.steps, notes: &self.notes }
    }

    pub fn event(&self, step: StepId, position: u64, time: Time) -> Event {
        self.borrow().event(step, position, time)
    }
}

/// An arrival that does not have to wait, and so need not be owned.
#[derive(Clone, Copy)]
pub(super) struct Arrived<'a> {
    pub change: &'a Arc<Change>,
    pub steps: Steps,
    pub notes: &'a [(StepId, Notes)],
}

impl Arrived<'_> {
    #[inline(always)]
    pub fn event(self, step: StepId, position: u64, time: Time) -> Event {
        let change = Some(Arc::clone(self.change));
        match self.notes.iter().find(|(noted, _)| *noted == step) {
            Some((_, notes)) => Event::new(step, position, time, change, notes.clone()),
            None => Event { step, position, time, change, details: None },
        }
    }
}

pub(super) fn sees(plan: &Plan, step: StepId, change: &Change) -> bool {
    let table = match &plan.steps[step].source {
        _ if matches!(change.rows, Rows::Match(_)) => None,
        Source::Rows { table, ops, statement } => {
            // `TRUNCATE` comes once, and is an event of both kinds.
            let is_kind = *statement == change.is_statement() || change.op == crate::Op::Truncate;
            let is_seen = match plan.tables[*table].table.query {
                Some(_) if is_only_a_sample(plan, step, change) => {
                    change.new_row().is_some() && plan.steps[step].windows().next().is_some()
                }
                _ => is_kind && ops.contains(&change.op),
            };
            Some(table).filter(|_| is_seen)
        }
        Source::Due { table, .. } => Some(table).filter(|_| !change.is_statement()),
        Source::Ticks(_) | Source::Derived { .. } | Source::Intervals => None,
    };
    table.is_some_and(|table| plan.tables[*table].name == change.table)
}

/// The notes of each change, by step. Empty if the rule asks for none.
pub(super) fn notes_for(
    plan: &Plan,
    changes: &[Arc<Change>],
    database: &mut dyn Database,
) -> Result<Vec<Vec<(StepId, Notes)>>, Interrupted> {
    let mut all = Vec::new();
    for (id, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.asks_source()) {
        all.resize(changes.len(), Vec::new());
        let seen: Vec<_> = (0..changes.len()).filter(|at| sees(plan, id, &changes[*at])).collect();
        let event = |at: &usize| {
            Event::new(id, 0, changes[*at].written, Some(changes[*at].clone()), Vec::new())
        };
        let mut events: Vec<_> = seen.iter().map(event).collect();
        // A due row's condition is computed when it falls due.
        let count =
            if let Source::Due { .. } = step.source { step.needed_notes } else { step.notes.len() };
        fill(plan, id, &mut events, count, database)?;
        seen.into_iter().zip(events).for_each(|(at, event)| all[at].push((id, event.into_notes())));
    }
    Ok(all)
}

/// Works out the first `count` notes of a step for its events. Windows are left NULL.
pub(super) fn fill(
    plan: &Plan,
    id: StepId,
    events: &mut [Event],
    count: usize,
    database: &mut dyn Database,
) -> Result<(), Interrupted> {
    let step = &plan.steps[id];
    for (index, note) in step.notes.iter().enumerate().take(count) {
        let (mut asked, mut has_learned) = (Vec::new(), false);
        for (at, event) in events.iter_mut().enumerate() {
            event.notes.push(Ok(Value::Null));
            let NoteKind::Computed(query) = &note.how else { continue };
            let now = occurs_at(plan, event).ok().flatten().unwrap_or(event.time);
            let env = Env { now, ..Env::of(plan, event) };
            if index >= step.needed_notes && env.holds(&step.conditions[..step.plain]) != Ok(true) {
                continue;
            }
            if !std::mem::replace(&mut has_learned, true) {
                learn(query, database)?;
            }
            let native = query.native.as_ref().map_or(Err(UNSURE), |it| env.eval(&it.expr));
            event.notes[index] = match native.map(Value::into_owned) {
                Ok(value) => Ok(value),
                Err(error) => match env.input(&query.inputs) {
                    Ok(input) if error == UNSURE => {
                        asked.push((at, input));
                        continue;
                    }
                    Ok(input) => Err(discreet(plan, note, &input, &error).into()),
                    Err(unreadable) => Err(unreadable),
                },
            };
        }
        let NoteKind::Computed(query) = &note.how else { continue };
        for batch in asked.chunks(BATCH) {
            ask(plan, note, query, batch, database, &mut |at, value| {
                events[at].notes[index] = value
            })?;
        }
    }
    Ok(())
}

/// Asks the source what it makes of each letter, unless that is known.
fn learn(query: &Query, database: &mut dyn Database) -> Result<(), Interrupted> {
    let casings = query.native.iter().flat_map(|native| &native.casings);
    for casing in casings.filter(|casing| casing.letters.get().is_none()) {
        let sql = query_at(of_query(&query.sql).0, &casing.sql());
        if let Ok(texts) = database.compute(&sql, "[[]]", "UTC")? {
            casing.learn(&texts);
        }
    }
    Ok(())
}

/// One bad row fails a whole query, so from then on the source is asked to keep the events apart.
/// A batch that fails even so, as for lack of time, is halved until the row is alone.
fn ask(
    plan: &Plan,
    note: &Note,
    query: &Query,
    batch: &[(usize, serde_json::Value)],
    database: &mut dyn Database,
    answer: &mut dyn FnMut(usize, Computed<'static>),
) -> Result<(), Interrupted> {
    let zone = plan.options.zone;
    let inputs: Vec<_> = batch.iter().map(|(_, input)| input.to_string()).collect();
    let sql: Cow<'_, str> =
        if query.has_failed.load(Relaxed) { apart(&query.sql).into() } else { (&query.sql).into() };
    let answered = database.compute(&sql, &format!("[{}]", inputs.join(",")), zone.name())?;
    query.has_failed.fetch_or(answered.is_err(), Relaxed);
    match (answered, batch) {
        (Ok(rows), _) if [batch.len(), 2 * batch.len()].contains(&rows.len()) => {
            let (texts, errors) = rows.split_at(batch.len());
            for (place, ((at, input), text)) in batch.iter().zip(texts).enumerate() {
                let value = match errors.get(place) {
                    Some(Some(message)) => Err(discreet(plan, note, input, message).into()),
                    _ => read(note, text.as_deref()),
                };
                answer(*at, value);
            }
        }
        (Ok(_), _) => return Err(Interrupted("a query gave the wrong number of rows".into())),
        (Err(message), [(at, input)]) => {
            answer(*at, Err(discreet(plan, note, input, &message).into()))
        }
        (Err(_), _) => {
            for half in batch.chunks(batch.len().div_ceil(2)) {
                ask(plan, note, query, half, database, answer)?;
            }
        }
    }
    Ok(())
}

/// The source's message, without the values in it if any that it was given is hidden.
fn discreet(plan: &Plan, note: &Note, input: &serde_json::Value, message: &str) -> String {
    let NoteKind::Computed(query) = &note.how else { return message.into() };
    let mut hider = Hider::default();
    for (of, value) in query.inputs.iter().zip(input.as_array().into_iter().flatten()) {
        if plan.hides(&of.expr) {
            hider.whole(&mut value.clone());
        } else if let (Some(text), false) = (value.as_str(), plan.reveals(&of.expr)) {
            hider.keys(&mut field_to_json(&of.kind, text));
        }
    }
    match hider.has_hidden() || plan.computes_from_hidden(note) {
        true => without_quoted(&hider.message(message)),
        false => message.into(),
    }
}

/// A note's value from its text, as the source gave it or as it was stored.
pub(super) fn read(note: &Note, text: Option<&str>) -> Computed<'static> {
    text.map_or(Ok(Value::Null), |text| {
        let value = Value::parse(&note.kind, text, crate::zone::Zone::UTC).map(Value::into_owned);
        value.ok_or("the result is not of the type that the rule was checked with".into())
    })
}

/// When an event occurred by its step's `OCCURS AT`, or else its own time. `None` is NULL.
pub(super) fn occurs_at(plan: &Plan, event: &Event) -> Result<Option<Time>, Error> {
    let Some(expr) = &plan.steps[event.step].occurs_at else { return Ok(Some(event.time)) };
    match Env::of(plan, event).eval(expr)? {
        Value::Time(time) => {
            moment(time).map(Some).ok_or("the time is outside the years 1 to 9999".into())
        }
        _ => Ok(None),
    }
}

pub(super) fn moment(time: i128) -> Option<Time> {
    time.try_into().ok().filter(|time| time::RANGE.contains(time))
}

/// Whether a change of a query's row is no event of a step.
#[inline]
pub(super) fn is_only_a_sample(plan: &Plan, step: StepId, change: &Change) -> bool {
    let Source::Rows { table, ops, .. } = &plan.steps[step].source else { return false };
    plan.tables[*table].table.query.is_some()
        && !plan.is_of_readings(step)
        && (!ops.contains(&change.op) || change.old_row() == change.new_row())
}
