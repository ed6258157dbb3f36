//! `watchword apply`, `export` and `suggest`: definitions as a folder of files.

pub mod apply;
pub mod export;
mod folder;
mod json;
mod names;
pub mod suggest;

use serde_json::Value;
use similar::TextDiff;

use crate::definitions::Kind;

/// A definition's body as its file holds it.
fn content(kind: Kind, body: &Value) -> String {
    match body["source"].as_str() {
        _ if body.is_null() => String::new(),
        Some(source) if kind.is_text() => source.to_owned(),
        _ => format!("{body:#}\n"),
    }
}

/// The lines that differ with a few around them, indented.
fn difference(before: &str, after: &str) -> String {
    let ended = |text: &str| text.lines().map(|line| format!("{line}\n")).collect::<String>();
    let (before, after) = (ended(before), ended(after));
    let diff = TextDiff::from_lines(&before, &after);
    let unified = diff.unified_diff().to_string();
    let lines = unified.lines().skip(1).map(|line| if line.starts_with("@@") { "…" } else { line });
    lines.map(|line| format!("    {}\n", printable(line))).collect()
}

/// Others wrote the text, and it must not steer this terminal.
fn printable(line: &str) -> String {
    line.replace(|c: char| c.is_control() && c != '\t', " ")
}

/// Such as "2 created, 1 deleted, 5 unchanged".
fn summary(changes: &[Value], unchanged: u64, dry_run: bool) -> String {
    let counts = ["create", "update", "delete"].into_iter().filter_map(|verb| {
        let count = changes.iter().filter(|change| change["change"] == verb).count();
        let verb = if dry_run { format!("to {verb}") } else { format!("{verb}d") };
        (count > 0).then(|| format!("{count} {verb}, "))
    });
    let end = if dry_run { " This was a dry run, and nothing was changed." } else { "" };
    format!("{}{unchanged} unchanged.{end}", counts.collect::<String>())
}
