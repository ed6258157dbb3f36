//! From a row to its webhook, beside graphile-worker and beside a receiver that hangs.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::sleep;

use crate::common::Server;
use crate::figure::{Figure, Goal, RUNS, Series};
use crate::peer::{self, Peer};
use crate::receiver::{Latency, Receiver};
use crate::stage::{COLUMNS, PATIENCE, Stage, rows};

const ROWS: u64 = 10_000;
const STATEMENT: u64 = 100;
const WAITING: u64 = 100_000;
const FLOOD: u64 = 500_000;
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

    async fn latency(&mut self, series: &mut [Series; 2]) -> Result<()> {
        let write = |n| format!("INSERT INTO events {}", rows(n, 1));
        add(series, self.receiver.latency(&self.stage.database, write).await?);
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

fn add([p50, p99]: &mut [Series; 2], latency: Latency) {
    p50.add(latency.p50);
    p99.add(latency.p99);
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

/// Half a million deliveries are going out. Their rule is paused, and then they are discarded.
pub async fn flood() -> Result<Vec<Figure>> {
    let mut sender = Sender::watchword(json!({})).await?;
    let [mut alone, mut paused, mut beside] =
        ["none pending", "Another action after that pause", "Another action during the discard"]
            .map(percentiles);
    let mut pausing = Series::new("Pausing a rule with 500,000 deliveries", "s");
    let mut discarding = Series::new("Discarding them", "s");
    sender.watch("flood", "other", json!({})).await?;
    let Sender { process, receiver, stage } = &mut sender;
    let write = |n| format!("INSERT INTO events {}", rows(n, 1));
    let other = receiver.other.clone();
    let post = async |path: &str| process.call(Method::POST, path, json!({})).await;
    for _ in 0..RUNS {
        add(&mut alone, receiver.latency(&stage.database, write).await?);
        post("actions/other/pause").await?;
        stage.run(&format!("INSERT INTO flood {}", rows(0, FLOOD))).await?;
        process.sync().await?;
        let before = other.requests.load(Relaxed);
        post("actions/other/resume").await?;
        while other.requests.load(Relaxed) < before + 1000 {
            sleep(Duration::from_millis(10)).await;
        }

        let (began, mut seen) = (Instant::now(), (0, Instant::now()));
        let watch = async {
            while seen.1.elapsed() < Duration::from_millis(500) {
                sleep(Duration::from_millis(5)).await;
                let now = other.requests.load(Relaxed);
                seen = if now == seen.0 { seen } else { (now, Instant::now()) };
            }
        };
        tokio::join!(post("rules/flood/pause"), watch).0?;
        pausing.add((seen.1 - began).as_secs_f64());
        add(&mut paused, receiver.latency(&stage.database, write).await?);

        let goes_on = std::cell::Cell::new(true);
        let discard = async {
            let began = Instant::now();
            let reply = post("deliveries/discard?state=pending&rule=flood").await?;
            discarding.add(began.elapsed().as_secs_f64());
            goes_on.set(false);
            anyhow::Ok(reply["discarded"].as_u64().unwrap_or(0))
        };
        let latency = receiver.latency_while(&stage.database, write, || goes_on.get());
        let (discarded, latency) = tokio::try_join!(discard, latency)?;
        add(&mut beside, latency);
        ensure!(
            discarded + other.requests.load(Relaxed) - before == FLOOD,
            "deliveries are unaccounted for"
        );
        post("rules/flood/resume").await?;
        stage.run("VACUUM ANALYZE").await?;
        // As on any server that has run for a while, the next flood finds files of WAL to reuse.
        stage.run("CHECKPOINT").await?;
    }
    let pairs = paused.iter().chain(&beside).zip(alone.iter().cycle());
    let latencies = pairs.map(|(beside, alone)| Figure::beside(beside, alone, Goal::AtMost(2.0)));
    let times =
        [Figure::alone(pausing, Goal::AtMost(1.0)), Figure::alone(discarding, Goal::AtMost(10.0))];
    Ok(times.into_iter().chain(latencies).collect())
}

/// A receiver with 10,000 deliveries waiting is down for `WATCHWORD_BENCH_OUTAGE` minutes, or for three.
pub async fn outage() -> Result<Vec<Figure>> {
    let minutes: u32 =
        std::env::var("WATCHWORD_BENCH_OUTAGE").map_or(Ok(3), |text| text.parse())?;
    let sender = Sender::watchword(json!({})).await?;
    let (other, mut requests) =
        (&sender.receiver.other, Series::new("A receiver that is down", "requests a minute"));
    sender.watch("down", "other", json!({})).await?;
    other.is_down.store(true, Relaxed);
    sender.stage.run(&format!("INSERT INTO down {}", rows(0, ROWS))).await?;
    for minute in 0..minutes {
        let before = other.requests.load(Relaxed);
        sleep(Duration::from_secs(60)).await;
        // The first has the attempts that show it to be down.
        if minute > 0 {
            requests.add((other.requests.load(Relaxed) - before) as f64);
        }
    }
    other.is_down.store(false, Relaxed);
    let (began, before) = (Instant::now(), other.requests.load(Relaxed));
    while other.requests.load(Relaxed) < before + ROWS && began.elapsed() < PATIENCE {
        sleep(Duration::from_millis(50)).await;
    }
    let mut back = Series::new("Its 10,000 deliveries, once it is back", "s");
    back.add(began.elapsed().as_secs_f64());
    sleep(Duration::from_secs(1)).await;
    sender.stage.check("watchword.deliveries WHERE state = 'delivered'", ROWS).await?;
    Ok(vec![Figure::alone(requests, Goal::AtMost(6.0)), Figure::alone(back, Goal::AtMost(30.0))])
}
