//! `optimal` and `disc` on one column, and relaxing their terms.

use rand::{Rng, SeedableRng, rngs::StdRng};
use watchword_tah::{
    Error, Options,
    generate::{disc, optimal},
    is_default_term,
};

use super::*;

const THIRTEEN: [i64; 13] = [1, 2, 2, 3, 7, 8, 8, 9, 15, 16, 30, 31, 60];

fn classes(k: usize) -> Options {
    Options::with_terms((0..k).map(|i| format!("class {i}")))
}

/// Tries every set of cuts in order and keeps the first best, in exact fractions.
fn brute_force(sorted: &[i64], k: usize) -> Vec<String> {
    fn search(rest: &[i64], k: usize) -> Option<((i128, i128), Vec<i64>)> {
        // Least squared error is greatest Σ sum² / n.
        let score =
            |part: &[i64]| (i128::from(part.iter().sum::<i64>()).pow(2), part.len() as i128);
        if k == 1 {
            return Some((score(rest), vec![]));
        }
        let options = (1..rest.len()).filter(|&i| rest[i - 1] != rest[i]).filter_map(|i| {
            let ((a, b), ((c, d), cuts)) = (score(&rest[..i]), search(&rest[i..], k - 1)?);
            Some(((a * d + c * b, b * d), [vec![rest[i]], cuts].concat()))
        });
        options.reduce(|x, y| if y.0.0 * x.0.1 > x.0.0 * y.0.1 { y } else { x })
    }
    search(sorted, k).unwrap().1.iter().map(i64::to_string).collect()
}

fn distinct(sorted: &[i64]) -> usize {
    sorted.chunk_by(|a, b| a == b).count()
}

fn clamped(sorted: &[i64], k: usize) -> Vec<i64> {
    let n = sorted.len();
    let mut t = if n < 20 { 0 } else { n.div_ceil(200) };
    while distinct(&sorted[t..n - t]) < k {
        t /= 2;
    }
    sorted.iter().map(|&x| x.clamp(sorted[t], sorted[n - 1 - t])).collect()
}

#[test]
fn optimal_equals_brute_force() {
    let mut random = StdRng::seed_from_u64(1);
    let mut compared = 0;
    for _ in 0..1500 {
        let spread = [4, 8, 30, 100_000][random.gen_range(0..4)];
        let most = [1, 1, 3, 150][random.gen_range(0..4)];
        let mut values = Vec::new();
        for _ in 0..random.gen_range(2..12) {
            let count = if random.gen_bool(0.5) { 1 } else { random.gen_range(1..=most) };
            values.extend(vec![random.gen_range(-spread..spread); count]);
        }
        values.sort_unstable();
        let (k, clamp) = (random.gen_range(2..=5), random.gen_bool(0.5));
        let made = optimal(&histogram(&values), &Options { clamp, ..classes(k) });
        if distinct(&values) < k {
            assert_eq!(made, Err(Error::TooFewValues { distinct: distinct(&values), terms: k }));
            continue;
        }
        let expected = brute_force(&if clamp { clamped(&values, k) } else { values.clone() }, k);
        assert_eq!(cuts(&made.unwrap()), expected, "k = {k}, clamp = {clamp}, {values:?}");
        compared += 1;
    }
    assert!(compared > 1000);
}

#[test]
fn the_two_methods_differ_on_thirteen_values() {
    let data = histogram(THIRTEEN);
    let tah = optimal(&data, &classes(4)).unwrap();
    assert_eq!(cuts(&tah), ["15", "30", "60"]);
    assert_eq!(cuts(&disc(&data, &classes(4)).unwrap()), ["7", "30", "60"]);
    assert!((tah.root().re.unwrap() - 2668.0 / 169.0).abs() < 1e-12);
    assert!(tah.root().walk().all(|node| node.rows.is_some() && node.re.is_some()));
    assert_eq!(tah.classes()[0].children[1].min, Some(bound("7")));
    assert_round_trip(&tah);
}

#[test]
fn a_tie_takes_the_lower_cut() {
    for method in [optimal, disc] {
        assert_eq!(cuts(&method(&histogram(["0.1", "0.2", "0.3"]), &classes(2)).unwrap()), ["0.2"]);
    }
}

#[test]
fn cuts_keep_every_digit() {
    for stem in ["900719925474099", "123456789012345678901234567890.0", "0.0000000000000000000"] {
        let tah = optimal(&histogram([1, 2, 7, 8].map(|i| format!("{stem}{i}0"))), &classes(2));
        let tah = tah.unwrap();
        assert_eq!(cuts(&tah), [format!("{stem}70")]);
        assert!(serde_json::to_string(&tah).unwrap().contains(&format!("\"min\":{stem}70,")));
        assert_round_trip(&tah);
    }
}

