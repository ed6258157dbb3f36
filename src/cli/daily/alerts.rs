//! `watchword alerts`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::session::Listing;
use super::view::{Column, details, inner, parts, time, value};
use super::{Limit, Noun, Scope};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the alerts that are open, newest first
    List(List),
    /// Show an alert with its row and its firings
    Show { id: String },
    /// Acknowledge alerts, which withholds their reminders and escalations
    Ack {
        #[arg(required = true)]
        ids: Vec<String>,
        /// A note for the others who are on call
        #[arg(long)]
        comment: Option<String>,
    },
    /// Take acknowledgements back
    Unack {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only those in this state, and not all that are open
    #[arg(long, value_parser = ["pending", "firing", "resolved"])]
    state: Option<String>,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    limit: Limit,
}

const ALERT: &[Column] = &[
    Column("State", "/state", value),
    Column("Rule", "/rule", value),
    Column("Key", "/key", parts),
    Column("Since (UTC)", "/since", time),
    Column("Id", "/id", value),
    Column("Acknowledged by", "/acknowledged/by", value),
];
const MORE: &[Column] = &[
    Column("Comment", "/acknowledged/comment", value),
    Column("Fired (UTC)", "/fired_at", time),
    Column("Resolved (UTC)", "/resolved_at", time),
    Column("Reason", "/reason", value),
    Column("Silenced", "/silenced", value),
    Column("Withheld", "/withheld", value),
    Column("Row", "/row", value),
    Column("Firings", "/firings", |all| inner(FIRING, all)),
];
const FIRING: &[Column] = &[
    Column("Fired (UTC)", "/fired_at", time),
    Column("Event", "/alert/event", value),
    Column("Id", "/id", value),
    Column("Withheld", "/withheld", value),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(List { state, scope, limit }) => {
            let such = if scope == Scope::default() { "" } else { " such" };
            let none = format!("No{such} alert is {}.", state.as_deref().unwrap_or("open"));
            let listing = Listing {
                path: &["alerts"],
                query: scope.and(vec![("state", state)]),
                keeps: &|_| true,
                limit: Some(limit),
                columns: ALERT,
                none: &none,
            };
            session.list(listing).await
        }
        Verb::Show { id } => session.show(&["alerts", &id], |it| details(&[ALERT, MORE], it)).await,
        Verb::Ack { ids, comment } => {
            let body = json!({"comment": comment});
            let request =
                |id: &str| session.request(Method::POST, &["alerts", id, "ack"]).json(&body);
            session.change_each(&ids, &request, acknowledged).await
        }
        Verb::Unack { ids } => session.post_each(["alerts", "unack"], &ids, acknowledged).await,
    }
}

fn acknowledged(id: &str, alert: &Value) -> String {
    let not = if alert["acknowledged"].is_null() { "not " } else { "" };
    format!("The alert {id} is {not}acknowledged.")
}
