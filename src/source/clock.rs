//! Bounds another clock from round trips. No clock is adjusted.

use std::time::Instant;

use sha2::{Digest, Sha256};
use watchword_engine::sources::HOME;
use watchword_engine::{Stamp, Time};

use super::Watermark;
use crate::postgres::Error;
use crate::source::database::Database;

/// The most that a clock is taken to gain or lose, in parts per million. It is the fastest that NTP slews.
const DRIFT: u32 = 500;
/// A whole backlog is dated by the first measurement, so one slow round trip must not decide it.
const FIRST_TRIES: usize = 8;

/// How far another clock was ahead of the home clock when it read `at`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offset {
    least: i64,
    most: i64,
    at: Time,
}

impl Offset {
    /// The other clock was read between two readings of ours.
    pub async fn measure(
        home: &Database,
        other: impl Future<Output = Result<Time, Error>>,
    ) -> Result<Offset, Error> {
        let (before, at, after) = (home.clock().await?, other.await?, home.clock().await?);
        Ok(Offset { least: at - after.max(before), most: at - before.min(after), at })
    }

    /// What it has become at another reading.
    fn drifted(self, at: Time) -> Offset {
        let drift = (at - self.at).abs() / i64::from(1_000_000 / DRIFT) + 1;
        Offset { least: self.least - drift, most: self.most + drift, at }
    }

    /// Takes in a newer measurement, and gives what holds for the time between the two.
    pub fn update(&mut self, new: Offset) -> Offset {
        let old = self.drifted(new.at);
        let both = Offset { least: old.least.max(new.least), most: old.most.min(new.most), ..new };
        if both.least <= both.most {
            *self = both;
            return both;
        }
        // One of the clocks was set, and nobody knows when.
        *self = new;
        Offset { least: old.least.min(new.least), most: old.most.max(new.most), ..new }
    }

    pub fn ahead(self) -> i64 {
        self.least.midpoint(self.most)
    }

    pub fn error(self) -> i64 {
        (self.most - self.least) / 2 + 1
    }

    /// Moves a time, and the stamp that it had there, from the clock of `source` to ours.
    pub fn convert(self, source: &str, time: Time, stamp: Stamp) -> (Time, Stamp) {
        let (offset, error) = (self.ahead(), self.drifted(time).error());
        let clock = clock_id(&format!("{source}/{}", stamp.clock));
        let (total, error) = (stamp.offset + offset, stamp.error + error);
        (time - offset, Stamp { clock, offset: total, error, drift: DRIFT })
    }
}

/// A source's clock, as seen from home.
pub(super) struct Clock {
    source: String,
    /// All that is known of its offset, and what held between the last two measurements.
    offsets: Option<(Offset, Offset)>,
}

impl Clock {
    pub fn of(source: &str) -> Clock {
        Clock { source: source.into(), offsets: None }
    }

    /// `reading` reads it, unless it is the home clock.
    pub async fn measure<F: Future<Output = Result<Time, Error>>>(
        &mut self,
        home: &Database,
        reading: impl Fn() -> F,
    ) -> Result<(), Error> {
        let tries = if self.offsets.is_none() { FIRST_TRIES } else { 1 };
        for _ in 0..if self.source == HOME { 0 } else { tries } {
            let new = Offset::measure(home, reading()).await?;
            let (known, between) = self.offsets.get_or_insert((new, new));
            *between = known.update(new);
        }
        Ok(())
    }

    pub fn ahead(&self) -> i64 {
        self.offsets.map_or(0, |(_, offset)| offset.ahead())
    }

    /// See [`Offset::convert`].
    pub fn convert(&self, time: Time, stamp: Stamp) -> (Time, Stamp) {
        self.offsets.map_or((time, stamp), |(_, offset)| offset.convert(&self.source, time, stamp))
    }

    /// The stretch of our time that surely holds one of its own.
    pub fn widen(&self, from: Time, to: Time) -> (Time, Time) {
        let [(from, early), (to, late)] = [from, to].map(|at| self.convert(at, Stamp::default()));
        (from - early.error, to + late.error)
    }

    /// Says that the source has been read up to a time of its own.
    pub fn watermark(&self, time: Time, as_of: Option<Instant>) -> Watermark {
        let (time, Stamp { error, .. }) = self.convert(time, Stamp::default());
        Watermark { time, error, as_of }
    }
}

/// The same in every process and build, as partial matches store it.
pub fn clock_id(name: &str) -> u64 {
    Sha256::digest(name).iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn bounds_hold_the_true_time_through_drift_and_a_step() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..200 {
            let (ppm, step_at) = (random.gen_range(-490..490), random.gen_range(0..60_000_000));
            let step = [0, 5_000_000, -5_000_000][random.gen_range(0..3)];
            let other = |home: Time| {
                home + 5_000_000 + home * ppm / 1_000_000 + if home > step_at { step } else { 0 }
            };
            let (mut known, mut last) = (None::<Offset>, 0);
            while last < 60_000_000 {
                let home = last + random.gen_range(1..2_000_000);
                let [out, back] = [(); 2].map(|()| random.gen_range(0..20_000));
                let at = other(home);
                let new = Offset { least: at - home - back, most: at - home + out, at };
                let between = known.get_or_insert(new).update(new);
                let event = random.gen_range(last..=home);
                let (time, stamp) = between.convert("s", other(event), Stamp::default());
                assert!(last == 0 || (time - event).abs() <= stamp.error, "{between:?}");
                last = home;
            }
        }
    }
}
