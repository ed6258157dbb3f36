//! Rebuilds a detector from stored blobs, one at a time.

use std::sync::Arc;

use foldhash::HashMap;

use super::StateError::{self, Damaged};
use super::format::{self, Blob, Record, Role};
use super::ledger::Ledger;
use super::range::{Coverage, KeyRange};
use crate::change::{Change, Circumstances, Provenance, Rows};
use crate::detect::Detector;
use crate::detect::compute::{self, Arrival};
use crate::detect::event::{Event, Notes, Trail};
use crate::detect::interval::Reading;
use crate::detect::matcher::RunningMatcher;
use crate::detect::matcher::attempt::Attempt;
use crate::detect::matcher::partition::Partition;
use crate::detect::matcher::thread::Thread;
use crate::detect::ticks::Ticks;
use crate::detect::timers::{Kept, TimerId};
use crate::detect::verdict::Match;
use crate::detect::window::{Entry, History};
use crate::plan::{NoteKind, Plan, StepId};
use crate::row::{Layout, Row, Type};
use crate::value::Value;
use crate::value::key::Key;
use crate::zone::Zone;

type Read<T> = Result<T, StateError>;

/// Takes a rule's blobs in the order in which they were stored, and keeps none of them.
pub struct Restorer {
    plan: Arc<Plan>,
    shape: String,
    retention: u32,
    reader: Option<Reader>,
    /// The keys that have a beginning among the blobs so far. The changes of the others come
    /// before their checkpoint, and are passed over.
    begun: Coverage,
    ledger: Ledger,
}

impl Restorer {
    /// `plan` may differ from the one that ran, as long as it has the same [shape](Plan::shape).
    pub fn new(plan: Arc<Plan>) -> Restorer {
        let (shape, retention, begun) = (plan.shape(), plan.retention(), Coverage::of([]));
        Restorer { plan, shape, retention, reader: None, begun, ledger: Ledger::default() }
    }

    /// Takes the next blob.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), StateError> {
        let (role, mut blob) = Blob::decode(bytes)?;
        if blob.header.shape != self.shape {
            return Err(StateError::OtherShape);
        }
        match (role, &mut self.reader) {
            (Role::Continuation, None) => return Err(Damaged),
            (Role::Changes, None) => self.begun.add(KeyRange::ALL),
            (Role::Checkpoint(range), Some(reader)) if self.begun.meets(range) => {
                reader.forget(range);
                self.begun.add(range);
            }
            (Role::Checkpoint(range), _) => self.begun.add(range),
            (Role::Changes, Some(_)) if self.begun.first_gap().is_some() => {
                blob.records.retain(|record| self.begun.has(record));
            }
            (Role::Changes | Role::Continuation, Some(_)) => {}
        }
        self.ledger.note(role, bytes.len());
        if blob.extra.retention != self.retention {
            self.ledger.note_outdated();
        }
        self.reader.get_or_insert_with(|| Reader::new(&self.plan, blob.header.clock)).blob(blob)
    }

    /// The detector with the account of its blobs, or `None` if there were none.
    pub fn finish(mut self) -> Result<Option<(Detector, Ledger)>, StateError> {
        let Some(reader) = self.reader else { return Ok(None) };
        if self.begun.first_gap().is_some() {
            return Err(Damaged);
        }
        let detector = reader.finish()?;
        self.ledger.note_entries(detector.entries());
        Ok(Some((detector, self.ledger)))
    }
}

/// Each key's partition in one matcher, the keyless one first. An attempt that has ended stays, with
/// no threads, until all is read.
struct Partitions {
    all: Vec<Partition>,
    places: HashMap<Key, usize>,
    /// The places of those that were removed.
    free: Vec<usize>,
}

impl Partitions {
    fn new() -> Partitions {
        let places = [(Key::default(), 0)].into_iter().collect();
        Partitions { all: vec![Partition::default()], places, free: Vec::new() }
    }

    fn get_or_add(&mut self, key: &Key) -> &mut Partition {
        let place = self.places.entry(key.clone()).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.all.push(Partition::default());
                self.all.len() - 1
            })
        });
        &mut self.all[*place]
    }

    fn get(&mut self, key: &Key) -> Option<&mut Partition> {
        self.all.get_mut(*self.places.get(key)?)
    }

    fn remove(&mut self, key: &Key) {
        self.get(key).map(std::mem::take);
        if !key.is_empty() {
            self.free.extend(self.places.remove(key));
        }
    }
}

