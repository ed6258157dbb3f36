//! A rule's life: edits, pausing, breaking and mending, and looking inside.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{PAIR, Place, SEQUENCE, World, in_both_places};
use crate::harness::Launch;

in_both_places! {
    a_backlog_is_judged_by_the_rule_as_it_was_when_each_row_was_written,
    a_rule_follows_its_table_breaks_with_it_and_recovers,
    rows_from_before_a_change_of_type_are_kept,
    a_backlog_is_read_with_the_types_that_each_row_was_written_under,
    a_broken_rule_judges_what_it_can_and_lists_the_rest,
    a_rule_is_broken_while_a_function_that_it_calls_is_gone,
    a_disabled_trigger_is_repaired_and_the_gap_listed,
}

#[tokio::test]
async fn edits_keep_partial_matches_or_ask_first() {
    let world =
        World::new(&format!("{PAIR}; INSERT INTO b SELECT 0, generate_series(1, 100)")).await;
    let rule = |window, action| {
        format!(
            r#"ON INSERT ON a FOLLOWED-BY (INSERT ON b IF n IS "very high") WITHIN {window} PER k DO {action}"#
        )
    };
    world.rule("pair", &rule("1 hour", "hook")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    world.rule("pair", &rule("1 hour", "hook")).await;
    world.rule("pair", &rule("2 hours", "hook[a.n]")).await;
    let tree = json!({"children": [{"term": "low", "max": 50}, {"term": "very high", "min": 50}]});
    world
        .server
        .put("/v1/tahs/b.n", json!({"table": "b", "column": "n", "root": tree}))
        .await
        .expect(200);
    world.write("INSERT INTO b VALUES (1, 50)").await;
    let firing = world.firings("pair").await.remove(0);
    assert_eq!(
        (&firing["rule_version"], &firing["terms"][0]["tah_version"]),
        (&json!(3), &json!(2))
    );
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!([1]));

    let other = json!({"source": "ON INSERT ON a AND INSERT ON b WITHIN 1 hour PER k"});
    assert_eq!(
        world.server.put("/v1/rules/pair", other.clone()).await.expect(409)["partial_matches"],
        1
    );
    assert_eq!(world.get("pair").await["version"], 3);
    world.server.put("/v1/rules/pair?reset=true", other).await.expect(200);
    world.write("INSERT INTO b VALUES (2, 60);\nINSERT INTO a VALUES (2, 3)").await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 50], [60, 3]]));
}

async fn a_backlog_is_judged_by_the_rule_as_it_was_when_each_row_was_written(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.server.stop().await;
    world.server = world.launch().agents("action").start().await;
    let insert = async |k: i32| {
        world.database.execute(&format!("INSERT INTO a VALUES ({k}, 1), ({k}, 2)")).await
    };
    world.rule("r", "ON INSERT ON a IF n = 1").await;
    insert(1).await;
    world.rule("r", "ON INSERT ON a IF n = 2").await;
    insert(2).await;
    world.server.post("/v1/rules/r/pause", json!({})).await.expect(200);
    insert(3).await;
    let _trigger = world.launch().agents("trigger").start().await;
    world.sync().await;
    let brief = |firing: &Value| {
        json!([firing["events"][0]["new"], firing["rule_version"], firing["paused"]])
    };
    assert_eq!(
        world.firings("r").await.iter().map(brief).collect::<Value>(),
        json!([[{"k": 1, "n": 1}, 1, false], [{"k": 2, "n": 2}, 2, false], [{"k": 3, "n": 2}, 2, true]])
    );
}

#[tokio::test]
async fn paused_and_throttled_firings_are_recorded_and_run_no_action() {
    let world = World::new(PAIR).await;
    world.rule("paused", "ON INSERT ON a USING (throttle = '1 hour') DO hook[n]").await;
    world.rule("throttled", "ON INSERT ON b PER k USING (throttle = '1 hour') DO hook[n]").await;
    assert_eq!(
        world.server.post("/v1/rules/paused/pause", json!({})).await.expect(200)["state"],
        "paused"
    );
    world.write("INSERT INTO a VALUES (0, 1)").await;
    assert_eq!(
        world.server.post("/v1/rules/paused/resume", json!({})).await.expect(200)["state"],
        "active"
    );
    world.write("INSERT INTO a VALUES (0, 2);\nINSERT INTO b VALUES (1, 3), (1, 4), (2, 5)").await;

    let flags = async |rule| {
        world.firings(rule).await.iter().map(|firing| firing[rule].clone()).collect::<Value>()
    };
    assert_eq!(
        (flags("paused").await, flags("throttled").await),
        (json!([true, false]), json!([false, true, false]))
    );
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 3);
    let mut sent: Vec<_> = world
        .receiver
        .wait_for(3)
        .await
        .iter()
        .map(|w| w.json["data"]["args"][0].as_i64())
        .collect();
    sent.sort();
    assert_eq!(sent, [Some(2), Some(3), Some(5)]);
}

