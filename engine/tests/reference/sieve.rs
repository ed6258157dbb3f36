//! A detector that finds its rows through a sieve must end where one that read them all does.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::detect::{Guard, NoDatabase, Sieve};
use watchword_engine::row::Row;
use watchword_engine::{Change, Detector};

use crate::agreement::plan_if_allowed;
use crate::drive::{self, SECOND};
use crate::stream::START;
use crate::{generate, seeds, stream};

const RULES: [&str; 18] = [
    "ON INSERT ON t IF kind = 1",
    "ON INSERT OR UPDATE OR DELETE ON t IF 2 = kind AND 6 / v > 1",
    "ON UPDATE ON t IF OLD.kind = 1 PER k USING (throttle = '4 seconds')",
    "ON UPDATE ON t IF NEW.kind = 1 PER k",
    "ON INSERT ON t IF 6 / v > 1 AND kind = 1",
    "ON (INSERT ON t IF kind = 0) FOLLOWED-BY (INSERT ON u IF v = 1) WITHIN 5 seconds PER k",
    "ON (INSERT ON t IF kind = 0) FOLLOWED-BY NOT (DELETE ON u IF kind = 1) FOR 3 seconds PER k",
    "ON (INSERT ON t IF kind = 0) IMMEDIATE-FOLLOWED-BY (INSERT ON t IF kind = 1)",
    "DEFINE EVENT a AS INSERT ON t IF kind = 1; ON a IMMEDIATE-FOLLOWED-BY a PER k",
    "DEFINE EVENT a AS INSERT ON t IF k = 1; ON a IMMEDIATE-FOLLOWED-BY a PER k, kind",
    "ON (INSERT ON t IF k = 0 PER v)+ IMMEDIATE-FOLLOWED-BY (INSERT OR DELETE ON u IF k = 1 PER kind) WITHIN 9 seconds",
    "ON (INSERT ON t IF k = 0 PER ()) IMMEDIATE-FOLLOWED-BY (INSERT ON u IF k = 1 PER v)",
    "ON (2 seconds AFTER (INSERT ON t IF k = 0)) IMMEDIATE-FOLLOWED-BY (INSERT ON t IF k = 1) PER v",
    "DEFINE EVENT a AS INSERT ON t IF k = 1; ON a IMMEDIATE-FOLLOWED-BY a FOLLOWED-BY NOT (DELETE ON u IF k = 1) FOR 2 seconds PER v",
    "DEFINE EVENT a AS INSERT ON t IF k = 1; ON a IMMEDIATE-FOLLOWED-BY a FOLLOWED-BY (UPDATE ON u IF k = 0) PER v",
    "ON 3 TIMES (INSERT ON t IF kind = 1) PER k USING (report = each, max_partial = 2)",
    "ON INSERT ON t IF kind = 1 AND v > PREV(v) PER k",
    "ON (INSERT ON t IF kind = 1){2-} VALID FROM (DELETE ON u IF v = 1) TO (DELETE ON u IF v = 2)",
];

#[test]
fn rules_that_share_a_sieve_fire_count_and_store_as_without_one() {
    let mut firings = [0; RULES.len()];
    for seed in seeds(100) {
        let mut rng = StdRng::seed_from_u64(seed);
        let generated = (0..4).filter_map(|n| {
            let case = generate::case(4 * seed + n + (3 << 32));
            plan_if_allowed(&case.rule.text(case.is_keyed, ""))
        });
        let plans = Vec::from_iter(RULES.into_iter().map(drive::plan).chain(generated));
        let mut pairs = Vec::from_iter(plans.iter().map(|plan| [plan; 2].map(drive::start)));
        let mut now = START;
        for _ in 0..6 {
            let count = rng.gen_range(0..25);
            let changes = Vec::from_iter((0..count).map(|_| change(&mut rng, &mut now)));
            let mut sieve = Sieve::new(&changes);
            for (at, [plain, sifted]) in pairs.iter_mut().enumerate() {
                plain.push(&changes, &mut NoDatabase).unwrap();
                sifted.push_sifted(&mut sieve, &mut NoDatabase).unwrap();
                let (expected, fired) = outcome(plain);
                assert_eq!(outcome(sifted).0, expected, "seed {seed}, rule {at}");
                firings.get_mut(at).into_iter().for_each(|count| *count += fired);
            }
        }
    }
    assert!(firings.iter().all(|count| *count > 10), "{firings:?}");
}

