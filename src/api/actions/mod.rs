//! `/v1/actions`.

mod body;

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::etag::{Etag, IfMatch, Tagged};
use super::extract::{Body, Input, Name};
use super::paging::{Page, Paging};
use super::problem::Problem;
use crate::action::Action;
use crate::store::actions::{self, KIND, StoredAction};
use crate::store::deliveries::{self, Delivery};
use crate::store::firings::Call;
use crate::store::{locks, uses};
use body::{ActionReply, WebhookBody};

/// How long `invoke` waits for the first attempt, and how often it looks.
const INVOKE_WAIT: Duration = Duration::from_secs(3);
const INVOKE_POLL: Duration = Duration::from_millis(20);

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_actions))
        .routes(routes!(get_action, put_action, delete_action))
        .routes(routes!(invoke_action))
}

/// List actions by name
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(Paging),
    responses((status = 200, description = "A page of actions", body = Page<ActionReply>)))]
async fn list_actions(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<ActionReply>>, Problem> {
    let rows = actions::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(reply(row, false)?.body)).map(Json)
}

/// Get an action, without its secrets
#[utoipa::path(get, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The action", body = ActionReply)))]
async fn get_action(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<ActionReply>, Problem> {
    reply(
        actions::get(&state.pool, &name).await?.ok_or_else(|| Problem::not_found(KIND, &name))?,
        false,
    )
}

/// Create or replace an action
///
/// Deliveries that are waiting use the new definition from their next attempt.
#[utoipa::path(put, path = "/v1/actions/{name}", tag = "actions", request_body = WebhookBody,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = ActionReply),
        (status = 200, description = "Replaced, or the same as before", body = ActionReply)))]
async fn put_action(
    State(state): State<AppState>,
    Name(name): Name,
    if_match: IfMatch,
    Body(members): Body<Map<String, Value>>,
) -> Result<Tagged<ActionReply>, Problem> {
    let mut tx = state.pool.begin().await?;
    locks::resource(&mut tx, KIND, &name).await?;
    let stored = actions::get(&mut *tx, &name).await?;
    if_match.check(stored.as_ref().map(etag))?;
    let before = stored.as_ref().map(definition).transpose()?;
    let action = body::read(members, before.as_ref())?;
    let created = stored.is_none();
    let stored = match stored {
        Some(stored) if before.as_ref() == Some(&action) => stored,
        _ => {
            let text = serde_json::to_string(&action).map_err(Problem::internal)?;
            actions::put(&mut tx, &name, &text, action.concurrency).await?
        }
    };
    tx.commit().await?;
    reply(stored, created)
}

/// Delete an action
///
/// One that a rule uses is refused with 409. Its pending deliveries become dead.
#[utoipa::path(delete, path = "/v1/actions/{name}", tag = "actions",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_action(
    State(state): State<AppState>,
    Name(name): Name,
    if_match: IfMatch,
) -> Result<StatusCode, Problem> {
    let mut tx = state.pool.begin().await?;
    let users = uses::lock_users(&mut tx, KIND, &name).await?;
    let stored =
        actions::get(&mut *tx, &name).await?.ok_or_else(|| Problem::not_found(KIND, &name))?;
    if_match.check(Some(etag(&stored)))?;
    if !users.is_empty() {
        return Err(Problem::in_use(KIND, &name, &users));
    }
    actions::delete(&mut tx, &name).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Invocation {
    /// The arguments, as a rule would give them.
    #[serde(default)]
    args: Vec<Value>,
}

impl Input for Invocation {}

/// Run an action by hand
///
/// This queues a delivery like any other, and waits up to three seconds for its first attempt.
#[utoipa::path(post, path = "/v1/actions/{name}/invoke", tag = "actions", request_body = Invocation,
    params(("name" = String, Path)),
    responses((status = 200, description = "The first attempt has ended, well or badly", body = Delivery),
        (status = 202, description = "It is queued or under way", body = Delivery)))]
async fn invoke_action(
    State(state): State<AppState>,
    Name(name): Name,
    Body(Invocation { args }): Body<Invocation>,
) -> Result<(StatusCode, Json<Delivery>), Problem> {
    let mut tx = state.pool.begin().await?;
    actions::get(&mut *tx, &name).await?.ok_or_else(|| Problem::not_found(KIND, &name))?;
    let id = deliveries::invoke(&mut tx, &Call { action: name, args, queries: Vec::new() }).await?;
    tx.commit().await?;

    let deadline = Instant::now() + INVOKE_WAIT;
    loop {
        sleep(INVOKE_POLL).await;
        let delivery = super::deliveries::find(&state.pool, &id).await?;
        if !delivery.history.is_empty() {
            return Ok((StatusCode::OK, Json(delivery)));
        }
        if Instant::now() >= deadline {
            return Ok((StatusCode::ACCEPTED, Json(delivery)));
        }
    }
}

fn etag(stored: &StoredAction) -> Etag {
    Etag::new(stored.version, stored.created_at)
}

fn definition(stored: &StoredAction) -> Result<Action, Problem> {
    // The parser's message could quote a secret.
    serde_json::from_str(&stored.definition).map_err(|_| {
        Problem::internal(format_args!("cannot read the stored action {:?}", stored.name))
    })
}

fn reply(stored: StoredAction, created: bool) -> Result<Tagged<ActionReply>, Problem> {
    Ok(Tagged {
        created,
        etag: etag(&stored),
        body: ActionReply::new(definition(&stored)?, stored),
    })
}
