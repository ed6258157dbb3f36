//! Deadlines, time events and occurrence order, on the database's own clock.
//!
//! Ticks, and conditions on them, belong to the home database, so their tests run only there.

use chrono::{DateTime, TimeDelta, Timelike, Utc};
use serde_json::{Value, json};

use super::{PAIR, Place, SEQUENCE, World, in_both_places};
use crate::harness::eventually;

in_both_places! {
    an_absence_fires_with_no_further_writes,
    silence_fires_once_a_key_from_its_last_beat,
    after_downtime_the_backlog_is_read_before_an_overdue_deadline,
    stored_state_goes_when_matches_expire,
    absence_of_and_after_a_composite_event,
    years_between_rows_do_not_cost_a_tick_each,
    rows_fall_due_whether_they_came_before_the_rule_or_after,
    a_timer_that_sets_the_next_is_no_cascade_unless_it_never_waits,
    events_are_sorted_by_when_they_occurred_and_late_ones_listed,
}

const ABSENCE: &str = "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR 2 seconds PER k";

fn time(text: &Value) -> DateTime<Utc> {
    text.as_str().unwrap().parse().unwrap()
}

async fn an_absence_fires_with_no_further_writes(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("unpaid", ABSENCE).await;
    world
        .database
        .execute(
            "BEGIN; INSERT INTO a VALUES (1, 1), (2, 2), (3, 3); INSERT INTO b VALUES (1, 4); COMMIT;
             BEGIN; INSERT INTO b VALUES (3, 5); ROLLBACK",
        )
        .await;
    let firings = world.wait_for("unpaid", 2).await;
    assert_eq!(world.fired("unpaid", "n").await, json!([[2], [3]]));
    assert_eq!(time(&firings[0]["span"][1]) - time(&firings[0]["span"][0]), TimeDelta::seconds(2));
    assert!(time(&firings[0]["fired_at"]) > time(&firings[0]["span"][1]));
    assert_eq!(world.get("unpaid").await["stats"]["partial_matches"], 0);
}

async fn silence_fires_once_a_key_from_its_last_beat(place: Place) {
    let world = World::placed(place, PAIR).await;
    world
        .rule(
            "silent",
            "DEFINE EVENT beat AS INSERT ON a PER k; ON beat FOLLOWED-BY NOT beat FOR 1 second",
        )
        .await;
    world.write("INSERT INTO a VALUES (1, 1), (1, 2), (2, 3)").await;
    world.wait_for("silent", 2).await;
    world.write("INSERT INTO a VALUES (1, 4)").await;
    world.wait_for("silent", 3).await;
    assert_eq!(world.fired("silent", "n").await, json!([[2], [3], [4]]));
}

