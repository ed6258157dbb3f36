//! State stays bounded, survives edits, and is refused when it is not what was written.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::detect::{KeyRange, NoDatabase, Saved, StateError};
use watchword_engine::{Change, Detector};

use crate::drive::{self, SECOND, plan};
use crate::stream::{Row, START};

pub const PAIR: &str = "DEFINE EVENT a AS INSERT ON t IF kind = 0; \
                    DEFINE EVENT b AS INSERT ON t IF kind = 1; ON a FOLLOWED-BY";

pub fn row(key: i64, kind: i64, v: i64, time: i64) -> Arc<Change> {
    let time = START + time;
    let row = Row { id: key, table: 't', time, k: Some(key), j: None, kind, v: Some(v) };
    drive::insert(&row, time)
}

pub fn after(text: &str, changes: &[Arc<Change>]) -> Detector {
    let mut detector = drive::start(&plan(text));
    detector.push(changes, &mut NoDatabase).unwrap();
    detector
}

pub fn size(saved: &Saved) -> usize {
    saved.iter().map(Vec::len).sum()
}

/// Gives each of `keys` a row, and lets all that it started run out. Gives the number of firings.
fn assert_empties(text: &str, keys: usize) -> usize {
    let changes: Vec<_> = (0..keys as i64).map(|key| row(key, 0, 0, 1)).collect();
    let mut detector = after(text, &changes);
    assert_eq!(detector.partial_matches(), keys);
    let mut stored = detector.take_changes();
    detector.advance((START + 200) * SECOND, &mut NoDatabase).unwrap();
    let firings = detector.take_output().firings.len();
    stored.extend(detector.take_changes());
    let restored = Detector::restore(plan(text), &stored).unwrap().unwrap();
    for mut detector in [detector, restored] {
        assert_eq!((detector.partial_matches(), detector.next_deadline()), (0, None));
        assert!(size(&detector.checkpoint()) < 500);
    }
    firings
}

#[test]
fn state_is_empty_again_after_many_keys_expire() {
    assert_eq!(assert_empties(&format!("{PAIR} b WITHIN 1 minute PER k"), 100_000), 0);
}

#[test]
fn what_has_left_a_window_leaves_the_stored_state() {
    let plan = plan("ON INSERT ON t PER k IF sum(v) OVER 1 minute < 0");
    // The rows are of many keys, or of one that lives on.
    for keys in [20_000, 1] {
        let (mut detector, mut ledger) = drive::restore(&plan, &Saved::new());
        let (rows, mut stored) = ((0..20_000).map(|n| row(n % keys, 0, n, 1)), Saved::new());
        detector.push(&Vec::from_iter(rows), &mut NoDatabase).unwrap();
        ledger.checkpoint(&mut detector, KeyRange::ALL).apply_to(&mut stored);
        assert!(size(&stored) > 100_000);
        detector.push(&[row(0, 0, 0, 50), row(0, 0, 0, 100)], &mut NoDatabase).unwrap();
        ledger.save(&mut detector).apply_to(&mut stored);
        assert!(size(&stored) < 500, "{} bytes for {keys} keys", size(&stored));
    }
}

/// A restored detector works its aggregates out from the rows that are in the window.
#[test]
fn running_aggregates_follow_updates_and_deletes() {
    let aggregates = ["sum(v * 0.5)", "avg(DISTINCT v)", "count(DISTINCT v)", "min(v)", "max(v)"];
    let args = aggregates.map(|it| format!("{it} OVER 40 seconds")).join(", ");
    let plan = plan(&format!(
        "DEFINE INTERVAL x AS t WHILE kind = 1 AND coalesce({args}) > 0 PER k; ON START OF x DO f[{}]",
        args.replace("(v", "(x.v").replace(" v)", " x.v)")
    ));
    let (mut rng, mut rows, mut fired) = (StdRng::seed_from_u64(0), BTreeMap::new(), 0);
    let [mut steady, mut restored] = [&plan; 2].map(drive::start);
    let mut stored = Saved::new();
    for time in START + 1..START + 600 {
        let (id, kind, v) = (rng.gen_range(0..40), rng.gen_range(0..2), rng.gen_range(1..30));
        let old = rows.remove(&id);
        let v = old.as_ref().filter(|_| rng.gen_bool(0.3)).map_or(v, |(v, _)| *v);
        let new =
            drive::fields(&Row { id, table: 't', time, k: Some(1), j: None, kind, v: Some(v) });
        let new = Some(new).filter(|_| old.is_none() || rng.gen_bool(0.9));
        rows.extend(new.clone().map(|row| (id, (v, row))));
        let change = Change::of_row("public.t".into(), time * SECOND, old.map(|(_, row)| row), new);
        let changes = [Arc::new(change)];
        let [ours, theirs] = [&mut steady, &mut restored].map(|detector| {
            detector.push(&changes, &mut NoDatabase).unwrap();
            let firings = detector.take_output().firings;
            Vec::from_iter(firings.iter().map(|it| it.report(&plan).calls.remove(0).args))
        });
        assert_eq!(ours, theirs, "at {time}");
        fired += ours.len();
        stored = [stored, restored.take_changes()].concat();
        restored = Detector::restore(plan.clone(), &stored).unwrap().unwrap();
        stored = restored.checkpoint();
    }
    assert!(fired > 50, "{fired}");
}

