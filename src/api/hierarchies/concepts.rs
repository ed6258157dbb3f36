//! `/v1/concepts`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::save::DryRun;
use crate::api::AppState;
use crate::api::etag::{Etag, Tagged};
use crate::api::extract::{Body, Input, Name, Params};
use crate::api::paging::{Page, Paging};
use crate::api::problem::Problem;
use crate::api::target::Target;
use crate::catalog::hierarchy::concept::Meaning;
use crate::catalog::hierarchy::decode;
use crate::definitions::{Change, Kind, Options, Refreshed};
use crate::store::concepts::{self, KIND, StoredConcept};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(list_concepts)).routes(routes!(
        get_concept,
        put_concept,
        delete_concept
    ))
}

impl Input for Meaning {
    const READ_ONLY: &[&str] = &["name", "version", "rules", "created_at", "updated_at"];
}

#[derive(Serialize, ToSchema)]
struct ConceptReply {
    name: String,
    version: i32,
    #[serde(flatten)]
    meaning: Meaning,
    /// After a save or a dry run, the rules that were relaxed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<Vec<Refreshed>>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// List concepts by name
#[utoipa::path(get, path = "/v1/concepts", tag = "hierarchies", params(Paging),
    responses((status = 200, description = "A page of concepts", body = Page<ConceptReply>)))]
async fn list_concepts(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<ConceptReply>>, Problem> {
    let rows = concepts::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(reply(row, None, false)?.body)).map(Json)
}

/// Get a concept
#[utoipa::path(get, path = "/v1/concepts/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "The concept", body = ConceptReply)))]
async fn get_concept(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<ConceptReply>, Problem> {
    let stored = concepts::get(&state.pool, &name).await?;
    reply(stored.ok_or_else(|| Problem::not_found(KIND, &name))?, None, false)
}

/// Create or replace a concept
///
/// The rules that use it are relaxed again at once, and keep their partial matches. A change that
/// would break one is refused.
#[utoipa::path(put, path = "/v1/concepts/{name}", tag = "hierarchies", request_body = Meaning,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 201, description = "Created", body = ConceptReply),
        (status = 200, description = "Replaced, the same as before, or a dry run", body = ConceptReply)))]
async fn put_concept(
    target: Target,
    Params(DryRun { dry_run }): Params<DryRun>,
    Body(meaning): Body<Meaning>,
) -> Result<Tagged<ConceptReply>, Problem> {
    let outcome =
        target.change(Change::Concept(meaning), Options { dry_run, ..Options::default() }).await?;
    reply(target.row(outcome.stored.concepts)?, Some(outcome.refreshed), outcome.has_created)
}

/// Delete a concept
///
/// One that a rule or another concept uses is refused with 409.
#[utoipa::path(delete, path = "/v1/concepts/{name}", tag = "hierarchies",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_concept(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Concept).await
}

fn etag(stored: &StoredConcept) -> Etag {
    Etag::new(stored.version.into(), stored.created_at)
}

fn reply(
    stored: StoredConcept,
    rules: Option<Vec<Refreshed>>,
    created: bool,
) -> Result<Tagged<ConceptReply>, Problem> {
    let (etag, meaning) = (etag(&stored), decode(&stored.definition)?);
    let StoredConcept { name, version, created_at, updated_at, .. } = stored;
    Ok(Tagged {
        created,
        etag,
        body: ConceptReply { name, version, meaning, rules, created_at, updated_at },
    })
}
