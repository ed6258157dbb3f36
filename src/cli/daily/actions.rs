//! `watchword actions`.

use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::session::{Listing, Session};
use super::view::{Column, details, value};
use super::{Noun, deliveries};
use crate::cli::client::{items, plain};

/// How long a test waits for its attempt, and how often it looks.
const WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List actions by name
    List(List),
    /// Show an action's settings, without its secrets
    Show { name: String },
    /// Run an action once, for real, and show what it sent and got back
    Test(Test),
    /// Hold the deliveries of actions
    Pause {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Let the deliveries of paused actions go
    Resume {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only those in this state. One is held while its receiver is in trouble
    #[arg(long, value_parser = ["active", "paused", "held"])]
    state: Option<String>,
}

#[derive(clap::Args)]
pub struct Test {
    name: String,

    /// Its arguments, each JSON or else text
    #[arg(allow_negative_numbers = true)]
    args: Vec<String>,

    /// A named argument; repeat it for several
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = named)]
    params: Vec<(String, Value)>,
}

const ACTION: &[Column] = &[
    Column("Name", "/name", value),
    Column("Kind", "/kind", value),
    Column("State", "", |action| state(action).into()),
    Column("Version", "/version", value),
    Column("Why it waits", "/held", value),
];
const SETTINGS: &[Column] = &[Column("Settings", "", settings)];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    let words = |name: &str, action: &Value| format!("The action {name} is {}.", state(action));
    match verb {
        Verb::List(List { state: wanted }) => {
            let none = wanted.as_ref().map(|state| format!("No action is {state}."));
            let listing = Listing {
                path: &["actions"],
                query: Vec::new(),
                keeps: &|action| wanted.as_ref().is_none_or(|wanted| state(action) == wanted),
                limit: None,
                columns: ACTION,
                none: none
                    .as_deref()
                    .unwrap_or("There are no actions; `watchword apply` puts some."),
            };
            session.list(listing).await
        }
        Verb::Show { name } => {
            session.show(&["actions", &name], |it| details(&[ACTION, SETTINGS], it)).await
        }
        Verb::Test(test) => test.run(&session).await,
        Verb::Pause { names } => session.post_each(["actions", "pause"], &names, words).await,
        Verb::Resume { names } => session.post_each(["actions", "resume"], &names, words).await,
    }
}

impl Test {
    async fn run(self, session: &Session) -> Result<()> {
        let args = Vec::from_iter(self.args.iter().map(|text| argument(text)));
        let body = json!({"args": args, "params": Map::from_iter(self.params)});
        let request = session.request(Method::POST, &["actions", &self.name, "invoke"]);
        let mut delivery = session.send(request.json(&body)).await?;
        let (id, deadline) = (value(&delivery["id"]), Instant::now() + WAIT);
        let is_open = |it: &Value| items(&it["history"]).is_empty() && it["error"].is_null();
        while is_open(&delivery) && Instant::now() < deadline {
            sleep(POLL).await;
            delivery = session.get(&["deliveries", &id], &Vec::new()).await?;
        }
        session.print(&delivery, &deliveries::describe(&delivery))?;
        if delivery["state"] == "delivered" {
            return Ok(());
        }
        // It would be tried for days, and reach someone long after the test.
        let discard = session.request(Method::POST, &["deliveries", &id, "discard"]);
        let fate = match session.send(discard).await {
            Ok(_) => "its delivery is discarded".into(),
            Err(error) => format!("its delivery could not be discarded: {error}"),
        };
        let why = match plain(&delivery["error"]) {
            "" => "no attempt ended within a minute; see `watchword status`",
            why => why,
        };
        bail!("the test failed: {why}; {fate}")
    }
}

fn argument(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

fn named(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name and a value, as in total=5")?;
    Ok((name.into(), argument(value)))
}

fn state(action: &Value) -> &'static str {
    match (action["paused"] == true, action["held"].is_null()) {
        (true, _) => "paused",
        (_, false) => "held",
        _ => "active",
    }
}

fn settings(action: &Value) -> String {
    let shown = ["name", "kind", "version", "paused", "held", "warnings"];
    let members = action.as_object().into_iter().flatten();
    let others = members.filter(|(name, it)| !it.is_null() && !shown.contains(&name.as_str()));
    Vec::from_iter(others.map(|(name, it)| format!("{name}: {it}"))).join("\n")
}
