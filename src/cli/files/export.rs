//! `watchword export`.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::folder::{self, Folder, MANIFEST};
use super::{content, difference, names, printable, summary};
use crate::cli::client::{self, Client, items, plain};
use crate::definitions::Kind;
use crate::definitions::files::FORMAT;

#[derive(clap::Args)]
#[command(after_help = "No secret is written. `watchword apply` reads the folder back.")]
pub struct Args {
    /// The folder, which is made if it is missing
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// Write nothing, and show the difference
    #[arg(long)]
    dry_run: bool,

    /// Delete the files of what the server lacks
    #[arg(long)]
    prune: bool,

    #[command(flatten)]
    client: client::Args,
}

/// A file that is made, changed or deleted.
struct Change {
    kind: Kind,
    name: String,
    path: PathBuf,
    before: Option<String>,
    after: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut folder = if args.dir.exists() { Folder::scan(&args.dir)? } else { Folder::default() };
    let client = Client::from_args(&args.client)?;
    let document = client.get(&["export"]).await?;
    if document["format"] != FORMAT {
        bail!("the server writes format {}; use the command of its release", document["format"]);
    }
    let (mut changes, unchanged) = compare(&document, &mut folder, &args.dir);
    let rest = std::mem::take(&mut folder.files);
    if args.prune {
        for ((kind, name), path) in rest {
            changes.push(Change { kind, name, path, before: Some(String::new()), after: None });
        }
    } else if let Some(first) = rest.values().next() {
        let more = if rest.len() > 1 { format!(" and {} more", rest.len() - 1) } else { "".into() };
        eprintln!("The folder also has {}{more}, which --prune would delete.", first.display());
    }
    if !args.dry_run {
        if folder.format != Some(FORMAT.into()) {
            write(&args.dir.join(MANIFEST), &format!("{:#}\n", json!({"format": FORMAT})))?;
        }
        changes.iter().try_for_each(Change::make)?;
    }

    let listed: Vec<_> = changes.iter().map(Change::listed).collect();
    let mut out = std::io::stdout();
    if args.client.json {
        let reply = json!({"dry_run": args.dry_run, "changes": listed, "unchanged": unchanged});
        writeln!(out, "{reply}")?;
    }
    for (change, listed) in changes.iter().zip(&listed).filter(|_| !args.client.json) {
        writeln!(out, "{} {}", plain(&listed["change"]), printable(plain(&listed["file"])))?;
        if let (true, Some(before), Some(after)) = (args.dry_run, &change.before, &change.after) {
            write!(out, "{}", difference(before, after))?;
        }
    }
    for (name, action) in document["actions"].as_object().into_iter().flatten() {
        let hidden: Vec<_> = items(&action["hidden"]).iter().map(plain).collect();
        if !hidden.is_empty() {
            eprintln!("The action {name:?} is written without its {}.", hidden.join(" and "));
        }
    }
    eprintln!("{}", summary(&listed, unchanged, args.dry_run));
    Ok(())
}

/// The files to write, and how many say the same already. It takes all of those out of `folder`.
fn compare(document: &Value, folder: &mut Folder, dir: &Path) -> (Vec<Change>, u64) {
    let (mut changes, mut unchanged) = (Vec::new(), 0);
    for kind in Kind::IN_FILES {
        let bodies = || document[kind.plural()].as_object().into_iter().flatten();
        let on_disk = folder.files.keys().filter(|(of, _)| *of == kind).map(|(_, name)| name);
        let mut spellings = HashMap::<_, Vec<String>>::new();
        for name in bodies().map(|(name, _)| name).chain(on_disk) {
            spellings.entry(name.to_lowercase()).or_default().push(name.clone());
        }
        let home = folder.folders.get(&kind).cloned().unwrap_or(dir.join(kind.plural()));
        for (name, body) in bodies() {
            let (after, found) = (content(kind, body), folder.files.remove(&(kind, name.clone())));
            let before = found.as_deref().map(|path| folder::read(path).unwrap_or_default());
            let path = found.unwrap_or_else(|| {
                let has_twin = spellings[&name.to_lowercase()].iter().any(|other| other != name);
                home.join(names::stem(name, has_twin) + folder::ending(kind))
            });
            let is_same = |before: &str| match kind.is_text() {
                true => before.trim_end().lines().eq(after.trim_end().lines()),
                false => folder::body(kind, before, &path).is_ok_and(|read| read == *body),
            };
            if before.as_deref().is_some_and(is_same) {
                unchanged += 1;
            } else {
                changes.push(Change { kind, name: name.clone(), path, before, after: Some(after) });
            }
        }
    }
    (changes, unchanged)
}

impl Change {
    fn make(&self) -> Result<()> {
        match &self.after {
            Some(text) => write(&self.path, text),
            None => std::fs::remove_file(&self.path)
                .with_context(|| format!("cannot delete {}", self.path.display())),
        }
    }

    fn listed(&self) -> Value {
        let change = match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "update",
        };
        json!({"kind": self.kind, "name": self.name, "change": change, "file": self.path.to_string_lossy()})
    }
}

/// A full disk leaves the old file, and not half of the new.
pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let path = path.canonicalize().unwrap_or(path.into());
        let dir = path.parent().unwrap_or(Path::new("."));
        std::fs::create_dir_all(dir)?;
        let mode =
            path.metadata().map_or(PermissionsExt::from_mode(0o666), |old| old.permissions());
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
