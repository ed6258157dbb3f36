//! Writes a detector's state, or what has changed in it.

use std::sync::Arc;

use foldhash::HashMap;

use super::Saved;
use super::format::{self, Blob, Extra, Header, Record, Role};
use super::range::{Bucketed, KeyRange};
use crate::change::{Change, Rows};
use crate::detect::Detector;
use crate::detect::compute::Arrival;
use crate::detect::event::{Event, Notes, Trail};
use crate::detect::interval::{GroupId, Intervals};
use crate::detect::matcher::RunningMatcher;
use crate::detect::remembered::Remembered;
use crate::detect::timers::{Kept, Shared, TimerId, Timers};
use crate::detect::verdict::Match;
use crate::detect::window::{Histories, History};
use crate::plan::{NoteKind, Plan, StepId};
use crate::row::{Layout, Row, Type};
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;
use crate::zone::Zone;

/// A blob is closed at about this many bytes, so that a large state is written in slices.
const SLICE: usize = 4 << 20;

/// Writes the changes, or the checkpoint of a range. Either way all counts as saved afterwards, so
/// the changes have to be taken before a checkpoint that leaves keys out.
pub(super) fn save(detector: &mut Detector, checkpoint: Option<KeyRange>) -> Saved {
    let plan = Arc::clone(&detector.plan);
    let header = Header {
        shape: String::new(),
        clock: detector.clock,
        position: detector.position,
        seen: detector.reorder.as_ref().and_then(|reorder| reorder.seen),
        seeded: detector.timers.seeded.clone(),
        has_seeded_readings: detector.intervals.seeds.are_applied,
    };
    let extra = Extra {
        quiet_until: detector.intervals.quiet_until,
        results: detector.results.known.clone(),
        ..Extra::default()
    };
    let mut writer = Writer {
        plan: &plan,
        header,
        extra,
        checkpoint,
        slice: Slice::default(),
        saved: Vec::new(),
    };
    for (index, running) in detector.matchers.iter_mut().enumerate() {
        writer.matcher(index, running);
    }
    detector.windows.all.iter_mut().for_each(|histories| writer.histories(histories));
    detector.windows.baselines.iter_mut().for_each(|baselines| writer.baselines(baselines));
    for (key, since) in detector.throttled.since.take_changes(within(checkpoint, |key: &Key| key)) {
        writer.add(Record::Throttle { key, since: since.copied() });
    }
    writer.remembered(&mut detector.windows.remembered);
    writer.timers(&mut detector.timers);
    let by_number = within(checkpoint, |(_, number): &(Time, u64)| number);
    for ((time, arrival), event) in
        detector.reorder.iter_mut().flat_map(|reorder| reorder.waiting.take_changes(by_number))
    {
        let event = event.map(|event| writer.arrival(event));
        writer.add(Record::Waiting { time, arrival, event });
    }
    for (place, row) in detector.deferred.rows.take_changes(by_number) {
        let row = row.map(|row| {
            let matched = if let Rows::Match(rows) = &row.change.rows { &rows[..] } else { &[] };
            let matched = matched.iter().map(|(step, row)| (*step, writer.change(row))).collect();
            (writer.arrival(row), matched)
        });
        writer.add(Record::Deferred { place, row });
    }
    for (place, row) in
        detector.nearby.rows.take_changes(within(checkpoint, |(_, number, _)| number))
    {
        writer.add(Record::Nearby { place, row: row.cloned() });
    }
    writer.intervals(&mut detector.intervals);
    for ((table, key), row) in
        detector.results.rows.take_changes(within(checkpoint, |(_, key)| key))
    {
        writer.slice.bytes += row.map_or(0, weight);
        let row = row.map(|row| writer.row(row));
        writer.add(Record::Result { table, key, row });
    }
    for (turn, held) in detector.held.take_changes(by_number) {
        let event = held.map(|(step, found)| {
            let Match { began, end, is_maybe, .. } = *found;
            let (key, trail) = (found.key.clone(), writer.trail(&found.trail));
            format::Held { step: *step, key, trail, began, end, is_maybe }
        });
        writer.add(Record::Held { turn, event });
    }
    // Even an empty range has to say that it is, unless nothing at all stays stored.
    let is_needed = checkpoint.is_some_and(|range| range != KeyRange::ALL || !plan.is_stateless());
    let needs_blob = std::mem::take(&mut detector.clock_is_dirty) || is_needed;
    if !writer.slice.blob.records.is_empty() || (needs_blob && writer.saved.is_empty()) {
        writer.close();
    }
    writer.saved
}

