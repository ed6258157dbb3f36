//! The history behind `OVER`, for each key. That of `PREV` is [remembered](Remembered).

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

use foldhash::{HashMap, HashSet};

use super::aggregate::{Running, fold, fold_floats, spelling};
use super::baseline::Baselines;
use super::eval::Env;
use super::event::Event;
use super::output::Output;
use super::remembered::Remembered;
use crate::plan::{Aggregate, Fold, NoteKind, Plan, StepId, Steps, Window};
use crate::row::Type;
use crate::time::{Time, earliest};
use crate::value::key::Key;
use crate::value::{Computed, Value};

/// A window of so few values is read whole, which saves most keys the memory of a running aggregate.
const FEW: usize = 8;
/// So many floats are added in order, rounding each time as PostgreSQL does. No running sum can do
/// that, so one of more is exact and rounded once.
const FLOATS_IN_ORDER: usize = 1000;

pub(super) struct Windows {
    pub all: Vec<Histories>,
    pub baselines: Vec<Baselines>,
    pub remembered: Remembered,
    steps: Steps,
}

/// One window's history for every key.
pub(super) struct Histories {
    pub step: StepId,
    pub note: usize,
    /// How long an entry counts.
    length: i64,
    pub by_key: HashMap<Key, History>,
    pub dirty: HashSet<Key>,
    /// The entries of all keys of an `OVER`.
    pub rows: usize,
    /// One entry for each key of an `OVER`, no later than when its history is empty.
    expiry: BinaryHeap<Reverse<(Time, Key)>>,
}

#[derive(Clone, Default)]
pub(super) struct History {
    /// Oldest first, with NULLs left out.
    pub entries: VecDeque<Entry>,
    /// How many of the newest entries are not stored yet. After a change among them, it is all.
    pub unsaved: usize,
    /// Made when an `OVER` of many entries is first read.
    running: Option<Box<Running>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub time: Time,
    pub value: Value<'static>,
    /// Under `WHILE`, the identity of its row.
    pub row: u64,
}

/// How a key's `OVER` windows stand.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub has_empty: bool,
    /// When a row next leaves one.
    pub changes_at: Option<Time>,
}

/// A version of a row of a `WHILE`, as the windows of its key hold it.
pub(super) struct Version<'v> {
    pub key: &'v Key,
    pub event: &'v Event,
    pub row: u64,
    /// By `OCCURS AT`.
    pub time: Option<Time>,
}

impl Windows {
    pub fn new(plan: &Plan) -> Windows {
        let all = plan.steps.iter().enumerate().flat_map(|(step, spec)| {
            let kept = spec.windows().filter_map(|(note, window)| match window {
                Window::Over(_, length) => Some((note, *length)),
                Window::Previous(..) | Window::Expected { .. } => None,
            });
            kept.map(move |(note, length)| Histories {
                step,
                note,
                length,
                by_key: HashMap::default(),
                dirty: HashSet::default(),
                rows: 0,
                expiry: BinaryHeap::new(),
            })
        });
        let steps =
            (0..plan.steps.len()).filter(|step| plan.steps[*step].windows().next().is_some());
        let (baselines, remembered) = (Baselines::of(plan), Remembered::new(plan));
        Windows { steps: steps.collect(), all: all.collect(), baselines, remembered }
    }

