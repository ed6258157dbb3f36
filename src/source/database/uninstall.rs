//! Removes the schema `watchword` and the triggers, without making the application wait.

use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::admit::refuse_pooler;
use super::watch::{LOCK_TIMEOUT, RETRY_PAUSE};
use super::{Error, install};
use crate::postgres::{Address, Lease};

const SCHEMA: &str = "SELECT pg_has_role(nspowner, 'USAGE'), nspowner::regrole::text
    FROM pg_namespace WHERE nspname = 'watchword'";

const FUNCTIONS: &str = "SELECT f.oid::regprocedure::text, min(t.tgrelid)::regclass::text
    FROM pg_proc f JOIN pg_trigger t ON t.tgfoid = f.oid
    WHERE f.pronamespace = 'watchword'::regnamespace AND starts_with(f.proname, 'capture_')
        AND starts_with(t.tgname, '!watchword_')
    GROUP BY f.oid ORDER BY 2";

const SWITCH_OFF: &str = "DO $$BEGIN
    IF to_regproc('watchword.switch_off') IS NOT NULL THEN PERFORM watchword.switch_off(); END IF; END$$";

/// What Watchword has in one database. While this lives, no Watchword can start there.
#[derive(Serialize)]
pub struct Installation {
    /// The database's name.
    pub database: String,
    /// The tables that have our triggers.
    pub tables: Vec<String>,
    /// The trigger function of each.
    #[serde(skip)]
    functions: Vec<String>,
    #[serde(skip)]
    session: Lease,
}

impl Installation {
    /// `None` if nothing is installed. It is refused if Watchword is running, or if something that
    /// is not ours would be dropped too. Any format can be removed.
    pub async fn find(address: &Address) -> Result<Option<Installation>, Error> {
        refuse_pooler(address).await?;
        let session = address.open().await?;
        let client = &session.client;
        let Some(schema) = client.query_opt(SCHEMA, &[]).await? else { return Ok(None) };
        if !schema.get::<_, bool>(0) {
            let owner: &str = schema.get(1);
            let why = format!("the schema watchword belongs to {owner}; connect as that role");
            return Err(Error::Refused(why));
        }
        // Waiting in the lock's queue would hold up a running Watchword's new connections.
        let lock = format!("SELECT pg_try_advisory_lock({})", install::RUNNING);
        let deadline = Instant::now() + Duration::from_secs(2);
        while !client.query_one(&lock, &[]).await?.get::<_, bool>(0) {
            if Instant::now() > deadline {
                let why = "Watchword is running on this database, and would install itself again; \
                    stop every `watchword serve` first";
                return Err(Error::Refused(why.into()));
            }
            sleep(RETRY_PAUSE).await;
        }
        let dependents = client.query(include_str!("sql/dependents.sql"), &[]).await?;
        if !dependents.is_empty() {
            let names = Vec::from_iter(dependents.iter().map(|row| row.get::<_, &str>(0)));
            return Err(Error::Refused(format!(
                "dropping the schema watchword would also drop {}; move or drop that first",
                names.join(", ")
            )));
        }
        let rows = client.query(FUNCTIONS, &[]).await?;
        let (functions, tables) =
            rows.iter().map(|row| (row.get::<_, String>(0), row.get::<_, String>(1))).unzip();
        let database = client.query_one("SELECT current_database()::text", &[]).await?.get(0);
        Ok(Some(Installation { database, tables, functions, session }))
    }

    /// Switches capture off, drops one table's triggers at a time, and then the schema. After
    /// `patience` it gives up on what is busy, and can be run again.
    pub async fn remove(&self, patience: Duration) -> Result<(), Error> {
        let client = &self.session.client;
        client.batch_execute(SWITCH_OFF).await?;
        let deadline = Instant::now() + patience;
        let triggers = self.functions.iter().map(|name| format!("DROP FUNCTION {name} CASCADE"));
        let drops = triggers.zip(self.tables.iter().map(|table| format!("the table {table}")));
        let schema = ("DROP SCHEMA watchword CASCADE".into(), "the schema watchword".into());
        for (statement, what) in drops.chain([schema]) {
            loop {
                let dropped = client.batch_execute(&format!("{LOCK_TIMEOUT}; {statement}")).await;
                match dropped.map_err(Error::from) {
                    Err(Error::Busy(_)) if Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                    Err(Error::Busy(_)) => {
                        return Err(Error::Busy(format!(
                            "a long transaction or a dump is using {what}; capture is now switched \
                             off, and running this again removes the rest"
                        )));
                    }
                    other => break other?,
                }
            }
        }
        Ok(())
    }
}
