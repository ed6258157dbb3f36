//! What the application writes, and when it commits.

use super::*;

in_both_places! {
    columns_without_equality_fire_only_when_they_change,
    a_dropped_column_or_table_breaks_the_rule_until_it_is_back,
    a_restart_runs_no_ddl_and_waits_for_no_table,
    lastval_stays_the_id_of_the_applications_row,
    excluded_columns_reach_neither_the_log_nor_a_firing,
    #[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
    rows_of_twenty_megabytes_are_read_in_bounded_memory,
    #[ignore = "takes a minute or more"]
    five_million_rows_of_one_transaction_are_read_in_bounded_memory,
}

const LOG_BYTES: &str =
    "(SELECT sum(pg_table_size('watchword.log_' || slot)) FROM generate_series(0, 2) slot)";

async fn columns_without_equality_fire_only_when_they_change(place: Place) {
    let world = World::placed(
        place,
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TABLE t (j json, x xml, p point,
            f float8[], d date, n positive, r int4range, b bytea)",
    )
    .await;
    for column in ["j", "x", "p"] {
        world.rule(column, &format!("ON UPDATE OF {column} ON t")).await;
    }
    world
        .write(
            r#"INSERT INTO t VALUES ('[1]', '<a/>', '(1,2)', '{NaN,-Infinity}', '0044-03-15 BC', 1, '[1,3)', 'a');
            UPDATE t SET j = j, x = x, p = p;
            UPDATE t SET j = '[1e1000000]';
            UPDATE t SET x = '<b/>'"#,
        )
        .await;
    assert_eq!(world.fired("x", "x").await, json!([["<b/>"]]));
    assert_eq!(world.fired("p", "p").await, json!([]));
    let firings = world.firings("j").await;
    let expected = json!({"j": [1], "x": "<a/>", "p": "(1,2)", "f": ["NaN", "-Infinity"],
        "d": "0044-03-15 BC", "n": 1, "r": "[1,3)", "b": "\\x61"});
    assert_eq!((firings.len(), &firings[0]["events"][0]["old"]), (1, &expected));
}

async fn a_dropped_column_or_table_breaks_the_rule_until_it_is_back(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("positive", "ON INSERT ON a IF n > 0").await;
    world.write("ALTER TABLE a DROP n;\nINSERT INTO a VALUES (1)").await;
    world.wait_until("positive", |rule| rule["problem"] == "a has no column n").await;
    world.write("ALTER TABLE a ADD n bigint;\nINSERT INTO a VALUES (2, 2)").await;
    world.write("DROP TABLE a").await;
    world.wait_until("positive", |rule| rule["state"] == "broken").await;
    world.write("CREATE TABLE a (n int, k int)").await;
    world.error("positive", "replaced by another of the same name; changes to public.a from").await;
    world.wait_until("positive", |rule| rule["state"] == "active").await;
    world.write("INSERT INTO a VALUES (3, 3)").await;
    assert_eq!(world.fired("positive", "k").await, json!([[2], [3]]));
}

async fn a_restart_runs_no_ddl_and_waits_for_no_table(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.server.stop().await;
    world
        .database
        .execute(
            "CREATE SEQUENCE ddl; CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM nextval(''public.ddl''); END';
             CREATE EVENT TRIGGER note ON ddl_command_start EXECUTE FUNCTION note()",
        )
        .await;
    let holder = world.database.connect().await;
    holder.batch_execute("BEGIN; INSERT INTO a VALUES (1, 1); LOCK a").await.unwrap();
    let now = text(&world.database, "SELECT now()::text").await;
    world.server.restart().await;
    world.rule("second", "ON INSERT ON a").await;
    world.until(&format!("SELECT checked_at > '{now}' FROM watchword.capture_state")).await;
    holder.batch_execute("INSERT INTO b VALUES (1, 2); COMMIT").await.unwrap();
    world.sync().await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
    assert_eq!(world.database.count("SELECT is_called::int::int8 FROM ddl").await, 0);
}

