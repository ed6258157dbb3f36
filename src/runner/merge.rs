//! Merges sources into one order of time, with a batch of each in memory. One source is the merge
//! of one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use watchword_engine::Time;
use watchword_engine::detect::Gap;

use super::lane::{Lane, POLL};
use crate::maps::IntoMap;
use crate::postgres::Error;
use crate::source::site::dispatch::Standing;
use crate::source::{Demand, Item, Position, Source, Writers};

#[derive(Default)]
pub struct Merge {
    lanes: Vec<Lane>,
    watermark: Option<Time>,
}

/// What can be judged now.
pub struct Turn {
    pub items: Vec<Item>,
    /// When changes may have been missed. They are to be known before any item is judged.
    pub gaps: Vec<Gap>,
    /// The tables that fill the turns to come. This one then has no items.
    pub flooded: Vec<Arc<str>>,
    /// Whether every source answers.
    pub is_whole: bool,
    /// All that is older has been taken.
    pub watermark: Option<Time>,
    /// What the logs and sites lack after the items, by source. One that is left behind is not among them.
    pub writers: Vec<(String, Arc<Writers>)>,
    /// Whether every source has given all that it had when it was last read.
    pub is_caught_up: bool,
    /// What sites last said of their parts, each by its source's place in the merge.
    pub standings: Vec<(usize, Standing)>,
}

/// How far the sources have been judged.
pub struct Progress {
    /// The positions that have moved since the last commit, each by its source's place.
    pub moved: Vec<(usize, Position)>,
    pub watermark: Option<Time>,
    /// The most that the watermark is wrong by.
    pub error: i64,
    /// Whether the watermark leaves out a source that has been silent for too long.
    pub is_partial: bool,
    /// Why each source that cannot be read cannot.
    pub unreachable: BTreeMap<String, String>,
    /// The barriers up to this instant are answered.
    pub answered: Option<Instant>,
}

impl Merge {
    /// At one time, the source that was added first goes first.
    pub fn add(&mut self, name: &str, source: Box<dyn Source>, position: Option<Position>) {
        self.lanes.push(Lane::new(name.into(), source, position));
    }

    /// Waits for a batch from any source, or for a while. Gives false only if the batch is of a
    /// snapshot that was taken before the last call. It is safe to cancel.
    pub(super) async fn read(&mut self, demand: &Demand) -> Result<bool, Error> {
        let deadline = demand.deadlines.iter().map(|deadline| deadline.at).min();
        let waiting = self.lanes.iter().filter_map(Lane::head).min();
        let wanted = Vec::from_iter([deadline, demand.revision, waiting].into_iter().flatten());
        let reads = self.lanes.iter_mut().map(|lane| lane.read(demand, &wanted));
        let mut reads: FuturesUnordered<_> = reads.collect();
        timeout(2 * POLL, reads.next()).await.ok().flatten().unwrap_or(Ok(true))
    }

    pub(super) fn read_ahead(&mut self, demand: &Demand) -> bool {
        self.lanes.iter_mut().fold(false, |is_any, lane| lane.read_ahead(demand) | is_any)
    }

    /// Has all that was not taken read again. Gives whether the sources can go back to there.
    pub(super) fn rewind(&mut self) -> bool {
        self.lanes.iter_mut().for_each(Lane::rewind);
        self.lanes.iter().all(|lane| lane.is_resumable)
    }

    /// The same for the only source, which goes on from a position that nothing taken lies beyond.
    pub(super) fn rewind_to(&mut self, position: Position) -> bool {
        self.lanes[0].position = Some(position);
        self.rewind()
    }

    /// See [`Batch::changes`](crate::source::Batch::changes).
    pub(super) fn changes(&self) -> Option<i64> {
        self.lanes.first()?.changes()
    }

