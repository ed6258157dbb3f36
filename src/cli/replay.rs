//! `watchword replay` and `watchword dismiss`.

use std::io::Write;

use anyhow::{Result, bail};
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use super::client::{self, Client, items, text};

#[derive(clap::Args)]
#[command(
    override_usage = "watchword replay <ID>\n       watchword replay --rule <RULE> [OPTIONS]"
)]
pub struct Args {
    /// The id of one firing
    #[arg(required_unless_present = "rule", conflicts_with = "Selection")]
    id: Option<String>,

    #[command(flatten)]
    many: DismissArgs,
}

#[derive(clap::Args)]
pub struct DismissArgs {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    client: client::Args,
}

#[derive(clap::Args, Serialize)]
struct Selection {
    /// This rule's firings, unless they were replayed or dismissed before
    #[arg(long)]
    rule: Option<String>,

    /// Only those that were withheld for this reason, such as gap or paused
    #[arg(long, value_name = "REASON")]
    withheld: Option<String>,

    /// Only this key's: a JSON array, or the bare value of a key with one part
    #[arg(long)]
    key: Option<String>,

    /// Only those fired at or after this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// Only those fired before this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,

    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

pub async fn replay(Args { id, many }: Args) -> Result<()> {
    let Some(id) = id else {
        let reply = many.post("replay", "replayed").await?;
        return match reply["failed"].as_u64() {
            Some(failed @ 1..) => {
                bail!("{failed} could not be replayed; {}", text(&reply["error"]))
            }
            _ => Ok(()),
        };
    };
    let client = Client::from_args(&many.client)?;
    let reply = client.json(client.request(Method::POST, &["firings", &id, "replay"])).await?;
    let ids = Vec::from_iter(items(&reply["deliveries"]).iter().map(text));
    many.print(&reply, &format!("Replayed. Its new deliveries: {}", ids.join(", ")))
}

pub async fn dismiss(args: DismissArgs) -> Result<()> {
    args.post("dismiss", "dismissed").await.map(drop)
}

impl DismissArgs {
    async fn post(&self, verb: &str, done: &str) -> Result<Value> {
        let client = Client::from_args(&self.client)?;
        let request = client.request(Method::POST, &["firings", verb]).query(&self.selection);
        let reply = client.json(request).await?;
        let firings = if reply["count"] == 1 { "firing" } else { "firings" };
        let would = if self.selection.dry_run { "would be " } else { "" };
        self.print(&reply, &format!("{} {firings} {would}{done}.", reply["count"]))?;
        Ok(reply)
    }

    fn print(&self, reply: &Value, words: &str) -> Result<()> {
        let text = if self.client.json { &format!("{reply:#}") } else { words };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
