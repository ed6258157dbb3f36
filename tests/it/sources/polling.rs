//! Tables that cannot have triggers.

use serde_json::json;

use super::{Hub, as_role, database};
use crate::harness::eventually;

#[tokio::test]
async fn a_rule_on_a_foreign_table_fires_once_per_row() {
    let (mut hub, far) = (Hub::new().await, database().await);
    let sql = "SELECT current_setting('unix_socket_directories'), current_setting('port'), current_database()::text";
    let place = far.connect().await.query_one(sql, &[]).await.unwrap();
    let [host, port, name] = [0, 1, 2].map(|column| place.get::<_, String>(column));
    let gateway = format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', port '{port}', dbname '{name}');
         CREATE USER MAPPING FOR postgres SERVER far;
         CREATE FOREIGN TABLE f (k int, n int) SERVER far OPTIONS (table_name 'a')",
        host.trim_matches('"')
    );
    hub.home.execute(&gateway).await;
    far.execute("INSERT INTO a VALUES (1, -1)").await;
    assert!(
        hub.refusal("ON INSERT ON f").await.contains("name it under `poll` at /v1/sources/default")
    );
    let poll = json!({"poll": {"f": {"column": "k", "overlap": 10}}});
    hub.server.put("/v1/sources/default", poll).await.expect(200);
    assert!(hub.refusal("ON UPDATE ON f").await.contains("shows only that a row is new"));
    let warning = &hub.rule("r", "ON INSERT ON f").await["warnings"][0];
    assert!(
        warning["message"].as_str().unwrap().contains("more than 10 below the highest"),
        "{warning}"
    );

    let slow = far.connect().await;
    slow.batch_execute("BEGIN; INSERT INTO a VALUES (2, 2)").await.unwrap();
    far.execute("INSERT INTO a VALUES (3, 3), (3, 3)").await;
    assert_eq!(hub.fired("r").await, json!([[3], [3]]));
    hub.server.kill();
    slow.batch_execute("COMMIT; UPDATE a SET n = 0 WHERE k IN (1, 3)").await.unwrap();
    hub.server.restart().await;
    assert_eq!(hub.fired("r").await, json!([[3], [3], [2]]));

    hub.rule("r", "ON INSERT ON f IF n % 1000 = 0").await;
    far.execute("INSERT INTO a SELECT n, n FROM generate_series(4, 12000) n").await;
    assert_eq!(hub.fired("r").await.as_array().unwrap().len(), 3 + 12);
    assert_eq!(hub.server.get("/v1/rules/r").await.json["stats"]["steps"][0]["seen"], 12_000);

    let poll = |column| json!({"poll": {"f": {"column": column, "overlap": 5000}}});
    hub.server.put("/v1/sources/default", poll("k")).await.expect(200);
    far.execute("INSERT INTO a VALUES (12001, 0)").await;
    assert_eq!(hub.fired("r").await.as_array().unwrap().len(), 3 + 12 + 1);
    hub.server.put("/v1/sources/default", poll("n")).await.expect(409);
    hub.server.put("/v1/sources/default", json!({})).await.expect(409);
    hub.home.execute("DROP FOREIGN TABLE f").await;
    eventually("the rule to break", async || {
        (hub.server.get("/v1/rules/r").await.json["state"] == "broken").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_read_only_role_is_polled_by_time_and_nothing_is_installed() {
    let (hub, replica) = (Hub::new().await, database().await);
    replica
        .execute(
            "CREATE TYPE mood AS ENUM ('low', 'high');
             CREATE TABLE t (n int PRIMARY KEY, m mood, tags text[], at timestamp DEFAULT now())",
        )
        .await;
    let url = as_role(
        &replica,
        "GRANT SELECT ON a, t TO ROLE; ALTER USER ROLE SET default_transaction_read_only = on",
    )
    .await;
    hub.server.put("/v1/sources/replica", json!({"url": url})).await.expect(422);
    hub.add("replica", json!({"url": url, "read_only": true, "poll": {"t": {"column": "at"}}}))
        .await;
    assert!(hub.refusal("ON INSERT ON replica:a").await.contains("only read"));
    hub.rule("r", "ON (INSERT ON replica:t IF m > 'low' AND cardinality(tags) = 1) AND INSERT ON a WITHIN 1 hour").await;
    replica
        .execute("INSERT INTO t VALUES (1, 'low', '{x}'), (2, 'high', '{x}'), (3, 'high', '{}')")
        .await;
    hub.sync().await;
    hub.home.execute("INSERT INTO a VALUES (0, 9)").await;

    assert_eq!(hub.fired("r").await, json!([[2, 9]]));
    assert_eq!(hub.firings("r").await[0]["events"][0]["new"]["tags"], json!(["x"]));
    assert_eq!(
        replica.count("SELECT count(*) FROM pg_namespace WHERE nspname = 'watchword'").await,
        0
    );
}

#[tokio::test]
async fn a_polled_answer_is_not_sorted_before_its_question() {
    let hub = Hub::new().await;
    hub.server
        .put("/v1/sources/default", json!({"poll": {"b": {"column": "k"}}}))
        .await
        .expect(200);
    hub.rule("r", "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR 3 seconds PER k").await;
    hub.home
        .execute(
            "DO $$ BEGIN FOR k IN 1..12 LOOP
                 INSERT INTO a VALUES (k, k); COMMIT; INSERT INTO b SELECT k, k WHERE k < 12; COMMIT;
                 PERFORM pg_sleep(0.1);
             END LOOP; END $$",
        )
        .await;
    eventually("the true absence", async || hub.firings("r").await.pop()).await;
    assert_eq!(hub.fired("r").await, json!([[12]]));
}
