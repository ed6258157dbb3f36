//! Merges what several feeds have read into one order of time, with a page of each in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::{Change, Op, Time};

use super::feed::{Outlet, Wishes};
use crate::source::site::dispatch::{Fired, Noted, Standing};
use crate::store::merges::{Feed, Position};

/// The most that is judged and committed at once.
const TURN: usize = 5000;

pub(super) enum What {
    Change(Arc<Change>),
    /// A change that could not be captured: its table, operation and why.
    Lost(Arc<str>, Op, String),
    Fired(Fired),
    Noted(Noted),
}

pub(super) struct Item {
    /// The latest that it can have happened, on the home clock. Items are merged by this.
    pub time: Time,
    pub what: What,
    /// What the piece's `partly` needs to resume after this, if a feed can.
    pub mark: Option<i64>,
}

/// What a feed read at once.
#[derive(Default)]
pub(super) struct Piece {
    pub items: VecDeque<Item>,
    pub partly: Option<Position>,
    /// Where to resume after it, if a feed can.
    pub end: Option<Position>,
    /// Nothing that comes later is older.
    pub until: Option<Time>,
    /// The most that `until` is wrong by.
    pub error: i64,
    /// Why the source cannot be read, and when the try began that found so.
    pub trouble: Option<(String, Instant)>,
    /// Whether the source answers, and the trouble is with a table or a right.
    pub is_refused: bool,
    pub standing: Option<Standing>,
}

/// The shard's end of a feed.
pub(super) struct Lane {
    pub feed: Feed,
    pieces: mpsc::Receiver<Piece>,
    piece: Piece,
    /// Where to resume after all that was taken, if `is_resumable`.
    pub position: Position,
    pub is_resumable: bool,
    pub until: Option<Time>,
    pub error: i64,
    pub trouble: Option<(String, Instant)>,
    pub standing: Option<Standing>,
    is_refused: bool,
    heard_at: Instant,
    /// Whether the rule has gone on without it.
    pub is_passed: bool,
    pub wishes: watch::Sender<Wishes>,
    _task: AbortOnDropHandle<()>,
}

impl Lane {
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        (feed, position): (Feed, Position),
        arrived: Arc<Notify>,
        run: impl FnOnce(Outlet) -> F,
    ) -> Lane {
        let (sender, pieces) = mpsc::channel(1);
        let (wishes, receiver) =
            watch::channel(Wishes { until: None, committed: position.clone() });
        Lane {
            feed,
            pieces,
            piece: Piece::default(),
            position,
            is_resumable: true,
            until: None,
            error: 0,
            trouble: None,
            standing: None,
            is_refused: false,
            heard_at: Instant::now(),
            is_passed: false,
            wishes,
            _task: AbortOnDropHandle::new(tokio::spawn(run(Outlet::new(
                sender, arrived, receiver,
            )))),
        }
    }

    /// Moves on to the next item, or as far as the feed has got.
    fn fill(&mut self) {
        while self.piece.items.is_empty() {
            let Piece { end, until, error, standing, .. } = std::mem::take(&mut self.piece);
            if let Some(end) = end {
                (self.position, self.is_resumable) = (end, true);
            }
            if until > self.until {
                (self.until, self.error, self.heard_at) = (until, error, Instant::now());
            }
            self.standing = standing.or(self.standing.take());
            let Ok(piece) = self.pieces.try_recv() else { return };
            (self.trouble, self.is_refused) = (piece.trouble.clone(), piece.is_refused);
            self.piece = piece;
        }
        self.heard_at = Instant::now();
    }

    /// Whether its source can be asked something now.
    pub fn is_up(&self) -> bool {
        self.is_refused || self.trouble.is_none() && self.until.is_some() && !self.is_passed
    }

    fn head(&self) -> Option<Time> {
        self.piece.items.front().map(|item| item.time)
    }

    /// Nothing that is yet to be taken was written before this.
    fn reached(&self) -> Option<Time> {
        match self.piece.items.front() {
            Some(Item { what: What::Change(change), .. }) => Some(change.written),
            other => other.map(|item| item.time).or(self.until),
        }
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.piece.items.pop_front()?;
        self.is_resumable = false;
        if let (Some(mark), Some(partly)) = (item.mark, &self.piece.partly) {
            self.position = partly.clone();
            match &mut self.position {
                Position::Log { cursor, .. } => cursor.stop_after(mark),
                Position::Site { skip, .. } => *skip = mark,
                Position::Poll { .. } => {}
            }
            self.is_resumable = true;
        }
        self.fill();
        Some(item)
    }

    /// Whether it has been waited for long enough. One that is only slow gets a moment more, as
    /// even a quiet source is heard from every second.
    fn is_silent(&self, max_wait: Duration) -> bool {
        let grace = if self.trouble.is_some() { Duration::ZERO } else { 2 * super::POLL };
        self.head().is_none() && self.heard_at.elapsed() > max_wait.max(grace)
    }
}

/// What can be judged now.
pub(super) struct Turn {
    pub items: Vec<Item>,
    /// All that is older has been taken.
    pub until: Option<Time>,
    /// The time of the next item, which waits for another lane.
    pub waiting: Option<Time>,
    /// Whether more could be taken at once.
    pub is_full: bool,
}

pub(super) fn take(lanes: &mut [Lane], max_wait: Duration) -> Turn {
    lanes.iter_mut().for_each(Lane::fill);
    // With no source to follow, time stands still.
    let is_any_heard = lanes.iter().any(|lane| lane.trouble.is_none() && !lane.is_silent(max_wait));
    for lane in lanes.iter_mut() {
        lane.is_passed = is_any_heard && lane.is_silent(max_wait);
    }
    let mut items = Vec::new();
    loop {
        let counted = lanes.iter().filter(|lane| !lane.is_passed);
        let until = counted.clone().map(Lane::reached).min().flatten();
        let first = counted.map(|lane| lane.head().or(lane.until)).min().flatten();
        let is_full = items.len() >= TURN && lanes.iter().all(|lane| lane.is_resumable);
        let next = lanes.iter_mut().find(|lane| first.is_some() && lane.head() == first);
        match next.filter(|_| !is_full).and_then(Lane::pop) {
            Some(item) => items.push(item),
            None => {
                let waiting = lanes.iter().filter_map(Lane::head).min();
                return Turn { items, until, waiting, is_full };
            }
        }
    }
}
