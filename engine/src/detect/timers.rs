//! The timers of `DUE`, by key and by moment. The newest hold their rows, and the others have
//! theirs on a [`Shelf`] if there is one.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::compute::Interrupted;
use super::shelf::{self, Shelf};
use super::tracked::Tracked;
use crate::change::Change;
use crate::plan::{Plan, Source, StepId};
use crate::row::{Layout, Row};
use crate::time::Time;
use crate::value::key::Key;

/// About the most bytes of rows that go to the shelf at once.
const PUT_BYTES: usize = 1 << 20;
/// The most rows, and about the most kilobytes, that are fetched for the timers that are next.
const FETCH_ROWS: usize = 1000;
const FETCH_KILOBYTES: usize = 512;

#[derive(Default)]
pub(super) struct Timers {
    /// Each is one allocation, which the indexes share.
    pub all: Tracked<Shared, ()>,
    queue: BTreeSet<ByMoment>,
    /// The timers that have fired, by when their rows were read.
    fired: BTreeSet<(Time, Shared)>,
    /// The steps whose existing rows have been read, with the moment's text at that time.
    pub seeded: Vec<(StepId, String)>,
    /// While a step's rows are read: its timers whose rows have not been found yet.
    unfound: Option<(StepId, BTreeSet<Shared>)>,
    shelf: Option<Arc<dyn Shelf>>,
    /// Those whose rows could go to the shelf, and about how much memory these take.
    held: BTreeSet<Shared>,
    held_bytes: usize,
    /// Of the rows on the shelf.
    pub layouts: Vec<Arc<Layout>>,
    /// The rows of the timers that are next, by their numbers. `None` is one that is lost.
    fetched: HashMap<u64, Option<Arc<Change>>>,
    /// The numbers that no timer needs any more, and that the next save frees.
    freed: Vec<Range<u64>>,
}

/// With no count of weak references, a timer fits a block of 64 bytes.
pub(super) type Shared = triomphe::Arc<Timer>;

/// A step and a primary key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimerId(pub StepId, pub Key);

/// Timers compare by their ids alone.
pub(super) struct Timer {
    pub id: TimerId,
    pub moment: Time,
    pub row: Kept,
}

pub(super) enum Kept {
    Held(Arc<Change>),
    Shelved {
        number: u64,
        kilobytes: u16,
        layout: u32,
    },
    /// It came from reading the table and has fired, but the write that made it may still be unread.
    Fired(Arc<Change>),
}

impl Timer {
    pub fn has_fired(&self) -> bool {
        matches!(self.row, Kept::Fired(_))
    }

    fn number(&self) -> Option<u64> {
        if let Kept::Shelved { number, .. } = self.row { Some(number) } else { None }
    }
}

impl Borrow<TimerId> for Shared {
    fn borrow(&self) -> &TimerId {
        &self.id
    }
}

impl PartialEq for Timer {
    fn eq(&self, other: &Timer) -> bool {
        self.id == other.id
    }
}

impl Eq for Timer {}

impl PartialOrd for Timer {
    fn partial_cmp(&self, other: &Timer) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Timer {
    fn cmp(&self, other: &Timer) -> Ordering {
        self.id.cmp(&other.id)
    }
}

/// Half the size of a moment and a timer side by side.
struct ByMoment(Shared);

impl PartialEq for ByMoment {
    fn eq(&self, other: &ByMoment) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByMoment {}

impl PartialOrd for ByMoment {
    fn partial_cmp(&self, other: &ByMoment) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ByMoment {
    fn cmp(&self, other: &ByMoment) -> Ordering {
        (self.0.moment, &self.0.id).cmp(&(other.0.moment, &other.0.id))
    }
}

fn size(change: &Change) -> usize {
    256 + change.old_row().into_iter().chain(change.new_row()).map(Row::size).sum::<usize>()
}

impl Timers {
    pub fn next(&self) -> Option<Time> {
        self.queue.first().map(|ByMoment(timer)| timer.moment)
    }

    /// The one that is next, if it is due by `time`.
    pub fn first_by(&self, time: Time) -> Option<Shared> {
        self.waiting().next().filter(|timer| timer.moment <= time).cloned()
    }

    /// Those that have yet to fire, soonest first.
    pub fn waiting(&self) -> impl Iterator<Item = &Shared> {
        self.queue.iter().map(|ByMoment(timer)| timer)
    }

    pub fn get(&self, id: &TimerId) -> Option<&Shared> {
        self.all.get_key_value(id).map(|(timer, ())| timer)
    }

