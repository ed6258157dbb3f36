//! What the detector leaves out of memory, or out of a save, changes no firing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use watchword_engine::detect::{Interrupted, Ledger, NoDatabase, Save, Saved, Shelf, Sizes};
use watchword_engine::{Change, Detector};

use crate::batching::{edits, transcript};
use crate::drive::{self, SECOND, plan};
use crate::state::{PAIR, after, row, size};
use crate::stream::{Row, START};

#[derive(Default)]
struct Rows {
    room: usize,
    /// With the last number that was given.
    stored: Mutex<(BTreeMap<u64, Vec<u8>>, u64)>,
}

impl Shelf for Rows {
    fn room(&self) -> usize {
        self.room
    }

    fn last(&self) -> u64 {
        self.stored.lock().unwrap().1
    }

    fn put(&self, rows: &[Vec<u8>]) -> Result<u64, Interrupted> {
        let (stored, last) = &mut *self.stored.lock().unwrap();
        let first = *last + 1 + *last % 2;
        stored.extend((first..).zip(rows.iter().cloned()));
        *last = first + rows.len() as u64 - 1;
        Ok(first)
    }

    fn get(&self, numbers: &[u64]) -> Result<Vec<Option<Vec<u8>>>, Interrupted> {
        let stored = &self.stored.lock().unwrap().0;
        Ok(numbers.iter().map(|number| stored.get(number).cloned()).collect())
    }
}

impl Rows {
    fn commit(&self, save: Save, stored: &mut Saved) {
        let is_freed = |number: &u64| save.freed.iter().any(|range| range.contains(number));
        self.stored.lock().unwrap().0.retain(|number, _| !is_freed(number));
        save.apply_to(stored);
    }

    fn count(&self) -> usize {
        self.stored.lock().unwrap().0.len()
    }
}

#[test]
fn timers_fire_alike_from_a_shelf_and_leave_nothing_on_it() {
    let rules = [
        "ON t DUE at IF kind < 2 DO f[v]",
        "ON (t DUE at) AS a FOLLOWED-BY (t DUE at + interval '2 seconds') AS b WITHIN 5 seconds PER k",
    ];
    for (plan, seed) in crate::seeds(100).map(|seed| (plan(rules[seed as usize % 2]), seed)) {
        let (changes, mut rng) = (edits(seed), StdRng::seed_from_u64(seed));
        let shelf = Arc::new(Rows { room: rng.gen_range(0..400), ..Rows::default() });
        let (mut stored, mut outputs, mut judged) = (Saved::new(), Vec::new(), 0);
        let (mut detector, mut ledger) = drive::restore(&plan, &stored);
        while judged < changes.len() {
            detector.set_shelf(shelf.clone());
            let batch = &changes[judged..changes.len().min(judged + rng.gen_range(1..5))];
            detector.push(batch, &mut NoDatabase).unwrap();
            let output = detector.take_output();
            if rng.gen_bool(0.3) {
                let aside = ledger.set_aside(&mut detector);
                detector = ledger.resume(&plan, &aside).unwrap().unwrap();
            }
            let crashes_before_commit = rng.gen_bool(0.2);
            if !crashes_before_commit {
                shelf.commit(ledger.save(&mut detector), &mut stored);
                outputs.push(output);
                judged += batch.len();
            }
            if crashes_before_commit || rng.gen_bool(0.2) {
                (detector, ledger) = drive::restore(&plan, &stored);
            }
        }
        let end = changes[changes.len() - 1].written / SECOND + 20;
        detector.set_shelf(shelf.clone());
        detector.advance(end * SECOND, &mut NoDatabase).unwrap();
        outputs.push(detector.take_output());
        shelf.commit(ledger.save(&mut detector), &mut stored);
        let plain = drive::plainly(&plan, &changes, end);
        assert_eq!(transcript(&plan, &outputs), transcript(&plan, &plain), "seed {seed}");
        assert_eq!((shelf.last() > 0, shelf.count()), (true, 0), "seed {seed}");
    }
}

/// A row of `t`, whose `at` is so many seconds after the start.
fn held(id: i64, k: i64, v: i64, at: i64) -> watchword_engine::row::Row {
    let (time, k, v) = (START + at, Some(k), Some(v));
    drive::fields(&Row { id, table: 't', time, k, j: None, kind: 0, v })
}

