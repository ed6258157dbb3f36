//! `DEFINE QUERY` as a source.

use serde_json::{Value, json};

use super::World;
use crate::harness::eventually;
use crate::rules::{Place, in_both_places};

const JOBS: &str = r#"CREATE TABLE jobs (id serial PRIMARY KEY, queue text, "doneAt" timestamp(3));
    INSERT INTO jobs (queue) VALUES ('mail'), ('mail'), ('mail'), ('sms');
    CREATE VIEW waiting AS SELECT id, queue FROM jobs WHERE "doneAt" IS NULL"#;

fn backlog(place: Place) -> String {
    let table = if place == Place::Home { "waiting" } else { "east:waiting" };
    format!(
        "DEFINE QUERY backlog AS (SELECT queue, count(*) AS n FROM {table} GROUP BY queue) EVERY 1 second PER queue;"
    )
}

impl World {
    /// Puts a rule as it is written, wherever the tables are.
    async fn put(&self, name: &str, source: &str) -> crate::harness::Reply {
        self.server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await
    }

    async fn broken(&self, rule: &str, why: &str) {
        let says_so = |rule: &Value| rule["state"] == "broken" && rule.to_string().contains(why);
        self.wait_until(rule, says_so).await;
    }
}

in_both_places!(a_result_stands_for_a_table_across_a_restart);

async fn a_result_stands_for_a_table_across_a_restart(place: Place) {
    let mut world = World::placed(place, JOBS).await;
    let query = backlog(place);
    world
        .put("long", &format!("{query} ALERT backlog WHILE n > 2 DO hook[queue, n]"))
        .await
        .expect(201);
    let changes = "ON INSERT ON backlog OR UPDATE ON backlog OR DELETE ON backlog";
    world.put("changes", &format!("{query} {changes}")).await.expect(201);
    world
        .put("steady", &format!("{query} ALERT backlog WHILE count(*) OVER 1 hour >= 3"))
        .await
        .expect(201);
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], json!(["mail", 3]));
    world.firing("steady", json!(["mail", "sms"])).await;
    assert_eq!((world.firings("changes").await.len(), world.triggers().await), (0, 0));

    world.server.kill();
    let writes = r#"UPDATE jobs SET "doneAt" = now() WHERE id IN (1, 4); INSERT INTO jobs (queue) VALUES ('push')"#;
    world.database.execute(writes).await;
    world.server.restart().await;
    world.firing("long", json!([])).await;
    world.firing("steady", json!(["mail", "push"])).await;
    let firings = world.firings("changes").await;
    let ops = Vec::from_iter(
        firings
            .iter()
            .map(|it| json!([it["events"][0]["op"], crate::rules::values(it, "queue")[0]])),
    );
    assert_eq!(json!(ops), json!([["delete", "sms"], ["update", "mail"], ["insert", "push"]]));
    assert_eq!(world.events("long").await, ["fired", "resolved"]);
    if place == Place::Elsewhere {
        world.server.delete("/v1/sources/east").await.expect(409);
    }
}

#[tokio::test]
async fn a_run_that_fails_changes_nothing_until_one_succeeds() {
    let world = World::new(
        "CREATE TABLE t (k int, v int, times int DEFAULT 1, pause float8 DEFAULT 0); INSERT INTO t VALUES (1, 1)",
    )
    .await;
    let rule = |select: &str| {
        format!(
        "DEFINE QUERY q AS (SELECT k, {select} AS n FROM t, generate_series(1, times), pg_sleep(pause))
         EVERY 1 second PER k; ALERT q WHILE n > 5 DO hook"
    )
    };
    world.put("r", &rule("10 / v")).await.expect(201);
    world.firing("r", json!([1])).await;
    for (change, why) in [
        ("v = 0", "division by zero"),
        ("v = 10, times = 2", "duplicate key"),
        ("times = 100001", "more than 100000 rows"),
        ("times = 1, pause = 30", "timeout"),
        ("v = 0, pause = 0", "division by zero"),
    ] {
        world.write(&format!("UPDATE t SET {change}")).await;
        world.broken("r", why).await;
        assert_eq!(world.events("r").await, ["fired"]);
    }
    world.put("r", &rule("v")).await.expect(200);
    world.wait_until("r", |rule| rule["state"] == "active").await;
    world.firing("r", json!([])).await;
    world.write("ALTER TABLE t RENAME TO u").await;
    world.broken("r", "does not exist").await;
    world.write("UPDATE u SET v = 6;\nALTER TABLE u RENAME TO t").await;
    world.firing("r", json!([1])).await;
    world.wait_until("r", |rule| rule["state"] == "active").await;
    assert_eq!(world.events("r").await, ["fired", "resolved", "fired"]);
}

#[tokio::test]
async fn terms_are_clustered_from_a_result_and_all_survives_export_and_apply() {
    let world = World::new("CREATE TABLE t AS SELECT generate_series(1, 10) AS k").await;
    let rule = r#"DEFINE QUERY q AS (SELECT k, 10 * k AS n FROM t) EVERY 1 second PER k;
        ALERT q WHILE n IS "very high" DO hook ON RESOLVE DO hook"#;
    world.put("r", rule).await.expect(201);
    world.firing("r", json!([10])).await;
    let (open, files) = (world.alerts("").await, world.server.get("/v1/export").await.expect(200));
    world.server.post("/v1/apply", files.clone()).await.expect(200);
    assert_eq!(world.alerts("").await, open);
    world.server.delete("/v1/rules/r").await.expect(204);
    world.server.delete("/v1/tahs/query.q.n").await.expect(204);
    world.server.post("/v1/apply", files).await.expect(200);
    world.firing("r", json!([10])).await;
}