#[test]
fn a_rule_whose_guard_turns_batches_away_fires_and_counts_as_if_it_had_read_them() {
    let plans = RULES.map(drive::plan);
    let guarded = plans.iter().enumerate().filter_map(|(at, plan)| Some((at, Guard::of(plan)?)));
    let guarded = Vec::from_iter(guarded);
    assert_eq!(Vec::from_iter(guarded.iter().map(|(at, _)| *at)), [0, 1, 2, 3]);
    for (at, guard) in guarded {
        let (mut spared, mut firings) = (0, 0);
        for seed in seeds(100) {
            let (mut rng, mut now) = (StdRng::seed_from_u64(seed), START);
            let ([mut plain, mut guarded], mut until) = ([&plans[at]; 2].map(drive::start), None);
            for _ in 0..20 {
                let count = rng.gen_range(0..5);
                let changes = Vec::from_iter((0..count).map(|_| change(&mut rng, &mut now)));
                plain.push(&changes, &mut NoDatabase).unwrap();
                if let Some(away) = guard.turn_away(&mut Sieve::new(&changes)) {
                    let output = plain.take_output();
                    assert!(output.firings.is_empty() && output.notices.is_empty(), "seed {seed}");
                    assert_eq!(output.steps, [(away.rows, 0)], "seed {seed}, rule {at}");
                    (until, spared) = (until.max(away.until), spared + away.rows);
                    continue;
                }
                until.take().inspect(|time| guarded.advance(*time, &mut NoDatabase).unwrap());
                guarded.push(&changes, &mut NoDatabase).unwrap();
                let [expected, found] = [&mut plain, &mut guarded].map(given);
                assert_eq!(found, expected, "seed {seed}, rule {at}");
                firings += found.1;
            }
        }
        assert!(spared > 100 && firings > 10, "rule {at}: {spared} and {firings}");
    }
}

/// Write times go back now and then, and some values of `kind` cannot be read.
fn change(rng: &mut StdRng, now: &mut i64) -> Arc<Change> {
    *now += rng.gen_range(0..2);
    let [old, new] = [(); 2].map(|()| {
        let (k, v) = (Some(rng.gen_range(0..2)), rng.gen_bool(0.9).then(|| rng.gen_range(0..4)));
        let kind = rng.gen_range(0..4);
        let row = drive::fields(&stream::Row { id: 1, table: 't', time: *now, k, j: k, kind, v });
        let is_spoilt = rng.gen_bool(0.03);
        let field = |(at, field)| if is_spoilt && at == 3 { Some("?") } else { field };
        Row::from_fields(row.layout().clone(), row.fields().enumerate().map(field)).unwrap()
    });
    let (old, new) = match rng.gen_range(0..4) {
        0 => (Some(old), Some(new)),
        1 => (Some(old), None),
        _ => (None, Some(new)),
    };
    let table = if rng.gen_bool(0.6) { "public.t" } else { "public.u" };
    Arc::new(Change::of_row(table.into(), (*now - rng.gen_range(0..3)) * SECOND, old, new))
}

/// All that a detector has given out, and its number of firings.
fn given(detector: &mut Detector) -> (String, usize) {
    let output = detector.take_output();
    let firings = Vec::from_iter(output.firings.iter().map(|firing| {
        let report = firing.report(detector.plan());
        (firing.at, firing.throttled, report.span, report.key, report.events)
    }));
    let notices = Vec::from_iter(
        output.notices.iter().map(|notice| (&notice.message, notice.event(detector.plan()))),
    );
    let counts = (&output.steps, output.errors, output.dropped, detector.next_deadline());
    (format!("{firings:?} {notices:?} {counts:?}"), firings.len())
}

/// The same, with what it would store.
fn outcome(detector: &mut Detector) -> (String, usize) {
    let (given, firings) = given(detector);
    // Keys are stored in no set order, and a checksum of four bytes follows them.
    let mut stored = detector.checkpoint().concat();
    stored.truncate(stored.len().saturating_sub(4));
    stored.sort_unstable();
    (format!("{given} {stored:?}"), firings)
}
