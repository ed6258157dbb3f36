//! The fixture with what the first release did not have: alerts and their actions, a silence, a digest,
//! a query, cuts for each group, a baseline and shelved timers.
//!
//! In the table `t`, key 1 fires and is acknowledged, key 2 fires within a silence, and key 3 is unread.

use std::path::Path;

use serde_json::{Value, json};

use super::{FIXTURES, PROGRAM, VERSION, World, fixtures, launch, write_dump};
use crate::harness::{Database, Launch, Receiver, SECRET, eventually};

const FILE: &str = "alerting.sql";
const ROUTING_KEY: &str = "R0UTINGKEY0123456789012345678901";

const SCHEMA: &str = "CREATE TABLE t (k int PRIMARY KEY, n int); CREATE TABLE series (n int);
    CREATE TABLE jobs (queue text); INSERT INTO jobs VALUES ('mail'), ('mail'), ('sms');
    CREATE TABLE sales (shop int, n int);
    INSERT INTO sales SELECT shop, shop * n FROM unnest('{1, 100}'::int[]) shop, generate_series(1, 200) n;
    CREATE TABLE trials (n int PRIMARY KEY, ends timestamptz, note text);
    INSERT INTO trials SELECT n, '2200-01-01', repeat('x', 30000) FROM generate_series(1, 9) n";

