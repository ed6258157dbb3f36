//! A child row that usually follows its parent, and sometimes does not.

use std::collections::{BTreeMap, HashMap};

use watchword_engine::Time;

use super::idea::{BY_ARRIVAL, Idea, Kind};
use super::parent;
use super::sample::{Column, Sample, quantile};
use super::words::{SECOND, counted, figure, lasting, percent, wait_of_at_least};
use crate::source::database::TableName;

const FEWEST_PARENTS: usize = 20;
/// If more go without a child, that is how things are and no fault.
const MOST_MISSING: f64 = 0.2;

/// For each reference among these tables, or each from or to `only`.
pub fn find(samples: &BTreeMap<TableName, Sample>, only: Option<&TableName>) -> Vec<Idea> {
    let mut ideas = Vec::new();
    for (name, children) in samples {
        for column in &children.columns {
            let Some(reference) = &column.reference else { continue };
            let of = parent(reference);
            let is_wanted = of != *name && only.is_none_or(|only| [name, &of].contains(&only));
            let Some(parents) = samples.get(&of).filter(|_| is_wanted) else { continue };
            let key = parents.columns.iter().find(|it| it.name == reference.key);
            ideas.extend(key.and_then(|key| judge((parents, key), (children, column))));
        }
    }
    ideas
}

fn judge(
    (parents, key): (&Sample, &Column),
    (children, column): (&Sample, &Column),
) -> Option<Idea> {
    let (born, followed) = (parents.clock()?, children.clock()?);
    let (first, last_parent) = parents.span(born, parents.newest())?;
    let (first_child, last_child) = children.span(followed, children.newest())?;
    // The children of an earlier parent may not have been read.
    let first = if children.is_whole() { first } else { first.max(first_child) };
    let last = last_parent.max(last_child);

    let mut times_of = HashMap::<_, Vec<Time>>::new();
    for row in children.newest() {
        times_of.entry(*column.labels.get(row)?).or_default().extend(followed.times[row]);
    }
    // Each parent's time, and how long its first child took.
    let waited = Vec::from_iter(parents.newest().filter_map(|row| {
        let (at, key) = (born.times[row].filter(|at| *at >= first)?, (*key.labels.get(row)?)?);
        let child = times_of.get(&Some(key)).and_then(|times| times.iter().find(|it| **it >= at));
        Some((at, child.map(|child| child - at)))
    }));
    let mut delays = Vec::from_iter(waited.iter().filter_map(|(_, delay)| *delay));
    delays.sort_unstable();
    if delays.len() < FEWEST_PARENTS {
        return None;
    }
    let usual = (quantile(&delays, 0.99) * 5 / 4).min(quantile(&delays, 0.9) * 4);
    let wait = wait_of_at_least(usual).filter(|wait| *wait <= (last_parent - first) / 3)?;
    let judged = || waited.iter().filter(|(at, _)| at + wait <= last);
    let all = judged().count() as f64;
    let missing = judged().filter(|(_, delay)| delay.is_none_or(|it| it > wait)).count() as f64;
    if missing == 0.0 || missing > MOST_MISSING * all {
        return None;
    }

    let (parent, child, wait) = (parents.written(), children.written(), lasting(wait));
    let rule = format!(
        "DEFINE EVENT parent AS INSERT ON {parent} OCCURS AT {} PER {};\n\
         DEFINE EVENT child AS INSERT ON {child} OCCURS AT {} PER {};\n\
         ON parent FOLLOWED-BY NOT child FOR {wait}",
        born.written(),
        key.written(),
        followed.written(),
        column.written(),
    );
    let why = format!(
        "Of {} in {parent}, {} got a row in {child} within {wait}, half of them within {}, and {} \
         did not.",
        counted(all, "row"),
        percent(all - missing, all),
        lasting(quantile(&delays, 0.5).max(SECOND)),
        figure(missing),
    );
    let references = children.columns.iter().filter_map(|it| it.reference.as_ref());
    let by = match references.filter(|it| it.table == parents.table.name).count() {
        1 => "",
        _ => &column.name,
    };
    let idea = Idea::new(Kind::Missing, parents, &["without", &child, by], rule, why);
    Some(Idea { count: missing, period: Some((first, last)), ..idea.using(BY_ARRIVAL) })
}
