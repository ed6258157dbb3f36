//! `/v1/tahs`.

use watchword_tah::Edit;

use super::body::{TahBody, TahReply, reply, save};
use crate::api::prelude::*;
use crate::catalog::hierarchy::progress;
use crate::definitions::tah::Change;
use crate::store::tahs;

pub fn routes() -> Routes {
    serve!(list_tahs, get_tah, put_tah, delete_tah, edit_tah, tah_progress)
}

/// List TAHs by name
#[utoipa::path(get, path = "/v1/tahs", tag = "hierarchies", params(Paging),
    responses((status = 200, description = "A page of TAHs", body = Page<TahReply>)))]
async fn list_tahs(state: AppState, paging: Paging) -> Paged<TahReply> {
    let rows = tahs::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, reply)
}

/// Get a TAH
#[utoipa::path(get, path = "/v1/tahs/{name}", tag = "hierarchies", params(("name" = String, Path)),
    responses((status = 200, description = "Its current version", body = TahReply)))]
async fn get_tah(state: AppState, Name(name): Name) -> Versioned<TahReply> {
    Tagged::new(found(tahs::get(&state.pool, &name).await?, &name)?, false, reply)
}

/// Create or replace a TAH
///
/// The rules that use it are relaxed again at once, and keep their partial matches. A change that
/// would break one, or a concept or a shared event, is refused. The same body again changes nothing, even if the rows have changed.
#[utoipa::path(put, path = "/v1/tahs/{name}", tag = "hierarchies", request_body = TahBody,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 201, description = "Created", body = TahReply),
        (status = 200, description = "Replaced, the same as before, or a dry run", body = TahReply)))]
async fn put_tah(
    target: Target,
    Limited(reach): Limited,
    Body(body): Body<TahBody>,
) -> Versioned<TahReply> {
    let change = body.into_change(None)?;
    if let (Some(reach), Change::Put(put)) = (reach, &change) {
        reach.tah(&put.definition).await?;
    }
    save(target, change).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"edits": [{"move_cut": {"node": "very high", "to": 25}}]})))]
pub(super) struct Edits {
    /// Each is one of `rename {node, to}`, `move_cut {node, to}`, `merge {nodes, into}`,
    /// `split {node, into, at | values, column}`, `add {under, node}` and `delete {node}`.
    #[schema(value_type = Vec<Object>)]
    edits: Vec<Edit>,
}

impl Input for Edits {}

impl Edits {
    pub fn into_edits(self) -> Result<Vec<Edit>, Problem> {
        Some(self.edits)
            .filter(|all| !all.is_empty())
            .ok_or_else(|| Problem::invalid("edits: give at least one"))
    }
}

/// Edit a TAH's nodes
///
/// The edits are made in order, and saved as one version.
#[utoipa::path(post, path = "/v1/tahs/{name}/edit", tag = "hierarchies", request_body = Edits,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The new version", body = TahReply)))]
async fn edit_tah(target: Target, Body(body): Body<Edits>) -> Versioned<TahReply> {
    save(target, Change::Edit(body.into_edits()?)).await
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
