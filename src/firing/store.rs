//! Carries out decisions, in the transaction that stores the firings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use sqlx::PgConnection;
use watchword_engine::AlertEvent;

use super::Firing;
use super::budget::Budgets;
use super::decide::{Decision, Facts, decide, needs_budgets};
use super::repeats::Repeats;
use super::replay::to_keep;
use crate::catalog;
use crate::store::alerts::Audience;
use crate::store::deliveries::{Call, Start};
use crate::store::firings::{self, NewFiring};
use crate::store::progress::{self, NewNotice};
use crate::store::{actions, alerts, staged};
use crate::task::{boxed, lock};

/// Not stored, as that would cost every firing a write. Forgetting it gives a loop 100 quick laps.
static REPEATS: LazyLock<Mutex<Repeats>> = LazyLock::new(Mutex::default);

/// Decides each firing, in order, and appends it with its deliveries. Only the holder of a rule's
/// shard gets here, so its budgets have one writer. With `staged_for`, which is their rule's id, they
/// are [staged] instead.
///
/// Call it in a `READ COMMITTED` transaction, as late as possible: other appends wait for its end.
#[boxed]
pub async fn store(
    tx: &mut PgConnection,
    all: &mut [Firing],
    staged_for: Option<i64>,
) -> sqlx::Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    let limited = BTreeSet::from_iter(all.iter().filter(|it| needs_budgets(it)).map(Firing::rule));
    let mut budgets = BTreeMap::new();
    if !limited.is_empty() {
        budgets = firings::budgets(tx, &Vec::from_iter(limited)).await?;
    }
    let of_alerts = Vec::from_iter(all.iter().filter_map(|it| Some(&*it.body.alert.as_ref()?.id)));
    let (mut audiences, mut followers) = (BTreeMap::new(), Vec::new());
    if !of_alerts.is_empty() {
        audiences = alerts::audiences(tx, &of_alerts).await?;
    }
    if all.iter().any(|firing| firing.event() == Some(AlertEvent::Resolved)) {
        followers = actions::following_alerts(&mut *tx).await?;
    }
    let narrowed = settle(&mut *all, &mut budgets, &mut audiences, &followers);
    if !audiences.is_empty() {
        alerts::save_audiences(tx, &audiences).await?;
    }
    if !budgets.is_empty() {
        firings::save_budgets(tx, &budgets).await?;
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for decided in all.iter().filter_map(|firing| Some((firing.rule(), firing.decision?))) {
        *counts.entry(decided).or_default() += 1;
    }
    for ((rule, decision), count) in counts {
        if let Some(reason) = decision.withheld() {
            progress::count_withheld(tx, rule, reason, count as i64).await?;
        }
        report(tx, rule, decision, count).await?;
    }
    let new = all.iter().zip(&narrowed).map(|(firing, calls)| to_append(firing, calls.as_deref()));
    let new = Vec::from_iter(new);
    // A replay of all that was withheld must not tell of an alert twice, or of one that is over.
    let settled = all.iter().filter_map(|firing| {
        let alert = firing.body.alert.as_ref()?;
        let is_told = alert.event == AlertEvent::Fired && firing.body.withheld.is_none();
        (is_told || alert.event == AlertEvent::Resolved).then_some(alert.id.as_str())
    });
    let settled = Vec::from_iter(settled);
    if let Some(rule) = staged_for {
        return staged::add(tx, rule, &new, &settled).await;
    }
    firings::append(tx, &new).await?;
    firings::dismiss_of_alerts(tx, &settled).await
}

/// Decides firings without the database. It gives them for appending, unless any needs stored facts or
/// leaves more behind than itself and its deliveries. Then they are for [`store`].
pub fn decide_alone(mut all: Vec<&mut Firing>) -> Option<Vec<NewFiring<'_>>> {
    if all.iter().any(|firing| needs_budgets(firing) || firing.body.alert.is_some()) {
        return None;
    }
    let each = all.iter_mut().map(|firing| &mut **firing);
    settle(each, &mut BTreeMap::new(), &mut BTreeMap::new(), &[]);
    let is_plain =
        |decision: Decision| decision.withheld().is_none() && decision.warning().is_none();
    let are_plain = all.iter().all(|firing| firing.decision.is_some_and(is_plain));
    are_plain.then(|| all.into_iter().map(|firing| to_append(firing, None)).collect())
}

/// Decides those that have not been. Gives each one's calls, if not all of them are to be made.
fn settle<'a>(
    all: impl IntoIterator<Item = &'a mut Firing>,
    budgets: &mut BTreeMap<String, Budgets>,
    audiences: &mut BTreeMap<String, Audience>,
    followers: &[String],
) -> Vec<Option<Vec<Call>>> {
    let repeats = &mut lock(&REPEATS);
    let mut facts = Facts { budgets, repeats, audiences, followers };
    Vec::from_iter(all.into_iter().map(|firing| {
        facts.add_followers(firing);
        let decision = firing.decision.unwrap_or_else(|| decide(firing, &mut facts));
        (firing.decision, firing.body.withheld) = (Some(decision), decision.withheld());
        facts.tell(firing, decision)
    }))
}

fn to_append<'a>(firing: &'a Firing, narrowed: Option<&'a [Call]>) -> NewFiring<'a> {
    let start = firing.decision.and_then(|decision| match decision {
        Decision::Act => Some(Start::After(Duration::ZERO)),
        Decision::Delay(delay) => Some(Start::After(delay)),
        Decision::Withhold(_) => decision.warning().map(|warning| Start::Dead(warning.message)),
    });
    let Firing { body, fired_at, depth, lane, calls, .. } = firing;
    NewFiring {
        body,
        fired_at: *fired_at,
        depth: *depth,
        lane: *lane,
        deliveries: start.map(|start| (narrowed.unwrap_or(calls), start)),
        kept: to_keep(firing, true),
        pending: body.withheld.and_then(|_| to_keep(firing, false)),
    }
}

/// Adds a warning that stays until the rule is put again, and lists what was stopped as an error.
async fn report(
    tx: &mut PgConnection,
    rule: &str,
    decision: Decision,
    count: usize,
) -> sqlx::Result<()> {
    let Some(warning) = decision.warning() else { return Ok(()) };
    let is_stopped = matches!(decision, Decision::Withhold(_));
    let fate = match is_stopped {
        true => "What was stopped is in /v1/deliveries?state=dead",
        false => "Nothing was lost",
    };
    let hint = format!("{}. {fate}; put the rule again to clear this", warning.advice);
    let diagnostic = catalog::warning(warning.code, warning.message.into(), &hint);
    let id = firings::warn_rule(tx, rule, &diagnostic).await?;
    let Some(rule) = id.filter(|_| is_stopped) else { return Ok(()) };
    let message = format!("{} (firings stopped: {count})", warning.message);
    progress::add_notices(tx, &[NewNotice::error(rule, message)]).await?;
    progress::count_error(tx, rule).await
}