#[test]
fn histories_timers_and_throttles_expire_too() {
    let text = "DEFINE EVENT a AS INSERT ON t IF count(*) OVER 1 minute = 1; \
                ON (a FOLLOWED-BY INSERT ON u) OR (t DUE at + interval '1 second') \
                WITHIN 1 minute PER k USING (throttle = '1 minute')";
    assert_eq!(assert_empties(text, 1000), 1000);
}

#[test]
fn the_cap_holds_while_one_event_forks() {
    let steps = ["INSERT ON t"; 20].join(" AND ");
    let text = format!("ON {steps} WITHIN 1 hour USING (report = all, max_partial = 500)");
    let mut detector = after(&text, &[]);
    for key in 0..19 {
        detector.push(&[row(key, 0, 0, 1)], &mut NoDatabase).unwrap();
        assert!((1..=500).contains(&detector.partial_matches()));
    }
    assert!(detector.take_output().dropped > 0);
}

#[test]
fn at_the_cap_the_oldest_go() {
    let text = format!("{PAIR} b PER k USING (max_partial = 3) DO f[a.k]");
    let changes = [0, 1].map(|kind| (0..5).map(|key| row(key, kind, 0, 1)).collect::<Vec<_>>());
    let mut detector = after(&text, &changes.concat());
    let output = detector.take_output();
    let keys = output.firings.iter().map(|firing| firing.report(detector.plan()).key[0].clone());
    assert_eq!(keys.collect::<Vec<_>>(), [2, 3, 4]);
    assert_eq!(output.dropped, 2);
}

#[test]
fn newer_or_damaged_state_is_refused() {
    let text = format!("{PAIR} b WITHIN 1 hour PER k");
    let plan = plan(&text);
    let blob = after(&text, &[row(1, 0, 0, 1), row(2, 0, 0, 2)]).checkpoint().remove(0);
    let refusal = |bytes: &[u8]| Detector::restore(plan.clone(), [bytes]).err();
    assert_eq!(refusal(&blob), None);
    assert_eq!(refusal(&[&[200], &blob[1..]].concat()), Some(StateError::Newer(200)));
    assert_eq!(refusal(&[&blob[..], &[0]].concat()), Some(StateError::Damaged));
    for at in 1..blob.len() {
        assert_eq!(refusal(&blob[..at]), Some(StateError::Damaged), "cut at {at}");
        for bit in 0..8 {
            let mut flipped = blob.clone();
            flipped[at] ^= 1 << bit;
            assert_eq!(refusal(&flipped), Some(StateError::Damaged), "bit {bit} of byte {at}");
        }
    }
}

/// When the rule `new` fires, given an `a` that `old` saw at second 1 and then `changes`.
fn firings_after_edit(old: &str, new: &str, changes: &[Arc<Change>]) -> Vec<i64> {
    let stored = after(&format!("{PAIR} {old}"), &[row(1, 0, 5, 1)]).take_changes();
    let mut detector = Detector::restore(plan(&format!("{PAIR} {new}")), stored).unwrap().unwrap();
    detector.push(changes, &mut NoDatabase).unwrap();
    detector.advance((START + 1000) * SECOND, &mut NoDatabase).unwrap();
    detector.take_output().firings.iter().map(|firing| firing.at / SECOND - START).collect()
}

#[test]
fn edits_of_conditions_and_durations_keep_partial_matches() {
    let later = [row(1, 1, 3, 20), row(1, 1, 9, 30)];
    let old = "b WITHIN 10 seconds PER k";
    assert_eq!(firings_after_edit(old, old, &later), [0; 0]);
    assert_eq!(firings_after_edit(old, "b WITHIN 1 minute PER k", &later), [20]);
    assert_eq!(firings_after_edit(old, "(b IF v > a.v) WITHIN 1 minute PER k", &later), [30]);
    assert_eq!(firings_after_edit("b WITHIN 1 minute PER k", old, &later), [0; 0]);
    assert_eq!(firings_after_edit("NOT b FOR 9 seconds", "NOT b FOR 50 seconds", &[]), [51]);
    assert_eq!(firings_after_edit("NOT b FOR 50 seconds", "NOT b FOR 9 seconds", &later), [10]);
}

#[test]
fn state_of_another_shape_is_refused() {
    let stored = after(&format!("{PAIR} b PER k"), &[row(1, 0, 0, 1)]).checkpoint();
    for other in ["b PER j", "b FOLLOWED-BY a PER k", "b PER k USING (report = latest)"] {
        let restored = Detector::restore(plan(&format!("{PAIR} {other}")), &stored);
        assert_eq!(restored.err(), Some(StateError::OtherShape), "{other}");
    }
}
