//! The URLs that applications have, and the limits on connections.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tokio_postgres::Client;

use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, Server, eventually, steadily};

const TABLES: &str = "CREATE TABLE a (n int); CREATE TABLE known AS SELECT 1 AS n; CREATE TABLE done (rule int, n int)";

async fn until(database: &Database, count: i64, rows: &str) {
    let (sql, client) = (format!("SELECT count(*) FROM {rows}"), database.connect().await);
    let found = async || client.query_one(&sql, &[]).await.unwrap().get::<_, i64>(0);
    steadily(rows, found, |found| *found == count).await;
}

async fn put_rule(server: &Server, name: &str, source: &str) {
    server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await.expect(201);
}

async fn put_sql(server: &Server, name: &str, sql: &str) {
    let action = json!({"kind": "sql", "sql": sql, "timeout": "5 minutes"});
    server.put(&format!("/v1/actions/{name}"), action).await.expect(201);
}

/// Does `work`, and gives the most connections of ours that the server showed meanwhile.
async fn most_during(client: &Client, work: impl Future<Output = ()>) -> i64 {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'watchword'";
    let (count, mut most) = (client.prepare(sql).await.unwrap(), 0);
    let watch = async {
        loop {
            most = most.max(client.query_one(&count, &[]).await.unwrap().get(0));
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = work => {}
        _ = watch => {}
    }
    most
}

#[tokio::test]
async fn two_hundred_rules_with_subqueries_and_sql_actions_stay_within_the_most_connections() {
    let database = Database::migrated().await;
    database.execute(TABLES).await;
    // With no trigger agent, no edit waits for the rules before it.
    let mut editor = Launch::on(&database.url).agents("action").start().await;
    let mut files = json!({"actions": {}, "rules": {}});
    for n in 0..200 {
        let sql = json!({"kind": "sql", "sql": "INSERT INTO done VALUES ($1, $2)"});
        files["actions"][format!("a{}", n % 20)] = sql;
        let source = format!(
            "ON INSERT ON a IF EXISTS (SELECT FROM known k WHERE k.n <= NEW.n) DO a{}[{n}, n]",
            n % 20
        );
        files["rules"][format!("r{n}")] = json!({"source": source});
    }
    editor.post("/v1/apply", files).await.expect(200);
    editor.stop().await;

    for (round, (flag, limit)) in
        [(None, 20), (Some("--max-connections=8"), 8)].into_iter().enumerate()
    {
        until(&database, 0, "pg_stat_activity WHERE datname = current_database() AND application_name = 'watchword'").await;
        let work = async {
            let mut launch = Launch::on(&database.url);
            launch.command.args(flag);
            let mut server = launch.start().await;
            for n in 1..=3 {
                database.execute(&format!("INSERT INTO a VALUES ({round}{n})")).await;
                let reads = (0..30).map(|_| server.get("/v1/rules?limit=5"));
                for reply in futures_util::future::join_all(reads).await {
                    reply.expect(200);
                }
            }
            put_rule(&server, &format!("late{round}"), "ON INSERT ON known IF (SELECT n > 0)")
                .await;
            until(&database, 600 * (round as i64 + 1), "(SELECT DISTINCT * FROM done) d").await;
            server.stop().await;
        };
        let most = most_during(&database.connect().await, work).await;
        assert!((6..=limit).contains(&most), "{most} of {limit}");
    }
    assert_eq!(database.count("SELECT count(*) FROM done").await, 1200);
    assert_eq!(
        database.count("SELECT count(*) FROM watchword.attempts WHERE error IS NOT NULL").await,
        0
    );
    let mut too_few = Launch::on(&database.url);
    too_few.command.arg("--max-connections=7");
    assert_eq!(too_few.refused().await.0, Some(2));
}

#[tokio::test]
async fn with_eight_connections_stuck_actions_and_subqueries_hold_up_no_commit_and_no_edit() {
    let database = Database::migrated().await;
    database.execute(TABLES).await;
    let server = Launch::on(&database.url).env("WATCHWORD_MAX_CONNECTIONS", "8").start().await;
    let gate = database.connect().await;
    let stuck = "INSERT INTO done SELECT 0, 0 FROM pg_advisory_xact_lock_shared(1)";
    for n in 0..4 {
        put_sql(&server, &format!("stuck{n}"), stuck).await;
        put_rule(&server, &format!("acts{n}"), &format!("ON INSERT ON a DO stuck{n}")).await;
        let slow =
            format!("ON INSERT ON a IF (SELECT n > -{n} FROM pg_advisory_xact_lock_shared(1))");
        put_rule(&server, &format!("slow{n}"), &slow).await;
    }
    gate.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let epochs = "SELECT sum(epoch)::int8 FROM watchword.shards";
    let before = database.count(epochs).await;
    let work = async {
        database.execute("INSERT INTO a VALUES (1)").await;
        until(
            &database,
            3,
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'",
        )
        .await;
        put_rule(&server, "quick", "ON INSERT ON known").await;
        database.execute("INSERT INTO known VALUES (2)").await;
        until(&database, 1, "watchword.firings WHERE rule = 'quick'").await;
        server.get("/v1/status").await.expect(200);
        gate.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
        until(&database, 4, "done").await;
    };
    assert!(most_during(&database.connect().await, work).await <= 8);
    assert_eq!(database.count(epochs).await, before, "a lease was lost");
}

#[tokio::test]
async fn under_a_lower_limit_at_the_server_all_is_done_and_the_limit_is_named() {
    let database = Database::new().await;
    let name = database.url.rsplit_once('/').unwrap().1;
    let role = format!("limited_{name}");
    database
        .execute(&format!(
            "CREATE ROLE {role} LOGIN CONNECTION LIMIT 6; ALTER DATABASE {name} OWNER TO {role}; SET ROLE {role}; {TABLES}"
        ))
        .await;
    let server =
        Launch::on(&database.url.replace("//postgres@", &format!("//{role}@"))).start().await;
    put_sql(&server, "note", "INSERT INTO done SELECT $1, $2 FROM pg_sleep(0.05)").await;
    put_rule(&server, "plain", "ON INSERT ON a DO note[1, n]").await;
    put_rule(&server, "asks", "ON INSERT ON a IF (SELECT n > 0) DO note[2, n]").await;
    database.execute("INSERT INTO a SELECT generate_series(1, 25)").await;
    until(&database, 50, "done").await;
    assert_eq!(
        database.count("SELECT count(*) FROM watchword.attempts WHERE error IS NOT NULL").await,
        0
    );

    server.logs("connection limit").await;
    let status = eventually("the status to say so", async || {
        Some(server.get("/v1/status").await.text)
            .filter(|status| status.contains("connection_limit"))
    });
    assert!(status.await.contains("too many connections for role"));
    let doctor = server.get("/v1/sources/default/doctor").await.text;
    assert!(doctor.contains(&format!("ALTER ROLE {role} CONNECTION LIMIT")), "{doctor}");
}

#[tokio::test]
async fn the_urls_of_other_tools_work_with_passwords_from_outside_them() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let settings = vec![("fsync".into(), "off".into())];
    let cluster =
        Cluster::start(&Options { port: Some(port), settings, ..Options::default() }).unwrap();
    let database = Database { url: cluster.url() };
    database.execute("CREATE DATABASE other").await;
    database
        .execute(&format!(
            r#"CREATE ROLE app SUPERUSER LOGIN PASSWORD 'a b'; {TABLES}; TRUNCATE known;
               CREATE SCHEMA "Shop's"; SET search_path = "Shop's"; {TABLES}"#
        ))
        .await;

    let prisma =
        format!("postgresql://app@localhost:{port}/postgres?schema=Shop's&connection_limit=5");
    let mut server = Launch::on(&prisma).env("PGPASSWORD", "a b").start().await;
    put_sql(&server, "note", "INSERT INTO done VALUES ($1, $2)").await;
    put_rule(
        &server,
        "r",
        "ON INSERT ON a IF EXISTS (SELECT FROM known) DO note[(SELECT count(*) FROM known), n]",
    )
    .await;
    database.execute(r#"INSERT INTO a VALUES (1); INSERT INTO "Shop's".a VALUES (2)"#).await;
    until(&database, 1, r#""Shop's".done WHERE (rule, n) = (1, 2)"#).await;
    assert_eq!(server.list("/v1/firings").await.len(), 1);

    let words = format!("host=localhost port={port} dbname=other user=app password='a b'");
    let shown = server.put("/v1/sources/other", json!({"url": words})).await.expect(201);
    assert_eq!(shown["url"], words.replace("'a b'", "********"));
    server.put("/v1/sources/other", shown).await.expect(200);
    let misspelt = json!({"url": format!("{words} sslmod=require")});
    assert!(
        server.put("/v1/sources/other", misspelt).await.text.contains("unknown parameter sslmod")
    );
    server.stop().await;

    let home = tempfile::tempdir().unwrap();
    std::fs::write(
        home.path().join(".pg_service.conf"),
        format!("[shop]\nhost=localhost\nport={port}\n"),
    )
    .unwrap();
    std::fs::write(home.path().join(".pgpass"), "localhost:*:postgres:app:a b\n").unwrap();
    let launch =
        || Launch::on("service=shop dbname=postgres").env("HOME", home.path()).env("PGUSER", "app");
    std::fs::set_permissions(home.path().join(".pgpass"), PermissionsExt::from_mode(0o644))
        .unwrap();
    assert!(launch().refused().await.1.contains("chmod 600"));
    std::fs::set_permissions(home.path().join(".pgpass"), PermissionsExt::from_mode(0o600))
        .unwrap();
    launch().start().await.stop().await;
}
