//! Where the home database was last known not to be a copy, and whether it is held as one.

use sqlx::PgExecutor;

/// Why it is a copy if it is reached at the addresses `$1`. One with nothing defined has nobody to call.
macro_rules! verdict {
    () => {
        "SELECT CASE
             WHEN h.held_because IS NOT NULL THEN h.held_because
             WHEN NOT EXISTS (SELECT FROM watchword.actions UNION ALL SELECT FROM watchword.rules
                              UNION ALL SELECT FROM watchword.sources WHERE name <> 'default') THEN NULL
             WHEN h.epoch <> watchword.capture_epoch() THEN 'was restored from a dump'
             WHEN h.database <> d.oid THEN 'was made as a copy of another'
             WHEN h.started_at <> pg_postmaster_start_time() AND NOT h.addresses && $1 THEN format(
                 'may be a copy: it is at %s, and was known at %s',
                 array_to_string($1, ', '), array_to_string(h.addresses, ', '))
             END
         FROM watchword.home h, pg_database d WHERE d.datname = current_database()"
    };
}

/// What [`arrive`] would find. It changes nothing.
pub async fn verdict(
    db: impl PgExecutor<'_>,
    addresses: &[String],
) -> sqlx::Result<Option<String>> {
    query_scalar!(verdict!(), addresses).fetch_one(db).await
}

/// Holds the database and gives why, or else notes that it is at home at these addresses too.
pub async fn arrive(db: impl PgExecutor<'_>, addresses: &[String]) -> sqlx::Result<Option<String>> {
    let sql = concat!(
        "WITH found (why) AS (",
        verdict!(),
        "), held AS (UPDATE watchword.home SET held_because = why FROM found WHERE why IS NOT NULL),
         free AS (
             UPDATE watchword.home
             SET epoch = watchword.capture_epoch(), started_at = pg_postmaster_start_time(),
                 database = (SELECT oid FROM pg_database WHERE datname = current_database()),
                 addresses = ARRAY(SELECT DISTINCT unnest(addresses || $1) ORDER BY 1)
             FROM found WHERE why IS NULL)
         TABLE found"
    );
    query_scalar!(sql, addresses).fetch_one(db).await
}

/// For a process that is not held: follows its server through restarts and failovers. That also frees
/// a database which another process, at a new address, has just taken for a copy.
pub async fn stay(db: impl PgExecutor<'_>, addresses: &[String]) -> sqlx::Result<()> {
    let sql = "UPDATE watchword.home h
        SET started_at = pg_postmaster_start_time(), held_because = NULL,
            addresses = ARRAY(SELECT DISTINCT unnest(addresses || $1) ORDER BY 1)
        WHERE (started_at <> pg_postmaster_start_time() OR NOT addresses @> $1)
            AND h.epoch = (SELECT epoch FROM watchword.capture)";
    query!(sql, addresses).execute(db).await.map(drop)
}

/// What completes "the database …", while it is held.
pub async fn held_because(db: impl PgExecutor<'_>) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT held_because FROM watchword.home").fetch_one(db).await
}

/// Ends the hold, and gives whether there was one. The earlier addresses may come to be a copy's.
pub async fn confirm(db: impl PgExecutor<'_>, addresses: &[String]) -> sqlx::Result<bool> {
    let sql = "UPDATE watchword.home
        SET held_because = NULL, epoch = watchword.capture_epoch(), started_at = pg_postmaster_start_time(),
            database = (SELECT oid FROM pg_database WHERE datname = current_database()), addresses = $1
        WHERE held_because IS NOT NULL";
    query!(sql, addresses).execute(db).await.map(|done| done.rows_affected() > 0)
}