    /// The histories of one key alone, to try an event on.
    pub fn copy_of(&self, plan: &Plan, key: &Key) -> Windows {
        let mut copy =
            Windows { remembered: self.remembered.copy_of(plan, key), ..Windows::new(plan) };
        for (copied, histories) in copy.all.iter_mut().zip(&self.all) {
            copied
                .by_key
                .extend(histories.by_key.get(key).map(|history| (key.clone(), history.clone())));
            copied.count_rows();
        }
        for (copied, baselines) in copy.baselines.iter_mut().zip(&self.baselines) {
            copied
                .by_key
                .extend(baselines.by_key.get(key).map(|series| (key.clone(), series.clone())));
            copied.reindex();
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
        let is_wanted =
            is_wanted || self.baselines.iter().any(|it| it.step == id && it.follows_window);
        self.note_previous(plan, key, event, output);
        for (histories, window) in self.of_step(plan, id) {
            let value = output.input(plan, histories.note, window.input(), event);
            let entry = Entry { time: event.time, value, row: 0 };
            event.notes[histories.note] = histories.add(plan, window, key, entry, is_wanted);
        }
        self.learn(plan, key, event, output);
    }

    /// Has `UNUSUAL` judge a new row, whose other windows have been noted on it.
    pub fn learn(&mut self, plan: &Plan, key: &Key, event: &mut Event, output: &mut Output) {
        let step = event.step;
        for baselines in self.baselines.iter_mut().filter(|it| it.step == step) {
            baselines.take(plan, key, event, output);
        }
    }

    /// The same for a row that is judged again. Only a window's value is then a new one.
    pub fn learn_again(&mut self, plan: &Plan, key: &Key, event: &mut Event, output: &mut Output) {
        let step = event.step;
        for baselines in self.baselines.iter_mut().filter(|it| it.step == step) {
            match baselines.follows_window {
                true => baselines.take(plan, key, event, output),
                false => baselines.recall(key, event),
            }
        }
    }

    fn of_step<'w>(
        &'w mut self,
        plan: &'w Plan,
        step: StepId,
    ) -> impl Iterator<Item = (&'w mut Histories, &'w Window)> {
        self.all.iter_mut().filter(move |it| it.step == step).filter_map(move |histories| {
            let NoteKind::Window(window) = &plan.steps[step].notes[histories.note].how else {
                return None;
            };
            Some((histories, window))
        })
    }

    /// Notes the values of `PREV` on a key's latest row, which then joins their history.
    pub fn note_previous(
        &mut self,
        plan: &Plan,
        key: &Key,
        event: &mut Event,
        output: &mut Output,
    ) {
        let count = plan.steps[event.step].notes.len();
        event.notes.resize(count, Ok(Value::Null));
        self.remembered.note_previous(plan, key, event, output);
    }

