//! Watchword beside itself, with many tables, rules or partial matches and with few.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::common::Server;
use crate::figure::{Figure, Goal, RUNS, Series};
use crate::receiver::Receiver;
use crate::stage::{COLUMNS, Stage, UNFILTERED, rows};

const TABLES: u64 = 250;
const COSENT_RULES: u64 = 150;
const REST: Duration = Duration::from_secs(6);

/// Watchword on a PostgreSQL of its own, with the action `hook`.
struct Setup {
    server: Server,
    receiver: Receiver,
    stage: Stage,
}

impl Setup {
    async fn new(tables: &str) -> Result<Setup> {
        let (stage, receiver) = (Stage::new().await?, Receiver::start().await?);
        stage.run(tables).await?;
        let server = stage.serve().await?;
        receiver.put_action(&server, "hook", json!({})).await?;
        Ok(Setup { server, receiver, stage })
    }

    async fn of_events() -> Result<Setup> {
        Setup::new(&format!("CREATE TABLE events ({COLUMNS})")).await
    }

    async fn of_cosent() -> Result<Setup> {
        let create =
            |t| format!("CREATE TABLE t{t} ({COLUMNS}); INSERT INTO t{t} {};", rows(0, 5000));
        let setup = Setup::new(&(0..TABLES).map(create).collect::<String>()).await?;
        setup.stage.run("VACUUM ANALYZE").await?;
        let rule = |rule| {
            let [a, b, c] = tables_of(rule).map(|t| format!("INSERT ON t{t} IF kind = {rule}"));
            let text = format!(
                "DEFINE EVENT a AS {a}; DEFINE EVENT b AS {b}; DEFINE EVENT c AS {c};
                 DEFINE EVENT both_seen AS a AND b; DEFINE EVENT then_c AS both_seen FOLLOWED-BY c;
                 ON then_c WITHIN 1 minute PER key USING (max_rate = none) DO hook[c.id]"
            );
            (format!("r{rule}"), text)
        };
        setup.server.put_rules((0..COSENT_RULES).map(rule)).await?;
        Ok(setup)
    }
}

/// Each table has one or two rules.
fn tables_of(rule: u64) -> [u64; 3] {
    [0, 1, 2].map(|step| (3 * rule + step) % TABLES)
}

pub async fn cosent() -> Result<Vec<Figure>> {
    let (mut many, mut one) = (Setup::of_cosent().await?, Setup::of_events().await?);
    one.server.put_rule("one", "ON INSERT ON events USING (max_rate = none) DO hook[id]").await?;
    let mut ours = Series::new("250 tables and 150 rules, p99", "ms");
    let mut simple = Series::new("one simple rule", "ms");
    let complete = |n| {
        let rule = n % COSENT_RULES;
        tables_of(rule).map(|t| format!("INSERT INTO t{t} VALUES ({n}, {n}, {rule});")).concat()
    };
    for _ in 0..RUNS {
        ours.add(many.receiver.latency(&many.stage.database, complete).await?.p99);
        let write = |n| format!("INSERT INTO events VALUES ({n})");
        simple.add(one.receiver.latency(&one.stage.database, write).await?.p99);
    }
    Ok(vec![Figure::beside(&ours, &simple, Goal::AtMost(1.5))])
}

pub async fn idle() -> Result<Vec<Figure>> {
    let Setup { server, stage: _stage, .. } = Setup::of_cosent().await?;
    let mut cpu = Series::new("Idle with 150 rules, CPU", "% of a core");
    let mut memory = Series::new("Idle with 150 rules, memory", "MB");
    for _ in 0..RUNS {
        let before = server.cpu_seconds()?;
        sleep(REST).await;
        cpu.add((server.cpu_seconds()? - before) / REST.as_secs_f64() * 100.0);
        memory.add(server.resident_bytes()? / 1e6);
    }
    Ok(vec![Figure::alone(cpu, Goal::AtMost(1.0)), Figure::alone(memory, Goal::AtMost(50.0))])
}

pub async fn rules() -> Result<Vec<Figure>> {
    const RULES: u64 = 10_000;
    let setup = Setup::of_events().await?;
    let [mut first, mut last] =
        ["the first", "Registering the 10,000th rule"].map(|name| Series::new(name, "ms"));
    let [mut few, mut many] =
        ["10 rules", "10,000 rules on one table"].map(|name| Series::new(name, "µs an event"));
    // The very first also installs the triggers, so it is not among those that are timed.
    setup.server.put_rules((0..5).map(rule_for)).await?;
    register(&setup.server, 5..10, &mut first).await?;
    judge(&setup, 10, 200_000, &mut few).await?;
    setup.server.put_rules((10..RULES - 5).map(rule_for)).await?;
    setup.server.sync().await?;
    register(&setup.server, RULES - 5..RULES, &mut last).await?;
    judge(&setup, RULES, 200_000, &mut many).await?;
    Ok(vec![
        Figure::beside(&many, &few, Goal::AtMost(2.0)),
        Figure::beside(&last, &first, Goal::AtMost(2.0)),
    ])
}

