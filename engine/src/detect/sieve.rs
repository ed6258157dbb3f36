//! An index over one batch of changes, which many detectors share.
//!
//! Where each step's condition begins with `column = constant`, a row with another value only moves
//! the clock and the counts. So a detector looks up its rows, and passes the rest all at once.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::eval::column;
use super::{Database, Detector, Interrupted};
use crate::change::{Change, Op};
use crate::plan::{Comparison, Expr, Plan, Side, Source, Step, StepId, Steps};
use crate::row::Type;
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

/// A batch of changes, indexed by the columns that detectors have asked for so far.
pub struct Sieve<'c> {
    changes: &'c [Arc<Change>],
    lanes: Vec<Lane>,
}

/// The row events of one table and operation.
struct Lane {
    table: Arc<str>,
    op: Op,
    /// The place of each in the batch, and the latest write time up to it.
    rows: Vec<(usize, Time)>,
    indexes: Vec<Index>,
}

struct Index {
    column: (Side, String, Type),
    places: HashMap<Key, SmallVec<[usize; 2]>>,
    /// Every rule has to meet these rows, to list its error.
    unreadable: Vec<usize>,
}

/// The equality that a step's condition begins with.
struct Guard<'p> {
    side: Side,
    name: &'p str,
    index: usize,
    kind: &'p Type,
    value: &'p Value<'static>,
}

impl<'c> Sieve<'c> {
    /// Costs nothing until it is used.
    pub fn new(changes: &'c [Arc<Change>]) -> Sieve<'c> {
        Sieve { changes, lanes: Vec::new() }
    }

    fn lane(&mut self, table: &Arc<str>, op: Op) -> usize {
        let known = self.lanes.iter().position(|lane| lane.op == op && lane.table == *table);
        known.unwrap_or_else(|| {
            // A batch's rows share their table's name, which saves comparing it.
            let (mut rows, mut latest, mut name) = (Vec::new(), Time::MIN, None);
            for (place, change) in self.changes.iter().enumerate() {
                let is_of_table = name.is_some_and(|name| Arc::ptr_eq(name, &change.table))
                    || change.table == *table;
                if change.op == op && is_of_table && !change.is_statement() {
                    name = Some(&change.table);
                    latest = latest.max(change.written - change.delay);
                    rows.push((place, latest));
                }
            }
            self.lanes.push(Lane { table: table.clone(), op, rows, indexes: Vec::new() });
            self.lanes.len() - 1
        })
    }

    /// How many of a lane's rows come before a place.
    fn count_before(&self, lane: usize, place: usize) -> usize {
        let rows = &self.lanes[lane].rows;
        // Only the changes of other lanes can make it fewer than the place.
        let most = place.min(rows.len());
        let least = place.saturating_sub(self.changes.len() - rows.len()).min(most);
        least + rows[least..most].partition_point(|(at, _)| *at < place)
    }

    /// The places of a lane's rows that may pass the guard.
    fn find(&mut self, lane: usize, guard: &Guard<'_>) -> impl Iterator<Item = usize> {
        let Lane { rows, indexes, .. } = &mut self.lanes[lane];
        let is_own = |Index { column: (side, name, kind), .. }: &Index| {
            (*side, name.as_str(), kind) == (guard.side, guard.name, guard.kind)
        };
        let at = indexes.iter().position(is_own).unwrap_or_else(|| {
            let rows = rows.iter().map(|(place, _)| (*place, &*self.changes[*place]));
            indexes.push(Index::new(rows, guard));
            indexes.len() - 1
        });
        let Index { places, unreadable, .. } = &indexes[at];
        places.get(&key(guard.value, guard.kind)).into_iter().flatten().chain(unreadable).copied()
    }
}

impl Index {
    fn new<'c>(rows: impl Iterator<Item = (usize, &'c Change)>, guard: &Guard<'_>) -> Index {
        let Guard { side, name, index, kind, .. } = *guard;
        let (mut places, mut unreadable) = (HashMap::<_, SmallVec<_>>::default(), Vec::new());
        for (place, change) in rows {
            match side.of(change).map_or(Ok(Value::Null), |row| column(row, name, index, kind)) {
                Ok(value) => places.entry(key(&value, kind)).or_default().push(place),
                Err(_) => unreadable.push(place),
            }
        }
        Index { column: (side, name.into(), kind.clone()), places, unreadable }
    }
}

