//! Triggers leave out the rows of a big statement that no rule needs, and no firing changes.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tokio_postgres::Client;

use super::{PAIR, Place, World, eventually, in_both_places};

in_both_places! {
    a_big_statement_logs_what_some_rule_needs_and_steps_count_all_of_it,
    a_rule_that_any_row_can_matter_to_gets_them_all,
    a_filter_is_not_used_on_a_column_that_has_changed,
    a_new_rule_gets_its_rows_from_transactions_that_were_already_open,
    nothing_is_left_out_between_an_edits_mark_and_its_commit,
    rows_that_were_left_out_for_an_earlier_text_are_listed,
}

const FILL: &str = "INSERT INTO a SELECT n % 10, n FROM generate_series(1, 200) n";

const LEFT_OUT: &str = "SELECT coalesce(sum(reason::int8), 0)::int8 FROM watchword.log
    WHERE xid = pg_current_xact_id() AND kind = 'f'";

/// Runs a statement in an open transaction and commits. Gives how many of its rows were left out.
async fn left_out_in(client: &Client, statement: &str) -> i64 {
    client.batch_execute(statement).await.unwrap();
    let count = client.query_one(LEFT_OUT, &[]).await.unwrap().get(0);
    client.batch_execute("COMMIT").await.unwrap();
    count
}

impl World {
    async fn left_out(&self, statement: &str) -> i64 {
        left_out_in(&self.database.connect().await, &format!("BEGIN; {statement}")).await
    }

    /// At home, filters change in the commit of their rule. Another database's follow within
    /// seconds, so there this waits until `statement` would have `count` rows left out.
    async fn await_filters(&self, statement: &str, count: i64) {
        if self.place() == Place::Home {
            return;
        }
        let client = self.database.connect().await;
        eventually("the filters", async || {
            client.batch_execute(&format!("BEGIN; {statement}")).await.unwrap();
            let left_out: i64 = client.query_one(LEFT_OUT, &[]).await.unwrap().get(0);
            client.batch_execute("ROLLBACK").await.unwrap();
            (left_out == count).then_some(())
        })
        .await;
    }
}

async fn a_big_statement_logs_what_some_rule_needs_and_steps_count_all_of_it(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("low", "ON INSERT OR DELETE ON a IF n < 3").await;
    world.rule("some", "ON INSERT ON a IF k = 0 AND n % 100 = 0").await;
    world.await_filters(FILL, 178).await;
    assert_eq!(world.left_out(FILL).await, 178);
    assert_eq!(world.left_out("DELETE FROM a").await, 198);
    assert_eq!(world.left_out("INSERT INTO a VALUES (5, 5), (5, 6)").await, 0);
    world.sync().await;
    assert_eq!(world.fired("low", "n").await, json!([[1], [2], [1], [2]]));
    assert_eq!(world.fired("some", "n").await, json!([[100], [200]]));
    for (rule, counts) in [("low", [402, 4]), ("some", [202, 2])] {
        let step = &world.get(rule).await["stats"]["steps"][0];
        assert_eq!([&step["seen"], &step["passed"]], counts, "{rule}");
    }
    world.server.delete("/v1/rules/some").await.expect(204);
    world.await_filters(FILL, 198).await;
    assert_eq!(world.left_out(FILL).await, 198);
}

async fn a_rule_that_any_row_can_matter_to_gets_them_all(place: Place) {
    let world = World::placed(
        place,
        "CREATE TABLE a (k int, n int PRIMARY KEY, at timestamptz); CREATE TABLE b (LIKE a)",
    )
    .await;
    world.rule("rare", "ON INSERT ON a IF n = 7").await;
    let refill = &format!("TRUNCATE a; {FILL}");
    world.await_filters(refill, 199).await;
    for greedy in [
        "ON INSERT ON a",
        "ON INSERT ON a IF 10 / k > 1 AND n = 7",
        "ON (INSERT ON a IF n = 7) IMMEDIATE-FOLLOWED-BY (INSERT ON a IF n = 9)",
        "ON INSERT ON a IF n = 7 AND k > PREV(k) PER ()",
        "ON (INSERT ON a IF n = 7) OR (INSERT ON a FOR EACH STATEMENT)",
        "ON 2 TIMES (INSERT ON a OCCURS AT at IF n = 7) WITHIN 1 hour",
        "ON a DUE at IF n = 7",
    ] {
        world.rule("greedy", greedy).await;
        assert_eq!(world.left_out(refill).await, 0, "{greedy}");
        // Once the filter of a later rule has arrived, so has any that this one has.
        world.rule("later", "ON INSERT ON b IF n = 7").await;
        world.await_filters(&FILL.replace("INTO a", "INTO b"), 199).await;
        assert_eq!(world.left_out(refill).await, 0, "{greedy}");
        world.server.delete("/v1/rules/later").await.expect(204);
        world.server.delete("/v1/rules/greedy").await.expect(204);
    }
    world.await_filters(refill, 199).await;
    assert_eq!(world.left_out(refill).await, 199);
}

