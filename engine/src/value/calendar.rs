//! Dates and timestamps as text, as civil days, and in time zones. `jiff` ends before
//! PostgreSQL's range does, so the day count is worked out here.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset};

use crate::row::Type;
use crate::time;
use crate::zone::Zone;

pub(crate) const SECOND: i128 = time::SECOND as i128;
pub(crate) const DAY: i128 = time::DAY as i128;

pub(crate) fn is_finite(time: i128) -> bool {
    time != i128::MIN && time != i128::MAX
}

/// Days since 1970 of a proleptic Gregorian date; the year before 1 is 0.
pub(super) const fn days(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469
}

pub(super) fn days_in(year: i64, month: i64) -> i64 {
    days(year + month / 12, month % 12 + 1, 1) - days(year, month, 1)
}

/// The year, month and day of a finite time.
pub(super) fn civil(time: i128) -> (i64, i64, i64) {
    let count = time.div_euclid(DAY) as i64;
    let guess = 1971 + (count * 400).div_euclid(146_097);
    let year = (guess - 2..=guess).rfind(|year| days(*year, 1, 1) <= count).unwrap_or(guess);
    let month = (1..=12).rfind(|month| days(year, *month, 1) <= count).unwrap_or(1);
    (year, month, count - days(year, month, 1) + 1)
}

/// Whether a finite time is one that `kind` can hold.
pub(super) fn fits(kind: &Type, time: i128) -> bool {
    let end = if *kind == Type::Date { days(5_874_898, 1, 1) } else { days(294_277, 1, 1) };
    (i128::from(days(-4713, 11, 24)) * DAY..i128::from(end) * DAY).contains(&time)
}

/// A time for looking up a zone's offset. The calendar repeats every 400 years, so a year past
/// those that `jiff` has stands for an earlier one.
fn for_lookup(time: i128) -> Timestamp {
    let day = |year| i128::from(days(year, 1, 1)) * DAY;
    let time =
        if time < day(9000) { time } else { day(9000) + (time - day(9000)) % (day(400) - day(0)) };
    Timestamp::from_second(time.max(day(-9000)).div_euclid(SECOND) as i64).unwrap_or_default()
}

pub(crate) fn to_local(time: i128, zone: Zone) -> i128 {
    let Some(rules) = zone.rules().filter(|_| is_finite(time)) else { return time };
    time + i128::from(rules.to_offset(for_lookup(time)).seconds()) * SECOND
}

/// As in PostgreSQL, a skipped time takes the offset before the change, a repeated one that after.
pub(crate) fn from_local(local: i128, zone: Zone) -> i128 {
    let Some(rules) = zone.rules().filter(|_| is_finite(local)) else { return local };
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { after: offset, .. }) =
        rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(for_lookup(local))).offset();
    local - i128::from(offset.seconds()) * SECOND
}

fn number(text: &str, widths: std::ops::RangeInclusive<usize>) -> Option<i64> {
    let plain = widths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    plain.then(|| text.parse().ok()).flatten()
}

/// `hh:mm[:ss[.ffffff]]` in microseconds; the hours are not limited to a day.
pub(crate) fn clock(text: &str) -> Option<i128> {
    let (hours, rest) = text.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "00"));
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, "0"));
    let sixtieth = |text| number(text, 2..=2).filter(|value| *value < 60);
    let whole = (number(hours, 1..=10)? * 60 + sixtieth(minutes)?) * 60 + sixtieth(seconds)?;
    let micros = number(fraction, 1..=6)? * 10_i64.pow(6 - fraction.len() as u32);
    Some(i128::from(whole) * SECOND + i128::from(micros))
}

fn offset(text: &str) -> Option<i128> {
    if matches!(text.trim_start(), "Z" | "UTC") {
        return Some(0);
    }
    let (sign, size) = text.trim_start().split_at_checked(1)?;
    let size = clock(size).or_else(|| Some(i128::from(number(size, 1..=2)?) * 3600 * SECOND))?;
    match sign {
        _ if size >= 16 * 3600 * SECOND => None,
        "+" => Some(size),
        "-" => Some(-size),
        _ => None,
    }
}

