//! `watchword completions`.

use std::io::Write;

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "To load it in every new shell:
  bash  echo 'source <(watchword completions bash)' >> ~/.bashrc
  zsh   echo 'source <(watchword completions zsh)' >> ~/.zshrc
  fish  watchword completions fish > ~/.config/fish/completions/watchword.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as when a pipe closes.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "watchword", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
