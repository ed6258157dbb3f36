//! The README's way to a first webhook, and shell completions.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{Database, Server};

const PROGRAM: &str = env!("CARGO_BIN_EXE_watchword");

/// Runs a script that finds the program on its `PATH`, and gives what it printed.
async fn bash(script: &str, server: Option<&Server>) -> String {
    let (dir, mut bash) = (tempfile::tempdir().unwrap(), Command::new("bash"));
    let home = std::path::Path::new(PROGRAM).parent().unwrap().display();
    bash.current_dir(&dir).env("PATH", format!("{home}:{}", std::env::var("PATH").unwrap()));
    if let Some(server) = server {
        bash.env("WATCHWORD_URL", &server.url).env("WATCHWORD_TOKEN", &server.token);
    }
    let output = bash.env("NO_PROXY", "127.0.0.1").args(["-ec", script]).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_readme_leads_to_a_webhook() {
    let database = Database::new().await;
    database.execute("CREATE TABLE orders (id serial, total numeric)").await;
    let server = Server::start(&database).await;
    let mut receive = Command::new(PROGRAM);
    receive.args(["receive", "--port", "0"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut receiver = receive.kill_on_drop(true).spawn().unwrap();
    let mut notes = BufReader::new(receiver.stderr.take().unwrap()).lines();
    let note = notes.next_line().await.unwrap().unwrap();

    let blocks = include_str!("../../../README.md").split("```sh\n");
    let mut blocks = blocks.filter_map(|block| block.split("```").next());
    let steps = blocks.find(|block| block.contains("> watch/")).unwrap();
    let steps = steps.replace("http://127.0.0.1:9000/", note.rsplit(' ').next().unwrap());
    let (steps, insert) = steps.split_once("psql ").unwrap();
    assert_eq!(bash(steps, Some(&server)).await, "create action hook\ncreate rule big_order\n");
    database.execute(insert.split('\'').nth(1).unwrap()).await;

    let mut printed = BufReader::new(receiver.stdout.take().unwrap()).lines();
    let named = async {
        while !printed.next_line().await.unwrap().unwrap().contains(r#""rule": "big_order""#) {}
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), named).await.unwrap();
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"source <(watchword completions bash)
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _watchword watchword "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        try watchword backt; try watchword apply --pr
        for shell in zsh fish; do watchword completions $shell | grep -o -m1 dry-run; done"#;
    assert_eq!(bash(script, None).await, "backtest\n--prune\ndry-run\ndry-run\n");
}
