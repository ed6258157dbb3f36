//! Rebuilds a detector from stored blobs.

use std::sync::Arc;

use chrono_tz::Tz;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::StateError::{self, Damaged};
use super::format::{self, Blob, Record};
use crate::change::{Change, Rows};
use crate::detect::Detector;
use crate::detect::compute::{self, Arrival};
use crate::detect::due::Timer;
use crate::detect::event::{Event, Notes, Trail};
use crate::detect::matcher::RunningMatcher;
use crate::detect::matcher::partition::{Attempt, Partition};
use crate::detect::matcher::thread::Thread;
use crate::detect::ticks::Ticks;
use crate::detect::verdict::Match;
use crate::plan::{NoteKind, Plan, StepId};
use crate::row::{Layout, Row};
use crate::value::Value;
use crate::value::key::Key;

type Read<T> = Result<T, StateError>;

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

pub(super) fn restore<B: AsRef<[u8]>>(
    plan: Arc<Plan>,
    blobs: impl IntoIterator<Item = B>,
) -> Read<Option<Detector>> {
    let shape = plan.shape();
    let mut reader: Option<Reader> = None;
    for bytes in blobs {
        let blob = Blob::decode(bytes.as_ref())?;
        if blob.header.shape != shape {
            return Err(StateError::OtherShape);
        }
        reader.get_or_insert_with(|| Reader::new(&plan, blob.header.clock)).blob(blob)?;
    }
    reader.map(Reader::finish).transpose()
}

struct Reader {
    plan: Arc<Plan>,
    detector: Detector,
    partitions: Vec<Partitions>,
    /// Events that several blobs hold are shared again, by step and position.
    known: HashMap<(StepId, u64), std::sync::Weak<Event>>,
    changes: Vec<Arc<Change>>,
    events: Vec<Arc<Event>>,
}

impl Reader {
    fn new(plan: &Arc<Plan>, clock: i64) -> Reader {
        Reader {
            plan: Arc::clone(plan),
            detector: Detector::new(Arc::clone(plan), clock),
            partitions: plan.matchers.iter().map(|_| Partitions::new()).collect(),
            known: HashMap::default(),
            changes: Vec::new(),
            events: Vec::new(),
        }
    }

    fn blob(&mut self, blob: Blob) -> Read<()> {
        let Blob { header, layouts, changes, events, records } = blob;
        let layouts: Vec<_> = layouts.into_iter().map(Arc::new).collect();
        self.changes = changes
            .into_iter()
            .map(|stored| change(&self.plan, stored, &layouts))
            .collect::<Read<_>>()?;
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
        detector.intervals.seeds.are_applied = header.has_seeded_readings;
        detector.reorder.iter_mut().for_each(|reorder| reorder.seen = header.seen);
        Ok(())
    }

    fn event(&mut self, stored: format::Event) -> Read<Arc<Event>> {
        let format::Event { step, position, time, began, change, inner, notes, uncertain } = stored;
        if let Some(event) = self.known.get(&(step, position)).and_then(std::sync::Weak::upgrade) {
            return Ok(event);
        }
        let change = change.map(|place| self.change(place)).transpose()?;
        let (inner, notes) = (self.trail(&inner)?, self.notes(step, &notes)?);
        let uncertain = uncertain.map(Box::new);
        let event =
            Arc::new(Event { step, position, time, began, change, inner, notes, uncertain });
        self.known.insert((step, position), Arc::downgrade(&event));
        Ok(event)
    }

