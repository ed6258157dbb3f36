//! What a front end needs to find its way: the caller's role, the tables, a TAH's data, and
//! firings by id and over time.

mod firings;
mod tables;
mod values;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::auth::Caller;
use super::problem::Problem;
use crate::store::tokens::Role;

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(me))
        .routes(routes!(tables::list_tables))
        .routes(routes!(values::tah_values))
        .routes(routes!(firings::count_firings))
        .routes(routes!(firings::get_firing))
}

#[derive(Serialize, ToSchema)]
struct Me {
    role: Role,
}

/// Get the role of the token that is sent
#[utoipa::path(get, path = "/v1/me", tag = "tokens",
    responses((status = 200, description = "The caller", body = Me)))]
async fn me(
    State(state): State<AppState>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Me>, Problem> {
    let deleted = || Problem::new(StatusCode::UNAUTHORIZED, "the token is not valid");
    Ok(Json(Me { role: caller.role(&state).await?.ok_or_else(deleted)? }))
}
