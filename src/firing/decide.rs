//! Whether a firing acts. Every reason to withhold or delay its actions is in [`decide`].

use std::collections::BTreeMap;
use std::time::Duration;

use watchword_engine::AlertEvent;

use super::budget::Budgets;
use super::repeats::Repeats;
use super::{Firing, MaxRate};
use crate::store::alerts::Audience;
use crate::store::deliveries::Call;
use crate::store::firings::Withheld;

/// A cascade that branches would take for ever to reach `max_depth`. So from this depth on, a rule
/// may fire as often in `DEEP_PERIOD` as `DEEP_CHAINS` chains of the full depth do.
const DEEP: i16 = 8;
const DEEP_CHAINS: u32 = 100;
const DEEP_PERIOD: i64 = 300_000_000;
/// It runs from when the firing is stored, so the waits of a busy row overlap and never add up.
const LOOP_DELAY: Duration = Duration::from_secs(1);

/// What is known beyond the firing itself. Deciding spends from it.
pub struct Facts<'a> {
    /// By rule, for the firings that [`needs_budgets`].
    pub budgets: &'a mut BTreeMap<String, Budgets>,
    pub repeats: &'a mut Repeats,
    /// By the id of each firing's alert.
    pub audiences: &'a mut BTreeMap<String, Audience>,
    /// The actions that hear of an alert's end whether or not `ON RESOLVE` names them.
    pub followers: &'a [String],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Act,
    /// It acts after this long, as it may be part of a loop.
    Delay(Duration),
    Withhold(Reason),
}

/// Why a firing's actions are not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Gap,
    Paused,
    Silenced,
    Throttled,
    Acknowledged,
    /// It is the end of an alert whose start was withheld, for this reason.
    Untold(Withheld),
    NoActions,
    MaxDepth,
    CascadeSize,
    MaxRate,
}

/// The first reason that applies decides. It does no I/O and reads no clock.
pub fn decide(firing: &Firing, facts: &mut Facts<'_>) -> Decision {
    use Decision::{Act, Delay, Withhold};
    let audience = firing.body.alert.as_ref().and_then(|alert| facts.audiences.get(&alert.id));
    let (is_acknowledged, untold) =
        audience.map_or((false, None), |it| (it.is_acknowledged, it.untold));
    let is_nagging = matches!(firing.event(), Some(AlertEvent::Reminded | AlertEvent::Escalated));
    let is_end = firing.event() == Some(AlertEvent::Resolved);
    match firing {
        // First, so that replaying what a pause held back runs nothing that may be false.
        _ if firing.is_in_gap => Withhold(Reason::Gap),
        _ if firing.body.paused => Withhold(Reason::Paused),
        // Whoever was told of an alert must hear of its end.
        _ if firing.is_silenced && !is_end => Withhold(Reason::Silenced),
        _ if firing.body.throttled => Withhold(Reason::Throttled),
        _ if is_nagging && is_acknowledged => Withhold(Reason::Acknowledged),
        _ if let Some(why) = untold.filter(|_| is_end) => Withhold(Reason::Untold(why)),
        _ if firing.calls.is_empty() => Withhold(Reason::NoActions),
        _ if firing.depth >= firing.max_depth => Withhold(Reason::MaxDepth),
        _ if facts.exceeds_cascade_size(firing) => Withhold(Reason::CascadeSize),
        _ if !is_end && facts.exceeds_max_rate(firing) => Withhold(Reason::MaxRate),
        _ if facts.may_be_a_loop(firing) => Delay(LOOP_DELAY),
        _ => Act,
    }
}

/// Whether deciding may spend from its rule's budgets, which then have to be loaded and saved.
pub fn needs_budgets(firing: &Firing) -> bool {
    !firing.calls.is_empty() && (is_deep(firing) || matches!(firing.max_rate, MaxRate::Fixed(..)))
}

fn is_deep(firing: &Firing) -> bool {
    firing.max_rate == MaxRate::Auto && firing.depth >= DEEP
}

