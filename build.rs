//! Rebuilds when a migration or a file of the console is added, and tells the tests whether real
//! data and the programs that some of them need are at hand.

use std::env;
use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=console/app");
    println!("cargo::rerun-if-env-changed=WATCHWORD_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(real_data, nats_server, pgbouncer, faketime, pg_repack)");
    println!("cargo::rustc-check-cfg=cfg(prometheus_alertmanager, tinyproxy)");
    if env::var_os("WATCHWORD_TEST_DATA").is_some_and(|dir| !dir.is_empty()) {
        println!("cargo::rustc-cfg=real_data");
    }
    let programs = [
        ("nats-server", "WATCHWORD_TEST_NATS"),
        ("pgbouncer", "WATCHWORD_TEST_PGBOUNCER"),
        ("faketime", "WATCHWORD_TEST_FAKETIME"),
        ("prometheus-alertmanager", "WATCHWORD_TEST_ALERTMANAGER"),
        ("tinyproxy", "WATCHWORD_TEST_TINYPROXY"),
        ("pg_repack", "WATCHWORD_TEST_PG_REPACK"),
    ];
    for (name, variable) in programs {
        println!("cargo::rerun-if-env-changed={variable}");
        if let Some(program) = find(name, variable) {
            let flag = name.replace('-', "_");
            println!("cargo::rustc-cfg={flag}");
            println!("cargo::rustc-env={}={}", flag.to_uppercase(), program.display());
            println!("cargo::rerun-if-changed={}", program.display());
        }
    }
}

fn find(name: &str, variable: &str) -> Option<PathBuf> {
    if let Some(named) = env::var_os(variable) {
        return Some(PathBuf::from(named)).filter(|program| program.is_file());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian has only a wrapper on the PATH for what belongs to one server, and its daemons are not there.
    let servers = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let servers = servers.map(|server| server.path().join("bin"));
    let dirs = servers.chain(env::split_paths(&path)).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
}
