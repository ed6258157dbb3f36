//! `/v1/concepts`.

use crate::api::prelude::*;
use crate::catalog::hierarchy::concept::Meaning;
use crate::catalog::hierarchy::decode;
use crate::definitions::Refreshed;
use crate::store::concepts::{self, StoredConcept};

pub fn routes() -> Routes {
    serve!(list_concepts, get_concept, put_concept, delete_concept)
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
async fn list_concepts(state: AppState, paging: Paging) -> Paged<ConceptReply> {
    let rows = concepts::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, reply)
}

/// Get a concept
#[utoipa::path(get, path = "/v1/concepts/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "The concept", body = ConceptReply)))]
async fn get_concept(state: AppState, Name(name): Name) -> Versioned<ConceptReply> {
    Tagged::new(found(concepts::get(&state.pool, &name).await?, &name)?, false, reply)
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
    Limited(reach): Limited,
    Body(meaning): Body<Meaning>,
) -> Versioned<ConceptReply> {
    if let Some(reach) = reach {
        reach.concept(&meaning).await?;
    }
    let outcome = target.change(Change::Concept(meaning)).await?;
    let mut saved = Tagged::new(target.row(outcome.stored.concepts)?, outcome.has_created, reply)?;
    saved.body.rules = Some(outcome.refreshed);
    Ok(saved)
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

fn reply(stored: StoredConcept) -> Result<ConceptReply, Problem> {
    let StoredConcept { name, version, definition, created_at, updated_at, .. } = stored;
    let meaning = decode(&definition)?;
    Ok(ConceptReply { name, version, meaning, rules: None, created_at, updated_at })
}
