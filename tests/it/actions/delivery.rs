//! Order, rate limits, bulk loads, bulk retry and retention.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{World, with};
use crate::harness::Answer::{Header, Status};
use crate::harness::{Answer, Launch, Receiver, Security, Smtp};

/// It puts off one delivery for an hour, and no other.
const LATER: Answer = Header(409, "retry-after", "3600");

/// The first argument of each request, once there are `count`.
async fn arrivals(receiver: &Receiver, count: usize) -> Value {
    receiver
        .wait_for(count)
        .await
        .iter()
        .map(|webhook| webhook.json["data"]["args"][0].clone())
        .collect()
}

#[tokio::test]
async fn an_ordered_key_waits_for_its_failures_and_another_key_does_not() {
    let world = World::new().await;
    let _second = Launch::on(&world.database.url).agents("action").start().await;
    let receiver = Receiver::start(&[Status(500), LATER]).await;
    world.action("hook", with(receiver.action(), json!({"ordered": true}))).await;
    world.rule("r", "ON INSERT ON t PER k DO hook[n]").await;
    world.write("INSERT INTO t VALUES (1, 1), (1, 2), (1, 3)").await;
    world.until(1, "watchword.deliveries WHERE failures = 2").await;
    world.write("INSERT INTO t VALUES (1, 4)").await;
    world.write("INSERT INTO t VALUES (1, 5), (2, 9)").await;
    assert_eq!(arrivals(&receiver, 3).await, json!([1, 1, 9]));
    let waiting = world.deliveries("state=pending", 5).await;
    assert!(waiting[1]["next_attempt_at"].is_null());
    world
        .server
        .post(&format!("/v1/deliveries/{}/retry", waiting[0]["id"].as_str().unwrap()), json!({}))
        .await
        .expect(200);
    assert_eq!(arrivals(&receiver, 8).await, json!([1, 1, 9, 1, 2, 3, 4, 5]));
}

#[tokio::test]
async fn many_keys_keep_their_order_across_agents_and_failures() {
    let world = World::new().await;
    let _second = Launch::on(&world.database.url).agents("action").start().await;
    let script =
        Vec::from_iter((0..200).map(|n| Status([200, 500, 200, 200, 400, 200, 200][n % 7])));
    let receiver = Receiver::start(&script).await;
    let ordered = json!({"ordered": true, "retry": {"first_delay": "1 ms"}});
    world.action("hook", with(receiver.action(), ordered)).await;
    world.rule("r", "ON INSERT ON t PER k DO hook[n]").await;
    let client = world.database.connect().await;
    for batch in 0..30 {
        let insert = "INSERT INTO t SELECT n % 7, n FROM generate_series($1 * 10, $1 * 10 + 9) n";
        client.execute(insert, &[&batch]).await.unwrap();
    }
    world.until(300, "watchword.deliveries WHERE state <> 'pending'").await;
    let all: Vec<u32> = serde_json::from_value(arrivals(&receiver, 300).await).unwrap();
    for key in 0..7 {
        assert!(all.iter().filter(|n| *n % 7 == key).is_sorted(), "{all:?}");
    }
}

#[tokio::test]
async fn an_agent_that_wakes_after_its_lease_sends_no_start_of_an_alert_after_its_end() {
    let world = World::with(|launch| launch.agents("trigger")).await;
    let (hook, pager) = (Receiver::start(&[]).await, Receiver::start(&[]).await);
    let smtp = Smtp::start(Security::Tls).await;
    world.action("hook", hook.action()).await;
    world.action("pager", json!({"kind": "pagerduty", "url": pager.url, "routing_key": "k"})).await;
    let mail = json!({"kind": "email", "url": smtp.url, "username": "ops", "password": "hunter2",
        "from": "ww@example.com", "to": ["ops@example.com"]});
    world.action("mail", mail).await;
    let calls = "DO hook[n], pager, mail";
    world.rule("r", &format!("ALERT t WHILE n > 0 PER k {calls} ON RESOLVE {calls}")).await;
    let agent = || {
        let launch = Launch::on(&world.database.url).agents("action");
        launch.env("SSL_CERT_FILE", smtp.certificate.path())
    };
    let mut stale = agent().env("WATCHWORD_FAILPOINT", "claim.after_commit:freeze").start().await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    stale.logs("reached the failpoint").await;

    let _successor = agent().start().await;
    world.write("UPDATE t SET n = 0").await;
    let delivered = world.deliveries("state=delivered", 6).await;
    stale.signal(Signal::SIGCONT);
    stale.stop().await;
    assert_eq!(arrivals(&hook, 2).await, json!([1, 0]));
    let paged = pager.wait_for(2).await.into_iter().map(|it| it.json["event_action"].clone());
    assert_eq!(Value::from_iter(paged), json!(["trigger", "resolve"]));
    assert_eq!(smtp.received().len(), 2);
    assert_eq!(world.deliveries("", 6).await, delivered);
}

