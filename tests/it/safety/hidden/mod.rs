//! Credentials in rows, and the data that each role reaches.

mod lists;
mod marks;
mod roles;
mod rows;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Server, eventually};

const HIDDEN: &str = "[hidden]";

/// Every value that must not be seen has `MARK` in it.
const USERS: &str = r#"CREATE TABLE users (
    id int PRIMARY KEY,
    email text DEFAULT 'ada@example.com',
    encrypted_password varchar DEFAULT 'MARK-password',
    "apiKey" text DEFAULT 'MARK-key-' || gen_random_uuid(),
    reset_token text,
    tokens_used int DEFAULT 3,
    ssn text DEFAULT '078-05',
    settings jsonb DEFAULT '{"theme": "dark", "smtp": {"host": "h", "password": "MARK-json"}}',
    at timestamptz DEFAULT '2026-01-02Z')"#;

struct World {
    database: Database,
    server: Server,
}

impl World {
    async fn new(sql: &str) -> World {
        World::with(sql, |launch| launch).await
    }

    async fn with(sql: &str, change: impl FnOnce(Launch) -> Launch) -> World {
        let database = Database::migrated().await;
        database.execute(&format!("{USERS}; {sql}")).await;
        World { server: change(Launch::on(&database.url)).start().await, database }
    }

    async fn put(&self, path: &str, body: Value) -> Value {
        let reply = self.server.put(&format!("/v1/{path}"), body).await;
        assert!(matches!(reply.status, 200 | 201), "{path}: {}", reply.text);
        reply.json
    }

    async fn get(&self, path: &str) -> Value {
        self.server.get(&format!("/v1/{path}")).await.expect(200)
    }

    async fn rule(&self, name: &str, source: &str) -> Value {
        self.put(&format!("rules/{name}"), json!({"source": source})).await
    }

    async fn token(&self, role: &str) -> String {
        let made = self.put(&format!("tokens/{role}"), json!({"role": role})).await;
        made["token"].as_str().unwrap().into()
    }

    async fn write(&self, sql: &str) {
        self.database.execute(sql).await;
        self.sync().await;
    }

    async fn sync(&self) {
        let sync = async || self.server.post("/v1/sync", json!({})).await.expect(200);
        eventually("all to be read", async || (sync().await["synced"] == true).then_some(())).await;
    }

    /// The new row of each of a rule's firings.
    async fn rows(&self, rule: &str) -> Vec<Value> {
        let firings = self.server.list(&format!("/v1/firings?rule={rule}")).await;
        firings.iter().map(|firing| firing["events"][0]["new"].clone()).collect()
    }

    async fn settle(&self) {
        let pending = async || self.server.list("/v1/deliveries?state=pending").await;
        eventually("every delivery to end", async || pending().await.is_empty().then_some(()))
            .await;
    }

    /// Runs a backtest to its end, and gives its id.
    async fn backtest(&self, source: &str) -> String {
        let started = self.server.post("/v1/backtests", json!({"source": source})).await;
        let id = started.expect(202)["id"].as_str().unwrap().to_owned();
        let state = async || self.get(&format!("backtests/{id}")).await["state"].clone();
        eventually("the backtest", async || (state().await != "running").then_some(())).await;
        id
    }
}

#[track_caller]
fn assert_unmarked(shown: &Value) {
    assert!(!shown.to_string().contains("MARK"), "{shown}");
}
