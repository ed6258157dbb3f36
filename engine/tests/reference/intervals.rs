//! `INTERVALS` and `SIMULTANEOUS` fire what trying every choice of intervals does.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use watchword_engine::compile::NotCompiled;
use watchword_engine::rfc3339;

use crate::drive::{self, SECOND};
use crate::seeds;
use crate::stream::{Row, START};

type Span = (i64, i64);
type Test = fn(Span, Span) -> bool;

const ALWAYS: i64 = i64::MIN;
const STILL: i64 = i64::MAX;
const RELATIONS: [(&str, &str, Test); 7] = [
    ("precedes", "preceded-by", |x, y| x.1 < y.0),
    ("meets", "met-by", |x, y| x.1 == y.0),
    ("overlaps", "overlapped-by", |x, y| x.0 < y.0 && y.0 < x.1 && x.1 < y.1),
    ("starts", "started-by", |x, y| x.0 == y.0 && x.1 < y.1),
    ("finishes", "finished-by", |x, y| x.0 > y.0 && x.1 == y.1),
    ("contains", "contained-by", |x, y| x.0 < y.0 && y.1 < x.1),
    ("equals", "equals", |x, y| x == y),
];

fn relation(x: Span, y: Span) -> &'static str {
    let name = |(forward, inverse, test): &(&'static str, &'static str, Test)| {
        test(x, y).then_some(*forward).or(test(y, x).then_some(*inverse))
    };
    RELATIONS.iter().find_map(name).unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    While,
    Pairs,
    Spans,
}

/// An interval, and when the detector can know it: a time, then the row's place if it is a span's.
#[derive(Clone, Copy)]
struct Known {
    span: Span,
    at: (i64, usize),
}

struct Case {
    kinds: Vec<(Kind, bool)>,
    /// In the order of their arrival.
    rows: Vec<Row>,
    tracks: Vec<Vec<Known>>,
    is_sorted: bool,
}

fn spans(rng: &mut StdRng, kind: Kind, may_overlap: bool) -> Vec<Span> {
    let mut end = START + rng.gen_range(0..3);
    let span = |_| {
        let start = end + rng.gen_range(i64::from(kind == Kind::While)..3);
        end = start + rng.gen_range(1..5);
        (start - if may_overlap { rng.gen_range(0..3) } else { 0 }, end)
    };
    (0..5).map(span).collect()
}

fn case(rng: &mut StdRng, may_overlap: bool) -> Case {
    let (count, is_sorted) = (rng.gen_range(2..=5), rng.gen_bool(0.7));
    let kind = |_| match is_sorted {
        true => ([Kind::While, Kind::Pairs, Kind::Spans][rng.gen_range(0..3)], rng.gen_bool(0.2)),
        false => (Kind::Spans, false),
    };
    let kinds: Vec<_> = (0..count).map(kind).collect();
    let all = kinds
        .iter()
        .map(|(kind, not)| spans(rng, *kind, may_overlap && *kind == Kind::Spans && !not));
    let all: Vec<_> = all.collect();
    let mut queues = Vec::new();
    for (track, spans) in all.iter().enumerate() {
        let row = |time, v| Row {
            id: 0,
            table: 't',
            time,
            k: Some(1),
            j: None,
            kind: track as i64,
            v: Some(v),
        };
        let rows = spans.iter().flat_map(|&(start, end)| match kinds[track].0 {
            Kind::Spans => vec![row(end, end - start)],
            _ => vec![row(start, 1), row(start, 1), row(end, 0)],
        });
        queues.push(rows.rev().collect::<Vec<_>>());
    }
    // Each track's rows stay in order, and the tracks interleave at random.
    let mut rows = Vec::new();
    while queues.iter().any(|queue| !queue.is_empty()) {
        let queue = &mut queues[rng.gen_range(0..count)];
        (0..rng.gen_range(1..6)).for_each(|_| rows.extend(queue.pop()));
    }
    let tracks = all.iter().enumerate().map(|(track, spans)| {
        let (kind, is_negated) = kinds[track];
        let known = |span: Span, row_time: i64| {
            let place =
                rows.iter().position(|row| (row.kind, row.time) == (track as i64, row_time));
            let at = match kind {
                Kind::Spans => (if is_sorted { row_time } else { 0 }, place.unwrap()),
                _ => (span.1, usize::MAX),
            };
            Known { span, at }
        };
        if !is_negated {
            return spans.iter().map(|span| known(*span, span.1)).collect();
        }
        let ends = [ALWAYS].into_iter().chain(spans.iter().map(|span| span.1));
        let gaps = ends.zip(spans).filter(|(end, next)| *end < next.0);
        let last = (kind != Kind::Spans).then(|| known((spans[4].1, STILL), 0));
        gaps.map(|(end, next)| known((end, next.0), next.1)).chain(last).collect()
    });
    Case { tracks: tracks.collect(), kinds, rows, is_sorted }
}

