//! One scenario's database. It is described, captured and asked as any source is.

use std::fmt;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, TimeDelta, Utc};
use tokio::runtime::Handle;
use watchword_engine::compile::{NoTable, Refusal, SourceFacts, TableName};
use watchword_engine::detect::{Database as _, Interrupted, Recent};
use watchword_engine::row::{Row, Table, Type};
use watchword_engine::scenario::{Private, Rejected, Session};
use watchword_engine::sources::{HOME, of_query};
use watchword_engine::{Change, Plan, Rows, Time};

use super::load::{Base, rejected};
use super::server::{OWNER, Server};
use crate::keyring::Keyring;
use crate::postgres::{Error, Lease, Purpose};
use crate::source::database::Database;
use crate::source::{Definition, Evaluator, Link, Registered, Sources, Tap};
use crate::store;
use crate::task::lock;

const SET_CLOCK: &str = "SELECT pg_catalog.setval('watchword_scenario.clock', $1)";
const SET_ALL: &str = "SELECT pg_catalog.set_config(name, value, false) FROM unnest($1::text[], $2::text[]) AS s (name, value)";
const ROLES: [&str; 2] = ["session_user", "current_user"];

pub struct Stage {
    pub name: String,
    sources: Sources,
    /// The connection that sets the clock, and the time that it last set.
    clock: Mutex<(Lease, Option<Time>)>,
    /// The last writer's connection, with its roles.
    writer: Mutex<Option<([String; 2], Lease)>>,
    tap: Mutex<Option<Tap>>,
    base: Arc<Base>,
    server: Arc<Server>,
}

impl Stage {
    pub async fn open(server: Arc<Server>, base: Arc<Base>) -> Result<Stage, Error> {
        let name = server.create_database(Some(&base.name), &base.search_path).await?;
        let address = server.address(OWNER, &name)?;
        // Our own tables are not made, and nothing that is asked of the home database reads them.
        let pool = store::pool(&address, Purpose::Store);
        let sources = Sources::new(pool, Database::open(&address, true), Keyring::default());
        let clock = Mutex::new((server.connect(OWNER, &name).await?, None));
        let (writer, tap) = Default::default();
        Ok(Stage { name, sources, clock, writer, tap, base, server })
    }

    pub fn is_unused(&self) -> bool {
        lock(&self.tap).is_none()
    }

    async fn run(&self, sql: &str, session: &Session, zone: &str) -> Result<(), Rejected> {
        let user = session.get(ROLES[0]).map_or(OWNER, String::as_str);
        let roles = [user, session.get(ROLES[1]).map_or(user, String::as_str)].map(String::from);
        let last = lock(&self.writer).take().filter(|(known, _)| *known == roles);
        let lease = match last {
            Some((_, lease)) => lease,
            None => self.server.connect_as(&roles, &self.name).await.map_err(|error| Rejected {
                message: format!("nobody can write as {}: {error}", roles[1]),
                ..Rejected::default()
            })?,
        };
        let set = session.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let set = set.filter(|(name, _)| !ROLES.contains(name));
        let (names, values): (Vec<_>, Vec<_>) =
            [("TimeZone", zone), ("application_name", "")].into_iter().chain(set).unzip();
        let client = lease.client();
        client.execute(SET_ALL, &[&names, &values]).await.map_err(|error| rejected(&error))?;
        client.batch_execute(sql).await.map_err(|error| rejected(&error))?;
        *lock(&self.writer) = Some((roles, lease));
        Ok(())
    }

    /// Nothing can make a function in C, or a literal such as `'now'`, keep to the virtual clock.
    fn check_times(&self, changes: &[Change], began: DateTime<Utc>) -> Result<(), Rejected> {
        // A column may round to a second.
        let around = [began - TimeDelta::seconds(1), Utc::now() + TimeDelta::seconds(1)];
        let [from, to] = around.map(|time| time.format("%F %T").to_string());
        let now = lock(&self.clock).1.unwrap_or_default();
        let is_apart = now.abs_diff(began.timestamp_micros()) > 60_000_000;
        for change in changes.iter().filter(|_| is_apart) {
            let Rows::One { new: Some(row), .. } = &change.rows else { continue };
            let is_real = |text: &str| (from.as_str()..to.as_str()).contains(&text);
            let mut fields = row.layout().columns.iter().zip(row.fields());
            let found = fields.find(|(column, text)| {
                matches!(column.kind, Type::Timestamp | Type::Timestamptz)
                    && text.is_some_and(is_real)
            });
            if let Some((column, _)) = found {
                let (table, name) = (&change.table, &column.name);
                return Err(Rejected {
                    message: format!("{table}.{name} was given the machine's time, and not the scenario's"),
                    hint: Some("have what sets it call now(), as by a CREATE OR REPLACE FUNCTION after the INCLUDE".into()),
                    position: None,
                });
            }
        }
        Ok(())
    }
}

fn wait<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, String> {
    Handle::current().block_on(work).map_err(|error| error.to_string())
}

impl Private for Stage {
    fn describe(&self, name: &TableName, only_rows: bool) -> Result<Table, NoTable> {
        let (home, pool) = (self.sources.home(), self.sources.pool().clone());
        let link = Link::Database(home.clone(), pool);
        let source = Registered { name: HOME.into(), definition: Definition::default(), link };
        let found = wait(source.describe(home, std::slice::from_ref(name), only_rows));
        let found = found.map_err(NoTable::Unwatchable)?.remove(0);
        let lack = match &found {
            Ok(_) if only_rows => None,
            Ok(table) => self.base.lack((Some(&table.schema), &table.name)),
            Err(_) => self.base.lack((name.schema.as_deref(), &name.name)),
        };
        lack.map_or(found, |why| Err(NoTable::Unwatchable(why)))
    }

    fn facts(&self, words: &[String]) -> Result<SourceFacts, String> {
        wait(self.sources.home().facts(words))
    }

    fn describe_type(&self, sql: &str) -> Result<(Type, String), Refusal> {
        let found = Handle::current().block_on(self.sources.describe_type(of_query(sql).1));
        found.map_err(|error| match error {
            Error::Statement { message, hint, .. } => Refusal { message, hint },
            other => Refusal { message: other.to_string(), hint: None },
        })
    }

    fn watch(&self, plan: &Plan) -> Result<(), String> {
        *lock(&self.tap) = Some(wait(Tap::open(self.sources.home(), plan))?);
        Ok(())
    }

    fn set_clock(&self, now: Time) -> Result<(), String> {
        let (lease, last) = &mut *lock(&self.clock);
        if last.replace(now) != Some(now) {
            wait(lease.query(SET_CLOCK, &[&now]))?;
        }
        Ok(())
    }

    fn write(&self, sql: &str, session: &Session, zone: &str) -> Result<Vec<Change>, Rejected> {
        let began = Utc::now();
        Handle::current().block_on(self.run(sql, session, zone))?;
        let changes = lock(&self.tap).as_mut().map_or(Ok(Vec::new()), |tap| wait(tap.read()));
        let changes = changes.map_err(|message| Rejected { message, ..Rejected::default() })?;
        self.check_times(&changes, began).map(|()| changes)
    }

    fn rows(&self, table: &Table, recent: Option<Recent>) -> Result<Vec<Row>, String> {
        let (table, mut rows) = (Table { source: None, ..table.clone() }, Vec::new());
        wait(self.sources.scan(&table, recent, |page| {
            rows.extend(page);
            Ok(())
        }))?;
        Ok(rows)
    }

    fn compute(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        Evaluator::new(self.sources.clone()).compute(of_query(sql).1, input, zone)
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
