//! Sources and sites whose clocks are wrong.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::{Hub, SCHEMA, let_pass, of_events, with_login};
use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Nats, Server};

/// A PostgreSQL whose clock is ahead by `seconds`, with our tables.
///
/// It is never behind: libfaketime tells a signal handler the real time, so a server that is set
/// back takes its timeouts for due before they are.
async fn skewed(seconds: u32, like: &Database, dir: &Path) -> (Cluster, Database) {
    let sql = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let real: String = like.connect().await.query_one(sql, &[]).await.unwrap().get(0);
    let mut faketime = Command::new(option_env!("FAKETIME").unwrap_or("faketime"));
    let library = faketime.args(["-f", "+0", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    let script = format!(
        "#!/bin/sh\nLD_PRELOAD='{}' FAKETIME={seconds:+} FAKETIME_DONT_FAKE_MONOTONIC=1 exec '{real}/postgres' \"$@\"\n",
        String::from_utf8(library).unwrap().trim()
    );
    // A file that we hold open while another test forks could not be run, so `install` writes it.
    std::fs::write(dir.join("script"), script).unwrap();
    assert!(
        Command::new("install")
            .args(["script", "postgres"])
            .current_dir(dir)
            .status()
            .unwrap()
            .success()
    );
    symlink(format!("{real}/initdb"), dir.join("initdb")).unwrap();
    std::fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
    let cluster =
        Cluster::start(&Options { bin_dir: Some(dir.into()), ..Options::default() }).unwrap();
    let database = Database { url: cluster.url() };
    database.execute(SCHEMA).await;
    (cluster, database)
}

/// Writes pairs in a known order, some far apart and some close, and asks for both orders.
async fn order_is_never_wrongly_yes(hub: &Hub, east: &Database, seconds: f64) {
    hub.rule("there_first", "ON INSERT ON east:a FOLLOWED-BY INSERT ON a WITHIN 1 minute PER k")
        .await;
    hub.rule("here_first", "ON INSERT ON a FOLLOWED-BY INSERT ON east:a WITHIN 1 minute PER k")
        .await;
    let writers = [east.connect().await, hub.home.connect().await];
    for k in 0..40 {
        for n in 0..2 {
            writers[(k + n) % 2]
                .batch_execute(&format!("INSERT INTO a VALUES ({k}, {n})"))
                .await
                .unwrap();
            if k < 2 {
                let_pass(&hub.home, "1 second").await;
            }
        }
    }
    hub.sync().await;
    for (rule, first) in [("there_first", 0), ("here_first", 1)] {
        let firings = hub.firings(rule).await;
        let keys = |test: &dyn Fn(&serde_json::Value) -> bool| {
            Vec::from_iter(
                firings.iter().filter(|it| test(it)).map(|it| it["key"][0].as_i64().unwrap()),
            )
        };
        let sure = keys(&|firing| firing["certainty"] == "yes");
        assert!(sure.contains(&first), "{rule}: {sure:?}");
        let wrong = firings.iter().find(|it| {
            it["certainty"] == "yes" && it["key"][0].as_i64().is_some_and(|k| k % 2 != first)
        });
        assert!(wrong.is_none(), "{rule}: {}", json!(wrong));
        let all = keys(&|_| true);
        assert!(
            (first..40).step_by(2).all(|k| all.contains(&k)) && !all.contains(&(1 - first)),
            "{rule}: {all:?}"
        );
        assert_eq!(of_events(&firings[0], "/new/n"), json!([0, 1]));
    }
    let standing = crate::harness::eventually("a look at the source", async || {
        hub.server.get("/v1/sources/east").await.json["standing"]["clock_offset_seconds"].as_f64()
    });
    assert!((standing.await - seconds).abs() < 1.0);
}

#[tokio::test]
#[cfg_attr(not(faketime), ignore = "needs faketime")]
async fn a_timer_fires_once_though_the_agents_clock_is_a_minute_behind() {
    let dir = tempfile::tempdir().unwrap();
    let (_cluster, home) = skewed(60, &Database::new().await, dir.path()).await;
    home.execute("CREATE TABLE trials (n int PRIMARY KEY, ends timestamptz)").await;
    let server = crate::harness::Launch::on(&home.url).agents("action").start().await;
    let hub = Hub { home, server };
    hub.rule("r", "ON trials DUE ends").await;
    // An agent that starts now finds the row in the table, and then in the log.
    hub.home.execute("INSERT INTO trials VALUES (1, now())").await;
    let _agent = crate::harness::Server::start(&hub.home).await;
    assert_eq!(hub.fired("r").await, json!([[1]]));
}

#[tokio::test]
#[cfg_attr(not(faketime), ignore = "needs faketime")]
async fn a_source_that_is_five_seconds_ahead() {
    let (hub, dir) = (Hub::new().await, tempfile::tempdir().unwrap());
    let (_cluster, east) = skewed(5, &hub.home, dir.path()).await;
    hub.add("east", json!({"url": east.url})).await;
    order_is_never_wrongly_yes(&hub, &east, 5.0).await;
}

#[tokio::test]
#[cfg_attr(not(all(faketime, nats_server)), ignore = "needs faketime and nats-server")]
async fn a_site_that_is_five_seconds_behind() {
    let (like, nats) = (Database::new().await, Nats::start().await);
    let dirs = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let (_here, home) = skewed(10, &like, dirs[0].path()).await;
    let (_there, east) = skewed(5, &like, dirs[1].path()).await;
    let hub = Hub { server: Server::start(&home).await, home };
    let site = Hub::site("east", east, &nats.url).await;
    hub.add("east", json!({"url": with_login(&nats.url)})).await;
    order_is_never_wrongly_yes(&hub, &site.home, -5.0).await;
}

#[tokio::test]
#[cfg_attr(not(faketime), ignore = "needs faketime")]
async fn the_home_database_tells_the_time() {
    let dir = tempfile::tempdir().unwrap();
    let (_cluster, home) = skewed(2 * 86_400, &Database::new().await, dir.path()).await;
    let server = Server::start(&home).await;
    server.put("/v1/rules/r", json!({"source": "ON INSERT ON a"})).await.expect(201);
    home.execute("INSERT INTO a VALUES (1, 1)").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    for right in [
        "firings WHERE fired_at BETWEEN stored_at - interval '1 minute' AND now() + interval '1 minute'
                   AND fired_at = (body::json ->> 'fired_at')::timestamptz",
        "agents WHERE started_at BETWEEN now() - interval '5 minutes' AND now()",
    ] {
        assert_eq!(home.count(&format!("SELECT count(*) FROM watchword.{right}")).await, 1, "{right}");
    }
}
