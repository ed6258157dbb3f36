//! SQL actions.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{AWKWARD, World, assert_dead, with};
use crate::harness::Launch;

fn sql(text: &str) -> Value {
    json!({"kind": "sql", "sql": text, "retry": {"attempts": 1}})
}

#[tokio::test]
async fn arguments_of_any_type_are_bound_and_arrive_unchanged() {
    let world = World::new().await;
    let schema = r#"CREATE TYPE mood AS ENUM ('up'); CREATE TYPE pair AS (a int, b text);
        CREATE DOMAIN small AS int NOT NULL CHECK (VALUE < 9);
        CREATE TABLE source (a text, b numeric, c timestamptz, d int8[], e jsonb, f bytea, g mood, h pair, i small,
                             j uuid, k char(3), l interval, m int4range, n bool, o date);
        CREATE TABLE "Copy" (LIKE source)"#;
    world.database.execute(schema).await;
    let holes = Vec::from_iter((1..=15).map(|n| format!("${n}"))).join(", ");
    let stored =
        world.action("keep", sql(&format!(r#"INSERT INTO "Copy" VALUES ({holes}); -- all"#))).await;
    assert_eq!(stored["writes"], json!([]), "a null does not fit the domain, so it has no plan");
    assert_eq!(world.action("keep", stored.clone()).await, stored);
    world
        .rule("r", "ON INSERT ON source DO keep[a, b, c, d, e, f, g, h, i, j, k, l, m, n, o]")
        .await;
    let insert = r#"INSERT INTO source VALUES ($1, 12345678901234567890.1234567890, now(), '{9007199254740993,NULL}',
        '{"a": [1.50]}', '\x00ff', 'up', (1, $1), 3, gen_random_uuid(), 'ab', '1 day 2s', '[1,5)', true, NULL)"#;
    world.database.connect().await.execute(insert, &[&AWKWARD]).await.unwrap();
    world.until(1, "watchword.deliveries WHERE state <> 'pending'").await;
    let delivery = &world.deliveries("", 1).await[0];
    assert!(
        delivery["state"] == "delivered" && delivery["history"].as_array().unwrap().len() == 1,
        "{delivery}"
    );
    world.until(1, r#"source s, "Copy" t WHERE s::text = t::text"#).await;
}

#[tokio::test]
async fn a_bad_statement_or_number_of_arguments_is_refused_at_registration() {
    let world = World::new().await;
    for (text, reason) in [
        ("INSERT INTO t VALUS (1)", "syntax error"),
        ("INSERT INTO nowhere VALUES (1)", "nowhere"),
        ("UPDATE t SET colour = $1", "colour"),
        ("DELETE FROM t WHERE k = $2", "$1"),
        ("DELETE FROM t; DELETE FROM t", "multiple commands"),
        ("/* SELECT */ COMMIT", "must be one statement"),
        ("DO $$ BEGIN nonsense here; END $$", "CALL that"),
        ("TRUNCATE nowhere", "CALL that"),
        ("REFRESH MATERIALIZED VIEW nowhere", "CALL that"),
        ("ANALYZE nowhere", "CALL that"),
        ("CALL nowhere($1)", "nowhere"),
        ("", "must be one statement"),
    ] {
        world.refuses(sql(text), reason).await;
    }
    world.refuses(with(sql("SELECT 1"), json!({"source": "far"})), "source").await;

    let stored = world.action("add", sql("INSERT INTO t VALUES ($1, $2)")).await;
    assert_eq!(stored["parameters"], json!(["integer", "integer"]));
    assert_eq!(stored["writes"], json!([{"schema": "public", "table": "t", "op": "insert"}]));
    assert_eq!(world.database.count("SELECT count(*) FROM t").await, 0);
    world.server.post("/v1/actions/add/invoke", json!({"args": [1]})).await.expect(422);
    let problem = world
        .server
        .put("/v1/rules/r", json!({"source": "ON DELETE ON t\nDO add[k]"}))
        .await
        .expect(422);
    assert_eq!(problem["diagnostics"][0]["code"], "argument_count");

    world.rule("r", "ON DELETE ON t DO add[k, n]").await;
    let shorter = sql("INSERT INTO t VALUES ($1)");
    assert!(
        world.server.put("/v1/actions/add", shorter.clone()).await.expect(409)["detail"]
            .to_string()
            .contains("force")
    );
    world.server.put("/v1/actions/add?force=true", shorter).await.expect(200);
    world.write("INSERT INTO t VALUES (1, 1); DELETE FROM t").await;
    assert_dead(&world.deliveries("state=dead", 1).await[0], "the call gave 2");
}

#[tokio::test]
async fn a_failed_statement_leaves_nothing_and_works_once_its_cause_is_mended() {
    let world = World::new().await;
    world.database.execute("ALTER TABLE t ADD UNIQUE (k) DEFERRABLE INITIALLY DEFERRED").await;
    world.action("twice", sql("INSERT INTO t VALUES (1), (1)")).await;
    assert_dead(&world.invoke("twice", json!([])).await, "duplicate key");
    world
        .action(
            "slow",
            with(sql("INSERT INTO t SELECT 1 FROM pg_sleep(600)"), json!({"timeout": "500 ms"})),
        )
        .await;
    assert_dead(&world.invoke("slow", json!([])).await, "statement timeout");
    world.action("add", sql("INSERT INTO t VALUES (1, $1)")).await;
    assert_dead(&world.invoke("add", json!([9_000_000_000_i64])).await, "out of range");
    assert_eq!(world.database.count("SELECT count(*) FROM t").await, 0);

    world.database.execute("ALTER TABLE t ALTER n TYPE int8").await;
    world.server.post("/v1/deliveries/retry?action=add", json!({})).await.expect(200);
    world.until(1, "t WHERE n = 9000000000").await;
}

#[tokio::test]
async fn a_statement_applies_once_though_its_agents_are_killed_and_frozen() {
    const WAITING: &str = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query LIKE 'INSERT INTO t%'";
    let world = World::with(|launch| launch.agents("trigger")).await;
    let agent = || Launch::on(&world.database.url).agents("action").start();
    let gate = world.database.connect().await;
    gate.batch_execute("SELECT pg_advisory_lock(1)").await.unwrap();
    let insert = sql("INSERT INTO t SELECT $1 FROM pg_advisory_xact_lock_shared(1)");
    world.action("add", with(insert, json!({"timeout": "5 minutes"}))).await;
    let mut killed = agent().await;
    world.server.post("/v1/actions/add/invoke", json!({"args": [7]})).await.expect(202);

    world.until(1, WAITING).await;
    killed.kill();
    let mut frozen = agent().await;
    world.until(2, WAITING).await;
    frozen.signal(Signal::SIGSTOP);
    let _last = agent().await;
    world.until(3, WAITING).await;
    // All three statements now succeed, and the thawed agent goes on to commit.
    frozen.signal(Signal::SIGCONT);
    gate.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
    assert_eq!(world.deliveries("state=delivered", 1).await[0]["attempts"], 3);
    frozen.stop().await;
    assert_eq!(world.database.count("SELECT count(*) FROM t").await, 1);
}

#[tokio::test]
async fn actions_that_wait_for_a_lock_leave_connections_for_others() {
    let world = World::new().await;
    let gate = world.database.connect().await;
    gate.batch_execute("CREATE TABLE locked (k int); SELECT pg_advisory_lock(1)").await.unwrap();
    let blocked = sql("INSERT INTO locked SELECT 1 FROM pg_advisory_xact_lock_shared(1)");
    for name in ["a", "b", "c", "d"] {
        world.action(name, with(blocked.clone(), json!({"timeout": "5 minutes"}))).await;
    }
    world.action("free", sql("INSERT INTO t VALUES (0, $1::numeric)")).await;
    world.rule("r", "ON INSERT ON t IF k > 0 DO a, b, c, d").await;
    world.write("INSERT INTO t SELECT generate_series(1, 8)").await;
    world.until(7, "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory' AND query LIKE 'INSERT INTO locked%'").await;
    assert_eq!(world.invoke("free", json!([2.0])).await["state"], "delivered");
    gate.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
    world.until(32, "locked").await;
}
