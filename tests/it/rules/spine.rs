//! A rule in words, a row, a signed webhook.

use std::collections::HashSet;

use serde_json::json;

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Launch, real_data};

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn a_year_of_weather_has_87_gales_in_fog() {
    let world = World::new(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    world.database.copy_real_data("weather", "weather_nyc_2013.csv").await;
    let source =
        r#"ON INSERT ON weather IF wind_speed IS "very high" AND visib IS "very low" DO hook"#;
    let rule = world.rule("bad", source).await;
    assert_eq!(
        rule["exact"],
        "ON INSERT ON weather IF wind_speed >= 21.86482 AND visib < 3 DO hook"
    );
    assert_eq!(rule["generated_tahs"], json!(["weather.wind_speed", "weather.visib"]));

    world.database.copy_real_data("weather", "weather_nyc_2013.csv").await;
    world.sync().await;
    assert_eq!(world.firings("bad").await.len(), 87);
    assert_eq!(
        world.get("bad").await["stats"]["steps"],
        json!([{"step": "weather", "seen": 26115, "passed": 87}])
    );
    let webhooks = world.receiver.wait_for(87).await;
    assert_eq!(
        webhooks.iter().filter(|w| w.verified).map(|w| &w.id).collect::<HashSet<_>>().len(),
        87
    );
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 87);
}

#[tokio::test]
async fn a_firing_names_its_rows_key_terms_and_arguments() {
    let world = World::new(
        "CREATE TABLE weather (origin text, wind float8); CREATE TABLE flights (origin text, flight int);
         INSERT INTO weather SELECT 'JFK', n FROM generate_series(1, 100) n",
    )
    .await;
    let source = r#"DEFINE EVENT gale AS INSERT ON weather IF wind IS "very high";
        DEFINE EVENT left_late AS INSERT ON flights;
        ON gale FOLLOWED-BY left_late WITHIN 2 hours PER origin
        DO hook['Flight :(left_late.flight) left :(left_late.origin)', gale.wind * 2]"#;
    world.rule("storm", source).await;
    world
        .write(
            "INSERT INTO weather VALUES ('JFK', 96.5), ('LGA', 3);
             INSERT INTO flights VALUES ('LGA', 1), ('JFK', 27)",
        )
        .await;

    let webhook = world.receiver.wait_for(1).await.remove(0);
    assert!(webhook.verified);
    let mut sent = webhook.json["data"].clone();
    assert_eq!(
        sent.as_object_mut().unwrap().remove("args").unwrap(),
        json!(["Flight 27 left JFK", 193])
    );
    assert_eq!(world.firings("storm").await, [sent.clone()]);
    let (first, last) = (&sent["span"][0], &sent["span"][1]);
    let expected = json!({
        "id": sent["id"], "rule": "storm", "rule_version": 1, "key": ["JFK"], "certainty": "yes",
        "throttled": false, "paused": false, "withheld": null, "fired_at": sent["fired_at"], "span": [first, last],
        "events": [
            {"step": "gale", "source": "default", "table": "public.weather", "op": "insert", "time": first,
             "new": {"origin": "JFK", "wind": 96.5}, "old": null},
            {"step": "left_late", "source": "default", "table": "public.flights", "op": "insert", "time": last,
             "new": {"origin": "JFK", "flight": 27}, "old": null}],
        "intervals": [], "relations": [],
        "terms": [{"term": "very high", "tah": "weather.wind", "tah_version": 1, "exact": "wind >= 96", "share": 0.05}],
    });
    assert_eq!(sent, expected);
}

#[tokio::test]
async fn updates_deletes_and_truncates_are_events() {
    let world = World::new("CREATE TABLE t (n int, status text, doc json)").await;
    world.rule("changed", "ON UPDATE OF status, doc ON t").await;
    world.rule("reopened", "ON UPDATE ON t IF OLD.status = 'closed' AND NEW.status = 'open'").await;
    world.rule("gone", "ON DELETE OR TRUNCATE ON t").await;
    world.rule("both", "ON (INSERT ON t) AS i AND (DELETE ON t) AS d WITHIN 1 hour PER n").await;
    world
        .write(
            r#"INSERT INTO t VALUES (1, 'closed', '{}'), (2, 'open', '{}');
             UPDATE t SET status = 'open';
             UPDATE t SET doc = '{"a": 1}' WHERE n = 2;
             DELETE FROM t WHERE n = 1;
             TRUNCATE t"#,
        )
        .await;
    assert_eq!(world.fired("changed", "n").await, json!([[1], [2]]));
    assert_eq!(world.fired("reopened", "n").await, json!([[1]]));
    assert_eq!(world.fired("gone", "n").await, json!([[1], [null]]));
    assert_eq!(world.fired("both", "status").await, json!([["closed", "open"]]));
}

