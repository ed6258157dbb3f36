//! What somebody should look at, and what to do about it.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;
use utoipa::ToSchema;
use watchword_engine::sources::HOME;

use super::{Facts, RECENT, Shard, presence, restore};
use crate::source::database::{NEARS_CAP, nears_cap};
use crate::store::clock;
use crate::store::holds::Held;
use crate::store::status::{Queue, Rule};

/// A source that is further behind than this is worth a warning.
const LAG_SECONDS: f64 = 60.0;
/// So many pending deliveries are a backlog, once one has waited so many seconds.
const BACKLOG: (i64, f64) = (1000, 3.0);
/// How many of one kind are listed one by one.
const LISTED: usize = 100;

/// One thing that is wrong.
#[derive(Serialize, ToSchema)]
pub struct Attention {
    /// `error`: work is not being done. `warning`: some was set aside, or is slow.
    #[schema(example = "error")]
    level: &'static str,
    /// Such as `broken_rule` or `dead_deliveries`.
    pub(super) kind: &'static str,
    /// The name of the rule, action, table or source, or the id of the agent or shard.
    subject: String,
    message: String,
    hint: String,
}

/// A kind's name and level.
#[derive(Clone, Copy)]
pub(super) struct Kind(pub &'static str, pub &'static str);

macro_rules! kinds {
    ($($constant:ident = $name:literal $level:literal,)*) => {
        $(const $constant: Kind = Kind($name, $level);)*
        /// Every kind, in the order that they are listed in.
        pub(super) const KINDS: &[Kind] = &[$($constant),*];
    };
}

kinds! {
    RESTORED = "restored" "error",
    NO_TRIGGER_AGENT = "no_trigger_agent" "error",
    NO_ACTION_AGENT = "no_action_agent" "error",
    FAILING_AGENT = "failing_agent" "error",
    WRONG_KEY = "wrong_key" "error",
    UNSET_VARIABLE = "unset_variable" "error",
    STALLED_SHARD = "stalled_shard" "error",
    CAPTURE_PROBLEM = "capture_problem" "error",
    UNREACHABLE_SOURCE = "unreachable_source" "error",
    MISSING_TRIGGER = "missing_trigger" "error",
    BROKEN_RULE = "broken_rule" "error",
    DEAD_DELIVERIES = "dead_deliveries" "error",
    PAUSED_ACTION = "paused_action" "warning",
    DELIVERY_BACKLOG = "delivery_backlog" "warning",
    WITHHELD_FIRINGS = "withheld_firings" "warning",
    CAPTURE_GAP = "capture_gap" "warning",
    LARGE_LOG = "large_log" "warning",
    LAG = "lag" "warning",
    OPEN_TRANSACTION = "open_transaction" "warning",
    CONNECTION_LIMIT = "connection_limit" "warning",
    FAILING_DELIVERIES = "failing_deliveries" "warning",
    EVALUATION_ERRORS = "evaluation_errors" "warning",
    LATE_EVENTS = "late_events" "warning",
    STREAM_GAP = "stream_gap" "warning",
    DROPPED_MATCHES = "dropped_partial_matches" "warning",
}

#[derive(Default)]
struct List(Vec<Attention>);

pub(super) fn list(facts: &Facts) -> Vec<Attention> {
    let mut list = List::default();
    if let Some(why) = &facts.held_because {
        list.add(RESTORED, HOME, restore::message(why), restore::HINT);
    }
    list.agents(facts);
    list.sources(facts);
    facts.rules.iter().for_each(|rule| list.rule(rule));
    for queue in &facts.queues {
        list.queue(queue, facts.held.iter().find(|held| held.action == queue.action));
    }
    list.0.sort_by_key(|item| KINDS.iter().position(|kind| kind.0 == item.kind));
    list.0
}

/// One fault can break thousands of rules, so the rest of a kind become one item.
pub(super) fn shortened(mut all: Vec<Attention>) -> Vec<Attention> {
    let mut list = List::default();
    for kind in KINDS {
        let mut of_kind: Vec<_> = all.extract_if(.., |item| item.kind == kind.0).collect();
        let more = of_kind.len().saturating_sub(LISTED);
        of_kind.truncate(LISTED);
        list.0.append(&mut of_kind);
        if more > 0 {
            let message = format!("and {more} more of this kind");
            list.add(*kind, "", message, "/metrics counts them all");
        }
    }
    list.0
}

