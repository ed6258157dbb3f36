//! A receiver's trouble, pauses, and calling off a flood.

use std::time::Duration;

use serde_json::{Value, json};

use super::{World, assert_dead, with};
use crate::harness::Answer::{Hang, Header, Status};
use crate::harness::{Receiver, eventually};

const DELIVERED: &str = "watchword.deliveries WHERE state = 'delivered'";

impl World {
    /// With the default retries.
    async fn sending_to(receiver: &Receiver, more: Value) -> World {
        let world = World::new().await;
        world.action("hook", with(json!({"kind": "webhook", "url": receiver.url}), more)).await;
        world.rule("r", "ON INSERT ON t PER k IF n IS NULL DO hook[k]").await;
        world
    }

    async fn fire(&self, count: usize) {
        self.write(&format!("INSERT INTO t SELECT generate_series(1, {count})")).await;
    }

    /// Returns once an agent has claimed all that it could.
    async fn claim(&self) {
        self.action("probe", json!({"kind": "sql", "sql": "SELECT 1"})).await;
        self.invoke("probe", json!([])).await;
        self.database.execute("DELETE FROM watchword.deliveries WHERE action = 'probe'").await;
    }

    async fn is_told(&self, kind: &str, part: &str) {
        let is_it =
            |it: &Value| it["kind"] == kind && it["message"].as_str().unwrap().contains(part);
        let status = async || self.server.get("/v1/status").await.json;
        eventually(part, async || {
            status().await["attention"].as_array()?.iter().any(is_it).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn retry_after_holds_all_of_an_actions_deliveries() {
    let receiver =
        Receiver::start(&[Header(429, "retry-after", "2"), Header(503, "retry-after", "3600")])
            .await;
    let world = World::sending_to(&receiver, json!({"concurrency": 1})).await;
    world.fire(5).await;
    let got = receiver.wait_for(2).await;
    assert!(got[1].at - got[0].at >= Duration::from_secs(2));
    world.is_told("failing_deliveries", "asked for a rest").await;
    world.claim().await;
    assert_eq!(receiver.wait_for(0).await.len(), 2);
    assert!(
        world.deliveries("state=pending", 5).await[4]["error"]
            .as_str()
            .unwrap()
            .contains("asked for a rest")
    );
    assert_eq!(world.post("actions/hook/resume").await["held"], Value::Null);
    world.until(5, DELIVERED).await;
}

/// Time is passed by dating back what is stored.
#[tokio::test]
async fn a_receiver_that_is_down_is_only_probed_and_then_gets_all() {
    let receiver = Receiver::start(&[]).await;
    receiver.answers(Status(500));
    let world = World::sending_to(&receiver, json!({"concurrency": 4})).await;
    world.fire(200).await;
    world.is_told("failing_deliveries", "failed every attempt").await;
    let pass = async |time: &str| {
        let sql = format!(
            "UPDATE watchword.troubles SET since = since - interval '{time}', probe_at = probe_at - interval '{time}';
             UPDATE watchword.deliveries SET created_at = created_at - interval '{time}', due_at = due_at - interval '{time}'
             WHERE lease IS NULL"
        );
        world.database.execute(&sql).await;
        world.claim().await;
        world.until(0, "watchword.deliveries WHERE lease IS NOT NULL").await;
    };
    for _ in 0..3 {
        pass("23 hours").await;
        world
            .until(
                1,
                "watchword.troubles WHERE probe_at > now() + '5 s' AND probe_at <= now() + '15 s'",
            )
            .await;
    }
    assert!(receiver.wait_for(0).await.len() < 25);
    assert!(world.deliveries("state=dead", 0).await.is_empty());
    receiver.answers(Status(200));
    pass("1 minute").await;
    world.until(200, DELIVERED).await;

    receiver.answers(Status(503));
    world.fire(40).await;
    world.is_told("failing_deliveries", "failed every attempt").await;
    pass("73 hours").await;
    assert!(
        world.deliveries("state=dead", 40).await.iter().all(|it| it["history"][0]["status"] == 503)
    );
}

#[tokio::test]
async fn what_a_receiver_refuses_holds_up_nothing_else() {
    let receiver = Receiver::start(&[[Status(422); 20], [Status(500); 20]].concat()).await;
    let world = World::sending_to(&receiver, json!({"retry": {"first_delay": "1 hour"}})).await;
    world.fire(21).await;
    world.until(21, "watchword.attempts").await;
    let last = world
        .deliveries("", 21)
        .await
        .into_iter()
        .find(|it| it["history"][0]["status"] == 500)
        .unwrap();
    for attempts in 22..28 {
        let id = last["id"].as_str().unwrap();
        world
            .database
            .execute(&format!("UPDATE watchword.deliveries SET due_at = now() WHERE id = '{id}'"))
            .await;
        world.until(attempts, "watchword.attempts").await;
    }
    assert_eq!(world.server.get("/v1/actions/hook").await.json["held"], Value::Null);
    world.fire(3).await;
    world.until(30, "watchword.attempts").await;
}

#[tokio::test]
async fn an_operator_or_a_410_pauses_an_action() {
    let receiver = Receiver::start(&[Status(410)]).await;
    let world = World::sending_to(&receiver, json!({"concurrency": 1})).await;
    world.fire(3).await;
    world.is_told("paused_action", "410").await;
    world.claim().await;
    assert_eq!(receiver.wait_for(0).await.len(), 1);
    let stored = world.server.get("/v1/actions/hook").await.json;
    assert_eq!(
        world.action("hook", with(stored, json!({"concurrency": 2}))).await["paused"],
        false
    );
    world.until(2, DELIVERED).await;

    let paused = world.post("actions/hook/pause").await;
    assert_eq!(world.action("hook", with(paused, json!({"concurrency": 3}))).await["paused"], true);
    world.post("deliveries/retry").await;
    world.fire(2).await;
    world.claim().await;
    assert_eq!(receiver.wait_for(0).await.len(), 3);
    world.post("actions/hook/resume").await;
    world.until(5, DELIVERED).await;
    world.server.post("/v1/actions/none/pause", json!({})).await.expect(404);
}

#[tokio::test]
async fn a_paused_rule_holds_its_deliveries_and_a_flood_is_called_off() {
    let receiver = Receiver::start(&[]).await;
    let world = World::sending_to(&receiver, json!({})).await;
    world.rule("other", "ON INSERT ON t IF n = 1 DO hook").await;
    world.post("actions/hook/pause").await;
    world.fire(2400).await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    world.fire(100).await;
    world.is_told("delivery_backlog", "2501").await;
    world.post("rules/r/pause").await;
    world.post("actions/hook/resume").await;
    assert_eq!(receiver.wait_for(1).await[0].json["data"]["rule"], "other");
    world.until(2500, "watchword.deliveries WHERE held_by = 'r'").await;

    world
        .database
        .execute("DELETE FROM watchword.deliveries WHERE seq > 3 AND held_by = 'r'")
        .await;
    let held = world.deliveries("rule=r", 3).await;
    assert_eq!(held[0]["error"], "it waits, as its rule is paused");
    world.post(&format!("deliveries/{}/retry", held[0]["id"].as_str().unwrap())).await;
    world.until(2, DELIVERED).await;
    world.post("rules/r/resume").await;
    world.until(4, DELIVERED).await;

    world.post("actions/hook/pause").await;
    world.fire(30).await;
    world.write("INSERT INTO t VALUES (1, 1), (2, 1)").await;
    world.server.post("/v1/deliveries/discard?state=pending", json!({})).await.expect(422);
    assert_eq!(
        world.server.delete("/v1/rules/other").await.expect(200),
        json!({"pending": 2, "discarded": 0})
    );
    let stale = world.server.send(reqwest::Method::DELETE, "/v1/rules/r?discard=true", |it| {
        it.header("if-match", "\"0\"")
    });
    stale.await.expect(412);
    assert_eq!(
        world.server.delete("/v1/rules/r?discard=true").await.expect(200),
        json!({"pending": 0, "discarded": 30})
    );
    assert_eq!(world.post("deliveries/discard?state=pending&action=hook").await["discarded"], 2);
    world.post("actions/hook/resume").await;
    world.claim().await;
    assert_eq!(receiver.wait_for(0).await.len(), 4);
}

#[tokio::test]
async fn a_discarded_flood_is_cleared_from_the_queue_and_its_action_goes_on() {
    let receiver = Receiver::start(&[]).await;
    let world = World::sending_to(&receiver, json!({})).await;
    world.post("actions/hook/pause").await;
    world.action("second", receiver.action()).await;
    world.post("actions/second/pause").await;
    let flood = "INSERT INTO watchword.deliveries (id, of_rule, action, args, due_at)
                 SELECT 'flood' || n, CASE WHEN n > 3 THEN 'r' END, CASE WHEN n <= 3 OR n % 2 = 0 THEN 'second' ELSE 'hook' END, '[]', now()
                 FROM generate_series(1, 20004) n";
    world.database.execute(flood).await;
    let discarded = world.post("deliveries/discard?state=pending&rule=r").await;
    assert_eq!(discarded["discarded"], 20001);
    world.until(3, "watchword.deliveries").await;
    world.until(1, "pg_stat_user_tables WHERE relname = 'deliveries' AND vacuum_count > 0").await;
    world.post("actions/hook/resume").await;
    world.fire(1).await;
    assert_eq!(receiver.wait_for(1).await[0].json["data"]["rule"], "r");
}

#[tokio::test]
async fn a_lane_goes_on_when_its_first_is_discarded() {
    let receiver = Receiver::start(&[Header(409, "retry-after", "3600")]).await;
    let world = World::sending_to(&receiver, json!({"ordered": true})).await;
    world.rule("other", "ON INSERT ON t PER k IF n = 1 DO hook").await;
    world.fire(1).await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    world.until(1, "watchword.deliveries WHERE due_at = 'infinity'").await;
    assert_eq!(world.post("deliveries/discard?state=pending&rule=r").await["discarded"], 1);
    assert_eq!(receiver.wait_for(2).await[1].json["data"]["rule"], "other");
}

#[tokio::test]
async fn a_delivery_that_takes_its_agent_down_three_times_is_dead_and_its_neighbour_is_not() {
    let receiver = Receiver::start(&[Hang; 5]).await;
    let mut world = World::sending_to(&receiver, json!({"timeout": "5 minutes"})).await;
    world.fire(2).await;
    for requests in [2, 4, 5] {
        assert_eq!(receiver.wait_for(requests).await.len(), requests);
        world.server.kill();
        // In place of waiting for the leases to end.
        world
            .database
            .execute("UPDATE watchword.deliveries SET due_at = now() WHERE lease IS NOT NULL")
            .await;
        world.server.restart().await;
    }
    world.until(1, DELIVERED).await;
    assert_dead(&world.deliveries("state=dead", 1).await[0], "went down during each of three");
}