/// A time as PostgreSQL prints it in UTC, `2026-01-05 09:30:00.25+00`, which nearly all are.
fn parse_printed(text: &str) -> Option<i128> {
    let (head, fraction) = text.as_bytes().strip_suffix(b"+00")?.split_first_chunk::<19>()?;
    let digits = |bytes: &[u8]| {
        bytes
            .iter()
            .try_fold(0, |sum, byte| Some(sum * 10 + i64::from((*byte as char).to_digit(10)?)))
    };
    let (year, pair) = (digits(&head[..4])?, |at: usize| digits(&head[at..at + 2]));
    let (month, day, hour, minute, second) = (pair(5)?, pair(8)?, pair(11)?, pair(14)?, pair(17)?);
    let micros = match fraction {
        [] => 0,
        [b'.', rest @ ..] if (1..=6).contains(&rest.len()) => {
            digits(rest)? * 10_i64.pow(6 - rest.len() as u32)
        }
        _ => return None,
    };
    let is_date = year > 0 && (1..=12).contains(&month) && day > 0;
    let is_valid = [4, 7, 10, 13, 16].map(|at| head[at]) == *b"-- ::"
        && is_date
        && (day <= 28 || day <= days_in(year, month))
        && hour < 24
        && minute.max(second) < 60;
    let seconds = ((days(year, month, day) * 24 + hour) * 60 + minute) * 60 + second;
    is_valid.then(|| (seconds * time::SECOND + micros).into())
}

/// Reads ISO dates and timestamps.
pub(crate) fn parse(kind: &Type, text: &str, zone: Zone) -> Option<i128> {
    if matches!(kind, Type::Timestamptz)
        && let Some(time) = parse_printed(text)
    {
        return Some(time);
    }
    match text {
        "infinity" => return Some(i128::MAX),
        "-infinity" => return Some(i128::MIN),
        _ => {}
    }
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (date, rest) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let mut parts = date.splitn(3, '-');
    let year = number(parts.next()?, 4..=7).filter(|year| *year > 0)?;
    let year = if is_bc { 1 - year } else { year };
    let month = number(parts.next()?, 1..=2).filter(|month| (1..=12).contains(month))?;
    let day =
        number(parts.next()?, 1..=2).filter(|day| (1..=days_in(year, month)).contains(day))?;
    let (of_day, suffix) = rest.split_at(rest.find(['+', '-', 'Z', ' ']).unwrap_or(rest.len()));
    let of_day = clock(of_day).filter(|micros| *micros < DAY)?;
    let offset = if suffix.is_empty() { None } else { Some(offset(suffix)?) };
    let midnight = i128::from(days(year, month, day)) * DAY;
    let time = match (kind, offset) {
        (Type::Date, _) => midnight,
        (Type::Timestamptz, Some(offset)) => midnight + of_day - offset,
        (Type::Timestamptz, None) => from_local(midnight + of_day, zone),
        _ => midnight + of_day,
    };
    fits(kind, time).then_some(time)
}

/// A non-negative length of time as `hh:mm:ss[.ffffff]`.
pub(super) fn print_clock(micros: i128) -> String {
    let seconds = micros / SECOND;
    let fraction = format!(".{:06}", micros % SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub(super) fn print(kind: &Type, time: i128, zone: Zone) -> String {
    if !is_finite(time) {
        return if time > 0 { "infinity" } else { "-infinity" }.into();
    }
    let local = if *kind == Type::Timestamptz { to_local(time, zone) } else { time };
    let (year, month, day) = civil(local);
    let mut text = format!("{:04}-{month:02}-{day:02}", if year > 0 { year } else { 1 - year });
    if *kind != Type::Date {
        text += &format!(" {}", print_clock(local.rem_euclid(DAY)));
    }
    if *kind == Type::Timestamptz {
        text.push(if local < time { '-' } else { '+' });
        text += print_clock((local - time).abs()).trim_end_matches(":00");
    }
    if year > 0 { text } else { text + " BC" }
}
