//! Shapes a field's text as `to_jsonb` would.

use std::str::FromStr;

use bigdecimal::BigDecimal;
use serde_json::{Number, Value};

use super::literal::{self, Element};
use super::{Column, Type};

pub(super) fn record<S: AsRef<str>>(
    columns: &[Column],
    fields: impl Iterator<Item = Option<S>>,
) -> Value {
    let pairs = columns.iter().zip(fields).map(|(column, field)| {
        let value = field.map_or(Value::Null, |text| field_to_json(&column.kind, text.as_ref()));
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
        Type::Json => serde_json::from_str(text).ok(),
        Type::Array(item) => Some(element(item, literal::array(text)?)),
        Type::Composite(columns) => {
            let fields = literal::record(text)?;
            (fields.len() == columns.len().max(1)).then(|| record(columns, fields.into_iter()))
        }
        Type::Text | Type::Uuid | Type::Date | Type::Interval | Type::Enum(_) | Type::Other => None,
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
