//! Arithmetic on dates, timestamps and intervals.

use bigdecimal::BigDecimal;

use super::calendar::{self, DAY, SECOND, civil, days, days_in, from_local, is_finite, to_local};
use super::interval::Interval;
use super::{Arithmetic, Computed, Error, Value, mismatch, number};
use crate::row::Type;
use crate::zone::Zone;

/// `left op right` for non-null operands, with a result of type `kind`.
pub(crate) fn apply(
    op: Arithmetic,
    kind: &Type,
    left: &Value<'_>,
    right: &Value<'_>,
    zone: Zone,
) -> Computed<'static> {
    let sign = if op == Arithmetic::Subtract { -1 } else { 1 };
    Ok(match (left, right) {
        (Value::Time(a), Value::Time(b)) if !is_finite(*a) || !is_finite(*b) => {
            if *kind == Type::Int4 {
                return Err("cannot subtract infinite dates".into());
            }
            Value::Interval(Interval::infinite(stand_in(*a) - stand_in(*b))?)
        }
        (Value::Time(a), Value::Time(b)) if *kind == Type::Int4 => {
            number::fit(kind, (a - b) / DAY)?
        }
        (Value::Time(a), Value::Time(b)) => {
            // PostgreSQL works the difference out in microseconds, so it has to fit as those.
            Interval::new(0, 0, a - b)?;
            Value::Interval(Interval::new(0, (a - b) / DAY, (a - b) % DAY)?)
        }
        (Value::Time(time), Value::Interval(interval)) if interval.is_infinite() => {
            match stand_in(*time) + sign as f64 * interval.stand_in() {
                f64::INFINITY => Value::Time(i128::MAX),
                f64::NEG_INFINITY => Value::Time(i128::MIN),
                _ => return Err("timestamp out of range".into()),
            }
        }
        (Value::Time(time), _) if !is_finite(*time) => Value::Time(*time),
        (Value::Time(date), Value::Int(count)) => {
            Value::Time(checked(kind, date + sign * i128::from(*count) * DAY)?)
        }
        (Value::Time(time), Value::Interval(interval)) => {
            let zone = if *kind == Type::Timestamptz { zone } else { Zone::UTC };
            Value::Time(shift(*time, Interval::default().add(sign, *interval)?, zone)?)
        }
        (Value::Interval(a), Value::Interval(b)) => Value::Interval(a.add(sign, *b)?),
        (Value::Interval(interval), Value::Float(factor)) => Value::Interval(match op {
            Arithmetic::Multiply if factor.is_infinite() => {
                Interval::infinite(interval.stand_in() * factor)?
            }
            Arithmetic::Multiply => interval.scale(|part| part * factor)?,
            _ if *factor == 0.0 => return Err("division by zero".into()),
            _ => interval.scale(|part| part / factor)?,
        }),
        _ => return mismatch(),
    })
}

/// An infinite time as a float. Beside one, any finite time may count as zero.
fn stand_in(time: i128) -> f64 {
    if is_finite(time) { 0.0 } else { f64::INFINITY.copysign(time as f64) }
}

pub(super) fn checked(kind: &Type, time: i128) -> Result<i128, Error> {
    match kind {
        _ if !is_finite(time) || calendar::fits(kind, time) => Ok(time),
        Type::Date => Err("date out of range".into()),
        _ => Err("timestamp out of range".into()),
    }
}

/// Months and days move the local calendar, and the rest moves the clock.
fn shift(mut time: i128, by: Interval, zone: Zone) -> Result<i128, Error> {
    if by.months != 0 {
        let local = to_local(time, zone);
        let (year, month, day) = civil(local);
        let months = year * 12 + month - 1 + i64::from(by.months);
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        let date = i128::from(days(year, month, day.min(days_in(year, month))));
        time = checked(&Type::Timestamp, from_local(date * DAY + local.rem_euclid(DAY), zone))?;
    }
    if by.days != 0 {
        let local = to_local(time, zone) + i128::from(by.days) * DAY;
        time = checked(&Type::Timestamp, from_local(local, zone))?;
    }
    checked(&Type::Timestamp, time + i128::from(by.micros))
}

