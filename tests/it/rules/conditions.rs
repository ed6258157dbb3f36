//! Conditions and arguments that the source computes, statement events, and evaluations that fail.

use std::path::Path;

use serde_json::json;

use super::{PAIR, SEQUENCE, World};

#[tokio::test]
async fn the_source_computes_what_the_engine_does_not() {
    let world = World::new(
        "CREATE TABLE users (n int, email text, tags text[], profile jsonb);
         CREATE TABLE banned (email text); INSERT INTO banned VALUES ('eve@b.example');
         CREATE FUNCTION is_even(int) RETURNS bool LANGUAGE sql AS 'SELECT $1 % 2 = 0'",
    )
    .await;
    let cases = [
        ("email ~* '@B\\.example$'", json!([[2], [3]])),
        ("EXISTS (SELECT FROM banned b WHERE b.email = NEW.email)", json!([[3]])),
        ("(SELECT count(*) FROM users WHERE users.n < INSERTED.n) = 1", json!([[2]])),
        ("is_even(n) OR 'vip' = ANY (tags)", json!([[1], [2]])),
        ("(profile ->> 'age')::int > 30 AND email < 'c'", json!([[1]])),
        ("substring(email FROM 1 FOR 3) = 'bob' AND now() > current_date", json!([[2]])),
    ];
    for (index, (condition, _)) in cases.iter().enumerate() {
        world.rule(&format!("r{index}"), &format!("ON INSERT ON users IF {condition}")).await;
    }
    let twins = "ON (INSERT ON users) AS x FOLLOWED-BY (INSERT ON users) AS y WITHIN 1 hour
        IF split_part(x.email, '@', 2) = split_part(y.email, '@', 2)";
    world.rule("twins", twins).await;
    world
        .write(
            r#"INSERT INTO users VALUES (1, 'ann@a.example', '{vip}', '{"age": 41}'),
                (2, 'bob@b.example', '{}', '{"age": 20}'), (3, 'eve@b.example', NULL, '{"age": 50}')"#,
        )
        .await;
    for (index, (condition, expected)) in cases.iter().enumerate() {
        assert_eq!(world.fired(&format!("r{index}"), "n").await, *expected, "{condition}");
    }
    assert_eq!(world.fired("twins", "n").await, json!([[2, 3]]));
}

#[tokio::test]
async fn padded_keys_pair_by_value_and_a_stray_aggregate_is_named() {
    let world =
        World::new("CREATE TABLE a (k char(5), n int); CREATE TABLE b (k text, n int)").await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES ('JFK', 1);\nINSERT INTO b VALUES ('JFK', 2)").await;
    assert_eq!(world.firings("pair").await[0]["key"], json!(["JFK"]));
    let stray = json!({"source": "ON INSERT ON b IF string_agg(k, ',') = ''"});
    assert_eq!(
        world.server.post("/v1/check", stray).await.expect(422)["diagnostics"][0]["code"],
        "bad_aggregate"
    );
}

#[tokio::test]
async fn an_error_counts_as_false_is_listed_and_stops_nothing() {
    let world = World::new(&format!(
        "{PAIR}; CREATE FUNCTION writes() RETURNS bool LANGUAGE sql AS 'INSERT INTO b VALUES (0, 0) RETURNING true'"
    ))
    .await;
    world.rule("engine", "ON INSERT ON a IF 10 / n > 1").await;
    world.rule("source", "ON INSERT ON a IF (SELECT 10 / n) > 1").await;
    world.rule("writer", "ON INSERT ON a IF n = 0 AND writes()").await;
    world.write("INSERT INTO a VALUES (0, 1), (0, 0), (0, 2)").await;
    for rule in ["engine", "source"] {
        assert_eq!(world.fired(rule, "n").await, json!([[1], [2]]));
        let errors = world.list(rule, "errors").await;
        assert_eq!((errors.len(), &errors[0]["event"]["new"]), (1, &json!({"k": 0, "n": 0})));
        assert!(errors[0]["message"].as_str().unwrap().ends_with("division by zero"));
        assert_eq!(world.get(rule).await["stats"]["errors"], 1);
    }
    assert!(
        world.list("writer", "errors").await[0]["message"].as_str().unwrap().contains("read-only")
    );
    assert_eq!(world.database.count("SELECT count(*) FROM b").await, 0);
}

