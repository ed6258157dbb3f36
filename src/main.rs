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
mod json;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod notification;
mod presence;
mod rules;
mod service;
mod site;
mod source;
mod status;
mod store;
mod stream;
mod text;
mod trigger;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    memory::keep_small();
    cli::main()
}
