//! The default cuts, against their limits and against trying every split.

use rand::{Rng, SeedableRng, rngs::StdRng};
use watchword_tah::{Edit, Options, generate};

use super::*;

/// Skewed, tied, mostly zero, two-humped and tiny, in turn.
pub fn column(seed: u64) -> Vec<i64> {
    let mut random = StdRng::seed_from_u64(seed);
    let count = if seed % 5 == 4 { random.gen_range(2..12) } else { random.gen_range(20..900) };
    let zeros = random.gen_range(0.6..1.0);
    let mut value = || match seed % 5 {
        0 => (random.gen_range(0.0..1.0_f64).powi(-1).min(40.0)).powi(2) as i64 / 3,
        1 => {
            [1, 1, 2, 3, 4, 4, 4, 5, 5, 5][random.gen_range(0..10)]
                + i64::from(random.gen_bool(0.02))
        }
        2 if random.gen_bool(zeros) => 0,
        2 => random.gen_range(-4..25),
        3 => random.gen_range(0..15) + if random.gen_bool(0.16) { 500 } else { 0 },
        _ => random.gen_range(-5..5),
    };
    let mut all = Vec::from_iter((0..count).map(|_| value()));
    all.sort();
    all[0] -= i64::from(all[0] == all[count - 1]);
    all
}

fn centred<T: ToString>(values: impl IntoIterator<Item = T>) -> Tah {
    generate::centred(&histogram(values), &Options::default()).unwrap()
}

fn held(tah: &Tah, term: &str) -> usize {
    tah.node(term).unwrap().rows.unwrap() as usize
}

/// Each allowed pair of the rows in "very high" and in "high". `values` run from the outside in.
fn allowed(values: &[i64], median: i64) -> Vec<(usize, usize)> {
    let n = values.len();
    let beyond = values.iter().take_while(|value| **value != median).count();
    let sizes = Vec::from_iter((1..=beyond).filter(|size| values[size - 1] != values[*size]));
    let Some(&outermost) = sizes.first() else { return vec![(0, 0)] };
    let unless_empty = |all: Vec<(usize, usize)>, test: &dyn Fn(usize, usize) -> bool| {
        let kept = Vec::from_iter(all.iter().copied().filter(|(very, high)| test(*very, *high)));
        if kept.is_empty() { all } else { kept }
    };
    let highs = Vec::from_iter(sizes.iter().filter(|it| **it * 4 <= n || **it == outermost));
    let pairs = highs.iter().flat_map(|high| sizes.iter().map(|very| (*very, **high)));
    let is_within = |(very, high): &(usize, usize)| {
        (*very == outermost || very * 20 <= n && very * 2 <= *high)
            && (high * 10 >= n || high == highs[highs.len() - 1])
    };
    unless_empty(pairs.filter(is_within).collect(), &|very, high| very * 2 <= high)
}

#[test]
fn it_is_the_split_of_least_error_among_those_within_the_limits() {
    for seed in 0..400 {
        let values = column(seed);
        let (tah, n) = (centred(&values), values.len());
        let (median, reversed) =
            (values[(n - 1) / 2], Vec::from_iter(values.iter().copied().rev()));
        let (lows, highs) = (allowed(&values, median), allowed(&reversed, median));
        let [low, high] =
            ["low", "high"].map(|side| (held(&tah, &format!("very {side}")), held(&tah, side)));
        assert!(lows.contains(&low) && highs.contains(&high), "seed {seed}:\n{tah}");
        assert!(tah.node("medium").unwrap().range().contains(&median.into()), "seed {seed}");
        for (side, values, (very, _)) in [("low", &values, low), ("high", &reversed, high)] {
            let outermost = values.iter().take_while(|value| **value == values[0]).count();
            let extreme = held(&tah, &format!("extremely {side}"));
            assert!(extreme <= very && (extreme * 200 <= n || extreme == outermost), "seed {seed}");
            assert_eq!(extreme == 0, very == 0, "seed {seed}");
        }

        let tail = if n < 20 { 0 } else { n.div_ceil(200) };
        let clamped =
            values.iter().map(|it| *it.clamp(&values[tail], &values[n - 1 - tail]) as f64);
        let mut sums = vec![(0.0, 0.0)];
        clamped
            .for_each(|x| sums.push((sums[sums.len() - 1].0 + x, sums[sums.len() - 1].1 + x * x)));
        let error = |low: (usize, usize), high: (usize, usize)| -> f64 {
            let edges = [0, low.0, low.1, n - high.1, n - high.0, n];
            let of_class = |ends: &[usize]| {
                let (from, to) = (sums[ends[0]], sums[ends[1]]);
                to.1 - from.1 - (to.0 - from.0).powi(2) / (ends[1] - ends[0]).max(1) as f64
            };
            edges.windows(2).map(of_class).sum()
        };
        let all = lows.iter().flat_map(|low| highs.iter().map(|high| error(*low, *high)));
        let least = all.fold(f64::INFINITY, f64::min);
        assert!(error(low, high) <= least + 1e-6, "seed {seed}: {least}\n{tah}");
        assert_round_trip(&tah);
    }
}

