//! Installs the log in a source, upgrades its format, and notices a restore, a crash or a failover.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, GenericClient};

use super::Error;
use super::triggers::INSERTS_MANY;

/// What makes the tables of each format from those of the one before.
const FORMATS: [&str; 2] = [
    concat!(include_str!("sql/tables.sql"), include_str!("sql/readers.sql")),
    include_str!("sql/format_2.sql"),
];
const FORMAT: i32 = FORMATS.len() as i32;

/// Serialises changes to our objects, for one transaction. The key is "watchcap" in ASCII.
pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(8602284742314385776)";
pub(super) const LOCK_KEY: i64 = 8602284742314385776;

const FUNCTIONS: &str = concat!(
    include_str!("sql/log.sql"),
    include_str!("sql/layout.sql"),
    include_str!("sql/whole.sql"),
    include_str!("sql/gaps.sql")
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
const RENEW: &str = "UPDATE watchword.capture SET epoch = epoch + 1;
    ALTER FUNCTION watchword.capture_epoch IMMUTABLE;
    SELECT watchword.capture_begin_run(true);";
/// Sets both signs that the database is no restored copy.
const SIGN: &str = "UPDATE watchword.capture SET xid = pg_current_xact_id();
    DELETE FROM watchword.capture_origin;
    INSERT INTO watchword.capture_origin VALUES (watchword.capture_here());";
/// In a catalog that was written anew, triggers have other ids though nobody has touched them.
const UNSTAMP: &str = "UPDATE watchword.watched SET stamps = '{}'
    WHERE EXISTS (SELECT FROM watchword.capture_signs() WHERE NOT is_same_catalog
        AND (NOT is_same_row OR EXISTS (SELECT FROM watchword.capture_origin)));";
const BEGIN_RUN: &str = "SELECT watchword.capture_begin_run(false)";

pub(super) enum State {
    Ready,
    Restored,
    /// The server crashed, or is a standby that was promoted.
    Recovered,
    /// Maintenance has taken one of the two signs that it is no restored copy.
    Rewritten,
    /// It has an earlier format.
    Outdated {
        format: usize,
        bell: i64,
    },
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
    loop {
        let mend = match inspect(&transaction).await? {
            State::Ready => return Ok(transaction.commit().await?),
            State::Restored => {
                tracing::warn!("the source was restored from a dump; its log starts a new epoch");
                format!("{UNSTAMP}{RENEW}{SIGN}")
            }
            State::Recovered => {
                tracing::warn!("the source has recovered from a crash, or is a promoted standby");
                BEGIN_RUN.into()
            }
            State::Rewritten => format!("{UNSTAMP}{SIGN}"),
            State::Outdated { format, bell } => upgrade(format, bell),
            State::Absent { missing_grant: Some(why), .. } => return Err(Error::Refused(why)),
            State::Absent { schema_exists, .. } => {
                let schema = if schema_exists { "" } else { "CREATE SCHEMA watchword;" };
                format!("{schema}{}{BEGIN_RUN}", upgrade(0, rand::random::<i64>() & i64::MAX))
            }
        };
        transaction.batch_execute(&mend).await?;
    }
}

/// Writers go on meanwhile, so the doorbell keeps its key, and the row of `capture` says as before
/// whether it was restored.
fn upgrade(from: usize, bell: i64) -> String {
    let format = format!(
        "UPDATE watchword.capture
         SET format = {FORMAT}, xid = CASE WHEN xmin = xid::xid THEN pg_current_xact_id() ELSE xid END;"
    );
    let sql = [&FORMATS[from..].concat(), FUNCTIONS, &format].concat();
    sql.replace("{bell}", &bell.to_string()).replace("{inserts_many}", INSERTS_MANY)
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
    let format = client.query_opt("SELECT format, bell FROM watchword.capture", &[]).await;
    let format = format.map_err(|error| Error::from(error).with_grant(&grant))?;
    match format.map(|row| (row.get::<_, i32>(0), row.get(1))) {
        Some((FORMAT, _)) => {}
        Some((format @ 1..FORMAT, bell)) => {
            return Ok(State::Outdated { format: format as usize, bell });
        }
        Some((format, _)) => {
            return Err(Error::Refused(format!(
                "the log in database {database} has format {format}, and this build reads none \
                 after format {FORMAT}; upgrade Watchword"
            )));
        }
        None => {
            let why = "watchword.capture is empty; if a restore is running, let it finish, and if \
                the schema was copied without its data, run `watchword uninstall`";
            return Err(Error::Refused(why.into()));
        }
    }
    let sql = "SELECT *, EXISTS (SELECT FROM watchword.capture_run) FROM watchword.capture_signs()";
    let signs = client.query_one(sql, &[]).await?;
    Ok(match (signs.get(0), signs.get(1), signs.get(2)) {
        (false, false, _) => State::Restored,
        (_, _, false) => State::Recovered,
        (true, true, true) => State::Ready,
        _ => State::Rewritten,
    })
}
