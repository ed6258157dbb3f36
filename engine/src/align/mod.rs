//! Streams without clocks: messages are put in FIFO and causal order, and cut into time slots.
//!
//! An [`Aligner`] knows messages only by their ids. Its caller keeps their contents.

mod slots;
mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

pub use slots::Slot;
pub use tables::{LONGEST_NAME, Listing, OCCURRED_AT};

use self::slots::Slots;
use crate::Time;

/// How many of a source's gaps are remembered, to tell a late message from a repeated one.
const GAPS_KEPT: usize = 16;

/// Which message. Each source counts from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    /// The device that made it.
    pub source: String,
    /// Its place among that device's messages.
    pub seq: i64,
}

/// What a message means for its source's activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Activity starts, and so does a slot.
    Begin,
    /// Activity goes on.
    Data,
    /// Activity stops, and so does the slot.
    End,
    /// A single event, which has a slot to itself.
    Discrete,
}

/// What became of a message that was offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// It was delivered, or it waits.
    Accepted,
    /// It was accepted before.
    Repeated,
    /// Its place was given up as a gap, so it cannot be delivered in order.
    Late,
}

/// What an aligner hands out, in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// A message whose turn has come.
    Delivered(Delivered),
    /// A slot that takes no more messages.
    Closed(Slot),
    /// Messages of one source that were waited for in vain.
    Gap {
        /// The first of them.
        from: Id,
        /// The sequence number of the last.
        to: i64,
    },
}

/// A message in its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    /// Which one.
    pub id: Id,
    /// The number of its slot.
    pub slot: i64,
    /// For a source's first message in a slot, the last message of each source in the slot before.
    pub follows: Vec<Id>,
    /// What its history names but was not delivered before it.
    pub unmet: Vec<Id>,
}

impl Delivered {
    /// The history that it is relayed with, given the one that it came with.
    ///
    /// A relayed message keeps its kind. So one that only opens a slot is told from a real `begin`
    /// by having a history and the kind `data`.
    pub fn history(&self, sent_with: &[Id]) -> Vec<Id> {
        let met = sent_with.iter().filter(|id| !self.unmet.contains(id));
        let mut all: Vec<Id> = met.chain(&self.follows).cloned().collect();
        all.sort_by(|a, b| (&a.source, b.seq).cmp(&(&b.source, a.seq)));
        all.dedup_by(|a, b| a.source == b.source);
        all
    }
}

/// One stream's order. Its serialised form is stored, so fields may be added but not renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Aligner {
    /// For each source, the last sequence number that was delivered or given up.
    reached: BTreeMap<String, i64>,
    /// Has no empty entries.
    waiting: BTreeMap<String, BTreeMap<i64, Waiting>>,
    gaps: BTreeMap<String, VecDeque<(i64, i64)>>,
    /// When each source last sent something.
    heard: BTreeMap<String, Time>,
    arrivals: u64,
    slots: Slots,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Waiting {
    kind: Kind,
    awaits: Vec<Id>,
    /// The part of its history that it no longer waits for.
    unmet: Vec<Id>,
    arrival: u64,
    since: Time,
}

impl Aligner {
    /// Takes a message, and delivers all that can now be delivered.
    pub fn offer(
        &mut self,
        id: &Id,
        kind: Kind,
        history: &[Id],
        now: Time,
        out: &mut Vec<Output>,
    ) -> Receipt {
        self.heard.insert(id.source.clone(), now);
        if id.seq <= *self.reached.entry(id.source.clone()).or_default() {
            let mut gaps = self.gaps.get(&id.source).into_iter().flatten();
            let is_late = gaps.any(|(from, to)| (from..=to).contains(&&id.seq));
            return if is_late { Receipt::Late } else { Receipt::Repeated };
        }
        let queue = self.waiting.entry(id.source.clone()).or_default();
        if queue.contains_key(&id.seq) {
            return Receipt::Repeated;
        }
        self.arrivals += 1;
        let awaits = history.iter().filter(|id| !has(&self.reached, id)).cloned().collect();
        let waiting =
            Waiting { kind, awaits, unmet: Vec::new(), arrival: self.arrivals, since: now };
        queue.insert(id.seq, waiting);
        self.deliver(out);
        Receipt::Accepted
    }

