//! Withheld firings say why, are counted, and can be replayed or dismissed.

use super::*;
use crate::harness::TOKEN;

impl World {
    async fn withheld(&self, rule: &str) -> Value {
        self.firings(rule).await.iter().map(|firing| firing["withheld"].clone()).collect()
    }

    /// The `count` of a replay of many.
    async fn replay(&self, query: &str, body: Value) -> Value {
        let reply = self.server.post(&format!("/v1/firings/replay{query}"), body).await;
        reply.expect(200)["count"].clone()
    }

    /// The arguments of the webhooks from the `first` on, once that makes `count`, in order of their text.
    async fn sent(&self, first: usize, count: usize) -> Value {
        let hooks = self.receiver.wait_for(first + count).await;
        let mut args =
            Vec::from_iter(hooks[first..].iter().map(|it| it.json["data"]["args"].clone()));
        args.sort_by_key(Value::to_string);
        args.into()
    }

    async fn command(&self, args: &str) -> String {
        self.run(args).await.1
    }
}

#[tokio::test]
async fn a_replay_runs_todays_actions_under_new_ids_and_many_only_once() {
    let mut world = World::new(PAIR).await;
    world.rule("r", "ON INSERT ON a PER k DO hook[n]").await;
    world.write("INSERT INTO a VALUES (1, 10)").await;
    world.server.post("/v1/rules/r/pause", json!({})).await.expect(200);
    world.write("INSERT INTO a VALUES (2, 20), (3, 30);\nINSERT INTO a VALUES (4, 40)").await;
    assert_eq!(world.withheld("r").await, json!([null, "paused", "paused", "paused"]));
    for (reason, count) in [("paused", 3), ("gap", 0), ("silenced", 0), ("acknowledged", 0)] {
        assert_eq!(world.server.list(&format!("/v1/firings?withheld={reason}")).await.len(), count);
    }
    assert!(world.server.get("/v1/firings?withheld=x").await.text.contains("`throttled`"));
    let first = &world.receiver.wait_for(1).await[0];
    assert_eq!(first.json["data"].get("withheld"), Some(&Value::Null));

    world.rule("r", "ON INSERT ON a PER k DO hook[n + 1, (SELECT max(n) + NEW.k FROM a)]").await;
    let one = format!("/v1/firings/{}", first.json["data"]["id"].as_str().unwrap());
    for (role, status) in [("viewer", 403), ("operator", 200)] {
        world.server.token = TOKEN.into();
        let token = world.server.put(&format!("/v1/tokens/{role}"), json!({"role": role})).await;
        world.server.token = token.json["token"].as_str().unwrap().into();
        world.server.post(&format!("{one}/replay"), json!({})).await.expect(status);
        world.server.post("/v1/firings/replay?rule=r&dry_run=true", json!({})).await.expect(status);
    }
    assert_eq!(world.sent(1, 1).await, json!([[11, 41]]));
    assert_ne!(world.receiver.wait_for(2).await[1].id, first.id);
    assert!(world.server.get(&one).await.json["replayed_at"].is_string());

    let paused = json!({"rule": "r", "withheld": "paused"});
    assert_eq!(world.replay("?dry_run=true", paused.clone()).await, 3);
    assert_eq!(world.replay("?rule=r&until=2001-01-01T00:00:00Z", json!({})).await, 0);
    assert_eq!(world.replay("?rule=r&since=2999-01-01T00:00:00Z", json!({})).await, 0);
    assert_eq!(world.replay("?rule=r", json!({"key": [3]})).await, 1);
    let (a, b) = tokio::join!(world.replay("", paused.clone()), world.replay("", paused.clone()));
    assert_eq!(a.as_i64().unwrap() + b.as_i64().unwrap(), 2);
    assert_eq!(world.replay("?rule=r", json!({})).await, 0);
    assert_eq!(world.sent(2, 3).await, json!([[21, 42], [31, 43], [41, 44]]));
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 5);

    for (path, body, status) in [
        ("replay", json!({"withheld": "gap"}), 422),
        ("replay", json!({"rule": "r", "witheld": "gap"}), 422),
        ("replay?rule=r", json!({"rule": "s"}), 422),
        ("replay?rule=s", json!({}), 404),
        ("nothing/replay", json!({}), 404),
    ] {
        world.server.post(&format!("/v1/firings/{path}"), body).await.expect(status);
    }
    world.server.token = TOKEN.into();
    world.rule("r", "ON INSERT ON a PER k").await;
    assert!(world.server.post(&format!("{one}/replay"), json!({})).await.text.contains("no DO"));
    world.server.delete("/v1/rules/r").await.expect(204);
    world.server.post(&format!("{one}/replay"), json!({})).await.expect(409);
}

