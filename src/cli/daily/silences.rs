//! `watchword silences`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use ulid::Ulid;
use watchword_engine::detect::Silence;

use super::Noun;
use super::session::{Listing, Session, note};
use super::view::{Column, counted, details, parts, time, value};
use crate::cli::client::{items, plain, safe};
use crate::store::silences::is_named;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List silences by name
    List(List),
    /// Show a silence
    Show { name: String },
    /// Keep rules or keys from acting for a while
    #[command(visible_alias = "add")]
    Create(Create),
    /// Delete silences, which ends them
    #[command(visible_alias = "end")]
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    /// Only those in this state
    #[arg(long, value_parser = ["pending", "active", "ended"])]
    state: Option<String>,

    /// Only those that cover this rule
    #[arg(long)]
    rule: Option<String>,

    /// Only those that cover this key: its parts with commas between them, or a JSON array
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
}

#[derive(clap::Args)]
pub struct Create {
    /// Its name. A silence that has it is replaced [default: a new one]
    name: Option<String>,

    /// A rule's name, in which * is any text
    #[arg(long, required_unless_present = "key")]
    rule: Option<String>,

    /// A key's parts with commas between them, or a JSON array. * is any part
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,

    /// How long it lasts, such as 2h
    #[arg(long = "for", value_name = "LENGTH", required_unless_present = "until")]
    length: Option<String>,

    /// When it starts, in RFC 3339 [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// When it ends, in RFC 3339
    #[arg(long, value_name = "TIME", conflicts_with = "length")]
    until: Option<String>,

    /// What it is for
    #[arg(long)]
    comment: Option<String>,
}

const SILENCE: &[Column] = &[
    Column("Name", "/name", value),
    Column("State", "/state", value),
    Column("Rule", "/rule", value),
    Column("Key", "/key", parts),
    Column("From (UTC)", "/from", time),
    Column("Until (UTC)", "/until", time),
    Column("By", "/by", value),
    Column("Comment", "/comment", value),
];

pub async fn run(args: Noun<Verb, List>) -> Result<()> {
    let (session, verb) = args.open(Verb::List)?;
    match verb {
        Verb::List(list) => {
            let listing = Listing {
                path: &["silences"],
                query: Vec::new(),
                keeps: &|silence| list.keeps(silence),
                limit: None,
                columns: SILENCE,
                none: "No silence was found.",
            };
            session.list(listing).await
        }
        Verb::Show { name } => {
            session.show(&["silences", &name], |it| details(&[SILENCE], it)).await
        }
        Verb::Create(create) => create.run(&session).await,
        Verb::Delete { names } => {
            let request = |name: &str| session.request(Method::DELETE, &["silences", name]);
            let words = |name: &str, _: &Value| format!("The silence {name} is deleted.");
            session.change_each(&names, &request, words).await
        }
    }
}

impl List {
    fn keeps(&self, silence: &Value) -> bool {
        let key = silence["key"].as_array().map(|parts| parts.as_slice().into());
        let of_keys = Silence { key, during: 0..1 };
        self.state.as_ref().is_none_or(|state| silence["state"] == *state)
            && self.rule.as_ref().is_none_or(|rule| is_named(silence["rule"].as_str(), rule))
            && self.key.as_ref().is_none_or(|key| of_keys.covers(&key_parts(key), 0))
    }
}

impl Create {
    async fn run(self, session: &Session) -> Result<()> {
        let Create { name, rule, key, length, from, until, comment } = self;
        let name = name.unwrap_or_else(|| Ulid::generate().to_string());
        let key = key.as_deref().map(key_parts);
        let body = json!({
            "rule": rule, "key": key, "for": length, "from": from, "until": until, "comment": comment,
        });
        let request = session.request(Method::PUT, &["silences", &name]).json(&body);
        let reply = session.send(request).await?;
        let (until, alerts) = (time(&reply["until"]), &reply["alerts"]);
        let alerts = counted(alerts, ["open alert", "open alerts"]);
        let words = format!("The silence {name} lasts until {until} UTC, and covers {alerts}.");
        for warning in items(&reply["warnings"]) {
            note(&format!("warning: {}", plain(warning)));
        }
        session.print(&reply, &safe(&words))
    }
}

/// A silence takes `"7"` for the number too, so a part that is not JSON is text.
fn key_parts(text: &str) -> Vec<Value> {
    let part = |part: &str| match part.trim() {
        "NULL" => Value::Null,
        part => part.into(),
    };
    let whole = serde_json::from_str(text).or_else(|_| serde_json::from_str(&format!("[{text}]")));
    whole.unwrap_or_else(|_| text.split(',').map(part).collect())
}
