//! A number that is far from its own past, or from those of the other rows.

use std::ops::Range;
use std::sync::Arc;

use watchword_engine::Time;
use watchword_engine::compile::NamedTah;
use watchword_tah::{
    Baseline, Bound, Histogram, Margins, Moment, Options, Qualifier, Region, generate,
};

use super::columns::Role;
use super::idea::{Idea, Kind};
use super::sample::{Column, Sample, quantile};
use super::silent::Series;
use super::words::{DAY, HOUR, SECOND, amount, counted, lasting};

/// Of a table's columns, only those that go farthest out get a rule.
const MOST_COLUMNS: usize = 3;
const FEWEST_ROWS: usize = 100;
const THROTTLE: Time = 6 * HOUR;
/// A key whose values are unusual more often than once in so many days is wild by habit.
const CALM_DAYS: f64 = 5.0;
/// How many times as far from the median as the 95th percentile a value is, to be out of the way.
const FAR: f64 = 6.0;
/// The most of the rows that a term may cover.
const MOST_EXTREME: f64 = 0.02;

pub fn find(sample: &Sample, series: Option<&Series>, tahs: &[NamedTah]) -> Vec<Idea> {
    let rows = if sample.clock().is_some() { sample.newest() } else { sample.all() };
    let mut found = Vec::new();
    for column in sample.with(Role::Measure) {
        let mut values = Vec::from_iter(column.numbers[rows.clone()].iter().flatten().copied());
        values.sort_unstable_by(f64::total_cmp);
        // With few values, it is a code or a choice.
        if values.len() < FEWEST_ROWS || values.chunk_by(|a, b| a == b).count() < 5 {
            continue;
        }
        let steady = series.filter(|series| series.is_steady);
        let unusual = steady.and_then(|series| unusual(sample, column, series));
        let far = far_out(&values);
        if unusual.is_some() || far.0 >= FAR {
            found.push((far, unusual, column, values));
        }
    }
    found.sort_by(|a, b| b.0.0.total_cmp(&a.0.0));
    let ideas = found.into_iter().filter_map(|((_, side), unusual, column, values)| {
        unusual.or_else(|| extreme(sample, column, (&values, rows.clone()), side, tahs))
    });
    ideas.take(MOST_COLUMNS).collect()
}

/// How far out the farthest value is, and on which side.
fn far_out(sorted: &[f64]) -> (f64, &'static str) {
    let from_median = |share: f64| (quantile(sorted, share) - quantile(sorted, 0.5)).abs();
    let usual = from_median(0.95).max(from_median(0.05));
    let (high, low) = (from_median(1.0), from_median(0.0));
    let far = if usual > 0.0 { high.max(low) / usual } else { 0.0 };
    (far, if high >= low { "high" } else { "low" })
}

fn unusual(sample: &Sample, column: &Column, series: &Series) -> Option<Idea> {
    let clock = sample.clock()?;
    let period @ (first, last) = sample.span(clock, sample.newest())?;
    // The value that was the most widths of its band outside it.
    let (mut count, mut farthest) = (0.0, None::<(f64, f64, f64, f64)>);
    for rows in &series.rows {
        let (mut baseline, mut quiet_from) = (Baseline::default(), Time::MIN);
        // On a key's first weekend or weekday its band is open on one side, where the last end stands in.
        let (mut min, mut max) = (f64::NAN, f64::NAN);
        let readings = rows
            .iter()
            .map(|row| (clock.times[*row], sample.local_times[*row], column.numbers[*row]));
        for (at, local, value) in
            readings.filter_map(|(at, local, value)| Some((at?, local?, value?)))
        {
            let moment = Moment { utc: at.div_euclid(SECOND), local: local.div_euclid(SECOND) };
            let expected = baseline.take(moment, value, &Margins::NORMAL);
            let Some(band) = expected else { continue };
            min = if band.min.is_finite() { band.min } else { min };
            max = if band.max.is_finite() { band.max } else { max };
            if band.contains(value) {
                continue;
            }
            if at >= quiet_from {
                (count, quiet_from) = (count + 1.0, at + THROTTLE);
            }
            let widths = (value - band.max).max(band.min - value) / (max - min);
            if widths.is_finite() && widths >= farthest.map_or(1.0, |it| it.0) {
                farthest = Some((widths, value, min, max));
            }
        }
    }
    let (_, value, min, max) = farthest?;
    let days = (last - first) as f64 / DAY as f64;
    if count > series.rows.len() as f64 * (days / CALM_DAYS).max(1.0) {
        return None;
    }
    let (table, name, per) = (sample.written(), column.written(), series.per());
    let rule = format!(
        "ON INSERT ON {table} OCCURS AT {} PER {per}\nIF {name} IS UNUSUAL",
        clock.written()
    );
    let why = format!(
        "In {} of {table}, {name} had {} out of its usual range, and reached {} where {} to {} was usual.",
        counted(sample.newest().len() as f64, "row"),
        counted(count, "spell"),
        amount(value),
        amount(min),
        amount(max),
    );
    let idea = Idea::new(Kind::Unusual, sample, &["unusual", &column.name], rule, why);
    let idea = idea.using(&format!("throttle = '{}'", lasting(THROTTLE))).using("late = accept");
    Some(Idea { count, period: Some(period), ..idea })
}