const RULES: [(&str, &str); 8] = [
    ("warm", "ALERT t WHILE n > 0 DO hook[k] ON RESOLVE DO hook[k]"),
    ("paged", "ALERT t WHILE k = 1 AND n > 0 DO pager, manager"),
    ("pending", "ALERT t WHILE n > 0 FOR 36500 days"),
    ("written", "ON INSERT ON t DO digest[k], paused[key => k]"),
    (
        "queues",
        "DEFINE QUERY backlog AS (SELECT queue, count(*) AS n FROM jobs GROUP BY queue) EVERY 1 second PER queue;
         ON INSERT ON backlog OR UPDATE ON backlog OR DELETE ON backlog",
    ),
    ("large", r#"ON INSERT ON sales IF n IS "very high" FOR ITS shop"#),
    ("unusual", "ON INSERT ON series PER () IF n IS UNUSUAL"),
    ("trials", "ON trials DUE ends"),
];

fn sending_to(database: &Database, receiver: &Receiver) -> Launch {
    launch(PROGRAM, database).env("WATCHWORD_SECRET_URL", &receiver.url)
}

#[tokio::test]
#[ignore = "writes a file in tests/fixtures"]
async fn write_the_fixture() {
    let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
    database.execute(SCHEMA).await;
    let server = sending_to(&database, &receiver).start().await;
    let mut world = World { database, separate_home: None, server, receiver };
    let url = json!({"env": "WATCHWORD_SECRET_URL"});
    let hook = json!({"kind": "webhook", "url": url, "secret": SECRET});
    let digest =
        json!({"kind": "webhook", "url": url, "secret": SECRET, "digest": {"window": "1 hour"}});
    for (path, body) in [
        ("actions/hook", hook.clone()),
        ("actions/paused", hook),
        ("actions/digest", digest),
        ("actions/pager", json!({"kind": "pagerduty", "url": url, "routing_key": ROUTING_KEY})),
        ("actions/manager", json!({"kind": "alertmanager", "url": url})),
        ("actions/slack", json!({"kind": "slack", "url": url})),
        ("silences/works", json!({"rule": "warm", "key": [2], "for": "300 days", "comment": "é"})),
    ] {
        world.server.put(&format!("/v1/{path}"), body).await.expect(201);
    }
    world.server.post("/v1/actions/paused/pause", json!({})).await.expect(200);
    for (name, source) in RULES {
        world.rule(name, source).await;
    }
    let edit = json!({"edits": [{"move_cut": {"node": "very high", "to": 180}}]});
    world.server.post("/v1/tahs/sales.n%20by%20shop/groups/1/edit", edit).await.expect(200);
    world
        .write(
            "INSERT INTO t VALUES (1, 1);
INSERT INTO t VALUES (2, 1);
INSERT INTO series SELECT n % 10 FROM generate_series(1, 150) n",
        )
        .await;
    let alerts = world.server.list("/v1/alerts?rule=warm&key=1").await;
    let ack = format!("/v1/alerts/{}/ack", alerts[0]["id"].as_str().unwrap());
    world.server.post(&ack, json!({"comment": "seen"})).await.expect(200);
    world.status_when(|status| status["deliveries"]["pending"] == 3).await;
    world.server.stop().await;
    for table in ["alerts", "announced", "digested", "silences", "tah_groups", "timer_rows"] {
        let rows = world.database.count(&format!("SELECT count(*) FROM watchword.{table}")).await;
        assert!(rows > 0, "{table}");
    }
    let unread = "INSERT INTO t VALUES (3, 1); DELETE FROM jobs WHERE queue = 'sms'";
    world.database.execute(unread).await;

    std::fs::create_dir_all(format!("{FIXTURES}/{VERSION}")).unwrap();
    write_dump(&world.database, &format!("{FIXTURES}/{VERSION}/{FILE}")).await;
}

#[tokio::test]
async fn the_fixture_of_every_version_opens_whole() {
    let own = Path::new(FIXTURES).join(VERSION).join(FILE);
    assert!(own.exists(), "run: cargo test --test it write_the_fixture -- --ignored");
    for folder in fixtures(|path| path.join(FILE).exists()) {
        let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
        database.execute(&std::fs::read_to_string(folder.join(FILE)).unwrap()).await;
        let server = sending_to(&database, &receiver).start().await;
        let world = World { database, separate_home: None, server, receiver };
        world.sync().await;
        rules_go_on(&world).await;
        alerts_go_on(&world).await;
        deliveries_are_made(&world).await;
    }
}

async fn rules_go_on(world: &World) {
    world.wait_for("queues", 1).await;
    assert_eq!(world.fired("queues", "queue").await, json!([["sms"]]));
    world.write("INSERT INTO sales VALUES (1, 179), (1, 180), (100, 19000), (100, 19100)").await;
    assert_eq!(world.fired("large", "n").await, json!([[180], [19100]]));
    let timers = world.list("trials", "partial").await;
    assert_eq!(timers.len(), 9);
    assert!(timers.iter().all(|it| it["events"][0]["new"]["note"] == "x".repeat(30000)));

    // A baseline that has been silent for 29 days is forgotten, and its key is learned again.
    let old =
        "SELECT count(*) FROM watchword.silences WHERE created_at < now() - '29 days'::interval";
    let forgotten = world.database.count(old).await;
    world.write("INSERT INTO series VALUES (5)").await;
    assert_eq!(world.get("unusual").await["stats"]["learning_keys"], forgotten);
    for (name, _) in RULES {
        assert_eq!(world.get(name).await["state"], "active", "{name}");
    }
}

async fn alerts_go_on(world: &World) {
    let server = &world.server;
    assert_eq!(server.list("/v1/alerts?rule=pending&state=pending").await.len(), 3);
    let first = server.list("/v1/alerts?rule=warm&key=1").await.remove(0);
    assert_eq!(first["acknowledged"]["comment"], "seen");
    assert_eq!(server.get("/v1/silences/works").await.expect(200)["comment"], "é");
    server.delete("/v1/silences/works").await.expect(204);
    eventually("the silenced alert to be told", async || {
        server.list("/v1/alerts?rule=warm&key=2").await[0]["withheld"].is_null().then_some(())
    })
    .await;
    world.write("UPDATE t SET n = 0 WHERE k = 1").await;
    let path = format!("/v1/alerts/{}", first["id"].as_str().unwrap());
    assert_eq!(server.get(&path).await.expect(200)["reason"], "recovered");
}

async fn deliveries_are_made(world: &World) {
    let server = &world.server;
    assert_eq!(server.list("/v1/deliveries?action=paused&state=pending").await.len(), 3);
    server.post("/v1/actions/paused/resume", json!({})).await.expect(200);
    server.post("/v1/actions/slack/invoke", json!({"args": ["hello"]})).await;
    server.post("/v1/deliveries/retry?state=pending&action=digest", json!({})).await.expect(200);
    world.status_when(|status| status["deliveries"]["pending"] == 0).await;

    let sent = world.receiver.wait_for(0).await;
    let all = |part: &dyn Fn(&Value) -> Vec<Value>| {
        let mut parts = Vec::from_iter(sent.iter().flat_map(|it| part(&it.json)));
        parts.sort_by_key(Value::to_string);
        Value::from(parts)
    };
    let of_type = |name: &'static str| {
        all(&|it| Vec::from_iter((it["type"] == name).then(|| it["data"]["args"][0].clone())))
    };
    assert_eq!(of_type("watchword.alert.fired"), json!([2, 3]));
    assert_eq!(of_type("watchword.alert.resolved"), json!([1]));
    assert_eq!(
        all(&|it| Vec::from_iter(it.pointer("/data/params/key").cloned())),
        json!([1, 2, 3])
    );
    let digested = |it: &Value| {
        let firings = it["data"]["firings"].as_array().into_iter().flatten();
        firings.map(|firing| firing["args"][0].clone()).collect()
    };
    assert_eq!(all(&digested), json!([1, 2, 3]));
    let paged = server.list("/v1/alerts?rule=paged&state=resolved").await.remove(0);
    let resolve =
        json!({"routing_key": ROUTING_KEY, "event_action": "resolve", "dedup_key": paged["id"]});
    assert_eq!(sent.iter().filter(|it| it.json == resolve).count(), 1);
    assert_eq!(server.list("/v1/deliveries?action=manager&state=delivered").await.len(), 2);
    assert!(sent.iter().any(|it| it.json[0]["labels"]["alertname"] == "paged"));
    assert!(sent.iter().any(|it| it.json["text"].as_str().is_some_and(|it| it.contains("hello"))));
}
