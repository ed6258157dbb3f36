//! `/v1/deliveries`.

use sqlx::PgExecutor;

use super::firings::Order;
use super::prelude::*;
use crate::store::deliveries::{self, Delivery};
use crate::store::{actions, agents, needs};

pub fn routes() -> Routes {
    serve!(list_deliveries, get_delivery, retry_delivery, retry_deliveries, discard_deliveries)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only those in this state.
    #[param(inline)]
    state: Option<deliveries::State>,
    /// Only this action's.
    action: Option<String>,
    /// Only those for this rule's firings.
    rule: Option<String>,
    /// Only those for the firing with this id.
    firing: Option<String>,
    /// Oldest first, unless `desc`.
    #[param(inline)]
    order: Option<Order>,
}

/// List deliveries
#[utoipa::path(get, path = "/v1/deliveries", tag = "deliveries", params(Filter, Paging),
    responses((status = 200, description = "A page of deliveries", body = Page<Delivery>)))]
async fn list_deliveries(
    state: AppState,
    Params(filter): Params<Filter>,
    paging: Paging,
) -> Paged<Delivery> {
    let filter = deliveries::Filter {
        id: None,
        state: filter.state,
        action: filter.action.as_deref(),
        rule: filter.rule.as_deref(),
        firing: filter.firing.as_deref(),
        newest_first: filter.order == Some(Order::Desc),
    };
    let mut rows = deliveries::list(&state.pool, &filter, paging.cursor()?, paging.fetch()).await?;
    explain_waits(&state, &mut rows).await?;
    paging.page(rows, |delivery| delivery.seq.to_string(), Ok)
}

/// Get a delivery
#[utoipa::path(get, path = "/v1/deliveries/{id}", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "The delivery", body = Delivery)))]
async fn get_delivery(state: AppState, Name(id): Name) -> Reply<Delivery> {
    let mut delivery = find(&state.pool, &id).await?;
    explain_waits(&state, [&mut delivery]).await?;
    Ok(Json(delivery))
}

/// Retry a dead or waiting delivery now
///
/// It keeps its id and gets all its attempts again. One that was delivered is refused with 409.
#[utoipa::path(post, path = "/v1/deliveries/{id}/retry", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "The delivery, now pending", body = Delivery)))]
async fn retry_delivery(state: AppState, Name(id): Name) -> Reply<Delivery> {
    let mut tx = state.pool.begin().await?;
    let action = find(&mut *tx, &id).await?.action;
    let filter = deliveries::Filter { id: Some(&id), action: Some(&action), ..Default::default() };
    deliveries::retry(&mut *tx, &filter).await?;
    let delivery = find(&mut *tx, &id).await?;
    if delivery.state == deliveries::State::Delivered {
        return Err(Problem::conflict("it has already been delivered"));
    }
    if actions::get(&mut *tx, &action).await?.is_none() {
        return Err(Problem::conflict(format!(
            "its action {action:?} was deleted; put that again first"
        )));
    }
    tx.commit().await?;
    Ok(Json(delivery))
}

/// The deliveries that a call changes. A misspelt member is refused, or it would mean them all.
#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(as = DeliverySelection)]
struct Selection {
    /// `dead` unless it is given.
    #[param(inline)]
    state: Option<deliveries::State>,
    /// Only this action's.
    action: Option<String>,
    /// Only those for this rule's firings.
    rule: Option<String>,
}

impl Input for Selection {}

impl Selection {
    fn or<'a>(&'a self, other: &'a Self) -> deliveries::Filter<'a> {
        deliveries::Filter {
            state: self.state.or(other.state).or(Some(deliveries::State::Dead)),
            action: self.action.as_deref().or(other.action.as_deref()),
            rule: self.rule.as_deref().or(other.rule.as_deref()),
            ..Default::default()
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Retried {
    retried: i64,
}

/// Retry many deliveries now
///
/// The dead ones, or with `state=pending` those that wait for another attempt. Select them in the
/// query or in the body. Those whose action was deleted are left alone.
#[utoipa::path(post, path = "/v1/deliveries/retry", tag = "deliveries", params(Selection), request_body = Selection,
    responses((status = 200, description = "How many are due again", body = Retried)))]
async fn retry_deliveries(
    state: AppState,
    Params(query): Params<Selection>,
    Body(body): Body<Selection>,
) -> Reply<Retried> {
    let filter = body.or(&query);
    if filter.state == Some(deliveries::State::Delivered) {
        return Err(Problem::invalid("state: what was delivered cannot be retried"));
    }
    Ok(Json(Retried { retried: deliveries::retry(&state.pool, &filter).await? }))
}

#[derive(Serialize, ToSchema)]
struct Discarded {
    discarded: u64,
}

/// Delete dead deliveries for good
#[utoipa::path(post, path = "/v1/deliveries/discard", tag = "deliveries", params(Selection), request_body = Selection,
    responses((status = 200, description = "How many were deleted", body = Discarded)))]
async fn discard_deliveries(
    state: AppState,
    Params(query): Params<Selection>,
    Body(body): Body<Selection>,
) -> Reply<Discarded> {
    let filter = body.or(&query);
    if filter.state != Some(deliveries::State::Dead) {
        return Err(Problem::invalid("state: only dead deliveries can be discarded"));
    }
    let discarded = deliveries::discard(&state.pool, filter.action, filter.rule).await?;
    Ok(Json(Discarded { discarded }))
}

pub async fn find(db: impl PgExecutor<'_>, id: &str) -> Result<Delivery, Problem> {
    deliveries::get(db, id).await?.ok_or_else(|| Problem::not_found("delivery", id))
}

/// Says why a delivery is not tried, if no action agent has the key or the variable for it.
pub async fn explain_waits(
    state: &AppState,
    all: impl IntoIterator<Item = &mut Delivery>,
) -> sqlx::Result<()> {
    let mut pending =
        Vec::from_iter(all.into_iter().filter(|it| it.state == deliveries::State::Pending));
    if pending.is_empty() {
        return Ok(());
    }
    let unmet = needs::unmet(needs::all(&state.pool).await?, &agents::live(&state.pool).await?);
    for unmet in unmet.iter().filter(|unmet| !unmet.is_met_elsewhere) {
        for delivery in &mut pending {
            if unmet.users.contains(&(actions::KIND.into(), delivery.action.clone())) {
                delivery.error = Some(format!("it waits, as {}; {}", unmet.cause(), unmet.hint()));
            }
        }
    }
    Ok(())
}