async fn a_rule_follows_its_table_breaks_with_it_and_recovers(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("pair", &format!("{SEQUENCE} IF b.n > 1")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2), (3, 3)").await;
    world.write("ALTER TABLE b ALTER n TYPE numeric;\nINSERT INTO b VALUES (1, 1.5)").await;

    world.write("ALTER TABLE b RENAME n TO m;\nINSERT INTO b VALUES (9, 9)").await;
    let broken = world.wait_until("pair", |rule| rule["state"] == "broken").await;
    assert_eq!(broken["problem"], "b has no column n");
    world.write("ALTER TABLE b RENAME m TO n;\nINSERT INTO b VALUES (2, 4)").await;
    assert_eq!(world.get("pair").await["state"], "active");

    world.write("ALTER TABLE b RENAME TO c").await;
    let name = if place == Place::Home { "b" } else { "east:b" };
    world.wait_until("pair", |rule| rule["problem"] == format!("no table is called {name}")).await;
    world.write("ALTER TABLE c RENAME TO b;\nINSERT INTO b VALUES (3, 5)").await;
    world.wait_until("pair", |rule| rule["state"] == "active").await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 1.5], [2, 4], [3, 5]]));
}

async fn rows_from_before_a_change_of_type_are_kept(place: Place) {
    let world = World::placed(place, "CREATE TABLE a (k int, n numeric)").await;
    world.rule("positive", "ON INSERT ON a IF n > 0").await;
    world.write("INSERT INTO a VALUES (1, 1.5)").await;
    // The agent falls so far behind that it is due to look at the table before it reads the row.
    world.server.signal(Signal::SIGSTOP);
    world.database.execute("INSERT INTO a VALUES (2, 2.5)").await;
    world.database.execute("ALTER TABLE a ALTER n TYPE int; SELECT pg_sleep(3.1)").await;
    world.server.signal(Signal::SIGCONT);
    world.sync().await;
    world.write("INSERT INTO a VALUES (3, 3)").await;
    assert_eq!(world.fired("positive", "n").await, json!([[1.5], [2.5], [3]]));
    assert_eq!(world.get("positive").await["stats"]["errors"], 0);
}

async fn a_backlog_is_read_with_the_types_that_each_row_was_written_under(place: Place) {
    let mut world = World::placed(place, "CREATE TABLE a (k int, n numeric)").await;
    world.rule("positive", "ON INSERT ON a IF n > 0").await;
    world.server.stop().await;
    for sql in [
        "INSERT INTO a VALUES (1, 1.5)",
        "ALTER TABLE a ALTER n TYPE int; INSERT INTO a VALUES (2, 2)",
        "ALTER TABLE a ALTER n TYPE float8; INSERT INTO a VALUES (3, 3.5), (4, -4.5)",
        "ALTER TABLE a ALTER n TYPE bigint",
    ] {
        world.database.execute(sql).await;
    }
    world.server.restart().await;
    world.write("INSERT INTO a VALUES (5, 5)").await;
    assert_eq!(world.fired("positive", "n").await, json!([[1.5], [2], [3.5], [5]]));
    assert_eq!(world.get("positive").await["stats"]["errors"], 0);
}

async fn a_broken_rule_judges_what_it_can_and_lists_the_rest(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.rule("positive", "ON INSERT ON a IF n > 0").await;
    world.server.stop().await;
    for sql in [
        "INSERT INTO a VALUES (1, 1)",
        "ALTER TABLE a RENAME n TO m",
        "INSERT INTO a VALUES (2, 2)",
    ] {
        world.database.execute(sql).await;
    }
    world.server.restart().await;
    world.sync().await;
    assert_eq!(world.get("positive").await["state"], "broken");
    assert_eq!(world.list("positive", "errors").await[0]["event"]["new"], json!({"k": 2, "m": 2}));
    assert_eq!(world.rule("positive", "ON INSERT ON a IF m > 0").await["version"], 2);
    world.write("INSERT INTO a VALUES (3, 3)").await;
    assert_eq!(world.fired("positive", "k").await, json!([[1], [3]]));
    assert_eq!(world.get("positive").await["state"], "active");
}

