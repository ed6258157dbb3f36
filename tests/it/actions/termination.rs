//! Rules that set themselves off.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{World, assert_dead, with};
use crate::harness::{Database, Launch, Receiver};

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

/// Puts the action `echo`, whose receiver updates the row that its arguments name by table and `k`,
/// until the row's `n` is 104.
async fn echo(world: &World) -> AbortOnDropHandle<std::io::Result<()>> {
    let client = Arc::new(world.database.connect().await);
    let app = axum::Router::new().fallback(move |axum::Json(body): axum::Json<Value>| {
        let (client, args) = (client.clone(), &body["data"]["args"]);
        let (table, key) = (args[0].as_str().unwrap(), &args[1]);
        let sql = format!("UPDATE {table} SET n = n + 1 WHERE k = {key} AND n < 104");
        async move { client.batch_execute(&sql).await.unwrap() }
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

async fn warnings(world: &World, rule: &str) -> Vec<String> {
    let shown = world.server.get(&format!("/v1/rules/{rule}")).await.expect(200);
    codes(&shown).into_iter().map(Into::into).collect()
}

#[tokio::test]
async fn a_loop_through_a_webhook_crawls_and_loses_nothing() {
    let world = World::new().await;
    world.database.execute("CREATE TABLE keyed (k int PRIMARY KEY, n int)").await;
    let _echo = echo(&world).await;
    world.rule("keyed", "ON UPDATE ON keyed DO echo['keyed', k]").await;
    world.rule("keyless", "ON UPDATE ON t DO echo['t', k]").await;
    // The first 96 laps are written ahead, as a busy machine may not make 100 in a minute.
    for table in ["keyed", "t"] {
        world.database.execute(&format!("INSERT INTO {table} VALUES (1, 0)")).await;
        world
            .database
            .execute(&format!("BEGIN; UPDATE {table} SET n = 104; COMMIT; ").repeat(96))
            .await;
    }
    world.until(192, "watchword.deliveries WHERE state = 'delivered'").await;
    world.write("UPDATE keyed SET n = 97; UPDATE t SET n = 97").await;
    world.until(208, "watchword.deliveries WHERE state = 'delivered'").await;
    let waited = "watchword.deliveries d JOIN watchword.attempts a ON a.delivery = d.seq
                  WHERE d.seq > 192 AND a.started_at >= d.created_at + '1 s' AND d.firing IN (
                      SELECT seq FROM watchword.firings WHERE (body::json #>> '{events,0,new,n}')::int > 100)";
    world.until(8, waited).await;
    for rule in ["keyed", "keyless"] {
        assert_eq!(warnings(&world, rule).await, ["possible_loop"]);
        assert!(world.server.list(&format!("/v1/rules/{rule}/errors")).await.is_empty());
    }
}

#[tokio::test]
async fn a_loop_is_stopped_by_a_fixed_rate() {
    let world = World::new().await;
    let _echo = echo(&world).await;
    world.rule("capped", "ON UPDATE ON t USING (max_rate = '5 per hour') DO echo['t', k]").await;
    world.write("INSERT INTO t VALUES (1, 0); UPDATE t SET n = 0").await;
    assert_stopped(&world, "capped", "max_rate").await;
    world.until(1, "t WHERE n = 5").await;
}

#[tokio::test]
async fn a_bursty_writer_loses_nothing_and_builds_no_backlog() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.database.execute("ALTER TABLE t ADD PRIMARY KEY (k); INSERT INTO t VALUES (0, 0)").await;
    world.action("hook", receiver.action()).await;
    world.action("in_order", with(receiver.action(), json!({"ordered": true}))).await;
    world.rule("one_row", "ON UPDATE ON t PER k DO in_order[n]").await;
    world.rule("many_rows", "ON INSERT ON t DO hook").await;
    for _ in 0..5 {
        let step = "BEGIN; UPDATE t SET n = n + 1 WHERE k = 0;
                    INSERT INTO t SELECT max(k) + 1 FROM t; COMMIT; ";
        world.write(&step.repeat(40)).await;
    }
    // Waits that added up would take 100 seconds, which is longer than this waits.
    let received = receiver.wait_for(400).await;
    let in_order = received.iter().filter_map(|hook| hook.json["data"]["args"][0].as_i64());
    assert_eq!(Vec::from_iter(in_order), Vec::from_iter(1..=200));
    world.until(400, "watchword.deliveries WHERE state = 'delivered'").await;
    assert_eq!(warnings(&world, "one_row").await, ["possible_loop"]);
    assert!(warnings(&world, "many_rows").await.is_empty());
}

#[tokio::test]
async fn a_fixed_rate_is_measured_on_the_times_of_the_events() {
    let (mut world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("hook", receiver.action()).await;
    world.rule("r", "ON INSERT ON t USING (max_rate = '5 per second') DO hook").await;
    world.server.stop().await;
    for k in 0..15 {
        world.database.execute(&format!("INSERT INTO t VALUES ({k}); SELECT pg_sleep(0.2)")).await;
    }
    world.database.execute("SELECT pg_sleep(1); INSERT INTO t SELECT generate_series(1, 7)").await;
    world.server.restart().await;
    world.until(20, "watchword.deliveries WHERE state = 'delivered'").await;
    world.until(2, "watchword.deliveries WHERE state = 'dead' AND seq > 20").await;
}

#[tokio::test]
async fn what_an_earlier_version_held_is_released() {
    let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
    database.execute(include_str!("../../fixtures/0.1.0.sql")).await;
    database
        .execute("INSERT INTO watchword.holds VALUES ('pair', now() + interval '1 hour')")
        .await;
    let mut launch = Launch::on(&database.url).agents("action");
    launch.command.arg("--confirm-restore");
    let server = launch.env("WATCHWORD_SECRET_URL", &receiver.url).start().await;
    let world = World { database, server };
    world.deliveries("state=delivered&rule=pair", 2).await;
    world.until(0, "watchword.deliveries WHERE state <> 'delivered'").await;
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
