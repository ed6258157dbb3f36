//! `/v1/rules`, `/v1/events`, `/v1/check` and `/v1/sync`.

mod events;
mod inspect;
mod reply;
mod text;
mod trace;

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Response};
use watchword_engine::compile;

use super::prelude::*;
use crate::catalog::Review;
use crate::store::deliveries;
use crate::store::rules::{self, StoredRule};
use reply::{Checked, RuleReply, RuleState};
pub(super) use reply::{Diagnostic, shown};
pub(super) use text::SourceBody;
use text::Text;

pub fn routes() -> Routes {
    serve!(list_rules, get_rule, put_rule, delete_rule, pause_rule, resume_rule, check, sync)
        .merge(inspect::routes())
        .merge(trace::routes())
        .merge(events::routes())
}

async fn find(state: &AppState, name: &str) -> Result<StoredRule, Problem> {
    found(rules::get(&state.pool, name).await?, name)
}

async fn show(state: &AppState, name: &str) -> Versioned<RuleReply> {
    let mut rules = [find(state, name).await?];
    let tables = review(state, &mut rules).await.tables(&rules).await;
    let [rule] = rules;
    Tagged::new(rule, false, |rule| Ok(RuleReply::new(rule, &tables)))
}

/// Adds the warnings that hold now to those that they were stored with.
async fn review<'s>(state: &'s AppState, rules: &mut [StoredRule]) -> Review<'s> {
    let mut review = Review::new(&state.sources);
    for rule in rules {
        let warnings = review.warnings(&rule.definition).await;
        rule.definition.warnings.extend(warnings);
    }
    review
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only those with this in their name or their text, in any case.
    search: Option<String>,
    /// Only those in this state.
    #[param(inline)]
    state: Option<RuleState>,
}

/// List rules by name
#[utoipa::path(get, path = "/v1/rules", tag = "rules", params(Filter, Paging),
    responses((status = 200, description = "A page of rules", body = Page<RuleReply>)))]
async fn list_rules(
    state: AppState,
    Params(filter): Params<Filter>,
    paging: Paging,
) -> Paged<RuleReply> {
    let search = filter.search.as_deref().map(str::to_lowercase);
    let most = if search.is_some() || filter.state.is_some() { i64::MAX } else { paging.fetch() };
    let mut rows = rules::list(&state.pool, paging.after.as_deref(), most).await?;
    rows.retain(|rule| {
        let has = |text: &str| search.as_ref().is_none_or(|it| text.to_lowercase().contains(it));
        filter.state.is_none_or(|wanted| wanted == RuleState::of(rule))
            && (has(&rule.name) || has(&rule.definition.source))
    });
    rows.truncate(paging.fetch() as usize);
    let tables = review(&state, &mut rows).await.tables(&rows).await;
    paging.by_name(rows, |row| Ok(RuleReply::new(row, &tables)))
}

/// Get a rule, with its exact form, state and counts
#[utoipa::path(get, path = "/v1/rules/{name}", tag = "rules", params(("name" = String, Path)),
    responses((status = 200, description = "The rule", body = RuleReply)))]
async fn get_rule(state: AppState, Name(name): Name) -> Versioned<RuleReply> {
    show(&state, &name).await
}

/// Create or replace a rule
///
/// It sees every statement that starts after the reply. A change of actions, conditions or
/// durations keeps partial matches; one that would discard some is 409 unless `reset` is true.
/// Bad text is 422 with `diagnostics`, and then nothing is stored or installed.
#[utoipa::path(put, path = "/v1/rules/{name}", tag = "rules",
    request_body(content((SourceBody = "application/json"), (String = "text/plain"))),
    params(("name" = String, Path), Reset, ("If-Match" = Option<String>, Header)),
    responses((status = 201, description = "Created", body = RuleReply),
        (status = 200, description = "Replaced, or the same as before", body = RuleReply)))]
async fn put_rule(state: AppState, target: Target, Text(text): Text) -> Versioned<RuleReply> {
    let outcome = target.change(Change::Rule(text)).await?;
    let mut rule = find(&state, &target.name).await?;
    review(&state, std::slice::from_mut(&mut rule)).await;
    let show = |rule| Ok(RuleReply::new(rule, &BTreeMap::new()));
    let mut reply = Tagged::new(rule, outcome.has_created, show)?;
    reply.body.announce(&outcome.generated);
    Ok(reply)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Discard {
    /// Also delete its pending deliveries.
    #[serde(default)]
    #[param(required = false)]
    discard: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeletedRule)]