/// A field of `extract`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Epoch,
    Year,
    Month,
    Day,
    Hour,
    Minute,
    DayOfWeek,
    IsoDayOfWeek,
}

impl Field {
    /// The field called `name`, if the engine extracts it from values of type `from`.
    pub fn of(name: &str, from: &Type) -> Option<Field> {
        let has_clock = matches!(from, Type::Timestamp | Type::Timestamptz);
        let has_date = has_clock || *from == Type::Date;
        Some(match name {
            "epoch" if has_clock || *from == Type::Interval => Field::Epoch,
            "year" if has_date => Field::Year,
            "month" if has_date => Field::Month,
            "day" if has_date => Field::Day,
            "dow" if has_date => Field::DayOfWeek,
            "isodow" if has_date => Field::IsoDayOfWeek,
            "hour" if has_clock => Field::Hour,
            "minute" if has_clock => Field::Minute,
            _ => return None,
        })
    }
}

/// A field of `date_trunc`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unit {
    /// A part of a day, in microseconds.
    Clock(i128),
    Day,
    Week,
    Months(i64),
}

impl Unit {
    pub fn of(name: &str) -> Option<Unit> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_suffix('s').unwrap_or(&name) {
            "microsecond" => Unit::Clock(1),
            "millisecond" => Unit::Clock(1000),
            "second" => Unit::Clock(SECOND),
            "minute" => Unit::Clock(60 * SECOND),
            "hour" => Unit::Clock(3600 * SECOND),
            "day" => Unit::Day,
            "week" => Unit::Week,
            "month" => Unit::Months(1),
            "quarter" if name == "quarter" => Unit::Months(3),
            "year" => Unit::Months(12),
            _ => return None,
        })
    }
}

/// Within a day a time keeps its offset, and the start of a day has its own.
pub(crate) fn truncate(unit: Unit, value: &Value<'_>, zone: Zone) -> Computed<'static> {
    let Value::Time(time) = *value else { return mismatch() };
    if !is_finite(time) {
        return Ok(Value::Time(time));
    }
    let local = to_local(time, zone);
    let (today, midnight) = (local.div_euclid(DAY), |day: i128| from_local(day * DAY, zone));
    let start = match unit {
        Unit::Clock(length) => time - local.rem_euclid(length),
        Unit::Day => midnight(today),
        Unit::Week => midnight(today - (today + 3).rem_euclid(7)),
        Unit::Months(count) => {
            let (year, month, _) = civil(local);
            midnight(days(year, month - (month - 1) % count, 1).into())
        }
    };
    checked(&Type::Timestamp, start).map(Value::Time)
}

/// `zone` is UTC for the types that have none.
pub(crate) fn extract(field: Field, value: &Value<'_>, zone: Zone) -> Computed<'static> {
    let seconds = |micros: i128| Ok(Value::Numeric(BigDecimal::new(micros.into(), 6)));
    let time = match *value {
        Value::Time(time) => time,
        Value::Interval(span) if span.is_infinite() => return Ok(Value::Float(span.stand_in())),
        // Here a year is 365.25 days, not twelve months of 30.
        Value::Interval(span) => {
            return seconds(span.length() + i128::from(span.months / 12) * DAY * 21 / 4);
        }
        _ => return mismatch(),
    };
    if !is_finite(time) {
        let grows = matches!(field, Field::Epoch | Field::Year);
        return Ok(if grows { Value::Float(stand_in(time)) } else { Value::Null });
    }
    let local = to_local(time, zone);
    let (year, month, day) = civil(local);
    let count: i128 = match field {
        Field::Epoch => return seconds(time),
        Field::Year => (year - i64::from(year <= 0)).into(),
        Field::Month => month.into(),
        Field::Day => day.into(),
        Field::Hour => local.rem_euclid(DAY) / (3600 * SECOND),
        Field::Minute => local.rem_euclid(3600 * SECOND) / (60 * SECOND),
        Field::DayOfWeek => (local.div_euclid(DAY) + 4).rem_euclid(7),
        Field::IsoDayOfWeek => (local.div_euclid(DAY) + 3).rem_euclid(7) + 1,
    };
    Ok(Value::Numeric(count.into()))
}
