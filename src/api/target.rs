//! The definition that a request changes, as a change set of one.

use std::collections::BTreeMap;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use super::AppState;
use super::extract::{Name, Params};
use super::problem::Problem;
use crate::definitions::{Change, Kind, Options, Outcome, Precondition, Registry};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Stores nothing, and shows each rule's exact text before and after.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reset {
    /// Allow a change that discards partial matches.
    #[serde(default)]
    reset: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Force {
    /// Put it even if rules call it with another number of arguments.
    #[serde(default)]
    #[param(required = false)]
    force: bool,
}

/// The name in the path, and the options and the `If-Match` that go with it. A route takes only
/// the options that it describes, as [`super::parameters`] refuses the others.
pub struct Target {
    registry: Registry,
    pub name: String,
    options: Options,
    if_match: Precondition,
}

impl FromRequestParts<AppState> for Target {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let Name(name) = Name::from_request_parts(parts, state).await?;
        let Params(DryRun { dry_run }) = Params::from_request_parts(parts, state).await?;
        let Params(Reset { reset }) = Params::from_request_parts(parts, state).await?;
        let Params(Force { force }) = Params::from_request_parts(parts, state).await?;
        let options = Options { dry_run, reset, force };
        let Ok(if_match) = Precondition::from_request_parts(parts, state).await;
        Ok(Target { registry: state.registry.clone(), name, options, if_match })
    }
}

impl Target {
    pub async fn change(&self, change: Change) -> Result<Outcome, Problem> {
        Ok(self.registry.change(&self.name, change, self.options, self.if_match.clone()).await?)
    }

    /// Fails as the change would, and changes nothing.
    pub async fn rehearse(&self, change: Change) -> Result<(), Problem> {
        let options = Options { dry_run: true, ..self.options };
        self.registry.change(&self.name, change, options, self.if_match.clone()).await?;
        Ok(())
    }

    pub async fn delete(&self, kind: Kind) -> Result<StatusCode, Problem> {
        self.change(Change::Delete(kind)).await?;
        Ok(StatusCode::NO_CONTENT)
    }

    /// Its row, among those that a change has stored.
    pub fn row<T>(&self, mut rows: BTreeMap<String, T>) -> Result<T, Problem> {
        rows.remove(&self.name).ok_or_else(|| Problem::internal("what was put is not stored"))
    }
}
