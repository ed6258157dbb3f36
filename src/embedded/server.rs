//! Runs `initdb`, and `postgres` under a supervisor that outlives us just long enough to stop it.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::account::Account;

const POLL: Duration = Duration::from_millis(10);
/// How long the server of a killed process may take to shut down.
const HAND_OVER: Duration = Duration::from_secs(60);

/// Every script gets the cluster's directory, open, as its stderr and moves it to descriptor 8.
/// Through that the server reaches a directory whose parents it may not enter, as under `/root`.
const PRELUDE: &str = "exec 8<&2 2>&1\n";
const BY_DESCRIPTOR: &str = "/proc/self/fd/8";

/// Nothing is written to stdin: it closes when we stop the server or die, even by `kill -9`.
/// The signal is repeated because a server that has only just started ignores it.
const SUPERVISOR: &str = r#"
exec 7<&0 </dev/null
"$@" 7<&- &
server=$!
(read -r _ <&7; while kill -INT "$server"; do sleep 1; done) >/dev/null 2>&1 &
watcher=$!
wait "$server"
status=$?
kill "$watcher" 2>/dev/null
for dir in $REMOVE; do rm -rf "$dir"; done
exit "$status"
"#;

/// Starts PostgreSQL's programs on one data directory.
pub struct Launcher<'a> {
    account: &'a Account,
    bin: &'a Path,
    log: File,
    log_path: PathBuf,
    /// Where this run's part of the log starts.
    log_start: u64,
}

impl<'a> Launcher<'a> {
    /// Waits until every process of an earlier run is gone: they all hold the log's lock.
    pub fn new(account: &'a Account, bin: &'a Path, log_path: &Path) -> Result<Self> {
        let log = super::private_file(log_path)
            .with_context(|| format!("cannot write {}", log_path.display()))?;
        let deadline = Instant::now() + HAND_OVER;
        while let Err(error) = log.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error.into());
            }
            if Instant::now() >= deadline {
                let log = log_path.display();
                bail!("the PostgreSQL of an earlier run has not stopped yet; see {log}");
            }
            std::thread::sleep(POLL);
        }
        let log_start = log.metadata()?.len();
        Ok(Self { account, bin, log, log_path: log_path.to_owned(), log_start })
    }

    /// Makes the cluster beside its place and moves it in, so that a half-made one is never used.
    pub fn initdb(&self, data: &Path, password: &str, durable: bool) -> Result<()> {
        let staging = data.with_extension("new");
        let _ = fs::remove_dir_all(&staging);
        self.account.make_dir(&staging)?;
        // `cat` makes the pipe the server's user's own, so that it may open it by name.
        let mut command = self.script(r#"cat | "$@""#, "initdb", &staging)?;
        command.args(["--encoding=UTF8", "--locale=C"]);
        command.args(["--username=postgres", "--pwfile=/dev/stdin"]);
        command.args(["--auth-local=trust", "--auth-host=scram-sha-256"]);
        command.args((!durable).then_some("--no-sync"));
        let mut child = command.spawn().context("cannot run initdb")?;
        if let Some(mut stdin) = child.stdin.take() {
            // If it has already failed, its status says so.
            let _ = writeln!(stdin, "{password}");
        }
        if !child.wait()?.success() {
            bail!("initdb failed: {}", self.complaint());
        }
        fs::rename(&staging, data)
            .with_context(|| format!("cannot make the cluster at {}", data.display()))
    }

    /// Starts the server and waits, through any crash recovery, until it takes connections.
    /// The directories in `remove` go when it stops; their names must need no quoting.
    pub fn start(self, data: &Path, settings: &[String], remove: &[&Path]) -> Result<Server> {
        self.account.make_dir(data)?;
        let pid_file = data.join("postmaster.pid");
        let stale = fs::read_to_string(&pid_file).ok();
        let mut command = self.script(SUPERVISOR, "postgres", data)?;
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let remove: Vec<_> = remove.iter().map(|dir| dir.to_string_lossy()).collect();
        command.env("REMOVE", remove.join(" "));
        // Opened now, as a throw-away cluster that fails takes its log with it.
        let log = File::open(&self.log_path)?;
        let mut server = Server { supervisor: command.spawn().context("cannot run postgres")? };
        loop {
            if server.supervisor.try_wait()?.is_some() {
                bail!("the private PostgreSQL did not start: {}", complaint(log, self.log_start));
            }
            // The eighth line is the server's status, which is also what `pg_ctl` waits on.
            if let Ok(text) = fs::read_to_string(&pid_file)
                && stale.as_ref() != Some(&text)
                && text.lines().nth(7).is_some_and(|status| status.trim() == "ready")
            {
                return Ok(server);
            }
            std::thread::sleep(POLL);
        }
    }

    fn script(&self, script: &str, program: &str, data: &Path) -> Result<Command> {
        let path = if self.account.can_enter(data) {
            data
        } else if cfg!(target_os = "linux") && !self.account.is_ours() {
            Path::new(BY_DESCRIPTOR)
        } else {
            bail!("PostgreSQL's user cannot reach {}; choose another --data-dir", data.display());
        };
        let mut command = self.account.command("/bin/sh");
        command.arg("-c").arg(format!("{PRELUDE}{script}")).arg("watchword-postgres");
        command.arg(self.bin.join(program)).arg("-D").arg(path);
        command.stdin(Stdio::piped()).stdout(self.log.try_clone()?).stderr(File::open(data)?);
        // Its own group, so that Ctrl-C reaches only us and we stop things in order.
        command.process_group(0);
        Ok(command)
    }

    fn complaint(&self) -> String {
        File::open(&self.log_path)
            .map_or_else(|error| error.to_string(), |log| complaint(log, self.log_start))
    }
}

/// The line of the log that best says what went wrong.
fn complaint(mut log: File, start: u64) -> String {
    let mut bytes = Vec::new();
    let _ = log.seek(SeekFrom::Start(start)).and_then(|_| log.read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    let marks = ["could not bind", "FATAL:", "PANIC:", "error:"];
    text.lines()
        .find_map(|line| marks.iter().find_map(|mark| line.find(mark)).map(|at| &line[at..]))
        .or(text.trim().lines().last())
        .unwrap_or("it gave no reason")
        .to_owned()
}

pub struct Server {
    supervisor: Child,
}

impl Server {
    pub fn stop(&mut self) -> Result<()> {
        // Waiting closes the supervisor's stdin, which is its cue.
        let status = self.supervisor.wait()?;
        if !status.success() {
            bail!("the private PostgreSQL did not stop cleanly ({status})");
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
