//! Partitions, children and the application's own triggers change no result.

use super::*;

in_both_places! {
    one_statements_rows_are_taken_in_the_order_that_each_rule_names_their_tables,
    a_row_that_moves_between_partitions_is_an_update_or_nothing,
    rows_that_move_by_way_of_an_attached_table_fire_nothing,
    a_new_childs_rows_are_seen,
}

const PLACED_AND_PAID: &str =
    "WITH o AS (INSERT INTO orders SELECT generate_series(FIRST, LAST) RETURNING id)
    INSERT INTO payments SELECT id FROM o";

async fn one_statements_rows_are_taken_in_the_order_that_each_rule_names_their_tables(
    place: Place,
) {
    let world = World::placed(
        place,
        "CREATE TABLE orders (id int); CREATE TABLE ends (id int);
         CREATE TABLE payments (id int) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF payments FOR VALUES FROM (0) TO (100000);
         CREATE FUNCTION pay() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO payments VALUES (NEW.id); RETURN NEW; END';
         CREATE TRIGGER pay BEFORE INSERT ON orders FOR EACH ROW WHEN (NEW.id IN (2, 3)) EXECUTE FUNCTION pay()",
    )
    .await;
    for (name, first, second) in
        [("unpaid", "orders", "payments"), ("orphan", "payments", "orders")]
    {
        let absence = format!("INSERT ON {first} FOLLOWED-BY NOT INSERT ON {second}");
        world.rule(name, &format!("ON {absence} FOLLOWED-BY (INSERT ON ends PER ()) PER id")).await;
    }
    world.rule("each", "ON INSERT ON payments IF id IN (1, 12000)").await;
    let both = |first, last| PLACED_AND_PAID.replace("FIRST", first).replace("LAST", last);
    let statements = [
        both("1", "1"),
        "INSERT INTO orders VALUES (2), (3)".into(),
        // Several pages of the log.
        both("100", "12000"),
        "CREATE TABLE late PARTITION OF payments DEFAULT".into(),
        both("100001", "100001"),
        // Two statements keep their order, however they are sent.
        "INSERT INTO payments VALUES (4); INSERT INTO orders VALUES (4)".into(),
        "DO 'BEGIN INSERT INTO orders VALUES (5); INSERT INTO payments VALUES (5); END'".into(),
        "INSERT INTO ends VALUES (0)".into(),
    ];
    world.write(&statements.join(";\n")).await;
    assert_eq!(world.fired("unpaid", "id").await, json!([[4, 0]]));
    assert_eq!(world.fired("orphan", "id").await, json!([[5, 0]]));
    assert_eq!(world.fired("each", "id").await, json!([[1], [12000]]));
}

const JOBS: &str = "CREATE TABLE jobs (id int, state text, note text) PARTITION BY LIST (state);
    CREATE TABLE new PARTITION OF jobs FOR VALUES IN ('new');
    CREATE TABLE rest PARTITION OF jobs DEFAULT;
    CREATE TABLE done (note text, state text, id int); ALTER TABLE jobs ATTACH PARTITION done FOR VALUES IN ('done')";

async fn a_row_that_moves_between_partitions_is_an_update_or_nothing(place: Place) {
    let world = World::placed(place, JOBS).await;
    // Alone, this rule has neither inserts nor deletes logged.
    world.rule("changed", "ON UPDATE OF state ON jobs IF OLD.state <> 'held'").await;
    world.write("INSERT INTO jobs VALUES (1, 'new');\nUPDATE jobs SET state = 'done'").await;
    let event = &world.firings("changed").await[0]["events"][0];
    assert_eq!((&event["old"]["state"], &event["new"]["state"]), (&json!("new"), &json!("done")));

    world.rule("made", "ON INSERT ON jobs").await;
    world.rule("gone", "ON DELETE ON jobs").await;
    world.rule("batches", "ON INSERT OR DELETE ON jobs FOR EACH STATEMENT").await;
    world
        .write(
            r#"INSERT INTO jobs VALUES (2, 'new', NULL), (3, 'held', 'a,"b)'), (3, 'held', 'a,"b)'), (4, 'held', '');
            UPDATE jobs SET state = 'done' WHERE id = 2;
            CREATE TEMP TABLE moving (LIKE jobs); WITH m AS (DELETE FROM rest RETURNING *) INSERT INTO moving TABLE m"#,
        )
        .await;
    assert_eq!(world.fired("gone", "id").await, json!([[3], [3], [4]]));
    world
        .write(
            &[
                r#"INSERT INTO jobs VALUES (5, 'held', 'a,"b)'), (5, 'held', 'a,"b)'), (6, 'held', ''), (7, 'held', '')"#,
                "CREATE TEMP TABLE moving (LIKE jobs); WITH m AS (DELETE FROM rest RETURNING *) INSERT INTO moving TABLE m; \
                 CREATE TABLE held (state text, note text, id int); ALTER TABLE jobs ATTACH PARTITION held FOR VALUES IN ('held'); \
                 INSERT INTO jobs SELECT id, state, CASE id WHEN 6 THEN NULL ELSE note END FROM moving WHERE id < 7",
                "INSERT INTO jobs VALUES (8, 'new'); DELETE FROM jobs WHERE id = 8",
                "WITH d AS (DELETE FROM jobs WHERE id = 1 RETURNING *) INSERT INTO jobs SELECT 9, 'new' FROM d",
            ]
            .join(";\n"),
        )
        .await;
    assert_eq!(world.fired("changed", "id").await, json!([[1], [2]]));
    let made = json!([[2], [3], [3], [4], [5], [5], [6], [7], [6], [8], [9]]);
    assert_eq!(world.fired("made", "id").await, made);
    assert_eq!(world.fired("gone", "id").await, json!([[3], [3], [4], [6], [7], [8], [1]]));
    assert_eq!(world.firings("batches").await.len(), 9);
}

