//! Rebuilds when a migration is added, and tells the tests whether real data and `nats-server`
//! are at hand.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-env-changed=WATCHWORD_TEST_DATA");
    println!("cargo::rerun-if-env-changed=WATCHWORD_TEST_NATS");
    println!("cargo::rustc-check-cfg=cfg(real_data, nats_server)");
    if env::var_os("WATCHWORD_TEST_DATA").is_some_and(|dir| !dir.is_empty()) {
        println!("cargo::rustc-cfg=real_data");
    }
    if let Some(program) = nats_server() {
        println!("cargo::rustc-cfg=nats_server");
        println!("cargo::rustc-env=NATS_SERVER={}", program.display());
        println!("cargo::rerun-if-changed={}", program.display());
    }
}

fn nats_server() -> Option<PathBuf> {
    if let Some(named) = env::var_os("WATCHWORD_TEST_NATS") {
        return Some(PathBuf::from(named)).filter(|program| program.is_file());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian's is not on an ordinary user's PATH.
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join("nats-server")).find(|program| program.is_file())
}
