//! What a rule is in the middle of, what it could not match, and what it would make of a row.

use serde_json::Value;
use serde_json::value::RawValue;
use watchword_engine::detect::NoticeKind;

use super::find;
use crate::api::prelude::*;
use crate::store::progress;
use crate::trigger::inspect::{self, Trial};
use crate::trigger::listing::Listing;

pub fn routes() -> Routes {
    serve!(list_partial, list_late, list_errors, try_row, explain)
}

/// A partial match, an interval that is open or queued, or a row that will fall due.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes the JSON that the engine makes")]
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
async fn list_partial(state: AppState, Name(name): Name, paging: Paging) -> Paged<Value> {
    let (skip, rule) = (paging.cursor::<u32>()?.unwrap_or(0) as usize, find(&state, &name).await?);
    let listing = Listing::Partial { skip, most: paging.fetch() as usize };
    let items = inspect::list(&state.pool, &state.sources, &rule, listing).await?;
    let rows = (skip + 1..).zip(items).collect();
    paging.page(rows, |(place, _)| place.to_string(), |(_, item)| Ok(item))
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
async fn list_late(state: AppState, Name(name): Name, paging: Paging) -> Paged<Notice> {
    notices(&state, &name, NoticeKind::Late, &paging).await
}

/// List a rule's last 1,000 errors
#[utoipa::path(get, path = "/v1/rules/{name}/errors", tag = "rules", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of errors, oldest first", body = Page<Notice>)))]
async fn list_errors(state: AppState, Name(name): Name, paging: Paging) -> Paged<Notice> {
    notices(&state, &name, NoticeKind::Error, &paging).await
}

async fn notices(state: &AppState, name: &str, kind: NoticeKind, paging: &Paging) -> Paged<Notice> {
    let rule = find(state, name).await?;
    let rows =
        progress::notices(&state.pool, (rule.id, kind), paging.cursor()?, paging.fetch()).await?;
    let item = |progress::Notice { at, step, message, event, .. }| {
        let event = event.map(RawValue::from_string).transpose().map_err(Problem::internal)?;
        Ok(Notice { at, step, message, event })
    };
    paging.page(rows, |row| row.n.to_string(), item)
}

impl Input for Trial {}

/// Try a made-up row, as if it were written now
///
/// Gives `fires`, a `reason`, and for each step on the table its key, each part of its condition
/// with the values compared, and that key's partial matches. Nothing is written. For what became
/// of a real row, see the rule's trace.
#[utoipa::path(post, path = "/v1/rules/{name}/try", tag = "rules", request_body = Trial,
    params(("name" = String, Path)),
    responses((status = 200, description = "What the rule would make of it", body = Object)))]
async fn try_row(state: AppState, Name(name): Name, Body(trial): Body<Trial>) -> Reply<Value> {
    let rule = find(&state, &name).await?;
    Ok(Json(inspect::try_row(&state.pool, &state.sources, &rule, trial).await?))
}

/// The same as `try`, under its earlier name
#[utoipa::path(post, path = "/v1/rules/{name}/explain", tag = "rules", request_body = Trial,
    params(("name" = String, Path)),
    responses((status = 200, description = "What the rule would make of it", body = Object)))]
async fn explain(state: AppState, name: Name, trial: Body<Trial>) -> Reply<Value> {
    try_row(state, name, trial).await
}
