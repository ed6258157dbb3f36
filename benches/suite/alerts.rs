//! Alerts with many keys and with few, and a query beside only running it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use crate::figure::{Figure, Goal, RUNS, Series};
use crate::receiver::Receiver;
use crate::stage::{COLUMNS, Stage, rows};

/// So many keys fire and resolve in turn.
const FLIPPING: u64 = 500;
const QUERY_ROWS: u64 = 100_000;
/// One row in a hundred differs from one second to the next.
const QUERY: &str = "SELECT id, key, kind, note,
    amount + CASE kind WHEN 0 THEN extract(epoch FROM now()) ELSE 0 END AS amount FROM events";
const SECONDS: u32 = 10;

pub async fn keys() -> Result<Vec<Figure>> {
    let many = latency("An alert with a million keys, p50", 1_000_000).await?;
    Ok(vec![Figure::beside(&many, &latency("a thousand", 1000).await?, Goal::AtMost(2.0))])
}

/// Every key has a timer, and one in a hundred is firing throughout.
async fn latency(name: &str, keys: u64) -> Result<Series> {
    let (stage, mut receiver) = (Stage::new().await?, Receiver::start().await?);
    let fill = format!(
        "CREATE TABLE devices (id bigint PRIMARY KEY, level int, n bigint, seen_at timestamptz DEFAULT now());
         INSERT INTO devices SELECT id, (id <= {keys} / 100)::int * 9 FROM generate_series(1, {keys}) id"
    );
    stage.run(&fill).await?;
    let server = stage.serve().await?;
    receiver.put_action(&server, "hook", json!({})).await?;
    let rule = "ALERT devices WHILE level > 8 OR seen_at < now() - interval '1 day'";
    for handlers in ["", "DO hook[n] ON RESOLVE DO hook[n]"] {
        server.put_rule("unwell", &format!("{rule} {handlers}")).await?;
        server.sync().await?;
    }
    stage.check("watchword.alerts WHERE state = 'firing'", keys / 100).await?;
    stage.run("VACUUM ANALYZE").await?;
    let flip = |n| {
        let (id, level) = (keys - n % FLIPPING, (1 - n / FLIPPING % 2) * 9);
        format!("UPDATE devices SET level = {level}, n = {n} WHERE id = {id}")
    };
    let mut series = Series::new(name, "ms");
    for _ in 0..RUNS {
        series.add(receiver.latency(&stage.database, flip).await?.p50);
    }
    Ok(series)
}

pub async fn query() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    let fill =
        format!("CREATE TABLE events ({COLUMNS}); INSERT INTO events {}", rows(0, QUERY_ROWS));
    stage.run(&fill).await?;
    stage.run("VACUUM ANALYZE").await?;
    let (mut plain, mut size) =
        (Series::new("only running it", "ms"), Series::new("its result", "kB"));
    for _ in 0..RUNS {
        let before = busy_milliseconds()?;
        for _ in 0..SECONDS {
            stage.database.simple_query(QUERY).await?;
            sleep(Duration::from_millis(200)).await;
        }
        plain.add((busy_milliseconds()? - before) / f64::from(SECONDS));
        size.add(number(&stage, &format!("sum(length(q::text)) / 1000 FROM ({QUERY}) q")).await?);
    }

    let server = stage.serve().await?;
    let rule =
        format!("DEFINE QUERY q AS ({QUERY}) EVERY 1 second PER id; ALERT q WHILE amount < 0");
    server.put_rule("negative", &rule).await?;
    sleep(Duration::from_secs(3)).await;
    let mut ours = Series::new("A query of 100,000 rows, CPU a run", "ms");
    let mut written = Series::new("The same, WAL a run", "kB");
    let sample = async || {
        let changed = number(&stage, "steps -> 0 ->> 0 FROM watchword.rule_progress").await?;
        let wal = number(&stage, "(pg_current_wal_lsn() - '0/0') / 1000").await?;
        anyhow::Ok([changed / (QUERY_ROWS / 100) as f64, busy_milliseconds()?, wal])
    };
    for _ in 0..RUNS {
        let before = sample().await?;
        sleep(Duration::from_secs(SECONDS.into())).await;
        let after = sample().await?;
        let [runs, busy, wal] = [0, 1, 2].map(|at| after[at] - before[at]);
        ensure!((runs - f64::from(SECONDS)).abs() <= 1.0, "the query ran {runs} times");
        ours.add(busy / runs);
        written.add(wal / runs);
    }
    Ok(vec![
        Figure::beside(&ours, &plain, Goal::AtMost(3.0)),
        Figure::beside(&written, &size, Goal::AtMost(0.05)),
    ])
}

async fn number(stage: &Stage, select: &str) -> Result<f64> {
    Ok(stage.database.query_one(&format!("SELECT (SELECT {select})::float8"), &[]).await?.get(0))
}

/// The user and system time of the whole machine, which Linux gives in hundredths.
fn busy_milliseconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let fields = stat.lines().next().context("no stat")?.split_whitespace().skip(1).take(3);
    Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()? * 10.0)
}
