//! The private PostgreSQL: a real cluster that lives exactly as long as we do.
//!
//! A data directory holds:
//!
//! | Entry | Is |
//! |---|---|
//! | `lock` | locked by the process that owns the directory |
//! | `postgres.log` | the server's log, locked by every server process that writes to it |
//! | `postgres/` | the cluster |
//! | `password` | the superuser's password, needed over TCP |
//! | `run/` | the socket, unless that path is too long or out of the server's reach |

mod account;
mod binaries;
mod install;
mod server;

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rand::distributions::{Alphanumeric, DistString};

use account::Account;
use server::{Launcher, Server};

/// `sun_path` holds 107 bytes on Linux and 103 on macOS; the socket's own name takes some.
const MAX_SOCKET_DIR: usize = 103 - "/.s.PGSQL.65535".len();
/// With no TCP port this only names the socket.
const DEFAULT_PORT: u16 = 5432;

/// How to start a [`Cluster`]. The default is a throw-away one with no TCP port.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Where the data is kept. Without one, the cluster is removed when it stops.
    pub data_dir: Option<PathBuf>,
    /// The folder of `postgres` and `initdb`. Without one, `WATCHWORD_PG_BIN`, else a search.
    pub bin_dir: Option<PathBuf>,
    /// Also listen on this loopback port, which asks for the password.
    pub port: Option<u16>,
    /// Server settings, such as `("max_connections", "300")`.
    pub settings: Vec<(String, String)>,
}

/// A running private PostgreSQL. It stops when this is dropped or the process ends in any way.
pub struct Cluster {
    server: Server,
    /// The part of a URL between the role and the database.
    host: String,
    psql: PathBuf,
    _lock: File,
}

impl Cluster {
    /// Makes the cluster if need be, starts it, and blocks until it takes connections.
    pub fn start(options: &Options) -> Result<Self> {
        let account = Account::for_server()?;
        let mut scratch = Vec::new();
        let dir = match &options.data_dir {
            Some(dir) => std::path::absolute(dir).context("the data directory is not a path")?,
            None => scratch_dir(&account, &mut scratch)?,
        };
        let lock = lock_dir(&dir)?;
        let data = dir.join("postgres");
        let bin = binaries::find(options.bin_dir.as_deref(), data_version(&data)?, &account)?;
        let launcher = Launcher::new(&account, &bin, &dir.join("postgres.log"))?;
        let password = password(&dir.join("password"))?;
        if !data.join("PG_VERSION").exists() {
            launcher.initdb(&data, &password, options.data_dir.is_some())?;
        }

        let mut sockets = dir.join("run");
        if !(suits_a_socket(&sockets)
            && account.make_dir(&sockets).is_ok()
            && account.can_enter(&sockets))
        {
            sockets = scratch_dir(&account, &mut scratch)?.join("run");
            account.make_dir(&sockets)?;
        }
        let port = options.port.unwrap_or(DEFAULT_PORT);
        let listen = if options.port.is_some() { "127.0.0.1" } else { "" };
        let mut settings = vec![
            format!("listen_addresses={listen}"),
            format!("port={port}"),
            format!("unix_socket_directories={}", sockets.display()),
        ];
        settings.extend(options.settings.iter().map(|(name, value)| format!("{name}={value}")));
        let remove: Vec<&Path> = scratch.iter().map(tempfile::TempDir::path).collect();
        let server = launcher.start(&data, &settings, &remove)?;
        // From here on the supervisor removes them, which it also does when we are killed.
        scratch.iter_mut().for_each(|dir| dir.disable_cleanup(true));

        let host = format!("{}:{port}", sockets.to_string_lossy().replace('/', "%2F"));
        Ok(Self { server, host, psql: bin.join("psql"), _lock: lock })
    }

    /// The superuser's URL for the database `postgres`, which is its last segment.
    ///
    /// It holds no password: the socket's directory admits only us.
    pub fn url(&self) -> String {
        self.url_of("postgres", "postgres")
    }

    /// The same for any role and database, whose names must be fit for a URL.
    pub fn url_of(&self, role: &str, database: &str) -> String {
        format!("postgres://{role}@{}/{database}", self.host)
    }

    /// A shell command that opens `psql` on the cluster.
    pub fn psql_command(&self) -> String {
        if is_on_path("psql") || !self.psql.is_file() {
            format!("psql {}", self.url())
        } else {
            format!("'{}' {}", self.psql.to_string_lossy().replace('\'', r"'\''"), self.url())
        }
    }

    /// Shuts the server down and blocks until it is gone.
    pub fn stop(mut self) -> Result<()> {
        self.server.stop()
    }
}

/// Makes the data directory and takes its lock, which the system frees however we end.
fn lock_dir(dir: &Path) -> Result<File> {
    let unusable = || format!("cannot use {} as the data directory", dir.display());
    DirBuilder::new().recursive(true).mode(0o755).create(dir).with_context(unusable)?;
    let lock = private_file(&dir.join("lock")).with_context(unusable)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!(
            "the data directory {} is in use by another watchword process; stop that one or choose another --data-dir",
            dir.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
    }
}

fn private_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().create(true).append(true).mode(0o600).open(path)
}

/// The major version that made the cluster, if there is one yet.
fn data_version(data: &Path) -> Result<Option<u32>> {
    let path = data.join("PG_VERSION");
    match fs::read_to_string(&path) {
        Ok(text) => match text.trim().parse() {
            Ok(major) => Ok(Some(major)),
            Err(_) => bail!("{} does not name a supported PostgreSQL version", path.display()),
        },
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn password(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        _ => {
            let password = Alphanumeric.sample_string(&mut rand::thread_rng(), 32);
            private_file(path)
                .and_then(|mut file| writeln!(file, "{password}").and_then(|()| file.sync_all()))
                .with_context(|| format!("cannot write {}", path.display()))?;
            Ok(password)
        }
    }
}

/// Short enough, and safe in a URL, a shell command and a server setting without quoting.
fn suits_a_socket(dir: &Path) -> bool {
    let bytes = dir.as_os_str().as_encoded_bytes();
    bytes.len() <= MAX_SOCKET_DIR
        && dir.is_absolute()
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
}

/// A new temporary directory that the server can pass through, with room for a socket below it.
fn scratch_dir(account: &Account, made: &mut Vec<tempfile::TempDir>) -> Result<PathBuf> {
    let preferred = std::env::temp_dir();
    let usable =
        suits_a_socket(&preferred.join("watchword-XXXXXX/run")) && account.can_enter(&preferred);
    let parent = if usable { preferred } else { PathBuf::from("/tmp") };
    let dir = tempfile::Builder::new()
        .prefix("watchword-")
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o700))?;
    account.give(dir.path())?;
    let path = dir.path().to_owned();
    made.push(dir);
    Ok(path)
}

fn path_dirs() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).collect()
}

fn is_on_path(program: &str) -> bool {
    path_dirs().iter().any(|dir| dir.join(program).is_file())
}

/// Our folder in the one that an XDG variable names, or else in `default` below the home directory.
pub fn user_dir(variable: &str, default: &str) -> Option<PathBuf> {
    let given = std::env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(default)))?.join("watchword"))
}
