//! `/v1/tahs/{name}/values`.

use axum::Json;
use axum::extract::State;

use crate::api::AppState;
use crate::api::extract::Name;
use crate::api::problem::Problem;
use crate::catalog::hierarchy::tree_of;
use crate::catalog::hierarchy::{KIND, Values, decode};
use crate::store::tahs;

/// Get today's values of a TAH's columns, few enough to draw
///
/// A tree of ranges has `bins`, one of categories has `categories`, and any other has `points`.
#[utoipa::path(get, path = "/v1/tahs/{name}/values", tag = "hierarchies",
    params(("name" = String, Path)),
    responses((status = 200, description = "The values", body = Values)))]
pub async fn tah_values(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Json<Values>, Problem> {
    let stored =
        tahs::get(&state.pool, &name).await?.ok_or_else(|| Problem::not_found(KIND, &name))?;
    let definition = decode(&stored.content.definition)?;
    Ok(Json(Values::read(&state.sources, &name, &definition, &tree_of(&stored)?).await?))
}
