//! Places where a test can end or stop the process. A release build has none.
//!
//! `WATCHWORD_FAILPOINT=NAME:EFFECT` acts the first time that `NAME` is reached. `kill` is
//! `kill -9`, `freeze` is `SIGSTOP`, and `hang` blocks only the task that got there.

/// Marks a place, with a name and perhaps a condition.
macro_rules! failpoint {
    ($name:literal $(if $condition:expr)?) => {
        if cfg!(debug_assertions) $(&& $condition)? {
            #[cfg(debug_assertions)]
            $crate::failpoint::reach($name).await;
        }
    };
}
pub(crate) use failpoint;

#[cfg(debug_assertions)]
pub async fn reach(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicBool, Ordering};

    use nix::sys::signal::{Signal, raise};

    static ARMED: LazyLock<String> =
        LazyLock::new(|| std::env::var("WATCHWORD_FAILPOINT").unwrap_or_default());
    static SPENT: AtomicBool = AtomicBool::new(false);

    let Some((_, effect)) = ARMED.split_once(':').filter(|(armed, _)| *armed == name) else {
        return;
    };
    if SPENT.swap(true, Ordering::Relaxed) {
        return;
    }
    tracing::warn!("reached the failpoint {name}");
    let _ = match effect {
        "hang" => std::future::pending().await,
        "freeze" => raise(Signal::SIGSTOP),
        _ => raise(Signal::SIGKILL),
    };
}
