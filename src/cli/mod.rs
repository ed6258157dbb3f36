//! The command line. Data goes to stdout and the rest to stderr. Exit codes: 0 fine, 1 failed,
//! 2 wrong call.

mod backtest;
mod check;
mod client;
mod completions;
mod daily;
mod demo;
mod doctor;
mod files;
mod logging;
mod receive;
mod restore;
mod serve;
mod signals;
mod status;
mod tah;
mod tail;
mod test;
mod text;
mod uninstall;

use std::io::{self, ErrorKind::BrokenPipe};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

use daily::{Noun, actions, alerts, deliveries, firings, replay, rules, silences, tokens};

/// An active sentinel for PostgreSQL: rules in words, event patterns, signed webhooks.
#[derive(Parser)]
#[command(name = "watchword", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, on a private PostgreSQL with generated data
    Demo(demo::Args),
    /// Run the API and the agents
    Serve(serve::Args),
    /// Propose rules for your tables, from a sample of their rows
    Suggest(files::suggest::Args),
    /// Make the server's rules, events, TAHs, concepts and actions those of a folder
    Apply(files::apply::Args),
    /// Write the server's rules, events, TAHs, concepts and actions to a folder
    Export(files::export::Args),
    /// Check rule files, and print their exact forms
    Check(check::Args),
    /// Run scenarios on a virtual clock, with no server
    Test(test::Args),
    /// See when a rule would have fired, on the rows that its tables hold
    Backtest(backtest::Args),
    /// Show agents, lag, and all that needs attention
    Status(status::Args),
    /// List, show, pause and delete rules, and ask why one did not fire
    Rules(Noun<rules::Verb, rules::List>),
    /// List, show and replay firings
    Firings(Noun<firings::Verb, firings::List>),
    /// List, show, retry and discard deliveries
    Deliveries(Noun<deliveries::Verb, deliveries::List>),
    /// List, test and pause actions
    Actions(Noun<actions::Verb, actions::List>),
    /// List, show and acknowledge alerts
    Alerts(Noun<alerts::Verb, alerts::List>),
    /// List, make and end silences
    Silences(Noun<silences::Verb, silences::List>),
    /// List, make and delete tokens
    Tokens(Noun<tokens::Verb, tokens::List>),
    /// Follow firings as they happen
    Tail(tail::Args),
    /// Run the actions of past firings now, such as those that were withheld
    Replay(replay::Alone<replay::Replay>),
    /// Let withheld firings go without running their actions
    Dismiss(replay::Alone<replay::Many>),
    /// Receive webhooks, and print them
    Receive(receive::Args),
    /// Generate, show and edit TAHs
    Tah(tah::Args),
    /// Say what is wrong with a database's set-up, and how to mend it
    Doctor(doctor::Args),
    /// Let a database that was restored from a backup send what it holds
    Restore(restore::Args),
    /// Remove the triggers and the schema watchword from a database
    Uninstall(uninstall::Args),
    /// Print the script that completes commands and flags in a shell
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output, such as `head`, has had enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            logging::always(tracing::Level::ERROR, &client::safe(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // A rule that waits for its query holds a thread. At tokio's limit of 512, all else would stop.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().max_blocking_threads(1 << 20).on_thread_park(crate::memory::give_back);
    // A debug build's futures outgrow the default of 2 MB. Only what is used takes memory.
    builder.thread_stack_size(8 << 20);
    let runtime = builder.build().context("cannot start threads")?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Suggest(args) => files::suggest::run(args).await,
            Command::Apply(args) => files::apply::run(args).await,
            Command::Export(args) => files::export::run(args).await,
            Command::Completions(args) => completions::run(&args),
            Command::Check(args) => check::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Test(args) => test::run(args).await,
            Command::Backtest(args) => backtest::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Rules(args) => rules::run(args).await,
            Command::Firings(args) => firings::run(args).await,
            Command::Deliveries(args) => deliveries::run(args).await,
            Command::Actions(args) => actions::run(args).await,
            Command::Alerts(args) => alerts::run(args).await,
            Command::Silences(args) => silences::run(args).await,
            Command::Tokens(args) => tokens::run(args).await,
            Command::Tail(args) => tail::run(args).await,
            Command::Replay(args) => replay::replay(args).await,
            Command::Dismiss(args) => replay::dismiss(args).await,
            Command::Receive(args) => receive::run(args).await,
            Command::Tah(args) => tah::run(args).await,
            Command::Doctor(args) => doctor::run(args).await,
            Command::Restore(args) => restore::run(args).await,
            Command::Uninstall(args) => uninstall::run(args).await,
        }
    });
    // An interrupted start may still be installing PostgreSQL, which is not worth waiting for.
    runtime.shutdown_background();
    result
}
