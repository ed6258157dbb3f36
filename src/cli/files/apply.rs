//! `watchword apply`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use watchword_engine::Diagnostic;

use super::folder::{self, Folder};
use super::{content, difference, json, printable, summary};
use crate::cli::client::{self, Client, Refused, items, plain};
use crate::definitions::Kind;
use crate::definitions::files::FORMAT;

#[derive(clap::Args)]
#[command(
    after_help = "The folder holds rules/NAME.ww and events/NAME.ww, and NAME.json in actions/, \
    tahs/, concepts/, profiles/ and sources/. Either all of it is applied or nothing is."
)]
pub struct Args {
    /// The folder
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// Change nothing, and show the difference
    #[arg(long)]
    dry_run: bool,

    /// Delete from the server what the folder lacks
    #[arg(long)]
    prune: bool,

    /// Allow changes that discard partial matches
    #[arg(long)]
    reset: bool,

    #[command(flatten)]
    client: client::Args,
}

/// Each definition's file and text.
struct Files(BTreeMap<(Kind, String), (PathBuf, String)>);

pub async fn run(args: Args) -> Result<()> {
    let (files, document) = read(&args.dir, args.prune)?;
    let client = Client::from_args(&args.client)?;
    let options = [("dry_run", args.dry_run), ("prune", args.prune), ("reset", args.reset)];
    let request = client.request(Method::POST, &["apply"]).query(&options).json(&document);
    let applied = match client.json(request).await.map_err(anyhow::Error::downcast::<Refused>) {
        Ok(applied) => applied,
        Err(Err(other)) => return Err(other),
        Err(Ok(refused)) => {
            if args.client.json {
                writeln!(std::io::stdout(), "{}", refused.body)?;
            }
            return Err(files.explain(refused, args.prune));
        }
    };
    let changes = items(&applied["changes"]);
    if args.client.json {
        writeln!(std::io::stdout(), "{applied}")?;
    } else {
        for change in changes {
            write!(std::io::stdout(), "{}", describe(change, args.dry_run)?)?;
        }
    }
    for warning in items(&applied["warnings"]) {
        let diagnostic = Diagnostic::deserialize(&warning["diagnostic"]).ok();
        match (files.of(warning), diagnostic) {
            (Some((path, text)), Some(diagnostic)) => {
                eprintln!("{}\n", diagnostic.render(text, &path.to_string_lossy(), true));
            }
            _ => eprintln!("warning: {}: {}", title(warning), plain(&warning["message"])),
        }
    }
    // Default TAHs come and go with their rules, and need no file.
    let unlisted = items(&applied["unlisted"]).iter().filter(|it| it["kind"] != "tah");
    if let [first, rest @ ..] = unlisted.collect::<Vec<_>>().as_slice() {
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        eprintln!("The server also has the {}{more}, which --prune would delete.", title(first));
    }
    let unchanged = applied["unchanged"].as_u64().unwrap_or_default();
    eprintln!("{}", summary(changes, unchanged, args.dry_run));
    Ok(())
}

/// The files, and the document for the server.
fn read(dir: &Path, prune: bool) -> Result<(Files, Value)> {
    let Folder { format, files: paths, strays, .. } = Folder::scan(dir)?;
    const PLACES: &str = "rules/, events/, actions/, tahs/, concepts/, profiles/ or sources/";
    for stray in &strays {
        let why = format!("{} is not read, as it is not in {PLACES}", stray.display());
        if prune {
            bail!("{why}; move it away before using --prune");
        }
        eprintln!("warning: {why}");
    }
    if paths.is_empty() && format.is_none() {
        bail!("{} holds no definitions; they go in {PLACES}", dir.display());
    }
    let (mut files, mut faults) = (BTreeMap::new(), Vec::new());
    let mut document = json!({"format": format.unwrap_or(FORMAT.into())});
    for ((kind, name), path) in paths {
        match folder::read(&path).and_then(|text| Ok((folder::body(kind, &text, &path)?, text))) {
            Ok((body, text)) => {
                document[kind.plural()][&name] = body;
                files.insert((kind, name), (path, text));
            }
            Err(fault) => faults.push(fault),
        }
    }
    faults.iter().for_each(|fault| eprintln!("error: {fault:#}"));
    if faults.is_empty() { Ok((Files(files), document)) } else { bail!("nothing was applied") }
}

