//! The classes of least squared error among those whose terms hold a plausible share of the rows.

use std::ops::{Range, RangeInclusive};

use bigdecimal::BigDecimal;

use super::squares::{Choice, Sums, best_starts};
use super::{Method, Options, clamped_rows, ranges};
use crate::histogram::{Bin, holding};
use crate::line::{Line, clearly_less};
use crate::{Bound, BoundKind, Error, Histogram, Node, Result, Tah};

/// Where one of the six cuts lies: at a value, or if it has a class with no rows beside it, some
/// part of the way from that value to a neighbour.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cut {
    pub at: usize,
    pub towards: usize,
    pub part: f64,
}

/// Splits one numeric or time column under the default terms, by least squared error within limits:
///
/// | Term, and likewise for "low" | Holds |
/// |---|---|
/// | "medium" | the median |
/// | "high" | at most 25% of the rows, and at least 10% where the values allow |
/// | "very high" | at most 5%, and no more than "fairly high" |
/// | "extremely high", inside "very high" | all that it can of the outer 0.5% |
///
/// Where the outermost value alone passes a limit, it is that class and those inside it. The terms
/// of a side with no rows begin beyond the values seen.
pub fn centred(data: &Histogram, options: &Options) -> Result<Tah> {
    let bins = &data.bins;
    if options.terms.is_some() {
        let why = "centred makes only the default terms; for terms of your own, use optimal";
        return Err(Error::Invalid(why.into()));
    }
    options.unnamed_classes(2, bins.len(), data.basis)?;
    let rows = Vec::from_iter(bins.iter().map(|bin| bin.rows));
    let cuts = cuts(&rows, options.clamp, |kept| Line::new(&bins[kept]));
    let bounds = cuts.iter().map(|cut| bound(bins, *cut)).collect::<Result<Vec<_>>>()?;
    let finer = |range: &crate::Range| ranges::finer(data.within(range));
    ranges::counted(tree(&bounds, finer), data)
}

/// The default tree with these six cuts. Where an outer one is its neighbour, so are their classes.
/// `finer` gives the unnamed nodes below a class.
pub fn tree(cuts: &[Bound], finer: impl Fn(&crate::Range) -> Vec<Node>) -> Node {
    let node = |term: &str, from: usize, to: usize, children: Vec<Node>| {
        let min = from.checked_sub(1).map(|at| cuts[at].clone());
        let term = Some(term.to_owned()).filter(|term| !term.is_empty());
        Node { term, min, max: cuts.get(to).cloned(), children, ..Node::default() }
    };
    let class = |term, at| {
        let class = node(term, at, at, Vec::new());
        Node { children: finer(&class.range()), ..class }
    };
    let very = |term, from, parts: [Node; 2]| {
        let has_room = |part: &Node| part.min != part.max;
        node(term, from, from + 1, parts.into_iter().filter(has_room).collect())
    };
    let part = |term, at| node(term, at, at, Vec::new());
    let very_low = very("very low", 0, [part("extremely low", 0), part("", 1)]);
    let very_high = very("very high", 5, [part("", 5), part("extremely high", 6)]);
    let children = vec![
        node("low", 0, 2, vec![very_low, class("fairly low", 2)]),
        class("medium", 3),
        node("high", 4, 6, vec![class("fairly high", 4), very_high]),
    ];
    Node { children, method: Some(Method::Centred), ..Node::default() }
}

fn bound(bins: &[Bin], Cut { at, towards, part }: Cut) -> Result<Bound> {
    if part == 0.0 {
        return Ok(bins[at].min.clone());
    }
    let edge = |of: usize, other: usize| {
        if (of < other) == (part > 0.0) { bins[of].max() } else { &bins[of].min }
    };
    let (from, to) = (edge(at, towards), edge(towards, at));
    let (mut step, day) = (to.value() - from.value(), BigDecimal::from(86_400));
    if from.kind() == BoundKind::TimeOfDay && part < 0.0 {
        // Three steps have to fit into what is left of the day.
        step = step.clamp((from.value() - &day).half().half(), from.value().half().half());
    }
    let value = from.value() + step * BigDecimal::try_from(part).unwrap_or_default();
    let kind = if from.kind() == BoundKind::Date { BoundKind::Timestamp } else { from.kind() };
    Bound::at(kind, value).filter(|cut| cut != from).ok_or_else(|| {
        Error::Invalid(format!("no class fits beyond {from}; use the method optimal"))
    })
}

