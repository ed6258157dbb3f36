//! What is usual for each key, behind `UNUSUAL`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};
use serde_json::Value as Json;
use watchword_tah::{Baseline, Expected, Moment};

use super::eval::Env;
use super::event::Event;
use super::json::key_of;
use super::output::Output;
use crate::plan::{Expr, NoteKind, Plan, StepId, Typed, Window};
use crate::time::{SECOND, Time};
use crate::value::key::Key;
use crate::value::{Value, calendar};

/// One series for every key.
pub(super) struct Baselines {
    pub step: StepId,
    /// The first of its two notes.
    pub note: usize,
    /// Whether its value changes as rows leave a window.
    pub follows_window: bool,
    pub by_key: HashMap<Key, Box<Series>>,
    pub dirty: HashSet<Key>,
    /// How many keys are not judged yet.
    pub learning: usize,
    /// Whether each value goes to the output too.
    pub is_sampled: bool,
    /// One entry for each key, no later than when it is forgotten.
    expiry: BinaryHeap<Reverse<(Time, Key)>>,
}

#[derive(Clone, Default)]
pub(super) struct Series {
    pub baseline: Baseline,
    /// Of its last value.
    pub expected: Option<Expected>,
    /// Whether the stored state has its earlier days as they are.
    pub has_saved_days: bool,
}

/// A value that `UNUSUAL` has judged, or learned from.
pub struct Sample {
    /// What the value is of, as the rule writes it.
    pub of: String,
    /// As in a firing.
    pub key: Vec<Json>,
    /// When it occurred.
    pub at: Time,
    /// It is finite.
    pub value: f64,
    /// `None` while the key is being learned.
    pub expected: Option<Expected>,
}

impl Series {
    fn forgotten_at(&self) -> Time {
        (self.baseline.last() + Baseline::MEMORY + 1) * SECOND
    }
}

impl Baselines {
    /// Those of all steps.
    pub fn of(plan: &Plan) -> Vec<Baselines> {
        let mut all = Vec::new();
        for (step, spec) in plan.steps.iter().enumerate() {
            for (note, window) in spec.windows() {
                let Window::Expected { input, is_upper: false } = window else { continue };
                let is_window = |part: &Expr| {
                    matches!(part, Expr::Note { index, .. }
                        if matches!(spec.notes[*index].how, NoteKind::Window(Window::Over(..))))
                };
                let (by_key, dirty, learning, is_sampled, expiry) = Default::default();
                let follows_window = input.expr.has(&is_window);
                all.push(Baselines {
                    step,
                    note,
                    follows_window,
                    by_key,
                    dirty,
                    learning,
                    is_sampled,
                    expiry,
                });
            }
        }
        all
    }

    fn input<'p>(&self, plan: &'p Plan) -> Option<&'p Typed> {
        match &plan.steps[self.step].notes[self.note].how {
            NoteKind::Window(window) => Some(window.input()),
            NoteKind::Computed(_) => None,
        }
    }

    /// Notes on an event what was expected of its value, and learns from that. A value that cannot
    /// be worked out is listed by the condition that reads it.
    pub fn take(&mut self, plan: &Plan, key: &Key, event: &mut Event, output: &mut Output) {
        let Some(input) = self.input(plan) else { return };
        let value = match Env::of(plan, event).eval(&input.expr) {
            Ok(Value::Float(value)) if value.is_finite() => value,
            _ => return self.note(None, event),
        };
        let local = calendar::to_local(event.time.into(), plan.options.zone) as Time;
        let at = Moment { utc: event.time.div_euclid(SECOND), local: local.div_euclid(SECOND) };
        let series = self.by_key.entry(key.clone()).or_insert_with(|| {
            self.expiry.push(Reverse((event.time + Baseline::MEMORY * SECOND, key.clone())));
            self.learning += 1;
            Box::default()
        });
        let (was_learning, day) = (series.baseline.is_learning(), series.baseline.day());
        // Only the rows that a rule started with can lie ahead, as when older ones are then loaded.
        let latest = event.time.saturating_add(plan.options.lateness);
        if plan.sorts_events() && series.baseline.last() * SECOND > latest {
            **series = Series::default();
        }
        let expected = series.baseline.take(at, value, &plan.options.margins);
        series.expected = expected;
        series.has_saved_days &= series.baseline.day() == day;
        self.learning =
            self.learning + usize::from(series.baseline.is_learning()) - usize::from(was_learning);
        self.dirty.insert(key.clone());
        self.note(expected, event);
        if self.is_sampled && !plan.hides(&input.expr) {
            let of = plan.steps[self.step].subject_of(self.note).into();
            output.samples.push(Sample {
                of,
                key: key_of(plan, event),
                at: event.time,
                value,
                expected,
            });
        }
    }

    /// Notes on an event what was expected of its key's last value.
    pub fn recall(&self, key: &Key, event: &mut Event) {
        self.note(self.by_key.get(key).and_then(|series| series.expected), event);
    }

    fn note(&self, expected: Option<Expected>, event: &mut Event) {
        let ends = expected.map_or([None; 2], |Expected { min, max }| [Some(min), Some(max)]);
        for (note, end) in event.notes[self.note..].iter_mut().zip(ends) {
            *note = Ok(end.map_or(Value::Null, Value::Float));
        }
    }

    pub fn clear(&mut self) {
        self.dirty.extend(self.by_key.drain().map(|(key, _)| key));
        self.reindex();
    }

    pub fn reindex(&mut self) {
        let all = || self.by_key.iter();
        self.learning = all().filter(|(_, series)| series.baseline.is_learning()).count();
        self.expiry = all().map(|(key, it)| Reverse((it.forgotten_at(), key.clone()))).collect();
    }

    /// Forgets the keys that have been silent for too long at `now`.
    pub fn expire(&mut self, now: Time) {
        while self.expiry.peek().is_some_and(|Reverse((time, _))| *time <= now) {
            let Some(Reverse((_, key))) = self.expiry.pop() else { break };
            match self.by_key.get(&key).map(|series| series.forgotten_at()) {
                Some(later) if later > now => self.expiry.push(Reverse((later, key))),
                _ => {
                    let gone = self.by_key.remove(&key);
                    self.learning -= usize::from(gone.is_some_and(|it| it.baseline.is_learning()));
                    self.dirty.insert(key);
                }
            }
        }
    }
}
