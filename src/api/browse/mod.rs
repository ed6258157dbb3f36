//! What a front end needs to find its way: the caller's role, the tables, a TAH's data, and
//! firings by id and over time.

mod firings;
mod tables;
mod values;

use axum::Extension;

use super::auth::Caller;
use super::prelude::*;
use crate::store::tokens::Role;

pub fn routes() -> Routes {
    serve!(me, tables::list_tables, values::tah_values, firings::count_firings, firings::get_firing)
}

#[derive(Serialize, ToSchema)]
struct Me {
    role: Role,
}

/// Get the role of the token that is sent
#[utoipa::path(get, path = "/v1/me", tag = "tokens",
    responses((status = 200, description = "The caller", body = Me)))]
async fn me(state: AppState, Extension(caller): Extension<Caller>) -> Reply<Me> {
    let deleted = || Problem::new(StatusCode::UNAUTHORIZED, "the token is not valid");
    Ok(Json(Me { role: caller.role(&state).await?.ok_or_else(deleted)? }))
}
