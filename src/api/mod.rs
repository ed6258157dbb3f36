//! The HTTP API. A resource is a module with a `routes()`; the conventions are in [`problem`],
//! [`extract`], [`paging`], [`etag`] and [`target`], which [`prelude`] gathers.

mod actions;
mod alerts;
mod auth;
mod backtests;
mod browse;
mod deliveries;
mod etag;
mod extract;
mod files;
mod filters;
mod firings;
mod health;
mod hierarchies;
mod limits;
mod openapi;
mod paging;
mod parameters;
mod prelude;
mod problem;
mod restore;
mod rules;
mod silences;
mod sources;
mod status;
mod streams;
mod suggestions;
mod target;
mod tokens;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa_axum::router::OpenApiRouter;

pub use auth::AdminToken;
pub use limits::Limits;

use crate::backtest::Backtests;
use crate::definitions::Registry;
use crate::health::Health;
use crate::postgres::PgPool;
use crate::source::Sources;
use crate::status::restore::Whereabouts;

/// What every handler can reach.
#[derive(Clone)]
pub struct AppState {
    pub pool: PgPool,
    pub sources: Sources,
    pub registry: Registry,
    pub backtests: Backtests,
    pub health: Health,
    pub whereabouts: Whereabouts,
    pub admin: AdminToken,
    /// Streams of firings end at this, or the server would wait for them.
    pub stop: CancellationToken,
    pub limits: Limits,
}

impl FromRequestParts<AppState> for AppState {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(_: &mut Parts, state: &AppState) -> Result<Self, Self::Rejection> {
        Ok(state.clone())
    }
}

pub fn router(state: AppState) -> Router {
    let guarded = OpenApiRouter::new()
        .merge(actions::routes())
        .merge(alerts::routes())
        .merge(backtests::routes())
        .merge(browse::routes())
        .merge(deliveries::routes())
        .merge(files::routes(state.limits.max_body))
        .merge(firings::routes())
        .merge(hierarchies::routes())
        .merge(restore::routes())
        .merge(rules::routes())
        .merge(silences::routes())
        .merge(sources::routes())
        .merge(streams::routes())
        .merge(status::routes())
        .merge(suggestions::routes())
        .merge(tokens::routes());
    let known = parameters::Known::of(guarded.get_openapi());
    let guarded = guarded
        .route_layer(from_fn_with_state(known, parameters::refuse_unknown))
        .route_layer(from_fn_with_state(state.clone(), auth::require));
    let (router, document) = guarded.merge(health::routes()).split_for_parts();
    router
        .merge(openapi::pages(document))
        .merge(crate::console::routes())
        .layer(DefaultBodyLimit::max(state.limits.max_body as usize))
        .layer(from_fn_with_state(state.limits.max_body, limits::body))
        .layer(CatchPanicLayer::new())
        .layer(from_fn(problem::for_every_error))
        .layer(SetResponseHeaderLayer::overriding(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .with_state(state)
}
