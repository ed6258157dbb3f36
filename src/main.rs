//! The `watchword` command.

mod action;
mod api;
mod backtest;
mod cli;
mod console;
mod embedded;
mod failpoint;
mod health;
mod hierarchy;
mod notification;
mod presence;
mod rules;
mod service;
mod status;
mod store;
mod stream;
mod text;
mod trigger;

fn main() -> std::process::ExitCode {
    cli::main()
}
