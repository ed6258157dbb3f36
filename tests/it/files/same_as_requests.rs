//! `PUT` and `DELETE` on one server, `apply` on another, and the same state on both.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{TABLES, export, serve};
use crate::harness::{Database, Reply, Server};

/// A server with the source `east`.
struct Side {
    home: Database,
    east: Database,
    server: Server,
}

impl Side {
    async fn new() -> Side {
        let ((home, server), east) = (serve().await, Database::new().await);
        east.execute(TABLES).await;
        let side = Side { home, east, server };
        side.request("sources/east", Some(&json!({}))).await.expect(201);
        side
    }

    /// A `PUT`, or with no body a `DELETE`.
    async fn request(&self, path: &str, body: Option<&Value>) -> Reply {
        let route = format!("/v1/{path}");
        match body {
            Some(_) if path == "sources/east" => {
                self.server.put(&route, json!({"url": self.east.url})).await
            }
            Some(body) => self.server.put(&route, body.clone()).await,
            None => self.server.delete(&route).await,
        }
    }

    /// The `apply` that asks for the same. Sources and streams are not in files.
    async fn apply(&self, path: &str, body: Option<&Value>) -> Reply {
        let (kind, name) = path.split_once('/').unwrap();
        match body {
            _ if matches!(kind, "sources" | "streams") => self.request(path, body).await,
            Some(body) => self.server.post("/v1/apply", json!({kind: {name: body}})).await,
            None => {
                let mut rest = export(&self.server).await;
                rest[kind].as_object_mut().unwrap().shift_remove(name);
                self.server.post("/v1/apply?prune=true", rest).await
            }
        }
    }

    /// The export, who uses what, and each rule's exact text.
    async fn state(&self) -> (Value, String) {
        let sql = "SELECT concat_ws(E'\\n',
            (SELECT string_agg(u::text, E'\\n' ORDER BY u::text) FROM watchword.uses u),
            (SELECT string_agg(name || ': ' || exact, E'\\n' ORDER BY name) FROM watchword.rules))";
        let row = self.home.connect().await.query_one(sql, &[]).await.unwrap();
        (export(&self.server).await, row.get(0))
    }
}

fn sql(statement: &str, source: &str) -> Value {
    json!({"kind": "sql", "sql": statement, "source": source})
}

/// Each definition with the bodies that it may be given. The first ones fit together.
fn choices() -> Vec<(&'static str, Vec<Value>)> {
    let texts = |all: &[&str]| all.iter().map(|source| json!({"source": source})).collect();
    let tahs = |profile: Value| {
        let tah = |(term, cut): (&str, i32)| {
            let root =
                json!({"children": [{"term": "calm", "max": cut}, {"term": term, "min": cut}]});
            json!({"table": "readings", "column": "level", "profile": profile, "root": root})
        };
        [("wild", 50), ("wild", 70), ("rough", 60)].map(tah).to_vec()
    };
    let concept = |means| json!({"table": "readings", "subject": "day", "term": "good", "profile": "pilot", "means": means});
    let query =
        |then| json!({"kind": "query", "table": "readings", "where": "id = 1", "then": then});
    let (one, two) = ("SELECT $1::int", "SELECT $1::int, $2::int");
    vec![
        ("sources/east", vec![json!({})]),
        (
            "actions/log",
            vec![sql(one, "east"), sql(one, "default"), sql(two, "east"), sql("SELEC", "east")],
        ),
        ("actions/note", vec![sql(one, "default"), sql(two, "default")]),
        ("actions/ask", vec![query("note"), query("log"), query("ask")]),
        ("streams/s", vec![json!({"relay": "note"}), json!({"relay": "ask"}), json!({})]),
        ("profiles/pilot", vec![json!({}), json!({"not_relaxable": ["note"]})]),
        ("tahs/levels", tahs(Value::Null)),
        (
            "concepts/good",
            vec![concept("level IS \"calm\""), concept("level < 5"), concept("levle < 5")],
        ),
        (
            "events/b",
            texts(&[
                "DEFINE EVENT b AS INSERT ON readings",
                "DEFINE EVENT b AS INSERT ON readings IF id > 7",
            ]),
        ),
        (
            "events/a",
            texts(&[
                "DEFINE EVENT a AS b IF id > 0",
                "DEFINE EVENT a AS INSERT ON readings",
                "DEFINE EVENT a AS a",
            ]),
        ),
        (
            "rules/r",
            texts(&[
                "ON a IF level IS \"wild\" DO log[id]",
                "ON INSERT ON readings IF lat IS \"high\" DO log[id, level]",
                "ON INSERT ON readings IF lat IS \"low\" DO ask[]",
            ]),
        ),
        (
            "rules/p",
            texts(&[
                "ON INSERT ON readings IF day IS \"good\" USING (profile = 'pilot')",
                "ON b IF level IS \"wild\" DO note[id] USING (profile = 'pilot')",
            ]),
        ),
        ("tahs/pilots", tahs(json!("pilot"))),
    ]
}