async fn a_filter_is_not_used_on_a_column_that_has_changed(place: Place) {
    let schema = r#"CREATE EXTENSION citext; CREATE TABLE t ("it's" text, r int)"#;
    let mut world = World::placed(place, schema).await;
    world.rule("odd", r#"ON INSERT ON t IF "it's" = 'a\''); --'"#).await;
    let fill =
        r"INSERT INTO t SELECT CASE n WHEN 1 THEN 'a\''); --' END FROM generate_series(1, 200) n";
    world.await_filters(fill, 199).await;
    assert_eq!(world.left_out(fill).await, 199);
    world.wait_for("odd", 1).await;
    world.server.stop().await;
    for change in [r#"ALTER "it's" TYPE citext"#, r#"RENAME "it's" TO other"#, "DROP r"] {
        let statement = format!("ALTER TABLE t {change}; {fill}");
        assert_eq!(world.left_out(&statement).await, 0, "{change}");
    }
}

async fn a_new_rule_gets_its_rows_from_transactions_that_were_already_open(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("rare", "ON INSERT ON a IF n = 7").await;
    world.await_filters(FILL, 199).await;
    let mut open = Vec::new();
    for level in ["READ COMMITTED", "REPEATABLE READ"] {
        let client = world.database.connect().await;
        client.batch_execute(&format!("BEGIN ISOLATION LEVEL {level}; {FILL}")).await.unwrap();
        open.push(client);
    }
    world.rule("new", "ON INSERT ON a IF n = 9").await;
    world.await_filters(FILL, 198).await;
    assert_eq!(left_out_in(&open[0], FILL).await, 199 + 198);
    assert_eq!(left_out_in(&open[1], FILL).await, 0);
    world.sync().await;
    // Another database's rule may also get the row that was logged before it and committed after.
    let fired = world.fired("new", "n").await;
    let has_earlier = place == Place::Elsewhere && fired == json!([[9], [9], [9]]);
    assert!(has_earlier || fired == json!([[9], [9]]), "{fired}");
}

async fn nothing_is_left_out_between_an_edits_mark_and_its_commit(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("rare", "ON INSERT ON a IF n = 7").await;
    world.await_filters(FILL, 199).await;
    let editor = world.launch().agents("action");
    let editor = editor.env("WATCHWORD_FAILPOINT", "edit.before_commit:freeze").start().await;
    let rule = world.body("ON INSERT ON a IF n = 9");
    let edit = editor.send(Method::PUT, "/v1/rules/rare", |put| put.json(&rule));
    let write = async {
        editor.logs("reached the failpoint").await;
        assert_eq!(world.left_out(FILL).await, 0);
        editor.signal(Signal::SIGCONT);
    };
    tokio::join!(edit, write).0.expect(200);
    world.await_filters(FILL, 199).await;
    assert_eq!(world.left_out(FILL).await, 199);
    world.sync().await;
    assert_eq!(world.fired("rare", "n").await, json!([[9], [9]]));
}

async fn rows_that_were_left_out_for_an_earlier_text_are_listed(place: Place) {
    let world = World::placed(place, PAIR).await;
    for name in ["edited", "acting"] {
        world.rule(name, "ON INSERT ON a IF n = 7").await;
    }
    world.await_filters(FILL, 199).await;
    let client = world.database.connect().await;
    client.batch_execute(&format!("BEGIN; {FILL}")).await.unwrap();
    world.rule("edited", "ON INSERT ON a IF n = 9").await;
    world.rule("acting", "ON INSERT ON a IF n = 7 DO hook").await;
    world.sync().await;
    client.batch_execute("COMMIT").await.unwrap();
    world.write(FILL).await;
    let errors = world.list("edited", "errors").await;
    assert!(errors.len() == 1 && errors[0].to_string().contains("199 rows were not"), "{errors:?}");
    assert_eq!(world.list("acting", "errors").await.len(), 0);
}
