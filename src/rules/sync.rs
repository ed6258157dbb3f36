//! Waiting for the shards to catch up.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Error, Registry};
use crate::store::shards;

const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Longer than a takeover takes.
const WITHOUT_AGENT: Duration = Duration::from_secs(15);
const WITHOUT_PROGRESS: Duration = Duration::from_secs(60);
const SETTLE: Duration = Duration::from_secs(1);

impl Registry {
    /// Returns once all that is committed now has been read, and its firings stored.
    pub async fn sync(&self) -> Result<(), Error> {
        self.catch_up(WITHOUT_AGENT).await
    }

    /// Like [`Self::sync`], but only for a moment. It is what makes a reply show the change that it
    /// answers.
    pub(super) async fn settle(&self) {
        self.catch_up_within(SETTLE).await;
    }

    /// Gives whether the shards have caught up within `limit`.
    pub(super) async fn catch_up_within(&self, limit: Duration) -> bool {
        matches!(timeout(limit, self.catch_up(limit / 4)).await, Ok(Ok(())))
    }

    async fn catch_up(&self, without_agent: Duration) -> Result<(), Error> {
        // A shard made after the ping starts from a position that covers it.
        let token = self.source.ping().await?;
        let mut pause = Duration::from_millis(1);
        let (mut last_held, mut last_moved, mut last) =
            (Instant::now(), Instant::now(), Vec::new());
        loop {
            let mut behind = shards::positions(&self.pool).await?;
            behind.retain(|(_, cursor, _)| !cursor.covers(token));
            if behind.is_empty() {
                return Ok(());
            }
            if behind.iter().all(|(_, _, is_held)| *is_held) {
                last_held = Instant::now();
            } else if last_held.elapsed() > without_agent {
                let why =
                    "no trigger agent is running; start `watchword serve` with --agents trigger";
                return Err(Error::Unavailable(why.into()));
            }
            if behind != last {
                (last_moved, last) = (Instant::now(), behind);
            } else if last_moved.elapsed() > WITHOUT_PROGRESS {
                let why = "the trigger agent has made no progress for a minute; see its log, and look for a rule with a slow subquery";
                return Err(Error::Unavailable(why.into()));
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
