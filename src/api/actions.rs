//! `/v1/actions`.

use std::time::Duration;

use axum::http::header;
use axum::response::IntoResponse;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use watchword_engine::Diagnostic;

use super::deliveries::Delivery;
use super::prelude::*;
use crate::definitions::action::{self, Action, Reader};
use crate::definitions::files::Members;
use crate::keyring;
use crate::setting::Setting;
use crate::store::actions::{self, StoredAction};
use crate::store::deliveries::{self, Call};
use crate::store::holds::{self, Held, PausedBy};

/// How long `invoke` waits for the first attempt, and how often it looks.
const INVOKE_WAIT: Duration = Duration::from_secs(3);
const INVOKE_POLL: Duration = Duration::from_millis(20);

pub fn routes() -> Routes {
    serve!(
        list_actions,
        get_action,
        get_secret,
        put_action,
        delete_action,
        invoke_action,
        pause_action,
        resume_action
    )
}

/// An action, without its secrets.
#[derive(Serialize, ToSchema)]
struct ActionReply {
    name: String,
    version: i64,
    #[serde(flatten)]
    action: Action,
    /// Whether an operator has paused it, or its receiver by answering 410.
    paused: bool,
    /// Why its deliveries wait, if they do.
    held: Option<String>,
    /// For a webhook, whether it has a secret to sign with.
    #[serde(skip_serializing_if = "Option::is_none")]
    signed: Option<bool>,
    /// Null for a webhook that is not signed, so that it stays so when this is put.
    #[serde(rename = "secret", skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    no_secret: Option<Value>,
    /// The members that hold a secret, and are therefore left out or masked.
    hidden: Vec<String>,
    /// What the request that put it was warned of, each with `code`, `message` and `hint`.
    #[schema(value_type = Vec<Object>)]
    warnings: Vec<Diagnostic>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// List actions by name
#[utoipa::path(get, path = "/v1/actions", tag = "actions", params(Paging),
    responses((status = 200, description = "A page of actions", body = Page<ActionReply>)))]
async fn list_actions(state: AppState, reader: Reader, paging: Paging) -> Paged<ActionReply> {
    let rows = actions::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    let held = holds::all(&state.pool).await?;
    paging.by_name(rows, |row| reply(&state, reader, row, &held))
}

/// Get an action, without its secrets
#[utoipa::path(get, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The action", body = ActionReply)))]
async fn get_action(state: AppState, reader: Reader, Name(name): Name) -> Versioned<ActionReply> {
    let stored = found(actions::get(&state.pool, &name).await?, &name)?;
    let held = holds::all(&state.pool).await?;
    Tagged::new(stored, false, |row| reply(&state, reader, row, &held))
}

/// Pause an action
///
/// Its deliveries wait, and use up no attempts. Those that are under way go on to their end.
#[utoipa::path(post, path = "/v1/actions/{name}/pause", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The action", body = ActionReply)))]
async fn pause_action(state: AppState, reader: Reader, Name(name): Name) -> Versioned<ActionReply> {
    holds::pause(&state.pool, &name, PausedBy::Operator).await?;
    get_action(state, reader, Name(name)).await
}

/// Resume an action
///
/// This also ends its wait for a receiver that was down, or has asked for a rest.
#[utoipa::path(post, path = "/v1/actions/{name}/resume", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The action", body = ActionReply)))]
async fn resume_action(
    state: AppState,
    reader: Reader,
    Name(name): Name,
) -> Versioned<ActionReply> {
    holds::lift(&mut *state.pool.acquire().await?, std::slice::from_ref(&name), true).await?;
    get_action(state, reader, Name(name)).await
}

#[derive(Serialize, ToSchema)]
struct SecretReply {
    /// Null if the webhook is not signed.
    secret: Option<Setting>,
}

