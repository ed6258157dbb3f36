//! The history behind `PREV` and `OVER`, for each key.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::{HashMap, HashSet};

use super::eval::{Env, fold};
use super::event::Event;
use super::output::Output;
use crate::plan::{Aggregate, Fold, NoteKind, Plan, StepId, Steps, Window};
use crate::time::Time;
use crate::value::key::Key;
use crate::value::{Computed, Value};

pub(super) struct Windows {
    pub all: Vec<Histories>,
    steps: Steps,
}

/// One window's history for every key.
pub(super) struct Histories {
    pub step: StepId,
    pub note: usize,
    /// How long an entry counts; none for `PREV`, which goes by number.
    length: Option<i64>,
    pub by_key: HashMap<Key, History>,
    pub dirty: HashSet<Key>,
    /// One entry for each key of an `OVER`, no later than when its history is empty.
    expiry: BinaryHeap<Reverse<(Time, Key)>>,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// Oldest first. Under `OVER`, NULLs are left out.
    pub entries: VecDeque<(Time, Value<'static>)>,
    /// How many of the newest entries are not stored yet.
    pub unsaved: usize,
}

impl Windows {
    pub fn new(plan: &Plan) -> Windows {
        let all = plan.steps.iter().enumerate().flat_map(|(step, spec)| {
            spec.windows().map(move |(note, window)| Histories {
                step,
                note,
                length: if let Window::Over(_, length) = window { Some(*length) } else { None },
                by_key: HashMap::default(),
                dirty: HashSet::default(),
                expiry: BinaryHeap::new(),
            })
        });
        let all: Vec<_> = all.collect();
        Windows { steps: all.iter().map(|histories| histories.step).collect(), all }
    }

    /// The histories of one key alone, to try an event on.
    pub fn copy_of(&self, plan: &Plan, key: &Key) -> Windows {
        let mut copy = Windows::new(plan);
        for (copied, histories) in copy.all.iter_mut().zip(&self.all) {
            copied
                .by_key
                .extend(histories.by_key.get(key).map(|history| (key.clone(), history.clone())));
        }
        copy
    }

    pub fn has(&self, step: StepId) -> bool {
        self.steps.has(step)
    }

    /// Adds an event to its step's histories, and if `is_wanted` notes their values on it.
    pub fn annotate(
        &mut self,
        plan: &Plan,
        key: &Key,
        event: &mut Event,
        is_wanted: bool,
        output: &mut Output,
    ) {
        let id = event.step;
        event.notes.resize(plan.steps[id].notes.len(), Ok(Value::Null));
        for histories in self.all.iter_mut().filter(|histories| histories.step == id) {
            let note = &plan.steps[id].notes[histories.note];
            let NoteKind::Window(window) = &note.how else { continue };
            let input = Env::of(plan, event).eval(&window.input().expr).map(Value::into_owned);
            let input = input.unwrap_or_else(|error| {
                output.error(plan, format!("{}: {error}", note.id), Some(event));
                Value::Null
            });
            event.notes[histories.note] =
                histories.add(window, key, (event.time, input), is_wanted);
        }
    }

    /// Drops restored histories that are empty, and enters the rest for expiry.
    pub fn reindex(&mut self) {
        for Histories { by_key, expiry, length, .. } in &mut self.all {
            by_key.retain(|_, history| !history.entries.is_empty());
            by_key.shrink_to_fit();
            let end = |(key, history): (&Key, &History)| {
                Some(Reverse((history.entries.back()?.0 + (*length)?, key.clone())))
            };
            *expiry = by_key.iter().filter_map(end).collect();
        }
    }

    /// Forgets the keys whose whole history lies too far before `now`.
    pub fn expire(&mut self, now: Time) {
        for histories in &mut self.all {
            let Some(length) = histories.length else { continue };
            while histories.expiry.peek().is_some_and(|Reverse((time, _))| *time <= now) {
                let Some(Reverse((_, key))) = histories.expiry.pop() else { break };
                match histories.by_key.get(&key).and_then(|history| history.entries.back()) {
                    Some((last, _)) if last + length > now => {
                        histories.expiry.push(Reverse((last + length, key)))
                    }
                    _ => {
                        histories.by_key.remove(&key);
                        histories.dirty.insert(key);
                    }
                }
            }
            if histories.by_key.capacity() > 4 * histories.by_key.len() + 1024 {
                histories.by_key.shrink_to_fit();
                histories.expiry.shrink_to_fit();
            }
        }
    }
}

impl Histories {
    /// The history of a key, which is entered for expiry if it is new.
    fn history(&mut self, key: &Key, now: Time) -> &mut History {
        self.by_key.entry(key.clone()).or_insert_with(|| {
            self.expiry.extend(self.length.map(|length| Reverse((now + length, key.clone()))));
            History::default()
        })
    }

    fn add(
        &mut self,
        window: &Window,
        key: &Key,
        entry: (Time, Value<'static>),
        is_wanted: bool,
    ) -> Computed<'static> {
        self.dirty.insert(key.clone());
        let now = entry.0;
        let History { entries, unsaved } = self.history(key, now);
        if matches!(window, Window::Previous(..)) || !entry.1.is_null() {
            entries.push_back(entry);
            *unsaved += 1;
        }
        match window {
            Window::Previous(_, back) => {
                let gone = entries.drain(..entries.len().saturating_sub(*back)).next_back();
                Ok(gone.map_or(Value::Null, |(_, value)| value))
            }
            Window::Over(aggregate, length) => {
                entries.drain(..entries.partition_point(|(time, _)| *time <= now - length));
                match aggregate {
                    _ if !is_wanted => Ok(Value::Null),
                    Aggregate { fold: Fold::Count, distinct: false, .. } => {
                        Ok(Value::Int(entries.len() as i64))
                    }
                    _ => fold(aggregate, entries.iter().map(|(_, value)| value.borrow()).collect()),
                }
            }
        }
    }
}
