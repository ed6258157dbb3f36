//! The library as its users call it.
#![cfg(test)]

mod categories;
mod centred;
mod check;
mod cooperate;
mod edits;
mod groups;
mod one_column;
mod real_data;
mod several_columns;
mod unusual;

use serde_json::Value;
use watchword_tah::{Bound, Histogram, Node, Qualifier, Region, Tah};

fn bound(text: &str) -> Bound {
    text.parse().unwrap()
}

fn histogram<T: ToString>(values: impl IntoIterator<Item = T>) -> Histogram {
    Histogram::from_text(values.into_iter().map(|value| (Some(value.to_string()), 1))).unwrap()
}

fn cuts(tah: &Tah) -> Vec<String> {
    tah.classes().iter().filter_map(|class| class.min.as_ref()).map(Bound::to_string).collect()
}

fn rows(tah: &Tah) -> Vec<u64> {
    tah.classes().iter().map(|class| class.rows.unwrap()).collect()
}

fn put(json: Value) -> Result<Tah, String> {
    let root: Node = serde_json::from_value(json).map_err(|error| error.to_string())?;
    Tah::new(root).map_err(|error| error.to_string())
}

fn show(region: &Region) -> String {
    match region {
        Region::Range(range) => range.to_string(),
        Region::Between { min, max } => format!("[{min}, {max}]"),
        Region::Values(values) => values.join(" "),
        other => format!("{other:?}"),
    }
}

fn exactly(tah: &Tah, term: &str) -> String {
    show(&tah.relax(term, Qualifier::Exactly, 0).unwrap())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, impl ToString>, words: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}

/// What is served can be put again and changes nothing.
#[track_caller]
fn assert_round_trip(tah: &Tah) {
    let text = serde_json::to_string(tah).unwrap();
    let again: Tah = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), text);
    assert_eq!(again.warnings(), [""; 0]);
}
