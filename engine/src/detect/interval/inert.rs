//! Most rows that a `WHILE` reads from its table are *inert*: they do not hold and never will, and
//! their keys have nothing to end. Such a row only counts, and outranks its key's earlier rows.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;

use super::history::{Latest, Rank, Ranked};
use crate::limits::TRACE_EVENTS;
use crate::plan::StepId;
use crate::value::key::Key;

/// What is left of one step's inert rows.
#[derive(Default)]
pub(super) struct Inert {
    /// How many were taken like any other row.
    traced: usize,
    /// The earliest and the latest, as they may set the rule's clock.
    ends: [Option<(Key, Ranked)>; 2],
    /// Up to `sorted`, each key once with its highest rank.
    keys: Vec<(Key, Rank)>,
    sorted: usize,
    /// How many are not among `keys`.
    unlisted: usize,
}

/// Has a row be its key's latest, unless that has a later one.
pub(super) fn offer(latest: &mut Latest, id: (StepId, Key), row: Ranked) {
    if latest.get(&id).is_none_or(|(known, _)| *known < row.0) {
        latest.insert(id, row);
    }
}

impl Inert {
    /// Whether to let go of one more. Enough are kept to fill a trace.
    pub fn takes_next(&mut self) -> bool {
        self.traced += 1;
        self.traced > TRACE_EVENTS + 1
    }

    /// A row that is not to be listed is only counted.
    pub fn add(&mut self, mut row: (Key, Ranked), is_listed: bool) {
        for (end, beyond) in self.ends.iter_mut().zip([Ordering::Less, Ordering::Greater]) {
            match end {
                Some(known) if row.1.0.cmp(&known.1.0) == beyond => std::mem::swap(known, &mut row),
                Some(_) => {}
                None => return *end = Some(row),
            }
        }
        let (key, (rank, _)) = row;
        match is_listed {
            true => self.keys.push((key.clone(), rank)),
            false => self.unlisted += 1,
        }
        if self.keys.len() > 2 * self.sorted + TRACE_EVENTS {
            self.sort();
        }
    }

    fn sort(&mut self) {
        self.keys.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        self.keys.dedup_by(|later, earlier| later.0 == earlier.0);
        self.sorted = self.keys.len();
    }

    /// Once the table has been read, leaves each key either here or among the `latest`.
    pub fn finish(&mut self, step: StepId, latest: &mut Latest) {
        for (key, row) in std::mem::take(&mut self.ends).into_iter().flatten() {
            offer(latest, (step, key), row);
        }
        self.sort();
        self.keys.retain(|(key, rank)| match latest.entry((step, key.clone())) {
            Entry::Occupied(known) if known.get().0 > *rank => false,
            Entry::Occupied(known) => {
                known.remove();
                true
            }
            Entry::Vacant(_) => true,
        });
    }

    /// How many keys have an inert row for their latest.
    pub fn count(&self) -> u64 {
        (self.keys.len() + self.unlisted) as u64
    }

    /// Whether one of those that were listed does.
    pub fn has(&self, key: &Key) -> bool {
        self.keys.binary_search_by(|(other, _)| other.cmp(key)).is_ok()
    }
}
