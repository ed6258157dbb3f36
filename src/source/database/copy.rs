//! A database made from a dump of the schema alone. It has our tables and triggers, of any version,
//! but nothing in them. They are removed, so that it can be set up like a new one.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, GenericClient};

use super::watch::{LOCK_TIMEOUT, RETRY_PAUSE};
use super::{Database, Error, install};
use crate::store;

/// A dump has been loaded once the catalog has stayed the same for this long.
const QUIET: Duration = Duration::from_secs(1);
/// The longest wait for that, and for a busy table.
const PATIENCE: Duration = Duration::from_secs(30);

/// These two tables always have a row. A restore adds their keys after their rows.
const MARKS: &str = "SELECT oid::regclass::text FROM pg_class
    WHERE oid IN (to_regclass('watchword.capture'), to_regclass('watchword.installation')) AND relhasindex";

/// What is ours, given the SQL of the store's migrations. Anything else in the schema stays.
const OURS: &str = r"WITH objects (kind, name, sql) AS (
        SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END, relname, oid::regclass::text
        FROM pg_class WHERE relnamespace = 'watchword'::regnamespace AND relkind IN ('r', 'p', 'S', 'c')
        UNION ALL
        SELECT CASE prorettype WHEN 'trigger'::regtype THEN 'TRIGGER' ELSE 'FUNCTION' END, proname, oid::regprocedure::text
        FROM pg_proc WHERE pronamespace = 'watchword'::regnamespace)
    SELECT kind, sql FROM objects
    WHERE name ~ '^((capture|log)(_.*)?|layouts|migrations|switch_(on|off)|watched)$'
        OR name IN (SELECT word[1] FROM regexp_matches($1, 'watchword\.(\w+)', 'g') word)";

/// A number that changes while a dump is loaded, and whether one surely is.
const BUILDING: &str = "SELECT (SELECT count(*) FROM pg_class WHERE relpersistence <> 't')
        + (SELECT count(*) FROM pg_proc) + (SELECT count(*) FROM pg_constraint) + (SELECT count(*) FROM pg_trigger),
    EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore')
        OR EXISTS (SELECT FROM pg_tables WHERE schemaname = 'watchword' AND tablename = 'capture' AND NOT hasindexes)";

impl Database {
    /// Removes what is ours if the database is such a copy.
    pub async fn clear_copy(&self) -> Result<(), Error> {
        clear(self.0.address.open().await?.client_mut()).await
    }

    /// Lets whoever has just made the database finish loading it.
    pub async fn wait_until_built(&self) -> Result<(), Error> {
        wait_until_built(self.0.address.open().await?.client()).await
    }
}

async fn wait_until_built(client: &Client) -> Result<(), Error> {
    let (mut last, give_up) = (None, Instant::now() + PATIENCE);
    loop {
        let row = client.query_one(BUILDING, &[]).await?;
        if row.get(1) {
            let why = "a dump is being restored into the database; let it finish";
            return Err(Error::Connection(why.into()));
        }
        if last.replace(row.get::<_, i64>(0)) == Some(row.get(0)) || Instant::now() > give_up {
            return Ok(());
        }
        sleep(QUIET).await;
    }
}

pub(super) async fn is_copy(client: &impl GenericClient) -> Result<bool, Error> {
    let look = async {
        let marks =
            Vec::from_iter(client.query_typed(MARKS, &[]).await?.iter().map(|row| row.get(0)));
        Ok::<_, Error>(!marks.is_empty() && first_with_rows(client, &marks).await?.is_none())
    };
    match look.await {
        // Another process has just cleared it, or the next look names the grant.
        Err(e) if e.is(&SqlState::UNDEFINED_TABLE) || e.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Ok(false)
        }
        other => other,
    }
}

async fn first_with_rows(
    client: &impl GenericClient,
    tables: &[String],
) -> Result<Option<String>, Error> {
    for table in tables {
        if !client.query_typed(&format!("SELECT FROM {table} LIMIT 1"), &[]).await?.is_empty() {
            return Ok(Some(table.clone()));
        }
    }
    Ok(None)
}

pub(super) async fn clear(client: &mut Client) -> Result<(), Error> {
    if !is_copy(client).await? {
        return Ok(());
    }
    wait_until_built(client).await?;
    let give_up = Instant::now() + PATIENCE;
    loop {
        match remove(client).await {
            Err(Error::Busy(_)) if Instant::now() < give_up => sleep(RETRY_PAUSE).await,
            Err(Error::Statement { message, .. }) => {
                return Err(refusal(&message, "start as their owner"));
            }
            done => return done,
        }
    }
}

async fn remove(client: &mut Client) -> Result<(), Error> {
    let tx = client.transaction().await?;
    tx.batch_execute(&format!("{}; {LOCK_TIMEOUT}", install::LOCK)).await?;
    if !is_copy(&tx).await? {
        return Ok(());
    }
    let ours = tx.query(OURS, &[&store::scripts()]).await?;
    let all = |kind: &str| {
        Vec::<String>::from_iter(
            ours.iter().filter(|row| row.get::<_, &str>(0) == kind).map(|row| row.get(1)),
        )
    };
    let mut tables = all("TABLE");
    tx.batch_execute(&format!("LOCK {}", tables.join(", "))).await?;
    // Switching capture off, as one does on a copy, notes a gap.
    tables.retain(|table| table != "watchword.capture_gaps");
    if let Some(table) = first_with_rows(&tx, &tables).await? {
        let cure = "restore the rest of the schema's data, or run `watchword uninstall`";
        return Err(refusal(&format!("{table} has rows"), cure));
    }
    // Only triggers go with their functions. For the rest, PostgreSQL guards what depends on it.
    for kind in ["TRIGGER", "FUNCTION", "TABLE", "SEQUENCE", "TYPE"]
        .into_iter()
        .filter(|it| !all(it).is_empty())
    {
        let names = all(kind).join(", ");
        let sql = match kind {
            "TRIGGER" => format!("DROP FUNCTION {names} CASCADE"),
            _ => format!("DROP {kind} IF EXISTS {names}"),
        };
        tx.batch_execute(&sql).await.map_err(|error| match error.as_db_error() {
            Some(db) if *db.code() == SqlState::DEPENDENT_OBJECTS_STILL_EXIST => {
                let users = db.detail().unwrap_or_default().replace('\n', ", ");
                refusal(&users, "drop that, and make it again once Watchword has started")
            }
            _ => error.into(),
        })?;
    }
    tx.commit().await?;
    tracing::info!(
        "the database was copied without its data, so the schema watchword is set up afresh"
    );
    Ok(())
}

fn refusal(why: &str, cure: &str) -> Error {
    Error::Refused(format!(
        "Watchword's tables were copied without their data and must be made anew, but {why}; {cure}"
    ))
}
