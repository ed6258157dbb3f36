//! Posting to a stream, and what it has made of that.

use axum::body::Bytes;
use serde_json::Value;
use watchword_engine::align::Listing;
use watchword_engine::compile::TableName;
use watchword_engine::row::Hider;

use crate::api::extract;
use crate::api::prelude::*;
use crate::postgres::PgTransaction;
use crate::store::streams::listings::{self, Placed, ShownSlot};
use crate::store::streams::{self, Gap, StoredStream};
use crate::stream::{self, Error, Message, Posted};

pub fn routes() -> Routes {
    serve!(post_messages, list_messages, list_slots, list_gaps)
}

impl Input for Message {}

/// Post messages
///
/// All are stored or none. Posting one again changes nothing, so a post can be repeated.
#[utoipa::path(post, path = "/v1/streams/{name}/messages", tag = "streams", request_body = Vec<Message>,
    params(("name" = String, Path)),
    responses((status = 200, description = "They are stored", body = Posted),
        (status = 429, description = "Too many messages wait", body = Problem)))]
async fn post_messages(state: AppState, Name(name): Name, body: Bytes) -> Reply<Posted> {
    let list = match serde_json::from_slice(&body) {
        Ok(Value::Array(list)) => list,
        Ok(_) => return Err(Problem::invalid("the body must be a JSON list of messages")),
        Err(error) => return Err(Problem::bad_request(format!("the body is not JSON: {error}"))),
    };
    let messages = list.into_iter().enumerate().map(|(index, value)| {
        let message = match value {
            Value::Object(members) => extract::parse::<Message>(members),
            _ => Err(Problem::invalid("must be an object with source, seq and kind")),
        };
        let valid =
            |message: Message| message.validate().map(|()| message).map_err(Problem::invalid);
        message.and_then(valid).map_err(|problem| problem.about(&format!("message {}", index + 1)))
    });
    Ok(Json(stream::post(&state.pool, &name, messages.collect::<Result<_, _>>()?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct InSlot {
    /// Only the messages of this slot.
    slot: Option<i64>,
}

/// List a stream's delivered messages in order
#[utoipa::path(get, path = "/v1/streams/{name}/messages", tag = "streams",
    params(("name" = String, Path), Paging, InSlot),
    responses((status = 200, description = "A page of messages", body = Page<Placed>)))]
async fn list_messages(
    state: AppState,
    Name(name): Name,
    Params(InSlot { slot }): Params<InSlot>,
    paging: Paging,
) -> Paged<Placed> {
    let (after, (mut tx, _)) = (paging.cursor()?.unwrap_or(0), snapshot(&state, &name).await?);
    let mut rows = listings::messages(&mut *tx, &name, slot, after, paging.fetch()).await?;
    tx.commit().await?;
    let (schema, name) = (Some("watchword".into()), Listing::Messages.table(&name));
    let table = state
        .sources
        .describe(&[TableName { source: None, schema, name, query: None }], true)
        .await?;
    let table = table.into_iter().flatten().next().unwrap_or_default();
    for row in &mut rows {
        Hider::default().column(&table, "data", &mut row.data);
    }
    paging.page(rows, |row| row.position.to_string(), |row| Ok(row.0))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Sorting {
    /// `desc` for the newest first.
    #[param(inline)]
    order: Option<Order>,
}

/// List a stream's slots
#[utoipa::path(get, path = "/v1/streams/{name}/slots", tag = "streams",
    params(("name" = String, Path), Paging, Sorting),
    responses((status = 200, description = "A page of slots", body = Page<ShownSlot>)))]
async fn list_slots(
    state: AppState,
    Name(name): Name,
    Params(Sorting { order }): Params<Sorting>,
    paging: Paging,
) -> Paged<ShownSlot> {
    let start = (paging.cursor()?, matches!(order, Some(Order::Desc)));
    let (mut tx, stream) = snapshot(&state, &name).await?;
    let open = stream::read(&stream)?.1.open_slot();
    let rows = listings::slots(&mut *tx, &name, open, start, paging.fetch()).await?;
    paging.page(rows, |row| row.slot.to_string(), Ok)
}

/// List the latest 1,000 times that a stream went on without messages
#[utoipa::path(get, path = "/v1/streams/{name}/gaps", tag = "streams", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of gaps, oldest first", body = Page<Gap>)))]
async fn list_gaps(state: AppState, Name(name): Name, paging: Paging) -> Paged<Gap> {
    let (after, (mut tx, _)) = (paging.cursor()?.unwrap_or(0), snapshot(&state, &name).await?);
    let rows = streams::gaps(&mut *tx, &name, after, paging.fetch()).await?;
    paging.page(rows, |row| row.n.to_string(), Ok)
}

/// A stream, and a transaction that sees its tables as they were at the same moment.
async fn snapshot(state: &AppState, name: &str) -> Result<(PgTransaction, StoredStream), Error> {
    let mut tx = crate::store::snapshot(&state.pool).await?;
    let stream = streams::get(&mut *tx, name).await?.ok_or_else(|| Error::Missing(name.into()))?;
    Ok((tx, stream))
}
