//! `/v1/tahs/{name}/values`.

use crate::api::prelude::*;
use crate::catalog::hierarchy::{Values, groups};
use crate::store::tahs;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OfGroup {
    /// Only the rows of this group: its value, or a JSON array with one for each of `per`.
    group: Option<String>,
}

/// Get today's values of a TAH's columns, few enough to draw
///
/// A tree of ranges has `bins`, one of categories has `categories`, and any other has `points`.
#[utoipa::path(get, path = "/v1/tahs/{name}/values", tag = "hierarchies",
    params(("name" = String, Path), OfGroup),
    responses((status = 200, description = "The values", body = Values)))]
pub async fn tah_values(
    state: AppState,
    Limited(reach): Limited,
    Name(name): Name,
    Params(OfGroup { group }): Params<OfGroup>,
) -> Reply<Values> {
    let stored = found(tahs::get(&state.pool, &name).await?, &name)?;
    let group = group.map(|written| groups::key(&stored, &written)).transpose()?;
    let values = Values::read(&state.sources, &stored, &group.unwrap_or_default()).await?;
    reach.map_or(Ok(()), |reach| reach.values(&values))?;
    Ok(Json(values))
}
