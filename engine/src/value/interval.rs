//! PostgreSQL's `interval`: months, days and microseconds, kept apart.

use std::fmt;

use super::Error;
use super::calendar::{self, DAY};
use crate::time::{self, Duration};

const OUT_OF_RANGE: Error = Error::Borrowed("interval out of range");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    // As PostgreSQL holds them since version 17.
    const INFINITY: Interval = Interval { months: i32::MAX, days: i32::MAX, micros: i64::MAX };
    const NEG_INFINITY: Interval = Interval { months: i32::MIN, days: i32::MIN, micros: i64::MIN };

    /// The infinite interval with the sign of `value`, which has to be infinite too.
    pub fn infinite(value: f64) -> Result<Interval, Error> {
        match value {
            f64::INFINITY => Ok(Interval::INFINITY),
            f64::NEG_INFINITY => Ok(Interval::NEG_INFINITY),
            _ => Err(OUT_OF_RANGE),
        }
    }

    /// Its infinity as a float, or else its sign, which is all that matters beside an infinity.
    pub fn stand_in(self) -> f64 {
        match self {
            Interval::INFINITY => f64::INFINITY,
            Interval::NEG_INFINITY => f64::NEG_INFINITY,
            _ => self.length().signum() as f64,
        }
    }

    pub fn is_infinite(self) -> bool {
        self.stand_in().is_infinite()
    }

    pub fn new(months: i128, days: i128, micros: i128) -> Result<Interval, Error> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Interval { months, days, micros }),
            _ => Err(OUT_OF_RANGE),
        }
    }

    fn parts(self) -> (i128, i128, i128) {
        (self.months.into(), self.days.into(), self.micros.into())
    }

    /// What intervals are compared by: a month counts as 30 days.
    pub fn length(self) -> i128 {
        let (months, days, micros) = self.parts();
        (months * 30 + days) * DAY + micros
    }

    /// `self + sign * other`.
    pub fn add(self, sign: i128, other: Interval) -> Result<Interval, Error> {
        if self.is_infinite() || other.is_infinite() {
            return Interval::infinite(self.stand_in() + sign as f64 * other.stand_in());
        }
        let (a, b) = (self.parts(), other.parts());
        Interval::new(a.0 + sign * b.0, a.1 + sign * b.1, a.2 + sign * b.2)
    }

    pub fn negate(self) -> Result<Interval, Error> {
        Interval::default().add(-1, self)
    }

    /// Multiplies or divides each part. Fractions of months and days spill down, never up.
    pub fn scale(self, by: impl Fn(f64) -> f64) -> Result<Interval, Error> {
        if self.is_infinite() {
            return Interval::infinite(by(self.stand_in()));
        }
        let to_micros = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (by(self.months.into()), by(self.days.into()));
        let spilt_days = to_micros(months.fract() * 30.0);
        let seconds = to_micros((days.fract() + spilt_days - spilt_days.trunc()) * 86_400.0);
        let whole_days = (seconds / 86_400.0).trunc();
        let micros = by(self.micros as f64) + (seconds - whole_days * 86_400.0) * 1e6;
        let fits = |part: f64| (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&part);
        if !(fits(months) && fits(days) && micros.is_finite()) {
            return Err(OUT_OF_RANGE);
        }
        let days = days.trunc() + whole_days + spilt_days.trunc();
        Interval::new(months as i128, days as i128, micros.round_ties_even() as i128)
    }

    /// Reads the output form, and amounts with units such as `3 days` or `1.5h`.
    pub fn parse(text: &str) -> Option<Interval> {
        match text {
            "infinity" => return Some(Interval::INFINITY),
            "-infinity" => return Some(Interval::NEG_INFINITY),
            _ => {}
        }
        let mut total = Interval::default();
        let mut rest = text.trim();
        let mut last_unit = i64::MAX;
        loop {
            let end =
                rest.find(|c: char| c.is_ascii_alphabetic() || c == ' ').unwrap_or(rest.len());
            let (amount, after) = (&rest[..end], rest[end..].trim_start());
            let (word, after) = after
                .split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            let (unit, part) = Interval::part(amount, word)?;
            // PostgreSQL refuses a unit that comes twice; falling order is the simple way to know.
            if unit >= last_unit {
                return None;
            }
            last_unit = if word.is_empty() { 0 } else { unit };
            total = total.add(1, part).ok()?;
            rest = after.trim_start();
            if rest.is_empty() {
                return Some(total);
            }
        }
    }

    /// One amount, with the rough length of its unit.
    fn part(amount: &str, word: &str) -> Option<(i64, Interval)> {
        let whole = || amount.parse::<i32>().ok().map(i128::from);
        let (unit, part) = match word {
            "" => {
                let size = calendar::clock(amount.strip_prefix(['+', '-']).unwrap_or(amount))?;
                (time::HOUR, (0, 0, if amount.starts_with('-') { -size } else { size }))
            }
            "year" | "years" | "y" => (360 * time::DAY, (whole()? * 12, 0, 0)),
            "mon" | "mons" | "month" | "months" => (30 * time::DAY, (whole()?, 0, 0)),
            _ => match Duration::unit(word)? {
                unit if unit >= time::DAY => (unit, (0, whole()? * i128::from(unit) / DAY, 0)),
                unit if amount.contains('.') && unit > time::SECOND => {
                    let size = amount.parse::<f64>().ok().filter(|size| size.abs() < 1e6)?;
                    (unit, (0, 0, (size * unit as f64).round() as i128))
                }
                unit => (unit, (0, 0, whole()? * i128::from(unit))),
            },
        };
        Some((unit, Interval::new(part.0, part.1, part.2).ok()?))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_infinite() {
            return f.write_str(if self.months > 0 { "infinity" } else { "-infinity" });
        }
        let mut parts = Vec::new();
        let mut after_negative = false;
        for (count, unit) in
            [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")]
        {
            if count != 0 {
                let sign = if after_negative && count > 0 { "+" } else { "" };
                parts.push(format!("{sign}{count} {unit}{}", if count == 1 { "" } else { "s" }));
                after_negative = count < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let plus = if after_negative { "+" } else { "" };
            let sign = if self.micros < 0 { "-" } else { plus };
            parts.push(format!("{sign}{}", calendar::print_clock(i128::from(self.micros).abs())));
        }
        f.write_str(&parts.join(" "))
    }
}
