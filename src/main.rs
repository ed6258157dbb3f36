//! The `watchword` command.

mod action;
mod api;
mod cli;
mod embedded;
mod health;
mod notification;
mod service;
mod store;

fn main() -> std::process::ExitCode {
    cli::main()
}
