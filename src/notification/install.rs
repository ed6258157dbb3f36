//! Installs the log in a source, checks its format, and starts a new epoch after a restore.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, GenericClient};

use super::Error;

const FORMAT: i32 = 1;

/// Serialises changes to our objects, for one transaction. The key is "watchcap" in ASCII.
pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(8602284742314385776)";

const OBJECTS: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/log.sql"),
    include_str!("sql/layout.sql")
);

const ENVIRONMENT: &str =
    "SELECT current_setting('server_version_num')::integer, pg_is_in_recovery(),
        quote_ident(current_user), quote_ident(current_database()),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'watchword'),
        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'watchword' AND tablename = 'capture')";

/// Altering the function makes every writer plan again.
const RENEW: &str = "UPDATE watchword.capture SET epoch = epoch + 1, xid = pg_current_xact_id();
    ALTER FUNCTION watchword.capture_epoch IMMUTABLE";

enum State {
    Ready,
    Restored,
    Absent { schema_exists: bool, grant: String },
}

/// Runs no DDL and takes no lock when all is in place.
pub(super) async fn ensure(client: &mut Client) -> Result<(), Error> {
    if let State::Ready = inspect(client).await? {
        return Ok(());
    }
    match install(client).await {
        // The store's migrations create the schema too, under a lock of their own.
        Err(e) if e.is(&SqlState::UNIQUE_VIOLATION) || e.is(&SqlState::DUPLICATE_SCHEMA) => {
            install(client).await
        }
        other => other,
    }
}

async fn install(client: &mut Client) -> Result<(), Error> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(LOCK).await?;
    match inspect(&transaction).await? {
        State::Ready => {}
        State::Restored => {
            tracing::warn!("the source was restored from a dump; its log starts a new epoch");
            transaction.batch_execute(RENEW).await?;
        }
        State::Absent { schema_exists, grant } => {
            let schema = if schema_exists { "" } else { "CREATE SCHEMA watchword;" };
            let objects = OBJECTS
                .replace("{format}", &FORMAT.to_string())
                .replace("{bell}", &(rand::random::<u64>() >> 1).to_string());
            let created = transaction.batch_execute(&format!("{schema}{objects}")).await;
            created.map_err(|error| denied(error, &grant))?;
        }
    }
    Ok(transaction.commit().await?)
}

async fn inspect(client: &impl GenericClient) -> Result<State, Error> {
    let row = client.query_one(ENVIRONMENT, &[]).await?;
    let (version, role, database): (i32, &str, &str) = (row.get(0), row.get(2), row.get(3));
    if version < 140_000 {
        let major = version / 10_000;
        return Err(Error::Refused(format!("PostgreSQL 14 or later is needed; this is {major}")));
    }
    if row.get(1) {
        return Err(Error::Connection("the database is a standby; connect to the primary".into()));
    }
    if !row.get::<_, bool>(5) {
        let schema_exists = row.get(4);
        let grant = match schema_exists {
            true => format!("GRANT USAGE, CREATE ON SCHEMA watchword TO {role}"),
            false => format!("GRANT CREATE ON DATABASE {database} TO {role}"),
        };
        return Ok(State::Absent { schema_exists, grant });
    }
    let grant = format!("GRANT <the role that owns watchword.capture> TO {role}");
    let format = client.query_opt("SELECT format FROM watchword.capture", &[]).await;
    match format.map_err(|error| denied(error, &grant))?.map(|row| row.get::<_, i32>(0)) {
        Some(FORMAT) => {}
        Some(format) => {
            return Err(Error::Refused(format!(
                "the log in database {database} has format {format}, and this build reads only \
                 format {FORMAT}; upgrade Watchword"
            )));
        }
        None => {
            let why = "watchword.capture is empty; if a restore is running, let it finish";
            return Err(Error::Refused(why.into()));
        }
    }
    let marker = client.query_one("SELECT xmin = xid::xid FROM watchword.capture", &[]).await?;
    Ok(if marker.get(0) { State::Ready } else { State::Restored })
}

fn denied(error: tokio_postgres::Error, grant: &str) -> Error {
    match Error::from(error) {
        error if error.is(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Error::Refused(format!("{error}; run: {grant}"))
        }
        other => other,
    }
}
