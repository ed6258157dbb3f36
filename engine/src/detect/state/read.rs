//! Rebuilds a detector from stored blobs, one at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::StateError::{self, Damaged};
use super::format::{self, Blob, Record, Role};
use super::ledger::Ledger;
use super::parts::{Known, Parts, Read};
use super::range::{Coverage, KeyRange};
use crate::change::Rows;
use crate::detect::Detector;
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
use crate::row::Type;
use crate::value::Value;
use crate::value::key::Key;
use crate::zone::Zone;

/// Takes a rule's blobs in the order in which they were stored, and keeps none of them.
pub struct Restorer {
    plan: Arc<Plan>,
    shape: String,
    retention: u32,
    reader: Option<Reader>,
    /// The keys that have a beginning among the blobs so far. In the end all must.
    begun: Coverage,
    /// The checkpoints that are still to come. All that is said of their keys before them is passed over.
    to_come: VecDeque<KeyRange>,
    ledger: Ledger,
}

impl Restorer {
    /// How many of its first bytes say what a blob replaces.
    pub const HEAD: usize = 4;

    /// `plan` may differ from the one that ran, as long as it has the same [shape](Plan::shape).
    pub fn new(plan: Arc<Plan>) -> Restorer {
        let (shape, retention, begun) = (plan.shape(), plan.retention(), Coverage::of([]));
        let (reader, to_come, ledger) = Default::default();
        Restorer { plan, shape, retention, reader, begun, to_come, ledger }
    }

    /// One that has been fed blobs which are all at hand.
    pub fn of(plan: Arc<Plan>, blobs: &[impl AsRef<[u8]>]) -> Result<Restorer, StateError> {
        let mut restorer = Restorer::new(plan);
        blobs.iter().for_each(|blob| restorer.announce(blob.as_ref()));
        blobs.iter().try_for_each(|blob| restorer.feed(blob.as_ref()))?;
        Ok(restorer)
    }

    /// Takes the next blob's first [`HEAD`](Self::HEAD) bytes. All are announced before any is fed.
    pub fn announce(&mut self, head: &[u8]) {
        if let Some(Role::Checkpoint(range)) = Role::of_head(head) {
            self.to_come.push_back(range);
        }
    }

    /// Takes the next blob.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), StateError> {
        let (role, mut blob) = Blob::decode(bytes)?;
        if blob.header.shape != self.shape {
            return Err(StateError::OtherShape);
        }
        match (role, &self.reader) {
            (Role::Continuation, None) => return Err(Damaged),
            (Role::Changes, None) => self.begun.add(KeyRange::ALL),
            (Role::Checkpoint(range), _) if self.to_come.pop_front() == Some(range) => {
                self.begun.add(range)
            }
            (Role::Checkpoint(_), _) => return Err(Damaged),
            (Role::Changes | Role::Continuation, Some(_)) => {}
        }
        if !self.to_come.is_empty() {
            let replaced = Coverage::of(self.to_come.iter().copied());
            blob.records.retain(|record| !replaced.has(record));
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
    known: Known,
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
        }
    }

    fn blob(&mut self, blob: Blob<'_>) -> Read<()> {
        let Blob { header, layouts, changes, events, records, extra } = blob;
        let slot = |name| self.names.iter().position(|known| known == name);
        self.slots = extra.slots.iter().map(slot).collect();
        let (plan, mut known) = (Arc::clone(&self.plan), std::mem::take(&mut self.known));
        let parts = Parts::new(&plan, (layouts, &changes, &events), &extra.writers, &mut known);
        records.into_iter().try_for_each(|record| self.record(record, &parts))?;
        drop(parts);
        self.known = known;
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

    fn record(&mut self, record: Record, parts: &Parts<'_, '_>) -> Read<()> {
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
                        trail: parts.trail(&stored.trail)?,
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
                    Ok(Reading { event: parts.event(place)?, row, wake })
                });
                self.detector.intervals.readings.by_key.restore((step, key), reading.transpose()?);
            }
            Record::Alert { id, life } => {
                let life = life.map(|life| life.map(|at| parts.event(*at).ok()).ok_or(Damaged));
                self.detector.intervals.alerts.lives.restore(id, life.transpose()?);
            }
            Record::Result { table, key, row: stored } => {
                let row = stored.map(|stored| parts.row(&stored));
                self.detector.results.rows.restore((table, key), row.transpose()?);
            }
            Record::Group { id, group } => {
                let tracks = self.plan.intervals.get(id.0).ok_or(Damaged)?.tracks.len();
                let group = group.map(|stored| {
                    let group = stored.map(|place| parts.event(*place).ok());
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
                let interval = interval.map(|place| parts.event(place));
                self.detector.intervals.queues.restore(slot, interval.transpose()?);
            }
            Record::Held { turn, event } => {
                let event = event.map(|format::Held { step, key, trail, began, end, is_maybe }| {
                    self.plan.steps.get(step).ok_or(Damaged)?;
                    Ok((step, Match { key, trail: parts.trail(&trail)?, began, end, is_maybe }))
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
                    Ok((moment, kept(parts.change(place)?)))
                });
                self.plan.steps.get(step).ok_or(Damaged)?;
                self.detector.timers.restore(TimerId(step, key), timer.transpose()?);
            }
            Record::Shelved { step, key, moment, number, kilobytes, layout } => {
                self.plan.steps.get(step).ok_or(Damaged)?;
                let timers = &mut self.detector.timers;
                let layout = timers.place_of(parts.layout(layout)?);
                let row = Kept::Shelved { number, kilobytes, layout };
                timers.restore(TimerId(step, key), Some((moment, row)));
            }
            Record::Waiting { time, arrival, event } => {
                let event = event.map(|stored| parts.arrival(stored));
                let reorder = self.detector.reorder.as_mut().ok_or(Damaged)?;
                reorder.waiting.restore((time, arrival), event.transpose()?);
            }
            Record::Deferred { place, row } => {
                let row = row.map(|(stored, matched)| {
                    let mut row = parts.arrival(stored)?;
                    let rows = matched.iter().map(|(step, at)| Ok((*step, parts.change(*at)?)));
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
