//! Every method and input form, and what is refused.

use serde_json::{Value, json};

use super::{READINGS, assert_says, classes, counts, cuts, levels, serve, serve_real, with};

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn real_data_gives_the_known_cuts_and_counts() {
    let (_database, server) = serve_real(&[
        ("weather", "weather_nyc_2013.csv"),
        ("flights", "flights_nyc_2013_02.csv"),
        ("buoys", "buoys_2012.csv"),
    ])
    .await;
    for (table, column, expected, rows) in [
        (
            "weather",
            "wind_speed",
            "5.7539 10.35702 14.96014 20.71404",
            [4098, 8901, 7295, 4351, 1466],
        ),
        ("weather", "visib", "2 5 8 10", [647, 861, 1371, 1389, 21847]),
        ("flights", "dep_delay", "8 35 76 139", [17309, 3470, 1670, 826, 415]),
        ("buoys", "wave_height", "0.85 1.41 2.1 3.08", [9093, 9866, 6932, 3788, 1203]),
    ] {
        let body = json!({"table": table, "column": column, "generate": {"method": "optimal"}});
        let tah = server.put(&format!("/v1/tahs/{column}"), body).await.expect(201);
        assert_eq!((cuts(&tah).as_str(), counts(&tah)), (expected, rows.to_vec()));
    }
}

