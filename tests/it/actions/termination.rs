//! Rules that set themselves off.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{World, assert_dead};
use crate::harness::Receiver;

fn codes(reply: &Value) -> Vec<&str> {
    reply["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|warning| warning["code"].as_str().unwrap())
        .collect()
}

/// The rule was stopped by this limit, and says so.
async fn assert_stopped(world: &World, rule: &str, limit: &str) {
    assert_dead(&world.deliveries(&format!("state=dead&rule={rule}"), 1).await[0], limit);
    let shown = world.server.get(&format!("/v1/rules/{rule}")).await.expect(200);
    assert!(codes(&shown).contains(&limit) && shown["stats"]["errors"] != 0, "{shown}");
    assert!(
        world.server.list(&format!("/v1/rules/{rule}/errors")).await[0].to_string().contains(limit)
    );
    world.until(0, "watchword.deliveries WHERE state = 'pending'").await;
}

/// Puts the action `echo`, whose receiver waits some milliseconds and then updates the row that its
/// argument names.
async fn echo(world: &World, wait: fn(u64) -> u64) -> AbortOnDropHandle<std::io::Result<()>> {
    let client = Arc::new(world.database.connect().await);
    let app = axum::Router::new().fallback(move |axum::Json(body): axum::Json<Value>| {
        let (client, key) = (client.clone(), body["data"]["args"][0].as_u64().unwrap());
        async move {
            tokio::time::sleep(Duration::from_millis(wait(key))).await;
            client.batch_execute(&format!("UPDATE t SET n = n + 1 WHERE k = {key}")).await.unwrap()
        }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    world.action("echo", json!({"kind": "webhook", "url": url})).await;
    AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()))
}

#[tokio::test]
async fn a_cycle_is_warned_about_by_whatever_closes_it() {
    let world = World::new().await;
    world.database.execute("CREATE TABLE u (k int PRIMARY KEY)").await;
    let sql = |text: &str| json!({"kind": "sql", "sql": text});
    world.action("to_u", sql("INSERT INTO u VALUES (1) ON CONFLICT (k) DO UPDATE SET k = 2")).await;
    world.action("to_t", sql("WITH gone AS (DELETE FROM t) SELECT 1")).await;
    assert!(codes(&world.rule("first", "ON DELETE ON t DO to_u").await).is_empty());
    assert!(codes(&world.rule("beside", "ON DELETE ON u DO to_t").await).is_empty());
    let closing = world.rule("second", "ON UPDATE ON u DO to_t").await;
    assert_eq!(codes(&closing), ["cycle"]);
    let path = "action to_t, delete on public.t, rule first, action to_u, update on public.u";
    assert!(closing["warnings"][0]["message"].as_str().unwrap().contains(path), "{closing}");

    assert!(codes(&world.action("to_t", sql("INSERT INTO t VALUES (1)")).await).is_empty());
    assert_eq!(codes(&world.action("to_t", sql("DELETE FROM t")).await), ["cycle"]);
}

#[tokio::test]
async fn a_cascade_of_sql_actions_stops_at_its_depth() {
    let world = World::new().await;
    world
        .action("bump", json!({"kind": "sql", "sql": "UPDATE t SET n = n + 1 WHERE k = $1"}))
        .await;
    assert_eq!(codes(&world.rule("deep", "ON UPDATE ON t IF k = 1 DO bump[k]").await), ["cycle"]);
    world.rule("shallow", "ON UPDATE ON t IF k = 2 USING (max_depth = 3) DO bump[k]").await;
    world.write("INSERT INTO t VALUES (1, 0), (2, 0); UPDATE t SET n = 0").await;
    assert_stopped(&world, "deep", "max_depth").await;
    assert_stopped(&world, "shallow", "max_depth").await;
    world.until(2, "t WHERE (k, n) IN ((1, 32), (2, 3))").await;
}

#[tokio::test]
async fn a_loop_through_a_webhook_is_stopped_and_steady_traffic_is_not() {
    let world = World::new().await;
    let _echo = echo(&world, |_| 0).await;
    let receiver = Receiver::start(&[]).await;
    world.action("hook", receiver.action()).await;
    world
        .rule("capped", "ON UPDATE ON t IF k = 1 USING (max_rate = '5 per hour') DO echo[k]")
        .await;
    world.rule("looping", "ON UPDATE ON t IF k = 2 DO echo[k]").await;
    world.rule("busy", "ON UPDATE ON t IF k = 3 DO hook").await;
    world.write("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); UPDATE t SET n = 0").await;
    assert_dead(&world.deliveries("state=dead&rule=capped", 1).await[0], "max_rate");

    // One row is updated as often as the loop's, for as long as that runs.
    let (writer, mut updates) = (world.database.connect().await, 1);
    let stopped =
        "SELECT EXISTS (SELECT FROM watchword.deliveries WHERE state = 'dead' AND args = '[2]')";
    while !writer.query_one(stopped, &[]).await.unwrap().get::<_, bool>(0) {
        writer
            .batch_execute("UPDATE t SET n = n + 1 WHERE k = 3; SELECT pg_sleep(0.04)")
            .await
            .unwrap();
        updates += 1;
        assert!(updates < 4000, "the loop goes on");
    }
    receiver.wait_for(updates).await;
    assert_stopped(&world, "capped", "max_rate").await;
    assert_stopped(&world, "looping", "max_rate").await;
    assert!(codes(&world.server.get("/v1/rules/busy").await.json).is_empty());
    world.until(1, "t WHERE (k, n) = (1, 5)").await;
}

#[tokio::test]
async fn loops_through_a_slow_receiver_are_stopped() {
    let world = World::new().await;
    let _echo = echo(&world, |key| if key <= 10 { 300 + 30 * key } else { 150 }).await;
    world.rule("ten", "ON UPDATE ON t IF k <= 10 DO echo[k]").await;
    world.rule("one", "ON UPDATE ON t IF k = 11 DO echo[k]").await;
    world.write("INSERT INTO t SELECT generate_series(1, 11), 0; UPDATE t SET n = 0").await;
    world.until(11, "watchword.deliveries WHERE state = 'dead'").await;
    assert_stopped(&world, "ten", "max_rate").await;
    assert_stopped(&world, "one", "max_rate").await;
}

#[tokio::test]
async fn a_hold_keeps_back_one_rule_and_not_its_action() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("hook", receiver.action()).await;
    world.rule("held", "ON INSERT ON t DO hook").await;
    world.rule("other", "ON INSERT ON t DO hook").await;
    world
        .write(
            "INSERT INTO watchword.brakes VALUES ('held', '{}');
             INSERT INTO watchword.holds VALUES ('held', now() + interval '1 hour');
             INSERT INTO t VALUES (1)",
        )
        .await;
    world.deliveries("state=delivered&rule=other", 1).await;
    assert_eq!(world.invoke("hook", json!([])).await["state"], "delivered");
    assert_eq!(world.deliveries("rule=held", 1).await[0]["attempts"], 0);
    world.database.execute("UPDATE watchword.holds SET until = now()").await;
    world.deliveries("state=delivered&rule=held", 1).await;
}

