//! The system user that the server runs as: ourselves, unless we are root, which it refuses.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};

/// The conventional id of `nobody`, for images whose password file lacks it.
const NOBODY: u32 = 65534;

pub struct Account {
    /// The user and group to switch to.
    other: Option<(u32, u32)>,
}

impl Account {
    pub fn for_server() -> Result<Self> {
        if !geteuid().is_root() {
            return Ok(Self { other: None });
        }
        for name in ["postgres", "nobody"] {
            let user = User::from_name(name).context("cannot read the system's users")?;
            if let Some(user) = user.filter(|user| !user.uid.is_root()) {
                return Ok(Self { other: Some((user.uid.as_raw(), user.gid.as_raw())) });
            }
        }
        Ok(Self { other: Some((NOBODY, NOBODY)) })
    }

    pub fn is_ours(&self) -> bool {
        self.other.is_none()
    }

    /// A command that runs as this user. It sees none of our secrets and no `PG*` variable.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
        for name in ["PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        command.current_dir("/").stdin(Stdio::null());
        if let Some((uid, gid)) = self.other {
            command.uid(uid).gid(gid);
        }
        command
    }

    pub fn can_enter(&self, dir: &Path) -> bool {
        self.command("/bin/sh")
            .args(["-c", ":"])
            .current_dir(dir)
            .status()
            .is_ok_and(|s| s.success())
    }

    /// Makes sure of a directory that only this user can enter.
    pub fn make_dir(&self, dir: &Path) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(dir)
            .and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(0o700)))
            .with_context(|| format!("cannot make {}", dir.display()))?;
        self.give(dir)
    }

    /// Hands a tree to this user, as after a copy made by root. The top goes last, so that an
    /// interrupted hand-over is taken up again.
    pub fn give(&self, path: &Path) -> Result<()> {
        let Some((uid, gid)) = self.other else { return Ok(()) };
        let metadata = fs::symlink_metadata(path)?;
        if metadata.uid() == uid {
            return Ok(());
        }
        if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                self.give(&entry?.path())?;
            }
        }
        lchown(path, Some(uid), Some(gid))
            .with_context(|| format!("cannot give {} to user {uid}", path.display()))
    }
}
