//! Alerts on the workload's orders, and what their receiver must have seen in the end.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::workload::HOME;
use crate::harness::{Answer, Database, Receiver, Server, eventually};

/// Its name, its text with `@` for its place, and a query for the keys that must be firing.
const KINDS: [[&str; 3]; 2] = [
    [
        "unpaid",
        "ALERT @orders WHILE NOT paid AND total > 30 PER id",
        "SELECT id FROM orders WHERE NOT paid AND total > 30",
    ],
    [
        "odd",
        "DEFINE QUERY counts AS (SELECT writer, count(*) AS n FROM @orders WHERE writer >= 0 GROUP BY 1) EVERY 1 second PER writer;
         ALERT counts WHILE n % 2 = 1",
        "SELECT writer FROM orders WHERE writer >= 0 GROUP BY 1 HAVING count(*) % 2 = 1",
    ],
];

const SILENCE: &str = "/v1/silences/works";

pub struct Alerts {
    places: [(&'static str, Database); 3],
    receiver: Receiver,
}

impl Alerts {
    /// The action is not `ordered`, and its receiver refuses every third request.
    pub async fn new(places: [(&'static str, Database); 3], server: &Server) -> Self {
        let receiver = Receiver::start(&[503, 200, 200].map(Answer::Status).repeat(100)).await;
        let mut action = receiver.action();
        action["retry"] = json!({"attempts": 50, "first_delay": "20 ms"});
        server.put("/v1/actions/tell", action).await.expect(201);
        server.put(SILENCE, json!({"rule": "*_unpaid", "for": "1 hour"})).await.expect(201);
        let alerts = Self { places, receiver };
        for n in 0..KINDS.len() * 3 {
            let (path, body) = alerts.rule(n, 0);
            server.put(&path, body).await.expect(201);
        }
        alerts
    }

    /// Has the silence end amid the faults, once it covers some alerts.
    pub async fn shorten_silence(&self, server: &Server) {
        eventually("alerts under the silence", async || {
            let open = server.list("/v1/alerts").await;
            (open.iter().filter(|alert| alert["silenced"] == true).count() >= 10).then_some(())
        })
        .await;
        server.put(SILENCE, json!({"rule": "*_unpaid", "for": "15 seconds"})).await.expect(200);
    }

    /// A rule's path and body. Its editions differ, and fire alike.
    pub fn rule(&self, n: usize, edition: usize) -> (String, Value) {
        let (place, [name, text, _]) = (self.places[n % 3].0, KINDS[n / 3 % KINDS.len()]);
        let text =
            text.replace('@', &if place == HOME { String::new() } else { format!("{place}:") });
        let source = format!("{text} DO tell[{edition}] ON RESOLVE DO tell");
        (format!("/v1/rules/{place}_{name}"), json!({"source": source}))
    }

    /// Gives a summary. All deliveries that were pending at the last sync have been made.
    pub async fn verify(&self, server: &Server) -> String {
        let mut implied = BTreeSet::new();
        for (place, database) in &self.places {
            for [name, _, sql] in KINDS {
                let rows = database.connect().await.query(sql, &[]).await.unwrap();
                implied.extend(
                    rows.iter().map(|row| format!("\"{place}_{name}\" [{}]", row.get::<_, i32>(0))),
                );
            }
        }
        let name = |alert: &Value| format!("{} {}", alert["rule"], alert["key"]);
        let open = eventually("the open alerts to be those of plain SQL", async || {
            let open = server.list("/v1/alerts").await;
            let is_told = open.iter().all(|alert| alert["withheld"].is_null());
            let is_sent = is_told && server.list("/v1/deliveries?state=pending").await.is_empty();
            (is_sent && open.len() == implied.len() && implied == open.iter().map(name).collect())
                .then_some(open)
        })
        .await;

        let mut heard = BTreeMap::<_, Vec<_>>::new();
        for webhook in self.receiver.wait_for(0).await {
            let alert = &webhook.json["data"]["alert"];
            heard
                .entry(alert["id"].to_string())
                .or_default()
                .push((alert["event"].to_string(), webhook.id));
        }
        let open = BTreeSet::from_iter(open.iter().map(|alert| alert["id"].to_string()));
        assert!(open.iter().all(|id| heard.contains_key(id)) && heard.len() > open.len());
        for (id, events) in &mut heard {
            events.dedup();
            let events = Vec::from_iter(events.iter().map(|(event, _)| event.trim_matches('"')));
            assert_eq!(
                events,
                ["fired", "resolved"][..if open.contains(id) { 1 } else { 2 }],
                "{id}"
            );
        }
        let silenced = server.list("/v1/firings?withheld=silenced&limit=1000").await;
        let outlasted =
            silenced.iter().filter(|it| heard.contains_key(&it["alert"]["id"].to_string())).count();
        assert!(outlasted > 0);
        format!(
            "{} alerts, of which {} are open and {outlasted} outlasted a silence",
            heard.len(),
            open.len()
        )
    }
}
