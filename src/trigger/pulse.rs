//! How an agent watches over a shard that it runs, and stops a turn that is of no more use.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::store::shards::{Class, Held};
use crate::task::{lock, spawn};

/// A shard that takes this long over a turn is reported.
const STALLED_AFTER: Duration = Duration::from_secs(15);
/// A shard that has not let go of a deleted rule in this time is stopped, and loaded again.
const LETTING_GO: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Pulse(Arc<Mutex<State>>);

struct State {
    /// When it last finished a turn, or why it could not and whether that is the agent's failure.
    last: Result<Instant, (String, bool)>,
    /// How many deletions it has taken up.
    deletions: i64,
    lease: CancellationToken,
    turns: CancellationToken,
}

impl Pulse {
    /// The shard's rules stop when the guard is dropped. Ending its task would not reach into a turn.
    pub fn new() -> (Pulse, DropGuard) {
        let lease = CancellationToken::new();
        let (turns, guard) = (lease.child_token(), lease.clone().drop_guard());
        let state = State { last: Ok(Instant::now()), deletions: i64::MAX, lease, turns };
        (Pulse(Arc::new(Mutex::new(state))), guard)
    }

    pub fn set(&self, last: Result<Instant, (String, bool)>) {
        lock(&self.0).last = last;
    }

    /// Gives what stops the turns from here on.
    pub fn take_up(&self, deletions: i64) -> CancellationToken {
        let state = &mut *lock(&self.0);
        (state.deletions, state.turns) = (deletions, state.lease.child_token());
        state.turns.clone()
    }

    pub fn heed(&self, &Held { deletions, .. }: &Held) {
        if lock(&self.0).deletions < deletions {
            let pulse = self.clone();
            spawn(async move {
                sleep(LETTING_GO).await;
                let state = lock(&pulse.0);
                if state.deletions < deletions {
                    state.turns.cancel();
                }
            });
        }
    }

    /// What is wrong, and whether that is the agent's failure. Rules that have been set apart may be
    /// slow, but the others wait on nothing.
    pub fn trouble(&self, held: &Held) -> Option<(String, bool)> {
        match &lock(&self.0).last {
            Ok(at) if at.elapsed() <= STALLED_AFTER => None,
            Ok(at) => {
                let why =
                    format!("its detector has stalled for {} seconds", at.elapsed().as_secs());
                Some((why, held.lease.is_shared && held.class < Class::Costly))
            }
            Err(trouble) => Some(trouble.clone()),
        }
    }
}
