//! Shapes a field's text as `to_jsonb` would, and back.

use std::collections::BTreeMap;
use std::str::FromStr;

use bigdecimal::BigDecimal;
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use super::literal::{self, Element};
use super::{Column, Type};
use crate::limits::JSON_DEPTH;

pub(super) fn record<S: AsRef<str>>(
    columns: &[Column],
    fields: impl Iterator<Item = Option<S>>,
) -> Value {
    let pairs = columns.iter().zip(fields).map(|(column, field)| {
        let value =
            field.map_or(Value::Null, |text| field_to_json(&column.json_kind(), text.as_ref()));
        (column.name.clone(), value)
    });
    Value::Object(pairs.collect())
}

/// Text that has no JSON shape of its own, such as `NaN`, stays a string.
pub(crate) fn field_to_json(kind: &Type, text: &str) -> Value {
    shaped(kind, text).unwrap_or_else(|| Value::String(text.to_owned()))
}

fn shaped(kind: &Type, text: &str) -> Option<Value> {
    match kind {
        Type::Bool => Some(Value::Bool(text.starts_with('t'))),
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric => number(text),
        Type::Float4 | Type::Float8 if text == "-0" => number("0"),
        Type::Float4 | Type::Float8 if text.contains('e') => {
            number(&BigDecimal::from_str(text).ok()?.to_plain_string())
        }
        Type::Float4 | Type::Float8 => number(text),
        Type::Timestamp => Some(text.replacen(' ', "T", 1).into()),
        Type::Timestamptz => Some(text.replacen(' ', "T", 1).replacen("+00", "+00:00", 1).into()),
        Type::Json => parse_json(text).ok(),
        Type::Hstore => Some(Value::from_iter(literal::hstore(text)?)),
        Type::Array(item) => Some(element(item, literal::array(text)?)),
        Type::Composite(columns) => {
            let fields = literal::record(text)?;
            (fields.len() == columns.len().max(1)).then(|| record(columns, fields.into_iter()))
        }
        Type::Text | Type::Uuid | Type::Date | Type::Interval | Type::Enum(_) | Type::Other => None,
    }
}

/// A text of the field that [`field_to_json`] gave this shape, or `None` for NULL.
pub(super) fn field_of(kind: &Type, shown: &Value) -> Option<String> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let item = |kind: &Type, shown: &Value| field_of(kind, shown).map(|text| quoted(&text));
    Some(match (kind, shown) {
        (_, Value::Null) => return None,
        (Type::Json, _) => shown.to_string(),
        (_, Value::Bool(is_true)) => if *is_true { "t" } else { "f" }.into(),
        (Type::Timestamp | Type::Timestamptz, Value::String(text)) => {
            text.replacen('T', " ", 1).replacen("+00:00", "+00", 1)
        }
        (_, Value::String(text)) => text.clone(),
        (Type::Array(of), Value::Array(items)) => {
            let items = items.iter().map(|shown| match shown {
                Value::Array(_) if **of != Type::Json => field_of(kind, shown),
                _ => item(of, shown),
            });
            let items = items.map(|text| text.unwrap_or("NULL".into()));
            format!("{{{}}}", Vec::from_iter(items).join(","))
        }
        (Type::Composite(columns), _) => {
            let fields = columns.iter().map(|it| item(&it.json_kind(), &shown[&it.name]));
            format!("({})", Vec::from_iter(fields.map(Option::unwrap_or_default)).join(","))
        }
        (Type::Hstore, Value::Object(pairs)) => {
            let value = |shown| item(&Type::Text, shown).unwrap_or("NULL".into());
            let pairs =
                pairs.iter().map(|(key, shown)| format!("{}=>{}", quoted(key), value(shown)));
            Vec::from_iter(pairs).join(", ")
        }
        _ => shown.to_string(),
    })
}

/// Reads JSON of any depth. What lies deeper than [`JSON_DEPTH`] is kept as a string of its text.
pub fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| by_level(serde_json::from_str(text)?, 0))
}

/// `serde_json` builds no value of more than 128 levels, but it passes over any number.
fn by_level(raw: &RawValue, depth: usize) -> serde_json::Result<Value> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'[' | b'{') if depth == JSON_DEPTH => Ok(text.into()),
        Some(b'[') => {
            let mut items = Vec::new();
            for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
                items.push(by_level(item, depth + 1)?);
            }
            Ok(items.into())
        }
        Some(b'{') => {
            let mut members = Map::new();
            for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text)? {
                members.insert(name, by_level(member, depth + 1)?);
            }
            Ok(members.into())
        }
        _ => serde_json::from_str(text),
    }
}

fn number(text: &str) -> Option<Value> {
    Number::from_str(text).ok().map(Value::Number)
}

fn element(kind: &Type, item: Element<'_>) -> Value {
    match item {
        Element::Null => Value::Null,
        Element::Text(text) => field_to_json(kind, &text),
        Element::Nested(items) => items.into_iter().map(|item| element(kind, item)).collect(),
    }
}

/// A value as `jsonb` prints it.
pub(crate) fn print_jsonb(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(print_jsonb)).join(", "))
        }
        Value::Object(members) => {
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| (key.len(), *key));
            let member = |(key, value): (&String, &Value)| {
                format!("{}: {}", Value::from(key.as_str()), print_jsonb(value))
            };
            format!("{{{}}}", Vec::from_iter(members.into_iter().map(member)).join(", "))
        }
        // Beyond that, a few bytes would stand for any number of digits.
        Value::Number(number) => BigDecimal::from_str(number.as_str())
            .ok()
            .filter(|number| (-1000..=16_383).contains(&number.fractional_digit_count()))
            .map_or_else(|| number.to_string(), |number| number.to_plain_string()),
        other => other.to_string(),
    }
}
