//! `/v1/tahs`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use watchword_tah::Edit;

use super::body::{TahBody, TahReply, reply};
use super::save::{DryRun, Save};
use crate::api::AppState;
use crate::api::etag::Tagged;
use crate::api::extract::{Body, Input, Name};
use crate::api::paging::{Page, Paging};
use crate::api::problem::Problem;
use crate::api::target::Target;
use crate::catalog::hierarchy::{KIND, progress};
use crate::definitions::Kind;
use crate::definitions::tah::Change;
use crate::store::tahs::{self, StoredTah};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_tahs))
        .routes(routes!(get_tah, put_tah, delete_tah))
        .routes(routes!(edit_tah))
        .routes(routes!(tah_progress))
}

pub(super) async fn find(state: &AppState, name: &str) -> Result<StoredTah, Problem> {
    tahs::get(&state.pool, name).await?.ok_or_else(|| Problem::not_found(KIND, name))
}

/// List TAHs by name
#[utoipa::path(get, path = "/v1/tahs", tag = "hierarchies", params(Paging),
    responses((status = 200, description = "A page of TAHs", body = Page<TahReply>)))]
async fn list_tahs(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<TahReply>>, Problem> {
    let rows = tahs::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(reply(row, false)?.body)).map(Json)
}

/// Get a TAH
#[utoipa::path(get, path = "/v1/tahs/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "Its current version", body = TahReply)))]
async fn get_tah(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<TahReply>, Problem> {
    reply(find(&state, &name).await?, false)
}

/// Create or replace a TAH
///
/// The rules that use it are relaxed again at once, and keep their partial matches. A change that
/// would break one is refused. The same body again changes nothing, even if the rows have changed.
#[utoipa::path(put, path = "/v1/tahs/{name}", tag = "hierarchies", request_body = TahBody,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 201, description = "Created", body = TahReply),
        (status = 200, description = "Replaced, the same as before, or a dry run", body = TahReply)))]
async fn put_tah(save: Save, Body(body): Body<TahBody>) -> Result<Tagged<TahReply>, Problem> {
    save.apply(body.into_change(None)?).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"edits": [{"move_cut": {"node": "very high", "to": 25}}]})))]
struct Edits {
    /// Each is one of `rename {node, to}`, `move_cut {node, to}`, `merge {nodes, into}`,
    /// `split {node, into, at | values, column}`, `add {under, node}` and `delete {node}`.
    #[schema(value_type = Vec<Object>)]
    edits: Vec<Edit>,
}

impl Input for Edits {}

/// Edit a TAH's nodes
///
/// The edits are made in order, and saved as one version.
#[utoipa::path(post, path = "/v1/tahs/{name}/edit", tag = "hierarchies", request_body = Edits,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The new version", body = TahReply)))]
async fn edit_tah(save: Save, Body(body): Body<Edits>) -> Result<Tagged<TahReply>, Problem> {
    if body.edits.is_empty() {
        return Err(Problem::invalid("edits: give at least one"));
    }
    save.apply(Change::Edit(body.edits)).await
}

/// Delete a TAH
///
/// One that a rule or a concept uses is refused with 409.
#[utoipa::path(delete, path = "/v1/tahs/{name}", tag = "hierarchies",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_tah(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Tah).await
}

#[derive(Serialize, ToSchema)]
struct TahProgress {
    /// What is being done, or null if nothing is.
    stage: Option<&'static str>,
    /// How long the work has taken so far.
    seconds: Option<f64>,
}

/// See how far this process is with generating or counting a TAH
#[utoipa::path(get, path = "/v1/tahs/{name}/progress", tag = "hierarchies",
    params(("name" = String, Path)),
    responses((status = 200, description = "The stage of the work", body = TahProgress)))]
async fn tah_progress(Name(name): Name) -> Json<TahProgress> {
    let (stage, elapsed) = progress::of(&name).unzip();
    Json(TahProgress { stage, seconds: elapsed.map(|elapsed| elapsed.as_secs_f64()) })
}