impl List {
    fn add(&mut self, Kind(kind, level): Kind, subject: &str, message: String, hint: &str) {
        self.0.push(Attention { level, kind, subject: subject.into(), message, hint: hint.into() });
    }

    fn agents(&mut self, facts: &Facts) {
        for (kind, agent, effect) in [
            (NO_TRIGGER_AGENT, "trigger", "no rule fires and the log grows"),
            (NO_ACTION_AGENT, "action", "deliveries wait"),
        ] {
            if facts.running(agent) == 0 {
                let message = format!("no {agent} agent is running, so {effect}");
                let hint = format!("start `watchword serve --agents {agent}`");
                self.add(kind, agent, message, &hint);
            }
        }
        for unmet in &facts.unmet {
            let kind = if unmet.is_key() { WRONG_KEY } else { UNSET_VARIABLE };
            self.add(kind, &unmet.users[0].1, unmet.message(), &unmet.hint());
        }
        for agent in &facts.agents {
            let (id, host) = (&agent.identity.id, &agent.identity.host);
            let hint =
                format!("read the log of the process on {host}; restarting it loses nothing");
            for trouble in agent.troubles.iter() {
                let why = &trouble.reason;
                match trouble.shard.map(|id| facts.shards.iter().find(|shard| shard.id == id)) {
                    None if trouble.agent == presence::CONNECTIONS => {
                        let hint = "raise the limit on connections of the role, the database or the pooler, \
                            or lower --max-connections";
                        self.add(CONNECTION_LIMIT, id, format!("on {host}, {why}"), hint);
                    }
                    None => {
                        let message =
                            format!("the {} agent on {host} is failing: {why}", trouble.agent);
                        self.add(FAILING_AGENT, id, message, &hint);
                    }
                    Some(Some(Shard { rule: Some(rule), shared: false, .. })) => {
                        let message = format!("the rule {rule:?} is not getting on: {why}");
                        let hint = format!("look for a slow query in its conditions, or {hint}");
                        self.add(STALLED_SHARD, rule, message, &hint);
                    }
                    Some(Some(Shard { id, rules, .. })) => {
                        let message = format!(
                            "shard {id}, with {}, is not getting on: {why}",
                            count(*rules, "rule")
                        );
                        self.add(STALLED_SHARD, &id.to_string(), message, &hint);
                    }
                    Some(None) => {}
                }
            }
        }
    }

    fn sources(&mut self, facts: &Facts) {
        for name in &facts.gapped_streams {
            let message = format!("the stream {name:?} has gone on without some messages");
            let hint = "its /gaps lists them; a longer max_wait gives them more time";
            self.add(STREAM_GAP, name, message, hint);
        }
        for source in &facts.sources {
            let name = &source.name;
            if let Some(why) = source.problem.as_ref().filter(|_| facts.held_because.is_none()) {
                let hint = "its changes are kept, and its rules go on when it is back";
                self.add(UNREACHABLE_SOURCE, name, why.clone(), hint);
            }
            for problem in &source.problems {
                let subject = problem.table.as_ref().map_or(name.clone(), ToString::to_string);
                self.add(CAPTURE_PROBLEM, &subject, problem.message.clone(), &problem.hint);
            }
            for gap in source.gaps.iter().filter(|gap| gap.to > Some(clock::now() - RECENT)) {
                let subject = gap.table.as_ref().map_or(name.clone(), ToString::to_string);
                let hint =
                    "capture is whole again; a backtest of that time shows what may not have fired";
                self.add(CAPTURE_GAP, &subject, gap.to_string(), hint);
            }
            if let Some(size) =
                source.max_log_bytes.and_then(|cap| nears_cap(source.log_bytes, cap))
            {
                self.add(
                    LARGE_LOG,
                    name,
                    format!("the log of the source {name:?} {size}"),
                    NEARS_CAP,
                );
            }
            if source.lag_seconds > LAG_SECONDS {
                let message = format!(
                    "a change to the source {name:?} has been waiting for {:.0} seconds",
                    source.lag_seconds
                );
                let hint = "`shards` shows which rules are behind; another trigger agent would share the work";
                self.add(LAG, name, message, hint);
            }
        }
    }

