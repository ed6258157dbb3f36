//! Deadlines, and the transactions that are open across them.

use tokio_postgres::Client;

use super::*;

in_both_places! {
    a_deadline_waits_for_an_open_answer_and_no_other_rule_does,
    a_prepared_answer_is_waited_for_across_a_crash_and_a_rollback_ends_the_wait,
    past_max_wait_an_absence_is_a_maybe,
    a_window_waits_a_moment,
}

const ABSENCE: &str = "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR 1 second PER k";

impl World {
    /// Commits `first`, and leaves `then` open. The server keeps the time between them.
    async fn open_after(&self, first: &str, then: &str) -> Client {
        let client = self.database.connect().await;
        client.batch_execute(&format!("BEGIN; {first}; COMMIT; BEGIN; {then}")).await.unwrap();
        client
    }

    async fn is_waiting(&self, rule: &str) {
        let says_so = |rule: &Value| rule["warnings"].to_string().contains("open_transaction");
        self.wait_until(rule, says_so).await;
    }

    async fn certainties(&self, rule: &str) -> Value {
        self.firings(rule).await.iter().map(|firing| firing["certainty"].clone()).collect()
    }
}

async fn a_deadline_waits_for_an_open_answer_and_no_other_rule_does(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("unpaid", ABSENCE).await;
    world.rule("each", "ON INSERT ON b").await;
    world.rule("reversed", "ON INSERT ON b FOLLOWED-BY NOT INSERT ON a FOR 1 second PER k").await;
    let between = "ON (INSERT ON a IF n < 3) AS x FOLLOWED-BY NOT (INSERT ON b IF n < 4) \
        FOLLOWED-BY (INSERT ON a IF n = 0) AS y WITHIN 1 hour PER k";
    world.rule("between", between).await;
    let orders = "INSERT INTO a VALUES (1, 1), (2, 2)";
    let slow = world.open_after(orders, "SAVEPOINT s; INSERT INTO b VALUES (1, 3)").await;
    world.is_waiting("unpaid").await;
    let status = world.server.get("/v1/status").await.text;
    assert!(status.contains("which has written to public.b"), "{status}");

    // An answer from after the deadline neither counts nor carries the rule past it.
    world.write("INSERT INTO b VALUES (2, 4), (9, 5);\nINSERT INTO a VALUES (1, 0), (2, 0)").await;
    assert_eq!(world.fired("each", "n").await, json!([[4], [5]]));
    assert_eq!(world.wait_for("reversed", 1).await[0]["certainty"], "yes");
    assert_eq!((world.firings("unpaid").await, world.firings("between").await), (vec![], vec![]));

    slow.batch_execute("COMMIT").await.unwrap();
    world.wait_for("unpaid", 3).await;
    assert_eq!(world.fired("unpaid", "n").await, json!([[2], [0], [0]]));
    assert_eq!(world.certainties("unpaid").await, json!(["yes", "yes", "yes"]));
    world.wait_for("between", 1).await;
    assert_eq!(world.fired("between", "k").await, json!([[2, 2]]));
    let rule = world.get("unpaid").await;
    assert_eq!((&rule["stats"]["errors"], &rule["warnings"]), (&json!(0), &json!([])));
}

async fn a_prepared_answer_is_waited_for_across_a_crash_and_a_rollback_ends_the_wait(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.rule("unpaid", ABSENCE).await;
    world.server.kill();
    let [paid, void] = ["paid", "void"].map(|name| format!("'{name}_{}'", place.source()));
    let answers = format!(
        "INSERT INTO b VALUES (1, 3); PREPARE TRANSACTION {paid};
         BEGIN; INSERT INTO b VALUES (2, 4); PREPARE TRANSACTION {void};
         SELECT pg_sleep(1.1); INSERT INTO a VALUES (3, 5)"
    );
    world.open_after("INSERT INTO a VALUES (1, 1), (2, 2)", &answers).await;
    // The deadlines have passed when their orders are first read.
    world.server.restart().await;
    world.is_waiting("unpaid").await;
    assert_eq!(world.get("unpaid").await["stats"]["waiting_events"], 1);
    world.server.kill();
    world.server.restart().await;
    world.write(&format!("COMMIT PREPARED {paid}")).await;
    assert_eq!(world.fired("unpaid", "n").await, json!([]));
    world.write(&format!("ROLLBACK PREPARED {void}")).await;
    world.wait_for("unpaid", 2).await;
    assert_eq!(world.fired("unpaid", "n").await, json!([[2], [5]]));
    assert_eq!(world.certainties("unpaid").await, json!(["yes", "yes"]));
}

async fn past_max_wait_an_absence_is_a_maybe(place: Place) {
    let schema =
        "CREATE TABLE a (k int PRIMARY KEY, n int, at timestamptz); CREATE TABLE b (k int, n int)";
    let world = World::placed(place, schema).await;
    let brief = "max_wait = '1 second'";
    world.rule("unpaid", &format!("{ABSENCE} USING ({brief})")).await;
    world.rule("sure", &format!("{ABSENCE} USING ({brief}, maybe = skip)")).await;
    world.rule("due", &format!("ON a DUE at IF n = 1 USING ({brief})")).await;
    let lasting = format!(
        "DEFINE INTERVAL pending AS {}:a WHILE n = 1 PER k; ON pending LASTS 1 second USING ({brief})",
        place.source()
    );
    world.server.put("/v1/rules/lasts", json!({"source": lasting})).await.expect(201);
    let order = "INSERT INTO a VALUES (1, 1, clock_timestamp() + interval '1 second')";
    let slow = world.open_after(order, "INSERT INTO b VALUES (1, 2); UPDATE a SET n = 2").await;
    for rule in ["unpaid", "due", "lasts"] {
        let firing = &world.wait_for(rule, 1).await[0];
        let time = |at: &Value| at.as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>();
        let waited = time(&firing["fired_at"]).unwrap() - time(&firing["span"][1]).unwrap();
        assert!(firing["certainty"] == "maybe" && waited.num_milliseconds() >= 950, "{firing}");
    }
    world.wait_until("sure", |rule| rule["stats"]["partial_matches"] == 0).await;
    slow.batch_execute("INSERT INTO b VALUES (9, 9); COMMIT").await.unwrap();
    world.error("unpaid", "public.b before a deadline").await;
    world.write("INSERT INTO a VALUES (2, 3)").await;
    world.wait_for("unpaid", 2).await;
    assert_eq!(world.certainties("unpaid").await, json!(["maybe", "yes"]));
    assert_eq!(world.wait_for("sure", 1).await[0]["events"][0]["new"]["n"], 3);
    assert_eq!(world.get("unpaid").await["stats"]["errors"], 1);
}

async fn a_window_waits_a_moment(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("pair", &SEQUENCE.replace("1 hour", "1 second")).await;
    let answer = "INSERT INTO b VALUES (1, 2); SELECT pg_sleep(1.2); COMMIT";
    world.open_after("INSERT INTO a VALUES (1, 1)", answer).await;
    let _stuck =
        world.open_after("INSERT INTO a VALUES (2, 3)", "INSERT INTO b VALUES (2, 4)").await;
    world.sync().await;
    world.wait_until("pair", |rule| rule["stats"]["partial_matches"] == 0).await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
}
