//! Within a backlog, one commit is written while the next turns are judged.

use std::time::{Duration, Instant};

use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::task::spawn;

/// After a commit the next waits this long, and [`REST`] times as long as that one took.
const LEAST_REST: Duration = Duration::from_millis(50);
const REST: u32 = 2;

fn rest_after(commit: Duration) -> Instant {
    Instant::now() + LEAST_REST.max(REST * commit)
}

pub(super) struct Writer<E> {
    /// It gives when the next is due.
    writing: Option<AbortOnDropHandle<Result<Instant, E>>>,
    /// `None` outside a backlog.
    due: Option<Instant>,
}

impl<E> Default for Writer<E> {
    fn default() -> Self {
        Self { writing: None, due: None }
    }
}

impl<E: From<JoinError> + Send + 'static> Writer<E> {
    /// The one before must have [finished](Self::finish).
    pub fn start(&mut self, write: impl Future<Output = Result<(), E>> + Send + 'static) {
        let began = Instant::now();
        let write = async move { write.await.map(|()| rest_after(began.elapsed())) };
        self.writing = Some(AbortOnDropHandle::new(spawn(write)));
    }

    pub async fn finish(&mut self) -> Result<(), E> {
        if let Some(writing) = self.writing.take() {
            self.due = Some(writing.await??);
        }
        Ok(())
    }

    /// Whether it is time for another commit, as it always is outside a backlog. One is `likely` to take so long.
    pub async fn is_due(&mut self, is_backlog: bool, likely: Duration) -> Result<bool, E> {
        if self.writing.as_ref().is_some_and(|writing| !writing.is_finished()) {
            return Ok(!is_backlog);
        }
        self.finish().await?;
        Ok(!is_backlog || Instant::now() >= *self.due.get_or_insert_with(|| rest_after(likely)))
    }

    pub fn is_idle(&self) -> bool {
        self.writing.is_none()
    }

    pub async fn end_backlog(&mut self) -> Result<(), E> {
        self.finish().await.map(|()| self.due = None)
    }
}
