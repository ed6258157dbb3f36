//! All or nothing, dry runs and pruning.

use serde_json::{Value, json};

use super::{Dir, export, rule, serve};
use crate::harness::eventually;

const LOG: &str = r#"{"kind": "sql", "sql": "INSERT INTO alerts (id) VALUES ($1)"}"#;
const HIGH: &str = "ON INSERT ON readings IF level IS \"very high\" DO log[id]\n";

fn tah(term: &str, cut: i32) -> String {
    let children = json!([{"term": "calm", "max": cut}, {"term": term, "min": cut}]);
    json!({"table": "readings", "column": "level", "root": {"children": children}}).to_string()
}

#[tokio::test]
async fn a_fault_anywhere_leaves_all_as_it_was() {
    let (database, server) = serve().await;
    let nothing = export(&server).await;
    let dir = Dir::with(&[
        ("actions/log.json", LOG),
        ("rules/high.ww", HIGH),
        ("rules/x.ww", "ON INSERT ON readings\nIF levle > 1"),
        ("rules/y.ww", "ON INSERT ON readings DO lgo[]"),
    ]);
    let failed = dir.run(&server, "apply").await.fails("rules/x.ww:2:4");
    assert!(failed.err.contains("rules/y.ww:1:") && failed.err.contains("nothing was applied"));
    dir.remove("rules/x.ww");
    dir.write("rules/y.ww", "ON INSERT ON readings DO log[id, level]");
    dir.run(&server, "apply").await.fails("must be 1, not 2");

    // This fault shows only at the very end, when triggers are installed.
    dir.remove("rules/y.ww");
    let holder = database.connect().await;
    holder.batch_execute("BEGIN; LOCK readings IN ROW EXCLUSIVE MODE").await.unwrap();
    dir.run(&server, "apply").await.fails("readings");
    holder.batch_execute("ROLLBACK").await.unwrap();

    let shown = dir.run(&server, "apply --dry-run").await.ok().out;
    assert!(shown.contains("    +ON INSERT ON readings IF level >= 96"), "{shown}");
    assert_eq!(export(&server).await, nothing);
    assert_eq!(database.count("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal").await, 0);

    let applied = dir.run(&server, "apply").await.ok().out;
    assert_eq!(applied, "create action log\ncreate tah readings.level\ncreate rule high\n");
    database.execute("INSERT INTO readings (level) VALUES (99)").await;
    let alerts = async || database.count("SELECT count(*) FROM alerts").await;
    eventually("the action", async || (alerts().await == 1).then_some(())).await;
    assert_eq!(dir.run(&server, "apply").await.ok().out, "");
    assert_eq!(rule(&server, "high").await["version"], 1);
    server.delete("/v1/actions/log").await.expect(409);
}

