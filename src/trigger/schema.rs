//! Keeps a shard's plans in step with their tables.
//!
//! A row is judged by a plan for the types that it was written with. Once the shard has caught up,
//! plans follow the database. No question to a source is waited for long: a rule that gets no
//! answer goes on with the plan that it has.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::block_in_place;
use tokio::time::timeout_at;
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::row::{Column, Layout, Table};
use watchword_engine::sources::of_query;
use watchword_engine::{Change, Rows};

use super::rule::Rule;
use super::version::Version;
use crate::catalog::Resolver;
use crate::source::Sources;
use crate::store::shards::Class;
use crate::task::spawn;

/// How often tables are described again when nothing suggests that they changed.
pub(super) const CHECK_EVERY: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(2);
/// How long compiling may wait for the source among quick rules, and among costly ones.
const SHARED_PATIENCE: [Duration; 2] = [Duration::from_millis(30), Duration::from_millis(500)];
/// To ask about so many queries costs no more than to ask whether the catalog has changed.
const FEW_QUERIES: usize = 4;

type Rules = BTreeMap<i64, Rule>;

pub(super) struct Schema {
    resolver: Resolver,
    class: Class,
    /// The rules that could not be compiled in the time that their class has.
    pub late: Vec<i64>,
    /// The home database's catalog, as it was when all queries were last asked about.
    digest: Option<String>,
    checked_at: Instant,
    /// Hundreds of tables take too long to describe between two reads.
    checking: Option<AbortOnDropHandle<(Resolver, Option<String>)>>,
    /// For each table, the layouts of its rows so far. The latest comes last.
    layouts: HashMap<Arc<str>, Vec<Arc<Layout>>>,
    /// Of the last row.
    last: Option<(Arc<str>, Arc<Layout>)>,
}

impl Schema {
    pub fn new(sources: Sources, class: Class) -> Self {
        let (resolver, checked_at) = (Resolver::new(sources), Instant::now());
        let (late, digest, checking, layouts, last) = Default::default();
        Self { resolver, class, late, digest, checked_at, checking, layouts, last }
    }

    pub fn set_class(&mut self, class: Class) {
        self.class = class;
    }

    /// Takes note of what a version uses. Gives whether that needs a [check](Self::check).
    pub fn learn(&mut self, version: &Version) -> bool {
        let (known, catalog) = (version.revision.known.catalog(), &mut self.resolver.catalog);
        if !known.types.is_empty() {
            (self.digest, self.checking) = (None, None);
        }
        catalog.types.extend(known.types);
        let fits = version.fits(catalog);
        for (name, table) in known.tables {
            catalog.tables.entry(name).or_insert(table);
        }
        !fits
    }

    /// Whether the plans need a [check](Self::check) before they judge this change.
    pub fn is_surprised_by(&mut self, change: &Change) -> bool {
        let Rows::One { old, new } = &change.rows else { return false };
        let Some(layout) = new.as_ref().or(old.as_ref()).map(|row| row.layout()) else {
            return false;
        };
        let is_same =
            |(table, last): &(_, _)| Arc::ptr_eq(table, &change.table) && Arc::ptr_eq(last, layout);
        if self.last.as_ref().is_some_and(is_same) {
            return false;
        }
        self.last = Some((change.table.clone(), layout.clone()));
        let seen = self.layouts.entry(change.table.clone()).or_insert_with(|| {
            let tables = self.resolver.catalog.tables.values().flatten();
            let described = tables.filter(|table| table.full_name() == *change.table);
            described.map(|table| Arc::new(table.layout.clone())).take(1).collect()
        });
        // Partitions may order their columns differently, so one that is known can come again.
        let is_retyped = |last: &Arc<Layout>| last != layout && retyped(last, layout).is_some();
        let is_surprising = !seen.contains(layout) || seen.last().is_some_and(is_retyped);
        seen.retain(|other| other != layout);
        seen.push(layout.clone());
        is_surprising
    }

    /// Describes the tables again, and compiles the rules for the rows that are being read.
    pub async fn check(&mut self, rules: &mut Rules) {
        // A query may meet a lock, so where rules share a shard, only `follow` asks about them.
        let is_alone = self.class == Class::Alone;
        self.resolver.refresh(is_alone, PATIENCE).await;
        self.checking = None;
        if is_alone || self.resolver.catalog.types.is_empty() {
            self.checked_at = Instant::now();
        }
        let mut earlier = None;
        for (name, table) in &self.resolver.catalog.tables {
            let Ok(table) = table else { continue };
            let written = self.layouts.get(&*table.full_name()).and_then(|seen| seen.last());
            if let Some(layout) = written.and_then(|written| retyped(&table.layout, written)) {
                let catalog = &mut earlier.get_or_insert_with(|| self.resolver.clone()).catalog;
                let table = Table { layout, ..table.clone() };
                catalog.tables.insert(name.clone(), Ok(table));
            }
        }
        let share = (self.class, &mut self.late);
        match earlier {
            Some(mut earlier) => recompile(rules, &mut earlier, false, share).await,
            None => recompile(rules, &mut self.resolver, true, share).await,
        };
    }

