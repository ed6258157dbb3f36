//! The `watchword` command.

mod action;
mod api;
mod backtest;
mod cli;
mod console;
mod embedded;
mod health;
mod hierarchy;
mod notification;
mod rules;
mod service;
mod store;
mod stream;
mod text;
mod trigger;

fn main() -> std::process::ExitCode {
    cli::main()
}
