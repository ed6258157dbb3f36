//! Streams without clocks. Messages are written as `x1[` (begin), `x2`, `x3]` (end) and `w1!` (discrete).

use serde_json::{Value, json};

use crate::harness::{Database, Server, TOKEN, eventually};

const MESSAGES: &str = "/v1/streams/s/messages";
const FIGURE_5_8: &str = "x1[ x2 x3 y1[ x4 y2 y3 x5 y4 y5 y6 x6] y7 y8 y9]";
const ITS_SLOTS: &str = "x1 x2 x3 | y1 x4 y2 y3 x5 y4 y5 y6 x6 | y7 y8 y9";

fn messages(text: &str) -> Value {
    let message = |word: &str| {
        let kind = match word.chars().last().unwrap() {
            '[' => "begin",
            ']' => "end",
            '!' => "discrete",
            _ => "data",
        };
        let seq: i64 = word[1..].trim_end_matches(['[', ']', '!']).parse().unwrap();
        json!({"source": &word[..1], "seq": seq, "kind": kind})
    };
    text.split_whitespace().map(message).collect()
}

async fn stream(settings: Value) -> (Database, Server) {
    let database = Database::migrated().await;
    let server = Server::start(&database).await;
    server.put("/v1/streams/s", settings).await.expect(201);
    (database, server)
}

async fn slots(server: &Server, stream: &str) -> String {
    let name = |it: &Value| format!("{}{}", it["source"].as_str().unwrap(), it["seq"]);
    let slot = |it: &Value| Vec::from_iter(it["messages"].as_array().unwrap().iter().map(name));
    let slots = server.list(&format!("/v1/streams/{stream}/slots?limit=2")).await;
    Vec::from_iter(slots.iter().map(|it| slot(it).join(" "))).join(" | ")
}

async fn rows(server: &Server, rule: &str) -> Vec<Value> {
    server.post("/v1/sync", json!({})).await.expect(200);
    let firings = server.list(&format!("/v1/firings?rule={rule}")).await;
    firings.iter().map(|firing| firing["events"][0]["new"].clone()).collect()
}

async fn put_rule(server: &Server, name: &str, source: &str) -> Value {
    server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await.expect(201)
}

#[tokio::test]
async fn rules_see_messages_and_slots() {
    let (_database, server) = stream(json!({})).await;
    let rule = put_rule(&server, "ends", "ON MESSAGE ON s IF seq = 6").await;
    assert_eq!(rule["exact"], "ON MESSAGE ON s IF seq = 6");
    put_rule(&server, "both", "ON SLOT ON s IF size > 3").await;
    put_rule(&server, "hot", "ON MESSAGE ON s IF (data->>'t')::numeric > 30").await;
    server.post(MESSAGES, messages(FIGURE_5_8)).await.expect(200);
    assert_eq!(slots(&server, "s").await, ITS_SLOTS);

    let ends = rows(&server, "ends").await;
    let ends = Vec::from_iter(ends.iter().map(|row| json!([row["source"], row["slot"]])));
    assert_eq!(ends, [json!(["y", 2]), json!(["x", 2])]);
    let both = rows(&server, "both").await;
    assert_eq!(json!([both.len(), both[0]["sources"], both[0]["size"]]), json!([1, ["x", "y"], 9]));

    let reading = |seq, t| json!({"source": "z", "seq": seq, "kind": "data", "data": {"t": t}});
    server.post(MESSAGES, json!([reading(2, 31), reading(1, 12)])).await.expect(200);
    assert_eq!(Vec::from_iter(rows(&server, "hot").await.iter().map(|row| &row["seq"])), [2]);
    let last = server.get("/v1/streams/s/slots?order=desc&limit=1").await.expect(200);
    assert_eq!(json!([last["items"][0]["slot"], last["items"][0]["closed"]]), json!([4, false]));

    assert!(
        server.delete("/v1/streams/s").await.expect(409)["detail"].to_string().contains("both")
    );
    for rule in ["ends", "both", "hot"] {
        server.delete(&format!("/v1/rules/{rule}")).await.expect(204);
    }
    server.delete("/v1/streams/s").await.expect(204);
    let refusal = server.post("/v1/check", json!({"source": "ON SLOT ON s"})).await.expect(422);
    assert_eq!(refusal["diagnostics"][0]["message"], "no stream is called s");
}

