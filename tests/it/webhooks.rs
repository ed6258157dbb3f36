//! The action agent.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::embedded::{Cluster, Options};
use crate::harness::Answer::{Endless, Hang, Header, Status};
use crate::harness::{Database, Launch, Receiver, SECRET, Server, eventually};

async fn invoke(server: &Server, action: &str) -> String {
    let reply =
        server.post(&format!("/v1/actions/{action}/invoke"), json!({"args": [1, "a\0\"b"]})).await;
    format!("/v1/deliveries/{}", reply.json["id"].as_str().expect(&reply.text))
}

async fn reaches(server: &Server, delivery: &str, state: &str) -> Value {
    eventually(state, async || {
        Some(server.get(delivery).await.json).filter(|d| d["state"] == state)
    })
    .await
}

fn statuses(delivery: &Value) -> Value {
    delivery["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["status"].clone())
        .collect()
}

#[tokio::test]
async fn failures_are_retried_with_the_same_id_and_body() {
    let script =
        [Status(500), Header(429, "retry-after", "1"), Header(302, "location", "/other"), Endless];
    let (server, receiver) =
        (Server::start(&Database::new().await).await, Receiver::start(&script).await);
    server.put("/v1/actions/a", receiver.action()).await.expect(201);
    let delivery = reaches(&server, &invoke(&server, "a").await, "delivered").await;
    assert_eq!(statuses(&delivery), json!([500, 429, 302, 200]));
    let got = receiver.wait_for(4).await;
    assert_eq!(got.len(), 4);
    assert!(got.iter().all(|w| w.verified && delivery["id"] == w.id && w.text == got[0].text));
    assert_eq!(got[0].json["data"]["args"], json!([1, "a\0\"b"]));
    assert!(got[2].at - got[1].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn dead_deliveries_can_be_retried() {
    let receiver = Receiver::start(&[Status(410), Status(500), Hang]).await;
    let server = Server::start(&Database::new().await).await;
    let mut action = receiver.action();
    (action["retry"]["attempts"], action["timeout"]) = (json!(2), json!("2 seconds"));
    server.put("/v1/actions/a", action).await.expect(201);
    let path = invoke(&server, "a").await;
    assert_eq!(statuses(&reaches(&server, &path, "dead").await), json!([410]));
    assert_eq!(server.list("/v1/deliveries?state=dead&action=a").await.len(), 1);
    server.post(&format!("{path}/retry"), json!({})).await.expect(200);
    let dead = reaches(&server, &path, "dead").await;
    assert_eq!(statuses(&dead), json!([410, 500, null]));
    assert_eq!(dead["error"], "timed out: no answer within 2 seconds");
    server.post(&format!("{path}/retry"), json!({})).await.expect(200);
    reaches(&server, &path, "delivered").await;
    server.post(&format!("{path}/retry"), json!({})).await.expect(409);
}

#[tokio::test]
async fn another_process_takes_over_from_a_killed_or_frozen_agent() {
    let (database, receiver) = (Database::new().await, Receiver::start(&[Hang, Hang]).await);
    let agent =
        || Launch::on(&database.url).agents("action").env("WATCHWORD_SECRET_KEY", SECRET).start();
    let api = Launch::on(&database.url).agents("trigger").start().await;
    let mut action = receiver.action();
    (action["secret"], action["timeout"]) =
        (json!({"env": "WATCHWORD_SECRET_KEY"}), json!("6 seconds"));
    api.put("/v1/actions/a", action).await.expect(201);
    let path = invoke(&api, "a").await;
    assert_eq!(api.get(&path).await.json["attempts"], 0);

    let mut killed = agent().await;
    receiver.wait_for(1).await;
    killed.kill();
    let mut frozen = agent().await;
    receiver.wait_for(2).await;
    frozen.signal(Signal::SIGSTOP);
    let _last = agent().await;
    let delivered = reaches(&api, &path, "delivered").await;
    assert_eq!(statuses(&delivered), json!([null, null, 200]));
    frozen.signal(Signal::SIGCONT);
    frozen.stop().await;
    assert_eq!(api.get(&path).await.json, delivered, "the thawed agent records nothing");
    assert!(receiver.wait_for(3).await.iter().all(|w| w.verified && delivered["id"] == w.id));
}

#[tokio::test]
async fn a_hanging_receiver_uses_only_its_own_concurrency_across_agents() {
    let database = Database::new().await;
    let (server, _other) = tokio::join!(Server::start(&database), Server::start(&database));
    let (stuck, healthy) = (Receiver::start(&[Hang; 4]).await, Receiver::start(&[]).await);
    let mut action = stuck.action();
    (action["concurrency"], action["timeout"]) = (json!(2), json!("5 minutes"));
    server.put("/v1/actions/stuck", action).await.expect(201);
    server.put("/v1/actions/healthy", healthy.action()).await.expect(201);
    tokio::join!(invoke(&server, "stuck"), invoke(&server, "stuck"), invoke(&server, "stuck"));
    reaches(&server, &invoke(&server, "healthy").await, "delivered").await;
    let renewed = "SELECT count(*) FROM watchword.deliveries WHERE due_at > leased_at + '9 s'";
    eventually("renewals", async || (database.count(renewed).await == 2).then_some(())).await;
    assert_eq!(stuck.wait_for(2).await.len(), 2);
    server.delete("/v1/actions/stuck").await.expect(204);
    assert_eq!(server.list("/v1/deliveries?state=dead").await.len(), 3);
}

#[tokio::test]
async fn the_agent_outlives_a_restart_of_the_database() {
    let dir = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let options = Options { data_dir: Some(dir.path().into()), ..Options::default() };
    let cluster = Cluster::start(&options).unwrap();
    let (server, receiver) = (Launch::on(&cluster.url()).start().await, Receiver::start(&[]).await);
    server.put("/v1/actions/a", receiver.action()).await.expect(201);
    cluster.stop().unwrap();
    assert_eq!(server.get("/readyz").await.expect(503)["checks"]["database"], "failing");
    server.get("/healthz").await.expect(200);
    let _cluster = Cluster::start(&options).unwrap();
    eventually("readiness", async || (server.get("/readyz").await.status == 200).then_some(()))
        .await;
    reaches(&server, &invoke(&server, "a").await, "delivered").await;
}
