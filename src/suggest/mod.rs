//! Proposes rules from the catalog and a sample of each table. Each kind has a file, in which it is
//! a function of samples. This one reads the tables, and keeps the rules that compile.

mod columns;
mod due;
mod idea;
mod missing;
mod sample;
mod silent;
mod stuck;
mod values;
mod words;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use watchword_engine::compile::{self, NoTable, SourceQuestion};
use watchword_engine::row::Table;
use watchword_engine::sources::{HOME, table_at};

pub use self::idea::Suggestion;

use self::idea::Idea;
use self::sample::Sample;
use crate::catalog::{Error, Resolver, hierarchy};
use crate::source::Sources;
use crate::source::database::{Database, Outline, Reference, Sampling, TableName};
use crate::task::boxed;
use crate::{postgres, store};

/// The rows that are read of all tables together, and the fewest and most that one may get.
const ALL_ROWS: f64 = 1_500_000.0;
const ROWS_OF_ONE: (f64, f64) = (2000.0, 100_000.0);
const LIMIT: Duration = Duration::from_secs(10);
/// For a table that was asked for by name.
const LONGER_LIMIT: Duration = Duration::from_secs(60);
/// Frameworks with these tables write `timestamp` columns in UTC, whatever the database's zone.
const WRITE_UTC: &[&str] = &["ar_internal_metadata", "_prisma_migrations"];

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Suggestions {
    /// Those that would have fired come first.
    pub items: Vec<Suggestion>,
    /// How many tables were read.
    pub tables: usize,
    /// The tables that could not be.
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    pub table: String,
    pub reason: String,
}

/// Which table is read next.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub reading: String,
    pub done: usize,
    pub of: usize,
}

/// A search for rules, which is taken a table at a time.
pub struct Search {
    resolver: Resolver,
    database: Database,
    source: Option<String>,
    /// The zone that times without one are taken to be in.
    zone: String,
    /// The table that was asked for. Its relatives are read only to find what follows what.
    only: Option<TableName>,
    /// Each with the most rows to read of it.
    unread: VecDeque<(Outline, usize)>,
    /// The columns that others refer to.
    keys: HashSet<(TableName, String)>,
    families: BTreeMap<TableName, Sample>,
    taken_names: HashSet<String>,
    found: Suggestions,
}

impl Search {
    /// Of one table, or else of all in the home database.
    pub async fn begin(sources: &Sources, table: Option<&str>) -> Result<Search, Error> {
        let (source, only) = match table {
            None => (None, None),
            Some(text) => {
                let Table { source, schema, name, .. } = hierarchy::table(sources, text).await?;
                (source, Some(TableName { schema, name }))
            }
        };
        let database = sources.get(source.as_deref().unwrap_or(HOME)).await?.database()?.clone();
        let mut outlines = database.outlines().await?;
        let question = SourceQuestion { source: source.clone(), words: Vec::new() };
        let facts = sources.facts(&question).await?;
        let writes_utc = outlines.iter().any(|it| WRITE_UTC.contains(&it.name.name.as_str()));
        let zone = facts.given.or(facts.database.filter(|_| !writes_utc)).unwrap_or("UTC".into());
        columns::guess_references(&mut outlines);
        match &only {
            None => outlines.retain(|it| !it.name.name.ends_with("_migrations")),
            Some(only) => keep_family(&mut outlines, only)?,
        }
        let references = outlines.iter().flat_map(|it| &it.references);
        let keys = references.map(|it| (parent(it), it.key.clone())).collect();
        let mut resolver = Resolver::stored(sources.pool(), sources).await?;
        resolver.generates = false;
        let stored = store::named::versions(sources.pool(), "rules", None).await?;
        let taken_names = stored.into_iter().map(|(name, _)| name).collect();
        Ok(Search {
            unread: share_rows(outlines),
            families: BTreeMap::new(),
            found: Suggestions::default(),
            resolver,
            database,
            source,
            zone,
            only,
            keys,
            taken_names,
        })
    }

    /// `None` once every table has been read.
    pub fn progress(&self) -> Option<Progress> {
        let done = self.found.tables + self.found.skipped.len();
        let reading = self.written(&self.unread.front()?.0.name);
        Some(Progress { reading, done, of: done + self.unread.len() })
    }

    #[boxed]
    pub async fn read_next(&mut self) -> Result<(), Error> {
        let Some((outline, most_rows)) = self.unread.pop_front() else { return Ok(()) };
        let sample = match self.sample(&outline, most_rows).await {
            Ok(sample) => sample,
            Err(error @ postgres::Error::Connection(_)) => return Err(Error::Source(error)),
            Err(error) => {
                let table = self.written(&outline.name);
                let reason = match error.is_timeout() {
                    true => self.why_too_slow(&table),
                    false => error.to_string(),
                };
                self.found.skipped.push(Skipped { table, reason });
                return Ok(());
            }
        };
        self.found.tables += 1;
        let is_wanted = self.only.as_ref().is_none_or(|only| *only == outline.name);
        let tahs = self.resolver.catalog.tahs.clone();
        let (ideas, family) = hierarchy::build::blocking(move || {
            let ideas = if is_wanted { ideas_for(&sample, &tahs) } else { Vec::new() };
            Ok((ideas, sample.into_family()))
        })
        .await?;
        self.families.extend(family.map(|family| (outline.name, family)));
        self.keep(ideas).await
    }

