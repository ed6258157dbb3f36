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
    return_large_blocks();
    cli::main()
}

/// Left alone, glibc keeps freed blocks of up to 32 MB for each thread, so that reading large rows
/// takes several times the memory that it needs.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn return_large_blocks() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
    // SAFETY: these only set two numbers in the allocator, and no other thread has started.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 8 << 20);
        mallopt(M_TRIM_THRESHOLD, 16 << 20);
    }
}