async fn a_rule_is_broken_while_a_function_that_it_calls_is_gone(place: Place) {
    let function = "CREATE FUNCTION big(int) RETURNS bool LANGUAGE sql AS 'SELECT $1 > 9'";
    let world = World::placed(place, &format!("{PAIR}; {function}")).await;
    world.rule("big", "ON INSERT ON a IF big(n)").await;
    world.write("DROP FUNCTION big").await;
    world.wait_until("big", |rule| rule["problem"] == "function big(integer) does not exist").await;
    world.write(function).await;
    world.wait_until("big", |rule| rule["state"] == "active").await;
}

#[tokio::test]
async fn a_pattern_is_not_replaced_blindly_and_counts_outlive_new_numbers() {
    let mut world = World::new(PAIR).await;
    world.rule("nth", "ON (INSERT ON a){1} PER k").await;
    world.write("INSERT INTO a VALUES (0, 1), (0, 2), (0, 3)").await;
    world.rule("nth", "ON (INSERT ON a){1, 5} PER k").await;
    world.write("INSERT INTO a VALUES (0, 4), (0, 5), (0, 6)").await;
    assert_eq!(world.fired("nth", "n").await, json!([[1], [5]]));

    world.server.stop().await;
    world.server = Launch::on(&world.database.url).agents("action").start().await;
    world.server.put("/v1/rules/nth", json!({"source": SEQUENCE})).await.expect(409);
    world.server.put("/v1/rules/nth?reset=true", json!({"source": SEQUENCE})).await.expect(200);
}

async fn a_disabled_trigger_is_repaired_and_the_gap_listed(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("any", "ON INSERT ON a").await;
    world.write("ALTER TABLE a DISABLE TRIGGER USER").await;
    world.wait_until("any", |rule| rule["stats"]["errors"] == 1).await;
    assert_eq!(world.list("any", "errors").await.len(), 1);
    world.write("INSERT INTO a VALUES (0, 1)").await;
    assert_eq!(world.fired("any", "n").await, json!([[1]]));
}

#[tokio::test]
async fn partial_matches_say_what_they_wait_for_and_the_oldest_go_at_the_cap() {
    let world = World::new(PAIR).await;
    world.rule("pair", &format!("{SEQUENCE} USING (max_partial = 2)")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2), (3, 3)").await;
    let partial = world.list("pair", "partial?limit=1").await;
    let brief = |item: &Value| json!([item["key"], super::values(item, "n"), item["waiting_for"]]);
    assert_eq!(
        partial.iter().map(brief).collect::<Value>(),
        json!([[[2], [2], ["b"]], [[3], [3], ["b"]]])
    );
    let rule = world.get("pair").await;
    assert_eq!(
        (&rule["stats"]["dropped"], &rule["warnings"][0]["code"]),
        (&json!(1), &json!("max_partial"))
    );
}

#[tokio::test]
async fn explain_shows_each_part_of_a_condition_and_changes_nothing() {
    let world = World::new(PAIR).await;
    world
        .rule(
            "pair",
            "ON INSERT ON a FOLLOWED-BY (INSERT ON b IF n < 10 AND n > a.n) WITHIN 1 hour PER k",
        )
        .await;
    world.write("INSERT INTO a VALUES (1, 5)").await;
    let explain = async |table: &str, row: Value| {
        world.server.post("/v1/rules/pair/explain", json!({"table": table, "row": row})).await
    };
    let low = explain("b", json!({"k": 1, "n": 3})).await.expect(200);
    assert_eq!(low["fires"], false);
    let step = &low["steps"][0];
    assert_eq!(
        step["conditions"],
        json!([{"text": "n < 10", "result": true, "error": null, "values": {"n": 3}}])
    );
    let check =
        json!([{"text": "n > a.n", "result": false, "error": null, "values": {"n": 3, "a.n": 5}}]);
    assert_eq!(step["partial"][0]["conditions"], check);
    assert_eq!(explain("public.b", json!({"k": 1, "n": 7})).await.expect(200)["fires"], true);
    assert_eq!(explain("b", json!({"k": 2, "n": 7})).await.expect(200)["fires"], false);
    for (table, row) in [("c", json!({})), ("b", json!({"m": 1})), ("b", json!({"n": "x"}))] {
        explain(table, row).await.expect(422);
    }
    assert_eq!(
        (world.firings("pair").await.len(), world.list("pair", "partial").await.len()),
        (0, 1)
    );
}
