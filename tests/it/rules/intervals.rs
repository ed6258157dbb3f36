//! Intervals on real tables.

use serde_json::{Value, json};

use super::World;
use crate::harness::{eventually, real_data};

const OFFICE: &str = r#"
DEFINE INTERVAL occupied AS office WHILE occupied = 1 OCCURS AT observed_at PER ();
DEFINE INTERVAL stuffy   AS office WHILE co2 IS AT LEAST "high" OCCURS AT observed_at PER ();"#;

/// The runs of rows that meet a condition. A run that is still going on ends at infinity.
fn runs(condition: &str) -> String {
    format!(
        "(SELECT began, ended FROM (
              SELECT holds, observed_at AS began,
                     lead(observed_at, 1, 'infinity') OVER (ORDER BY observed_at) AS ended
              FROM (SELECT observed_at, {condition} AS holds,
                           lag({condition}) OVER (ORDER BY observed_at) AS held FROM office) o
              WHERE holds IS DISTINCT FROM held) edges
          WHERE holds)"
    )
}

fn starts(firings: &[Value]) -> Value {
    let of_firing = |firing: &Value| -> Value {
        firing["intervals"].as_array().unwrap().iter().map(|own| own["start"].clone()).collect()
    };
    firings.iter().map(of_firing).collect()
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn the_office_equals_plain_sql_in_a_backtest_and_live() {
    let world = World::new(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    let (database, server) = (&world.database, &world.server);
    database.copy_real_data("office", "occupancy_2015.csv").await;
    let tah = json!({"table": "office", "column": "co2", "generate": {}});
    server.put("/v1/tahs/office.co2", tah).await.expect(201);
    let together = format!("{OFFICE} ON SIMULTANEOUS (occupied, stuffy)");
    let checked = server.post("/v1/check", json!({"source": together})).await.expect(200);
    let high = checked["exact"].as_str().unwrap().split_once("WHILE co2 >= ").unwrap().1;
    let high: f64 = high.split(' ').next().unwrap().parse().unwrap();

    let (occupied, stuffy) = (runs("occupied = 1"), runs(&format!("co2 >= {high}")));
    let time = |column: &str| format!("to_char({column}, 'YYYY-MM-DD\"T\"HH24:MI:SS\"Z\"')");
    let (a, b) = (time("a.began"), time("b.began"));
    let both = format!(
        "SELECT jsonb_agg(jsonb_build_array({a}, {b}) ORDER BY greatest(a.began, b.began))
         FROM {occupied} a JOIN {stuffy} b ON a.began < b.ended AND b.began < a.ended"
    );
    let long = format!(
        "SELECT jsonb_agg(jsonb_build_array({a}) ORDER BY a.began) FROM {occupied} a
         WHERE a.began + interval '2 hours' <= least(a.ended, (SELECT max(observed_at) FROM office))"
    );
    let end = format!("SELECT {} FROM office", time("max(observed_at) + interval '1 second'"));
    let client = database.connect().await;
    let end: String = client.query_one(&end, &[]).await.unwrap().get(0);
    let lasting = format!("{OFFICE} ON occupied LASTS 2 hours");
    let mut rules = Vec::new();
    for (name, source, sql) in [("together", together, both), ("lasting", lasting, long)] {
        let expected: Value = client.query_one(&sql, &[]).await.unwrap().get(0);
        assert!(expected.as_array().unwrap().len() >= 10, "{expected}");
        let started = server.post("/v1/backtests", json!({"source": source, "to": end})).await;
        let path = format!("/v1/backtests/{}", started.expect(202)["id"].as_str().unwrap());
        eventually("the backtest", async || {
            (server.get(&path).await.json["state"] == "done").then_some(())
        })
        .await;
        assert_eq!(starts(&server.list(&format!("{path}/firings")).await), expected, "{name}");
        rules.push((name, source, expected));
    }

    database.execute("TRUNCATE office").await;
    for (name, source, _) in &rules {
        world.rule(name, source).await;
    }
    database.copy_real_data("office", "occupancy_2015.csv").await;
    world.sync().await;
    for (name, _, expected) in rules {
        let firings = world.wait_for(name, expected.as_array().unwrap().len()).await;
        assert_eq!(starts(&firings), expected, "{name}");
    }
}

#[tokio::test]
async fn existing_rows_open_intervals_and_partial_shows_them() {
    let world = World::new(
        "CREATE TABLE fridges (id int PRIMARY KEY, door text, is_cooling boolean);
         INSERT INTO fridges VALUES (1, 'OPEN', true), (2, 'shut', false)",
    )
    .await;
    for (name, holds) in [("ajar", "lower(door) = 'open'"), ("cooling", "is_cooling")] {
        let source = format!("DEFINE INTERVAL {name} AS fridges WHILE {holds} PER id");
        world
            .server
            .put(&format!("/v1/events/{name}"), json!({"source": source}))
            .await
            .expect(201);
    }
    world
        .rule(
            "r",
            "ON SIMULTANEOUS (ajar, NOT cooling) DO hook[ajar.id, date_trunc('day', ajar.start)]",
        )
        .await;
    let open = eventually("the intervals", async || {
        Some(world.list("r", "partial").await).filter(|all| all.len() == 2)
    })
    .await;
    assert_eq!((&open[0]["key"], &open[0]["waiting_for"]), (&json!([1]), &json!(["NOT cooling"])));
    let ajar = &open[0]["intervals"][0];
    assert_eq!((&ajar["name"], &ajar["end"]), (&json!("ajar"), &Value::Null));

    let trial = json!({"table": "fridges", "row": {"id": 2, "door": "Open", "is_cooling": false}});
    assert_eq!(world.server.post("/v1/rules/r/explain", trial).await.expect(200)["fires"], true);
    world.write("UPDATE fridges SET is_cooling = false").await;
    let firing = &world.wait_for("r", 1).await[0];
    assert_eq!((&firing["key"], &firing["intervals"][0]), (&json!([1]), ajar));
    assert_eq!(firing["intervals"][1]["name"], "NOT cooling");
}

#[tokio::test]
async fn bad_spans_and_a_silent_source_are_listed_and_stop_nothing() {
    let world =
        World::new("CREATE TABLE a (during tstzrange); CREATE TABLE b (began date, ended date)")
            .await;
    let source = "DEFINE INTERVAL x AS INSERT ON a SPANS during;
                  DEFINE INTERVAL y AS INSERT ON b SPANS began TO ended;
                  ON INTERVALS (x before y) USING (max_partial = 3, lateness = '0 s')";
    world.rule("r", source).await;
    world
        .write(
            "INSERT INTO a VALUES ('[2020-01-01,)'), ('[2020-01-01,infinity)'), (NULL);
             INSERT INTO b VALUES ('2020-06-02', '2020-06-01');
             INSERT INTO a SELECT tstzrange(day, day + '1 hour')
                 FROM generate_series(timestamptz '2020-01-01 00:00Z', '2020-01-05 00:00Z', '24 hours') day",
        )
        .await;
    let rule = world.wait_until("r", |rule| rule["stats"]["dropped"] == 2).await;
    assert_eq!(
        (&rule["stats"]["partial_matches"], &rule["stats"]["errors"]),
        (&json!(3), &json!(4))
    );
    let errors = json!(world.list("r", "errors").await).to_string();
    for part in ["has no end", "is infinite", "before it starts", "max_partial was reached"] {
        assert!(errors.contains(part), "{part}: {errors}");
    }
    world.write("INSERT INTO b VALUES ('2020-02-01', '2020-02-02')").await;
    let firing = &world.wait_for("r", 1).await[0];
    let intervals = json!([
        {"name": "x", "start": "2020-01-03T00:00:00Z", "end": "2020-01-03T01:00:00Z"},
        {"name": "y", "start": "2020-02-01T00:00:00Z", "end": "2020-02-02T00:00:00Z"},
    ]);
    assert_eq!(firing["intervals"], intervals);
    assert_eq!(firing["relations"], json!([{"left": "x", "relation": "precedes", "right": "y"}]));
}

#[tokio::test]
async fn a_firing_says_how_certain_it_is() {
    let world =
        World::new("CREATE TABLE a (at timestamptz); CREATE TABLE b (at timestamptz)").await;
    world
        .rule(
            "r",
            "ON INSERT ON a FOLLOWED-BY INSERT ON b WITHIN 1 minute OCCURS AT at +- 2 seconds",
        )
        .await;
    world
        .write(
            "INSERT INTO b VALUES ('2020-01-01 00:00:10Z');
             INSERT INTO a VALUES ('2020-01-01 00:00:11Z'), ('2020-01-01 01:00Z');
             INSERT INTO b VALUES ('2020-01-01 01:00:10Z'), ('2020-01-02 00:00Z')",
        )
        .await;
    let firings = world.wait_for("r", 2).await;
    assert_eq!([&firings[0]["certainty"], &firings[1]["certainty"]], ["maybe", "yes"]);
    let first = &firings[0]["events"][0];
    assert_eq!(first["time"], "2020-01-01T00:00:10Z");
    assert_eq!(first["bounds"], json!(["2020-01-01T00:00:08Z", "2020-01-01T00:00:12Z"]));
}
