//! `/v1/tahs`, `/v1/concepts` and `/v1/query`.

mod body;
mod concepts;
mod history;
mod query;
mod save;
mod tahs;

use utoipa_axum::router::OpenApiRouter;

pub(super) use self::body::TahBody;
use super::AppState;

pub fn routes() -> OpenApiRouter<AppState> {
    tahs::routes().merge(history::routes()).merge(concepts::routes()).merge(query::routes())
}
