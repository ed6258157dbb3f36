//! A number or a time, kept with every digit.

use std::{cmp::Ordering, fmt, str::FromStr};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Timelike, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Number, Value};

use crate::{Error, Result};

/// PostgreSQL's `numeric` has no wider exponent, and a wider one makes subtraction run away.
const MAX_EXPONENT: u64 = 131_072;

/// A finite number, a date, a timestamp or a time of day. It compares by value, and a number
/// prints as it was written. In JSON a number is a number and a time is a string.
#[derive(Clone)]
pub struct Bound {
    kind: BoundKind,
    value: BigDecimal,
    text: Box<str>,
}

/// What a [`Bound`] is, which decides how it is written as a literal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundKind {
    /// `20.71404`
    Number,
    /// `2013-02-08`
    Date,
    /// `2013-02-08T21:00:00`, with no zone. It compares with an instant as if in UTC.
    Timestamp,
    /// `2013-02-08T21:00:00Z`
    Instant,
    /// `21:00:00`
    TimeOfDay,
}

impl Bound {
    /// What kind of value this is.
    pub fn kind(&self) -> BoundKind {
        self.kind
    }

    /// The value as text: a valid JSON and SQL number, or a time in ISO 8601.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The number itself; for a time, seconds since 1970 or since midnight.
    pub fn value(&self) -> &BigDecimal {
        &self.value
    }

    /// The nearest float to [`Bound::value`].
    pub fn to_f64(&self) -> f64 {
        self.value.to_f64().unwrap_or(f64::NAN)
    }

    /// Reads a column's text, where NaN and the infinities give `None`.
    pub fn finite(text: &str) -> Result<Option<Bound>> {
        let word = text.trim().trim_start_matches(['+', '-']);
        if ["nan", "infinity", "inf"].iter().any(|w| word.eq_ignore_ascii_case(w)) {
            return Ok(None);
        }
        text.parse().map(Some)
    }

    /// Whether comparing the two means anything.
    pub(crate) fn is_like(&self, other: &Bound) -> bool {
        self.family() == other.family()
    }

    pub(crate) fn expect_like(&self, ours: &Bound) -> Result<()> {
        if self.is_like(ours) {
            return Ok(());
        }
        let (given, wanted) = (self.family(), ours.family());
        Err(Error::Invalid(format!("this hierarchy takes {wanted}, not {given}")))
    }

    pub(crate) fn family(&self) -> &'static str {
        match self.kind {
            BoundKind::Number => "a number",
            BoundKind::TimeOfDay => "a time of day",
            _ => "a date or timestamp",
        }
    }

    /// The bound of a kind at a value, if the calendar reaches that far.
    pub fn at(kind: BoundKind, value: BigDecimal) -> Option<Bound> {
        if kind == BoundKind::Number {
            let text = value.normalized().to_plain_string().into();
            return Some(Bound { kind, value, text });
        }
        let whole = value.with_scale_round(0, RoundingMode::Floor);
        let nanos = ((&value - &whole) * BigDecimal::from(1_000_000_000)).to_u32()?;
        Some(Bound::time(kind, DateTime::from_timestamp(whole.to_i64()?, nanos)?))
    }

    fn time(kind: BoundKind, time: DateTime<Utc>) -> Bound {
        let text = match kind {
            BoundKind::Date => time.date_naive().to_string(),
            BoundKind::Timestamp => format!("{:?}", time.naive_utc()),
            BoundKind::TimeOfDay if time.timestamp() == 86_400 => "24:00:00".into(),
            BoundKind::TimeOfDay => time.time().to_string(),
            _ => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
        };
        let fraction = BigDecimal::new(time.nanosecond().into(), 9).normalized();
        Bound { kind, value: BigDecimal::from(time.timestamp()) + fraction, text: text.into() }
    }
}

impl FromStr for Bound {
    type Err = Error;

    /// Reads a number, RFC 3339, or a time as PostgreSQL prints it in the ISO style.
    fn from_str(text: &str) -> Result<Bound> {
        let text = text.trim();
        number(text).or_else(|| time(text)).ok_or_else(|| {
            let shown: String = text.chars().take(60).collect();
            Error::Invalid(format!(
                "'{shown}' is not a finite number, a date or a time; \
                 write it like 12.5, 2013-02-08 or 2013-02-08T21:00:00Z"
            ))
        })
    }
}

fn number(text: &str) -> Option<Bound> {
    // The float grammar is the strict one: BigDecimal alone would also take `1_0` and `1.-5`.
    text.parse::<f64>().ok()?;
    let value = BigDecimal::from_str(text).ok()?;
    if value.fractional_digit_count().unsigned_abs() > MAX_EXPONENT {
        return None;
    }
    let is_json = Number::from_str(text).is_ok();
    let text = if is_json { text.into() } else { value.to_plain_string().into() };
    Some(Bound { kind: BoundKind::Number, value, text })
}

fn time(text: &str) -> Option<Bound> {
    let text = text.replacen(' ', "T", 1);
    let of_day = |t| NaiveDateTime::new(DateTime::UNIX_EPOCH.date_naive(), t).and_utc();
    let (kind, time) = if let Ok(t) = DateTime::parse_from_rfc3339(&text)
        .or_else(|_| DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z"))
        .or_else(|_| DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M%#z"))
    {
        (BoundKind::Instant, t.to_utc())
    } else if let Ok(t) = NaiveDateTime::from_str(&text)
        .or_else(|_| NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M"))
    {
        (BoundKind::Timestamp, t.and_utc())
    } else if let Ok(day) = NaiveDate::from_str(&text) {
        (BoundKind::Date, day.and_time(NaiveTime::MIN).and_utc())
    } else if text == "24:00:00" {
        (BoundKind::TimeOfDay, DateTime::from_timestamp(86_400, 0)?)
    } else {
        (BoundKind::TimeOfDay, of_day(NaiveTime::from_str(&text).ok()?))
    };
    Some(Bound::time(kind, time))
}

impl From<i64> for Bound {
    fn from(n: i64) -> Bound {
        Bound { kind: BoundKind::Number, value: n.into(), text: n.to_string().into() }
    }
}

impl TryFrom<f64> for Bound {
    type Error = Error;

    fn try_from(x: f64) -> Result<Bound> {
        x.to_string().parse()
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Ord for Bound {
    fn cmp(&self, other: &Bound) -> Ordering {
        self.value.cmp(&other.value).then_with(|| self.family().cmp(other.family()))
    }
}

impl PartialOrd for Bound {
    fn partial_cmp(&self, other: &Bound) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Bound {
    fn eq(&self, other: &Bound) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Bound {}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.kind {
            BoundKind::Number => {
                Number::from_str(&self.text).map_err(ser::Error::custom)?.serialize(serializer)
            }
            _ => serializer.serialize_str(&self.text),
        }
    }
}

impl<'de> Deserialize<'de> for Bound {
    /// A number may come in quotes, from a client whose own numbers would lose digits.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Bound, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Number(number) => number.as_str().parse().map_err(de::Error::custom),
            Value::String(text) => text.parse().map_err(de::Error::custom),
            _ => Err(de::Error::custom("a bound is a number, a date or time in quotes, or null")),
        }
    }
}
