//! The classes of least squared error, found exactly by dynamic programming.

use super::{Options, ranges};
use crate::{
    Histogram, Result, Tah,
    histogram::{self, Bin},
    line::{Line, clearly_less},
};

/// Splits one numeric or time column into the classes of least squared error, in O(k m log m) for
/// m distinct values. Ties take the lower cut. Each cut is a value of the column, and the outer
/// classes are unbounded.
///
/// Unless [`Options::clamp`] is off, the outer half percent of rows on each side count as the
/// nearest value inside, so that one faulty reading does not get a class to itself.
pub fn optimal(data: &Histogram, options: &Options) -> Result<Tah> {
    let bins = &data.bins;
    let k = options.classes(bins.len(), data.basis)?;
    let (low, high) = if options.clamp { clamp(bins, k) } else { (0, bins.len() - 1) };
    let mut line = Line::new(&bins[low..=high]);
    line.weight[0] += histogram::rows(&bins[..low]) as f64;
    line.weight[high - low] += histogram::rows(&bins[high + 1..]) as f64;
    let cuts: Vec<usize> = least_squares(&line, k).iter().map(|cut| low + cut).collect();

    let mut tah = ranges::tree(data, &cuts, options)?;
    let fills = |bin: &&Bin| u128::from(bin.rows) * 10 > u128::from(data.rows()) * 9;
    if let Some(common) = bins.iter().max_by_key(|bin| bin.rows).filter(fills) {
        let advice = if options.clamp {
            "the clamp may hide the tail; exclude it with `where`, or set `clamp` to false"
        } else {
            "the other classes rest on few rows; consider excluding it with `where`"
        };
        tah.warnings
            .push(format!("the value {} fills over 90% of the rows, so {advice}", common.min));
    }
    Ok(tah)
}

/// The first and last bin that the clamp keeps, with at least `k` from one to the other.
fn clamp(bins: &[Bin], k: usize) -> (usize, usize) {
    let n = histogram::rows(bins);
    let mut tail = if n < 20 { 0 } else { n.div_ceil(200) };
    loop {
        let (low, high) = (histogram::holding(bins, tail), histogram::holding(bins, n - 1 - tail));
        if high - low + 1 >= k {
            return (low, high);
        }
        tail /= 2;
    }
}

/// Where each class but the first starts.
fn least_squares(line: &Line, k: usize) -> Vec<usize> {
    let (sums, m) = (Sums::new(line), line.x.len());
    let mut costs: Vec<f64> = (0..=m).map(|end| sums.error(0, end)).collect();
    let mut starts = Vec::new();
    for class in 1..k {
        let mut layer =
            Layer { sums: &sums, before: &costs, costs: vec![0.0; m + 1], starts: vec![0; m + 1] };
        layer.fill((class + 1, m), (class, m - 1));
        starts.push(layer.starts);
        costs = layer.costs;
    }
    let mut end = m;
    let back = starts.iter().rev().map(|layer| {
        end = layer[end] as usize;
        end
    });
    let mut cuts: Vec<usize> = back.collect();
    cuts.reverse();
    cuts
}

/// For each end, the best start of one more class.
struct Layer<'a> {
    sums: &'a Sums,
    before: &'a [f64],
    costs: Vec<f64>,
    starts: Vec<u32>,
}

impl Layer<'_> {
    /// The best start never falls as the end rises, so the middle end halves the search.
    fn fill(&mut self, (first, last): (usize, usize), (earliest, latest): (usize, usize)) {
        if first > last {
            return;
        }
        let end = first.midpoint(last);
        let (mut best, mut least) = (earliest, f64::INFINITY);
        for start in earliest..=latest.min(end - 1) {
            let cost = self.before[start] + self.sums.error(start, end);
            if clearly_less(cost, least) {
                (best, least) = (start, cost);
            }
        }
        (self.costs[end], self.starts[end]) = (least, best as u32);
        self.fill((first, end - 1), (earliest, best));
        self.fill((end + 1, last), (best, latest));
    }
}

/// Running sums of weight, value and square. They run outwards from the median, so that an
/// outlier at one end is in no sum but its own.
struct Sums(Vec<[f64; 3]>);

impl Sums {
    fn new(line: &Line) -> Sums {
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
    fn error(&self, start: usize, end: usize) -> f64 {
        if end <= start + 1 {
            return 0.0;
        }
        let (from, to) = (&self.0[start], &self.0[end]);
        let (n, s, q) = (to[0] - from[0], to[1] - from[1], to[2] - from[2]);
        ((n * q - s * s) / n).max(0.0)
    }
}
