//! TAHs, concepts and cooperative queries, through the API.

mod command;
mod cosent;
mod editing;
mod generating;
mod groups;
mod operators;
mod queries;
mod versions;

use serde_json::{Value, json};

use crate::harness::{Database, Server};

/// A server on a new database that these statements have filled.
async fn serve(sql: &str) -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute(sql).await;
    let server = Server::start(&database).await;
    (database, server)
}

/// Readings from 1 to 100, which [`levels`] cuts at 21, 41, 61 and 81.
const READINGS: &str = "CREATE TABLE readings (id serial, level int, note text);
    INSERT INTO readings (level) SELECT generate_series(1, 100)";

fn levels() -> Value {
    json!({"table": "readings", "column": "level", "generate": {"method": "optimal"}})
}

/// A server on [`READINGS`], with [`levels`] under the name that a default TAH has.
async fn serve_levels() -> (Database, Server) {
    let (database, server) = serve(READINGS).await;
    server.put("/v1/tahs/readings.level", levels()).await.expect(201);
    (database, server)
}

/// The body with more members.
fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// The nodes with a term, and none below them but an "extremely" one.
fn classes(node: &Value) -> Vec<&Value> {
    let below: Vec<_> = node["children"].as_array().unwrap().iter().flat_map(classes).collect();
    let is_class = node["term"].as_str().is_some_and(|term| !term.starts_with("extremely"));
    if below.is_empty() && is_class { vec![node] } else { below }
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

/// A server on the tables of the real data, with these files loaded.
async fn serve_real(files: &[(&str, &str)]) -> (Database, Server) {
    let schema = std::fs::read_to_string(crate::harness::real_data("schema.sql")).unwrap();
    let (database, server) = serve(&schema).await;
    for (table, file) in files {
        database.copy_real_data(table, file).await;
    }
    (database, server)
}

async fn put_rule(server: &Server, name: &str, source: &str) -> Value {
    server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await.expect(201)
}

async fn firings(server: &Server, rule: &str) -> Vec<Value> {
    server.post("/v1/sync", json!({})).await.expect(200);
    server.list(&format!("/v1/firings?rule={rule}")).await
}

/// One column of the first row of each firing.
async fn fired(server: &Server, rule: &str, column: &str) -> Value {
    firings(server, rule).await.iter().map(|f| f["events"][0]["new"][column].clone()).collect()
}

/// One column of a query's rows.
fn column(answer: &Value, name: &str) -> Value {
    answer["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// Ports, each of which has a depot.
const PORTS: &str = "CREATE TABLE ports (name text, lat float8, lon float8);
    INSERT INTO ports VALUES ('Bizerte', 37.27, 9.87), ('Menzel', 37.15, 9.79), ('Tunis', 36.81, 10.18),
        ('Rades', 36.77, 10.28), ('Sfax', 34.74, 10.76), ('Gabes', 33.88, 10.1),
        ('Naples', 40.85, 14.27), ('Salerno', 40.68, 14.77), ('Genoa', 44.41, 8.93), ('Savona', 44.31, 8.48)";

async fn put_ports(server: &Server) {
    let body = json!({"table": "ports", "columns": ["lat", "lon"], "generate": {}});
    server.put("/v1/tahs/ports", body).await.expect(201);
}

/// The sizes of the table `suits`.
async fn put_sizes(server: &Server) {
    let root = json!({"children": [
        {"term": "small", "values": ["XS", "S"]},
        {"term": "roomy", "children": [
            {"term": "medium", "values": ["M"]}, {"term": "large", "values": ["L", "XL", "XXL"]}]}]});
    let body = json!({"table": "suits", "column": "size", "root": root});
    server.put("/v1/tahs/sizes", body).await.expect(201);
}