    /// Takes the items that no source can still precede. Of a log that is the only source, it takes
    /// about the `most` that are wanted.
    pub(super) fn take(&mut self, max_wait: Duration, most: usize) -> Turn {
        let flooded = self.lanes.iter_mut().flat_map(Lane::take_flooded).collect();
        let mut gaps = Vec::from_iter(self.lanes.iter_mut().flat_map(Lane::take_gaps));
        self.lanes.iter_mut().for_each(Lane::settle);
        let mut items = self.pass_the_silent(max_wait);
        items.reserve(self.lanes.iter().map(Lane::len).max().unwrap_or(0).min(most));
        loop {
            if let ([only], true) = (&mut self.lanes[..], items.len() >= most)
                && only.can_be_cut()
            {
                only.cut();
                break;
            }
            let counted = self.lanes.iter().filter(|lane| !lane.is_passed);
            let first = counted.map(Lane::first).min().flatten();
            let next = self.lanes.iter_mut().find(|lane| first.is_some() && lane.head() == first);
            let Some(item) = next.and_then(Lane::pop) else { break };
            items.push(item);
        }
        self.lanes.iter_mut().for_each(Lane::settle);
        let counted = self.lanes.iter().filter(|lane| !lane.is_passed);
        let writers = counted.clone().filter_map(|it| Some((it.name.clone(), it.writers.clone()?)));
        let writers = writers.collect();
        // With no source at all, nothing can still come.
        let watermark = counted.map(Lane::reached).min().unwrap_or(Some(Time::MAX));
        self.watermark = self.watermark.max(watermark);
        let standings = self.lanes.iter().enumerate();
        let standings = standings.filter_map(|(at, lane)| Some((at, lane.standing.clone()?)));
        let is_caught_up = self.lanes.iter().all(Lane::is_caught_up);
        // The rows of a source that is left behind will be judged out of order. So it is in doubt
        // both whether they answer a wait, and whether the others' rows answer one that they begin.
        let to = self.watermark.max(items.last().map(|item| item.time)).unwrap_or_default();
        let passed = self.lanes.iter().filter(|lane| lane.is_passed);
        gaps.extend(passed.map(|lane| Gap::of_all(lane.reached().unwrap_or_default(), to)));
        let is_whole = self.lanes.iter().all(|lane| !lane.is_passed && lane.trouble.is_none());
        Turn {
            items,
            gaps,
            flooded,
            is_whole,
            watermark,
            writers,
            is_caught_up,
            standings: standings.collect(),
        }
    }

    /// Gives an error for each source that is left behind now.
    fn pass_the_silent(&mut self, max_wait: Duration) -> Vec<Item> {
        // With no source to follow, time stands still.
        let is_heard = |lane: &Lane| lane.trouble.is_none() && !lane.is_silent(max_wait);
        let (is_any_heard, mut errors) = (self.lanes.iter().any(is_heard), Vec::new());
        for lane in &mut self.lanes {
            let is_passed = is_any_heard && lane.is_silent(max_wait);
            let was_passed = std::mem::replace(&mut lane.is_passed, is_passed);
            if is_passed && !was_passed {
                let why =
                    lane.trouble.as_ref().map_or(String::new(), |(why, _)| format!(" ({why})"));
                let message = format!(
                    "the source {} has been silent for max_wait, {} seconds, and the rule goes on without it{why}",
                    lane.name,
                    max_wait.as_secs_f64()
                );
                tracing::warn!("{message}");
                errors.push(Item::error(self.watermark.unwrap_or_default(), None, message));
            }
        }
        errors
    }

    /// `None` while a source could not resume from where it has been taken to.
    pub(super) fn progress(&self) -> Option<Progress> {
        let lanes = self.lanes.iter();
        let moved = lanes.clone().enumerate().filter(|(_, lane)| lane.has_moved);
        let errors = lanes.clone().filter(|lane| !lane.is_passed).filter_map(|lane| lane.watermark);
        let troubles = lanes.clone().filter_map(|lane| Some((&lane.name, lane.trouble.as_ref()?)));
        // The others are judged first, unless they wait for one that is down.
        let is_held = lanes.clone().any(|lane| lane.trouble.is_some() && !lane.is_passed);
        let answering = lanes.clone().filter(|lane| !is_held || lane.trouble.is_some());
        lanes.clone().all(|lane| lane.is_resumable).then(|| Progress {
            moved: moved.filter_map(|(at, lane)| Some((at, lane.position.clone()?))).collect(),
            watermark: self.watermark,
            error: errors.map(|watermark| watermark.error).max().unwrap_or(0),
            is_partial: lanes.clone().any(|lane| lane.is_passed),
            unreachable: troubles.map(|(name, (why, _))| (name.clone(), why.clone())).into_map(),
            answered: answering.map(Lane::answered).min().flatten(),
        })
    }

    /// Says that the last [`Progress`] is being written.
    pub(super) fn committing(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.has_moved) {
            (lane.committing, lane.has_moved) = (lane.position.clone(), false);
        }
    }

    /// Says that it has been written.
    pub(super) fn ack(&mut self) {
        for lane in &mut self.lanes {
            lane.committed = lane.committing.take().or(lane.committed.take());
        }
    }
}
