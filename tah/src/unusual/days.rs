//! What each of a series' last days has seen, and what follows from that for today.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// How many days are remembered.
pub(super) const DAYS: i64 = 28;
/// An extreme moves towards the typical day's by this factor for each later day of `FULL_DAY` values.
const FADING: f64 = 0.95;
const FULL_DAY: f64 = 288.0;

/// The least and the greatest that was seen.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen([f32; 2]);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Day {
    /// Since 1970.
    pub number: i64,
    pub count: u32,
    pub views: [Seen; 2],
    pub hours: [Seen; 24],
}

/// The days of a [`Baseline`](super::Baseline) before today, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Days(VecDeque<Day>);

impl Default for Seen {
    fn default() -> Seen {
        Seen([f32::MAX, f32::MIN])
    }
}

impl Seen {
    fn of(ends: [f64; 2]) -> Seen {
        Seen(ends.map(|end| end as f32))
    }

    pub fn ends(self) -> Option<[f64; 2]> {
        (self.0[0] <= self.0[1]).then_some(self.0.map(f64::from))
    }

    pub fn and(self, Seen([min, max]): Seen) -> Seen {
        Seen([self.0[0].min(min), self.0[1].max(max)])
    }

    pub fn add(&mut self, value: f64) {
        *self = self.and(Seen::of([value; 2]));
    }
}

impl Day {
    pub fn new(number: i64) -> Day {
        Day { number, ..Day::default() }
    }

    pub fn is_weekend(&self) -> bool {
        (self.number + 3).rem_euclid(7) >= 5
    }

    fn level(&self) -> Option<f64> {
        let hours = self.hours.iter().filter_map(|hour| hour.ends());
        let (sum, count) =
            hours.fold((0.0, 0.0), |(sum, n), [a, b]| (sum + a.midpoint(b), n + 1.0));
        (count > 0.0).then(|| sum / count)
    }
}

impl Days {
    /// Of their values.
    pub(super) fn count(&self) -> u32 {
        self.0.iter().fold(0, |sum, day| day.count.saturating_add(sum))
    }

    pub(super) fn push(&mut self, day: Day, today: i64) {
        self.0.retain(|day| day.number >= today - DAYS);
        self.0.reserve_exact(1);
        self.0.push_back(day);
    }

    /// Whether today is of the first weekend after weekdays, or the first weekday after a weekend.
    pub(super) fn is_first_of_its_kind(&self, today: &Day) -> bool {
        let is_like = |day: &Day| match today.is_weekend() {
            true => day.is_weekend() && day.number < today.number - 1,
            false => !day.is_weekend(),
        };
        !self.0.iter().any(is_like)
            && self.0.iter().any(|day| day.is_weekend() != today.is_weekend())
    }

    /// The range of a view, in which old extremes count for less.
    pub(super) fn faded(&self, view: usize) -> Seen {
        let days =
            || self.0.iter().rev().filter_map(|day| Some((day.count, day.views[view].ends()?)));
        let typical = [0, 1].map(|end| {
            let mut all = Vec::from_iter(days().map(|(_, ends)| ends[end]));
            all.sort_by(f64::total_cmp);
            all.get(all.len() / 2).copied().unwrap_or_default()
        });
        let (mut seen, mut kept) = (Seen::default(), 1.0);
        for (count, ends) in days() {
            let faded = [0, 1].map(|end| typical[end] + kept * (ends[end] - typical[end]));
            seen = seen.and(Seen::of(faded));
            kept *= FADING.powf((f64::from(count) / FULL_DAY).min(1.0));
        }
        seen
    }

    /// What was seen within an hour of this one: on this day of the week if there have been four,
    /// or else on two or more weekdays or weekend days.
    pub(super) fn on_like_days(&self, today: &Day, hour: usize, origin: f64) -> Seen {
        let known = || self.0.iter().filter(|day| day.hours[hour].ends().is_some());
        let is_same = |day: &Day| (today.number - day.number) % 7 == 0;
        let has_weeks = known().filter(|day| is_same(day)).count() >= 4;
        let like = known().filter(|day| {
            if has_weeks { is_same(day) } else { day.is_weekend() == today.is_weekend() }
        });
        let level_before =
            |day: &Day| self.0.iter().find(|it| it.number == day.number - 1)?.level();
        let (mut seen, mut count) = (Seen::default(), 0);
        for day in like {
            let near = &day.hours[hour.saturating_sub(1)..(hour + 2).min(24)];
            let near = near.iter().fold(Seen::default(), |all, it| all.and(*it));
            (seen, count) = (seen.and(near), count + 1);
            // If yesterday differed from the day before that one, today may differ from it alike.
            if is_same(day)
                && let (Some(now), Some(then)) = (level_before(today), level_before(day))
                && let Some(ends) = near.ends()
            {
                seen = seen.and(Seen::of(ends.map(|end| end + now - then)));
                let [now, then] = [now, then].map(|level| level + origin);
                if now > 0.0 && then > 0.0 {
                    seen = seen.and(Seen::of(ends.map(|end| (end + origin) * now / then - origin)));
                }
            }
        }
        if count >= 2 { seen } else { Seen::default() }
    }
}