    fn change(&self, place: usize) -> Read<Arc<Change>> {
        self.changes.get(place).cloned().ok_or(Damaged)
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
                    Some((open, counts)) => {
                        let partition = partitions.get_or_add(&key);
                        (partition.key, partition.open, partition.counts, partition.is_stored) =
                            (key, open, counts, true);
                    }
                    None => partitions.remove(&key),
                }
            }
            Record::Attempt { matcher, key, id, threads } => {
                let cells = self.plan.matchers.get(matcher).ok_or(Damaged)?.cells;
                let threads = threads.into_iter().map(|stored| match stored.cells.len() == cells {
                    true => Ok(Thread {
                        trail: self.trail(&stored.trail)?,
                        cells: SmallVec::from_slice(&stored.cells),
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
                let partition = self.partitions[matcher].get(&key).ok_or(Damaged)?;
                match partition.attempts.binary_search_by_key(&id, |attempt| attempt.id) {
                    Ok(at) => partition.attempts[at] = attempt,
                    Err(at) => partition.insert(at, attempt),
                }
            }
            Record::History { step, note, key, added, keep } => {
                self.history(step, &note, &key, added, keep)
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
                    Ok(Timer { moment, change: self.change(place)?, has_fired })
                });
                self.plan.steps.get(step).ok_or(Damaged)?;
                self.detector.timers.rows.restore((step, key), timer.transpose()?);
            }
            Record::Waiting { time, arrival, event } => {
                let event = event.map(|(place, steps)| {
                    let notes =
                        steps.iter().map(|(step, notes)| Ok((*step, self.notes(*step, notes)?)));
                    let notes = notes.collect::<Read<_>>()?;
                    Ok(Arrival {
                        change: self.change(place)?,
                        steps: steps.iter().map(|(step, _)| *step).collect(),
                        notes,
                    })
                });
                let reorder = self.detector.reorder.as_mut().ok_or(Damaged)?;
                reorder.waiting.restore((time, arrival), event.transpose()?);
            }
        }
        Ok(())
    }

    /// The history of a window that an edit took out is left behind.
    fn history(
        &mut self,
        step: StepId,
        id: &str,
        key: &Key,
        added: Vec<(i64, Option<String>)>,
        keep: usize,
    ) {
        for histories in
            self.detector.windows.all.iter_mut().filter(|histories| histories.step == step)
        {
            let note = &self.plan.steps[step].notes[histories.note];
            let (NoteKind::Window(window), true) = (&note.how, note.id == id) else { continue };
            let entries = &mut histories.by_key.entry(key.clone()).or_default().entries;
            entries.extend(added.iter().map(|(time, text)| {
                let value = text
                    .as_deref()
                    .and_then(|text| Value::parse(&window.input().kind, text, Tz::UTC));
                (*time, value.map_or(Value::Null, Value::into_owned))
            }));
            entries.drain(..entries.len().saturating_sub(keep));
        }
    }

    fn finish(self) -> Read<Detector> {
        let Reader { plan, mut detector, partitions, known, .. } = self;
        drop(known);
        for (index, Partitions { mut all, places, .. }) in partitions.into_iter().enumerate() {
            drop(places);
            for partition in &mut all {
                partition.attempts.retain(|attempt| !attempt.threads.is_empty());
                partition.attempts.shrink_to_fit();
            }
            detector.matchers[index] = RunningMatcher::of(&plan.matchers[index], all);
        }
        detector.ticks = Ticks::new(&plan, detector.clock);
        detector.timers.reindex(&plan);
        detector.throttled.reindex();
        detector.windows.reindex();
        detector.nearby.reindex();
        detector.intervals.reindex(&plan);
        (detector.clock_is_dirty, detector.needs_calendar) = (false, false);
        Ok(detector)
    }
}

fn change(plan: &Plan, stored: format::Change, layouts: &[Arc<Layout>]) -> Read<Arc<Change>> {
    let format::Change { table, op, written, stamp, depth, statement, old, new } = stored;
    let row = |(layout, fields): format::Row| {
        Row::from_fields(layouts.get(layout).cloned().ok_or(Damaged)?, fields).map_err(|_| Damaged)
    };
    let [old, new] = [old, new].map(|rows| rows.into_iter().map(row).collect::<Read<Vec<_>>>());
    let rows = match statement {
        Some(count) => Rows::Statement { count, old: old?, new: new? },
        None => Rows::One { old: old?.pop(), new: new?.pop() },
    };
    let shared = plan.tables.iter().find(|watched| *watched.name == table);
    let table = shared.map_or_else(|| table.into(), |watched| watched.name.clone());
    Ok(Arc::new(Change { table, op, written, stamp, depth, rows }))
}
