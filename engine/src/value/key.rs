//! Keys as bytes that are equal exactly when the values are. They are stored, so the encoding is fixed.

use bigdecimal::{BigDecimal, ToPrimitive};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::calendar::DAY;
use super::interval::Interval;
use super::{Value, number};
use crate::row::Type;

/// The values of a `PER`. The empty key belongs to events that have none.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key(SmallVec<[u8; 16]>);

/// `SmallVec`'s own `clone` goes byte by byte.
impl Clone for Key {
    fn clone(&self) -> Key {
        Key(SmallVec::from_slice(&self.0))
    }
}

impl Key {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn push(&mut self, value: &Value<'_>, kind: &Type) {
        match value {
            Value::Null => self.put(b'0', &[]),
            Value::Bool(value) => self.put(b'b', &[u8::from(*value)]),
            Value::Int(value) => self.push_integer(*value),
            Value::Numeric(value) => self.number(value),
            Value::Float(value) => {
                let text = number::print_float(kind, *value);
                match text.parse() {
                    Ok(finite) => self.number(&finite),
                    Err(_) => self.text(b'n', &text),
                }
            }
            Value::Text(text) => self.text(b's', text),
            Value::Time(time) => self.put(b't', &time.to_be_bytes()),
            Value::Interval(interval) => self.put(b'v', &interval.length().to_be_bytes()),
        }
    }

    /// Values that are equal to those that were pushed.
    pub fn values(&self) -> impl Iterator<Item = Value<'_>> {
        let mut rest = self.bytes();
        std::iter::from_fn(move || {
            let tag = *rest.split_off_first()?;
            let length = match tag {
                b'0' => 0,
                b'b' => 1,
                b'i' => 8,
                b't' | b'v' => 16,
                _ => rest.iter().position(|byte| *byte == 0)? + 1,
            };
            let bytes = rest.split_off(..length)?;
            let wide = || bytes.try_into().ok().map(i128::from_be_bytes);
            Some(match tag {
                b'0' => Value::Null,
                b'b' => Value::Bool(bytes == [1]),
                b'i' => Value::Int(i64::from_be_bytes(bytes.try_into().ok()?)),
                b't' => Value::Time(wide()?),
                b'v' => Value::Interval(Interval::new(0, wide()? / DAY, wide()? % DAY).ok()?),
                _ => Value::Text(str::from_utf8(bytes.split_last()?.1).ok()?.into()),
            })
        })
    }

    pub fn push_integer(&mut self, value: i64) {
        let mut bytes = [b'i'; 9];
        bytes[1..].copy_from_slice(&value.to_be_bytes());
        match self.is_empty() {
            true => self.0 = SmallVec::from_slice(&bytes),
            false => self.0.extend_from_slice(&bytes),
        }
    }

    fn number(&mut self, value: &BigDecimal) {
        match value.to_i64().filter(|_| value.is_integer()) {
            Some(whole) => self.push_integer(whole),
            None => self.text(b'n', &value.normalized().to_plain_string()),
        }
    }

    /// PostgreSQL's text holds no NUL, so one can end it.
    fn text(&mut self, tag: u8, text: &str) {
        self.put(tag, text.as_bytes());
        self.0.push(0);
    }

    fn put(&mut self, tag: u8, bytes: &[u8]) {
        self.0.push(tag);
        self.0.extend_from_slice(bytes);
    }
}
