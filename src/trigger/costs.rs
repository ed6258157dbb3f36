//! What a shard's rules have been measured to cost, and the class of shard that each deserves for it.
//!
//! Nothing here knows what kind a rule is of. Time is an argument.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::source::{Cost, Limit};
use crate::store::shards::Class;

/// What the rules of a quick shard may take at once. Beyond that they have a tenth of the time.
const SLICE: Duration = Duration::from_millis(20);
const SHARE: u32 = 10;
/// A rule that asks nothing and takes no more than this is not the reason for a long turn.
const LIGHT: Duration = Duration::from_millis(1);
/// What one rule may take among costly ones, and once another has been stopped in that turn.
const COSTLY: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(50)];
/// What a shard's only rule may take. It holds up nobody but those who are about to join it.
const SOLE: Duration = Duration::from_secs(1);

/// About what it takes to read a row, to store a rule's counts, and to make and store a firing.
const READING: Duration = Duration::from_micros(1);
pub(super) const COUNTING: Duration = Duration::from_micros(10);
pub(super) const FIRING: Duration = Duration::from_micros(50);

/// A rule that has stored more bytes runs alone. Among costly ones it would wait for their queries.
const LARGE: usize = 2 << 20;

/// How long a rule is held to a class after it last deserved it. That doubles each time it has to
/// leave the quick ones again, up to so many times.
const CALM: Duration = Duration::from_secs(5);
const MOST_DOUBLINGS: u32 = 7;

/// Costly rules rest so many times as long as their queries took, so that one query serves many rows.
const REST: u32 = 12;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// What is held against a rule.
#[derive(Default)]
pub(super) struct Account {
    until: BTreeMap<Class, Instant>,
    doublings: u32,
}

pub(super) struct Costs {
    pub class: Class,
    pub accounts: HashMap<i64, Account>,
    /// The rules that have come to deserve a costlier class than the shard's.
    pub risen: BTreeSet<i64>,
    /// What the shard has taken beyond its share, and when that was worked out.
    owed: (Duration, Instant),
    /// The turn that is being judged: each rule's cost, their sum, and whether a rule was stopped.
    turn: Vec<(i64, Cost)>,
    spent: Duration,
    has_stopped: bool,
}

/// How a turn went.
#[derive(Default)]
pub(super) struct Verdict {
    /// If it was long and no rule in particular is to blame, what each rule cost.
    pub crowd: Vec<(i64, Cost)>,
    pub rest: Duration,
}

impl Costs {
    pub fn new(class: Class, now: Instant) -> Costs {
        let (accounts, risen, turn, spent) = Default::default();
        Costs { class, accounts, risen, owed: (spent, now), turn, spent, has_stopped: false }
    }

    /// For the next rule of a shard that has so many.
    pub fn limit(&self, rules: usize) -> Option<Limit> {
        let (excess, may_ask) = match self.class {
            Class::Alone => return None,
            _ if rules == 1 => (SOLE, true),
            Class::Costly => (COSTLY[usize::from(self.has_stopped)], true),
            Class::Quick | Class::Busy if self.spent < SLICE => (SLICE, true),
            Class::Quick | Class::Busy => (LIGHT, false),
        };
        Some(Limit { excess, may_ask })
    }

    pub fn note(&mut self, rule: i64, cost: Cost) {
        self.spent += cost.time;
        self.turn.push((rule, Cost { time: cost.time + COUNTING, ..cost }));
    }

    /// For a rule that could not finish in this shard. One that `waits` is of no use to any company.
    pub fn stop(&mut self, rule: i64, waits: bool, now: Instant) {
        self.has_stopped = true;
        let is_beyond = waits || self.class >= Class::Costly;
        self.hold(rule, if is_beyond { Class::Alone } else { Class::Costly }, now);
    }

    /// Ends a turn of so many rows, and holds against its rules what they cost.
    pub fn settle(&mut self, rows: usize, now: Instant) -> Verdict {
        let (turn, has_stopped) = (std::mem::take(&mut self.turn), self.has_stopped);
        (self.spent, self.has_stopped) = Default::default();
        let judging: Duration = turn.iter().map(|(_, cost)| cost.time).sum();
        let time = judging + READING * rows.try_into().unwrap_or(u32::MAX);
        let asked: Duration = turn.iter().map(|(_, cost)| cost.asked).sum();
        let rest = if self.class == Class::Costly {
            LONGEST_REST.min(REST * asked)
        } else {
            Duration::ZERO
        };
        let owed = self.owed.0.saturating_sub((now - self.owed.1) / SHARE) + time;
        let is_over = has_stopped || owed > SLICE && time > LIGHT / 2;
        self.owed = (if is_over { Duration::ZERO } else { owed.min(SLICE) }, now);
        if !is_over {
            return Verdict { rest, ..Verdict::default() };
        }
        let heavy = turn.iter().filter(|(_, cost)| cost.excess > LIGHT || !cost.asked.is_zero());
        if !has_stopped && 2 * heavy.clone().map(|(_, cost)| cost.time).sum::<Duration>() < time {
            return Verdict { crowd: turn, rest };
        }
        for (rule, cost) in heavy {
            self.hold(
                *rule,
                if cost.excess > COSTLY[0] { Class::Alone } else { Class::Costly },
                now,
            );
        }
        Verdict { rest, ..Verdict::default() }
    }

