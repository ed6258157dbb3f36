//! What `UNUSUAL` saw and expected of each key over time, thinned out to fit a chart.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use watchword_engine::detect::Sample;
use watchword_engine::{Time, rfc3339};

const MOST_POINTS: usize = 1000;
/// The first so many series are kept, and as many more from their first unusual value on.
const SERIES: usize = 200;

/// One key's values, and what was expected of them.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = BacktestBand)]
pub struct Band {
    /// What `UNUSUAL` is said of.
    pub of: String,
    /// As in a firing.
    pub key: Vec<Value>,
    /// Up to 1,000. Of more, each is the least usual among some neighbours.
    pub points: Vec<Point>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = BacktestPoint)]
pub struct Point {
    #[schema(format = DateTime)]
    at: String,
    value: f64,
    /// The least usual value. Null while the key is being learned, or that side cannot be judged.
    min: Option<f64>,
    /// The greatest usual value, likewise.
    max: Option<f64>,
}

#[derive(Default)]
pub(super) struct Bands {
    places: HashMap<(String, String), usize>,
    all: Vec<Series>,
}

struct Series {
    of: String,
    key: Vec<Value>,
    kept: Vec<Kept>,
    count: usize,
    /// How many values each point stands for.
    stride: usize,
}

#[derive(Clone, Copy)]
struct Kept {
    at: Time,
    value: f64,
    ends: [f64; 2],
}

impl Kept {
    /// How far outside its band it lies, which is negative within it.
    fn excess(&self) -> f64 {
        (self.ends[0] - self.value).max(self.value - self.ends[1])
    }

    fn or_if_less_usual(self, other: Kept) -> Kept {
        if other.excess() > self.excess() { other } else { self }
    }
}

impl Bands {
    pub fn add(&mut self, Sample { of, key, at, value, expected }: Sample) {
        let ends = expected.map_or([f64::NEG_INFINITY, f64::INFINITY], |it| [it.min, it.max]);
        let (point, id) = (Kept { at, value, ends }, (of, Value::from(key.as_slice()).to_string()));
        let room = if point.excess() > 0.0 { 2 * SERIES } else { SERIES };
        if !self.places.contains_key(&id) && self.all.len() < room {
            self.places.insert(id.clone(), self.all.len());
            self.all.push(Series { of: id.0.clone(), key, kept: Vec::new(), count: 0, stride: 1 });
        }
        self.places.get(&id).into_iter().for_each(|place| self.all[*place].add(point));
    }

    pub fn take(&mut self) -> impl Iterator<Item = Band> + use<> {
        std::mem::take(self).all.into_iter().map(|Series { of, key, kept, .. }| {
            let point = |Kept { at, value, ends }| {
                let [min, max] = ends.map(|end: f64| Some(end).filter(|end| end.is_finite()));
                Point { at: rfc3339(at), value, min, max }
            };
            Band { of, key, points: kept.into_iter().map(point).collect() }
        })
    }
}

impl Series {
    fn add(&mut self, point: Kept) {
        if self.count == MOST_POINTS * self.stride {
            self.kept = self.kept.chunks(2).map(|pair| pair[0].or_if_less_usual(pair[1])).collect();
            self.stride *= 2;
        }
        match self.kept.last_mut().filter(|_| !self.count.is_multiple_of(self.stride)) {
            Some(last) => *last = last.or_if_less_usual(point),
            None => self.kept.push(point),
        }
        self.count += 1;
    }
}
