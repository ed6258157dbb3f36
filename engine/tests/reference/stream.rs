//! The reference matcher's view of a whole stream: its order, keys, valid intervals, counts and
//! derived events. Times are whole seconds.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::matches::{Match, Search, holds, pick};
use crate::rule::{Detected, Source, Step};

/// When every rule starts.
pub const START: i64 = 1003;

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub table: char,
    pub time: i64,
    pub k: Option<i64>,
    pub j: Option<i64>,
    pub kind: i64,
    pub v: Option<i64>,
}

/// `None` for no key; NULL is a key.
type Key = Option<Option<i64>>;

/// What is compared of a firing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fired {
    pub span: (i64, i64),
    pub key: Key,
    /// Each step's id with its row's id, or 0 for a tick.
    pub events: Vec<(usize, i64)>,
}

/// A point in the rule's order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub time: i64,
    /// Ticks, rows, deadlines.
    phase: u8,
    serial: usize,
    /// Derived events follow what completed them, breadth first.
    depth: usize,
    path: Vec<(usize, usize)>,
}

impl Place {
    fn new(time: i64, phase: u8, serial: usize) -> Place {
        Place { time, phase, serial, ..Place::default() }
    }

    pub fn deadline(time: i64, owner: usize) -> Place {
        Place::new(time, 2, owner)
    }
}

pub struct Event {
    pub step: usize,
    pub at: Place,
    pub begin: Place,
    pub row: Option<Row>,
    key: Key,
    inner: Vec<Rc<Event>>,
}

impl Event {
    /// The rows and ticks behind it.
    pub fn flatten(&self) -> Vec<&Event> {
        match self.inner.is_empty() {
            true => vec![self],
            false => self.inner.iter().flat_map(|event| event.flatten()).collect(),
        }
    }
}

/// Whether a row meets the parts of a step's condition that read no other.
pub fn meets(step: &Step, row: Row) -> bool {
    let Source::Rows { kinds: (low, high), check, .. } = &step.source else { return false };
    let (at, begin, inner) = Default::default();
    let event = [Rc::new(Event { step: step.id, at, begin, row: Some(row), key: None, inner })];
    let own = check.filter(|check| check.reads().all(|read| read == step.id));
    (*low..=*high).contains(&row.kind) && own.is_none_or(|check| holds(&check, &event))
}

/// The firings under each of `reports` until `horizon`, or `None` if there are too many matches.
pub fn firings(
    rule: &Detected,
    rows: &[Row],
    horizon: i64,
    reports: &[&str],
) -> Option<Vec<Vec<Fired>>> {
    let stream = Stream { rule, rows, horizon, budget: Cell::new(20_000) };
    let matches = stream.matches(rule, usize::MAX);
    let under = |report: &&str| {
        let mut all: Vec<_> = fire(&matches, report).iter().map(describe).collect();
        all.sort();
        all
    };
    (stream.budget.get() > 0).then(|| reports.iter().map(under).collect())
}

fn describe((key, found): &(Key, Match)) -> Fired {
    let events = found.events.iter().flat_map(|event| event.flatten());
    let mut events: Vec<_> = events.map(|e| (e.step, e.row.map_or(0, |row| row.id))).collect();
    events.sort_unstable();
    Fired { span: (found.begin.time, found.end.time), key: *key, events }
}

/// Which valid intervals are open from each place on.
type Validity = BTreeMap<Place, Vec<bool>>;
type Found = BTreeMap<Key, (Vec<Match>, Validity)>;

/// A match with no keyed event fires once, for no key, and for each key that is valid on its own.
fn fire(matches: &Found, report: &str) -> Vec<(Key, Match)> {
    let all =
        matches.iter().flat_map(|(key, (all, _))| pick(all, report).into_iter().map(|m| (*key, m)));
    let open = |key: &Key, at: &Place| matches[key].1.range(..=at).next_back().unwrap().1;
    all.filter(|(key, found)| {
        let mut gates = open(key, &found.end).iter().zip(open(&None, &found.end));
        key.is_none()
            || found.events.iter().any(|e| e.key.is_some())
            || gates.any(|(for_key, for_all)| *for_key && !for_all)
    })
    .collect()
}

struct Stream<'s> {
    rule: &'s Detected,
    rows: &'s [Row],
    horizon: i64,
    budget: Cell<usize>,
}

