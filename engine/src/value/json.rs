//! The operators of `json` and `jsonb`. They work on a document's text, and read no more than they need.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::{Computed, Error, UNSURE, Value, number};

/// An operator with its right side.
#[derive(Clone, Debug)]
pub(crate) enum Operator {
    /// `->` and `#>`, or with `as_text` `->>` and `#>>`.
    Get { path: Vec<Turn>, as_text: bool, is_jsonb: bool },
    /// `?` and `?|`, or with `needs_all` `?&`.
    Has { keys: Vec<String>, needs_all: bool },
    /// `@>`.
    Contains(Json),
}

/// Where a path goes in an object, and where in an array.
#[derive(Clone, Debug)]
pub(crate) struct Turn {
    pub key: Option<String>,
    pub index: Option<i32>,
}

impl Operator {
    pub fn apply<'j>(&self, json: &'j str) -> Computed<'j> {
        let json = json.trim_ascii();
        Ok(match self {
            Operator::Get { path, as_text, is_jsonb } => {
                // `json` fails on some such escapes, wherever they stand.
                if !is_jsonb && json.contains("\\u") {
                    return Err(UNSURE);
                }
                let mut found = Some(json);
                for turn in path {
                    found = found.map_or(Ok(None), |json| turn.take(json, *is_jsonb))?;
                }
                match found {
                    None => Value::Null,
                    Some("null") if *as_text => Value::Null,
                    Some(found) if *as_text => Value::Text(string(found).unwrap_or(found.into())),
                    Some(found) => Value::Text(found.into()),
                }
            }
            Operator::Has { keys, needs_all } => {
                let has = |key: &String| match json.as_bytes().first() {
                    Some(b'{') => members(json, key).next().is_some(),
                    Some(b'[') => items(json).any(|item| is_string(item, key)),
                    _ => is_string(json, key),
                };
                Value::Bool(if *needs_all { keys.iter().all(has) } else { keys.iter().any(has) })
            }
            // Only at the top does an array contain a bare scalar.
            Operator::Contains(part) if json.starts_with('[') && is_scalar(part) => {
                Value::Bool(items(json).any(|item| contains(item, part)))
            }
            Operator::Contains(part) => Value::Bool(contains(json, part)),
        })
    }

    /// The keys on the way to its result.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let path = if let Operator::Get { path, .. } = self { &path[..] } else { &[] };
        path.iter().filter_map(|turn| turn.key.as_deref())
    }
}

impl Turn {
    fn take<'j>(&self, json: &'j str, is_jsonb: bool) -> Result<Option<&'j str>, Error> {
        Ok(match (json.as_bytes().first(), &self.key, self.index) {
            (Some(b'{'), Some(key), _) => {
                let mut found = members(json, key);
                let first = found.next();
                // Along a path, `json` takes neither the first nor the last of a repeated key.
                if !is_jsonb && found.next().is_some() {
                    return Err(UNSURE);
                }
                first
            }
            (Some(b'{'), ..) => None,
            (Some(b'['), _, Some(index @ 0..)) => items(json).nth(index.unsigned_abs() as usize),
            (Some(b'['), _, Some(_)) if !is_jsonb => return Err(UNSURE),
            (Some(b'['), _, Some(index)) => {
                let place = items(json).count().checked_sub(index.unsigned_abs() as usize);
                place.and_then(|place| items(json).nth(place))
            }
            // To `->`, a scalar of `jsonb` is an array of itself.
            (_, None, Some(0 | -1)) if is_jsonb => Some(json),
            _ => None,
        })
    }
}

fn is_scalar(value: &Json) -> bool {
    !value.is_array() && !value.is_object()
}

fn contains(json: &str, part: &Json) -> bool {
    match part {
        Json::Object(wanted) => {
            let has = |(key, part): (&String, &Json)| {
                members(json, key).next().is_some_and(|member| contains(member, part))
            };
            json.starts_with('{') && wanted.iter().all(has)
        }
        Json::Array(wanted) => {
            let has = |part| items(json).any(|item| contains(item, part));
            json.starts_with('[') && wanted.iter().all(has)
        }
        Json::String(text) => is_string(json, text),
        Json::Number(wanted) => {
            let read = number::parse_numeric;
            read(json).is_some_and(|found| Some(found) == read(wanted.as_str()))
        }
        Json::Bool(wanted) => json == if *wanted { "true" } else { "false" },
        Json::Null => json == "null",
    }
}

/// The elements of an array, or the keys and values of an object by turns.
fn items(container: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (container.as_bytes(), 1);
    std::iter::from_fn(move || {
        while matches!(*bytes.get(at)?, b',' | b':' | ..=b' ') {
            at += 1;
        }
        let start = at;
        at = end_of_value(bytes, start)?;
        container.get(start..at)
    })
}

/// `None` at the end of what holds it.
fn end_of_value(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        match *bytes.get(at)? {
            b'"' => {
                at += 1;
                while *bytes.get(at)? != b'"' {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.checked_sub(1)?,
            _ if depth == 0 => {
                let ends = |byte: &u8| matches!(*byte, b',' | b']' | b'}' | ..=b' ');
                return Some(at + bytes[at..].iter().position(ends)?);
            }
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The values that an object has under a key.
fn members<'j>(object: &'j str, key: &str) -> impl Iterator<Item = &'j str> {
    let mut items = items(object);
    let pairs = std::iter::from_fn(move || items.next().zip(items.next()));
    pairs.filter(move |(name, _)| is_string(name, key)).map(|(_, value)| value)
}

/// The text of a JSON string.
fn string(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    match inner.bytes().any(|byte| byte == b'\\') {
        true => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
        false => Some(inner.into()),
    }
}

fn is_string(json: &str, text: &str) -> bool {
    json.len() >= text.len() + 2 && string(json).is_some_and(|it| it == text)
}

/// A constant for `@>`, unless it is left to PostgreSQL to say what that holds.
pub(crate) fn literal(text: &str) -> Option<Json> {
    fn is_read(value: &Json) -> bool {
        match value {
            Json::Number(it) => number::parse_numeric(it.as_str()).is_some(),
            Json::Array(items) => items.iter().all(is_read),
            Json::Object(members) => members.values().all(is_read),
            _ => true,
        }
    }
    serde_json::from_str(text).ok().filter(|value| !text.contains("\\u") && is_read(value))
}
