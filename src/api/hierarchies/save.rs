//! The one way in which a TAH gets a new version.

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use super::body::{TahReply, etag, reply};
use crate::api::AppState;
use crate::api::etag::{IfMatch, Tagged};
use crate::api::extract::{Name, Params};
use crate::api::problem::Problem;
use crate::hierarchy::KIND;
use crate::hierarchy::change::Change;
use crate::store::{locks, tahs};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Stores nothing, and shows each rule's exact text before and after.
    #[serde(default)]
    pub dry_run: bool,
}

/// What every request that saves a TAH has.
pub struct Save {
    state: AppState,
    name: String,
    if_match: IfMatch,
    dry_run: bool,
}

impl FromRequestParts<AppState> for Save {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let Name(name) = Name::from_request_parts(parts, state).await?;
        let Params(DryRun { dry_run }) = Params::from_request_parts(parts, state).await?;
        let Ok(if_match) = IfMatch::from_request_parts(parts, state).await;
        let Ok(State(state)) = State::from_request_parts(parts, state).await;
        Ok(Save { state, name, if_match, dry_run })
    }
}

impl Save {
    pub async fn apply(self, change: Change) -> Result<Tagged<TahReply>, Problem> {
        let Save { state, name, if_match, dry_run } = self;
        loop {
            let before = tahs::get(&state.pool, &name).await?;
            if_match.check(before.as_ref().map(etag))?;
            // Reading the rows is slow, so it is done before the lock, and again if that was stale.
            let content =
                change.prepare(&state.pool, &state.source, &name, before.as_ref()).await?;
            let Some(content) = content else {
                return reply(before.ok_or_else(|| Problem::not_found(KIND, &name))?, false);
            };
            let mut tx = state.pool.begin().await?;
            locks::resource(&mut tx, KIND, &name).await?;
            let now = tahs::get(&mut *tx, &name).await?;
            if now.as_ref().map(|now| &now.id) != before.as_ref().map(|before| &before.id) {
                continue;
            }
            let stored = tahs::put(&mut tx, &name, &content, None).await?;
            if !dry_run {
                tx.commit().await?;
            }
            return reply(stored, before.is_none() && !dry_run);
        }
    }
}
