//! Whether long streams make an event dearer: `cargo bench -p watchword-engine --bench detector`.
//!
//! Rows are made beforehand. Each run's firings are checked against a count worked out apart.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::compile::{Catalog, TableName};
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::{Column, Layout, Row, Table, Type};
use watchword_engine::{Change, Detector, compile};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Events are a millisecond apart.
#[derive(Clone, Copy)]
struct Event {
    kind: usize,
}

const RUNS: usize = 5;
const BATCH: usize = 1000;

fn main() -> Outcome<()> {
    // `cargo test --benches` only checks the counts, on short streams.
    let scale = if std::env::args().any(|arg| arg == "--bench") { 100 } else { 1 };

    let times = format!("ON 100 TIMES {}", step(0));
    growth("100 TIMES", &times, &stream(2000 * scale, 2), |events| {
        events.iter().filter(|event| event.kind == 0).count() / 100
    })?;

    let all = format!("ON {}", (0..12).map(step).collect::<Vec<_>>().join(" AND "));
    growth("12-way AND", &all, &stream(2000 * scale, 12), count_sets)
}

fn step(kind: usize) -> String {
    format!("(INSERT ON events IF kind = {kind})")
}

fn stream(length: usize, kinds: usize) -> Vec<Event> {
    let mut rng = StdRng::seed_from_u64(1);
    let event = |_| Event { kind: rng.gen_range(0..kinds) };
    (0..length).map(event).collect()
}

/// How often all twelve kinds have come since the last time.
fn count_sets(events: &[Event]) -> usize {
    let (mut seen, mut count) = (0_u16, 0);
    for event in events {
        seen |= 1 << event.kind;
        if seen.count_ones() == 12 {
            (seen, count) = (0, count + 1);
        }
    }
    count
}

/// Compares the cost of an event on a stream with that on its first tenth.
fn growth(name: &str, rule: &str, long: &[Event], count: fn(&[Event]) -> usize) -> Outcome<()> {
    let short = &long[..long.len() / 10];
    let before = measure(name, rule, short, count(short))?;
    let ratio = measure(name, rule, long, count(long))? / before;
    println!("{name}: an event costs {ratio:.2} times as much on a stream ten times as long");
    Ok(())
}

/// Prints and gives the median seconds for one event.
fn measure(name: &str, rule: &str, events: &[Event], expected: usize) -> Outcome<f64> {
    let column = |name: &str| Column {
        name: name.into(),
        kind: Type::Int4,
        sql_type: "integer".into(),
        collation: None,
    };
    let layout = Layout { columns: vec![column("kind")] };
    let changes = changes(Arc::new(layout.clone()), events)?;
    let table = Table {
        schema: "public".into(),
        name: "events".into(),
        layout,
        primary_key: Vec::new(),
        ..Table::default()
    };
    let mut catalog = Catalog::default();
    catalog.tables.insert(
        TableName { source: None, schema: None, name: "events".into(), query: None },
        Ok(table),
    );
    let plan = compile(rule, &catalog).map_err(|why| format!("{rule}: {why:?}"))?.plan;

    let mut costs = Vec::new();
    for _ in 0..RUNS {
        let (mut detector, mut firings) = (Detector::new(plan.clone(), 0), 0);
        let began = Instant::now();
        for batch in changes.chunks(BATCH) {
            detector.push(batch, &mut NoDatabase)?;
            firings += detector.take_output().firings.len();
        }
        costs.push(began.elapsed().as_secs_f64() / events.len() as f64);
        if firings != expected {
            return Err(format!("{name}: {firings} firings, not {expected}").into());
        }
    }
    costs.sort_by(f64::total_cmp);
    let [best, median, worst] = [0, RUNS / 2, RUNS - 1].map(|run| 1.0 / costs[run]);
    println!(
        "{name}: {} events, {expected} firings, {median:.0} events/s ({worst:.0} to {best:.0})",
        events.len()
    );
    Ok(costs[RUNS / 2])
}

fn changes(layout: Arc<Layout>, events: &[Event]) -> Outcome<Vec<Arc<Change>>> {
    let table: Arc<str> = "public.events".into();
    let change = |(millis, event): (i64, &Event)| {
        let fields = [Some(event.kind.to_string())];
        let row = Row::from_fields(layout.clone(), fields)?;
        Ok(Arc::new(Change::of_row(table.clone(), millis * 1000, None, Some(row))))
    };
    (1..).zip(events).map(change).collect()
}
