//! Lists the console's files, rebuilds when a migration is added, and tells the tests whether real
//! data, `nats-server`, `pgbouncer` and `faketime` are at hand.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const CONSOLE: &str = "console/app";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed={CONSOLE}");
    println!("cargo::rerun-if-env-changed=WATCHWORD_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(real_data, nats_server, pgbouncer, faketime)");
    if env::var_os("WATCHWORD_TEST_DATA").is_some_and(|dir| !dir.is_empty()) {
        println!("cargo::rustc-cfg=real_data");
    }
    let programs = [
        ("nats-server", "WATCHWORD_TEST_NATS"),
        ("pgbouncer", "WATCHWORD_TEST_PGBOUNCER"),
        ("faketime", "WATCHWORD_TEST_FAKETIME"),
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
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("console.rs"), format!("&[{}]", console_files("")?))
}

/// Rust source: the path and the bytes of each file in a folder of the console.
fn console_files(folder: &str) -> io::Result<String> {
    let entries = fs::read_dir(Path::new(CONSOLE).join(folder))?;
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut source = String::new();
    for entry in entries {
        let path = format!("{folder}{}", entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            source += &console_files(&format!("{path}/"))?;
        } else if [".html", ".js", ".css", ".svg"].iter().any(|end| path.ends_with(end)) {
            let file = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/{CONSOLE}/\", {path:?})");
            source += &format!("({path:?}, include_bytes!({file})),\n");
        }
    }
    Ok(source)
}

fn find(name: &str, variable: &str) -> Option<PathBuf> {
    if let Some(named) = env::var_os(variable) {
        return Some(PathBuf::from(named)).filter(|program| program.is_file());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian's are not on an ordinary user's PATH.
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
}
