//! Answers the compiler's questions from the database.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::PgConnection;
use tokio::time::timeout;
use watchword_engine::compile::{
    self, Catalog, Compiled, NamedTah, Need, NoTable, NotCompiled, Refusal, TableName,
};
use watchword_engine::row::{Table, Type};
use watchword_engine::sources::{self, query_at};
use watchword_engine::{Plan, qualified_name};

use super::{Error, warning};
use crate::catalog::hierarchy::{self, Generated, groups};
use crate::maps::IntoMap;
use crate::postgres::{self, PgPool};
use crate::source::Sources;
use crate::source::database::Pin;
use crate::task::boxed;
use crate::{store, zones};

/// A query for each table whose rows a plan reads itself. It is checked as those of conditions are.
pub fn table_reads(plan: &Plan) -> impl Iterator<Item = String> {
    let polled = plan.tables().iter().filter(|watched| watched.table.polled.is_some());
    plan.followed_tables().filter(|it| it.table.query.is_none()).chain(polled).map(|watched| {
        let Table { source, schema, name, .. } = &watched.table;
        let sql = format!("SELECT 1 FROM {} LIMIT 0", qualified_name(schema, name));
        query_at(source.as_deref(), &sql)
    })
}

/// Compiles a stored rule so that it can run, against the tables that it knew. It asks no source.
pub async fn compile_stored(
    pool: &PgPool,
    exact: &str,
    known: &store::rules::Known,
) -> sqlx::Result<Result<Compiled, NotCompiled>> {
    let mut catalog = Catalog { groups: Some(BTreeMap::new()), ..known.catalog() };
    loop {
        let compiled = compile::compile(exact, &catalog);
        let Err(NotCompiled::Needs(needs)) = &compiled else { return Ok(compiled) };
        let Some(Need::Groups { name, version }) = needs.first() else { return Ok(compiled) };
        let found = groups::load(&mut *pool.acquire().await?, name, *version).await?;
        catalog.groups.get_or_insert_default().insert((name.clone(), *version), found);
    }
}

/// A catalog that fills itself in as rules are compiled against it.
#[derive(Clone)]
pub struct Resolver {
    sources: Sources,
    pub catalog: Catalog,
    /// TAHs that were generated on the way, and are stored only if their rule is.
    pub generated: Vec<Generated>,
    /// TAHs that are about to be deleted. One that would be generated anew is taken from here.
    pub spares: BTreeMap<String, NamedTah>,
    /// The `zone` of each source that is about to be put.
    pub coming_zones: BTreeMap<String, Option<String>>,
    /// The same for their listed columns.
    pub coming_columns: BTreeMap<String, Vec<Pin>>,
    /// Without this, a TAH that would be generated counts as one that cannot be.
    pub generates: bool,
}

impl Resolver {
    /// Enough for exact rules, which need only the source.
    pub fn new(sources: Sources) -> Self {
        let groups = Some(BTreeMap::new());
        let catalog = Catalog { zone_data: zones::MACHINE, groups, ..Catalog::default() };
        let (generated, spares, coming_zones, coming_columns) = Default::default();
        Self { sources, catalog, generated, spares, coming_zones, coming_columns, generates: true }
    }

    /// One that has [loaded](Self::load) what is stored.
    pub async fn stored(pool: &PgPool, sources: &Sources) -> sqlx::Result<Self> {
        let mut resolver = Self::new(sources.clone());
        resolver.load(&mut *pool.acquire().await?).await?;
        Ok(resolver)
    }

    /// Reads the TAHs, shared events and actions. What was generated stays, unless one of that name
    /// has been stored since.
    #[boxed]
    pub async fn load(&mut self, conn: &mut PgConnection) -> sqlx::Result<()> {
        let Catalog { tables, types, zone_data, .. } = std::mem::take(&mut self.catalog);
        let (source_facts, now) =
            (Some(BTreeMap::new()), Some(store::clock::now().timestamp_micros()));
        let mut catalog =
            Catalog { tables, types, source_facts, zone_data, now, ..Catalog::default() };
        hierarchy::fill_catalog(conn, &mut catalog).await?;
        let events = store::events::list(&mut *conn, None, i64::MAX).await?;
        catalog.events = events.into_iter().map(|event| (event.name, event.source)).into_map();
        let actions = store::actions::list(conn, None, i64::MAX).await?;
        catalog.actions = Some(actions.into_iter().map(|action| action.name).collect());
        self.generated
            .retain(|tah| catalog.tahs.iter().all(|stored| stored.name != tah.named.name));
        catalog.tahs.extend(self.generated.iter().map(|tah| tah.named.clone()));
        catalog.groups = Some(self.generated.iter().filter_map(Generated::groups).into_map());
        self.catalog = catalog;
        Ok(())
    }

    pub async fn compile(&mut self, text: &str) -> Result<Compiled, Error> {
        let compiled = self.resolve(|catalog| compile::compile(text, catalog)).await?;
        for sql in table_reads(&compiled.plan) {
            if !self.catalog.types.contains_key(&sql) {
                self.answer(Need::Type(sql.clone())).await.map_err(Error::Source)?;
            }
            if let Some(Err(Refusal { message, .. })) = self.catalog.types.get(&sql) {
                let hint = "DUE, WHILE and polling have to see every row of their table";
                return Err(Error::Refused(vec![warning("hidden_rows", message.clone(), hint)]));
            }
        }
        Ok(compiled)
    }

