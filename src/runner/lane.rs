//! One source in a merge: when it is read, and how far its last batch has been taken.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;
use watchword_engine::Time;
use watchword_engine::detect::Gap;

use crate::postgres::Error;
use crate::source::site::dispatch::Standing;
use crate::source::{Batch, Demand, Item, Position, Source, Watermark, Writers};
use crate::task::spawn;

/// A source's word that it has changed is only a hint, so each is read at least this often.
pub(super) const POLL: Duration = Duration::from_secs(1);
/// Keeps a source that is asked for a time that it has nearly reached from spinning.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);

type Reading = AbortOnDropHandle<(Box<dyn Source>, Result<Batch, Error>)>;

pub(super) struct Lane {
    pub name: String,
    /// It is away while it is read. That is a task, so one that hangs holds up no clock but its own.
    source: Option<Box<dyn Source>>,
    reading: Option<Reading>,
    /// When the last read began, or the one under way.
    began_at: Instant,
    /// When the last read ended, with the watermark that it gave.
    ended: (Instant, Option<Time>),
    /// Whether the source has to go back to `position`.
    must_rewind: bool,
    has_failed: bool,
    has_more: bool,
    batch: Batch,
    /// Where to resume after all that was taken, if `is_resumable`.
    pub position: Option<Position>,
    /// The place of the last item that was taken from the batch, and how many of that place were.
    taken: (i64, usize),
    /// Whether `position` has yet to be moved there.
    has_taken: bool,
    /// Whether the last turn left items that it could have taken.
    is_cut: bool,
    pub is_resumable: bool,
    pub has_moved: bool,
    /// The position of the commit that is being written, and of one that the source has yet to be told of.
    pub committing: Option<Position>,
    pub committed: Option<Position>,
    pub watermark: Option<Watermark>,
    /// Only a log or a site has them.
    pub writers: Option<Arc<Writers>>,
    /// Why the source cannot be read, and when the try began that found so.
    pub trouble: Option<(String, Instant)>,
    pub standing: Option<Standing>,
    heard_at: Instant,
    /// Whether the merge has gone on without it.
    pub is_passed: bool,
}

impl Lane {
    pub fn new(name: String, source: Box<dyn Source>, position: Option<Position>) -> Lane {
        let now = Instant::now();
        Lane {
            name,
            source: Some(source),
            reading: None,
            began_at: now,
            ended: (now, None),
            must_rewind: false,
            has_failed: false,
            has_more: true,
            batch: Batch::default(),
            writers: matches!(position, Some(Position::Log(_) | Position::Site(_)))
                .then(Arc::default),
            position,
            taken: (0, 0),
            has_taken: false,
            is_cut: false,
            is_resumable: true,
            has_moved: false,
            committing: None,
            committed: None,
            watermark: None,
            trouble: None,
            standing: None,
            heard_at: now,
            is_passed: false,
        }
    }

    /// Reads when there is reason to, and gives whether the batch is of a new snapshot. `wanted` are
    /// the times that someone waits for. It is safe to cancel.
    pub async fn read(&mut self, demand: &Demand, wanted: &[Time]) -> Result<bool, Error> {
        loop {
            if self.is_cut {
                tokio::task::yield_now().await;
                return Ok(false);
            }
            if !self.batch.items.is_empty() {
                return std::future::pending().await;
            }
            if let (Some(due), Some(source)) = (self.due(demand, wanted), &mut self.source) {
                let _ = tokio::time::timeout_at(due.into(), source.changed()).await;
            }
            self.start(demand);
            let Some(reading) = &mut self.reading else { continue };
            let (source, read) =
                reading.await.map_err(|error| Error::Refused(error.to_string()))?;
            let recovers = source.abilities().recovers;
            (self.source, self.reading, self.has_failed) = (Some(source), None, read.is_err());
            let batch = match read {
                Err(error) if !recovers => return Err(error),
                _ if self.must_rewind => continue,
                Err(error) => Batch { trouble: Some(error.to_string()), ..Batch::default() },
                Ok(batch) => batch,
            };
            self.ended = (Instant::now(), batch.watermark.map(|watermark| watermark.time));
            self.trouble = batch.trouble.clone().map(|why| (why, self.began_at));
            (self.has_more, self.batch, self.taken) = (batch.has_more, batch, (0, 0));
            return Ok(!self.batch.is_continued);
        }
    }

    /// When to read if the source gives no hint, or `None` for at once.
    fn due(&self, demand: &Demand, wanted: &[Time]) -> Option<Instant> {
        let (ended_at, reached) = self.ended;
        if self.has_failed {
            return Some(ended_at + RETRY_AFTER);
        }
        if self.has_more || demand.barrier > self.answered() {
            return None;
        }
        let next = wanted.iter().filter(|time| Some(**time) > self.watermark.map(|at| at.time));
        let look = self.writers.as_ref().zip(reached);
        let look = look
            .and_then(|(it, now)| Some(it.next_look(&self.name, &demand.deadlines, now)?.max(now)));
        let ahead = next.copied().chain(look).min().zip(reached).filter(|_| self.trouble.is_none());
        let ahead = ahead.map(|(time, reached)| Duration::from_micros(time.abs_diff(reached)));
        Some(ended_at + ahead.map_or(POLL, |ahead| ahead.clamp(LEAST_PAUSE, POLL)))
    }

