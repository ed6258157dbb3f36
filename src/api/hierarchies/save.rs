//! What every request that gives a TAH a new version has.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::body::{TahReply, reply};
use crate::api::prelude::*;
use crate::definitions::tah;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DryRun {
    /// Stores nothing, and shows each rule's exact text before and after.
    #[serde(default)]
    pub dry_run: bool,
}

pub struct Save {
    target: Target,
    dry_run: bool,
}

impl FromRequestParts<AppState> for Save {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let target = Target::from_request_parts(parts, state).await?;
        let Params(DryRun { dry_run }) = Params::from_request_parts(parts, state).await?;
        Ok(Save { target, dry_run })
    }
}

impl Save {
    pub async fn apply(self, change: tah::Change) -> Versioned<TahReply> {
        let Save { target, dry_run } = self;
        let outcome =
            target.change(Change::Tah(change), Options { dry_run, ..Options::default() }).await?;
        let mut saved = Tagged::new(target.row(outcome.stored.tahs)?, outcome.has_created, reply)?;
        saved.body.rules = Some(outcome.refreshed);
        Ok(saved)
    }
}
