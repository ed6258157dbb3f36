//! Within a backlog, one commit is written while the next pages are judged.

use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::shard::Error;

/// After a commit the next waits this long, and [`REST`] times as long as that one took.
const LEAST_REST: Duration = Duration::from_millis(50);
const REST: u32 = 2;

pub(super) struct Behind {
    /// It gives when the next is due.
    writing: Option<AbortOnDropHandle<Result<Instant, Error>>>,
    due: Instant,
}

impl Default for Behind {
    fn default() -> Self {
        Self { writing: None, due: Instant::now() + LEAST_REST }
    }
}

impl Behind {
    /// The one before must have [finished](Self::finish).
    pub fn start(&mut self, write: impl Future<Output = Result<(), Error>> + Send + 'static) {
        let began = Instant::now();
        let write = async move {
            write.await.map(|()| Instant::now() + LEAST_REST.max(REST * began.elapsed()))
        };
        self.writing = Some(AbortOnDropHandle::new(tokio::spawn(write)));
    }

    pub async fn finish(&mut self) -> Result<(), Error> {
        if let Some(writing) = self.writing.take() {
            self.due = writing.await??;
        }
        Ok(())
    }

    /// Whether it is time for another. It does not wait.
    pub async fn is_rested(&mut self) -> Result<bool, Error> {
        if self.writing.as_ref().is_some_and(|writing| !writing.is_finished()) {
            return Ok(false);
        }
        self.finish().await.map(|()| Instant::now() >= self.due)
    }
}
