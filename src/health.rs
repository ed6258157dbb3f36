//! How this process's agents are doing, for `/readyz`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::Serialize;
use utoipa::ToSchema;

/// How a part of the service is doing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Starting,
    Ok,
    Failing,
    /// It has not reported for too long.
    Stalled,
}

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, Report>>>);

struct Report {
    condition: Condition,
    at: Instant,
    patience: Duration,
}

impl Health {
    /// Adds an agent, which counts as stalled when it does not report for `patience`.
    pub fn register(&self, agent: &'static str, patience: Duration) -> Reporter {
        self.reports()
            .insert(agent, Report { condition: Condition::Starting, at: Instant::now(), patience });
        Reporter { health: self.clone(), agent }
    }

    pub fn conditions(&self) -> BTreeMap<&'static str, Condition> {
        let condition = |report: &Report| match report.condition {
            Condition::Ok if report.at.elapsed() > report.patience => Condition::Stalled,
            condition => condition,
        };
        self.reports().iter().map(|(agent, report)| (*agent, condition(report))).collect()
    }

    fn reports(&self) -> MutexGuard<'_, BTreeMap<&'static str, Report>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An agent's line to [`Health`]. Only changes are logged, so report on every turn.
#[derive(Clone)]
pub struct Reporter {
    health: Health,
    agent: &'static str,
}

impl Reporter {
    pub fn working(&self) {
        if self.set(Condition::Ok) == Some(Condition::Failing) {
            tracing::info!(agent = self.agent, "working again");
        }
    }

    /// The reason goes to the log only, as `/readyz` needs no token.
    pub fn failing(&self, reason: &str) {
        if self.set(Condition::Failing) != Some(Condition::Failing) {
            tracing::warn!(agent = self.agent, reason, "failing; it keeps trying");
        }
    }

    fn set(&self, condition: Condition) -> Option<Condition> {
        let mut reports = self.health.reports();
        let report = reports.get_mut(self.agent)?;
        report.at = Instant::now();
        Some(std::mem::replace(&mut report.condition, condition))
    }
}
