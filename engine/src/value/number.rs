//! Arithmetic on integers, floats and `numeric`, with PostgreSQL's errors and scales.

use std::cmp::Ordering;
use std::str::FromStr;

use bigdecimal::num_bigint::Sign;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::{Arithmetic, Computed, Error, Value, mismatch};
use crate::row::Type;

const DIVISION_BY_ZERO: Error = Error::Borrowed("division by zero");
const NUMERIC_DIGITS: i64 = 131_072;
const NUMERIC_SCALE: i64 = 16_383;

/// An integer, if `kind` is wide enough for it.
pub(crate) fn fit(kind: &Type, value: i128) -> Computed<'static> {
    let (bits, error) = match kind {
        Type::Int2 => (15, "smallint out of range"),
        Type::Int4 => (31, "integer out of range"),
        _ => (63, "bigint out of range"),
    };
    match (-(1 << bits)..1 << bits).contains(&value) {
        true => Ok(Value::Int(value as i64)),
        false => Err(error.into()),
    }
}

fn special(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::NAN),
        "Infinity" | "infinity" => Some(f64::INFINITY),
        "-Infinity" | "-infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

pub(super) fn parse_numeric(text: &str) -> Option<Value<'static>> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return special(text).map(Value::Float);
    }
    let value = short_decimal(text).or_else(|| BigDecimal::from_str(text).ok())?;
    match value.fractional_digit_count() {
        0..=NUMERIC_SCALE => Some(Value::Numeric(value)),
        -1000..0 => Some(Value::Numeric(value.with_scale(0))),
        _ => None,
    }
}

/// The usual `numeric`, whose digits fit a machine word, without the allocations of the general case.
fn short_decimal(text: &str) -> Option<BigDecimal> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.bytes().chain(fraction.bytes()).try_fold(0_i64, |all, byte| {
        all.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
    })?;
    let digits = if unsigned.len() < text.len() { -digits } else { digits };
    (!whole.is_empty()).then(|| BigDecimal::new(digits.into(), fraction.len() as i64))
}

/// `None` for a number too large or too small for `kind`, too.
pub(super) fn parse_float(kind: &Type, text: &str) -> Option<f64> {
    let value = match kind {
        Type::Float4 => text.parse::<f32>().ok()?.into(),
        _ => text.parse::<f64>().ok()?,
    };
    let has_digits =
        || text.split(['e', 'E']).next().is_some_and(|m| m.contains(|c| ('1'..='9').contains(&c)));
    match value {
        _ if !value.is_finite() => special(text),
        0.0 if has_digits() => None,
        _ => Some(value),
    }
}

pub(super) fn print_float(kind: &Type, value: f64) -> String {
    if !value.is_finite() {
        let infinity = if value > 0.0 { "Infinity" } else { "-Infinity" };
        return if value.is_nan() { "NaN" } else { infinity }.into();
    }
    if value == 0.0 {
        return value.to_string();
    }
    let scientific = shortest(kind, value);
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    let (exponent, most) =
        (exponent.parse().unwrap_or(0), if *kind == Type::Float4 { 6 } else { 15 });
    match BigDecimal::from_str(&scientific) {
        Ok(exact) if (-4..most).contains(&exponent) => exact.to_plain_string(),
        _ => format!("{digits}e{exponent:+03}"),
    }
}

/// The fewest digits that read back as `value`. Unlike Rust, PostgreSQL rounds a tie to even, and
/// never takes a number that lies just halfway to the next float.
fn shortest(kind: &Type, value: f64) -> String {
    let narrow = value as f32;
    let (printed, neighbours) = match kind {
        Type::Float4 => {
            (format!("{narrow:e}"), [narrow.next_down(), narrow.next_up()].map(f64::from))
        }
        _ => (format!("{value:e}"), [value.next_down(), value.next_up()]),
    };
    let is_halfway = |text: &str, other: f64| {
        let sum = BigDecimal::try_from(value).ok()? + BigDecimal::try_from(other).ok()?;
        Some(BigDecimal::from_str(text).ok()?.double() == sum)
    };
    // Among smaller floats, a halfway point has more digits than either neighbour needs.
    let is_clear = |text: &String| {
        parse_float(kind, text) == Some(value)
            && (value.abs() < 1e7
                || neighbours.iter().all(|other| is_halfway(text, *other) != Some(true)))
    };
    let digits =
        printed.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
    let rounded = |digits: usize| format!("{value:.*e}", digits - 1);
    let mut candidates =
        [rounded(digits), printed.clone()].into_iter().chain((digits + 1..=17).map(rounded));
    candidates.find(is_clear).unwrap_or(printed)
}

