//! Conversions between types, and the names that types go by.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::calendar::{DAY, from_local, is_finite, to_local};
use super::{Computed, Value, mismatch, number, temporal};
use crate::row::Type;
use crate::zone::Zone;

/// Each listed type with its names in SQL; the first is the one printed.
const NAMES: [(Type, &[&str]); 13] = [
    (Type::Bool, &["boolean", "bool"]),
    (Type::Int2, &["smallint", "int2"]),
    (Type::Int4, &["integer", "int", "int4"]),
    (Type::Int8, &["bigint", "int8"]),
    (Type::Numeric, &["numeric", "decimal"]),
    (Type::Float4, &["real", "float4"]),
    (Type::Float8, &["double precision", "float8", "float"]),
    (Type::Text, &["text", "varchar", "character varying"]),
    (Type::Uuid, &["uuid"]),
    (Type::Date, &["date"]),
    (Type::Timestamp, &["timestamp", "timestamp without time zone"]),
    (Type::Timestamptz, &["timestamptz", "timestamp with time zone"]),
    (Type::Interval, &["interval"]),
];

impl Type {
    /// The listed type that SQL calls `name`.
    pub(crate) fn named(name: &str) -> Option<Type> {
        NAMES.into_iter().find(|(_, names)| names.contains(&name)).map(|(kind, _)| kind)
    }

    /// The name of a listed type.
    pub(crate) fn name(&self) -> Option<&'static str> {
        NAMES.iter().find(|(kind, _)| kind == self).map(|(_, names)| names[0])
    }

    /// Among numbers and among times, a type converts by itself to one of a higher rank.
    pub(crate) fn rank(&self) -> Option<usize> {
        NAMES.iter().position(|(kind, _)| kind == self)
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    pub(crate) fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Type::Numeric | Type::Float4 | Type::Float8)
    }

    pub(crate) fn is_time(&self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::Timestamptz)
    }

    /// Whether the engine converts this type to `to`.
    pub(crate) fn casts_to(&self, to: &Type) -> bool {
        let prints = self.name().is_some() || matches!(self, Type::Enum(_));
        (self.is_number() && to.is_number())
            || (self.is_time() && to.is_time())
            || (prints && (self == to || *to == Type::Text))
    }
}

pub(crate) fn cast<'a>(value: Value<'a>, from: &Type, to: &Type, zone: Zone) -> Computed<'a> {
    match (value, to) {
        (Value::Null, _) => Ok(Value::Null),
        (value, Type::Text) => Ok(value.into_text(from, zone).map_or(Value::Null, Value::Text)),
        (Value::Time(time), _) => {
            let local = if *from == Type::Timestamptz { to_local(time, zone) } else { time };
            let time = match to {
                Type::Date if is_finite(local) => local - local.rem_euclid(DAY),
                Type::Timestamptz => from_local(local, zone),
                _ => local,
            };
            temporal::checked(to, time).map(Value::Time)
        }
        (Value::Int(value), Type::Numeric) => Ok(Value::Numeric(value.into())),
        (Value::Int(value), Type::Float4) => Ok(Value::Float((value as f32).into())),
        (Value::Int(value), Type::Float8) => Ok(Value::Float(value as f64)),
        (Value::Int(value), _) => number::fit(to, value.into()),
        (Value::Float(value), _) => from_float(value, from, to),
        (Value::Numeric(value), Type::Float4 | Type::Float8) => {
            let float = number::parse_float(to, &value.to_scientific_notation());
            float.map(Value::Float).ok_or("the number is out of range for a float".into())
        }
        (Value::Numeric(value), _) => {
            let rounded = value.with_scale_round(0, RoundingMode::HalfUp);
            number::fit(to, rounded.to_i128().unwrap_or(i128::MAX))
        }
        _ => mismatch(),
    }
}

fn from_float(value: f64, from: &Type, to: &Type) -> Computed<'static> {
    match to {
        Type::Float4 | Type::Float8 => number::narrow(to, value, value.is_finite(), value != 0.0),
        Type::Numeric if value.is_finite() => {
            // PostgreSQL keeps only the digits that the float's width guarantees.
            let decimals = if *from == Type::Float4 { 5 } else { 14 };
            let Ok(exact) = format!("{value:.decimals$e}").parse::<BigDecimal>() else {
                return mismatch();
            };
            let short = exact.normalized();
            Ok(Value::Numeric(short.with_scale(short.fractional_digit_count().max(0))))
        }
        Type::Numeric => Ok(Value::Float(value)),
        _ if value.is_nan() => number::fit(to, i128::MAX),
        _ => number::fit(to, value.round_ties_even() as i128),
    }
}
