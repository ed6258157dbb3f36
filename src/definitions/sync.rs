//! Waiting for the shards to catch up.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Error, Registry};
use crate::maps::IntoMap;
use crate::store::barriers;
use crate::task::boxed;

const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// Longer than a takeover takes.
const WITHOUT_AGENT: Duration = Duration::from_secs(15);
const WITHOUT_PROGRESS: Duration = Duration::from_secs(60);

impl Registry {
    /// Returns once all that is committed now has been read, and its firings stored. Sources that
    /// cannot be reached are not waited for, but given with the reasons.
    pub async fn sync(&self) -> Result<BTreeMap<String, String>, Error> {
        self.catch_up(WITHOUT_AGENT).await
    }

    /// Gives whether the shards have caught up within `limit`.
    pub(super) async fn catch_up_within(&self, limit: Duration) -> bool {
        matches!(timeout(limit, self.catch_up(limit / 4)).await, Ok(Ok(_)))
    }

    #[boxed]
    async fn catch_up(&self, without_agent: Duration) -> Result<BTreeMap<String, String>, Error> {
        let barrier = barriers::raise(&self.pool).await?;
        let began = Instant::now();
        let (mut last_held, mut last_moved, mut last) = (began, began, Vec::new());
        loop {
            let mut behind = barriers::outstanding(&self.pool, barrier).await?;
            let answered = behind.extract_if(.., |shard| shard.has_answered);
            let unread = answered.flat_map(|shard| shard.unreachable).into_map();
            if behind.is_empty() {
                return Ok(unread);
            }
            if behind.iter().all(|shard| shard.is_held) {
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
            sleep((began.elapsed() / 20).min(LONGEST_PAUSE)).await;
        }
    }
}
