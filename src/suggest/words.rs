//! Round lengths of time, and figures as a sentence has them.

use watchword_engine::Time;

pub const SECOND: Time = 1_000_000;
pub const MINUTE: Time = 60 * SECOND;
pub const HOUR: Time = 60 * MINUTE;
pub const DAY: Time = 24 * HOUR;

/// The waits that a person would write.
pub fn waits() -> impl Iterator<Item = Time> {
    let minutes = [1, 2, 5, 10, 15, 30].map(|count| count * MINUTE);
    let hours = [1, 2, 3, 6, 12].map(|count| count * HOUR);
    minutes.into_iter().chain(hours).chain([1, 2, 3, 5, 7, 14, 30, 60].map(|count| count * DAY))
}

pub fn wait_of_at_least(least: Time) -> Option<Time> {
    waits().find(|wait| *wait >= least)
}

/// A length of time in its largest unit. One of [`waits`] comes out exactly, and as a rule writes it.
pub fn lasting(length: Time) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let fits = |(size, _): &(Time, _)| length >= 2 * size || length == *size;
    let (size, unit) = units.into_iter().find(fits).unwrap_or((SECOND, "second"));
    counted(((length + size / 2) / size) as f64, unit)
}

/// Such as "1 row" and "12,400 rows".
pub fn counted(count: f64, noun: &str) -> String {
    format!("{} {noun}{}", figure(count), if count.round() == 1.0 { "" } else { "s" })
}

pub fn figure(count: f64) -> String {
    indicatif::HumanCount(count.round() as u64).to_string()
}

/// A share that is neither none nor all never reads as if it were.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * part / whole {
        share if share > 0.0 && share < 0.1 => "under 0.1%".into(),
        share if share > 99.9 && share < 100.0 => "over 99.9%".into(),
        share => format!("{}%", (share * 10.0).round() / 10.0),
    }
}

/// A measure, to about four digits.
pub fn amount(value: f64) -> String {
    let scale = 10_f64.powi((3.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as i32);
    ((value * scale).round() / scale).to_string()
}
