//! Reads a request's members as one of our types, and words a fault for someone who wrote JSON.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// What serde expects, and what a user would call it.
const WORDS: &[(&[&str], &str)] = &[
    (&["i16", "i32", "i64"], "a whole number"),
    (&["u16", "u32", "u64", "usize"], "a whole number from 0 up"),
    (&["f64"], "a number"),
    (&["a sequence"], "a list"),
    (&["a map"], "an object"),
];

/// An error starts with the field that it is about.
pub fn parse<T: DeserializeOwned>(members: Map<String, Value>) -> Result<T, String> {
    // Through text, as a `Value` reports any number that does not fit only as "invalid number".
    let text = Value::Object(members).to_string();
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(
        |error| match (error.path().to_string(), in_words(&reason(error.inner()))) {
            (path, message) if path == "." => message,
            (path, message) => format!("{path}: {message}"),
        },
    )
}

/// The message without its line and column.
pub fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(start, _)| start).to_owned()
}

fn in_words(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let expected = match WORDS.iter().find(|(terms, _)| terms.contains(&expected)) {
        Some((_, words)) => words,
        None if expected.starts_with("struct ") => "an object",
        None => expected,
    };
    let found = match found {
        "invalid type: sequence" => "invalid type: a list",
        "invalid type: map" => "invalid type: an object",
        other => other,
    };
    format!("{found}, expected {expected}")
}
