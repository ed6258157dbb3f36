//! What is usual for one series, learned as it goes.
//!
//! A value is unusual if it, or the running mean that it moves, lies well outside what the last four
//! weeks have seen: at any time, or at this hour of days like this one.

mod days;

use serde::{Deserialize, Serialize};

pub use self::days::Days;
use self::days::{DAYS, Day, Seen};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// A series is judged after this many values, or after so many over about as many days.
const LEARNING: (u32, u32) = (100, 14);
/// With n values known, no margin is less than this over n, as so few have not seen all.
const SCARCITY: f64 = 14.0;
/// The mean is still near the first value until so many have been seen.
const SETTLING: u32 = 12;
/// The value itself, and its mean over about twenty minutes. Each has its time constant in
/// seconds, and the most that one value weighs in it.
const VIEWS: [(f64, f64); 2] = [(0.0, 1.0), (1200.0, 1.0 / 3.0)];
/// The view that is kept for each hour of each day.
const BY_HOUR: usize = 1;
/// For this long, values that stay beyond a limit do not move it.
const EPISODE: i64 = 12 * HOUR;

/// How far outside its past a value has to lie, as shares of that past's range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Margins {
    /// At any time.
    pub anytime: f64,
    /// At this hour of like days, as a share of the whole range.
    pub hour: f64,
    /// What is added there as a share of that hour's own range.
    pub own_hour: f64,
}

impl Margins {
    /// Those of `sensitivity = normal`.
    pub const NORMAL: Margins = Margins { anytime: 0.07, hour: 0.05, own_hour: 1.0 };

    /// All of them multiplied.
    pub fn times(self, factor: f64) -> Margins {
        let [anytime, hour, own_hour] =
            [self.anytime, self.hour, self.own_hour].map(|it| it * factor);
        Margins { anytime, hour, own_hour }
    }
}

/// When a value occurred, in seconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// In UTC.
    pub utc: i64,
    /// On the clock that people keep their hours by.
    pub local: i64,
}

/// The values that would have been usual. An end is infinite while that side cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    /// Any below is unusually low.
    pub min: f64,
    /// Any above is unusually high.
    pub max: f64,
}

/// All that is kept of one series: under 7 kB. Both parts are stored, so their forms are fixed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// What every value changes.
    pub today: Today,
    /// What changes only with the first value of a day.
    pub earlier: Days,
}

/// The part of a [`Baseline`] that every value changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Today {
    count: u32,
    /// The series' first value. All else is kept less this, so that `f32` is enough.
    origin: f64,
    first: i64,
    last: i64,
    hour: usize,
    means: [f64; 2],
    day: Day,
    /// These follow from the earlier days, and are worked out once a day and once an hour.
    past: [Seen; 2],
    past_count: u32,
    at_this_hour: Seen,
    /// While values stay outside: since when, and what they are outside of.
    episode: Option<(i64, Expected)>,
}

impl Expected {
    const ANYTHING: Expected = Expected { min: f64::NEG_INFINITY, max: f64::INFINITY };

    /// Whether the value is usual.
    pub fn contains(self, value: f64) -> bool {
        (self.min..=self.max).contains(&value)
    }
}

impl Baseline {
    /// After so many seconds of silence, nothing of a series is remembered.
    pub const MEMORY: i64 = (DAYS + 1) * DAY;

    /// Whether it has seen too little to judge.
    pub fn is_learning(&self) -> bool {
        let Today { count, first, last, .. } = self.today;
        let days = (last - first + DAY / 2) / DAY + 1;
        count < LEARNING.0 && days.min(count.into()) < LEARNING.1.into()
    }

    /// When its last value occurred, in UTC.
    pub fn last(&self) -> i64 {
        self.today.last
    }

    /// The local day of that value, since 1970. While this stays, so does [`Baseline::earlier`].
    pub fn day(&self) -> i64 {
        self.today.day.number
    }

    /// Says what was expected of a finite value, and then learns from it. One that is earlier than
    /// the last counts as at the same time.
    pub fn take(&mut self, at: Moment, value: f64, margins: &Margins) -> Option<Expected> {
        if self.today.count == 0 || at.utc - self.today.last > Self::MEMORY {
            let day = Day::new(at.local.div_euclid(DAY));
            let today =
                Today { origin: value, first: at.utc, last: at.utc, day, ..Today::default() };
            *self = Baseline { today, earlier: Days::default() };
        }
        let now = at.utc.max(self.today.last);
        if at.utc == now {
            self.come_to(at.local);
        }
        let elapsed = (now - self.today.last).max(1) as f64;
        let evenly = 1.0 / (f64::from(self.today.count) + 1.0);
        let weights =
            VIEWS.map(|(span, most)| (1.0 - (-elapsed / span).exp()).min(most).max(evenly));
        let expected = self.expect(now, weights, margins).map(|it| self.today.hold(now, value, it));
        self.today.learn(now, value, weights);
        expected
    }

