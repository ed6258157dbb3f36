//! The detector alone on one core, beside Siddhi and Flink CEP. Each A pairs with its key's next B
//! within two seconds.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::process::Command;
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector};

use crate::figure::{Figure, Goal, RUNS, Series};
use crate::peer::{self, Peer};

const EVENTS: usize = 2_000_000;
const KEYS: u32 = 1000;
const RULE: &str = "ON (INSERT ON events IF kind = 0) FOLLOWED-BY (INSERT ON events IF kind = 1)
                    WITHIN 2 seconds PER key USING (report = each)";
const UNIT: &str = "events/s";

/// Key and kind. Events are a millisecond apart.
type Event = [u32; 2];

pub async fn measure() -> Result<Vec<Figure>> {
    let jars = peer::install("jvm").await?;
    let mut rng = StdRng::seed_from_u64(1);
    let events = Vec::from_iter((0..EVENTS).map(|_| [rng.gen_range(0..KEYS), rng.gen_range(0..2)]));
    let pairs = count_pairs(&events);
    let ours = watchword(&events, pairs)?;

    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&Vec::from_iter(events.iter().flatten().flat_map(|n| n.to_be_bytes())))?;
    let mut figures = Vec::new();
    for (name, class, lib) in [
        ("Siddhi", "SiddhiPairs", "__PySiddhiProxy/target/lib"),
        ("Flink CEP", "FlinkPairs", "pyflink/lib"),
    ] {
        let mut peer = Peer::start(&mut java(&jars, lib, class, file.path()))?;
        let mut theirs = Series::new(name, UNIT);
        for run in 0..=RUNS {
            let line = peer.says("run").await?;
            let (matches, nanos) = line.split_once(' ').context("a run with no time")?;
            ensure!(matches == pairs.to_string(), "{name} found {matches} pairs, not {pairs}");
            // The first run warms the compiler up.
            if run > 0 {
                theirs.add(EVENTS as f64 * 1e9 / nanos.parse::<f64>()?);
            }
        }
        figures.push(Figure::beside(&ours, &theirs, Goal::AtLeast(10.0)));
    }
    Ok(figures)
}

fn java(jars: &Path, lib: &str, class: &str, events: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0", "java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"]);
    command
        .args(["-Dorg.terracotta.quartz.skipUpdateCheck=true", "-Djava.net.preferIPv4Stack=true"]);
    command.args([
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "-cp",
        &format!("classes:{lib}/*"),
    ]);
    command.arg(class).arg(events).arg((RUNS + 1).to_string()).current_dir(jars);
    command
}

fn count_pairs(events: &[Event]) -> usize {
    let (mut next, mut count) = (vec![usize::MAX; KEYS as usize], 0);
    for (at, [key, kind]) in events.iter().enumerate().rev() {
        match kind {
            0 => count += usize::from(next[*key as usize] - at <= 2000),
            _ => next[*key as usize] = at,
        }
    }
    count
}

fn watchword(events: &[Event], pairs: usize) -> Result<Series> {
    let mut schema = Schema::default();
    schema.declare("CREATE TABLE events (key int, kind int)").map_err(|why| anyhow!("{why:?}"))?;
    let plan = schema.compile(RULE).map_err(|why| anyhow!("{why:?}"))?.plan;
    let watched = &plan.tables()[0];
    let layout = Arc::new(watched.table.layout.clone());
    let change = |(millis, event): (i64, &Event)| {
        let row = Row::from_fields(layout.clone(), event.map(|n| Some(n.to_string())))?;
        Ok(Arc::new(Change::of_row(watched.name.clone(), millis * 1000, None, Some(row))))
    };
    let changes = (1..).zip(events).map(change).collect::<Result<Vec<_>>>()?;

    let mut series = Series::new("Detector alone", UNIT);
    for _ in 0..RUNS {
        let (mut detector, mut firings) = (Detector::new(plan.clone(), 0), 0);
        let began = Instant::now();
        for batch in changes.chunks(1000) {
            detector.push(batch, &mut NoDatabase)?;
            firings += detector.take_output().firings.len();
        }
        series.add(EVENTS as f64 / began.elapsed().as_secs_f64());
        ensure!(firings == pairs, "the detector found {firings} pairs, not {pairs}");
    }
    Ok(series)
}
