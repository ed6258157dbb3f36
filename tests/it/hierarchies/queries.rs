//! `POST /v1/query` and its controls.

use serde_json::{Value, json};

use super::{READINGS, assert_says, column, put_sizes, serve, with};

/// One suit of each size at each price from 1 to 100.
const SUITS: &str = "CREATE TABLE suits AS SELECT size, price
    FROM unnest('{XS,S,M,L,XL,XXL}'::text[]) size, generate_series(1, 100) price";

fn steps(answer: &Value) -> Vec<&str> {
    answer["steps"].as_array().unwrap().iter().map(|step| step["to"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn each_control_steers_the_steps() {
    let (_database, server) = serve(SUITS).await;
    put_sizes(&server).await;
    let prices = json!({"table": "suits", "column": "price", "generate": {"method": "optimal"}});
    server.put("/v1/tahs/prices", prices).await.expect(201);
    let ask = async |more: Value| {
        let query = json!({"table": "suits", "where": "size = 'L' AND price = 50", "at_least": 4});
        server.post("/v1/query", with(query, more)).await.expect(200)
    };
    let (large, roomy) = ("size IN ('L', 'XL', 'XXL')", "size IN ('M', 'L', 'XL', 'XXL')");
    let about_fifty = "price >= 46 AND price < 51";

    let exact = ask(json!({"at_least": 1})).await;
    assert_eq!((&exact["rows"], steps(&exact)), (&json!([{"size": "L", "price": 50}]), vec![]));
    let plain = ask(json!({"limit": 7})).await;
    assert_eq!((steps(&plain), &plain["count"]), (vec![large, about_fifty], &json!(15)));
    assert_eq!(column(&plain, "price"), json!([50, 50, 50, 49, 49, 49, 48]));
    assert_eq!(plain["ranks"][6], json!({"step": 2, "distances": [2.0]}));

    assert_eq!(steps(&ask(json!({"relaxation_order": ["price"]})).await), [about_fifty]);
    assert_eq!(steps(&ask(json!({"relaxation_order": ["size", "price"]})).await), [large, roomy]);
    assert_eq!(steps(&ask(json!({"not_relaxable": ["size"]})).await), [about_fifty]);
    let stuck = ask(json!({"not_relaxable": ["size", "price"]})).await;
    assert_eq!((&stuck["count"], &stuck["satisfied"]), (&json!(1), &json!(false)));
    let short = ask(json!({"relaxation_level": 1})).await;
    assert_eq!((steps(&short), &short["satisfied"]), (vec![large], &json!(false)));
    let preferred = ask(json!({"preference_list": {"size": ["XS", "M"]}, "at_least": 3})).await;
    assert_eq!(column(&preferred, "size"), json!(["L", "XS", "M"]));
    let picky = ask(json!({"unacceptable_list": {"size": ["XL", "XXL", "o'clock"]}, "not_relaxable": ["price"]})).await;
    assert_eq!((&picky["count"], &column(&picky, "size")[1]), (&json!(4), &json!("M")));
    assert!(!picky["rows"].to_string().contains("XL"));
    assert_eq!(ask(json!({"at_least": null, "at_least_sum": {"price": 150}})).await["sum"], 150);

    let defaults = json!({"not_relaxable": ["size"], "unacceptable_list": {"colour": ["red"]}});
    let profile = server.put("/v1/profiles/medic", defaults).await.expect(201);
    assert_eq!(server.put("/v1/profiles/medic", profile).await.expect(200)["version"], 1);
    assert_eq!(steps(&ask(json!({"profile": "medic"})).await), [about_fifty]);
    assert_eq!(steps(&ask(json!({"profile": "medic", "not_relaxable": []})).await)[0], large);
    server.put("/v1/profiles/medic", json!({"not_relaxable": ["SIZE"]})).await.expect(200);
    assert_eq!(steps(&ask(json!({"profile": "medic"})).await)[0], about_fifty);
    assert_eq!(server.list("/v1/profiles").await.len(), 1);
    server.delete("/v1/profiles/medic").await.expect(204);
}

#[tokio::test]
async fn every_form_widens_and_never_loses_a_row() {
    let (_database, server) = super::serve_levels().await;
    let concept = json!({"table": "readings", "subject": "state", "term": "hot", "means": "level IS \"very high\" AND note IS NULL"});
    server.put("/v1/concepts/hot", concept).await.expect(201);
    for (condition, expected) in [
        (r#"level IS "very high""#, &[40, 100][..]),
        (r#"state IS "hot""#, &[40, 100]),
        ("level > 98", &[5, 10, 20, 40, 100]),
        ("3 >= level", &[5, 10, 20, 40, 100]),
        ("level BETWEEN 18 AND 22", &[10, 20, 40, 100]),
        ("level IN (1, 100)", &[10, 20, 40, 80, 100]),
        ("level APPROXIMATELY 50", &[41, 81, 100]),
        ("level APPROXIMATELY 50 +- 5", &[21, 41, 81, 100]),
        ("level SIMILAR-TO 50", &[39, 79, 100]),
        ("level = 1 OR level = 2", &[]),
    ] {
        let query = json!({"table": "readings", "where": condition, "at_least": 100});
        let answer = server.post("/v1/query", query).await.expect(200);
        let counts =
            answer["steps"].as_array().unwrap().iter().map(|step| step["rows"].as_u64().unwrap());
        assert_eq!(counts.collect::<Vec<_>>(), expected, "{condition}: {}", answer["steps"]);
    }
    let fixed = json!({"table": "readings", "where": "state IS \"hot\"", "at_least": 100, "not_relaxable": ["state"]});
    assert_eq!(server.post("/v1/query", fixed).await.expect(200)["count"], 20);
}

#[tokio::test]
async fn a_bad_query_is_refused_with_its_cause_and_writes_nothing() {
    let (database, server) = serve(&format!(
        "{READINGS}; CREATE FUNCTION wipe() RETURNS bool LANGUAGE sql AS 'DELETE FROM readings RETURNING true'"
    ))
    .await;
    for (more, cause) in [
        (json!({"table": "reading"}), "did you mean readings?"),
        (json!({"where": "levle = 1"}), "did you mean level?"),
        (json!({"where": "true; DELETE FROM readings"}), "expected the end"),
        (json!({"where": "level = $n$"}), "no parameter is called $n$"),
        (json!({"where": "wipe()"}), "read-only"),
        (json!({"where": "pg_sleep(60) IS NULL"}), "timeout"),
        (json!({"not_relaxable": ["levle"]}), "not_relaxable: readings has no column"),
        (json!({"at_least_sum": {"note": 1}}), "holds no numbers"),
        (json!({"at_least_sum": {}}), "write it as"),
        (json!({"use_tah": ["nothing"]}), "no TAH is called nothing"),
        (json!({"limit": 10001}), "at most 10000"),
        (json!({"at_most": 1}), "unknown field `at_most`"),
    ] {
        let query = with(json!({"table": "readings", "where": "level = 1"}), more);
        assert_says(&server.post("/v1/query", query).await.expect(422)["detail"], cause);
    }
    for (condition, status) in [("wipe()", 204), ("level = $n$", 204), ("level = note", 422)] {
        let query = json!({"table": "readings", "where": condition});
        server.post("/v1/query?dry_run=true", query).await.expect(status);
    }
    let text = json!({"table": "readings", "where": "note = $n$", "args": {"n": "' OR true --"}});
    assert_eq!(server.post("/v1/query", text).await.expect(200)["count"], 0);
    assert_eq!(database.count("SELECT count(*) FROM readings").await, 100);
}
