//! Installs a peer under `target/peers`, and runs our driver for it from `benches/peers`.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::stage::PATIENCE;

/// Gives the peer's folder.
pub async fn install(name: &str) -> Result<PathBuf> {
    let peers = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("peers");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/install");
    eprintln!("  installing {name} under {}, unless it is there", peers.display());
    let mut command = Command::new(script);
    let status = command.arg(name).arg(&peers).stdout(std::io::stderr()).status().await?;
    ensure!(status.success(), "cannot install {name}; docs/performance.md lists what that needs");
    Ok(peers.join(name))
}

/// A driver, which is killed when this is dropped.
pub struct Peer {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    pub fn start(command: &mut Command) -> Result<Peer> {
        let started =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let mut child =
            started.with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Peer { child, lines })
    }

    /// The rest of its next line that starts with `word`. Peers also log there.
    pub async fn says(&mut self, word: &str) -> Result<String> {
        loop {
            let line = timeout(PATIENCE, self.lines.next_line()).await;
            let line = line.context("the peer is silent")??.context("the peer has ended")?;
            if let Some((_, rest)) = line.split_once(' ').filter(|(first, _)| *first == word) {
                return Ok(rest.into());
            }
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().context("the peer has ended")?;
        Ok(kill(Pid::from_raw(pid.cast_signed()), signal)?)
    }
}
