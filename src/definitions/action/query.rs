//! A query action's settings.

use serde::Serialize;
use utoipa::ToSchema;

use crate::catalog::hierarchy::query::Query;

/// A cooperative query. The call's arguments fill the `$parameters$` that `args` leaves open, in
/// order of first use.
#[derive(Clone, PartialEq, Serialize, ToSchema)]
pub struct QueryAction {
    #[serde(flatten)]
    pub query: Query,
    /// The action that gets the list of rows as its one argument.
    pub then: String,
}

impl QueryAction {
    /// The parameters that a call's arguments stand for.
    pub fn open_parameters(&self) -> Result<Vec<String>, String> {
        self.query.open_parameters().map_err(|error| format!("where: {error}"))
    }
}
