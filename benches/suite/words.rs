//! What a row costs the detector when its term has a cut for each group, and under `UNUSUAL`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::compile::Grouped;
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector};
use watchword_tah::{Group, Groups};

use crate::figure::{Figure, Goal, RUNS, Series};

const EVENTS: i64 = 2_000_000;
const GROUPS: i64 = 100_000;
const HOSTS: i64 = 1000;
const FIVE_MINUTES: i64 = 300_000_000;
/// Of a group, by its scale, and of all rows. Either way 1% of the rows are "very high".
const CUTS: [f64; 6] = [1.0, 2.0, 5.0, 90.0, 99.0, 99.9];
const CUTS_OF_ALL: [f64; 6] = [1.0, 2.0, 5.0, 500.0, 900.0, 990.0];

pub fn measure() -> Result<Vec<Figure>> {
    let (schema, mut rng) = (schema()?, StdRng::seed_from_u64(1));
    let row = |n: i64| {
        let key = rng.gen_range(0..GROUPS);
        (n, key, f64::from(rng.gen_range(0..10_000)) * scale(key) / 100.0)
    };
    let payments = Vec::from_iter((0..EVENTS).map(row));
    let large =
        |cut: fn(i64) -> f64| payments.iter().filter(|(_, key, value)| *value >= cut(*key)).count();
    let rule = r#"ON INSERT ON events IF value IS "very high""#;
    let for_its = format!("{rule} FOR ITS key");
    let rules = [(rule, large(|_| CUTS_OF_ALL[4])), (&*for_its, large(|key| CUTS[4] * scale(key)))];
    let [plain, grouped] = seconds(&schema, rules, &payments)?;

    // Each host's last value is far off.
    let value = |n: i64| if n < EVENTS - HOSTS { (n / HOSTS % 7) as f64 } else { 1000.0 };
    let row = |n: i64| (n / HOSTS * FIVE_MINUTES, n % HOSTS, value(n));
    let metrics = Vec::from_iter((0..EVENTS).map(row));
    let rule = "ON INSERT ON events PER key IF value IS UNUSUAL";
    let [unusual] = seconds(&schema, [(rule, HOSTS as usize)], &metrics)?;

    let series = |name: &str, unit, runs: Vec<f64>, figure: fn(f64) -> f64| {
        let mut series = Series::new(name, unit);
        runs.into_iter().for_each(|seconds| series.add(figure(seconds / EVENTS as f64)));
        series
    };
    let plain = series("a plain term", "µs a row", plain, |each| each * 1e6);
    let grouped = series("`FOR ITS` with 100,000 groups", "µs a row", grouped, |each| each * 1e6);
    let unusual = series("`UNUSUAL` on 1,000 keys", "events/s", unusual, f64::recip);
    Ok(vec![
        Figure::beside(&grouped, &plain, Goal::AtMost(1.5)),
        Figure::alone(unusual, Goal::AtLeast(300_000.0)),
    ])
}

fn scale(key: i64) -> f64 {
    (1 + key % 10) as f64
}

fn schema() -> Result<Schema> {
    let cuts = CUTS_OF_ALL.map(|cut| cut.to_string()).join(", ");
    let declarations = format!(
        "CREATE TABLE events (key bigint, value numeric); CREATE TAH ON events (value) CUTS ({cuts});
         CREATE TAH ON events (value) PER (key) CUTS ({cuts})"
    );
    let mut schema = Schema::default();
    schema.declare(&declarations).map_err(|why| anyhow!("{why:?}"))?;
    let group = |key| Group {
        key: format!("[\"{key}\"]"),
        cuts: CUTS.map(|cut| cut * scale(key)).into(),
        rows: vec![1; 7],
        observed: [0.0, 100.0 * scale(key)],
    };
    let groups = Groups { generated: (0..GROUPS).map(group).collect(), ..Groups::default() };
    let grouped = Arc::new(Grouped { all: (*schema.catalog.tahs[0].tree).clone(), groups });
    let versions = schema.catalog.groups.iter_mut().flat_map(|all| all.values_mut());
    versions.for_each(|version| *version = Ok(grouped.clone()));
    Ok(schema)
}

/// Of each run. The rules, each with its number of firings, take turns on the same rows. A row is its
/// time, its key and its value.
fn seconds<const N: usize>(
    schema: &Schema,
    rules: [(&str, usize); N],
    rows: &[(i64, i64, f64)],
) -> Result<[Vec<f64>; N]> {
    let plan = |(rule, _): &(&str, _)| {
        Ok(schema.clone().compile(rule).map_err(|why| anyhow!("{why:?}"))?.plan)
    };
    let plans = rules.iter().map(plan).collect::<Result<Vec<_>>>()?;
    let watched = &plans[0].tables()[0];
    let layout = Arc::new(watched.table.layout.clone());
    let change = |(time, key, value): &(i64, i64, f64)| {
        let row = Row::from_fields(layout.clone(), [key.to_string(), value.to_string()].map(Some))?;
        Ok(Arc::new(Change::of_row(watched.name.clone(), *time, None, Some(row))))
    };
    let changes = rows.iter().map(change).collect::<Result<Vec<_>>>()?;
    let mut all = rules.map(|_| Vec::new());
    for at in (0..N).cycle().take(N * RUNS) {
        let (mut detector, mut firings) = (Detector::new(plans[at].clone(), 0), 0);
        let began = Instant::now();
        for batch in changes.chunks(1000) {
            detector.push(batch, &mut NoDatabase)?;
            firings += detector.take_output().firings.len();
        }
        let (rule, due) = rules[at];
        ensure!(firings == due, "{rule} fired {firings} times, not {due}");
        all[at].push(began.elapsed().as_secs_f64());
    }
    Ok(all)
}