    /// Compiles a rule to store. It records the catalog's queries, so those of others are dropped.
    pub async fn compile_alone(&mut self, text: &str) -> Result<Compiled, Error> {
        self.catalog.types.clear();
        self.compile(text).await
    }

    /// Gives the shared events that a definition uses.
    pub async fn check_event(&mut self, name: &str, text: &str) -> Result<Vec<String>, Error> {
        self.resolve(|catalog| compile::check_event(name, text, catalog)).await
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// Repeats `attempt` until the catalog has all that it asks for.
    pub async fn resolve<T>(
        &mut self,
        attempt: impl Fn(&Catalog) -> Result<T, NotCompiled>,
    ) -> Result<T, Error> {
        loop {
            let needs = match attempt(&self.catalog) {
                Ok(done) => return Ok(done),
                Err(NotCompiled::Refused(diagnostics)) => return Err(Error::Refused(diagnostics)),
                Err(NotCompiled::Needs(needs)) => needs,
            };
            for need in needs {
                self.answer(need).await.map_err(Error::Source)?;
            }
        }
    }

    #[boxed]
    async fn answer(&mut self, need: Need) -> Result<(), postgres::Error> {
        match need {
            Need::Table(name) => {
                let found = self.describe(vec![name]).await?;
                self.catalog.tables.extend(found);
            }
            Need::Type(sql) => {
                let found = self.prepare(&sql).await?;
                self.catalog.types.insert(sql, found);
            }
            Need::Facts(question) => {
                let mut found = self.sources.facts(&question).await?;
                let (name, _) = sources::first(question.source.as_deref().unwrap_or(sources::HOME));
                if let Some(coming) = self.coming_zones.get(name) {
                    found.given.clone_from(coming);
                }
                self.catalog.source_facts.get_or_insert_default().insert(question, found);
            }
            Need::Groups { name, version } => {
                let load = async {
                    groups::load(&mut *self.sources.pool().acquire().await?, &name, version).await
                };
                let found = load.await.map_err(crate::source::of_store)?;
                self.catalog.groups.get_or_insert_default().insert((name, version), found);
            }
            Need::DefaultTah { name, .. }
            | Need::ScaleTah { name, .. }
            | Need::InstanceTah { name, .. }
                if self.spares.contains_key(&name) =>
            {
                self.catalog.tahs.extend(self.spares.remove(&name));
            }
            Need::DefaultTah { name, .. }
            | Need::ScaleTah { name, .. }
            | Need::InstanceTah { name, .. }
                if !self.generates =>
            {
                self.catalog.failed_tahs.insert(name, "it is not stored".into());
            }
            tah => match hierarchy::generate_needed(&self.sources, &tah).await? {
                (_, Ok(generated)) => {
                    self.catalog.tahs.push(generated.named.clone());
                    self.catalog.groups.get_or_insert_default().extend(generated.groups());
                    self.generated.push(generated);
                }
                (name, Err(why)) => drop(self.catalog.failed_tahs.insert(name, why)),
            },
        }
        Ok(())
    }

    /// Asks again for the tables that are known, and perhaps for the queries. What a source does not
    /// answer within `limit` stays as it was, and so do the queries after it. What was missing or
    /// refused is forgotten. Gives whether every query that it was to ask about was answered.
    pub async fn refresh(&mut self, with_queries: bool, limit: Duration) -> bool {
        self.catalog.tables.retain(|_, found| found.is_ok());
        self.catalog.types.retain(|_, found| found.is_ok());
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for name in self.catalog.tables.keys() {
            names.entry(&name.source).or_default().push(name.clone());
        }
        let tables = names.into_values().map(|names| timeout(limit, self.describe(names)));
        let asked = if with_queries { self.catalog.types.len() } else { 0 };
        // One at a time, or the rules' own queries would wait behind them all, and be taken for slow.
        let queries = async {
            let mut answers = Vec::new();
            for sql in self.catalog.types.keys().take(asked) {
                let Ok(answer) = timeout(limit, self.prepare(sql)).await else { break };
                answers.extend(answer.map(|found| (sql.clone(), found)));
            }
            answers
        };
        let (tables, queries) = tokio::join!(join_all(tables), queries);
        self.catalog.tables.extend(tables.into_iter().flatten().flatten().flatten());
        let is_whole = queries.len() == asked;
        self.catalog.types.extend(queries);
        is_whole
    }

    async fn prepare(&self, sql: &str) -> Result<Result<(Type, String), Refusal>, postgres::Error> {
        match self.sources.describe_type(sql).await {
            Err(postgres::Error::Statement { message, hint, .. }) => {
                Ok(Err(Refusal { message, hint }))
            }
            other => other.map(Ok),
        }
    }

    async fn describe(
        &self,
        names: Vec<TableName>,
    ) -> Result<Vec<(TableName, Result<Table, NoTable>)>, postgres::Error> {
        let mut found = self.sources.describe(&names, false).await?;
        for table in found.iter_mut().flatten() {
            let source = table.source.as_deref().unwrap_or(sources::HOME);
            let Some(pins) = self.coming_columns.get(source) else { continue };
            self.sources.get(source).await?.database()?.follow(pins, &mut [table]).await?;
            let Table { layout, primary_key, listed, .. } = table;
            layout.columns.retain(|column| !listed.excluded.contains(&column.name));
            if primary_key.iter().any(|name| listed.excluded.contains(name)) {
                primary_key.clear();
            }
        }
        Ok(names.into_iter().zip(found).collect())
    }
}
