//! TAHs, concepts and cooperative queries, through the API.

mod generating;
mod versions;

use serde_json::{Value, json};

use crate::harness::{Database, Server};

/// A server on a new database that these statements have filled.
async fn serve(sql: &str) -> (Database, Server) {
    let database = Database::new().await;
    database.execute(sql).await;
    let server = Server::start(&database).await;
    (database, server)
}

/// Readings from 1 to 100, which the default terms cut at 21, 41, 61 and 81.
const READINGS: &str = "CREATE TABLE readings (id serial, level int, note text);
    INSERT INTO readings (level) SELECT generate_series(1, 100)";

fn levels() -> Value {
    json!({"table": "readings", "column": "level", "generate": {}})
}

/// The body with more members.
fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// The nodes with a term and none below them.
fn classes(node: &Value) -> Vec<&Value> {
    let below: Vec<_> = node["children"].as_array().unwrap().iter().flat_map(classes).collect();
    if below.is_empty() && node["term"].is_string() { vec![node] } else { below }
}

fn cuts(tah: &Value) -> String {
    let cuts = classes(&tah["root"]).into_iter().skip(1).map(|class| class["min"].to_string());
    cuts.collect::<Vec<_>>().join(" ")
}

fn counts(tah: &Value) -> Vec<u64> {
    classes(&tah["root"]).iter().map(|class| class["rows"].as_u64().unwrap()).collect()
}

#[track_caller]
fn assert_says(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{text} lacks {part:?}");
}