    /// An edit or a checkpoint takes as long as a state is large, and cannot be stopped half way. So
    /// that is held against a rule beforehand.
    pub fn weigh(&mut self, rule: i64, stored_bytes: usize, now: Instant) {
        if stored_bytes > LARGE {
            self.hold(rule, Class::Alone, now);
        }
    }

    /// Has a rule deserve a class for a while.
    pub fn hold(&mut self, rule: i64, class: Class, now: Instant) {
        let account = self.accounts.entry(rule).or_default();
        if let Some(free) = account.until.values().max().filter(|until| **until < now)
            && self.class == Class::Quick
        {
            let is_forgiven = now - *free > CALM * (1 << MOST_DOUBLINGS);
            account.doublings =
                if is_forgiven { 0 } else { MOST_DOUBLINGS.min(account.doublings + 1) };
        }
        account.until.insert(class, now + CALM * (1 << account.doublings));
        // The rules of a busy table leave as one, which is not for their accounts to say.
        if class > self.class.max(Class::Busy) {
            self.risen.insert(rule);
        }
    }

    /// Forgets that the rules' tables were busy.
    pub fn release_busy(&mut self) {
        self.accounts.retain(|_, account| {
            account.until.remove(&Class::Busy);
            !account.until.is_empty()
        });
    }

    pub fn deserved(&self, rule: i64, now: Instant) -> Class {
        let mut held = self.accounts.get(&rule).into_iter().flat_map(|account| &account.until);
        held.rfind(|(_, until)| **until > now).map_or(Class::Quick, |(class, _)| *class)
    }

    /// These rules as they would share shards, the cheapest class first.
    pub fn groups(
        &self,
        rules: impl IntoIterator<Item = i64>,
        now: Instant,
    ) -> Vec<(Class, Vec<i64>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for rule in rules {
            let class = self.deserved(rule, now);
            groups.entry((class, (class == Class::Alone).then_some(rule))).or_default().push(rule);
        }
        groups.into_iter().map(|((class, _), rules)| (class, rules)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn micros(time: u64, asks: bool) -> Cost {
        let time = Duration::from_micros(time);
        Cost { time, excess: time, asked: if asks { time } else { Duration::ZERO } }
    }

    #[test]
    fn a_long_turn_is_held_against_those_who_made_it_long() {
        let now = Instant::now();
        let mut costs = Costs::new(Class::Quick, now);
        costs.note(0, micros(100, false));
        (1..=30).for_each(|rule| costs.note(rule, micros(700, true)));
        assert!(costs.limit(32).is_some_and(|limit| !limit.may_ask));
        costs.note(31, micros(900_000, false));
        assert!(costs.settle(1, now).crowd.is_empty());
        let wanted = [(Class::Costly, Vec::from_iter(1..=30)), (Class::Alone, vec![31])];
        assert_eq!(costs.groups(costs.risen.clone(), now), wanted);
        assert_eq!(costs.groups(0..32, now + CALM), [(Class::Quick, Vec::from_iter(0..32))]);

        (0..1000).for_each(|rule| costs.note(rule, micros(50, false)));
        assert_eq!(costs.settle(1, now).crowd.len(), 1000);
    }

    #[test]
    fn short_turns_count_once_they_take_more_than_their_share() {
        let deserved = |every: u64| {
            let mut now = Instant::now();
            let mut costs = Costs::new(Class::Quick, now);
            for _ in 0..100 {
                now += Duration::from_millis(every);
                costs.note(1, micros(2000, true));
                costs.settle(1, now);
            }
            costs.deserved(1, now)
        };
        assert_eq!([deserved(25), deserved(10)], [Class::Quick, Class::Costly]);
    }

    #[test]
    fn a_rule_that_has_to_leave_again_stays_away_longer() {
        let mut now = Instant::now();
        let mut costs = Costs::new(Class::Quick, now);
        for stay in [1, 2, 4] {
            costs.stop(1, false, now);
            now += CALM * stay - LIGHT;
            assert_eq!(costs.deserved(1, now), Class::Costly);
            now += 2 * LIGHT;
            assert_eq!(costs.deserved(1, now), Class::Quick);
        }
    }
}
