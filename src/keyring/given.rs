//! Where a process's keys come from: its environment, or a file in its data directory.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rand::distributions::{Alphanumeric, DistString};

use super::{Key, Keyring};

const FILE: &str = "key";
/// The image sets it, as a container's own files go when it is made again.
const NEEDS_VOLUME: &str = "WATCHWORD_DATA_NEEDS_VOLUME";

/// The texts that keys are made from.
#[derive(Clone, Default)]
pub struct Given {
    key: Option<String>,
    token: Option<String>,
    old: Option<String>,
    data_dir: Option<PathBuf>,
}

impl Given {
    pub fn read(token: Option<String>, data_dir: Option<PathBuf>) -> Self {
        let variable = |name| trimmed(&std::env::var_os(name)?.to_string_lossy());
        Self { key: variable("WATCHWORD_KEY"), token, old: variable("WATCHWORD_OLD_KEY"), data_dir }
    }

    /// For a database that ends with this process.
    pub fn throw_away() -> Self {
        Self { key: Some(generate()), ..Self::default() }
    }

    /// Makes the key file if nothing else gives a key, and says where if it did.
    pub fn provide(&self) -> Result<Option<PathBuf>> {
        if self.key.is_some() || self.token.is_some() {
            return Ok(None);
        }
        const ADVICE: &str = "set WATCHWORD_KEY, or give a --data-dir that lasts";
        let dir = self.data_dir.as_ref().with_context(|| {
            format!("there is no home directory to keep the key for secrets in; {ADVICE}")
        })?;
        let path = dir.join(FILE);
        let failed = |why: io::Error| {
            anyhow!("cannot keep the key for secrets in {}: {why}; {ADVICE}", path.display())
        };
        if !path.exists() {
            ensure!(
                std::env::var_os(NEEDS_VOLUME).is_none_or(|it| it.is_empty()) || is_mounted(dir),
                "a key for secrets that is made in {} would be lost with this container; \
                 set WATCHWORD_KEY, or mount a volume there",
                dir.display()
            );
        }
        let is_made = !path.exists() && make(dir).map_err(failed)?;
        let text = fs::read_to_string(&path).map_err(failed)?;
        ensure!(trimmed(&text).is_some(), "{} is empty; restore or delete it", path.display());
        Ok(is_made.then_some(path))
    }

    /// The keys for a database whose secrets are under those with the ids `in_use`.
    ///
    /// The file and the token still open what they sealed before a better key was given. Only a
    /// token does not displace the file, as a shell may have it set just for the commands.
    pub fn keyring(&self, salt: &str, in_use: &[String]) -> Result<Keyring> {
        let derive = |text: Option<&String>| {
            let key = text.map(|text| Key::derive(text, salt)).transpose();
            key.map_err(|_| anyhow!("cannot set up the cipher for secrets"))
        };
        let is_used = |key: &Key| in_use.contains(&key.id);
        let file = self.data_dir.as_ref().and_then(|dir| fs::read_to_string(dir.join(FILE)).ok());
        let file = derive(file.as_deref().and_then(trimmed).as_ref())?;
        let (key, old) = (derive(self.key.as_ref())?, derive(self.old.as_ref())?);
        let is_all = key.as_ref().is_some_and(|key| in_use.iter().all(|id| *id == key.id));
        let token = derive(self.token.as_ref().filter(|_| !is_all))?;

        let is_retired = |key: &Key| old.as_ref().is_some_and(|old| old.id == key.id);
        let file_stays = file.as_ref().is_some_and(|file| is_used(file) && !is_retired(file))
            && !token.as_ref().is_some_and(is_used);
        let by_rank = if file_stays { [key, file, token] } else { [key, token, file] };
        let mut by_rank = by_rank.into_iter().flatten();
        let own = by_rank.next();
        let keys = own.into_iter().chain(by_rank.filter(is_used)).chain(old);
        Ok(Keyring(Arc::new(keys.collect())))
    }
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn generate() -> String {
    Alphanumeric.sample_string(&mut rand::rngs::OsRng, 48)
}

/// Whether it lies on another file system than the root does.
fn is_mounted(dir: &Path) -> bool {
    let device = |path: &Path| Some(path.metadata().ok()?.dev());
    let dir = std::path::absolute(dir).unwrap_or_default();
    dir.ancestors().find_map(device) != device(Path::new("/"))
}

/// The file appears whole, for its owner alone, and is on disk before anything is sealed under it.
/// False if another process was first.
fn make(dir: &Path) -> io::Result<bool> {
    DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    writeln!(file, "{}", generate())?;
    file.as_file().sync_all()?;
    let is_made = match file.persist_noclobber(dir.join(FILE)) {
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => false,
        other => other.map(|_| true)?,
    };
    File::open(dir)?.sync_all().map(|()| is_made)
}