/// For a checkpoint, the test of whether an entry is in its range.
fn within<K, B: Bucketed>(
    checkpoint: Option<KeyRange>,
    part: impl Fn(&K) -> &B + Copy,
) -> Option<impl Fn(&K) -> bool + Copy> {
    checkpoint.map(|range| move |entry: &K| range.has(part(entry)))
}

struct Writer<'p> {
    plan: &'p Plan,
    header: Header,
    extra: Extra,
    checkpoint: Option<KeyRange>,
    slice: Slice,
    saved: Saved,
}

#[derive(Default)]
struct Slice {
    /// Its changes are filled in when it is closed.
    blob: Blob<'static>,
    changes: Vec<Arc<Change>>,
    bytes: usize,
    /// The place in the blob of each change and event, by its address.
    places: HashMap<usize, usize>,
}

impl Writer<'_> {
    fn add(&mut self, record: Record) {
        self.slice.blob.records.push(record);
        self.slice.bytes += 64;
        if self.slice.bytes >= SLICE {
            self.close();
        }
    }

    fn close(&mut self) {
        let changes = std::mem::take(&mut self.slice.changes);
        let changes = changes.iter().map(|change| self.stored(change)).collect();
        let mut blob = Blob { changes, ..std::mem::take(&mut self.slice).blob };
        blob.header = Header { shape: self.plan.shape(), ..self.header.clone() };
        let (writers, basis) = (blob.extra.writers, self.plan.basis());
        blob.extra =
            Extra { writers, basis, retention: self.plan.retention(), ..self.extra.clone() };
        self.saved.push(blob.encode(Role::of_slice(self.checkpoint, self.saved.len())));
    }

    fn matcher(&mut self, matcher: usize, running: &mut RunningMatcher) {
        let all = self.checkpoint.is_some();
        for (key, id) in std::mem::take(&mut running.ended).into_iter().filter(|_| !all) {
            self.add(Record::Attempt { matcher, key, id, threads: Default::default() });
        }
        for key in std::mem::take(&mut running.removed).into_iter().filter(|_| !all) {
            self.add(Record::Partition { matcher, key, gates_and_counts: None });
        }
        let dirty = std::mem::take(&mut running.dirty);
        let slots = match self.checkpoint {
            None => dirty,
            // Free slots too, which may still be marked as changed.
            Some(KeyRange::ALL) => (0..running.partitions.len()).collect(),
            Some(range) => running.slots_where(|key| range.has(key)),
        };
        for slot in slots {
            let partition = &mut running.partitions[slot];
            let was_dirty = std::mem::take(&mut partition.is_dirty);
            let is_free = slot > 0 && partition.key.is_empty();
            if is_free || !(all || was_dirty) || self.plan.is_stateless() {
                continue;
            }
            let key = &partition.key;
            let gates_and_counts = Some((partition.open, partition.counts().to_vec()));
            self.add(Record::Partition { matcher, key: key.clone(), gates_and_counts });
            partition.is_stored = true;
            for attempt in partition.attempts.iter_mut().filter(|attempt| all || attempt.is_dirty) {
                (attempt.is_stored, attempt.is_dirty) = (true, false);
                let threads = attempt.threads.iter().map(|thread| format::Thread {
                    cells: thread.cells[..].into(),
                    trail: self.trail(&thread.trail),
                    spent: thread.spent,
                    is_maybe: thread.is_maybe,
                });
                let threads = threads.collect();
                self.add(Record::Attempt { matcher, key: key.clone(), id: attempt.id, threads });
            }
        }
    }

    fn remembered(&mut self, remembered: &mut Remembered) {
        self.extra.slots = remembered.names(self.plan);
        for (key, memo) in remembered.by_key.take_changes(within(self.checkpoint, |key: &Key| key))
        {
            self.slice.bytes += memo.map_or(0, |memo| memo.len());
            self.add(Record::Remembered { key, memo: memo.cloned() });
        }
    }

    fn timers(&mut self, timers: &mut Timers) {
        let by_key = within(self.checkpoint, |timer: &Shared| &timer.id.1);
        for (timer, is_there) in timers.all.take_changes(by_key) {
            let (TimerId(step, key), moment) = (timer.id.clone(), timer.moment);
            let record = match is_there.map(|()| &timer.row) {
                Some(&Kept::Shelved { number, kilobytes, layout }) => {
                    let layout = self.layout(&timers.layouts[layout as usize]);
                    Record::Shelved { step, key, moment, number, kilobytes, layout }
                }
                Some(Kept::Held(change) | Kept::Fired(change)) => {
                    let timer = Some((moment, self.change(change), timer.has_fired()));
                    Record::Timer { step, key, timer }
                }
                None => Record::Timer { step, key, timer: None },
            };
            self.add(record);
        }
    }

    fn intervals(&mut self, intervals: &mut Intervals) {
        let by_key = within(self.checkpoint, |(_, key): &GroupId| key);
        for (id, group) in intervals.groups.take_changes(by_key) {
            let group = group.and_then(|group| group.map(|event| Some(self.event(event))));
            self.add(Record::Group { id, group });
        }
        for (slot, interval) in intervals.queues.take_changes(by_key) {
            let interval = interval.as_ref().map(|interval| self.event(interval));
            self.add(Record::Queued { slot, interval });
        }
        for ((step, key), reading) in intervals.readings.by_key.take_changes(by_key) {
            let reading = reading.map(|it| (self.event(&it.event), it.row, it.wake));
            self.add(Record::Reading { step, key, reading });
        }
        for (id, life) in
            intervals.alerts.lives.take_changes(within(self.checkpoint, |(key, _)| key))
        {
            let life = life.and_then(|life| life.map(|row| Some(self.event(row))));
            self.add(Record::Alert { id, life });
        }
    }

    fn histories(&mut self, histories: &mut Histories) {
        let all = self.checkpoint.is_some();
        let note = &self.plan.steps[histories.step].notes[histories.note];
        let NoteKind::Window(window) = &note.how else { return };
        let dirty = std::mem::take(&mut histories.dirty);
        let keys = self.checkpoint.map_or(dirty, |range| {
            histories.by_key.keys().filter(|key| range.has(*key)).cloned().collect()
        });
        for key in keys {
            let mut none = History::default();
            let History { entries, unsaved, .. } =
                histories.by_key.get_mut(&key).unwrap_or(&mut none);
            let (keep, unsaved) = (entries.len(), std::mem::take(unsaved));
            let new = || entries.iter().skip(if all { 0 } else { keep.saturating_sub(unsaved) });
            let added =
                Vec::from_iter(new().map(|it| (it.time, text(&it.value, &window.input().kind))));
            let (step, id) = (histories.step, || note.id.clone());
            self.slice.bytes += 24 * added.len();
            self.add(Record::History { step, note: id(), key: key.clone(), added, keep });
            if new().any(|entry| entry.row != 0) {
                let rows = new().map(|entry| entry.row).collect();
                self.add(Record::HistoryRows { step, note: id(), key, rows });
            }
        }
    }

    fn baselines(&mut self, baselines: &mut crate::detect::baseline::Baselines) {
        let (step, all) = (baselines.step, self.checkpoint.is_some());
        let dirty = std::mem::take(&mut baselines.dirty);
        let keys = self.checkpoint.map_or(dirty, |range| {
            baselines.by_key.keys().filter(|key| range.has(*key)).cloned().collect()
        });
        for key in keys {
            let series = baselines.by_key.get_mut(&key).map(|series| {
                let needs_days = !std::mem::replace(&mut series.has_saved_days, true) || all;
                self.slice.bytes += if needs_days { 7000 } else { 400 };
                let days = needs_days.then(|| series.baseline.earlier.clone());
                Box::new((series.baseline.today.clone(), days, series.expected))
            });
            let note = self.plan.steps[step].notes[baselines.note].id.clone();
            self.add(Record::Baseline { step, note, key, series });
        }
    }

    fn arrival(&mut self, row: &Arrival) -> format::Arrival {
        let noted = |step| (step, notes(self.plan, step, &row.event(step, 0, 0).notes));
        let steps = row.steps.iter().map(noted).collect();
        (self.change(&row.change), steps)
    }

    fn trail(&mut self, trail: &Trail) -> format::Trail {
        let mut places: format::Trail = trail.iter().map(|event| self.event(event)).collect();
        places.reverse();
        self.slice.bytes += 2 * places.len();
        places
    }

    fn event(&mut self, event: &Arc<Event>) -> usize {
        let address = Arc::as_ptr(event).addr();
        if let Some(place) = self.slice.places.get(&address) {
            return *place;
        }
        let Event { step, position, time, .. } = **event;
        let (change, inner) =
            (event.change.as_ref().map(|change| self.change(change)), self.trail(&event.inner));
        let notes = notes(self.plan, step, &event.notes);
        self.slice.blob.events.push(format::Event {
            step,
            position,
            time,
            began: event.began(),
            change,
            inner,
            notes,
            uncertain: event.uncertain.as_deref().copied(),
        });
        *self.slice.places.entry(address).or_insert(self.slice.blob.events.len() - 1)
    }

    fn change(&mut self, change: &Arc<Change>) -> usize {
        let address = Arc::as_ptr(change).addr();
        if let Some(place) = self.slice.places.get(&address) {
            return *place;
        }
        let (Slice { blob, changes, bytes, places }, (_, sides)) =
            (&mut self.slice, rows_of(change));
        *bytes += sides.into_iter().flatten().map(weight).sum::<usize>();
        blob.extra.writers.extend(change.writer.clone().map(|writer| (changes.len(), writer)));
        changes.push(Arc::clone(change));
        *places.entry(address).or_insert(changes.len() - 1)
    }

    fn stored<'c>(&mut self, change: &'c Change) -> format::Change<'c> {
        let (statement, sides) = rows_of(change);
        let [old, new] = sides.map(|rows| rows.iter().map(|row| self.row(row)).collect());
        let (&Change { op, written, depth, .. }, stamp) = (change, change.stamp);
        format::Change { table: &change.table, op, written, stamp, depth, statement, old, new }
    }

    fn row<'r, Text: From<&'r str>>(&mut self, row: &'r Row) -> format::Row<Text> {
        (self.layout(row.layout()), row.fields().map(|field| field.map(Text::from)).collect())
    }

    fn layout(&mut self, layout: &Arc<Layout>) -> usize {
        let layouts = &mut self.slice.blob.layouts;
        *self.slice.places.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
            layouts.iter().position(|known| *known == **layout).unwrap_or_else(|| {
                layouts.push((**layout).clone());
                layouts.len() - 1
            })
        })
    }
}

/// For a statement its number of rows, and then the old rows and the new.
fn rows_of(change: &Change) -> (Option<u64>, [&[Row]; 2]) {
    match &change.rows {
        Rows::One { old, new } => (None, [old.as_slice(), new.as_slice()]),
        // Only its rows become events.
        Rows::Match(_) => (None, [&[], &[]]),
        Rows::Statement { count, old, new } => (Some(*count), [old, new]),
    }
}

fn weight(row: &Row) -> usize {
    row.size() + 64
}

fn notes(plan: &Plan, step: StepId, values: &Notes) -> format::Notes {
    let pairs = plan.steps[step].notes.iter().zip(values).map(|(note, value)| {
        (
            note.id.clone(),
            value.as_ref().map(|value| text(value, &note.kind)).map_err(|error| error.to_string()),
        )
    });
    pairs.collect()
}

fn text(value: &Value<'_>, kind: &Type) -> Option<String> {
    value.borrow().into_text(kind, Zone::UTC).map(Into::into)
}
