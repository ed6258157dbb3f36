//! `watchword tail`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Method, Response};
use serde_json::Value;

use super::client::{self, Client, Refused, items, plain};
use super::signals::Signals;

const LAST_EVENT_ID: &str = "last-event-id";
const RECONNECT: Duration = Duration::from_millis(500);
/// The server sends something every 15 seconds, so a longer silence is a lost connection.
const SILENCE: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// Only this rule's firings
    #[arg(long)]
    rule: Option<String>,

    /// Only this key's: its parts with commas between them, or a JSON array
    #[arg(long)]
    key: Option<String>,

    /// Only those that were withheld for this reason, such as gap or paused
    #[arg(long, value_name = "REASON")]
    withheld: Option<String>,

    /// Start after the firing with this id, or with 0 at the oldest [default: now]
    #[arg(long, value_name = "ID")]
    after: Option<String>,

    /// Stop after this many firings
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let mut signals = Signals::catch()?;
    let client = Client::from_args(&args.client)?;
    let mut tail = Tail { client, last: args.after.clone(), printed: 0, args };
    tokio::select! {
        result = tail.follow() => result,
        () = signals.next() => Ok(()),
    }
}

struct Tail {
    args: Args,
    client: Client,
    /// Where a new connection goes on from.
    last: Option<String>,
    printed: u64,
}

impl Tail {
    /// Only the first connection must succeed. Later ones are tried until the server refuses.
    async fn follow(&mut self) -> Result<()> {
        let mut response = self.connect().await?;
        eprintln!("Following firings. Press Ctrl-C to stop.");
        while self.print(response).await? {
            eprintln!("The connection was lost; trying again.");
            response = loop {
                tokio::time::sleep(RECONNECT).await;
                match self.connect().await {
                    Ok(response) => break response,
                    Err(error) if is_refusal(&error) => return Err(error),
                    Err(_) => {}
                }
            };
        }
        Ok(())
    }

    async fn connect(&mut self) -> Result<Response> {
        let Args { rule, key, withheld, .. } = &self.args;
        let query = [("rule", rule), ("key", key), ("withheld", withheld), ("after", &self.last)];
        let request = self.client.request(Method::GET, &["firings", "stream"]).query(&query);
        let response = self.client.send(request).await?;
        let start = response.headers().get(LAST_EVENT_ID).and_then(|id| id.to_str().ok());
        self.last = Some(start.context("the server's answer is not a stream of firings")?.into());
        Ok(response)
    }

    /// Prints until the connection ends, and says whether more is wanted.
    async fn print(&mut self, mut response: Response) -> Result<bool> {
        let (mut line, mut id, mut data) = (Vec::new(), None, String::new());
        while let Ok(Ok(Some(chunk))) = tokio::time::timeout(SILENCE, response.chunk()).await {
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(part);
                if !part.ends_with(b"\n") {
                    continue;
                }
                match String::from_utf8_lossy(&line).trim_end().split_once(':') {
                    Some(("id", value)) => id = Some(value.trim_start().to_owned()),
                    Some(("data", value)) => data.push_str(value.trim_start()),
                    None if !data.is_empty() => {
                        self.last = id.take();
                        if !self.show(&std::mem::take(&mut data))? {
                            return Ok(false);
                        }
                    }
                    _ => {}
                }
                line.clear();
            }
        }
        Ok(true)
    }

    fn show(&mut self, firing: &str) -> Result<bool> {
        let line = if self.args.client.json { firing.to_owned() } else { summary(firing) };
        self.printed += 1;
        writeln!(std::io::stdout(), "{line}").context("cannot write to standard output")?;
        Ok(Some(self.printed) != self.args.count)
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status.is_client_error())
}

/// The time, the rule, the key and the last row, on one line that cannot steer a terminal.
fn summary(text: &str) -> String {
    let line = serde_json::from_str::<Value>(text).map_or(text.to_owned(), |firing| {
        let mut parts = vec![plain(&firing["fired_at"]).to_owned(), plain(&firing["rule"]).into()];
        if !items(&firing["key"]).is_empty() {
            parts.push(firing["key"].to_string());
        }
        parts.extend(firing["alert"]["event"].as_str().map(String::from));
        parts.extend(firing["withheld"].as_str().map(|reason| format!("({reason})")));
        parts.extend(items(&firing["events"]).last().map(client::event));
        parts.join("  ")
    });
    line.replace(client::steers, "\u{fffd}")
}
