//! Rules that hold much: their timers' rows are not in memory, and a page costs no restore.

use serde_json::{Value, json};

use super::{PAIR, Place, SEQUENCE, World, in_both_places, values};

in_both_places!(a_timer_fires_with_its_row_though_the_table_has_lost_it_since);

const SHELVED: &str = "SELECT count(*) FROM watchword.timer_rows";
const TRIALS: &str = "CREATE TABLE trials (n int PRIMARY KEY, ends timestamptz, note text);
    INSERT INTO trials SELECT n, now() + n * interval '1 day', repeat('é', 2000) FROM generate_series(1, 200) n";

async fn a_timer_fires_with_its_row_though_the_table_has_lost_it_since(place: Place) {
    let mut world = World::placed(place, TRIALS).await;
    world.rule("r", "ON trials DUE ends IF n < 100").await;
    world.sync().await;
    assert_eq!(world.home().count(SHELVED).await, 200);
    world.write("DELETE FROM trials WHERE n > 150").await;
    assert_eq!(world.home().count(SHELVED).await, 150);
    let page = world.server.get("/v1/rules/r/partial?limit=2").await.expect(200);
    assert_eq!(page["items"][1]["events"][0]["new"]["note"], "é".repeat(2000));

    world.server.kill();
    let client = world.database.connect().await;
    let backlog = [
        "UPDATE trials SET ends = now() + interval '1 second', note = note || n",
        "DELETE FROM trials WHERE n > 2",
        "SELECT pg_sleep_until(max(ends) + interval '0.2 seconds') FROM trials",
        "UPDATE trials SET note = 'too late' WHERE n = 1",
        "TRUNCATE trials",
    ];
    for statement in backlog {
        client.batch_execute(statement).await.unwrap();
    }
    world.server.restart().await;
    world.sync().await;
    let notes = [1, 2].map(|n| [format!("{}{n}", "é".repeat(2000))]);
    assert_eq!(world.fired("r", "note").await, json!(notes));
    assert_eq!(world.home().count(SHELVED).await, 0);
}

#[tokio::test]
async fn the_rows_of_timers_outlive_an_edit_and_go_with_their_rule_or_its_shape() {
    let world = World::new(TRIALS).await;
    for name in ["edited", "reset", "deleted"] {
        world.rule(name, "ON trials DUE ends").await;
    }
    world.sync().await;
    assert_eq!(world.database.count(SHELVED).await, 600);
    world.rule("edited", "ON trials DUE ends IF n > 0").await;
    world
        .server
        .put("/v1/rules/reset?reset=true", world.body("ON INSERT ON trials"))
        .await
        .expect(200);
    world.server.delete("/v1/rules/deleted").await.expect(204);
    world.sync().await;
    assert_eq!(world.database.count(SHELVED).await, 200);
    let timers = world.list("edited", "partial").await;
    assert_eq!(
        Value::from_iter(timers.iter().map(|it| values(it, "n"))),
        json!(Vec::from_iter((1..=200).map(|n| [n])))
    );
}

#[tokio::test]
async fn remembered_keys_are_counted_and_bounded() {
    let world = World::new(PAIR).await;
    world.rule("r", "ON INSERT ON a IF n > PREV(n) PER k USING (max_partial = 10)").await;
    world.write("INSERT INTO a SELECT k, 0 FROM generate_series(1, 12) k").await;
    world.write("INSERT INTO a VALUES (12, 1), (1, 1)").await;
    let stats = &world.get("r").await["stats"];
    assert_eq!((&stats["remembered_keys"], &stats["dropped"]), (&json!(10), &json!(3)));
    assert_eq!(world.fired("r", "k").await, json!([[12]]));
}

#[tokio::test]
async fn a_page_of_a_large_state_comes_from_its_shard_and_an_edit_leaves_the_state_alone() {
    let world =
        World::new(&format!("{PAIR}; ALTER TABLE a ADD note text, ADD password text")).await;
    world.rule("pair", SEQUENCE).await;
    world
        .write("INSERT INTO a SELECT n, n, repeat('x', 2000), 'x' FROM generate_series(1, 300) n")
        .await;
    world.write("INSERT INTO b VALUES (1, 0)").await;
    let oldest = "SELECT min(n) FROM watchword.rule_state WHERE is_checkpoint";
    let before = world.database.count(oldest).await;
    world.rule("pair", &SEQUENCE.replace("1 hour", "2 hours")).await;
    world.sync().await;
    assert_eq!(world.database.count(oldest).await, before);

    // No process could restore it now.
    world.database.execute("UPDATE watchword.rule_state SET blob = blob || '\\x00'::bytea").await;
    let page = world.server.get("/v1/rules/pair/partial?limit=2").await.expect(200);
    assert_eq!(page["items"][0]["events"][0]["new"]["password"], "[hidden]");
    let all = world.list("pair", "partial").await;
    assert_eq!(
        Value::from_iter(all.iter().map(|it| it["key"][0].clone())),
        Value::from_iter(2..=300)
    );
}