#[tokio::test]
async fn only_the_result_has_to_be_sound() {
    let (_database, server) = serve().await;
    let concept = |term: &str| {
        let means = format!("level IS \"{term}\"");
        json!({"table": "readings", "subject": "day", "term": "bad", "means": means}).to_string()
    };
    let query = r#"{"kind": "query", "table": "readings", "where": "day IS \"bad\"", "then": "z"}"#;
    let dir = Dir::with(&[
        ("actions/ask.json", query),
        ("actions/z.json", r#"{"kind": "sql", "sql": "SELECT $1::jsonb"}"#),
        ("actions/log.json", LOG),
        ("tahs/levels.json", &tah("wild", 50)),
        ("concepts/bad.json", &concept("wild")),
        ("events/a.ww", "DEFINE EVENT a AS b IF id > 0"),
        ("events/b.ww", "DEFINE EVENT b AS INSERT ON readings IF day IS \"bad\""),
        ("rules/r.ww", "ON a DO log[id]"),
    ]);
    dir.run(&server, "apply").await.ok();
    for used in ["actions/z", "tahs/levels", "concepts/bad", "events/b"] {
        server.delete(&format!("/v1/{used}")).await.expect(409);
    }

    // No order of single requests could rename the TAH and its term, and change the parameters.
    dir.remove("tahs/levels.json");
    dir.write("tahs/moods.json", tah("rough", 60));
    dir.write("concepts/bad.json", concept("rough"));
    dir.write(
        "actions/log.json",
        r#"{"kind": "sql", "sql": "INSERT INTO alerts VALUES ($1, $2)"}"#,
    );
    dir.write("rules/r.ww", "ON a DO log[id, level]");
    dir.run(&server, "apply --prune").await.ok();
    assert!(rule(&server, "r").await["exact"].as_str().unwrap().contains("level >= 60"));
    server.get("/v1/tahs/levels").await.expect(404);

    dir.remove("actions/z.json");
    dir.run(&server, "apply --prune").await.fails("actions/ask.json:1: then: there is no action");
}

#[tokio::test]
async fn rules_without_a_file_follow_and_are_not_broken() {
    let (_database, server) = serve().await;
    let dir = Dir::with(&[("tahs/levels.json", &tah("wild", 50))]);
    dir.run(&server, "apply").await.ok();
    let source = json!({"source": "ON INSERT ON readings IF level IS \"wild\""});
    server.put("/v1/rules/theirs", source).await.expect(201);
    server.post("/v1/rules/theirs/pause", json!({})).await.expect(200);

    dir.write("tahs/levels.json", tah("rough", 50));
    dir.run(&server, "apply").await.fails("would break the rule \"theirs\"");
    dir.write("tahs/levels.json", tah("wild", 70));
    let applied = dir.run(&server, "apply").await.ok();
    assert_eq!(applied.out, "update tah levels\nupdate rule theirs\n");
    assert!(applied.err.contains("--prune would delete"));
    let theirs = rule(&server, "theirs").await;
    assert_eq!(theirs["exact"], "ON INSERT ON readings IF level >= 70");
    assert_eq!(theirs["state"], "paused");
}

#[tokio::test]
async fn pruning_spares_the_default_tahs_that_rules_rest_on() {
    let (database, server) = serve().await;
    let dir = Dir::with(&[
        ("actions/log.json", LOG),
        ("rules/high.ww", HIGH),
        ("rules/north.ww", "ON UPDATE ON readings IF lat IS \"high\""),
        ("rules/other.ww", "ON INSERT ON alerts"),
    ]);
    dir.run(&server, "apply").await.ok();
    database.execute("UPDATE readings SET level = level * 2").await;
    dir.remove("rules/north.ww");
    dir.remove("rules/other.ww");
    let gone = "delete tah readings.lat\ndelete rule north\ndelete rule other\n";
    assert_eq!(dir.run(&server, "apply").await.ok().out, "");
    assert_eq!(dir.run(&server, "apply --prune --dry-run").await.ok().out, gone);
    assert_eq!(dir.run(&server, "apply --prune").await.ok().out, gone);
    assert!(rule(&server, "high").await["exact"].as_str().unwrap().contains(">= 96"));
    let triggers = "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'alerts'::regclass";
    eventually("no triggers", async || (database.count(triggers).await == 0).then_some(())).await;

    dir.remove("actions/log.json");
    dir.run(&server, "apply --prune").await.fails("the folder must hold all that it uses");
    Dir::with(&[]).run(&server, "apply --prune").await.fails("holds no definitions");
    let slip = Dir::with(&[("actions/log.json", LOG), ("rule/high.ww", HIGH)]);
    slip.run(&server, "apply --prune").await.fails("rule/high.ww is not read");
    Dir::with(&[("watchword.json", r#"{"format": 1}"#)]).run(&server, "apply --prune").await.ok();
    assert!(
        server.list("/v1/actions").await.is_empty() && server.list("/v1/tahs").await.is_empty()
    );
}

#[tokio::test]
async fn partial_matches_are_kept_or_discarded_only_on_request() {
    let (database, server) = serve().await;
    let dir = Dir::with(&[("r.ww", "ON 3 TIMES INSERT ON alerts WITHIN 1 hour PER id")]);
    dir.run(&server, "apply").await.ok();
    database.execute("INSERT INTO alerts VALUES (1, 1)").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    for (text, words, held) in [
        ("ON 3 TIMES INSERT ON alerts WITHIN 2 hours PER id", "apply", 1),
        ("ON 4 TIMES INSERT ON alerts WITHIN 2 hours PER id", "apply --reset", 0),
    ] {
        dir.write("r.ww", text);
        if held == 0 {
            dir.run(&server, "apply").await.fails("with --reset");
        }
        dir.run(&server, words).await.ok();
        server.post("/v1/sync", json!({})).await.expect(200);
        assert_eq!(rule(&server, "r").await["stats"]["partial_matches"], held);
    }
}

#[tokio::test]
async fn applies_amid_firings_and_each_other_lose_nothing() {
    let (database, server) = serve().await;
    let document = |round: usize| {
        let log = json!({"kind": "sql", "sql": "INSERT INTO alerts (id) VALUES ($1)", "concurrency": round + 1});
        let half = |test| json!({"source": format!("ON INSERT ON readings IF id % 8 {test} {round} DO log[id]")});
        json!({"actions": {"log": log}, "rules": {"below": half("<"), "above": half(">=")}})
    };
    server.post("/v1/apply", document(0)).await.expect(200);
    let writer = database.connect().await;
    for round in 1..4 {
        let [a, b] = [round, round + 4].map(|round| server.post("/v1/apply", document(round)));
        let writing = async {
            for _ in 0..40 {
                let sql = "INSERT INTO readings (level) VALUES (1); SELECT pg_sleep(0.01)";
                writer.batch_execute(sql).await.unwrap();
            }
        };
        let (a, b, ()) = tokio::join!(a, b, writing);
        assert_eq!((a.status, b.status), (200, 200), "{} {}", a.text, b.text);
    }
    let written = database.count("SELECT count(*) - 100 FROM readings").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    assert_eq!(database.count("SELECT count(*) FROM watchword.firings").await, written);
    let distinct = async || database.count("SELECT count(DISTINCT id) FROM alerts").await;
    eventually("one alert a row", async || (distinct().await == written).then_some(())).await;
}

#[tokio::test]
async fn the_route_names_what_is_at_fault_and_needs_an_admin() {
    let (_database, mut server) = serve().await;
    for (body, cause) in [
        (json!({"format": 2, "dashboards": {}}), "reads formats up to 1"),
        (json!({"rule": {}}), "unknown field `rule`"),
        (json!({"rules": {"": {"source": "ON INSERT ON alerts"}}}), "a name holds 1 to 200"),
        (json!({"events": {"e": {"source": "DEFINE EVENT f AS INSERT ON alerts"}}}), "event \"e\""),
        (json!({"tahs": {"t": {"table": "alerts", "column": "id", "generate": {}}}}), "tah \"t\""),
    ] {
        let problem = server.post("/v1/apply", body).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let text = format!("ON INSERT ON alerts -- {}", "x".repeat(30_000));
    let many: Value = (0..80).map(|n| (format!("r{n}"), json!({"source": text}))).collect();
    let applied = server.post("/v1/apply?dry_run=true", json!({"rules": many})).await.expect(200);
    assert_eq!(applied["changes"].as_array().unwrap().len(), 80);

    let made = server.put("/v1/tokens/o", json!({"role": "operator"})).await.expect(201);
    server.token = made["token"].as_str().unwrap().into();
    server.post("/v1/apply", json!({})).await.expect(403);
    export(&server).await;
}