async fn after_downtime_the_backlog_is_read_before_an_overdue_deadline(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.rule("unpaid", &ABSENCE.replace("2 seconds", "5 seconds")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    let deadline = world.list("unpaid", "partial").await[1]["deadline"].clone();
    world.server.kill();
    world.database.execute("INSERT INTO b VALUES (2, 3)").await;
    world.wait_past(&deadline).await;
    world.server.restart().await;
    world.sync().await;
    assert_eq!(world.fired("unpaid", "n").await, json!([[1]]));
}

async fn stored_state_goes_when_matches_expire(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("brief", &SEQUENCE.replace("1 hour", "1 second")).await;
    world.write("INSERT INTO a SELECT n, n FROM generate_series(1, 100000) n").await;
    let sql = "SELECT coalesce(sum(length(blob)), 0)::int8 FROM watchword.rule_state";
    eventually("the state to shrink", async || {
        (world.home().count(sql).await < 1000).then_some(())
    })
    .await;
    let stats = world.get("brief").await["stats"].clone();
    assert_eq!(
        (&stats["partial_matches"], &stats["steps"][0]["passed"]),
        (&json!(0), &json!(100000))
    );
}

async fn absence_of_and_after_a_composite_event(place: Place) {
    let world = World::placed(place, PAIR).await;
    let define = "DEFINE EVENT twice AS 2 TIMES INSERT ON b WITHIN 1 hour;";
    world
        .rule("of", &format!("{define} ON INSERT ON a FOLLOWED-BY NOT twice FOR 1 second PER k"))
        .await;
    world
        .rule("after", &format!("{define} ON twice FOLLOWED-BY NOT INSERT ON a FOR 1 second PER k"))
        .await;
    world
        .write("INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1, 3), (2, 4), (1, 5)")
        .await;
    world.wait_for("after", 1).await;
    assert_eq!(
        (world.fired("of", "n").await, world.fired("after", "n").await),
        (json!([[2]]), json!([[3, 5]]))
    );
}

#[tokio::test]
async fn ticks_missed_in_downtime_are_made_up_or_not() {
    let mut world = World::new(PAIR).await;
    for missed in ["all", "last", "skip"] {
        world.rule(missed, &format!("ON EVERY 1 second USING (missed = {missed})")).await;
    }
    world.wait_for("skip", 1).await;
    world.server.stop().await;
    let stopped = Utc::now();
    world.wait_past(&json!(stopped + TimeDelta::seconds(3))).await;
    world.server.restart().await;
    world.sync().await;
    let ticks = async |rule| {
        world
            .firings(rule)
            .await
            .iter()
            .map(|f| time(&f["span"][0]))
            .filter(|at| *at > stopped)
            .collect::<Vec<_>>()
    };
    eventually("a tick after the start", async || ticks("skip").await.first().copied()).await;
    let (all, last, skip) = (ticks("all").await, ticks("last").await, ticks("skip").await);
    assert!(
        all[0] - stopped <= TimeDelta::seconds(1)
            && all.windows(2).all(|pair| pair[1] - pair[0] == TimeDelta::seconds(1))
    );
    assert!(skip[0] - stopped > TimeDelta::seconds(3));
    assert_eq!(last[0], skip[0] - TimeDelta::seconds(1));
}

#[tokio::test]
async fn calendar_events_keep_local_time_and_conditions_run_at_the_tick() {
    let world = World::new(PAIR).await;
    let soon = Utc::now().with_nanosecond(0).unwrap() + TimeDelta::seconds(10);
    let in_kolkata = (soon + TimeDelta::minutes(330)).format("%H:%M:%S");
    let daily = format!(
        "ON EVERY DAY AT '{in_kolkata}' IN 'Asia/Kolkata' IF EXISTS (SELECT FROM a) DO hook[(SELECT sum(n) FROM a)]"
    );
    world.rule("daily", &daily).await;
    world.rule("once", &format!("ON AT '{}'", soon.to_rfc3339())).await;
    world.write("INSERT INTO a VALUES (0, 20), (0, 22)").await;
    for rule in ["daily", "once"] {
        assert_eq!(time(&world.wait_for(rule, 1).await[0]["span"][0]), soon);
    }
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!([42]));
}

#[tokio::test]
async fn a_valid_interval_is_worked_out_backwards_with_conditions_that_the_source_computes() {
    let world = World::new(PAIR).await;
    let rule = |test| {
        format!(
            "ON INSERT ON a VALID FROM (EVERY 1 day IF {test} (SELECT FROM b)) TO AT '2001-01-01'"
        )
    };
    world.rule("open", &rule("NOT EXISTS")).await;
    world.rule("closed", &rule("EXISTS")).await;
    world.write("INSERT INTO a VALUES (0, 1)").await;
    assert_eq!(
        (world.fired("open", "n").await, world.fired("closed", "n").await),
        (json!([[1]]), json!([]))
    );
}

async fn years_between_rows_do_not_cost_a_tick_each(place: Place) {
    let world = World::placed(place, "CREATE TABLE a (n int, at timestamptz)").await;
    world.rule("next", "ON (INSERT ON a OCCURS AT at) FOLLOWED-BY EVERY 1 second").await;
    world.write("INSERT INTO a VALUES (1, '2013-01-01'), (2, now())").await;
    assert_eq!(world.fired("next", "n").await[0], json!([1]));
    assert!(world.get("next").await["stats"]["steps"][1]["seen"].as_u64() < Some(100));
}