fn read(detector: &mut Detector, rows: impl Iterator<Item = watchword_engine::row::Row>, at: i64) {
    assert!(detector.unseeded().is_some());
    detector.seed(rows.collect(), (START + at) * SECOND, &mut NoDatabase).unwrap();
    detector.seeded();
}

/// One column of each firing's last row, up to so many seconds after the start.
fn fired(detector: &mut Detector, column: &str, at: i64) -> Vec<Value> {
    detector.advance((START + at) * SECOND, &mut NoDatabase).unwrap();
    let firings = detector.take_output().firings;
    let events = firings.iter().map(|firing| firing.report(detector.plan()).events);
    events.map(|events| events[events.len() - 1]["new"][column].clone()).collect()
}

#[test]
fn reading_a_table_again_shelves_only_what_differs_and_a_lost_row_is_an_error() {
    let (plan, shelf) = (plan("ON t DUE at"), Arc::new(Rows::default()));
    let (mut detector, mut ledger) = (Detector::new(plan, START * SECOND), Ledger::default());
    detector.set_shelf(shelf.clone());
    read(&mut detector, (0..2000).map(|id| held(id, 0, 0, 100 + id)), 0);
    let save = ledger.save(&mut detector);
    assert!(size(&save.changes) < 2000 * 32 && shelf.count() == 2000);

    detector.reread("public.t", (START + 1) * SECOND, &mut NoDatabase).unwrap();
    read(&mut detector, (1..2000).map(|id| held(id, 0, (id == 2).into(), 100 + id)), 1);
    assert_eq!(shelf.count(), 2001);
    shelf.commit(ledger.save(&mut detector), &mut Saved::new());
    assert_eq!(
        (shelf.count(), fired(&mut detector, "v", 103)),
        (1999, vec![json!(0), json!(1), json!(0)])
    );

    shelf.stored.lock().unwrap().0.retain(|number, _| *number != 1500);
    detector.advance((START + 5000) * SECOND, &mut NoDatabase).unwrap();
    let output = detector.take_output();
    assert_eq!((output.firings.len(), output.errors), (1995, 1));
}

#[test]
fn past_the_cap_the_key_that_was_silent_for_longest_is_forgotten() {
    for step in ["INSERT ON t IF PREV(v) IS NULL", "(INSERT ON t){1}"] {
        let rows = [0, 1, 2, 0, 3, 0, 2, 1].map(|key| row(key, 0, 0, 1));
        let mut detector = after(&format!("ON {step} PER k USING (max_partial = 3)"), &rows);
        assert_eq!(fired(&mut detector, "k", 2), [0, 1, 2, 3, 1]);
        assert_eq!((detector.remembered_keys(), detector.partial_matches()), (3, 0));
    }
}

#[test]
fn an_edit_keeps_the_values_of_each_prev_that_it_still_has() {
    let rule = |calls: &str| format!("ON INSERT ON t PER k DO f[{calls}]");
    let stored = after(&rule("PREV(kind), PREV(v)"), &[row(1, 7, 8, 1)]).checkpoint();
    let (mut detector, _) = drive::restore(&plan(&rule("PREV(v), PREV(id)")), &stored);
    detector.push(&[row(1, 0, 0, 2)], &mut NoDatabase).unwrap();
    let calls = detector.take_output().firings[0].report(detector.plan()).calls;
    assert_eq!(json!(calls[0].args), json!([8, null]));
}

#[test]
fn pages_add_up_to_the_whole_list() {
    let text = "DEFINE INTERVAL high AS t WHILE v > 0 PER k; \
        ON (INSERT ON t FOLLOWED-BY INSERT ON t FOLLOWED-BY INSERT ON u) OR (high LASTS 1 hour) \
           OR (t DUE at + interval '1 hour') WITHIN 2 hours PER k USING (report = all)";
    let mut detector = Detector::new(plan(text), START * SECOND);
    while detector.unseeded().is_some() {
        read(&mut detector, std::iter::empty(), 0);
    }
    let rows = Vec::from_iter((0..40).map(|n| row(n * 7 % 9, 0, 1, 1 + n)));
    detector.push(&rows, &mut NoDatabase).unwrap();
    let page = |skip, most| {
        Vec::from_iter(detector.partials(skip, most).unwrap().iter().map(|it| json!(it)))
    };
    let whole = page(0, 1000);
    assert_eq!(whole.len(), detector.partial_matches() + 9);
    for most in [1, 2, 7] {
        let pages = (0..whole.len()).step_by(most).flat_map(|skip| page(skip, most));
        assert_eq!(Vec::from_iter(pages), whole);
    }
}

