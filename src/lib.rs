//! The `watchword` command. It is a library only so that cargo compiles it beside the engine, and not after it.

mod action;
mod api;
mod backtest;
mod catalog;
mod cli;
mod console;
mod definitions;
mod embedded;
mod failpoint;
mod firing;
mod health;
mod json;
mod keyring;
mod maps;
mod memory;
mod notification;
mod period;
mod postgres;
mod runner;
mod scenario;
mod service;
mod setting;
mod site;
mod source;
mod status;
mod store;
mod stream;
mod suggest;
mod task;
mod text;
mod trace;
mod trigger;
mod zones;

/// Runs the command that the arguments name.
pub fn main() -> std::process::ExitCode {
    memory::keep_small();
    cli::main()
}
