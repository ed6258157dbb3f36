//! `watchword rules`.

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use super::session::Listing;
use super::view::{Column, brief, counted, details, inner, lines, parts, time, value};
use super::{Limit, Noun};
use crate::cli::client::{items, plain};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List rules by name
    List(List),
    /// Show a rule with its exact form, its warnings and its counts
    Show { name: String },
    /// Withhold the firings of rules, and hold their pending deliveries
    Pause {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Let paused rules act again
    Resume {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Delete rules. Their firings stay
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
        /// Also delete their pending deliveries, which are otherwise still sent
        #[arg(long)]
        discard: bool,
    },
    /// Say what became of a rule's latest events, newest first
    Why {
        name: String,
        /// Only this key's: its parts with commas between them, or a JSON array
        #[arg(long, allow_negative_numbers = true)]
        key: Option<String>,
        /// Only those from this time on: how long ago, such as 2h, or an RFC 3339 time
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// For rows that the record no longer has, replay those near this time
        #[arg(long, value_name = "TIME")]
        around: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only those in this state
    #[arg(long, value_parser = ["active", "paused", "broken"])]
    state: Option<String>,
}

const RULE: &[Column] = &[
    Column("Name", "/name", value),
    Column("State", "/state", value),
    Column("Version", "/version", value),
    Column("Firings", "/stats/firings", value),
    Column("Partial", "/stats/partial_matches", value),
    Column("Errors", "/stats/errors", value),
    Column("Attention", "", attention),
];
const MORE: &[Column] = &[
    Column("Waiting", "/stats/waiting_events", value),
    Column("Late", "/stats/late", value),
    Column("Changed (UTC)", "/updated_at", time),
    Column("Source", "/source", value),
    Column("Exact", "/exact", value),
    Column("Problem", "/problem", value),
    Column("Warnings", "/warnings", |all| lines(all, warning)),
    Column("Steps", "/stats/steps", |all| inner(STEP, all)),
];
const STEP: &[Column] = &[
    Column("Step", "/step", value),
    Column("Seen", "/seen", value),
    Column("Passed", "/passed", value),
];
const TRACE: &[Column] = &[
    Column("At (UTC)", "/at", time),
    Column("Key", "/key", parts),
    Column("Outcome", "/outcome", value),
    Column("Why", "/sentence", value),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(List { state }) => {
            let none = state.as_ref().map(|state| format!("No rule is {state}."));
            let listing = Listing {
                path: &["rules"],
                query: Vec::new(),
                keeps: &|rule| state.as_ref().is_none_or(|state| rule["state"] == *state),
                limit: None,
                columns: RULE,
                none: none.as_deref().unwrap_or("There are no rules; `watchword apply` puts some."),
            };
            session.list(listing).await
        }
        Verb::Show { name } => {
            session
                .show(&["rules", &name], |it| details(&[&RULE[..RULE.len() - 1], MORE], it))
                .await
        }
        Verb::Pause { names } => session.post_each(["rules", "pause"], &names, state).await,
        Verb::Resume { names } => session.post_each(["rules", "resume"], &names, state).await,
        Verb::Delete { names, discard } => {
            let request = |name: &str| {
                session.request(Method::DELETE, &["rules", name]).query(&[("discard", discard)])
            };
            session.change_each(&names, &request, deleted).await
        }
        Verb::Why { name, key, since, around, limit } => {
            let listing = Listing {
                path: &["rules", &name, "trace"],
                query: vec![("key", key), ("since", since), ("around", around)],
                keeps: &|_| true,
                limit: Some(limit),
                columns: TRACE,
                none: "The rule's record holds no such event.",
            };
            session.list(listing).await
        }
    }
}

fn attention(rule: &Value) -> String {
    let codes = items(&rule["warnings"]).iter().map(|warning| plain(&warning["code"]));
    rule["problem"].as_str().map_or(Vec::from_iter(codes).join(", "), |_| brief(&rule["problem"]))
}

fn warning(warning: &Value) -> String {
    let hint = warning["hint"].as_str().map(|hint| format!("; {hint}"));
    format!("{}{}", plain(&warning["message"]), hint.unwrap_or_default())
}

fn state(name: &str, rule: &Value) -> String {
    let problem = rule["problem"].as_str().map(|problem| format!(": {problem}"));
    format!("The rule {name} is {}{}.", plain(&rule["state"]), problem.unwrap_or_default())
}

fn deleted(name: &str, reply: &Value) -> String {
    let mut words = format!("The rule {name} is deleted.");
    for (member, fate) in [("discarded", "discarded"), ("pending", "will still be sent")] {
        if reply[member].as_u64().is_some_and(|count| count > 0) {
            words += &format!(" {} {fate}.", counted(&reply[member], super::deliveries::NOUN));
        }
    }
    words
}
