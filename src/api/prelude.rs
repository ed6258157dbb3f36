//! What every file of routes is written with.

pub use axum::Json;
pub use axum::http::StatusCode;
pub use chrono::{DateTime, Utc};
pub use serde::{Deserialize, Serialize};
pub use utoipa::{IntoParams, ToSchema};

pub use super::AppState;
pub use super::auth::Limited;
pub use super::etag::Tagged;
pub use super::extract::{Body, Input, Name, Params};
pub use super::filters::{During, Order};
pub use super::paging::{Page, Paging};
pub use super::problem::{Problem, found};
pub use super::target::{DryRun, Force, Reset, Target};
pub use crate::definitions::{Change, Kind, Options};

pub type Routes = utoipa_axum::router::OpenApiRouter<AppState>;

pub type Reply<T> = Result<Json<T>, Problem>;
pub type Paged<T> = Reply<Page<T>>;
pub type Versioned<T> = Result<Tagged<T>, Problem>;

/// Serves handlers, each at the method and path of its `#[utoipa::path]`.
macro_rules! serve {
    ($($($handler:ident)::+),+ $(,)?) => {
        Routes::new()$(.routes(utoipa_axum::routes!($($handler)::+)))+
    };
}
pub(super) use serve;
