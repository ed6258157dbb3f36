//! Runs users' SQL in the source: read-only, for a limited time, on connections of its own.

use std::time::{Duration, Instant};

use tokio_postgres::types::Type as PgType;
use watchword_engine::row::{Column, Type};

use super::{Database, Error};
use crate::postgres::{Lease, Pool};

/// Always rolled back, which also undoes any setting that the user's SQL changes.
const BEGIN: &str =
    "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = 0;
    SELECT set_config('search_path', array_to_string(
        ARRAY(SELECT quote_ident(s) FROM unnest(watchword.capture_path()) s), ','), true)";

const BEGIN_UNINSTALLED: &str =
    "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = 0;
    SELECT set_config('search_path', current_setting('watchword.path'), true)";

pub(super) const ZONE: &str = "SELECT pg_catalog.set_config('TimeZone', $1, true)";

impl Database {
    pub(super) fn begin_reading(&self) -> &'static str {
        if self.0.installs { BEGIN } else { BEGIN_UNINSTALLED }
    }

    fn begin_within(&self, limit: Duration) -> String {
        format!("{}; SET LOCAL statement_timeout = {}", self.begin_reading(), limit.as_millis())
    }

    /// The type of the first column of `sql`, a `SELECT` with a text parameter `$1`, and its name
    /// in SQL. The statement is not run. A fault in it is an [`Error::Statement`].
    pub async fn describe_type(&self, sql: &str, limit: Duration) -> Result<(Type, String), Error> {
        let query = format!("SELECT q.v FROM {} q (v)", subquery(sql)?);
        let mut lease = self.0.computing.get().await?;
        lease.begin(&self.begin_within(limit)).await?;
        let prepared = lease.client().prepare_typed(&query, &[PgType::TEXT]).await;
        let ended = lease.end("ROLLBACK").await;
        let found = prepared?.columns().first().map(|column| column.type_().clone());
        ended?;
        if let Some(found) = found.as_ref().filter(|_| !self.0.installs) {
            return super::read_only::of_type(&lease, found).await;
        }
        let oid = found.map(|found| found.oid());
        let row =
            lease.query_one("SELECT watchword.capture_column('', $1, NULL)::text", &[&oid]).await?;
        let column: Column =
            serde_json::from_str(row.get(0)).map_err(|error| Error::unreadable("a type", error))?;
        Ok((column.kind, column.sql_type))
    }

    /// The first column of `sql` with `input` as `$1`, printed as in a row, but in the time zone
    /// `zone`. A fault in it, or taking longer than `limit`, is an [`Error::Statement`].
    pub async fn compute(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
        limit: Duration,
    ) -> Result<Vec<Option<String>>, Error> {
        // A cast to text is not the output form, and IS NULL is true of a row of nulls.
        let query = format!(
            "SELECT pg_catalog.num_nulls(q.v), pg_catalog.format('%s', q.v) FROM {} q (v)",
            subquery(sql)?
        );
        let mut lease = self.0.computing.get().await?;
        lease.unfinished = true;
        let (client, begin) = (lease.client(), self.begin_within(limit));
        let run =
            async |sql: &str, text: &str| client.query_typed(sql, &[(&text, PgType::TEXT)]).await;
        // Requests are sent in the order of their first poll, so these share one round trip.
        let (begun, zoned, rows, ended) = tokio::join!(
            biased;
            client.batch_execute(&begin),
            run(ZONE, zone),
            run(&query, input),
            client.batch_execute("ROLLBACK"),
        );
        lease.unfinished = ended.is_err();
        begun?;
        zoned?;
        Ok(rows?.iter().map(|row| (row.get::<_, i32>(0) == 0).then(|| row.get(1))).collect())
    }
}

/// A row as text.
pub type Texts = Vec<Option<String>>;

/// A read-only transaction in which every query sees the same rows, under one time limit.
pub struct Reading {
    lease: Lease,
    deadline: Instant,
}

impl Database {
    /// Begins work that may be slow, on a connection that conditions don't wait for.
    pub async fn reading(&self, limit: Duration) -> Result<Reading, Error> {
        self.reading_at(&self.0.reading, limit, None).await
    }

    /// The same, in the snapshot that another has exported.
    pub(super) async fn reading_at(
        &self,
        pool: &Pool,
        limit: Duration,
        snapshot: Option<&str>,
    ) -> Result<Reading, Error> {
        let mut lease = pool.get().await?;
        let share =
            snapshot.map(|id| format!("SET TRANSACTION SNAPSHOT '{}';", id.replace('\'', "")));
        let (share, rest) = (share.unwrap_or_default(), self.begin_reading());
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; {share} {rest};
             SET LOCAL idle_in_transaction_session_timeout = '1min'"
        );
        lease.begin(&begin).await?;
        Ok(Reading { lease, deadline: Instant::now() + limit })
    }
}

impl Reading {
    pub(super) fn client(&self) -> &tokio_postgres::Client {
        self.lease.client()
    }

    /// The name and the type's oid of each column of a `SELECT`, which is not run.
    pub async fn columns(&self, sql: &str) -> Result<Vec<(String, u32)>, Error> {
        let prepared = self.lease.client().prepare(&subquery(sql)?).await?;
        Ok(prepared.columns().iter().map(|c| (c.name().to_owned(), c.type_().oid())).collect())
    }

    /// The rows of a `SELECT` whose columns are all text. It must limit their number itself.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Texts>, Error> {
        let left = self.deadline.saturating_duration_since(Instant::now()).as_millis().max(1);
        let client = self.lease.client();
        client.batch_execute(&format!("SET LOCAL statement_timeout = {left}")).await?;
        let rows = client.query_typed(&subquery(sql)?, &[]).await?;
        let texts = |row: tokio_postgres::Row| (0..row.len()).map(|i| row.try_get(i)).collect();
        let rows: Result<_, tokio_postgres::Error> = rows.into_iter().map(texts).collect();
        rows.map_err(|error| Error::unreadable("a row", error))
    }

    /// Hands the connection back. Dropping a reading closes it instead.
    pub async fn end(mut self) -> Result<(), Error> {
        self.lease.end("ROLLBACK").await
    }
}

/// The line break ends a trailing comment.
fn subquery(sql: &str) -> Result<String, Error> {
    if sql.contains('\0') {
        let message = "SQL cannot hold a NUL character".into();
        return Err(Error::Statement { code: "22021".into(), message, hint: None });
    }
    Ok(format!("({}\n)", sql.trim_end().trim_end_matches(';')))
}
