//! What a rule is in the middle of, what it could not match, and what it would make of a row.

use axum::Json;
use axum::extract::State;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use watchword_engine::detect::{self, NoticeKind};

use super::find;
use crate::api::AppState;
use crate::api::extract::{Body, Input, Name};
use crate::api::paging::{Page, Paging};
use crate::api::problem::Problem;
use crate::store::progress;
use crate::trigger::inspect::{self, Trial};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_partial))
        .routes(routes!(list_late))
        .routes(routes!(list_errors))
        .routes(routes!(explain))
}

/// A partial match, an interval that is open or queued, or a row that will fall due.
#[derive(Serialize, ToSchema)]
struct Partial {
    key: Vec<Value>,
    /// The derived event that it belongs to, if not to the rule's own pattern.
    derived: Option<String>,
    /// The rows that it has matched, as in a firing.
    events: Vec<Value>,
    /// The intervals that it holds, as in a firing.
    intervals: Vec<Value>,
    /// The steps that can move it on.
    waiting_for: Vec<String>,
    /// The steps that would end it.
    unless: Vec<String>,
    /// When its wait is over.
    deadline: Option<String>,
    /// The last moment at which it can complete.
    expires: Option<String>,
}

/// List a rule's partial matches, oldest first
///
/// They change as events come, so a later page may skip or repeat some.
#[utoipa::path(get, path = "/v1/rules/{name}/partial", tag = "rules", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of partial matches", body = Page<Partial>)))]
async fn list_partial(
    State(state): State<AppState>,
    Name(name): Name,
    paging: Paging,
) -> Result<Json<Page<Partial>>, Problem> {
    let skip = paging.cursor::<u32>()?.unwrap_or(0) as usize;
    let detector =
        inspect::detector(&state.pool, &state.sources, &find(&state.pool, &name).await?).await?;
    let rows = tokio::task::block_in_place(|| {
        (1_usize..).zip(detector.partials()).skip(skip).take(paging.fetch() as usize).collect()
    });
    let item = |(
        _,
        detect::Partial { key, derived, events, intervals, waiting_for, unless, deadline, expires },
    )| {
        Ok(Partial { key, derived, events, intervals, waiting_for, unless, deadline, expires })
    };
    paging.page(rows, |(place, _)| place.to_string(), item).map(Json)
}

/// An event that was set aside, or an evaluation that failed.
#[derive(Serialize, ToSchema)]
struct Notice {
    at: DateTime<Utc>,
    step: Option<String>,
    message: String,
    /// The row, shaped like an event of a firing.
    #[schema(value_type = Option<Object>)]
    event: Option<Box<RawValue>>,
}

/// List the last 1,000 events that a rule set aside for their time
#[utoipa::path(get, path = "/v1/rules/{name}/late", tag = "rules", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of events, oldest first", body = Page<Notice>)))]
async fn list_late(
    State(state): State<AppState>,
    Name(name): Name,
    paging: Paging,
) -> Result<Json<Page<Notice>>, Problem> {
    notices(&state, &name, NoticeKind::Late, &paging).await
}

/// List a rule's last 1,000 errors
#[utoipa::path(get, path = "/v1/rules/{name}/errors", tag = "rules", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of errors, oldest first", body = Page<Notice>)))]
async fn list_errors(
    State(state): State<AppState>,
    Name(name): Name,
    paging: Paging,
) -> Result<Json<Page<Notice>>, Problem> {
    notices(&state, &name, NoticeKind::Error, &paging).await
}

async fn notices(
    state: &AppState,
    name: &str,
    kind: NoticeKind,
    paging: &Paging,
) -> Result<Json<Page<Notice>>, Problem> {
    let rule = find(&state.pool, name).await?;
    let rows =
        progress::notices(&state.pool, (rule.id, kind), paging.cursor()?, paging.fetch()).await?;
    let item = |progress::Notice { at, step, message, event, .. }| {
        let event = event.map(RawValue::from_string).transpose().map_err(Problem::internal)?;
        Ok(Notice { at, step, message, event })
    };
    paging.page(rows, |row| row.n.to_string(), item).map(Json)
}

impl Input for Trial {}

/// Explain why a row would or would not fire a rule
///
/// Gives `fires`, a `reason`, and for each step on the table its key, each part of its condition
/// with the values compared, and that key's partial matches. Nothing is written.
#[utoipa::path(post, path = "/v1/rules/{name}/explain", tag = "rules", request_body = Trial,
    params(("name" = String, Path)),
    responses((status = 200, description = "The explanation", body = Object)))]
async fn explain(
    State(state): State<AppState>,
    Name(name): Name,
    Body(trial): Body<Trial>,
) -> Result<Json<Value>, Problem> {
    Ok(Json(
        inspect::explain(&state.pool, &state.sources, &find(&state.pool, &name).await?, trial)
            .await?,
    ))
}
