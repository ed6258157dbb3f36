//! A log that nobody reads stops growing at `--max-log`.

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Server, eventually};

const AN_HOUR_PASSES: &str =
    "UPDATE watchword.capture_state SET checked_at = now() - interval '61 minutes'";
const LOGGED: &str = "SELECT count(*) FROM watchword.log";

/// About 2 kB a row, each in a statement of its own.
async fn write(database: &Database, rows: u32, end: &str) {
    let one = "INSERT INTO t VALUES (1, repeat('x', 1900));";
    database.execute(&format!("BEGIN; {} {end}", one.repeat(rows as usize))).await;
}

async fn attention(server: &Server, kind: &str) -> Option<Value> {
    let status = server.get("/v1/status").await.expect(200);
    status["attention"].as_array().unwrap().iter().find(|item| item["kind"] == kind).cloned()
}

async fn stops_and_starts_again(home: &Database, database: &Database, source: &str) {
    database.execute("CREATE TABLE t (n int, body text)").await;
    let launch = |agents| Launch::on(&home.url).agents(agents).env("WATCHWORD_MAX_LOG", "2MB");
    let mut server = launch("trigger").start().await;
    let table = if source == "default" { "t".into() } else { format!("{source}:t") };
    if source != "default" {
        server.put("/v1/sources/east", json!({"url": database.url})).await.expect(201);
    }
    let rule = json!({"source": format!("ON INSERT ON {table} IF n = 0")});
    server.put("/v1/rules/last", rule).await.expect(201);
    let cap = "SELECT bytes FROM watchword.capture_cap";
    eventually("the cap", async || (database.count(cap).await == 2_000_000).then_some(())).await;
    server.stop().await;

    // Neither the hour nor the size is enough alone.
    database.execute(AN_HOUR_PASSES).await;
    write(database, 600, "COMMIT").await;
    let onlooker = launch("action").start().await;
    let doctor = async || onlooker.get(&format!("/v1/sources/{source}/doctor")).await.text;
    assert!(doctor().await.contains("and --max-log is 2.00 MB"));
    assert!(source != "default" || attention(&onlooker, "large_log").await.is_some());
    database
        .execute("UPDATE watchword.capture_state SET checked_at = now() - interval '59 minutes'")
        .await;
    write(database, 600, "COMMIT").await;
    assert_eq!(database.count(LOGGED).await, 1200);

    database.execute(AN_HOUR_PASSES).await;
    write(database, 64, "ROLLBACK").await;
    write(database, 100, "INSERT INTO t VALUES (0, 'missed'); COMMIT").await;
    assert_eq!(database.count(LOGGED).await, 1200);
    assert!(doctor().await.contains("as the log passed --max-log"));

    server.restart().await;
    let errors = eventually("the gap", async || server.list("/v1/rules/last/errors").await.pop());
    assert!(errors.await["message"].as_str().unwrap().contains("the log passed --max-log"));
    write(database, 64, "INSERT INTO t VALUES (0, 'seen'); COMMIT").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    let stats = &server.get("/v1/rules/last").await.expect(200)["stats"];
    assert_eq!([&stats["steps"][0]["seen"], &stats["firings"], &stats["errors"]], [1265, 1, 1]);
}

#[tokio::test]
async fn the_home_log_stops_at_its_cap_and_the_next_start_reports_the_gap() {
    let home = Database::migrated().await;
    stops_and_starts_again(&home, &home, "default").await;
}

#[tokio::test]
async fn so_does_the_log_of_another_database() {
    stops_and_starts_again(&Database::migrated().await, &Database::new().await, "east").await;
}

#[tokio::test]
async fn one_big_statement_stops_it_and_what_was_switched_off_by_hand_stays_off() {
    let home = Database::migrated().await;
    home.execute("CREATE TABLE t (body text)").await;
    let (code, log) = Launch::on(&home.url).env("WATCHWORD_MAX_LOG", "lots").refused().await;
    assert!(code == Some(2) && log.contains("such as 10GB"), "{log}");
    let mut server = Launch::on(&home.url).env("WATCHWORD_MAX_LOG", "1 MiB").start().await;
    server
        .put("/v1/rules/each", json!({"source": "ON INSERT ON t IF body = ''"}))
        .await
        .expect(201);
    server.stop().await;
    home.execute(AN_HOUR_PASSES).await;
    home.execute(
        "BEGIN; INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 20000); COMMIT",
    )
    .await;
    assert!(home.count("SELECT watchword.log_size()").await < 1_300_000);
    home.execute("SELECT watchword.switch_off()").await;
    server.restart().await;
    assert_eq!(server.get("/v1/status").await.expect(200)["sources"][0]["capture"], "off");
}
