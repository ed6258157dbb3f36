//! `/v1/status` and `/metrics`.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::problem::Problem;
use crate::status::{self, Status};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(get_status)).routes(routes!(get_metrics))
}

/// Agents, sources, lag, and all that needs attention
#[utoipa::path(get, path = "/v1/status", tag = "health",
    responses((status = 200, description = "How the whole installation is doing", body = Status)))]
async fn get_status(State(state): State<AppState>) -> Result<Json<Status>, Problem> {
    Ok(Json(status::status(&state.pool, state.sources.home()).await?))
}

/// Metrics for Prometheus
///
/// They are of the whole installation, so every process gives the same.
#[utoipa::path(get, path = "/metrics", tag = "health",
    responses((status = 200, description = "The text format", body = String, content_type = "text/plain")))]
async fn get_metrics(State(state): State<AppState>) -> Result<impl IntoResponse, Problem> {
    let text = status::metrics(&state.pool, state.sources.home()).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
