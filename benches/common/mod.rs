//! The program under a benchmark: `watchword serve` on a private PostgreSQL with default settings.

use std::ffi::OsString;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_postgres::{Client, NoTls};

/// As long as the README's, since a short one is stretched into a key at each start.
const TOKEN: &str = "benchmark-benchmark-benchmark-benchmark";

/// `WATCHWORD_BIN` names another build, to compare with.
fn program() -> OsString {
    std::env::var_os("WATCHWORD_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_watchword").into())
}

pub struct Server {
    /// Killed when dropped, and its PostgreSQL stops with it.
    pub child: Child,
    url: String,
    pub database_url: String,
    http: reqwest::Client,
    _data: TempDir,
}

impl Server {
    pub async fn start() -> Result<Server> {
        Server::start_with(&[]).await
    }

    /// With these environment variables. A `DATABASE_URL` takes the private PostgreSQL's place.
    pub async fn start_with(settings: &[(&str, &str)]) -> Result<Server> {
        let data = tempfile::tempdir()?;
        let mut child = Command::new(program())
            .args(["serve", "--listen", "127.0.0.1:0"])
            .env("WATCHWORD_DATA_DIR", data.path())
            .env_remove("DATABASE_URL")
            .envs([
                ("WATCHWORD_TOKEN", TOKEN),
                ("WATCHWORD_LOG", "watchword=info"),
                ("NO_PROXY", "127.0.0.1"),
            ])
            .envs(settings.iter().copied())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut log = BufReader::new(child.stderr.take().context("no log")?).lines();
        let mut find = async |scheme: &str| -> Result<String> {
            let mut last = String::new();
            while let Some(line) = log.next_line().await? {
                if let Some(at) = line.find(scheme) {
                    return Ok(line[at..].trim_end_matches('/').to_owned());
                }
                last = line;
            }
            anyhow::bail!("the server did not start: {last}")
        };
        let database_url = match settings.iter().find(|(name, _)| *name == "DATABASE_URL") {
            Some((_, url)) => (*url).to_owned(),
            None => find("postgres://").await?,
        };
        let url = find("http://").await?;
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        let http = reqwest::Client::builder().no_proxy().build()?;
        Ok(Server { child, url, database_url, http, _data: data })
    }

    pub async fn connect(&self) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.database_url, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// A call to the API that must succeed.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        Ok(self.send(method, path, body).await?.json().await?)
    }

    /// The same for one that may answer with no body.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> Result<reqwest::Response> {
        let request = self.http.request(method, format!("{}/v1/{path}", self.url));
        let response = request.bearer_auth(TOKEN).json(&body).send().await?;
        ensure!(response.status().is_success(), "{path}: {}", response.text().await?);
        Ok(response)
    }

    pub async fn stop(mut self) -> Result<()> {
        let pid =
            nix::unistd::Pid::from_raw(self.child.id().context("it has ended")?.cast_signed());
        nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM)?;
        ensure!(self.child.wait().await?.success(), "the server did not stop cleanly");
        Ok(())
    }
}