struct Reader {
    plan: Arc<Plan>,
    basis: u32,
    detector: Detector,
    partitions: Vec<Partitions>,
    /// Events that several blobs hold are shared again, by step and position.
    known: HashMap<(StepId, u64), std::sync::Weak<Event>>,
    layouts: Vec<Arc<Layout>>,
    changes: Vec<Arc<Change>>,
    events: Vec<Arc<Event>>,
    /// The names of the plan's remembered slots, and which of them each of the blob's is.
    names: Vec<(StepId, Option<String>)>,
    slots: Vec<Option<usize>>,
    /// Whether a partition had counts that are now remembered apart.
    has_moved_counts: bool,
}

impl Reader {
    fn new(plan: &Arc<Plan>, clock: i64) -> Reader {
        let detector = Detector::new(Arc::clone(plan), clock);
        Reader {
            names: detector.windows.remembered.names(plan),
            slots: Vec::new(),
            has_moved_counts: false,
            plan: Arc::clone(plan),
            basis: plan.basis(),
            detector,
            partitions: plan.matchers.iter().map(|_| Partitions::new()).collect(),
            known: HashMap::default(),
            layouts: Vec::new(),
            changes: Vec::new(),
            events: Vec::new(),
        }
    }

    fn blob(&mut self, blob: Blob<'_>) -> Read<()> {
        let Blob { header, layouts, changes, events, records, mut extra } = blob;
        self.layouts = layouts.into_iter().map(Arc::new).collect();
        let mut provenance = Provenance::default();
        // Their fields are freed together, and leave no holes between the rows that stay.
        self.changes = changes
            .iter()
            .enumerate()
            .map(|(place, stored)| {
                let (stamp, writer) = (stored.stamp, extra.writers.remove(&place));
                provenance = provenance.with(Circumstances { delay: 0, stamp, writer });
                change(&self.plan, stored, provenance.clone(), &self.layouts).map(Arc::new)
            })
            .collect::<Read<_>>()?;
        let slot = |name| self.names.iter().position(|known| known == name);
        self.slots = extra.slots.iter().map(slot).collect();
        self.events.clear();
        for stored in events {
            let event = self.event(stored)?;
            self.events.push(event);
        }
        records.into_iter().try_for_each(|record| self.record(record))?;
        if header.seeded.iter().any(|(step, _)| *step >= self.plan.steps.len()) {
            return Err(Damaged);
        }
        let detector = &mut self.detector;
        (detector.clock, detector.position, detector.timers.seeded) =
            (header.clock, header.position, header.seeded);
        detector.intervals.seeds.are_applied =
            header.has_seeded_readings && extra.basis == self.basis;
        (detector.intervals.quiet_until, detector.results.known) =
            (extra.quiet_until, extra.results);
        detector.reorder.iter_mut().for_each(|reorder| reorder.seen = header.seen);
        Ok(())
    }

    /// Forgets what earlier blobs said of a range.
    fn forget(&mut self, range: KeyRange) {
        for partitions in &mut self.partitions {
            let keys =
                Vec::from_iter(partitions.places.keys().filter(|key| range.has(*key)).cloned());
            keys.iter().for_each(|key| partitions.remove(key));
        }
        let Detector { windows, throttled, timers, reorder, nearby, intervals, held, .. } =
            &mut self.detector;
        for histories in &mut windows.all {
            histories.by_key.retain(|key, _| !range.has(key));
        }
        for baselines in &mut windows.baselines {
            baselines.by_key.retain(|key, _| !range.has(key));
        }
        windows.remembered.by_key.forget(|key| range.has(key));
        throttled.since.forget(|key| range.has(key));
        timers.all.forget(|timer| range.has(&timer.id.1));
        intervals.groups.forget(|(_, key)| range.has(key));
        intervals.queues.forget(|(_, key)| range.has(key));
        intervals.readings.by_key.forget(|(_, key)| range.has(key));
        intervals.alerts.lives.forget(|(key, _)| range.has(key));
        if let Some(reorder) = reorder {
            reorder.waiting.forget(|(_, number)| range.has(number));
        }
        nearby.rows.forget(|(_, number, _)| range.has(number));
        held.forget(|(_, number)| range.has(number));
        self.detector.results.rows.forget(|(_, key)| range.has(key));
        self.detector.deferred.rows.forget(|(_, number)| range.has(number));
    }

