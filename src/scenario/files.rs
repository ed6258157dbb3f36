//! Reads what a scenario names: a file, or a folder of migrations as the usual tools lay them out.

use std::io;
use std::path::{Path, PathBuf};

use watchword_engine::scenario::Loaded;

const DUMP: &str = "pg_dump --schema-only --file=schema.sql \"$DATABASE_URL\"";

/// The comments at which a migration's way down begins, and those at which a way up does again.
const DOWN: [&str; 7] = [
    "+goose down",
    "+migrate down",
    "migrate:down",
    "down migration",
    "!downs",
    "//@undo",
    "create above / drop below",
];
const UP: [&str; 5] = ["+goose up", "+migrate up", "migrate:up", "up migration", "!ups"];

pub fn load(scenario: &Path, name: &str) -> Result<Loaded, String> {
    let path = scenario.with_file_name(name);
    if !path.is_dir() {
        return read(&path).map(Loaded::File);
    }
    // Beside that folder lie seeds and tests.
    let inner = Some("migrations").filter(|inner| path.join(inner).is_dir());
    let name = Path::new(name).join(inner.unwrap_or_default());
    let (path, mut found) = (scenario.with_file_name(&name), Vec::new());
    search(&path, Path::new(""), &mut found).map_err(|error| unreadable(&path, &error))?;
    let mut migrations = Vec::from_iter(found.iter().filter(|file| is_migration(file, &found)));
    let is_code = |file: &&PathBuf| {
        (migrations.is_empty() || !version_in(file).is_empty() || file.ends_with("sqitch.plan"))
            && !found.contains(&file.with_extension("sql"))
    };
    for file in found.iter().filter(is_code) {
        if let Some(advice) = advice(file, &path) {
            return Err(format!("{} is not SQL; {advice}", path.join(file).display()));
        }
    }
    if migrations.is_empty() {
        return Err(format!("{} holds no migration, whose name would end in .sql", path.display()));
    }
    // Files with no version follow the others, as Flyway's `R__` do.
    migrations.sort_by_cached_key(|file| (version_in(file).is_empty(), version_in(file), *file));
    let named =
        |file: &PathBuf| Ok((name.join(file).display().to_string(), read(&path.join(file))?));
    migrations.into_iter().map(named).collect::<Result<_, String>>().map(Loaded::Folder)
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, &error))?;
    let advice = match bytes.as_slice() {
        [0x1f, 0x8b, ..] => Some("unpack it with gunzip, and include what comes out".into()),
        _ if bytes.starts_with(b"PGDMP") || bytes.starts_with(b"toc.dat\0") => Some(restore(path)),
        _ => advice(path, path),
    };
    if let Some(advice) = advice {
        return Err(format!("{} is not SQL; {advice}", path.display()));
    }
    let text = crate::text::decode(&bytes).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(way_up(&text))
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let hint = if is_missing { "; a name is relative to the scenario's folder" } else { "" };
    format!("cannot read {}: {error}{hint}", path.display())
}

/// How to get SQL from a file that describes a schema in another way.
fn advice(file: &Path, included: &Path) -> Option<String> {
    let command = match file.extension()?.to_str()? {
        "dat" if file.ends_with("toc.dat") => return Some(restore(included)),
        "rb" => "SCHEMA_FORMAT=sql bin/rails db:schema:dump",
        "prisma" => {
            return Some("include Prisma's folder of migrations, or the SQL that `prisma migrate diff --from-empty --script` prints".into());
        }
        "py" | "js" | "ts" | "exs" | "php" | "cs" | "go" | "java" | "xml" | "plan" => DUMP,
        _ => return None,
    };
    Some(format!("run `{command}`, and include the file that it writes"))
}

fn restore(archive: &Path) -> String {
    let archive = archive.display();
    format!("run `pg_restore --schema-only --file=schema.sql {archive}`, and include schema.sql")
}

/// Links to folders are not followed, as they may lead in a circle.
fn search(root: &Path, folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in std::fs::read_dir(root.join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        match entry.file_type()?.is_dir() {
            _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
            true => search(root, &path, found)?,
            false => found.push(path),
        }
    }
    Ok(())
}

fn is_migration(file: &Path, all: &[PathBuf]) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_flyways_undo =
        name.strip_prefix('U').is_some_and(|rest| !version(rest).is_empty() && rest.contains("__"));
    // By itself, `drill_down.sql` undoes nothing.
    let up = name.strip_suffix("down.sql").map(|stem| file.with_file_name(format!("{stem}up.sql")));
    let lower = name.to_lowercase();
    let parts = Vec::from_iter(lower.split('.'));
    parts.ends_with(&["sql"])
        && !parts.iter().any(|part| ["down", "rollback", "undo"].contains(part))
        && !is_flyways_undo
        && !up.is_some_and(|up| all.contains(&up))
}

/// The versions that a file and its folders begin with.
fn version_in(file: &Path) -> Vec<u128> {
    let versions = file.iter().flat_map(|part| {
        let part = part.to_string_lossy();
        version(part.strip_prefix(['V', 'v']).unwrap_or(&part))
    });
    versions.collect()
}

/// The numbers at the start of `1.10__name`, `2024-01-31-120000_name` and their like.
fn version(name: &str) -> Vec<u128> {
    let start = name.split(|c: char| !c.is_ascii_digit() && !"._-".contains(c)).next();
    start.unwrap_or_default().split(['.', '_', '-']).map_while(|it| it.parse().ok()).collect()
}

/// Empties the lines that undo a migration, so that the others keep their numbers.
fn way_up(text: &str) -> String {
    let mut is_down = false;
    let lines = text.split_inclusive('\n').map(|line| {
        if let Some(comment) = line.trim_start_matches(['#', ' ']).strip_prefix("--") {
            let comment =
                comment.trim_matches(|c: char| c == '-' || c.is_whitespace()).to_lowercase();
            // An option may follow, but not a sentence that only begins so.
            let is = |mark: &&str| {
                comment.strip_prefix(mark).is_some_and(|rest| {
                    rest.is_empty() || (rest.starts_with(' ') && mark.contains(['+', ':']))
                })
            };
            if DOWN.iter().chain(&UP).any(is) {
                is_down = DOWN.iter().any(is);
                return "\n";
            }
        }
        if is_down { "\n" } else { line }
    });
    lines.collect()
}