    /// Delivers every message that has waited since `cutoff` or longer, passing what it lacks.
    pub fn give_up(&mut self, cutoff: Time, out: &mut Vec<Output>) {
        let mut overdue: Vec<_> = (self.all_waiting())
            .filter(|(_, _, waiting)| waiting.since <= cutoff)
            .map(|(source, seq, waiting)| (waiting.arrival, Id { source: source.into(), seq }))
            .collect();
        overdue.sort();
        for (_, id) in overdue {
            while !has(&self.reached, &id) {
                self.remove_obstacle(&id.source, out);
                self.deliver(out);
            }
        }
    }

    /// Forgets the sources that have been silent since `cutoff`. One that comes back has a gap.
    pub fn forget(&mut self, cutoff: Time) {
        let is_idle =
            |source: &String, at: &mut Time| *at <= cutoff && !self.waiting.contains_key(source);
        for (source, _) in self.heard.extract_if(.., is_idle) {
            self.reached.remove(&source);
            self.gaps.remove(&source);
        }
    }

    /// When the message that has waited longest arrived.
    pub fn waiting_since(&self) -> Option<Time> {
        self.all_waiting().map(|(_, _, waiting)| waiting.since).min()
    }

    /// How many messages wait.
    pub fn waiting(&self) -> usize {
        self.waiting.values().map(BTreeMap::len).sum()
    }

    /// The room that waiting takes: each message counts once for each id that it awaits, and at least once.
    pub fn backlog(&self) -> usize {
        self.all_waiting().map(|(_, _, waiting)| waiting.awaits.len().max(1)).sum()
    }

    /// The slot that still takes messages, as it is so far.
    pub fn open_slot(&self) -> Option<Slot> {
        self.slots.open()
    }

    /// How many sources have been heard.
    pub fn sources(&self) -> usize {
        self.reached.len()
    }

    fn all_waiting(&self) -> impl Iterator<Item = (&str, i64, &Waiting)> {
        self.waiting.iter().flat_map(|(source, queue)| {
            queue.iter().map(move |(seq, waiting)| (source.as_str(), *seq, waiting))
        })
    }

    /// Of those that are ready, the first to have arrived goes first.
    fn deliver(&mut self, out: &mut Vec<Output>) {
        loop {
            let reached = &self.reached;
            let ready = self.waiting.iter_mut().filter_map(|(source, queue)| {
                let (seq, head) = queue.iter_mut().next()?;
                while head.awaits.pop_if(|id| has(reached, id)).is_some() {}
                let is_next = reached.get(source) == Some(&(seq - 1));
                (is_next && head.awaits.is_empty()).then_some((head.arrival, source))
            });
            let Some(source) = ready.min().map(|(_, source)| source.clone()) else { return };
            let Some(mut queue) = self.waiting.remove(&source) else { return };
            let Some((seq, Waiting { kind, mut unmet, .. })) = queue.pop_first() else { return };
            if !queue.is_empty() {
                self.waiting.insert(source.clone(), queue);
            }
            unmet.retain(|id| !has(&self.reached, id));
            self.reached.insert(source.clone(), seq);
            self.slots.place(Id { source, seq }, kind, unmet, out);
        }
    }

    /// Follows what a source's next message waits for to the root, and gives that one thing up.
    fn remove_obstacle(&mut self, source: &str, out: &mut Vec<Output>) {
        let (mut source, mut visited) = (source.to_owned(), BTreeSet::new());
        let head = |source: &str| self.waiting.get(source)?.first_key_value();
        while let Some((&seq, waiting)) = head(&source) {
            let from = self.reached.get(&source).map_or(1, |reached| reached + 1);
            if from < seq {
                let gaps = self.gaps.entry(source.clone()).or_default();
                gaps.truncate(GAPS_KEPT - 1);
                gaps.push_front((from, seq - 1));
                self.reached.insert(source.clone(), seq - 1);
                return out.push(Output::Gap { from: Id { source, seq: from }, to: seq - 1 });
            }
            visited.insert(source.clone());
            // What has arrived of an awaited source goes first, unless it waits for us in turn.
            let can_move = |id: &&Id| {
                !visited.contains(&id.source)
                    && head(&id.source).is_some_and(|(first, _)| *first <= id.seq)
            };
            match waiting.awaits.last().filter(can_move) {
                Some(id) => source = id.source.clone(),
                None => break,
            }
        }
        // The other source's count stays, so that a wrong history cannot make its messages late.
        if let Some(head) = self.waiting.get_mut(&source).and_then(|all| all.values_mut().next()) {
            head.unmet.extend(head.awaits.pop());
        }
    }
}

fn has(reached: &BTreeMap<String, i64>, id: &Id) -> bool {
    reached.get(&id.source).is_some_and(|seq| *seq >= id.seq)
}