#[test]
fn neither_a_change_of_unit_nor_one_wild_reading_moves_a_row() {
    let counts = |tah: Tah| watchword_tah::DEFAULT_TERMS.map(|term| held(&tah, term));
    for seed in 0..200 {
        let mut values = column(seed);
        values.push(values[values.len() - 1] + 1);
        let before = counts(centred(&values));
        let fahrenheit = values.iter().map(|value| format!("{}e-1", value * 18 + 320));
        assert_eq!(counts(centred(fahrenheit)), before, "seed {seed}");
        *values.last_mut().unwrap() = 10_i64.pow(17);
        assert_eq!(counts(centred(&values)), before, "seed {seed}");
    }
}

#[test]
fn an_outermost_value_is_its_class_and_those_inside_and_an_empty_side_lies_beyond() {
    let stars = [(1, 10), (2, 5), (3, 10), (4, 15), (5, 60)];
    let tah = centred(stars.iter().flat_map(|(stars, rows)| [stars].repeat(*rows)));
    let terms = ["extremely low", "very low", "medium", "high", "very high", "extremely high"];
    assert_eq!(
        terms.map(|term| exactly(&tah, term)),
        ["< 2", "< 2", "[4, 6)", ">= 6", ">= 7", ">= 8"]
    );
    assert_eq!(tah.share("very low", Qualifier::Exactly, 0), Some(0.1));
    assert_eq!(tah.share("medium", Qualifier::AtMost, 0), Some(1.0));

    let two = centred([0, 1]);
    assert_eq!(
        ["low", "medium", "very high"].map(|it| exactly(&two, it)),
        ["< 0", "[0, 0.5)", ">= 1"]
    );
    assert_round_trip(&centred(["2026-01-01", "2026-01-02"]));
    assert_round_trip(&centred(["01:00:00", "22:00:00", "22:00:00"]));
    assert_refused(generate::centred(&histogram([3, 3]), &Options::default()), "constant");
}

#[test]
fn an_extremely_term_gives_way_to_an_edit_of_its_class() {
    let tah = centred(0..1000);
    assert_eq!(["very high", "extremely high"].map(|it| exactly(&tah, it)), [">= 950", ">= 995"]);
    let edit = |edit: Value| tah.edit(&serde_json::from_value::<Edit>(edit).unwrap()).unwrap();
    let moved = edit(serde_json::json!({"move_cut": {"node": "very high", "to": 2000}}));
    assert_eq!(exactly(&moved, "extremely high"), ">= 2000");
    let split =
        edit(serde_json::json!({"split": {"node": "very high", "into": ["a", "b"], "at": 997}}));
    assert_eq!(["a", "extremely high"].map(|it| exactly(&split, it)), ["[950, 997)", ">= 997"]);
    let added =
        edit(serde_json::json!({"add": {"under": "very high", "node": {"term": "a", "min": 960}}}));
    assert_eq!(exactly(&added, "a"), ">= 960");
    assert_eq!(tah.classes().len(), 5);
}
