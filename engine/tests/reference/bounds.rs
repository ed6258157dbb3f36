//! With uncertain times, the detector fires what trying every triple of rows does.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::{Change, Stamp};

use crate::drive::{self, SECOND};
use crate::seeds;
use crate::stream::{Row, START};

const WINDOW: i64 = 8;
const YES: u8 = 2;

/// Kind 2 has `+- 2 seconds`. The others are on one of three clocks, whose errors are 0, 1 and 2.
struct Stamped {
    row: Row,
    clock: i64,
}

impl Stamped {
    fn bounds(&self) -> (i64, i64) {
        let width = if self.row.kind == 2 { 2 } else { self.clock };
        (self.row.time - width, self.row.time + width)
    }

    fn shares_clock(&self, other: &Stamped) -> bool {
        self.row.kind != 2 && other.row.kind != 2 && self.clock == other.clock
    }

    /// Each clock is as many minutes ahead as its number.
    fn change(&self) -> Arc<Change> {
        let stamp = Stamp {
            clock: self.clock as u64,
            offset: 60 * self.clock * SECOND,
            error: self.clock * SECOND,
            drift: 0,
        };
        let row = Row { time: self.row.time + 60 * self.clock, ..self.row };
        Arc::new(Change {
            provenance: stamp.into(),
            ..(*drive::insert(&row, self.row.time)).clone()
        })
    }
}

fn answer(yes: bool, no: bool) -> u8 {
    u8::from(yes) + u8::from(!no)
}

fn before(a: &Stamped, b: &Stamped) -> u8 {
    match a.shares_clock(b) {
        true => answer(a.row.id < b.row.id, a.row.id > b.row.id),
        false => answer(a.bounds().1 < b.bounds().0, b.bounds().1 < a.bounds().0),
    }
}

fn within(a: &Stamped, b: &Stamped) -> u8 {
    let ((a_lo, a_hi), (b_lo, b_hi)) = match a.shares_clock(b) {
        true => ((a.row.time, a.row.time), (b.row.time, b.row.time)),
        false => (a.bounds(), b.bounds()),
    };
    answer(a_hi.max(b_hi) - a_lo.min(b_lo) <= WINDOW, a_lo.max(b_lo) - a_hi.min(b_hi) > WINDOW)
}

/// Each match as its rows' places in the sorted order, with whether it is a `maybe`.
fn matches(sorted: &[Stamped], least: u8) -> Vec<(Vec<usize>, bool)> {
    let of = |kind| sorted.iter().enumerate().filter(move |(_, timed)| timed.row.kind == kind);
    let mut all = Vec::new();
    for (i, a) in of(0) {
        for (j, b) in of(1).filter(|(_, b)| b.row.v >= a.row.v) {
            for (k, c) in of(2) {
                let pairs = [(a, b), (a, c), (b, c)].map(|(x, y)| before(x, y).min(within(x, y)));
                let (worst, mut places) = (pairs.into_iter().min().unwrap(), vec![i, j, k]);
                places.sort();
                all.extend((worst >= least).then_some((places, worst < YES)));
            }
        }
    }
    all.sort_by_key(|(places, _)| (places[0], places[2], places[1]));
    all
}

#[test]
fn order_and_windows_have_three_values() {
    let mut counts = [0, 0];
    for seed in seeds(300) {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut time = START + 10;
        let row = |id| {
            time += rng.gen_range(0..4);
            let (kind, v) = (rng.gen_range(0..3), Some(rng.gen_range(0..2)));
            let clock = if kind == 2 { 0 } else { rng.gen_range(0..3) };
            Stamped { row: Row { id, table: 't', time, k: None, j: None, kind, v }, clock }
        };
        let mut rows: Vec<_> = (0..16).map(row).collect();
        let changes: Vec<_> = rows.iter().map(Stamped::change).collect();
        rows.sort_by_key(|row| row.bounds().1);
        for (maybe, least) in [("fire", 1), ("skip", YES)] {
            for report in ["all", "each"] {
                let plan = drive::plan(&format!(
                    "ON (INSERT ON t IF kind = 0 OCCURS AT at) AS a \
                     FOLLOWED-BY (INSERT ON t IF kind = 1 AND v >= a.v OCCURS AT at) \
                     FOLLOWED-BY (INSERT ON t IF kind = 2 OCCURS AT at +- 2 seconds) \
                     WITHIN {WINDOW} seconds USING (report = {report}, maybe = {maybe})"
                ));
                let mut expected = matches(&rows, least);
                if report == "each" {
                    expected.dedup_by_key(|(places, _)| places[0]);
                }
                let outputs = drive::fitfully(&plan, &changes, time + 60, seed);
                let firings = outputs.iter().flat_map(|output| &output.firings).map(|firing| {
                    let events = firing.report(&plan).events;
                    let place = |id| rows.iter().position(|timed| id == timed.row.id).unwrap();
                    let places = events.iter().map(|event| place(event["new"]["id"].clone()));
                    (places.collect::<Vec<_>>(), firing.is_maybe)
                });
                let mut found: Vec<_> = firings.collect();
                found.sort();
                expected.sort();
                assert_eq!(found, expected, "seed {seed}, {report}, {maybe}");
                found.iter().for_each(|(_, is_maybe)| counts[usize::from(*is_maybe)] += 1);
            }
        }
    }
    assert!(counts.iter().all(|count| *count > 50), "{counts:?}");
}

#[test]
fn drift_leaves_the_edge_of_a_window_open() {
    let plan = drive::plan(
        "ON (INSERT ON t OCCURS AT at) FOLLOWED-BY (INSERT ON u OCCURS AT at +- 1 second) WITHIN 1000 seconds",
    );
    for (drift, is_maybe) in [(1000, false), (1001, true)] {
        let row = |table, time| Row { id: 1, table, time, k: None, j: None, kind: 0, v: None };
        let first = (*drive::insert(&row('t', START), START)).clone();
        let first =
            Change { provenance: Stamp { clock: 1, drift, ..Stamp::default() }.into(), ..first };
        let changes = [Arc::new(first), drive::insert(&row('u', START + 998), START + 998)];
        assert_eq!(drive::plainly(&plan, &changes, START + 2000)[0].firings[0].is_maybe, is_maybe);
    }
}
