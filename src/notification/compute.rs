//! Runs users' SQL in the source: read-only, for a limited time, on connections of its own.

use tokio_postgres::types::Type as PgType;
use watchword_engine::row::{Column, Type};

use super::pool::Params;
use super::{Error, Source};

/// Always rolled back, which also undoes any setting that the user's SQL changes.
const BEGIN: &str =
    "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = 0;
    SELECT set_config('search_path', array_to_string(
        ARRAY(SELECT quote_ident(s) FROM unnest(watchword.capture_path()) s), ','), true)";

const ZONE: &str = "SELECT pg_catalog.set_config('TimeZone', $1, true)";

impl Source {
    /// The type of the first column of `sql`, a `SELECT` with a text parameter `$1`, and its name
    /// in SQL. The statement is not run. A fault in it is an [`Error::Statement`].
    pub async fn describe_type(&self, sql: &str) -> Result<(Type, String), Error> {
        let query = format!("SELECT q.v FROM {} q (v)", subquery(sql)?);
        let mut lease = self.0.computing.get().await?;
        lease.begin(BEGIN).await?;
        let prepared = lease.client().prepare_typed(&query, &[PgType::TEXT]).await;
        let ended = lease.end("ROLLBACK").await;
        let oid = prepared?.columns().first().map(|column| column.type_().oid());
        ended?;
        let row =
            lease.query_one("SELECT watchword.capture_column('', $1, NULL)::text", &[&oid]).await?;
        let column: Column =
            serde_json::from_str(row.get(0)).map_err(|error| Error::unreadable("a type", error))?;
        Ok((column.kind, column.sql_type))
    }

    /// The first column of `sql` with `input` as `$1`, printed as in a row, but in the time zone
    /// `zone`. A fault in it, or more than five seconds, is an [`Error::Statement`].
    pub async fn compute(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Vec<Option<String>>, Error> {
        // A cast to text is not the output form, and IS NULL is true of a row of nulls.
        let query = format!(
            "SELECT pg_catalog.num_nulls(q.v), pg_catalog.format('%s', q.v) FROM {} q (v)",
            subquery(sql)?
        );
        let mut lease = self.0.computing.get().await?;
        lease.unfinished = true;
        let client = lease.client();
        let run = async |sql: &str, params: Params<'_>| {
            client.query_typed(sql, &[(params[0], PgType::TEXT)]).await
        };
        let (zone, input): (Params, Params) = (&[&zone], &[&input]);
        // Requests are sent in the order of their first poll, so these share one round trip.
        let (begun, zoned, rows, ended) = tokio::join!(
            biased;
            client.batch_execute(BEGIN),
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

/// The line break ends a trailing comment.
fn subquery(sql: &str) -> Result<String, Error> {
    if sql.contains('\0') {
        let message = "SQL cannot hold a NUL character".into();
        return Err(Error::Statement { code: "22021".into(), message, hint: None });
    }
    Ok(format!("({}\n)", sql.trim_end().trim_end_matches(';')))
}
