//! What rules read from tables, beside the changes in the log.

mod following;
mod hidden;
mod polling;
mod waiting;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Server, eventually};

struct World {
    database: Database,
    server: Server,
}

impl World {
    async fn new(schema: &str) -> Self {
        let database = Database::migrated().await;
        database.execute(schema).await;
        Self { server: Launch::on(&database.url).start().await, database }
    }

    /// Watchword runs as a role of its own, which `ROLE_` stands for in the schema.
    async fn with_role(schema: &str) -> Self {
        let database = Database::new().await;
        let role = database.url.rsplit('/').next().unwrap();
        let grants = format!(
            "CREATE ROLE ROLE_ LOGIN; GRANT CREATE ON DATABASE ROLE_ TO ROLE_; {schema};
             GRANT ALL ON ALL TABLES IN SCHEMA public TO ROLE_"
        );
        database.execute(&grants.replace("ROLE_", role)).await;
        let url = database.url.replace("//postgres@", &format!("//{role}@"));
        Self { server: Launch::on(&url).start().await, database }
    }

    async fn errors(&self, rule: &str) -> Vec<String> {
        let errors = self.server.list(&format!("/v1/rules/{rule}/errors")).await;
        errors.iter().map(|error| error["message"].as_str().unwrap().into()).collect()
    }

    /// Each of doctor's checks about one subject, with its hint.
    async fn doctor(&self, source: &str, subject: &str) -> Vec<String> {
        let reply = self.server.get(&format!("/v1/sources/{source}/doctor")).await.expect(200);
        let checks =
            reply["checks"].as_array().unwrap().iter().filter(|it| it["subject"] == subject);
        let text = |part: &Value| part.as_str().unwrap().to_owned();
        checks
            .map(|check| format!("{}; {}", text(&check["message"]), text(&check["hint"])))
            .collect()
    }

    /// An action's first delivery, once it meets `test`.
    async fn delivery(&self, action: &str, test: impl Fn(&Value) -> bool) -> Value {
        let path = format!("/v1/deliveries?action={action}");
        eventually(action, async || self.server.list(&path).await.pop().filter(&test)).await
    }

    async fn rule(&self, name: &str, source: &str) {
        let reply = self.server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await;
        assert!(matches!(reply.status, 200 | 201), "{source}\n{}", reply.text);
    }

    async fn sync(&self) {
        eventually("all to be judged", async || {
            (self.server.post("/v1/sync", json!({})).await.json["synced"] == true).then_some(())
        })
        .await;
    }

    async fn write(&self, sql: &str) {
        self.database.execute(sql).await;
        self.sync().await;
    }

    /// The `id` of each item's first row, in order of that.
    async fn ids(&self, path: &str) -> Vec<i64> {
        let id = |item: &Value| item["events"][0]["new"]["id"].as_i64().unwrap();
        let mut ids = Vec::from_iter(self.server.list(path).await.iter().map(id));
        ids.sort_unstable();
        ids
    }

    async fn fired(&self, rule: &str) -> Vec<i64> {
        self.ids(&format!("/v1/firings?rule={rule}")).await
    }

    /// What a rule has fired for, once that includes `last`.
    async fn fired_by(&self, rule: &str, last: i64) -> Vec<i64> {
        eventually("a firing", async || {
            Some(self.fired(rule).await).filter(|it| it.contains(&last))
        })
        .await
    }

    /// The rule, once it is in this state.
    async fn becomes(&self, rule: &str, state: &str) -> Value {
        let rule = async || self.server.get(&format!("/v1/rules/{rule}")).await.expect(200);
        eventually(state, async || Some(rule().await).filter(|rule| rule["state"] == state)).await
    }
}
