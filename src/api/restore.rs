//! `/v1/restore`.

use super::prelude::*;

pub fn routes() -> Routes {
    serve!(confirm_restore)
}

#[derive(Serialize, ToSchema)]
struct Confirmed {
    /// False if nothing was held.
    confirmed: bool,
}

/// Let a restored database take the original's place
///
/// A copy of the home database holds all that would leave it. This sends what was held, and has
/// other sources and sites read again. Stop the original's Watchword first.
#[utoipa::path(post, path = "/v1/restore/confirm", tag = "health",
    responses((status = 200, description = "Nothing is held any more", body = Confirmed)))]
async fn confirm_restore(state: AppState) -> Reply<Confirmed> {
    Ok(Json(Confirmed { confirmed: state.whereabouts.confirm().await? }))
}
