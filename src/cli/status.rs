//! `watchword status`.

use std::io::Write;

use anyhow::{Result, bail};
use serde_json::Value;

use super::client::{self, Client, items, text};

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if anything at the level `error` needs attention.")]
pub struct Args {
    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let client = Client::from_args(&args.client)?;
    let status = client.get(&["status"]).await?;
    let mut out = std::io::stdout().lock();
    match args.client.json {
        true => writeln!(out, "{status:#}")?,
        false => print(&mut out, &status)?,
    }
    match items(&status["attention"]).iter().filter(|item| item["level"] == "error").count() {
        0 => Ok(()),
        1 => bail!("1 error needs attention"),
        errors => bail!("{errors} errors need attention"),
    }
}

fn print(out: &mut impl Write, status: &Value) -> std::io::Result<()> {
    writeln!(out, "Watchword   {}", text(&status["version"]))?;
    for agent in items(&status["agents"]) {
        let kinds: Vec<_> = items(&agent["kinds"]).iter().map(text).collect();
        let shards = match items(&agent["shards"]).len() {
            0 => String::new(),
            count => format!(", {count} of {} shards", items(&status["shards"]).len()),
        };
        let (host, id) = (text(&agent["host"]), text(&agent["id"]));
        writeln!(out, "Agent       {} on {host}{shards} ({id})", kinds.join(" and "))?;
    }
    for source in items(&status["sources"]) {
        writeln!(
            out,
            "Source      {}: capture {}, lag {:.1} s, log {}",
            text(&source["name"]),
            text(&source["capture"]),
            source["lag_seconds"].as_f64().unwrap_or(0.0),
            indicatif::DecimalBytes(source["log_bytes"].as_u64().unwrap_or(0))
        )?;
    }
    let (rules, deliveries) = (&status["rules"], &status["deliveries"]);
    let (active, paused, broken) = (&rules["active"], &rules["paused"], &rules["broken"]);
    writeln!(out, "Rules       {active} active, {paused} paused, {broken} broken")?;
    writeln!(out, "Deliveries  {} pending, {} dead\n", deliveries["pending"], deliveries["dead"])?;
    let attention = items(&status["attention"]);
    for item in attention {
        let [level, message, hint] = ["level", "message", "hint"].map(|name| text(&item[name]));
        writeln!(out, "{level}: {message}\n  help: {hint}")?;
    }
    if attention.is_empty() {
        writeln!(out, "Nothing needs attention.")?;
    }
    Ok(())
}
