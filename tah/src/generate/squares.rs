//! Squared errors of runs of values, and the search for the best start of a class.

use std::ops::RangeInclusive;

use crate::line::{Line, clearly_less};

/// The best start of a class, and the cost of all up to its end.
#[derive(Clone, Copy, Default)]
pub(super) struct Choice {
    pub start: usize,
    pub cost: f64,
}

/// For each of `ends`, the cheapest of its `starts`; ties take the first. Neither the starts that are
/// allowed nor the best of them may fall as the end rises, so the middle end halves the search.
pub(super) fn best_starts(
    ends: RangeInclusive<usize>,
    starts: impl Fn(usize) -> RangeInclusive<usize>,
    cost: impl Fn(usize, usize) -> f64,
) -> Vec<Choice> {
    let (first, last) = ends.into_inner();
    let mut choices = vec![Choice::default(); last + 1];
    let mut open = vec![(first..last + 1, 0, usize::MAX)];
    while let Some((ends, earliest, latest)) = open.pop() {
        if ends.is_empty() {
            continue;
        }
        let end = ends.start.midpoint(ends.end - 1);
        let (least, most) = starts(end).into_inner();
        let mut best = Choice { start: least, cost: f64::INFINITY };
        for start in earliest.clamp(least, most)..=latest.clamp(least, most) {
            let cost = cost(start, end);
            if clearly_less(cost, best.cost) {
                best = Choice { start, cost };
            }
        }
        choices[end] = best;
        open.extend([
            (ends.start..end, earliest, best.start),
            (end + 1..ends.end, best.start, latest),
        ]);
    }
    choices
}

/// Running sums of weight, value and square. They run outwards from the median, so that an
/// outlier at one end is in no sum but its own.
pub(super) struct Sums(Vec<[f64; 3]>);

impl Sums {
    pub fn new(line: &Line) -> Sums {
        let step = |[n, s, q]: [f64; 3], i: usize, sign: f64| {
            let (w, x) = (sign * line.weight[i], line.x[i]);
            [n + w, s + w * x, q + w * x * x]
        };
        let mut sums = vec![[0.0; 3]; line.x.len() + 1];
        for i in line.median..line.x.len() {
            sums[i + 1] = step(sums[i], i, 1.0);
        }
        for i in (0..line.median).rev() {
            sums[i] = step(sums[i + 1], i, -1.0);
        }
        Sums(sums)
    }

    /// The squared error of the values in `start..end` about their mean.
    pub fn error(&self, start: usize, end: usize) -> f64 {
        if end <= start + 1 {
            return 0.0;
        }
        let (from, to) = (&self.0[start], &self.0[end]);
        let (n, s, q) = (to[0] - from[0], to[1] - from[1], to[2] - from[2]);
        ((n * q - s * s) / n).max(0.0)
    }
}
