//! Triggers leave out the rows of a big statement that no rule needs, and no firing changes.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tokio_postgres::SimpleQueryMessage;

use super::{PAIR, Place, World, eventually, in_both_places};

in_both_places! {
    a_big_statement_logs_what_some_rule_needs_and_steps_count_all_of_it,
    a_rule_that_any_row_can_matter_to_gets_them_all,
    a_filter_is_not_used_on_a_column_that_has_changed,
    an_edit_gets_all_rows_of_a_transaction_that_is_open_across_it,
    nothing_is_left_out_between_an_edits_mark_and_its_commit,
    an_edit_waits_for_a_statement_that_has_been_filtered,
    an_update_of_other_columns_is_logged_only_for_a_rule_that_it_can_matter_to,
}

const FILL: &str = "INSERT INTO a SELECT n % 10, n FROM generate_series(1, 200) n";

impl World {
    /// Runs a statement as a transaction by itself. Gives how many of its rows were left out.
    async fn left_out(&self, statement: &str) -> i64 {
        let sql = format!("{statement} RETURNING pg_current_xact_id()");
        let answer = self.database.connect().await.simple_query(&sql).await.unwrap();
        let SimpleQueryMessage::Row(row) = &answer[1] else { panic!("{statement} wrote no row") };
        let sql = format!(
            "SELECT coalesce(sum(reason::int8), 0)::int8 FROM watchword.log WHERE xid = '{}' AND kind = 'f'",
            row.get(0).unwrap()
        );
        self.database.count(&sql).await
    }

    /// At home, filters change in the commit of their rule. Another database's follow within seconds.
    async fn await_filters(&self) {
        let rules = self.home().count("SELECT count(*) FROM watchword.rules").await;
        let sql = format!(
            "SELECT (count(DISTINCT rule) = {rules} AND min(rule) > 0)::int::int8 FROM watchword.capture_filters"
        );
        eventually("the filters", async || (self.database.count(&sql).await == 1).then_some(()))
            .await;
    }
}

async fn a_big_statement_logs_what_some_rule_needs_and_steps_count_all_of_it(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("low", "ON INSERT OR DELETE ON a IF n < 3").await;
    world.rule("some", "ON INSERT ON a IF k = 0 AND n % 100 = 0").await;
    world.await_filters().await;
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
    world.await_filters().await;
    assert_eq!(world.left_out(FILL).await, 198);
}

async fn a_rule_that_any_row_can_matter_to_gets_them_all(place: Place) {
    let world =
        World::placed(place, "CREATE TABLE a (k int, n int PRIMARY KEY, at timestamptz)").await;
    world.rule("rare", "ON INSERT ON a IF n = 7").await;
    let refill = async || {
        world.database.execute("TRUNCATE a").await;
        world.left_out(FILL).await
    };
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
        assert_eq!(refill().await, 0, "{greedy}");
        world.await_filters().await;
        assert_eq!(refill().await, 0, "{greedy}");
        world.server.delete("/v1/rules/greedy").await.expect(204);
    }
    world.await_filters().await;
    assert_eq!(refill().await, 199);
}

async fn an_update_of_other_columns_is_logged_only_for_a_rule_that_it_can_matter_to(place: Place) {
    let rules = [
        (0, "ON UPDATE OF n ON @ IF k > 0"),
        (0, "ON INSERT ON @"),
        (1, "ON UPDATE OF at ON @"),
        (1, "ON UPDATE ON @ IF n = 7"),
        (1, "ON (UPDATE OF n ON @) IMMEDIATE-FOLLOWED-BY (UPDATE OF n ON @)"),
        (1, "ON UPDATE OF n ON @ IF k > PREV(k) PER ()"),
        (1, "ON UPDATE OF n ON @ FOR EACH STATEMENT"),
        (1, "ON 2 TIMES (UPDATE OF n ON @ OCCURS AT at) WITHIN 1 hour"),
        (1, "ON @ DUE at"),
        (1, "DEFINE INTERVAL high AS @ WHILE n > 7 PER k; ON high LASTS 1 day"),
    ];
    let table = |at| {
        format!(
            "CREATE TABLE t{at} (k int PRIMARY KEY, n int, at timestamptz); INSERT INTO t{at} VALUES (1, 1);"
        )
    };
    let world = World::placed(place, &String::from_iter((0..rules.len()).map(table))).await;
    let client = world.database.connect().await;
    for (at, (logged, rule)) in rules.into_iter().enumerate() {
        world.rule(&format!("a{at}"), &format!("ON UPDATE OF n ON t{at}")).await;
        let rule = rule.replace("AS @", &format!("AS {}:@", place.source()));
        world.rule(&format!("b{at}"), &rule.replace('@', &format!("t{at}"))).await;
        client.batch_execute(&format!("BEGIN; UPDATE t{at} SET at = now()")).await.unwrap();
        let own =
            "SELECT count(*) FROM watchword.log WHERE xid = pg_current_xact_id() AND kind = 'r'";
        assert_eq!(client.query_one(own, &[]).await.unwrap().get::<_, i64>(0), logged, "{rule}");
        client.batch_execute("ROLLBACK").await.unwrap();
    }
}

