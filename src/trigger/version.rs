//! A revision of a rule with its plan.
//!
//! A revision that no longer fits its tables is broken, but keeps its last plan. Rows from before
//! the table changed are then still judged, and each one that the plan cannot read is listed.

use std::sync::Arc;

use watchword_engine::{Filter, Op, Plan, compile};

use super::shard::Error;
use crate::catalog::Resolver;
use crate::definitions::{self, capture};
use crate::store::rules::{Revision, Watched};

pub(super) struct Version {
    pub revision: Revision,
    pub plan: Option<Arc<Plan>>,
    /// Why it does not compile against the database as it is now.
    pub problem: Option<String>,
    /// The names that changes to its tables carry, in the order of its watches.
    pub tables: Vec<String>,
}

impl Version {
    pub async fn new(revision: Revision, resolver: &mut Resolver) -> Result<Version, Error> {
        let tables = revision.watches.iter().map(Watched::full_name).collect();
        let mut version = Version { revision, plan: None, problem: None, tables };
        if !version.compile(resolver).await? {
            let Revision { exact, known, .. } = &version.revision;
            version.plan = compile(exact, &known.catalog()).ok().map(|compiled| compiled.plan);
        }
        Ok(version)
    }

    /// Compiles it against the database as it is now. Gives whether that made a new plan.
    pub async fn compile(&mut self, resolver: &mut Resolver) -> Result<bool, Error> {
        self.problem = match resolver.compile(&self.revision.exact).await {
            Ok(compiled) if capture::needs(&compiled.plan) == *self.revision.watches => {
                self.plan = Some(compiled.plan);
                None
            }
            Ok(_) => Some(
                "a name in it now means another table; put the rule again to watch that one".into(),
            ),
            Err(definitions::Error::Refused(diagnostics)) => Some(
                diagnostics.into_iter().map(|fault| fault.message).collect::<Vec<_>>().join("; "),
            ),
            Err(other) => return Err(other.into()),
        };
        Ok(self.problem.is_none())
    }

    /// What it has triggers leave out, for each table and kind of change.
    pub fn filters(&self) -> Vec<Option<Filter>> {
        let of = |plan: &Plan, table| [Op::Insert, Op::Delete].map(|op| plan.filter(table, op));
        let plans = self.plan.iter();
        plans.flat_map(|plan| (0..plan.tables().len()).flat_map(move |at| of(plan, at))).collect()
    }

    pub fn sees(&self, table: &str, op: Op) -> bool {
        let mut watches = self.tables.iter().zip(self.revision.watches.iter());
        watches.any(|(name, watched)| name == table && watched.ops.contains(&op))
    }
}
