//! The values of the types that the engine computes with, behaving as PostgreSQL's do.

pub(crate) mod calendar;
pub(crate) mod casing;
pub(crate) mod cast;
pub(crate) mod input;
pub(crate) mod interval;
pub(crate) mod json;
pub(crate) mod key;
pub(crate) mod like;
pub(crate) mod number;
pub(crate) mod temporal;
mod text;
pub(crate) mod total;

use std::borrow::Cow;
use std::cmp::Ordering;

use bigdecimal::BigDecimal;

use self::interval::Interval;

/// A value. Its static type says how wide a number is, and what kind of time or text it holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// A float of either width, or a `numeric` that is NaN or infinite.
    Float(f64),
    Numeric(BigDecimal),
    /// Text, and the output form of every type that has no variant of its own.
    Text(Cow<'a, str>),
    /// A date or timestamp in microseconds since 1970; the extremes stand for the infinities.
    Time(i128),
    Interval(Interval),
}

/// Why an evaluation failed, in PostgreSQL's words where it has some.
pub(crate) type Error = Cow<'static, str>;
pub(crate) type Computed<'a> = Result<Value<'a>, Error>;

/// The result depends on the source's version or locale. Only a [`Native`](crate::plan::Native)
/// gives this, and the source is then asked.
pub(crate) const UNSURE: Error = Error::Borrowed("only the source can tell");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

impl Arithmetic {
    pub fn scales(self) -> bool {
        matches!(self, Arithmetic::Multiply | Arithmetic::Divide)
    }
}

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true))
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Bool(value) => Value::Bool(value),
            Value::Int(value) => Value::Int(value),
            Value::Float(value) => Value::Float(value),
            Value::Numeric(value) => Value::Numeric(value),
            Value::Text(text) => Value::Text(Cow::Owned(text.into_owned())),
            Value::Time(time) => Value::Time(time),
            Value::Interval(interval) => Value::Interval(interval),
        }
    }

    /// A copy that shares its text.
    pub fn borrow(&self) -> Value<'_> {
        match self {
            Value::Text(text) => Value::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    /// The order of two values of one type, or `None` if either is NULL. NaN is the greatest.
    pub fn compare(&self, other: &Value<'_>) -> Option<Ordering> {
        let floats = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
        Some(match (self, other) {
            (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
            (Value::Int(a), Value::Int(b)) => a.cmp(b),
            (Value::Float(a), Value::Float(b)) => floats(*a, *b),
            (Value::Numeric(a), Value::Numeric(b)) => number::compare(a, b),
            (Value::Numeric(_), Value::Float(special)) => floats(0.0, *special),
            (Value::Float(special), Value::Numeric(_)) => floats(*special, 0.0),
            (Value::Text(a), Value::Text(b)) => a.as_ref().cmp(b.as_ref()),
            (Value::Time(a), Value::Time(b)) => a.cmp(b),
            (Value::Interval(a), Value::Interval(b)) => a.length().cmp(&b.length()),
            _ => return None,
        })
    }
}

/// Operands that the compiler would not have let through.
pub(crate) fn mismatch<T>() -> Result<T, Error> {
    Err("a value does not have the type that the rule was checked with".into())
}
