//! The cooperative operators, widening, drift and drawing.

use serde_json::json;
use watchword_tah::{Options, Tally, generate::optimal};

use super::{categories::suits, *};

fn hundred() -> Tah {
    optimal(&histogram(0..100), &Options::default()).unwrap()
}

fn about(tah: &Tah, value: &str) -> String {
    show(&tah.approximately(value).unwrap())
}

fn shown(chain: watchword_tah::Result<Vec<Region>>) -> Vec<String> {
    chain.unwrap().iter().map(show).collect()
}

#[test]
fn approximately_is_half_a_class_each_way() {
    let tah = hundred();
    assert_eq!(about(&tah, "40"), "[30, 50]");
    assert_eq!(about(&tah, "0.1"), "[-9.9, 10.1]");
    assert_eq!(about(&tah, "500"), "[490.5, 509.5]");
    assert_eq!(tah.span("x"), Some(99.into()));
    assert_refused(tah.approximately("2013-01-01"), "takes a number");
    assert_refused(tah.near_radius([0.0, 0.0]), "needs a tree of places");

    let written =
        put(json!({"children": [{"term": "a", "max": 5}, {"term": "b", "min": 5}]})).unwrap();
    assert_refused(written.approximately("7"), "give a tolerance");
    assert_eq!(about(&written.recount(&histogram([1, 9])).unwrap(), "7"), "[5, 9]");
}

#[test]
fn approximate_times_keep_the_kind_of_their_column() {
    let class = |min: &str, max: &str| put(json!({"term": "all", "min": min, "max": max})).unwrap();
    assert_eq!(about(&class("1998-08-30", "1998-09-04"), "1998-09-01"), "[1998-08-30, 1998-09-03]");
    let instants = class("1998-09-01T00:00:00Z", "1998-09-02T00:00:00Z");
    assert_eq!(about(&instants, "1998-09-01"), "[1998-08-31T12:00:00Z, 1998-09-01T12:00:00Z]");
    assert_eq!(about(&class("05:00", "07:00"), "06:00"), "[05:00:00, 07:00:00]");
    assert_eq!(about(&class("05:00", "07:00"), "23:30"), "[22:30:00, 24:00:00]");
}

#[test]
fn categories_are_near_their_siblings() {
    let tah = suits();
    assert_eq!(["XL", "L", "M"].map(|size| about(&tah, size)), ["XL XXL", "L XL XXL", "M"]);
    assert_refused(tah.approximately("XXS"), "'XXS' is not in this hierarchy");
    let rings =
        json!([[0.0, ["XL"]], [1.0 / 3.0, ["XXL"]], [2.0 / 3.0, ["L"]], [1.0, ["XS", "S", "M"]]]);
    assert_eq!(json!(tah.distances("XL").unwrap()), rings);
}

#[test]
fn a_query_widens_up_to_the_root() {
    let tah = hundred();
    assert_eq!(shown(tah.widen(&["65"])), ["[65, 70)", "[60, 70)", "[60, 80)", ">= 60", "any"]);
    assert_eq!(shown(tah.widen_term("very high", Qualifier::Exactly)), [">= 60", "any"]);
    assert_eq!(shown(tah.widen_term("fairly high", Qualifier::AtLeast)), ["any"]);
    assert_eq!(shown(suits().widen(&["L"])), ["L XL XXL", "XS S M L XL XXL"]);
    assert_refused(tah.widen(&[]), "takes 1 values");
}

#[test]
fn places_are_found_by_name() {
    let at = |name, lat: f64| json!({"name": name, "at": [lat, 10]});
    let tah = put(json!({"places": [at("Ab", 1.0), at("AB", 2.0), at("Cd", 3.0)]})).unwrap();
    assert_eq!((tah.place("AB"), tah.place("cd")), (Ok([2.0, 10.0]), Ok([3.0, 10.0])));
    assert_refused(tah.place("ab"), "2 places are called");
    assert_refused(tah.place("Ef"), "'Ef' is not in");
    assert_refused(tah.near_radius([1.0, 10.0]), "+- 50 km");
    assert_refused(tah.near_radius([91.0, 10.0]), "latitude 91");
}

#[test]
fn drift_compares_shares() {
    let tah = hundred();
    assert_eq!(tah.drift(&histogram(0..100)).unwrap().distance, Some(0.0));
    assert_eq!(tah.drift(&Histogram::default()).unwrap().distance, None);
    let drift = tah.drift(&histogram(70..110)).unwrap();
    assert_eq!((drift.classes[4].share_then, drift.classes[4].share_now), (Some(0.2), Some(0.75)));
    assert!((drift.distance.unwrap() - 0.6).abs() < 1e-12);
    assert_eq!(about(&tah.recount(&histogram(70..110)).unwrap(), "90"), about(&tah, "90"));

    let sizes = |other| Tally::new([(Some("M"), 3), (Some(other), 1)]);
    let drift = suits().recount(&sizes("L")).unwrap().drift(&sizes("3XL")).unwrap();
    assert_eq!((drift.outside, drift.distance), (1, Some(0.25)));
    assert_refused(tah.drift(&sizes("L")), "tree of ranges");
    assert_refused(tah.drift(&histogram(["2013-01-01"])), "takes a number");
}

#[test]
fn a_drawing_has_a_bar_for_each_node() {
    let expected = "\
root               any       RE 33.3  100 ████████████████████████
├─ low             < 40      RE 13.3   40 █████████▋
│  ├─ very low     < 20      RE 6.65   20 ████▉
│  └─ fairly low   [20, 40)  RE 6.65   20 ████▉
├─ medium          [40, 60)  RE 6.65   20 ████▉
└─ high            >= 60     RE 13.3   40 █████████▋
   ├─ fairly high  [60, 80)  RE 6.65   20 ████▉
   └─ very high    >= 80     RE 6.65   20 ████▉
";
    assert_eq!(hundred().to_string(), expected);
    assert!(hundred().draw(true).contains("│  └─ /2/2 "));
    let odd = put(json!({"term": "odd", "values": ["a\nb"]})).unwrap();
    assert_eq!(odd.to_string(), "odd  a\\nb\n");
}
