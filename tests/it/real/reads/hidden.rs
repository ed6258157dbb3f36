//! Row-level security that hides rows from Watchword's role is never taken for rows that are not there.

use serde_json::{Value, json};

use super::World;
use crate::harness::eventually;

const SCHEMA: &str = "CREATE TABLE orders (id int PRIMARY KEY);
    CREATE TABLE payments (id int PRIMARY KEY, at timestamptz DEFAULT now() + '1 day', seen bool)
        PARTITION BY RANGE (id);
    CREATE TABLE payments_0 PARTITION OF payments DEFAULT;
    ALTER TABLE payments_0 ENABLE ROW LEVEL SECURITY;
    INSERT INTO payments VALUES (1), (2);
    CREATE TABLE polled (id int PRIMARY KEY);
    CREATE TABLE notes (id int REFERENCES orders);
    CREATE VIEW of_owner AS SELECT * FROM payments;
    CREATE VIEW of_ours AS SELECT * FROM payments; ALTER VIEW of_ours OWNER TO ROLE_;
    CREATE FUNCTION is_paid(n int) RETURNS bool LANGUAGE plpgsql
        AS 'BEGIN RETURN EXISTS (SELECT FROM payments WHERE id = n); END';
    CREATE FUNCTION is_strictly_paid(n int) RETURNS bool STRICT LANGUAGE sql AS 'SELECT is_paid(n)';
    CREATE FUNCTION is_paid_for_owner(n int) RETURNS bool SECURITY DEFINER LANGUAGE sql
        AS 'SELECT EXISTS (SELECT FROM payments WHERE id = n)';
    CREATE PROCEDURE see(n int) LANGUAGE plpgsql AS 'BEGIN UPDATE payments SET seen = true WHERE id = n; END'";

const HIDE: &str =
    "ALTER TABLE payments ENABLE ROW LEVEL SECURITY; ALTER TABLE polled ENABLE ROW LEVEL SECURITY;
    CREATE POLICY tenant ON payments USING (id = current_setting('app.tenant', true)::int)";

const UNPAID: &str =
    "ON INSERT ON orders IF NOT EXISTS (SELECT FROM payments p WHERE p.id = NEW.id)";

/// The rules that read a table which [`HIDE`] hides.
const READERS: [(&str, &str); 6] = [
    ("subquery", UNPAID),
    ("view", "ON INSERT ON orders IF id NOT IN (SELECT o.id FROM of_ours o)"),
    ("function", "ON INSERT ON orders IF NOT is_paid(id)"),
    ("due", "ON payments DUE at"),
    ("while", "DEFINE INTERVAL open AS payments WHILE seen IS NULL PER id; ON open LASTS 1 day"),
    ("polled", "ON INSERT ON polled"),
];

fn sql(statement: &str) -> Value {
    json!({"kind": "sql", "sql": statement, "retry": {"attempts": 1}})
}

/// The statements that a refusal says to run.
fn cure(refusal: &str) -> &str {
    assert!(refusal.contains("row-level security hides rows of public."), "{refusal}");
    refusal.split_once("run: ").unwrap().1.split_once(", or else").unwrap().0
}

async fn world(more: &str) -> World {
    let world = World::with_role(&format!("{SCHEMA}; {more}")).await;
    let poll = json!({"poll": {"polled": {"column": "id"}}});
    world.server.put("/v1/sources/default", poll).await.expect(200);
    world
}

