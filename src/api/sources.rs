//! `/v1/sources`.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::etag::{Etag, IfMatch, Tagged};
use super::extract::{Body, Input, Name};
use super::problem::Problem;
use crate::notification::{self, Check, Level, Settings, Source};
use crate::rules;

const HOME: &str = "default";

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(get_source, put_source)).routes(routes!(examine_source))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PutSource {
    /// Columns that never reach the log, each as `table.column` or `schema.table.column` in SQL.
    #[serde(default)]
    exclude_columns: Vec<String>,
}

impl Input for PutSource {
    const READ_ONLY: &[&str] = &["name", "version"];
}

#[derive(Serialize, ToSchema)]
struct SourceReply {
    name: String,
    version: i64,
    exclude_columns: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct DoctorReply {
    /// Whether no check is an error.
    ok: bool,
    checks: Vec<Check>,
}

impl From<notification::Error> for Problem {
    fn from(error: notification::Error) -> Problem {
        rules::Error::Source(error).into()
    }
}

fn find<'a>(state: &'a AppState, name: &str) -> Result<&'a Source, Problem> {
    (name == HOME).then_some(&state.source).ok_or_else(|| Problem::not_found("source", name))
}

fn tagged(name: String, settings: Settings) -> Tagged<SourceReply> {
    let Settings { version, created_at, exclude_columns } = settings;
    let exclude_columns = exclude_columns.into_iter().map(|(_, sql)| sql).collect();
    let body = SourceReply { name, version, exclude_columns };
    Tagged { created: false, etag: Etag::new(version, created_at), body }
}

/// Get a source
///
/// The home database is `default`.
#[utoipa::path(get, path = "/v1/sources/{name}", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, description = "The source", body = SourceReply)))]
async fn get_source(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<SourceReply>, Problem> {
    let settings = find(&state, &name)?.settings().await?;
    Ok(tagged(name, settings))
}

/// Change a source's settings
///
/// Leaving out a column that a rule uses is 409, and names the rule.
#[utoipa::path(put, path = "/v1/sources/{name}", tag = "sources", request_body = PutSource,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 200, description = "Replaced, or the same as before", body = SourceReply)))]
async fn put_source(
    State(state): State<AppState>,
    Name(name): Name,
    if_match: IfMatch,
    Body(body): Body<PutSource>,
) -> Result<Tagged<SourceReply>, Problem> {
    let source = find(&state, &name)?;
    let mut edit = state.registry.begin().await?;
    if_match.check(Some(tagged(name.clone(), source.settings().await?).etag))?;
    edit.exclude_columns(source, &body.exclude_columns).await?;
    let settings = source.settings().await?;
    edit.end().await?;
    Ok(tagged(name, settings))
}

/// Check a source's set-up
///
/// What `watchword doctor` prints: triggers, grants, the log, dumps and replication.
#[utoipa::path(get, path = "/v1/sources/{name}/doctor", tag = "sources", params(("name" = String, Path)),
    responses((status = 200, description = "Every check", body = DoctorReply)))]
async fn examine_source(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Json<DoctorReply>, Problem> {
    let checks = find(&state, &name)?.examine().await?;
    Ok(Json(DoctorReply { ok: checks.iter().all(|check| check.level != Level::Error), checks }))
}
