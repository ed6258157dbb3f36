//! A sum that values join and leave. It is exact, so it depends only on the values that it holds.

use std::collections::BTreeMap;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, Signed, ToPrimitive};

use super::interval::Interval;
use super::{Computed, Value, number};
use crate::row::Type;

#[derive(Clone)]
pub(crate) struct Total {
    pub count: i64,
    /// How many of the values are each of `SPECIALS`.
    specials: [i64; 3],
    finite: Finite,
}

const SPECIALS: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

#[derive(Clone)]
enum Finite {
    Integer(i128),
    /// With how many values have each scale, as the greatest is the sum's.
    Numeric(BigDecimal, BTreeMap<i64, i64>),
    /// In units of the least float, 2⁻¹⁰⁷⁴.
    Float(BigInt),
    /// Months, days and microseconds.
    Interval([i128; 3]),
}

impl Total {
    pub fn new(kind: &Type) -> Total {
        let finite = match kind {
            Type::Numeric => Finite::Numeric(BigDecimal::default(), BTreeMap::new()),
            Type::Float4 | Type::Float8 => Finite::Float(BigInt::default()),
            Type::Interval => Finite::Interval([0; 3]),
            _ => Finite::Integer(0),
        };
        Total { count: 0, specials: [0; 3], finite }
    }

    /// Puts a value in with a `sign` of 1, and takes it out with -1.
    pub fn change(&mut self, value: &Value<'_>, sign: i64) {
        self.count += sign;
        let stand_in = match value {
            Value::Float(float) => *float,
            Value::Interval(interval) => interval.stand_in(),
            _ => 0.0,
        };
        match (&mut self.finite, value) {
            _ if stand_in.is_nan() => self.specials[0] += sign,
            _ if stand_in.is_infinite() => self.specials[1 + usize::from(stand_in < 0.0)] += sign,
            (Finite::Integer(sum), Value::Int(value)) => {
                *sum += i128::from(sign) * i128::from(*value)
            }
            (Finite::Numeric(sum, scales), Value::Numeric(value)) => {
                if sign > 0 {
                    *sum += value;
                } else {
                    *sum -= value;
                }
                let scale = value.fractional_digit_count();
                let count = scales.entry(scale).or_default();
                *count += sign;
                if *count == 0 {
                    scales.remove(&scale);
                    *sum = sum.with_scale(greatest(scales));
                }
            }
            (Finite::Float(sum), Value::Float(value)) => *sum += units(sign as f64 * value),
            (Finite::Interval(sums), Value::Interval(Interval { months, days, micros })) => {
                let parts = [i128::from(*months), i128::from(*days), i128::from(*micros)];
                sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += i128::from(sign) * part);
            }
            _ => {}
        }
    }

    pub fn sum(&self, kind: &Type) -> Computed<'static> {
        let held = SPECIALS.into_iter().zip(self.specials).filter(|(_, count)| *count > 0);
        let special: f64 = held.map(|(special, _)| special).sum();
        Ok(match &self.finite {
            _ if self.count == 0 => Value::Null,
            Finite::Interval(_) if !special.is_finite() => {
                Value::Interval(Interval::infinite(special)?)
            }
            _ if !special.is_finite() => Value::Float(special),
            Finite::Integer(sum) => number::fit(kind, *sum)?,
            Finite::Numeric(sum, scales) => Value::Numeric(sum.with_scale(greatest(scales))),
            Finite::Float(sum) => number::narrow(kind, nearest(sum, kind), true, false)?,
            Finite::Interval([months, days, micros]) => {
                Value::Interval(Interval::new(*months, *days, *micros)?)
            }
        })
    }
}

fn greatest(scales: &BTreeMap<i64, i64>) -> i64 {
    scales.last_key_value().map_or(0, |(scale, _)| *scale)
}

fn units(value: f64) -> BigInt {
    let (exponent, fraction) = ((value.to_bits() >> 52) & 0x7ff, value.to_bits() % (1 << 52));
    let digits = if exponent == 0 { fraction } else { fraction + (1 << 52) };
    let size = BigInt::from(digits) << exponent.saturating_sub(1);
    if value < 0.0 { -size } else { size }
}

/// Rounds once, to the width of `kind`.
fn nearest(units: &BigInt, kind: &Type) -> f64 {
    let dropped = units.bits().saturating_sub(64);
    // The last bit stands for all that are dropped, so that nothing passes for a tie.
    let is_inexact = units.trailing_zeros().is_some_and(|zeros| zeros < dropped);
    let top = (units.magnitude() >> dropped).to_u64().unwrap_or(u64::MAX) | u64::from(is_inexact);
    let top = if *kind == Type::Float4 { f64::from(top as f32) } else { top as f64 };
    // In two halves, as the whole power may be no float.
    let power = dropped as i32 - 1074;
    let size = top * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2);
    if units.is_negative() { -size } else { size }
}