/// The cuts, lowest first, of two or more values with so many `rows` each.
pub(super) fn cuts(
    rows: &[u64],
    clamps: bool,
    line_of: impl FnOnce(Range<usize>) -> Line,
) -> [Cut; 6] {
    let (m, n) = (rows.len(), rows.iter().sum::<u64>());
    let (tail, at) =
        (if clamps { clamped_rows(n) } else { 0 }, |rank| holding(rows.iter().copied(), rank));
    let (kept, median) = (at(tail)..at(n - 1 - tail) + 1, at((n - 1) / 2));
    let mut line = line_of(kept.clone());
    line.x = (0..m).map(|i| line.x[i.clamp(kept.start, kept.end - 1) - kept.start]).collect();
    (line.weight, line.median) = (rows.iter().map(|rows| *rows as f64).collect(), median);

    let sums = Sums::new(&line);
    let low = Side::new(rows[..median].iter(), n, |from, to| sums.error(from, to));
    let high =
        Side::new(rows[median + 1..].iter().rev(), n, |from, to| sums.error(m - to, m - from));
    let ends = m - high.sizes.end()..=m - high.sizes.start();
    let medium = |start: usize, end| low.splits[start].cost + sums.error(start, end);
    let choices = best_starts(ends.clone(), |_| low.sizes.clone(), medium);
    let cost = |end: usize| choices[end].cost + high.splits[m - end].cost;
    let better = |best, end| if clearly_less(cost(end), cost(best)) { end } else { best };
    let end = ends.clone().fold(*ends.start(), better);

    let cut = |at, towards, part| Cut { at, towards, part };
    let (at, before) = (|at| cut(at, at, 0.0), |at| cut(at, at - 1, 0.5));
    let [a, b, c] = match low.classes(choices[end].start) {
        [.., 0] => [cut(0, 1, -2.0), cut(0, 1, -1.0), at(0)],
        [extremely, very, all] if very < all => [at(extremely), at(very), at(all)],
        [extremely, _, all] if extremely < all => [at(extremely), before(all), at(all)],
        [.., all] => [before(all), before(all), at(all)],
    };
    let [d, e, f] = match high.classes(m - end) {
        [.., 0] => [-1.0, -2.0, -3.0].map(|part| cut(m - 1, m - 2, part)),
        [extremely, very, all] if very < all => [at(m - all), at(m - very), at(m - extremely)],
        [extremely, very, all] => [before(m - all), at(m - very), at(m - extremely)],
    };
    [a, b, c, d, e, f]
}

/// The values on one side of the median, counted from the outside in.
struct Side {
    /// How many of them "high" may hold.
    sizes: RangeInclusive<usize>,
    /// For each such size, that of "very high", and the error of both classes.
    splits: Vec<Choice>,
    /// How many "extremely high" may hold.
    most_extreme: usize,
}

impl Side {
    fn new<'r>(
        rows: impl Iterator<Item = &'r u64>,
        all: u64,
        error: impl Fn(usize, usize) -> f64,
    ) -> Side {
        let held = rows.scan(0, |sum, rows| {
            *sum += u128::from(*rows);
            Some(*sum)
        });
        let (held, all) = (Vec::from_iter(held), u128::from(all));
        if held.is_empty() {
            return Side { sizes: 0..=0, splits: vec![Choice::default()], most_extreme: 0 };
        }
        // The outermost value is allowed whatever it holds.
        let most_within = |limit: u128| held.partition_point(|rows| *rows <= limit).max(1);
        let reaching = |least: u128| held.partition_point(|rows| *rows < least) + 1;
        let most = most_within(all / 4);
        let mut least = reaching(all.div_ceil(10)).min(most);
        if reaching(2 * held[0]) <= most {
            least = least.max(reaching(2 * held[0]));
        }
        let very = |size: usize| 1..=most_within((all / 20).min(held[size - 1] / 2));
        let cost = |very: usize, size| error(0, very) + error(very, size);
        let mut splits = best_starts(least..=most, very, cost);
        // Where the clamp has made all of them alike, "very high" holds all that it may.
        for (size, split) in splits.iter_mut().enumerate().skip(least) {
            let widest = *very(size).end();
            split.start = if cost(widest, size) == 0.0 { widest } else { split.start };
        }
        Side { sizes: least..=most, splits, most_extreme: most_within(all / 200) }
    }

    /// How many values are "extremely high", "very high" and "high".
    fn classes(&self, size: usize) -> [usize; 3] {
        let very = self.splits[size].start;
        [very.min(self.most_extreme), very, size]
    }
}
