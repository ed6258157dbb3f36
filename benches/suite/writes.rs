//! What capture costs the application's writes.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::process::Command;
use tokio_postgres::Client;

use crate::figure::{Figure, Goal, RUNS, Series};
use crate::stage::{COLUMNS, Stage, rows};

const WRITERS: u64 = 16;
const COMMITS: u64 = 24_000;
const BULK: u64 = 1_000_000;
const BIG: u64 = 200_000;
const FEW_RUNS: u64 = 3;
const FILLED: [&str; 3] = ["filtered", "kept", "plain"];

const NOTIFYING: &str = "
    CREATE TABLE changes (id bigserial PRIMARY KEY, new jsonb);
    CREATE FUNCTION log_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO changes (new) VALUES (to_jsonb(NEW));
        PERFORM pg_notify('changes', '');
        RETURN NULL;
    END $$;
    CREATE TRIGGER log_change AFTER INSERT ON notifying FOR EACH ROW EXECUTE FUNCTION log_change();
    LISTEN changes";

async fn create(stage: &Stage, tables: &[&str]) -> Result<()> {
    let create = |table| format!("CREATE TABLE {table} ({COLUMNS}, PRIMARY KEY (id));");
    stage.run(&String::from_iter(tables.iter().map(create))).await
}

pub async fn writers() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    let (server, tables) = (stage.serve().await?, ["watched", "notifying", "plain"]);
    create(&stage, &tables).await?;
    stage.run(NOTIFYING).await?;
    server.put_rule("rare", "ON INSERT ON watched IF kind = 0").await?;
    let clients = try_join_all((0..WRITERS).map(|_| stage.connect())).await?;
    let clients = Vec::from_iter(clients.into_iter().map(Arc::new));
    let mut series =
        ["16 writers of single rows", "a trigger that logs and notifies", "no trigger"]
            .map(|name| Series::new(name, "commits/s"));
    for run in 0..RUNS as u64 {
        for (table, series) in tables.into_iter().zip(&mut series) {
            let began = Instant::now();
            let writers = clients.iter().zip(run * COMMITS..).map(|(client, first)| {
                let ids = (first..(run + 1) * COMMITS).step_by(WRITERS as usize);
                tokio::spawn(write(client.clone(), table, ids))
            });
            try_join_all(writers).await?.into_iter().collect::<Result<()>>()?;
            // What is left to read counts too.
            server.sync().await?;
            series.add(COMMITS as f64 / began.elapsed().as_secs_f64());
        }
        stage.check("watchword.firings", (run + 1) * COMMITS / 100).await?;
        stage.check("changes", (run + 1) * COMMITS).await?;
    }
    let [ours, notifying, plain] = &series;
    Ok(vec![
        Figure::beside(ours, notifying, Goal::AtLeast(2.0)),
        Figure::beside(ours, plain, Goal::AtLeast(0.65)),
    ])
}

async fn write(client: Arc<Client>, table: &str, ids: impl Iterator<Item = u64>) -> Result<()> {
    let sql = format!("INSERT INTO {table} VALUES ($1::bigint, $1 % 1000, $1 % 100, 9.99, $2)");
    let insert = client.prepare(&sql).await?;
    for id in ids {
        client.execute(&insert, &[&id.cast_signed(), &format!("order {id}")]).await?;
    }
    Ok(())
}

pub async fn bulk() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    create(&stage, &FILLED).await?;
    fill(&stage, "Bulk insert", BULK, 1.2).await
}

pub async fn partitioned() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    for table in FILLED {
        stage
            .run(&format!(
                "CREATE TABLE {table} ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY HASH (id)"
            ))
            .await?;
        for part in 0..4 {
            let bound = format!("FOR VALUES WITH (MODULUS 4, REMAINDER {part})");
            stage.run(&format!("CREATE TABLE {table}_{part} PARTITION OF {table} {bound}")).await?;
        }
    }
    fill(&stage, "200,000 rows into a partitioned table", BIG, 2.0).await
}

