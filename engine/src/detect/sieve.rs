//! An index over one batch of changes, which many detectors share.
//!
//! Where each step's condition begins with `column = constant`, a row with another value only moves
//! the clock and the counts. So a detector looks up its rows, and passes the rest all at once.
//!
//! Where events have to be adjacent, such a row also breaks its key's run. The rows after it find
//! nothing left to break, so a detector looks up only the first.
//!
//! Even that look costs too much for thousands of rules. A [`Guard`] tells, without the detector,
//! that a batch has no row for a rule that keeps nothing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::eval::column;
use super::{Database, Detector, Interrupted};
use crate::change::{Change, Op};
use crate::plan::{Comparison, Expr, Gap, Matcher, Operator, Plan, Side, Source, Step, Steps};
use crate::row::Type;
use crate::time::Time;
use crate::value::Value;
use crate::value::key::Key;

/// Rows lie far apart if a rule takes fewer than one in so many.
const FAR_APART: usize = 32;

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
    /// When the last of them arrived.
    arrived: Time,
    indexes: Vec<Index>,
}

struct Index {
    columns: Vec<(Side, String, Type)>,
    places: HashMap<Key, SmallVec<[usize; 2]>>,
    /// Every rule has to meet these rows, to list its error.
    unreadable: Vec<usize>,
    /// The number of changes.
    batch: usize,
}

/// The equality that the only condition of a rule that keeps nothing begins with.
pub struct Guard {
    table: Arc<str>,
    ops: SmallVec<[Op; 3]>,
    column: (Side, Box<str>, usize, Type),
    value: Key,
    subject: u64,
}

/// The rows that a guard has turned away.
#[derive(Default)]
pub struct TurnedAway {
    /// The rule's step has seen so many.
    pub rows: u64,
    /// The rule is to be [advanced](Detector::advance) to this before it gets other rows.
    pub until: Option<Time>,
}

/// A column as a step reads it.
#[derive(Clone, Copy, PartialEq)]
struct Field<'p> {
    side: Side,
    name: &'p str,
    index: usize,
    kind: &'p Type,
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
            let mut arrived = Time::MIN;
            for (place, change) in self.changes.iter().enumerate() {
                let is_of_table = name.is_some_and(|name| Arc::ptr_eq(name, &change.table))
                    || change.table == *table;
                if change.op == op && is_of_table && !change.is_statement() {
                    name = Some(&change.table);
                    latest = latest.max(change.written - change.delay);
                    arrived = arrived.max(change.written);
                    rows.push((place, latest));
                }
            }
            self.lanes.push(Lane { table: table.clone(), op, rows, arrived, indexes: Vec::new() });
            self.lanes.len() - 1
        })
    }

    /// How many of a lane's rows come before a place.
    fn count_before(&self, lane: usize, place: usize) -> usize {
        count_before(place, &self.lanes[lane].rows, self.changes.len(), |(at, _)| *at)
    }

    /// Brings rows into the processor's cache. Those of one rule among thousands lie far apart, and
    /// only in a loop as short as this does it wait for several at once.
    fn fetch(&self, places: &[usize]) {
        if places.len() * FAR_APART < self.changes.len() {
            for change in places.iter().map(|place| &self.changes[*place]) {
                let first = change.new_row().and_then(|row| row.field(0));
                black_box((Arc::strong_count(change), change.op, change.table.len(), first));
            }
        }
    }

    /// A lane's rows by the values of some columns.
    fn index(&mut self, lane: usize, fields: &[Field<'_>]) -> &Index {
        let Lane { rows, indexes, .. } = &mut self.lanes[lane];
        let is_own = |index: &Index| {
            let columns = index.columns.iter().map(|(side, name, kind)| (*side, &**name, kind));
            columns.eq(fields.iter().map(|it| (it.side, it.name, it.kind)))
        };
        let at = indexes.iter().position(is_own).unwrap_or_else(|| {
            let (mut places, mut unreadable) = (HashMap::<_, SmallVec<_>>::default(), Vec::new());
            for (place, _) in rows.iter() {
                match key_of(fields, &self.changes[*place]) {
                    Some(key) => places.entry(key).or_default().push(*place),
                    None => unreadable.push(*place),
                }
            }
            let columns = fields.iter().map(|it| (it.side, it.name.into(), it.kind.clone()));
            let batch = self.changes.len();
            indexes.push(Index { columns: columns.collect(), places, unreadable, batch });
            indexes.len() - 1
        });
        &indexes[at]
    }
}