    fn rule(&mut self, rule: &Rule) {
        let name = &rule.name;
        if let Some(why) = &rule.capture_problem {
            let message = format!("the rule {name:?} does not see its table's changes: {why}");
            self.add(MISSING_TRIGGER, name, message, "`watchword doctor` says how to mend it");
        }
        if let Some(why) = rule.problem.as_ref().or(rule.capture_problem.as_ref()) {
            let hint = "remove the cause and it recovers by itself, or put the rule again";
            self.add(BROKEN_RULE, name, format!("the rule {name:?} is broken: {why}"), hint);
        }
        if let Some(whom) = &rule.waits_for {
            let message = format!("a deadline of the rule {name:?} waits for {whom}");
            self.add(OPEN_TRANSACTION, name, message, super::ENDS_WAIT);
        }
        if rule.in_gaps > 0 {
            let (message, hint) = withheld_firings(name, rule.in_gaps);
            self.add(WITHHELD_FIRINGS, name, message, &hint);
        }
        if let Some(at) = rule.error_at {
            let message = format!(
                "the rule {name:?} has had {}, the last at {}: {}",
                count(rule.errors, "error"),
                moment(at),
                rule.last_error.as_deref().unwrap_or("its reason is no longer kept")
            );
            let hint = format!("/v1/rules/{name}/errors lists them");
            self.add(EVALUATION_ERRORS, name, message, &hint);
        }
        if let Some(at) = rule.late_at {
            let late = count(rule.late, "late event");
            let message =
                format!("the rule {name:?} has set aside {late}, the last at {}", moment(at));
            let hint =
                format!("/v1/rules/{name}/late lists them; a longer `lateness` waits for them");
            self.add(LATE_EVENTS, name, message, &hint);
        }
        if let Some(at) = rule.dropped_at {
            let message = format!(
                "the rule {name:?} has dropped {} of its partial matches, the last at {}",
                rule.dropped,
                moment(at)
            );
            let hint = "give the pattern a shorter WITHIN, or raise `max_partial`";
            self.add(DROPPED_MATCHES, name, message, hint);
        }
    }

    fn queue(
        &mut self,
        Queue { action, pending, failing, dead, oldest_seconds }: &Queue,
        held: Option<&Held>,
    ) {
        let deliveries = |n: i64| if n == 1 { "delivery" } else { "deliveries" };
        if *dead > 0 {
            let message = format!("the action {action:?} has {dead} dead {}", deliveries(*dead));
            let hint =
                "/v1/deliveries?state=dead says why; mend that and retry them, or delete them";
            self.add(DEAD_DELIVERIES, action, message, hint);
        }
        if let Some(held) = held {
            let message = format!(
                "{pending} {} of the action {action:?} wait, as {}",
                deliveries(*pending),
                held.why()
            );
            match held.paused_by {
                Some(_) => self.add(
                    PAUSED_ACTION,
                    action,
                    message,
                    &format!("POST /v1/actions/{action}/resume lets them go"),
                ),
                None => self.add(
                    FAILING_DELIVERIES,
                    action,
                    message,
                    "they go by themselves once the receiver is back",
                ),
            }
        }
        if *pending >= BACKLOG.0 && *oldest_seconds >= BACKLOG.1 {
            let message = format!(
                "the action {action:?} has a backlog of {pending} deliveries, the oldest from {oldest_seconds:.0} seconds ago"
            );
            let hint = "if they are not wanted, POST /v1/deliveries/discard with state=pending and their action or rule";
            self.add(DELIVERY_BACKLOG, action, message, hint);
        }
        if *failing > 0 && held.is_none_or(|held| held.paused_by.is_some()) {
            let message = format!(
                "the action {action:?} is retrying {failing} failed {}",
                deliveries(*failing)
            );
            self.add(FAILING_DELIVERIES, action, message, "/v1/deliveries?state=pending says why");
        }
    }
}

/// The message and the hint for a rule's firings that are withheld as `gap`.
pub fn withheld_firings(rule: &str, n: i64) -> (String, String) {
    let name = String::from_iter(url::form_urlencoded::byte_serialize(rule.as_bytes()));
    let query = format!("?rule={name}&withheld=gap");
    let message = format!(
        "the rule {rule:?} has withheld {}, as it may have missed what it waited for",
        count(n, "firing")
    );
    let hint = format!(
        "check /v1/firings{query} against your tables; POST /v1/firings/replay{query} runs their \
         actions, and /v1/firings/dismiss lets them go"
    );
    (message, hint)
}

fn count(n: i64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

fn moment(at: DateTime<Utc>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}