impl Files {
    /// The file of the definition that a problem or a warning is about.
    fn of(&self, about: &Value) -> Option<&(PathBuf, String)> {
        self.0.get(&(Kind::deserialize(&about["kind"]).ok()?, about["name"].as_str()?.to_owned()))
    }

    /// Prints each fault at its place, and gives the last word.
    fn explain(&self, refused: Refused, prune: bool) -> anyhow::Error {
        // A gateway's timeout says nothing of what the server has done.
        if refused.status.is_server_error() {
            return refused.into();
        }
        let mut lacks_name = false;
        for problem in [&refused.body].into_iter().chain(items(&refused.body["others"])) {
            let detail = problem["detail"].as_str().unwrap_or(refused.status.as_str());
            let detail = detail.replace("?reset=true", "--reset");
            let Some((path, text)) = self.of(problem) else {
                eprintln!("error: {detail}");
                continue;
            };
            let diagnostics = Vec::<Diagnostic>::deserialize(&problem["diagnostics"]);
            let diagnostics = diagnostics.unwrap_or_default();
            lacks_name |= diagnostics.iter().any(|fault| {
                ["unknown_action", "unknown_event", "unknown_term"].contains(&fault.code.as_str())
            });
            let is_text = Kind::deserialize(&problem["kind"]).is_ok_and(Kind::is_text);
            if is_text && !diagnostics.is_empty() {
                for mut diagnostic in diagnostics {
                    if let Some(hint) = &mut diagnostic.hint
                        && let Some((_, route)) = hint.split_once("PUT /v1/")
                        && !route.contains(' ')
                    {
                        *hint = format!("add the file {route}.json");
                    }
                    eprintln!("{}\n", diagnostic.render(text, &path.to_string_lossy(), false));
                }
                continue;
            }
            let why = detail.strip_prefix(&format!("{}: ", title(problem))).unwrap_or(&detail);
            // In JSON, diagnostics count their lines from the start of the condition.
            let field = if problem["kind"] == "concept" { "means: " } else { "where: " };
            let why = format!("{}{why}", if diagnostics.is_empty() { "" } else { field });
            let line = json::line_of(text, &why).map(|line| format!(":{line}"));
            eprintln!("error: {}{}: {why}", path.display(), line.unwrap_or_default());
        }
        match prune && lacks_name {
            true => {
                anyhow!("nothing was applied; with --prune, the folder must hold all that it uses")
            }
            false => anyhow!("nothing was applied"),
        }
    }
}

fn title(about: &Value) -> String {
    format!("{} {:?}", plain(&about["kind"]), plain(&about["name"]))
}

fn describe(change: &Value, in_full: bool) -> Result<String> {
    let kind = Kind::deserialize(&change["kind"])?;
    let (verb, name) = (plain(&change["change"]), printable(plain(&change["name"])));
    let mut text = format!("{verb} {} {name}\n", kind.word());
    let (before, after) = (&change["before"], &change["after"]);
    // The whole of a new tree would bury the rest.
    if !in_full || verb == "delete" || kind == Kind::Tah && verb == "create" {
        return Ok(text);
    }
    text += &difference(&content(kind, before), &content(kind, after));
    if kind == Kind::Rule && before["exact"] != after["exact"] {
        text += "  exact\n";
        text += &difference(plain(&before["exact"]), plain(&after["exact"]));
    } else if before == after {
        text += "    a secret changes\n";
    }
    text.extend(crate::cli::check::shares(&change["terms"]).map(|line| format!("  {line}\n")));
    Ok(text)
}
