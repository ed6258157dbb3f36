//! Runs each rule under a meter, lets go of those that cannot finish, and sizes the turns.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use watchword_engine::Time;
use watchword_engine::detect::Sieve;

use super::{Error, Shard};
use crate::runner::Pace;
use crate::source::{Cost, Patience};
use crate::store::shards::Class;
use crate::trigger::page::Page;
use crate::trigger::rule::Rule;
use crate::trigger::schema::CHECK_EVERY;

/// All shards number their firings under one lock. So beside others, a turn is cut to have about so
/// many, and is committed once it has half of them.
const FIRINGS: usize = 300;
/// The items of the first turn, and the most of any, unless the shard has many rules.
pub(super) const FIRST_TURN: usize = 256;
const LONGEST_TURN: usize = 2048;
const ITEMS_A_RULE: usize = 16;

impl Shard {
    /// With `now`, every source has been read up to that time.
    pub(super) fn apply(&mut self, page: &Page, now: Option<Time>) -> Result<(), Error> {
        let sweeps = self.swept_at.is_none_or(|at| now.is_some() && at.elapsed() > CHECK_EVERY);
        if sweeps && now.is_some() {
            self.swept_at = Some(Instant::now());
        }
        let Shard { rules, work, costs, .. } = self;
        work.page = self.recorder.note(page, &mut work.commit.noted);
        work.evaluator.meter.begin_page(page.changes.len());
        let first = work.commit.firings.len();
        let (mut sieve, mut stopped, count) = (Sieve::new(&page.changes), Vec::new(), rules.len());
        for (id, rule) in rules.iter_mut().filter(|(_, it)| sweeps || it.is_concerned(page, now)) {
            if !sweeps && rule.turn_away(page, &mut sieve, now, work) {
                costs.note(*id, Cost::default());
                continue;
            }
            work.evaluator.meter.begin_rule(costs.limit(count));
            let named = rule.versions().next().map_or(&[][..], |version| &version.tables);
            let applied = match page.narrowed(named) {
                Some(own) => rule.apply(&own, &mut Sieve::new(&own.changes), now, work),
                None => rule.apply(page, &mut sieve, now, work),
            };
            let meter = &mut work.evaluator.meter;
            costs.note(*id, meter.end_rule());
            if sweeps || count == 1 {
                costs.weigh(*id, rule.stored_bytes(), Instant::now());
            }
            match applied {
                Err(Error::Interrupted(_))
                    if costs.class != Class::Alone && !meter.stop.is_cancelled() =>
                {
                    costs.stop(*id, !meter.is_spent, Instant::now());
                    work.evaluator.patience = Some(Patience::default());
                    stopped.push(*id);
                }
                other => other?,
            }
        }
        work.commit.order(first, &page.changes);
        self.let_go(stopped);
        Ok(())
    }

    /// Forgets all that these rules have done since the last commit. They go on from there in another shard.
    pub(super) fn let_go(&mut self, ids: Vec<i64>) {
        let gone = Vec::from_iter(ids.into_iter().filter_map(|id| self.rules.remove_entry(&id)));
        if gone.is_empty() {
            return;
        }
        for (id, rule) in &gone {
            self.moves.dropped.insert(*id);
            self.moves.tables.extend(rule.tables().map(String::from));
        }
        self.work.commit.keep_only(&self.rules.keys().copied().collect());
        self.work.tallies.close();
        // Even freeing a large state takes long.
        tokio::task::spawn_blocking(|| drop(gone));
    }

    /// Ends a turn of so many items, whose last page this is, and which has made so many firings.
    pub(super) fn settle_costs(&mut self, page: &Page, items: usize, firings: usize) {
        let now = Instant::now();
        let verdict = self.costs.settle(items, now);
        let rests = self.moves.is_caught_up && !verdict.rest.is_zero();
        self.rests_until = rests.then(|| now + verdict.rest);
        if let Some(table) = self.busiest(page, &verdict.crowd) {
            self.note_busy(&[table], false);
        }
        // Those who were as slow go with them, and so read the log together.
        if !self.moves.dropped.is_empty() {
            let risen = std::mem::take(&mut self.costs.risen);
            self.let_go(risen.into_iter().collect());
        }
        let grown = if items < self.turn_size { self.turn_size } else { 2 * self.turn_size };
        let fitting = (items * FIRINGS).checked_div(firings).filter(|_| 2 * firings > FIRINGS);
        let most = LONGEST_TURN.max(ITEMS_A_RULE * self.rules.len());
        self.turn_size = grown.min(fitting.unwrap_or(most)).clamp(1, most);
    }

    /// Whether the commit is to be written now: in the interest of other shards, or because its time
    /// would go to its firings, which cost no less later and can be stored while more rows are judged.
    pub(super) fn is_enough_for_a_commit(&self, pace: &Pace) -> bool {
        let firings = self.work.commit.firings.len();
        self.context.crew.has_company() && 2 * firings >= FIRINGS
            || pace.is_idle && firings >= FIRINGS.max(self.rules.len())
    }

    /// The table whose rules cost the most together.
    fn busiest<'p>(&self, page: &'p Page, costs: &[(i64, Cost)]) -> Option<&'p str> {
        let mut times = HashMap::<_, Duration>::new();
        // With one table, one rule that watches it is enough to tell.
        for (id, cost) in costs {
            let tables = self.rules.get(id).into_iter().flat_map(Rule::tables);
            for table in tables.filter_map(|table| page.tables.get(table)) {
                *times.entry(&**table).or_default() += cost.time;
            }
            if page.tables.len() == 1 && !times.is_empty() {
                break;
            }
        }
        times.into_iter().max_by_key(|(_, time)| *time).map(|(table, _)| table)
    }

    /// The rules on these tables hold up the others by the sheer number of their rows, or of themselves.
    pub(super) fn note_busy(&mut self, tables: &[impl AsRef<str>], is_flood: bool) {
        if tables.is_empty() || self.costs.class == Class::Alone {
            return;
        }
        let is_busy = |table: &str| tables.iter().any(|busy| busy.as_ref() == table);
        let on_them = self.rules.iter().filter(|(_, rule)| rule.tables().any(is_busy));
        let (ids, now) = (BTreeSet::from_iter(on_them.map(|(id, _)| *id)), Instant::now());
        let (class, is_all) = (self.costs.class, ids.len() == self.rules.len());
        // A flood lasts, so the rules that are put meanwhile should go elsewhere.
        let leaves = match is_flood {
            true => !is_all || class == Class::Quick,
            false => !is_all && class != Class::Costly,
        };
        if leaves || class != Class::Quick {
            ids.iter().for_each(|id| self.costs.hold(*id, Class::Busy, now));
        }
        if leaves {
            self.moves.crowd = ids;
        }
    }
}
