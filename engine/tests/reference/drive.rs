//! Runs the real detector, plainly or with random batches, pauses and restores.

use std::sync::{Arc, LazyLock};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::compile::{Catalog, NotCompiled, TableName};
use watchword_engine::detect::{KeyRange, Ledger, NoDatabase, Output, Restorer, Saved, Sizes};
use watchword_engine::row::{self, Column, Layout, Table, Type};
use watchword_engine::{Change, Detector, Plan, Time, compile, rfc3339};

use crate::stream::{Fired, Row, START};

pub const SECOND: Time = 1_000_000;

static LAYOUT: LazyLock<Arc<Layout>> = LazyLock::new(|| {
    let column = |name: &str, kind, sql_type: &str| Column {
        name: name.into(),
        kind,
        sql_type: sql_type.into(),
        collation: None,
    };
    let numbers = ["id", "k", "j", "kind", "v"].map(|name| column(name, Type::Int4, "integer"));
    let at = column("at", Type::Timestamptz, "timestamptz");
    Arc::new(Layout { columns: numbers.into_iter().chain([at]).collect() })
});

pub fn try_plan(text: &str) -> Result<Arc<Plan>, NotCompiled> {
    let mut catalog = Catalog::default();
    for name in ["t", "u"] {
        let (layout, primary_key) = ((**LAYOUT).clone(), vec!["id".into()]);
        let table = Table {
            schema: "public".into(),
            name: name.into(),
            layout,
            primary_key,
            ..Table::default()
        };
        catalog.tables.insert(
            TableName { source: None, schema: None, name: name.into(), query: None },
            Ok(table),
        );
    }
    compile(text, &catalog).map(|compiled| compiled.plan)
}

pub fn plan(text: &str) -> Arc<Plan> {
    try_plan(text).unwrap_or_else(|why| panic!("{text}\n{why:?}"))
}

pub fn fields(row: &Row) -> row::Row {
    let numbers = [Some(row.id), row.k, row.j, Some(row.kind), row.v];
    let at = rfc3339(row.time * SECOND).replace('T', " ").replace('Z', "+00");
    let texts = numbers.into_iter().map(|number| Some(number?.to_string())).chain([Some(at)]);
    row::Row::from_fields(LAYOUT.clone(), texts).unwrap()
}

pub fn insert(row: &Row, written: i64) -> Arc<Change> {
    let table = format!("public.{}", row.table).into();
    Arc::new(Change::of_row(table, written * SECOND, None, Some(fields(row))))
}

pub fn start(plan: &Arc<Plan>) -> Detector {
    let mut detector = Detector::new(plan.clone(), START * SECOND);
    while detector.unseeded().is_some() {
        detector.seeded();
    }
    detector
}

/// Goes on from what is stored, or starts if nothing is.
pub fn restore(plan: &Arc<Plan>, stored: &Saved) -> (Detector, Ledger) {
    let mut restorer = Restorer::new(plan.clone());
    stored.iter().for_each(|blob| restorer.announce(&blob[..Restorer::HEAD]));
    stored.iter().for_each(|blob| restorer.feed(blob).unwrap());
    restorer.finish().unwrap().unwrap_or_else(|| (start(plan), Ledger::default()))
}

/// Pushes everything at once, then advances to `horizon`.
pub fn plainly(plan: &Arc<Plan>, changes: &[Arc<Change>], horizon: i64) -> Vec<Output> {
    let mut detector = start(plan);
    detector.push(changes, &mut NoDatabase).unwrap();
    detector.advance(horizon * SECOND, &mut NoDatabase).unwrap();
    vec![detector.take_output()]
}

/// The same in random batches, with the clock, saves and restores in between. Checkpoints are of
/// any ranges in any order, and of those that the ledger chooses.
pub fn fitfully(plan: &Arc<Plan>, changes: &[Arc<Change>], horizon: i64, seed: u64) -> Vec<Output> {
    let mut rng = StdRng::seed_from_u64(seed);
    let (mut detector, mut stored, mut outputs) = (start(plan), Saved::new(), Vec::new());
    let mut ledger = Ledger::default();
    let (mut rest, mut now) = (changes, START * SECOND);
    loop {
        let next = rest.first().map_or(horizon * SECOND, |change| change.written);
        for _ in 0..rng.gen_range(0..4) {
            if rng.gen_bool(0.4) {
                now = if rng.gen_bool(0.3) { next } else { rng.gen_range(now..=next) };
                outputs.push(detector.take_output());
                let deadline = detector.next_deadline();
                detector.advance(now, &mut NoDatabase).unwrap();
                let output = detector.take_output();
                let was_announced = deadline.is_some_and(|deadline| deadline <= now);
                assert!(was_announced || output.firings.is_empty(), "fired before its deadline");
                assert!(detector.next_deadline().is_none_or(|deadline| deadline > now));
                outputs.push(output);
                continue;
            }
            let range = match rng.gen_range(0..10) {
                0 => Some(KeyRange::ALL),
                1 => Some(KeyRange::new(rng.r#gen(), rng.r#gen())),
                2 => Some(KeyRange::new(0, rng.r#gen())),
                3 => Some(KeyRange::new(rng.r#gen(), u8::MAX)),
                _ => None,
            };
            let tiny = Sizes { least_changes: 0, range: rng.gen_range(200..2000) };
            ledger.sizes = if rng.gen_bool(0.3) { tiny } else { Sizes::default() };
            let save = match range {
                Some(range) => ledger.checkpoint(&mut detector, range),
                None => ledger.save(&mut detector),
            };
            save.apply_to(&mut stored);
            if rng.gen_bool(0.5) {
                outputs.push(detector.take_output());
                let held = (detector.partial_matches(), detector.waiting_events());
                (detector, ledger) = restore(plan, &stored);
                assert_eq!((detector.partial_matches(), detector.waiting_events()), held);
            }
        }
        if rest.is_empty() {
            detector.advance(next, &mut NoDatabase).unwrap();
            outputs.push(detector.take_output());
            return outputs;
        }
        let batch = rest.split_off(..rng.gen_range(1..=rest.len().min(4))).unwrap();
        detector.push(batch, &mut NoDatabase).unwrap();
        now = batch[batch.len() - 1].written;
    }
}

/// The firings of a generated rule, in the order in which they fired.
pub fn fired(plan: &Plan, outputs: &[Output]) -> Vec<Fired> {
    let ids: Vec<Option<usize>> = plan.step_names().map(|name| name[1..].parse().ok()).collect();
    let firings = outputs.iter().flat_map(|output| &output.firings);
    let describe = |report: watchword_engine::detect::Report| {
        let mut rows = report.events.iter().peekable();
        let mut event = |id: usize| {
            let row = rows.next_if(|row| row["step"] == format!("s{id}"));
            (id, row.map_or(0, |row| row["new"]["id"].as_i64().unwrap()))
        };
        let mut events: Vec<_> =
            report.steps.iter().filter_map(|s| Some(event(ids[*s]?))).collect();
        events.sort_unstable();
        let span = (report.span.0 / SECOND, report.span.1 / SECOND);
        Fired { span, key: report.key.first().map(|value| value.as_i64()), events }
    };
    firings.map(|firing| describe(firing.report(plan))).collect()
}