    fn event(&mut self, stored: format::Event) -> Read<Arc<Event>> {
        let format::Event { step, position, time, began, change, inner, notes, uncertain } = stored;
        if let Some(event) = self.known.get(&(step, position)).and_then(std::sync::Weak::upgrade) {
            return Ok(event);
        }
        let change = change.map(|place| self.change(place)).transpose()?;
        let (inner, notes) = (self.trail(&inner)?, self.notes(step, &notes)?);
        let mut event = Event::new(step, position, time, change, notes);
        if began != event.began() || inner.iter().next().is_some() || uncertain.is_some() {
            (event.start, event.inner) = (Some(began), inner);
            event.uncertain = uncertain.map(Box::new);
        }
        let event = Arc::new(event);
        self.known.insert((step, position), Arc::downgrade(&event));
        Ok(event)
    }

    fn change(&self, place: usize) -> Read<Arc<Change>> {
        self.changes.get(place).cloned().ok_or(Damaged)
    }

    fn arrival(&self, (place, steps): format::Arrival) -> Read<Arrival> {
        let notes = steps.iter().map(|(step, notes)| Ok((*step, self.notes(*step, notes)?)));
        let notes = notes.collect::<Read<_>>()?;
        let steps = steps.iter().map(|(step, _)| *step).collect();
        Ok(Arrival { change: self.change(place)?, steps, notes })
    }

    fn trail(&self, places: &[usize]) -> Read<Trail> {
        let add = |trail: Trail, place: &usize| {
            Ok(trail.with(self.events.get(*place).cloned().ok_or(Damaged)?))
        };
        places.iter().try_fold(Trail::default(), add)
    }

    /// Notes go by their ids, as an edit may have added, removed or moved some.
    fn notes(&self, step: StepId, stored: &format::Notes) -> Read<Notes> {
        let notes = self.plan.steps.get(step).ok_or(Damaged)?.notes.iter().map(|note| match stored
            .iter()
            .find(|(id, _)| *id == note.id)
        {
            Some((_, Ok(text))) => compute::read(note, text.as_deref()),
            Some((_, Err(error))) => Err(error.clone().into()),
            None => Err("this event was read before the rule asked for that value".into()),
        });
        Ok(notes.collect())
    }