#[tokio::test]
async fn a_change_of_limits_frees_what_waited_for_them() {
    let world = World::new().await;
    let receiver = Receiver::start(&[LATER]).await;
    let stored = world
        .action(
            "hook",
            with(receiver.action(), json!({"ordered": true, "rate_limit": "1 per 60 min"})),
        )
        .await;
    assert_eq!(stored["rate_limit"], "1 per hour");
    world.rule("r", "ON INSERT ON t PER k DO hook[n]").await;
    world.write("INSERT INTO t VALUES (1, 1), (1, 2), (2, 3)").await;
    world.until(1, "watchword.attempts").await;
    assert_eq!(arrivals(&receiver, 1).await, json!([1]));
    world.action("hook", with(stored, json!({"rate_limit": null}))).await;
    assert_eq!(arrivals(&receiver, 2).await, json!([1, 3]));
    world.action("hook", receiver.action()).await;
    assert_eq!(arrivals(&receiver, 3).await, json!([1, 3, 2]));
}

#[tokio::test]
async fn a_rate_limit_holds_across_agents() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    let _second = Launch::on(&world.database.url).agents("action").start().await;
    world.action("hook", with(receiver.action(), json!({"rate_limit": "20 per second"}))).await;
    world.rule("r", "ON INSERT ON t DO hook").await;
    world.write("INSERT INTO t SELECT generate_series(1, 21)").await;
    world.until(21, "watchword.attempts").await;
    let close = "SELECT count(*) FROM watchword.attempts a, watchword.attempts b
        WHERE b.delivery > a.delivery AND b.started_at < a.started_at + (b.delivery - a.delivery) * interval '50 ms' - interval '10 ms'";
    assert_eq!(world.database.count(close).await, 0);
}

