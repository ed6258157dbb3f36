//! A tree for each group of a column's rows, from one pass over them in bounded memory.

use std::collections::HashMap;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::{Method, Options, centred, optimal};
use crate::line::Line;
use crate::{Bound, Error, Group, Groups, Histogram, Result};

/// A group's values are sampled beyond this many, or beyond fewer once all groups hold too many.
const MOST_OF_ONE: usize = 100_000;
const MOST_OF_ALL: usize = 25_000_000;
/// Keys with too few rows for a tree count too.
const MOST_KEYS: usize = 10 * Groups::MOST;

/// Takes a column's numbers with the keys of their groups, in any order.
pub struct Grouper {
    groups: HashMap<Box<str>, Sample>,
    all: Sample,
    left_out: u64,
    /// How many values the groups hold, and how many each may.
    held: usize,
    room: usize,
    min_rows: u64,
    /// The groups that have reached that.
    large: usize,
    random: Xoshiro256PlusPlus,
}

/// An even sample of the values so far.
#[derive(Default)]
struct Sample {
    values: Vec<f64>,
    rows: u64,
}

impl Sample {
    /// Gives whether it has grown.
    fn add(&mut self, value: f64, room: usize, random: &mut impl Rng) -> bool {
        self.rows += 1;
        let grows = self.values.len() < room;
        if grows {
            self.values.push(value);
        } else if let Some(place) = self.values.get_mut(random.gen_range(0..self.rows) as usize) {
            *place = value;
        }
        grows
    }

    /// Each value with its rows, in order.
    fn counts(&mut self) -> (Vec<f64>, Vec<u64>) {
        self.values.sort_unstable_by(f64::total_cmp);
        self.values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u64)).unzip()
    }
}

impl Grouper {
    /// The fewest rows that get a group a tree, unless the maker says otherwise.
    pub const MIN_ROWS: usize = 50;

    /// A group with fewer than `min_rows` gets no tree.
    pub fn new(min_rows: usize) -> Grouper {
        let (groups, all, left_out, held, large) = Default::default();
        let (min_rows, random) = (min_rows.max(1) as u64, Xoshiro256PlusPlus::seed_from_u64(0));
        Grouper { groups, all, left_out, held, room: MOST_OF_ONE, min_rows, large, random }
    }

    /// Takes one row. NULL, NaN and the infinities are left out.
    pub fn add(&mut self, key: &str, value: Option<f64>) -> Result<()> {
        let Some(value) = value.filter(|value| value.is_finite()) else {
            self.left_out += 1;
            return Ok(());
        };
        self.all.add(value, Histogram::COMFORTABLE, &mut self.random);
        let sample = match self.groups.get_mut(key) {
            Some(sample) => sample,
            None => self.groups.entry(key.into()).or_default(),
        };
        self.held += usize::from(sample.add(value, self.room, &mut self.random));
        self.large += usize::from(sample.rows == self.min_rows);
        while self.held > MOST_OF_ALL {
            self.thin_out();
        }
        let too_many = |what: String| {
            Err(Error::Invalid(format!("there are over {what}; group by something coarser")))
        };
        match (self.large > Groups::MOST, self.groups.len() > MOST_KEYS) {
            (true, _) => {
                too_many(format!("{} groups of {} rows or more", Groups::MOST, self.min_rows))
            }
            (_, true) => too_many(format!("{MOST_KEYS} groups")),
            _ => Ok(()),
        }
    }

    fn thin_out(&mut self) {
        self.room /= 2;
        for Sample { values, rows } in self.groups.values_mut() {
            // Each by its own seed, as a map has no fixed order.
            let mut random = Xoshiro256PlusPlus::seed_from_u64(*rows);
            while values.len() > self.room {
                values.swap_remove(random.gen_range(0..values.len()));
                self.held -= 1;
            }
            values.shrink_to_fit();
        }
    }

    /// The values of all rows, or of a sample of them.
    pub fn histogram(&mut self) -> Result<Histogram> {
        let ((values, rows), whole) = (self.all.counts(), self.all.rows);
        let bounds = values.into_iter().map(Bound::try_from).collect::<Result<Vec<_>>>()?;
        let data = Histogram::new(bounds.into_iter().zip(rows))?.leaving_out(self.left_out);
        Ok(if data.rows() < whole { data.sampled_from(whole) } else { data })
    }

    /// Cuts each group that is large enough, by [`Method::Centred`] or else as by [`Method::Optimal`].
    /// Under the second, one with fewer values than terms gets no tree.
    pub fn finish(self, method: Method, options: &Options) -> Vec<Group> {
        let large = self.groups.into_iter().filter(|(_, sample)| sample.rows >= self.min_rows);
        let groups = large.filter_map(|(key, mut sample)| {
            let (x, rows) = sample.counts();
            let line =
                |kept: std::ops::Range<usize>| Line::of_floats(&x[kept.clone()], &rows[kept]);
            let cuts = match (method, &x[..]) {
                // With no neighbour to take a step from, it is a tenth of the value.
                (Method::Centred, &[only]) => {
                    let step = if only == 0.0 { 1.0 } else { only.abs() / 10.0 };
                    [-2.0, -1.0, 0.0, 1.0, 2.0, 3.0].map(|steps| only + steps * step).to_vec()
                }
                (Method::Centred, _) => {
                    let cuts = centred::cuts(&rows, options.clamp, line);
                    cuts.map(|cut| x[cut.at] + cut.part * (x[cut.towards] - x[cut.at])).to_vec()
                }
                _ => {
                    let k = options.classes(x.len(), Default::default()).ok()?;
                    optimal::starts(&rows, k, options.clamp, line).iter().map(|at| x[*at]).collect()
                }
            };
            let mut counts = vec![0; cuts.len() + 1];
            for (value, rows) in x.iter().zip(&rows) {
                counts[cuts.partition_point(|cut| cut <= value)] += rows;
            }
            let group =
                Group { key: key.into(), cuts, rows: counts, observed: [x[0], x[x.len() - 1]] };
            group.cuts.iter().all(|cut| cut.is_finite()).then_some(group)
        });
        let mut groups = Vec::from_iter(groups);
        groups.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        groups
    }
}
