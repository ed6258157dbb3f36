//! How far a token below `admin` reaches: to the visible columns of the tables that stored definitions
//! name, with SQL that can read nothing else. What is stored already may be used as it is.

use std::collections::BTreeSet;
use std::time::Duration;

use watchword_engine::compile::{Open, TableName, Written, not_built_in, withheld};
use watchword_engine::qualified_name;
use watchword_engine::row::{Table, may_read_hidden};
use watchword_engine::sources::{HOME, table_at};
use watchword_engine::syntax::quote_text;

use super::hierarchy::concept::Meaning;
use super::hierarchy::definition::Definition;
use super::hierarchy::query::{self, Query};
use super::hierarchy::{self, Values, decode};
use super::{Error, Resolver};
use crate::postgres::PgPool;
use crate::source::Sources;
use crate::store::{browse, rules, tahs};
use crate::task::boxed;

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The limits of one request.
pub struct Reach {
    pool: PgPool,
    sources: Sources,
    /// The full names of the tables.
    named: BTreeSet<String>,
}

impl Reach {
    #[boxed]
    pub async fn load(pool: &PgPool, sources: &Sources) -> sqlx::Result<Reach> {
        let mut named = BTreeSet::from_iter(browse::tables_with_terms(pool).await?);
        named.extend(rules::tables(pool).await?.into_iter().map(|(source, schema, name)| {
            table_at(Some(&*source).filter(|it| *it != HOME), &qualified_name(&schema, &name))
        }));
        Ok(Reach { pool: pool.clone(), sources: sources.clone(), named })
    }

    /// The schema and name of each of its tables in the home database.
    pub fn home_tables(&self) -> impl Iterator<Item = (String, String)> {
        let names = self.named.iter().filter_map(|name| TableName::parse(name));
        names.filter(|it| it.source.is_none()).filter_map(|it| Some((it.schema?, it.name)))
    }

    /// Lets a rule be checked or backtested. A text that cannot be read is left to the compiler.
    pub async fn rule(&self, text: &str) -> Result<(), Error> {
        let resolver = Resolver::stored(&self.pool, &self.sources).await?;
        let Some(written) = Written::rule(text, &resolver.catalog) else { return Ok(()) };
        self.confine_or_know(written.clone(), &self.tables(&written.tables).await?, true).await
    }

    /// Lets the results of a rule be read, whoever wrote its exact text.
    pub async fn results_of(&self, exact: &str) -> Result<(), Error> {
        let written = Written::rule(exact, &Default::default()).unwrap_or_default();
        self.tables(&written.tables).await.map(drop)
    }

    pub async fn concept(&self, meaning: &Meaning) -> Result<(), Error> {
        let table = self.table(&meaning.table).await?;
        let Some(written) = Written::concept(&meaning.means) else { return Ok(()) };
        self.confine_or_know(written, &[table], true).await
    }

    pub async fn query(&self, query: &Query) -> Result<(), Error> {
        let table = self.table(&query.table).await?;
        let columns = query::columns_of_controls(&self.pool, query).await?;
        if let Some(name) = columns.iter().find(|name| table.withholds(name)) {
            return Err(beyond(withheld(&table, name)));
        }
        let Some(written) = Written::query(&query.condition) else { return Ok(()) };
        // Widening tells more of a column than a stored condition on it does.
        self.confine_or_know(written, &[table], false).await
    }

    pub async fn tah(&self, definition: &Definition) -> Result<(), Error> {
        let stored = tahs::definitions(&self.pool).await?;
        let stored = stored.iter().map(|text| decode::<Definition>(text));
        let mut stored = stored.collect::<Result<Vec<_>, _>>()?;
        let rows = |it: &Definition| (it.table.clone(), it.query.clone(), it.is_template());
        stored.retain(|other| rows(other) == rows(definition));
        if stored.iter().any(|other| other.sql() == definition.sql()) {
            return Ok(());
        }
        let beside = match &definition.table {
            Some(name) => Some(self.table(name).await?),
            None => None,
        };
        let (mut written, mut tables) = (Written::default(), Vec::from_iter(beside.clone()));
        if let Some(query) = &definition.query {
            written = Written::select(query, definition.is_template()).map_err(|fault| {
                beyond(format!(
                    "query: it is more than SELECT values FROM table WHERE condition ({})",
                    fault.message
                ))
            })?;
            let source = beside.and_then(|table| table.source);
            written.tables.iter_mut().for_each(|name| name.source.clone_from(&source));
            tables = self.tables(&written.tables).await?;
        }
        let known = stored.iter().flat_map(Definition::sql).filter(|_| definition.query.is_none());
        let known = Vec::from_iter(known);
        for (field, text) in definition.sql().into_iter().filter(|it| !known.contains(it)) {
            // A column may be named without the quotes that SQL needs.
            let is_name = |table: &Table| table.column(text).is_some() || table.withholds(text);
            let quoted = (field != "where" && tables.iter().any(is_name))
                .then(|| format!("\"{}\"", text.replace('"', "\"\"")));
            written.add_sql(quoted.as_deref().unwrap_or(text)).map_err(|fault| {
                beyond(format!(
                    "{field}: it cannot be told to be within bounds ({})",
                    fault.message
                ))
            })?;
        }
        self.confine(&written, &tables).await
    }

