//! Backtests among processes, migrations and roles, and the command.

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{ended, run, serve, start};
use crate::harness::{Database, Server, eventually};

const TABLE: &str = "CREATE TABLE t (k text, at timestamptz);
    INSERT INTO t VALUES ('a', '2020-01-01Z'), ('a', '2020-01-01 01:00Z'), ('b', '2020-03-01Z');
    CREATE FUNCTION slowly(t timestamptz) RETURNS timestamptz LANGUAGE sql AS 'SELECT t FROM pg_sleep(200)'";
const QUICK: &str = "ON INSERT ON t OCCURS AT at PER k";
const SLOW: &str = "ON INSERT ON t OCCURS AT slowly(at)";

async fn await_sleepers(database: &Database, count: i64) {
    let sql = "SELECT count(*) FROM pg_stat_activity
        WHERE wait_event = 'PgSleep' AND datname = current_database()";
    eventually("the readers", async || (database.count(sql).await == count).then_some(())).await;
}

async fn problem(server: &Server, path: &str) -> String {
    let failed = ended(server, path).await;
    assert_eq!(failed["state"], "failed");
    failed["problem"].as_str().unwrap().into()
}

#[tokio::test]
async fn any_process_answers_for_a_backtest_and_cancels_it() {
    let (database, server) = serve(TABLE).await;
    let other = Server::start(&database).await;
    let mut slow = Vec::new();
    for running in 1..=2 {
        slow.push(start(&server, json!({"source": SLOW})).await);
        await_sleepers(&database, running).await;
    }
    let waiting = start(&server, json!({"source": QUICK})).await;

    other.put("/v1/rules/live", json!({"source": "ON INSERT ON t IF k ~ 'c'"})).await.expect(201);
    database.execute("INSERT INTO t VALUES ('c')").await;
    other.post("/v1/sync", json!({})).await.expect(200);
    assert_eq!(other.list("/v1/firings").await.len(), 1);
    assert_eq!(other.get(&waiting).await.expect(200)["state"], "running");

    for path in &slow {
        other.delete(path).await.expect(204);
        server.get(path).await.expect(404);
        server.get(&format!("{path}/firings")).await.expect(404);
    }
    await_sleepers(&database, 0).await;
    assert_eq!(ended(&other, &waiting).await["count"], 3);
    assert_eq!(other.list(&format!("{waiting}/firings?limit=2")).await.len(), 3);

    // Ticks without end keep the detector's thread busy, and not the source.
    let endless = json!({"source": "ON EVERY 1 second", "from": "0001-01-01"});
    for path in [start(&server, endless.clone()).await, start(&server, endless).await] {
        eventually("firings", async || (server.get(&path).await.json["count"] != 0).then_some(()))
            .await;
        server.delete(&path).await.expect(204);
    }
    assert_eq!(run(&server, json!({"source": QUICK})).await.0["count"], 3);
}

#[tokio::test]
async fn one_whose_process_ends_has_failed_and_old_ones_are_removed() {
    let (database, mut server) = serve(TABLE).await;
    let stopped = start(&server, json!({"source": SLOW})).await;
    await_sleepers(&database, 1).await;
    server.stop().await;
    await_sleepers(&database, 0).await;
    server.restart().await;
    assert!(problem(&server, &stopped).await.contains("was stopped"));

    let killed = start(&server, json!({"source": "ON EVERY 1 second", "from": "0001-01-01"})).await;
    server.kill();
    let age = "UPDATE watchword.backtests SET updated_at = updated_at
        - CASE state WHEN 'running' THEN interval '14 seconds' ELSE '25 hours' END";
    database.execute(age).await;
    server.restart().await;
    assert!(problem(&server, &killed).await.contains("has died"));
    eventually("the sweep", async || (server.get(&stopped).await.status == 404).then_some(()))
        .await;
}

#[tokio::test]
async fn it_gives_way_to_a_migration() {
    let (database, server) = serve(TABLE).await;
    let path = start(&server, json!({"source": SLOW})).await;
    await_sleepers(&database, 1).await;
    database.execute("SET lock_timeout = '60s'; ALTER TABLE t ADD note text").await;
    assert!(problem(&server, &path).await.contains("gave way"));
}

#[tokio::test]
async fn operators_start_one_and_viewers_only_read_it() {
    let (_database, mut server) = serve(TABLE).await;
    let mut tokens = Vec::new();
    for role in ["operator", "viewer"] {
        let made =
            server.put(&format!("/v1/tokens/{role}"), json!({"role": role})).await.expect(201);
        tokens.push(made["token"].as_str().unwrap().to_owned());
    }
    server.put("/v1/rules/stored", json!({"source": "ON INSERT ON t"})).await.expect(201);
    server.token = tokens[0].clone();
    let path = start(&server, json!({"source": QUICK})).await;
    server.token = tokens[1].clone();
    assert_eq!(ended(&server, &path).await["count"], 3);
    server.post("/v1/backtests", json!({"source": QUICK})).await.expect(403);
    server.delete(&path).await.expect(403);
}

#[tokio::test]
async fn the_command_prints_a_summary_and_cancels_when_interrupted() {
    let (database, server) = serve(TABLE).await;
    let dir = tempfile::tempdir().unwrap();
    let command = |rule: &str, args: &[&str]| {
        std::fs::write(dir.path().join("r.ww"), rule).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
        command.current_dir(&dir).args(["backtest", "r.ww", "--url", &server.url]).args(args);
        command.env("WATCHWORD_TOKEN", &server.token).env("NO_PROXY", "127.0.0.1");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut interrupted = command("ON INSERT ON t IF EXISTS (SELECT) OCCURS AT slowly(at)", &[]);
    // The warning is printed once the command is ready for a signal.
    std::io::Read::read_exact(interrupted.stderr.as_mut().unwrap(), &mut [0; 7]).unwrap();
    await_sleepers(&database, 1).await;
    kill(Pid::from_raw(interrupted.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(interrupted.wait_with_output().unwrap().status.code(), Some(1));
    assert_eq!(database.count("SELECT count(*) FROM watchword.backtests").await, 0);

    let printed = command(QUICK, &[]).wait_with_output().unwrap();
    let (full, half) = ("█".repeat(40), "█".repeat(20));
    assert_eq!(
        String::from_utf8(printed.stdout).unwrap(),
        format!(
            "3 firings in 3 rows\n\nFrom (UTC)\n2020-01-01  2 {full}\n2020-01-02  0\n\
             2020-03-01  1 {half}\n\nBusiest keys\n2  \"a\"\n1  \"b\"\n"
        )
    );
    let json = command(QUICK, &["--json", "--from", "2020-02-01"]).wait_with_output().unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&json.stdout).unwrap()["count"], 1);
    let refused = command("\nON DELETE ON t", &[]).wait_with_output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8(refused.stderr).unwrap().contains("r.ww:2:4"));
}
