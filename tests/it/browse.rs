//! The routes that front ends look around with, and the console's files.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Database, Server};

async fn serve(sql: &str) -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute(sql).await;
    let server = Server::start(&database).await;
    (database, server)
}

#[tokio::test]
async fn the_console_is_served_without_a_token_under_a_strict_policy() {
    let (_database, mut server) = serve("").await;
    let viewer = server.put("/v1/tokens/v", json!({"role": "viewer"})).await.expect(201);
    assert_eq!(server.get("/v1/me").await.expect(200), json!({"role": "admin"}));
    server.token = viewer["token"].as_str().unwrap().into();
    assert_eq!(server.get("/v1/me").await.expect(200), json!({"role": "viewer"}));

    server.token.clear();
    let page = server.get("/").await;
    assert!(page.status == 200 && page.text.contains("console/main.js"));
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    let script = server.get("/console/main.js").await;
    assert_eq!(script.headers["content-type"], "text/javascript; charset=utf-8");
    let again = server.send(Method::GET, "/console/main.js", |request| {
        request.header("if-none-match", &script.headers["etag"])
    });
    assert_eq!(again.await.status, 304);
    server.get("/console/..%2Fpackage.json").await.expect(404);
}

#[tokio::test]
async fn tables_are_listed_as_a_rule_would_write_them() {
    let (_database, server) = serve(
        r#"CREATE SCHEMA shop; CREATE TABLE shop."Orders" ("Total" numeric(9, 2), gone int);
           ALTER TABLE shop."Orders" DROP gone; CREATE VIEW v AS SELECT 1; CREATE TABLE bare ();
           CREATE TABLE parted (n int) PARTITION BY LIST (n);
           CREATE TABLE part PARTITION OF parted DEFAULT"#,
    )
    .await;
    assert_eq!(
        json!(server.list("/v1/tables?limit=1").await),
        json!([
            {"name": "bare", "columns": []},
            {"name": "parted", "columns": [{"name": "n", "written": "n", "type": "integer"}]},
            {"name": "shop.\"Orders\"",
             "columns": [{"name": "Total", "written": "\"Total\"", "type": "numeric(9,2)"}]},
        ])
    );
}

#[tokio::test]
async fn a_tahs_values_come_as_bins_categories_or_points() {
    let (_database, server) = serve(
        "CREATE TABLE t AS SELECT n, (n % 10)::float8 AS digit, CASE WHEN n % 4 = 0 THEN 'a' ELSE 'b' END AS kind
         FROM generate_series(1, 6000) n;
         INSERT INTO t VALUES (NULL, 'NaN', NULL)",
    )
    .await;
    let values = async |name: &str, columns: Value| {
        let body = json!({"table": "t", "columns": columns, "generate": {}});
        server.put(&format!("/v1/tahs/{name}"), body).await.expect(201);
        let values = server.get(&format!("/v1/tahs/{name}/values")).await.expect(200);
        assert_eq!((&values["rows"], &values["columns"]), (&json!(6000), &columns));
        values
    };
    let each =
        Vec::from_iter((0..10).map(|digit| json!({"min": digit, "max": digit, "rows": 600})));
    assert_eq!(values("digit", json!(["digit"])).await["bins"], json!(each));
    let threes = (0..2000).map(|i| json!({"min": 3 * i + 1, "max": 3 * i + 3, "rows": 3}));
    assert_eq!(values("n", json!(["n"])).await["bins"], Value::from_iter(threes));
    assert_eq!(
        values("kind", json!(["kind"])).await["categories"],
        json!([{"value": "b", "rows": 4500}, {"value": "a", "rows": 1500}])
    );
    let pairs = values("pairs", json!(["n", "digit"])).await;
    let points: Vec<[i64; 2]> = serde_json::from_value(pairs["points"].clone()).unwrap();
    assert!(points.len() == 2000 && points.iter().all(|[n, digit]| n % 10 == *digit));
    server.get("/v1/tahs/none/values").await.expect(404);
}

#[tokio::test]
async fn firings_are_counted_over_time_and_found_by_id_with_their_deliveries() {
    let (database, server) = serve("CREATE TABLE t (n int)").await;
    server.put("/v1/actions/a", json!({"kind": "sql", "sql": "SELECT 1"})).await.expect(201);
    for (name, source) in [("all", "ON INSERT ON t DO a"), ("big", "ON INSERT ON t IF n > 2")] {
        server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await.expect(201);
    }
    database.execute("INSERT INTO t VALUES (1), (2), (3)").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    let firings = server.list("/v1/firings?rule=all").await;
    let id = firings[0]["id"].as_str().unwrap();
    assert_eq!(server.get(&format!("/v1/firings/{id}")).await.expect(200), firings[0]);
    server.get("/v1/firings/none").await.expect(404);

    let mut deliveries = server.list("/v1/deliveries").await;
    let ids = |deliveries: &[Value]| Value::from_iter(deliveries.iter().map(|d| d["id"].clone()));
    assert_eq!(
        ids(&server.list(&format!("/v1/deliveries?firing={id}")).await),
        ids(&deliveries[..1])
    );
    deliveries.reverse();
    assert_eq!(ids(&server.list("/v1/deliveries?order=desc&limit=2").await), ids(&deliveries));

    let aged = format!(
        "UPDATE watchword.firings SET fired_at = now() - interval '1 day' WHERE id = '{id}'"
    );
    database.execute(&aged).await;
    for (query, buckets, total) in
        [("", 60, 3), ("rule=big", 60, 1), ("step=3600&buckets=30", 30, 4)]
    {
        let counts = server.get(&format!("/v1/firings/counts?{query}")).await.expect(200);
        let timeline = counts["timeline"].as_array().unwrap();
        let sum: i64 = timeline.iter().map(|bucket| bucket["count"].as_i64().unwrap()).sum();
        assert_eq!((timeline.len(), sum, &counts["complete"]), (buckets, total, &json!(true)));
    }
    server.get("/v1/firings/counts?step=2678400&buckets=1000").await.expect(200);
    server.get("/v1/firings/counts?step=0").await.expect(400);
}

#[tokio::test]
async fn a_checked_rule_shows_the_structure_of_its_pattern() {
    fn drawn(part: &Value) -> String {
        let list = |name: &str| part[name].as_array().unwrap().iter();
        let words = [&part["name"], &part["text"]].into_iter().chain(list("clauses"));
        let words = words.filter_map(|word| word.as_str().map(String::from));
        format!("({})", words.chain(list("parts").map(drawn)).collect::<Vec<_>>().join(" | "))
    }
    let (_database, server) = serve("CREATE TABLE t (n int)").await;
    let source = "DEFINE EVENT up AS INSERT ON t IF n > 1;
        ON up+ FOLLOWED-BY NOT (DELETE ON t) FOR 1 hour PER n";
    let checked = server.post("/v1/check", json!({"source": source})).await.expect(200);
    assert_eq!(
        drawn(&checked["pattern"]),
        "(FOLLOWED-BY | PER n | (+ | (up | INSERT ON t | IF n > 1)) | (NOT FOR 1 hour | (DELETE ON t)))"
    );
}
