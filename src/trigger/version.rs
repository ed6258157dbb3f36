//! A revision of a rule with its plan.
//!
//! A revision that no longer fits its tables is broken, but keeps its last plan. Rows from before
//! the table changed are then still judged, and each one that the plan cannot read is listed.

use std::sync::Arc;

use watchword_engine::compile::Catalog;
use watchword_engine::row::Table;
use watchword_engine::{Op, Plan, compile};

use crate::catalog::{Error, Resolver, compile_stored, table_reads};
use crate::postgres::PgPool;
use crate::source::capture;
use crate::store::rules::{Known, Revision, Watched};

pub(super) struct Version {
    pub revision: Revision,
    pub plan: Option<Arc<Plan>>,
    /// What the plan was compiled against, unless that is what the revision knew.
    basis: Option<Known>,
    /// Why it does not compile against the database as it is now.
    pub problem: Option<String>,
    /// While it has a problem, its tables that lack columns which its plan knows.
    pub unfit: Vec<Arc<str>>,
    /// The names that changes to its tables carry, in the order of its watches.
    pub tables: Vec<String>,
}

impl Version {
    /// Compiles it against the tables as they were when it was put, which asks no source anything.
    pub fn new(revision: Revision) -> Version {
        let tables = revision.watches.iter().map(Watched::full_name).collect();
        let compiled = compile(&revision.exact, &revision.known.catalog());
        let plan = compiled.ok().map(|compiled| compiled.plan);
        Version { revision, plan, basis: None, problem: None, unfit: Vec::new(), tables }
    }

    /// Gives its plan the cuts of the groups that it names, which no revision holds.
    pub async fn load_groups(&mut self, pool: &PgPool) -> sqlx::Result<()> {
        if self.plan.as_ref().is_some_and(|plan| plan.has_groups()) {
            let Revision { exact, known, .. } = &self.revision;
            let compiled = compile_stored(pool, exact, known).await?;
            self.plan = compiled.ok().map(|compiled| compiled.plan);
        }
        Ok(())
    }

    /// Whether it works, and compiling it against `catalog` would change nothing.
    pub fn fits(&self, catalog: &Catalog) -> bool {
        let basis = self.basis.as_ref().unwrap_or(&self.revision.known);
        let can_read = |plan: &Arc<Plan>| {
            table_reads(plan).all(|sql| catalog.types.get(&sql).is_some_and(Result::is_ok))
        };
        self.problem.is_none()
            && basis.holds_in(catalog)
            && self.plan.as_ref().is_some_and(can_read)
    }

    /// The queries that [`Version::fits`] looks for.
    pub fn queries(&self) -> impl Iterator<Item = String> {
        let basis = self.basis.as_ref().unwrap_or(&self.revision.known);
        basis.queries().cloned().chain(self.plan.iter().flat_map(|plan| table_reads(plan)))
    }

    /// Gives it a new plan, or gives why it cannot have one.
    pub async fn compile(&mut self, resolver: &mut Resolver) -> Result<Result<(), String>, Error> {
        let compiled = resolver.compile(&self.revision.exact).await;
        // The plan has what it needs of them, and a shard outlasts many versions.
        resolver.catalog.groups = Some(Default::default());
        Ok(match compiled {
            Ok(compiled) if self.is_captured(&compiled.plan) => {
                self.basis = Some(Known::of(&compiled.plan, &resolver.catalog));
                self.plan = Some(compiled.plan);
                Ok(())
            }
            Ok(_) => {
                Err("a name in it now means another table; put the rule again to watch that one"
                    .into())
            }
            Err(Error::Refused(diagnostics)) => Err(diagnostics
                .into_iter()
                .map(|fault| fault.message)
                .collect::<Vec<_>>()
                .join("; ")),
            Err(other) => return Err(other),
        })
    }

    /// Takes note of why it does not compile against `catalog`, or that it does.
    pub fn set_problem(&mut self, problem: Option<String>, catalog: &Catalog) {
        let is_readable = |known: &Table| {
            let mut tables = catalog.tables.values().flatten();
            tables.any(|now| {
                now.full_name() == known.full_name() && now.layout.has_all_of(&known.layout)
            })
        };
        let tables = self.plan.iter().filter(|_| problem.is_some()).flat_map(|plan| plan.tables());
        self.unfit =
            tables.filter(|it| !is_readable(&it.table)).map(|it| it.name.clone()).collect();
        self.problem = problem;
    }

    fn is_captured(&self, plan: &Plan) -> bool {
        let (needs, watches) = (capture::needs(plan), &self.revision.watches);
        needs.len() == watches.len() && needs.iter().zip(watches.iter()).all(|(a, b)| a.is_like(b))
    }

    /// Whether `DUE` or `WHILE` reads a table.
    pub fn follows(&self, watched: &Watched) -> bool {
        let mut followed = self.plan.iter().flat_map(|plan| plan.followed_tables());
        followed.any(|table| *table.name == watched.full_name())
    }

    /// Whether a firing can rest on a table's silence.
    pub fn awaits(&self, watched: &Watched) -> bool {
        let is_it = |table: &watchword_engine::Watched| *table.name == watched.full_name();
        self.plan.as_ref().is_none_or(|plan| plan.awaited_tables().any(is_it))
    }

    pub fn sees(&self, table: &str, op: Op) -> bool {
        let mut watches = self.tables.iter().zip(self.revision.watches.iter());
        watches.any(|(name, watched)| name == table && watched.ops.contains(&op))
    }
}