impl Stream<'_> {
    fn matches(&self, detected: &Detected, owner: usize) -> Found {
        let is_bound = |step: &Step| detected.bounds().any(|bound| bound.id == step.id);
        let steps = detected.steps();
        let mut events: Vec<_> = steps.iter().flat_map(|s| self.events(s, is_bound(s))).collect();
        events.sort_by(|a, b| a.at.cmp(&b.at));
        let view = self.view(detected);
        let keys: BTreeSet<_> = events.iter().map(|event| event.key).chain([None]).collect();
        let of_key = |key: Key| {
            let sees = |other: Key| other.is_none() || other == key;
            let events: Vec<_> = events.iter().filter(|e| sees(e.key)).cloned().collect();
            let view: Vec<_> = view.iter().filter(|v| sees(v.0)).map(|v| v.1.clone()).collect();
            let (mut all, mut validity) = (Vec::new(), Validity::new());
            for (events, end) in self.valid_intervals(detected, &events, &mut validity) {
                let search = Search { events: &events, view: &view, owner, budget: &self.budget };
                let found = search.matches(&detected.pattern, &[], &Place::default());
                all.extend(found.into_iter().filter(|found| found.end < end));
            }
            (key, (all, validity))
        };
        keys.into_iter().map(of_key).collect()
    }

    /// Every row of a step's table, with the key that the step gives it.
    fn rows_of(&self, step: &Step) -> Vec<(Key, Place, Row)> {
        let Source::Rows { table, per, .. } = step.source else { return Vec::new() };
        let of_table = self.rows.iter().enumerate().filter(|(_, row)| row.table == table);
        let key = |row: &Row| per.map(|column| if column == 'k' { row.k } else { row.j });
        of_table.map(|(serial, row)| (key(row), Place::new(row.time, 1, serial), *row)).collect()
    }

    fn view(&self, detected: &Detected) -> Vec<(Key, Place)> {
        let of_step = |step: &Step| match &step.source {
            Source::Derived { inner, rekeyed: false } => self.view(inner),
            _ => self.rows_of(step).into_iter().map(|(key, at, _)| (key, at)).collect(),
        };
        detected.steps().into_iter().flat_map(of_step).collect()
    }

    fn events(&self, step: &Step, is_bound: bool) -> Vec<Rc<Event>> {
        let simple = |key, at: Place, row| {
            Rc::new(Event { step: step.id, begin: at.clone(), at, row, key, inner: Vec::new() })
        };
        match &step.source {
            Source::Rows { kinds: (low, high), .. } => {
                let rows = self.rows_of(step).into_iter();
                let passing = rows.filter(|(.., row)| (*low..=*high).contains(&row.kind));
                passing.map(|(key, at, row)| simple(key, at, Some(row))).collect()
            }
            // Steps on one schedule share its ticks, and bounds come before other ticks.
            Source::Every(period) => {
                let same = |other: &&Step| matches!(other.source, Source::Every(p) if p == *period);
                let first = self.rule.all_steps().into_iter().filter(same).map(|s| s.id).min();
                let serial = first.filter(|_| !is_bound).unwrap_or(0);
                let times = (START + 1..=self.horizon).filter(|time| time % period == 0);
                times.map(|time| simple(None, Place::new(time, 0, serial), None)).collect()
            }
            Source::Derived { inner, rekeyed } => {
                let fired = fire(&self.matches(inner, step.id), "once").into_iter().enumerate();
                let derive = |(serial, (inner_key, found)): (usize, (Key, Match))| {
                    let mut at = Place { depth: found.end.depth + 1, ..found.end };
                    at.path.push((step.id, serial));
                    let last = found.events.last().and_then(|event| event.row);
                    let key = if *rekeyed { last.map(|row| row.k) } else { inner_key };
                    let (begin, inner) = (found.begin, found.events);
                    Rc::new(Event { step: step.id, at, begin, row: None, key, inner })
                };
                fired.map(derive).collect()
            }
        }
    }

    /// The events of each stretch in which the pattern is valid, with where the stretch ends.
    fn valid_intervals(
        &self,
        detected: &Detected,
        events: &[Rc<Event>],
        validity: &mut Validity,
    ) -> Vec<(Vec<Rc<Event>>, Place)> {
        let mut open: Vec<_> = detected.valid.iter().map(is_open_at_start).collect();
        validity.insert(Place::default(), open.clone());
        let mut counts = BTreeMap::new();
        let mut count = |step: &Step, together: &[Rc<Event>]| {
            let event = together.iter().find(|event| event.step == step.id)?;
            let nth = *counts.entry(step.id).and_modify(|nth| *nth += 1).or_insert(1);
            let (first, last) = step.counted.unwrap_or((1, None));
            (first..=last.unwrap_or(usize::MAX)).contains(&nth).then(|| event.clone())
        };
        let steps = detected.pattern.steps();
        let (mut intervals, mut current) = (Vec::new(), Vec::new());
        for together in events.chunk_by(|a, b| a.at == b.at) {
            let mut goes_on = open.is_empty();
            for (is_open, (from, to)) in open.iter_mut().zip(&detected.valid) {
                let [opens, closes] = [from, to]
                    .map(|step| step.as_ref().and_then(|step| count(step, together)).is_some());
                goes_on |= if *is_open { !closes } else { opens };
                *is_open = opens || (*is_open && !closes);
            }
            validity.insert(together[0].at.clone(), open.clone());
            if !goes_on {
                intervals.push((std::mem::take(&mut current), together[0].at.clone()));
            }
            if open.is_empty() || open.contains(&true) {
                current.extend(steps.iter().filter_map(|step| count(step, together)));
            }
        }
        intervals.push((current, Place::deadline(self.horizon, 0)));
        intervals
    }
}

/// Calendar bounds are worked out backwards.
fn is_open_at_start((from, to): &(Option<Step>, Option<Step>)) -> bool {
    let last_tick = |step: &Option<Step>| match step {
        Some(Step { source: Source::Every(period), counted: None, .. }) => {
            Some(START - START % period)
        }
        _ => None,
    };
    from.is_none() || (last_tick(from).is_some() && last_tick(from) >= last_tick(to))
}