    fn start(&mut self, demand: &Demand) {
        let Some(mut source) = self.source.take() else { return };
        if let (true, Some(position)) = (std::mem::take(&mut self.must_rewind), &self.position) {
            source.rewind(position);
        }
        self.committed.take().inspect(|position| source.ack(position));
        let watermark = self.watermark.map_or(0, |watermark| watermark.time);
        let writers = self.batch.writers.clone().or(self.writers.clone()).unwrap_or_default();
        self.began_at = Instant::now();
        let demand = Demand { watermark, writers, made_at: Some(self.began_at), ..demand.clone() };
        self.reading = Some(AbortOnDropHandle::new(spawn(async move {
            let read = source.next(&demand).await;
            (source, read)
        })));
    }

    /// Starts the next read if it need not wait for the last batch to be judged. Gives whether
    /// there is more to judge at once.
    pub fn read_ahead(&mut self, demand: &Demand) -> bool {
        let has_more = self.has_more && (self.batch.items.is_empty() || self.is_cut);
        if has_more {
            self.start(demand);
        }
        has_more || self.is_cut
    }

    /// Whether a turn may end here, though the batch goes on.
    pub fn can_be_cut(&self) -> bool {
        self.is_resumable && self.len() > 0 && matches!(self.position, Some(Position::Log(_)))
    }

    /// What the batch says of its writers holds up to the next item, as it would at a page's end.
    pub fn cut(&mut self) {
        self.is_cut = true;
        let next = self.batch.items.front().and_then(|item| item.content.change());
        if let (Some(writers), Some(next)) = (&self.batch.writers, next) {
            let until = writers.until.min(next.written - next.delay);
            self.writers = Some(Arc::new(Writers { until, ..(**writers).clone() }));
        }
    }

    /// Drops what has been read and not taken.
    pub fn rewind(&mut self) {
        (self.batch, self.must_rewind, self.has_more) = (Batch::default(), true, true);
        self.is_cut = false;
    }

    /// The last barrier that it has answered, with all that came before or with why it cannot.
    pub fn answered(&self) -> Option<Instant> {
        self.trouble.as_ref().map(|(_, tried_at)| *tried_at).or_else(|| self.watermark?.as_of)
    }

    pub fn is_caught_up(&self) -> bool {
        !self.has_more && self.batch.items.is_empty()
    }

    /// How many items are yet to be taken.
    pub fn len(&self) -> usize {
        self.batch.items.len()
    }

    /// The time of the next item.
    pub fn head(&self) -> Option<Time> {
        self.batch.items.front().map(|item| item.time)
    }

    /// No item that is yet to be taken has an earlier time.
    pub fn first(&self) -> Option<Time> {
        self.head().or(self.watermark.map(|watermark| watermark.time))
    }

    /// Nothing that is yet to be taken was written before this.
    pub fn reached(&self) -> Option<Time> {
        let next = self.batch.items.front().and_then(|item| item.content.change());
        next.map(|change| change.written).or_else(|| self.first())
    }

    pub fn take_gaps(&mut self) -> Vec<Gap> {
        std::mem::take(&mut self.batch.gaps)
    }

    pub fn take_flooded(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.batch.flooded)
    }

    pub fn changes(&self) -> Option<i64> {
        self.batch.changes
    }

    pub fn pop(&mut self) -> Option<Item> {
        let item = self.batch.items.pop_front()?;
        let before = if self.taken.0 == item.seq { self.taken.1 } else { 0 };
        (self.is_resumable, self.has_taken) = (item.is_boundary, true);
        (self.taken, self.is_cut) = ((item.seq, before + 1), false);
        if self.batch.items.is_empty() {
            self.settle();
        }
        Some(item)
    }

    /// Moves the position past what has been taken, and the watermark once that is the whole batch.
    pub fn settle(&mut self) {
        let taken = std::mem::take(&mut self.has_taken).then_some(self.taken);
        if taken.is_some() || !self.batch.items.is_empty() {
            self.heard_at = Instant::now();
        }
        if let (Some((seq, count)), Some(start), true) =
            (taken, &self.batch.start, self.is_resumable)
        {
            let goes_on = self.batch.items.front().is_some_and(|next| next.seq == seq);
            self.position.insert(start.clone()).stop_after(seq, goes_on.then_some(count));
            self.has_moved = true;
        }
        if !self.batch.items.is_empty() {
            return;
        }
        let Batch { end, watermark, writers, standing, .. } = std::mem::take(&mut self.batch);
        self.writers = writers.or(self.writers.take());
        if end.is_some() {
            (self.position, self.is_resumable, self.has_moved) = (end, true, true);
        }
        if let Some(mut new) = watermark {
            match self.watermark.filter(|old| old.time >= new.time) {
                Some(old) => (new.time, new.error) = (old.time, old.error),
                None => self.heard_at = Instant::now(),
            }
            self.watermark = Some(new);
        }
        self.standing = standing.or(self.standing.take());
    }

    /// Whether it has been waited for long enough. One that is only slow gets a moment more, as
    /// even a quiet source is heard from every second.
    pub fn is_silent(&self, max_wait: Duration) -> bool {
        let grace = if self.trouble.is_some() { Duration::ZERO } else { 2 * POLL };
        self.head().is_none() && self.heard_at.elapsed() > max_wait.max(grace)
    }
}
