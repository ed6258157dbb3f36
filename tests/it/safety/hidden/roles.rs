//! How far a viewer and an operator reach.

use serde_json::{Value, json};

use super::{World, assert_unmarked};
use crate::harness::Reply;

const MORE: &str = "ALTER TABLE users ADD age int, ADD pin int, ADD scan text;
    INSERT INTO users (id, age, pin) SELECT n, n, n FROM generate_series(1, 60) n;
    CREATE TABLE salaries AS SELECT n AS id, n * 1000 AS pay FROM generate_series(1, 60) n;
    CREATE FUNCTION pay_of(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT pay FROM salaries WHERE id = $1'";

const STORED: &str = "ON INSERT ON users IF age IS \"high\" AND (SELECT max(pay) FROM salaries) > 100 \
    AND encrypted_password <> ''";

async fn world() -> World {
    let world = World::new(MORE).await;
    let lists = json!({"exclude_columns": ["users.scan"], "hide_columns": ["users.pin"]});
    world.put("sources/default", lists).await;
    world.rule("stored", STORED).await;
    world
}

/// A condition on a table, sent by every way that takes one.
async fn send(world: &World, table: &str, condition: &str) -> [Reply; 5] {
    let (server, source) = (&world.server, format!("ON INSERT ON {table} IF {condition}"));
    let tah = json!({"table": table, "column": "id", "generate": {"where": condition}});
    let concept = json!({"table": table, "subject": "row", "term": "odd", "means": condition});
    [
        server.post("/v1/check", json!({"source": source})).await,
        server.post("/v1/backtests", json!({"source": source})).await,
        server.post("/v1/query", json!({"table": table, "where": condition})).await,
        server.put("/v1/tahs/mine?dry_run=true", tah).await,
        server.put("/v1/concepts/mine?dry_run=true", concept).await,
    ]
}

#[track_caller]
fn assert_refused(reply: &Reply, why: &str) {
    let detail = reply.json["detail"].as_str().unwrap_or_default();
    assert!(reply.status == 403 && detail.contains(why), "{why}: {}", reply.text);
}

#[tokio::test]
async fn an_operator_writes_only_plain_sql_on_the_visible_columns_of_named_tables() {
    let mut world = world().await;
    world.server.token = world.token("operator").await;
    for (table, condition, why) in [
        ("salaries", "id > 0", "no stored rule, TAH or concept names a table salaries"),
        ("nothing", "id > 0", "names a table nothing"),
        ("watchword.actions", "name > ''", "names a table"),
        ("users", "encrypted_password LIKE 'M%'", "users.encrypted_password is hidden"),
        ("users", "length(\"apiKey\") > 3", "is hidden"),
        ("users", "pin > 3", "users.pin is hidden"),
        ("users", "scan IS NULL", "users.scan is excluded"),
        ("users", "id IN (SELECT id FROM salaries)", "subquery"),
        ("users", "EXISTS (TABLE salaries)", "subquery"),
        ("users", "pay_of(id) > 0", "pay_of is not one of"),
        ("users", "random() < 2", "random is not one of"),
        ("users", "current_setting('port') > ''", "current_setting is not one of"),
        ("users", "current_setting('app.key') > ''", "TRUE) is not one of"),
        ("users", "email::regclass IS NULL", "casts to regclass"),
        ("users", "settings::text LIKE '%M%'", "may hold hidden keys"),
        ("users", "settings ->> 'smtp' LIKE '%M%'", "is an object"),
        ("users", "settings -> 'smtp' ->> 'password' LIKE 'M%'", "the key password is hidden"),
    ] {
        send(&world, table, condition).await.iter().for_each(|reply| assert_refused(reply, why));
    }
    for condition in [
        "age > 3 AND lower(email) LIKE 'ada%' AND round(age / 2.0) IN (5, 6, 7, 8, 9, 10, 11)",
        "settings ->> 'theme' = 'dark' AND coalesce(tokens_used, 0) BETWEEN 1 AND 5",
        "extract(year FROM at) > 2000 AND substring(email FROM 1 FOR 2) = 'ad' AND age::text <> ''",
    ] {
        for reply in send(&world, "users", condition).await {
            assert!(reply.status < 300, "{condition}: {}", reply.text);
            assert_unmarked(&reply.json);
        }
    }

    let put = async |body: Value| world.server.put("/v1/tahs/mine", body).await;
    for (body, why) in [
        (json!({"table": "users", "column": "pin", "generate": {}}), "is hidden"),
        (json!({"table": "users", "column": "apiKey", "generate": {}}), "is hidden"),
        (json!({"table": "users", "column": "users::text", "generate": {}}), "users is no column"),
        (json!({"table": "users", "column": "email", "generate": {"by": ["pin"]}}), "is hidden"),
        (json!({"query": "SELECT pay FROM salaries", "generate": {}}), "names a table salaries"),
        (json!({"query": "SELECT age FROM users, salaries", "generate": {}}), "more than SELECT"),
    ] {
        assert_refused(&put(body).await, why);
    }
    put(json!({"query": "SELECT age * 2 FROM users WHERE id > 3", "generate": {}}))
        .await
        .expect(201);
    for more in [
        json!({"at_least_sum": {"column": "pin", "value": 9}}),
        json!({"unacceptable_list": {"pin": [1]}}),
    ] {
        let mut query = json!({"table": "users", "where": "age = 1"});
        query.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert_refused(&world.server.post("/v1/query", query).await, "users.pin is hidden");
    }
}

#[tokio::test]
async fn an_operator_backtests_regenerates_and_edits_what_an_admin_stored() {
    let mut world = world().await;
    let query = "SELECT pay FROM salaries JOIN users USING (id)";
    world.put("tahs/pay", json!({"query": query, "generate": {}})).await;
    world.server.token = world.token("operator").await;

    let exact = world.get("rules/stored").await["exact"].as_str().unwrap().to_owned();
    for source in [STORED, &exact, &STORED.replace("high", "very low").replace("100", "5")] {
        let id = world.backtest(source).await;
        assert!(world.get(&format!("backtests/{id}")).await["count"].as_i64() > Some(0));
    }
    for (from, to, why) in [("max(pay)", "min(pay)", "subquery"), ("<> ''", "> 'M'", "is hidden")] {
        let changed = json!({"source": STORED.replace(from, to)});
        assert_refused(&world.server.post("/v1/backtests", changed).await, why);
    }

    world.server.post("/v1/tahs/pay/regenerate", json!({})).await.expect(200);
    let edits = json!({"edits": [{"move_cut": {"node": "very high", "to": 58000}}]});
    let mut tah = world.server.post("/v1/tahs/pay/edit", edits).await.expect(200);
    world.put("tahs/pay", tah.clone()).await;
    world.put("tahs/pay", json!({"query": query, "generate": {"terms": ["little", "much"]}})).await;
    tah["query"] = query.replace("SELECT pay", "SELECT pin").into();
    assert_refused(&world.server.put("/v1/tahs/pay", tah).await, "more than SELECT");
}

#[tokio::test]
async fn a_viewer_learns_of_a_table_once_something_is_stored_on_it() {
    let mut world = world().await;
    let backtest = world.backtest("ON INSERT ON salaries").await;
    world.put("tahs/pins", json!({"table": "users", "column": "pin", "generate": {}})).await;
    let keys = json!({"table": "users", "column": "apiKey", "generate": {}});
    let refused = world.server.put("/v1/tahs/keys", keys).await;
    assert!(refused.status == 422 && refused.text.contains("reveal_columns"), "{}", refused.text);
    let viewer = world.token("viewer").await;
    let admin = std::mem::replace(&mut world.server.token, viewer.clone());

    let check = async |world: &World, source: &str| {
        world.server.post("/v1/check", json!({"source": source})).await
    };
    let rich = "ON INSERT ON salaries IF pay IS \"very high\"";
    assert_refused(&check(&world, rich).await, "names a table salaries");
    assert_refused(&check(&world, "ON INSERT ON users IF pin IS \"high\"").await, "is hidden");
    check(&world, "ON INSERT ON users IF age IS \"low\"").await.expect(200);
    check(&world, "ON INSERT ON users IF agee > 1").await.expect(422);
    for path in [
        format!("backtests/{backtest}"),
        format!("backtests/{backtest}/firings"),
        "tahs/pins/values".into(),
    ] {
        assert_refused(&world.server.get(&format!("/v1/{path}")).await, "needs the role admin");
    }
    let tables = world.get("tables").await["items"].clone();
    let columns = tables[0]["columns"].as_array().unwrap().iter().map(|it| it["name"].clone());
    let visible = json!(["id", "email", "tokens_used", "ssn", "settings", "at", "age"]);
    assert_eq!((Value::from_iter(columns), &tables[1]), (visible, &Value::Null));

    world.server.token = admin;
    world.put("tahs/pay", json!({"table": "salaries", "column": "pay", "generate": {}})).await;
    world.server.token = viewer;
    check(&world, rich).await.expect(200);
    world.get(&format!("backtests/{backtest}/firings")).await;
}
