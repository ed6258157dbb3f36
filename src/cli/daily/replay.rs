//! `watchword firings replay` and `dismiss`, which are also commands by themselves.

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::Value;

use super::FiringFilter;
use super::session::Session;
use super::view::{counted, value};
use crate::cli::client::{self, items, plain};

#[derive(clap::Args)]
pub struct Alone<Verb: clap::Args> {
    #[command(flatten)]
    verb: Verb,

    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Args)]
#[command(override_usage = "watchword firings replay <IDS>...
       watchword firings replay --rule <RULE> [OPTIONS]")]
#[command(after_help = "With --rule, it passes over those that were replayed or dismissed before.")]
pub struct Replay {
    /// The ids of firings
    #[arg(required_unless_present = "rule", conflicts_with_all = ["Scope", "withheld", "dry_run"])]
    ids: Vec<String>,

    #[command(flatten)]
    many: Many,
}

#[derive(clap::Args)]
pub struct Many {
    #[command(flatten)]
    filter: FiringFilter,

    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn replay(Alone { verb, client }: Alone<Replay>) -> Result<()> {
    verb.run(&Session::new(&client)?).await
}

pub async fn dismiss(Alone { verb, client }: Alone<Many>) -> Result<()> {
    verb.dismiss(&Session::new(&client)?).await
}

impl Replay {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        if !self.ids.is_empty() {
            let words = |_: &str, reply: &Value| {
                let ids = Vec::from_iter(items(&reply["deliveries"]).iter().map(value));
                format!("Replayed. Its new deliveries: {}", ids.join(", "))
            };
            return session.post_each(["firings", "replay"], &self.ids, words).await;
        }
        let reply = self.many.post(session, "replay", "replayed").await?;
        if let Some(failed @ 1..) = reply["failed"].as_u64() {
            bail!("{failed} could not be replayed; {}", plain(&reply["error"]));
        }
        Ok(())
    }
}

impl Many {
    pub(super) async fn dismiss(self, session: &Session) -> Result<()> {
        self.post(session, "dismiss", "dismissed").await.map(drop)
    }

    async fn post(self, session: &Session, verb: &str, done: &str) -> Result<Value> {
        let query = self.filter.and(vec![("dry_run", Some(self.dry_run.to_string()))]);
        let request = session.request(Method::POST, &["firings", verb]).query(&query);
        let reply = session.send(request).await?;
        let firings = counted(&reply["count"], ["firing", "firings"]);
        let would = if self.dry_run { "would be " } else { "" };
        session.print(&reply, &format!("{firings} {would}{done}."))?;
        Ok(reply)
    }
}
