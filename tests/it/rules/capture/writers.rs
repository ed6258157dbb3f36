//! What rules are told of the session that writes.

use super::*;

in_both_places! {
    a_rule_is_told_the_writers_roles_and_settings,
}

async fn a_rule_is_told_the_writers_roles_and_settings(place: Place) {
    let [clerk, admin, owner] =
        ["clerk", "admin", "owner"].map(|it| format!("{it}_{}", place.source()));
    let mut world = World::placed(
        place,
        &format!(
            "CREATE ROLE {admin}; CREATE ROLE {owner}; CREATE ROLE {clerk} LOGIN IN ROLE {admin};
             CREATE TABLE a (k int) PARTITION BY HASH (k); CREATE TABLE b (k int); CREATE TABLE c (k int);
             CREATE TABLE a_0 PARTITION OF a FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             CREATE TABLE staff AS SELECT '{clerk}' AS login, 'Ada' AS name; GRANT ALL ON a, b, c TO PUBLIC;
             CREATE FUNCTION add(int) RETURNS void SECURITY DEFINER LANGUAGE sql AS 'INSERT INTO a VALUES ($1)';
             ALTER FUNCTION add OWNER TO {owner}"
        ),
    )
    .await;
    let facts = "session_user, current_user, current_setting('app.User_Id', true)";
    let name = "(SELECT name FROM staff WHERE login = session_user)";
    for (rule, source) in [
        ("who", &*format!("ON INSERT ON a DO hook[k, {facts}]")),
        (
            "staff",
            &format!("ON INSERT ON a IF {name} = 'Ada' AND upper(current_user) LIKE 'ADMIN%'"),
        ),
        (
            "own",
            "ON (INSERT ON a PER k) AS x FOLLOWED-BY (INSERT ON b PER k IF session_user = x.session_user) WITHIN 1 day",
        ),
        ("wiped", "ON TRUNCATE ON b IF current_setting('application_name') = 'cleaner'"),
        ("bulk", "ON INSERT ON b IF k = 200 AND session_user <> 'postgres'"),
        ("plain", "ON INSERT ON c"),
    ] {
        world.rule(rule, source).await;
    }
    let clerks = as_role(&world.database, &clerk);
    world.database.execute("INSERT INTO a VALUES (1)").await;
    clerks
        .execute(&format!(
            "SET app.user_id = 'a \"b\" é'; INSERT INTO a VALUES (2); SELECT add(3); SET ROLE {admin}; INSERT INTO a VALUES (4)"
        ))
        .await;
    world.sync().await;
    let hooks = world.receiver.wait_for(4).await;
    let mut told = Vec::from_iter(hooks.iter().map(|hook| hook.json["data"]["args"].clone()));
    told.sort_by_key(|args| args[0].as_i64());
    let id = "a \"b\" é";
    let expected = json!([
        [1, "postgres", "postgres", null],
        [2, clerk, clerk, id],
        [3, clerk, owner, id],
        [4, clerk, admin, id]
    ]);
    assert_eq!(json!(told), expected);
    assert_eq!(world.fired("staff", "k").await, json!([[4]]));

    // A partial match keeps its writer, and no other table's rows have one.
    world.server.stop().await;
    clerks.execute("INSERT INTO c VALUES (1); INSERT INTO b SELECT generate_series(1, 300)").await;
    let last = "SELECT coalesce(reason, 'none') FROM watchword.log WHERE new_rows = '(1)' ORDER BY seq DESC LIMIT 1";
    assert_eq!(text(&world.database, last).await, "none");
    world.server.restart().await;
    world.write("TRUNCATE b;\nSET application_name = cleaner;\nTRUNCATE b").await;
    assert_eq!(world.fired("own", "k").await, json!([[2, 2], [3, 3], [4, 4]]));
    assert_eq!(world.fired("bulk", "k").await, json!([[200]]));
    assert_eq!(world.firings("wiped").await.len(), 1);
}

