//! `watchword firings`.

use anyhow::Result;
use serde_json::Value;

use super::session::Listing;
use super::view::{Column, brief, details, lines, parts, time, value};
use super::{FiringFilter, Limit, Noun, replay};
use crate::cli::client::{event, items, plain};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List firings, newest first
    List(List),
    /// Show a firing with its rows
    Show { id: String },
    /// Run the actions of past firings now, such as those that were withheld
    Replay(replay::Replay),
    /// Let withheld firings go without running their actions
    Dismiss(replay::Many),
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    #[command(flatten)]
    filter: FiringFilter,

    #[command(flatten)]
    limit: Limit,
}

const FIRING: &[Column] = &[
    Column("Fired (UTC)", "/fired_at", time),
    Column("Rule", "/rule", value),
    Column("Key", "/key", parts),
    Column("Withheld", "/withheld", value),
    Column("Id", "/id", value),
    Column("Last event", "", last_event),
];
const MORE: &[Column] = &[
    Column("Rule version", "/rule_version", value),
    Column("Certain", "/certainty", value),
    Column("Alert", "/alert", |it| format!("{} {}", plain(&it["id"]), plain(&it["event"]))),
    Column("Replayed (UTC)", "/replayed_at", time),
    Column("Dismissed (UTC)", "/dismissed_at", time),
    Column("Terms", "/terms", |all| {
        lines(all, |term| format!("{}: {}", term["term"], plain(&term["exact"])))
    }),
    Column("Intervals", "/intervals", |all| lines(all, value)),
    Column("Events", "/events", |all| {
        lines(all, |it| {
            let is_update = !it["old"].is_null() && !it["new"].is_null();
            let before = if is_update { format!(", from {}", it["old"]) } else { String::new() };
            format!("{}  {}{before}", time(&it["time"]), event(it))
        })
    }),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(List { filter, limit }) => {
            let listing = Listing {
                path: &["firings"],
                query: filter.and(vec![("order", Some("desc".into()))]),
                keeps: &|_| true,
                limit: Some(limit),
                columns: FIRING,
                none: "No firing was found.",
            };
            session.list(listing).await
        }
        Verb::Show { id } => {
            let words = |it: &Value| details(&[&FIRING[..FIRING.len() - 1], MORE], it);
            session.show(&["firings", &id], words).await
        }
        Verb::Replay(replay) => replay.run(&session).await,
        Verb::Dismiss(many) => many.dismiss(&session).await,
    }
}

fn last_event(firing: &Value) -> String {
    let of_alert = firing["alert"]["event"].as_str().map(String::from);
    let all = of_alert.into_iter().chain(items(&firing["events"]).last().map(event));
    brief(&Vec::from_iter(all).join(": ").into())
}
