//! Whether a receiver that hangs, with many deliveries waiting, slows another action. The run fails
//! if the 99th percentile from commit to webhook more than doubles.

mod common;
#[path = "common/timing.rs"]
mod timing;

use anyhow::ensure;
use reqwest::Method;
use serde_json::json;

use common::Server;
use timing::Timer;

const WAITING: i64 = 100_000;
const SAMPLES: usize = 3000;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    let mut timer = Timer::new(&server).await?;
    let [p50, alone] = timer.measure(SAMPLES).await?;
    println!("alone: p50 {p50:.1?}, p99 {alone:.1?}");

    timer
        .database
        .execute("INSERT INTO hang SELECT generate_series(1, $1::bigint)", &[&WAITING])
        .await?;
    server.call(Method::POST, "sync", json!({})).await?;
    let [p50, beside] = timer.measure(SAMPLES).await?;
    println!("beside {WAITING} waiting: p50 {p50:.1?}, p99 {beside:.1?}");
    println!("p99 ratio: {:.2}", beside.div_duration_f64(alone));

    let count =
        "SELECT count(*) FROM watchword.deliveries WHERE action = 'hang' AND state = 'pending'";
    let waiting: i64 = timer.database.query_one(count, &[]).await?.get(0);
    server.stop().await?;
    ensure!(waiting == WAITING, "{waiting} deliveries were waiting, not {WAITING}");
    ensure!(beside <= 2 * alone, "the 99th percentile more than doubled");
    Ok(())
}
