//! Time from a row's commit to its signed webhook, at 100 writes a second.

mod common;
#[path = "common/timing.rs"]
mod timing;

use common::Server;
use timing::{Timer, percentiles};

const RUNS: usize = 5;
const SAMPLES: usize = 1000;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    let mut timer = Timer::new(&server).await?;
    let mut runs = Vec::new();
    for run in 1..=RUNS {
        let [p50, p99] = timer.measure(SAMPLES).await?;
        eprintln!("run {run} of {RUNS}: p50 {p50:.1?}, p99 {p99:.1?}");
        runs.push([p50, p99]);
    }
    let [p50, p99] = [0, 1].map(|at| percentiles(runs.iter().map(|run| run[at]))[0]);
    println!("commit to webhook received: p50 {p50:.1?}, p99 {p99:.1?}");
    server.stop().await
}
