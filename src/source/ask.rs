//! Questions that any source answers: a database itself, and a site by asking its own sources.

use std::sync::Arc;
use std::time::Duration;

use watchword_engine::compile::{NoTable, SourceFacts, SourceQuestion, TableName, TableWarning};
use watchword_engine::row::{Row, Table, Type};
use watchword_engine::sources::{self, HOME, query_at};
use watchword_engine::syntax::quote_name;

use super::lanes::{FULL, Question};
use super::{Link, PATIENCE, Registered, Sources, of_store, within};
use crate::postgres::Error;
use crate::source::database::{self, Database, Described, Polling, Texts};
use crate::source::site::{Ask, Site};
use crate::store;
use crate::task::boxed;
use watchword_engine::detect::Recent;

/// Covers the five seconds that a source gives a condition.
const COMPUTING: Duration = Duration::from_secs(15);
const SCANNING: Duration = Duration::from_secs(600);

/// Where a question goes: to a database, or to a site with the rest of the way.
enum Route<'a> {
    Here(&'a str, Database),
    There(&'a str, Box<Site>, Option<String>),
}

impl Sources {
    async fn route<'a>(&self, path: Option<&'a str>) -> Result<Route<'a>, Error> {
        let Some((name, rest)) = path.map(sources::first) else {
            return Ok(Route::Here(HOME, self.home.clone()));
        };
        match (self.get(name).await?.link, rest) {
            (Link::Site(site), _) => Ok(Route::There(name, site.into(), rest.map(Into::into))),
            (Link::Database(source, _), None) => Ok(Route::Here(name, source)),
            (Link::Database(..), Some(_)) => Err(Error::Refused(format!("{name} is no site"))),
        }
    }

    /// What each name stands for in a rule. With `only_rows`, any table or view will do.
    #[boxed]
    pub async fn describe(
        &self,
        names: &[TableName],
        only_rows: bool,
    ) -> Result<Vec<Result<Table, NoTable>>, Error> {
        let mut all = Vec::new();
        for group in
            names.chunk_by(|a, b| a.source == b.source && a.query.is_none() && b.query.is_none())
        {
            let (name, rest) = sources::first(group[0].source.as_deref().unwrap_or(HOME));
            let registered = self.find(name).await?;
            let mut found = match &registered {
                Some(it @ Registered { link: Link::Database(source, _), .. }) if rest.is_none() => {
                    let mut found =
                        within(name, PATIENCE, it.describe(source, group, only_rows)).await?;
                    let mut tables = Vec::from_iter(found.iter_mut().flatten());
                    within(name, PATIENCE, self.list_in(it, &mut tables)).await?;
                    found
                }
                Some(Registered { link: Link::Site(site), .. }) => {
                    let there =
                        |it: &TableName| TableName { source: rest.map(Into::into), ..it.clone() };
                    let ask = Ask::Describe { names: group.iter().map(there).collect(), only_rows };
                    within(name, PATIENCE, site.ask(&ask)).await?
                }
                _ => {
                    let known =
                        store::sources::list(&self.pool, None, 1000).await.map_err(of_store)?;
                    let known = known.into_iter().map(|source| source.name);
                    let others = known.filter(|name| name != HOME).collect();
                    vec![Err(NoTable::NoSource(others)); group.len()]
                }
            };
            found.iter_mut().flatten().for_each(|table| table.source = group[0].source.clone());
            all.extend(found);
        }
        Ok(all)
    }

    /// A `zone` that is given for a site here goes before the site's own.
    #[boxed]
    pub async fn facts(&self, question: &SourceQuestion) -> Result<SourceFacts, Error> {
        let (name, found) = match self.route(question.source.as_deref()).await? {
            Route::Here(name, source) => {
                (name, within(name, PATIENCE, source.facts(&question.words)).await?)
            }
            Route::There(name, site, source) => {
                let ask = Ask::Facts(SourceQuestion { source, ..question.clone() });
                (name, within(name, PATIENCE, site.ask(&ask)).await?)
            }
        };
        Ok(SourceFacts { given: self.get(name).await?.definition.zone.or(found.given), ..found })
    }

    /// What a source has to say of its watched tables.
    pub async fn warnings(&self, source: Option<String>) -> Result<Vec<TableWarning>, Error> {
        if let Route::Here(name, database) = self.route(source.as_deref()).await? {
            return within(name, PATIENCE, database.warnings()).await;
        }
        Ok(self.facts(&SourceQuestion { source, words: Vec::new() }).await?.warnings)
    }

    /// How a table is polled, as it and its source's settings are now.
    pub async fn polling(&self, source: &str, schema: &str, name: &str) -> Result<Polling, Error> {
        let definition = self.get(source).await?.definition;
        let source = (source != HOME).then(|| source.to_owned());
        let wanted =
            TableName { source, schema: Some(schema.into()), name: name.into(), query: None };
        let table = self.describe(&[wanted], true).await?.pop().and_then(Result::ok);
        let polling = table.and_then(|table| definition.polling(&table));
        let polling =
            polling.unwrap_or_else(|| Err(format!("{schema}.{name} is gone, or no longer polled")));
        polling.map(|(polling, _)| polling).map_err(Error::Refused)
    }

    /// See [`Database::describe_type`]. The query says where it is to run, and waits its turn there.
    pub async fn describe_type(&self, sql: &str) -> Result<(Type, String), Error> {
        self.lanes
            .run(Question::Type, (sql, FULL), |limit| self.describe_type_now(sql, limit))
            .await
    }

    /// The same for a caller whose turn has come.
    #[boxed]
    pub async fn describe_type_now(
        &self,
        sql: &str,
        limit: Duration,
    ) -> Result<(Type, String), Error> {
        let (path, sql) = sources::of_query(sql);
        match self.route(path).await? {
            Route::Here(name, source) => {
                within(name, COMPUTING, source.describe_type(sql, limit)).await
            }
            Route::There(name, site, rest) => {
                let ask = Ask::Type { sql: query_at(rest.as_deref(), sql), limit: Some(limit) };
                within(name, COMPUTING, site.ask(&ask)).await
            }
        }
    }

    /// See [`Database::compute`]. The query says where it is to run, and waits its turn there.
    pub async fn compute(&self, sql: &str, input: &str, zone: &str) -> Result<Texts, Error> {
        self.compute_within(sql, input, zone, FULL).await
    }

    /// The same with a time limit of its own.
    pub(super) async fn compute_within(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
        limit: Duration,
    ) -> Result<Texts, Error> {
        let ask = |limit| self.compute_now(sql, input, zone, limit);
        self.lanes.run(Question::Values, (sql, limit), ask).await
    }

    /// The same for a caller whose turn has come.
    #[boxed]
    pub async fn compute_now(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
        limit: Duration,
    ) -> Result<Texts, Error> {
        let (path, sql) = sources::of_query(sql);
        match self.route(path).await? {
            Route::Here(name, source) => {
                within(
                    name,
                    COMPUTING + limit.saturating_sub(FULL),
                    source.compute(sql, input, zone, limit),
                )
                .await
            }
            Route::There(name, site, rest) => {
                let (sql, input, zone) =
                    (query_at(rest.as_deref(), sql), input.into(), zone.into());
                let ask = Ask::Compute { sql, input, zone, limit: Some(limit) };
                within(name, COMPUTING + limit.saturating_sub(FULL), site.ask(&ask)).await
            }
        }
    }

    /// Hands `take` the rows that a table holds, a page at a time.
    pub async fn scan<E: From<Error>>(
        &self,
        table: &Table,
        recent: Option<Recent>,
        mut take: impl FnMut(Vec<Row>) -> Result<(), E>,
    ) -> Result<(), E> {
        match self.route(table.source.as_deref()).await? {
            Route::Here(name, source) => {
                let table =
                    database::TableName { schema: table.schema.clone(), name: table.name.clone() };
                let mut scan = within(name, COMPUTING, source.scan(&table, recent)).await?;
                while let Some(rows) = within(name, SCANNING, scan.next_page()).await? {
                    take(rows)?;
                }
                Ok(())
            }
            Route::There(name, site, source) => {
                let ask = Ask::Scan { table: Table { source, ..table.clone() }.into(), recent };
                let rows: Vec<Texts> = within(name, SCANNING, site.ask(&ask)).await?;
                let layout = Arc::new(table.layout.clone());
                let rows = rows.into_iter().map(|fields| Row::from_fields(layout.clone(), fields));
                let rows = rows.collect::<Result<_, _>>();
                take(rows.map_err(|error| Error::Refused(error.to_string()))?)
            }
        }
    }

    /// See [`Database::reading`]. At a site, each query has a snapshot of its own.
    #[boxed]
    pub async fn reading(&self, path: Option<&str>, limit: Duration) -> Result<Reading, Error> {
        Ok(match self.route(path).await? {
            Route::Here(name, source) => {
                Reading::Here(within(name, limit, source.reading(limit)).await?)
            }
            Route::There(name, site, source) => {
                Reading::There { name: name.into(), site, source, limit, zone: None }
            }
        })
    }
}