    pub fn set(&mut self, timer: Timer) {
        self.cancel(&timer.id);
        let timer = Shared::new(timer);
        self.index(timer.clone());
        self.all.insert(timer, ());
    }

    fn index(&mut self, timer: Shared) {
        if let Kept::Held(change) = &timer.row {
            self.held_bytes += size(change);
            self.held.insert(timer.clone());
        }
        match &timer.row {
            Kept::Fired(change) => self.fired.insert((change.written, timer.clone())),
            _ => self.queue.insert(ByMoment(timer.clone())),
        };
    }

    pub fn cancel(&mut self, id: &TimerId) -> Option<Shared> {
        let timer = self.get(id)?.clone();
        self.all.remove(&timer);
        match &timer.row {
            Kept::Held(change) => {
                self.held_bytes -= size(change);
                self.held.remove(id);
            }
            Kept::Shelved { number, .. } => {
                self.fetched.remove(number);
                self.freed.push(*number..number + 1);
            }
            Kept::Fired(change) => drop(self.fired.take(&(change.written, timer.clone()))),
        }
        self.queue.remove(&ByMoment(timer.clone()));
        Some(timer)
    }

    /// Forgets the fired timers of rows read before `now`, as the writes behind those are all in.
    pub fn expire(&mut self, now: Time) {
        while self.fired.first().is_some_and(|(read, _)| *read < now) {
            self.fired.pop_first().and_then(|(_, timer)| self.all.remove(&timer));
        }
    }

    fn unfound(&mut self, step: StepId) -> &mut BTreeSet<Shared> {
        let waiting = self.all.keys().filter(|timer| timer.id.0 == step && !timer.has_fired());
        self.unfound.take_if(|(of_step, _)| *of_step != step);
        &mut self.unfound.get_or_insert_with(|| (step, waiting.cloned().collect())).1
    }

    /// Takes timers for rows that a table holds. One that is there with the same row stays as it is.
    pub fn find(
        &mut self,
        plan: &Plan,
        rows: Vec<(TimerId, Time, Arc<Change>)>,
    ) -> Result<(), Interrupted> {
        for (id, ..) in &rows {
            self.unfound(id.0).remove(id);
        }
        let known = |(id, moment, _): &(TimerId, Time, Arc<Change>)| {
            self.get(id).filter(|timer| timer.moment == *moment).cloned()
        };
        let known = Vec::from_iter(rows.iter().map(known));
        let mut before =
            self.changes_of(plan, &Vec::from_iter(known.iter().flatten()))?.into_iter();
        for ((id, moment, change), known) in rows.into_iter().zip(known) {
            let before = known.and_then(|_| before.next()?);
            if before.is_none_or(|before| before.new_row() != change.new_row()) {
                self.set(Timer { id, moment, row: Kept::Held(change) });
            }
        }
        self.shelve()
    }

    /// Cancels a step's timers whose rows [`find`](Self::find) has not been given.
    pub fn cancel_unfound(&mut self, step: StepId) {
        for timer in std::mem::take(self.unfound(step)) {
            self.cancel(&timer.id);
        }
        self.unfound = None;
        // Rows come in the order of their keys, which leaves every node of a tree half empty.
        self.all.compact();
        self.queue = std::mem::take(&mut self.queue).into_iter().collect();
    }

    pub fn clear(&mut self, step: StepId) {
        for timer in Vec::from_iter(self.all.keys().filter(|timer| timer.id.0 == step).cloned()) {
            self.cancel(&timer.id);
        }
    }

    /// What is on it beyond these timers' rows was put there after they were saved.
    pub fn set_shelf(&mut self, shelf: Arc<dyn Shelf>) {
        if self.shelf.is_none() {
            let last = self.waiting().filter_map(|timer| timer.number()).max().unwrap_or(0);
            self.freed.push(last + 1..shelf.last() + 1);
            self.shelf = Some(shelf);
        }
    }

