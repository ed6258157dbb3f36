//! `/v1/deliveries`.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use sqlx::PgExecutor;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::AppState;
use super::extract::{Name, Params};
use super::paging::{Page, Paging};
use super::problem::Problem;
use crate::store::deliveries::{self, Delivery};
use crate::store::{actions, locks};

pub fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery))
        .routes(routes!(retry_delivery))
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
}

/// List deliveries, oldest first
#[utoipa::path(get, path = "/v1/deliveries", tag = "deliveries", params(Filter, Paging),
    responses((status = 200, description = "A page of deliveries", body = Page<Delivery>)))]
async fn list_deliveries(
    State(state): State<AppState>,
    Params(filter): Params<Filter>,
    paging: Paging,
) -> Result<Json<Page<Delivery>>, Problem> {
    let filter = deliveries::Filter {
        id: None,
        state: filter.state,
        action: filter.action.as_deref(),
        rule: filter.rule.as_deref(),
    };
    let rows = deliveries::list(&state.pool, &filter, paging.cursor()?, paging.fetch()).await?;
    paging.page(rows, |delivery| delivery.seq.to_string(), Ok).map(Json)
}

/// Get a delivery
#[utoipa::path(get, path = "/v1/deliveries/{id}", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "The delivery", body = Delivery)))]
async fn get_delivery(
    State(state): State<AppState>,
    Name(id): Name,
) -> Result<Json<Delivery>, Problem> {
    find(&state.pool, &id).await.map(Json)
}

/// Retry a dead or waiting delivery now
///
/// It keeps its id and gets all its attempts again. One that was delivered is refused with 409.
#[utoipa::path(post, path = "/v1/deliveries/{id}/retry", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "The delivery, now pending", body = Delivery)))]
async fn retry_delivery(
    State(state): State<AppState>,
    Name(id): Name,
) -> Result<Json<Delivery>, Problem> {
    let mut tx = state.pool.begin().await?;
    let action = find(&mut *tx, &id).await?.action;
    locks::resource(&mut tx, actions::KIND, &action).await?;
    deliveries::retry(&mut tx, &id).await?;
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

pub async fn find(db: impl PgExecutor<'_>, id: &str) -> Result<Delivery, Problem> {
    deliveries::get(db, id).await?.ok_or_else(|| Problem::not_found("delivery", id))
}
