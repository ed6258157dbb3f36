//! The one way in which a TAH gets a new version.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use super::body::{TahReply, etag, reply};
use crate::api::AppState;
use crate::api::etag::{IfMatch, Tagged};
use crate::api::extract::{Name, Params};
use crate::api::problem::Problem;
use crate::catalog::hierarchy::change::Change;
use crate::catalog::hierarchy::definition::Definition;
use crate::catalog::hierarchy::{KIND, decode, ripple, template};
use crate::store::tahs::{self, Content};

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
        Ok(Save { state: state.clone(), name, if_match, dry_run })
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
                change.prepare(&state.pool, &state.sources, &name, before.as_ref()).await?;
            let Some(content) = content else {
                let mut same =
                    reply(before.ok_or_else(|| Problem::not_found(KIND, &name))?, false)?;
                same.body.rules = Some(Vec::new());
                return Ok(same);
            };
            let instances =
                template::instances(&state.pool, &state.sources, &name, &content).await?;

            let mut edit = state.registry.begin().await?;
            let now = tahs::get(&mut *edit.tx, &name).await?;
            if now.as_ref().map(|now| &now.id) != before.as_ref().map(|before| &before.id) {
                continue;
            }
            let stored = tahs::put(&mut edit.tx, &name, &content, None).await?;
            for old in tahs::instances(&mut *edit.tx, &name).await? {
                match instances.get(&old.name) {
                    Some(new) => drop(tahs::put(&mut edit.tx, &old.name, new, None).await?),
                    None => tahs::delete(&mut edit.tx, &old.name).await?,
                }
            }
            let was = before.as_ref().map(|before| reach(&before.content)).transpose()?;
            let rules = ripple::of_tah(&mut edit, &name, was != Some(reach(&content)?)).await?;
            if !dry_run {
                edit.commit().await?;
            }
            let mut saved = reply(stored, before.is_none() && !dry_run)?;
            saved.body.rules = Some(rules);
            return Ok(saved);
        }
    }
}

/// What decides which terms mean a TAH.
fn reach(content: &Content) -> Result<impl PartialEq + use<>, Problem> {
    let Definition { profile, context, .. } = decode(&content.definition)?;
    Ok((content.of_table.clone(), content.of_columns.clone(), profile, context))
}
