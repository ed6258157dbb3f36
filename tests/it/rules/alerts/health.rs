//! The alerts of `examples/postgres/`, each on a server that is made to have its trouble.

use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tokio::process::Command;

use super::World;
use crate::embedded::{Cluster, Options};
use crate::harness::{Database, eventually};
use crate::rules::Place;

/// An example with all its waits cut short, and its other limits as they are.
fn hurried(text: &str) -> String {
    let mut words = Vec::from_iter(text.split(' ').map(String::from));
    for at in 2..words.len() - 2 {
        if words[at] == "FOR" || words[at] == "EVERY" && !words[at - 1].ends_with("REMIND") {
            let rest = words[at + 2].trim_start_matches(char::is_alphabetic).to_owned();
            (words[at + 1], words[at + 2]) = ("1".into(), format!("second{rest}"));
        }
    }
    words.join(" ").replace("interval '10 minutes'", "interval '5 seconds'")
}

#[tokio::test]
async fn each_example_fires_on_its_trouble_and_resolves_with_the_cure() {
    let settings = [("autovacuum", "off"), ("fsync", "off"), ("archive_mode", "on")];
    let settings = settings.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let options = Options { settings: settings.to_vec(), ..Options::default() };
    let cluster =
        tokio::task::spawn_blocking(move || Cluster::start(&options)).await.unwrap().unwrap();
    let database = Database { url: cluster.url() };
    let client = database.connect().await;
    let run = async |statements: &str| {
        for statement in statements.split("; ") {
            client.batch_execute(statement).await.unwrap();
        }
    };
    let world = World::at(Place::Home, database.clone(), &database.url).await;
    world.server.put("/v1/actions/page_ops", world.receiver.action()).await.expect(201);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/postgres");
    let mut count = 0;
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, text) =
            (path.file_stem().unwrap().to_str().unwrap(), std::fs::read_to_string(&path).unwrap());
        let checked = world.server.post("/v1/check", json!({"source": text})).await;
        assert_eq!(checked.expect(200)["warnings"], json!([]), "{name}");
        world.rule(name, &hurried(&text)).await;
        count += 1;
    }
    assert_eq!((count, world.alerts("").await), (10, Vec::new()));

    let holder = database.connect().await;
    let pid: i32 = holder.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    database.execute(
        "CREATE TABLE locked (id serial); CREATE TABLE twice AS SELECT 1 AS n FROM generate_series(1, 2);
         CREATE TABLE churned AS SELECT generate_series(1, 150000) AS n;
         CREATE TABLE small (id int); CREATE SEQUENCE wide OWNED BY small.id; SELECT setval('wide', 2000000000);
         SELECT pg_create_physical_replication_slot('forgotten', true)",
    ).await;
    database.execute("DELETE FROM churned").await;
    client.batch_execute("CREATE UNIQUE INDEX CONCURRENTLY once ON twice (n)").await.unwrap_err();
    holder.batch_execute("BEGIN; LOCK locked").await.unwrap();
    let waiters = Vec::from_iter((0..5).map(|_| {
        let database = database.clone();
        tokio::spawn(async move { database.execute("TABLE locked").await })
    }));
    // A billion transactions would take hours, so the catalog is told that they have passed.
    let frozen: String = client
        .query_one("SELECT datfrozenxid::text FROM pg_database WHERE datname = 'template1'", &[])
        .await
        .unwrap()
        .get(0);
    run("UPDATE pg_database SET datfrozenxid = '3000000000' WHERE datname = 'template1'").await;

    let bin: String = client
        .query_one("SELECT setting FROM pg_config WHERE name = 'BINDIR'", &[])
        .await
        .unwrap()
        .get(0);
    let wal = tempfile::tempdir().unwrap();
    let mut receiver = Command::new(Path::new(&bin).join("pg_receivewal"));
    let receiver = receiver
        .args(["--synchronous", "-d", &database.url, "-D"])
        .arg(wal.path())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let streaming =
        "SELECT coalesce(min(pid), 0)::int8 FROM pg_stat_replication WHERE flush_lsn IS NOT NULL";
    let sender = eventually("WAL to be streamed", async || {
        Some(database.count(streaming).await).filter(|pid| *pid > 0)
    })
    .await;
    let receiver_pid = Pid::from_raw(receiver.id().unwrap() as i32);
    kill(receiver_pid, Signal::SIGSTOP).unwrap();
    run("ALTER SYSTEM SET archive_command = 'false'; SELECT pg_reload_conf()").await;
    run(
        "SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal() FROM generate_series(1, 8)",
    )
    .await;
    let mut crowd = Vec::new();
    while database
        .count("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")
        .await
        < 84
    {
        crowd.push(database.connect().await);
    }

    let troubles = [
        ("lock-queue", json!(pid)),
        ("replication-lag", json!(sender)),
        ("idle-slot", json!("forgotten")),
        ("wraparound", json!("template1")),
        ("sequence-near-end", json!("wide")),
        ("connections", Value::Null),
        ("dead-rows", json!("churned")),
        ("invalid-index", json!("once")),
        ("archiving", Value::Null),
    ];
    for (rule, key) in &troubles {
        world.firing(rule, json!([key])).await;
    }
    let long =
        async || world.alerts(&format!("rule=long-transaction&key={pid}&state=firing")).await.pop();
    eventually("the long transaction", long).await;

    drop(crowd);
    holder.batch_execute("COMMIT").await.unwrap();
    futures_util::future::try_join_all(waiters).await.unwrap();
    kill(receiver_pid, Signal::SIGCONT).unwrap();
    // PostgreSQL 14 may not report a session's statistics until it ends.
    database.execute("TRUNCATE churned").await;
    run(&format!(
        "UPDATE pg_database SET datfrozenxid = '{frozen}' WHERE datname = 'template1'; DROP INDEX once; \
         SELECT pg_drop_replication_slot('forgotten'); ALTER TABLE small ALTER id TYPE bigint; \
         ALTER SYSTEM SET archive_command = 'true'; SELECT pg_reload_conf(); SELECT pg_switch_wal()"
    )).await;
    for rule in troubles.map(|(rule, _)| rule).into_iter().chain(["long-transaction"]) {
        world.firing(rule, json!([])).await;
        assert_eq!(world.get(rule).await["stats"]["errors"], 0);
    }
}
