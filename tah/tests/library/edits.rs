//! Renaming, splitting, merging, adding, deleting and moving cuts.

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use watchword_tah::{Options, generate::optimal};

use super::{categories::suits, *};

pub fn apply(tah: &Tah, edit: Value) -> Result<Tah, String> {
    let edit = serde_json::from_value(edit).map_err(|error| error.to_string())?;
    let edited = tah.edit(&edit).map_err(|error| error.to_string())?;
    assert_round_trip(&edited);
    Ok(edited)
}

fn hundred() -> Tah {
    optimal(&histogram(0..100), &Options::default()).unwrap()
}

#[track_caller]
fn check(tah: &Tah, edit: Value, expected: &str) {
    let tah = apply(tah, edit).unwrap();
    let terms = tah.classes().into_iter().filter_map(|class| class.term.as_deref());
    let classes: Vec<_> = terms.map(|term| format!("{term}: {}", exactly(&tah, term))).collect();
    assert_eq!(classes.join("; "), expected);
}

#[test]
fn ranges_are_edited() {
    let tah = &optimal(&histogram(0..30), &Options::with_terms(["a", "b", "c"])).unwrap();
    check(tah, json!({"rename": {"node": "B", "to": "x"}}), "a: < 10; x: [10, 20); c: >= 20");
    check(tah, json!({"rename": {"node": "/2/1", "to": "x"}}), "a: < 10; x: [10, 15); c: >= 20");
    check(
        tah,
        json!({"move_cut": {"node": "c", "to": 11.5}}),
        "a: < 10; b: [10, 11.5); c: >= 11.5",
    );
    check(tah, json!({"move_cut": {"node": "a", "to": 7}}), "a: [7, 10); b: [10, 20); c: >= 20");
    let split = json!({"split": {"node": "c", "at": 22, "into": ["x", "y"]}});
    check(tah, split, "a: < 10; b: [10, 20); x: [20, 22); y: >= 22");
    check(tah, json!({"merge": {"nodes": ["b", "a"], "into": "a"}}), "a: < 20; c: >= 20");
    check(tah, json!({"delete": {"node": "b"}}), "a: < 20; c: >= 20");
    check(tah, json!({"delete": {"node": "a"}}), "b: < 20; c: >= 20");
    let add = |under, min: Value, max: Value| json!({"add": {"under": under, "node": {"term": "x", "min": min, "max": max}}});
    check(tah, add("/", json!(50), json!(null)), "a: < 10; b: [10, 20); c: [20, 50); x: >= 50");
    check(tah, add("/", json!(8), json!(12)), "a: < 8; x: [8, 12); b: [12, 20); c: >= 20");
    check(tah, add("b", json!(12), json!(13)), "a: < 10; x: [12, 13); c: >= 20");
    assert_refused(
        apply(tah, add("/", json!(12), json!(13))),
        "\"b\": the new range [12, 13) would cut it in two",
    );
    assert_refused(apply(tah, add("/", json!(5), json!(25))), "swallow");
    assert_refused(apply(tah, add("b", json!(5), json!(15))), "does not hold");
}

#[test]
fn unsound_edits_are_refused() {
    let refused = |edit, words| assert_refused(apply(&hundred(), edit), words);
    refused(json!({"rename": {"node": "low", "to": "High"}}), "duplicate term");
    refused(json!({"rename": {"node": "lwo", "to": "x"}}), "unknown term");
    refused(json!({"rename": {"node": "/9", "to": "x"}}), "no node at /9");
    refused(
        json!({"move_cut": {"node": "fairly high", "to": 40}}),
        "\"medium\": its range is empty",
    );
    refused(json!({"move_cut": {"node": "high", "to": 80}}), "\"fairly high\": nothing of it");
    refused(json!({"split": {"node": "medium", "at": 40, "into": ["x", "y"]}}), "cut it inside");
    refused(json!({"split": {"node": "high", "at": 70, "into": ["x", "y"]}}), "split already");
    refused(json!({"merge": {"nodes": ["low", "high"], "into": "x"}}), "neighbours");
    refused(json!({"delete": {"node": "/"}}), "it is the root");
    refused(json!({"delete": {"nodes": "low"}}), "unknown field `nodes`");
}

