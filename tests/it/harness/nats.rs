//! `nats-server` with JetStream as a child process. Mark a test that uses it
//! `#[cfg_attr(not(nats_server), ignore = "needs nats-server")]`.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::eventually;

/// It wants the user `ops` with the password `hunter2`, and is killed when dropped.
pub struct Nats {
    pub url: String,
    child: Child,
    dir: TempDir,
}

impl Nats {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (child, url) = spawn(&dir, "-1").await;
        Self { url, child, dir }
    }

    pub fn login_url(&self) -> String {
        self.url.replace("://", "://ops:hunter2@")
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// On the same port, with the same streams.
    pub async fn restart(&mut self) {
        self.child = spawn(&self.dir, self.url.rsplit(':').next().unwrap()).await.0;
    }

    pub async fn jetstream(&self) -> async_nats::jetstream::Context {
        let options =
            async_nats::ConnectOptions::with_user_and_password("ops".into(), "hunter2".into());
        async_nats::jetstream::new(options.connect(&self.url).await.unwrap())
    }
}

async fn spawn(dir: &TempDir, port: &str) -> (Child, String) {
    let log = dir.path().join("log");
    let child = Command::new(option_env!("NATS_SERVER").unwrap_or("nats-server"))
        .args(["-a", "127.0.0.1", "-p", port, "--user", "ops", "--pass", "hunter2", "-js", "-sd"])
        .arg(dir.path())
        .stdin(Stdio::null())
        .stderr(std::fs::File::create(&log).unwrap())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let address = eventually("nats-server to listen", async || {
        let log = std::fs::read_to_string(&log).unwrap();
        Some(log.split_once("client connections on ")?.1.split_once('\n')?.0.to_owned())
    });
    (child, format!("nats://{}", address.await))
}
