//! `/healthz` and `/readyz`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::prelude::*;
use crate::health::Condition;

const DATABASE_PATIENCE: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    serve!(healthz, readyz)
}

#[derive(Serialize, ToSchema)]
struct Alive {
    status: Condition,
}

#[derive(Serialize, ToSchema)]
struct Ready {
    status: Condition,
    /// The database, and each agent of this process.
    #[schema(value_type = BTreeMap<String, Condition>)]
    checks: BTreeMap<&'static str, Condition>,
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = 200, description = "It does", body = Alive)))]
async fn healthz() -> Json<Alive> {
    Json(Alive { status: Condition::Ok })
}

/// Whether the database answers and this process's agents are working
///
/// If not, the answer is a 503 problem with the same `checks`.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses((status = 200, description = "They are", body = Ready)))]
async fn readyz(state: AppState) -> Reply<Ready> {
    let ping =
        tokio::time::timeout(DATABASE_PATIENCE, sqlx::query("SELECT 1").execute(&state.pool)).await;
    let mut checks = state.health.conditions();
    let database = if matches!(ping, Ok(Ok(_))) { Condition::Ok } else { Condition::Failing };
    checks.insert("database", database);
    let unwell = checks.iter().filter(|(_, condition)| **condition != Condition::Ok);
    let unwell: Vec<_> = unwell.map(|(name, _)| *name).collect();
    if unwell.is_empty() {
        return Ok(Json(Ready { status: Condition::Ok, checks }));
    }
    let detail = format!("not ready: {}", unwell.join(", "));
    Err(Problem::unavailable(detail).with("checks", checks))
}
