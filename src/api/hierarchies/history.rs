//! A TAH over time: its versions, its drift, going back and starting afresh.

use watchword_tah::{ClassDrift, Drift};

use super::body::{TahReply, reply, save};
use crate::api::prelude::*;
use crate::catalog::hierarchy::build;
use crate::definitions::tah::Change;
use crate::store::tahs;

pub fn routes() -> Routes {
    serve!(tah_versions, roll_back_tah, regenerate_tah, tah_drift)
}

/// List a TAH's versions, oldest first
///
/// Generated ones are pruned once they are old, and no rule or firing names them.
#[utoipa::path(get, path = "/v1/tahs/{name}/versions", tag = "hierarchies",
    params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of versions", body = Page<TahReply>)))]
async fn tah_versions(state: AppState, Name(name): Name, paging: Paging) -> Paged<TahReply> {
    found(tahs::get(&state.pool, &name).await?, &name)?;
    let after = paging.cursor()?.unwrap_or(0);
    let rows = tahs::versions(&state.pool, &name, after, paging.fetch()).await?;
    paging.page(rows, |row| row.version.to_string(), reply)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Version {
    /// The same as in the body.
    version: Option<i32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// The version to go back to. By default, the one before the current one.
    version: Option<i32>,
}

impl Input for Rollback {}

/// Go back to an earlier version
///
/// It is saved again as a new version, so nothing is lost.
#[utoipa::path(post, path = "/v1/tahs/{name}/rollback", tag = "hierarchies", request_body = Rollback,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun, Version),
    responses((status = 200, description = "The new version", body = TahReply)))]
async fn roll_back_tah(
    target: Target,
    Params(in_query): Params<Version>,
    Body(Rollback { version }): Body<Rollback>,
) -> Versioned<TahReply> {
    save(target, Change::Rollback(version.or(in_query.version))).await
}

/// Generate a TAH again from today's rows
///
/// Edits made by hand stay behind in the earlier versions.
#[utoipa::path(post, path = "/v1/tahs/{name}/regenerate", tag = "hierarchies",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), DryRun),
    responses((status = 200, description = "The new version", body = TahReply)))]
async fn regenerate_tah(target: Target) -> Versioned<TahReply> {
    save(target, Change::Regenerate).await
}

#[derive(Serialize, ToSchema)]
struct TahDrift {
    /// The version that today's rows are compared with.
    version: i32,
    /// Each is `{"term", "covers", "rows_then", "share_then", "rows_now", "share_now"}`.
    #[schema(value_type = Vec<Object>)]
    classes: Vec<ClassDrift>,
    /// Today's rows, or those of today's sample.
    rows: u64,
    /// Those of them that are in no class.
    outside: u64,
    /// The share of rows, from 0 to 1, that would have to change class to restore the old shares.
    distance: Option<f64>,
}

/// Compare today's share of rows in each class with the share when its rows were last counted
///
/// Every save counts them, unless it only renames nodes or goes back to an earlier version.
#[utoipa::path(get, path = "/v1/tahs/{name}/drift", tag = "hierarchies",
    params(("name" = String, Path)),
    responses((status = 200, description = "The shares, then and now", body = TahDrift)))]
async fn tah_drift(state: AppState, Name(name): Name) -> Reply<TahDrift> {
    let stored = found(tahs::get(&state.pool, &name).await?, &name)?;

    let Drift { classes, rows, outside, distance } = build::drift(&state.sources, &stored).await?;
    Ok(Json(TahDrift { version: stored.version, classes, rows, outside, distance }))
}