#[tokio::test]
async fn a_function_that_would_read_our_session_is_refused() {
    let world = World::new(
        "CREATE TABLE t (k text); CREATE SCHEMA auth;
         CREATE FUNCTION auth.jwt() RETURNS jsonb LANGUAGE sql AS $$SELECT current_setting('request.jwt.claims', true)::jsonb$$;
         CREATE FUNCTION auth.uid() RETURNS text RETURN auth.jwt() ->> 'sub';
         CREATE VIEW mine AS SELECT k FROM t WHERE k = auth.uid();
         CREATE FUNCTION has_any() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN EXISTS (TABLE mine); END';
         CREATE FUNCTION setting(name text) RETURNS text RETURN current_setting(name, true);
         CREATE FUNCTION run(sql text, OUT found text) LANGUAGE plpgsql AS 'BEGIN EXECUTE sql INTO found; END';
         CREATE FUNCTION region() RETURNS text RETURN current_setting('shop.region', true);
         DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET shop.region = north', current_database()); END$$",
    )
    .await;
    for source in [
        "ON INSERT ON t DO hook[auth.uid()]",
        "ON INSERT ON t IF EXISTS (SELECT WHERE k = auth.uid())",
        "ON INSERT ON t IF k IN (SELECT m.k FROM mine m)",
        "ON INSERT ON t IF has_any()",
        "ON INSERT ON t IF k = setting('app.user')",
    ] {
        let problem = world.server.put("/v1/rules/r", world.body(source)).await.expect(422);
        assert_eq!(problem["diagnostics"][0]["code"], "not_the_writers", "{problem}");
    }
    let rule = world.rule("opaque", "ON INSERT ON t IF k = run('SELECT 1')").await;
    assert_eq!(rule["warnings"][0]["code"], "opaque_function", "{rule}");
    let claims = "current_setting('request.jwt.claims', true)::jsonb ->> 'sub'";
    world.rule("r", &format!("ON INSERT ON t IF k = {claims} AND region() = 'north'")).await;
    world
        .write(r#"SET request.jwt.claims = '{"sub": "7"}'; INSERT INTO t VALUES ('6'), ('7')"#)
        .await;
    assert_eq!(world.fired("r", "k").await, json!([["7"]]));
    let backtest =
        world.server.post("/v1/backtests", json!({"source": world.get("r").await["source"]})).await;
    assert!(backtest.text.contains("no record of who wrote a row"), "{}", backtest.text);
}

#[tokio::test]
async fn a_rule_that_was_stored_before_writers_were_captured_gets_them_or_a_warning() {
    let mut world = World::new("CREATE TABLE t (k text); CREATE TABLE u (k text)").await;
    world.rule("told", "ON INSERT ON t IF k = 'first'").await;
    world.rule("warned", "ON INSERT ON u IF k = 'second'").await;
    world.server.stop().await;
    let reworded = "replace(replace(exact, '''first''', 'lower(current_setting(''App.name'')) || session_user'),
        '''second''', 'pg_trigger_depth()::text')";
    world
        .database
        .execute(&format!(
            "UPDATE watchword.rules SET exact = {reworded}; UPDATE watchword.rule_revisions SET exact = {reworded};
             DELETE FROM watchword.migrations WHERE version = 16"
        ))
        .await;
    world.server.restart().await;
    world
        .until("EXISTS (SELECT FROM watchword.capture_details WHERE cardinality(writer) = 2)")
        .await;
    world
        .write("SET app.name = 'X'; INSERT INTO t VALUES ('xpostgres'); INSERT INTO u VALUES ('0')")
        .await;
    assert_eq!(world.fired("told", "k").await, json!([["xpostgres"]]));
    assert_eq!(world.fired("warned", "k").await, json!([["0"]]));
    assert_eq!(world.get("warned").await["warnings"][0]["code"], "not_the_writers");
}