    fn record(&mut self, record: Record) -> Read<()> {
        match record {
            Record::Partition { matcher, key, gates_and_counts } => {
                let partitions = self.partitions.get_mut(matcher).ok_or(Damaged)?;
                match gates_and_counts {
                    Some((open, mut counts)) => {
                        let (remembered, all) =
                            (&mut self.detector.windows.remembered, counts.len());
                        counts.retain(|count| !remembered.restore_count(&key, *count));
                        self.has_moved_counts |= counts.len() < all;
                        let partition = partitions.get_or_add(&key);
                        (partition.key, partition.open, partition.is_stored) = (key, open, true);
                        partition.set_counts(&counts);
                    }
                    None => partitions.remove(&key),
                }
            }
            Record::Attempt { matcher, key, id, threads } => {
                let cells = self.plan.matchers.get(matcher).ok_or(Damaged)?.cells;
                let threads = threads.into_iter().map(|stored| match stored.cells.len() == cells {
                    true => Ok(Thread {
                        trail: self.trail(&stored.trail)?,
                        cells: stored.cells.into_iter().collect(),
                        spent: stored.spent,
                        is_maybe: stored.is_maybe,
                    }),
                    false => Err(Damaged),
                });
                let attempt = Attempt {
                    threads: threads.collect::<Read<_>>()?,
                    is_stored: true,
                    is_dirty: false,
                    ..Attempt::new(id)
                };
                self.partitions[matcher].get(&key).ok_or(Damaged)?.attempts.put(attempt);
            }
            Record::Remembered { key, memo } => {
                let remembered = &mut self.detector.windows.remembered;
                remembered.restore(key, memo.as_deref(), &self.slots).ok_or(Damaged)?;
            }
            Record::History { step, note, key, added, keep } => {
                let is_it =
                    |(of, id): &(_, Option<String>)| *of == step && id.as_ref() == Some(&note);
                if let Some(slot) = self.names.iter().position(is_it) {
                    self.detector.windows.remembered.restore_values((slot, &key), &added, keep);
                }
                if let Some((History { entries, .. }, kind)) = self.history_of(step, &note, &key) {
                    entries.extend(added.iter().map(|(time, text)| {
                        let value =
                            text.as_deref().and_then(|it| Value::parse(kind, it, Zone::UTC));
                        Entry {
                            time: *time,
                            value: value.map_or(Value::Null, Value::into_owned),
                            row: 0,
                        }
                    }));
                    entries.drain(..entries.len().saturating_sub(keep));
                }
            }
            Record::HistoryRows { step, note, key, rows } => {
                if let Some((history, _)) = self.history_of(step, &note, &key) {
                    let pairs = history.entries.iter_mut().rev().zip(rows.into_iter().rev());
                    pairs.for_each(|(entry, row)| entry.row = row);
                }
            }
            Record::Baseline { step, note, key, series } => {
                let notes = &self.plan.steps.get(step).ok_or(Damaged)?.notes;
                let mut all = self.detector.windows.baselines.iter_mut();
                // One that an edit took out is left behind.
                match (all.find(|it| it.step == step && notes[it.note].id == note), series) {
                    (Some(baselines), Some(stored)) => {
                        let (kept, (today, days, expected)) =
                            (baselines.by_key.entry(key).or_default(), *stored);
                        days.into_iter().for_each(|days| kept.baseline.earlier = days);
                        (kept.baseline.today, kept.expected, kept.has_saved_days) =
                            (today, expected, true);
                    }
                    (Some(baselines), None) => drop(baselines.by_key.remove(&key)),
                    (None, _) => {}
                }
            }
            Record::Reading { step, key, reading } => {
                let reading = reading.map(|(place, row, wake)| {
                    Ok(Reading {
                        event: self.events.get(place).cloned().ok_or(Damaged)?,
                        row,
                        wake,
                    })
                });
                self.detector.intervals.readings.by_key.restore((step, key), reading.transpose()?);
            }
            Record::Alert { id, life } => {
                let life =
                    life.map(|life| life.map(|at| self.events.get(*at).cloned()).ok_or(Damaged));
                self.detector.intervals.alerts.lives.restore(id, life.transpose()?);
            }
            Record::Result { table, key, row: stored } => {
                let row = stored.map(|stored| row(&stored, &self.layouts));
                self.detector.results.rows.restore((table, key), row.transpose()?);
            }
            Record::Group { id, group } => {
                let tracks = self.plan.intervals.get(id.0).ok_or(Damaged)?.tracks.len();
                let group = group.map(|stored| {
                    let group = stored.map(|place| self.events.get(*place).cloned());
                    group.filter(|group| group.lines.len() == tracks).ok_or(Damaged)
                });
                self.detector.intervals.groups.restore(id, group.transpose()?);
            }
            Record::Queued { slot, interval } => {
                self.plan
                    .intervals
                    .get(slot.0.0)
                    .and_then(|event| event.tracks.get(slot.1))
                    .ok_or(Damaged)?;
                let interval = interval.map(|place| self.events.get(place).cloned().ok_or(Damaged));
                self.detector.intervals.queues.restore(slot, interval.transpose()?);
            }
            Record::Held { turn, event } => {
                let event = event.map(|format::Held { step, key, trail, began, end, is_maybe }| {
                    self.plan.steps.get(step).ok_or(Damaged)?;
                    Ok((step, Match { key, trail: self.trail(&trail)?, began, end, is_maybe }))
                });
                self.detector.held.restore(turn, event.transpose()?);
            }
            Record::Nearby { place, row } => {
                self.plan.steps.get(place.2).ok_or(Damaged)?;
                self.detector.nearby.rows.restore(place, row);
            }
            Record::Throttle { key, since } => {
                self.detector
                    .throttled
                    .since
                    .restore(key, since.filter(|_| self.plan.options.throttle.is_some()));
            }
            Record::Timer { step, key, timer } => {
                let timer = timer.map(|(moment, place, has_fired)| {
                    let kept = if has_fired { Kept::Fired } else { Kept::Held };
                    Ok((moment, kept(self.change(place)?)))
                });
                self.plan.steps.get(step).ok_or(Damaged)?;
                self.detector.timers.restore(TimerId(step, key), timer.transpose()?);
            }
            Record::Shelved { step, key, moment, number, kilobytes, layout } => {
                self.plan.steps.get(step).ok_or(Damaged)?;
                let timers = &mut self.detector.timers;
                let layout = timers.place_of(self.layouts.get(layout).ok_or(Damaged)?);
                let row = Kept::Shelved { number, kilobytes, layout };
                timers.restore(TimerId(step, key), Some((moment, row)));
            }
            Record::Waiting { time, arrival, event } => {
                let event = event.map(|stored| self.arrival(stored));
                let reorder = self.detector.reorder.as_mut().ok_or(Damaged)?;
                reorder.waiting.restore((time, arrival), event.transpose()?);
            }
            Record::Deferred { place, row } => {
                let row = row.map(|(stored, matched)| {
                    let mut row = self.arrival(stored)?;
                    let rows = matched.iter().map(|(step, at)| Ok((*step, self.change(*at)?)));
                    if !matched.is_empty() {
                        Arc::make_mut(&mut row.change).rows =
                            Rows::Match(rows.collect::<Read<_>>()?);
                    }
                    Ok(row)
                });
                self.detector.deferred.rows.restore(place, row.transpose()?);
            }
        }
        Ok(())
    }

