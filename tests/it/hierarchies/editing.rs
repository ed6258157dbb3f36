//! What a change to a TAH or a concept does to the rules that use it.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{assert_says, fired, firings, levels, put_rule, serve_levels, with};
use crate::harness::{Server, eventually};

const HIGH: &str = r#"ON INSERT ON readings IF level IS "very high""#;

fn move_cut(to: i64) -> Value {
    json!({"edits": [{"move_cut": {"node": "very high", "to": to}}]})
}

async fn exact(server: &Server, rule: &str) -> Value {
    server.get(&format!("/v1/rules/{rule}")).await.expect(200)["exact"].clone()
}

#[tokio::test]
async fn a_save_relaxes_rules_again_and_keeps_their_partial_matches() {
    let (database, server) = serve_levels().await;
    put_rule(&server, "twice", &format!("ON 2 TIMES ({HIGH}) WITHIN 1 hour")).await;
    let path = "/v1/tahs/readings.level";
    database.execute("INSERT INTO readings (level) VALUES (85)").await;

    let dry = server.post(&format!("{path}/edit?dry_run=true"), move_cut(90)).await.expect(200);
    assert_says(&dry["rules"][0]["before"], "level >= 81");
    assert_says(&dry["rules"][0]["after"], "level >= 90");
    assert_says(&exact(&server, "twice").await, "level >= 81");

    let rename = json!({"edits": [{"rename": {"node": "very high", "to": "wild"}}]});
    assert_says(&server.post(&format!("{path}/edit"), rename).await.expect(409)["detail"], "twice");
    assert_says(&server.delete(path).await.expect(409)["detail"], "twice");
    assert_eq!(server.get(path).await.expect(200)["version"], 1);

    // Another version 2 than the dry run's.
    server.post(&format!("{path}/edit"), move_cut(95)).await.expect(200);
    database.execute("INSERT INTO readings (level) VALUES (92), (96)").await;
    let firing = &firings(&server, "twice").await[0];
    let levels = [0, 1].map(|i| firing["events"][i]["new"]["level"].clone());
    assert_eq!((levels, &firing["terms"][0]["tah_version"]), ([json!(85), json!(96)], &json!(2)));

    server.post(&format!("{path}/rollback"), json!({})).await.expect(200);
    assert_says(&exact(&server, "twice").await, "level >= 81");
}

