//! Trees of categories, written and generated.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use watchword_tah::{Options, Tally, generate::pattern};

use super::*;

pub fn suits() -> Tah {
    let tah = put(json!({"children": [
        {"term": "small", "values": ["XS", "S"]},
        {"term": "medium", "values": ["M"]},
        {"term": "large", "children": [
            {"term": "just large", "values": ["L"]}, {"term": "extra large", "values": ["XL", "XXL"]}]},
    ]}));
    tah.unwrap()
}

fn tally(triples: &[(&str, &str, u64)]) -> Tally {
    Tally::new(triples.iter().map(|t| (Some(t.0), t.2))).described_by(triples.iter().copied())
}

fn carriers() -> Tah {
    let data = tally(&[
        ("AA", "JFK", 90),
        ("AA", "LGA", 10),
        ("B6", "JFK", 9),
        ("B6", "LGA", 1),
        ("DL", "JFK", 30),
        ("DL", "LGA", 20),
        ("EV", "EWR", 500),
        ("UA", "EWR", 70),
        ("UA", "LGA", 5),
    ]);
    pattern(&data, &Options::with_terms(["Jersey", "Queens"])).unwrap()
}

#[test]
fn written_categories_relax_in_their_order() {
    let tah = suits();
    assert_eq!(exactly(&tah, "LARGE"), "L XL XXL");
    assert_eq!(show(&tah.relax("medium", Qualifier::AtLeast, 0).unwrap()), "M L XL XXL");
    assert_eq!(show(&tah.relax("just large", Qualifier::AtMost, 0).unwrap()), "XS S M L");
    assert_eq!(show(&tah.relax("extra large", Qualifier::Exactly, 1).unwrap()), "L XL XXL");
    assert_round_trip(&tah);
    let mixed = put(json!({"children": [{"term": "odd", "values": [1, true, "it's"]}]})).unwrap();
    assert_eq!(serde_json::to_value(&mixed).unwrap()["values"], json!([1, true, "it's"]));
}

#[test]
fn categories_must_tile() {
    let (a, b) =
        (json!({"term": "a", "values": ["x"]}), json!({"term": "b", "values": ["x", "y"]}));
    assert_refused(
        put(json!({"children": [a, b]})),
        "\"a\" and \"b\": they overlap: both hold 'x'",
    );
    assert_refused(put(json!({"values": ["x", "z"], "children": [a]})), "gap: none holds 'z'");
    assert_refused(put(json!({"children": [a, {"term": "c"}]})), "\"c\": it holds nothing");
}

#[test]
fn pattern_merges_by_shape_and_not_by_size() {
    let tah = carriers();
    assert_eq!(
        (exactly(&tah, "Jersey"), exactly(&tah, "Queens")),
        ("EV UA".into(), "AA B6 DL".into())
    );
    assert_eq!(rows(&tah), [575, 160]);
    assert_eq!(show(&tah.approximately("B6").unwrap()), "AA B6");
    assert_round_trip(&tah);
    assert_refused(
        pattern(&Tally::new([(Some("a"), 1), (Some("b"), 1)]), &Options::default()),
        "other column",
    );
    assert_refused(
        pattern(&Tally::new([(None::<&str>, 4)]), &Options::default()),
        "all 4 are NULL",
    );
}

#[test]
fn pattern_equals_merging_the_slow_way() {
    let mut random = StdRng::seed_from_u64(4);
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    for _ in 0..200 {
        let mut groups: Vec<(Vec<&str>, [u64; 3])> =
            names.map(|name| (vec![name], [0; 3].map(|_| random.gen_range(1..100_000)))).into();
        let triples =
            groups.iter().flat_map(|(name, n)| [0, 1, 2].map(|i| (name[0], names[i], n[i])));
        let tah = pattern(&tally(&triples.collect::<Vec<_>>()), &Options::default()).unwrap();
        while groups.len() > 3 {
            let dot = |i: usize, j: usize| {
                (0..3).map(|c| (groups[i].1[c] * groups[j].1[c]) as f64).sum::<f64>()
            };
            let cosine = |&(i, j): &(usize, usize)| dot(i, j) / (dot(i, i) * dot(j, j)).sqrt();
            let pairs = (0..groups.len()).flat_map(|j| (0..j).map(move |i| (i, j)));
            let (i, j) = pairs.max_by(|a, b| cosine(a).total_cmp(&cosine(b))).unwrap();
            let (members, counts) = groups.remove(j);
            groups[i].0.extend(members);
            groups[i].1 = [0, 1, 2].map(|c| groups[i].1[c] + counts[c]);
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.1.iter().sum::<u64>()));
        for (class, (members, _)) in tah.classes().iter().zip(&groups) {
            assert_eq!(json!(class.values), json!(members));
        }
    }
}

#[test]
fn moving_a_category_between_two_terms_fits_the_nodes_below() {
    let mut tree = serde_json::to_value(carriers()).unwrap();
    tree["children"][0]["values"] = json!(["EV", "UA", "B6"]);
    tree["children"][1]["values"] = json!(["AA", "DL"]);
    let tah = put(tree).unwrap();
    assert_eq!(
        (exactly(&tah, "Jersey"), exactly(&tah, "Queens")),
        ("EV UA B6".into(), "AA DL".into())
    );
    assert_round_trip(&tah);
}
