//! Status, metrics and the log: nothing fails silently.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Answer, Database, Launch, Receiver, TOKEN};

/// Each item of `attention` as `kind subject`.
fn attention(status: &Value) -> BTreeSet<String> {
    let line = |item: &Value| format!("{} {}", item["kind"], item["subject"]).replace('"', "");
    status["attention"].as_array().unwrap().iter().map(line).collect()
}

impl World {
    async fn needs_attention(&self, wanted: &[&str]) -> Value {
        self.status_when(|status| wanted.iter().all(|item| attention(status).contains(*item))).await
    }

    async fn metric(&self, name: &str) -> f64 {
        let page = self.server.get("/metrics").await.text;
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("watchword_{name} ")));
        value.unwrap_or_else(|| panic!("no {name} in\n{page}")).parse().unwrap()
    }

    /// The exit code and the output of `watchword status`.
    async fn status_command(&self, more: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
        command.args(["status", "--url", &self.server.url]).args(more);
        let output = command.env("WATCHWORD_TOKEN", TOKEN).output().await.unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }
}

#[tokio::test]
async fn a_healthy_installation_needs_no_attention() {
    let world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.rule("say \"hi\"", "ON INSERT ON a").await;
    world.server.post("/v1/rules/pair/pause", json!({})).await.expect(200);
    world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    let status = world.status_when(|_| true).await;
    assert_eq!(status["attention"], json!([]));
    assert_eq!(status["rules"], json!({"active": 1, "paused": 1, "broken": 0}));
    assert_eq!(status["agents"][0]["kinds"], json!(["trigger", "action"]));
    assert_eq!(status["shards"][0]["agent"], status["agents"][0]["id"]);
    assert_eq!(status["sources"][0]["capture"], "on");
    assert_eq!(world.metric(r#"lag_seconds{source="default"}"#).await, 0.0);
    assert_eq!(world.metric(r#"partial_matches{rule="pair"}"#).await, 2.0);
    assert_eq!(world.metric(r#"firings_total{rule="say \"hi\""}"#).await, 2.0);
    assert!(world.metric("state_bytes").await > 0.0);

    let (code, text) = world.status_command(&[]).await;
    assert!(code == Some(0) && text.contains("1 active, 1 paused"), "{text}");
    let json: Value = serde_json::from_str(&world.status_command(&["--json"]).await.1).unwrap();
    assert_eq!(json["rules"], status["rules"]);
}

#[tokio::test]
async fn every_silent_failure_shows_in_status_and_metrics() {
    let schema = "CREATE TABLE c (n int); CREATE TABLE d (n int); CREATE TABLE e (at timestamptz)";
    let world = World::new(&format!("{PAIR}; {schema}")).await;
    let gone = Receiver::start(&[Answer::Status(410)]).await;
    world.server.put("/v1/actions/gone", gone.action()).await.expect(201);
    world.rule("dead", "ON INSERT ON a IF k = 1 DO gone").await;
    world.rule("full", &format!("{SEQUENCE} USING (max_partial = 1)")).await;
    world.rule("broken", "ON INSERT ON c IF n > 0").await;
    world.rule("blind", "ON INSERT ON d").await;
    world.rule("late", "ON 2 TIMES (INSERT ON e OCCURS AT at) WITHIN 1 hour").await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO e VALUES (now())").await;
    world.write("INSERT INTO e VALUES (now() - interval '1 day')").await;
    world.write("ALTER TABLE c DROP n; DROP TABLE d").await;

    let wanted = [
        "dead_deliveries gone",
        "dropped_partial_matches full",
        "broken_rule broken",
        "missing_trigger blind",
        "late_events late",
    ];
    assert_eq!(world.needs_attention(&wanted).await["sources"][0]["capture"], "broken");
    for name in [
        r#"deliveries{action="gone",state="dead"}"#,
        r#"dropped_partial_matches_total{rule="full"}"#,
        r#"rule_broken{rule="broken"}"#,
        r#"attention{kind="missing_trigger",level="error"}"#,
        r#"late_events_total{rule="late"}"#,
    ] {
        assert_eq!(world.metric(name).await, 1.0, "{name}");
    }
    let (code, text) = world.status_command(&[]).await;
    assert!(code == Some(1) && text.contains(r#"error: the rule "broken" is broken"#), "{text}");
}

#[tokio::test]
async fn without_a_trigger_agent_the_lag_grows_and_status_says_why() {
    let world = World::with(PAIR, |launch| launch.agents("action")).await;
    world.rule("each", "ON INSERT ON a").await;
    world.database.execute("INSERT INTO a VALUES (1, 1)").await;
    world
        .database
        .execute("UPDATE watchword.log SET written_at = written_at - '2 min'::interval")
        .await;
    world.needs_attention(&["no_trigger_agent trigger", "lag default"]).await;
    assert!(world.metric(r#"lag_seconds{source="default"}"#).await >= 120.0);
    assert!(world.metric(r#"log_bytes{source="default"}"#).await > 0.0);

    let mut agent = Launch::on(&world.database.url).agents("trigger").start().await;
    world.status_when(|status| attention(status).is_empty()).await;
    agent.kill();
    world.needs_attention(&["no_trigger_agent trigger"]).await;
}

#[tokio::test]
async fn bad_rules_show_why_and_do_not_hold_up_a_healthy_one() {
    let world = World::new(PAIR).await;
    let stuck = Receiver::start(&[Answer::Hang; 100]).await;
    let mut action = stuck.action();
    (action["timeout"], action["retry"]) = (json!("1 second"), json!({"attempts": 20}));
    world.server.put("/v1/actions/stuck", action).await.expect(201);
    world.rule("divides", "ON INSERT ON a IF 1 / n > 0 DO hook").await;
    world
        .rule("slow", "ON INSERT ON a IF k = 1 AND (SELECT true FROM pg_sleep(60 + NEW.n)) DO hook")
        .await;
    world.rule("hangs", "ON INSERT ON a DO stuck").await;
    world.rule("healthy", "ON INSERT ON a DO hook").await;

    for k in 1..=5 {
        world.database.execute(&format!("INSERT INTO a VALUES ({k}, 0)")).await;
        assert_eq!(world.receiver.wait_for(k).await[k - 1].json["data"]["rule"], "healthy");
    }
    let slow = world.get("slow").await;
    assert_eq!(slow["stats"]["errors"], 0, "it did not wait for the slow rule");
    let wanted = ["stalled_shard slow", "evaluation_errors divides", "failing_deliveries stuck"];
    let reasons = world.needs_attention(&wanted).await["attention"].to_string();
    assert!(reasons.contains("division by zero") && reasons.contains("timeout"), "{reasons}");
    world.server.get("/readyz").await.expect(200);
}

#[tokio::test]
async fn a_stalled_detector_fails_readiness() {
    let stall = |launch: Launch| launch.env("WATCHWORD_FAILPOINT", "shard.before_commit:hang");
    let world = World::with(PAIR, stall).await;
    world.rule("each", "ON INSERT ON a").await;
    world.database.execute("INSERT INTO a VALUES (1, 1)").await;
    world.needs_attention(&["stalled_shard 1"]).await;
    assert_eq!(world.server.get("/readyz").await.expect(503)["checks"]["trigger"], "failing");
    world.server.get("/healthz").await.expect(200);
}

#[tokio::test]
async fn in_json_every_line_of_the_log_is_an_object_even_the_last_of_a_newer_schema() {
    let database = Database::new().await;
    let mut server = Launch::on(&database.url).env("WATCHWORD_LOG_FORMAT", "json").start().await;
    database
        .execute("INSERT INTO watchword.migrations VALUES (9999, 'later', now(), true, '', 0)")
        .await;
    assert_eq!(server.exit().await.code(), Some(1));
    let lines: Vec<Value> =
        server.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    let last = lines.last().unwrap()["message"].as_str().unwrap();
    assert!(last.contains("a newer Watchword has upgraded"), "{last}");
}
