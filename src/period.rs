//! Lengths of time in words, such as `500 ms` or `1 minute 30 seconds`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Each unit's milliseconds and names, the longest first. The first name is the one printed.
const UNITS: &[(u64, &[&str])] = &[
    (604_800_000, &["week", "weeks", "w"]),
    (86_400_000, &["day", "days", "d"]),
    (3_600_000, &["hour", "hours", "h"]),
    (60_000, &["minute", "minutes", "min", "mins", "m"]),
    (1000, &["second", "seconds", "sec", "secs", "s"]),
    (1, &["ms", "millisecond", "milliseconds"]),
];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period {
    millis: u64,
}

impl Period {
    pub fn seconds(seconds: u64) -> Self {
        Self { millis: seconds * 1000 }
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse(&text.to_ascii_lowercase()).map(|millis| Self { millis }).ok_or_else(|| {
            format!(
                "{text:?} is not a duration such as \"500 ms\", \"10 seconds\" or \"2 minutes\""
            )
        })
    }
}

fn parse(text: &str) -> Option<u64> {
    let mut rest = text.trim();
    let mut millis = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let tail = tail.trim_start();
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        let (size, _) = UNITS.iter().find(|(_, names)| names.contains(&unit))?;
        millis += number.parse::<f64>().ok()? * *size as f64;
        rest = tail.trim_start();
        if rest.is_empty() {
            return Some(millis.round() as u64);
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS
            .iter()
            .find(|(size, _)| self.millis >= *size && self.millis.is_multiple_of(*size))
        {
            Some((1, _)) | None => write!(f, "{} ms", self.millis),
            Some((size, names)) => {
                write!(f, "{} {}", self.millis / size, names[usize::from(self.millis != *size)])
            }
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_prints() {
        for (text, printed) in [
            ("1 second", "1 second"),
            ("500ms", "500 ms"),
            ("1.5 Seconds", "1500 ms"),
            ("1 minute 30 seconds", "90 seconds"),
            ("120 s", "2 minutes"),
            ("0 seconds", "0 ms"),
        ] {
            assert_eq!(Period::try_from(text.to_owned()).unwrap().to_string(), printed);
        }
        for text in ["", "5", "soon", "-1 second", "1 month", "1..2 s", "1 é"] {
            assert!(Period::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