#[test]
fn an_edit_writes_no_state_again_unless_it_keeps_other_things_and_then_by_ranges() {
    let sizes = Sizes { least_changes: 1 << 30, range: 32 << 10 };
    let text = |more: &str| format!("{PAIR} b WITHIN 1 hour PER k {more}");
    let rows = Vec::from_iter((0..3000).map(|key| row(key, 0, 0, 1)));
    let (mut detector, mut ledger) = (after(&text(""), &rows), Ledger::default());
    let mut stored = Saved::new();
    ledger.sizes = sizes;
    ledger.save(&mut detector).apply_to(&mut stored);
    let mut edit = |more: &str, saves: usize| {
        let (plan, aside) = (plan(&text(more)), ledger.set_aside(&mut detector));
        detector = ledger.resume(&plan, &aside).unwrap().unwrap();
        let save = |_| {
            let save = ledger.save(&mut detector);
            let written = size(&save.changes) + size(&save.checkpoint);
            save.apply_to(&mut stored);
            written
        };
        let written = Vec::from_iter((0..saves).map(save));
        assert_eq!(drive::restore(&plan, &stored).0.partial_matches(), 3000);
        written
    };
    assert!(matches!(edit("DO f[a.v]", 2)[..], [1..500, 0]));
    let written = edit("USING (throttle = '1 minute')", 40);
    assert!(written[..4].iter().all(|bytes| (500..sizes.range * 5 / 4).contains(bytes)));
    assert_eq!(written[39], 0);
    // What one edit takes out must be gone for good before another puts it back.
    edit("", 1);
    assert!(matches!(edit("USING (throttle = '1 minute')", 2)[..], [(100_000..), 0]));
}

#[test]
fn only_each_key_s_latest_row_counts_however_many_do_not_hold() {
    for (per, keys) in [("k", 2500), ("id", 6000), ("id OCCURS AT at", 6000)] {
        let plan =
            plan(&format!("DEFINE INTERVAL high AS t WHILE v > 0 PER {per}; ON START OF high"));
        let mut detector = Detector::new(plan, START * SECOND);
        // Each id once, out of order.
        let ids = (0..6000).map(|n| n * 1543 % 6000);
        read(&mut detector, ids.map(|id| held(id, id % 2500, (id % 13 == 0).into(), id - 7000)), 0);
        detector.advance((START + 60) * SECOND, &mut NoDatabase).unwrap();
        let output = detector.take_output();
        let id = |firing: &watchword_engine::detect::Firing| {
            firing.report(detector.plan()).events[0]["new"]["id"].as_i64().unwrap()
        };
        let mut started = Vec::from_iter(output.firings.iter().map(id));
        started.sort_unstable();
        let latest = Vec::from_iter((6000 - keys..6000).filter(|id| id % 13 == 0));
        assert!(output.steps.contains(&(keys as u64, latest.len() as u64)), "{:?}", output.steps);
        assert_eq!(started, latest, "{per}");
    }
}

#[test]
fn a_row_that_was_passed_over_is_read_again_if_an_older_change_opens_its_interval() {
    let plan = plan("DEFINE INTERVAL high AS t WHILE v > 0 PER id; ON END OF high");
    let mut detector = Detector::new(plan, START * SECOND);
    read(&mut detector, (0..3000).map(|id| held(id, 0, (id == 2000).into(), 0)), 0);
    assert_eq!(fired(&mut detector, "id", 1), [0; 0]);

    // Every row has been set to -1 unseen, and before that one was set to 1 in the log.
    let rows = || (0..3000).map(|id| held(id, 0, -1, 0));
    detector.reread("public.t", (START + 5) * SECOND, &mut NoDatabase).unwrap();
    read(&mut detector, rows(), 5);
    let (old, new) = (Some(held(2500, 0, 0, 0)), Some(held(2500, 0, 1, 0)));
    let update = Change::of_row("public.t".into(), (START + 3) * SECOND, old, new);
    detector.push(&[Arc::new(update)], &mut NoDatabase).unwrap();
    assert_eq!(fired(&mut detector, "id", 6), [2000]);
    read(&mut detector, rows(), 6);
    assert_eq!(fired(&mut detector, "v", 7), [-1]);
    assert!(detector.unseeded().is_none() && detector.partial_matches() == 0);
}
