//! `watchword check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Value, json};
use watchword_engine::{Diagnostic, syntax};

use super::client::{self, Client};

#[derive(clap::Args)]
#[command(
    after_help = "Tables, terms and actions are checked by a running Watchword. Nothing is stored."
)]
pub struct Args {
    /// Files that hold one rule each, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Check only the syntax, with no server
    #[arg(long)]
    syntax_only: bool,

    #[command(flatten)]
    client: client::Args,
}

pub async fn run(args: Args) -> Result<()> {
    let client = (!args.syntax_only).then(|| Client::from_args(&args.client)).transpose()?;
    let mut failed = 0;
    for path in &args.files {
        let source = super::text::read(path)?;
        let mut result = check(&source, client.as_ref()).await?;
        failed += usize::from(result["exact"].is_null());
        if args.client.json {
            result["file"] = path.to_string_lossy().into();
            writeln!(std::io::stdout(), "{result}")?;
        } else {
            show(&result, &source, path, args.files.len() > 1)?;
        }
    }
    match (failed, args.files.len()) {
        (0, _) => Ok(()),
        (_, 1) => bail!("the rule has errors"),
        (_, all) => bail!("{failed} of {all} rules have errors"),
    }
}

/// The reply of `/v1/check`, or its like with no `exact` for a rule that has errors.
async fn check(source: &str, client: Option<&Client>) -> Result<Value> {
    let refused =
        |diagnostics: Value| json!({"exact": null, "diagnostics": diagnostics, "warnings": []});
    let client = match (syntax::format(source), client) {
        (Err(diagnostics), _) => return Ok(refused(json!(diagnostics))),
        (Ok(printed), None) => {
            return Ok(json!({"exact": printed, "diagnostics": [], "warnings": []}));
        }
        (Ok(_), Some(client)) => client,
    };
    let request = client.request(Method::POST, &["check"]).json(&json!({"source": source}));
    let checked = client.json(request).await;
    checked.or_else(|error| client::diagnostics(&error).cloned().map(refused).ok_or(error))
}

/// A line for each term whose share of the rows is known.
pub(super) fn shares(terms: &Value) -> impl Iterator<Item = String> {
    terms.as_array().into_iter().flatten().filter_map(|term| {
        let percent: f64 = format!("{:.1e}", term["share"].as_f64()? * 100.0).parse().ok()?;
        Some(format!(
            "the condition on {} holds for {percent}% of the rows of {}",
            term["term"], term["tah"]
        ))
    })
}

fn show(result: &Value, source: &str, path: &Path, is_one_of_many: bool) -> Result<()> {
    let name = path.to_string_lossy();
    for (member, is_warning) in [("diagnostics", false), ("warnings", true)] {
        for diagnostic in serde_json::from_value::<Vec<Diagnostic>>(result[member].clone())? {
            eprintln!("{}\n", diagnostic.render(source, &name, is_warning));
        }
    }
    if let Some(exact) = result["exact"].as_str() {
        let title = if is_one_of_many { format!("-- {name}\n") } else { String::new() };
        writeln!(std::io::stdout(), "{title}{exact}")?;
        shares(&result["terms"]).for_each(|line| eprintln!("note: {line}"));
    }
    Ok(())
}