fn key(value: &Value<'_>, kind: &Type) -> Key {
    let mut key = Key::default();
    key.push(value, kind);
    key
}

impl<'p> Guard<'p> {
    /// None if a row that fails the step's condition could still matter.
    fn of(plan: &'p Plan, id: StepId) -> Option<Guard<'p>> {
        let Step { conditions, plain, notes, .. } = &plan.steps[id];
        if !plan.may_skip_failing_rows(id) || !notes.is_empty() {
            return None;
        }
        let Expr::Compare(Comparison::Equal, pair) = &conditions[..*plain].first()?.expr else {
            return None;
        };
        let ([Expr::Column { side, name, index, kind, .. }, Expr::Const(value)]
        | [Expr::Const(value), Expr::Column { side, name, index, kind, .. }]) = &**pair
        else {
            return None;
        };
        let is_exact = matches!(value, Value::Bool(_) | Value::Int(_) | Value::Text(_));
        is_exact.then_some(Guard { side: *side, name, index: *index, kind, value })
    }
}

/// A lane as one detector reads it.
struct Reading {
    lane: usize,
    steps: Steps,
    /// How many of its rows have been pushed or passed.
    done: usize,
}

impl Detector {
    /// The same as [`Detector::push`] with the sieve's changes, and often much faster.
    pub fn push_sifted(
        &mut self,
        sieve: &mut Sieve<'_>,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let plan = Arc::clone(&self.plan);
        let Some((mut readings, places)) = self.sift(&plan, sieve) else {
            return self.push(sieve.changes, database);
        };
        for run in places.chunk_by(|place, next| place + 1 == *next) {
            let (start, end) = (run[0], run[0] + run.len());
            self.pass_before(start, &mut readings, sieve, database)?;
            self.push(&sieve.changes[start..end], database)?;
            readings.iter_mut().for_each(|it| it.done = sieve.count_before(it.lane, end));
        }
        self.pass_before(usize::MAX, &mut readings, sieve, database)
    }

    /// The rule's lanes, and the places of the rows that may pass a step, in order.
    fn sift(&self, plan: &Plan, sieve: &mut Sieve<'_>) -> Option<(Vec<Reading>, Vec<usize>)> {
        // Any row at all makes a rule drop what is over a cap that was lowered.
        let is_over = self.partial_matches() > plan.options.max_partial;
        if is_over || self.reorder.is_some() {
            return None;
        }
        let (mut readings, mut places) = (Vec::<Reading>::new(), Vec::new());
        for (id, step) in plan.steps.iter().enumerate() {
            // Other kinds of step have events between the rows, which take positions.
            let Source::Rows { table, ops, statement: false } = &step.source else { return None };
            let guard = Guard::of(plan, id).filter(|_| !ops.contains(&Op::Truncate))?;
            for op in ops {
                let lane = sieve.lane(&plan.tables[*table].name, *op);
                places.extend(sieve.find(lane, &guard));
                match readings.iter_mut().find(|reading| reading.lane == lane) {
                    Some(reading) => reading.steps |= Steps::of(id),
                    None => readings.push(Reading { lane, steps: Steps::of(id), done: 0 }),
                }
            }
        }
        places.sort_unstable();
        places.dedup();
        Some((readings, places))
    }

    /// Does what the rows before `place` would, given that they fail every step.
    fn pass_before(
        &mut self,
        place: usize,
        readings: &mut [Reading],
        sieve: &Sieve<'_>,
        database: &mut dyn Database,
    ) -> Result<(), Interrupted> {
        let mut latest = None;
        for Reading { lane, steps, done } in readings {
            let passed = &sieve.lanes[*lane].rows[*done..sieve.count_before(*lane, place)];
            latest = latest.max(passed.last().map(|(_, written)| *written));
            *done += passed.len();
            self.position += passed.len() as u64;
            steps.iter().for_each(|step| self.output.steps[step].0 += passed.len() as u64);
        }
        latest.map_or(Ok(()), |time| self.advance(time, database))
    }
}
