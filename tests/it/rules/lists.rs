//! The filters of the lists of firings, deliveries and alerts.

use reqwest::Method;
use serde_json::{Value, json};

use super::World;
use crate::harness::eventually;

impl World {
    async fn found(&self, list: &str, query: &[(&str, &str)], member: &str) -> Value {
        let page = self.server.send(Method::GET, list, |request| request.query(query)).await;
        page.expect(200)["items"].as_array().unwrap().iter().map(|it| it[member].clone()).collect()
    }
}

#[tokio::test]
async fn each_list_is_narrowed_by_a_key_as_it_is_shown_and_by_time() {
    let world = World::new("CREATE TABLE disks (host text, slot int, used int)").await;
    world.rule("full", "ALERT disks WHILE used > 90 PER (host, slot) DO hook[used]").await;
    world.write("INSERT INTO disks VALUES ('db-1', 7, 95), ('db-1', 8, 95)").await;
    let made = world.found("/v1/deliveries", &[], "created_at").await;
    world.wait_past(&made[1]).await;
    let between = chrono::Utc::now().to_rfc3339();
    world.write("INSERT INTO disks VALUES ('Smith, J', NULL, 95)").await;

    for list in ["/v1/firings", "/v1/deliveries", "/v1/alerts"] {
        let keys = async |query: &[(&str, &str)]| {
            let mut keys = world.found(list, query, "key").await;
            keys.as_array_mut().unwrap().sort_by_key(Value::to_string);
            keys
        };
        let (early, late) = (json!([["db-1", 7], ["db-1", 8]]), json!([["Smith, J", null]]));
        for typed in ["db-1, 7", "db-1,7", r#"["db-1", 7]"#] {
            assert_eq!(keys(&[("key", typed)]).await, json!([["db-1", 7]]), "{list} {typed}");
        }
        assert_eq!(keys(&[("key", "Smith, J, NULL"), ("rule", "full")]).await, late, "{list}");
        assert_eq!(keys(&[("key", "7, db-1")]).await, json!([]), "{list}");
        assert_eq!(keys(&[("since", &between)]).await, late, "{list}");
        assert_eq!(keys(&[("since", "2h"), ("until", &between)]).await, early, "{list}");
        assert_eq!(keys(&[("since", "99999999999999 weeks"), ("until", "2h")]).await, json!([]));
        let refused = world.server.get(&format!("{list}?since=yesterday")).await.expect(400);
        assert!(refused["detail"].as_str().unwrap().ends_with("how long ago, such as 2h"));
    }
}

#[tokio::test]
async fn deliveries_are_found_behind_many_others_and_changed_by_the_same_filters() {
    let world = World::new("CREATE TABLE t (k int)").await;
    world.server.post("/v1/actions/hook/pause", json!({})).await.expect(200);
    world.rule("rare", "ON INSERT ON t PER k DO hook[k]").await;
    let others = "INSERT INTO watchword.deliveries (id, action, args, state, due_at, finished_at)
        SELECT gen_random_uuid(), 'hook', '[]', 'delivered', NULL, now() FROM generate_series(1, 5001)";
    for keys in ["(1), (2)", "(3)", "(1), (4)"] {
        world.write(&format!("INSERT INTO t VALUES {keys}")).await;
        world.database.execute(others).await;
    }
    let args = async |query: &str| -> Vec<Value> {
        let all = world.server.list(&format!("/v1/deliveries?{query}")).await;
        all.iter().map(|it| it["args"][0].clone()).collect()
    };
    assert_eq!(args("rule=rare").await, [1, 2, 3, 1, 4]);
    assert_eq!(args("rule=rare&limit=2&order=desc").await, [4, 1, 3, 2, 1]);
    assert_eq!(args("key=1&limit=1").await, [1, 1]);

    let post =
        async |path: &str, body| world.server.post(&format!("/v1/deliveries/{path}"), body).await;
    assert_eq!(post("discard?rule=rare", json!({"rule": "other"})).await.status, 422);
    for (body, count) in [(json!({"key": [1]}), 2), (json!({"until": "1h"}), 0)] {
        assert_eq!(
            post("discard?state=pending&rule=rare", body).await.expect(200)["discarded"],
            count
        );
    }
    let id = &world.found("/v1/deliveries", &[("key", "3")], "id").await[0];
    let one = format!("{}/discard", id.as_str().unwrap());
    assert_eq!(post(&one, json!({})).await.expect(200)["discarded"], 1);
    assert_eq!(post(&one, json!({})).await.status, 404);
    assert_eq!(post("retry?state=pending&key=4", json!({})).await.expect(200)["retried"], 1);
    world.server.post("/v1/actions/hook/resume", json!({})).await.expect(200);
    eventually("deliveries", async || {
        (args("rule=rare&state=delivered").await == [2, 4]).then_some(())
    })
    .await;
}