    fn come_to(&mut self, local: i64) {
        let Baseline { today, earlier } = self;
        let (number, hour) = (local.div_euclid(DAY), (local.rem_euclid(DAY) / HOUR) as usize);
        let is_new_day = number > today.day.number;
        if is_new_day {
            earlier.push(std::mem::replace(&mut today.day, Day::new(number)), number);
            today.past = std::array::from_fn(|view| earlier.faded(view));
            today.past_count = earlier.count();
        }
        if is_new_day || hour != today.hour {
            today.hour = hour;
            today.at_this_hour = earlier.on_like_days(&today.day, hour, today.origin);
        }
    }

    fn expect(&self, now: i64, weights: [f64; 2], margins: &Margins) -> Option<Expected> {
        let Today { origin, first, means, day, past, at_this_hour, .. } = &self.today;
        if self.is_learning() {
            return None;
        }
        let mut expected = Expected::ANYTHING;
        // A view's limits become those of the value that would move it there.
        let mut narrow = |view: usize, [min, max]: [f64; 2], margin: f64| {
            // What was stored has been rounded.
            let margin = margin + 1e-6 * min.abs().max(max.abs());
            let value = |limit: f64| means[view] + (limit - means[view]) / weights[view];
            let (min, max) = (min - margin, max + margin);
            expected.min = expected.min.max(origin + value(min).min(min));
            expected.max = expected.max.min(origin + value(max).max(max));
        };
        // A short past has seen less. On its first day it has not even seen the day's own rhythm.
        let age = (now - first) as f64 / DAY as f64;
        let youth = if age < 1.0 {
            0.5
        } else if age < DAYS as f64 {
            1.0 / 30.0 / age
        } else {
            0.0
        };
        let scarcity = SCARCITY / f64::from(self.today.past_count.saturating_add(day.count));
        let range = |view: usize| past[view].and(day.views[view]).ends();
        let width = |[min, max]: [f64; 2]| max - min;
        for view in 0..VIEWS.len() {
            let ends = range(view)?;
            narrow(view, ends, (scarcity.max(margins.anytime + youth)) * width(ends));
        }
        if let Some(ends) = at_this_hour.ends() {
            let [of_values, of_means] = [range(0)?, range(BY_HOUR)?].map(width);
            let (margin, of_all) = (margins.own_hour * width(ends), margins.hour.max(scarcity));
            narrow(BY_HOUR, ends, margin + of_all * of_means);
            // A value by itself strays from the means, by up to as much as it ever has.
            let stray = (of_values - of_means).max(0.0);
            narrow(0, ends, margin + stray + of_all * of_values);
        }
        // The first weekend may be quieter than any day before it, and the first weekday busier.
        match self.earlier.is_first_of_its_kind(day) {
            true if day.is_weekend() => expected.min = f64::NEG_INFINITY,
            true => expected.max = f64::INFINITY,
            false => {}
        }
        Some(expected)
    }
}

impl Today {
    /// Each value is learned at once, so only this keeps the second of an outage from being usual.
    fn hold(&mut self, now: i64, value: f64, expected: Expected) -> Expected {
        self.episode.take_if(|(since, held)| held.contains(value) || now - *since > EPISODE);
        match self.episode {
            Some((_, held)) => held,
            None => {
                self.episode = (!expected.contains(value)).then_some((now, expected));
                expected
            }
        }
    }

    fn learn(&mut self, now: i64, value: f64, weights: [f64; 2]) {
        // So far from any measurement that it is a fault, which must not overflow what is kept.
        let value = (value - self.origin).clamp(-1e30, 1e30);
        for (view, (mean, weight)) in self.means.iter_mut().zip(weights).enumerate() {
            *mean += weight * (value - *mean);
            if view == 0 || self.count >= SETTLING {
                self.day.views[view].add(*mean);
            }
        }
        self.day.hours[self.hour].add(self.means[BY_HOUR]);
        self.day.count = self.day.count.saturating_add(1);
        (self.count, self.last) = (self.count.saturating_add(1), now);
    }
}