/// Get the secret that a webhook is signed with
///
/// Its receiver checks signatures with it. One that is read from a variable comes as that name.
#[utoipa::path(get, path = "/v1/actions/{name}/secret", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The secret", body = SecretReply)))]
async fn get_secret(state: AppState, Name(name): Name) -> Result<impl IntoResponse, Problem> {
    let stored = found(actions::get(&state.pool, &name).await?, &name)?;
    match Action::opened(&stored, state.sources.keyring())?.kind {
        action::Kind::Webhook(action::Webhook { secret: Some(Setting::Sealed { .. }), .. }) => {
            Err(Problem::conflict(format!(
                "it is encrypted under a key that this process lacks; {}",
                keyring::REMEDY
            )))
        }
        action::Kind::Webhook(action::Webhook { secret, .. }) => {
            Ok(([(header::CACHE_CONTROL, "no-store")], Json(SecretReply { secret })))
        }
        _ => Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("the action {name:?} is no webhook, and only those are signed"),
        )),
    }
}

/// Create or replace an action
///
/// Deliveries that are waiting use the new definition from their next attempt.
#[utoipa::path(put, path = "/v1/actions/{name}", tag = "actions", request_body = Action,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header), Force),
    responses((status = 201, description = "Created", body = ActionReply),
        (status = 200, description = "Replaced, or the same as before", body = ActionReply)))]
async fn put_action(
    state: AppState,
    target: Target,
    Body(members): Body<Members>,
) -> Versioned<ActionReply> {
    let outcome = target.change(Change::Action(members)).await?;
    let row = target.row(outcome.stored.actions)?;
    let held = holds::all(&state.pool).await?;
    let mut reply =
        Tagged::new(row, outcome.has_created, |row| reply(&state, Reader::Admin, row, &held))?;
    let warnings = outcome.warnings.into_iter().filter(|warning| warning.of.kind == Kind::Action);
    reply.body.warnings.extend(warnings.filter_map(|warning| warning.diagnostic));
    Ok(reply)
}

/// Delete an action
///
/// One that a rule or a query uses is refused with 409. Its pending deliveries become dead.
#[utoipa::path(delete, path = "/v1/actions/{name}", tag = "actions",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_action(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Action).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Invocation {
    /// The arguments, as a rule would give them.
    #[serde(default)]
    args: Vec<Value>,
    /// Named arguments, which come after those.
    #[serde(default)]
    #[schema(value_type = Object)]
    params: Members,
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
    state: AppState,
    Name(name): Name,
    Body(Invocation { args, params }): Body<Invocation>,
) -> Result<(StatusCode, Json<Delivery>), Problem> {
    let mut tx = state.pool.begin().await?;
    let stored = found(actions::get(&mut *tx, &name).await?, &name)?;
    let given = args.len() + params.len();
    if let Some(wanted) = Action::of(&stored)?.arguments().filter(|wanted| *wanted != given) {
        return Err(Problem::invalid(format!("args: the action takes {wanted}, not {given}")));
    }
    let mut call = Call::new(name, args);
    for (name, value) in params {
        call.about.signature.names.push((call.args.len(), name));
        call.args.push(value);
    }
    let id = deliveries::invoke(&mut tx, &call, None).await?;
    tx.commit().await?;

    let deadline = Instant::now() + INVOKE_WAIT;
    loop {
        sleep(INVOKE_POLL).await;
        let delivery = super::deliveries::find(&state.pool, &id).await?;
        let status =
            if delivery.history.is_empty() { StatusCode::ACCEPTED } else { StatusCode::OK };
        if status == StatusCode::OK || Instant::now() >= deadline {
            return Ok((status, super::deliveries::show(&state, delivery).await?));
        }
    }
}

fn reply(
    state: &AppState,
    reader: Reader,
    stored: StoredAction,
    held: &[Held],
) -> Result<ActionReply, Problem> {
    let held = held.iter().find(|held| held.action == stored.name);
    let mut action = Action::opened(&stored, state.sources.keyring())?;
    let (signed, hidden) = (action.is_signed(), action.hide_secrets(reader));
    let (no_secret, warnings) = ((signed == Some(false)).then_some(Value::Null), Vec::new());
    let StoredAction { name, version, created_at, updated_at, .. } = stored;
    Ok(ActionReply {
        name,
        version,
        action,
        paused: held.is_some_and(|held| held.paused_by.is_some()),
        held: held.map(Held::why),
        signed,
        no_secret,
        hidden,
        warnings,
        created_at,
        updated_at,
    })
}
