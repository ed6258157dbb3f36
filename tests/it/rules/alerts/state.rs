//! A `WHILE` stays true to its table, and rules start from the rows that exist.

use serde_json::json;

use super::World;

/// As Rails makes them.
const SCHEMA: &str = "
    CREATE TABLE orders (id bigserial PRIMARY KEY, status varchar DEFAULT 'pending',
        created_at timestamp(6) NOT NULL DEFAULT timezone('UTC', now()), updated_at timestamp(6) NOT NULL DEFAULT timezone('UTC', now()));
    CREATE TABLE payments (id bigserial PRIMARY KEY, order_id bigint, created_at timestamp(6) DEFAULT timezone('UTC', now()));
    CREATE TABLE errors (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), service text DEFAULT 'api', at timestamptz DEFAULT now())";

#[tokio::test]
async fn time_alone_fires_and_resolves() {
    let world = World::new(SCHEMA).await;
    world.write("INSERT INTO orders (created_at) VALUES ('2020-01-01'), ('2999-01-01')").await;
    world.rule("stuck", "ALERT orders WHILE status = 'pending' AND created_at < now() - interval '2 seconds' DO hook[id]").await;
    let errors = world
        .rule("errors", "ALERT errors WHILE count(*) OVER 2 seconds > 2 PER service DO hook")
        .await;
    assert_eq!(errors["warnings"][0]["code"], "empty_history");
    world.write("INSERT INTO orders DEFAULT VALUES;\nINSERT INTO errors SELECT FROM generate_series(1, 3)").await;
    world.firing("stuck", json!([1, 3])).await;
    world.wait_for("errors", 2).await;
    assert_eq!(world.events("errors").await, ["fired", "resolved"]);
    world.write("UPDATE orders SET status = 'shipped' WHERE id = 1").await;
    world.firing("stuck", json!([3])).await;
    world.write("TRUNCATE orders").await;
    world.firing("stuck", json!([])).await;

    let hourly = world.body("ALERT orders WHILE extract(hour FROM now()) > id");
    assert_eq!(
        world.server.put("/v1/rules/no", hourly).await.expect(422)["diagnostics"][0]["code"],
        "bad_clock"
    );
}

#[tokio::test]
async fn a_subquery_is_asked_again() {
    let world = World::new(SCHEMA).await;
    let rule = "ALERT orders WHILE NOT EXISTS (SELECT FROM payments WHERE order_id = NEW.id) USING (recheck = '1 second') DO hook";
    let warning = &world.rule("unpaid", rule).await["warnings"][0];
    assert!(warning["hint"].as_str().unwrap().contains("DEFINE QUERY"), "{warning}");
    world.write("INSERT INTO orders SELECT FROM generate_series(1, 2)").await;
    world.firing("unpaid", json!([1, 2])).await;
    world.write("INSERT INTO payments (order_id) VALUES (1)").await;
    world.firing("unpaid", json!([2])).await;

    let of_all = world.body("ALERT orders WHILE (SELECT count(*) FROM orders) > 1");
    let refusal = world.server.put("/v1/rules/many", of_all).await.expect(422);
    world
        .rule(
            "many",
            refusal["diagnostics"][0]["hint"].as_str().unwrap().split_once(": ").unwrap().1,
        )
        .await;
    world.firing("many", json!([null])).await;
}

#[tokio::test]
async fn windows_and_partial_matches_start_from_the_table() {
    let world = World::new(SCHEMA).await;
    let ago = |minutes: i32| format!("timezone('UTC', now()) - interval '{minutes} minutes'");
    world.write(&format!(
        "INSERT INTO errors (at) SELECT now() - n * interval '2 minutes' FROM generate_series(1, 1000) n;
         INSERT INTO orders (created_at) VALUES ({}), ({} + '5 s'), ({} + '5 s');
         INSERT INTO payments (order_id, created_at) VALUES (3, {})",
        ago(90), ago(60), ago(60), ago(30)
    )).await;
    let chase =
        "ON (INSERT ON orders PER id) FOLLOWED-BY NOT (INSERT ON payments PER order_id) FOR 1 hour
                 OCCURS AT created_at USING (start = existing, lateness = '0 s') DO hook";
    world.rule("chase", chase).await;
    world.rule("third", "ON INSERT ON errors IF count(*) OVER 5 minutes = 3 PER service OCCURS AT at USING (lateness = '0 s')").await;
    let busy = "ALERT errors WHILE count(*) OVER 5 minutes >= 2 PER service OCCURS AT at DO hook";
    assert_eq!(world.rule("busy", busy).await["warnings"], json!([]));
    world.firing("busy", json!(["api"])).await;
    world.write("INSERT INTO errors DEFAULT VALUES").await;
    world.wait_for("third", 1).await;
    world.wait_for("chase", 1).await;
    assert_eq!(world.fired("chase", "id").await, json!([[2]]));
    assert_eq!(world.events("busy").await, ["fired"]);
}

#[tokio::test]
async fn what_was_written_in_a_gap_decides_and_raises_no_false_alarm() {
    let world = World::new(SCHEMA).await;
    world.rule("stuck", "ALERT orders WHILE status = 'pending' FOR 4 seconds DO hook[id]").await;
    world
        .write(
            "INSERT INTO orders SELECT FROM generate_series(1, 2);
         SELECT watchword.switch_off();
         UPDATE orders SET status = 'shipped' WHERE id = 1",
        )
        .await;
    world.firing("stuck", json!([1, 2])).await;
    assert_eq!(world.events("stuck").await, ["fired gap"; 2]);
    world.write("SELECT watchword.switch_on()").await;
    world.firing("stuck", json!([2])).await;
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!([2]));
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 1);
    assert_eq!(world.list("stuck", "partial").await.len(), 1);
    let trial = json!({"table": "orders", "row": {"id": 3, "status": "pending"}});
    world.server.post("/v1/rules/stuck/explain", trial).await.expect(200);
}