    /// Has the rules follow the database, every so often. Gives whether any has a new plan.
    pub async fn follow(&mut self, rules: &mut Rules) -> bool {
        if self.checking.is_none() && self.checked_at.elapsed() > CHECK_EVERY {
            let types = &mut self.resolver.catalog.types;
            if !types.is_empty() {
                let versions = rules.values().flat_map(Rule::versions);
                let used: HashSet<_> = versions.flat_map(Version::queries).collect();
                types.retain(|sql, _| used.contains(&**sql));
            }
            let refresh = refresh(self.resolver.clone(), self.digest.clone());
            self.checked_at = Instant::now();
            self.checking = Some(AbortOnDropHandle::new(spawn(refresh)));
        }
        let Some(checked) = self.checking.take_if(|task| task.is_finished()) else { return false };
        let Ok((resolver, digest)) = checked.await else { return false };
        self.digest = digest;
        // Rules that came meanwhile have added queries.
        self.resolver.catalog.tables = resolver.catalog.tables;
        self.resolver.catalog.types.extend(resolver.catalog.types);
        let share = (self.class, &mut self.late);
        let is_any = recompile(rules, &mut self.resolver, true, share).await;
        if is_any {
            (self.layouts, self.last) = Default::default();
        }
        is_any
    }
}

/// Asks about the tables again, and about the queries unless the catalog still has the `last` digest.
/// Gives the digest that the answers hold for.
async fn refresh(mut resolver: Resolver, last: Option<String>) -> (Resolver, Option<String>) {
    let queries = resolver.catalog.types.keys();
    let mut digest = None;
    if queries.len() > FEW_QUERIES && queries.clone().all(|sql| of_query(sql).0.is_none()) {
        digest = resolver.sources().home().catalog_digest().await.ok();
    }
    let is_whole = resolver.refresh(digest.is_none() || digest != last, PATIENCE).await;
    (resolver, digest.filter(|_| is_whole))
}

/// `layout` with the types that the same columns have in `other`, if any differs.
fn retyped(layout: &Layout, other: &Layout) -> Option<Layout> {
    let theirs = |column: &Column| other.position(&column.name).map(|at| &other.columns[at]);
    let differs = |column: &Column| theirs(column).is_some_and(|it| it.sql_type != column.sql_type);
    let columns = layout.columns.iter().map(|column| theirs(column).unwrap_or(column).clone());
    layout.columns.iter().any(differs).then(|| Layout { columns: columns.collect() })
}

/// Compiles what does not fit the catalog, and gives whether any rule has a new plan. Only the
/// catalog as it `is_now` says whether a rule is broken.
async fn recompile(
    rules: &mut Rules,
    resolver: &mut Resolver,
    is_now: bool,
    (class, late): (Class, &mut Vec<i64>),
) -> bool {
    let patience = match class {
        Class::Quick | Class::Busy => SHARED_PATIENCE[0],
        Class::Costly => SHARED_PATIENCE[1],
        Class::Alone => PATIENCE,
    };
    let (mut is_any, deadline) = (false, Instant::now() + patience);
    for (id, rule) in rules {
        let (mut is_tried, mut has_new_plan) = (false, false);
        for (is_current, version) in rule.versions_to_compile() {
            if version.fits(&resolver.catalog) {
                continue;
            }
            // It records the catalog's queries as its own, so those of others are set aside.
            let mut queries = std::mem::take(&mut resolver.catalog.types);
            let compiled = timeout_at(deadline.into(), version.compile(resolver)).await;
            queries.extend(std::mem::take(&mut resolver.catalog.types));
            resolver.catalog.types = queries;
            late.extend((compiled.is_err() && class != Class::Alone).then_some(*id));
            let Ok(Ok(compiled)) = compiled else { continue };
            (is_tried, is_any) = (true, is_any || compiled.is_ok());
            has_new_plan |= is_current && compiled.is_ok();
            if is_now {
                version.set_problem(compiled.err(), &resolver.catalog);
            }
        }
        if is_tried {
            block_in_place(|| rule.recompiled(has_new_plan));
        }
    }
    is_any
}
