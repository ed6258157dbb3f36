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
    /// Only this key's: its parts with commas between them, or a JSON array.
    key: Option<String>,
    /// Only those that were withheld for this reason.
    #[param(inline)]
    withheld: Option<Withheld>,
    /// Oldest first, unless `desc`.
    #[param(inline)]
    order: Option<Order>,
}

/// List firings
///
/// `since` and `until` go by `fired_at`. Paging never skips one. To follow new firings, pass
/// the `id` of the last one seen as `after`.
#[utoipa::path(get, path = "/v1/firings", tag = "firings", params(Filter, During, Paging),
    responses((status = 200, description = "A page of firings", body = Page<Firing>)))]
async fn list_firings(
    state: AppState,
    Params(filter): Params<Filter>,
    Params(during): Params<During>,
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
        span: during.span()?,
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