#[test]
fn outliers_do_not_blur_the_other_cuts() {
    let data = histogram(["-1e+30", "1", "2", "3", "11", "12", "1e+30"]);
    assert_eq!(cuts(&optimal(&data, &classes(4)).unwrap()), ["1", "11", "1e+30"]);
    let data = histogram((0..100).map(|i| i.to_string()).chain(["1e+400".into()]));
    let tah = optimal(&data, &classes(2)).unwrap();
    assert_eq!(cuts(&tah), ["50"]);
    assert_round_trip(&tah);
}

#[test]
fn times_are_cut_like_numbers() {
    let cut = |values: [&str; 3]| {
        let tah = optimal(&histogram(values), &classes(2)).unwrap();
        assert_round_trip(&tah);
        cuts(&tah).remove(0)
    };
    assert_eq!(cut(["2013-01-01", "2013-01-02", "2013-06-01"]), "2013-06-01");
    assert_eq!(cut(["06:00:00", "06:10:00", "24:00:00"]), "24:00:00");
    let local = ["1960-01-01 00:00:00", "1960-01-02 00:00:00", "1969-06-01 10:00:00.25"];
    assert_eq!(cut(local), "1969-06-01T10:00:00.250");
    let zoned =
        ["2013-01-01 06:00:00+00", "2013-01-01T07:00:00Z", "2013-06-01 12:00:00.000001+05:30"];
    assert_eq!(cut(zoned), "2013-06-01T06:30:00.000001Z");
}

#[test]
fn terms_relax_along_the_default_tree() {
    let tah = optimal(&histogram([10, 20, 30, 40, 50]), &Options::default()).unwrap();
    let relax = |term, reach, level| tah.relax(term, reach, level).map(|region| show(&region));
    assert_eq!(exactly(&tah, "Very  HIGH"), ">= 50");
    assert_eq!(exactly(&tah, "high"), ">= 40");
    assert_eq!(exactly(&tah, "medium"), "[30, 40)");
    assert_eq!(relax("fairly low", Qualifier::AtLeast, 0).unwrap(), ">= 20");
    assert_eq!(relax("fairly high", Qualifier::AtMost, 0).unwrap(), "< 50");
    assert_eq!(relax("very low", Qualifier::AtLeast, 0).unwrap(), "any");
    assert_eq!(relax("very low", Qualifier::Exactly, 1).unwrap(), "< 30");
    assert_refused(relax("very low", Qualifier::Exactly, 2), "highest level for this term is 1");
    assert_refused(relax("medium", Qualifier::Exactly, usize::MAX), "root");
    assert_refused(relax("hihg", Qualifier::Exactly, 0), "known terms are \"low\", \"very low\"");
    let terms = watchword_tah::DEFAULT_TERMS.into_iter();
    assert!(tah.terms().eq(terms.filter(|term| !term.starts_with("extremely"))));
    assert!(is_default_term("Fairly High") && !is_default_term("strong"));
}

#[test]
fn unfit_data_is_refused_with_its_cause() {
    let make = |data: Histogram| optimal(&data, &Options::default());
    assert_refused(make(Histogram::default()), "empty");
    assert_refused(make(histogram(["NaN", "-Infinity", "infinity"])), "all 3 are NULL");
    assert_refused(make(histogram([7, 7])), "constant");
    assert_refused(make(histogram(["1", "1.0", "2"])), "only 2 distinct values for 5 terms");
    assert_refused(optimal(&histogram([1, 2]), &classes(0)), "from 2 to 100 terms");
    assert_refused(optimal(&histogram([1, 2]), &Options::with_terms(["a", "A"])), "duplicate");
    assert_refused(Histogram::new([(bound("1"), 1), (bound("2013-01-01"), 1)]), "one kind");
    for text in ["", "fast", "1_0", "1e999999999", "NaN", "2013-02-30"] {
        assert_refused(text.parse::<Bound>(), "not a finite number");
    }
}

#[test]
fn a_value_that_fills_the_column_is_warned_of() {
    let warnings = |zeros| {
        let pairs = (1..=10).map(|i| (Bound::from(i), 1)).chain([(Bound::from(0), zeros)]);
        optimal(&Histogram::new(pairs).unwrap(), &Options::default()).unwrap().warnings().join("")
    };
    assert_eq!(warnings(90), "");
    assert!(warnings(91).contains("0 fills over 90%"));
}

#[test]
fn bins_and_samples_are_declared() {
    let bins = (0..100).map(|i| (Bound::from(i * 10), Bound::from(i * 10 + 9), 10));
    let data = Histogram::from_bins(bins).unwrap().sampled_from(50_000).leaving_out(3);
    let tah = optimal(&data, &Options::default()).unwrap();
    assert_eq!(cuts(&tah), ["200", "400", "600", "800"]);
    let basis = serde_json::to_string(&tah.basis()).unwrap();
    assert_eq!(basis, r#"{"left_out":3,"bins":100,"sampled_from":50000}"#);
    assert_eq!(tah.warnings().len(), 2);
    let overlapping = [(bound("1"), bound("5"), 1), (bound("5"), bound("9"), 1)];
    assert_refused(Histogram::from_bins(overlapping), "end before the next");
}
