//! `/v1/tahs`, `/v1/concepts` and `/v1/query`.

use utoipa_axum::router::OpenApiRouter;

use super::AppState;

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
}
