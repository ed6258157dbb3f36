//! From a row to its webhook, beside graphile-worker and beside a receiver that hangs.

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::common::Server;
use crate::figure::{Figure, Goal, RUNS, Series};
use crate::peer::{self, Peer};
use crate::receiver::Receiver;
use crate::stage::{COLUMNS, Stage, rows};

const ROWS: u64 = 10_000;
const STATEMENT: u64 = 100;
const WAITING: u64 = 100_000;
/// As many as tuned graphile-worker takes from its queue at once.
const TUNED_CONCURRENCY: u32 = 500;

const ADD_JOB: &str = "
    CREATE FUNCTION add_job() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM graphile_worker.add_job('post', json_build_object('args', ARRAY[NEW.id], 'new', NEW));
        RETURN NULL;
    END $$;
    CREATE TRIGGER add_job AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION add_job()";

/// One system on a PostgreSQL of its own, which posts each row of `events` to its receiver.
struct Sender<Process> {
    process: Process,
    receiver: Receiver,
    stage: Stage,
}

impl Sender<Server> {
    async fn watchword(action: Value) -> Result<Self> {
        let (stage, receiver) = (Stage::new().await?, Receiver::start().await?);
        let sender = Sender { process: stage.serve().await?, receiver, stage };
        sender.watch("events", "hook", action).await?;
        Ok(sender)
    }

    async fn watch(&self, table: &str, path: &str, action: Value) -> Result<()> {
        self.stage.run(&format!("CREATE TABLE {table} ({COLUMNS})")).await?;
        self.receiver.put_action(&self.process, path, action).await?;
        // The test for loops would add pauses of its own, and the peer has none.
        let rule = format!("ON INSERT ON {table} USING (max_rate = none) DO {path}[id]");
        self.process.put_rule(table, &rule).await
    }
}

impl Sender<Peer> {
    async fn graphile(mode: &str) -> Result<Self> {
        let folder = peer::install("graphile").await?;
        let (stage, receiver) = (Stage::new().await?, Receiver::start().await?);
        let args = ["worker.js", &stage.url(), &receiver.url("hook"), mode];
        let mut process = Peer::start(Command::new("node").args(args).current_dir(folder))?;
        process.says("ready").await?;
        stage.run(&format!("CREATE TABLE events ({COLUMNS}); {ADD_JOB}")).await?;
        Ok(Sender { process, receiver, stage })
    }
}

impl<Process> Sender<Process> {
    /// Rows a second, from the first insert to the last webhook.
    async fn throughput(&mut self) -> Result<f64> {
        let (began, next) = (Instant::now(), self.receiver.next);
        for first in (next..next + ROWS).step_by(STATEMENT as usize) {
            self.stage.run(&format!("INSERT INTO events {}", rows(first, STATEMENT))).await?;
        }
        let last = self.receiver.take(ROWS).await?.into_iter().max().context("no rows")?;
        // A queue that is not vacuumed slows each run more than the one before.
        self.stage.run("VACUUM ANALYZE").await?;
        Ok(ROWS as f64 / (last - began).as_secs_f64())
    }

    async fn latency(&mut self, [p50, p99]: &mut [Series; 2]) -> Result<()> {
        let write = |n| format!("INSERT INTO events {}", rows(n, 1));
        let latency = self.receiver.latency(&self.stage.database, write).await?;
        p50.add(latency.p50);
        p99.add(latency.p99);
        Ok(())
    }
}

pub async fn throughput() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (mode, action, goal) in
        [("default", json!({}), 5.0), ("tuned", json!({"concurrency": TUNED_CONCURRENCY}), 1.0)]
    {
        let (mut watchword, mut graphile) =
            (Sender::watchword(action).await?, Sender::graphile(mode).await?);
        let [mut ours, mut theirs] = ["Row to webhook", "graphile-worker"]
            .map(|name| Series::new(&format!("{name}, {mode}"), "rows/s"));
        for _ in 0..RUNS {
            ours.add(watchword.throughput().await?);
            theirs.add(graphile.throughput().await?);
        }
        figures.push(Figure::beside(&ours, &theirs, Goal::AtLeast(goal)));
    }
    Ok(figures)
}

fn percentiles(name: &str) -> [Series; 2] {
    ["p50", "p99"].map(|percentile| Series::new(&format!("{name}, {percentile}"), "ms"))
}

pub async fn latency() -> Result<Vec<Figure>> {
    let mut watchword = Sender::watchword(json!({})).await?;
    let mut ours = percentiles("Commit to webhook");
    let mut peers = Vec::new();
    for mode in ["default", "tuned"] {
        peers.push((
            Sender::graphile(mode).await?,
            percentiles(&format!("graphile-worker, {mode}")),
        ));
    }
    for _ in 0..RUNS {
        watchword.latency(&mut ours).await?;
        for (graphile, theirs) in &mut peers {
            graphile.latency(theirs).await?;
        }
    }
    let pairs = peers.iter().flat_map(|(_, theirs)| ours.iter().zip(theirs));
    Ok(pairs.map(|(ours, theirs)| Figure::beside(ours, theirs, Goal::AtMost(1.0))).collect())
}

pub async fn isolation() -> Result<Vec<Figure>> {
    let mut sender = Sender::watchword(json!({})).await?;
    let (mut alone, mut beside) =
        (percentiles("none waiting"), percentiles("100,000 wait for a receiver that hangs"));
    sender.watch("stuck", "hang", json!({})).await?;
    for _ in 0..RUNS {
        sender.latency(&mut alone).await?;
    }
    sender.stage.run(&format!("INSERT INTO stuck {}", rows(0, WAITING))).await?;
    sender.process.sync().await?;
    for _ in 0..RUNS {
        sender.latency(&mut beside).await?;
    }
    let waiting = "watchword.deliveries WHERE action = 'hang' AND state = 'pending'";
    sender.stage.check(waiting, WAITING).await?;
    Ok(vec![Figure::beside(&beside[1], &alone[1], Goal::AtMost(2.0))])
}
