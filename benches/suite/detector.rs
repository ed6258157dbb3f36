//! The detector alone on one core, beside Siddhi, Flink CEP, Varpulis and DuckDB.

#[path = "../../engine/benches/pairs/mod.rs"]
mod pairs;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;

use self::pairs::{EVENTS, RULE, Work};
use crate::figure::{Figure, Goal, RUNS, Series};
use crate::peer::{self, Peer};

const UNIT: &str = "events/s";

pub async fn measure() -> Result<Vec<Figure>> {
    let jars = peer::install("jvm").await?;
    let mut duckdb = on_one_core("python3");
    duckdb.arg(peer::install("duckdb").await?.join("pairs.py"));
    let varpulis = peer::install("varpulis").await?.join("release/examples/varpulis-driver");

    let events = pairs::stream(EVENTS, 2);
    let pairs = pairs::count(&events);
    let work = Work::new(RULE, "int", &events).map_err(|why| anyhow!(why))?;
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&Vec::from_iter(events.iter().flatten().flat_map(|n| n.to_be_bytes())))?;

    let mut figures = Vec::new();
    for (name, mut command, goal) in [
        ("Siddhi", java(&jars, "__PySiddhiProxy/target/lib", "SiddhiPairs"), 10.0),
        ("Flink CEP", java(&jars, "pyflink/lib", "FlinkPairs"), 10.0),
        ("Varpulis", on_one_core(varpulis), 1.0),
        ("DuckDB", duckdb, 1.0),
    ] {
        // The machine's speed drifts, so each peer is set beside runs from just before its own.
        let (mut ours, mut theirs) = (Series::new("Detector alone", UNIT), Series::new(name, UNIT));
        for _ in 0..RUNS {
            ours.add(work.run(pairs, |_| ()).map_err(|why| anyhow!(why))?);
        }
        let mut peer = Peer::start(command.arg(file.path()).arg((RUNS + 1).to_string()))?;
        for run in 0..=RUNS {
            let line = peer.says("run").await?;
            let (matches, nanos) = line.split_once(' ').context("a run with no time")?;
            ensure!(matches == pairs.to_string(), "{name} found {matches} pairs, not {pairs}");
            // The first run warms compilers and caches up.
            if run > 0 {
                theirs.add(EVENTS as f64 * 1e9 / nanos.parse::<f64>()?);
            }
        }
        figures.push(Figure::beside(&ours, &theirs, Goal::AtLeast(goal)));
    }
    Ok(figures)
}

fn on_one_core(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]).arg(program.as_ref());
    command
}

fn java(jars: &Path, lib: &str, class: &str) -> Command {
    let mut command = on_one_core("java");
    command.args(["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]);
    command
        .args(["-Dorg.terracotta.quartz.skipUpdateCheck=true", "-Djava.net.preferIPv4Stack=true"]);
    command.args([
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "-cp",
        &format!("classes:{lib}/*"),
    ]);
    command.arg(class).current_dir(jars);
    command
}
