//! `/v1/streams`.

mod messages;

use super::prelude::*;
use crate::definitions::stream::Settings;
use crate::store::streams::{self, KIND, StoredStream};
use crate::stream::{self, Error};

pub fn routes() -> Routes {
    serve!(list_streams, get_stream, put_stream, delete_stream).merge(messages::routes())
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
async fn list_streams(state: AppState, paging: Paging) -> Paged<StreamReply> {
    let rows = streams::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, reply)
}

/// Get a stream
#[utoipa::path(get, path = "/v1/streams/{name}", tag = "streams", params(("name" = String, Path)),
    responses((status = 200, description = "The stream", body = StreamReply)))]
async fn get_stream(state: AppState, Name(name): Name) -> Versioned<StreamReply> {
    Tagged::new(found(streams::get(&state.pool, &name).await?, &name)?, false, reply)
}

/// Create a stream, or change its settings
#[utoipa::path(put, path = "/v1/streams/{name}", tag = "streams", request_body = Settings,
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = StreamReply),
        (status = 200, description = "Changed, with its messages kept", body = StreamReply)))]
async fn put_stream(target: Target, Body(settings): Body<Settings>) -> Versioned<StreamReply> {
    let outcome = target.change(Change::Stream(settings)).await?;
    Tagged::new(target.row(outcome.stored.streams)?, outcome.has_created, reply)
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

fn reply(stored: StoredStream) -> Result<StreamReply, Problem> {
    let (settings, aligner) = stream::read(&stored)?;
    let StoredStream { name, version, delivered, gaps, created_at, .. } = stored;
    let stats =
        StreamStats { sources: aligner.sources(), delivered, waiting: aligner.waiting(), gaps };
    Ok(StreamReply { name, version, settings, stats, created_at })
}
