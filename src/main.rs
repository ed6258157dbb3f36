//! The `watchword` command.

mod action;
mod api;
mod cli;
mod embedded;
mod health;
mod hierarchy;
mod notification;
mod service;
mod store;
mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}
