//! Replaying firings, and dismissing those that are not to be replayed.

use crate::api::filters::{Key, one, span};
use crate::api::prelude::*;
use crate::firing::Replayer;
use crate::store::firings::{self, Filter, Withheld};
use crate::store::rules;

#[derive(Serialize, ToSchema)]
pub struct ReplayedFiring {
    /// The ids of its new deliveries.
    deliveries: Vec<String>,
}

/// Run a firing's actions now
///
/// They are those of its rule's `DO` as it is today, and get new delivery ids. Any firing can be
/// replayed, any number of times.
#[utoipa::path(post, path = "/v1/firings/{id}/replay", tag = "firings", params(("id" = String, Path)),
    responses((status = 200, description = "Its deliveries are queued", body = ReplayedFiring)))]
pub async fn replay_firing(state: AppState, Name(id): Name) -> Reply<ReplayedFiring> {
    let name = firings::rule_of(&state.pool, &id).await?;
    let name = name.ok_or_else(|| Problem::not_found("firing", &id))?;
    let rule = rules::get(&state.pool, &name).await?.ok_or_else(|| {
        Problem::conflict(format!("its rule {name:?} was deleted; put that again first"))
    })?;
    let replayer = Replayer::of(&rule).map_err(Problem::conflict)?;
    let filter = Filter { id: Some(&id), ..Filter::default() };
    let replayed = replayer.run(&state.pool, &filter, false).await?;
    match replayed.failure {
        Some((_, why)) => Err(Problem::conflict(why)),
        None => Ok(Json(ReplayedFiring { deliveries: replayed.deliveries })),
    }
}

/// The firings that a call is for. A misspelt member is refused, or it would mean them all.
#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[schema(as = FiringSelection)]
pub struct Selection {
    /// The rule. It must be given, in the query or in the body.
    rule: Option<String>,
    /// Only those that were withheld for this reason.
    #[param(inline)]
    withheld: Option<Withheld>,
    /// Only this key's: its parts with commas between them, or an array.
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<serde_json::Value>)]
    key: Option<Key>,
    /// Only those fired at or after this time. It is in RFC 3339, or says how long ago, as `2h` does.
    since: Option<String>,
    /// Only those fired before this time.
    until: Option<String>,
    /// Only count them.
    dry_run: Option<bool>,
}

impl Input for Selection {}

impl Selection {
    /// What the query and the body say together.
    fn and(self, other: Selection) -> Result<Selection, Problem> {
        Ok(Selection {
            rule: one("rule", [self.rule, other.rule])?,
            withheld: one("withheld", [self.withheld, other.withheld])?,
            key: one("key", [self.key, other.key])?,
            since: one("since", [self.since, other.since])?,
            until: one("until", [self.until, other.until])?,
            dry_run: one("dry_run", [self.dry_run, other.dry_run])?,
        })
    }

    /// The rule's name, and the whole filter.
    fn filter(&self) -> Result<(&str, Filter<'_>), Problem> {
        let missing = || Problem::invalid("rule: say whose firings are meant");
        let rule = self.rule.as_deref().ok_or_else(missing)?;
        let filter = Filter {
            rule: Some(rule),
            key: self.key.as_ref().map(|key| key.0.as_str()),
            withheld: self.withheld,
            span: span(&self.since, &self.until)?,
            ..Filter::default()
        };
        Ok((rule, filter))
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReplayedFirings {
    /// How many firings were replayed, or would be.
    count: u64,
    /// How many others were left, as they do not hold what an argument of today's `DO` reads.
    failed: u64,
    /// What the first of those lacks.
    error: Option<String>,
}

/// Run the actions of many firings now
///
/// Select them in the query or in the body. Those that were replayed or dismissed before are passed
/// over. Without `withheld`, firings whose actions did run are replayed too.
#[utoipa::path(post, path = "/v1/firings/replay", tag = "firings", params(Selection), request_body = Selection,
    responses((status = 200, description = "Their deliveries are queued", body = ReplayedFirings)))]
pub async fn replay_firings(
    state: AppState,
    Params(query): Params<Selection>,
    Body(body): Body<Selection>,
) -> Reply<ReplayedFirings> {
    let selection = query.and(body)?;
    let (name, filter) = selection.filter()?;
    let rule = found(rules::get(&state.pool, name).await?, name)?;
    let replayer = Replayer::of(&rule).map_err(Problem::conflict)?;
    let replayed = replayer.run(&state.pool, &filter, selection.dry_run == Some(true)).await?;
    let error = replayed.failure.map(|(id, why)| format!("firing {id}: {why}"));
    Ok(Json(ReplayedFirings { count: replayed.count, failed: replayed.failed, error }))
}

#[derive(Serialize, ToSchema)]
pub struct DismissedFirings {
    /// How many firings were dismissed, or would be.
    count: i64,
}

/// Dismiss withheld firings
///
/// They stay on record, but no longer need attention, and a replay of many passes them over.
#[utoipa::path(post, path = "/v1/firings/dismiss", tag = "firings", params(Selection), request_body = Selection,
    responses((status = 200, description = "They are dismissed", body = DismissedFirings)))]
pub async fn dismiss_firings(
    state: AppState,
    Params(query): Params<Selection>,
    Body(body): Body<Selection>,
) -> Reply<DismissedFirings> {
    let selection = query.and(body)?;
    let (name, filter) = selection.filter()?;
    found(rules::get(&state.pool, name).await?, name)?;
    let count = firings::dismiss(&state.pool, &filter, selection.dry_run == Some(true)).await?;
    Ok(Json(DismissedFirings { count }))
}