impl Registered {
    /// See [`Sources::describe`].
    #[boxed]
    pub async fn describe(
        &self,
        source: &Database,
        names: &[TableName],
        only_rows: bool,
    ) -> Result<Vec<Result<Table, NoTable>>, Error> {
        if let [TableName { name, query: Some(query), .. }] = names {
            return Ok(vec![
                source.describe_query(name, query).await?.map_err(NoTable::Unwatchable),
            ]);
        }
        let asked: Vec<_> =
            names.iter().map(|name| (name.schema.as_deref(), name.name.as_str())).collect();
        let quote =
            |name: &String| name.splitn(2, '.').map(quote_name).collect::<Vec<_>>().join(".");
        let found = source.describe(&asked).await?.into_iter().map(|described| {
            let (table, obstacle) = match described {
                Described::Table(table) => (table, None),
                Described::Pollable(table, why) => (table, Some(why)),
                Described::Missing { existing } => {
                    return Err(NoTable::Missing(existing.iter().map(quote).collect()));
                }
                Described::System(table, why) => {
                    return Err(NoTable::OnlyRows(why, likely_key(&table)));
                }
                Described::Unwatchable(why) => return Err(NoTable::Unwatchable(why)),
            };
            match (self.definition.polling(&table), obstacle) {
                _ if only_rows => Ok(table),
                (Some(Ok((_, misses))), _) => Ok(Table { polled: Some(misses), ..table }),
                (Some(Err(why)), _) => {
                    Err(NoTable::Unwatchable(format!("it cannot be polled: {why}")))
                }
                (None, Some(why)) => Err(NoTable::OnlyRows(
                    format!(
                        "{why}; to poll it for new rows, name it under `poll` at /v1/sources/{}",
                        self.name
                    ),
                    likely_key(&table),
                )),
                (None, None) => Ok(table),
            }
        });
        Ok(found.collect())
    }
}