    /// Has the `OVER` windows of a `WHILE` hold `new` in place of `old`. A row with no time of its
    /// own keeps its place, and comes back from outside a window only with another value.
    pub fn replace(
        &mut self,
        plan: &Plan,
        step: StepId,
        [old, new]: [Option<&Version<'_>>; 2],
        output: &mut Output,
    ) {
        for (histories, window) in self.of_step(plan, step) {
            let Window::Over(aggregate, length) = window else { continue };
            let new =
                new.map(|new| (new, output.input(plan, histories.note, window.input(), new.event)));
            let found = old.and_then(|old| Some((old, histories.find(old)?)));
            // Most updates are of other columns, and a change in its midst has a history stored anew.
            if let (Some((old, (_, entry))), Some((new, value))) = (found, &new)
                && (old.key, old.row, old.time) == (new.key, new.row, new.time)
                && (&entry.value, spelling(&entry.value)) == (value, spelling(value))
            {
                continue;
            }
            let place = found.map(|(old, (at, _))| (old.key, at));
            let had = place.and_then(|(key, at)| histories.remove(aggregate, key, at));
            let Some((new, value)) = new else { continue };
            // A restored history may still hold what has left the window.
            let had = had.filter(|time| *time > new.event.time - length);
            let now = new.event.time;
            let was = old.filter(|old| old.key == new.key);
            let time = match (new.time, was.and(had)) {
                (Some(time), _) | (None, Some(time)) => time.min(now),
                (None, None)
                    if was.is_some_and(|old| has_input(plan, window, old.event, &value)) =>
                {
                    continue;
                }
                (None, None) => now,
            };
            if !value.is_null() && time > now - length {
                histories.insert(aggregate, new.key, Entry { time, value, row: new.row });
            }
        }
    }

    /// Forgets the history of one key of a step, or of all.
    pub fn clear(&mut self, step: StepId, key: Option<&Key>) {
        self.remembered.clear(step, key);
        for histories in self.all.iter_mut().filter(|it| it.step == step) {
            match key {
                Some(key) => histories.forget(key),
                None => {
                    histories.dirty.extend(histories.by_key.drain().map(|(key, _)| key));
                    histories.rows = 0;
                }
            }
        }
    }

    /// Forgets all of a step, also what is usual, which otherwise outlasts its rows.
    pub fn start_afresh(&mut self, step: StepId) {
        self.clear(step, None);
        self.baselines.iter_mut().filter(|it| it.step == step).for_each(Baselines::clear);
    }

    /// Notes on an event what its key's `OVER` windows come to at its time.
    pub fn read(&mut self, plan: &Plan, key: &Key, event: &mut Event) -> Extent {
        let count = plan.steps[event.step].notes.len();
        event.notes.resize(count, Ok(Value::Null));
        for (histories, window) in self.of_step(plan, event.step) {
            if let Window::Over(aggregate, length) = window {
                let mut none = History::default();
                let history = histories.by_key.get_mut(key).unwrap_or(&mut none);
                histories.rows -= history.drop_until(aggregate, event.time - length);
                event.notes[histories.note] = history.fold(aggregate);
            }
        }
        self.extent(event.step, key)
    }

    /// As of the last [`read`](Self::read).
    pub fn extent(&self, step: StepId, key: &Key) -> Extent {
        let mut extent = Extent::default();
        for histories in self.all.iter().filter(|it| it.step == step) {
            let length = histories.length;
            let first = histories.by_key.get(key).and_then(|history| history.entries.front());
            extent.has_empty |= first.is_none();
            extent.changes_at = earliest([extent.changes_at, first.map(|it| it.time + length)]);
        }
        extent
    }

    /// Drops restored histories that are empty, and enters the rest for expiry.
    pub fn reindex(&mut self) {
        self.baselines.iter_mut().for_each(Baselines::reindex);
        self.all.iter_mut().for_each(Histories::count_rows);
        for Histories { by_key, expiry, length, .. } in &mut self.all {
            by_key.retain(|_, history| !history.entries.is_empty());
            by_key.shrink_to_fit();
            let end = |(key, history): (&Key, &History)| {
                Some(Reverse((history.entries.back()?.time + *length, key.clone())))
            };
            *expiry = by_key.iter().filter_map(end).collect();
        }
    }

    /// Forgets the keys whose whole history lies too far before `now`.
    pub fn expire(&mut self, now: Time) {
        self.baselines.iter_mut().for_each(|baselines| baselines.expire(now));
        for histories in &mut self.all {
            let length = histories.length;
            while histories.expiry.peek().is_some_and(|Reverse((time, _))| *time <= now) {
                let Some(Reverse((_, key))) = histories.expiry.pop() else { break };
                match histories.by_key.get(&key).and_then(|history| history.entries.back()) {
                    Some(last) if last.time + length > now => {
                        histories.expiry.push(Reverse((last.time + length, key)))
                    }
                    _ => histories.forget(&key),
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
            self.expiry.push(Reverse((now + self.length, key.clone())));
            History::default()
        })
    }

    fn count_rows(&mut self) {
        self.rows = self.by_key.values().map(|history| history.entries.len()).sum();
    }

    fn forget(&mut self, key: &Key) {
        let Some((key, history)) = self.by_key.remove_entry(key) else { return };
        self.rows -= history.entries.len();
        self.dirty.insert(key);
    }

    fn add(
        &mut self,
        plan: &Plan,
        window: &Window,
        key: &Key,
        mut entry: Entry,
        is_wanted: bool,
    ) -> Computed<'static> {
        let Window::Over(aggregate, length) = window else { return Ok(Value::Null) };
        self.dirty.insert(key.clone());
        let now = entry.time;
        let history = self.history(key, now);
        let before = history.entries.len();
        // Only the rows that a rule started with can lie ahead, as when older ones are then loaded.
        if plan.sorts_events() {
            let latest = now.saturating_add(plan.options.lateness);
            while history.entries.pop_back_if(|last| last.time > latest).is_some() {
                (history.unsaved, history.running) = (usize::MAX, None);
            }
            entry.time = history.entries.back().map_or(now, |last| last.time.max(now));
        }
        if !entry.value.is_null() {
            history.insert(aggregate, history.entries.len(), entry);
        }
        history.drop_until(aggregate, now - length);
        let value = if is_wanted { history.fold(aggregate) } else { Ok(Value::Null) };
        let after = history.entries.len();
        self.rows = self.rows + after - before;
        value
    }

    fn insert(&mut self, aggregate: &Aggregate, key: &Key, entry: Entry) {
        self.dirty.insert(key.clone());
        self.rows += 1;
        let history = self.history(key, entry.time);
        let at = history.entries.partition_point(|other| other.time <= entry.time);
        history.insert(aggregate, at, entry);
    }

    /// Gives the time that the row had here, if it was here.
    fn remove(&mut self, aggregate: &Aggregate, key: &Key, at: usize) -> Option<Time> {
        let history = self.by_key.get_mut(key)?;
        history.unsaved = usize::MAX;
        self.dirty.insert(key.clone());
        self.rows -= 1;
        history.remove(aggregate, at).map(|entry| entry.time)
    }

    /// Where a row stands in its key's history, if it is there.
    fn find(&self, version: &Version<'_>) -> Option<(usize, &Entry)> {
        let (entries, time) = (&self.by_key.get(version.key)?.entries, version.time);
        let first = time.map_or(0, |time| entries.partition_point(|it| it.time < time));
        let near = entries.range(first..).take_while(|it| time.is_none_or(|at| it.time == at));
        (first..).zip(near).find(|(_, entry)| entry.row == version.row)
    }
}

impl History {
    fn insert(&mut self, aggregate: &Aggregate, at: usize, entry: Entry) {
        let is_newest = at == self.entries.len();
        self.unsaved = if is_newest { self.unsaved.saturating_add(1) } else { usize::MAX };
        self.tell(aggregate, &entry.value, 1, is_newest);
        self.entries.insert(at, entry);
    }

