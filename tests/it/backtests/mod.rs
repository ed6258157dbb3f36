//! Backtests, through the API and the command.

mod alerts;
mod life;
mod replaying;
mod storm;
mod unusual;

use serde_json::{Value, json};

use crate::harness::{Database, Server, steadily};

async fn serve(sql: &str) -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute(sql).await;
    let server = Server::start(&database).await;
    (database, server)
}

/// Starts a backtest, and gives its path.
async fn start(server: &Server, body: Value) -> String {
    let started = server.post("/v1/backtests", body).await.expect(202);
    format!("/v1/backtests/{}", started["id"].as_str().unwrap())
}

async fn ended(server: &Server, path: &str) -> Value {
    let now = async || server.get(path).await.expect(200);
    steadily("the backtest to end", now, |now| now["state"] != "running").await
}

/// A backtest that must succeed, and its firings.
pub async fn run(server: &Server, body: Value) -> (Value, Vec<Value>) {
    let path = start(server, body).await;
    let done = ended(server, &path).await;
    assert_eq!((&done["state"], done["progress"].as_f64()), (&json!("done"), Some(1.0)), "{done}");
    (done, server.list(&format!("{path}/firings?limit=1000")).await)
}

/// One column of each firing's rows.
fn column(firings: &[Value], name: &str) -> Value {
    let of_firing = |firing: &Value| -> Value {
        firing["events"].as_array().unwrap().iter().map(|e| e["new"][name].clone()).collect()
    };
    firings.iter().map(of_firing).collect()
}