impl Facts<'_> {
    /// Adds to the end of an alert the calls of the followers that were told of it.
    pub fn add_followers(&self, firing: &mut Firing) {
        let end = firing.body.alert.as_ref().filter(|alert| alert.event == AlertEvent::Resolved);
        let told =
            end.and_then(|alert| self.audiences.get(&alert.id)).map_or(&[][..], |it| &it.told);
        for action in told.iter().filter(|action| self.followers.contains(action)) {
            if firing.calls.iter().all(|call| call.action != *action) {
                let mut call = Call::new(action.clone(), Vec::new());
                call.about.signature.key = firing.plan.key_names();
                firing.calls.push(call);
            }
        }
    }

    /// Takes note of who hears of a firing's alert. Gives its calls, if not all of them are to be made.
    pub fn tell(&mut self, firing: &Firing, decision: Decision) -> Option<Vec<Call>> {
        let alert = firing.body.alert.as_ref()?;
        let audience = self.audiences.get_mut(&alert.id)?;
        match (alert.event, decision) {
            (AlertEvent::Resolved, _) => {
                let knows = |it: &&Call| {
                    audience.told.contains(&it.action) || !firing.plan.only_escalates_to(&it.action)
                };
                return Some(firing.calls.iter().filter(knows).cloned().collect());
            }
            (AlertEvent::Fired, Decision::Withhold(_)) => audience.untold = decision.withheld(),
            (_, Decision::Withhold(_)) => {}
            _ => {
                audience.untold = None;
                audience.told.extend(firing.calls.iter().map(|call| call.action.clone()));
                audience.told.sort();
                audience.told.dedup();
            }
        }
        None
    }

    fn exceeds_cascade_size(&mut self, firing: &Firing) -> bool {
        let most = DEEP_CHAINS * u32::from(firing.max_depth.unsigned_abs());
        let time = firing.fired_at.timestamp_micros();
        is_deep(firing) && !self.budgets_of(firing).deep.spend(time, most, DEEP_PERIOD)
    }

    fn exceeds_max_rate(&mut self, firing: &Firing) -> bool {
        let MaxRate::Fixed(count, period) = firing.max_rate else { return false };
        !self.budgets_of(firing).rate.spend(firing.event_time, count, period)
    }

    fn may_be_a_loop(&mut self, firing: &Firing) -> bool {
        let row = firing.row.filter(|_| firing.max_rate == MaxRate::Auto);
        row.is_some_and(|row| self.repeats.note(firing.rule(), row, firing.event_time))
    }

    fn budgets_of(&mut self, firing: &Firing) -> &mut Budgets {
        self.budgets.entry(firing.rule().into()).or_default()
    }
}

/// What a rule's owner is told.
#[derive(Clone, Copy)]
pub struct Warning {
    pub code: &'static str,
    pub message: &'static str,
    pub advice: &'static str,
}

impl Decision {
    /// What the firing shows. One with no actions has none to withhold.
    pub fn withheld(self) -> Option<Withheld> {
        match self {
            Self::Act | Self::Delay(_) | Self::Withhold(Reason::NoActions) => None,
            Self::Withhold(Reason::Gap) => Some(Withheld::Gap),
            Self::Withhold(Reason::Paused) => Some(Withheld::Paused),
            Self::Withhold(Reason::Silenced) => Some(Withheld::Silenced),
            Self::Withhold(Reason::Throttled) => Some(Withheld::Throttled),
            Self::Withhold(Reason::Acknowledged) => Some(Withheld::Acknowledged),
            Self::Withhold(Reason::Untold(why)) => Some(why),
            Self::Withhold(Reason::MaxDepth | Reason::CascadeSize | Reason::MaxRate) => {
                Some(Withheld::Loop)
            }
        }
    }

    /// What its rule warns of. A firing that is withheld with a warning gets dead deliveries, as a
    /// limit may have stopped it by mistake. Any other that is withheld gets none.
    pub fn warning(self) -> Option<Warning> {
        let (code, message, advice) = match self {
            Self::Act
            | Self::Withhold(
                Reason::Gap
                | Reason::Paused
                | Reason::Silenced
                | Reason::Throttled
                | Reason::Acknowledged
                | Reason::Untold(_)
                | Reason::NoActions,
            ) => {
                return None;
            }
            Self::Withhold(Reason::MaxDepth) => (
                "max_depth",
                "stopped at max_depth: a cascade of rules and SQL actions went too deep",
                "give the rule a condition that ends the cascade, or raise max_depth",
            ),
            Self::Withhold(Reason::CascadeSize) => (
                "max_depth",
                "stopped short of max_depth: a deep cascade of rules and SQL actions grew too large",
                "give the rule a condition that ends the cascade, raise max_depth, or set max_rate",
            ),
            Self::Withhold(Reason::MaxRate) => (
                "max_rate",
                "stopped at max_rate: the rule fired faster than its rate limit",
                "raise max_rate, unless the rule is in a loop",
            ),
            Self::Delay(_) => (
                "possible_loop",
                "a possible loop: one row set the rule off more than 100 times in a minute, and its further deliveries waited a second each",
                "give the rule a condition that ends the loop, or set max_rate = none if the row is only busy",
            ),
        };
        Some(Warning { code, message, advice })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, LazyLock};

    use serde_json::json;
    use watchword_engine::{Plan, compile};

    use super::*;
    use crate::firing::repeats::RowId;

    const SECOND: i64 = 1_000_000;
    static PLAN: LazyLock<Arc<Plan>> =
        LazyLock::new(|| compile("ON EVERY 1 hour DO a", &Default::default()).ok().unwrap().plan);