#[tokio::test]
async fn closeness_is_that_of_the_thesis_and_can_be_a_time() {
    let scales =
        json!({"distance": [0, 100], "hops": [0, 8], "scale": [0, 1000], "location": [1, 1]});
    let (_database, server) = stream(json!({"closeness": scales})).await;
    let from = |source, x: f64, hops| json!({"source": source, "seq": 1, "kind": "data", "location": [1.0 + x, 1], "hops": hops});
    let posted = json!([from("a", 49.74, 2), from("b", -10.0, 1), from("c", 60.0, 3)]);
    server.post(MESSAGES, posted).await.expect(200);
    let listed = server.list(MESSAGES).await;
    let closeness = listed.iter().map(|it| format!("{:.2}", it["closeness"].as_f64().unwrap()));
    assert_eq!(Vec::from_iter(closeness), ["250.00", "180.56", "430.56"]);

    let timed = json!({"closeness": {"scale": [0, 0.4], "unit": "seconds"}});
    server.put("/v1/streams/s", timed).await.expect(200);
    let rule = "ON (MESSAGE ON s IF source = 'far') AS f FOLLOWED-BY (MESSAGE ON s IF source = 'near') AS n \
        WITHIN 1 minute USING (lateness = '1 second')";
    put_rule(&server, "order", rule).await;
    server.post(MESSAGES, json!([from("near", 0.0, 0), from("far", 99.0, 8)])).await.expect(200);
    let first = eventually("the firing", async || rows(&server, "order").await.pop()).await;
    assert_eq!(first["source"], "far");
    server.put("/v1/streams/s", json!({})).await.expect(409);
}

#[tokio::test]
async fn an_acknowledged_message_survives_a_crash() {
    let (_database, mut server) = stream(json!({"max_wait": "1 hour"})).await;
    put_rule(&server, "all", "ON MESSAGE ON s").await;
    let posted = server.post(MESSAGES, messages("x1[ x4] x3")).await.expect(200);
    assert_eq!(
        json!([posted["accepted"], posted["delivered"], posted["waiting"]]),
        json!([3, 1, 2])
    );
    server.kill();
    server.restart().await;
    let posted = server.post(MESSAGES, messages("x1[ x3 x2")).await.expect(200);
    assert_eq!(
        json!([posted["repeated"], posted["delivered"], posted["waiting"]]),
        json!([2, 3, 0])
    );
    assert_eq!(
        Vec::from_iter(rows(&server, "all").await.iter().map(|row| &row["seq"])),
        [1, 2, 3, 4]
    );
}

#[tokio::test]
async fn gaps_and_histories_that_are_never_met_are_reported_and_passed() {
    let (_database, server) = stream(json!({"max_wait": "200 ms"})).await;
    let after = |source, other| json!({"source": source, "seq": 1, "kind": "data", "history": [{"source": other, "seq": 1}]});
    server.post(MESSAGES, messages("x1[ x4")).await.expect(200);
    server
        .post(MESSAGES, json!([after("a", "b"), after("b", "a"), after("c", "q")]))
        .await
        .expect(200);
    eventually("the stream to go on", async || {
        (server.get("/v1/streams/s").await.json["stats"]["waiting"] == 0).then_some(())
    })
    .await;
    let posted = server.post(MESSAGES, messages("x2 x5]")).await.expect(200);
    assert_eq!(posted["late"], json!([{"source": "x", "seq": 2}]));
    assert_eq!(slots(&server, "s").await, "x1 x4 b1 a1 c1 x5");
    let gaps = server.list("/v1/streams/s/gaps").await;
    assert_eq!(
        Vec::from_iter(gaps.iter().map(|gap| &gap["message"])),
        [
            "x 2 to 3 did not come within 200 ms",
            "a 1 is in the history of b 1, which was delivered without it",
            "q 1 is in the history of c 1, which was delivered without it",
            "x 2 came after its place was given up",
        ]
    );
}