#[tokio::test]
async fn what_a_firing_does_not_show_is_kept_for_its_replay_or_else_refused() {
    let world = World::new(PAIR).await;
    let rule = |args| format!("ON INSERT ON a FOR EACH STATEMENT DO hook[{args}]");
    world.rule("r", &rule("(SELECT sum(n) FROM INSERTED)")).await;
    world.write("INSERT INTO a VALUES (1, 1), (1, 2)").await;
    world.rule("r", &rule("(SELECT max(n) FROM INSERTED)")).await;
    let refused = world.command("replay --rule r").await;
    assert!(refused.contains("1 could not be replayed") && refused.contains("max(n)"), "{refused}");
    world.rule("r", &rule("'new', (SELECT sum(n) FROM INSERTED)")).await;
    let id = world.firings("r").await[0]["id"].as_str().unwrap().to_owned();
    assert!(world.command(&format!("replay {id}")).await.starts_with("Replayed."));
    assert_eq!(world.sent(0, 2).await, json!([["new", 3], [3]]));
}

#[tokio::test]
async fn each_reason_is_shown_and_gaps_need_attention_until_replayed_or_dismissed() {
    let world = World::new(PAIR).await;
    world.rule("often", "ON INSERT ON a USING (throttle = '1 hour') DO hook[0]").await;
    world.rule("fast", "ON INSERT ON a USING (max_rate = '2 per hour') DO hook[0]").await;
    let unpaid = "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR 100 ms PER k DO hook[a.k]";
    world.rule("unpaid", unpaid).await;
    world.write("INSERT INTO a VALUES (1), (2), (3); SET LOCAL watchword.capture = off; INSERT INTO b VALUES (1)").await;
    world.wait_for("unpaid", 3).await;
    assert_eq!(world.withheld("often").await, json!([null, "throttled", "throttled"]));
    assert_eq!(world.withheld("fast").await, json!([null, null, "loop"]));
    assert_eq!(world.withheld("unpaid").await, json!(["gap", "gap", "gap"]));

    let rule = world.get("unpaid").await;
    assert_eq!(rule["stats"]["withheld"], 3);
    assert_eq!(rule["warnings"][0]["code"], "withheld_firings");
    let status = world.command("status").await;
    assert!(status.contains("\"unpaid\" has withheld 3 firings"), "{status}");
    assert!(status.contains("POST /v1/firings/replay?rule=unpaid&withheld=gap"), "{status}");
    let metrics = world.server.get("/metrics").await.text;
    for line in [
        r#"gap_firings{rule="unpaid"} 3"#,
        r#"firings_withheld_total{rule="often",reason="throttled"} 2"#,
        r#"firings_withheld_total{rule="fast",reason="loop"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    assert!(world.command("tail --withheld gap --after 0 --count 1").await.contains("[1]  (gap)"));

    world.receiver.wait_for(3).await;
    for (args, said) in [
        ("dismiss --rule unpaid --key 1", "1 firing dismissed.\n"),
        ("replay --rule unpaid --withheld gap --dry-run", "2 firings would be replayed.\n"),
        ("replay --rule unpaid --withheld gap", "2 firings replayed.\n"),
        ("replay --rule fast --withheld loop", "1 firing replayed.\n"),
    ] {
        assert_eq!(world.command(args).await, said);
    }
    assert_eq!(world.sent(3, 3).await, json!([[0], [2], [3]]));
    assert_eq!(world.get("unpaid").await["warnings"], json!([]));
    let status = world.command("status").await;
    assert!(!status.contains("withheld") && status.contains(" 0 dead"), "{status}");
}

#[tokio::test]
async fn a_credential_is_kept_only_until_its_withheld_firing_is_replayed() {
    let world = World::new("CREATE TABLE users (email text, reset_token text)").await;
    world.rule("r", "ON INSERT ON users DO hook[email, reset_token]").await;
    world.server.post("/v1/rules/r/pause", json!({})).await.expect(200);
    world.write("INSERT INTO users VALUES ('ada', 'swordfish')").await;
    let firing = &world.firings("r").await[0];
    assert!(!firing.to_string().contains("swordfish"));
    let replay = format!("replay {}", firing["id"].as_str().unwrap());
    world.command(&replay).await;
    assert_eq!(world.sent(0, 1).await, json!([["ada", "swordfish"]]));
    let stored = "SELECT count(*) FROM watchword.firings f WHERE f::text LIKE '%swordfish%'";
    assert_eq!(world.database.count(stored).await, 0);
    assert!(world.command(&replay).await.contains("it shows no value of reset_token"));
}
