//! Trees that were written or edited as JSON.

use serde_json::json;
use watchword_tah::{Options, generate::optimal};

use super::*;

/// The default tree with cuts at 20, 40, 60 and 80.
fn served() -> Value {
    serde_json::to_value(optimal(&histogram(0..100), &Options::default()).unwrap()).unwrap()
}

#[test]
fn a_node_is_served_with_its_six_fields() {
    let tah = put(json!({"children": [{"term": "a", "max": 1}, {"term": "b", "min": "1"}]}));
    assert_eq!(
        serde_json::to_string(tah.unwrap().node("b").unwrap()).unwrap(),
        r#"{"term":"b","min":1,"max":null,"values":null,"rows":null,"children":[]}"#
    );
}

#[test]
fn moving_a_cut_between_two_neighbours_fits_the_nodes_below() {
    for cut in 41..80 {
        let mut tree = served();
        tree["children"][1]["max"] = json!(cut);
        tree["children"][2]["min"] = json!(cut);
        let tah = put(tree).unwrap();
        assert_eq!(exactly(&tah, "medium"), format!("[40, {cut})"));
        assert_eq!(exactly(&tah, "fairly high"), format!("[{cut}, 80)"));
        for node in tah.root().walk().filter(|node| !node.children.is_empty()) {
            assert!(node.children.len() > 1);
            assert_eq!(
                (&node.children[0].min, &node.children.last().unwrap().max),
                (&node.min, &node.max)
            );
        }
        assert_round_trip(&tah);
    }
}

#[test]
fn replacing_a_cut_wherever_it_is_written_works_too() {
    for cut in [61, 70, 97, 500] {
        let text = served().to_string().replace("\"min\":80,", &format!("\"min\":{cut},"));
        let text = text.replace("\"max\":80,", &format!("\"max\":{cut},"));
        let tah: Tah = serde_json::from_str(&text).unwrap();
        assert_eq!(exactly(&tah, "very high"), format!(">= {cut}"));
    }
}

#[test]
fn a_term_is_never_squeezed_out_or_changed_in_silence() {
    let mut tree = served();
    tree["children"][1]["max"] = json!(85);
    tree["children"][2]["min"] = json!(85);
    assert_refused(put(tree), "\"fairly high\": nothing of it lies within \"high\"");
    let mut tree = served();
    tree["children"][2]["children"][0]["min"] = json!(65);
    let warning = "\"fairly high\" was [65, 80) and is now [60, 80), to fit \"high\"";
    assert_eq!(put(tree).unwrap().warnings(), [warning]);
}

#[test]
fn outer_bounds_stay_as_written() {
    let tah = put(json!({"children": [
        {"term": "strong", "children": [
            {"term": "gale", "min": 8.35, "max": 16.6}, {"term": "fresh", "min": 5, "max": 8.35}]},
        {"term": "calm", "min": 0, "max": 5.0, "values": [], "children": null},
    ]}));
    let tah = tah.unwrap();
    assert_eq!(exactly(&tah, "calm"), "[0, 5.0)");
    assert_eq!(exactly(&tah, "strong"), "[5, 16.6)");
    assert_round_trip(&tah);
}

#[test]
fn broken_trees_are_refused_by_node() {
    let two = |a: Value, b: Value| put(json!({"children": [a, b]}));
    let low = || json!({"term": "low", "max": 5});
    assert_refused(
        two(low(), json!({"term": "high", "min": 6})),
        "\"low\" and \"high\": they leave a gap from 5 to 6",
    );
    assert_refused(two(low(), json!({"min": 4})), "\"low\" and child 2 of the root: they overlap");
    assert_refused(two(low(), json!({"term": "high"})), "overlap");
    assert_refused(two(low(), json!({"term": "LOW", "min": 5})), "\"LOW\": duplicate term");
    assert_refused(two(low(), json!({"term": " ", "min": 5})), "blank");
    assert_refused(
        two(low(), json!({"term": "x", "min": 5, "max": 5})),
        "\"x\": its range is empty",
    );
    assert_refused(two(low(), json!({"min": "2013-01-01"})), "use one kind");
    assert_refused(two(low(), json!({"values": ["XL"]})), "\"low\": `max` has no meaning");
    assert_refused(two(low(), json!({"mni": 5})), "unknown field `mni`");
    assert_refused(two(low(), json!({"min": true})), "a bound is a number");
    assert_refused(put(json!({})), "no children");
    let deep = (0..50).fold(low(), |child, _| json!({"children": [child]}));
    assert_refused(put(deep), "levels deep");
}
