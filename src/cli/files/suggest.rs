//! `watchword suggest`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use reqwest::{Method, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::folder::{self, Folder};
use super::{names, printable};
use crate::cli::client::{self, Client, safe};
use crate::definitions::Kind;
use crate::suggest::{Progress, Suggestion, Suggestions};

#[derive(clap::Args)]
#[command(after_help = "It only reads, and gives way to a statement that needs to lock a table.")]
pub struct Args {
    /// Only rules on this table, as a rule would write it
    table: Option<String>,

    /// Write each rule to DIR/rules, for `watchword apply DIR`. No file is replaced
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    write: Option<PathBuf>,

    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let existing = args.write.as_deref().filter(|dir| dir.exists());
    let folder = existing.map(Folder::scan).transpose()?.unwrap_or_default();
    let bar = ProgressBar::new(0);
    bar.set_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg} ({elapsed})")?);
    let answer = ask(&Client::from_args(&args.client)?, args.table.as_deref(), &bar).await;
    bar.finish_and_clear();
    let answer = answer?;
    let Suggestions { items, tables, skipped } = Suggestions::deserialize(&answer)?;
    let mut out = std::io::stdout();
    if args.client.json {
        writeln!(out, "{}", client::json(&answer))?;
    }
    for item in items.iter().filter(|_| !args.client.json) {
        writeln!(out, "-- {}\n{}", safe(&item.name), text(item, printable))?;
    }
    for table in &skipped {
        eprintln!("warning: {} was not read: {}", safe(&table.table), safe(&table.reason));
    }
    let tables = format!("{tables} table{}", if tables == 1 { "" } else { "s" });
    match &args.write {
        _ if items.is_empty() => eprintln!(
            "Nothing stands out in {tables}. Suggestions come from rows, most of them from rows with a time."
        ),
        None => eprintln!(
            "{} suggested from {tables}. --write DIR saves them for `watchword apply DIR`.",
            items.len()
        ),
        Some(dir) => write(&items, dir, &folder)?,
    }
    Ok(())
}

/// The last line of the answer. Those before it move the bar.
async fn ask(client: &Client, table: Option<&str>, bar: &ProgressBar) -> Result<Value> {
    let request = client.request(Method::POST, &["suggestions"]).json(&json!({"table": table}));
    let mut response = client.send(request.header(header::ACCEPT, "application/x-ndjson")).await?;
    let (mut unread, cut_off) = (Vec::new(), "the server stopped before it was done");
    loop {
        let Some(end) = unread.iter().position(|byte| *byte == b'\n') else {
            unread.extend(response.chunk().await.context(cut_off)?.context(cut_off)?);
            continue;
        };
        let line: Value = serde_json::from_slice(&Vec::from_iter(unread.drain(..=end)))?;
        if let Some(problem) = line["problem"].as_str() {
            bail!("{problem}");
        }
        let Ok(Progress { reading, done, of }) = Progress::deserialize(&line) else {
            return Ok(line);
        };
        if !std::io::stderr().is_terminal() && done.is_multiple_of(of.div_ceil(10)) {
            eprintln!("Reading table {} of {of}, {}", done + 1, safe(&reading));
        }
        bar.set_length(of as u64);
        bar.set_position(done as u64);
        bar.set_message(safe(&reading));
    }
}

/// The rule under comments that say why. Each of its lines goes through `shown`.
fn text(item: &Suggestion, shown: fn(&str) -> String) -> String {
    let about = if item.is_estimate { "about " } else { "" };
    let fired = match item.count {
        0 => "It would not have fired".into(),
        1 => format!("It would have fired {about}once"),
        count => format!("It would have fired {about}{} times", HumanCount(count)),
    };
    let period = item.from.zip(item.to).map_or(String::new(), |(from, to)| {
        format!(" from {} to {}", from.date_naive(), to.date_naive())
    });
    let source = String::from_iter(item.source.lines().map(|line| shown(line) + "\n"));
    format!("-- {}\n-- {fired}{period}.\n{source}", safe(&item.why))
}

fn write(items: &[Suggestion], dir: &Path, folder: &Folder) -> Result<()> {
    let home = folder.folders.get(&Kind::Rule).cloned().unwrap_or(dir.join(Kind::Rule.plural()));
    let mut written = 0;
    for item in items {
        if let Some(path) = folder.files.get(&(Kind::Rule, item.name.clone())) {
            eprintln!("{} exists, and is left as it is.", path.display());
            continue;
        }
        let path = home.join(names::stem(&item.name, false) + folder::ending(Kind::Rule));
        super::export::write(&path, &text(item, str::to_owned))?;
        written += 1;
    }
    eprintln!(
        "{written} written to {}. Delete those that you don't want, and end each of the others with an \
         action, such as `DO hook`. Then run `watchword apply {}`.",
        home.display(),
        dir.display(),
    );
    Ok(())
}