/// `left op right` for two non-null numbers, with a result of type `kind`.
pub(crate) fn apply(
    op: Arithmetic,
    kind: &Type,
    left: Value<'_>,
    right: Value<'_>,
) -> Computed<'static> {
    match (left, right) {
        (Value::Int(a), Value::Int(b)) => integers(op, kind, a.into(), b.into()),
        (Value::Numeric(a), Value::Numeric(b)) => numerics(op, &a, &b),
        (a, b) if *kind == Type::Numeric => special_numerics(op, a, &b),
        (Value::Float(a), Value::Float(b)) => floats(op, kind, a, b),
        _ => mismatch(),
    }
}

fn integers(op: Arithmetic, kind: &Type, a: i128, b: i128) -> Computed<'static> {
    let value = match op {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        Arithmetic::Divide => a.checked_div(b).ok_or(DIVISION_BY_ZERO)?,
        Arithmetic::Modulo => a.checked_rem(b).ok_or(DIVISION_BY_ZERO)?,
    };
    fit(kind, value)
}

fn raw(op: Arithmetic, a: f64, b: f64) -> Result<f64, Error> {
    Ok(match op {
        Arithmetic::Add => a + b,
        Arithmetic::Subtract => a - b,
        Arithmetic::Multiply => a * b,
        _ if b == 0.0 && !a.is_nan() => return Err(DIVISION_BY_ZERO),
        Arithmetic::Divide => a / b,
        Arithmetic::Modulo => a % b,
    })
}

fn floats(op: Arithmetic, kind: &Type, a: f64, b: f64) -> Computed<'static> {
    let vanishes = matches!(op, Arithmetic::Multiply | Arithmetic::Divide);
    let finite = a.is_finite() && b.is_finite();
    narrow(kind, raw(op, a, b)?, finite, vanishes && finite && a != 0.0 && b != 0.0)
}

/// Rounds to the width of `kind`, and fails if that loses a result known to be finite or non-zero.
pub(super) fn narrow(kind: &Type, value: f64, finite: bool, non_zero: bool) -> Computed<'static> {
    let value = if *kind == Type::Float4 { (value as f32).into() } else { value };
    if finite && value.is_infinite() {
        Err("value out of range: overflow".into())
    } else if non_zero && value == 0.0 {
        Err("value out of range: underflow".into())
    } else {
        Ok(Value::Float(value))
    }
}

/// Beside NaN or an infinity, only a finite number's sign matters.
fn special_numerics(op: Arithmetic, left: Value<'_>, right: &Value<'_>) -> Computed<'static> {
    let stand_in = |value: &Value<'_>| match value {
        Value::Float(special) => Ok(*special),
        Value::Numeric(finite) => Ok(match finite.sign() {
            Sign::Minus => -1.0,
            Sign::NoSign => 0.0,
            Sign::Plus => 1.0,
        }),
        _ => mismatch(),
    };
    Ok(match raw(op, stand_in(&left)?, stand_in(right)?)? {
        special if !special.is_finite() => Value::Float(special),
        _ if op == Arithmetic::Modulo => left.into_owned(),
        _ => Value::Numeric(BigDecimal::zero()),
    })
}