#[tokio::test]
async fn one_column_is_cut_by_either_method_and_says_what_it_left_out() {
    let (_database, server) = serve(
        "CREATE SCHEMA lab; CREATE TABLE lab.\"Runs\" (x float8, day date, ok bool DEFAULT true);
         INSERT INTO lab.\"Runs\" SELECT x, date '2020-01-01' + x::int
         FROM unnest('{1,2,2,3,7,8,8,9,15,16,30,31,60}'::float8[]) x;
         INSERT INTO lab.\"Runs\" (x, ok) VALUES (NULL, true), ('NaN', true), ('inf', true), (999, false)",
    )
    .await;
    let put = async |subject: Value, method: &str| {
        let generate = json!({"terms": ["a", "b", "c", "d"], "method": method, "where": "ok"});
        let body = with(json!({"table": "lab.\"Runs\"", "generate": generate}), subject);
        server.put("/v1/tahs/t?dry_run=true", body).await.expect(200)
    };
    let optimal = put(json!({"column": "x"}), "optimal").await;
    assert_eq!(cuts(&optimal), "15 30 60");
    assert_eq!(optimal["root"]["basis"], json!({"left_out": 4}));
    assert_eq!(cuts(&put(json!({"column": "X"}), "disc").await), "7 30 60");
    assert_eq!(cuts(&put(json!({"column": "x * 2"}), "optimal").await), "30 60 120");
    let query = json!({"query": "SELECT x + 1 AS y, ok FROM lab.\"Runs\";", "column": "y"});
    assert_eq!(cuts(&put(query, "optimal").await), "16 31 61");
    let days = put(json!({"column": "day"}), "optimal").await;
    assert_eq!(cuts(&days), r#""2020-01-16" "2020-01-31" "2020-03-01""#);
    assert!(server.list("/v1/tahs").await.is_empty());
}

#[tokio::test]
async fn several_columns_places_and_categories() {
    let (_database, server) = serve(
        "CREATE TABLE shops (name text, kind text, lon float8, lat float8, size int);
         INSERT INTO shops SELECT 'shop ' || i, (ARRAY['kiosk', 'mall', 'stall', 'market'])[i % 4 + 1],
             10 + i % 2 * 5 + i / 1000.0, 36 + i % 7 / 100.0, i % 2 * 900 + 10
         FROM generate_series(1, 60) i",
    )
    .await;
    let put = async |name: &str, columns: Value, generate: Value| {
        let generate = with(json!({"terms": ["a", "b"]}), generate);
        let body = json!({"table": "shops", "columns": columns, "generate": generate});
        let path = format!("/v1/tahs/{name}");
        let tah = server.put(&path, body).await.expect(201);
        assert_eq!(counts(&tah), [30, 30], "{name}");
        assert_eq!(server.put(&path, tah.clone()).await.expect(200)["version"], 1, "{name}");
        assert_eq!(server.get(&format!("{path}/drift")).await.expect(200)["distance"], 0.0);
        tah["root"].clone()
    };
    let clusters = put("clusters", json!(["lon", "size"]), json!({"weights": [1, 2]})).await;
    assert_eq!(clusters["axes"][1]["weight"], 2.0);
    let boxes = put("boxes", json!(["lat", "size"]), json!({"method": "disc"})).await;
    assert_eq!(classes(&boxes)[1]["column"], "size");
    let places = put("places", json!(["lon", "lat"]), json!({})).await;
    assert_eq!(places["places"][0], json!({"name": "shop 1", "at": [36.01, 15.001]}));
    let towns = json!({"method": "dbscan", "radius": 50, "label": "kind"});
    let towns = put("towns", json!(["lat", "lon"]), towns).await;
    assert_eq!((&towns["sphere"], &towns["places"][0]["name"]), (&json!(true), &json!("kiosk")));
    let kinds = put("kinds", json!(["kind"]), json!({"by": ["size"]})).await;
    let mut groups: Vec<_> = classes(&kinds).iter().map(|c| c["values"].to_string()).collect();
    groups.sort();
    assert_eq!(groups, [r#"["kiosk","stall"]"#, r#"["mall","market"]"#]);
}

#[tokio::test]
async fn very_many_distinct_values_are_sampled_and_the_tah_says_so() {
    let (_database, server) =
        serve("CREATE TABLE big AS SELECT generate_series(1, 150000) AS x").await;
    let body = json!({"table": "big", "column": "x", "generate": {"terms": ["a", "b"]}});
    let tah = server.put("/v1/tahs/big", body).await.expect(201);
    assert_eq!(tah["root"]["basis"]["sampled_from"], 150_000);
    assert_says(&tah["warnings"][0], "sample");
    assert!(cuts(&tah).parse::<i32>().unwrap().abs_diff(75_000) < 2_000, "{}", cuts(&tah));
}

#[tokio::test]
async fn bad_input_names_its_cause_and_leaves_the_stored_tah() {
    let (database, server) = serve(&format!(
        "{READINGS}; CREATE TABLE empty (x int);
         CREATE TABLE odd AS SELECT NULL::int AS nothing, 7 AS same, i % 3 AS few,
             82 + i AS latitude, i AS longitude FROM generate_series(1, 9) i;
         CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM readings RETURNING 1'"
    ))
    .await;
    let stored = server.put("/v1/tahs/t", levels()).await.expect(201);
    let of = |table: &str, column: &str| json!({"table": table, "column": column, "generate": {}});
    let tree = |children: Value| with(levels(), json!({"root": {"children": children}}));
    let generate = |generate: Value| with(levels(), json!({"generate": generate}));
    for (body, cause) in [
        (of("empty", "x"), "the table is empty"),
        (of("odd", "nothing"), "all 9 are NULL"),
        (of("odd", "same"), "constant"),
        (
            with(generate(json!({"method": "optimal"})), json!({"table": "odd", "column": "few"})),
            "only 3 distinct values for 5 terms",
        ),
        (tree(json!([{"term": "a", "max": 9}, {"term": "b", "min": 5}])), "overlap"),
        (tree(json!([{"term": "a", "max": 5}, {"term": "b", "min": 9}])), "gap"),
        (tree(json!([{"term": "a", "max": 5}, {"term": "A", "min": 5}])), "duplicate term"),
        (generate(json!({"terms": ["a", "a"]})), "duplicate term"),
        (
            json!({"table": "odd", "columns": ["latitude", "longitude"], "generate": {}}),
            "latitude 91",
        ),
        (of("reading", "level"), "did you mean readings?"),
        (of("readings; --", "level"), "no table is called"),
        (of("readings", "levle"), "did you mean level?"),
        (of("readings", "level +"), "column: syntax error"),
        (generate(json!({"where": "levle > 1"})), "where: column \"levle\" does not exist"),
        (generate(json!({"method": "best"})), "generate.method"),
        (generate(json!({"radius": 3})), "`radius` has no meaning"),
        (with(of("readings", "note"), json!({"generate": {"method": "disc"}})), "method pattern"),
        (tree(json!([{"term": "a", "max": "2020-01-01"}, {"min": "2020-01-01"}])), "holds numbers"),
        (json!({"table": "readings", "column": "level"}), "give `root`, or `generate`"),
        (json!({"query": "SELECT wipe()", "generate": {}}), "read-only"),
    ] {
        assert_says(&server.put("/v1/tahs/t", body).await.expect(422)["detail"], cause);
    }
    let kept = server.get("/v1/tahs/t").await.expect(200);
    assert_eq!((&kept["version"], &kept["root"]), (&json!(1), &stored["root"]));
    assert_eq!(database.count("SELECT count(*) FROM readings").await, 100);
}
