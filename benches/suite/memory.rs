//! Rules over a million rows or keys: what they hold, and what that costs the others.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::common::Server;
use crate::figure::{Figure, Goal, Series};
use crate::receiver::Receiver;
use crate::stage::{COLUMNS, Stage, rows};

const RUNS: usize = 3;
const MILLION: u64 = 1_000_000;
/// The allocator gives back what is free once the process has been idle for two of these.
const REST: Duration = Duration::from_millis(3500);
/// The most CPU time in one of them, in seconds, that counts as idle.
const IDLE: f64 = 0.06;

impl Server {
    async fn data_at_rest(&self) -> Result<f64> {
        self.catch_up().await?;
        // A state that has grown is checkpointed for a while, a range at a time.
        let mut idle = 0;
        for _ in 0..20 {
            let before = self.cpu_seconds()?;
            sleep(REST).await;
            idle = if self.cpu_seconds()? - before < IDLE { idle + 1 } else { 0 };
            if idle == 2 {
                break;
            }
        }
        self.data_bytes()
    }

    async fn catch_up(&self) -> Result<()> {
        while self.call(Method::POST, "sync", json!({})).await?["synced"] != true {}
        Ok(())
    }

    async fn stats(&self, rule: &str) -> Result<Value> {
        Ok(self.call(Method::GET, &format!("rules/{rule}"), json!({})).await?["stats"].take())
    }

    async fn delete_rule(&self, rule: &str) -> Result<()> {
        self.send(Method::DELETE, &format!("rules/{rule}"), json!({})).await.map(drop)
    }
}

/// A table whose rows fall due in the order of their ids, and have a note of so many bytes.
fn trials(table: &str, count: u64, note: u64) -> String {
    format!(
        "CREATE TABLE {table} AS SELECT id, now() + interval '1 day' + id * interval '1 second' AS ends,
             left(repeat(md5(id::text), {note} / 32 + 1), {note}) AS note FROM generate_series(1, {count}) id;
         ALTER TABLE {table} ADD PRIMARY KEY (id);"
    )
}

/// It leaves the rules `few` and `many` running, each on the table of its name.
async fn timers(count: u64, note: u64, name: &str) -> Result<(Figure, Server, Stage)> {
    let stage = Stage::new().await?;
    stage.run(&(trials("few", 1000, note) + &trials("many", count, note))).await?;
    let (server, mut bytes) = (stage.serve().await?, Series::new(name, "bytes"));
    server.put_rule("few", "ON few DUE ends").await?;
    server.put_rule("many", "ON few DUE ends").await?;
    let before = server.data_at_rest().await?;
    for _ in 0..RUNS {
        server.delete_rule("many").await?;
        server.put_rule("many", "ON many DUE ends").await?;
        bytes.add((server.data_at_rest().await? - before) / (count - 1000) as f64);
        stage.check("watchword.timer_rows", 1000 + count).await?;
    }
    Ok((Figure::alone(bytes, Goal::AtMost(200.0)), server, stage))
}

pub async fn due() -> Result<Vec<Figure>> {
    let wide = async { Ok(timers(20_000, 20_000, "A timer on 20,000 rows of 20 kB").await?.0) };
    let narrow = timers(MILLION, 230, "A timer on a million rows of 270 bytes");
    let ((narrow, server, stage), wide) = tokio::try_join!(narrow, wide)?;

    let mut pages = [("few", "of a thousand"), ("many", "A page of ten of a million timers")]
        .map(|(rule, name)| (format!("rules/{rule}/partial?limit=10"), Series::new(name, "ms")));
    for run in 0..2 * 5 {
        let (began, (path, series)) = (Instant::now(), &mut pages[run % 2]);
        let page = server.call(Method::GET, path, json!({})).await?;
        series.add(began.elapsed().as_secs_f64() * 1e3);
        ensure!(page["items"][9]["events"][0]["new"]["id"] == 10, "not the first page: {page}");
    }

    let mut stall = Series::new("A writer behind an `ALTER TABLE` in the first scan", "s");
    let (migration, writer) = (stage.connect().await?, stage.connect().await?);
    let locks = async |test: &str| -> Result<bool> {
        let sql = format!("SELECT FROM pg_locks WHERE relation = 'many'::regclass AND {test}");
        Ok(!writer.query(&sql, &[]).await?.is_empty())
    };
    let is_scan =
        "pid IN (SELECT pid FROM pg_stat_activity WHERE query LIKE 'SELECT watchword.log_bytes%')";
    for run in 0..RUNS {
        server.delete_rule("many").await?;
        while locks("true").await? {}
        server.put_rule("many", "ON many DUE ends").await?;
        while !locks(is_scan).await? {}
        let sql = format!("ALTER TABLE many ADD added_{run} int");
        let alter = async { Ok(migration.batch_execute(&sql).await?) };
        let write = async {
            let (began, sql) = (Instant::now(), "UPDATE many SET note = 'written' WHERE id = 1");
            while !locks("NOT granted").await? && began.elapsed() < Duration::from_millis(100) {}
            writer.batch_execute(sql).await?;
            anyhow::Ok(began.elapsed().as_secs_f64())
        };
        stall.add(tokio::try_join!(alter, write)?.1);
    }
    server.catch_up().await?;
    let pages_end = format!("rules/many/partial?after={}", MILLION - 1);
    let last = server.call(Method::GET, &pages_end, json!({})).await?;
    ensure!(last["items"][0]["events"][0]["new"]["id"] == MILLION, "not every row has a timer");

    let page = Figure::beside(&pages[1].1, &pages[0].1, Goal::AtMost(2.0));
    Ok(vec![narrow, wide, page, Figure::alone(stall, Goal::AtMost(1.0))])
}

