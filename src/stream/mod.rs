//! Streams without clocks. A post is one transaction, so what is acknowledged is stored.
//!
//! Delivered messages and closed slots become rows of the stream's own tables, and rules watch
//! those like any other.

mod message;
mod turn;

use std::time::{Duration, Instant};

use serde::Serialize;
use utoipa::ToSchema;

pub use message::{Message, MessageId};
pub use turn::read;

use crate::postgres::PgPool;
use crate::store::{self, streams};
use crate::task::repeat;
use turn::Turn;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no stream {0:?}")]
    Missing(String),
    #[error(
        "these messages would have to wait, and the stream has room for {0} (max_waiting); \
         none was stored: post the first that is missing, or try again later"
    )]
    Full(usize),
    #[error("the stream has room for {0} sources (max_sources); none of the messages was stored")]
    TooManySources(usize),
    #[error("a stored stream cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("{}", store::reason(.0))]
    Store(#[from] sqlx::Error),
}

/// What became of a post.
#[derive(Default, Serialize, ToSchema)]
pub struct Posted {
    /// How many were new, and are now stored.
    accepted: usize,
    /// How many had been accepted before.
    repeated: usize,
    /// Those that came after their place was given up. They are not delivered.
    late: Vec<MessageId>,
    /// How many messages this let the stream deliver, earlier ones included.
    delivered: usize,
    /// How many messages of the stream still wait.
    waiting: usize,
}

/// Takes all the messages or none.
pub async fn post(pool: &PgPool, name: &str, messages: Vec<Message>) -> Result<Posted, Error> {
    let mut turn = Turn::begin(pool, name).await?;
    turn.offer(messages)?;
    turn.commit().await
}

/// Passes gaps and removes old messages for as long as it is polled. Any number may run at once.
pub async fn maintain(pool: PgPool) {
    let (started, warning) = (Instant::now(), "streams could not be tended");
    let pruning = async {
        tokio::time::sleep(PRUNE_EVERY).await;
        repeat(PRUNE_EVERY, warning, || prune(&pool)).await;
    };
    tokio::join!(repeat(LOOK_EVERY, warning, || pass_gaps(&pool, started)), pruning);
}

async fn pass_gaps(pool: &PgPool, started: Instant) -> Result<(), Error> {
    let mut outcome = Ok(());
    for name in streams::due(pool).await? {
        let passed = async {
            let mut turn = Turn::begin(pool, &name).await?;
            // Devices could not post while we were down, so that time does not count.
            if started.elapsed() >= turn.max_wait() {
                turn.give_up();
                turn.commit().await?;
            }
            Ok(())
        };
        outcome = outcome.and(passed.await);
    }
    outcome
}

async fn prune(pool: &PgPool) -> Result<(), Error> {
    for stream in streams::list(pool, None, i64::MAX).await? {
        let keep = read(&stream)?.0.keep.duration();
        while streams::listings::prune(pool, &stream.name, keep).await? {}
    }
    Ok(())
}
