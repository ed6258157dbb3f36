//! Working off rows that were written while the reader was away, beside Drasi and `COPY`.

use std::pin::pin;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use nix::sys::signal::Signal;
use tokio::process::Command;

use crate::figure::{Figure, Goal, RUNS, Series};
use crate::peer::{self, Peer};
use crate::stage::{COLUMNS, Stage, UNFILTERED, rows};

const ROWS: u64 = 1_000_000;
const DRASI_ROWS: u64 = 100_000;
const STATEMENT: u64 = 1000;
pub const UNIT: &str = "rows/s";
pub const RULE: &str =
    "ON (INSERT ON events IF kind = 0) FOLLOWED-BY (INSERT ON events IF kind = 1)
                    WITHIN 1 hour PER key";

pub async fn beside_copy() -> Result<Vec<Figure>> {
    let [ours, copying] = watchword().await?;
    Ok(vec![Figure::beside(&ours, &copying, Goal::AtLeast(1.0))])
}

pub async fn beside_drasi() -> Result<Vec<Figure>> {
    let (theirs, [ours, _]) = (drasi().await?, watchword().await?);
    Ok(vec![Figure::beside(&ours, &theirs, Goal::AtLeast(5.0))])
}

/// Watchword's runs, and those of `COPY` between them.
async fn watchword() -> Result<[Series; 2]> {
    let stage = Stage::new().await?;
    stage.run(&format!("CREATE TABLE events ({COLUMNS}); CREATE TABLE bare ({COLUMNS})")).await?;
    let server = stage.serve().await?;
    server.put_rule("pairs", RULE).await?;
    server.stop().await?;
    let (mut ours, mut copying) = (Series::new("Backlog", UNIT), Series::new("`COPY`", UNIT));
    for run in 1..=RUNS as u64 {
        write(&stage, 0, ROWS).await?;
        let began = Instant::now();
        let server = stage.serve().await?;
        server.sync().await?;
        ours.add(ROWS as f64 / began.elapsed().as_secs_f64());
        server.stop().await?;
        stage.check("watchword.firings", run * ROWS / 100).await?;
        copying.add(ROWS as f64 / copy(&stage).await?);
        stage.run("TRUNCATE events, bare").await?;
    }
    Ok([ours, copying])
}

pub async fn write(stage: &Stage, first: u64, count: u64) -> Result<()> {
    for first in (first..first + count).step_by(STATEMENT as usize) {
        let rows = rows(first, STATEMENT);
        stage.run(&format!("{UNFILTERED}; INSERT INTO events {rows}; COMMIT")).await?;
    }
    Ok(())
}

/// The seconds that the rows of `events`, ready in memory as text, take into `bare`.
async fn copy(stage: &Stage) -> Result<f64> {
    let lines = stage.database.copy_out("COPY events TO STDOUT").await?;
    let text = Bytes::from(lines.try_collect::<Vec<_>>().await?.concat());
    let began = Instant::now();
    let mut sink = pin!(stage.database.copy_in("COPY bare FROM STDIN").await?);
    for chunk in text.chunks(64 << 10) {
        sink.feed(text.slice_ref(chunk)).await?;
    }
    ensure!(sink.finish().await? == ROWS, "rows were not copied");
    Ok(began.elapsed().as_secs_f64())
}

/// Drasi is frozen while rows are written, so its start is not timed.
async fn drasi() -> Result<Series> {
    let driver = peer::install("drasi").await?.join("release/examples/drasi-driver");
    let stage = Stage::with(&[("wal_level", "logical")]).await?;
    stage.run(&format!("CREATE TABLE events ({COLUMNS}, PRIMARY KEY (id))")).await?;
    stage.run("CREATE PUBLICATION drasi FOR TABLE events").await?;
    let mut peer =
        Peer::start(Command::new(driver).arg(stage.port.to_string()).arg(&stage.password))?;
    peer.says("ready").await?;
    let mut series = Series::new("Drasi", UNIT);
    for run in 1..=RUNS as u64 {
        peer.signal(Signal::SIGSTOP)?;
        write(&stage, run * DRASI_ROWS, DRASI_ROWS).await?;
        stage.run(&format!("INSERT INTO events VALUES ({run}, 0, 1, 0, 'last')")).await?;
        let began = Instant::now();
        peer.signal(Signal::SIGCONT)?;
        let (count, expected) = (peer.says("count").await?, run * (DRASI_ROWS / 100 + 1));
        series.add(DRASI_ROWS as f64 / began.elapsed().as_secs_f64());
        ensure!(count == expected.to_string(), "Drasi gave {count} results, not {expected}");
    }
    Ok(series)
}
