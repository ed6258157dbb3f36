//! How this process's agents are doing, for `/readyz` and for status.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::maps::IntoMap;
use crate::task::lock;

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

/// Why an agent, or one of its shards, is not getting on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trouble {
    pub agent: String,
    pub shard: Option<i32>,
    pub reason: String,
}

#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, Report>>>);

struct Report {
    condition: Condition,
    at: Instant,
    patience: Duration,
    troubles: Vec<Trouble>,
}

impl Report {
    fn condition(&self) -> Condition {
        match self.condition {
            Condition::Ok if self.at.elapsed() > self.patience => Condition::Stalled,
            condition => condition,
        }
    }
}

impl Health {
    /// Adds an agent, which counts as stalled when it does not report for `patience`.
    pub fn register(&self, agent: &'static str, patience: Duration) -> Reporter {
        let (condition, at) = (Condition::Starting, Instant::now());
        lock(&self.0).insert(agent, Report { condition, at, patience, troubles: Vec::new() });
        Reporter { health: self.clone(), agent }
    }

    pub fn conditions(&self) -> BTreeMap<&'static str, Condition> {
        lock(&self.0).iter().map(|(agent, report)| (*agent, report.condition())).into_map()
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let of = |(agent, report): (&&str, &Report)| match report.condition() {
            Condition::Stalled => {
                let (agent, reason) = ((*agent).into(), "it has stalled".into());
                vec![Trouble { agent, shard: None, reason }]
            }
            _ => report.troubles.clone(),
        };
        lock(&self.0).iter().flat_map(of).collect()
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
        self.report(None, Vec::new());
    }

    /// `/readyz` does not give the reason, as it needs no token.
    pub fn failing(&self, reason: &str) {
        self.report(Some(reason), vec![self.trouble(None, reason.into())]);
    }

    pub fn trouble(&self, shard: Option<i32>, reason: String) -> Trouble {
        Trouble { agent: self.agent.into(), shard, reason }
    }

    /// With no `failure` the agent counts as working, whatever its troubles.
    pub fn report(&self, failure: Option<&str>, troubles: Vec<Trouble>) {
        let condition = if failure.is_some() { Condition::Failing } else { Condition::Ok };
        let was = lock(&self.health.0).get_mut(self.agent).map(|report| {
            (report.at, report.troubles) = (Instant::now(), troubles);
            std::mem::replace(&mut report.condition, condition)
        });
        match (failure, was == Some(Condition::Failing)) {
            (Some(reason), false) => {
                tracing::warn!(agent = self.agent, reason, "failing; it keeps trying");
            }
            (None, true) => tracing::info!(agent = self.agent, "working again"),
            _ => {}
        }
    }
}
