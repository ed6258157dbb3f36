//! What tasks have in common: boxed futures, a lock that outlives a panic, and work that is done again and again.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinHandle;

/// Hides the future of an `async fn` behind a box. Those with many callers and much beneath them have
/// it, or the compiler would check and optimise all of that again for each caller.
pub use async_recursion::async_recursion as boxed;

/// Starts a task. Its future is boxed, so that the runtime's code for it is compiled once for all of one result.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.boxed())
}

/// One task's panic does not spread to the others that share `mutex`.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `round` for as long as it is polled, with a pause after each. An error is logged with
/// `warning`, unless the round before had the same.
pub async fn repeat<T, E: Display, F: Future<Output = Result<T, E>>>(
    pause: Duration,
    warning: &str,
    round: impl Fn() -> F,
) {
    let mut last = None;
    loop {
        let error = round().await.err().map(|error| error.to_string());
        if let Some(error) = error.as_ref().filter(|_| error != last) {
            tracing::warn!(error, "{warning}; trying again");
        }
        last = error;
        tokio::time::sleep(pause).await;
    }
}
