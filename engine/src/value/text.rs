//! Values from and to their text forms.

use std::borrow::Cow;

use super::interval::Interval;
use super::{Value, calendar, number};
use crate::row::{Type, field_to_json};
use crate::zone::Zone;

impl<'a> Value<'a> {
    /// Reads PostgreSQL's output and the common ways to write a literal. `None` means that the
    /// engine can't tell, not that PostgreSQL would refuse it.
    pub fn parse(kind: &Type, text: &'a str, zone: Zone) -> Option<Value<'a>> {
        Some(match kind {
            Type::Bool => Value::Bool(match text {
                "t" | "true" => true,
                "f" | "false" => false,
                _ => return None,
            }),
            Type::Int2 | Type::Int4 | Type::Int8 => {
                number::fit(kind, text.parse::<i64>().ok()?.into()).ok()?
            }
            Type::Numeric => number::parse_numeric(text)?,
            Type::Float4 | Type::Float8 => Value::Float(number::parse_float(kind, text)?),
            Type::Date | Type::Timestamp | Type::Timestamptz => {
                Value::Time(calendar::parse(kind, text, zone)?)
            }
            Type::Interval => Value::Interval(Interval::parse(text)?),
            _ => Value::Text(Cow::Borrowed(text)),
        })
    }

    /// Like `parse`, for text that a person wrote and that may not be in the output form.
    pub fn literal(kind: &Type, text: &str, zone: Zone) -> Option<Value<'static>> {
        let is_uuid = |text: &str| {
            text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
        };
        match kind {
            Type::Uuid => is_uuid(text).then(|| Value::Text(text.to_ascii_lowercase().into())),
            Type::Enum(labels) if !labels.iter().any(|label| label == text) => None,
            Type::Json | Type::Array(_) | Type::Composite(_) | Type::Other => None,
            _ => Value::parse(kind, text, zone).map(Value::into_owned),
        }
    }

    /// What `::text` gives, or `None` for NULL.
    pub fn into_text(self, kind: &Type, zone: Zone) -> Option<Cow<'a, str>> {
        Some(match self {
            Value::Null => return None,
            Value::Text(text) => text,
            Value::Bool(value) => if value { "true" } else { "false" }.into(),
            Value::Int(value) => value.to_string().into(),
            Value::Float(value) => number::print_float(kind, value).into(),
            Value::Numeric(value) => value.to_plain_string().into(),
            Value::Time(time) => calendar::print(kind, time, zone).into(),
            Value::Interval(interval) => interval.to_string().into(),
        })
    }

    /// What `to_jsonb` gives in UTC.
    pub fn into_json(self, kind: &Type) -> serde_json::Value {
        let text = self.into_text(kind, Zone::UTC);
        text.map_or(serde_json::Value::Null, |text| field_to_json(kind, &text))
    }
}