#[tokio::test]
async fn a_flood_or_a_bad_message_is_refused_whole_and_stalls_nothing() {
    let (_database, server) =
        stream(json!({"max_waiting": 2, "max_sources": 2, "max_wait": "1 hour"})).await;
    let bad = |change: Value| {
        let mut list = messages("x1 x9");
        list[1].as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        list
    };
    let huge: Value = serde_json::from_str("1e999999").unwrap();
    for (body, status, says) in [
        (
            bad(json!({"kind": "start"})),
            422,
            "message 2: kind: unknown variant `start`, expected one of `begin`",
        ),
        (bad(json!({"seq": 0})), 422, "message 2: seq: each source counts from 1"),
        (bad(json!({"history": [{"source": "x", "seq": 9}]})), 422, "can never be met"),
        (bad(json!({"sorce": "x"})), 422, "unknown field `sorce`"),
        (bad(json!({"data": "a\0b"})), 422, "text that the database cannot store"),
        (bad(json!({"data": huge})), 422, "too large for PostgreSQL"),
        (json!({"source": "x"}), 422, "must be a JSON list"),
        (messages("x1 y1 z1"), 422, "room for 2 sources"),
        (messages("x2 x3 x4"), 429, "room for 2 (max_waiting)"),
    ] {
        let problem = server.post(MESSAGES, body).await.expect(status);
        assert!(problem["detail"].as_str().unwrap().contains(says), "{problem}");
    }
    assert_eq!(slots(&server, "s").await, "");
    server.post(MESSAGES, messages("x2 x3")).await.expect(200);
    server.post(MESSAGES, messages("x4")).await.expect(429);
    server.post(MESSAGES, messages("y1 x4 x1")).await.expect(200);
    assert_eq!(slots(&server, "s").await, "y1 x1 x2 x3 x4");
    server.post("/v1/streams/t/messages", messages("x1")).await.expect(404);
}

#[tokio::test]
async fn a_relay_adds_a_hop_and_keeps_the_slots() {
    let (_far_database, far) = stream(json!({})).await;
    let (_database, near) = stream(json!({})).await;
    let mut action = json!({"kind": "webhook", "url": format!("{}{MESSAGES}", far.url),
        "headers": {"Authorization": format!("Bearer {TOKEN}")}, "ordered": true});
    near.put("/v1/actions/up", action.clone()).await.expect(201);
    let refusal = near.put("/v1/streams/s", json!({"relay": "up"})).await.expect(422);
    assert!(refusal["detail"].as_str().unwrap().contains("{{ args[0] }}"));
    action["body"] = "{{ args[0] }}".into();
    near.put("/v1/actions/up", action).await.expect(200);
    near.put("/v1/streams/s", json!({"relay": "up"})).await.expect(200);
    near.delete("/v1/actions/up").await.expect(409);

    for word in FIGURE_5_8.split(' ') {
        near.post(MESSAGES, messages(word)).await.expect(200);
    }
    eventually("the slots", async || (slots(&far, "s").await == ITS_SLOTS).then_some(())).await;
    assert!(far.list(MESSAGES).await.iter().all(|message| message["hops"] == 2));
}

#[tokio::test]
async fn a_name_stays_a_name() {
    let (_database, server) = stream(json!({})).await;
    let path = "/v1/streams/a%22%3B%20$1'";
    server.put(path, json!({})).await.expect(201);
    put_rule(&server, "odd", r#"ON MESSAGE ON "a""; $1'""#).await;
    server.post(&format!("{path}/messages"), messages("x1!")).await.expect(200);
    assert_eq!(rows(&server, "odd").await.len(), 1);
    server.put(&format!("/v1/streams/{}", "n".repeat(56)), json!({})).await.expect(422);
}
