//! `watchword alerts`.

use std::io::Write;

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::client::{self, Client, items, text};

#[derive(clap::Args)]
pub struct Args {
    /// Only this rule's
    #[arg(long)]
    rule: Option<String>,

    /// Only this key's: a JSON array, or the bare value of a key with one part
    #[arg(long)]
    key: Option<String>,

    /// Only those in this state, and not all that are open
    #[arg(long, value_parser = ["pending", "firing", "resolved"])]
    state: Option<String>,

    #[command(flatten)]
    client: client::Args,
}

#[derive(Serialize)]
struct Page<'a> {
    rule: &'a Option<String>,
    key: &'a Option<String>,
    state: &'a Option<String>,
    after: Option<String>,
    limit: u32,
}

pub async fn run(Args { rule, key, state, client: args }: Args) -> Result<()> {
    let (client, mut all) = (Client::from_args(&args)?, Vec::new());
    let mut page = Page { rule: &rule, key: &key, state: &state, after: None, limit: 1000 };
    loop {
        let reply = client.json(client.request(Method::GET, &["alerts"]).query(&page)).await?;
        all.extend_from_slice(items(&reply["items"]));
        let Some(next) = reply["next"].as_str() else { break };
        page.after = Some(next.into());
    }
    let mut out = std::io::stdout().lock();
    match (args.json, all.is_empty()) {
        (true, _) => writeln!(out, "{:#}", json!({"items": all}))?,
        (_, true) => writeln!(out, "No alert is {}.", state.as_deref().unwrap_or("open"))?,
        _ => print(&mut out, &all)?,
    }
    Ok(())
}

fn print(out: &mut impl Write, alerts: &[Value]) -> std::io::Result<()> {
    let line = |alert: &Value| {
        let key = Vec::from_iter(items(&alert["key"]).iter().map(Value::to_string)).join(", ");
        let since: String = text(&alert["since"]).replace('T', " ").chars().take(19).collect();
        let [state, rule, id] = ["state", "rule", "id"].map(|name| text(&alert[name]));
        [state, rule, text(&key.into()), since, id, text(&alert["acknowledged"]["by"])]
    };
    let head = ["STATE", "RULE", "KEY", "SINCE (UTC)", "ID", "ACKNOWLEDGED BY"].map(String::from);
    let lines = Vec::from_iter([head].into_iter().chain(alerts.iter().map(line)));
    let widths: [usize; 6] = std::array::from_fn(|at| {
        lines.iter().map(|line| line[at].chars().count()).fold(0, usize::max)
    });
    lines.iter().try_for_each(|line| {
        let cells = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", String::from_iter(cells).trim_end())
    })
}
