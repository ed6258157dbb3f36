//! The storm rule on a year of weather and a month of flights in New York.

use serde_json::{Value, json};

use super::{run, serve};
use crate::harness::{eventually, real_data};

const STORM: &str = r#"
DEFINE EVENT gale AS INSERT ON weather OCCURS AT time_hour IF wind_speed IS "very high";
DEFINE EVENT late AS INSERT ON flights OCCURS AT sched_dep + dep_delay * interval '1 minute'
                     IF dep_delay IS "very high";

ON gale FOLLOWED-BY late WITHIN 2 hours PER origin USING (report = latest, lateness = '5 minutes')
DO page_ops['Flight :(late.flight) left :(late.origin) :(late.dep_delay) minutes late after a gale']"#;

const LEFT: &str = "sched_dep + dep_delay * interval '1 minute'";

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn the_backtest_equals_plain_sql_and_a_live_replay() {
    let (database, server) =
        serve(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    database.copy_real_data("weather", "weather_nyc_2013.csv").await;
    database.copy_real_data("flights", "flights_nyc_2013_02.csv").await;
    let (done, backtested) = run(&server, json!({"source": STORM})).await;
    assert_eq!(
        (&done["rows"], &done["count"]),
        (&json!(26_115 + 24_951), &json!(backtested.len()))
    );
    assert!(server.list("/v1/tahs").await.is_empty());

    let client = database.connect().await;
    let [gale, late] = [0, 1].map(|at| backtested[0]["terms"][at]["exact"].as_str().unwrap());
    assert_eq!([gale, late], ["wind_speed >= 21.86482", "dep_delay >= 102"]);
    let sql = format!(
        "SELECT jsonb_agg(jsonb_build_array(to_jsonb(w), to_jsonb(f)) ORDER BY {LEFT}, f.ctid)
         FROM flights f, LATERAL (
             SELECT * FROM weather w WHERE w.origin = f.origin AND {gale}
                 AND w.time_hour BETWEEN {LEFT} - interval '2 hours' AND {LEFT}
             ORDER BY w.time_hour DESC LIMIT 1) w
         WHERE {late}"
    );
    client
        .batch_execute("SET TimeZone = 'UTC'; CREATE INDEX ON weather (time_hour)")
        .await
        .unwrap();
    let expected: Value = client.query_one(&sql, &[]).await.unwrap().get(0);
    let rows = |firing: &Value| json!([firing["events"][0]["new"], firing["events"][1]["new"]]);
    assert!(backtested.len() > 50, "{}", backtested.len());
    assert_eq!(backtested.iter().map(rows).collect::<Value>(), expected);

    let action = json!({"kind": "sql", "sql": "SELECT $1::text"});
    server.put("/v1/actions/page_ops", action).await.expect(201);
    let rule = server.put("/v1/rules/storm", json!({"source": STORM})).await.expect(201);
    assert_eq!(rule["exact"], done["exact"]);
    // An hour at a time would need a lateness of an hour, so each moment is written by itself.
    let replay = format!(
        "DO $$ DECLARE moment record; BEGIN
             FOR moment IN
                 SELECT time_hour AS at, array_agg(w ORDER BY ctid) AS w, NULL::flights[] AS f
                 FROM weather w GROUP BY 1
                 UNION ALL SELECT {LEFT}, NULL, array_agg(f ORDER BY ctid) FROM flights f GROUP BY 1
                 ORDER BY at, f NULLS FIRST
             LOOP
                 IF moment.f IS NULL THEN INSERT INTO weather SELECT * FROM unnest(moment.w);
                 ELSE INSERT INTO flights SELECT * FROM unnest(moment.f); END IF;
             END LOOP;
         END $$"
    );
    client.batch_execute(&replay).await.unwrap();
    eventually("the live rule to see every row", async || {
        let steps = &server.get("/v1/rules/storm").await.expect(200)["stats"]["steps"];
        (steps[0]["seen"] == 26_115 && steps[1]["seen"] == 24_951).then_some(())
    })
    .await;
    let live = server.list("/v1/firings?rule=storm").await;
    let essence = |firing: &Value| ["key", "span", "events", "terms"].map(|n| firing[n].clone());
    assert_eq!(
        live.iter().map(essence).collect::<Vec<_>>(),
        backtested.iter().map(essence).collect::<Vec<_>>()
    );
}
