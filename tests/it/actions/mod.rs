//! Actions from end to end, and who may use the API.

mod access;
mod delivery;
mod digests;
mod email;
mod holds;
mod nats;
mod proxy;
mod query;
mod services;
mod silences;
mod sql;
mod store;
mod stream;
mod templates;
mod termination;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Server, eventually, steadily};

/// Text that would change a body, a header or a statement if it were taken for anything else.
const AWKWARD: &str =
    "a\"b'); DROP TABLE t; --\r\nBcc: x@example.com\r\n.\r\n{{ 7*7 }} :(k) $1 <b>&é\\";

/// A server on a database with the table `t (k int, n int, note text)`.
struct World {
    database: Database,
    server: Server,
}

impl World {
    async fn new() -> Self {
        Self::with(|launch| launch).await
    }

    async fn with(change: impl FnOnce(Launch) -> Launch) -> Self {
        let database = Database::migrated().await;
        database.execute("CREATE TABLE t (k int, n int, note text)").await;
        Self { server: change(Launch::on(&database.url)).start().await, database }
    }

    async fn action(&self, name: &str, body: Value) -> Value {
        self.put(&format!("/v1/actions/{name}"), body).await
    }

    async fn rule(&self, name: &str, source: &str) -> Value {
        self.put(&format!("/v1/rules/{name}"), json!({"source": source})).await
    }

    async fn put(&self, path: &str, body: Value) -> Value {
        let reply = self.server.put(path, body).await;
        assert!(matches!(reply.status, 200 | 201), "{}", reply.text);
        reply.json
    }

    /// Puts an action that must be refused for this reason.
    async fn refuses(&self, body: Value, reason: &str) {
        let problem = self.server.put("/v1/actions/refused", body).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(reason), "{reason}: {problem}");
    }

    /// Runs statements, and waits until their firings are stored.
    async fn write(&self, sql: &str) {
        self.database.execute(sql).await;
        self.server.post("/v1/sync", json!({})).await.expect(200);
    }

    async fn insert_awkward(&self) {
        let client = self.database.connect().await;
        client.execute("INSERT INTO t VALUES (1, 1, $1)", &[&AWKWARD]).await.unwrap();
    }

    /// Runs an action by hand, and gives back the delivery once it is delivered or dead.
    async fn invoke(&self, action: &str, args: Value) -> Value {
        let reply =
            self.server.post(&format!("/v1/actions/{action}/invoke"), json!({"args": args})).await;
        let path = format!("/v1/deliveries/{}", reply.json["id"].as_str().expect(&reply.text));
        let ended =
            async || Some(self.server.get(&path).await.json).filter(|d| d["state"] != "pending");
        eventually("the delivery to end", ended).await
    }

    /// The deliveries that a query string selects, once there are at least `count`.
    async fn deliveries(&self, query: &str, count: usize) -> Vec<Value> {
        let path = format!("/v1/deliveries?{query}");
        eventually(query, async || {
            Some(self.server.list(&path).await).filter(|all| all.len() >= count)
        })
        .await
    }

    async fn post(&self, path: &str) -> Value {
        self.server.post(&format!("/v1/{path}"), json!({})).await.expect(200)
    }

    /// Waits until `SELECT count(*) FROM` the rest gives `count`.
    async fn until(&self, count: i64, rest: &str) {
        let (client, sql) = (self.database.connect().await, format!("SELECT count(*) FROM {rest}"));
        let found = async || client.query_one(&sql, &[]).await.unwrap().get::<_, i64>(0);
        steadily(&format!("{count} rows in {rest}"), found, |found| *found == count).await;
    }
}

/// An object with more members, or other values for some.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
fn assert_dead(delivery: &Value, reason: &str) {
    assert!(
        delivery["state"] == "dead" && delivery["error"].as_str().unwrap().contains(reason),
        "{delivery}"
    );
}
