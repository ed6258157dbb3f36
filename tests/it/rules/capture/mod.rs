//! Watchword as a guest in someone's database: `.ci/postgres` runs these on several versions.

mod connections;
mod deadlines;
mod differential;
mod families;
mod filters;
mod gaps;
mod maintenance;
mod operating;
mod recovery;
mod writers;
mod writes;

use std::path::PathBuf;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{PAIR, Place, SEQUENCE, World, in_both_places};
use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, eventually};

fn cluster(mut options: Options) -> (Cluster, Database) {
    // Processes crash and the machine does not, so what was written needs no flush.
    options.settings.push(("fsync".into(), "off".into()));
    let cluster = Cluster::start(&options).unwrap();
    let database = Database { url: cluster.url() };
    (cluster, database)
}

async fn text(database: &Database, sql: &str) -> String {
    database.connect().await.query_one(sql, &[]).await.unwrap().get(0)
}

/// The same database as another role.
fn as_role(database: &Database, role: &str) -> Database {
    Database { url: database.url.replace("//postgres@", &format!("//{role}@")) }
}

/// Runs one of the programs that came with the database's server. Gives its stdout or its stderr.
async fn tool(database: &Database, name: &str, args: &[&str]) -> Result<String, String> {
    let bin = text(database, "SELECT setting FROM pg_config WHERE name = 'BINDIR'").await;
    let output = Command::new(PathBuf::from(bin).join(name)).args(args).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Runs a command of ours on a database. Gives its exit code and all that it wrote.
async fn watchword(database: &Database, args: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    command.args(args).env("DATABASE_URL", &database.url).stdin(std::process::Stdio::null());
    let output = command.output().await.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// Runs a command that must end with `code` and say `words`.
async fn says(database: &Database, args: &[&str], code: i32, words: &str) -> String {
    let (found, output) = watchword(database, args).await;
    assert!(found == code && output.contains(words), "{args:?} gave {found}:\n{output}");
    output
}

/// The statement that a message tells its reader to run.
fn remedy(message: &str) -> &str {
    message.rsplit_once("run: ").unwrap().1.lines().next().unwrap()
}

impl World {
    /// Waits until the server has its database again and has read all of it.
    async fn recovered(&self) {
        let sync = async || self.server.post("/v1/sync", json!({})).await.json["synced"] == true;
        eventually("a sync", async || sync().await.then_some(())).await;
    }

    /// The message of the rule's error that holds `words`, once there is one.
    async fn error(&self, rule: &str, words: &str) -> String {
        eventually(words, async || {
            let errors = self.list(rule, "errors").await;
            let mut messages = errors.iter().filter_map(|error| error["message"].as_str());
            messages.find(|message| message.contains(words)).map(String::from)
        })
        .await
    }

    /// Waits until a query gives true.
    async fn until(&self, condition: &str) {
        let sql = format!("SELECT ({condition})::int::int8");
        eventually(condition, async || (self.database.count(&sql).await == 1).then_some(())).await;
    }
}
