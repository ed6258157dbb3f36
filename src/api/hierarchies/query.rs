//! `/v1/query`, and `/v1/profiles`, which hold its defaults.

use axum::response::{IntoResponse, Response};

use crate::api::prelude::*;
use crate::catalog::hierarchy::decode;
use crate::catalog::hierarchy::query::{self, Answer, Controls, Query};
use crate::store::profiles::{self, StoredProfile};

pub fn routes() -> Routes {
    serve!(run_query, list_profiles, get_profile, put_profile, delete_profile)
}

impl Input for Query {}

/// Run a cooperative query
///
/// It widens its condition step by step until it has enough rows. It is read-only, and has ten
/// seconds. A default TAH that it needs is made for this call alone.
#[utoipa::path(post, path = "/v1/query", tag = "hierarchies", request_body = Query,
    params(("dry_run" = Option<bool>, Query, description = "Only check the query")),
    responses((status = 200, description = "The rows, ranked, and the steps taken", body = Answer),
        (status = 204, description = "A dry run found no fault")))]
async fn run_query(
    state: AppState,
    Limited(reach): Limited,
    Params(DryRun { dry_run }): Params<DryRun>,
    Body(query): Body<Query>,
) -> Result<Response, Problem> {
    if let Some(reach) = reach {
        reach.query(&query).await?;
    }
    if dry_run {
        query::check(&state.pool, state.registry.resolver().await?, &query).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(query::run(&state.pool, &state.sources, &query).await?).into_response())
}

impl Input for Controls {
    const READ_ONLY: &[&str] = &["name", "version", "created_at", "updated_at"];
}

#[derive(Serialize, ToSchema)]
struct ProfileReply {
    name: String,
    version: i32,
    #[serde(flatten)]
    controls: Controls,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// List the profiles that have defaults for queries
#[utoipa::path(get, path = "/v1/profiles", tag = "hierarchies", params(Paging),
    responses((status = 200, description = "A page of profiles", body = Page<ProfileReply>)))]
async fn list_profiles(state: AppState, paging: Paging) -> Paged<ProfileReply> {
    let rows = profiles::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, reply)
}

/// Get a profile's defaults for queries
#[utoipa::path(get, path = "/v1/profiles/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "The profile", body = ProfileReply)))]
async fn get_profile(state: AppState, Name(name): Name) -> Versioned<ProfileReply> {
    Tagged::new(found(profiles::get(&state.pool, &name).await?, &name)?, false, reply)
}

/// Set a profile's defaults for queries
///
/// TAHs, concepts and rules can name a profile that has none.
#[utoipa::path(put, path = "/v1/profiles/{name}", tag = "hierarchies", request_body = Controls,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = ProfileReply),
        (status = 200, description = "Replaced, or the same as before", body = ProfileReply)))]
async fn put_profile(target: Target, Body(controls): Body<Controls>) -> Versioned<ProfileReply> {
    let outcome = target.change(Change::Profile(controls)).await?;
    Tagged::new(target.row(outcome.stored.profiles)?, outcome.has_created, reply)
}

/// Delete a profile's defaults for queries
#[utoipa::path(delete, path = "/v1/profiles/{name}", tag = "hierarchies",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_profile(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Profile).await
}

fn reply(stored: StoredProfile) -> Result<ProfileReply, Problem> {
    let StoredProfile { name, version, controls, created_at, updated_at } = stored;
    Ok(ProfileReply { name, version, controls: decode(&controls)?, created_at, updated_at })
}
