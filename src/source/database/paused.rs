//! A big batch between two pages. A slow reader gives its connection up to one who waits for it.

use std::pin::Pin;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_postgres::RowStream;
use tokio_util::task::AbortOnDropHandle;

use super::Database;
use crate::postgres::Lease;
use crate::task::spawn;

/// How long a reader may take over a page and be sure of keeping its connection.
const KEPT_FOR: Duration = Duration::from_millis(500);

pub(super) type Stream = (Pin<Box<RowStream>>, Lease);

pub(super) struct Paused {
    resume: oneshot::Sender<()>,
    keeper: AbortOnDropHandle<Option<Stream>>,
}

impl Paused {
    /// One that took long in `opening` is kept as long.
    pub fn new(source: Database, stream: Stream, opening: Duration) -> Paused {
        let (resume, mut resumed) = oneshot::channel();
        let keep = async move {
            while tokio::time::timeout(KEPT_FOR.max(opening), &mut resumed).await.is_err() {
                if source.0.streaming.is_exhausted() {
                    return None;
                }
            }
            Some(stream)
        };
        Paused { resume, keeper: AbortOnDropHandle::new(spawn(keep)) }
    }

    /// The stream, unless it was given up.
    pub async fn resume(self) -> Option<Stream> {
        drop(self.resume);
        self.keeper.await.ok().flatten()
    }
}
