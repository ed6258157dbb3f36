//! How long a TAH takes to generate, beside PostgreSQL's own `GROUP BY` of the column.
//!
//! `cargo bench --bench generation -- [ROWS]` runs the program on a private PostgreSQL, on Linux.
//! The run fails if generating takes more than twice as long, or the server more than 200 MB. With a
//! tree for each of 100,000 groups, those limits are three times and 1 GB.

mod common;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;

use common::Server;

const RUNS: usize = 3;

/// Few values; nearly the most that are read exactly; just too many; all different.
const VALUES: [&str; 4] = [
    "(random() ^ 2 * 1000)::int",
    "round((random() * 900)::numeric, 2)::float8",
    "(random() * 150000)::int",
    "random() ^ 2",
];

#[tokio::main]
async fn main() -> Result<()> {
    let rows = std::env::args().find_map(|arg| arg.parse::<u64>().ok()).unwrap_or(10_000_000);
    let server = Server::start().await?;
    let database = server.connect().await?;
    let mut worst = 0.0_f64;
    for (index, value) in VALUES.into_iter().enumerate() {
        let fill = format!(
            "CREATE UNLOGGED TABLE t AS SELECT {value} AS x FROM generate_series(1, {rows})"
        );
        database.batch_execute(&format!("SELECT setseed(0); {fill}")).await?;
        database.batch_execute("VACUUM ANALYZE t").await?;
        let (mut grouping, mut generating) = (Vec::new(), Vec::new());
        let (mut distinct, mut is_sampled) = (0_i64, false);
        for run in 0..RUNS {
            // The groups are counted and not sent, which favours PostgreSQL.
            let group = "SELECT count(n) FROM (SELECT x, count(*) AS n FROM t GROUP BY x) g";
            let started = Instant::now();
            distinct = database.query_one(group, &[]).await?.get(0);
            grouping.push(started.elapsed().as_secs_f64());

            let body = json!({"table": "t", "column": "x", "generate": {}});
            let started = Instant::now();
            let tah = server.call(Method::PUT, &format!("tahs/t{index}_{run}"), body).await?;
            generating.push(started.elapsed().as_secs_f64());
            is_sampled = !tah["root"]["basis"]["sampled_from"].is_null();
            ensure!(is_sampled || tah["root"]["rows"] == rows, "rows were lost without a word");
        }
        let (grouping, generating) = (median(grouping), median(generating));
        worst = worst.max(generating / grouping);
        println!(
            "{rows} rows, {distinct} distinct ({}): GROUP BY {grouping:.2} s, TAH {generating:.2} s, ratio {:.2}",
            if is_sampled { "sampled" } else { "exact" },
            generating / grouping
        );
        database.batch_execute("DROP TABLE t").await?;
    }
    let megabytes = peak_megabytes().context("cannot read the server's memory from /proc")?;
    println!("the server's peak memory: {megabytes:.0} MB");
    let of_groups = groups(&server, rows).await;
    server.stop().await?;
    ensure!(megabytes < 200.0, "the server took 200 MB or more");
    ensure!(worst <= 2.0, "generating took more than twice as long as GROUP BY");
    of_groups
}

/// Amounts in cents, on a scale of each merchant's own.
async fn groups(server: &Server, rows: u64) -> Result<()> {
    let database = server.connect().await?;
    let fill = format!(
        "SELECT setseed(0); CREATE UNLOGGED TABLE t AS
         SELECT key, round((random() ^ 2 * (10 + key % 1000))::numeric, 2) AS x
         FROM (SELECT (random() * 99999)::int AS key FROM generate_series(1, {rows})) keys"
    );
    database.batch_execute(&fill).await?;
    database.batch_execute("VACUUM ANALYZE t").await?;
    let (mut grouping, mut generating) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        let group = "SELECT count(n) FROM (SELECT key, x, count(*) AS n FROM t GROUP BY key, x) g";
        let started = Instant::now();
        database.query_one(group, &[]).await?;
        grouping.push(started.elapsed().as_secs_f64());

        let body = json!({"table": "t", "column": "x", "per": ["key"], "generate": {}});
        let started = Instant::now();
        server.call(Method::PUT, &format!("tahs/groups_{run}"), body).await?;
        generating.push(started.elapsed().as_secs_f64());
    }
    let trees = "SELECT (SELECT count(*) FROM watchword.tah_groups),
                        (SELECT count(*) FROM (SELECT FROM t GROUP BY key HAVING count(*) >= 50) g)";
    let trees = database.query_one(trees, &[]).await?;
    let [stored, due]: [i64; 2] = [trees.get(0), trees.get(1)];
    ensure!(stored == due * RUNS as i64, "{stored} trees were stored for {due} groups");
    let (grouping, generating) = (median(grouping), median(generating));
    let megabytes = peak_megabytes().context("cannot read the server's memory from /proc")?;
    println!(
        "{rows} rows, {due} groups: GROUP BY {grouping:.2} s, TAH {generating:.2} s, ratio {:.2}, {megabytes:.0} MB",
        generating / grouping
    );
    ensure!(megabytes < 1000.0, "with groups, the server took 1 GB or more");
    ensure!(generating <= 3.0 * grouping, "groups took more than three times as long as GROUP BY");
    Ok(())
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

/// The most that this process's one child has had resident.
fn peak_megabytes() -> Option<f64> {
    std::fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let status = std::fs::read_to_string(process.path().join("status")).ok()?;
        let field = |name: &str| -> Option<u32> {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().next()?.parse().ok()
        };
        (field("PPid:")? == std::process::id())
            .then_some(f64::from(field("VmHWM:")?) * 1024.0 / 1e6)
    })
}
