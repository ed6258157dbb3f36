//! Rules over other databases, polled tables and sites.

mod clocks;
mod databases;
mod frozen;
mod polling;
mod sites;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Nats, Server, eventually};

const SCHEMA: &str = "CREATE TABLE a (k int, n int, at timestamptz); CREATE TABLE b (LIKE a)";

async fn database() -> Database {
    let database = Database::new().await;
    database.execute(SCHEMA).await;
    database
}

/// A server with a home database of its own.
struct Hub {
    home: Database,
    server: Server,
}

impl Hub {
    async fn new() -> Self {
        Self::with(|launch| launch).await
    }

    async fn with(change: impl FnOnce(Launch) -> Launch) -> Self {
        let home = Database::migrated().await;
        home.execute(SCHEMA).await;
        Self { server: change(Launch::on(&home.url)).start().await, home }
    }

    /// A site at `home` that meets its parent at `broker`.
    async fn site(name: &str, home: Database, broker: &str) -> Self {
        let launch = Launch::on(&home.url).env("WATCHWORD_SITE", name);
        Self { server: launch.env("WATCHWORD_PARENT", with_login(broker)).start().await, home }
    }

    async fn add(&self, name: &str, definition: Value) -> Value {
        self.server.put(&format!("/v1/sources/{name}"), definition).await.expect(201)
    }

    async fn add_database(&self, name: &str) -> Database {
        let database = database().await;
        self.add(name, json!({"url": database.url})).await;
        database
    }

    async fn add_site(&self, name: &str, nats: &Nats) -> Hub {
        let site = Hub::site(name, database().await, &nats.url).await;
        self.add(name, json!({"url": with_login(&nats.url)})).await;
        site
    }

    async fn rule(&self, name: &str, source: &str) -> Value {
        let reply = self.server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await;
        assert!(matches!(reply.status, 200 | 201), "{source}\n{}", reply.text);
        reply.json
    }

    async fn refusal(&self, source: &str) -> String {
        let problem = self.server.put("/v1/rules/bad", json!({"source": source})).await.expect(422);
        problem["detail"].as_str().unwrap().into()
    }

    /// Waits until every source has been reached, and all that it holds is judged.
    async fn sync(&self) {
        eventually("every source to be read", async || {
            (self.server.post("/v1/sync", json!({})).await.expect(200)["synced"] == true)
                .then_some(())
        })
        .await;
    }

    async fn firings(&self, rule: &str) -> Vec<Value> {
        self.server.list(&format!("/v1/firings?rule={rule}")).await
    }

    /// The `n` of each firing's rows, once all is judged.
    async fn fired(&self, rule: &str) -> Value {
        self.sync().await;
        self.firings(rule).await.iter().map(|firing| of_events(firing, "/new/n")).collect()
    }

    async fn errors(&self, rule: &str) -> Vec<String> {
        let errors = self.server.list(&format!("/v1/rules/{rule}/errors")).await;
        errors.iter().map(|error| error["message"].as_str().unwrap().into()).collect()
    }
}

fn of_events(firing: &Value, pointer: &str) -> Value {
    let events = firing["events"].as_array().unwrap().iter();
    events.map(|event| event.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn with_login(broker: &str) -> String {
    broker.replace("://", "://ops:hunter2@")
}

async fn triggers(database: &Database) -> i64 {
    database.count("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal").await
}

/// Waits until a database's clock has moved on by `interval`.
async fn let_pass(database: &Database, interval: &str) {
    database.execute(&format!("SELECT pg_sleep_for('{interval}')")).await;
}

/// The same database under a new role that has `grants`.
async fn as_role(database: &Database, grants: &str) -> String {
    let name = database.url.rsplit('/').next().unwrap();
    let grants = grants.replace("DATABASE", &format!("DATABASE {name}")).replace("ROLE", name);
    database.execute(&format!("CREATE ROLE {name} LOGIN; {grants}")).await;
    database.url.replace("//postgres@", &format!("//{name}@"))
}
