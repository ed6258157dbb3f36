//! `/v1/streams`.

mod messages;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use watchword_engine::align::LONGEST_NAME;

use super::AppState;
use super::etag::{Etag, IfMatch, Tagged};
use super::extract::{Body, Input, Name};
use super::paging::{Page, Paging};
use super::problem::Problem;
use crate::definitions::stream::Settings;
use crate::store::streams::{self, KIND, StoredStream, listings};
use crate::store::{actions, uses};
use crate::stream::{self, Error};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_streams))
        .routes(routes!(get_stream, put_stream, delete_stream))
        .merge(messages::routes())
}

impl Input for Settings {
    const READ_ONLY: &[&str] = &["name", "version", "stats", "created_at"];
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Missing(name) => Problem::not_found(KIND, &name),
            Error::Full(_) => Problem::new(StatusCode::TOO_MANY_REQUESTS, error.to_string()),
            Error::TooManySources(_) => Problem::invalid(error.to_string()),
            Error::Unreadable(_) => Problem::internal(error),
            Error::Store(error) => match error.as_database_error().and_then(|own| own.code()) {
                Some(code) if code == "22003" => {
                    Problem::invalid("data: holds a number that is too large for PostgreSQL")
                }
                _ => error.into(),
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
struct StreamReply {
    name: String,
    version: i64,
    #[serde(flatten)]
    settings: Settings,
    stats: StreamStats,
    created_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct StreamStats {
    sources: usize,
    delivered: i64,
    waiting: usize,
    /// How many times the stream went on without messages.
    gaps: i64,
}

/// List streams by name
#[utoipa::path(get, path = "/v1/streams", tag = "streams", params(Paging),
    responses((status = 200, description = "A page of streams", body = Page<StreamReply>)))]
async fn list_streams(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<StreamReply>>, Problem> {
    let rows = streams::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(reply(row, false)?.body)).map(Json)
}

/// Get a stream
#[utoipa::path(get, path = "/v1/streams/{name}", tag = "streams", params(("name" = String, Path)),
    responses((status = 200, description = "The stream", body = StreamReply)))]
async fn get_stream(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<StreamReply>, Problem> {
    reply(streams::get(&state.pool, &name).await?.ok_or(Error::Missing(name))?, false)
}

/// Create a stream, or change its settings
#[utoipa::path(put, path = "/v1/streams/{name}", tag = "streams", request_body = Settings,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = StreamReply),
        (status = 200, description = "Changed, with its messages kept", body = StreamReply)))]
async fn put_stream(
    State(state): State<AppState>,
    Name(name): Name,
    if_match: IfMatch,
    Body(settings): Body<Settings>,
) -> Result<Tagged<StreamReply>, Problem> {
    let mut edit = state.registry.begin().await?;
    let before = streams::get(&mut *edit.tx, &name).await?;
    if_match.check(before.as_ref().map(etag))?;
    let stored = put(&mut edit.tx, &name, &settings).await?;
    edit.end().await?;
    reply(stored, before.is_none())
}

/// Stores a stream, inside an edit.
pub(super) async fn put(
    tx: &mut PgConnection,
    name: &str,
    settings: &Settings,
) -> Result<StoredStream, Problem> {
    if name.len() > LONGEST_NAME {
        return Err(Problem::invalid(format!(
            "a stream's name holds at most {LONGEST_NAME} bytes"
        )));
    }
    settings.validate().map_err(Problem::invalid)?;
    let users = uses::lock_users(tx, KIND, name).await?;
    let was_timed = match streams::lock(tx, name).await? {
        Some((before, _)) => stream::read(&before)?.0.is_timed(),
        None => listings::create(tx, name).await.map(|()| false)?,
    };
    if was_timed != settings.is_timed() {
        if let Some(user) = users.first() {
            let detail = format!(
                "closeness.unit: decides when messages occur, and cannot change while the rule {:?} \
                 uses the stream",
                user.name
            );
            return Err(Problem::conflict(detail).with("users", &users));
        }
        listings::set_timed(tx, name, !was_timed).await?;
    }
    let relay = settings.relay.as_deref();
    uses::replace(tx, KIND, name, &Vec::from_iter(relay.map(|to| (actions::KIND, to)))).await?;
    if let Some(action) = relay {
        check_relay(tx, action).await?;
    }
    Ok(streams::put(tx, name, &serde_json::to_string(settings).map_err(Error::from)?).await?)
}

async fn check_relay(tx: &mut PgConnection, name: &str) -> Result<(), Problem> {
    let missing = || Problem::invalid(format!("relay: there is no action {name:?}"));
    let stored = actions::get(tx, name).await?.ok_or_else(missing)?;
    let action: Value = serde_json::from_str(&stored.definition).map_err(Error::from)?;
    match action["kind"] == "webhook" && action["body"].is_null() {
        true => Err(Problem::invalid(format!(
            r#"relay: the webhook {name:?} needs "body": "{{{{ args[0] }}}}" to send the list of messages"#
        ))),
        false => Ok(()),
    }
}

/// Delete a stream, with its messages
///
/// One that a rule uses is refused with 409.
#[utoipa::path(delete, path = "/v1/streams/{name}", tag = "streams",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_stream(
    State(state): State<AppState>,
    Name(name): Name,
    if_match: IfMatch,
) -> Result<StatusCode, Problem> {
    let mut edit = state.registry.begin().await?;
    let stored = streams::get(&mut *edit.tx, &name).await?;
    if_match.check(Some(etag(&stored.ok_or_else(|| Problem::not_found(KIND, &name))?)))?;
    let users = uses::lock_users(&mut edit.tx, KIND, &name).await?;
    if !users.is_empty() {
        return Err(Problem::in_use(KIND, &name, &users));
    }
    uses::replace(&mut edit.tx, KIND, &name, &[]).await?;
    streams::delete(&mut edit.tx, &name).await?;
    listings::remove(&mut edit.tx, &name).await?;
    edit.end().await?;
    Ok(StatusCode::NO_CONTENT)
}

fn etag(stream: &StoredStream) -> Etag {
    Etag::new(stream.version, stream.created_at)
}

fn reply(stored: StoredStream, created: bool) -> Result<Tagged<StreamReply>, Problem> {
    let (etag, (settings, aligner)) = (etag(&stored), stream::read(&stored)?);
    let StoredStream { name, version, delivered, gaps, created_at, .. } = stored;
    let stats =
        StreamStats { sources: aligner.sources(), delivered, waiting: aligner.waiting(), gaps };
    Ok(Tagged { created, etag, body: StreamReply { name, version, settings, stats, created_at } })
}
