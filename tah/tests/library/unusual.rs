//! Eight weeks of made-up sales, with a daily and a weekly rhythm, growth, and a change of clocks.

use rand::{Rng, SeedableRng, rngs::StdRng};
use watchword_tah::{Baseline, Expected, Margins, Moment};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// A Monday.
const START: i64 = 20_514 * DAY;

/// The clocks go forward on the fourth Sunday.
fn moment(time: i64) -> Moment {
    let ahead = if time >= 27 * DAY + 3 * HOUR { HOUR } else { 0 };
    Moment { utc: START + time - ahead, local: START + time }
}

fn take(baseline: &mut Baseline, time: i64, value: f64) -> Option<Expected> {
    baseline.take(moment(time), value, &Margins::NORMAL)
}

/// The times of the unusual values, from the start. `change` gives a factor for each time.
fn alarms(seed: u64, change: impl Fn(i64) -> f64) -> Vec<i64> {
    let (mut random, mut baseline) = (StdRng::seed_from_u64(seed), Baseline::default());
    let skipped = 27 * DAY + 2 * HOUR..27 * DAY + 3 * HOUR;
    let times = (0..56 * DAY).step_by(300).filter(|time| !skipped.contains(time));
    let is_unusual = |time: &i64| {
        let of_day = (time % DAY) as f64 / DAY as f64;
        let rhythm = 60.0 - 40.0 * (of_day * std::f64::consts::TAU).cos();
        let weekly = if time / DAY % 7 >= 5 { 0.35 } else { 1.0 };
        let growth = 1.0 + 0.01 * (time / DAY) as f64;
        let value = rhythm * weekly * growth * change(*time) * random.gen_range(0.94..1.06);
        take(&mut baseline, *time, value).is_some_and(|it| !it.contains(value))
    };
    times.filter(is_unusual).collect()
}

#[test]
fn weekends_growth_and_a_change_of_clocks_are_usual() {
    (0..5).for_each(|seed| assert_eq!(alarms(seed, |_| 1.0), [0; 0]));
}

#[test]
fn a_tuesday_noon_at_the_weekends_level_is_unusual_while_it_lasts() {
    let noon = 43 * DAY + 11 * HOUR..43 * DAY + 13 * HOUR;
    let found = alarms(1, |time| if noon.contains(&time) { 0.35 } else { 1.0 });
    assert!(found[0] <= noon.start + 900 && found.len() >= 20, "{found:?}");
    assert!(found.iter().all(|time| (noon.start..noon.end + HOUR).contains(time)), "{found:?}");
}

#[test]
fn a_lasting_step_is_accepted_within_days() {
    for (day, factor) in (35..42).flat_map(|day| [(day, 2.0), (day, 0.4)]) {
        let step = day * DAY + 10 * HOUR;
        let found = alarms(2, |time| if time >= step { factor } else { 1.0 });
        assert!(
            found.iter().all(|time| (step..step + 4 * DAY).contains(time)),
            "{day}, {factor}: {:?}",
            found.last().map(|it| it / DAY)
        );
        assert!(!found.is_empty() || day % 7 >= 5, "{day}, {factor}");
    }
}

#[test]
fn an_outage_of_a_series_with_no_rhythm_stays_unusual_and_its_end_is_usual() {
    let (mut random, mut baseline) = (StdRng::seed_from_u64(4), Baseline::default());
    let outage = DAY + 20 * HOUR..2 * DAY + 4 * HOUR;
    for time in (0..3 * DAY).step_by(300) {
        let value = if outage.contains(&time) { 0.0 } else { random.gen_range(90.0..110.0) };
        let is_unusual = take(&mut baseline, time, value).is_some_and(|it| !it.contains(value));
        assert_eq!(is_unusual, outage.contains(&time), "{time}");
    }
}

#[test]
fn one_value_a_day_is_judged_after_two_weeks() {
    let mut baseline = Baseline::default();
    let is_judged = |day: &i64| take(&mut baseline, day * DAY, (day % 3) as f64).is_some();
    assert_eq!((0..30).find(is_judged), Some(14));
}

#[test]
fn noise_is_usual_however_sparse_it_is() {
    let mut random = StdRng::seed_from_u64(5);
    for step in [7 * DAY, DAY, 6 * HOUR] {
        let (mut baseline, mut unusual) = (Baseline::default(), 0);
        for n in 0..2000 {
            let value = (0..12).map(|_| random.gen_range(0.0..10.0)).sum();
            let expected = take(&mut baseline, n * step, value);
            assert!(n < 60 || expected.is_some_and(|it| !it.contains(1000.0)), "{step}, {n}");
            unusual += usize::from(expected.is_some_and(|it| !it.contains(value)));
        }
        assert!(unusual < 40, "{step}: {unusual}");
    }
}

#[test]
fn an_old_spike_is_forgotten() {
    let (first, second) = (8 * DAY + 12 * HOUR, 50 * DAY + 12 * HOUR);
    let found = alarms(3, |time| {
        if time == first {
            100.0
        } else if time == second {
            2.0
        } else {
            1.0
        }
    });
    assert!(found.contains(&first) && found.contains(&second), "{found:?}");
}

#[test]
fn a_constant_is_usual_and_any_other_value_is_not() {
    let mut baseline = Baseline::default();
    let mut take =
        |n: i64, value: f64| take(&mut baseline, n * 60, value).map(|it| it.contains(value));
    assert!(
        (0..100).all(|n| take(n, 1e15).is_none())
            && (100..5000).all(|n| take(n, 1e15) == Some(true))
    );
    assert_eq!(take(5000, 1e15 + 1.0), Some(false));
    assert_eq!(take(100_000, 1.0), None, "it has been silent for too long");
}