    /// Reads the tables that are left.
    pub async fn finish(mut self) -> Result<Suggestions, Error> {
        while !self.unread.is_empty() {
            self.read_next().await?;
        }
        let (families, only) = (std::mem::take(&mut self.families), self.only.clone());
        let ideas = hierarchy::build::blocking(move || Ok(missing::find(&families, only.as_ref())));
        self.keep(ideas.await?).await?;
        self.found.items.sort_by_key(|it| (it.count == 0, it.kind));
        Ok(self.found)
    }

    async fn sample(&self, outline: &Outline, most_rows: usize) -> Result<Sample, postgres::Error> {
        let TableName { schema, name } = outline.name.clone();
        let name = compile::TableName {
            source: self.source.clone(),
            schema: Some(schema),
            name,
            query: None,
        };
        let table = match self.resolver.sources().describe(&[name], false).await?.pop() {
            Some(Ok(table)) => table,
            Some(Err(NoTable::Unwatchable(why) | NoTable::OnlyRows(why, _))) => {
                return Err(postgres::Error::Refused(why));
            }
            _ => return Err(postgres::Error::Refused("it has been dropped".into())),
        };
        let is_key = |column: &str| self.keys.contains(&(outline.name.clone(), column.into()));
        let columns = columns::choose(&table, &outline.references, is_key);
        let mut sample = Sample::new(table, columns, store::clock::now().timestamp_micros());
        let (fields, clock) = (sample.fields(), sample.clock().map(|it| it.name.clone()));
        if fields.is_empty() {
            return Ok(sample);
        }
        let wanted = Sampling {
            table: &outline.name,
            fields: &fields,
            clock: clock.as_deref(),
            zone: &self.zone,
            most_rows,
            limit: if self.only.is_some() { LONGER_LIMIT } else { LIMIT },
        };
        sample.read = self.database.sample(&wanted, &mut |row| sample.push(row)).await?;
        Ok(sample)
    }

    /// Keeps those that a `PUT` would take, and that would replace no rule.
    async fn keep(&mut self, ideas: Vec<Idea>) -> Result<(), Error> {
        for mut idea in ideas {
            self.resolver.catalog.tahs.extend(idea.tah.take());
            let mut checked = self.check(&idea).await;
            if matches!(&checked, Err(Error::Refused(all)) if all.iter().any(|it| it.code == "needs_zone"))
            {
                idea.set_zone(&self.zone);
                checked = self.check(&idea).await;
            }
            match checked {
                Ok(()) if !self.taken_names.insert(idea.name.clone()) => {}
                Ok(()) => self.found.items.push(idea.into()),
                Err(Error::Source(error @ postgres::Error::Connection(_))) => {
                    return Err(Error::Source(error));
                }
                Err(error) => tracing::debug!(rule = idea.name, %error, "not suggested"),
            }
        }
        Ok(())
    }

    async fn check(&mut self, idea: &Idea) -> Result<(), Error> {
        let objections = self.resolver.compile_alone(&idea.source()).await?.objections;
        if objections.is_empty() { Ok(()) } else { Err(Error::Refused(objections)) }
    }

    fn written(&self, TableName { schema, name }: &TableName) -> String {
        let table = Table { schema: schema.clone(), name: name.clone(), ..Table::default() };
        table_at(self.source.as_deref(), &hierarchy::written(&table))
    }

    fn why_too_slow(&self, table: &str) -> String {
        let slow = "its newest rows were not found in time; an index on its creation time helps";
        match self.only {
            None => format!("{slow}, and `watchword suggest {table}` waits longer"),
            Some(_) => slow.into(),
        }
    }
}

fn ideas_for(sample: &Sample, tahs: &[compile::NamedTah]) -> Vec<Idea> {
    let series = silent::Series::of(sample);
    let mut ideas = stuck::find(sample);
    ideas.extend(silent::find(sample, series.as_ref()));
    ideas.extend(due::find(sample));
    ideas.extend(values::find(sample, series.as_ref(), tahs));
    ideas
}

fn parent(reference: &Reference) -> TableName {
    TableName { schema: reference.schema.clone(), name: reference.table.clone() }
}

/// Leaves a table, its parents and its children.
fn keep_family(outlines: &mut Vec<Outline>, table: &TableName) -> Result<(), Error> {
    let own = outlines.iter().find(|it| it.name == *table).ok_or_else(|| {
        Error::Invalid(format!(
            "table: {table} is a view or a partition, or Watchword's role may not read it; name a \
             table that it has SELECT on"
        ))
    })?;
    let parents = Vec::from_iter(own.references.iter().map(parent));
    outlines.retain(|it| {
        let is_child = it.references.iter().any(|reference| parent(reference) == *table);
        it.name == *table || is_child || parents.contains(&it.name)
    });
    Ok(())
}

/// A table's share goes by the root of its size: a busy one needs more rows to span the same time.
fn share_rows(outlines: Vec<Outline>) -> VecDeque<(Outline, usize)> {
    let root = |outline: &Outline| outline.rows.max(ROWS_OF_ONE.0).sqrt();
    let all: f64 = outlines.iter().map(root).sum();
    let shared = outlines.into_iter().map(|outline| {
        let rows = (ALL_ROWS * root(&outline) / all).clamp(ROWS_OF_ONE.0, ROWS_OF_ONE.1);
        (outline, rows as usize)
    });
    shared.collect()
}
