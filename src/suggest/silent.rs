//! A key whose rows keep coming, and that may stop.

use std::collections::BTreeMap;

use watchword_engine::Time;

use super::columns::Role;
use super::idea::{BY_ARRIVAL, Idea, Kind};
use super::sample::{Column, Sample, quantile};
use super::words::{DAY, MINUTE, counted, figure, lasting, percent, wait_of_at_least, waits};

/// A key has at least so many rows, on average.
const FEWEST_ROWS: usize = 20;
/// A key that is silent more often than once in so many days is silent by habit.
const QUIET_DAYS: f64 = 10.0;

/// A table's newest rows by the key whose rows come most evenly.
pub struct Series<'a> {
    /// `None` if they are all of one series.
    key: Option<&'a Column>,
    /// Each key's rows, oldest first.
    pub rows: Vec<Vec<usize>>,
    /// The times between two rows of a key, sorted.
    gaps: Vec<Time>,
    /// Whether each key has one row at a time, at a steady pace.
    pub is_steady: bool,
}

impl<'a> Series<'a> {
    pub fn of(sample: &'a Sample) -> Option<Series<'a>> {
        let clock = sample.clock()?;
        let keyed = sample.with(Role::Label).filter_map(|key| Series::by(sample, clock, Some(key)));
        // Rows with a status or a parent are things of their own, however evenly they come.
        let are_readings =
            sample.columns.iter().all(|it| it.role != Role::Status && it.reference.is_none());
        let whole = Series::by(sample, clock, None).filter(|it| are_readings && it.is_steady);
        // Of keys that are as good, the one that tells more apart: a sensor, and not its model.
        keyed.chain(whole).min_by_key(|it| {
            let unevenness = quantile(&it.gaps, 0.9) / quantile(&it.gaps, 0.5);
            (!it.is_steady, unevenness, usize::MAX - it.rows.len())
        })
    }

    fn by(sample: &Sample, clock: &Column, key: Option<&'a Column>) -> Option<Series<'a>> {
        let (mut groups, all) = (BTreeMap::<_, Vec<usize>>::new(), sample.newest().len());
        for row in sample.newest() {
            groups.entry(key.and_then(|key| key.labels[row])).or_default().push(row);
            if groups.len() * FEWEST_ROWS > all {
                return None;
            }
        }
        if key.is_some() && (groups.len() < 2 || groups.contains_key(&None)) {
            return None;
        }
        let rows = Vec::from_iter(groups.into_values());
        let pairs = rows.iter().flat_map(|rows| rows.windows(2));
        let gaps = pairs.filter_map(|pair| Some(clock.times[pair[1]]? - clock.times[pair[0]]?));
        let mut gaps = Vec::from_iter(gaps.filter(|gap| *gap > 0));
        gaps.sort_unstable();
        if gaps.len() < FEWEST_ROWS {
            return None;
        }
        let is_even = quantile(&gaps, 0.9) <= 2 * quantile(&gaps, 0.5);
        let is_steady = is_even && gaps.len() * 10 >= (all - rows.len()) * 9;
        Some(Series { key, rows, gaps, is_steady })
    }

    pub fn per(&self) -> String {
        self.key.map_or("()".into(), Column::written)
    }
}

pub fn find(sample: &Sample, series: Option<&Series>) -> Vec<Idea> {
    let stopped = series.and_then(|series| stopped(sample, series));
    sample.with(Role::Seen).filter_map(|seen| unseen(sample, seen)).chain(stopped).collect()
}

/// In a table that gets a row for each report.
fn stopped(sample: &Sample, series: &Series) -> Option<Idea> {
    let (clock, gaps) = (sample.clock()?, &series.gaps);
    let period @ (first, last) = sample.span(clock, sample.newest())?;
    let since_last = series.rows.iter().filter_map(|rows| Some(last - clock.times[*rows.last()?]?));
    let (since_last, keys) = (Vec::from_iter(since_last), series.rows.len() as f64);
    let over =
        |lengths: &[Time], wait: Time| lengths.iter().filter(|it| **it > wait).count() as f64;
    let silences = |wait: Time| over(gaps, wait) + over(&since_last, wait);
    let most = keys * ((last - first) as f64 / DAY as f64 / QUIET_DAYS).max(0.25);
    let usual = quantile(gaps, 0.5);
    let least = if series.is_steady { 3 * usual } else { 3 * quantile(gaps, 0.99) };
    let mut waits = waits().filter(|wait| (least..=(last - first) / 4).contains(wait));
    let wait = waits.find(|wait| silences(*wait) <= most.max(1.0))?;
    let still_silent = over(&since_last, wait);
    // Sessions and trips all end. And unless keys report steadily, only a far longer pause shows a risk.
    let is_at_risk = series.is_steady && series.key.is_some() || silences(2 * wait) > 0.0;
    if still_silent > (keys / 4.0).max(1.0) || !is_at_risk {
        return None;
    }

    let (table, time, count) = (sample.written(), clock.written(), silences(wait));
    let (per, usual, wait) = (series.per(), lasting(usual), lasting(wait));
    let usual = usual.strip_prefix("1 ").unwrap_or(&usual);
    let rule = sample.alert_on_age("", &time, &wait, &format!(" PER {per}"));
    let pace = match series.key {
        Some(_) => format!(
            "Each of {} of {per} gets a row in {table} about every {usual}",
            counted(keys, "value")
        ),
        None => format!("A row comes to {table} about every {usual}"),
    };
    let silent = match (count, still_silent) {
        (0.0, _) => format!("with no pause of over {wait}"),
        (_, 0.0) => format!("with {} of over {wait}", counted(count, "pause")),
        _ => format!(
            "with {} of over {wait} ({} not yet ended)",
            counted(count, "pause"),
            figure(still_silent)
        ),
    };
    let name = series.key.map_or("", |key| &key.name);
    let idea =
        Idea::new(Kind::Silent, sample, &[name, "silent"], rule, format!("{pace}, {silent}."));
    Some(Idea { count, period: Some(period), ..idea.using(BY_ARRIVAL) })
}

/// In a table that has a row for each device, with the time of its last report.
fn unseen(sample: &Sample, seen: &Column) -> Option<Idea> {
    let period @ (_, last) = sample.span(seen, sample.all())?;
    let mut ages = Vec::from_iter(seen.times.iter().flatten().map(|at| last - at));
    ages.sort_unstable();
    let wait = wait_of_at_least((3 * quantile(&ages, 0.8)).max(5 * MINUTE));
    let wait = wait.filter(|wait| *wait <= DAY && ages.len() >= 5)?;
    let weigh = |least: Time| -> f64 {
        let rows = sample.all().filter(|row| seen.times[*row].is_some_and(|at| last - at > least));
        rows.map(|row| sample.weight(row)).sum()
    };
    let (all, count) = (weigh(Time::MIN), weigh(wait));
    let (table, time, wait) = (sample.written(), seen.written(), lasting(wait));
    let rule = sample.alert_on_age("", &time, &wait, sample.per_row());
    let why = format!(
        "Of {} in {table}, {} had a {time} within {wait} of the newest, and {} did not.",
        counted(all, "row"),
        percent(all - count, all),
        figure(count),
    );
    let idea = Idea::new(Kind::Silent, sample, &[&seen.name, "silent"], rule, why);
    Some(Idea {
        count,
        is_estimate: !sample.is_whole(),
        period: Some(period),
        ..idea.using(BY_ARRIVAL)
    })
}
