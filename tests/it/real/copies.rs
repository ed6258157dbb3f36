//! Databases that are made from a dump of the schema, or made anew under a running server.

use serde_json::json;
use tokio::process::Command;

use crate::harness::{Database, Launch, Server, eventually};

const RULE: &str = "ON INSERT ON a";

/// Runs a script with the server's own programs, and `COPY_URL` set to `to`.
async fn shell(from: &Database, to: &Database, script: &str) -> std::process::Output {
    let sql = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let bin: String = from.connect().await.query_one(sql, &[]).await.unwrap().get(0);
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command.args(["-ec", script]).envs([("DATABASE_URL", &from.url), ("COPY_URL", &to.url)]);
    command.env("PATH", format!("{bin}:/usr/bin:/bin")).current_dir(&folder).output().await.unwrap()
}

async fn copy(from: &Database, to: &Database, flags: &str) {
    let script =
        format!(r#"pg_dump {flags} "$DATABASE_URL" | psql -X -v ON_ERROR_STOP=1 "$COPY_URL""#);
    let output = shell(from, to, &script).await;
    assert!(output.status.success(), "{output:?}");
}

async fn watched() -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute("CREATE TABLE a (n int); CREATE TABLE b (n int)").await;
    let server = Server::start(&database).await;
    server.put("/v1/rules/old", json!({"source": "ON INSERT ON b"})).await.expect(201);
    (database, server)
}

/// Waits until the server has no rule, and shows that a first one works.
async fn is_as_new(server: &Server, database: &Database) {
    eventually("a new installation", async || {
        let reply = server.get("/v1/rules").await;
        assert!(matches!(reply.status, 200 | 503), "{}", reply.text);
        (reply.json["items"] == json!([])).then_some(())
    })
    .await;
    eventually("the agents", async || (server.get("/readyz").await.status == 200).then_some(()))
        .await;
    server.put("/v1/rules/new", json!({"source": RULE})).await.expect(201);
    database.execute("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    assert_eq!(server.list("/v1/firings").await.len(), 1);
    assert_eq!(
        database.count("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'b'::regclass").await,
        0
    );
}

#[tokio::test]
async fn a_copy_of_the_schema_is_set_up_afresh_and_nothing_of_the_user_s_is_dropped() {
    let ((original, server), copied) = (watched().await, Database::new().await);
    copy(&original, &copied, "--schema-only --no-owner --no-privileges --no-comments").await;
    copied
        .execute(
            "CREATE TABLE watchword.mine AS SELECT 1 AS n; CREATE VIEW fired AS TABLE watchword.firings;
             INSERT INTO watchword.admin_token (hash) VALUES (sha256('')); SELECT watchword.switch_off()",
        )
        .await;
    for (cause, cure) in [
        ("admin_token has rows", "TRUNCATE watchword.admin_token"),
        ("view public.fired", "DROP VIEW fired"),
    ] {
        let (_, why) = Launch::on(&copied.url).refused().await;
        assert!(why.contains(cause), "{why}");
        copied.execute(cure).await;
    }
    let (first, _second) = tokio::join!(Server::start(&copied), Server::start(&copied));
    is_as_new(&first, &copied).await;
    assert_eq!(copied.count("SELECT count(*) FROM watchword.mine").await, 1);

    let source = Database::new().await;
    copy(&original, &source, "--schema-only").await;
    first.put("/v1/sources/east", json!({"url": source.url})).await.expect(201);
    first.put("/v1/rules/east", json!({"source": "ON INSERT ON east:a"})).await.expect(201);
    source.execute("INSERT INTO a VALUES (1)").await;
    first.post("/v1/sync", json!({})).await.expect(200);
    assert_eq!(first.list("/v1/firings?rule=east").await.len(), 1);

    // A restore that has not come to the data looks much the same.
    let restoring = Database::new().await;
    copy(&original, &restoring, "--section=pre-data").await;
    assert!(Launch::on(&restoring.url).refused().await.1.contains("if a restore is running"));

    let doctor = server.get("/v1/sources/default/doctor").await.text;
    assert!(
        doctor.contains("--schema=public does, still holds our triggers on public.b"),
        "{doctor}"
    );
    let docs = include_str!("../../../docs/operations.md");
    let line = docs
        .lines()
        .find(|line| line.starts_with("pg_dump") && line.contains("structure.sql"))
        .unwrap();
    let bare = Database::new().await;
    let load = r#"! grep watchword db/structure.sql && psql -X -v ON_ERROR_STOP=1 -f db/structure.sql "$COPY_URL""#;
    let output = shell(&original, &bare, &format!("mkdir db; {line}; {load}")).await;
    assert!(output.status.success(), "{output:?}");
    bare.execute("INSERT INTO b VALUES (1)").await;
}

#[tokio::test]
async fn a_copy_of_the_first_release_s_schema_is_set_up_afresh() {
    let (old, copied) = (Database::new().await, Database::new().await);
    let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0/home.sql");
    let output =
        shell(&old, &old, &format!(r#"psql -X -v ON_ERROR_STOP=1 -f {dump} "$COPY_URL""#)).await;
    assert!(output.status.success(), "{output:?}");
    copy(&old, &copied, "--schema-only").await;
    is_as_new(&Server::start(&copied).await, &copied).await;
    let others =
        "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal AND tgrelid <> 'a'::regclass";
    assert_eq!(copied.count(others).await, 0);
}

#[tokio::test]
async fn a_database_or_a_schema_that_is_made_anew_under_a_running_server_is_set_up_again() {
    let ((original, _server), database) = (watched().await, Database::new().await);
    database.execute("CREATE TABLE a (n int); CREATE TABLE b (n int)").await;
    let mut launch = Launch::on(&database.url);
    launch.command.env_remove("WATCHWORD_TOKEN");
    let mut server = launch.start().await;
    server.token =
        server.log().split_once("only this once: ").unwrap().1.lines().next().unwrap().into();
    is_as_new(&server, &database).await;

    let name = database.url.rsplit_once('/').unwrap().1;
    original.execute(&format!("DROP DATABASE {name} (FORCE)")).await;
    assert!(
        server.get("/v1/rules").await.expect(503)["detail"]
            .as_str()
            .unwrap()
            .contains("does not exist")
    );
    original.execute(&format!("CREATE DATABASE {name}")).await;
    // The server is held, as on a busy machine it could take a pause in the loading for its end.
    let script = r#"pg_dump --schema-only "$DATABASE_URL" > dump; psql -X1 -v ON_ERROR_STOP=1 -f dump "$COPY_URL""#;
    server.signal(nix::sys::signal::Signal::SIGSTOP);
    assert!(shell(&original, &database, script).await.status.success());
    server.signal(nix::sys::signal::Signal::SIGCONT);
    is_as_new(&server, &database).await;

    let (client, drop) = (database.connect().await, "DROP SCHEMA watchword CASCADE");
    // It may lose a deadlock with the server's own work.
    eventually("the schema to go", async || client.batch_execute(drop).await.ok()).await;
    is_as_new(&server, &database).await;
    server.stop().await;
}
