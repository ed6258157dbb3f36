//! What a row costs under ordinary rules, from its commit until it is judged, beside the plainest.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::common::Server;
use crate::figure::{Figure, Goal, Series};
use crate::stage::{PATIENCE, Stage, UNFILTERED};

const RUNS: u64 = 3;
const EACH: &str = "µs a row";

struct Bench {
    server: Server,
    stage: Stage,
}

impl Bench {
    async fn new() -> Result<Bench> {
        let stage = Stage::new().await?;
        Ok(Bench { server: stage.serve().await?, stage })
    }

    /// A table with one rule of the same name.
    async fn watch(&self, table: &str, columns: &str, clauses: &str) -> Result<()> {
        self.stage.run(&format!("CREATE TABLE {table} ({columns})")).await?;
        self.server.put_rule(table, &format!("ON INSERT ON {table} {clauses}")).await?;
        self.server.sync().await
    }

    /// The microseconds that each of `count` rows takes, of which `fired` have to fire. `values` makes one from `n`.
    async fn time(&self, table: &str, values: &str, [count, fired]: [u64; 2]) -> Result<f64> {
        let insert =
            format!("INSERT INTO {table} SELECT {values} FROM generate_series(1, {count}) n");
        let write = format!("{UNFILTERED}; {insert}; COMMIT");
        self.stage.run("DELETE FROM watchword.firings").await?;
        self.stage.run(&write).await?;
        let began = Instant::now();
        self.server.sync().await?;
        let each = began.elapsed().as_secs_f64() * 1e6 / count as f64;
        self.stage.check("watchword.firings", fired).await?;
        Ok(each)
    }
}

pub async fn operators() -> Result<Vec<Figure>> {
    const ROWS: u64 = 100_000;
    let conditions = [
        "kind = 'x0'",
        "doc->>'kind' = 'x0'",
        r#"doc @> '{"kind": "x0"}'"#,
        "(doc->>'n')::int = 0",
        "upper(kind) = 'X0'",
        "kind ILIKE 'X0%'",
        "date_trunc('day', at) = '2026-01-01 00:00Z'",
    ];
    let values = r#"n, 'x' || n % 1000, format('{"n": %s, "kind": "x%1$s", "tags": ["a", "b"]}', n % 1000)::jsonb,
        timestamptz '2026-01-01 09:00Z' + n % 1000 * interval '24 hours'"#;
    let bench = Bench::new().await?;
    for (at, condition) in conditions.iter().enumerate() {
        let columns = "id bigint, kind text, doc jsonb, at timestamptz";
        bench.watch(&format!("t{at}"), columns, &format!("IF {condition}")).await?;
    }
    let mut all = conditions.map(|condition| Series::new(&format!("`{condition}`"), EACH));
    for _ in 0..RUNS {
        for (at, series) in all.iter_mut().enumerate() {
            series.add(bench.time(&format!("t{at}"), values, [ROWS, ROWS / 1000]).await?);
        }
    }
    Ok(all[1..].iter().map(|ours| Figure::beside(ours, &all[0], Goal::AtMost(2.0))).collect())
}

pub async fn windows() -> Result<Vec<Figure>> {
    const HELD: u64 = 200_000;
    const ROWS: u64 = 50_000;
    // Each with its number of keys.
    let mut cases = vec![("v".to_owned(), 1, Series::new("a plain condition", EACH))];
    for aggregate in ["avg(v)", "count(DISTINCT v)", "max(v)"] {
        for (keys, rows) in [(10, "20,000"), (1, "200,000")] {
            let series = Series::new(&format!("`{aggregate}` over {rows} rows"), EACH);
            cases.push((format!("{aggregate} OVER 1 hour"), keys, series));
        }
    }
    let values = |keys| format!("n, n % {keys}, (random() * 1e6)::int");
    let bench = Bench::new().await?;
    for (at, (value, keys, _)) in cases.iter().enumerate() {
        let (table, clauses) =
            (format!("t{at}"), format!("PER key IF {value} < 0 OR id % 1000 = 0"));
        bench.watch(&table, "id bigint, key int, v int", &clauses).await?;
        bench.time(&table, &values(*keys), [HELD, HELD / 1000]).await?;
    }
    for _ in 0..RUNS {
        for (at, (_, keys, series)) in cases.iter_mut().enumerate() {
            series.add(bench.time(&format!("t{at}"), &values(*keys), [ROWS, ROWS / 1000]).await?);
        }
    }
    let figures = cases[1..].chunks(2).flat_map(|sizes| {
        // A half is left for noise, where reading the window would make it ten.
        [(&cases[0], 3.0), (&sizes[0], 1.5)]
            .map(|((.., baseline), goal)| Figure::beside(&sizes[1].2, baseline, Goal::AtMost(goal)))
    });
    Ok(figures.collect())
}

