//! Installs the log in a source, checks its format, and notices a restore, a crash or a failover.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, GenericClient};

use super::Error;

const FORMAT: i32 = 1;

/// Serialises changes to our objects, for one transaction. The key is "watchcap" in ASCII.
pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(8602284742314385776)";

const OBJECTS: &str = concat!(
    include_str!("sql/tables.sql"),
    include_str!("sql/log.sql"),
    include_str!("sql/layout.sql"),
    include_str!("sql/gaps.sql"),
    include_str!("sql/readers.sql")
);

const ENVIRONMENT: &str =
    "SELECT current_setting('server_version_num')::integer, pg_is_in_recovery(),
        quote_ident(current_user), quote_ident(current_database()),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'watchword'),
        EXISTS (SELECT FROM pg_tables WHERE schemaname = 'watchword' AND tablename = 'capture'),
        coalesce(
            (SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')
             FROM pg_namespace WHERE nspname = 'watchword'),
            has_database_privilege(current_database(), 'CREATE')),
        (SELECT quote_ident(tableowner) FROM pg_tables WHERE schemaname = 'watchword' AND tablename = 'capture')";

/// Every connection of a running Watchword holds this lock shared. It is "watchrun" in ASCII.
pub(super) const RUNNING: i64 = i64::from_be_bytes(*b"watchrun");

/// Altering the function makes every writer plan again.
const RENEW: &str = "UPDATE watchword.capture SET epoch = epoch + 1, xid = pg_current_xact_id();
    ALTER FUNCTION watchword.capture_epoch IMMUTABLE;
    SELECT watchword.capture_begin_run(true)";
const BEGIN_RUN: &str = "SELECT watchword.capture_begin_run(false)";

pub(super) enum State {
    Ready,
    Restored,
    /// The server crashed, or is a standby that was promoted.
    Recovered,
    Absent {
        schema_exists: bool,
        missing_grant: Option<String>,
    },
}

/// Runs no DDL and takes no table's lock when all is in place.
pub(super) async fn ensure(client: &mut Client) -> Result<(), Error> {
    client.batch_execute(&format!("SELECT pg_advisory_lock_shared({RUNNING})")).await?;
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
        State::Recovered => {
            tracing::warn!("the source has recovered from a crash, or is a promoted standby");
            transaction.batch_execute(BEGIN_RUN).await?;
        }
        State::Absent { missing_grant: Some(why), .. } => return Err(Error::Refused(why)),
        State::Absent { schema_exists, .. } => {
            let schema = if schema_exists { "" } else { "CREATE SCHEMA watchword;" };
            let objects = OBJECTS
                .replace("{format}", &FORMAT.to_string())
                .replace("{bell}", &(rand::random::<u64>() >> 1).to_string());
            transaction.batch_execute(&format!("{schema}{objects}{BEGIN_RUN}")).await?;
        }
    }
    Ok(transaction.commit().await?)
}

pub(super) async fn inspect(client: &impl GenericClient) -> Result<State, Error> {
    let row = client.query_one(ENVIRONMENT, &[]).await?;
    let (version, role, database): (i32, &str, &str) = (row.get(0), row.get(2), row.get(3));
    if version < 140_000 {
        let major = version / 10_000;
        return Err(Error::Refused(format!("PostgreSQL 14 or later is needed; this is {major}")));
    }
    if row.get(1) {
        return Err(Error::Connection("the database is a standby; connect to the primary, or register it as a read_only source".into()));
    }
    if !row.get::<_, bool>(5) {
        let schema_exists = row.get(4);
        let grant = match schema_exists {
            true => format!("GRANT USAGE, CREATE ON SCHEMA watchword TO {role}"),
            false => format!("GRANT CREATE ON DATABASE {database} TO {role}"),
        };
        let why = format!(
            "role {role} lacks the CREATE privilege for the schema watchword in database \
             {database}; run: {grant}"
        );
        let missing_grant = (!row.get::<_, bool>(6)).then_some(why);
        return Ok(State::Absent { schema_exists, missing_grant });
    }
    let grant = format!("GRANT {} TO {role}", row.get::<_, &str>(7));
    let format = client.query_opt("SELECT format FROM watchword.capture", &[]).await;
    let format = format.map_err(|error| Error::from(error).with_grant(&grant))?;
    match format.map(|row| row.get::<_, i32>(0)) {
        Some(FORMAT) => {}
        Some(format) => {
            return Err(Error::Refused(format!(
                "the log in database {database} has format {format}, and this build reads only \
                 format {FORMAT}; upgrade Watchword"
            )));
        }
        None => {
            let why = "watchword.capture is empty; if a restore is running, let it finish, and if \
                the schema was copied without its data, run `watchword uninstall`";
            return Err(Error::Refused(why.into()));
        }
    }
    let sql =
        "SELECT xmin = xid::xid, EXISTS (SELECT FROM watchword.capture_run) FROM watchword.capture";
    let markers = client.query_one(sql, &[]).await?;
    Ok(match (markers.get(0), markers.get(1)) {
        (false, _) => State::Restored,
        (true, false) => State::Recovered,
        (true, true) => State::Ready,
    })
}
