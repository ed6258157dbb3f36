//! `/v1/firings`.

mod replay;
mod stream;

use serde_json::value::RawValue;

use super::prelude::*;
use crate::store::firings::{self, Withheld};

pub fn routes() -> Routes {
    serve!(
        list_firings,
        stream::stream_firings,
        replay::replay_firing,
        replay::replay_firings,
        replay::dismiss_firings
    )
}

/// A match of a rule, with `id`, `rule`, `key`, `fired_at`, and the rows that matched in `events`.
/// `withheld` says why its actions did not run, and is null if they did.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
pub(super) struct Firing(pub Box<RawValue>);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only this rule's.
    rule: Option<String>,
    /// Only this key's: a JSON array, or the bare value of a key with one part.
    key: Option<String>,
    /// Only those that were withheld for this reason.
    #[param(inline)]
    withheld: Option<Withheld>,
    /// Only those fired at or after this RFC 3339 time.
    since: Option<String>,
    /// Only those fired before this RFC 3339 time.
    until: Option<String>,
    /// Oldest first, unless `desc`.
    #[param(inline)]
    order: Option<Order>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Order {
    Asc,
    Desc,
}

/// List firings
///
/// Paging never skips one. To follow new firings, pass the `id` of the last one seen as `after`.
#[utoipa::path(get, path = "/v1/firings", tag = "firings", params(Filter, Paging),
    responses((status = 200, description = "A page of firings", body = Page<Firing>)))]
async fn list_firings(
    state: AppState,
    Params(filter): Params<Filter>,
    paging: Paging,
) -> Paged<Firing> {
    let after = match (paging.cursor(), &paging.after) {
        (Err(problem), Some(id)) => Some(firings::seq_of(&state.pool, id).await?.ok_or(problem)?),
        (cursor, _) => cursor?,
    };
    let filter = firings::Filter {
        id: None,
        alert: None,
        rule: filter.rule.as_deref(),
        key: filter.key.as_deref(),
        withheld: filter.withheld,
        since: time("since", &filter.since)?,
        until: time("until", &filter.until)?,
        newest_first: filter.order == Some(Order::Desc),
    };
    let rows = firings::list(&state.pool, &filter, after, paging.fetch()).await?;
    page(&paging, rows)
}

/// A page of firings from their numbers and bodies.
pub(super) fn page(paging: &Paging, rows: Vec<(i64, String)>) -> Paged<Firing> {
    let firing = |(_, body)| RawValue::from_string(body).map(Firing).map_err(Problem::internal);
    paging.page(rows, |(seq, _)| seq.to_string(), firing)
}

/// Of a query parameter.
pub(super) fn time(name: &str, text: &Option<String>) -> Result<Option<DateTime<Utc>>, Problem> {
    parse_time(name, text).map_err(Problem::bad_request)
}

pub(super) fn parse_time(
    name: &str,
    text: &Option<String>,
) -> Result<Option<DateTime<Utc>>, String> {
    let Some(text) = text else { return Ok(None) };
    // An offset's `+` arrives as a space unless it was percent-encoded.
    let with_plus = text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
    DateTime::parse_from_rfc3339(text)
        .or_else(|_| DateTime::parse_from_rfc3339(&with_plus.unwrap_or_default()))
        .map(|time| Some(time.to_utc()))
        .map_err(|_| format!("{name} must be an RFC 3339 time, such as 2026-02-08T21:10:00Z"))
}
