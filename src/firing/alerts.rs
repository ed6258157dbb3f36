//! Alerts on their way to the store, and their end when their rule goes.

use serde_json::{Value, json};
use sqlx::PgConnection;
use watchword_engine::detect::{self, Reason};
use watchword_engine::{Occasion, Plan, compile, rfc3339};

use super::{Firing, Origin, date_time};
use crate::source::SILENCE;
use crate::store::alerts::{self, Alert};
use crate::store::firings::OfAlert;
use crate::store::rules::{self, StoredRule};
use crate::store::{clock, key, progress, state};

/// What has become of one rule's alerts.
#[derive(Default)]
pub struct Alerts {
    rule: String,
    /// Set if all that were open before are over.
    closed: Option<Reason>,
    changed: std::collections::BTreeMap<String, Alert>,
}

impl Alerts {
    pub fn of(rule: &str) -> Alerts {
        Alerts { rule: rule.into(), ..Alerts::default() }
    }

    pub fn add<'a>(&mut self, all: impl IntoIterator<Item = &'a detect::Alert>, plan: &Plan) {
        for alert in all {
            let (key, (end, reason)) = (Value::from(alert.key(plan)), alert.end().unzip());
            let stored = Alert {
                id: alert.id(),
                rule: self.rule.clone(),
                key_hash: key::hash(&key.to_string()),
                body: json!({"key": key, "events": [alert.event(plan)]}).to_string(),
                since: date_time(alert.since()),
                fired_at: alert.fired_at().map(date_time),
                resolved_at: end.map(date_time),
                reason: reason.map(|reason| reason.name().into()),
            };
            self.changed.insert(stored.id.clone(), stored);
        }
    }

    /// Also ends those that a detector which cannot run is unable to.
    pub fn close(&mut self, reason: Reason) {
        self.closed = Some(reason);
    }

    pub fn len(&self) -> usize {
        self.changed.len()
    }

    /// Comes before their firings are stored.
    pub async fn store(self, tx: &mut PgConnection) -> sqlx::Result<()> {
        if let Some(reason) = self.closed {
            alerts::close(tx, &self.rule, reason.name()).await?;
        }
        alerts::put(tx, &Vec::from_iter(self.changed.into_values())).await
    }
}

/// Resolves the alerts of a rule whose state is about to go, and gives the firings that say so.
/// The caller has locked the rule's shard.
pub async fn abandon(
    tx: &mut PgConnection,
    rule: &StoredRule,
    reason: Reason,
) -> sqlx::Result<Vec<Firing>> {
    if !rule.definition.is_alert {
        return Ok(Vec::new());
    }
    let (mut alerts, mut firings) = (Alerts::of(&rule.name), Vec::new());
    alerts.close(reason);
    let in_force = progress::load(&mut *tx, &[rule.id]).await?.pop().map(|it| it.revision);
    let mut revisions = rules::revisions(&mut *tx, rule.shard, 0).await?.into_iter();
    if let Some(mut revision) = revisions.find(|revision| Some(revision.id) == in_force)
        && let Ok(compiled) = compile(&revision.exact, &revision.known.catalog())
        && let Ok(Some((mut detector, _))) =
            state::restore(&mut *tx, rule.id, compiled.plan.clone(), SILENCE).await?
    {
        // No resume will follow, and whoever was told of an alert must hear of its end.
        revision.paused = false;
        detector.abandon(clock::now().timestamp_micros(), reason);
        let output = detector.take_output();
        alerts.add(output.alerts.values(), &compiled.plan);
        let new = |found| Firing::new(found, &compiled.plan, Origin::Rule(&revision)).0;
        firings.extend(output.firings.iter().map(new));
    }
    alerts.store(tx).await?;
    Ok(firings)
}

/// What a firing says of its alert.
pub(super) fn shown(((event, delay), alert): &(Occasion, detect::Alert)) -> OfAlert {
    let (end, reason) = alert.end().unzip();
    OfAlert {
        id: alert.id(),
        event: *event,
        since: rfc3339(alert.since()),
        fired_at: alert.fired_at().map(rfc3339),
        resolved_at: end.map(rfc3339),
        reason,
        after_ms: (*delay > 0).then_some(delay / 1000),
    }
}
