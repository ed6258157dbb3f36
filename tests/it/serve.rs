//! Starting and stopping, and the private PostgreSQL.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::json;

use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, Server, eventually, real_data};

/// Data outlives `kill -9`, and the cluster does not.
async fn survives_kill(launch: Launch, data_dir: &Path) {
    let mut server = launch.start().await;
    server
        .put("/v1/actions/a", json!({"kind": "webhook", "url": {"env": "WATCHWORD_SECRET_URL"}}))
        .await
        .expect(201);
    refused(Launch::private(data_dir), "in use by another watchword process").await;
    server.kill();
    server.restart().await;
    server.get("/v1/actions/a").await.expect(200);

    let pid_file = data_dir.join("postgres/postmaster.pid");
    assert!(pid_file.exists());
    server.kill();
    eventually("the cluster to stop", async || (!pid_file.exists()).then_some(())).await;
    server.restart().await;
    server.stop().await;
    assert!(!pid_file.exists());
}

async fn refused(launch: Launch, cause: &str) {
    let (code, output) = launch.env("RUST_BACKTRACE", "1").refused().await;
    assert_eq!((code, output.lines().count()), (Some(1), 1), "{output}");
    assert!(output.contains(cause) && !output.contains("hunter2"), "{output}");
}

#[tokio::test]
async fn a_private_cluster_runs_in_a_closed_directory_with_a_long_name() {
    let closed =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap();
    let data_dir = closed.path().join("it's long ".repeat(15));
    survives_kill(Launch::private(&data_dir), &data_dir).await;

    std::fs::write(data_dir.join("postgres/PG_VERSION"), "99\n").unwrap();
    let cluster = Cluster::start(&Options::default()).unwrap();
    let database = Database { url: cluster.url() };
    let row = database
        .connect()
        .await
        .query_one("SELECT setting FROM pg_config WHERE name = 'BINDIR'", &[])
        .await;
    let bin: String = row.unwrap().get(0);
    refused(Launch::private(&data_dir).env("WATCHWORD_PG_BIN", bin), "we need PostgreSQL 99").await;
}

#[tokio::test]
async fn a_private_cluster_runs_for_an_ordinary_user() {
    let home = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&home, Permissions::from_mode(0o777)).unwrap();
    let data_dir = home.path().join("data");
    let mut launch = Launch::private(&data_dir);
    if nix::unistd::geteuid().is_root() {
        // That user may not be able to reach the build directory. `cp` does the writing, as a
        // file that we hold open while another test forks could not be run.
        let program = home.path().join("watchword");
        let copy = std::process::Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_watchword"))
            .arg(&program)
            .status();
        assert!(copy.unwrap().success());
        launch =
            Launch::program(program).env("WATCHWORD_DATA_DIR", &data_dir).env("HOME", home.path());
        launch.command.uid(65534).gid(65534).current_dir("/");
    }
    survives_kill(launch, &data_dir).await;
}

#[tokio::test]
async fn failures_to_start_are_one_line_without_the_password() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let url = format!("postgres://postgres:hunter2@{address}/postgres");
    refused(Launch::on(&url).env("WATCHWORD_LISTEN", address.to_string()), "cannot listen on")
        .await;
    refused(Launch::on(&url), "no answer within 5 seconds").await;
    drop(taken);
    refused(Launch::on(&url), "refused").await;
    for bad in ["hunter2", "mysql://u:hunter2@127.0.0.1/x", "postgres://u:hunter2/x@127.0.0.1/x"] {
        refused(Launch::on(bad), "must look like").await;
    }
    assert_eq!(Launch::on(&url).agents("secret").refused().await.0, Some(2));

    let cluster =
        Cluster::start(&Options { port: Some(address.port()), ..Options::default() }).unwrap();
    refused(Launch::on(&url), "password authentication failed").await;
    assert!(cluster.psql_command().ends_with(&cluster.url()));
    let sockets = cluster.url().split(['@', ':']).nth(2).unwrap().replace("%2F", "/");
    let dir = Path::new(&sockets).parent().unwrap();
    let password = std::fs::read_to_string(dir.join("password")).unwrap();
    Launch::on(&url.replace("hunter2", password.trim())).start().await.stop().await;
    cluster.stop().unwrap();
    assert!(!dir.exists(), "a throw-away cluster is removed");
}

#[tokio::test]
async fn servers_migrate_together_and_refuse_a_newer_schema() {
    let database = Database::new().await;
    database.execute("CREATE SCHEMA watchword").await;
    tokio::join!(Server::start(&database), Server::start(&database), Server::start(&database));
    let bare = "SELECT count(*) FROM pg_class c
        WHERE relnamespace = 'watchword'::regnamespace AND relkind = 'r' AND NOT relispartition
          AND (obj_description(oid, 'pg_class') IS NULL
               OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary))";
    assert_eq!(database.count(bare).await, 0, "every table has a key and a comment");
    assert_eq!(
        database.count("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").await,
        0
    );
    database
        .execute("INSERT INTO watchword.migrations VALUES (9999, 'later', now(), true, '', 0)")
        .await;
    refused(Launch::on(&database.url), "made by a newer Watchword").await;
}

#[tokio::test]
async fn a_made_token_is_shown_once() {
    let database = Database::new().await;
    let mut server = Launch::on(&database.url).env("WATCHWORD_TOKEN", "").start().await;
    server.token =
        server.log().split_whitespace().find(|word| word.starts_with("ww_")).unwrap().to_owned();
    server.stop().await;
    server.restart().await;
    server.get("/v1/actions").await.expect(200);
    assert_eq!(server.log().matches("ww_").count(), 1);
    let hashed = format!(
        "SELECT count(*) FROM watchword.admin_token WHERE hash = sha256('{}')",
        server.token
    );
    assert_eq!(database.count(&hashed).await, 1);
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn starting_leaves_an_application_s_tables_alone() {
    let database = Database::new().await;
    database.execute(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    let rows = database.copy_real_data("weather", "weather_nyc_2013.csv").await;
    assert!(rows > 0);
    Server::start(&database).await.stop().await;
    assert_eq!(database.count("SELECT count(*) FROM weather").await.cast_unsigned(), rows);
    assert_eq!(
        database.count("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'weather'::regclass").await,
        0
    );
}
