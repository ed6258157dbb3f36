//! How `INTERVALS` grows with n intervals of p occurrences each:
//! `cargo bench -p watchword-engine --bench intervals`.
//!
//! Every pair has a relation, and each source sends all its spans before the next sends any, so the
//! queues are as long as they can be. The time for each of n²p should not grow with n or with p.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use watchword_engine::detect::NoDatabase;
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector, Plan, rfc3339};

type Outcome<T> = Result<T, Box<dyn Error>>;

const RUNS: usize = 5;

fn main() -> Outcome<()> {
    // `cargo test --benches` only checks the counts, on short streams.
    let spans = if std::env::args().any(|arg| arg == "--bench") { 72_000 } else { 48 };
    for n in [2, 4, 8, 16] {
        // So many that even the short stream is beyond the processor's caches.
        let (plan, p) = (plan(n)?, spans / n);
        let streams = [stream(&plan, n, p)?, stream(&plan, n, 10 * p)?];
        // In turns, as the machine's speed drifts.
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            times[0].push(measure(&plan, &streams[0], p)?);
            times[1].push(measure(&plan, &streams[1], 10 * p)?);
        }
        let [short, long] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[RUNS / 2]
        });
        let unit = |seconds: f64, p: i64| seconds * 1e9 / (n * n * p) as f64;
        println!(
            "n = {n}: {:.0} ns for each of n²p at p = {p}, {:.0} ns at 10p; 10p takes {:.1} times as long",
            unit(short, p),
            unit(long, 10 * p),
            long / short
        );
    }
    Ok(())
}

fn plan(n: i64) -> Outcome<Arc<Plan>> {
    let mut schema = Schema::default();
    let table = "CREATE TABLE spans (source int, began timestamptz, ended timestamptz)";
    schema.declare(table).map_err(|why| format!("{why:?}"))?;
    let define = |at| {
        format!("DEFINE INTERVAL x{at} AS INSERT ON spans SPANS began TO ended IF source = {at};")
    };
    let pairs = (0..n).flat_map(|b| (0..b).map(move |a| format!("x{a} overlaps x{b}")));
    let rule = format!(
        "{} ON INTERVALS ({}) USING (order = arrival)",
        (0..n).map(define).collect::<String>(),
        pairs.collect::<Vec<_>>().join(", ")
    );
    Ok(schema.compile(&rule).map_err(|why| format!("{rule}: {why:?}"))?.plan)
}

/// In every third round the last source comes too late, and there is no solution.
fn stream(plan: &Plan, n: i64, p: i64) -> Outcome<Vec<Arc<Change>>> {
    let watched = &plan.tables()[0];
    let layout = Arc::new(watched.table.layout.clone());
    let change = |(source, round): (i64, i64)| {
        let is_late = source == n - 1 && round % 3 == 0;
        let start = 200 * round + if is_late { 100 } else { source };
        let time = |second: i64| rfc3339(second * 1_000_000).replace('T', " ").replace('Z', "+00");
        let fields = [source.to_string(), time(start), time(start + 50)];
        let row = Row::from_fields(layout.clone(), fields.map(Some))?;
        Ok(Arc::new(Change::of_row(watched.name.clone(), 0, None, Some(row))))
    };
    let all = (0..n).flat_map(|source| (0..p).map(move |round| (source, round)));
    all.map(change).collect()
}

/// The seconds that one run takes.
fn measure(plan: &Arc<Plan>, changes: &[Arc<Change>], p: i64) -> Outcome<f64> {
    let (mut detector, mut firings) = (Detector::new(plan.clone(), 0), 0);
    let began = Instant::now();
    for batch in changes.chunks(1000) {
        detector.push(batch, &mut NoDatabase)?;
        firings += detector.take_output().firings.len() as i64;
    }
    if firings != p / 3 * 2 {
        return Err(format!("p = {p}: {firings} firings, not {}", p / 3 * 2).into());
    }
    Ok(began.elapsed().as_secs_f64())
}
