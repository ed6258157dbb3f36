//! Rules from end to end: registered over HTTP, fed by real writes, seen as firings and webhooks.

mod agents;
mod alerts;
mod capture;
mod commands;
mod conditions;
mod cosent;
mod crashes;
mod daily;
mod failpoints;
mod formats;
mod intervals;
mod isolation;
mod life;
mod limits;
mod lists;
mod memory;
mod place;
mod registering;
mod replay;
mod spine;
mod status;
mod tallies;
mod time;
mod trace;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Receiver, Server, eventually};
use place::{Place, in_both_places};

/// A database with some tables, a server on it, and the action `hook`.
struct World {
    database: Database,
    /// Watchword's home, if that is not `database`.
    separate_home: Option<Database>,
    server: Server,
    receiver: Receiver,
}

impl World {
    async fn new(schema: &str) -> Self {
        Self::with(schema, |launch| launch).await
    }

    async fn with(schema: &str, change: impl FnOnce(Launch) -> Launch) -> Self {
        let database = Database::migrated().await;
        database.execute(schema).await;
        Self::at_with(Place::Home, database.clone(), &database.url, change).await
    }

    /// Puts a rule that must be accepted.
    async fn rule(&self, name: &str, source: &str) -> Value {
        let reply = self.server.put(&format!("/v1/rules/{name}"), self.body(source)).await;
        assert!(matches!(reply.status, 200 | 201), "{source}\n{}", reply.text);
        reply.json
    }

    /// What puts a rule on this world's tables.
    fn body(&self, source: &str) -> Value {
        json!({"source": self.place().rule(source)})
    }

    async fn sync(&self) {
        let reply = self.server.post("/v1/sync", json!({})).await.expect(200);
        assert!(self.place() == Place::Home || reply["synced"] == true, "{reply}");
    }

    /// Runs each statement in a transaction of its own, and waits until all have been judged.
    async fn write(&self, statements: &str) {
        let client = self.database.connect().await;
        for statement in statements.split(";\n") {
            client.batch_execute(statement).await.unwrap();
        }
        self.sync().await;
    }

    async fn get(&self, rule: &str) -> Value {
        self.server.get(&format!("/v1/rules/{rule}")).await.expect(200)
    }

    async fn list(&self, rule: &str, what: &str) -> Vec<Value> {
        self.server.list(&format!("/v1/rules/{rule}/{what}")).await
    }

    async fn firings(&self, rule: &str) -> Vec<Value> {
        self.server.list(&format!("/v1/firings?rule={rule}")).await
    }

    /// One column of each firing's rows.
    async fn fired(&self, rule: &str, column: &str) -> Value {
        self.firings(rule).await.iter().map(|firing| values(firing, column)).collect()
    }

    /// The rule's firings, once there are at least `count`.
    async fn wait_for(&self, rule: &str, count: usize) -> Vec<Value> {
        eventually("firings", async || {
            Some(self.firings(rule).await).filter(|all| all.len() >= count)
        })
        .await
    }

    /// The rule, once `test` holds for it.
    async fn wait_until(&self, rule: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually("a change in the rule", async || Some(self.get(rule).await).filter(&test)).await
    }

    /// Waits until the database's clock is past a moment.
    async fn wait_past(&self, moment: &Value) {
        let sql = format!("SELECT (now() > '{}')::int::int8", moment.as_str().unwrap());
        eventually("the moment", async || (self.database.count(&sql).await == 1).then_some(()))
            .await;
    }

    /// The status, once `test` holds for it.
    async fn status_when(&self, test: impl Fn(&Value) -> bool) -> Value {
        let status = async || Some(self.server.get("/v1/status").await.expect(200)).filter(&test);
        eventually("a change in the status", status).await
    }

    /// Waits until this many of the database's sessions wait for a lock.
    async fn wait_for_locks(&self, count: i64) {
        let sql = "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("waits for locks", async || {
            (self.database.count(sql).await >= count).then_some(())
        })
        .await;
    }

    async fn triggers(&self) -> i64 {
        self.database.count("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal").await
    }
}

fn values(firing: &Value, column: &str) -> Value {
    let row =
        |event: &Value| event[if event["new"].is_null() { "old" } else { "new" }][column].clone();
    firing["events"].as_array().unwrap().iter().map(row).collect()
}

/// Two tables for sequences: `a` and `b`, with a key `k` and a number `n`.
const PAIR: &str = "CREATE TABLE a (k int, n int); CREATE TABLE b (k int, n int)";
const SEQUENCE: &str = "ON INSERT ON a FOLLOWED-BY INSERT ON b WITHIN 1 hour PER k";