impl Index {
    /// The first row of a key from a place on.
    fn next(&self, key: &Key, from: usize) -> Option<usize> {
        let places = self.places.get(key)?;
        places.get(count_before(from, places, self.batch, |at| *at)).copied()
    }
}

/// How many of some `rows` of a batch of so many come before a place.
fn count_before<R>(
    place: usize,
    rows: &[R],
    batch: usize,
    place_of: impl Fn(&R) -> usize,
) -> usize {
    // Only the batch's other changes can make it fewer than the place.
    let most = place.min(rows.len());
    let least = place.saturating_sub(batch - rows.len()).min(most);
    least + rows[least..most].partition_point(|row| place_of(row) < place)
}

impl<'p> Field<'p> {
    fn of(expr: &'p Expr) -> Option<Field<'p>> {
        let Expr::Column { side, name, index, kind, .. } = expr else { return None };
        Some(Field { side: *side, name, index: *index, kind })
    }
}

/// None if a value cannot be read.
fn key_of(fields: &[Field<'_>], change: &Change) -> Option<Key> {
    let mut key = Key::default();
    for Field { side, name, index, kind } in fields {
        let value = side.of(change).map_or(Ok(Value::Null), |row| column(row, name, *index, kind));
        key.push(&value.ok()?, kind);
    }
    Some(key)
}

impl Guard {
    /// None if a row that fails it could do more than move the rule's clock.
    pub fn of(plan: &Plan) -> Option<Guard> {
        let is_plain = plan.is_stateless() && !plan.sorts_events() && plan.uncertainty.is_none();
        let (table, ops, Field { side, name, index, kind }, value) =
            equality(plan.steps.first().filter(|_| is_plain)?)?;
        let table = plan.tables[table].name.clone();
        Some(Guard {
            subject: BuildHasherDefault::<DefaultHasher>::new().hash_one((&table, ops)),
            table,
            ops: ops.into(),
            column: (side, name.into(), index, kind.clone()),
            value,
        })
    }

    /// A hash of the table and the operations. Guards that look at the same rows have the same.
    pub fn subject(&self) -> u64 {
        self.subject
    }

    /// None if a row may pass, or has to be listed as an error.
    pub fn turn_away(&self, sieve: &mut Sieve<'_>) -> Option<TurnedAway> {
        let (side, name, index, kind) = &self.column;
        let (field, mut all) =
            (Field { side: *side, name, index: *index, kind }, TurnedAway::default());
        for op in &self.ops {
            let lane = sieve.lane(&self.table, *op);
            let index = sieve.index(lane, &[field]);
            if !index.unreadable.is_empty() || index.places.contains_key(&self.value) {
                return None;
            }
            let rows = &sieve.lanes[lane].rows;
            all.rows += rows.len() as u64;
            all.until = all.until.max(rows.last().map(|(_, latest)| *latest));
        }
        Some(all)
    }
}

/// A step's table and operations, and the equality that its condition begins with. None if a row that
/// fails it could do more than break a run.
fn equality(step: &Step) -> Option<(usize, &[Op], Field<'_>, Key)> {
    // Other kinds of step have events between the rows, which take positions.
    let Source::Rows { table, ops, statement: false } = &step.source else { return None };
    let Step { conditions, plain, notes, occurs_at: None, track: None, .. } = step else {
        return None;
    };
    let Expr::Compare(Comparison::Equal, pair) = &conditions[..*plain].first()?.expr else {
        return None;
    };
    let ([column, Expr::Const(value)] | [Expr::Const(value), column]) = &**pair else {
        return None;
    };
    let (field, mut key) = (Field::of(column)?, Key::default());
    key.push(value, field.kind);
    let is_exact = matches!(value, Value::Bool(_) | Value::Int(_) | Value::Text(_));
    let is_of_rows = notes.is_empty() && !ops.contains(&Op::Truncate);
    (is_exact && is_of_rows).then_some((*table, ops, field, key))
}

/// Whether a key's run can begin only with a row of that key, and not with a deadline or for all keys.
fn has_runs_of_rows(plan: &Plan, matcher: &Matcher) -> bool {
    let ends_in_time = |part: usize| {
        let mut inside =
            matcher.nodes[..=part].iter().filter(|it| it.steps.meets(matcher.nodes[part].steps));
        inside.any(|node| matches!(node.operator, Operator::Wait { .. }))
    };
    let follows_wait = matcher.nodes.iter().any(|node| match node.operator {
        Operator::Then(before, Gap::Nothing, _)
        | Operator::Repeat { body: before, gap: Gap::Nothing, .. } => ends_in_time(before),
        _ => false,
    });
    !follows_wait && plan.steps.iter().all(|step| step.key.len() == plan.steps[0].key.len())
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
        let arrived = readings.iter().map(|it| sieve.lanes[it.lane].arrived).max();
        let arrived = arrived.filter(|_| plan.matchers.iter().any(|it| !it.view.is_empty()));
        // Where runs are broken, every row leaves facts. Elsewhere most fail a condition, and leave none.
        if arrived.is_some() {
            self.output.facts.expect(places.len());
        }
        let runs = places.chunk_by(|place, next| place + 1 == *next);
        let (count, mut done) = (sieve.changes.len(), 0);
        for (start, end) in runs.map(|run| (run[0], run[0] + run.len())).chain([(count, count)]) {
            // Deferred rows are sorted anew, so any of them may come to break a run.
            if arrived.is_some_and(|time| self.may_defer(&plan, time)) {
                return self.push(&sieve.changes[done..], database);
            }
            self.pass_before(start, &mut readings, sieve, database)?;
            if start < end {
                self.push(&sieve.changes[start..end], database)?;
                readings.iter_mut().for_each(|it| it.done = sieve.count_before(it.lane, end));
            }
            done = end;
        }
        Ok(())
    }

    /// The rule's lanes, and the places of the rows that may pass a step or break a run, in order.
    fn sift(&self, plan: &Plan, sieve: &mut Sieve<'_>) -> Option<(Vec<Reading>, Vec<usize>)> {
        // Any row at all makes a rule drop what is over a cap that was lowered.
        let is_over = self.partial_matches() > plan.options.max_partial;
        let [matcher] = &plan.matchers[..] else { return None };
        let is_plain = matcher.view.is_empty() || has_runs_of_rows(plan, matcher);
        if is_over || !is_plain || self.reorder.is_some() || plan.uncertainty.is_some() {
            return None;
        }
        let (mut readings, mut places) = (Vec::<Reading>::new(), Vec::new());
        let mut view = Vec::new();
        for (id, step) in plan.steps.iter().enumerate() {
            let (table, ops, field, value) = equality(step)?;
            for op in ops {
                let lane = sieve.lane(&plan.tables[table].name, *op);
                let index = sieve.index(lane, &[field]);
                places.extend(
                    index.places.get(&value).into_iter().flatten().chain(&index.unreadable),
                );
                match readings.iter_mut().find(|reading| reading.lane == lane) {
                    Some(reading) => reading.steps |= Steps::of(id),
                    None => readings.push(Reading { lane, steps: Steps::of(id), done: 0 }),
                }
                if matcher.view.has(id) {
                    let key = step.key.iter().map(|(_, part)| Field::of(&part.expr));
                    let keyed = (lane, key.collect::<Option<Vec<_>>>()?);
                    view.extend(Some(keyed).filter(|it| !view.contains(it)));
                }
            }
        }
        places.sort_unstable();
        places.dedup();
        sieve.fetch(&places);
        if !view.is_empty() {
            let breakers = self.breakers(sieve, &view, &places);
            sieve.fetch(&breakers);
            places.extend(breakers);
            places.sort();
            places.dedup();
        }
        Some((readings, places))
    }

    /// The first row of each key that has partial matches, and the next of its key after each row
    /// that `may_pass`. The `view` has the lanes, each with the columns of a key.
    fn breakers(
        &self,
        sieve: &mut Sieve<'_>,
        view: &[(usize, Vec<Field<'_>>)],
        may_pass: &[usize],
    ) -> Vec<usize> {
        let mut taken = Vec::new();
        for (lane, fields) in view {
            let Lane { table, op, .. } = &sieve.lanes[*lane];
            let rows = may_pass.iter().map(|place| (*place, &sieve.changes[*place]));
            let own = rows.filter(|(_, change)| change.op == *op && change.table == *table);
            taken.extend(own.filter_map(|(place, change)| Some((key_of(fields, change)?, place))));
        }
        let (running, mut found) = (&self.matchers[0], Vec::new());
        for (lane, fields) in view {
            let index = sieve.index(*lane, fields);
            found.extend(&index.unreadable);
            found.extend(taken.iter().filter_map(|(key, place)| index.next(key, place + 1)));
            // By the rule's keys or by the batch's, whichever are fewer.
            if running.partitions.len() < index.places.len() {
                let open = running.partitions.iter().filter(|it| !it.attempts.is_empty());
                found.extend(open.filter_map(|partition| index.next(&partition.key, 0)));
            } else {
                let is_open = |key: &&Key| !running.partition(key).attempts.is_empty();
                found.extend(
                    index.places.keys().filter(is_open).filter_map(|key| index.next(key, 0)),
                );
            }
        }
        found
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
