//! Keys as bytes that are equal exactly when the values are. They are stored, so the encoding is fixed.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use bigdecimal::{BigDecimal, ToPrimitive};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::calendar::DAY;
use super::interval::Interval;
use super::{Value, number};
use crate::row::Type;

/// The values of a `PER`. The empty key belongs to events that have none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Key(Bytes);

/// A key is copied and compared several times for each event, so neither may take long.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Bytes {
    /// One more than the length, and zeros beyond that. In whole words, it is moved at full speed.
    Short(NonZeroUsize, [u8; SHORT]),
    Long(Arc<[u8]>),
}

const SHORT: usize = 16;

impl Default for Key {
    #[inline]
    fn default() -> Key {
        Key(Bytes::Short(NonZeroUsize::MIN, [0; SHORT]))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Key) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Key) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().hash(state);
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bytes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        let mut key = Key::default();
        key.append(&[&SmallVec::<[u8; 64]>::deserialize(deserializer)?]);
        Ok(key)
    }
}

impl Key {
    #[inline]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Bytes::Short(NonZeroUsize::MIN, _))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Bytes::Short(next, bytes) => &bytes[..next.get() - 1],
            Bytes::Long(bytes) => bytes,
        }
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

    /// The key that `push_integer` makes of an empty one.
    #[inline]
    pub fn of_integer(value: i64) -> Key {
        let bytes = u128::from(b'i') | u128::from(value.swap_bytes().cast_unsigned()) << 8;
        Key(Bytes::Short(NonZeroUsize::MIN.saturating_add(9), bytes.to_le_bytes()))
    }

    pub fn push_integer(&mut self, value: i64) {
        self.put(b'i', &value.to_be_bytes());
    }

    fn number(&mut self, value: &BigDecimal) {
        match value.to_i64().filter(|_| value.is_integer()) {
            Some(whole) => self.push_integer(whole),
            None => self.text(b'n', &value.normalized().to_plain_string()),
        }
    }

    /// PostgreSQL's text holds no NUL, so one can end it.
    fn text(&mut self, tag: u8, text: &str) {
        self.append(&[&[tag], text.as_bytes(), &[0]]);
    }

    #[inline]
    fn put(&mut self, tag: u8, bytes: &[u8]) {
        self.append(&[&[tag], bytes]);
    }

    /// It is always inlined, so that parts of a known length are copied without a call.
    #[inline(always)]
    fn append(&mut self, parts: &[&[u8]]) {
        let added: usize = parts.iter().map(|part| part.len()).sum();
        match &mut self.0 {
            Bytes::Short(next, bytes) if next.get() - 1 + added <= SHORT => {
                for part in parts {
                    bytes[next.get() - 1..][..part.len()].copy_from_slice(part);
                    *next = next.saturating_add(part.len());
                }
            }
            _ => self.lengthen(parts),
        }
    }

    fn lengthen(&mut self, parts: &[&[u8]]) {
        let mut all = SmallVec::<[u8; 128]>::from_slice(self.bytes());
        parts.iter().for_each(|part| all.extend_from_slice(part));
        self.0 = Bytes::Long(all[..].into());
    }
}