async fn rows_fall_due_whether_they_came_before_the_rule_or_after(place: Place) {
    let world = World::placed(place,
        "CREATE TABLE accounts (n int PRIMARY KEY, plan text, ends timestamptz);
         INSERT INTO accounts VALUES (1, 'trial', now() - interval '1 day'), (2, 'trial', now() + interval '1 day')",
    )
    .await;
    world.write("INSERT INTO accounts SELECT n, 'trial', now() + interval '1 hour 10 seconds' FROM generate_series(3, 6) n").await;
    world
        .rule("ending", "ON accounts DUE ends - interval '1 hour' IF plan = 'trial' DO hook[n]")
        .await;
    world
        .write(
            "UPDATE accounts SET plan = 'paid' WHERE n = 4;
             DELETE FROM accounts WHERE n = 5;
             UPDATE accounts SET ends = NULL WHERE n = 6;
             INSERT INTO accounts VALUES (7, 'trial', now());
             UPDATE accounts SET plan = 'trial' WHERE n IN (1, 7)",
        )
        .await;
    world.wait_for("ending", 2).await;
    assert_eq!(world.fired("ending", "n").await, json!([[7], [3]]));
    assert_eq!(
        world
            .list("ending", "partial")
            .await
            .iter()
            .map(|due| super::values(due, "n"))
            .collect::<Value>(),
        json!([[2]])
    );
}

async fn a_timer_that_sets_the_next_is_no_cascade_unless_it_never_waits(place: Place) {
    let world = World::placed(
        place,
        "CREATE TABLE a (k int PRIMARY KEY, n int, pause interval, at timestamptz)",
    )
    .await;
    let sql = "UPDATE a SET n = n + 1, at = clock_timestamp() + pause WHERE k = $1 AND n < 4";
    let action = json!({"kind": "sql", "source": place.source(), "sql": sql});
    world.server.put("/v1/actions/again", action).await.expect(201);
    world.rule("again", "ON a DUE at PER k USING (max_depth = 2) DO again[k]").await;
    world.write("INSERT INTO a VALUES (1, 0, '1 second', now()), (2, 0, '-1 second', now())").await;
    world.wait_for("again", 5 + 3).await;
    assert_eq!(world.database.count("SELECT sum(n * 10 ^ (k - 1))::int8 FROM a").await, 24);
}

async fn events_are_sorted_by_when_they_occurred_and_late_ones_listed(place: Place) {
    let world =
        World::placed(place, "CREATE TABLE a (n int, at timestamptz); CREATE TABLE b (LIKE a)")
            .await;
    let rule = "ON INSERT ON a FOLLOWED-BY INSERT ON b WITHIN 1 hour OCCURS AT at USING (lateness = '10 minutes')";
    world.rule("pair", rule).await;
    world.write("INSERT INTO b VALUES (2, '2013-02-08 10:05Z');\nINSERT INTO a VALUES (1, '2013-02-08 10:00Z')").await;
    assert_eq!(world.get("pair").await["stats"]["waiting_events"], 2);
    world.write("INSERT INTO b VALUES (3, '2013-02-08 11:00Z');\nINSERT INTO a VALUES (4, '2013-02-08 10:30Z'), (5, NULL), (6, '2999-01-01')").await;

    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
    assert_eq!(
        world.firings("pair").await[0]["span"],
        json!(["2013-02-08T10:00:00Z", "2013-02-08T10:05:00Z"])
    );
    let late = world.list("pair", "late").await;
    assert_eq!(
        late.iter().map(|late| late["event"]["new"]["n"].clone()).collect::<Value>(),
        json!([4, 5, 6])
    );
    let rule = world.get("pair").await;
    assert_eq!(
        (&rule["stats"]["late"], &rule["warnings"][0]["code"]),
        (&json!(3), &json!("late_events"))
    );
}