fn extreme(
    sample: &Sample,
    column: &Column,
    (sorted, rows): (&[f64], Range<usize>),
    side: &str,
    tahs: &[NamedTah],
) -> Option<Idea> {
    let (of, columns) = (Some(sample.table.full_name()), vec![column.name.clone()]);
    let counts = Vec::from_iter(
        sorted.chunk_by(|a, b| a == b).map(|same| (same[0].to_string(), same.len() as u64)),
    );
    let is_its = |it: &&NamedTah| {
        (&it.table, &it.columns) == (&of, &columns)
            && it.per.is_empty()
            && it.profile.is_none()
            && it.context.is_none()
    };
    let stored = tahs.iter().find(is_its);
    let tree = match stored {
        Some(stored) => stored.tree.clone(),
        None => {
            let histogram =
                Histogram::from_text(counts.iter().map(|(text, rows)| (Some(text), *rows)));
            Arc::new(generate::centred(&histogram.ok()?, &Options::default()).ok()?)
        }
    };
    let term = format!("extremely {side}");
    let region @ Region::Range(_) = tree.relax(&term, Qualifier::Exactly, 0).ok()? else {
        return None;
    };
    let is_in = |text: &str| text.parse::<Bound>().is_ok_and(|value| region.contains(&[value]));
    let (mut from_low, mut from_high) = (counts.iter(), counts.iter().rev());
    let outermost: &mut dyn Iterator<Item = _> =
        if side == "high" { &mut from_high } else { &mut from_low };
    let covered = Vec::from_iter(outermost.take_while(|(text, _)| is_in(text)));
    let hits = covered.iter().map(|(_, rows)| *rows as f64).sum::<f64>();
    let value = |it: Option<&&(String, u64)>| Some(amount(it?.0.parse().ok()?));
    let (farthest, nearest) = (value(covered.first())?, value(covered.last())?);
    if hits > MOST_EXTREME * sorted.len() as f64 {
        return None;
    }

    let (table, name, clock) = (sample.written(), column.written(), sample.clock());
    let time = clock.map_or(String::new(), |clock| format!(" OCCURS AT {}", clock.written()));
    let rule = format!("ON INSERT ON {table}{time}\nIF {name} IS \"{term}\"");
    let why = format!(
        "Of {} in {table}, nine in ten have a {name} from {} to {}, but it reached {farthest}. The term covers {}, from {nearest} on.",
        counted(sorted.len() as f64, "row"),
        amount(quantile(sorted, 0.05)),
        amount(quantile(sorted, 0.95)),
        counted(hits, "row"),
    );
    let idea = Idea::new(Kind::Extreme, sample, &["extreme", &column.name], rule, why);
    let (per, zone, profile, context) = Default::default();
    let tah = stored.is_none().then(|| NamedTah {
        name: idea.name.clone(),
        version: 1,
        table: of,
        columns,
        per,
        zone,
        profile,
        context,
        tree,
    });
    let (count, period) =
        (hits * sample.weight(rows.start), clock.and_then(|it| sample.span(it, rows)));
    Some(Idea { count, is_estimate: !sample.is_whole(), period, tah, ..idea })
}
