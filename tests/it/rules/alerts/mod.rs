//! Alerts and other rules about state, from a write to what people see and are sent.

mod health;
mod life;
mod queries;
mod state;

use serde_json::{Value, json};

use super::World;
use crate::harness::eventually;

impl World {
    async fn alerts(&self, filter: &str) -> Vec<Value> {
        self.server.list(&format!("/v1/alerts?{filter}")).await
    }

    /// Waits until just these keys of a rule fire.
    async fn firing(&self, rule: &str, keys: Value) {
        eventually(&format!("{rule} to fire for {keys}"), async || {
            let alerts = self.alerts(&format!("rule={rule}&state=firing")).await;
            let mut now = Vec::from_iter(alerts.iter().map(|alert| alert["key"][0].clone()));
            now.sort_by_key(Value::to_string);
            (json!(now) == keys).then_some(())
        })
        .await;
    }

    /// The event of each of a rule's firings, with why it was withheld.
    async fn events(&self, rule: &str) -> Vec<String> {
        let shown = |firing: &Value| {
            let words = [&firing["alert"]["event"], &firing["withheld"]].map(Value::as_str);
            Vec::from_iter(words.into_iter().flatten()).join(" ")
        };
        self.firings(rule).await.iter().map(shown).collect()
    }

    async fn post(&self, path: &str) -> Value {
        let reply = self.server.post(&format!("/v1/{path}"), json!({})).await.expect(200);
        self.sync().await;
        reply
    }
}
