//! Query actions.

use serde_json::{Value, json};

use super::{AWKWARD, World, with};
use crate::harness::Receiver;

const DEPOTS: &str = "CREATE TABLE depots (id int PRIMARY KEY, units int, item text)";

fn query(more: Value) -> Value {
    let condition = "item = $item$ AND units APPROXIMATELY $units$";
    with(json!({"kind": "query", "table": "depots", "where": condition, "then": "hook"}), more)
}

#[tokio::test]
async fn a_query_is_relaxed_and_its_rows_go_to_the_next_action() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.database.execute(DEPOTS).await;
    let fill = "INSERT INTO depots SELECT n, n * 10, CASE WHEN n % 2 = 0 THEN $1 ELSE 'other' END FROM generate_series(1, 100) n";
    world.database.connect().await.execute(fill, &[&AWKWARD]).await.unwrap();
    world.action("hook", receiver.action()).await;
    let stored =
        world.action("find", query(json!({"at_least": 30, "not_relaxable": ["item"]}))).await;
    assert_eq!(world.action("find", stored.clone()).await, stored);
    world.rule("short", "ON INSERT ON t DO find[note, n * 501]").await;
    world.insert_awkward().await;

    let data = &receiver.wait_for(1).await[0].json["data"];
    let rows = data["args"][0].as_array().unwrap();
    assert!(rows.len() >= 30 && rows.iter().all(|row| row["item"] == AWKWARD), "{data}");
    assert_eq!((&rows[0]["units"], &data["rule"]), (&json!(500), &json!("short")));
    let deliveries = world.deliveries("state=delivered&rule=short", 2).await;
    assert_eq!(
        Vec::from_iter(deliveries.iter().map(|delivery| &delivery["action"])),
        ["find", "hook"]
    );

    world
        .action(
            "hook",
            json!({"kind": "sql", "sql": "INSERT INTO t SELECT jsonb_array_length($1)"}),
        )
        .await;
    let exact = query(json!({"where": "units < $most$ AND item = $item$", "args": {"most": 60}}));
    let reply = world.put("/v1/actions/find?force=true", exact).await;
    assert_eq!(reply["warnings"][0]["code"], "cycle");
    world.server.delete("/v1/rules/short").await.expect(204);
    world.invoke("find", json!(["other"])).await;
    world.until(1, "t WHERE k = 3").await;
}

#[tokio::test]
async fn a_query_and_its_next_action_are_checked_from_either_end() {
    let world = World::new().await;
    world.database.execute(DEPOTS).await;
    let two = json!({"kind": "sql", "sql": "INSERT INTO t VALUES ($1, $2)"});
    world.action("two", two.clone()).await;
    world.action("hook", json!({"kind": "sql", "sql": "SELECT $1::jsonb"})).await;
    world.action("find", query(json!({}))).await;
    for (more, reason) in [
        (json!({"then": null}), "then: must name"),
        (json!({"then": "nothing"}), "no action"),
        (json!({"then": "two"}), "one argument"),
        (json!({"then": "find"}), "no query"),
        (json!({"table": "nowhere"}), "nowhere"),
        (json!({"where": "units >"}), "where: "),
        (json!({"where": "colour = 1"}), "colour"),
        (json!({"at_most": 1}), "at_most"),
    ] {
        world.refuses(query(more), reason).await;
    }
    world
        .server
        .put("/v1/rules/r", json!({"source": "ON INSERT ON t DO find[note]"}))
        .await
        .expect(422);
    world.server.put("/v1/actions/hook", two).await.expect(409);
    world.server.delete("/v1/actions/hook").await.expect(409);
    world.server.delete("/v1/actions/find").await.expect(204);
    world.server.delete("/v1/actions/hook").await.expect(204);
}
