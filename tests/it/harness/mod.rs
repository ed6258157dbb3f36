//! What tests are made of: a database each, the program as a child, and a webhook receiver.

mod database;
mod identity;
mod nats;
mod receiver;
mod server;
mod smtp;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use database::Database;
pub use identity::Identity;
pub use nats::Nats;
pub use receiver::{Answer, Receiver, SECRET};
pub use server::{Launch, Reply, Server, TOKEN};
pub use smtp::{Security, Smtp};

const DEADLINE: Duration = Duration::from_secs(60);

/// Asks until the answer is `Some`, and fails the test at the deadline. Asking takes CPU from what
/// is awaited, so the pauses grow.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        let pause =
            (began.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(200));
        tokio::time::sleep(pause).await;
    }
}

/// The same for long work, whose deadline starts again whenever the probe shows something new.
pub async fn steadily<T: PartialEq>(
    what: &str,
    mut probe: impl AsyncFnMut() -> T,
    is_done: impl Fn(&T) -> bool,
) -> T {
    let (began, mut last) = (Instant::now(), probe().await);
    while !is_done(&last) {
        assert!(began.elapsed() < 4 * DEADLINE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20).max(began.elapsed() / 50)).await;
        last = eventually(what, async || Some(probe().await).filter(|now| *now != last)).await;
    }
    last
}

/// An HTTP client for loopback. It spends no time on the system's certificates.
pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(DEADLINE).build().unwrap()
}

/// For a server that cannot choose one by itself.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A file of real data. Mark the test `#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]`.
pub fn real_data(file: &str) -> PathBuf {
    let dir = std::env::var_os("WATCHWORD_TEST_DATA").expect("WATCHWORD_TEST_DATA is set");
    Path::new(&dir).join(file)
}
