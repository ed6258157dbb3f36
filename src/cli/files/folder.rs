//! Finds the files of a folder, and what each defines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Value, json};

use super::{json, names};
use crate::cli::text;
use crate::definitions::Kind;
use crate::definitions::files::FORMAT;

/// Says which format the folder is in.
pub const MANIFEST: &str = "watchword.json";
/// What people and their tools keep beside definitions.
const BYSTANDERS: &[&str] = &[".md", ".scenario", ".sql", ".bak", ".orig", ".rej", ".swp", "~"];
const SYSTEM_FILES: &[&str] = &["thumbs.db", "desktop.ini"];
const DEEPEST: usize = 16;

#[derive(Default)]
pub struct Folder {
    /// `None` if it has no manifest.
    pub format: Option<u64>,
    pub files: BTreeMap<(Kind, String), PathBuf>,
    /// Each kind's folder, as it is spelled.
    pub folders: BTreeMap<Kind, PathBuf>,
    /// Files that look like definitions, and lie where none is read.
    pub strays: Vec<PathBuf>,
}

impl Folder {
    pub fn scan(dir: &Path) -> Result<Folder> {
        if dir.is_file() {
            bail!("{} is a file; give the folder that holds it", dir.display());
        }
        let mut folder = Folder::default();
        for (name, path) in entries(dir)? {
            let kind = Kind::IN_FILES.into_iter().find(|kind| kind.plural() == name);
            match kind {
                Some(kind) if path.is_dir() => {
                    folder.walk(kind, &path, 0)?;
                    folder.folders.insert(kind, path);
                }
                _ if name == MANIFEST => folder.format = Some(format(&path)?),
                _ if path.is_dir() => {
                    let inside = entries(&path).unwrap_or_default().into_iter();
                    folder.strays.extend(inside.filter(|(name, _)| is_like(name)).map(|e| e.1));
                }
                _ if name.ends_with(".ww") => folder.add(Kind::Rule, path)?,
                _ if is_like(&name) => folder.strays.push(path),
                _ => {}
            }
        }
        Ok(folder)
    }

    fn walk(&mut self, kind: Kind, dir: &Path, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            bail!("{} is nested too deeply; does a link lead in a circle?", dir.display());
        }
        for (name, path) in entries(dir)? {
            if path.is_dir() {
                self.walk(kind, &path, depth + 1)?;
            } else if name.ends_with(ending(kind)) {
                self.add(kind, path)?;
            } else if !BYSTANDERS.iter().any(|end| name.ends_with(end)) {
                // To pass over `storm.ww.txt` would have --prune delete its rule.
                bail!("{}: files in {}/ end in {}", path.display(), kind.plural(), ending(kind));
            }
        }
        Ok(())
    }

    fn add(&mut self, kind: Kind, path: PathBuf) -> Result<()> {
        let stem = path.file_stem().and_then(|stem| stem.to_str());
        let stem = stem.with_context(|| format!("the name of {} is not UTF-8", path.display()))?;
        let name = names::name(stem);
        match self.files.insert((kind, name.clone()), path.clone()) {
            Some(other) => {
                let (path, other) = (path.display(), other.display());
                bail!("{other} and {path} both define the {} {name:?}", kind.word())
            }
            None => Ok(()),
        }
    }
}

pub fn ending(kind: Kind) -> &'static str {
    if kind.is_text() { ".ww" } else { ".json" }
}

/// A file's text, with the same line ends whatever git or an editor made of them.
pub fn read(path: &Path) -> Result<String> {
    Ok(text::read(path)?.replace("\r\n", "\n"))
}

/// The body of the definition that a text holds.
pub fn body(kind: Kind, text: &str, path: &Path) -> Result<Value> {
    if kind.is_text() { Ok(json!({"source": text})) } else { object(text, path) }
}

fn object(text: &str, path: &Path) -> Result<Value> {
    json::object(text).map_err(|(line, why)| anyhow!("{}:{line}: {why}", path.display()))
}

fn format(path: &Path) -> Result<u64> {
    match object(&read(path)?, path)?["format"].as_u64() {
        Some(format) if format > FORMAT.into() => bail!(
            "{}: these files are in format {format}, and this release reads up to {FORMAT}; \
             upgrade Watchword",
            path.display()
        ),
        Some(format @ 1..) => Ok(format),
        _ => bail!("{}: it must hold {{\"format\": {FORMAT}}}", path.display()),
    }
}

fn is_like(name: &str) -> bool {
    [".ww", ".json", ".ww.txt", ".json.txt"].iter().any(|end| name.ends_with(end))
}

/// What a folder holds, each with its name in lower case, less hidden and temporary files.
fn entries(dir: &Path) -> Result<Vec<(String, PathBuf)>> {
    let listed = std::fs::read_dir(dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let listed = listed.with_context(|| format!("cannot read the folder {}", dir.display()))?;
    let named = listed.iter().map(|e| (e.file_name().to_string_lossy().to_lowercase(), e.path()));
    let mut entries: Vec<_> = named.collect();
    entries.retain(|(name, _)| {
        !name.starts_with(['.', '#', '~']) && !SYSTEM_FILES.contains(&name.as_str())
    });
    entries.sort();
    Ok(entries)
}
