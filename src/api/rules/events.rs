//! `/v1/events`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reset;
use super::text::{SourceBody, Text};
use crate::api::AppState;
use crate::api::etag::{Etag, Tagged};
use crate::api::extract::{Name, Params};
use crate::api::paging::{Page, Paging};
use crate::api::problem::Problem;
use crate::api::target::Target;
use crate::definitions::{Change, Kind, Options};
use crate::store::events::{self, KIND, StoredEvent};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(list_events)).routes(routes!(
        get_event,
        put_event,
        delete_event
    ))
}

#[derive(Serialize, ToSchema)]
struct EventReply {
    name: String,
    version: i64,
    source: String,
}

fn etag(event: &StoredEvent) -> Etag {
    Etag::new(event.version, event.created_at)
}

fn tagged(event: StoredEvent, created: bool) -> Tagged<EventReply> {
    Tagged {
        created,
        etag: etag(&event),
        body: EventReply { name: event.name, version: event.version, source: event.source },
    }
}

async fn find(db: impl sqlx::PgExecutor<'_>, name: &str) -> Result<StoredEvent, Problem> {
    events::get(db, name).await?.ok_or_else(|| Problem::not_found(KIND, name))
}

/// List shared events by name
#[utoipa::path(get, path = "/v1/events", tag = "events", params(Paging),
    responses((status = 200, description = "A page of events", body = Page<EventReply>)))]
async fn list_events(
    State(state): State<AppState>,
    paging: Paging,
) -> Result<Json<Page<EventReply>>, Problem> {
    let rows = events::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.page(rows, |row| row.name.clone(), |row| Ok(tagged(row, false).body)).map(Json)
}

/// Get a shared event
#[utoipa::path(get, path = "/v1/events/{name}", tag = "events", params(("name" = String, Path)),
    responses((status = 200, description = "The event", body = EventReply)))]
async fn get_event(
    State(state): State<AppState>,
    Name(name): Name,
) -> Result<Tagged<EventReply>, Problem> {
    Ok(tagged(find(&state.pool, &name).await?, false))
}

/// Create or replace a shared event
///
/// The text is one `DEFINE EVENT` or `DEFINE INTERVAL` of this name. The rules that use it change with it, and a
/// change that would break one is 409.
#[utoipa::path(put, path = "/v1/events/{name}", tag = "events",
    request_body(content((SourceBody = "application/json"), (String = "text/plain"))),
    params(("name" = String, Path), Reset, ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = EventReply),
        (status = 200, description = "Replaced, or the same as before", body = EventReply)))]
async fn put_event(
    target: Target,
    Params(Reset { reset }): Params<Reset>,
    Text(text): Text,
) -> Result<Tagged<EventReply>, Problem> {
    let outcome =
        target.change(Change::Event(text), Options { reset, ..Options::default() }).await?;
    Ok(tagged(target.row(outcome.stored.events)?, outcome.has_created))
}

/// Delete a shared event
///
/// One that a rule or another event uses is refused with 409.
#[utoipa::path(delete, path = "/v1/events/{name}", tag = "events",
    params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted")))]
async fn delete_event(target: Target) -> Result<StatusCode, Problem> {
    target.delete(Kind::Event).await
}
