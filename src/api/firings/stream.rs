//! `/v1/firings/stream`: firings as server-sent events.
//!
//! Each stream reads the table from its own position, so a slow client costs no memory and skips
//! nothing. A notification only tells it when to look.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};

use crate::api::auth::Caller;
use crate::api::prelude::*;
use crate::source::database::Listener;
use crate::store::firings;
use crate::store::tokens::Role;

const LAST_EVENT_ID: &str = "last-event-id";
const PAGE: i64 = 200;
/// The longest that a firing waits when its notification is lost.
const POLL: Duration = Duration::from_secs(1);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// Only this rule's.
    rule: Option<String>,
    /// Only this key's: its parts with commas between them, or a JSON array.
    key: Option<String>,
    /// Only those that were withheld for this reason.
    #[param(inline)]
    withheld: Option<firings::Withheld>,
    /// Like `Last-Event-ID`, which wins. `0` starts at the oldest firing that is kept.
    after: Option<String>,
}

/// Follow firings as server-sent events
///
/// Each event's data is a firing. Send an event's `id`, or a firing's, as `Last-Event-ID` to get
/// all that came after it; without one the stream starts now. The reply's own `Last-Event-ID`
/// says where it starts.
#[utoipa::path(get, path = "/v1/firings/stream", tag = "firings",
    params(Wanted, ("Last-Event-ID" = Option<String>, Header)),
    responses((status = 200, description = "Events until either side stops", content_type = "text/event-stream", body = String)))]
pub async fn stream_firings(
    state: AppState,
    Extension(caller): Extension<Caller>,
    Params(wanted): Params<Wanted>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let last = headers.get(LAST_EVENT_ID).map(|id| String::from_utf8_lossy(id.as_bytes()));
    let after = match last.as_deref().or(wanted.after.as_deref()).filter(|id| !id.is_empty()) {
        None => firings::newest(&state.pool).await?,
        Some(id) => match id.parse() {
            Ok(seq) => seq,
            Err(_) => firings::seq_of(&state.pool, id).await?.ok_or_else(|| {
                Problem::bad_request("Last-Event-ID must be the id of an event or of a firing")
            })?,
        },
    };
    let (bell, stop) = (state.sources.home().listen(firings::CHANNEL), state.stop.clone());
    let follower = Follower { state, caller, wanted, after, ready: VecDeque::new(), bell };
    let firings =
        stream::unfold(
            follower,
            |mut follower| async move { Some((follower.next().await?, follower)) },
        );
    // The comment makes proxies pass the headers on at once.
    let events = stream::iter([Event::default().comment("")]).chain(firings);
    let events = events.map(Ok::<_, Infallible>).take_until(stop.cancelled_owned());
    let headers = [(LAST_EVENT_ID, after.to_string()), ("x-accel-buffering", "no".into())];
    Ok((headers, Sse::new(events).keep_alive(KeepAlive::default())))
}

struct Follower {
    state: AppState,
    caller: Caller,
    wanted: Wanted,
    after: i64,
    ready: VecDeque<(i64, String)>,
    bell: Listener,
}

impl Follower {
    /// Waits through an outage of the database. Ends when the token may no longer read.
    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some((seq, body)) = self.ready.pop_front() {
                return Some(Event::default().id(seq.to_string()).data(body));
            }
            if matches!(self.read().await, Ok(false)) {
                return None;
            }
            if self.ready.is_empty() {
                let _ = tokio::time::timeout(POLL, self.bell.heard()).await;
            }
        }
    }

    async fn read(&mut self) -> sqlx::Result<bool> {
        let pool = &self.state.pool;
        let filter = firings::Filter {
            rule: self.wanted.rule.as_deref(),
            key: self.wanted.key.as_deref(),
            withheld: self.wanted.withheld,
            ..Default::default()
        };
        let page = firings::list(pool, &filter, Some(self.after), PAGE).await?;
        // Asked second, so that nothing stored after a token was deleted is sent to it.
        if !self.caller.role(&self.state).await?.is_some_and(|role| role.includes(Role::Viewer)) {
            return Ok(false);
        }
        self.after = page.last().map_or(self.after, |(seq, _)| *seq);
        self.ready = page.into();
        Ok(true)
    }
}
