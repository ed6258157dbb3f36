//! Many firings in one delivery.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{World, assert_dead, with};
use crate::harness::{Answer, Launch, Receiver};

/// A window that only a retry by hand ends.
fn digest(receiver: &Receiver, more: Value) -> Value {
    with(receiver.action(), json!({"digest": with(json!({"window": "1 hour"}), more)}))
}

/// Each digest's count and the first argument of its firings, once there are so many.
async fn sent(world: &World, receiver: &Receiver, count: usize) -> Vec<String> {
    world.post("deliveries/retry?state=pending").await;
    let show = |data: &Value| {
        let firings = data["firings"].as_array().unwrap().iter();
        format!("{} {}", data["count"], Value::from_iter(firings.map(|it| it["args"][0].clone())))
    };
    let mut all =
        Vec::from_iter(receiver.wait_for(count).await.iter().map(|it| show(&it.json["data"])));
    all.sort();
    all
}

#[tokio::test]
async fn firings_are_grouped_by_rule_by_key_or_all_together() {
    let world = World::new().await;
    let mut receivers = Vec::new();
    for (name, more) in [
        ("rule", json!({})),
        ("key", json!({"by": "key"})),
        ("all", json!({"by": "all", "max": 2})),
    ] {
        let receiver = Receiver::start(&[]).await;
        world.action(&format!("by_{name}"), digest(&receiver, more)).await;
        receivers.push(receiver);
    }
    for (name, test) in [("even", "= 0"), ("odd", "= 1")] {
        world
            .rule(
                name,
                &format!(
                    "ON INSERT ON t PER k IF n % 2 {test} DO by_rule[n], by_key[n], by_all[n]"
                ),
            )
            .await;
    }
    world.write("INSERT INTO t VALUES (1, 1), (2, 3)").await;
    world.write("INSERT INTO t VALUES (1, 2); INSERT INTO t VALUES (1, 5)").await;
    assert_eq!(world.deliveries("state=pending", 0).await.len(), 5);
    assert_eq!(sent(&world, &receivers[0], 2).await, ["1 [2]", "3 [1,3,5]"]);
    assert_eq!(sent(&world, &receivers[1], 2).await, ["1 [3]", "3 [1,2,5]"]);
    assert_eq!(sent(&world, &receivers[2], 1).await, ["4 [1,3]"]);

    let last = world.server.list("/v1/firings").await.pop().unwrap();
    let of_last = world.deliveries(&format!("firing={}", last["id"].as_str().unwrap()), 0).await;
    let shown = Value::from_iter(of_last.iter().map(|it| json!([it["digest_count"], it["rule"]])));
    assert_eq!(shown, json!([[3, "odd"], [3, null], [4, null]]));
}

#[tokio::test]
async fn a_window_ends_by_itself_and_a_retry_sends_the_same_though_more_has_fired() {
    let world = World::new().await;
    let receiver = Receiver::start(&[Answer::Header(409, "retry-after", "3600")]).await;
    world.action("hook", digest(&receiver, json!({"window": "300 ms"}))).await;
    world.rule("r", "ON INSERT ON t DO hook[n, (SELECT random())]").await;
    world.write("INSERT INTO t VALUES (1, 1), (1, 2)").await;
    world.until(1, "watchword.attempts WHERE started_at >= (SELECT created_at + '300 ms' FROM watchword.deliveries)").await;
    world.write("INSERT INTO t VALUES (1, 3)").await;
    world.deliveries("state=delivered", 1).await;
    assert_eq!(sent(&world, &receiver, 3).await, ["1 [3]", "2 [1,2]", "2 [1,2]"]);
    let got = receiver.wait_for(3).await;
    assert!(got[0].verified && (&got[0].id, &got[0].text) == (&got[2].id, &got[2].text));
    assert_eq!(
        (&got[0].json["type"], got[0].json["data"]["firings"][1]["args"][1].is_number()),
        (&json!("watchword.digest"), true)
    );
    assert_eq!(world.deliveries("state=delivered", 2).await[0]["body"], got[0].text);
}

#[tokio::test]
async fn an_attempt_that_outlives_its_lease_sends_no_emptied_digest() {
    let (world, receiver) =
        (World::with(|launch| launch.agents("trigger")).await, Receiver::start(&[]).await);
    world.action("hook", digest(&receiver, json!({}))).await;
    world.rule("r", "ON INSERT ON t DO hook[n]").await;
    world.write("INSERT INTO t VALUES (1, 1), (1, 2)").await;
    let agent = || Launch::on(&world.database.url).agents("action");
    let mut stale = agent().env("WATCHWORD_FAILPOINT", "claim.after_commit:freeze").start().await;
    world.post("deliveries/retry?state=pending").await;
    stale.logs("reached the failpoint").await;

    world.database.execute("UPDATE watchword.deliveries SET due_at = now()").await;
    let _successor = agent().start().await;
    world.deliveries("state=delivered", 1).await;
    stale.signal(Signal::SIGCONT);
    stale.stop().await;
    assert_eq!(sent(&world, &receiver, 1).await, ["2 [1,2]"]);
    assert_eq!(world.deliveries("", 1).await[0]["state"], "delivered");
}

#[tokio::test]
async fn an_open_digest_heeds_what_becomes_of_its_rules_and_its_action() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("all", digest(&receiver, json!({"by": "all"}))).await;
    for n in 1..=3 {
        world.rule(&format!("r{n}"), &format!("ON INSERT ON t IF k = {n} DO all[k]")).await;
    }
    world.write("INSERT INTO t VALUES (1)").await;
    world.post("rules/r1/pause").await;
    world.write("INSERT INTO t VALUES (2), (3)").await;
    let open = world.deliveries("state=pending", 2).await;
    assert_eq!(Value::from_iter(open.iter().map(|it| it["digest_count"].clone())), json!([1, 2]));
    assert_eq!(world.server.delete("/v1/rules/r3").await.expect(200)["pending"], 1);

    world.action("all", with(receiver.action(), json!({"body": "{{ args }}"}))).await;
    world.post("deliveries/retry?state=pending").await;
    assert_dead(&world.deliveries("state=dead", 2).await[1], "it is a digest");
}

#[tokio::test]
async fn a_digest_is_exported_and_what_cannot_work_is_refused() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    let action =
        with(digest(&receiver, json!({})), json!({"body": "[{{ count }}, {{ firings[0].args }}]"}));
    let stored = world.action("a", action.clone()).await;
    assert_eq!(stored["digest"], json!({"window": "1 hour", "by": "rule", "max": 100}));
    assert_eq!(world.action("a", stored.clone()).await, stored);
    assert_eq!(
        world.server.get("/v1/export").await.json["actions"]["a"]["digest"],
        stored["digest"]
    );
    assert_eq!(world.invoke("a", json!([7])).await["body"], "[1, [7]]");
    for (more, reason) in [
        (json!({"body": "{{ args }}"}), "write firings[0].args"),
        (json!({"digest": null}), "only a digest has count"),
        (json!({"digest": "5 minutes"}), "an object such as"),
        (json!({"digest": {"window": 300}}), "must be a duration in a string"),
        (json!({"digest": {"window": "0 s"}}), "digest.window"),
        (json!({"digest": {"window": "1 s", "by": "k"}}), "`rule`, `key`, `all`"),
        (json!({"digest": {"window": "1 s", "max": 0}}), "digest.max"),
    ] {
        world.refuses(with(action.clone(), more), reason).await;
    }
    world
        .refuses(json!({"kind": "sql", "sql": "SELECT 1", "digest": {"window": "1 s"}}), "digest: ")
        .await;
}
