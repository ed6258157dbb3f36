//! Brings the schema `watchword` up to date.

use anyhow::{Result, anyhow, bail};
use sqlx::PgConnection;
use sqlx::migrate::{MigrateError, Migrator};

use super::{locks, reason};

/// Leaves a lock on `conn`, which the caller closes.
pub async fn run(conn: &mut PgConnection) -> Result<()> {
    let failed = |error: sqlx::Error| {
        let why = reason(&error);
        let database = why.strip_prefix("permission denied for database ");
        let grant = database.map(|name| format!("; GRANT CREATE ON DATABASE {name} to this role"));
        anyhow!("cannot set up the schema watchword: {why}{}", grant.unwrap_or_default())
    };
    let mut migrator = sqlx::migrate!();
    migrator.dangerous_set_table_name("watchword.migrations");
    // sqlx's own lock is also the one that an application built on sqlx would take.
    migrator.set_locking(false);

    let applied = lock_and_read(conn).await.map_err(failed)?;
    compare(&migrator, &applied)?;
    // An ordinary restart runs no DDL, not even `IF NOT EXISTS`.
    if applied.len() == migrator.iter().count() {
        return Ok(());
    }
    migrator.run_direct(None, conn, false).await.map_err(|error| match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => failed(error),
        other => anyhow!("cannot set up the schema watchword: {other}"),
    })
}

/// The SQL of every migration.
pub fn scripts() -> String {
    sqlx::migrate!().iter().map(|migration| migration.sql.as_str()).collect()
}

/// Whether [`run`] would accept the schema.
pub async fn check(conn: &mut PgConnection) -> Result<()> {
    compare(&sqlx::migrate!(), &applied(conn).await.map_err(|error| anyhow!(reason(&error)))?)
}

fn compare(migrator: &Migrator, applied: &[(i64, Vec<u8>)]) -> Result<()> {
    let newest = migrator.iter().map(|migration| migration.version).max().unwrap_or(0);
    for (version, checksum) in applied {
        match migrator.iter().find(|migration| migration.version == *version) {
            Some(migration) if *migration.checksum == **checksum => {}
            None if *version > newest => bail!(
                "the schema watchword was made by a newer Watchword (it has migration {version}, \
                 and this one knows up to {newest}); upgrade this program"
            ),
            _ => bail!(
                "the schema watchword was made by a different build of Watchword \
                 (migration {version} differs); run that build, or use another database"
            ),
        }
    }
    Ok(())
}

async fn lock_and_read(conn: &mut PgConnection) -> sqlx::Result<Vec<(i64, Vec<u8>)>> {
    query!("SELECT pg_advisory_lock($1)", locks::MIGRATIONS).execute(&mut *conn).await?;
    let exists = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'watchword')";
    // `IF NOT EXISTS` would need the right to create schemas even when ours was made for us.
    if !sqlx::query_scalar::<_, bool>(exists).fetch_one(&mut *conn).await? {
        sqlx::query("CREATE SCHEMA watchword").execute(&mut *conn).await?;
    }
    applied(conn).await
}

async fn applied(conn: &mut PgConnection) -> sqlx::Result<Vec<(i64, Vec<u8>)>> {
    let exists = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'watchword' AND tablename = 'migrations')";
    if !sqlx::query_scalar::<_, bool>(exists).fetch_one(&mut *conn).await? {
        return Ok(Vec::new());
    }
    let sql = "SELECT version, checksum FROM watchword.migrations ORDER BY version DESC";
    sqlx::query_as(sql).fetch_all(conn).await
}
