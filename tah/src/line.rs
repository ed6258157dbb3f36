//! Exact values as floats that are safe to add up, and their relaxation error.

use bigdecimal::{BigDecimal, ToPrimitive};

use crate::histogram::{self, Bin};

/// Costs closer than this, relative to their size, are a tie that rounding has blurred.
const TIE: f64 = 1e-12;

/// Whether `a` is less than `b` by more than rounding.
pub(crate) fn clearly_less(a: f64, b: f64) -> bool {
    b - a > TIE * a.abs()
}

/// Sorted values less their median, times a power of ten. That makes ordinary decimals whole
/// numbers, whose sums are exact, and keeps the squares of huge ones finite.
pub(crate) struct Line {
    pub x: Vec<f64>,
    pub weight: Vec<f64>,
    pub median: usize,
    exponent: i64,
}

impl Line {
    /// `bins` must not be empty.
    pub fn new(bins: &[Bin]) -> Line {
        let median =
            histogram::holding(bins.iter().map(|bin| bin.rows), (histogram::rows(bins) - 1) / 2);
        let origin = bins[median].middle();
        let span = &*bins[bins.len() - 1].middle() - &*bins[0].middle();
        let decimals = bins.iter().map(|bin| bin.min.value().fractional_digit_count()).max();
        let exponent = decimals.unwrap_or(0).min(100 - span.order_of_magnitude());
        let scaled = |bin: &Bin| {
            let (digits, scale) = (&*bin.middle() - &*origin).into_bigint_and_scale();
            BigDecimal::new(digits, scale - exponent).to_f64().unwrap_or(0.0)
        };
        let weight = bins.iter().map(|bin| bin.rows as f64).collect();
        Line { x: bins.iter().map(scaled).collect(), weight, median, exponent }
    }

    /// The same for floats, which are scaled by a power of two. It has no relaxation error.
    pub fn of_floats(values: &[f64], rows: &[u64]) -> Line {
        let median = histogram::holding(rows.iter().copied(), (rows.iter().sum::<u64>() - 1) / 2);
        let largest = values[0].abs().max(values[values.len() - 1].abs());
        let scale = (-largest.log2().ceil().clamp(-1000.0, 1000.0)).exp2();
        let x = values.iter().map(|value| value * scale - values[median] * scale).collect();
        Line { x, weight: rows.iter().map(|rows| *rows as f64).collect(), median, exponent: 0 }
    }

    /// `Σᵢ Σⱼ pᵢ pⱼ |xᵢ - xⱼ|` in the column's units, if a float can hold it.
    pub fn relaxation_error(&self) -> Option<f64> {
        let cost = self.costs(0..self.x.len()).last()?;
        let re = cost / self.weight.iter().sum::<f64>() / 10_f64.powf(self.exponent as f64);
        re.is_finite().then_some(re)
    }

    /// Rows times relaxation error of the first one, two, three… of these values, which run up
    /// or down. Only positive terms are added, so an outlier cancels nothing.
    pub fn costs(&self, order: impl Iterator<Item = usize>) -> impl Iterator<Item = f64> {
        let (mut rows, mut reach, mut pairs, mut last) = (0.0, 0.0, 0.0, 0.0);
        order.map(move |i| {
            reach += rows * (self.x[i] - last).abs();
            pairs += self.weight[i] * reach;
            rows += self.weight[i];
            last = self.x[i];
            2.0 * pairs / rows
        })
    }
}