    /// Lets the values of a stored TAH's columns be read.
    pub fn values(&self, values: &Values) -> Result<(), Error> {
        match values.is_hidden {
            true => Err(beyond("the TAH is of a hidden column".into())),
            false => Ok(()),
        }
    }

    /// A table that does not exist gets the same answer as one that is out of reach.
    async fn table(&self, text: &str) -> Result<Table, Error> {
        match hierarchy::table(&self.sources, text).await {
            Ok(table) if self.named.contains(&table.full_name()) => Ok(table),
            Ok(_) | Err(Error::Invalid(_)) => Err(unnamed(text)),
            Err(other) => Err(other),
        }
    }

    #[boxed]
    async fn tables(&self, names: &[TableName]) -> Result<Vec<Table>, Error> {
        let names = Vec::from_iter(BTreeSet::from_iter(names.iter().cloned()));
        let found = self.sources.describe(&names, true).await?.into_iter().zip(&names);
        let tables = found.map(|(found, name)| {
            let table = found.ok().filter(|table| self.named.contains(&table.full_name()));
            table.ok_or_else(|| unnamed(&name.name))
        });
        tables.collect()
    }

    /// The same as [`Self::confine`], for all but the expressions that stored definitions have on these tables.
    #[boxed]
    async fn confine_or_know(
        &self,
        mut written: Written,
        tables: &[Table],
        with_hidden: bool,
    ) -> Result<(), Error> {
        match self.confine(&written, tables).await {
            Err(Error::Forbidden(_)) => {}
            other => return other,
        }
        let all = Vec::from_iter(tables);
        let is_visible = |sql: &str| !may_read_hidden(sql, &all);
        for stored in self.stored_on(tables).await? {
            written.forget(&stored, |sql| with_hidden || is_visible(sql), is_visible);
        }
        self.confine(&written, tables).await
    }

    /// The rules, shared events and concepts that are on all of these tables.
    async fn stored_on(&self, tables: &[Table]) -> Result<Vec<Written>, Error> {
        let catalog = Resolver::stored(&self.pool, &self.sources).await?.catalog;
        let names = Vec::from_iter(tables.iter().map(Table::full_name));
        let mut stored = Vec::new();
        for rule in rules::list(&self.pool, None, i64::MAX).await? {
            let rules::Definition { source, exact, watches, .. } = &rule.definition;
            if names.iter().all(|name| watches.iter().any(|it| it.full_name() == *name)) {
                stored.extend(
                    [source, exact].into_iter().filter_map(|it| Written::rule(it, &catalog)),
                );
            }
        }
        let is_among = |name: &TableName| {
            let schema = name.schema.as_deref().unwrap_or("public");
            names.contains(&table_at(name.source.as_deref(), &qualified_name(schema, &name.name)))
        };
        let events = catalog.events.values().filter_map(|text| Written::event(text));
        stored.extend(events.filter(|it| {
            !it.tables.is_empty()
                && it.tables.iter().all(is_among)
                && it.tables.len() >= names.len()
        }));
        let concepts = catalog.concepts.iter().filter(|concept| names == [concept.table.clone()]);
        stored.extend(concepts.filter_map(|concept| Written::concept(&concept.means)));
        Ok(stored)
    }

    /// Refuses what could read more than the visible columns of these tables.
    async fn confine(&self, written: &Written, tables: &[Table]) -> Result<(), Error> {
        let Open { functions, operators, members } = written.confine(tables).map_err(beyond)?;
        let array = |names: &BTreeSet<String>| {
            Vec::from_iter(names.iter().map(|name| quote_text(name))).join(", ")
        };
        let sql = include_str!("reach.sql");
        let (head, tail) = sql.split_once("{operators}").unwrap_or_default();
        let sql =
            [&head.replace("{functions}", &array(&functions)), &array(&operators), tail].concat();
        // What reads no row may run at home.
        let sources = tables.iter().map(|table| table.source.as_deref()).chain([None]);
        for source in BTreeSet::from_iter(sources) {
            let reading = self.sources.reading(source, TIME_LIMIT).await?;
            let mut why =
                reading.rows(&sql).await?.concat().into_iter().flatten().next().map(|name| {
                    match functions.contains(&name) {
                        true => not_built_in(&name),
                        false => format!("the operator {name} is not PostgreSQL's own"),
                    }
                });
            for (table, member) in members.iter().map(|(at, member)| (&tables[*at], member)) {
                let from = qualified_name(&table.schema, &table.name);
                let objects =
                    format!(r#"SELECT '' FROM {from} WHERE {member}::text ~ '\{{\s*\\*"' LIMIT 1"#);
                if why.is_none()
                    && table.source.as_deref() == source
                    && !reading.rows(&objects).await?.is_empty()
                {
                    why = Some(format!(
                        "{member} is an object, and may hold hidden keys, so read one member of it"
                    ));
                }
            }
            reading.end().await?;
            why.map_or(Ok(()), |why| Err(beyond(why)))?;
        }
        Ok(())
    }
}

fn unnamed(table: &str) -> Error {
    beyond(format!("no stored rule, TAH or concept names a table {table}"))
}

/// The refusal, for a reason.
fn beyond(why: String) -> Error {
    Error::Forbidden(format!("this needs the role admin, as {why}"))
}
