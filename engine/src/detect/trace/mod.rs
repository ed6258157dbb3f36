//! What became of each rule's latest events.
//!
//! A [`Record`] holds the [facts](super::fact) that detectors have noted, and each table's latest
//! rows once for all rules. A row that fails a plain condition has no fact, and so costs its rules
//! nothing: the row itself tells why. All is put into words only when somebody asks.

mod item;
mod kept;
mod rows;
mod slim;
mod tell;
mod waiting;
mod words;

use std::sync::Arc;

use foldhash::HashMap;

pub use self::item::{Failure, Item, Outcome};
use self::kept::Kept;
use self::rows::{Lane, Omitted};
pub use self::tell::Teller;
use super::fact::Facts;
use crate::change::{Change, Op};
use crate::limits::TRACE_EVENTS;
use crate::plan::Plan;
use crate::time::Time;

/// Where a row stands among all that were judged: the number of its batch, and its mark there.
pub type Place = (u64, i64);

/// The latest events of some rules, each known by a number.
#[derive(Default)]
pub struct Record {
    rules: HashMap<i64, Kept>,
    lanes: HashMap<(Arc<str>, Op), Lane>,
    bytes: usize,
}

/// What a record has of one rule.
pub struct Trace {
    kept: Kept,
    lanes: Vec<Lane>,
}

impl Record {
    /// Adds a batch of changes, each with its mark.
    pub fn add_rows(&mut self, batch: u64, changes: &[Arc<Change>], marks: &[i64]) {
        let is_alike =
            |a: &Arc<Change>, b: &Arc<Change>| a.op == b.op && Arc::ptr_eq(&a.table, &b.table);
        let (mut runs, mut start) = (HashMap::<_, Vec<_>>::default(), 0);
        for run in changes.chunk_by(is_alike) {
            runs.entry((&run[0].table, run[0].op)).or_default().push(start..start + run.len());
            start += run.len();
        }
        for ((table, op), runs) in runs {
            let mut latest = runs.into_iter().flatten().rev();
            let kept = Vec::from_iter(latest.by_ref().take(TRACE_EVENTS));
            let lost = latest.next().map(|at| changes[at].written);
            let rows = kept.into_iter().rev().map(|at| rows::Row {
                place: (batch, marks[at]),
                index: at,
                change: slim::change(&changes[at]),
            });
            let lane = self.lanes.entry((Arc::clone(table), op)).or_default();
            self.bytes -= lane.bytes;
            lane.extend(rows, lost);
            self.bytes += lane.bytes;
        }
    }

    /// Says that changes are not in the log: so many were filtered, or they were lost for a reason.
    pub fn add_omission(&mut self, of: (Arc<str>, Op), at: (i64, Time), why: Result<u64, String>) {
        let table = Arc::clone(&of.0);
        self.lanes.entry(of).or_default().omit(Omitted { table, mark: at.0, at: at.1, why });
    }

    /// Adds what a rule's detector has noted.
    pub fn add_facts(&mut self, rule: i64, plan: &Arc<Plan>, facts: Facts) {
        if !facts.entries.is_empty() {
            self.add_kept(rule, Kept::of(plan, facts));
        }
    }

    /// Says which plan has judged a rule's rows from a place on, if any.
    pub fn judge_from(&mut self, rule: i64, place: Place, plan: Option<Arc<Plan>>) {
        self.rules.entry(rule).or_default().eras.push_back((place, plan));
    }

    /// Says that a rule has started afresh.
    pub fn reset(&mut self, rule: i64, at: Time) {
        self.rules.entry(rule).or_default().resets.push_back(at);
    }

    /// Says that it has all of a rule's events, from its first.
    pub fn begin(&mut self, rule: i64) {
        self.rules.entry(rule).or_default().is_from_first = true;
    }

    /// Says that a rule was judged elsewhere until a time.
    pub fn take_over(&mut self, rule: i64, at: Time) {
        self.rules.entry(rule).or_default().lost_until = Some(at);
    }

    /// Adds a record of later events.
    pub fn append(&mut self, later: Record) {
        later.rules.into_iter().for_each(|(rule, kept)| self.add_kept(rule, kept));
        for (name, later) in later.lanes {
            let lane = self.lanes.entry(name).or_default();
            self.bytes -= lane.bytes;
            lane.append(later);
            self.bytes += lane.bytes;
        }
    }

    fn add_kept(&mut self, rule: i64, later: Kept) {
        let kept = self.rules.entry(rule).or_default();
        self.bytes -= kept.bytes;
        kept.append(later);
        self.bytes += kept.bytes;
    }

