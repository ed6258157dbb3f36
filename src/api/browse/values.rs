//! `/v1/tahs/{name}/values`.

use crate::api::prelude::*;
use crate::catalog::hierarchy::Values;
use crate::store::tahs;

/// Get today's values of a TAH's columns, few enough to draw
///
/// A tree of ranges has `bins`, one of categories has `categories`, and any other has `points`.
#[utoipa::path(get, path = "/v1/tahs/{name}/values", tag = "hierarchies",
    params(("name" = String, Path)),
    responses((status = 200, description = "The values", body = Values)))]
pub async fn tah_values(
    state: AppState,
    Limited(reach): Limited,
    Name(name): Name,
) -> Reply<Values> {
    let stored = found(tahs::get(&state.pool, &name).await?, &name)?;
    let values = Values::read(&state.sources, &stored).await?;
    reach.map_or(Ok(()), |reach| reach.values(&values))?;
    Ok(Json(values))
}