async fn a_filter_is_not_used_on_a_column_that_has_changed(place: Place) {
    let schema = r#"CREATE EXTENSION citext; CREATE TABLE t ("it's" text, r int)"#;
    let mut world = World::placed(place, schema).await;
    world.rule("odd", r#"ON INSERT ON t IF "it's" = 'a\''); --'"#).await;
    let fill = r"INSERT INTO t SELECT CASE n WHEN 1 THEN 'a\'')' || chr(59) || ' --' END FROM generate_series(1, 200) n";
    world.await_filters().await;
    assert_eq!(world.left_out(fill).await, 199);
    world.wait_for("odd", 1).await;
    world.server.stop().await;
    for change in [r#"ALTER "it's" TYPE citext"#, r#"RENAME "it's" TO other"#, "DROP r"] {
        world.database.execute(&format!("ALTER TABLE t {change}")).await;
        assert_eq!(world.left_out(fill).await, 0, "{change}");
    }
}

async fn an_edit_gets_all_rows_of_a_transaction_that_is_open_across_it(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("edited", "ON INSERT ON a IF n = 7").await;
    world.await_filters().await;
    let ways: [&[&str]; 3] =
        [&["BEGIN", FILL], &[&format!("BEGIN; {FILL}")], &[&format!("{FILL}; BEGIN")]];
    let mut open = Vec::new();
    for messages in ways {
        let client = world.database.connect().await;
        for message in messages {
            client.batch_execute(message).await.unwrap();
        }
        open.push(client);
    }
    world.rule("edited", "ON INSERT ON a IF n = 9").await;
    world.sync().await;
    for client in open {
        client.batch_execute("COMMIT").await.unwrap();
    }
    world.sync().await;
    assert_eq!(world.fired("edited", "n").await, json!([[9], [9], [9]]));
    assert_eq!(world.get("edited").await["stats"]["errors"], 0);
}

async fn nothing_is_left_out_between_an_edits_mark_and_its_commit(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("rare", "ON INSERT ON a IF n = 7").await;
    world.await_filters().await;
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
    world.await_filters().await;
    assert_eq!(world.left_out(FILL).await, 199);
    world.sync().await;
    assert_eq!(world.fired("rare", "n").await, json!([[9], [9]]));
}

async fn an_edit_waits_for_a_statement_that_has_been_filtered(place: Place) {
    let schema =
        "CREATE TABLE kinds (k int PRIMARY KEY); INSERT INTO kinds SELECT generate_series(0, 9);
        CREATE TABLE a (k int REFERENCES kinds DEFERRABLE INITIALLY DEFERRED, n int)";
    let world = World::placed(place, schema).await;
    world.rule("edited", "ON INSERT ON a IF n = 7").await;
    world.await_filters().await;
    let blocker = world.database.connect().await;
    blocker.batch_execute("BEGIN; SELECT FROM kinds FOR UPDATE").await.unwrap();
    let edit = async {
        world.wait_for_locks(1).await;
        let release = async {
            world.until("SELECT count(*) > 0 FROM watchword.capture_filters WHERE rule = 0").await;
            assert_eq!(world.get("edited").await["version"], 1);
            blocker.batch_execute("ROLLBACK").await.unwrap();
        };
        tokio::join!(world.rule("edited", "ON INSERT ON a IF n = 9"), release);
    };
    assert_eq!(tokio::join!(world.left_out(FILL), edit).0, 199);
    world.write(FILL).await;
    assert_eq!(world.fired("edited", "n").await, json!([[7], [9]]));
}
