//! Rebuilds when a migration is added, and tells the tests whether real data is at hand.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-env-changed=WATCHWORD_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(real_data)");
    if std::env::var_os("WATCHWORD_TEST_DATA").is_some_and(|dir| !dir.is_empty()) {
        println!("cargo::rustc-cfg=real_data");
    }
}
