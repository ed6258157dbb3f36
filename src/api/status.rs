//! `/v1/status` and `/metrics`.

use axum::http::header;
use axum::response::IntoResponse;

use super::prelude::*;
use crate::status::{self, Status};

pub fn routes() -> Routes {
    serve!(get_status, get_metrics)
}

/// Agents, sources, lag, and all that needs attention
#[utoipa::path(get, path = "/v1/status", tag = "health",
    responses((status = 200, description = "How the whole installation is doing", body = Status)))]
async fn get_status(state: AppState) -> Reply<Status> {
    Ok(Json(status::status(&state.pool, state.sources.home()).await?))
}

/// Metrics for Prometheus
///
/// They are of the whole installation, so every process gives the same.
#[utoipa::path(get, path = "/metrics", tag = "health",
    responses((status = 200, description = "The text format", body = String, content_type = "text/plain")))]
async fn get_metrics(state: AppState) -> Result<impl IntoResponse, Problem> {
    let text = status::metrics(&state.pool, state.sources.home()).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