#[tokio::test]
async fn any_text_comes_through_a_query_whole() {
    let world = World::new("").await;
    let select = r#"SELECT n, t, ROW(t, 1) AS nested FROM unnest(ARRAY[')', '")(', '\", ', '', NULL, 'é']) WITH ORDINALITY u (t, n)"#;
    world
        .put("r", &format!("DEFINE QUERY q AS ({select}) EVERY 1 hour PER n; ALERT q WHILE true"))
        .await
        .expect(201);
    world.firing("r", json!([1, 2, 3, 4, 5, 6])).await;
    let mut alerts = world.alerts("").await;
    alerts.sort_by_key(|alert| alert["key"].to_string());
    let texts = Vec::from_iter(alerts.iter().map(|alert| &alert["row"]["t"]));
    assert_eq!(json!(texts), json!([")", "\")(", "\\\", ", "", null, "é"]));
}

#[tokio::test]
async fn a_shared_query_runs_once_for_all_its_rules() {
    let world = World::new("").await;
    let define =
        "DEFINE QUERY runs AS (SELECT clock_timestamp()::text AS at) EVERY 1 second PER ()";
    world.server.put("/v1/events/runs", json!({"source": define})).await.expect(201);
    for name in ["a", "b"] {
        world.put(name, "ON UPDATE ON runs").await.expect(201);
    }
    eventually("three runs that both rules see", async || {
        let (a, b) = (world.fired("a", "at").await, world.fired("b", "at").await);
        let both = b.as_array()?.iter().filter(|run| a.as_array().unwrap().contains(run));
        (both.count() >= 3).then_some(())
    })
    .await;
    world.server.delete("/v1/events/runs").await.expect(409);
}

#[tokio::test]
async fn what_cannot_work_is_refused_with_what_to_write() {
    let world =
        World::new(&format!("{JOBS}; ALTER TABLE jobs ADD ssn text DEFAULT '078-05-1120'")).await;
    let fault =
        async |source: &str| world.put("r", source).await.expect(422)["diagnostics"][0].clone();
    for view in ["waiting", "pg_stat_activity"] {
        let rule = format!("ALERT {view} WHILE true");
        let hint = fault(&rule).await["hint"].as_str().unwrap().to_owned();
        let define = &hint[hint.find("DEFINE").unwrap()..=hint.rfind(';').unwrap()];
        world.put(view, &format!("{define} {rule}")).await.expect(201);
    }
    world.firing("waiting", json!([1, 2, 3, 4])).await;
    let over = |select: &str| {
        format!("DEFINE QUERY q AS ({select}) EVERY 1 second PER id; ALERT q WHILE true")
    };
    for (select, says) in [
        ("SELECT queue FROM jobs", "no column id"),
        ("SELECT id FROM job", "does not exist"),
        ("SELECT id FROM jobs FOR UPDATE", "only reads"),
        ("SELECT id, id FROM jobs", "two columns"),
    ] {
        let fault = fault(&over(select)).await;
        assert!(fault["message"].as_str().unwrap().contains(says), "{fault}");
    }
    let backtest = world.server.post("/v1/backtests", json!({"source": over("TABLE jobs")})).await;
    assert!(backtest.expect(422).to_string().contains("only its present result"));

    world.put("all", &over("SELECT * FROM jobs")).await.expect(201);
    world.firing("all", json!([1, 2, 3, 4])).await;
    world
        .server
        .put("/v1/sources/default", json!({"hide_columns": ["jobs.ssn"]}))
        .await
        .expect(200);
    world.write("INSERT INTO jobs DEFAULT VALUES").await;
    world.firing("all", json!([1, 2, 3, 4, 5])).await;
    eventually("a column to be hidden in alerts too", async || {
        (!json!(world.alerts("rule=all").await).to_string().contains("078-05")).then_some(())
    })
    .await;

    let viewer = world.server.put("/v1/tokens/viewer", json!({"role": "viewer"})).await.expect(201);
    let check = crate::harness::http().post(format!("{}/v1/check", world.server.url));
    let check = check.bearer_auth(viewer["token"].as_str().unwrap());
    let check = check.json(&json!({"source": over("SELECT ssn::int AS id FROM jobs")}));
    assert_eq!(check.send().await.unwrap().status(), 403);
    let status = world.server.get("/v1/status").await.expect(200);
    assert_eq!(status["attention"], json!([]));

    let role = world.database.url.rsplit('/').next().unwrap();
    let other = crate::harness::Database::new().await;
    other.execute(&format!("CREATE ROLE {role} LOGIN")).await;
    let url = other.url.replace("//postgres@", &format!("//{role}@"));
    world.server.put("/v1/sources/east", json!({"url": url, "read_only": true})).await.expect(201);
    let sessions = over("SELECT pid AS id FROM east:pg_stat_activity");
    assert!(fault(&sessions).await.to_string().contains("GRANT pg_monitor"));
    other.execute(&format!("GRANT pg_monitor TO {role}")).await;
    world.put("r", &sessions).await.expect(201);
}