#[tokio::test]
async fn casts_that_fail_are_listed_and_do_not_fill_the_servers_log() {
    let world = World::new("CREATE TABLE notes (n int, found text)").await;
    world.rule("engine", "ON INSERT ON notes IF found::int > 0").await;
    world
        .rule("source", r"ON INSERT ON notes IF (SELECT found::inet IS NULL OR found <> '\')")
        .await;
    let insert = "INSERT INTO notes SELECT n, CASE n WHEN 7 THEN '7' WHEN 8 THEN '::1' ELSE 'no-cast ' || n END
        FROM generate_series(1, 300) n";
    world.write(&format!("{insert};\nINSERT INTO notes VALUES (301, NULL)")).await;
    world.write("INSERT INTO notes VALUES (302, 'no-cast')").await;
    for (rule, kind, fired, errors) in
        [("engine", "integer", json!([[7]]), 300), ("source", "inet", json!([[8], [301]]), 300)]
    {
        assert_eq!(world.fired(rule, "n").await, fired);
        assert_eq!(world.get(rule).await["stats"]["errors"], errors);
        let said = format!("invalid input syntax for type {kind}: \"no-cast\"");
        let listed = world.server.get(&format!("/v1/rules/{rule}/errors?limit=1000")).await.text;
        assert!(listed.contains(json!(said).to_string().trim_matches('"')), "{listed}");
    }
    let data = world.database.connect().await.query_one("SHOW data_directory", &[]).await.unwrap();
    let log = std::fs::read(Path::new(data.get::<_, &str>(0)).with_file_name("postgres.log"));
    // Once in each class of shard that a slow machine may move the rule to.
    let logged = String::from_utf8_lossy(&log.unwrap()).matches("\"no-cast").count();
    assert!((1..=3).contains(&logged), "{logged} of 300 errors are in the log");
}

#[tokio::test]
async fn the_source_settles_the_rows_that_the_engine_is_unsure_of() {
    let world = World::new("CREATE TABLE notes (n int, body text COLLATE \"C\", day text)").await;
    world.rule("case", "ON INSERT ON notes IF upper(body) IN ('Aé', 'Aẞ')").await;
    world.rule("cast", "ON INSERT ON notes IF day::date = '2026-01-05'").await;
    let rows = "(1, 'aé', '2026-01-05'), (2, 'aẞ', 'Jan 5 2026'), (3, 'aÉ', '20260106')";
    world.write(&format!("INSERT INTO notes VALUES {rows}")).await;
    for rule in ["case", "cast"] {
        assert_eq!(world.fired(rule, "n").await, json!([[1], [2]]), "{rule}");
    }
}

