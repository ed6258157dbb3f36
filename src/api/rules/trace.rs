//! What became of a rule's latest events, and which of them still wait.

use axum::Extension;
use serde_json::{Map, Value, json};
use watchword_engine::detect::Part;
use watchword_engine::detect::trace::{self, Item};

use super::find;
use crate::api::filters::moment;
use crate::api::prelude::*;
use crate::store::tokens::Role;
use crate::trace::{Asked, Tracing, add_fates};
use crate::trigger::inspect;
use crate::trigger::listing::Listing;

pub fn routes() -> Routes {
    serve!(get_trace, list_waiting)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only this key's: its parts with commas between them, or a JSON array. `*` is any
    /// value. In a rule without `PER`, a row's primary key.
    key: Option<String>,
    /// Whether to replay the rows that the rule's tables hold, which needs the role `operator`. By
    /// default that is done if the record may lack the `key` or the time that is asked for.
    replay: Option<bool>,
    /// Only those from this time on. It is in RFC 3339, or says how long ago, as `2h` does.
    since: Option<String>,
    /// Replay only the rows whose `OCCURS AT` is near this time, which is written in the same way.
    around: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Trace {
    #[serde(flatten)]
    page: Page<TraceItem>,
    /// The record has every event after this time. Null if there is no record.
    since: Option<DateTime<Utc>>,
    /// What the items may lack and why, in sentences.
    notes: Vec<String>,
}

/// What became of one event, or what a deadline did, for one key.
#[derive(Serialize, ToSchema)]
struct TraceItem {
    /// When it was judged, or since when it waits.
    at: DateTime<Utc>,
    /// Null if it may concern any key.
    key: Option<Vec<Value>>,
    /// `withheld`, `fired`, `error`, `late`, `completed`, `advanced`, `began`, `ended`, `expired`,
    /// `dropped`, `opened`, `closed`, `scheduled`, `unmatched`, `failed`, `noted`, `waiting`,
    /// `filtered`, `unjudged` or `reset`: the first of these that is true of it.
    #[schema(value_type = String)]
    outcome: Value,
    /// All that happened, in words.
    sentence: String,
    /// The row, as in a firing. At a deadline, the last that the match took.
    #[schema(value_type = Option<Object>)]
    event: Option<Value>,
    /// The steps whose own conditions it met.
    met: Vec<String>,
    /// The parts of conditions that did not hold.
    failed: Vec<FailedPart>,
    /// The ids of its firings.
    firings: Vec<String>,
    /// When its wait is over, if no other row comes.
    until: Option<DateTime<Utc>>,
    /// Whether it is from a replay of the table, and not from the record.
    replayed: bool,
}

#[derive(Serialize, ToSchema)]
struct FailedPart {
    /// Null for a condition on a whole pattern.
    step: Option<String>,
    text: String,
    /// False, or null for NULL.
    result: Option<bool>,
    /// The values that it compared, by their text.
    #[schema(value_type = Object)]
    values: Map<String, Value>,
}

fn shown((item, replayed): (Item, bool)) -> Result<TraceItem, Problem> {
    let outcome = json!(item.outcome());
    let Item { at, key, sentence, event, met, failed, firings, until, .. } = item;
    let part = |trace::Failure { step, part: Part { text, result, mut values, error } }| {
        if let Some(error) = error {
            values.values_mut().filter(|it| it.is_null()).for_each(|it| *it = json!(error));
        }
        FailedPart { step, text, result, values }
    };
    let at = DateTime::from_timestamp_micros(at).unwrap_or_default();
    let (failed, until) =
        (failed.into_iter().map(part).collect(), until.and_then(DateTime::from_timestamp_micros));
    Ok(TraceItem { at, key, outcome, sentence, event, met, failed, firings, until, replayed })
}

/// Makes a page of a list whose cursor is how many items have been given.
fn page(paging: &Paging, skip: usize, items: Vec<(Item, bool)>) -> Paged<TraceItem> {
    let rows = Vec::from_iter((skip + 1..).zip(items));
    paging.page(rows, |(place, _)| place.to_string(), |(_, item)| shown(item))
}

/// Say what became of a rule's latest events, newest first
///
/// New events shift the list, so a later page may repeat some.
#[utoipa::path(get, path = "/v1/rules/{name}/trace", tag = "rules",
    params(("name" = String, Path), Filter, Paging),
    responses((status = 200, description = "A page of the trace", body = Trace)))]
async fn get_trace(
    state: AppState,
    Extension(role): Extension<Role>,
    Name(name): Name,
    Params(Filter { key, replay, since, around }): Params<Filter>,
    paging: Paging,
) -> Reply<Trace> {
    let may_replay = role.includes(Role::Operator);
    if replay == Some(true) && !may_replay {
        let detail = format!("a replay needs the role operator, and the token has the role {role}");
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    let (skip, fetch) = (paging.cursor::<u32>()?.unwrap_or(0) as usize, paging.fetch() as usize);
    let around = moment("around", &around)?.map(|time| time.timestamp_micros());
    let from = moment("since", &since)?.map(|time| time.timestamp_micros());
    let key = key.as_deref().filter(|key| !key.is_empty());
    let asked = Asked { key, most: skip + fetch, replay, may_replay, around };
    let (AppState { pool, sources, backtests, .. }, rule) = (&state, &find(&state, &name).await?);
    let trace = Tracing { pool, sources, backtests, rule }.trace(&asked).await?;
    let items = trace.items.into_iter().take_while(|(item, _)| Some(item.at) >= from);
    let mut items = Vec::from_iter(items.skip(skip).take(fetch));
    add_fates(pool, &mut items).await?;
    let since = trace.since.and_then(DateTime::from_timestamp_micros);
    Ok(Json(Trace { page: page(&paging, skip, items)?.0, since, notes: trace.notes }))
}

/// List the events that a rule has yet to judge, the next first
///
/// Most wait for `lateness`. They change as time passes, so a later page may skip some.
#[utoipa::path(get, path = "/v1/rules/{name}/waiting", tag = "rules", params(("name" = String, Path), Paging),
    responses((status = 200, description = "A page of events", body = Page<TraceItem>)))]
async fn list_waiting(state: AppState, Name(name): Name, paging: Paging) -> Paged<TraceItem> {
    let skip = paging.cursor::<u32>()?.unwrap_or(0) as usize;
    let rule = find(&state, &name).await?;
    let listing = Listing::Waiting { skip, most: paging.fetch() as usize };
    let items = inspect::waiting(&state.pool, &state.sources, &rule, listing).await?;
    page(&paging, skip, items.into_iter().map(|item| (item, false)).collect())
}