#[tokio::test]
async fn deliveries_are_queued_by_event_then_rule_name_then_place_in_do() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("hook", with(receiver.action(), json!({"concurrency": 1}))).await;
    world.rule("b", "ON INSERT ON t DO hook['b:(n)']").await;
    world.rule("a", "ON INSERT ON t DO hook['z:(n)'], hook['y:(n)']").await;
    // The rules' clocks pass both rows before these are committed.
    let writer = world.database.connect().await;
    writer
        .batch_execute("BEGIN; INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (1, 2)")
        .await
        .unwrap();
    world.write("").await;
    writer.batch_execute("COMMIT").await.unwrap();
    assert_eq!(arrivals(&receiver, 6).await, json!(["z1", "y1", "b1", "z2", "y2", "b2"]));
    world.write("INSERT INTO t VALUES (1, 3), (1, 4)").await;
    let all = arrivals(&receiver, 12).await;
    assert_eq!(all.as_array().unwrap()[6..], ["z3", "y3", "b3", "z4", "y4", "b4"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_firings_of_one_statement_reach_a_slow_receiver() {
    let ids = Arc::new(Mutex::new(HashSet::new()));
    let seen = ids.clone();
    let app = axum::Router::new().fallback(move |headers: axum::http::HeaderMap, _body: String| {
        seen.lock().unwrap().insert(headers["webhook-id"].as_bytes().to_vec());
        tokio::time::sleep(Duration::from_millis(100))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let _receiver = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()));

    // The last waits at least 10 seconds in the queue, and has only one attempt of 8.
    let world = World::new().await;
    let limits = json!({"concurrency": 100, "timeout": "8 seconds", "retry": {"attempts": 1}});
    world.action("hook", with(json!({"kind": "webhook", "url": url}), limits)).await;
    world.rule("r", "ON INSERT ON t DO hook[k]").await;
    world.write("INSERT INTO t SELECT generate_series(1, 10000)").await;
    for count in [2500, 5000, 7500, 10_000] {
        crate::harness::eventually("webhooks", async || {
            (ids.lock().unwrap().len() >= count).then_some(())
        })
        .await;
    }
    world.until(10_000, "watchword.deliveries WHERE state = 'delivered'").await;
}

#[tokio::test]
async fn dead_deliveries_are_retried_or_discarded_in_bulk() {
    let (world, receiver) = (World::new().await, Receiver::start(&[Status(400); 6]).await);
    for name in ["a", "b", "c"] {
        world.action(name, with(receiver.action(), json!({"retry": {"attempts": 1}}))).await;
        world.rule(name, &format!("ON INSERT ON t DO {name}")).await;
    }
    world.write("INSERT INTO t VALUES (1), (2)").await;
    world.deliveries("state=dead", 6).await;
    let post =
        async |path: &str, body| world.server.post(&format!("/v1/deliveries/{path}"), body).await;
    post("retry", json!({"actoin": "a"})).await.expect(422);
    post("discard?actoin=a", json!({})).await.expect(400);
    assert_eq!(post("retry", json!({"action": "a"})).await.expect(200), json!({"retried": 2}));
    assert_eq!(post("discard?rule=b", json!({})).await.expect(200), json!({"discarded": 2}));
    assert_eq!(post("retry", json!({})).await.expect(200), json!({"retried": 2}));
    assert!(
        world
            .deliveries("state=delivered", 4)
            .await
            .iter()
            .all(|d| d["action"] != "b" && d["attempts"] == 2)
    );
}

#[tokio::test]
async fn retention_spares_what_is_young_pending_or_dead() {
    let world = World::with(|launch| launch.env("WATCHWORD_RETENTION", "1 second")).await;
    let receiver = Receiver::start(&[Status(200), Status(410)]).await;
    world.action("hook", with(receiver.action(), json!({"concurrency": 1}))).await;
    world.rule("acts", "ON INSERT ON t IF k <= 3 DO hook").await;
    world.rule("records", "ON INSERT ON t").await;
    let young =
        "INSERT INTO watchword.firings (seq, id, rule, key_hash, fired_at, depth, body, stored_at)
        OVERRIDING SYSTEM VALUE VALUES (9999, 'young', 'r', '', now(), 0, '{}', now() + '1 hour')";
    world.database.execute(young).await;
    world.write("INSERT INTO t SELECT generate_series(1, 2500)").await;
    world.until(3, "watchword.firings").await;
    let kept = world.deliveries("", 2).await;
    assert_eq!(
        Vec::from_iter(kept.iter().map(|d| format!("{} {}", d["state"], d["rule"]))),
        [r#""dead" "acts""#, r#""pending" "acts""#]
    );
    world.until(1, "watchword.firings WHERE id = 'young'").await;
    world.until(1, "watchword.attempts").await;
}

#[tokio::test]
#[ignore = "takes some minutes"]
async fn a_million_events_leave_only_what_is_pending_or_dead() {
    let world = World::with(|launch| launch.env("WATCHWORD_RETENTION", "1 second")).await;
    let receiver = Receiver::start(&[Status(410)]).await;
    world.action("hook", with(receiver.action(), json!({"concurrency": 1}))).await;
    world.rule("acts", "ON INSERT ON t IF k <= 2 DO hook").await;
    world.rule("records", "ON INSERT ON t IF k % 5 = 0").await;
    let size = "SELECT sum(pg_total_relation_size(oid))::int8 FROM pg_class
        WHERE relnamespace = 'watchword'::regnamespace AND relkind = 'r'";
    let mut sizes = Vec::new();
    for first in (1..1_000_000).step_by(100_000) {
        world
            .write(&format!("INSERT INTO t SELECT generate_series({first}, {first} + 99999)"))
            .await;
        world.until(2, "watchword.firings").await;
        world.until(0, "watchword.log").await;
        // In place of autovacuum, which comes once a minute.
        world.database.execute("VACUUM watchword.firings").await;
        sizes.push(world.database.count(size).await);
    }
    println!("bytes after each 100,000 events: {sizes:?}");
    assert!(sizes[9] <= sizes[4] * 5 / 4, "{sizes:?}");
    assert_eq!(world.server.get("/v1/rules/records").await.json["stats"]["firings"], 200_000);
    let kept = world.deliveries("", 2).await;
    assert_eq!(Vec::from_iter(kept.iter().map(|own| &own["state"])), ["dead", "pending"]);
}