#[tokio::test]
async fn any_series_of_requests_and_the_same_applies_end_alike() {
    let (by_request, by_apply) = tokio::join!(Side::new(), Side::new());
    let (choices, mut rng) = (choices(), StdRng::seed_from_u64(1));
    let mut steps = Vec::from_iter(choices.iter().map(|(path, bodies)| (*path, bodies.first())));
    for _ in 0..60 {
        let (path, bodies) = choices.choose(&mut rng).unwrap();
        // A pruning apply also puts every rule, which would move from this TAH to the general one.
        let deletes = rng.gen_bool(0.35) && *path != "tahs/pilots";
        steps.push((path, bodies.choose(&mut rng).filter(|_| !deletes)));
    }

    let mut refusals = 0;
    for (n, (path, body)) in steps.into_iter().enumerate() {
        let (asked, applied) =
            tokio::join!(by_request.request(path, body), by_apply.apply(path, body));
        let step = format!("step {n}, {path} {body:?}:\n{}\n{}", asked.text, applied.text);
        assert!(asked.status < 300 || n >= choices.len() && asked.status < 500, "{step}");
        match asked.status {
            404 => assert!(matches!(applied.status, 200 | 404), "{step}"),
            ..300 => assert!(applied.status < 300, "{step}"),
            // What is left of the export is at fault, in its own words.
            _ if body.is_none() => assert!(matches!(applied.status, 409 | 422), "{step}"),
            status => {
                let [why, theirs] = [&asked, &applied]
                    .map(|reply| reply.json["detail"].as_str().unwrap_or_default());
                assert_eq!(applied.status, status, "{step}");
                // Only a request has `force` to offer.
                assert!(theirs.ends_with(why) || why.contains("?force=true"), "{step}");
            }
        }
        refusals += usize::from(asked.status > 404);
        let (ours, theirs) = tokio::join!(by_request.state(), by_apply.state());
        assert_eq!(ours, theirs, "{step}");

        // The whole series so far, as one apply from nothing.
        if n % 30 == 12 {
            for side in [&by_request, &by_apply] {
                side.request("streams/s", None).await;
            }
            by_apply.server.post("/v1/apply?prune=true", json!({})).await.expect(200);
            by_apply.server.post("/v1/apply", ours.0).await.expect(200);
            assert_eq!(by_request.state().await, by_apply.state().await, "{step}");
        }
    }
    assert!((6..50).contains(&refusals), "{refusals} refusals say little");
}

#[tokio::test]
async fn what_an_applied_action_or_a_stream_uses_cannot_be_deleted() {
    let mut side = Side::new().await;
    side.apply("actions/log", Some(&sql("SELECT $1::json", "east"))).await.expect(200);
    let users = json!([{"kind": "action", "name": "log"}]);
    assert_eq!(side.request("sources/east", None).await.expect(409)["users"], users);

    // As the first release left it, beside an action that is no valid `jsonb`.
    let odd = json!({"kind": "nats", "url": "nats://127.0.0.1:1", "subject": "s", "username": "\0", "password": "p"});
    side.request("actions/odd", Some(&odd)).await.expect(201);
    side.server.stop().await;
    side.home
        .execute("DELETE FROM watchword.uses; DELETE FROM watchword.migrations WHERE version = 11")
        .await;
    side.server.restart().await;
    assert_eq!(side.request("sources/east", None).await.expect(409)["users"], users);

    side.request("streams/s", Some(&json!({"relay": "log"}))).await.expect(201);
    let refusal = side.apply("actions/log", None).await.expect(409);
    assert_eq!(refusal["users"], json!([{"kind": "stream", "name": "s"}]));
}

#[tokio::test]
async fn pruning_leaves_a_broken_rule_what_it_uses() {
    let (database, server) = serve().await;
    let rules = json!({"r": {"source": "ON INSERT ON readings IF level IS \"high\" DO log[]"}});
    let all = json!({"actions": {"log": sql("SELECT 1", "default")}, "rules": rules});
    server.post("/v1/apply", all.clone()).await.expect(200);
    database.execute("ALTER TABLE readings DROP level").await;
    let is_broken = async || (super::rule(&server, "r").await["state"] == "broken").then_some(());
    crate::harness::eventually("the rule to break", is_broken).await;

    let applied = server.post("/v1/apply?prune=true", all).await.expect(200);
    assert_eq!(applied["changes"], json!([]));
    assert!(applied["warnings"][0]["message"].as_str().unwrap().contains("it is broken"));
    server.post("/v1/apply?prune=true", json!({"rules": rules})).await.expect(409);
}
