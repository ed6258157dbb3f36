//! `/v1/actions`.

use std::time::Duration;

use axum::http::header;
use axum::response::IntoResponse;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use watchword_engine::Diagnostic;

use super::prelude::*;
use crate::definitions::action::{self, Action, Reader};
use crate::definitions::files::Members;
use crate::keyring;
use crate::setting::Setting;
use crate::store::actions::{self, StoredAction};
use crate::store::deliveries::{self, Call, Delivery};

/// How long `invoke` waits for the first attempt, and how often it looks.
const INVOKE_WAIT: Duration = Duration::from_secs(3);
const INVOKE_POLL: Duration = Duration::from_millis(20);

pub fn routes() -> Routes {
    serve!(list_actions, get_action, get_secret, put_action, delete_action, invoke_action)
}

/// An action, without its secrets.
#[derive(Serialize, ToSchema)]
struct ActionReply {
    name: String,
    version: i64,
    #[serde(flatten)]
    action: Action,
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
    paging.by_name(rows, |row| reply(&state, reader, row))
}

/// Get an action, without its secrets
#[utoipa::path(get, path = "/v1/actions/{name}", tag = "actions", params(("name" = String, Path)),
    responses((status = 200, description = "The action", body = ActionReply)))]
async fn get_action(state: AppState, reader: Reader, Name(name): Name) -> Versioned<ActionReply> {
    Tagged::new(found(actions::get(&state.pool, &name).await?, &name)?, false, |row| {
        reply(&state, reader, row)
    })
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
    let mut reply = Tagged::new(row, outcome.has_created, |row| reply(&state, Reader::Admin, row))?;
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
    Body(Invocation { args }): Body<Invocation>,
) -> Result<(StatusCode, Json<Delivery>), Problem> {
    let mut tx = state.pool.begin().await?;
    let stored = found(actions::get(&mut *tx, &name).await?, &name)?;
    if let Some(wanted) = Action::of(&stored)?.arguments().filter(|wanted| *wanted != args.len()) {
        let given = args.len();
        return Err(Problem::invalid(format!("args: the action takes {wanted}, not {given}")));
    }
    let call = Call { action: name, args, queries: Vec::new() };
    let id = deliveries::invoke(&mut tx, &call, None).await?;
    tx.commit().await?;

    let deadline = Instant::now() + INVOKE_WAIT;
    loop {
        sleep(INVOKE_POLL).await;
        let mut delivery = super::deliveries::find(&state.pool, &id).await?;
        if !delivery.history.is_empty() {
            return Ok((StatusCode::OK, Json(delivery)));
        }
        if Instant::now() >= deadline {
            super::deliveries::explain_waits(&state, [&mut delivery]).await?;
            return Ok((StatusCode::ACCEPTED, Json(delivery)));
        }
    }
}

fn reply(state: &AppState, reader: Reader, stored: StoredAction) -> Result<ActionReply, Problem> {
    let mut action = Action::opened(&stored, state.sources.keyring())?;
    let (signed, hidden) = (action.is_signed(), action.hide_secrets(reader));
    let (no_secret, warnings) = ((signed == Some(false)).then_some(Value::Null), Vec::new());
    let StoredAction { name, version, created_at, updated_at, .. } = stored;
    Ok(ActionReply {
        name,
        version,
        action,
        signed,
        no_secret,
        hidden,
        warnings,
        created_at,
        updated_at,
    })
}
