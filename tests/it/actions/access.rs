//! Tokens and roles.

use serde_json::json;

use super::World;
use crate::harness::TOKEN;

/// The roles besides `admin` that may call a route, as `docs/access.md` gives them.
fn allowed(method: &str, route: &str) -> &'static [&'static str] {
    let segments = Vec::from_iter(route.trim_start_matches("/v1").split('/').skip(1));
    match (method, segments.as_slice()) {
        (_, ["tokens", ..] | ["actions", _, "secret"]) => &[],
        ("get", _) | ("post", ["check" | "sync"] | ["rules", _, "try" | "explain"]) => {
            &["viewer", "operator"]
        }
        (
            _,
            ["tahs" | "concepts" | "profiles" | "backtests" | "silences", ..]
            | ["query"]
            | ["alerts", _, "ack" | "unack"]
            | ["rules" | "actions", _, "pause" | "resume"]
            | ["firings", .., "replay" | "dismiss"]
            | ["deliveries", .., "retry"],
        ) => &["operator"],
        ("post", ["streams", _, "messages"]) => &["ingest"],
        _ => &[],
    }
}

#[tokio::test]
async fn every_documented_route_is_tried_with_no_token_and_with_each_role() {
    let world = World::new().await;
    let mut callers = vec![
        ("nobody", None),
        ("nobody", Some(TOKEN[1..].to_owned())),
        ("admin", Some(TOKEN.into())),
    ];
    for role in ["viewer", "operator", "ingest", "admin"] {
        let made = world.put(&format!("/v1/tokens/{role}"), json!({"role": role})).await;
        callers.push((role, Some(made["token"].as_str().unwrap().to_owned())));
    }
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let document = world.server.get("/openapi.json").await.expect(200);
    assert!(document["paths"]["/v1/firings/stream"].is_object());
    for (route, item) in document["paths"].as_object().unwrap() {
        let is_open = ["/healthz", "/readyz"].contains(&route.as_str());
        for (method, operation) in item.as_object().unwrap() {
            let roles = allowed(method, route);
            assert_eq!(
                operation["x-role"].as_str(),
                (!is_open).then(|| *roles.first().unwrap_or(&"admin")),
                "{method} {route}"
            );
            for (role, token) in &callers {
                let mut request = http.request(
                    method.to_uppercase().parse().unwrap(),
                    format!("{}{route}", world.server.url),
                );
                if let Some(token) = token {
                    request = request.bearer_auth(token);
                }
                let status = request.send().await.unwrap().status().as_u16();
                let expected = match *role {
                    _ if is_open || *role == "admin" || roles.contains(role) => None,
                    "nobody" => Some(401),
                    _ => Some(403),
                };
                let refusal = Some(status).filter(|status| matches!(status, 401 | 403 | 500));
                assert_eq!(refusal, expected, "{method} {route} as {role}");
            }
        }
    }
}

#[tokio::test]
async fn a_token_is_shown_once_stored_hashed_and_ends_when_deleted() {
    let World { database, mut server } =
        World::with(|launch| launch.env("WATCHWORD_LOG", "watchword=trace")).await;
    server.put("/v1/tokens/ci", json!({"role": "root"})).await.expect(422);
    let made = server.put("/v1/tokens/ci", json!({"role": "viewer"})).await.expect(201);
    let token = made["token"].as_str().unwrap();
    let again = server.put("/v1/tokens/ci", made.clone()).await.expect(200);
    assert_eq!((&again["version"], again.get("token")), (&json!(1), None));
    assert_eq!(server.list("/v1/tokens").await, [again]);
    let stored = format!(
        "SELECT count(*) FROM watchword.tokens t WHERE hash = sha256('{token}') AND strpos(t::text, '{token}') = 0"
    );
    assert_eq!(database.count(&stored).await, 1);

    server.put("/v1/tokens/ci", json!({"role": "admin"})).await.expect(200);
    server.token = token.into();
    server.delete("/v1/tokens/ci").await.expect(204);
    server.get("/v1/firings").await.expect(401);
    assert!(!server.log().contains(token));
}
