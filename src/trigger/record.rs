//! Each shard's record of its latest events. It is in the agent's memory, and holds only what has
//! been committed, so it outlasts a reload and never tells of a turn that was undone.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use watchword_engine::detect::trace::{Record, Trace};
use watchword_engine::limits::TRACE_EVENTS;
use watchword_engine::{Op, Time};

use super::error::Error;
use super::listing::Requests;
use super::page::Page;
use crate::source::{Cause, Omission};
use crate::store::clock;
use crate::task::lock;

/// Those of one agent, by shard.
#[derive(Clone)]
pub(super) struct Records {
    all: Arc<Mutex<HashMap<i32, Weak<Recorder>>>>,
    /// One count for all, as rules move between shards with what they have noted.
    pages: Arc<AtomicU64>,
    /// What they may hold together. With 0, none is kept.
    pub most_bytes: usize,
}

pub(super) struct Recorder {
    records: Records,
    began: Time,
    /// When a commit may last have been made without its knowledge.
    doubted_at: AtomicI64,
    record: tokio::sync::Mutex<Record>,
    bytes: AtomicUsize,
    /// The questions that only the shard itself can answer.
    pub requests: Requests,
}

impl Records {
    pub fn new(most_bytes: usize) -> Records {
        Records { all: Arc::default(), pages: Arc::default(), most_bytes }
    }

    /// The record for a new lease, which lasts for as long as it is held. An edit may end a lease
    /// that the agent then takes again, and the record goes on.
    pub fn start(&self, shard: i32) -> Arc<Recorder> {
        if let Some(recorder) = self.of(shard) {
            recorder.doubt();
            return recorder;
        }
        let recorder = Arc::new(Recorder {
            records: self.clone(),
            began: clock::now().timestamp_micros(),
            doubted_at: Time::MIN.into(),
            record: Default::default(),
            bytes: 0.into(),
            requests: Requests::default(),
        });
        let mut all = lock(&self.all);
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(shard, Arc::downgrade(&recorder));
        recorder
    }

    pub fn of(&self, shard: i32) -> Option<Arc<Recorder>> {
        lock(&self.all).get(&shard)?.upgrade()
    }

    /// What one may hold: all that the others leave, and at least an equal share.
    fn room_for(&self, own: usize) -> usize {
        let all = Vec::from_iter(lock(&self.all).values().filter_map(Weak::upgrade));
        let used = all.iter().map(|it| it.bytes.load(Relaxed)).sum::<usize>();
        self.most_bytes
            .saturating_sub(used.saturating_sub(own))
            .max(self.most_bytes / all.len().max(1))
    }
}

impl Recorder {
    fn doubt(&self) {
        self.doubted_at.store(clock::now().timestamp_micros(), Relaxed);
    }

    /// How much may be noted between two commits.
    pub fn room(&self) -> usize {
        self.records.most_bytes / 4
    }

    /// Notes a page's rows, once for all rules. Gives the page's number, if a record is kept.
    pub fn note(&self, page: &Page, noted: &mut Record) -> Option<u64> {
        let Records { most_bytes, pages, .. } = &self.records;
        let number = (*most_bytes > 0).then(|| pages.fetch_add(1, Relaxed))?;
        let once = page.narrowed(&[]);
        let Page { changes, marks, omissions, is_mixed, .. } = once.as_ref().unwrap_or(page);
        // One more than is kept says that some are not, and a backlog's others need not be touched.
        let from = if *is_mixed { 0 } else { changes.len().saturating_sub(TRACE_EVENTS + 1) };
        noted.add_rows(number, &changes[from..], &marks[from..]);
        noted.fit(self.room());
        for (mark, Omission { table, op, written, cause }) in omissions {
            let why = match cause {
                Cause::Filtered(0) => continue,
                Cause::Filtered(count) => Ok(*count),
                Cause::Lost(why) => Err(why.clone()),
            };
            noted.add_omission((Arc::clone(table), *op), (*mark, *written), why);
        }
        Some(number)
    }

    /// Adds what was noted once `write` has committed it. Whoever has seen that commit and then asks
    /// waits for the lock, and so finds it here.
    pub async fn add_after(
        &self,
        write: impl Future<Output = Result<(), Error>>,
        noted: Record,
    ) -> Result<(), Error> {
        let mut record = self.record.lock().await;
        // A commit that fails may have taken effect all the same.
        write.await.inspect_err(|_| self.doubt())?;
        record.append(noted);
        if record.bytes() > self.bytes.load(Relaxed) {
            record.fit(self.records.room_for(self.bytes.load(Relaxed)));
        }
        self.bytes.store(record.bytes(), Relaxed);
        Ok(())
    }

    pub async fn keep_only(&self, rules: &BTreeSet<i64>) {
        self.record.lock().await.retain(|rule| rules.contains(&rule));
    }

    /// Takes out the rules that leave the shard, which watch these tables.
    pub async fn split_off(&self, rules: &[i64], tables: &BTreeSet<String>) -> Record {
        let (mut record, doubted_at) = (self.record.lock().await, self.doubted_at.load(Relaxed));
        let since = [self.began.max(doubted_at), doubted_at];
        let part = record.split_off(rules, |table| tables.contains(table), since);
        self.bytes.store(record.bytes(), Relaxed);
        part
    }

    pub async fn absorb(&self, part: Record) {
        let mut record = self.record.lock().await;
        record.absorb(part);
        self.bytes.store(record.bytes(), Relaxed);
    }

    /// A rule's part of the record, and the time since which that is whole.
    pub async fn of_rule(
        &self,
        (rule, born_after): (i64, i64),
        sees: impl Fn(&str, Op) -> bool,
    ) -> (Trace, Time) {
        let record = self.record.lock().await;
        let trace = record.of_rule(rule, born_after, sees);
        let began = if trace.is_from_first() { Time::MIN } else { self.began };
        let since =
            began.max(self.doubted_at.load(Relaxed)).max(trace.lost_until().unwrap_or(began));
        (trace, since)
    }
}