#[tokio::test]
async fn a_branching_cascade_is_stopped_by_its_size() {
    let world = World::new().await;
    let all = json!({"kind": "sql", "sql": "UPDATE t SET n = n + 1", "concurrency": 1});
    world.action("fan", all).await;
    world.rule("fan", "ON UPDATE ON t USING (max_depth = 12) DO fan").await;
    world.write("INSERT INTO t VALUES (1, 0), (2, 0); UPDATE t SET n = 0").await;
    assert_dead(&world.deliveries("state=dead", 1).await[0], "grew too large");
    assert_stopped(&world, "fan", "max_depth").await;
    // All 510 firings of depths 0 to 7 ran, then the budget of 1,200 and what it earned back.
    world.until(2, "t WHERE n BETWEEN 1710 AND 2300").await;
}

#[tokio::test]
async fn a_bad_limit_is_refused() {
    let world = World::new().await;
    world.rule("r", "ON INSERT ON t USING (max_rate = none, max_depth = 10000)").await;
    for option in [
        "max_depth = 0",
        "max_depth = 10001",
        "max_rate = 5",
        "max_rate = '0 per hour'",
        "max_rate = '1 per moon'",
    ] {
        let source = format!("ON INSERT ON t USING ({option})");
        let problem = world.server.put("/v1/rules/r", json!({"source": source})).await.expect(422);
        assert_eq!(problem["diagnostics"][0]["code"], "bad_option");
    }
}
