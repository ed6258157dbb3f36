//! `/v1/deliveries`.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use sqlx::PgExecutor;
use watchword_engine::row::parse_json;

use super::filters::{Key, one, span};
use super::prelude::*;
use crate::maps::IntoMap;
use crate::store::{actions, agents, deliveries, holds, needs};

pub fn routes() -> Routes {
    serve!(
        list_deliveries,
        get_delivery,
        retry_delivery,
        retry_deliveries,
        discard_delivery,
        discard_deliveries
    )
}

/// One run of one action.
#[derive(Serialize, ToSchema)]
pub struct Delivery {
    #[serde(flatten)]
    #[schema(inline)]
    stored: deliveries::Delivery,
    /// Its firing's. Null for a digest, and when it was invoked by hand.
    #[schema(value_type = Option<Vec<Value>>)]
    key: Option<Value>,
    /// Its arguments, less credentials. One that the database computes is null until the first attempt.
    #[schema(value_type = Vec<serde_json::Value>)]
    args: Box<RawValue>,
    /// What its last attempt sent, less secrets. Of a template or a digest, the first 65,536 characters.
    body: Option<String>,
}

impl Delivery {
    fn new(mut stored: deliveries::Delivery, waits: &Waits) -> Result<Delivery, Problem> {
        let (args, body) = crate::action::shown(&stored);
        if let Some(why) = waits.of(&stored).filter(|_| stored.state == deliveries::State::Pending)
        {
            let last = stored.error.map(|error| format!("; the last attempt failed: {error}"));
            stored.error = Some(format!("it waits, as {why}{}", last.unwrap_or_default()));
        }
        let head = stored.firing_head.as_deref().and_then(|head| parse_json(head).ok());
        let key = head.and_then(|head| head.get("key").cloned());
        let args = RawValue::from_string(args).map_err(Problem::internal)?;
        Ok(Delivery { stored, key, args, body })
    }
}

/// Why pending deliveries are not tried.
#[derive(Default)]
struct Waits {
    by_action: BTreeMap<String, String>,
}

impl Waits {
    async fn read(state: &AppState, all: &[deliveries::Delivery]) -> sqlx::Result<Waits> {
        if all.iter().all(|it| it.state != deliveries::State::Pending) {
            return Ok(Waits::default());
        }
        let held = holds::all(&state.pool).await?;
        let mut by_action = held.iter().map(|it| (it.action.clone(), it.why())).into_map();
        let unmet = needs::unmet(needs::all(&state.pool).await?, &agents::live(&state.pool).await?);
        for unmet in unmet.iter().filter(|unmet| !unmet.is_met_elsewhere) {
            let users = unmet.users.iter().filter(|(kind, _)| kind == actions::KIND);
            by_action.extend(
                users.map(|(_, name)| {
                    (name.clone(), format!("{}; {}", unmet.cause(), unmet.hint()))
                }),
            );
        }
        Ok(Waits { by_action })
    }

    fn of(&self, delivery: &deliveries::Delivery) -> Option<&str> {
        let of_action = self.by_action.get(&delivery.action).map(String::as_str);
        of_action.or(delivery.is_held.then_some("its rule is paused"))
    }
}

pub async fn show(state: &AppState, stored: deliveries::Delivery) -> Reply<Delivery> {
    let waits = Waits::read(state, std::slice::from_ref(&stored)).await?;
    Delivery::new(stored, &waits).map(Json)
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
    /// Only those for this key's firings: its parts with commas between them, or a JSON array.
    key: Option<String>,
    /// Oldest first, unless `desc`.
    #[param(inline)]
    order: Option<Order>,
}

/// List deliveries
///
/// `since` and `until` go by `created_at`.
#[utoipa::path(get, path = "/v1/deliveries", tag = "deliveries", params(Filter, During, Paging),
    responses((status = 200, description = "A page of deliveries", body = Page<Delivery>)))]
async fn list_deliveries(
    state: AppState,
    Params(filter): Params<Filter>,
    Params(during): Params<During>,
    paging: Paging,
) -> Paged<Delivery> {
    let filter = deliveries::Filter {
        id: None,
        state: filter.state,
        action: filter.action.as_deref(),
        rule: filter.rule.as_deref(),
        firing: filter.firing.as_deref(),
        key: filter.key.as_deref(),
        span: during.span()?,
        newest_first: filter.order == Some(Order::Desc),
    };
    let rows = deliveries::list(&state.pool, &filter, paging.cursor()?, paging.fetch()).await?;
    let waits = Waits::read(&state, &rows).await?;
    paging.page(rows, |delivery| delivery.seq.to_string(), |row| Delivery::new(row, &waits))
}

