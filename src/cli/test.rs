//! `watchword test`: runs scenario files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::error::ErrorKind;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use watchword_engine::scenario::{Failure, Outcome};

use super::{client, text};
use crate::scenario::{Note, Tester};

#[derive(clap::Args)]
pub struct Args {
    /// Scenario files, or folders to search for *.scenario
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let files = read_all(&args.paths).unwrap_or_else(|error| {
        clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")).exit()
    });
    let mut results = Vec::new();
    let (mut tester, mut failed) = (Tester::default(), 0);
    for (path, source) in &files {
        let told = tester.notes.len();
        let outcomes = block_in_place(|| outcomes(&mut tester, path, source));
        for Note { file, line, message } in tester.notes[told..].iter().filter(|_| !args.json) {
            println!("note {file}:{line} {}", client::safe(message));
        }
        for outcome in outcomes {
            failed += usize::from(!outcome.failures.is_empty());
            if !args.json {
                print(path, &outcome);
            }
            results.push(to_json(path, &outcome));
        }
    }
    let passed = results.len() - failed;
    match args.json {
        true => println!(
            "{:#}",
            json!({"passed": passed, "failed": failed, "scenarios": results, "notes": tester.notes})
        ),
        false => println!("{passed} passed, {failed} failed"),
    }
    if failed > 0 {
        bail!("{failed} of {} scenarios failed", results.len());
    }
    Ok(())
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<(PathBuf, String)>> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if path.is_dir() {
            search(path, &mut files)?;
        } else {
            files.push(path.clone());
        }
        if files.len() == before {
            bail!("{} holds no .scenario file", path.display());
        }
    }
    files.into_iter().map(|path| text::read(&path).map(|source| (path, source))).collect()
}

/// Links to folders are not followed, as they may lead in a circle.
fn search(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.sort_by_key(std::fs::DirEntry::path);
    for entry in entries {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "scenario") {
            found.push(path);
        }
    }
    Ok(())
}

/// A file that cannot be understood counts as one failed scenario.
fn outcomes(tester: &mut Tester, path: &Path, source: &str) -> Vec<Outcome> {
    tester.run(path, source).unwrap_or_else(|failure| {
        let line = if failure.file.is_none() { failure.diagnostic.line } else { 1 };
        vec![Outcome { name: "(the whole file)".into(), line, failures: vec![*failure] }]
    })
}

fn file_of(failure: &Failure, path: &Path) -> String {
    let file = failure.file.as_ref().map_or(path.into(), |name| path.with_file_name(name));
    file.display().to_string()
}

fn print(path: &Path, outcome: &Outcome) {
    let verdict = if outcome.failures.is_empty() { "ok  " } else { "FAIL" };
    println!("{verdict} {}:{} {}", path.display(), outcome.line, outcome.name);
    for failure in &outcome.failures {
        let file = file_of(failure, path);
        println!("{}\n", failure.diagnostic.render(&failure.source, &file, false));
    }
}

fn to_json(path: &Path, outcome: &Outcome) -> Value {
    let failures = outcome.failures.iter().map(|failure| {
        let mut shown = json!(failure.diagnostic);
        shown["file"] = file_of(failure, path).into();
        shown
    });
    json!({
        "file": path.display().to_string(),
        "line": outcome.line,
        "name": outcome.name,
        "passed": outcome.failures.is_empty(),
        "failures": failures.collect::<Vec<_>>(),
    })
}