    #[derive(Default)]
    struct Rule(BTreeMap<String, Budgets>, Repeats);

    impl Rule {
        fn decide(&mut self, firing: &Firing) -> Decision {
            let audiences = &mut BTreeMap::new();
            decide(
                firing,
                &mut Facts {
                    budgets: &mut self.0,
                    repeats: &mut self.1,
                    audiences,
                    followers: &[],
                },
            )
        }

        /// How many of these act at once.
        fn acts(&mut self, firings: impl IntoIterator<Item = Firing>) -> usize {
            firings.into_iter().filter(|firing| self.decide(firing) == Decision::Act).count()
        }
    }

    fn firing(max_rate: MaxRate, row: u64, event_time: i64) -> Firing {
        let time = "2026-01-01T00:00:00Z";
        let body = json!({
            "id": "", "rule": "r", "rule_version": 1, "key": [], "certainty": "yes",
            "throttled": false, "paused": false, "fired_at": time, "span": [time, time],
            "events": [], "intervals": [], "relations": [], "terms": [],
        });
        Firing {
            id: ulid::Ulid::nil(),
            body: serde_json::from_str(&body.to_string()).unwrap(),
            fired_at: Default::default(),
            event_time,
            depth: 0,
            row: Some(RowId { before: row, after: row }),
            lane: None,
            calls: vec![Call::new("a".into(), Vec::new())],
            is_silenced: false,
            decision: None,
            is_in_gap: false,
            plan: PLAN.clone(),
            max_depth: 32,
            max_rate,
        }
    }

    #[test]
    fn the_first_reason_decides_and_spends_nothing_of_the_later() {
        let (mut rule, mut firing) = (Rule::default(), firing(MaxRate::Fixed(1, SECOND), 1, 0));
        (firing.body.paused, firing.body.throttled, firing.depth) = (true, true, 32);
        firing.is_in_gap = true;
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::Gap));
        firing.is_in_gap = false;
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::Paused));
        (firing.body.paused, firing.is_silenced) = (false, true);
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::Silenced));
        firing.is_silenced = false;
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::Throttled));
        firing.body.throttled = false;
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::MaxDepth));
        firing.depth = 31;
        assert_eq!(rule.decide(&firing), Decision::Act);
        assert_eq!(rule.decide(&firing), Decision::Withhold(Reason::MaxRate));
    }

    #[test]
    fn a_fixed_rate_is_spent_at_once_and_earned_back_evenly() {
        let mut rule = Rule::default();
        let acts =
            |time| rule.acts((0..100).map(|_| firing(MaxRate::Fixed(7, 7 * SECOND), 1, time)));
        assert_eq!([0, SECOND - 1, SECOND, 4 * SECOND, 3600 * SECOND].map(acts), [7, 0, 1, 3, 7]);
    }

    #[test]
    fn a_raised_rate_owes_no_more_than_its_own_period() {
        let mut rule = Rule::default();
        assert_eq!(rule.acts([firing(MaxRate::Fixed(1, 3600 * SECOND), 1, 0)]), 1);
        assert_eq!(rule.acts([1, 2].map(|n| firing(MaxRate::Fixed(1, SECOND), 1, n * SECOND))), 1);
    }

    #[test]
    fn the_budget_for_deep_firings_grows_with_max_depth() {
        for (max_depth, budget) in [(32, 3200), (200, 20_000)] {
            let deep = Firing { depth: DEEP, max_depth, ..firing(MaxRate::Auto, 1, 0) };
            let mut rule = Rule::default();
            assert_eq!((0..30_000).filter(|_| rule.decide(&deep) == Decision::Act).count(), budget);
        }
    }

    #[test]
    fn only_a_row_beyond_a_hundred_in_a_minute_is_delayed() {
        let acts = |max_rate, rows: i64, gap: i64| {
            Rule::default().acts((0..300).map(|n| firing(max_rate, (n % rows) as u64, n * gap)))
        };
        assert_eq!(acts(MaxRate::Auto, 1, 1), 100);
        assert_eq!(acts(MaxRate::Auto, 1, 600_000 - 1), 100);
        assert_eq!(acts(MaxRate::Auto, 1, 600_000), 300);
        assert_eq!(acts(MaxRate::Auto, 3, 1), 300);
        assert_eq!(acts(MaxRate::Auto, 1, 0), 300, "one write with many matches");
        assert_eq!(acts(MaxRate::None, 1, 1), 300);
    }

    #[test]
    fn a_loop_is_noticed_among_many_other_rows() {
        let lap = |lap: i64| {
            let others = (1..=500).map(move |n| (lap * 500 + n) as u64);
            others.chain([0]).map(move |row| firing(MaxRate::Auto, row, lap))
        };
        assert_eq!(Rule::default().acts((0..110).flat_map(lap)), 110 * 500 + 100);
    }
}
