//! How long `POST /v1/suggestions` takes on 250 tables, of which three have ten million rows.
//!
//! `cargo bench --bench suggestions -- [ROWS]` runs the program on a private PostgreSQL. The run fails
//! if it takes over a minute, skips a table or misses a fault of the large ones.

mod common;

use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use common::Server;

const SMALL: usize = 247;
const RUNS: usize = 3;
const FAULTS: [&str; 3] =
    ["orders_without_payments", "orders_stuck_pending", "readings_sensor_silent"];

/// No time has an index, and nothing has been analysed. A row comes every three seconds.
fn large(rows: u64) -> String {
    format!(
        "CREATE TABLE orders AS SELECT n AS id, n % 50000 AS customer_id, round(random() * 9000) / 100 AS total,
             CASE WHEN n < 600 OR n % 997 = 0 THEN 'pending' ELSE 'shipped' END AS status,
             now() - n * interval '3 seconds' AS created_at
         FROM generate_series({rows}, 1, -1) n;
         CREATE TABLE payments AS SELECT id AS order_id, total, created_at + random() * interval '4 minutes' AS created_at
         FROM orders WHERE id % 101 <> 0;
         CREATE TABLE readings AS SELECT 's' || n % 100 AS sensor, random() AS value,
             now() - n * interval '3 seconds' AS taken_at
         FROM generate_series({rows}, 1, -1) n WHERE n % 100 <> 7 OR n > 5000"
    )
}

fn small(number: usize) -> String {
    format!(
        "CREATE TABLE t{number} AS SELECT n AS id, n AS t{}_id, md5(n::text) AS title, n % 2 = 0 AS is_public,
             (ARRAY['draft', 'live', 'archived'])[1 + n % 3] AS status, exp(random() * 5) AS amount,
             now() - n * interval '5 minutes' AS created_at, now() - n * interval '4 minutes' AS updated_at
         FROM generate_series(1, 20000) n",
        number / 5
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    let rows = std::env::args().find_map(|arg| arg.parse::<u64>().ok()).unwrap_or(10_000_000);
    let server = Server::start().await?;
    let database = server.connect().await?;
    database.batch_execute(&large(rows)).await?;
    for number in 0..SMALL {
        database.batch_execute(&small(number)).await?;
    }
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let found = server.call(Method::POST, "suggestions", json!({})).await?;
        times.push(started.elapsed().as_secs_f64());
        ensure!(found["tables"] == SMALL + 3, "tables were skipped: {}", found["skipped"]);
        for name in FAULTS {
            let mut items = found["items"].as_array().into_iter().flatten();
            ensure!(items.any(|it| it["name"] == name), "{name} was not suggested: {found}");
        }
    }
    server.stop().await?;
    println!("{} tables, three of {rows} rows: {times:.1?} s", SMALL + 3);
    ensure!(times.iter().all(|time| *time <= 60.0), "it took over a minute");
    Ok(())
}