#[tokio::test]
async fn what_a_policy_would_hide_rows_from_is_refused_until_its_cure_is_run() {
    let world = world(HIDE).await;
    let (server, database) = (&world.server, &world.database);
    let refusal =
        |reply: crate::harness::Reply| reply.expect(422)["detail"].as_str().unwrap().to_owned();
    let put = async |source: &str| server.put("/v1/rules/r", json!({"source": source})).await;
    for (_, source) in READERS {
        cure(&refusal(put(source).await));
    }
    let (query, tah) = (
        json!({"table": "payments", "where": "id > 0"}),
        json!({"table": "payments", "column": "id", "generate": {}}),
    );
    cure(&refusal(server.post("/v1/query", query.clone()).await));
    cure(&refusal(server.put("/v1/tahs/ids", tah.clone()).await));
    let backtest = async || {
        let source = json!({"source": "ON INSERT ON payments"});
        let path = format!(
            "/v1/backtests/{}",
            server.post("/v1/backtests", source).await.json["id"].as_str().unwrap()
        );
        let ended =
            async || Some(server.get(&path).await.json).filter(|it| it["state"] != "running");
        eventually("the backtest", ended).await
    };
    cure(&backtest().await.to_string());

    // These see every row, or read none.
    world
        .rule(
            "owner",
            "ON INSERT ON orders IF is_paid_for_owner(id) AND id IN (SELECT o.id FROM of_owner o)",
        )
        .await;
    world.rule("inserts", "ON INSERT ON payments").await;
    database
        .execute(
            "ALTER TABLE orders ENABLE ROW LEVEL SECURITY; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
             CREATE POLICY anyone ON notes FOR INSERT WITH CHECK (id > 0)",
        )
        .await;
    server.put("/v1/actions/note", sql("INSERT INTO notes VALUES ($1)")).await.expect(201);

    database.execute(cure(&refusal(put(UNPAID).await))).await;
    let mark = sql("UPDATE payments SET seen = true WHERE id = $1");
    database.execute(cure(&refusal(server.put("/v1/actions/mark", mark.clone()).await))).await;
    server.put("/v1/actions/mark", mark).await.expect(201);
    world.rule("paid", "ON INSERT ON orders IF is_paid(id) DO mark[id], note[id]").await;
    world.rule("unpaid", UNPAID).await;
    world.write("INSERT INTO orders VALUES (1), (3)").await;
    for (rule, id) in [("owner", 1), ("paid", 1), ("unpaid", 3)] {
        assert_eq!(world.fired(rule).await, [id], "{rule}");
    }
    for action in ["mark", "note"] {
        world.delivery(action, |it| it["state"] == "delivered").await;
    }
    assert_eq!(
        database.count("SELECT count(*) FROM payments JOIN notes USING (id) WHERE seen").await,
        1
    );
    assert_eq!(server.post("/v1/query", query).await.expect(200)["count"], 2);
    assert_eq!(backtest().await["state"], "done");

    database.execute("CREATE POLICY narrow ON payments AS RESTRICTIVE USING (id > 1)").await;
    assert!(
        refusal(put(UNPAID).await).contains("the restrictive policy narrow on public.payments")
    );

    let role = database.url.rsplit('/').next().unwrap();
    database.execute(&format!("ALTER TABLE polled OWNER TO {role}")).await;
    put("ON INSERT ON polled").await.expect(201);
    database.execute("ALTER TABLE polled FORCE ROW LEVEL SECURITY").await;
    cure(world.becomes("r", "broken").await["problem"].as_str().unwrap());
}

#[tokio::test]
async fn a_policy_that_comes_later_breaks_rules_and_their_rows_fire_once_it_is_mended() {
    let world = world("").await;
    let (server, database) = (&world.server, &world.database);
    let strict = ("strict", "ON INSERT ON orders IF NOT is_strictly_paid(id)");
    let rules = [&READERS[..], &[strict]].concat();
    for (name, source) in &rules {
        world.rule(name, source).await;
    }
    let query = json!({"kind": "query", "table": "payments", "where": "id = $id$", "then": "value",
        "retry": {"attempts": 1}});
    let actions = [
        ("mark", sql("UPDATE payments SET seen = true WHERE id = $1")),
        ("call", sql("CALL see($1)")),
        ("value", sql("SELECT $1::jsonb")),
        ("query", query),
    ];
    for (name, action) in &actions {
        server.put(&format!("/v1/actions/{name}"), action.clone()).await.expect(201);
    }
    let calls = "mark[id], call[id], value[(SELECT count(*) FROM payments)], query[id]";
    world.rule("acts", &format!("ON INSERT ON orders IF id = 1 DO {calls}")).await;

    database
        .execute(&format!(
            "{HIDE}; INSERT INTO orders VALUES (1), (3); INSERT INTO polled VALUES (3)"
        ))
        .await;
    for (name, _) in &rules {
        cure(world.becomes(name, "broken").await["problem"].as_str().unwrap());
        assert!(world.fired(name).await.is_empty(), "{name}");
    }
    for (name, _) in &actions {
        cure(&world.delivery(name, |it| it["state"] == "dead").await.to_string());
    }
    let checks = world.doctor("default", "reads").await;
    for name in READERS.map(|(name, _)| name).into_iter().chain(["mark"]) {
        cure(checks.iter().find(|check| check.contains(&format!("{name:?}"))).expect(name));
    }

    let role = database.url.rsplit('/').next().unwrap();
    database.execute(&format!("ALTER ROLE {role} BYPASSRLS")).await;
    for (name, _) in &rules {
        world.becomes(name, "active").await;
    }
    world.sync().await;
    for name in ["subquery", "view", "function", "strict", "polled"] {
        assert_eq!(
            (world.fired(name).await, world.errors(name).await),
            (vec![3], vec![]),
            "{name}"
        );
    }
    assert_eq!(world.doctor("default", "reads").await, [""; 0]);
}
