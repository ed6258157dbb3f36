//! Terms over several columns and the cooperative operators, as PostgreSQL evaluates them.

use serde_json::{Value, json};

use super::{
    PORTS, assert_says, classes, column, fired, firings, put_ports, put_rule, serve, serve_real,
};

#[tokio::test]
async fn a_term_over_several_columns_holds_for_the_rows_that_its_node_counted() {
    let (database, server) = serve(
        "CREATE TABLE spots (lat float8, lon real, at timestamptz, n int);
         INSERT INTO spots SELECT 40 + i % 3 * 4 + sin(i) / 9, -70 - i % 3 + cos(i * 7) / 9,
             '2020-01-01Z'::timestamptz + i * 37 % 101 * interval '1 hour', i * 13 % 47 - 20
         FROM generate_series(1, 150) i",
    )
    .await;
    let trees = [
        (["at", "n"], "disc"),
        (["at", "n"], "kmeans"),
        (["lat", "lon"], "kmeans"),
        (["lat", "lon"], "dbscan"),
    ];
    let mut expected = Vec::new();
    for (i, (columns, method)) in trees.into_iter().enumerate() {
        let generate = json!({"method": method, "terms": ["a", "b", "c"]});
        let body = json!({"table": "spots", "columns": columns, "profile": format!("p{i}"), "generate": generate});
        let tah = server.put(&format!("/v1/tahs/t{i}"), body).await.expect(201);
        for class in classes(&tah["root"]) {
            let (term, name) = (&class["term"], format!("r{}", expected.len()));
            // In the other order than the TAH's.
            let subject = format!("({}, {})", columns[1], columns[0]);
            put_rule(
                &server,
                &name,
                &format!("ON UPDATE ON spots IF {subject} IS {term} USING (profile = 'p{i}')"),
            )
            .await;
            expected.push((name, class["rows"].clone()));
        }
    }
    database.execute("UPDATE spots SET n = n").await;
    assert_eq!(expected.len(), 12);
    for (rule, rows) in expected {
        assert_eq!(json!(firings(&server, &rule).await.len()), rows, "{rule}");
    }
}

#[tokio::test]
async fn a_target_may_be_another_events_value() {
    let (database, server) = serve(
        "CREATE TABLE ships (id int, lat float8, lon float8, speed int, flag text);
         INSERT INTO ships (speed) SELECT generate_series(1, 100)",
    )
    .await;
    let speeds = json!({"table": "ships", "column": "speed", "generate": {"method": "optimal"}});
    server.put("/v1/tahs/speeds", speeds).await.expect(201);
    for (name, condition) in [
        ("near", "(b.lat, b.lon) NEAR-TO (a.lat, a.lon) +- 20 km"),
        ("about", "b.speed APPROXIMATELY a.speed"),
        ("alike", "(b.speed WEIGHT 3, b.flag) SIMILAR-TO (a.speed, a.flag) THRESHOLD 0.2"),
    ] {
        let pair =
            "(INSERT ON ships IF id = 0) AS a FOLLOWED-BY (INSERT ON ships) AS b WITHIN 1 hour";
        put_rule(&server, name, &format!("ON {pair} IF {condition} USING (report = all)")).await;
    }
    database
        .execute("INSERT INTO ships VALUES (0, 37, 10, 50, 'TN'), (1, 37.17, 10, 60, 'IT'), (2, 37.19, 10, 61, 'TN'), (3, 37, 10.2, 75, 'TN')")
        .await;
    for (rule, expected) in [("near", json!([1, 3])), ("about", json!([1])), ("alike", json!([2]))]
    {
        let second = |firing: &Value| firing["events"][1]["new"]["id"].clone();
        assert_eq!(
            firings(&server, rule).await.iter().map(second).collect::<Value>(),
            expected,
            "{rule}"
        );
    }
}

#[tokio::test]
async fn similar_to_scales_by_range_and_by_tree_distance_and_ranks_by_it() {
    let (database, server) = serve(
        "CREATE TABLE planes (id int PRIMARY KEY, seats int, engines int, maker text);
         INSERT INTO planes VALUES (1, 0, 1, 'Cessna'), (2, 400, 4, 'Boeing'), (3, 140, 2, 'Boeing'),
             (4, 150, 3, 'Boeing'), (5, 200, 2, 'Boeing'), (6, 150, 2, 'Airbus'), (7, 150, 2, 'Cessna')",
    )
    .await;
    let root = json!({"children": [{"values": ["Boeing", "Airbus"]}, {"values": ["Cessna"]}]});
    server
        .put("/v1/tahs/makers", json!({"table": "planes", "column": "maker", "root": root}))
        .await
        .expect(201);
    let like = "(seats WEIGHT 2, engines, maker) SIMILAR-TO (150, 2, 'Boeing') THRESHOLD 0.3";
    let answer =
        server.post("/v1/query", json!({"table": "planes", "where": like})).await.expect(200);
    assert_eq!(column(&answer, "id"), json!([3, 5, 4, 6]));
    let distance = |rank: usize| answer["ranks"][rank]["distances"][0].as_f64().unwrap();
    assert!((distance(1) - (2.0 * (50.0_f64 / 400.0).powi(2) / 4.0).sqrt()).abs() < 1e-12);
    assert_eq!(distance(3), 0.25);
    assert_eq!(server.list("/v1/tahs").await.len(), 1, "a query stores no TAH");

    put_rule(&server, "like", &format!("ON DELETE ON planes IF {like}")).await;
    database.execute("DELETE FROM planes").await;
    assert_eq!(firings(&server, "like").await.len(), 4);
    server.delete("/v1/tahs/planes.engines").await.expect(409);
}

#[tokio::test]
async fn slips_with_places_are_named() {
    let (database, server) = serve(PORTS).await;
    let refusal = async |condition: &str| {
        let source = format!("ON INSERT ON ports IF {condition}");
        server.post("/v1/check", json!({"source": source})).await.expect(422)["detail"].clone()
    };
    assert_says(&refusal("name NEAR-TO 'Bizerte'").await, "no TAH of places");
    put_ports(&server).await;
    assert_says(&refusal("name NEAR-TO 'Bizerta'").await, "did you mean Bizerte?");
    assert_says(&refusal("(lat, lon) NEAR-TO (91, 0)").await, "latitude 91");

    put_rule(&server, "far", "ON INSERT ON ports IF NOT (lat, lon) NEAR-TO 'Tunis' +- 100 km")
        .await;
    database.execute("INSERT INTO ports VALUES ('unknown', NULL, 1), ('opposite', -36.81, -169.82), ('here', 36.8, 10.2)").await;
    assert_eq!(fired(&server, "far", "name").await, json!(["opposite"]));
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn twelve_airports_lie_within_fifty_kilometres_of_jfk() {
    let (_database, server) = serve_real(&[("airports", "airports_us.csv")]).await;
    let body = json!({"table": "airports", "columns": ["latitude", "longitude"], "generate": {}});
    server.put("/v1/tahs/airports", body).await.expect(201);
    for subject in ["iata", "(latitude, longitude)"] {
        let query =
            json!({"table": "airports", "where": format!("{subject} NEAR-TO 'JFK' +- 50 km")});
        let answer = server.post("/v1/query", query).await.expect(200);
        assert_eq!((&answer["count"], &answer["rows"][1]["iata"]), (&json!(12), &json!("LGA")));
        assert_eq!(
            format!("{:.3}", answer["ranks"][1]["distances"][0].as_f64().unwrap()),
            "17.207"
        );
    }
}
