//! `/v1/backtests`.

use axum::http::header;
use axum::response::IntoResponse;
use chrono::{Datelike, NaiveDate, NaiveTime};

use super::firings::{self, Firing};
use super::prelude::*;
use super::rules::{Diagnostic, shown};
use crate::backtest::{Band, Summary};
use crate::store::backtests::{self, Asked, KIND, StoredBacktest};

pub fn routes() -> Routes {
    serve!(
        start_backtest,
        get_backtest,
        delete_backtest,
        list_backtest_firings,
        list_backtest_bands
    )
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BacktestBody {
    /// The rule's text.
    source: String,
    /// Leave out what occurred before this RFC 3339 time, or this date in UTC.
    from: Option<String>,
    /// Leave out what occurred at this time or later, and stop the clock there.
    to: Option<String>,
}

impl Input for BacktestBody {}

#[derive(Serialize, ToSchema)]
struct Backtest {
    id: String,
    state: backtests::State,
    /// Why it failed.
    problem: Option<String>,
    #[serde(flatten)]
    summary: Summary,
    source: String,
    /// The rule with its definitions and terms filled in.
    exact: String,
    /// The rule's own, and the ways in which its replay may differ from a live run.
    warnings: Vec<Diagnostic>,
    from: Option<DateTime<Utc>>,
    to: Option<DateTime<Utc>>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

fn reply(stored: StoredBacktest) -> Reply<Backtest> {
    let StoredBacktest { id, asked, state, problem, summary, created_at, updated_at } = stored;
    let Asked { source, exact, warnings, from_time: from, to_time: to } = asked;
    let summary = serde_json::from_str(&summary).map_err(Problem::internal)?;
    let warnings = shown(serde_json::from_str::<Vec<_>>(&warnings).map_err(Problem::internal)?);
    Ok(Json(Backtest {
        id,
        state,
        problem,
        summary,
        source,
        exact,
        warnings,
        from,
        to,
        created_at,
        updated_at,
    }))
}

/// Start a backtest
///
/// It replays the rows that the rule's tables hold, as inserts in `OCCURS AT` order, and lets time
/// run on after the last. It runs no action and installs nothing. Bad text, or a rule that cannot
/// be replayed, is 422 with `diagnostics`.
#[utoipa::path(post, path = "/v1/backtests", tag = "backtests", request_body = BacktestBody,
    responses((status = 202, description = "It has started", body = Backtest)))]
async fn start_backtest(
    state: AppState,
    Limited(reach): Limited,
    Body(BacktestBody { source, from, to }): Body<BacktestBody>,
) -> Result<impl IntoResponse, Problem> {
    if let Some(reach) = reach {
        reach.rule(&source).await?;
    }
    let stored = state.backtests.start(&source, time("from", from)?, time("to", to)?).await?;
    let location = [(header::LOCATION, format!("/v1/backtests/{}", stored.id))];
    Ok((StatusCode::ACCEPTED, location, reply(stored)?))
}

fn time(field: &str, text: Option<String>) -> Result<Option<DateTime<Utc>>, Problem> {
    let Some(text) = text else { return Ok(None) };
    let date = |_| text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN).and_utc());
    let time = DateTime::parse_from_rfc3339(&text).map(|time| time.to_utc()).or_else(date);
    time.ok().filter(|time| (1..=9999).contains(&time.year())).map(Some).ok_or_else(|| {
        Problem::invalid(format!(
            "{field}: {text:?} is neither a time with its zone, such as 2026-02-08T21:10:00Z, nor \
             a date, such as 2026-02-08"
        ))
    })
}

async fn find(
    state: &AppState,
    Limited(reach): Limited,
    id: &str,
) -> Result<StoredBacktest, Problem> {
    let stored = state.backtests.get(id).await?.ok_or_else(|| Problem::not_found(KIND, id))?;
    if let Some(reach) = reach {
        reach.results_of(&stored.asked.exact).await?;
    }
    Ok(stored)
}

/// Get a backtest, with what it has found so far
///
/// It is kept for a day after it ends, or less if there are many newer ones.
#[utoipa::path(get, path = "/v1/backtests/{id}", tag = "backtests", params(("id" = String, Path)),
    responses((status = 200, description = "The backtest", body = Backtest)))]
async fn get_backtest(state: AppState, limited: Limited, Name(id): Name) -> Reply<Backtest> {
    reply(find(&state, limited, &id).await?)
}

/// List a backtest's firings, oldest first
///
/// They are shaped like a live rule's. `fired_at` is when one would have fired, and `rule` is null.
#[utoipa::path(get, path = "/v1/backtests/{id}/firings", tag = "backtests",
    params(("id" = String, Path), Paging),
    responses((status = 200, description = "A page of firings", body = Page<Firing>)))]
async fn list_backtest_firings(
    state: AppState,
    limited: Limited,
    Name(id): Name,
    paging: Paging,
) -> Paged<Firing> {
    let after = paging.cursor()?.unwrap_or_default();
    let rows = backtests::firings(&state.pool, &id, after, paging.fetch()).await?;
    find(&state, limited, &id).await?;
    firings::page(&paging, rows)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfKey {
    /// Only those of this key, as a firing's JSON has it: `["db-1"]`.
    key: Option<String>,
}

/// List what `UNUSUAL` saw and expected of each key over time
///
/// They are there once the backtest is done, for its first 200 keys and up to 200 more that were unusual.
#[utoipa::path(get, path = "/v1/backtests/{id}/bands", tag = "backtests",
    params(("id" = String, Path), OfKey, Paging),
    responses((status = 200, description = "A page of bands", body = Page<Band>)))]
async fn list_backtest_bands(
    state: AppState,
    limited: Limited,
    Name(id): Name,
    Params(OfKey { key }): Params<OfKey>,
    paging: Paging,
) -> Paged<Band> {
    find(&state, limited, &id).await?;
    let key = key.map(|key| serde_json::from_str::<Vec<serde_json::Value>>(&key)).transpose();
    let key =
        key.map_err(|_| Problem::bad_request("key must be a JSON array, such as [\"db-1\"]"))?;
    let (key, after) = (key.map(|key| serde_json::Value::from(key).to_string()), paging.cursor()?);
    let rows =
        backtests::bands(&state.pool, &id, key.as_deref(), after.unwrap_or(0), paging.fetch())
            .await?;
    paging.page(
        rows,
        |(number, _)| number.to_string(),
        |(_, body)| serde_json::from_str(&body).map_err(Problem::internal),
    )
}

/// Cancel a backtest if it is running, and remove it
#[utoipa::path(delete, path = "/v1/backtests/{id}", tag = "backtests", params(("id" = String, Path)),
    responses((status = 204, description = "Removed")))]
async fn delete_backtest(state: AppState, Name(id): Name) -> Result<StatusCode, Problem> {
    match backtests::delete(&state.pool, &id).await? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(Problem::not_found(KIND, &id)),
    }
}
