//! `watchword serve` as a child process, and calls to its API.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Database, eventually};

/// Also the key for secrets. A shorter one would be stretched at every start.
pub const TOKEN: &str = "test-admin-token-of-a-good-length";

/// How to start a server. `command` is open to any change.
pub struct Launch {
    pub command: Command,
}

impl Launch {
    /// On a free port, with [`TOKEN`] and no database yet.
    pub fn program(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command
            .arg("serve")
            .env_remove("DATABASE_URL")
            .env_remove("RUST_LOG")
            .env_remove("WATCHWORD_KEY")
            .env_remove("WATCHWORD_OLD_KEY")
            .env_remove("WATCHWORD_LOG");
        command
            .env("WATCHWORD_TOKEN", TOKEN)
            .env("WATCHWORD_DATA_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/data"))
            .env("WATCHWORD_LISTEN", "127.0.0.1:0")
            .env("NO_PROXY", "127.0.0.1");
        // Reading the system's certificates is a third of a start. This one has signed nothing.
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/harness/root.pem");
        command.env("SSL_CERT_FILE", root).env_remove("SSL_CERT_DIR");
        Self { command }
    }

    pub fn on(url: &str) -> Self {
        Self::program(env!("CARGO_BIN_EXE_watchword")).env("DATABASE_URL", url)
    }

    pub fn private(data_dir: &Path) -> Self {
        Self::program(env!("CARGO_BIN_EXE_watchword")).env("WATCHWORD_DATA_DIR", data_dir)
    }

    pub fn agents(mut self, agents: &str) -> Self {
        self.command.args(["--agents", agents]);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Starts it and waits until it is ready.
    pub async fn start(self) -> Server {
        let mut server = self.spawn();
        server.await_ready().await;
        server
    }

    /// Runs one that must not start, and gives back its exit code and all that it wrote.
    pub async fn refused(self) -> (Option<i32>, String) {
        let mut server = self.spawn();
        (server.exit().await.code(), server.log())
    }

    /// Starts it and waits for nothing.
    pub fn spawn(mut self) -> Server {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child =
            self.command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().unwrap();
        Server {
            url: String::new(),
            token: TOKEN.into(),
            command: self.command,
            child,
            log,
            starts: 0,
            http: super::http(),
        }
    }
}

/// A running server. It is killed when dropped, and shows its log if the test failed.
pub struct Server {
    pub url: String,
    pub token: String,
    command: Command,
    child: Child,
    log: NamedTempFile,
    starts: usize,
    http: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
    pub text: String,
}

impl Reply {
    /// The JSON of a reply that must have this status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }
}

impl Server {
    /// With every agent.
    pub async fn start(database: &Database) -> Self {
        Launch::on(&database.url).start().await
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until the log holds `text`.
    pub async fn logs(&self, text: &str) {
        eventually(text, async || self.log().contains(text).then_some(())).await;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// The most bytes that it has had resident.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kilobytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        kilobytes.unwrap().parse::<u64>().unwrap() * 1024
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// SIGTERM, which must end it cleanly.
    pub async fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.exit().await.code(), Some(0));
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Starts it again as before, after [`Self::stop`] or [`Self::kill`]. The port changes.
    pub async fn restart(&mut self) {
        assert!(self.child.try_wait().unwrap().is_some(), "it is still running");
        self.child = self.command.spawn().unwrap();
        self.await_ready().await;
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, |request| request).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, |request| request.json(&body)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, |request| request.json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, |request| request).await
    }

    /// Any request. It carries `self.token` unless that is empty.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        build: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Reply {
        let mut request = self.http.request(method, format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        let response = build(request).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.unwrap();
        Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    /// Every item of a list, across its pages.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self
                .send(Method::GET, path, |request| request.query(&[("after", &after)]))
                .await
                .expect(200);
            items.extend_from_slice(page["items"].as_array().unwrap());
            match page["next"].as_str() {
                Some(next) => after = next.to_owned(),
                None => return items,
            }
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the server to exit", async || self.child.try_wait().unwrap()).await
    }

    async fn await_ready(&mut self) {
        self.starts += 1;
        self.url = eventually("the server to listen", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server exited");
            Some(
                self.log()
                    .split("listening on ")
                    .nth(self.starts)?
                    .split_once(['\n', '"'])?
                    .0
                    .to_owned(),
            )
        })
        .await;
        eventually("readiness", async || (self.get("/readyz").await.status == 200).then_some(()))
            .await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of the server at {} ---\n{}", self.url, self.log());
        }
    }
}
