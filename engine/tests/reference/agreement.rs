//! On random rules and streams, the detector fires what the reference matcher does.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::Plan;
use watchword_engine::compile::NotCompiled;

use crate::drive::{self, fired};
use crate::generate::{self, Case};
use crate::rule::Source;
use crate::seeds;
use crate::stream::{self, Fired, Row, START};

pub const REPORTS: [&str; 4] = ["each", "once", "latest", "all"];

/// Seeds that reach what few do: a derived event under `AND`, past a closed gap.
const RARE: [u64; 2] = [6742, 17655];

/// Each of these has to be in several rules that fired.
const FORMS: [&str; 24] = [
    " OR ",
    ") AND ",
    " FOLLOWED-BY s",
    "IMMEDIATE",
    "*)",
    "+)",
    "?)",
    "2 TIMES",
    "seconds) WITHIN",
    "FOLLOWED-BY NOT",
    " FOR ",
    " AFTER ",
    "{2-3}",
    ".v;",
    ") IF ",
    "sum(",
    "first(",
    " PER k",
    " PER ()",
    " PER j)",
    "EVERY",
    "VALID FROM",
    "VALID TO",
    "){1-}",
];

#[test]
fn the_detector_fires_what_the_reference_does() {
    let (mut texts, mut failures) = (Vec::new(), Vec::new());
    for seed in seeds(500).chain(RARE) {
        let Case { rule, is_keyed, rows } = generate::case(seed);
        let Some(expected) = stream::firings(&rule, &rows, horizon(&rows), &REPORTS) else {
            continue;
        };
        for (report, expected) in REPORTS.into_iter().zip(expected) {
            let text = rule.text(is_keyed, &format!("USING (report = {report})"));
            let Some(plan) = plan_if_allowed(&text) else { continue };
            let changes: Vec<_> = rows.iter().map(|row| drive::insert(row, row.time)).collect();
            let plain = fired(&plan, &drive::plainly(&plan, &changes, horizon(&rows)));
            let fitful = fired(&plan, &drive::fitfully(&plan, &changes, horizon(&rows), seed));
            if sorted(plain.clone()) != expected {
                failures.push(format!("seed {seed}\n{text}\n{}", shrink(seed, report, &plan)));
            } else if plain != fitful {
                failures.push(format!("seed {seed}, restored\n{text}\n{plain:?}\n{fitful:?}"));
            } else if !expected.is_empty() {
                texts.push(text);
            }
        }
    }
    assert_none(failures);
    assert!(texts.len() > seeds(500).count(), "only {} rules fired", texts.len());
    for form in FORMS.into_iter().chain(REPORTS) {
        assert!(texts.iter().filter(|text| text.contains(form)).count() >= 5, "few with {form}");
    }
}

#[test]
fn rows_that_arrive_within_lateness_fire_as_if_sorted() {
    const LATENESS: i64 = 3;
    let (mut firings, mut failures) = (0, Vec::new());
    for seed in seeds(400) {
        let Case { rule, is_keyed, mut rows } = generate::case(seed + (1 << 32));
        let mut rng = StdRng::seed_from_u64(seed);
        let report = REPORTS[rng.gen_range(0..4)];
        let tail = format!("OCCURS AT at USING (report = {report}, lateness = '{LATENESS} s')");
        let text = rule.text(is_keyed, &tail);
        let steps = rule.all_steps();
        rows.retain(|row| {
            steps
                .iter()
                .any(|s| matches!(s.source, Source::Rows { table, .. } if table == row.table))
        });
        let mut arrivals: Vec<_> =
            rows.iter().map(|row| (row.time + rng.gen_range(0..=LATENESS), *row)).collect();
        arrivals.sort_by_key(|(written, _)| *written);
        let mut rows: Vec<_> = arrivals.iter().map(|(_, row)| *row).collect();
        rows.sort_by_key(|row| row.time);
        let (Some((written, _)), Some(newest)) = (arrivals.last(), rows.last()) else { continue };
        let expected = stream::firings(&rule, &rows, horizon(&rows), &[report]);
        let (Some(plan), Some(expected)) = (plan_if_allowed(&text), expected) else { continue };
        let changes: Vec<_> = arrivals.iter().map(|(at, row)| drive::insert(row, *at)).collect();
        let end = horizon(&rows) + LATENESS + written - newest.time;
        let outputs = drive::fitfully(&plan, &changes, end, seed);
        let found = sorted(fired(&plan, &outputs));
        if found != expected[0] || outputs.iter().any(|output| output.late > 0) {
            failures.push(format!("seed {seed}\n{text}\n{arrivals:?}\n{found:?}\n{expected:?}"));
        }
        firings += found.len();
    }
    assert_none(failures);
    assert!(firings > seeds(400).count() / 2, "only {firings} firings");
}

/// The generator leaves two refusals to the compiler.
pub fn plan_if_allowed(text: &str) -> Option<Arc<Plan>> {
    match drive::try_plan(text) {
        Ok(plan) => Some(plan),
        Err(NotCompiled::Refused(faults))
            if faults.iter().all(|f| ["keyed_not", "needs_within"].contains(&&*f.code)) =>
        {
            None
        }
        Err(why) => panic!("{text}\n{why:?}"),
    }
}

pub fn horizon(rows: &[Row]) -> i64 {
    rows.last().map_or(START, |row| row.time) + 6
}

fn sorted(mut firings: Vec<Fired>) -> Vec<Fired> {
    firings.sort();
    firings
}

pub fn assert_none(mut failures: Vec<String>) {
    failures.sort_by_key(String::len);
    let shortest = failures[..failures.len().min(5)].join("\n\n");
    assert!(failures.is_empty(), "{} disagreements; the shortest:\n\n{shortest}", failures.len());
}

/// Leaves out rows for as long as the two still disagree, and says how they do.
fn shrink(seed: u64, report: &str, plan: &Arc<Plan>) -> String {
    let Case { rule, mut rows, .. } = generate::case(seed);
    let end = horizon(&rows);
    let difference = |rows: &[Row]| {
        let changes: Vec<_> = rows.iter().map(|row| drive::insert(row, row.time)).collect();
        let found = sorted(fired(plan, &drive::plainly(plan, &changes, end)));
        let expected = stream::firings(&rule, rows, end, &[report])?.remove(0);
        (found != expected).then(|| format!("detector:  {found:?}\nreference: {expected:?}"))
    };
    for at in (0..rows.len()).rev() {
        let row = rows.remove(at);
        if difference(&rows).is_none() {
            rows.insert(at, row);
        }
    }
    let listed: String = rows.iter().map(|row| format!("{row:?}\n")).collect();
    listed + &difference(&rows).unwrap_or_default()
}