/// Get a delivery
#[utoipa::path(get, path = "/v1/deliveries/{id}", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "The delivery", body = Delivery)))]
async fn get_delivery(state: AppState, Name(id): Name) -> Reply<Delivery> {
    show(&state, find(&state.pool, &id).await?).await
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
    let (_, retried) = deliveries::retry(&mut *tx, &filter).await?;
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
    holds::lift(&mut *state.pool.acquire().await?, &retried, false).await?;
    show(&state, delivery).await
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
    /// Only those for this key's firings: its parts with commas between them, or an array.
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<Value>)]
    key: Option<Key>,
    /// Only those for the firing with this id.
    firing: Option<String>,
    /// Only those made at or after this time. It is in RFC 3339, or says how long ago, as `2h` does.
    since: Option<String>,
    /// Only those made before this time.
    until: Option<String>,
}

impl Input for Selection {}

impl Selection {
    /// What the query and the body say together.
    fn and(self, other: Selection) -> Result<Selection, Problem> {
        Ok(Selection {
            state: one("state", [self.state, other.state])?,
            action: one("action", [self.action, other.action])?,
            rule: one("rule", [self.rule, other.rule])?,
            key: one("key", [self.key, other.key])?,
            firing: one("firing", [self.firing, other.firing])?,
            since: one("since", [self.since, other.since])?,
            until: one("until", [self.until, other.until])?,
        })
    }

    fn filter(&self) -> Result<deliveries::Filter<'_>, Problem> {
        Ok(deliveries::Filter {
            state: self.state.or(Some(deliveries::State::Dead)),
            action: self.action.as_deref(),
            rule: self.rule.as_deref(),
            key: self.key.as_ref().map(|key| key.0.as_str()),
            firing: self.firing.as_deref(),
            span: span(&self.since, &self.until)?,
            ..Default::default()
        })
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
    let selection = query.and(body)?;
    let filter = selection.filter()?;
    if filter.state == Some(deliveries::State::Delivered) {
        return Err(Problem::invalid("state: what was delivered cannot be retried"));
    }
    let (retried, actions) = deliveries::retry(&state.pool, &filter).await?;
    holds::lift(&mut *state.pool.acquire().await?, &actions, false).await?;
    Ok(Json(Retried { retried }))
}

#[derive(Serialize, ToSchema)]
struct Discarded {
    discarded: u64,
}

const DELIVERED: &str = "what was delivered cannot be discarded, and goes with the retention";

/// Delete a dead or pending delivery for good
///
/// The `resolved` of an alert whose start the receiver may have heard is refused with 409.
#[utoipa::path(post, path = "/v1/deliveries/{id}/discard", tag = "deliveries", params(("id" = String, Path)),
    responses((status = 200, description = "It was deleted", body = Discarded)))]
async fn discard_delivery(state: AppState, Name(id): Name) -> Reply<Discarded> {
    let now = find(&state.pool, &id).await?.state;
    if now == deliveries::State::Delivered {
        return Err(Problem::conflict(DELIVERED));
    }
    let filter = deliveries::Filter { id: Some(&id), state: Some(now), ..Default::default() };
    match deliveries::discard(&state.pool, &filter, false).await? {
        0 => Err(Problem::conflict(
            "it has only just ended, or it ends an alert whose start its receiver may have heard",
        )),
        discarded => Ok(Json(Discarded { discarded })),
    }
}

/// Delete deliveries for good
///
/// The dead ones, or with `state=pending` and an `action` or a `rule`, those that have yet to be sent.
#[utoipa::path(post, path = "/v1/deliveries/discard", tag = "deliveries", params(Selection), request_body = Selection,
    responses((status = 200, description = "How many were deleted", body = Discarded)))]
async fn discard_deliveries(
    state: AppState,
    Params(query): Params<Selection>,
    Body(body): Body<Selection>,
) -> Reply<Discarded> {
    let selection = query.and(body)?;
    let filter = selection.filter()?;
    match (filter.state, filter.action.or(filter.rule).or(filter.firing)) {
        (Some(deliveries::State::Delivered), _) => {
            Err(Problem::invalid(format!("state: {DELIVERED}")))
        }
        (Some(deliveries::State::Pending), None) => Err(Problem::invalid(
            "state: to discard pending deliveries, name their `action` or their `rule`",
        )),
        _ => Ok(Json(Discarded {
            discarded: deliveries::discard(&state.pool, &filter, false).await?,
        })),
    }
}

pub async fn find(db: impl PgExecutor<'_>, id: &str) -> Result<deliveries::Delivery, Problem> {
    deliveries::get(db, id).await?.ok_or_else(|| Problem::not_found("delivery", id))
}
