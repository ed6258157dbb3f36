//! A policy that hides rows gives a wrong answer and no error, so every read of users' tables is
//! checked for one.
//!
//! `row_security = off` would make it an error, but also a policy that shows every row. So a statement
//! runs as usual, and its locks name the suspects. If there are any, it runs again with that setting,
//! which clears those that it reached only by another role's rights.

use tokio_postgres::error::SqlState;

use super::Error;
use crate::postgres::Lease;

pub const HIDDEN_ROWS: &str = include_str!("sql/hidden_rows.sql");
/// Makes a statement fail with [`DENIED`] if any policy applies to it.
pub const STRICTLY: &str = "SET LOCAL row_security = off";
pub const DENIED: &str = "42501";
pub(super) const NO_WRITES: &str = "[]";

/// Whether the statement calls a function whose body names a table that has policies.
const CALLS_A_READER: &str = "SELECT EXISTS (
    SELECT FROM pg_proc p, pg_class c
    WHERE (SELECT EXISTS (SELECT FROM pg_class WHERE relrowsecurity)) AND c.relrowsecurity
        AND p.pronamespace <> 'pg_catalog'::regnamespace
        AND p.proname = ANY ((SELECT regexp_split_to_array(lower($1::text), '\\W+'))::text[])
        AND strpos(lower(coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)), lower(c.relname::text COLLATE \"default\")) > 0)";

/// Fails if rows were hidden from `sql`, which the transaction has just run or prepared. `again`
/// does that once more, and is awaited only if there are suspects.
pub(super) async fn check<T>(
    lease: &Lease,
    sql: &str,
    again: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<(), Error> {
    let Some(suspect) = lease.query(HIDDEN_ROWS, &[&sql, &NO_WRITES]).await?.pop() else {
        return Ok(());
    };
    lease.client().batch_execute(STRICTLY).await?;
    again.await.map_err(|error| explain(error.into(), suspect.get(0)))?;
    Ok(lease.client().batch_execute("SET LOCAL row_security = on").await?)
}

/// The same for a statement that need not run.
pub(super) async fn check_unrun(lease: &Lease, sql: &str) -> Result<(), Error> {
    lease.client().prepare(sql).await?;
    check(lease, sql, lease.client().prepare(sql)).await
}

pub(super) async fn calls_a_reader(lease: &Lease, sql: &str) -> Result<bool, Error> {
    Ok(lease.query_one(CALLS_A_READER, &[&sql]).await?.get(0))
}

/// Puts what is known of the suspects in place of PostgreSQL's refusal.
pub(super) fn explain(error: Error, why: String) -> Error {
    match error.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
        true => Error::Statement { code: DENIED.into(), message: why, hint: None },
        false => error,
    }
}