#[tokio::test]
async fn once_uses_rows_up_and_each_does_not() {
    let world = World::new(PAIR).await;
    world.rule("once", SEQUENCE).await;
    world.rule("each", &format!("{SEQUENCE} USING (report = each)")).await;
    world.write("INSERT INTO a VALUES (1, 1), (1, 2);\nINSERT INTO b VALUES (1, 3), (1, 4)").await;
    assert_eq!(world.fired("once", "n").await, json!([[1, 3]]));
    assert_eq!(world.fired("each", "n").await, json!([[1, 3], [2, 3]]));
}

#[tokio::test]
async fn only_committed_rows_fire_and_none_waits_for_another() {
    let world = World::new(PAIR).await;
    world.rule("any", "ON INSERT ON a").await;
    let slow = world.database.connect().await;
    slow.batch_execute("BEGIN; INSERT INTO a VALUES (0, 1)").await.unwrap();
    world.write("INSERT INTO a VALUES (0, 2)").await;
    assert_eq!(world.fired("any", "n").await, json!([[2]]));

    slow.batch_execute("COMMIT").await.unwrap();
    world
        .write(
            "BEGIN; INSERT INTO a VALUES (0, 3); ROLLBACK;
             BEGIN; SAVEPOINT s; INSERT INTO a VALUES (0, 4); ROLLBACK TO s; INSERT INTO a VALUES (0, 5); COMMIT",
        )
        .await;
    assert_eq!(world.fired("any", "n").await, json!([[2], [1], [5]]));
}

#[tokio::test]
async fn keys_pair_by_value_and_keep_every_digit() {
    let world = World::new(
        "CREATE TABLE a (small int, big bigint, exact numeric); CREATE TABLE b (LIKE a)",
    )
    .await;
    let pair = |left, right| {
        format!("ON (INSERT ON a PER {left}) FOLLOWED-BY (INSERT ON b PER {right}) WITHIN 1 hour")
    };
    world.rule("big", &format!("{} IF a.big > 100", pair("big", "big"))).await;
    world.rule("exact", &format!("{} IF a.exact > 0", pair("exact", "exact"))).await;
    world.rule("widths", &format!("{} IF a.small > 0", pair("small", "big"))).await;
    world
        .write(
            "INSERT INTO a (big) VALUES (9007199254740992);
             INSERT INTO b (big) VALUES (9007199254740993);
             INSERT INTO a (exact) VALUES (123456789012345678901234567890), (1.0);
             INSERT INTO b (exact) VALUES (123456789012345678901234567891), (1.00), (123456789012345678901234567890);
             INSERT INTO a (small) VALUES (7);
             INSERT INTO b (big) VALUES (7)",
        )
        .await;
    assert_eq!(world.fired("big", "big").await, json!([]));
    assert_eq!(
        world.fired("exact", "exact").await.to_string(),
        "[[1.0,1.00],[123456789012345678901234567890,123456789012345678901234567890]]"
    );
    assert_eq!(world.firings("widths").await.len(), 1);

    world.write("INSERT INTO b (big) VALUES (9007199254740992)").await;
    assert_eq!(world.firings("big").await[0]["key"].to_string(), "[9007199254740992]");
}

#[tokio::test]
async fn awkward_names_and_values_stay_as_they_are() {
    let world = World::new(
        r#"CREATE TABLE "Order Items" ("createdAt" timestamptz, "select" text, new json)"#,
    )
    .await;
    world.rule("odd", r#"ON INSERT ON "Order Items" IF "select" <> '' DO hook['<:("select")>', upper("select")]"#).await;
    world
        .write(r#"INSERT INTO "Order Items" VALUES ('infinity', '''); :(x) $1 "\', '["\u0000"]')"#)
        .await;
    let data = world.receiver.wait_for(1).await[0].json["data"].clone();
    assert_eq!(
        data["events"][0]["new"],
        json!({"createdAt": "infinity", "select": "'); :(x) $1 \"\\", "new": ["\0"]})
    );
    assert_eq!(data["args"], json!(["<'); :(x) $1 \"\\>", "'); :(X) $1 \"\\"]));
}

#[tokio::test]
async fn the_agents_work_from_separate_processes() {
    let mut world = World::new(PAIR).await;
    world.server.stop().await;
    world.server = Launch::on(&world.database.url).agents("action").start().await;
    world.database.execute("INSERT INTO a VALUES (0, 1)").await;
    world.rule("any", "ON INSERT ON a DO hook[n]").await;
    world.database.execute("INSERT INTO a VALUES (0, 2)").await;
    let _trigger = Launch::on(&world.database.url).agents("trigger").start().await;
    world.sync().await;
    assert_eq!(world.fired("any", "n").await, json!([[2]]));
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!([2]));
}
