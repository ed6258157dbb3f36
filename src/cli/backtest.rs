//! `watchword backtest`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use watchword_engine::Diagnostic;

use super::client::{self, Client};
use super::signals::Signals;
use crate::backtest::Summary;

const POLL: Duration = Duration::from_millis(200);
const BAR_WIDTH: u64 = 40;
const KEYS_SHOWN: usize = 10;
const ALERTS_SHOWN: usize = 50;

#[derive(clap::Args)]
#[command(after_help = "No action runs, and nothing is installed. Ctrl-C cancels it.")]
pub struct Args {
    /// A file that holds a rule, or - for standard input
    file: PathBuf,

    /// Leave out what occurred before this RFC 3339 time, or this date in UTC
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// Leave out what occurred at this time or later
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let (client, source) = (Client::from_args(&args.client)?, super::text::read(&args.file)?);
    let explain = |diagnostics: &Value, is_warning| {
        for diagnostic in Vec::<Diagnostic>::deserialize(diagnostics).unwrap_or_default() {
            eprintln!("{}\n", diagnostic.render(&source, &args.file.to_string_lossy(), is_warning));
        }
    };
    let body = json!({"source": source, "from": args.from, "to": args.to});
    let started = client.json(client.request(Method::POST, &["backtests"]).json(&body)).await;
    if let Some(diagnostics) = started.as_ref().err().and_then(client::diagnostics) {
        explain(diagnostics, false);
        bail!("the rule cannot be backtested");
    }
    let started = started?;
    let mut signals = Signals::catch()?;
    explain(&started["warnings"], true);
    let id = started["id"].as_str().context("the server gave the backtest no id")?;
    let bar = ProgressBar::new(1000);
    bar.set_style(ProgressStyle::with_template("{bar:30} {percent}% {msg} ({elapsed})")?);
    let ended = tokio::select! {
        ended = follow(&client, id, &bar) => Some(ended),
        () = signals.next() => None,
    };
    bar.finish_and_clear();
    let Some(ended) = ended.transpose()? else {
        tokio::select! {
            deleted = client.send(client.request(Method::DELETE, &["backtests", id])) => deleted?,
            () = signals.next() => bail!("interrupted; the backtest {id} may still be running"),
        };
        bail!("cancelled");
    };
    if args.client.json {
        writeln!(std::io::stdout(), "{ended}")?;
    }
    if let Some(problem) = ended["problem"].as_str() {
        bail!("the backtest failed: {problem}");
    }
    if !args.client.json {
        let summary = Summary::deserialize(&ended)?;
        write!(std::io::stdout(), "{}", describe(&summary))?;
        remark(&summary, id);
    }
    Ok(())
}

/// The backtest, once it has ended.
async fn follow(client: &Client, id: &str, bar: &ProgressBar) -> Result<Value> {
    loop {
        tokio::time::sleep(POLL).await;
        let now = client.get(&["backtests", id]).await?;
        if now["state"] != "running" {
            return Ok(now);
        }
        let Summary { progress, rows, count, .. } = Summary::deserialize(&now)?;
        let (position, so_far) = ((progress * 1000.0) as u64, found(count, rows));
        if !std::io::stderr().is_terminal() && position / 100 > bar.position() / 100 {
            eprintln!("{}%: {so_far}", position / 10);
        }
        bar.set_position(position);
        bar.set_message(so_far);
    }
}

fn found(count: u64, rows: u64) -> String {
    let plural = |count| if count == 1 { "" } else { "s" };
    format!("{count} firing{} in {rows} row{}", plural(count), plural(rows))
}

fn describe(summary: &Summary) -> String {
    let Summary { count, rows, throttled, timeline, keys, .. } = summary;
    let mut text = found(*count, *rows);
    text += &if *throttled > 0 { format!(", {throttled} throttled\n") } else { "\n".into() };
    let digits = count.to_string().len();
    let most = timeline.iter().map(|bar| bar.count).max().unwrap_or_default();
    let is_daily =
        timeline.iter().all(|bar| [&bar.start, &bar.end].map(|t| is_midnight(t)) == [true; 2]);
    // A run of periods without a firing takes one line.
    for bars in timeline.chunk_by(|a, b| a.count + b.count == 0).filter(|_| most > 0) {
        let [first, ..] = bars else { continue };
        text += if first.start == timeline[0].start { "\nFrom (UTC)\n" } else { "" };
        let start = match first.start.split_once('T') {
            Some((date, _)) if is_daily => date.to_owned(),
            _ => first.start.replace('T', " ").replace('Z', ""),
        };
        let bar = "█".repeat((first.count * BAR_WIDTH).div_ceil(most) as usize);
        text += format!("{start}  {:>digits$} {bar}", first.count).trim_end();
        text += "\n";
    }
    if !keys.is_empty() {
        let note = if summary.keys_are_estimated { " (at least)" } else { "" };
        text += &format!("\nBusiest keys{note}\n");
    }
    for key in keys.iter().take(KEYS_SHOWN) {
        let parts: Vec<_> = key.key.iter().map(Value::to_string).collect();
        text += &format!("{:>digits$}  {}\n", key.count, parts.join(", "));
    }
    text + &describe_alerts(summary)
}

fn describe_alerts(Summary { alerts, alert_count, .. }: &Summary) -> String {
    if alerts.is_empty() {
        return String::new();
    }
    let mut text = format!("\nAlerts (UTC)\n{:21}{:21}{:21}Key\n", "Since", "Fired", "Resolved");
    let shown = |time: &str| String::from_iter(time.replace('T', " ").chars().take(19));
    for alert in alerts.iter().take(ALERTS_SHOWN) {
        let (since, fired_at) = (shown(&alert.since), shown(&alert.fired_at));
        let end = alert.resolved_at.as_deref().map_or("still firing".into(), shown);
        let key = Vec::from_iter(alert.key.iter().map(Value::to_string)).join(", ");
        text += &format!("{since:21}{fired_at:21}{end:21}{key}\n");
    }
    match alert_count.saturating_sub(ALERTS_SHOWN as u64) {
        0 => text,
        more => format!("{text}and {more} more; --json lists up to 5,000\n"),
    }
}

fn is_midnight(time: &str) -> bool {
    time.ends_with("T00:00:00Z")
}

fn remark(summary: &Summary, id: &str) {
    let faults = [
        (summary.late, "rows were set aside"),
        (summary.errors, "evaluations failed, and counted as false"),
        (summary.dropped, "partial matches were dropped at max_partial"),
    ];
    for (count, what) in faults.into_iter().filter(|(count, _)| *count > 0) {
        eprintln!("warning: {count} {what}");
    }
    for notice in &summary.notices {
        eprintln!("  {}", notice.replace(char::is_control, " "));
    }
    if summary.stored > 0 {
        eprintln!("\nGET /v1/backtests/{id}/firings lists {} of them.", summary.stored);
    }
}
