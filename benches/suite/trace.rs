//! What the record of each rule's latest events costs, beside a server that keeps none.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::backlog::{RULE, UNIT, write};
use crate::common::Server;
use crate::figure::{Figure, Goal, RUNS, Series};
use crate::stage::{COLUMNS, Stage, rows};

/// A build without optimisation only shows that the row runs.
const SHRUNK: u64 = if cfg!(debug_assertions) { 100 } else { 1 };
const ROWS: u64 = 1_000_000 / SHRUNK;
const RULES: u64 = 10_000 / SHRUNK;
/// Of each run for memory. All the runs together are more than a record holds.
const FEW_ROWS: u64 = 400;
const WIDE_BYTES: u64 = 200_000 / SHRUNK;
/// The values of `--max-trace`: none, and the default.
const SIZES: [&str; 2] = ["0", "256MB"];
/// Every row leaves a fact with such a rule, and none fires it.
const NOTES_ALL: &str = "ON INSERT ON events IF id < PREV(id) PER ()";
/// By then the allocator has given back what is free.
const REST: Duration = Duration::from_secs(7);

pub async fn measure() -> Result<Vec<Figure>> {
    let wide = |first| {
        let note = format!("repeat(md5(n::text), {})", WIDE_BYTES / 32);
        format!(
            "SELECT n, 0, 0, 0, {note} FROM generate_series({first}, {first} + {FEW_ROWS} - 1) n"
        )
    };
    let many = memory("The traces of 10,000 busy rules", RULES, |first| rows(first, FEW_ROWS));
    Ok(vec![
        pace().await?,
        Figure::alone(many.await?, Goal::AtMost(320.0)),
        Figure::alone(memory("A trace of 200 kB rows", 1, wide).await?, Goal::AtMost(20.0)),
    ])
}

async fn serve(stage: &Stage, size: &str) -> Result<Server> {
    Server::start_with(&[("DATABASE_URL", &stage.url()), ("WATCHWORD_MAX_TRACE", size)]).await
}

async fn staged(rules: impl Iterator<Item = (String, String)>) -> Result<Stage> {
    let stage = Stage::new().await?;
    stage.run(&format!("CREATE TABLE events ({COLUMNS})")).await?;
    let server = stage.serve().await?;
    server.put_rules(rules).await?;
    server.stop().await?;
    Ok(stage)
}

/// Fails unless the rule `r0` has told of the row `last`, exactly if a record is kept.
async fn check(server: &Server, size: &str, last: u64) -> Result<()> {
    let trace = server.call(Method::GET, "rules/r0/trace?limit=1", json!({})).await?;
    let is_told = trace["items"][0]["event"]["new"]["id"] == last;
    ensure!(is_told == (size != "0"), "with --max-trace {size}, the trace is {trace}");
    Ok(())
}

async fn pace() -> Result<Figure> {
    let stage = staged([("r0".into(), RULE.into())].into_iter()).await?;
    let mut series = ["without", "Backlog with a trace"].map(|name| Series::new(name, UNIT));
    // One run differs from the next by more than the goal allows.
    for run in 0..2 * 3 * RUNS {
        // Each goes first in turn.
        let kind = (run + run / 2) % 2;
        write(&stage, 0, ROWS).await?;
        let began = Instant::now();
        let server = serve(&stage, SIZES[kind]).await?;
        server.sync().await?;
        series[kind].add(ROWS as f64 / began.elapsed().as_secs_f64());
        check(&server, SIZES[kind], ROWS - 1).await?;
        server.stop().await?;
        stage.check("watchword.firings", (run as u64 + 1) * ROWS / 100).await?;
        stage.run("TRUNCATE events").await?;
    }
    Ok(Figure::beside(&series[1], &series[0], Goal::AtLeast(0.95)))
}

/// How much more a server holds with a record than without, as rows keep coming.
async fn memory(name: &str, rules: u64, rows: impl Fn(u64) -> String) -> Result<Series> {
    let stage = staged((0..rules).map(|n| (format!("r{n}"), NOTES_ALL.into()))).await?;
    let (mut series, mut without, mut next) = (Series::new(name, "MB"), Vec::new(), 0);
    for size in SIZES {
        let server = serve(&stage, size).await?;
        for run in 0..RUNS {
            stage.run(&format!("INSERT INTO events {}", rows(next))).await?;
            next += FEW_ROWS;
            server.sync().await?;
            sleep(REST / SHRUNK as u32).await;
            let resident = server.resident_bytes()? / 1e6;
            match without.get(run) {
                Some(without) => series.add(f64::max(resident - without, 0.0)),
                None => without.push(resident),
            }
        }
        check(&server, size, next - 1).await?;
        server.stop().await?;
    }
    Ok(series)
}
