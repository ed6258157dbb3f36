//! Only an error that a row causes counts against it.

use serde_json::{Value, json};

use super::World;
use crate::harness::eventually;

impl World {
    async fn comes_to_wait(&self, rule: &str) {
        let waits = |rule: &Value| {
            rule["warnings"].as_array().unwrap().iter().any(|it| it["code"] == "waiting")
        };
        let path = format!("/v1/rules/{rule}");
        eventually("a wait", async || Some(self.server.get(&path).await.json).filter(waits)).await;
    }
}

#[tokio::test]
async fn rules_actions_and_backtests_outwait_a_migration_s_lock() {
    let world = World::new(
        "CREATE TABLE orders (id int PRIMARY KEY, total int); INSERT INTO orders VALUES (1, 10);
         CREATE TABLE payments (id int); INSERT INTO payments VALUES (11)",
    )
    .await;
    let server = &world.server;
    let once = json!({"attempts": 1});
    let actions = [
        ("mark", json!({"kind": "sql", "sql": "UPDATE orders SET total = total", "retry": once})),
        ("value", json!({"kind": "sql", "sql": "SELECT $1::jsonb", "retry": once})),
        (
            "query",
            json!({"kind": "query", "table": "orders", "where": "id = 1", "then": "value", "retry": once}),
        ),
    ];
    for (name, action) in &actions {
        server.put(&format!("/v1/actions/{name}"), action.clone()).await.expect(201);
    }
    let over = "ON INSERT ON payments IF id > (SELECT total FROM orders)";
    world.rule("over", over).await;
    world
        .rule(
            "acts",
            "ON INSERT ON payments IF id = 9 DO mark, value[(SELECT total FROM orders)], query",
        )
        .await;

    let migration = world.database.connect().await;
    migration.batch_execute("BEGIN; LOCK orders").await.unwrap();
    world.database.execute("INSERT INTO payments SELECT generate_series(9, 13)").await;
    world.comes_to_wait("over").await;
    for (name, _) in &actions {
        let delivery = world.delivery(name, |it| it.to_string().contains("lock")).await;
        assert_eq!(delivery["state"], "pending");
    }
    let synced = server.post("/v1/sync", json!({})).await.expect(200);
    assert!(synced["unreachable"]["rule:over"].as_str().unwrap().contains("lock"), "{synced}");
    assert_eq!(server.get("/v1/rules/over").await.json["state"], "active");
    server.get("/readyz").await.expect(200);

    migration.batch_execute("COMMIT").await.unwrap();
    world.sync().await;
    assert_eq!((world.fired("over").await, world.errors("over").await), (vec![11, 12, 13], vec![]));
    for (name, _) in &actions {
        world.delivery(name, |it| it["state"] == "delivered").await;
    }

    migration.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    let source =
        "ON INSERT ON payments IF (SELECT NEW.id > 10 FROM pg_advisory_xact_lock_shared(7))";
    let backtest = server.post("/v1/backtests", json!({"source": source})).await.json;
    let waiting =
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted
        AND waitstart < now() - interval '2 seconds'";
    for count in [1, 0] {
        eventually("a wait to run out", async || {
            (world.database.count(waiting).await == count).then_some(())
        })
        .await;
    }
    drop(migration);
    let path = format!("/v1/backtests/{}", backtest["id"].as_str().unwrap());
    let ended = async || Some(server.get(&path).await.json).filter(|it| it["state"] != "running");
    assert_eq!(eventually("the backtest", ended).await["count"], 4);
}

#[tokio::test]
async fn a_cancelled_query_a_full_server_and_a_missing_table_say_nothing_about_a_row() {
    let world = World::new(
        "CREATE TABLE a (id int); CREATE TABLE limits (most int); INSERT INTO limits VALUES (0);
         CREATE TABLE fault (code text);
         CREATE FUNCTION fails() RETURNS bool LANGUAGE plpgsql AS $$
         DECLARE code text := (SELECT min(code) FROM fault);
         BEGIN
             IF code = 'cancel' THEN PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(9); END IF;
             IF code IS NOT NULL THEN RAISE 'it is %', code USING ERRCODE = code; END IF;
             RETURN false;
         END $$",
    )
    .await;
    world
        .rule("r", "ON INSERT ON a IF (SELECT 10 / NEW.id > most AND NOT fails() FROM limits)")
        .await;
    for (id, code) in (1..).zip(["cancel", "40P01", "53200", "40001"]) {
        world
            .database
            .execute(&format!("INSERT INTO fault VALUES ('{code}'); INSERT INTO a VALUES ({id})"))
            .await;
        world.comes_to_wait("r").await;
        let checks = world.doctor("default", "waiting").await;
        assert!(checks[0].starts_with("on public.a, the rule \"r\" keeps its rows"), "{checks:?}");
        world.write("DELETE FROM fault").await;
    }
    world
        .database
        .execute("ALTER TABLE limits RENAME TO away; INSERT INTO a VALUES (5), (0)")
        .await;
    world.comes_to_wait("r").await;
    world.becomes("r", "broken").await;
    world.write("ALTER TABLE away RENAME TO limits").await;
    assert_eq!(world.fired("r").await, [1, 2, 3, 4, 5]);
    assert!(matches!(&world.errors("r").await[..], [only] if only.ends_with("division by zero")));

    // An edit does not wait behind rows that the old text will never judge.
    world.database.execute("DROP TABLE limits; INSERT INTO a VALUES (6)").await;
    world.comes_to_wait("r").await;
    world.rule("r", "ON INSERT ON a IF NOT fails()").await;
    world.write("INSERT INTO a VALUES (7)").await;
    assert_eq!(
        (world.fired("r").await, world.errors("r").await.len()),
        (vec![1, 2, 3, 4, 5, 7], 2)
    );
}

#[tokio::test]
async fn the_rows_at_a_rule_s_start_are_read_once_their_lock_is_gone() {
    let schema = "CREATE TABLE trials (id int PRIMARY KEY, ends timestamptz)";
    let mut world = World::new(schema).await;
    world.server.stop().await;
    let editor = crate::harness::Launch::on(&world.database.url).agents("action").start().await;
    world.database.execute("INSERT INTO trials VALUES (1, now() + '1 day')").await;
    editor.put("/v1/rules/r", json!({"source": "ON trials DUE ends"})).await.expect(201);
    let migration = world.database.connect().await;
    migration.batch_execute("BEGIN; LOCK trials").await.unwrap();
    world.server.restart().await;
    world.comes_to_wait("r").await;
    world.server.get("/readyz").await.expect(200);
    drop(migration);
    world.sync().await;
    assert_eq!(
        (world.ids("/v1/rules/r/partial").await, world.errors("r").await),
        (vec![1], vec![])
    );
}