/// Inserts `count` rows into each of [`FILLED`]. `goal` is for the first.
async fn fill(stage: &Stage, name: &str, count: u64, goal: f64) -> Result<Vec<Figure>> {
    let (server, tables) = (stage.serve().await?, FILLED);
    server.put_rule("filtered", "ON INSERT ON filtered IF kind = 0").await?;
    // Adjacency needs the rows that fail a condition too.
    let adjacent =
        "ON (INSERT ON kept IF kind = 0) IMMEDIATE-FOLLOWED-BY (INSERT ON kept IF kind = 1)";
    server.put_rule("kept", adjacent).await?;
    let mut series =
        [&*format!("{name}, 1% pass the filter"), &format!("{name}, all kept"), "no trigger"]
            .map(|name| Series::new(name, "s"));
    for run in 1..=RUNS as u64 {
        for (table, series) in tables.into_iter().zip(&mut series) {
            let began = Instant::now();
            stage.run(&format!("INSERT INTO {table} {}", rows(0, count))).await?;
            series.add(began.elapsed().as_secs_f64());
            server.sync().await?;
            stage.run(&format!("TRUNCATE {table}")).await?;
        }
        for rule in ["filtered", "kept"] {
            stage
                .check(&format!("watchword.firings WHERE rule = '{rule}'"), run * count / 100)
                .await?;
        }
    }
    let [filtered, kept, plain] = &series;
    Ok(vec![
        Figure::beside(filtered, plain, Goal::AtMost(goal)),
        Figure::beside(kept, plain, Goal::AtMost(2.0)),
    ])
}

/// A table that has `ON UPDATE OF status`, and one that has no trigger.
const UPDATED: [&str; 2] = ["watched", "plain"];

/// Fills both of [`UPDATED`] afresh, with about `bytes` of text in each row that does not compress.
async fn refill(stage: &Stage, count: u64, bytes: u64) -> Result<()> {
    let body =
        format!("SELECT string_agg(md5(n::text), '') FROM generate_series(1, {bytes} / 32) n");
    for table in UPDATED {
        let fill = format!(
            "CREATE TABLE IF NOT EXISTS {table} (id bigint PRIMARY KEY, status text, views int, body text); TRUNCATE {table};
             INSERT INTO {table} SELECT generate_series(1, {count}), 'new', 0, ({body})"
        );
        stage.run(&fill).await?;
    }
    Ok(())
}

/// It grows with each entry that is logged.
async fn logged(stage: &Stage) -> Result<i64> {
    Ok(stage.database.query_one("SELECT last_value FROM watchword.log_seq", &[]).await?.get(0))
}

pub async fn counters() -> Result<Vec<Figure>> {
    const ROWS: u64 = 1_000;
    const UPDATES: u64 = 16_000;
    let stage = Stage::new().await?;
    let server = stage.serve().await?;
    refill(&stage, 0, 0).await?;
    server.put_rule("status", "ON UPDATE OF status ON watched").await?;
    let clients = try_join_all((0..WRITERS).map(|_| stage.connect())).await?;
    let mut figures = Vec::new();
    for (round, size) in (1..).zip([10, 50]) {
        refill(&stage, ROWS, size * 1_000).await?;
        let before = logged(&stage).await?;
        let mut series = [&*format!("16 writers of a counter beside {size} kB"), "no trigger"]
            .map(|name| Series::new(name, "commits/s"));
        for _ in 0..FEW_RUNS {
            for (table, series) in UPDATED.into_iter().zip(&mut series) {
                let sql = &format!("UPDATE {table} SET views = views + 1 WHERE id = $1");
                let began = Instant::now();
                let writers = clients.iter().zip(0..).map(|(client, first)| async move {
                    let update = client.prepare(sql).await?;
                    for turn in (first..UPDATES).step_by(WRITERS as usize) {
                        client.execute(&update, &[&(turn % ROWS + 1).cast_signed()]).await?;
                    }
                    anyhow::Ok(())
                });
                try_join_all(writers).await?;
                series.add(UPDATES as f64 / began.elapsed().as_secs_f64());
            }
        }
        ensure!(logged(&stage).await? == before, "an update of a counter was logged");
        figures.push(Figure::beside(&series[0], &series[1], Goal::AtLeast(0.85)));

        let mut wal = Series::new(&format!("WAL of a change of status beside {size} kB"), "kB");
        let lsn = async || {
            let sql = "SELECT (pg_current_wal_insert_lsn() - '0/0')::float8";
            anyhow::Ok(stage.database.query_one(sql, &[]).await?.get::<_, f64>(0))
        };
        for _ in 0..FEW_RUNS {
            // Up to the commit, before which no firing is stored.
            let began = lsn().await?;
            stage.run("BEGIN; UPDATE watched SET status = status || '!' WHERE id <= 20").await?;
            wal.add((lsn().await? - began) / 20_000.0);
            stage.run("COMMIT").await?;
            server.sync().await?;
        }
        stage.check("watchword.firings", round * FEW_RUNS * 20).await?;
        figures.push(Figure::alone(wal, Goal::AtMost(size as f64 * 1.5)));
    }
    Ok(figures)
}

