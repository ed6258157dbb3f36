//! `/v1/streams`.

mod messages;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::etag::{Etag, Tagged};
use super::extract::{Body, Input, Name};
use super::paging::{Page, Paging};
use super::problem::Problem;
use super::target::Target;
use crate::definitions::stream::Settings;
use crate::definitions::{Change, Kind, Options};
use crate::store::streams::{self, KIND, StoredStream};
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
            Error::Store(error) => match error.as_database_error().and_then(|error| error.code()) {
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
    target: Target,
    Body(settings): Body<Settings>,
) -> Result<Tagged<StreamReply>, Problem> {
    let outcome = target.change(Change::Stream(settings), Options::default()).await?;
    reply(target.row(outcome.stored.streams)?, outcome.has_created)
}

/// Delete a stream, with its messages
///
/// One that a rule uses is refused with 409.
#[utoipa::path(delete, path = "/v1/streams/{name}", tag = "streams",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_stream(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Stream).await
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
