//! Reads JSON that a person has typed, and finds the line that a complaint is about.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// An object, or else the line of the fault and what it is.
pub fn object(text: &str) -> Result<Value, (usize, String)> {
    if text.trim().is_empty() {
        return Err((1, "the file is empty".into()));
    }
    let read = serde_json::from_str(text).and_then(|Unique| serde_json::from_str::<Value>(text));
    let error = match read {
        Ok(value) if value.is_object() => return Ok(value),
        Ok(_) => return Err((1, "it must hold one JSON object, in { and }".into())),
        Err(error) => error,
    };
    let message = crate::json::reason(&error);
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let at = line.floor_char_boundary(error.column().saturating_sub(1));
    let hint = match line[at..].chars().next() {
        Some('/' | '#') => "; JSON has no comments",
        Some('\'' | '“' | '”' | '„' | '‘' | '’') => "; JSON takes straight double quotes",
        Some(c) if c.is_whitespace() && !c.is_ascii() => "; this is a no-break or wide space",
        _ if ["True", "False", "None", "TRUE", "FALSE", "NULL"]
            .iter()
            .any(|w| line[at..].starts_with(w)) =>
        {
            "; true, false and null are written in lower case"
        }
        _ => "",
    };
    Err((error.line(), format!("this is not JSON: {message}{hint}")))
}

/// The line of the field that a message such as "retry.attempts: …" or "unknown field `x`" names.
pub fn line_of(text: &str, message: &str) -> Option<usize> {
    let path = message.split_once(": ").map(|(path, _)| path).filter(|path| !path.contains(' '));
    let unknown = message.split_once("unknown field `").and_then(|(_, rest)| rest.split_once('`'));
    let steps = path.into_iter().flat_map(|path| path.split('.'));
    let mut keys: Vec<_> = steps.filter_map(|step| step.split('[').next()).collect();
    keys.extend(unknown.map(|(name, _)| name).filter(|name| keys.last() != Some(name)));
    let last = format!("\"{}\"", keys.last()?);
    let places = |key: &str, from: usize| -> Vec<usize> {
        let found = text[from..].match_indices(key).map(|(at, _)| from + at);
        found.filter(|at| text[at + key.len()..].trim_start().starts_with(':')).collect()
    };
    // In a list, the same field is in every item, and a wrong line is worse than none.
    if path.is_some_and(|path| path.contains('[')) && places(&last, 0).len() > 1 {
        return None;
    }
    let at = keys.iter().try_fold(0, |at, key| places(&format!("\"{key}\""), at).first().copied());
    Some(text[..at?].matches('\n').count() + 1)
}

/// Any JSON in which no object has a key twice. Otherwise the last would win without a word.
struct Unique;

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Unique)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?))*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<Unique, E> { Ok(Unique) })*
    };
}

impl<'de> Visitor<'de> for Unique {
    type Value = Unique;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Unique, A::Error> {
        while let Some(Unique) = items.next_element()? {}
        Ok(Unique)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Unique, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = members.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("{key:?} is given twice")));
            }
            members.next_value::<Unique>()?;
        }
        Ok(Unique)
    }
}

#[cfg(test)]
mod tests {
    use super::{line_of, object};

    #[test]
    fn a_fault_has_its_line_and_cause() {
        for (text, line, cause) in [
            ("{\n\"a\": 1.50,\n}", 3, "trailing comma"),
            ("{\n// why\n}", 2, "no comments"),
            ("{\"é\": 1,\n“a”: 1}", 2, "straight double quotes"),
            ("{\n\u{a0}\"a\": 1}", 2, "no-break"),
            ("{\"a\": True}", 1, "lower case"),
            ("{\"r\": [{\"a\": 1,\n\"a\": 2}]}", 2, "\"a\" is given twice"),
            ("[]", 1, "one JSON object"),
            (" \n", 1, "empty"),
        ] {
            let (found, message) = object(text).unwrap_err();
            assert!(found == line && message.contains(cause), "{text}: {found}: {message}");
        }
    }

    #[test]
    fn a_complaint_is_traced_to_its_field() {
        let text = "{\"kind\": \"retry\",\n\"retry\": {\n\"attempts\": 0},\n\"c\": [{\"a\": 1},\n{\"a\": 2, \"b\": 3}]}";
        for (message, line) in [
            ("retry.attempts: must be from 1", Some(3)),
            ("unknown field `retry`, expected", Some(2)),
            ("c[1].b: unknown field `b`", Some(5)),
            ("c[1].a: invalid type", None),
            ("missing field `url`", None),
        ] {
            assert_eq!(line_of(text, message), line, "{message}");
        }
    }
}
