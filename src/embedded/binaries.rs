//! Finds PostgreSQL's server programs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use super::account::Account;
use super::{install, path_dirs};

/// The oldest major version that a new cluster is made with.
const OLDEST: u32 = 14;

/// Folders that hold one installation per entry: the folder, the entry's prefix, its programs.
const VERSIONED: &[(&str, &str, &str)] = &[
    ("/usr/lib/postgresql", "", "bin"),
    ("/usr", "pgsql-", "bin"),
    ("/usr/libexec", "postgresql", ""),
    ("/opt/homebrew/opt", "postgresql", "bin"),
    ("/usr/local/opt", "postgresql", "bin"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql", "bin"),
    ("/Applications/Postgres.app/Contents/Versions", "", "bin"),
];

/// The folder of `postgres` and `initdb`, of the `needed` major version if the data has one.
pub fn find(setting: Option<&Path>, needed: Option<u32>, account: &Account) -> Result<PathBuf> {
    let suits = |major: u32| needed.map_or(major >= OLDEST, |needed| major == needed);
    let wanted = match needed {
        Some(major) => format!("PostgreSQL {major}, which made this data directory"),
        None => format!("PostgreSQL {OLDEST} or later"),
    };

    let from_env = std::env::var_os("WATCHWORD_PG_BIN").filter(|dir| !dir.is_empty());
    if let Some(dir) = setting.map(Path::to_owned).or(from_env.map(PathBuf::from)) {
        let dir = std::path::absolute(dir)?;
        return match major_version(&dir, account) {
            Some(major) if suits(major) => Ok(dir),
            Some(major) => {
                bail!("{} holds PostgreSQL {major}, but we need {wanted}", dir.display())
            }
            None => bail!(
                "{} holds no postgres and initdb that the server's user can run",
                dir.display()
            ),
        };
    }

    let usable = |dir: &PathBuf| major_version(dir, account).is_some_and(suits);
    let cache = install::cache_dir(account);
    let cached = || installations(&cache, "postgresql-", "bin").into_iter().find(usable);
    if let Some(dir) = usual_places().into_iter().find(usable).or_else(cached) {
        return Ok(dir);
    }
    let failure = match install::install(&cache, needed, || cached().is_some()) {
        Ok(()) => "the installed copy does not run here".to_owned(),
        Err(error) => format!("{error:#}"),
    };
    match cached() {
        Some(dir) => Ok(dir),
        None => bail!(
            "found no {wanted}, and could not install it ({failure}); run `{}`, or set WATCHWORD_PG_BIN or DATABASE_URL",
            install::manual_command(needed)
        ),
    }
}

fn usual_places() -> Vec<PathBuf> {
    let mut dirs = path_dirs();
    if let Ok(output) = Command::new("pg_config").arg("--bindir").output()
        && output.status.success()
    {
        dirs.push(String::from_utf8_lossy(&output.stdout).trim().into());
    }
    for (parent, prefix, programs) in VERSIONED {
        dirs.extend(installations(Path::new(parent), prefix, programs));
    }
    dirs.push("/usr/local/pgsql/bin".into());
    dirs.extend(std::env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("bin")));
    dirs.push("/opt/conda/bin".into());
    if let Some(home) = std::env::home_dir() {
        let condas = ["miniforge3", "miniconda3", "anaconda3", "micromamba"];
        dirs.extend(condas.map(|name| home.join(name).join("bin")));
    }
    dirs
}

/// The program folders below `parent`, newest first.
fn installations(parent: &Path, prefix: &str, programs: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    let mut dirs: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path().join(programs))
        .collect();
    dirs.sort_by(|a, b| b.cmp(a));
    dirs
}

/// Asks as the server's user, so that a copy under `/root` is passed over.
fn major_version(dir: &Path, account: &Account) -> Option<u32> {
    if !dir.join("initdb").is_file() {
        return None;
    }
    let output = account.command(dir.join("postgres")).arg("--version").output().ok()?;
    // "postgres (PostgreSQL) 15.8 (Debian 15.8-0+deb12u1)"
    let text = String::from_utf8(output.stdout).ok()?;
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}