impl Case {
    fn name(&self, track: usize) -> String {
        format!("{}x{track}", if self.kinds[track].1 { "NOT " } else { "" })
    }

    fn rule(&self, event: &str) -> String {
        let defines = self.kinds.iter().enumerate().map(|(n, (kind, _))| {
            let edge = |v| format!("(INSERT ON t IF kind = {n} AND v = {v})");
            let body = match kind {
                Kind::While => format!("t WHILE v = 1 IF kind = {n} OCCURS AT at"),
                Kind::Pairs => format!("FROM {} TO {} OCCURS AT at", edge(1), edge(0)),
                Kind::Spans => {
                    format!("INSERT ON t SPANS at - v * interval '1 second' TO at IF kind = {n}")
                }
            };
            format!("DEFINE INTERVAL x{n} AS {body};\n")
        });
        let order = if self.is_sorted { "occurrence" } else { "arrival" };
        format!(
            "{}ON {event} PER k USING (order = {order}, lateness = '1 hour')",
            defines.collect::<String>()
        )
    }

    /// Each firing's intervals and relations.
    fn run(&self, text: &str, seed: u64) -> Vec<(Vec<Value>, Vec<Value>)> {
        let plan = drive::plan(text);
        let changes: Vec<_> = self.rows.iter().map(|row| drive::insert(row, START + 100)).collect();
        let outputs = drive::fitfully(&plan, &changes, START + 9000, seed);
        assert!(outputs.iter().all(|output| output.notices.is_empty()), "seed {seed}\n{text}");
        let reports =
            outputs.iter().flat_map(|output| &output.firings).map(|firing| firing.report(&plan));
        let by_name = |mut report: watchword_engine::detect::Report| {
            report
                .intervals
                .sort_by_key(|interval| interval["name"].as_str().unwrap().chars().last());
            (report.intervals, report.relations)
        };
        reports.map(by_name).collect()
    }

    fn shown(&self, choice: &[Known]) -> Vec<Value> {
        let time = |at: i64| (at != ALWAYS && at != STILL).then(|| rfc3339(at * SECOND));
        let one = |(track, Known { span, .. }): (usize, &Known)| json!({"name": self.name(track), "start": time(span.0), "end": time(span.1)});
        choice.iter().enumerate().map(one).collect()
    }
}

/// Every choice of one interval from each track, earliest first.
fn choices(tracks: &[Vec<Known>]) -> Vec<Vec<Known>> {
    tracks.iter().fold(vec![Vec::new()], |all, track| {
        let longer = |start: &Vec<Known>| {
            track.iter().map(|known| [&start[..], &[*known]].concat()).collect::<Vec<_>>()
        };
        all.iter().flat_map(longer).collect()
    })
}

/// The solutions in order of completion, less those with an interval that an earlier one took.
fn solutions(
    case: &Case,
    wanted: &[(usize, Vec<&str>, usize)],
    within: Option<i64>,
) -> Vec<Vec<Known>> {
    let known_at = |choice: &[Known]| choice.iter().map(|known| known.at).max().unwrap();
    let mut all = choices(&case.tracks);
    all.retain(|choice| {
        let spans = || choice.iter().map(|known| known.span);
        let first = spans().map(|span| if span.0 == ALWAYS { span.1 } else { span.0 }).min();
        let last = if case.is_sorted {
            known_at(choice).0
        } else {
            spans().map(|span| span.1).max().unwrap()
        };
        spans().all(|span| span.1 != STILL)
            && within.is_none_or(|within| last - first.unwrap() <= within)
            && wanted
                .iter()
                .all(|(a, set, b)| set.contains(&relation(choice[*a].span, choice[*b].span)))
    });
    all.sort_by_key(|choice| known_at(choice));
    let mut fired: Vec<Vec<Known>> = Vec::new();
    for choice in all {
        if fired.iter().all(|old| old.iter().zip(&choice).all(|(a, b)| a.span != b.span)) {
            fired.push(choice);
        }
    }
    fired
}

