//! `/v1/tahs`, `/v1/concepts` and `/v1/query`.

mod body;
mod concepts;
mod history;
mod query;
mod save;
mod tahs;

use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;

pub(super) use self::body::TahBody;
use super::AppState;
use super::problem::Problem;
use crate::catalog::hierarchy::Error;
use crate::source::database;

pub fn routes() -> OpenApiRouter<AppState> {
    tahs::routes().merge(history::routes()).merge(concepts::routes()).merge(query::routes())
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        match error {
            Error::Invalid(why) | Error::Source(database::Error::Refused(why)) => {
                Problem::invalid(why)
            }
            Error::Source(error) => {
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
            }
            Error::Rules(error) => error.into(),
            Error::Store(error) => error.into(),
        }
    }
}
