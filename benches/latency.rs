//! Time from a row's commit to its signed webhook, at 100 writes a second, with default options.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Json;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{interval, timeout};

use common::Server;

const RUNS: usize = 5;
const WRITES: i64 = 1000;
const WARM_UP: i64 = 100;
const PERIOD: Duration = Duration::from_millis(10);

#[tokio::main]
async fn main() -> Result<()> {
    let (sender, mut arrivals) = mpsc::unbounded_channel();
    let receive = async move |Json(body): Json<Value>| {
        drop(sender.send((body["data"]["args"][0].as_i64(), Instant::now())))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive)))
            .into_future(),
    );

    let server = Server::start().await?;
    let client = server.connect().await?;
    client.batch_execute("CREATE TABLE readings (n bigint, value float8)").await?;
    let action = json!({"kind": "webhook", "url": url, "secret": "whsec_YmVuY2htYXJrLXNlY3JldC1iZW5jaG1hcmstc2VjcmV0"});
    server.call(Method::PUT, "actions/hook", action).await?;
    server
        .call(
            Method::PUT,
            "rules/high",
            json!({"source": "ON INSERT ON readings IF value > 10 DO hook[n]"}),
        )
        .await?;
    let insert = client.prepare("INSERT INTO readings VALUES ($1, 20)").await?;

    let mut runs = Vec::new();
    for run in 1..=RUNS {
        let mut beat = interval(PERIOD);
        let mut writes = Vec::new();
        for n in 0..WARM_UP + WRITES {
            beat.tick().await;
            let sent = Instant::now();
            client.execute(&insert, &[&n]).await?;
            writes.push((sent, Instant::now()));
        }
        let mut received = vec![None; writes.len()];
        for _ in 0..writes.len() {
            let (n, at) =
                timeout(Duration::from_secs(30), arrivals.recv()).await?.context("no receiver")?;
            let slot =
                n.and_then(|n| received.get_mut(n as usize)).context("a webhook for no row")?;
            ensure!(slot.replace(at).is_none(), "a webhook came twice");
        }
        let timed = || writes.iter().zip(received.iter().flatten()).skip(WARM_UP as usize);
        let [a, b] = percentiles(
            timed().map(|((_, committed), at)| at.saturating_duration_since(*committed)),
        );
        let [c, d] = percentiles(timed().map(|((sent, committed), _)| *committed - *sent));
        eprintln!("run {run} of {RUNS}: p50 {a:.1?}, p99 {b:.1?}");
        runs.push([a, b, c, d]);
    }
    let [a, b, c, d] = std::array::from_fn(|at| percentiles(runs.iter().map(|run| run[at]))[0]);
    println!("commit to webhook received: p50 {a:.1?}, p99 {b:.1?}");
    println!("the insert and its commit:  p50 {c:.1?}, p99 {d:.1?}");
    server.stop().await
}

/// The median and the 99th percentile.
fn percentiles(times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let mut times: Vec<_> = times.collect();
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}
