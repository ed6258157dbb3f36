//! How long a backtest takes, beside a client that only reads the same rows in order.
//!
//! `cargo bench --bench backtest -- [ROWS]` runs the program on a private PostgreSQL. The run fails
//! if a backtest takes more than twice as long.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_postgres::{Client, SimpleQueryMessage};

use common::Server;

const RUNS: usize = 5;
const LEFT: &str = "sched_dep + dep_delay * interval '1 minute'";

/// Half of the rows each, a minute apart, at 100 airports. One in twenty is a gale or very late.
fn tables(rows: u64) -> String {
    let series = format!(
        "FROM generate_series(1, {}) n, LATERAL (SELECT timestamptz '2013-01-01Z' + n * interval '1 minute') t (at)",
        rows / 2
    );
    format!(
        "SELECT setseed(0);
         CREATE UNLOGGED TABLE weather AS SELECT 'A' || (random() * 99)::int AS origin, at AS time_hour,
             round(random() * 9000) / 100 AS temp, round(random() * 9000) / 100 AS humid,
             round(random() * 360) AS wind_dir, round(random() * 2100) / 100 AS wind_speed,
             round(random() * 10) AS visib {series};
         CREATE UNLOGGED TABLE flights AS SELECT at AS sched_dep, 'A' || (random() * 99)::int AS origin,
             'A' || n % 90 AS dest, 'UA'::text AS carrier, n % 5000 AS flight, 'N' || n % 3000 AS tailnum,
             (random() * 146)::int AS dep_delay, n % 2500 AS distance {series}"
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    let rows =
        std::env::args().find_map(|arg| arg.parse::<u64>().ok()).unwrap_or(2_000_000) / 2 * 2;
    let server = Server::start().await?;
    let database = server.connect().await?;
    database.batch_execute(&tables(rows)).await?;
    database.batch_execute("VACUUM ANALYZE").await?;
    let rule = format!(
        "DEFINE EVENT gale AS INSERT ON weather OCCURS AT time_hour IF wind_speed >= 20;
         DEFINE EVENT late AS INSERT ON flights OCCURS AT {LEFT} IF dep_delay >= 139;
         ON gale FOLLOWED-BY late WITHIN 2 hours PER origin USING (report = latest)"
    );
    let (mut times, mut count) = ([Vec::new(), Vec::new()], Value::Null);
    for _ in 0..RUNS {
        let started = Instant::now();
        ensure!(read(&database).await? == rows, "rows were not read");
        times[0].push(started.elapsed());

        let started = Instant::now();
        let done = backtest(&server, &rule).await?;
        times[1].push(started.elapsed());
        ensure!(done["state"] == "done" && done["rows"] == rows, "rows were not replayed: {done}");
        count = done["count"].clone();
    }
    server.stop().await?;
    let [reading, replaying] = times.map(|mut times| {
        times.sort();
        times[RUNS / 2].as_secs_f64()
    });
    let ratio = replaying / reading;
    println!(
        "{rows} rows, {count} firings: reading {reading:.2} s, backtest {replaying:.2} s, ratio {ratio:.2}"
    );
    ensure!(ratio <= 2.0, "the backtest took more than twice as long as reading");
    Ok(())
}

/// Receives each table's rows in time order as text, and throws them away.
async fn read(database: &Client) -> Result<u64> {
    let sql =
        format!("SELECT * FROM weather ORDER BY time_hour; SELECT * FROM flights ORDER BY {LEFT}");
    let messages = database.simple_query_raw(&sql).await?;
    let count =
        async |rows, message| Ok(rows + u64::from(matches!(message, SimpleQueryMessage::Row(_))));
    Ok(messages.try_fold(0, count).await?)
}

async fn backtest(server: &Server, rule: &str) -> Result<Value> {
    let mut now = server.call(Method::POST, "backtests", json!({"source": rule})).await?;
    let path = format!("backtests/{}", now["id"].as_str().context("no id")?);
    while now["state"] == "running" {
        tokio::time::sleep(Duration::from_millis(50)).await;
        now = server.call(Method::GET, &path, json!({})).await?;
    }
    Ok(now)
}