async fn rows_that_move_by_way_of_an_attached_table_fire_nothing(place: Place) {
    let world = World::placed(place, JOBS).await;
    world.write("INSERT INTO jobs VALUES (1, 'a'), (2, 'b'), (3, 'b'), (4, 'c'), (5, 'd')").await;
    world.rule("r", "ON INSERT OR DELETE ON jobs").await;
    let fill_and_attach = |state| {
        format!(
            "CREATE TABLE {state} (LIKE jobs); \
             WITH m AS (DELETE FROM rest WHERE state = '{state}' RETURNING *) INSERT INTO {state} TABLE m; \
             ALTER TABLE jobs ATTACH PARTITION {state} FOR VALUES IN ('{state}')"
        )
    };
    world.write(&fill_and_attach("a")).await;
    world.write(&format!("BEGIN; SAVEPOINT s; {}; COMMIT", fill_and_attach("c"))).await;
    world
        .write(
            "ALTER TABLE jobs DETACH PARTITION rest; CREATE TABLE b PARTITION OF jobs FOR VALUES IN ('b'); \
             INSERT INTO jobs SELECT * FROM rest WHERE state = 'b'; DELETE FROM rest WHERE state = 'b'; \
             ALTER TABLE jobs ATTACH PARTITION rest DEFAULT",
        )
        .await;
    assert_eq!(world.fired("r", "id").await, json!([]));
    let errors = world.list("r", "errors").await;
    let told = errors.iter().filter(|it| it["message"].to_string().contains("taken to have moved"));
    assert_eq!(told.count(), 3, "{errors:?}");

    // A partition that is made for a new row, or beside a purge, carries nothing.
    world
        .write(
            "CREATE TABLE e PARTITION OF jobs FOR VALUES IN ('e'); INSERT INTO jobs VALUES (6, 'e');
             CREATE TABLE f PARTITION OF jobs FOR VALUES IN ('f'); DELETE FROM jobs WHERE id = 5",
        )
        .await;
    assert_eq!(world.fired("r", "id").await, json!([[6], [5]]));
}

async fn a_new_childs_rows_are_seen(place: Place) {
    let world = World::placed(
        place,
        &format!("{PAIR}; CREATE TABLE full_b (LIKE b); INSERT INTO full_b VALUES (9, 9)"),
    )
    .await;
    world.rule("each", "ON INSERT ON b").await;
    world.rule("unpaid", "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR 1 second PER k").await;
    let first = "INSERT INTO a VALUES (1, 1), (2, 2); CREATE TABLE b_1 (extra text) INHERITS (b);
        INSERT INTO b_1 VALUES (1, 1, 'x')";
    world.database.execute(first).await;
    world.wait_for("unpaid", 1).await;
    assert_eq!(world.fired("unpaid", "k").await, json!([[2]]));
    world.error("each", "the rows that public.b_1 then held were taken as inserts").await;

    // TimescaleDB gives each chunk a copy of its table's row triggers.
    let copy = "SELECT replace(pg_get_triggerdef(oid), 'public.b ', 'b_2 ') FROM pg_trigger
        WHERE tgrelid = 'b'::regclass AND tgname LIKE '%\\_row'";
    let copy = text(&world.database, copy).await;
    world
        .write(&format!(
            "CREATE TABLE b_2 () INHERITS (b); {copy}; INSERT INTO b_2 VALUES (3, 3);
             ALTER TABLE full_b INHERIT b; INSERT INTO full_b VALUES (4, 4);
             ALTER TABLE b_1 NO INHERIT b; INSERT INTO b_1 VALUES (5, 5)"
        ))
        .await;
    assert_eq!(world.fired("each", "k").await, json!([[1], [3], [4]]));
}

#[tokio::test]
async fn a_table_that_cannot_be_captured_whole_is_refused_and_can_be_polled() {
    let world = World::new(
        "CREATE FOREIGN DATA WRAPPER none; CREATE SERVER far FOREIGN DATA WRAPPER none;
         CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE near PARTITION OF t DEFAULT;
         CREATE ACCESS METHOD columnar TYPE TABLE HANDLER heap_tableam_handler;
         CREATE TABLE c (id int) USING columnar",
    )
    .await;
    let refusal = world.server.put("/v1/rules/c", world.body("ON INSERT ON c")).await.expect(422);
    let (_, poll) = refusal["detail"].as_str().unwrap().split_once("its source with ").unwrap();
    world.server.put("/v1/sources/default", serde_json::from_str(poll).unwrap()).await.expect(200);
    world.rule("c", "ON INSERT ON c").await;

    world.rule("t", "ON INSERT ON t").await;
    world.write("CREATE FOREIGN TABLE remote PARTITION OF t FOR VALUES IN (1) SERVER far").await;
    let words = "public.t cannot be captured whole: public.remote is a foreign table";
    world
        .wait_until("t", |rule| rule["problem"].as_str().is_some_and(|it| it.contains(words)))
        .await;
    let report = says(&world.database, &["doctor"], 1, words).await;
    assert!(report.contains("poll it instead"), "{report}");
    let refusal = world.server.put("/v1/rules/u", world.body("ON DELETE ON t")).await.expect(422);
    assert!(refusal["detail"].as_str().unwrap().contains(words), "{refusal}");
}