pub async fn expired() -> Result<Vec<Figure>> {
    const KEYS: u64 = 1_000_000;
    let mut bench = Bench::new().await?;
    let clauses = "PER id IF count(*) OVER 15 seconds = 2 OR id % 1000 = 0";
    bench.watch("events", "id bigint", clauses).await?;
    let mut never = Series::new("before it had any", "MB");
    let mut ours = Series::new("Restart after a million keys have expired", "MB");
    bench = restart(bench, &mut never).await?;
    bench.time("events", "n", [KEYS, KEYS / 1000]).await?;
    // Nothing announces the end of a window.
    let began = Instant::now();
    let is_small =
        "(SELECT FROM watchword.rule_state HAVING coalesce(sum(length(blob)), 0) < 1e5) small";
    while bench.stage.check(is_small, 1).await.is_err() {
        ensure!(began.elapsed() < PATIENCE, "the keys are still stored");
        sleep(Duration::from_millis(500)).await;
    }
    restart(bench, &mut ours).await?;
    Ok(vec![Figure::beside(&ours, &never, Goal::AtMost(1.5))])
}

async fn restart(Bench { mut server, stage }: Bench, resident: &mut Series) -> Result<Bench> {
    for _ in 0..RUNS {
        server.stop().await?;
        server = stage.serve().await?;
        server.sync().await?;
        resident.add(server.resident_bytes()? / 1e6);
    }
    Ok(Bench { server, stage })
}

pub async fn adjacent() -> Result<Vec<Figure>> {
    const ROWS: u64 = 100_000;
    let sizes = [(10, "10 rules"), (2000, "2,000 rules with `IMMEDIATE-FOLLOWED-BY`")];
    let rule = |k| {
        let text =
            format!("DEFINE EVENT a AS INSERT ON events IF k = {k}; ON a IMMEDIATE-FOLLOWED-BY a");
        (format!("r{k}"), text)
    };
    let (bench, mut all, mut known) = (Bench::new().await?, Vec::new(), 0);
    bench.stage.run("CREATE TABLE events (id bigint, k int, note text)").await?;
    for (rules, name) in sizes {
        bench.server.put_rules((known..rules).map(rule)).await?;
        bench.server.sync().await?;
        // Every row is one rule's, and one in a thousand is that of the row before.
        let values = format!("n, (n - (n % 1000 = 0)::int) * 97 % {rules}, 'order ' || n");
        let mut series = Series::new(name, EACH);
        for _ in 0..RUNS {
            series.add(bench.time("events", &values, [ROWS, ROWS / 1000]).await?);
        }
        all.push(series);
        known = rules;
    }
    Ok(vec![Figure::beside(&all[1], &all[0], Goal::AtMost(2.0))])
}

pub async fn casts() -> Result<Vec<Figure>> {
    const ROWS: u64 = 20_000;
    let (bench, mut figures) = (Bench::new().await?, Vec::new());
    for (kind, who, goal) in [("integer", "the engine", 50_000.0), ("inet", "the database", 5000.0)]
    {
        let table = format!("as_{kind}");
        bench.watch(&table, "id bigint, note text", &format!("IF note::{kind} IS NULL")).await?;
        let mut pace = Series::new(&format!("A cast that always fails in {who}"), "rows/s");
        let mut log = Series::new("The server's log meanwhile", "bytes a row");
        for _ in 0..RUNS {
            let before = bench.stage.log_bytes()?;
            pace.add(1e6 / bench.time(&table, "n, 'order ' || n", [ROWS, 0]).await?);
            log.add((bench.stage.log_bytes()? - before) as f64 / ROWS as f64);
        }
        let stats =
            &bench.server.call(Method::GET, &format!("rules/{table}"), json!({})).await?["stats"];
        ensure!(stats["errors"] == RUNS * ROWS, "not every row is an error: {stats}");
        figures.extend([
            Figure::alone(pace, Goal::AtLeast(goal)),
            Figure::alone(log, Goal::AtMost(1.0)),
        ]);
    }
    Ok(figures)
}
