//! Whether a receiver that hangs, with many deliveries waiting, slows another action.
//!
//! `cargo bench --bench isolation -- [WAITING [SAMPLES]]` runs the program on a private PostgreSQL.
//! Rows are inserted at a steady rate, and each is timed from its `INSERT` to its webhook. The
//! run fails if the 99th percentile more than doubles.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio_postgres::{Client, NoTls};

const TOKEN: &str = "bench";
const INTERVAL: Duration = Duration::from_millis(10);
const WARM_UP: usize = 200;
const PATIENCE: Duration = Duration::from_secs(300);

#[tokio::main]
async fn main() -> Result<()> {
    let numbers =
        Vec::from_iter(std::env::args().skip(1).filter_map(|arg| arg.parse::<usize>().ok()));
    let (waiting, samples) =
        (*numbers.first().unwrap_or(&100_000), *numbers.get(1).unwrap_or(&3000));
    ensure!(samples > 0, "there must be at least one sample");

    let dir = tempfile::tempdir_in("/tmp")?;
    // As root, PostgreSQL runs as another user.
    std::fs::set_permissions(&dir, std::fs::Permissions::from_mode(0o755))?;
    let port = TcpListener::bind("127.0.0.1:0").await?.local_addr()?.port();
    let mut server = Command::new(env!("CARGO_BIN_EXE_watchword"))
        .args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--postgres-port",
            &port.to_string(),
            "--data-dir",
        ])
        .arg(dir.path())
        .envs([
            ("WATCHWORD_TOKEN", TOKEN),
            ("WATCHWORD_LOG", "watchword=info"),
            ("DATABASE_URL", ""),
        ])
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut log = BufReader::new(server.stderr.take().context("the server has no log")?).lines();
    let mut before = String::new();
    let api = loop {
        let line = log.next_line().await?.with_context(|| format!("the server ended: {before}"))?;
        if let Some((_, url)) = line.split_once("listening on ") {
            break url.to_owned();
        }
        before = line;
    };
    tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
    let password = std::fs::read_to_string(dir.path().join("password"))?;
    let address = format!("host=127.0.0.1 port={port} user=postgres password={}", password.trim());
    let (database, connection) = tokio_postgres::connect(&address, NoTls).await?;
    tokio::spawn(connection);

    let (receiver, arrivals) = receiver().await?;
    let mut bench = Bench { database, arrivals, api };
    bench.set_up(&receiver).await?;
    bench.measure(WARM_UP).await?;
    let alone = report("alone", bench.measure(samples).await?);
    bench.pile_up(waiting).await?;
    let beside = report(&format!("beside {waiting} waiting"), bench.measure(samples).await?);
    println!("p99 ratio: {:.2}", beside / alone);
    ensure!(beside <= 2.0 * alone, "the 99th percentile more than doubled");
    Ok(())
}

/// Serves `/hang`, and `/healthy`, which reports each call's first argument and when it came.
async fn receiver() -> Result<(String, mpsc::UnboundedReceiver<(usize, Instant)>)> {
    let (sender, arrivals) = mpsc::unbounded_channel();
    let healthy = async move |axum::Json(body): axum::Json<Value>| {
        let _ = sender
            .send((body["data"]["args"][0].as_u64().unwrap_or_default() as usize, Instant::now()));
    };
    let app = axum::Router::new()
        .route("/healthy", post(healthy))
        .route("/hang", post(std::future::pending::<()>));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok((url, arrivals))
}

struct Bench {
    database: Client,
    arrivals: mpsc::UnboundedReceiver<(usize, Instant)>,
    api: String,
}

impl Bench {
    async fn set_up(&self, receiver: &str) -> Result<()> {
        let http = reqwest::Client::builder().no_proxy().build()?;
        for name in ["healthy", "hang"] {
            self.database.batch_execute(&format!("CREATE TABLE {name} (n int8)")).await?;
            let action = json!({"kind": "webhook", "url": format!("{receiver}/{name}")});
            let rule = json!({"source": format!("ON INSERT ON {name} DO {name}[n]")});
            for (kind, body) in [("actions", action), ("rules", rule)] {
                let put = http.put(format!("{}/v1/{kind}/{name}", self.api)).bearer_auth(TOKEN);
                put.json(&body).send().await?.error_for_status()?;
            }
        }
        Ok(())
    }

    async fn pile_up(&self, waiting: usize) -> Result<()> {
        self.database
            .batch_execute(&format!("INSERT INTO hang SELECT generate_series(1, {waiting})"))
            .await?;
        let count =
            "SELECT count(*) FROM watchword.deliveries WHERE action = 'hang' AND state = 'pending'";
        let started = Instant::now();
        while self.database.query_one(count, &[]).await?.get::<_, i64>(0) < waiting as i64 {
            ensure!(started.elapsed() < PATIENCE, "the deliveries were not all stored");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// Inserts do not wait for webhooks, so a stall counts against every row that it delays.
    async fn measure(&mut self, samples: usize) -> Result<Vec<Duration>> {
        let insert = self.database.prepare("INSERT INTO healthy VALUES ($1)").await?;
        let (mut ticks, mut sent) = (tokio::time::interval(INTERVAL), Vec::new());
        for n in 0..samples as i64 {
            ticks.tick().await;
            sent.push(Instant::now());
            self.database.execute(&insert, &[&n]).await?;
        }
        let mut latencies = Vec::new();
        while latencies.len() < samples {
            let (n, at) = tokio::time::timeout(PATIENCE, self.arrivals.recv())
                .await?
                .context("the receiver ended")?;
            latencies.push(at - sent[n]);
        }
        Ok(latencies)
    }
}

/// Prints percentiles in milliseconds, and gives back the 99th.
fn report(title: &str, mut latencies: Vec<Duration>) -> f64 {
    latencies.sort();
    let [p50, p99, most] = [50, 99, 100]
        .map(|p| latencies[(latencies.len() * p).div_ceil(100) - 1].as_secs_f64() * 1000.0);
    println!(
        "{title}: {} webhooks, p50 {p50:.1} ms, p99 {p99:.1} ms, slowest {most:.1} ms",
        latencies.len()
    );
    p99
}
