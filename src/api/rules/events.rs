//! `/v1/events`.

use super::text::{SourceBody, Text};
use crate::api::prelude::*;
use crate::store::events::{self, StoredEvent};

pub fn routes() -> Routes {
    serve!(list_events, get_event, put_event, delete_event)
}

#[derive(Serialize, ToSchema)]
struct EventReply {
    name: String,
    version: i64,
    source: String,
}

fn reply(StoredEvent { name, version, source, .. }: StoredEvent) -> Result<EventReply, Problem> {
    Ok(EventReply { name, version, source })
}

/// List shared events by name
#[utoipa::path(get, path = "/v1/events", tag = "events", params(Paging),
    responses((status = 200, description = "A page of events", body = Page<EventReply>)))]
async fn list_events(state: AppState, paging: Paging) -> Paged<EventReply> {
    let rows = events::list(&state.pool, paging.after.as_deref(), paging.fetch()).await?;
    paging.by_name(rows, reply)
}

/// Get a shared event
#[utoipa::path(get, path = "/v1/events/{name}", tag = "events", params(("name" = String, Path)),
    responses((status = 200, description = "The event", body = EventReply)))]
async fn get_event(state: AppState, Name(name): Name) -> Versioned<EventReply> {
    Tagged::new(found(events::get(&state.pool, &name).await?, &name)?, false, reply)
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
async fn put_event(target: Target, Text(text): Text) -> Versioned<EventReply> {
    let outcome = target.change(Change::Event(text)).await?;
    Tagged::new(target.row(outcome.stored.events)?, outcome.has_created, reply)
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
