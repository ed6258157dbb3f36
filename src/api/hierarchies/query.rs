//! `/v1/query`, and `/v1/profiles`, which hold its defaults.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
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
use crate::catalog::hierarchy::decode;
use crate::catalog::hierarchy::query::{self, Answer, Controls, Query};
use crate::definitions::{Change, Kind, Options};
use crate::store::concepts::{self, PROFILE, StoredProfile};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(run_query)).routes(routes!(list_profiles)).routes(routes!(
        get_profile,
        put_profile,
        delete_profile
    ))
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
    State(state): State<AppState>,
    Params(DryRun { dry_run }): Params<DryRun>,
    Body(query): Body<Query>,
) -> Result<Response, Problem> {
    if dry_run {
        query::check(&state.pool, &state.sources, &query).await?;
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
async fn list_profiles(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<ProfileReply>>, Problem> {
    let rows =
        concepts::list_profiles(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(reply(row, false)?.body)).map(Json)
}

/// Get a profile's defaults for queries
#[utoipa::path(get, path = "/v1/profiles/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "The profile", body = ProfileReply)))]
async fn get_profile(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<ProfileReply>, Problem> {
    let stored = concepts::get_profile(&state.pool, &name).await?;
    reply(stored.ok_or_else(|| Problem::not_found(PROFILE, &name))?, false)
}

/// Set a profile's defaults for queries
///
/// TAHs, concepts and rules can name a profile that has none.
#[utoipa::path(put, path = "/v1/profiles/{name}", tag = "hierarchies", request_body = Controls,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = ProfileReply),
        (status = 200, description = "Replaced, or the same as before", body = ProfileReply)))]
async fn put_profile(
    target: Target,
    Body(controls): Body<Controls>,
) -> Result<Tagged<ProfileReply>, Problem> {
    let outcome = target.change(Change::Profile(controls), Options::default()).await?;
    reply(target.row(outcome.stored.profiles)?, outcome.has_created)
}

/// Delete a profile's defaults for queries
#[utoipa::path(delete, path = "/v1/profiles/{name}", tag = "hierarchies",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_profile(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Profile).await
}

fn etag(stored: &StoredProfile) -> Etag {
    Etag::new(stored.version.into(), stored.created_at)
}

fn reply(stored: StoredProfile, created: bool) -> Result<Tagged<ProfileReply>, Problem> {
    let (etag, controls) = (etag(&stored), decode(&stored.controls)?);
    let StoredProfile { name, version, created_at, updated_at, .. } = stored;
    Ok(Tagged {
        created,
        etag,
        body: ProfileReply { name, version, controls, created_at, updated_at },
    })
}
