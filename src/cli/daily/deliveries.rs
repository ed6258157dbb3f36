//! `watchword deliveries`.

use anyhow::Result;
use reqwest::Method;
use serde_json::Value;

use super::session::{Listing, Session};
use super::view::{Column, brief, counted, details, inner, parts, time, value};
use super::{Limit, Noun, Query, Scope};

pub(super) const NOUN: [&str; 2] = ["delivery", "deliveries"];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List deliveries, newest first
    List(List),
    /// Show what a delivery sent, and what came back
    Show { id: String },
    /// Make dead or waiting deliveries due now, with all their attempts again
    #[command(override_usage = "watchword deliveries retry <IDS>...
       watchword deliveries retry --state dead [FILTERS]")]
    Retry(Selection),
    /// Delete dead or pending deliveries for good
    #[command(override_usage = "watchword deliveries discard <IDS>...
       watchword deliveries discard --state dead [FILTERS]")]
    Discard(Selection),
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    limit: Limit,
}

#[derive(clap::Args, Default, PartialEq)]
struct Filter {
    /// Only those in this state
    #[arg(long, value_parser = ["pending", "delivered", "dead"])]
    state: Option<String>,

    /// Only this action's
    #[arg(long)]
    action: Option<String>,

    /// Only those for the firing with this id
    #[arg(long, value_name = "ID")]
    firing: Option<String>,

    #[command(flatten)]
    scope: Scope,
}

const FILTERS: [&str; 4] = ["state", "action", "firing", "Scope"];

#[derive(clap::Args)]
#[command(after_help = "Filters select dead deliveries, unless --state pending is given.")]
pub struct Selection {
    /// The ids of deliveries. In their place give filters, such as --state dead for all
    #[arg(required_unless_present_any = FILTERS, conflicts_with_all = FILTERS)]
    ids: Vec<String>,

    #[command(flatten)]
    filter: Filter,
}

const DELIVERY: &[Column] = &[
    Column("Made (UTC)", "/created_at", time),
    Column("State", "/state", value),
    Column("Action", "/action", value),
    Column("Rule", "/rule", value),
    Column("Key", "/key", parts),
    Column("Attempts", "/attempts", value),
    Column("Id", "/id", value),
    Column("Error", "/error", brief),
];
const MORE: &[Column] = &[
    Column("Error", "/error", value),
    Column("Next (UTC)", "/next_attempt_at", time),
    Column("Firing", "/firing_id", value),
    Column("Digest of", "/digest_count", value),
    Column("Arguments", "/args", parts),
    Column("Body", "/body", value),
    Column("History", "/history", |all| inner(ATTEMPT, all)),
];
const ATTEMPT: &[Column] = &[
    Column("Started (UTC)", "/started_at", time),
    Column("Ms", "/duration_ms", value),
    Column("Status", "/status", value),
    Column("Error", "/error", brief),
    Column("Reply", "/reply", value),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(List { filter, limit }) => {
            let listing = Listing {
                path: &["deliveries"],
                query: filter.and(vec![("order", Some("desc".into()))]),
                keeps: &|_| true,
                limit: Some(limit),
                columns: DELIVERY,
                none: "No delivery was found.",
            };
            session.list(listing).await
        }
        Verb::Show { id } => session.show(&["deliveries", &id], describe).await,
        Verb::Retry(selection) => {
            let words = |id: &str, _: &Value| format!("The delivery {id} is retried.");
            selection.change(&session, ["retry", "retried"], words).await
        }
        Verb::Discard(selection) => {
            let words = |id: &str, _: &Value| format!("The delivery {id} is discarded.");
            selection.change(&session, ["discard", "discarded"], words).await
        }
    }
}

pub(super) fn describe(delivery: &Value) -> String {
    details(&[&DELIVERY[..DELIVERY.len() - 1], MORE], delivery)
}

impl Filter {
    fn and(self, mut others: Query) -> Query {
        others.extend([("state", self.state), ("action", self.action), ("firing", self.firing)]);
        self.scope.and(others)
    }
}

impl Selection {
    async fn change(
        self,
        session: &Session,
        [verb, done]: [&str; 2],
        words: fn(&str, &Value) -> String,
    ) -> Result<()> {
        if !self.ids.is_empty() {
            return session.post_each(["deliveries", verb], &self.ids, words).await;
        }
        let request = session.request(Method::POST, &["deliveries", verb]);
        let query = self.filter.and(Vec::new());
        let reply = session.send(request.query(&query)).await?;
        if reply[done] == 0 {
            session.check_names(&query).await?;
        }
        session.print(&reply, &format!("{} {done}.", counted(&reply[done], NOUN)))
    }
}
