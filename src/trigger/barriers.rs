//! Who waits for a shard to catch up: callers of `POST /v1/sync`, edits, and at a site the parent.

use std::collections::VecDeque;
use std::time::Instant;

use tokio::sync::watch;

pub(super) struct Barriers {
    /// The number of the latest that any process has raised.
    raised: watch::Receiver<i64>,
    /// When each was learnt of, with its number. The parent's have none.
    waiting: VecDeque<(Instant, Option<i64>)>,
    pub latest: Instant,
}

impl Barriers {
    /// The one with this `number` may have been raised while nobody ran the shard, so it waits.
    pub fn new(raised: watch::Receiver<i64>, number: i64) -> Self {
        let latest = Instant::now();
        Self { raised, waiting: [(latest, Some(number))].into(), latest }
    }

    pub fn add(&mut self, number: Option<i64>) {
        self.latest = Instant::now();
        self.waiting.push_back((self.latest, number));
    }

    /// Waits for the next that is raised, and gives its number. It is safe to cancel.
    pub async fn raised(&mut self) -> i64 {
        // The shard's own context keeps the sender.
        let _ = self.raised.changed().await;
        *self.raised.borrow_and_update()
    }

    /// Removes those up to an instant. Gives whether there were any, and the highest number.
    pub fn answer(&mut self, until: Option<Instant>) -> (bool, Option<i64>) {
        let count = self.waiting.partition_point(|(at, _)| Some(*at) <= until);
        (count > 0, self.waiting.drain(..count).filter_map(|(_, number)| number).max())
    }
}
