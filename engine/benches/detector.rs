//! The detector's pace on several rules, and whether long streams make an event dearer:
//! `cargo bench -p watchword-engine --bench detector -- [NAME]`.
//!
//! Rows are made beforehand. Each run's firings are checked against a count worked out apart.

mod pairs;

use pairs::{Event, Outcome, Work};
use watchword_engine::Detector;

const RUNS: usize = 5;

struct Case {
    name: &'static str,
    rule: String,
    /// The type of both columns.
    of: &'static str,
    kinds: u32,
    count: fn(&[Event]) -> usize,
    prepare: fn(&mut Detector),
}

fn main() -> Outcome<()> {
    // `cargo test --benches` only checks the counts, on short streams.
    let is_timed = std::env::args().any(|arg| arg == "--bench");
    let length = if is_timed { pairs::EVENTS } else { 2000 };
    let only = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    for case in cases().iter().filter(|case| only.as_ref().is_none_or(|name| name == case.name)) {
        let length = if case.rule.contains("PER") { length } else { length / 10 };
        let long = pairs::stream(length, case.kinds);
        let before = measure(case, &long[..length / 10])?;
        let ratio = before / measure(case, &long)?;
        println!("  an event costs {ratio:.2} times as much on a stream ten times as long");
    }
    Ok(())
}

fn cases() -> [Case; 6] {
    let step = |kind: u32| format!("(INSERT ON events IF kind = '{kind}')");
    let (a, b) = (step(0), step(1));
    let case =
        |name, rule| Case { name, rule, of: "int", kinds: 2, count: pairs::count, prepare: |_| () };
    let as_a_shard_does = |detector: &mut Detector| {
        detector.keep_trace();
        detector.take_changes();
    };
    let pair = format!("ON {a} FOLLOWED-BY {b} WITHIN 2 seconds PER key USING (report = each)");
    let absence = format!("ON {a} FOLLOWED-BY NOT {b} FOR 2 seconds PER key USING (report = each)");
    let all = format!("ON {}", Vec::from_iter((0..12).map(step)).join(" AND "));
    [
        case("pairs", pairs::RULE.into()),
        Case { prepare: as_a_shard_does, ..case("pairs, traced and saved", pairs::RULE.into()) },
        Case { of: "text", ..case("pairs of text", pair) },
        Case { count: count_unanswered, ..case("absence", absence) },
        Case { count: |it| count_as(it) / 100, ..case("100 TIMES", format!("ON 100 TIMES {a}")) },
        Case { kinds: 12, count: count_sets, ..case("12-way AND", all) },
    ]
}

fn count_as(events: &[Event]) -> usize {
    events.iter().filter(|[_, kind]| *kind == 0).count()
}

/// The waits of the last two seconds have not ended.
fn count_unanswered(events: &[Event]) -> usize {
    let (ended, open) = events.split_at(events.len().saturating_sub(2001));
    count_as(ended) - (pairs::count(events) - pairs::count(open))
}

/// How often all twelve kinds have come since the last time.
fn count_sets(events: &[Event]) -> usize {
    let (mut seen, mut count) = (0_u16, 0);
    for [_, kind] in events {
        seen |= 1 << kind;
        if seen.count_ones() == 12 {
            (seen, count) = (0, count + 1);
        }
    }
    count
}

/// Prints and gives the median events a second.
fn measure(case: &Case, events: &[Event]) -> Outcome<f64> {
    let (work, expected) = (Work::new(&case.rule, case.of, events)?, (case.count)(events));
    let paces = (0..RUNS).map(|_| work.run(expected, case.prepare));
    let mut paces = paces.collect::<Outcome<Vec<_>>>()?;
    paces.sort_by(f64::total_cmp);
    let [worst, median, best] = [0, RUNS / 2, RUNS - 1].map(|run| paces[run]);
    println!(
        "{}: {} events, {expected} firings, {median:.0} events/s ({worst:.0} to {best:.0})",
        case.name,
        events.len()
    );
    Ok(median)
}
