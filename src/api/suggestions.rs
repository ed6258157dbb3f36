//! `/v1/suggestions`.

use std::convert::Infallible;

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::prelude::*;
use crate::suggest::{Search, Suggestions};

const LINES: &str = "application/x-ndjson";

pub fn routes() -> Routes {
    serve!(suggest)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SuggestionsBody {
    /// Only rules on this table, as a rule would write it. Without it, all of the home database's.
    table: Option<String>,
}

impl Input for SuggestionsBody {}

/// Propose rules, from the catalog and a sample of each table
///
/// It only reads. With `Accept: application/x-ndjson`, a line `{"reading", "done", "of"}` comes
/// before each table, and the last line is the result, or else `{"problem"}`.
#[utoipa::path(post, path = "/v1/suggestions", tag = "rules", request_body = SuggestionsBody,
    responses((status = 200, description = "The rules that are worth having", body = Suggestions)))]
async fn suggest(
    state: AppState,
    headers: HeaderMap,
    Body(SuggestionsBody { table }): Body<SuggestionsBody>,
) -> Result<Response, Problem> {
    let search = Search::begin(&state.sources, table.as_deref()).await?;
    if headers.get(header::ACCEPT).is_none_or(|accepted| accepted != LINES) {
        let found = state.stop.run_until_cancelled(search.finish()).await;
        let stopped = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
        return Ok(Json(found.ok_or_else(stopped)??).into_response());
    }
    let first = search.progress().map(|progress| json!(progress));
    let rest = stream::unfold(Some(search), async |search| {
        Some(
            step(search?)
                .await
                .unwrap_or_else(|error| (json!({"problem": error.to_string()}), None)),
        )
    });
    let lines =
        stream::iter(first).chain(rest).map(|line| Ok::<_, Infallible>(format!("{line}\n")));
    let body = axum::body::Body::from_stream(lines.take_until(state.stop.cancelled_owned()));
    Ok(([("content-type", LINES), ("x-accel-buffering", "no")], body).into_response())
}

/// The next line, and the search if it goes on.
async fn step(mut search: Search) -> Result<(Value, Option<Search>), crate::catalog::Error> {
    search.read_next().await?;
    Ok(match search.progress() {
        Some(progress) => (json!(progress), Some(search)),
        None => (json!(search.finish().await?), None),
    })
}