#[tokio::test]
async fn a_rule_that_waits_on_the_source_holds_up_no_other_and_keeps_its_matches() {
    let world = World::new(&format!(
        "{PAIR}; CREATE TABLE gate (open bool); INSERT INTO gate VALUES (true)"
    ))
    .await;
    world.rule("quick", "ON INSERT ON b").await;
    world.rule("slow", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world.rule("slow", "ON INSERT ON a FOLLOWED-BY (INSERT ON b IF (SELECT open FROM gate)) WITHIN 1 hour PER k").await;
    world.sync().await;

    let holder = world.database.connect().await;
    holder.batch_execute("BEGIN; LOCK gate").await.unwrap();
    world.database.execute("INSERT INTO b VALUES (1, 2)").await;
    world.wait_for("quick", 1).await;
    assert_eq!(world.fired("slow", "n").await, json!([]));
    holder.batch_execute("COMMIT").await.unwrap();
    world.sync().await;
    assert_eq!(world.fired("slow", "n").await, json!([[1, 2]]));
}

/// Rules on `a` whose subqueries wait for a lock that the returned connection holds.
async fn block_rules(world: &World, count: usize) -> tokio_postgres::Client {
    for index in 0..count {
        let waits = format!("(SELECT n + {index} > 0 FROM pg_advisory_xact_lock_shared(7))");
        world.rule(&format!("slow{index}"), &format!("ON INSERT ON a IF {waits}")).await;
    }
    world.sync().await;
    let holder = world.database.connect().await;
    holder.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    holder
}

#[tokio::test]
async fn a_quick_subquery_does_not_queue_behind_slow_ones() {
    let world = World::new(PAIR).await;
    world.rule("quick", "ON INSERT ON b IF (SELECT n > 0)").await;
    let holder = block_rules(&world, 32).await;
    world.database.execute("INSERT INTO a VALUES (1, 1)").await;
    world.wait_for_locks(4).await;
    world.database.execute("INSERT INTO b VALUES (1, 2)").await;
    world.wait_for("quick", 1).await;
    drop(holder);
    world.sync().await;

    // Had it queued behind them, they would have run out of time before it fired.
    let mut fired = 0;
    for rule in (0..32).map(|index| format!("slow{index}")) {
        let firings = world.firings(&rule).await.len();
        assert_eq!(firings + world.list(&rule, "errors").await.len(), 1, "{rule}");
        fired += firings;
    }
    assert!(fired >= 16, "only {fired} were still waiting");
}

#[tokio::test]
async fn slow_rules_with_backlogs_leave_a_connection_for_a_quick_rule_s_backlog() {
    let world = World::new("CREATE TABLE a (n int, pad text); CREATE TABLE b (LIKE a)").await;
    world.rule("quick", "ON INSERT ON b IF n = 8").await;
    let holder = block_rules(&world, 17).await;
    // Four pages, of which only the last has a row that fires.
    let backlog = |table| {
        let insert = |n| format!("INSERT INTO {table} VALUES ({n}, repeat('x', 1100000));");
        [-99, -99, -99, -99, -99, -99, -99, 8].map(insert).concat()
    };
    world.database.execute(&backlog("a")).await;
    world.wait_for_locks(4).await;
    world.database.execute(&backlog("b")).await;
    world.wait_for("quick", 1).await;

    // Those who gave their connections up go on where they were.
    drop(holder);
    for index in 0..17 {
        let rule = format!("slow{index}");
        let shown = world.wait_until(&rule, |rule| rule["stats"]["firings"] == 1).await;
        assert_eq!(shown["stats"]["steps"][0]["seen"], 8, "{shown}");
    }
}

#[tokio::test]
async fn a_statement_is_one_event_with_its_rows_as_tables() {
    let world = World::new(PAIR).await;
    world.rule("any", "ON INSERT OR UPDATE ON a FOR EACH STATEMENT").await;
    let grew = "ON UPDATE ON a FOR EACH STATEMENT IF (SELECT sum(n) FROM INSERTED) > (SELECT sum(d.n) FROM DELETED d)
        DO hook[(SELECT max(INSERTED.n) FROM INSERTED), (SELECT count(*) FROM a)]";
    world.rule("grew", grew).await;
    world
        .write(
            "INSERT INTO a SELECT 0, generate_series(1, 6000);
             UPDATE a SET n = n - 1 WHERE n < 3;
             UPDATE a SET n = 0 WHERE false;
             UPDATE a SET n = n + 10 WHERE n < 4",
        )
        .await;
    let rows = async |rule| {
        world.firings(rule).await.iter().map(|f| f["events"][0]["rows"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        (rows("any").await, rows("grew").await),
        (vec![json!(6000), json!(2), json!(3)], vec![json!(3)])
    );
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!([13, 6000]));
}