pub async fn backfill() -> Result<Vec<Figure>> {
    let stage = Stage::new().await?;
    let server = stage.serve().await?;
    refill(&stage, 0, 0).await?;
    server.put_rule("status", "ON UPDATE OF status ON watched").await?;
    let before = logged(&stage).await?;
    let mut series = ["An update of 200,000 rows that no rule needs", "no trigger"]
        .map(|name| Series::new(name, "s"));
    for _ in 0..RUNS {
        refill(&stage, BIG, 0).await?;
        for (table, series) in UPDATED.into_iter().zip(&mut series) {
            let began = Instant::now();
            stage.run(&format!("UPDATE {table} SET views = views + 1")).await?;
            series.add(began.elapsed().as_secs_f64());
        }
    }
    ensure!(logged(&stage).await? == before, "an update of a counter was logged");
    stage.run("UPDATE watched SET status = 'done' WHERE id % 1000 = 0").await?;
    server.sync().await?;
    stage.check("watchword.firings", BIG / 1000).await?;
    Ok(vec![Figure::beside(&series[0], &series[1], Goal::AtMost(1.3))])
}

pub async fn pgbench() -> Result<Vec<Figure>> {
    const EACH: u64 = 250;
    let stage = Stage::new().await?;
    let folder = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let program =
        Path::new(stage.database.query_one(folder, &[]).await?.get::<_, &str>(0)).join("pgbench");
    let pgbench = async |schema: &str, args: &str| {
        let mut command = Command::new(&program);
        command
            .args(args.split(' '))
            .arg(stage.url())
            .env("PGOPTIONS", format!("-c search_path={schema}"));
        let output = command.output().await?;
        ensure!(output.status.success(), "pgbench: {}", String::from_utf8_lossy(&output.stderr));
        anyhow::Ok(())
    };
    for schema in UPDATED {
        stage.run(&format!("CREATE SCHEMA {schema}")).await?;
        pgbench(schema, "--initialize --quiet --scale=10").await?;
    }
    let server = stage.serve().await?;
    let rule =
        "ON UPDATE OF abalance ON watched.pgbench_accounts IF abalance - OLD.abalance > 4900";
    server.put_rule("large", rule).await?;
    let mut series = ["`pgbench`", "no trigger"].map(|name| Series::new(name, "commits/s"));
    for _ in 0..FEW_RUNS {
        for (schema, series) in UPDATED.into_iter().zip(&mut series) {
            let began = Instant::now();
            pgbench(schema, &format!("--no-vacuum --client={WRITERS} --transactions={EACH}"))
                .await?;
            server.sync().await?;
            series.add((WRITERS * EACH) as f64 / began.elapsed().as_secs_f64());
        }
    }
    let large = "SELECT count(*) FROM watched.pgbench_history WHERE delta > 4900";
    let large = stage.database.query_one(large, &[]).await?.get::<_, i64>(0);
    stage.check("watchword.firings", large.cast_unsigned()).await?;
    Ok(vec![Figure::beside(&series[0], &series[1], Goal::AtLeast(0.85))])
}

pub async fn session() -> Result<Vec<Figure>> {
    const SESSIONS: u64 = 41;
    let stage = Stage::new().await?;
    let server = stage.serve().await?;
    create(&stage, &UPDATED).await?;
    server.put_rule("each", "ON INSERT ON watched IF kind = 0").await?;
    let mut series =
        ["A new session's first insert", "no trigger"].map(|name| Series::new(name, "ms"));
    for id in 0..SESSIONS {
        for (table, series) in UPDATED.into_iter().zip(&mut series) {
            let client = stage.connect().await?;
            let began = Instant::now();
            client
                .batch_execute(&format!("INSERT INTO {table} VALUES ({id}, 1, 0, 9.99, 'order')"))
                .await?;
            series.add(began.elapsed().as_secs_f64() * 1e3);
            server.sync().await?;
        }
    }
    stage.check("watchword.firings", SESSIONS).await?;
    let [ours, plain] = &series;
    // Within 4 ms of the baseline.
    let goal = (10.0 + 40.0 / plain.median()).floor() / 10.0;
    Ok(vec![Figure::beside(ours, plain, Goal::AtMost(goal))])
}
