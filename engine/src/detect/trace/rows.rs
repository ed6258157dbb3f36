//! The latest rows of each table and operation, and the items of those that no fact is about.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::item::{Item, Outcome};
use super::kept::Kept;
use super::slim::size_of_change;
use super::words::{count, table_name};
use super::{Place, tell};
use crate::change::Change;
use crate::detect::fact::Entry;
use crate::limits::TRACE_EVENTS;
use crate::plan::Plan;
use crate::time::Time;

const OMISSIONS: usize = 100;

/// Sorts the items of one moment: a row's batch, and its place in that.
type Order = (u64, usize);

#[derive(Clone)]
pub(super) struct Row {
    pub place: Place,
    pub index: usize,
    pub change: Arc<Change>,
}

/// Changes that are not in the log.
#[derive(Clone)]
pub(super) struct Omitted {
    pub table: Arc<str>,
    pub mark: i64,
    pub at: Time,
    /// How many the trigger's filter passed over, or why they were lost.
    pub why: Result<u64, String>,
}

#[derive(Default)]
pub(super) struct Lane {
    rows: VecDeque<Row>,
    omitted: VecDeque<Omitted>,
    pub bytes: usize,
    pub lost_until: Option<Time>,
}

impl Row {
    fn bytes(&self) -> usize {
        2 * size_of::<Row>() + size_of_change(&self.change)
    }
}

impl Lane {
    /// `lost` is the time of the last of those before them that are not kept.
    pub fn extend(&mut self, rows: impl Iterator<Item = Row>, lost: Option<Time>) {
        if lost.is_some() {
            self.rows.clear();
            (self.bytes, self.lost_until) = (0, self.lost_until.max(lost));
        }
        for row in rows {
            if self.rows.len() == TRACE_EVENTS {
                self.pop();
            }
            self.bytes += row.bytes();
            self.rows.push_back(row);
        }
    }

    pub fn omit(&mut self, omitted: Omitted) {
        if self.omitted.len() == OMISSIONS {
            self.lost_until = self.lost_until.max(self.omitted.pop_front().map(|it| it.at));
        }
        self.omitted.push_back(omitted);
    }

    pub fn append(&mut self, later: Lane) {
        self.lost_until = self.lost_until.max(later.lost_until);
        self.extend(later.rows.into_iter(), None);
        later.omitted.into_iter().for_each(|omitted| self.omit(omitted));
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            self.pop();
        }
        self.rows.shrink_to(2 * self.rows.len());
    }

    fn pop(&mut self) {
        let Some(row) = self.rows.pop_front() else { return };
        self.bytes -= row.bytes();
        self.lost_until = self.lost_until.max(Some(row.change.written));
    }

    /// Of two lanes of one table, that with the greater one goes further, or else further back.
    pub fn reach(&self) -> (Option<i64>, usize) {
        let last = self.rows.back().map(|row| row.place.1);
        (last.max(self.omitted.back().map(|it| it.mark)), self.rows.len())
    }

    /// A copy of what has come after a mark.
    pub fn after(&self, mark: i64) -> Lane {
        let rows = VecDeque::from_iter(self.rows.iter().filter(|it| it.place.1 > mark).cloned());
        let omitted = self.omitted.iter().filter(|it| it.mark > mark).cloned().collect();
        Lane { rows, omitted, ..*self }
    }

    pub fn omissions(&self) -> impl Iterator<Item = Item> {
        self.omitted.iter().map(|Omitted { table, at, why, .. }| {
            let table = table_name(table);
            let (outcome, sentence) = match why {
                Ok(rows) => (
                    Outcome::Filtered,
                    format!(
                        "The trigger on {table} passed over {} of one large statement, which met \
                         no rule's condition. Their values were not recorded.",
                        count(*rows as usize, "row", "rows")
                    ),
                ),
                Err(why) => (Outcome::Unjudged, format!("A change to {table} was lost: {why}.")),
            };
            Item::remark(*at, outcome, sentence)
        })
    }
}

/// The rows that no turn has been found for yet. A row and a turn each hold a copy of their own if
/// it was cut or dated back, so they are paired by value.
pub(super) struct Unclaimed<'t>(HashMap<u64, (bool, VecDeque<&'t Row>)>);

fn fingerprint(change: &Change) -> u64 {
    let rows = [change.old_row(), change.new_row()];
    let fields = Vec::from_iter(rows.into_iter().flatten().flat_map(|row| row.fields()));
    FixedState::default().hash_one((
        &change.table,
        change.op,
        change.written - change.delay,
        fields,
    ))
}

impl<'t> Unclaimed<'t> {
    pub fn of(lanes: &'t [Lane]) -> Self {
        let mut all = HashMap::<_, (_, VecDeque<_>)>::default();
        for row in lanes.iter().flat_map(|lane| &lane.rows) {
            all.entry(fingerprint(&row.change)).or_default().1.push_back(row);
        }
        Unclaimed(all)
    }

    /// Takes out the row that a turn followed from, and those that are just like it.
    pub fn claim(&mut self, turn: &[&Entry]) -> Option<Order> {
        let event = tell::cause(turn)?;
        let (is_claimed, rows) = self.0.get_mut(&fingerprint(event.change.as_ref()?))?;
        *is_claimed = true;
        rows.pop_front().map(|row| (row.place.0, row.index))
    }

    pub fn tell(self, kept: &Kept, mut may_show: impl FnMut(&Plan) -> bool) -> Vec<(Order, Item)> {
        let rows = self.0.into_values().filter(|(is_claimed, _)| !is_claimed);
        let mut rows = Vec::from_iter(rows.flat_map(|(_, rows)| rows));
        rows.sort_by_key(|row| (row.place.0, row.index));
        let era = |row: &Row| kept.plan_at(row.place).map(|plan| plan.map(std::ptr::from_ref));
        let mut items = Vec::new();
        for rows in rows.chunk_by(|a, b| era(a) == era(b)) {
            let order = |row: &Row| (row.place.0, row.index);
            match kept.plan_at(rows[0].place) {
                Some(Some(plan)) if may_show(plan) => items.extend(rows.iter().filter_map(|row| {
                    let had_no_fact = kept.lost_until < Some(row.change.written);
                    Some((order(row), tell::passed_over(plan, &row.change, had_no_fact)?))
                })),
                Some(None) => items.extend(rows.last().map(|last| {
                    let changes = count(rows.len(), "change", "changes");
                    let sentence = format!("The rule could not run, and did not judge {changes}.");
                    (order(last), Item::remark(last.change.written, Outcome::Unjudged, sentence))
                })),
                _ => {}
            }
        }
        items
    }
}