fn numerics(op: Arithmetic, a: &BigDecimal, b: &BigDecimal) -> Computed<'static> {
    let (scale_a, scale_b) = (a.fractional_digit_count(), b.fractional_digit_count());
    let common = scale_a.max(scale_b);
    let digits = |value: &BigDecimal, scale| value.with_scale(scale).into_bigint_and_scale().0;
    let value = match op {
        Arithmetic::Add => BigDecimal::new(digits(a, common) + digits(b, common), common),
        Arithmetic::Subtract => BigDecimal::new(digits(a, common) - digits(b, common), common),
        Arithmetic::Multiply => {
            let product =
                BigDecimal::new(digits(a, scale_a) * digits(b, scale_b), scale_a + scale_b);
            product.with_scale_round((scale_a + scale_b).min(NUMERIC_SCALE), RoundingMode::HalfUp)
        }
        _ if b.is_zero() => return Err(DIVISION_BY_ZERO),
        Arithmetic::Modulo => BigDecimal::new(digits(a, common) % digits(b, common), common),
        Arithmetic::Divide => {
            // One digit more than is kept is enough to round half away from zero.
            let scale = quotient_scale(a, b).max(common).clamp(0, 1000);
            let short = || {
                let quotient = short_digits(a, scale_b + scale + 1)? / short_digits(b, scale_b)?;
                Some(BigDecimal::new(
                    (quotient.checked_add(5 * quotient.signum())? / 10).into(),
                    scale,
                ))
            };
            short().unwrap_or_else(|| {
                let quotient = digits(a, common + scale + 1) / digits(b, common);
                BigDecimal::new(quotient, scale + 1).with_scale_round(scale, RoundingMode::HalfUp)
            })
        }
    };
    let huge = value.as_bigint_and_scale().0.bits() > 3 * NUMERIC_DIGITS as u64;
    if huge && value.order_of_magnitude() >= NUMERIC_DIGITS {
        return Err("value overflows numeric format".into());
    }
    Ok(Value::Numeric(value))
}

/// The digits of a `numeric` down to a scale, if they fit a machine's integer. Most do, and then
/// need no allocation.
fn short_digits(value: &BigDecimal, scale: i64) -> Option<i128> {
    let (digits, own) = value.as_bigint_and_scale();
    let (digits, unit) =
        (digits.to_i128()?, 10_i128.checked_pow(scale.abs_diff(own).try_into().ok()?)?);
    if scale < own { Some(digits / unit) } else { digits.checked_mul(unit) }
}

pub(super) fn compare(a: &BigDecimal, b: &BigDecimal) -> Ordering {
    let scale = a.fractional_digit_count().max(b.fractional_digit_count());
    short_digits(a, scale).zip(short_digits(b, scale)).map_or_else(|| a.cmp(b), |(a, b)| a.cmp(&b))
}

/// PostgreSQL gives a quotient sixteen significant digits, estimated from digits in base 10,000.
fn quotient_scale(a: &BigDecimal, b: &BigDecimal) -> i64 {
    let leading = |value: &BigDecimal| {
        let scale = value.fractional_digit_count();
        let magnitude = match short_digits(value, scale) {
            Some(0) => return (0, 0),
            Some(digits) => i64::from(digits.unsigned_abs().ilog10()) - scale,
            None => value.order_of_magnitude(),
        };
        let weight = magnitude.div_euclid(4);
        let first = short_digits(value, -4 * weight)
            .or_else(|| short_digits(&value.with_scale(-4 * weight), -4 * weight));
        (weight, first.unwrap_or_default().abs())
    };
    let ((weight_a, first_a), (weight_b, first_b)) = (leading(a), leading(b));
    16 - 4 * (weight_a - weight_b - i64::from(first_a <= first_b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unary {
    Negate,
    Abs,
    Round,
    Floor,
    Ceil,
}

pub(crate) fn unary(op: Unary, kind: &Type, value: Value<'_>) -> Computed<'static> {
    Ok(match (value, op) {
        (Value::Int(value), Unary::Negate) => fit(kind, -i128::from(value))?,
        (Value::Int(value), Unary::Abs) => fit(kind, i128::from(value).abs())?,
        (Value::Float(value), Unary::Negate) => Value::Float(-value),
        (Value::Float(value), Unary::Abs) => Value::Float(value.abs()),
        (Value::Float(value), Unary::Round) => Value::Float(value.round_ties_even()),
        (Value::Float(value), Unary::Floor) => Value::Float(value.floor()),
        (Value::Float(value), Unary::Ceil) => Value::Float(value.ceil()),
        (Value::Numeric(value), _) => Value::Numeric(match op {
            Unary::Negate => -value,
            Unary::Abs => value.abs(),
            Unary::Round => value.with_scale_round(0, RoundingMode::HalfUp),
            Unary::Floor => value.with_scale_round(0, RoundingMode::Floor),
            Unary::Ceil => value.with_scale_round(0, RoundingMode::Ceiling),
        }),
        (Value::Interval(value), Unary::Negate) => Value::Interval(value.negate()?),
        _ => return mismatch(),
    })
}

/// `round(numeric, places)`.
pub(crate) fn round(value: Value<'_>, places: u8) -> Value<'_> {
    match value {
        Value::Numeric(value) => {
            Value::Numeric(value.with_scale_round(places.into(), RoundingMode::HalfUp))
        }
        special => special,
    }
}
