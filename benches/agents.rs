//! What a second agent adds, and how long a takeover takes: `cargo bench --bench agents`.

#[expect(dead_code, reason = "no process here runs both agents")]
mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::Method;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;

use common::Server;

const RUNS: usize = 5;
const ROWS: i64 = 500_000;
const DELIVERIES: i64 = 10_000;
const TABLES: [&str; 2] = ["a", "b"];

#[tokio::main]
async fn main() -> Result<()> {
    // It has the database and the API, and an action agent.
    let first = Server::start_with(&[("WATCHWORD_AGENTS", "action")]).await?;
    let database = first.connect().await?;
    let start = async |kind| {
        Server::start_with(&[("DATABASE_URL", &first.database_url), ("WATCHWORD_AGENTS", kind)])
            .await
    };
    let mut agents = vec![start("trigger").await?];
    for table in TABLES {
        database
            .batch_execute(&format!("CREATE TABLE {table} (id int, key int, kind int)"))
            .await?;
        // No row of this can be left out by the trigger.
        let rule = format!(
            "ON (INSERT ON {table} IF kind = 0) IMMEDIATE-FOLLOWED-BY INSERT ON {table} PER key"
        );
        first.call(Method::PUT, &format!("rules/{table}"), json!({"source": rule})).await?;
    }
    println!("Medians of {RUNS} runs");
    println!(
        "One trigger agent: {:.0} rows/s",
        median(async || backlog(&first, &database).await).await?
    );
    agents.push(start("trigger").await?);
    until(&database, "(SELECT count(DISTINCT owner) FROM watchword.shards) = 2").await?;
    println!("Two: {:.0} rows/s", median(async || backlog(&first, &database).await).await?);

    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let takeover = median(async || {
            let (victim, began) = (agents.remove(0), Instant::now());
            kill(Pid::from_raw(victim.child.id().context("it has ended")?.cast_signed()), signal)?;
            first.call(Method::POST, "sync", json!({})).await?;
            let seconds = began.elapsed().as_secs_f64();
            drop(victim);
            agents.push(start("trigger").await?);
            until(&database, "(SELECT count(DISTINCT owner) FROM watchword.shards) = 2").await?;
            Ok(seconds)
        });
        println!("Takeover after {signal}: {:.2} s", takeover.await?);
    }

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let hook = json!({"kind": "webhook", "url": format!("http://{}/", listener.local_addr()?), "concurrency": 500});
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", post(async || ()))).into_future(),
    );
    database.batch_execute("CREATE TABLE c (id int)").await?;
    first.call(Method::PUT, "actions/hook", hook).await?;
    let rule = json!({"source": "ON INSERT ON c USING (max_rate = none) DO hook"});
    first.call(Method::PUT, "rules/c", rule).await?;
    println!(
        "One action agent: {:.0} webhooks/s",
        median(async || deliver(&first, &database).await).await?
    );
    agents.push(start("action").await?);
    println!("Two: {:.0} webhooks/s", median(async || deliver(&first, &database).await).await?);
    for agent in agents {
        agent.stop().await?;
    }
    first.stop().await
}

async fn median(mut run: impl AsyncFnMut() -> Result<f64>) -> Result<f64> {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push(run().await?);
    }
    runs.sort_by(f64::total_cmp);
    Ok(runs[RUNS / 2])
}

async fn until(database: &Client, condition: &str) -> Result<()> {
    let wait = async {
        while !database.query_one(&format!("SELECT {condition}"), &[]).await?.get::<_, bool>(0) {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    timeout(Duration::from_secs(120), wait).await.with_context(|| format!("never {condition}"))?
}

async fn count(database: &Client, from: &str) -> Result<i64> {
    Ok(database.query_one(&format!("SELECT count(*) FROM {from}"), &[]).await?.get(0))
}

/// Rows a second, from the commit that holds both tables' rows until all are judged.
async fn backlog(server: &Server, database: &Client) -> Result<f64> {
    let rows = format!("SELECT n, n / 100 % 1000, n % 100 FROM generate_series(0, {ROWS} - 1) n");
    let writes = TABLES.map(|table| format!("INSERT INTO {table} {rows};")).concat();
    database.batch_execute(&format!("BEGIN; {writes}")).await?;
    let (before, began) = (count(database, "watchword.firings").await?, Instant::now());
    database.batch_execute("COMMIT").await?;
    server.call(Method::POST, "sync", json!({})).await?;
    let rate = (2 * ROWS) as f64 / began.elapsed().as_secs_f64();
    ensure!(count(database, "watchword.firings").await? == before + 2 * ROWS / 100, "wrong count");
    Ok(rate)
}

/// Webhooks a second, from one statement until none is pending.
async fn deliver(server: &Server, database: &Client) -> Result<f64> {
    const DELIVERED: &str = "watchword.deliveries WHERE state = 'delivered'";
    database.batch_execute("VACUUM ANALYZE watchword.deliveries").await?;
    let (before, began) = (count(database, DELIVERED).await?, Instant::now());
    database
        .batch_execute(&format!("INSERT INTO c SELECT generate_series(1, {DELIVERIES})"))
        .await?;
    server.call(Method::POST, "sync", json!({})).await?;
    until(database, "NOT EXISTS (SELECT FROM watchword.deliveries WHERE state = 'pending')")
        .await?;
    let rate = DELIVERIES as f64 / began.elapsed().as_secs_f64();
    ensure!(count(database, DELIVERED).await? == before + DELIVERIES, "wrong count");
    Ok(rate)
}
