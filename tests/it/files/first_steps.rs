//! The README's way to a first webhook, the guide and its cookbook, and shell completions.

use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{Database, Receiver, Server, eventually};
use crate::markdown::{self, Block};

const PROGRAM: &str = env!("CARGO_BIN_EXE_watchword");

/// Runs a script that finds the program on its `PATH`, and gives what it printed.
async fn bash(script: &str, dir: &TempDir, server: Option<&Server>) -> String {
    let mut bash = Command::new("bash");
    let home = std::path::Path::new(PROGRAM).parent().unwrap().display();
    bash.current_dir(dir).env("PATH", format!("{home}:{}", std::env::var("PATH").unwrap()));
    if let Some(server) = server {
        bash.env("WATCHWORD_URL", &server.url).env("WATCHWORD_TOKEN", &server.token);
    }
    let output = bash.env("NO_PROXY", "127.0.0.1").args(["-ec", script]).output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{script}\n{printed}\n{errors}");
    printed
}

/// Someone who follows the guide, on a database whose own zone is not the UTC of its rows.
struct Newcomer {
    dir: TempDir,
    database: Database,
    server: Server,
    receiver: Receiver,
}

impl Newcomer {
    async fn new() -> Self {
        let database = Database::migrated().await;
        let name = database.url.rsplit('/').next().unwrap();
        database.execute(&format!("ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'")).await;
        let (server, receiver) = (Server::start(&database).await, Receiver::start(&[]).await);
        Self { dir: TempDir::new().unwrap(), database, server, receiver }
    }

    /// Saves a block that the page names as a file. An action's address becomes the receiver's.
    fn save(&self, file: &str, text: &str) {
        let path = self.dir.path().join("watch").join(file);
        let url = text.split('"').find(|part| part.starts_with("https://"));
        let text = url.map_or(text.to_owned(), |url| text.replace(url, &self.receiver.url));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    async fn run(&self, script: &str) -> String {
        bash(script, &self.dir, Some(&self.server)).await
    }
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

    let blocks = markdown::blocks(include_str!("../../../README.md"));
    let steps = &blocks.iter().find(|block| block.text.contains("> watch/")).unwrap().text;
    let steps = steps.replace("http://127.0.0.1:9000/", note.rsplit(' ').next().unwrap());
    let (steps, insert) = steps.split_once("psql ").unwrap();
    let applied = bash(steps, &TempDir::new().unwrap(), Some(&server)).await;
    assert_eq!(applied, "create action hook\ncreate rule big_order\n");
    database.execute(insert.split('\'').nth(1).unwrap()).await;

    let mut printed = BufReader::new(receiver.stdout.take().unwrap()).lines();
    let named = async {
        while !printed.next_line().await.unwrap().unwrap().contains(r#""rule": "big_order""#) {}
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), named).await.unwrap();
}

#[tokio::test]
async fn the_guide_leads_to_an_alert_and_its_end() {
    let page = include_str!("../../../docs/guide/first-alert.md");
    let newcomer = Newcomer::new().await;
    for Block { language, text, file } in markdown::blocks(page) {
        match (language.as_str(), file) {
            (_, Some(file)) => newcomer.save(&file, &text),
            ("sh", _) if !text.contains("watchword serve") => drop(newcomer.run(&text).await),
            ("sql", _) => {
                if text.starts_with("UPDATE") {
                    // The test of the action, and the alert.
                    newcomer.receiver.wait_for(2).await;
                }
                newcomer.database.execute(&text).await;
            }
            _ => {}
        }
    }
    let messages = newcomer.receiver.wait_for(3).await;
    let texts = Vec::from_iter(messages.iter().map(|it| it.json["text"].as_str().unwrap()));
    assert_eq!(texts.len(), 3);
    assert_eq!(texts[0], "Hello from Watchword");
    for text in &texts[1..] {
        assert!(page.contains(&format!("\"{text}\"")), "the guide does not promise {text}");
    }
}

/// What fires is up to each recipe's scenario. This adds what only a database and a receiver show.
#[tokio::test]
async fn the_cookbook_works_on_postgresql() {
    let blocks = markdown::blocks(include_str!("../../../docs/guide/cookbook.md"));
    let of = |language| blocks.iter().filter(move |block| block.language == language);
    let newcomer = Newcomer::new().await;
    let (database, server) = (&newcomer.database, &newcomer.server);
    for scenario in of("scenario") {
        database.execute(scenario.text.split_once("RULE '").unwrap().0).await;
    }
    for replaced in of("sql") {
        database.execute(&format!("BEGIN; {} ROLLBACK", replaced.text)).await;
    }
    database.execute("INSERT INTO delayed_jobs SELECT generate_series(1, 150), 'mail'").await;

    newcomer.save("actions/team.json", &newcomer.receiver.action().to_string());
    for block in &blocks {
        block.file.iter().for_each(|file| newcomer.save(file, &block.text));
    }
    newcomer.run("watchword apply watch").await;
    let rules = server.list("/v1/rules").await;
    assert_eq!(rules.len(), of("ww").count());
    for rule in rules {
        assert_eq!(rule["warnings"], json!([]), "{}", rule["name"]);
    }

    let long_queue =
        eventually("the query's alert", async || server.list("/v1/alerts").await.pop());
    assert_eq!(long_queue.await["row"], json!({"queue": "mail", "waiting": 150}));

    database.execute("INSERT INTO products VALUES (1, 20); UPDATE products SET price = 25").await;
    let noted =
        "SELECT count(*) FROM price_changes WHERE was = 20 AND became = 25 AND who = user::text";
    eventually("the SQL action", async || (database.count(noted).await == 1).then_some(())).await;

    database.execute("INSERT INTO articles VALUES (1); UPDATE articles SET status = 'out'").await;
    let webhook = newcomer.receiver.wait_for(1).await.remove(0);
    let row = |status| json!({"id": 1, "title": null, "status": status});
    let data = json!({"old": row(None), "new": row(Some("out"))});
    assert_eq!(webhook.json, json!({"id": webhook.id, "event": {"op": "UPDATE", "data": data}}));
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"source <(watchword completions bash)
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _watchword watchword "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        try watchword backt; try watchword apply --pr
        for shell in zsh fish; do watchword completions $shell | grep -o -m1 dry-run; done"#;
    let completed = bash(script, &TempDir::new().unwrap(), None).await;
    assert_eq!(completed, "backtest\n--prune\ndry-run\ndry-run\n");
}