    /// With the type of its values. The history of a window that an edit took out is left behind.
    fn history_of(&mut self, step: StepId, id: &str, key: &Key) -> Option<(&mut History, &Type)> {
        let notes = &self.plan.steps.get(step)?.notes;
        let mut all = self.detector.windows.all.iter_mut();
        let histories = all.find(|it| it.step == step && notes[it.note].id == id)?;
        let NoteKind::Window(window) = &notes[histories.note].how else { return None };
        Some((histories.by_key.entry(key.clone()).or_default(), &window.input().kind))
    }

    fn finish(self) -> Read<Detector> {
        let Reader { plan, mut detector, partitions, known, has_moved_counts, .. } = self;
        drop(known);
        for (index, Partitions { mut all, places, .. }) in partitions.into_iter().enumerate() {
            drop(places);
            for partition in &mut all {
                partition.attempts.remove_ended(None);
                partition.attempts.shrink_to_fit();
            }
            detector.matchers[index] = RunningMatcher::of(&plan.matchers[index], all);
            if has_moved_counts {
                detector.matchers[index].release_all();
            }
        }
        detector.ticks = Ticks::new(&plan, detector.clock);
        detector.timers.reindex(&plan);
        detector.reorder.iter_mut().for_each(|reorder| reorder.reindex(&plan));
        detector.deferred.reindex();
        detector.throttled.reindex();
        detector.windows.reindex();
        detector.nearby.reindex();
        detector.intervals.reindex(&plan);
        detector.clock_is_dirty = false;
        detector.needs_calendar = detector.position == 0 && !plan.intervals.is_empty();
        Ok(detector)
    }
}

fn change(
    plan: &Plan,
    stored: &format::Change<'_>,
    provenance: Provenance,
    layouts: &[Arc<Layout>],
) -> Read<Change> {
    let format::Change { table, op, written, depth, statement, ref old, ref new, .. } = *stored;
    let [mut old, mut new] = [old, new].map(|rows| rows.iter().map(|it| row(it, layouts)));
    let rows = match statement {
        Some(count) => Rows::Statement {
            count,
            old: old.collect::<Read<_>>()?,
            new: new.collect::<Read<_>>()?,
        },
        None => Rows::One { old: old.next().transpose()?, new: new.next().transpose()? },
    };
    let shared = plan.tables.iter().find(|watched| *watched.name == *table);
    let table = shared.map_or_else(|| table.into(), |watched| watched.name.clone());
    Ok(Change { table, op, written, depth, provenance, rows })
}

fn row((layout, fields): &format::Row<impl AsRef<str>>, layouts: &[Arc<Layout>]) -> Read<Row> {
    let layout = layouts.get(*layout).cloned().ok_or(Damaged)?;
    Row::from_fields(layout, fields.iter().map(Option::as_ref)).map_err(|_| Damaged)
}