    /// Once the rows in memory are too many, moves them all to the shelf.
    pub fn shelve(&mut self) -> Result<(), Interrupted> {
        let is_full = |shelf: &&Arc<dyn Shelf>| self.held_bytes > shelf.room();
        let Some(shelf) = self.shelf.as_ref().filter(is_full).cloned() else { return Ok(()) };
        let mut held = Vec::from_iter(self.held.iter().cloned()).into_iter().peekable();
        while held.peek().is_some() {
            let (mut timers, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
            while let Some(timer) = held.next_if(|_| bytes < PUT_BYTES) {
                let Kept::Held(change) = &timer.row else { continue };
                let Some(row) = change.new_row() else { continue };
                bytes += size(change);
                rows.push(shelf::encode(change, row));
                timers.push((timer.id.clone(), timer.moment, self.place_of(row.layout())));
            }
            let (last, first) = (shelf.last(), shelf.put(&rows)?);
            // A process that had lost its lease may have put rows there meanwhile.
            self.freed.push(last + 1..first);
            for (((id, moment, layout), row), number) in timers.into_iter().zip(rows).zip(first..) {
                let kilobytes = (row.len() >> 10).try_into().unwrap_or(u16::MAX);
                self.set(Timer { id, moment, row: Kept::Shelved { number, kilobytes, layout } });
            }
        }
        Ok(())
    }

    /// Its place among [`layouts`](Self::layouts).
    pub fn place_of(&mut self, layout: &Arc<Layout>) -> u32 {
        let place = self.layouts.iter().rposition(|known| known == layout).unwrap_or_else(|| {
            self.layouts.push(Arc::clone(layout));
            self.layouts.len() - 1
        });
        place as u32
    }

    /// The change that set each timer, or `None` if that is lost.
    pub fn changes_of(
        &self,
        plan: &Plan,
        timers: &[&Shared],
    ) -> Result<Vec<Option<Arc<Change>>>, Interrupted> {
        let numbers = Vec::from_iter(timers.iter().filter_map(|timer| timer.number()));
        let mut rows = match &self.shelf {
            _ if numbers.is_empty() => Vec::new().into_iter(),
            Some(shelf) => shelf.get(&numbers)?.into_iter(),
            None => return Err(Interrupted("the rows of its timers are out of reach".into())),
        };
        let change = |timer: &&Shared| match &timer.row {
            Kept::Held(change) | Kept::Fired(change) => Some(Arc::clone(change)),
            Kept::Shelved { layout, .. } => {
                let (bytes, table) = (rows.next()??, &plan.table_of(timer.id.0)?.name);
                shelf::decode(&bytes, table, &self.layouts[*layout as usize]).map(Arc::new)
            }
        };
        Ok(timers.iter().map(change).collect())
    }

    /// The change of the timer that is next, or `None` if that is lost.
    pub fn next_change(&mut self, plan: &Plan) -> Result<Option<Arc<Change>>, Interrupted> {
        let number = match self.waiting().next().map(|timer| &timer.row) {
            Some(Kept::Shelved { number, .. }) => *number,
            Some(Kept::Held(change) | Kept::Fired(change)) => return Ok(Some(Arc::clone(change))),
            None => return Ok(None),
        };
        if !self.fetched.contains_key(&number) {
            let (mut next, mut total) = (Vec::new(), 0);
            for timer in self.waiting().take(FETCH_ROWS) {
                if let (Kept::Shelved { kilobytes, .. }, ..FETCH_KILOBYTES) = (&timer.row, total) {
                    total += usize::from(*kilobytes);
                    next.push(timer);
                }
            }
            let numbers = next.iter().filter_map(|timer| timer.number());
            self.fetched = numbers.zip(self.changes_of(plan, &next)?).collect();
        }
        Ok(self.fetched.remove(&number).flatten())
    }

    /// The numbers to free along with the changes so far.
    pub fn take_freed(&mut self) -> Vec<Range<u64>> {
        let mut freed = std::mem::take(&mut self.freed);
        freed.retain(|range| !range.is_empty());
        freed.sort_unstable_by_key(|range| range.start);
        freed.dedup_by(|later, earlier| {
            let is_joined = later.start <= earlier.end;
            if is_joined {
                earlier.end = earlier.end.max(later.end);
            }
            is_joined
        });
        freed
    }

    /// Applies a stored timer, or its end.
    pub fn restore(&mut self, id: TimerId, timer: Option<(Time, Kept)>) {
        if let Some(known) = self.get(&id).cloned() {
            self.all.restore(known, None);
        }
        if let Some((moment, row)) = timer {
            self.all.restore(Shared::new(Timer { id, moment, row }), Some(()));
        }
    }

    /// Orders restored timers, and drops those of steps whose moment has been edited.
    pub fn reindex(&mut self, plan: &Plan) {
        Vec::from_iter(self.all.keys().cloned()).into_iter().for_each(|timer| self.index(timer));
        let is_current = |(step, old): &(StepId, String)| matches!(&plan.steps[*step].source, Source::Due { basis, .. } if basis == old);
        let (current, edited) = std::mem::take(&mut self.seeded).into_iter().partition(is_current);
        self.seeded = current;
        Vec::into_iter(edited).for_each(|(step, _)| self.clear(step));
    }
}