    fn remove(&mut self, aggregate: &Aggregate, at: usize) -> Option<Entry> {
        self.entries.remove(at).inspect(|entry| self.tell(aggregate, &entry.value, -1, at == 0))
    }

    /// Has the running aggregate follow a value that joins or leaves, or else be worked out anew.
    fn tell(&mut self, aggregate: &Aggregate, value: &Value<'_>, sign: i64, is_in_order: bool) {
        self.running.take_if(|running| !is_in_order && running.needs_order());
        self.running.iter_mut().for_each(|running| running.change(aggregate, value, sign));
    }

    /// Gives how many entries have gone.
    fn drop_until(&mut self, aggregate: &Aggregate, time: Time) -> usize {
        let before = self.entries.len();
        while self.entries.front().is_some_and(|entry| entry.time <= time) {
            self.remove(aggregate, 0);
        }
        before - self.entries.len()
    }

    /// It depends on the entries alone, and not on how they came to be there.
    fn fold(&mut self, aggregate: &Aggregate) -> Computed<'static> {
        let values = || self.entries.iter().map(|entry| &entry.value);
        let rounds = matches!(aggregate.fold, Fold::Sum | Fold::Avg)
            && matches!(aggregate.input.kind, Type::Float4 | Type::Float8);
        if aggregate.fold == Fold::Count && !aggregate.distinct {
            return Ok(Value::Int(self.entries.len() as i64));
        }
        if self.entries.len() > if rounds { FLOATS_IN_ORDER } else { FEW } {
            let start = || Box::new(Running::of(aggregate, values()));
            return self.running.get_or_insert_with(start).value(aggregate);
        }
        let float = |value: &Value<'_>| if let Value::Float(it) = value { Some(*it) } else { None };
        let floats = values().filter_map(float);
        let quick = (rounds && !aggregate.distinct).then(|| fold_floats(aggregate, floats));
        quick.flatten().map_or_else(|| fold(aggregate, values().map(Value::borrow).collect()), Ok)
    }
}

fn has_input(plan: &Plan, window: &Window, event: &Event, value: &Value<'_>) -> bool {
    let input = Env::of(plan, event).eval(&window.input().expr);
    input.is_ok_and(|input| input.compare(value).is_some_and(Ordering::is_eq))
}
