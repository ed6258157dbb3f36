//! What every feed does: find its source, bound its clock, read, and wait until more is wanted.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{sleep, sleep_until};
use watchword_engine::sources::HOME;
use watchword_engine::{Plan, Stamp, Time};

use super::lane::{Item, Piece, What};
use super::{POLL, log, poll, site};
use crate::source::clock::Offset;
use crate::source::database::Error;
use crate::source::site::dispatch::Noted;
use crate::source::{Open, Sources};
use crate::store::merges::{Feed, Position};
use crate::trigger::RETRY_AFTER;

/// Keeps a feed that is asked for a time that it has nearly reached from spinning.
const LEAST_PAUSE: Duration = Duration::from_millis(2);

/// What the shard tells a feed.
pub(super) struct Wishes {
    /// The time that it waits for the feed to reach.
    pub until: Option<Time>,
    pub committed: Position,
}

/// A feed's end of its lane.
pub(super) struct Outlet {
    pieces: mpsc::Sender<Piece>,
    arrived: Arc<Notify>,
    pub wishes: watch::Receiver<Wishes>,
    /// The last `until` that was sent, and when.
    reached: (Time, Instant),
    tried_at: Instant,
}

impl Outlet {
    pub fn new(
        pieces: mpsc::Sender<Piece>,
        arrived: Arc<Notify>,
        wishes: watch::Receiver<Wishes>,
    ) -> Self {
        Self { pieces, arrived, wishes, reached: (0, Instant::now()), tried_at: Instant::now() }
    }

    /// Waits while the shard is behind.
    pub async fn send(&mut self, piece: Piece) {
        if let Some(until) = piece.until.filter(|until| *until > self.reached.0) {
            self.reached = (until, Instant::now());
        }
        // The lane ends this task when it goes.
        let _ = self.pieces.send(piece).await;
        self.arrived.notify_one();
    }

    /// Nothing that is read now arrived before this.
    pub fn floor(&self) -> Time {
        self.reached.0
    }

    /// Lists something on the rule, and goes on from `end`.
    pub async fn report(&mut self, message: String, end: Position) {
        tracing::warn!("{message}");
        let what = What::Noted(Noted { is_late: false, step: None, message, event: None });
        let items = [Item { time: self.floor(), what, mark: None }].into();
        self.send(Piece { items, end: Some(end), ..Piece::default() }).await;
    }

    /// Returns when the time that the shard waits for has come, or else after a while.
    pub async fn wanted(&mut self) {
        let (began, (reached, at)) = (Instant::now(), self.reached);
        loop {
            let ahead = self.wishes.borrow_and_update().until.filter(|until| *until > reached);
            let ahead =
                ahead.map(|until| Duration::from_micros(until.abs_diff(reached)).min(2 * POLL));
            let due = ahead.map_or(began + POLL, |ahead| {
                (at + ahead).clamp(began + LEAST_PAUSE, began + POLL)
            });
            tokio::select! {
                () = sleep_until(due.into()) => return,
                Ok(()) = self.wishes.changed() => {}
            }
        }
    }
}

/// All that a feed works with.
pub(super) struct Reader {
    pub sources: Sources,
    pub outlet: Outlet,
    /// The rule's plans, of the revision in force and those to come.
    pub plans: Vec<Arc<Plan>>,
    /// Whether statements keep their rows though the plans do not read them.
    pub keeps_statement_rows: bool,
    pub offset: Option<Offset>,
}

impl Reader {
    pub async fn run(mut self, feed: Feed, mut position: Position) {
        let mut statements = log::Statements::new(&self, feed.source());
        loop {
            self.outlet.tried_at = Instant::now();
            let Err(error) = self.read(&feed, &mut position, &mut statements).await;
            let trouble = Some((error.to_string(), self.outlet.tried_at));
            let is_refused = !matches!(error, Error::Connection(_));
            self.outlet.send(Piece { trouble, is_refused, ..Piece::default() }).await;
            sleep(RETRY_AFTER).await;
        }
    }

    async fn read(
        &mut self,
        feed: &Feed,
        position: &mut Position,
        statements: &mut log::Statements,
    ) -> Result<Infallible, Error> {
        let open = self.sources.get(feed.source()).await?;
        match feed {
            Feed::Log { .. } => log::read(self, &open, position, statements).await,
            Feed::Poll { schema, table, .. } => {
                poll::read(self, &open, (schema, table), position).await
            }
            Feed::Site { .. } => site::read(self, &open, position).await,
        }
    }

    /// Measures the source's clock again, and gives what held since the last time.
    pub async fn measure(&mut self, open: &Open) -> Result<Clock, Error> {
        if open.name == HOME {
            return Ok(Clock(None));
        }
        let new = Offset::measure(self.sources.home(), open.clock()).await?;
        Ok(Clock(Some((open.name.clone(), self.offset.get_or_insert(new).update(new)))))
    }
}

/// A source's clock, as seen from home.
pub(super) struct Clock(Option<(String, Offset)>);

impl Clock {
    pub fn convert(&self, time: Time, stamp: Stamp) -> (Time, Stamp) {
        self.0.as_ref().map_or((time, stamp), |(name, offset)| offset.convert(name, time, stamp))
    }

    /// A piece that says how far the source has been read, by its own clock.
    pub fn reached(&self, time: Option<Time>) -> Piece {
        let (until, stamp) = time.map(|time| self.convert(time, Stamp::default())).unzip();
        Piece { until, error: stamp.map_or(0, |stamp| stamp.error), ..Piece::default() }
    }
}
