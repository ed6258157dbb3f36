//! The same facts in Prometheus's text format.

use std::fmt::{Display, Write};

use super::attention::{self, KINDS, Kind};
use super::{Facts, RuleCounts, is_broken};
use crate::definitions::Error;
use crate::postgres::PgPool;
use crate::source::database::Database;
use crate::store::alerts;
use crate::store::status::{self, Rule};

pub async fn metrics(pool: &PgPool, home: &Database) -> Result<String, Error> {
    let facts = Facts::read(pool, home).await?;
    let mut page = Page::default();
    page.family("build_info", "The version of the process that answers.");
    page.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);

    page.family("attention", "How many things of each kind need attention.");
    let attention = attention::list(&facts);
    for Kind(kind, level) in KINDS {
        let count = attention.iter().filter(|item| item.kind == *kind).count();
        page.sample(&[("kind", kind), ("level", level)], count);
    }
    page.family("restored", "Whether the database is held as a copy until it is confirmed.");
    page.sample(&[], u8::from(facts.held_because.is_some()));
    page.family("agents", "Running agents.");
    page.each("kind", ["trigger", "action"].map(|kind| (kind, facts.running(kind))));
    page.family("shards", "Shards, by whether an agent runs them.");
    let held = facts.shards.iter().filter(|shard| shard.agent.is_some()).count();
    page.each("state", [("held", held), ("free", facts.shards.len() - held)]);

    let sources = || facts.sources.iter();
    page.family("lag_seconds", "The age of the oldest change that is yet to be read.");
    page.each("source", sources().map(|source| (&source.name, source.lag_seconds)));
    page.family("log_bytes", "The size of the log of changes.");
    page.each("source", sources().map(|source| (&source.name, source.log_bytes)));
    page.family("max_log_bytes", "The size at which a log that nobody reads stops growing.");
    page.each("source", sources().filter_map(|it| Some((&it.name, it.max_log_bytes?))));

    page.family("rules", "Rules in each state.");
    let RuleCounts { active, paused, broken } = facts.rule_counts();
    page.each("state", [("active", active), ("paused", paused), ("broken", broken)]);
    for (name, help, value) in OF_RULES {
        page.family(name, help);
        page.each("rule", facts.rules.iter().map(|rule| (&rule.name, value(rule))));
    }
    page.family("firings_withheld_total", "Firings whose actions did not run, by the reason.");
    for rule in &facts.rules {
        for (reason, count) in rule.withheld.iter() {
            page.sample(&[("rule", &rule.name), ("reason", reason)], count);
        }
    }

    page.family("alerts", "Open alerts.");
    for (rule, pending, firing) in alerts::counts(pool).await? {
        page.sample(&[("rule", &rule), ("state", "pending")], pending);
        page.sample(&[("rule", &rule), ("state", "firing")], firing);
    }

    page.family("deliveries", "Deliveries that are pending or dead.");
    for queue in &facts.queues {
        page.sample(&[("action", &queue.action), ("state", "pending")], queue.pending);
        page.sample(&[("action", &queue.action), ("state", "dead")], queue.dead);
    }
    page.family("oldest_pending_delivery_seconds", "The age of the oldest pending delivery.");
    page.each("action", facts.queues.iter().map(|queue| (&queue.action, queue.oldest_seconds)));

    page.family("state_bytes", "The stored state of all detectors.");
    page.sample(&[], status::state_bytes(pool).await?);
    page.family("table_bytes", "Each of Watchword's tables but the log, with its indexes.");
    page.each("table", status::table_sizes(pool).await?);
    Ok(page.text)
}

/// A metric's name, its help, and its value for a rule.
type OfRule = (&'static str, &'static str, fn(&Rule) -> i64);

const OF_RULES: [OfRule; 8] = [
    ("rule_broken", "Whether the rule is broken.", |rule| is_broken(rule).into()),
    ("partial_matches", "Partial matches that the rule holds.", |rule| rule.partial_matches),
    ("waiting_events", "Events that wait out the rule's lateness.", |rule| rule.waiting_events),
    ("gap_firings", "Firings withheld for a gap, and neither replayed nor dismissed.", |rule| {
        rule.in_gaps
    }),
    ("firings_total", "Firings.", |rule| rule.firings),
    ("late_events_total", "Events that came too late and were set aside.", |rule| rule.late),
    ("evaluation_errors_total", "Failed evaluations and other errors.", |rule| rule.errors),
    ("dropped_partial_matches_total", "Partial matches dropped at max_partial.", |rule| {
        rule.dropped
    }),
];

#[derive(Default)]
struct Page {
    text: String,
    /// The name of the family that is being written.
    name: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, help: &str) {
        self.name = name;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ =
            writeln!(self.text, "# HELP watchword_{name} {help}\n# TYPE watchword_{name} {kind}");
    }

    /// One sample for each value of a label.
    fn each(
        &mut self,
        label: &str,
        all: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        for (text, value) in all {
            self.sample(&[(label, text.as_ref())], value);
        }
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "watchword_{}{labels} {value}", self.name);
    }
}
