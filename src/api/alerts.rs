//! `/v1/alerts`.

use axum::Extension;
use serde_json::Value;
use serde_json::value::RawValue;
use watchword_engine::row::parse_json;

use super::auth::Caller;
use super::firings::Firing;
use super::prelude::*;
use crate::store::alerts::{self, State, StoredAlert};
use crate::store::firings::{self, Withheld};
use crate::store::silences::{self, Silence};
use crate::store::{clock, deliveries};

const MOST_FIRINGS: i64 = 1000;
const LONGEST_COMMENT: usize = 2000;

pub fn routes() -> Routes {
    serve!(list_alerts, get_alert, ack_alert, unack_alert)
}

/// One time for which an `ALERT`'s condition holds for one key.
#[derive(Serialize, ToSchema)]
struct Alert {
    /// The same from when it is pending until it has resolved.
    id: String,
    rule: String,
    #[schema(value_type = Vec<Value>)]
    key: Value,
    state: State,
    /// When its condition came to hold.
    since: DateTime<Utc>,
    fired_at: Option<DateTime<Utc>>,
    resolved_at: Option<DateTime<Utc>>,
    /// Why it resolved: `recovered`, `row_gone`, `rule_deleted`, `rule_reset` or `dropped`.
    reason: Option<String>,
    /// Its key's latest row.
    #[schema(value_type = Object)]
    row: Value,
    /// Null unless someone has acknowledged it.
    acknowledged: Option<Acknowledgement>,
    /// Whether a silence covers it now, or has kept everyone from being told of it.
    silenced: bool,
    /// Why nobody has been told of it, although it has fired.
    withheld: Option<Withheld>,
    /// Its latest 1,000 firings, oldest first. Lists leave them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    firings: Option<Vec<Firing>>,
}

#[derive(Serialize, ToSchema)]
struct Acknowledgement {
    /// The name of the token that was used.
    by: String,
    at: DateTime<Utc>,
    comment: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only this rule's.
    rule: Option<String>,
    /// Only this key's: its parts with commas between them, or a JSON array.
    key: Option<String>,
    /// Only those in this state. Without it, those that are pending or firing.
    #[param(inline)]
    state: Option<State>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = AlertComment)]
struct Comment {
    /// Up to 2,000 characters, for whoever looks at the alert next.
    comment: Option<String>,
}

impl Input for Comment {}

impl Alert {
    fn new(stored: StoredAlert, silences: &[Silence]) -> Result<Alert, Problem> {
        let StoredAlert { alert, state, untold, acknowledged_at, acknowledged_by, comment } =
            stored;
        let alerts::Alert { id, rule, body, since, fired_at, resolved_at, reason, .. } = alert;
        let mut body = parse_json(&body).map_err(Problem::internal)?;
        let side = if body["events"][0]["new"].is_null() { "old" } else { "new" };
        let mut take = |path: &str| body.pointer_mut(path).map(Value::take).unwrap_or_default();
        let acknowledged = acknowledged_at.zip(acknowledged_by);
        let (key, now) = (take("/key"), clock::now().timestamp_micros());
        let covers = |it: &Silence| {
            it.names(&rule) && key.as_array().is_some_and(|key| it.of_keys().covers(key, now))
        };
        let is_covered = state != State::Resolved && silences.iter().any(covers);
        Ok(Alert {
            id,
            rule,
            key,
            state,
            since,
            fired_at,
            resolved_at,
            reason,
            row: take(&format!("/events/0/{side}")),
            acknowledged: acknowledged.map(|(at, by)| Acknowledgement { by, at, comment }),
            silenced: is_covered || untold == Some(Withheld::Silenced),
            withheld: untold,
            firings: None,
        })
    }
}

/// List alerts
///
/// Newest first. `since` and `until` go by when their conditions came to hold.
#[utoipa::path(get, path = "/v1/alerts", tag = "alerts", params(Filter, During, Paging),
    responses((status = 200, description = "A page of alerts", body = Page<Alert>)))]
async fn list_alerts(
    state: AppState,
    Params(filter): Params<Filter>,
    Params(during): Params<During>,
    paging: Paging,
) -> Paged<Alert> {
    let states = filter.state.map_or(vec![State::Pending, State::Firing], |state| vec![state]);
    let filter = alerts::Filter {
        rule: filter.rule.as_deref(),
        key: filter.key.as_deref(),
        states: &states,
        span: during.span()?,
    };
    let rows = alerts::list(&state.pool, &filter, paging.after.as_deref(), paging.fetch()).await?;
    let silences = silences::in_force(&state.pool).await?;
    paging.page(rows, |row| row.alert.id.clone(), |row| Alert::new(row, &silences))
}

/// Get an alert
#[utoipa::path(get, path = "/v1/alerts/{id}", tag = "alerts", params(("id" = String, Path)),
    responses((status = 200, description = "The alert, with its firings", body = Alert)))]
async fn get_alert(state: AppState, Name(id): Name) -> Reply<Alert> {
    let stored = alerts::get(&state.pool, &id).await?;
    let stored = stored.ok_or_else(|| Problem::not_found("alert", &id))?;
    let alert = Alert::new(stored, &silences::in_force(&state.pool).await?)?;
    let filter = firings::Filter { alert: Some(&id), newest_first: true, ..Default::default() };
    let firings = firings::list(&state.pool, &filter, None, MOST_FIRINGS).await?.into_iter().rev();
    let firings = firings.map(|(_, body)| RawValue::from_string(body).map(Firing));
    let firings = firings.collect::<Result<_, _>>().map_err(Problem::internal)?;
    Ok(Json(Alert { firings: Some(firings), ..alert }))
}

/// Acknowledge an alert
///
/// Its reminders and escalations are then withheld, and PagerDuty is told. `ON RESOLVE` still runs.
#[utoipa::path(post, path = "/v1/alerts/{id}/ack", tag = "alerts", params(("id" = String, Path)),
    request_body = Option<Comment>, responses((status = 200, description = "The alert", body = Alert)))]
async fn ack_alert(
    state: AppState,
    Name(id): Name,
    Extension(caller): Extension<Caller>,
    Body(Comment { comment }): Body<Comment>,
) -> Reply<Alert> {
    let is_bad = |text: &String| text.chars().count() > LONGEST_COMMENT || text.contains('\0');
    if comment.as_ref().is_some_and(is_bad) {
        let why = format!("comment: it holds up to {LONGEST_COMMENT} characters, and no NUL");
        return Err(Problem::invalid(why));
    }
    let name = caller.name(&state).await?;
    acknowledge(state, id, Some((&name, comment.as_deref()))).await
}

/// Take an acknowledgement back
///
/// Reminders and escalations that fall due from now on run again.
#[utoipa::path(post, path = "/v1/alerts/{id}/unack", tag = "alerts", params(("id" = String, Path)),
    responses((status = 200, description = "The alert", body = Alert)))]
async fn unack_alert(state: AppState, Name(id): Name) -> Reply<Alert> {
    acknowledge(state, id, None).await
}

async fn acknowledge(
    state: AppState,
    id: String,
    by: Option<(&str, Option<&str>)>,
) -> Reply<Alert> {
    let mut tx = state.pool.begin().await?;
    let was_open = alerts::acknowledge(&mut *tx, &id, by).await?;
    if was_open && by.is_some() {
        deliveries::acknowledge(&mut tx, &id).await?;
    }
    tx.commit().await?;
    let alert = get_alert(state, Name(id)).await?;
    was_open.then_some(alert).ok_or_else(|| Problem::conflict("the alert has resolved already"))
}
