//! Alerts on a year of buoys and on an office's occupancy, against gaps-and-islands SQL and a live run.

use serde_json::{Value, json};

use super::{run, serve};
use crate::harness::{eventually, real_data};

/// The table and its file, the key, when an alert begins and ends, and for how long it must hold.
async fn compare((table, file): (&str, &str), key: &str, [holds, until]: [&str; 2], lasts: &str) {
    let (database, server) =
        serve(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    let rows = database.copy_real_data(table, file).await;
    let per = if key == "0" { "()" } else { key };
    let source = format!(
        "ALERT {table} WHILE {holds} UNTIL {until} PER {per} OCCURS AT observed_at FOR {lasts} USING (lateness = '1 hour')"
    );
    let (done, _) = run(&server, json!({"source": source})).await;

    // An island is a run of rows that meet the condition. Those that last make one alert until one row ends it.
    let sql = format!(
        "WITH known AS (
             SELECT {key}::text AS k, observed_at::timestamptz AS at, {holds} AS holds, {until} AS ends,
                    ({holds}) IS DISTINCT FROM lag({holds}) OVER (PARTITION BY {key}::text ORDER BY observed_at) AS turns
             FROM {table} WHERE ({holds}) IS NOT NULL),
         islands AS (SELECT k, at AS since, holds, lead(at) OVER (PARTITION BY k ORDER BY at) AS gone FROM known WHERE turns),
         lasting AS (
             SELECT k, since, (SELECT min(at) FROM known WHERE k = i.k AND ends AND at > since) AS resolved
             FROM islands i WHERE holds AND coalesce(gone, 'infinity') >= since + interval '{lasts}')
         SELECT k, min(since), min(since) + interval '{lasts}', resolved FROM lasting GROUP BY k, resolved"
    );
    let client = database.connect().await;
    client.batch_execute("SET TimeZone = 'UTC'").await.unwrap();
    let times = "SELECT jsonb_build_array(k, to_jsonb(a), to_jsonb(b), to_jsonb(c))";
    let expected =
        client.query(&format!("{times} FROM ({sql}) q (k, a, b, c)"), &[]).await.unwrap();
    let sorted = |all: Vec<Value>| {
        let mut all = Vec::from_iter(all.iter().map(|it| it.to_string().replace("+00:00", "Z")));
        all.sort();
        all
    };
    let expected = sorted(expected.iter().map(|row| row.get(0)).collect());
    let essence = |alert: &Value| {
        json!([
            alert["key"][0].as_str().unwrap_or("0"),
            alert["since"],
            alert["fired_at"],
            alert["resolved_at"]
        ])
    };
    assert!(expected.len() > 10 && done["alert_count"] == expected.len(), "{}", expected.len());
    assert_eq!(sorted(done["alerts"].as_array().unwrap().iter().map(essence).collect()), expected);

    database.execute(&format!("CREATE TABLE past AS TABLE {table}; TRUNCATE {table}")).await;
    server.put("/v1/rules/live", json!({"source": source})).await.expect(201);
    database.execute(&format!("INSERT INTO {table} SELECT * FROM past ORDER BY observed_at")).await;
    // Only a later row takes the rule's clock past the last ones at once.
    let later = format!(
        "INSERT INTO {table} (observed_at) SELECT max(observed_at) + interval '1 week' FROM past"
    );
    database.execute(&later).await;
    eventually("the live rule to see every row", async || {
        let stats = &server.get("/v1/rules/live").await.expect(200)["stats"];
        (stats["steps"][0]["seen"] == rows + 1 && stats["waiting_events"] == 1).then_some(())
    })
    .await;
    let live = [server.list("/v1/alerts?state=resolved").await, server.list("/v1/alerts").await];
    assert_eq!(sorted(live.concat().iter().map(essence).collect()), expected);
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn high_seas() {
    compare(
        ("buoys", "buoys_2012.csv"),
        "station",
        ["wave_height > 3", "wave_height < 2"],
        "3 hours",
    )
    .await;
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn an_office_in_use() {
    compare(("office", "occupancy_2015.csv"), "0", ["occupied = 1", "occupied = 0"], "10 minutes")
        .await;
}

#[tokio::test]
async fn time_runs_on_after_the_last_row_and_reminders_do_not() {
    let rows = "CREATE TABLE beats (device int, at timestamptz);
        INSERT INTO beats VALUES (1, '2020-01-01 00:00Z'), (2, '2020-01-01 02:30Z')";
    let (_database, server) = serve(rows).await;
    let source = "ALERT beats WHILE at <= now() - interval '5 minutes' PER device OCCURS AT at REMIND EVERY 1 hour";
    let (done, firings) = run(&server, json!({"source": source})).await;
    let events = Vec::from_iter(firings.iter().map(|it| it["alert"]["event"].as_str().unwrap()));
    assert_eq!(events, ["fired", "reminded", "reminded", "fired"]);
    let last = &done["alerts"][1];
    assert_eq!(
        (&last["fired_at"], &last["resolved_at"]),
        (&json!("2020-01-01T02:35:00Z"), &Value::Null)
    );
}

#[tokio::test]
async fn an_alert_without_times_shows_what_it_fires_for_when_it_is_put() {
    let (_database, server) = serve(
        "CREATE TABLE jobs (id int PRIMARY KEY, queue text, is_done boolean, at timestamp);
         INSERT INTO jobs SELECT n, 'mail', n = 4, now() AT TIME ZONE 'Asia/Tokyo' - n * interval '50 min'
         FROM generate_series(0, 5) n",
    )
    .await;
    let stuck = |rest: &str| {
        let condition = "NOT is_done AND at < now() - interval '2 hours'";
        format!("ALERT jobs WHILE {condition} {rest} USING (zone = 'Asia/Tokyo')")
    };
    let keys = |alerts: &[Value]| {
        let mut keys = Vec::from_iter(alerts.iter().map(|alert| alert["key"][0].as_i64().unwrap()));
        keys.sort_unstable();
        keys
    };
    // Job 2 is stuck in 20 minutes, and would not have been so for an hour by the end of that hour.
    for rest in ["", "FOR 1 hour"] {
        let (done, _) = run(&server, json!({"source": stuck(rest)})).await;
        assert_eq!(keys(done["alerts"].as_array().unwrap()), [3, 5], "{done}");
        let warnings = done["warnings"].as_array().unwrap();
        assert_eq!(Vec::from_iter(warnings.iter().map(|it| &it["code"])), ["no_time"]);
    }
    server.put("/v1/rules/stuck", json!({"source": stuck("")})).await.expect(201);
    let live = async || Some(server.list("/v1/alerts").await).filter(|alerts| alerts.len() >= 2);
    assert_eq!(keys(&eventually("the alerts", live).await), [3, 5]);

    for body in [
        json!({"source": stuck("PER queue")}),
        json!({"source": "ALERT jobs WHILE count(*) OVER 1 hour > 1 PER id"}),
        json!({"source": stuck(""), "from": "2020-01-01"}),
    ] {
        let problem = server.post("/v1/backtests", body).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains("OCCURS AT"), "{problem}");
    }
}
