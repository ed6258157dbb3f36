//! The store as the trigger agent calls it, seen through a running service.

use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};
use sqlx::PgPool;

use super::firings::{self, ArgQuery, Call, Limits, MaxRate, NewFiring};
use super::uses;
use crate::service::{AgentKind, Config, Home, Service};

async fn start() -> Service {
    let (home, listen) = (Home::Private(Default::default()), "127.0.0.1:0".into());
    Service::start(Config {
        home,
        listen,
        agents: vec![AgentKind::Action],
        token: Some("t".into()),
    })
    .await
    .unwrap()
}

async fn call(service: &Service, path: &str, put: Option<Value>) -> String {
    let (http, url) = (
        reqwest::Client::builder().no_proxy().build().unwrap(),
        format!("http://{}{path}", service.address),
    );
    let request = put.map_or_else(|| http.get(&url), |body| http.put(&url).json(&body));
    request.bearer_auth("t").send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

fn firing(key: &str, body: &str, calls: Vec<Call>) -> NewFiring {
    let id = ulid::Ulid::generate();
    NewFiring {
        id,
        rule: "r".into(),
        key: key.into(),
        fired_at: Utc::now(),
        body: body.into(),
        depth: 0,
        calls,
        limits: Limits { max_depth: 1, max_rate: MaxRate::None },
    }
}

async fn until(pool: &PgPool, sql: &'static str) {
    let holds = async {
        while !sqlx::query_scalar::<_, bool>(sql).fetch_one(pool).await.unwrap() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), holds).await.expect(sql);
}

const SOMEONE_WAITS: &str =
    "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)";

#[tokio::test]
async fn appends_commit_in_order_and_a_delete_sees_a_use_under_way() {
    let service = start().await;
    let pool = &service.database.pool;
    let (mut first, mut second) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
    firings::append(&mut first, &[firing("[1.0]", "1", vec![]), firing(r#"["JFK"]"#, "2", vec![])])
        .await
        .unwrap();
    let later = [firing("[1,2]", "3", vec![])];
    let (appended, ()) = tokio::join!(firings::append(&mut second, &later), async {
        until(pool, SOMEONE_WAITS).await;
        first.commit().await.unwrap();
    });
    appended.unwrap();
    second.commit().await.unwrap();
    for (query, items, next) in [
        ("limit=2", json!([1, 2]), json!("2")),
        ("after=2", json!([3]), Value::Null),
        ("order=desc&after=3", json!([2, 1]), Value::Null),
        ("key=1.00", json!([1]), Value::Null),
        ("key=JFK&rule=r", json!([2]), Value::Null),
        ("key=[1,2e0]", json!([3]), Value::Null),
        ("rule=other", json!([]), Value::Null),
        ("since=2999-01-01T00:00:00+01:00", json!([]), Value::Null),
    ] {
        let page = call(&service, &format!("/v1/firings?{query}"), None).await;
        assert_eq!(page, json!({"items": items, "next": next}).to_string(), "{query}");
    }

    let (mut user, mut deleter) = (pool.begin().await.unwrap(), pool.begin().await.unwrap());
    uses::replace(&mut user, "rule", "r", &[("action", "a"), ("action", "a")]).await.unwrap();
    let (users, ()) = tokio::join!(uses::lock_users(&mut deleter, "action", "a"), async {
        until(pool, SOMEONE_WAITS).await;
        user.commit().await.unwrap();
    });
    assert_eq!(users.unwrap(), [uses::User { kind: "rule".into(), name: "r".into() }]);
    drop(deleter);
    service.stop().await.unwrap();
}

#[tokio::test]
async fn odd_json_arrives_as_it_is_and_arguments_are_computed_once() {
    let service = start().await;
    let pool = &service.database.pool;
    let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let receiver = axum::Router::new().fallback(move |body: String| {
        sender.send(body).unwrap();
        async { axum::http::StatusCode::BAD_GATEWAY }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, receiver).into_future());
    let action = json!({"kind": "webhook", "url": url, "timeout": "2 s", "retry": {"attempts": 2, "first_delay": "1 ms"}});
    call(&service, "/v1/actions/a", Some(action)).await;
    sqlx::raw_sql("CREATE TABLE public.t AS SELECT 1 AS n; CREATE SEQUENCE public.s")
        .execute(pool)
        .await
        .unwrap();

    let computing = |action: &str, sql: &str| Call {
        action: action.into(),
        args: vec![json!(7), Value::Null],
        queries: vec![ArgQuery { position: 1, sql: sql.into(), input: "it's".into() }],
    };
    let members =
        format!(r#""a":"\u0000","b":1e1000000,"c":{}{}"#, "[".repeat(50_000), "]".repeat(50_000));
    let calls = vec![
        computing("a", "SELECT to_json(ARRAY[$1, random()::text])::text FROM t"),
        computing("a", "SELECT nextval('s')::text"),
        computing("a", "SELECT pg_sleep(60)::text"),
        computing("gone", "SELECT '1'"),
    ];
    let mut tx = pool.begin().await.unwrap();
    firings::append(&mut tx, &[firing("[]", &format!("{{{members}}}"), calls)]).await.unwrap();
    tx.commit().await.unwrap();
    until(pool, "SELECT bool_and(state = 'dead') FROM watchword.deliveries").await;

    let body = bodies.try_recv().unwrap();
    assert!(body.contains(&format!(r#""data":{{{members},"args":[7,["it's","#)));
    assert!(bodies.try_recv().unwrap() == body && bodies.is_empty());
    assert!(call(&service, "/v1/firings", None).await.contains(&members));
    let page: Value =
        serde_json::from_str(&call(&service, "/v1/deliveries?rule=r", None).await).unwrap();
    for (index, cause) in ["502", "read-only", "statement timeout", "deleted"].iter().enumerate() {
        assert!(page["items"][index]["error"].as_str().unwrap().contains(cause), "{page}");
    }
    service.stop().await.unwrap();
}