#[test]
fn categories_are_edited() {
    let tah = &suits();
    let split = json!({"split": {"node": "small", "values": ["S"], "into": ["x", "y"]}});
    check(tah, split, "x: XS; y: S; medium: M; just large: L; extra large: XL XXL");
    let merge = json!({"merge": {"nodes": ["small", "medium"], "into": "x"}});
    check(tah, merge, "x: XS S M; just large: L; extra large: XL XXL");
    let add = |under, values| json!({"add": {"under": under, "node": {"values": values}}});
    check(
        tah,
        add("medium", json!(["S", "ML"])),
        "small: XS; medium: M S ML; just large: L; extra large: XL XXL",
    );
    check(tah, json!({"delete": {"node": "large"}}), "small: XS S; medium: M");
    assert_refused(apply(tah, add("small", json!(["M"]))), "\"medium\": it holds nothing");
    assert_refused(
        apply(tah, json!({"move_cut": {"node": "medium", "to": 1}})),
        "not start at a cut",
    );
}

#[test]
fn clusters_are_edited() {
    let town = |term, lon| json!({"term": term, "centre": [0, lon]});
    let tah =
        put(json!({"sphere": true, "children": [town("a", 0), town("b", 10), town("c", 20)]}));
    let at_ten = |edit| {
        let tah = apply(tah.as_ref().unwrap(), edit).unwrap();
        tah.locate(&["0", "12"]).unwrap()[1].term.clone().unwrap()
    };
    assert_eq!(at_ten(json!({"delete": {"node": "b"}})), "c");
    assert_eq!(at_ten(json!({"merge": {"nodes": ["a", "c"], "into": "x"}})), "b");
    assert_eq!(at_ten(json!({"merge": {"nodes": ["a", "b"], "into": "x"}})), "x");
    assert_eq!(at_ten(json!({"add": {"under": "/", "node": town("x", 13)}})), "x");
}

#[test]
fn a_revision_keeps_only_the_counts_that_still_hold() {
    let old = hundred();
    let mut root = old.root().clone();
    (root.children[1].max, root.children[2].min) = (Some(70.into()), Some(70.into()));
    let new = old.revise(root.clone()).unwrap();
    let counts: Vec<_> = new.classes().iter().map(|class| class.rows).collect();
    assert_eq!(counts, [Some(20), Some(20), None, Some(10), Some(20)]);
    assert_eq!(new.revise(root).unwrap(), new);
}

#[test]
fn any_run_of_edits_leaves_a_tree_that_tiles() {
    let (mut random, data) = (StdRng::seed_from_u64(5), histogram(0..100));
    let mut applied = 0;
    for _ in 0..40 {
        let mut tah = hundred();
        for step in 0..25 {
            let terms: Vec<&str> = tah.terms().chain(["/", "/1/1", "/2/2"]).collect();
            let [a, b] = [0; 2].map(|_| terms[random.gen_range(0..terms.len())]);
            let (at, x, y) = (random.gen_range(-5..105), format!("x{step}"), format!("y{step}"));
            let edit = match random.gen_range(0..5) {
                0 => json!({"split": {"node": a, "at": at, "into": [x, y]}}),
                1 => json!({"merge": {"nodes": [a, b], "into": x}}),
                2 => json!({"add": {"under": a, "node": {"term": x, "min": at, "max": at + 9}}}),
                3 => json!({"delete": {"node": a}}),
                _ => json!({"move_cut": {"node": a, "to": at}}),
            };
            let Ok(edited) = apply(&tah, edit) else { continue };
            let counted = edited.recount(&data).unwrap();
            for (kept, node) in edited.root().walk().zip(counted.root().walk()) {
                let below: u64 = node.children.iter().map(|child| child.rows.unwrap()).sum();
                assert!(node.children.is_empty() || node.rows == Some(below), "{counted:#}");
                assert!(kept.rows.is_none() || kept.rows == node.rows);
            }
            (tah, applied) = (edited, applied + 1);
        }
    }
    assert!(applied > 200);
}
