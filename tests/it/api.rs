//! The API's conventions, shown on actions.

use reqwest::Method;
use serde_json::json;

use crate::harness::{Database, Receiver, SECRET, Server};

#[tokio::test]
async fn the_api_describes_itself_without_a_token() {
    let mut server = Server::start(&Database::migrated().await).await;
    server.token.clear();
    let document = server.get("/openapi.json").await.expect(200);
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is missing");
    }
    for part in ["Webhook", "Sql", "StreamSettings", "SourceDefinition"] {
        let schema = document["components"]["schemas"][part].as_object().unwrap();
        assert_eq!(schema.get("additionalProperties"), None, "{part} is a part of an allOf");
    }
    assert!(server.get("/docs").await.text.contains("swagger-ui"));
}

#[tokio::test]
async fn every_error_is_a_problem_that_names_its_cause() {
    let server = Server::start(&Database::migrated().await).await;
    let hook = |more: &str| format!(r#"{{"kind": "webhook", "url": "http://127.0.0.1/", {more}}}"#);
    let (action, none) = ("/v1/actions/a", String::new);
    for (method, path, body, status, cause) in [
        (Method::GET, "/nowhere", none(), 404, "/nowhere"),
        (Method::GET, action, none(), 404, "no action"),
        (Method::PATCH, action, none(), 405, "PATCH"),
        (Method::GET, "/v1/actions/a%00", none(), 422, "control"),
        (Method::GET, "/v1/actions/%FF", none(), 400, "UTF-8"),
        (Method::GET, "/v1/firings?limit=1001", none(), 400, "limit"),
        (Method::GET, "/v1/firings?after=x", none(), 400, "after"),
        (Method::GET, "/v1/firings?since=today", none(), 400, "since"),
        (Method::GET, "/v1/firings?rule=%00", none(), 400, "NUL"),
        (Method::GET, "/v1/deliveries?state=lost", none(), 400, "state"),
        (Method::POST, "/v1/deliveries/x/retry", none(), 404, "no delivery"),
        (
            Method::DELETE,
            "/v1/tahs/t?dry_run=true",
            none(),
            400,
            "\"dry_run\"; this request takes none",
        ),
        (Method::POST, "/v1/deliveries/retry?acton=a", none(), 400, "takes state, action, rule"),
        (Method::PUT, action, "\u{feff}{\"kind\": \"fax\"}".into(), 422, "fax"),
        (Method::PUT, action, "{".into(), 400, "not JSON"),
        (Method::PUT, action, " ".repeat(2 * 1024 * 1024 + 1), 413, "limit"),
        (Method::PUT, action, r#"{"sql": "", "kind": "fax"}"#.into(), 422, "fax"),
        (Method::PUT, action, hook(r#""colour": 1"#), 422, "colour"),
        (Method::PUT, action, hook(r#""retry": {"attempts": 0}"#), 422, "retry.attempts"),
        (Method::PUT, action, hook(r#""timeout": "soon""#), 422, "timeout"),
        (Method::PUT, action, hook(r#""secret": "plain""#), 422, "whsec_"),
        (Method::PUT, action, hook(r#""secret": {"env": "HOME"}"#), 422, "WATCHWORD_SECRET_"),
        (Method::PUT, action, hook(r#""headers": {"a": "b\r\nc: d"}"#), 422, "headers.a"),
    ] {
        let reply = server.send(method, path, |request| request.body(body)).await;
        assert_eq!(reply.headers["content-type"], "application/problem+json", "{path}");
        let problem = reply.expect(status);
        assert!(
            problem["status"] == status && problem["detail"].as_str().unwrap().contains(cause),
            "{problem}"
        );
    }
    assert!(server.list("/v1/actions").await.is_empty());
}

#[tokio::test]
async fn of_those_who_take_one_name_at_once_only_one_gets_it() {
    let database = Database::migrated().await;
    database.execute("CREATE TABLE t (n int)").await;
    let server = Server::start(&database).await;
    for (path, body) in [
        ("/v1/rules/a", json!({"source": "ON INSERT ON t"})),
        ("/v1/actions/a", json!({"kind": "sql", "sql": "SELECT 1"})),
        ("/v1/streams/a", json!({})),
        ("/v1/silences/a", json!({"rule": "*", "for": "1 hour"})),
        ("/v1/tokens/a", json!({"role": "viewer"})),
    ] {
        let put = || server.send(Method::PUT, path, |r| r.header("if-none-match", "*").json(&body));
        let replies = futures_util::future::join_all([put(), put(), put()]).await;
        let mut statuses = Vec::from_iter(replies.iter().map(|reply| reply.status));
        statuses.sort();
        assert_eq!(statuses, [201, 412, 412], "{path}");
    }
}

#[tokio::test]
async fn a_reply_holds_no_secret_and_can_be_put_back() {
    let database = Database::migrated().await;
    let (server, receiver) = (Server::start(&database).await, Receiver::start(&[]).await);
    let mut action = receiver.action();
    action["headers"] = json!({"Authorization": "Bearer hunter2"});
    let first = server.put("/v1/actions/a", action.clone()).await;
    assert_eq!(first.status, 201);
    assert!(!first.text.contains(SECRET) && !first.text.contains("hunter2"));
    assert_eq!(server.put("/v1/actions/a", action).await.expect(200), first.json);
    assert_eq!(server.put("/v1/actions/a", first.json.clone()).await.expect(200), first.json);

    let mut edited = first.json.clone();
    edited["concurrency"] = json!(3);
    for status in [200, 412] {
        let put = server.send(Method::PUT, "/v1/actions/a", |r| {
            r.header("if-match", &first.headers["etag"]).json(&edited)
        });
        put.await.expect(status);
    }
    server.post("/v1/actions/a/invoke", json!({})).await;
    let webhook = &receiver.wait_for(1).await[0];
    assert!(webhook.verified && webhook.headers["authorization"] == "Bearer hunter2");

    server.put("/v1/actions/b", receiver.action()).await.expect(201);
    assert_eq!(server.list("/v1/actions?limit=1").await.len(), 2);
    database.execute("INSERT INTO watchword.uses VALUES ('rule', 'storm', 'action', 'a')").await;
    assert_eq!(
        server.delete("/v1/actions/a").await.expect(409)["users"],
        json!([{"kind": "rule", "name": "storm"}])
    );
    server.delete("/v1/actions/b").await.expect(204);
    server.delete("/v1/actions/b").await.expect(404);
}
