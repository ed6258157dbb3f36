//! A process that has started on a copy of the home database lets nothing leave it until that is confirmed.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

/// Why something was not done.
pub const HELD: &str = "nothing leaves a restored database until `watchword restore confirm`";

/// It is only ever lifted, as a process that meets another database starts afresh. Clones share it.
#[derive(Clone, Default)]
pub struct Hold(Option<Arc<(CancellationToken, OnceLock<Instant>)>>);

impl Hold {
    pub fn new(is_on: bool) -> Hold {
        Hold(is_on.then(Arc::default))
    }

    pub fn is_on(&self) -> bool {
        self.was_on_within(Duration::ZERO)
    }

    pub fn was_on_within(&self, time: Duration) -> bool {
        self.0
            .as_ref()
            .is_some_and(|hold| hold.1.get().is_none_or(|lifted| lifted.elapsed() < time))
    }

    pub fn lift(&self) {
        if let Some(hold) = self.0.as_ref().filter(|hold| hold.1.set(Instant::now()).is_ok()) {
            tracing::info!("the database is confirmed, and all that was held goes out");
            hold.0.cancel();
        }
    }

    /// Returns once it is not on.
    pub async fn lifted(&self) {
        if let Some(hold) = &self.0 {
            hold.0.cancelled().await;
        }
    }
}