async fn lastval_stays_the_id_of_the_applications_row(place: Place) {
    let database = Database::new().await;
    let (ours, theirs) = (format!("ours_{}", place.source()), format!("theirs_{}", place.source()));
    database
        .execute(&format!(
            "CREATE ROLE {ours} LOGIN; CREATE ROLE {theirs} LOGIN; CREATE SCHEMA watchword AUTHORIZATION {ours};
             GRANT ALL ON SCHEMA public TO {theirs}; SET ROLE {theirs};
             CREATE TABLE a (id serial); CREATE TABLE b (id int GENERATED ALWAYS AS IDENTITY (START 50));
             CREATE TABLE c (id serial PRIMARY KEY) PARTITION BY HASH (id); SELECT setval('c_id_seq', 99);
             CREATE TABLE c_0 PARTITION OF c FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             GRANT TRIGGER, SELECT ON a, b, c, c_0 TO {ours}; GRANT SELECT ON SEQUENCE a_id_seq TO {ours}"
        ))
        .await;
    let world = World::at(place, database.clone(), &as_role(&database, &ours).url).await;
    let client = as_role(&database, &theirs).connect().await;
    for (table, id) in [("a", 1), ("b", 50), ("c", 100)] {
        world.rule(table, &format!("ON INSERT ON {table}")).await;
        client.batch_execute(&format!("INSERT INTO {table} DEFAULT VALUES")).await.unwrap();
        assert_eq!(client.query_one("SELECT lastval()", &[]).await.unwrap().get::<_, i64>(0), id);
        world.sync().await;
        assert_eq!(world.fired(table, "id").await, json!([[id]]));
        client
            .batch_execute(&format!("INSERT INTO {table} VALUES (DEFAULT), (DEFAULT)"))
            .await
            .unwrap();
        assert_eq!(
            client.query_one("SELECT lastval()", &[]).await.unwrap().get::<_, i64>(0),
            id + 2
        );
        world.server.delete(&format!("/v1/rules/{table}")).await.expect(204);
    }
    world.until("SELECT NOT EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal)").await;
}

async fn excluded_columns_reach_neither_the_log_nor_a_firing(place: Place) {
    let mut world = World::placed(place, r#"CREATE TABLE t (k int, "Secret" text, n int)"#).await;
    world.rule("positive", "ON INSERT ON t IF n > 0").await;
    let path = &format!("/v1/sources/{}", place.source());
    let put =
        async |columns: Value| world.server.put(path, json!({"exclude_columns": columns})).await;
    assert_eq!(put(json!(["t.n"])).await.expect(409)["rule"], "positive");
    for (name, words) in [
        ("t.Secret", "write Secret in double quotes"),
        ("u.n", "no table is called u"),
        ("n", "write table.column"),
        ("t..n\0", "write table.column"),
    ] {
        let problem = put(json!([name])).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
    let source = put(json!([r#"t."Secret""#])).await.expect(200);
    assert_eq!(source["exclude_columns"], json!([r#"public.t."Secret""#]));
    for mut same in [
        world.server.put(path, source.clone()).await.expect(200),
        world.server.get(path).await.expect(200),
    ] {
        // How another database stands is measured again every few seconds.
        if place == Place::Elsewhere {
            same["standing"] = source["standing"].clone();
        }
        assert_eq!(same, source);
    }
    let nosy = world.body(r#"ON INSERT ON t IF "Secret" = ''"#);
    world.server.put("/v1/rules/nosy", nosy).await.expect(422);

    world.server.stop().await;
    world.database.execute("INSERT INTO t VALUES (1, 'hunter2', 1)").await;
    let logged = "SELECT string_agg(new_rows, '') FROM watchword.log";
    assert_eq!(text(&world.database, logged).await, "(1,1)");
    world.server.restart().await;
    world.server.put(path, json!({"reveal_columns": [r#"t."Secret""#]})).await.expect(200);
    world.write("INSERT INTO t VALUES (2, 'shown', 2)").await;
    let firings = world.firings("positive").await;
    let rows: Value = firings.iter().map(|firing| firing["events"][0]["new"].clone()).collect();
    assert_eq!(rows, json!([{"k": 1, "n": 1}, {"k": 2, "Secret": "shown", "n": 2}]));
}

/// Runs `insert`, which writes `rows` rows of which the last fires, and checks memory and the log.
async fn is_read_in_bounded_memory(place: Place, insert: &str, rows: u64) {
    let world = World::placed(place, "CREATE TABLE t (n int, body text)").await;
    world.rule("last", "ON INSERT ON t IF n = 0").await;
    world.database.execute(&format!("{insert}; INSERT INTO t VALUES (0, '')")).await;
    // Each wait has a deadline of its own, so only a reader that stands still fails.
    let count = |rule: &Value| rule["stats"]["steps"][0]["seen"].as_u64().unwrap_or(0);
    let mut seen = 0;
    while seen <= rows {
        let next = (seen + rows / 10).min(rows);
        seen = count(&world.wait_until("last", |rule| count(rule) > next).await);
    }
    assert_eq!((seen, world.fired("last", "n").await), (rows + 1, json!([[0]])));
    let megabytes = world.server.peak_memory() / 1_000_000;
    eprintln!("{rows} rows were read in at most {megabytes} MB");
    assert!(megabytes < 300);
    world.until(&format!("{LOG_BYTES} < 100000")).await;
}

async fn rows_of_twenty_megabytes_are_read_in_bounded_memory(place: Place) {
    let insert = "INSERT INTO t SELECT n, repeat('x', 20000000) FROM generate_series(1, 10) n";
    is_read_in_bounded_memory(place, insert, 10).await;
}

async fn five_million_rows_of_one_transaction_are_read_in_bounded_memory(place: Place) {
    let insert = "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 5000000) n";
    is_read_in_bounded_memory(place, insert, 5_000_000).await;
}
