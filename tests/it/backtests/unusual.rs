//! `UNUSUAL`, live and replayed.

use std::io::Write;

use serde_json::{Value, json};

use super::{ended, run, serve, start};
use crate::harness::{Server, real_data};

const METRICS: &str =
    "CREATE TABLE metrics (id serial PRIMARY KEY, host text, at timestamptz, cpu float8)";
const RULE: &str = "ON INSERT ON metrics OCCURS AT at PER host IF cpu IS UNUSUAL";

/// Two hosts each half hour on these days of March, with a daily rhythm. On the 10th and the 12th, `a`
/// is at its night's level at noon.
fn days(first: u32, last: u32) -> String {
    format!(
        "INSERT INTO metrics (host, at, cpu)
         SELECT host, at, CASE WHEN host = 'a' AND at IN ('2026-03-10 12:00Z', '2026-03-12 12:00Z') THEN 20
                               ELSE 60 - 40 * cos(n * pi() / 24) + n * 7 % 5 END
         FROM generate_series(({first} - 1) * 48, {last} * 48 - 1) n, unnest('{{a,b}}'::text[]) host,
              LATERAL (SELECT timestamptz '2026-03-01Z' + n * interval '30 minutes') t (at) ORDER BY n"
    )
}

fn told(firings: &[Value]) -> Vec<Value> {
    firings.iter().map(|it| json!([it["events"][0]["new"]["at"], it["key"], it["terms"]])).collect()
}

async fn live(server: &Server, rule: &str) -> Vec<Value> {
    server.post("/v1/sync", json!({})).await.expect(200);
    server.list(&format!("/v1/firings?rule={rule}")).await
}

#[tokio::test]
async fn a_rule_that_starts_late_or_restarts_fires_as_its_backtest_does() {
    let (database, mut server) = serve(METRICS).await;
    let put = async |server: &Server, name: &str| {
        server.put(&format!("/v1/rules/{name}"), json!({"source": RULE})).await.expect(201)
    };
    let learning = async |server: &Server| {
        live(server, "early").await;
        server.get("/v1/rules/early").await.expect(200)["stats"]["learning_keys"].clone()
    };
    put(&server, "early").await;
    database.execute(&days(1, 1)).await;
    assert_eq!(learning(&server).await, 2);
    database.execute(&days(2, 9)).await;
    assert_eq!(learning(&server).await, 0);
    put(&server, "late").await;
    database.execute(&days(10, 10)).await;
    assert_eq!(live(&server, "late").await.len(), 1);
    server.kill();
    server.restart().await;
    database.execute(&days(11, 12)).await;

    let (done, replayed) = run(&server, json!({"source": RULE})).await;
    assert_eq!(replayed.len(), 2, "{replayed:?}");
    assert_eq!(told(&live(&server, "early").await), told(&replayed));
    assert_eq!(told(&live(&server, "late").await), told(&replayed));
    let term = &replayed[0]["terms"][0];
    let reason = term["reason"].as_str().unwrap();
    assert!(reason.starts_with("cpu is 20, below") && reason.contains("Tuesday"), "{reason}");
    assert!(term["expected"]["min"].as_f64() > Some(20.0), "{term}");

    let path = format!("/v1/backtests/{}/bands", done["id"].as_str().unwrap());
    let bands = server.list(&format!("{path}?key=%5B%22a%22%5D")).await;
    let points = bands[0]["points"].as_array().unwrap();
    assert_eq!((server.list(&path).await.len(), bands.len(), points.len()), (2, 1, 12 * 48));
    assert_eq!(
        (&points[0]["min"], &points[9 * 48 + 24]["min"]),
        (&Value::Null, &term["expected"]["min"])
    );
}

/// Prints the score that `docs/unusual.md` gives.
#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn the_numenta_anomaly_benchmark() {
    let (database, server) = serve(METRICS).await;
    let windows = std::fs::read_to_string(real_data("nab/windows.json")).unwrap();
    database.execute("CREATE TABLE series (at timestamp, cpu float8)").await;
    for name in serde_json::from_str::<Value>(&windows).unwrap().as_object().unwrap().keys() {
        database.copy_real_data("series", &format!("nab/{name}.csv")).await;
        let rows = format!("SELECT '{name}', at AT TIME ZONE 'UTC', cpu FROM series");
        database
            .execute(&format!("INSERT INTO metrics (host, at, cpu) {rows}; TRUNCATE series"))
            .await;
    }
    let path =
        start(&server, json!({"source": format!("{RULE} USING (throttle = '6 hours')")})).await;
    assert_eq!(ended(&server, &path).await["state"], "done");
    let mut alarms = tempfile::NamedTempFile::new().unwrap();
    for firing in server.list(&format!("{path}/firings?limit=1000")).await {
        let text = |column: &str| firing["events"][0]["new"][column].as_str().unwrap();
        if firing["throttled"] == false {
            writeln!(alarms, "{},{}", text("host"), text("at")[..19].replace('T', " ")).unwrap();
        }
    }
    let mut scorer = tokio::process::Command::new("python3");
    let scored = scorer.arg(real_data("nab/score.py")).arg(alarms.path()).output().await.unwrap();
    let scored: Value = serde_json::from_slice(&scored.stdout).unwrap();
    println!("{scored}");
    let [score, false_alarms] = ["score", "false_alarms"].map(|it| scored[it].as_f64().unwrap());
    assert!(score >= 68.0 && false_alarms <= 115.0, "{scored}");
}
