//! The definition that a request changes, as a change set of one.

use std::collections::BTreeMap;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use super::AppState;
use super::etag::IfMatch;
use super::extract::Name;
use super::problem::Problem;
use crate::definitions::{Change, Kind, Options, Outcome, Registry};

/// The name in the path, and the `If-Match` that goes with it.
pub struct Target {
    registry: Registry,
    pub name: String,
    if_match: IfMatch,
}

impl FromRequestParts<AppState> for Target {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let Name(name) = Name::from_request_parts(parts, state).await?;
        let Ok(if_match) = IfMatch::from_request_parts(parts, state).await;
        Ok(Target { registry: state.registry.clone(), name, if_match })
    }
}

impl Target {
    pub async fn change(&self, change: Change, options: Options) -> Result<Outcome, Problem> {
        Ok(self.registry.change(&self.name, change, options, self.if_match.precondition()).await?)
    }

    pub async fn delete(&self, kind: Kind) -> Result<StatusCode, Problem> {
        self.change(Change::Delete(kind), Options::default()).await?;
        Ok(StatusCode::NO_CONTENT)
    }

    /// Its row, among those that a change has stored.
    pub fn row<T>(&self, mut rows: BTreeMap<String, T>) -> Result<T, Problem> {
        rows.remove(&self.name).ok_or_else(|| Problem::internal("what was put is not stored"))
    }
}