struct Deleted {
    /// How many of its deliveries are left, and will still be sent.
    pending: i64,
    discarded: u64,
}

/// Delete a rule
///
/// Its partial matches go with it, and so do triggers that no other rule needs. Its firings stay.
/// Its pending deliveries are still sent, unless `discard` is true.
#[utoipa::path(delete, path = "/v1/rules/{name}", tag = "rules",
    params(("name" = String, Path), Discard, ("If-Match" = Option<String>, Header)),
    responses((status = 204, description = "Deleted, with no delivery pending"),
        (status = 200, description = "Deleted", body = Deleted)))]
async fn delete_rule(
    state: AppState,
    target: Target,
    Params(Discard { discard }): Params<Discard>,
) -> Result<Response, Problem> {
    let (pool, rule) = (&state.pool, Some(target.name.as_str()));
    let filter =
        deliveries::Filter { state: Some(deliveries::State::Pending), rule, ..Default::default() };
    let mut left = Deleted { pending: 0, discarded: 0 };
    // First, as the deletion lets go what a pause has held, and tells of the end of its alerts.
    if discard {
        target.rehearse(Change::Delete(Kind::Rule)).await?;
        left.discarded = deliveries::discard(pool, &filter, false).await?;
    }
    let deleted = target.delete(Kind::Rule).await?;
    if discard {
        left.discarded += deliveries::discard(pool, &filter, true).await?;
    }
    left.pending = deliveries::count_pending(pool, &target.name).await?;
    Ok(if discard || left.pending > 0 {
        Json(left).into_response()
    } else {
        deleted.into_response()
    })
}

/// Pause a rule
///
/// It goes on matching and recording, and those firings are withheld. Its pending deliveries wait.
#[utoipa::path(post, path = "/v1/rules/{name}/pause", tag = "rules", params(("name" = String, Path)),
    responses((status = 200, description = "The rule", body = RuleReply)))]
async fn pause_rule(state: AppState, Name(name): Name) -> Versioned<RuleReply> {
    set_paused(&state, &name, true).await
}

/// Resume a paused rule
#[utoipa::path(post, path = "/v1/rules/{name}/resume", tag = "rules", params(("name" = String, Path)),
    responses((status = 200, description = "The rule", body = RuleReply)))]
async fn resume_rule(state: AppState, Name(name): Name) -> Versioned<RuleReply> {
    set_paused(&state, &name, false).await
}

async fn set_paused(state: &AppState, name: &str, paused: bool) -> Versioned<RuleReply> {
    state
        .registry
        .change(name, Change::Pause(paused), Options::default(), Default::default())
        .await?;
    show(state, name).await
}

/// Check a rule without storing it
///
/// Bad text is 422 with `diagnostics`. A TAH that has to be generated is made for this call alone.
#[utoipa::path(post, path = "/v1/check", tag = "rules",
    request_body(content((SourceBody = "application/json"), (String = "text/plain"))),
    responses((status = 200, description = "The rule is good", body = Checked)))]
async fn check(state: AppState, Limited(reach): Limited, Text(text): Text) -> Reply<Checked> {
    if let Some(reach) = reach {
        reach.rule(&text).await?;
    }
    let mut resolver = state.registry.resolver().await?;
    let mut compiled = resolver.resolve(|catalog| compile(&text, catalog)?.admitted()).await?;
    crate::catalog::warn_of_uneven_keys(&state.sources, &mut compiled).await;
    Ok(Json(Checked::new(compiled, &resolver.generated)))
}

#[derive(Serialize, ToSchema)]
struct Synced {
    /// False if a source could not be reached. The rules that do not wait for it have caught up.
    synced: bool,
    /// Why each such source could not.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    unreachable: BTreeMap<String, String>,
}

/// Wait for the trigger agents to catch up
///
/// Answers once all that was committed before the call has been read and its firings stored. It
/// does not wait for `lateness` or deliveries. It is 503 after 15 seconds with no trigger agent,
/// or after a minute with no progress.
#[utoipa::path(post, path = "/v1/sync", tag = "rules",
    responses((status = 200, description = "They have", body = Synced)))]
async fn sync(state: AppState) -> Reply<Synced> {
    let unreachable = state.registry.sync().await?;
    Ok(Json(Synced { synced: unreachable.is_empty(), unreachable }))
}