#[tokio::test]
async fn a_change_is_refused_for_all_that_it_would_break_and_not_for_what_was_broken() {
    let (database, server) = serve_levels().await;
    database.execute("ALTER TABLE readings ADD spare int").await;
    let edit = async |node: &str, to: &str| {
        let edits = json!({"edits": [{"rename": {"node": node, "to": to}}]});
        server.post("/v1/tahs/readings.level/edit", edits).await
    };
    edit("very high", "wild").await.expect(200);
    let concept = |term: &str, means: &str| json!({"table": "readings", "subject": "state", "term": term, "means": means});
    for (name, means) in [
        ("hot", r#"level IS "wild""#),
        ("dire", r#"state IS "hot""#),
        ("old", r#"level IS "medium" AND spare > 0"#),
    ] {
        server.put(&format!("/v1/concepts/{name}"), concept(name, means)).await.expect(201);
    }
    for (name, rest) in [
        ("plain", r#" AS INSERT ON readings IF level IS "Wild""#),
        ("twice", " AS 2 TIMES plain WITHIN 1 hour"),
        ("open", r#"[$n$] AS INSERT ON readings IF level IS "wild" AND id > $n$"#),
        ("bad", r#" AS INSERT ON readings IF state IS "dire""#),
        ("calm", r#" AS INSERT ON readings IF level IS "very low" AND id IS "very high""#),
    ] {
        let source = json!({"source": format!("DEFINE EVENT {name}{rest}")});
        server.put(&format!("/v1/events/{name}"), source).await.expect(201);
    }
    let named = |refusal: Value| {
        let all =
            refusal["users"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        let all = Vec::from_iter(all);
        all.iter().for_each(|name| assert_says(&refusal["detail"], &format!("{name:?}")));
        all.join(" ")
    };
    assert_eq!(named(edit("wild", "x").await.expect(409)), "dire hot bad open plain twice");
    assert_eq!(named(edit("very low", "x").await.expect(409)), "calm");
    assert_eq!(named(server.delete("/v1/concepts/dire").await.expect(409)), "bad");
    let other = json!({"source": "DEFINE EVENT plain[$n$] AS INSERT ON readings IF id > $n$"});
    assert_eq!(named(server.put("/v1/events/plain", other).await.expect(409)), "twice");
    for rule in ["a", "b"] {
        put_rule(&server, rule, "ON plain").await;
    }
    assert_eq!(named(edit("wild", "x").await.expect(409)), "a b dire hot bad open plain twice");

    database.execute("ALTER TABLE readings DROP spare").await;
    assert_eq!(edit("fairly low", "lowish").await.expect(200)["version"], 3);
    assert_eq!(server.list("/v1/tahs").await.len(), 1);
}

#[tokio::test]
async fn a_more_specific_tah_takes_over_and_a_tie_is_refused() {
    let (_database, server) = serve_levels().await;
    put_rule(&server, "anyone", HIGH).await;
    put_rule(&server, "pilot", &format!("{HIGH} USING (profile = 'pilot', context = 'landing')"))
        .await;
    let cut_at = |cut: i32, audience: Value| {
        let root =
            json!({"children": [{"term": "fine", "max": cut}, {"term": "very high", "min": cut}]});
        with(with(levels(), json!({"root": root})), audience)
    };
    let saved = server.put("/v1/tahs/p", cut_at(50, json!({"profile": "pilot"}))).await.expect(201);
    assert_eq!(saved["rules"].as_array().unwrap().len(), 1);
    assert_says(&exact(&server, "pilot").await, ">= 50");
    let landing = json!({"profile": "pilot", "context": "landing"});
    server.put("/v1/tahs/l", cut_at(30, landing)).await.expect(201);
    assert_says(&exact(&server, "pilot").await, ">= 30");
    server.put("/v1/tahs/l", cut_at(30, json!({"profile": "captain"}))).await.expect(200);
    assert_says(&exact(&server, "pilot").await, ">= 50");
    server.delete("/v1/tahs/l").await.expect(204);

    let tie = server.put("/v1/tahs/twin", cut_at(10, json!({}))).await.expect(409);
    assert_says(&tie["detail"], "readings.level and twin");
    assert_says(&exact(&server, "anyone").await, ">= 81");
}

#[tokio::test]
async fn concepts_use_concepts_and_rules_follow_them() {
    let (database, server) = serve_levels().await;
    let concept = |term: &str, means: &str| json!({"table": "readings", "subject": "state", "term": term, "means": means});
    server.put("/v1/concepts/hot", concept("hot", r#"level IS "very high""#)).await.expect(201);
    let dire = concept("dire", r#"state IS "hot" AND note IS NOT NULL"#);
    let stored = server.put("/v1/concepts/dire", dire).await.expect(201);
    assert_eq!(server.put("/v1/concepts/dire", stored).await.expect(200)["version"], 1);
    let rule = r#"ON UPDATE ON readings IF state IS "dire" AND DELETED.state IS NOT "hot""#;
    let rule = put_rule(&server, "worse", rule).await;
    assert_says(&rule["exact"], "level >= 81 AND note IS NOT NULL AND NOT (deleted.level >= 81)");

    for (means, cause) in [
        (r#"state IS "dire""#, "dire uses hot"),
        ("levle > 1", "did you mean level?"),
        ("level", "not bool"),
        ("level > 1) OR (true", "expected the end"),
        ("DELETED.level > 1", "no prefix"),
        (r#"state IS "cold""#, "no term of state"),
    ] {
        assert_says(
            &server.put("/v1/concepts/hot", concept("hot", means)).await.expect(422)["detail"],
            cause,
        );
    }
    assert_eq!(
        server.put("/v1/concepts/hot", concept("warm", "true")).await.expect(409)["rule"],
        "worse"
    );
    assert_says(
        &server.put("/v1/concepts/twin", concept("Hot", "true")).await.expect(409)["detail"],
        "hot and twin",
    );
    assert_says(&server.delete("/v1/concepts/hot").await.expect(409)["detail"], "concept \"dire\"");

    let dry =
        server.put("/v1/concepts/hot?dry_run=true", concept("hot", "level > 7")).await.expect(200);
    assert_says(&dry["rules"][0]["after"], "level > 7");
    server.put("/v1/concepts/hot", concept("hot", "level > 50")).await.expect(200);
    database.execute("UPDATE readings SET level = level + 1, note = 'up'").await;
    assert_eq!(fired(&server, "worse", "level").await, json!([51]));

    for path in ["rules/worse", "concepts/dire", "concepts/hot", "tahs/readings.level"] {
        server.delete(&format!("/v1/{path}")).await.expect(204);
    }
    assert!(server.list("/v1/concepts").await.is_empty());
}

#[tokio::test]
async fn an_edit_during_a_stream_of_inserts_applies_at_one_point() {
    let (database, server) = serve_levels().await;
    put_rule(&server, "high", HIGH).await;
    put_rule(&server, "rest", r#"ON INSERT ON readings IF level IS NOT "very high""#).await;
    let is_done = AtomicBool::new(false);
    let writing = async {
        let client = database.connect().await;
        while !is_done.load(Ordering::Relaxed) {
            client
                .batch_execute("INSERT INTO readings (level) VALUES (85); SELECT pg_sleep(0.002)")
                .await
                .unwrap();
        }
    };
    let rows = async || database.count("SELECT count(*) FROM readings").await;
    let more_rows = async || {
        let start = rows().await;
        eventually("more rows", async || (rows().await > start + 50).then_some(())).await;
    };
    let editing = async {
        more_rows().await;
        server.post("/v1/tahs/readings.level/edit", move_cut(90)).await.expect(200);
        more_rows().await;
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(writing, editing);

    // The same row is very high before the edit and not after it, so each fires exactly one rule.
    let (before, after) = (fired(&server, "high", "id").await, fired(&server, "rest", "id").await);
    let (before, after) = (before.as_array().unwrap(), after.as_array().unwrap());
    assert!(before.len() >= 50 && after.len() >= 49, "{} and {}", before.len(), after.len());
    let all: Vec<_> = (101..=rows().await).map(Value::from).collect();
    assert_eq!([before.clone(), after.clone()].concat(), all);
}