#[test]
fn intervals_fires_the_earliest_solutions() {
    let mut counts = BTreeMap::new();
    for seed in seeds(500) {
        let mut rng = StdRng::seed_from_u64(seed);
        let within = rng.gen_bool(0.35).then(|| rng.gen_range(5..20));
        let case = case(&mut rng, within.is_some());
        // Relations that hold for some choice, so that there mostly is a solution, and a few more.
        let some = [(); 2].map(|()| {
            let round = rng.gen_range(0..4);
            let near =
                |track: &Vec<Known>| track[(round + rng.gen_range(0..2)).min(track.len() - 1)].span;
            case.tracks.iter().map(near).collect::<Vec<_>>()
        });
        let count = case.tracks.len();
        let mut wanted = Vec::new();
        for (a, b) in (1..count).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let models =
                &some[..if rng.gen_bool(if within.is_some() { 0.7 } else { 0.2 }) { 2 } else { 1 }];
            let set: Vec<_> = models.iter().map(|model| relation(model[a], model[b])).collect();
            wanted.extend((a + 1 == b || rng.gen_bool(0.4)).then_some((a, set, b)));
        }
        let said = wanted.iter().map(|(a, set, b)| {
            format!("{} {{{}}} {}", case.name(*a), set.join(", "), case.name(*b))
        });
        let event = format!("INTERVALS ({})", said.collect::<Vec<_>>().join(", "));
        let is_convex = match drive::try_plan(&case.rule(&event)) {
            Err(NotCompiled::Refused(faults)) if faults[0].code == "needs_within" => false,
            other => other.map(|_| true).unwrap(),
        };
        let within = within.or((!is_convex).then_some(100));
        let bound = within.map_or(String::new(), |within| format!(" WITHIN {within} seconds"));
        let text = case.rule(&(event + &bound));
        let (found, expected) = (case.run(&text, seed), solutions(&case, &wanted, within));
        let shown: Vec<_> = expected.iter().map(|choice| case.shown(choice)).collect();
        let intervals: Vec<_> = found.iter().map(|firing| firing.0.clone()).collect();
        assert_eq!(intervals, shown, "seed {seed}\n{text}");
        for ((_, relations), choice) in found.iter().zip(&expected) {
            assert_eq!(relations.len(), count * (count - 1) / 2);
            for pair in relations {
                let span = |side: &str| {
                    choice[(0..count).find(|n| pair[side] == case.name(*n)).unwrap()].span
                };
                assert_eq!(pair["relation"], relation(span("left"), span("right")), "seed {seed}");
            }
        }
        *counts.entry((count, is_convex)).or_insert(0) += found.len();
    }
    assert!(counts.len() == 8 && counts.values().all(|fired| *fired >= 5), "{counts:?}");
}

#[test]
fn simultaneous_fires_for_each_choice_with_a_common_instant() {
    let mut total = 0;
    for seed in seeds(200) {
        let mut rng = StdRng::seed_from_u64(seed);
        let is_bounded = rng.gen_bool(0.3);
        let case = case(&mut rng, is_bounded);
        let names: Vec<_> = (0..case.tracks.len()).map(|track| case.name(track)).collect();
        let bound = if is_bounded { "WITHIN 100 seconds" } else { "" };
        let text = case.rule(&format!("SIMULTANEOUS ({}) {bound}", names.join(", ")));
        let starts = |intervals: &[Value]| {
            json!(intervals.iter().map(|interval| &interval["start"]).collect::<Vec<_>>())
                .to_string()
        };
        let has_spans = case.kinds.iter().any(|(kind, _)| *kind == Kind::Spans);
        let mut all = choices(&case.tracks);
        all.retain(|choice| {
            let start = choice.iter().map(|known| known.span.0).max().unwrap();
            (has_spans || start != ALWAYS) && choice.iter().all(|known| start < known.span.1)
        });
        let mut expected: Vec<_> = all.iter().map(|choice| starts(&case.shown(choice))).collect();
        let mut found: Vec<_> =
            case.run(&text, seed).iter().map(|firing| starts(&firing.0)).collect();
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "seed {seed}\n{text}");
        total += found.len();
    }
    assert!(total > 400, "only {total} firings");
}
