//! Works off a backlog in which 1% of the rows match, from one, two and four places, first as plain
//! sources and then as sites. It needs `nats-server` on the PATH.

mod common;

use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_postgres::NoTls;

use common::Server;

const ROWS: u64 = 400_000;
const RUNS: u64 = 5;
const TABLE: &str = "CREATE TABLE t (id bigint, v int, note text)";

#[tokio::main]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (_nats, broker) = nats(dir.path()).await?;
    println!("Medians of {RUNS} runs of {ROWS} rows in all");
    println!("| Read as | Places | Rows that travel | Parent's CPU time | Rows a second |");
    println!("|---|---|---|---|---|");
    for broker in [None, Some(broker.as_str())] {
        for places in [1, 2, 4] {
            measure(places, broker).await?;
        }
    }
    Ok(())
}

async fn nats(dir: &std::path::Path) -> Result<(Child, String)> {
    let mut command = Command::new("nats-server");
    command.args(["-a", "127.0.0.1", "-p", "-1", "-js", "-sd"]).arg(dir);
    let mut child =
        command.stderr(Stdio::piped()).kill_on_drop(true).spawn().context("nats-server")?;
    let mut log = BufReader::new(child.stderr.take().context("no log")?).lines();
    loop {
        let line = log.next_line().await?.context("nats-server did not start")?;
        if let Some((_, address)) = line.split_once("client connections on ") {
            tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
            return Ok((child, format!("nats://{address}")));
        }
    }
}

async fn measure(places: u64, broker: Option<&str>) -> Result<()> {
    let parent = Server::start().await?;
    let home = parent.connect().await?;
    home.batch_execute(TABLE).await?;
    // A step at home keeps even one site from running the rule whole.
    let (mut writers, mut sites, mut rule) = (Vec::new(), Vec::new(), "ON INSERT ON t".to_owned());
    for place in 0..places {
        let name = format!("s{places}_{place}");
        home.batch_execute(&format!("CREATE DATABASE {name}")).await?;
        let url = format!("{}/{name}", parent.database_url.rsplit_once('/').context("no URL")?.0);
        let (writer, connection) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(connection);
        writer.batch_execute(TABLE).await?;
        if let Some(broker) = broker {
            let settings =
                [("DATABASE_URL", &*url), ("WATCHWORD_SITE", &name), ("WATCHWORD_PARENT", broker)];
            sites.push(Server::start_with(&settings).await?);
        }
        parent
            .call(Method::PUT, &format!("sources/{name}"), json!({"url": broker.unwrap_or(&url)}))
            .await?;
        rule += &format!(" OR (INSERT ON {name}:t IF v = 0)");
        writers.push(writer);
    }
    parent.call(Method::PUT, "rules/r", json!({"source": rule})).await?;

    let (mut times, mut rates) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let rows =
            format!("SELECT n, n % 100, md5(n::text) FROM generate_series(1, {}) n", ROWS / places);
        for writer in &writers {
            writer.batch_execute(&format!("BEGIN; INSERT INTO t {rows}")).await?;
        }
        let (began, before) = (Instant::now(), cpu_seconds(&parent)?);
        for writer in &writers {
            writer.batch_execute("COMMIT").await?;
        }
        while parent.call(Method::POST, "sync", json!({})).await?["synced"] != true {}
        rates.push(ROWS as f64 / began.elapsed().as_secs_f64());
        times.push(cpu_seconds(&parent)? - before);
    }
    let stats = parent.call(Method::GET, "rules/r", json!({})).await?["stats"].clone();
    ensure!(stats["firings"] == RUNS * ROWS / 100, "wrong count of firings: {stats}");
    let steps = stats["steps"].as_array().context("no steps")?;
    let seen: f64 = steps.iter().filter_map(|step| step["seen"].as_f64()).sum();
    let [time, rate] = [times, rates].map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    });
    let (way, share) =
        (if broker.is_some() { "sites" } else { "sources" }, 100.0 * seen / (RUNS * ROWS) as f64);
    println!("| {way} | {places} | {share:.0}% | {time:.2} s | {rate:.0} |");
    for site in sites {
        site.stop().await?;
    }
    parent.stop().await
}

/// User and system time, which Linux counts in hundredths of a second.
fn cpu_seconds(server: &Server) -> Result<f64> {
    let stat = std::fs::read_to_string(format!(
        "/proc/{}/stat",
        server.child.id().context("it has ended")?
    ))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0)
}