    /// Takes out some rules, with a copy of their tables' rows. It has all their events after a
    /// time, or after an earlier one for a rule that it has from its first.
    pub fn split_off(
        &mut self,
        rules: &[i64],
        is_theirs: impl Fn(&str) -> bool,
        [since, since_first]: [Time; 2],
    ) -> Record {
        let mut part = Record::default();
        for rule in rules {
            let mut kept = self.rules.remove(rule).unwrap_or_default();
            let since = if kept.is_from_first { since_first } else { since };
            kept.lost_until = kept.lost_until.max(Some(since).filter(|it| *it > Time::MIN));
            kept.is_from_first = true;
            part.rules.insert(*rule, kept);
        }
        let lanes = self.lanes.iter().filter(|((table, _), _)| is_theirs(table));
        part.lanes = lanes.map(|(name, lane)| (name.clone(), lane.after(i64::MIN))).collect();
        self.bytes = self.sizes().sum();
        part
    }

    /// Takes in what was [split off](Self::split_off) a record that has got as far as this one.
    pub fn absorb(&mut self, part: Record) {
        self.rules.extend(part.rules);
        for (name, lane) in part.lanes {
            let own = self.lanes.entry(name).or_default();
            if lane.reach() > own.reach() {
                *own = lane;
            }
        }
        self.bytes = self.sizes().sum();
    }

    /// Forgets the other rules.
    pub fn retain(&mut self, is_kept: impl Fn(i64) -> bool) {
        self.rules.retain(|rule, _| is_kept(*rule));
        self.bytes = self.sizes().sum();
    }

    /// About how much memory it holds. A row that several rules hold counts for each.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps it within `most` bytes, at the cost of the rules and tables that hold the most.
    pub fn fit(&mut self, most: usize) {
        if self.bytes <= most {
            return;
        }
        // With room to spare, so that this is seldom needed.
        let (target, sizes) = (most - most / 8, Vec::from_iter(self.sizes()));
        let mut each = target;
        while sizes.iter().map(|size| each.min(*size)).sum::<usize>() > target {
            each -= each.div_ceil(8);
        }
        self.rules.values_mut().for_each(|kept| kept.shrink_to(each));
        self.lanes.values_mut().for_each(|lane| lane.shrink_to(each));
        self.bytes = self.sizes().sum();
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.rules.values().map(|it| it.bytes).chain(self.lanes.values().map(|it| it.bytes))
    }

    /// A copy of what it has of a rule, which watches some tables and began after a mark.
    pub fn of_rule(&self, rule: i64, born_after: i64, sees: impl Fn(&str, Op) -> bool) -> Trace {
        let lanes = self.lanes.iter().filter(|((table, op), _)| sees(table, *op));
        Trace {
            kept: self.rules.get(&rule).cloned().unwrap_or_default(),
            lanes: lanes.map(|(_, lane)| lane.after(born_after)).collect(),
        }
    }
}

impl Trace {
    /// Whether it began with the rule.
    pub fn is_from_first(&self) -> bool {
        self.kept.is_from_first
    }
    /// The time up to which events may have made way for later ones.
    pub fn lost_until(&self) -> Option<Time> {
        self.lanes.iter().map(|lane| lane.lost_until).fold(self.kept.lost_until, Option::max)
    }

    /// Its items, newest first. What a plan has judged is left out unless that `may_show` it.
    pub fn items(&self, mut may_show: impl FnMut(&Plan) -> bool) -> Vec<Item> {
        let mut rows = rows::Unclaimed::of(&self.lanes);
        let (mut teller, mut items, mut order) = (Teller::default(), Vec::new(), (0, 0));
        for (plan, entries) in self.kept.by_plan().filter(|(plan, _)| may_show(plan)) {
            for turn in entries.chunk_by(|_, next| !next.begins_turn) {
                order = rows.claim(turn).unwrap_or(order);
                items.extend(teller.turn(plan, turn).into_iter().map(|item| (order, item)));
            }
        }
        items.extend(rows.tell(&self.kept, may_show));
        let omitted = self.lanes.iter().flat_map(Lane::omissions);
        let resets = self.kept.resets.iter().map(|at| {
            let sentence = "The rule started afresh, and its partial matches were discarded.";
            Item::remark(*at, Outcome::Reset, sentence.into())
        });
        items.extend(omitted.chain(resets).map(|item| ((0, 0), item)));
        items.sort_by_key(|(order, item)| (item.at, *order));
        items.into_iter().rev().map(|(_, item)| item).collect()
    }
}
