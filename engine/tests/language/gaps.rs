//! Which firings a gap puts in doubt, and what a firing's record is enough for.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use watchword_engine::detect::{Evaluated, Firing, Gap, Gaps, NoDatabase, Record};
use watchword_engine::row::Row;
use watchword_engine::scenario::Schema;
use watchword_engine::{Change, Detector, Plan};

const SECOND: i64 = 1_000_000;

fn plan(rule: &str) -> Arc<Plan> {
    let mut schema = Schema::default();
    let tables = "CREATE TABLE a (k int, n int, at timestamptz); CREATE TABLE b (k int, n int, at timestamptz);
        CREATE TABLE c (k int, n int, at timestamptz);
        CREATE TABLE wide (k int, n numeric, at timestamptz, ok boolean, tags text[], doc jsonb, note text);";
    schema.declare(tables).unwrap();
    let defines = "DEFINE EVENT a AS INSERT ON a; DEFINE EVENT b AS INSERT ON b; DEFINE EVENT c AS INSERT ON c;
        DEFINE INTERVAL ab AS FROM a TO b; DEFINE INTERVAL cb AS FROM c TO b;";
    let compiled = super::harness::compile(&mut schema, &format!("{defines} ON {rule}"));
    compiled.unwrap_or_else(|faults| panic!("{rule}: {faults:?}")).plan
}

/// `rows` are like `a@10 b:2@15`: a table, a key unless that is 1, and a second.
fn run(plan: &Arc<Plan>, rows: &str, gaps: Gaps) -> Vec<Firing> {
    let mut detector = Detector::new(plan.clone(), 0);
    detector.set_gaps(gaps);
    for (n, row) in rows.split(' ').enumerate() {
        let (name, second) = row.split_once('@').unwrap();
        let (name, key) = name.split_once(':').unwrap_or((name, "1"));
        let watched = plan.tables().iter().find(|it| it.table.name == name).unwrap();
        let time = second.parse::<i64>().unwrap() * SECOND;
        let at = watchword_engine::rfc3339(time).replace('T', " ").replace('Z', "+00");
        let more = r#",t,"{""a,b"",NULL}","{""x"": [1]}","say ""\\""""#;
        let text = format!("({key},{n},\"{at}\"{})", if name == "wide" { more } else { "" });
        let row = Row::parse(watched.table.layout.clone().into(), &text).unwrap();
        let change = Change::of_row(watched.name.clone(), time, None, Some(row));
        detector.push(&[change.into()], &mut NoDatabase).unwrap();
    }
    detector.advance(1000 * SECOND, &mut NoDatabase).unwrap();
    detector.take_output().firings
}

fn gap(table: &str, from: i64, to: i64) -> Gaps {
    let mut gaps = Gaps::default();
    let table = Some(format!("public.{table}").into());
    gaps.add(Gap { table, ..Gap::of_all(from * SECOND, to * SECOND) });
    gaps
}

#[test]
fn a_firing_is_in_doubt_for_just_the_tables_and_times_of_its_silences() {
    // A rule, its rows, and the first and last second in which a gap on each table counts.
    for (rule, rows, expected) in [
        ("a FOLLOWED-BY NOT b FOR 10 seconds", "a@10", "b 10-20"),
        ("c FOLLOWED-BY a FOLLOWED-BY NOT b FOR 10 seconds", "c@5 a@10", "b 10-20"),
        ("(a FOLLOWED-BY NOT b FOR 10 seconds) FOLLOWED-BY c", "a@10 c@40", "b 10-20"),
        ("(a FOLLOWED-BY NOT b FOR 10 seconds){1-} FOLLOWED-BY c", "a@10 c@40", "b 10-20"),
        ("(a FOLLOWED-BY NOT b FOR 10 seconds) OR c", "c@15", ""),
        ("2 TIMES (a FOLLOWED-BY NOT b FOR 5 seconds)", "a@10 a@20", "b 10-25"),
        ("a FOLLOWED-BY NOT b FOLLOWED-BY c", "a@10 c@30", "b 10-30"),
        ("a FOLLOWED-BY NOT (b AND c) FOR 10 seconds", "a@10", "b 10-20, c 10-20"),
        ("a FOLLOWED-BY NOT START OF cb FOR 10 seconds", "a@10", "b 10-20, c 10-20"),
        ("a IMMEDIATE-FOLLOWED-BY b", "a@10 b@12", "a 10-12, b 10-12"),
        ("ab LASTS 10 seconds", "a@10", "b 10-20"),
        ("END OF ab", "a@10 b@30", "b 10-30"),
        ("SIMULTANEOUS (ab, NOT cb)", "c@5 b@8 a@10", "b 10-10, c 8-10"),
        (
            "a FOLLOWED-BY NOT b FOR 10 seconds OCCURS AT at USING (lateness = '3 seconds')",
            "a@10",
            "b 7-23",
        ),
        ("a FOLLOWED-BY b", "a@10 b@30", ""),
        ("10 seconds AFTER a", "a@10", ""),
        ("3 TIMES a", "a@10 a@20 a@30", ""),
        ("START OF ab", "a@10", ""),
    ] {
        let plan = plan(rule);
        let counts = |table| {
            let is_in_doubt = |second: &i64| match &run(&plan, rows, gap(table, *second, *second))[..]
            {
                [only] => only.is_in_gap,
                others => panic!("{rule}: {} firings", others.len()),
            };
            let seconds = Vec::from_iter((0..50).filter(is_in_doubt));
            let (first, last) = (seconds.first()?, seconds.last()?);
            assert_eq!(seconds.len() as i64, last - first + 1, "{rule}");
            assert!(plan.awaited_tables().any(|it| it.table.name == table), "{rule}");
            Some(format!("{table} {first}-{last}"))
        };
        let found = Vec::from_iter(["a", "b", "c"].into_iter().filter_map(counts));
        assert_eq!(found.join(", "), expected, "{rule}");
    }
}