fn rule_for(key: u64) -> (String, String) {
    (format!("r{key}"), format!("ON INSERT ON events IF key = {key} AND amount > 10"))
}

async fn register(server: &Server, keys: Range<u64>, series: &mut Series) -> Result<()> {
    for (name, text) in keys.map(rule_for) {
        let began = Instant::now();
        server.put_rule(&name, &text).await?;
        series.add(began.elapsed().as_secs_f64() * 1e3);
        server.sync().await?;
    }
    Ok(())
}

/// Times `count` rows from their commit until they are judged. Each has one rule's key, and 1% fire.
async fn judge(setup: &Setup, rules: u64, count: u64, series: &mut Series) -> Result<()> {
    for _ in 0..RUNS {
        let write = format!(
            "{UNFILTERED}; TRUNCATE watchword.firings CASCADE;
             INSERT INTO events SELECT n, n / 100 % {rules} * 97 % {rules}, 0, (n % 100 = 0)::int * 20, 'order ' || n
             FROM generate_series(1, {count}) n; COMMIT"
        );
        setup.stage.run(&write).await?;
        let began = Instant::now();
        setup.server.sync().await?;
        series.add(began.elapsed().as_secs_f64() * 1e6 / count as f64);
        setup.stage.check("watchword.firings", count / 100).await?;
    }
    Ok(())
}

/// What was measured with some number of partial matches open.
struct Open {
    latency: Series,
    restart: Series,
    resident: Vec<f64>,
    /// The mean length of a row's text.
    row_bytes: f64,
}

pub async fn partial() -> Result<Vec<Figure>> {
    const MANY: u64 = 1_000_000;
    let few = open(1000, ["a thousand", "a thousand"]).await?;
    let some = open(MANY / 4, ["250,000", "250,000"]).await?;
    let many = open(MANY, ["A million partial matches, p50", "Restart with a million"]).await?;
    let mut bytes = Series::new("A partial match beyond its row", "bytes");
    for (many_bytes, few_bytes) in many.resident.iter().zip(few.resident) {
        bytes.add((many_bytes - few_bytes) / (MANY - 1000) as f64 - many.row_bytes);
    }
    Ok(vec![
        Figure::beside(&many.latency, &few.latency, Goal::AtMost(2.0)),
        Figure::alone(bytes, Goal::AtMost(400.0)),
        // Four times the matches: 4 is linear, and a quarter more is left for noise.
        Figure::beside(&many.restart, &some.restart, Goal::AtMost(5.0)),
    ])
}

async fn open(count: u64, [latency, restart]: [&str; 2]) -> Result<Open> {
    let Setup { mut server, mut receiver, stage } = Setup::of_events().await?;
    let rule = "ON (INSERT ON events IF kind = 0) AS a FOLLOWED-BY (INSERT ON events IF kind = 1)
                WITHIN 1 day PER id USING (max_partial = 2000000, max_rate = none) DO hook[a.id]";
    server.put_rule("open", rule).await?;
    let fill = "INSERT INTO events SELECT n, n % 1000, 0, 9.99, 'order ' || n";
    stage.run(&format!("{fill} FROM generate_series(0, {count} - 1) n")).await?;
    server.sync().await?;
    let sql = "SELECT avg(length(e::text))::float8 FROM events e";
    let mut open = Open {
        latency: Series::new(latency, "ms"),
        restart: Series::new(restart, "s"),
        resident: Vec::new(),
        row_bytes: stage.database.query_one(sql, &[]).await?.get(0),
    };
    // Each commit completes the oldest match and opens another.
    let write = |n| format!("INSERT INTO events VALUES ({n}, 0, 1), ({n} + {count}, 0, 0)");
    for _ in 0..RUNS {
        open.latency.add(receiver.latency(&stage.database, write).await?.p50);
        server.stop().await?;
        let began = Instant::now();
        server = stage.serve().await?;
        server.sync().await?;
        open.restart.add(began.elapsed().as_secs_f64());
        // The allocator gives back what a restart used once the process has been idle.
        sleep(REST + Duration::from_secs(1)).await;
        open.resident.push(server.data_bytes()?);
        let stats = &server.call(Method::GET, "rules/open", json!({})).await?["stats"];
        ensure!(stats["partial_matches"] == count, "not {count} partial matches: {stats}");
    }
    Ok(open)
}
