//! The limits on size, rate and the number of rules.

use reqwest::Method;
use serde_json::json;

use super::{PAIR, World};
use crate::harness::{TOKEN, eventually};

#[tokio::test]
async fn a_large_body_is_refused_whether_or_not_it_gives_its_length() {
    let world = World::with(PAIR, |launch| launch.env("WATCHWORD_MAX_BODY", "2000")).await;
    let chunks = futures_util::stream::iter([std::io::Result::Ok(" ".repeat(2001))]);
    for body in [" ".repeat(30 << 20).into(), reqwest::Body::wrap_stream(chunks)] {
        let reply = world.server.send(Method::PUT, "/v1/rules/r", |put| put.body(body)).await;
        assert!(reply.expect(413)["detail"].as_str().unwrap().contains("2000 bytes"));
    }
    world.rule("r", &format!("ON INSERT ON a{}", " ".repeat(1900))).await;
}

#[tokio::test]
async fn a_token_over_its_rate_is_told_to_wait_and_the_admin_never_is() {
    let mut world = World::with(PAIR, |launch| launch.env("WATCHWORD_MAX_REQUESTS", "1")).await;
    let made = world.server.put("/v1/tokens/eager", json!({"role": "viewer"})).await.expect(201);
    world.server.token = made["token"].as_str().unwrap().into();
    let answered =
        async |status| Some(world.server.get("/v1/rules").await).filter(|r| r.status == status);
    let refusal = eventually("a refusal", async || answered(429).await).await;
    assert_eq!(refusal.headers["retry-after"], "1");
    assert!(refusal.text.contains("--max-requests"), "{}", refusal.text);
    eventually("the next second", async || answered(200).await).await;
    world.server.token = TOKEN.into();
    for _ in 0..20 {
        world.server.get("/v1/rules").await.expect(200);
    }
}

#[tokio::test]
async fn a_rule_too_many_is_refused_and_the_others_can_still_change() {
    let world = World::with(PAIR, |launch| launch.env("WATCHWORD_MAX_RULES", "1")).await;
    world.rule("first", "ON INSERT ON a").await;
    let triggers = world.triggers().await;
    let second =
        async || world.server.put("/v1/rules/second", json!({"source": "ON INSERT ON b"})).await;
    assert!(second().await.expect(422)["detail"].as_str().unwrap().contains("limit of 1 rules"));
    assert_eq!(world.triggers().await, triggers);
    world.rule("first", "ON INSERT ON a IF n > 0").await;
    world.server.delete("/v1/rules/first").await.expect(204);
    second().await.expect(201);
}