#[test]
fn a_row_that_fails_for_its_values_puts_only_its_key_in_doubt() {
    let plan = plan("a FOLLOWED-BY NOT (b IF 1 / (n - 2) > 0) FOR 10 seconds PER k");
    let firings = run(&plan, "a:1@10 a:2@11 b:2@12 a:2@30", Gaps::default());
    assert_eq!(Vec::from_iter(firings.iter().map(|it| it.is_in_gap)), [false, true, false]);
}

#[test]
fn a_firing_in_doubt_starts_no_throttle() {
    let plan = plan("a FOLLOWED-BY NOT b FOR 1 second USING (throttle = '1 hour')");
    let firings = run(&plan, "a@10 a@20 a@30", gap("b", 9, 12));
    let fates = firings.iter().map(|it| (it.is_in_gap, it.throttled));
    assert_eq!(Vec::from_iter(fates), [(true, false), (false, false), (false, true)]);
}

/// The arguments of `DO` for the record of a firing that `then` had on these rows.
fn recall(then: &str, rows: &str, today: &str) -> Result<Value, String> {
    let then = plan(then);
    let report = run(&then, rows, Gaps::default())[0].report(&then);
    let (events, intervals, kept) = (&report.events, &report.intervals, &BTreeMap::new());
    let today = plan(today);
    let mut calls =
        today.recall(&Record { alert: None, events, intervals, end: report.span.1, kept })?;
    let value = |argument| match argument {
        Evaluated::Value(value) => value,
        Evaluated::Query { input, .. } => input.into(),
    };
    Ok(calls.remove(0).1.into_iter().map(value).collect())
}

#[test]
fn a_record_gives_the_arguments_that_its_match_would_have() {
    for (event, rows, args) in [
        (
            "INSERT ON wide",
            "wide@10",
            "k, n * 2, at + interval '1 hour', NOT ok, tags, doc, note, now()",
        ),
        (
            "3 TIMES a FOLLOWED-BY b",
            "a@1 a@2 a@3 b@4",
            "sum(a.n), a.n, first(a.at), ':(b.n) of :(b.k)'",
        ),
        ("(a FOLLOWED-BY NOT b FOR 10 seconds) OR c", "a@10", "a.n, c.n, now()"),
        ("END OF ab", "a@10 b@30", "ab.start, ab.end, ab.duration, ab.n, ab.closing.n"),
    ] {
        let today = format!("{event} DO act[{args}]");
        let plan = plan(&today);
        let direct = run(&plan, rows, Gaps::default())[0].report(&plan).calls.remove(0).args;
        assert_eq!(recall(event, rows, &today), Ok(json!(direct)), "{today}");
    }
}

#[test]
fn an_argument_that_a_record_lacks_is_refused() {
    let why = recall("a", "a@1", "a FOLLOWED-BY b DO act[b.n]").unwrap_err();
    assert!(why.starts_with("b.n cannot") && why.ends_with("the rows of b"), "{why}");
}