/// The column that most likely tells the rows of a view apart.
fn likely_key(table: &Table) -> String {
    let names = || table.layout.columns.iter().map(|column| &column.name);
    let usual = ["id", "pid", "oid", "relid", "slot_name", "name"];
    let usual = usual.into_iter().find_map(|usual| names().find(|name| *name == usual));
    let foreign = || names().find(|name| name.ends_with("_id") || name.ends_with("Id"));
    let key = table.primary_key.first().or(usual).or_else(foreign).or(names().next());
    key.cloned().unwrap_or_default()
}

/// Read-only queries in one source.
pub enum Reading {
    Here(database::Reading),
    There {
        name: String,
        site: Box<Site>,
        source: Option<String>,
        limit: Duration,
        zone: Option<String>,
    },
}

const ROWS_OF_A_SITE: usize = 500_000;

impl Reading {
    /// The name and the type's oid of each column of a `SELECT`, which is not run.
    pub async fn columns(&self, sql: &str) -> Result<Vec<(String, u32)>, Error> {
        match self {
            Reading::Here(reading) => reading.columns(sql).await,
            Reading::There { name, site, source, .. } => {
                let ask = Ask::Columns { source: source.clone(), sql: sql.into() };
                within(name, COMPUTING, site.ask(&ask)).await
            }
        }
    }

    /// The rows of a `SELECT` whose columns are all text. It must limit their number itself.
    #[boxed]
    pub async fn rows(&self, sql: &str) -> Result<Vec<Texts>, Error> {
        match self {
            Reading::Here(reading) => reading.rows(sql).await,
            Reading::There { name, site, source, limit, zone } => {
                let (source, zone) = (source.clone(), zone.clone());
                let ask = Ask::Rows { source, sql: sql.into(), limit: *limit, zone };
                within(name, *limit + PATIENCE, site.ask(&ask)).await
            }
        }
    }

    /// Hands `take` each of any number of rows. A site sends them all in one answer.
    pub async fn each_row<E: From<Error>>(
        &self,
        sql: &str,
        mut take: impl FnMut(&[Option<&str>]) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Reading::Here(reading) = self {
            return reading.each_row(sql, take).await;
        }
        let rows = self.rows(&format!("{sql} LIMIT {ROWS_OF_A_SITE} + 1")).await?;
        if rows.len() > ROWS_OF_A_SITE {
            let why = format!(
                "a site sends at most {ROWS_OF_A_SITE} rows to group; put the rule at that site"
            );
            return Err(Error::Refused(why).into());
        }
        rows.iter().try_for_each(|row| take(&Vec::from_iter(row.iter().map(Option::as_deref))))
    }

    /// Has the queries that follow work times out in this zone.
    pub async fn set_zone(&mut self, name: &str) -> Result<(), Error> {
        match self {
            Reading::Here(reading) => reading.set_zone(name).await,
            Reading::There { zone, .. } => {
                *zone = Some(name.into());
                Ok(())
            }
        }
    }

    /// Hands the connection back. Dropping a reading closes it instead.
    pub async fn end(self) -> Result<(), Error> {
        if let Reading::Here(reading) = self { reading.end().await } else { Ok(()) }
    }
}