pub async fn readings() -> Result<Vec<Figure>> {
    let (stage, mut figures) = (Stage::new().await?, Vec::new());
    stage.run(&trials("trials", MILLION, 230)).await?;
    let cases = [
        ("id", "`WHILE` on a million rows, at its peak"),
        ("(-id)", "The same with a key that is not the table's"),
    ];
    for (key, name) in cases {
        let mut peak = Series::new(name, "MB");
        for _ in 0..RUNS {
            let server = stage.serve().await?;
            let rule =
                format!("DEFINE INTERVAL x AS trials WHILE note = '' PER {key}; ON x LASTS 1 hour");
            server.put_rule("while", &rule).await?;
            server.catch_up().await?;
            peak.add(server.peak_bytes()? / 1e6);
            let stats = server.stats("while").await?;
            let has_seen_all = |steps: &Vec<Value>| steps.iter().any(|it| it["seen"] == MILLION);
            ensure!(
                stats["steps"].as_array().is_some_and(has_seen_all),
                "rows are missing: {stats}"
            );
            server.delete_rule("while").await?;
            server.stop().await?;
        }
        figures.push(Figure::alone(peak, Goal::AtMost(150.0)));
    }
    Ok(figures)
}

async fn remembered(step: &str, name: &str) -> Result<Figure> {
    let stage = Stage::new().await?;
    stage.run(&format!("CREATE TABLE events ({COLUMNS})")).await?;
    let (server, mut bytes) = (stage.serve().await?, Series::new(name, "bytes"));
    server.put_rule("keys", &format!("ON {step} PER id")).await?;
    stage.run(&format!("INSERT INTO events {}", rows(0, 1000))).await?;
    let (before, mut keys) = (server.data_at_rest().await?, 1000);
    // The later runs are past the cap, and each replaces a part of the keys.
    for count in [MILLION - keys, MILLION / 10, MILLION / 10] {
        stage.run(&format!("INSERT INTO events {}", rows(keys, count))).await?;
        keys += count;
        bytes.add((server.data_at_rest().await? - before) / (MILLION - 1000) as f64);
        let stats = server.stats("keys").await?;
        let is_bounded = stats["remembered_keys"] == MILLION && stats["dropped"] == keys - MILLION;
        ensure!(is_bounded, "not a million of {keys} keys: {stats}");
    }
    Ok(Figure::alone(bytes, Goal::AtMost(200.0)))
}

pub async fn keys() -> Result<Vec<Figure>> {
    let previous = remembered("INSERT ON events IF amount > PREV(amount)", "A key of `PREV`");
    let counted = remembered("(INSERT ON events){3}", "A key of `E{3}`");
    Ok(<[_; 2]>::from(tokio::try_join!(previous, counted)?).into())
}

pub async fn checkpoint() -> Result<Vec<Figure>> {
    let (stage, mut receiver) = (Stage::new().await?, Receiver::start().await?);
    stage.run(&format!("CREATE TABLE events ({COLUMNS}); CREATE TABLE ends (id bigint)")).await?;
    stage.run("CREATE TABLE canary (id bigint)").await?;
    let server = stage.serve().await?;
    receiver.put_action(&server, "hook", json!({})).await?;
    server.put_rule("canary", "ON INSERT ON canary USING (max_rate = none) DO hook[id]").await?;
    // Each edit changes a duration and what the rule keeps, so that all its state is written anew.
    let rule = |run: usize| {
        let (days, throttle) = (run + 1, ["", ", throttle = '1 second'"][run % 2]);
        format!(
            "ON INSERT ON events FOLLOWED-BY INSERT ON ends WITHIN {days} days PER id
             USING (max_partial = 2000000{throttle})"
        )
    };
    server.put_rule("open", &rule(0)).await?;
    let write = |n| format!("INSERT INTO canary VALUES ({n})");
    let mut alone = Series::new("The canary before that, p99", "ms");
    alone.add(receiver.latency(&stage.database, write).await?.p99);
    stage.run(&format!("INSERT INTO events {}", rows(0, MILLION))).await?;
    server.catch_up().await?;

    let mut beside = Series::new("A checkpoint of a million partial matches, canary's p99", "ms");
    let writer = stage.connect().await?;
    for run in 1..=RUNS {
        let newest = "SELECT max(n) FROM watchword.rule_state";
        let newest: i64 = writer.query_one(newest, &[]).await?.get(0);
        let is_done = std::cell::Cell::new(false);
        let rewrite = async {
            sleep(Duration::from_millis(600)).await;
            server.put_rule("open", &rule(run)).await?;
            // Each commit of the rule writes one range.
            let old = format!("SELECT FROM watchword.rule_state WHERE n <= {newest} LIMIT 1");
            while !writer.query(&old, &[]).await?.is_empty() {
                writer.batch_execute("INSERT INTO ends VALUES (-1)").await?;
                server.catch_up().await?;
            }
            is_done.set(true);
            anyhow::Ok(())
        };
        let watch = async {
            let mut worst = 0_f64;
            while !is_done.get() {
                worst = worst.max(receiver.latency(&stage.database, write).await?.p99);
            }
            Ok(worst)
        };
        beside.add(tokio::try_join!(rewrite, watch)?.1);
        let stats = server.stats("open").await?;
        ensure!(stats["partial_matches"] == MILLION, "partial matches were lost: {stats}");
    }
    Ok([beside, alone].map(|series| Figure::alone(series, Goal::AtMost(100.0))).into())
}
