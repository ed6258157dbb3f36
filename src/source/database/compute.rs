//! Runs users' SQL in the source: read-only, for a limited time, on connections of its own.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio_postgres::Statement;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type as PgType;
use watchword_engine::row::{Column, Layout, Query, Table, Type};
use watchword_engine::sources::of_apart;
use watchword_engine::syntax::quote_text;

use super::row_security::{self, DENIED, HIDDEN_ROWS, NO_WRITES, STRICTLY};
use super::{Database, Error};
use crate::postgres::{Lease, Params, Pool};

/// Always rolled back, which also undoes any setting that the user's SQL changes.
const BEGIN: &str =
    "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = '4s';
    SELECT set_config('search_path', array_to_string(
        ARRAY(SELECT quote_ident(s) FROM unnest(watchword.capture_path()) s), ','), true),
        set_config('watchword.was_bound', (NOT (rolsuper OR rolbypassrls))::text, true) FROM pg_roles WHERE rolname = current_user";

const BEGIN_UNINSTALLED: &str =
    "BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL lock_timeout = '4s';
    SELECT set_config('search_path', current_setting('watchword.path'), true),
        set_config('watchword.was_bound', (NOT (rolsuper OR rolbypassrls))::text, true) FROM pg_roles WHERE rolname = current_user";

/// Why a query would see nothing of what other roles do, and so would never find their trouble.
const BLIND: &str = r"SELECT format('%s shows the role %I little of other sessions; run GRANT pg_monitor TO %2$I', view[1], current_user)
    FROM regexp_match($1, '\m(pg_stat_(?:activity|replication|wal_receiver|statements|progress_\w+))\M', 'i') view
    WHERE view IS NOT NULL AND NOT pg_has_role('pg_read_all_stats', 'USAGE')";

pub(super) const ZONE: &str = "SELECT pg_catalog.set_config('TimeZone', $1, true)";

const EACH_APART: &str = include_str!("sql/each_apart.sql");
const EACH_INPUT: &str = "SELECT pg_catalog.set_config('watchword.input', $1, true) IS NULL";
const EACH_ANSWER: &str = "SELECT pg_catalog.unnest(pg_catalog.current_setting('watchword.texts')::text[]
    || pg_catalog.current_setting('watchword.errors')::text[]), pg_catalog.current_setting('watchword.errors') <> '{}'";

/// What a query gave.
struct Answer {
    texts: Texts,
    /// Whether some of its events failed, and the texts go on with their errors.
    has_errors: bool,
    /// Which rows a policy may have hidden.
    suspects: Option<String>,
}

impl Database {
    pub(super) fn begin_reading(&self) -> &'static str {
        if self.0.installs { BEGIN } else { BEGIN_UNINSTALLED }
    }

    /// A wait for a lock ends first, so that it is not taken for a slow query.
    fn begin_within(&self, limit: Duration) -> String {
        let (begin, limit) = (self.begin_reading(), limit.as_millis());
        format!(
            "{begin}; SET LOCAL statement_timeout = {limit}; SET LOCAL lock_timeout = {}",
            limit / 2
        )
    }

    /// The type of the first column of `sql`, a `SELECT` with a text parameter `$1`, and its name
    /// in SQL. A fault in it is an [`Error::Statement`].
    pub async fn describe_type(&self, sql: &str, limit: Duration) -> Result<(Type, String), Error> {
        let query = format!("SELECT q.v FROM {} q (v)", subquery(sql)?);
        let mut lease = self.0.computing.get().await?;
        lease.begin(&self.begin_within(limit)).await?;
        let prepared = prepare(&lease, &query).await.map_err(|error| match error.is_timeout() {
            true => Error::Busy(error.to_string()),
            false => error,
        });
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

    /// A query as the table that it stands for, or what PostgreSQL has against it.
    pub async fn describe_query(
        &self,
        name: &str,
        query: &Query,
    ) -> Result<Result<Table, String>, Error> {
        // Run for no row, it still needs every right.
        let sql = format!("SELECT * FROM {} q LIMIT 0", subquery(&query.select)?);
        let mut lease = self.0.computing.get().await?;
        lease.begin(self.begin_reading()).await?;
        let tried = async {
            let prepared = prepare(&lease, &sql).await?;
            lease.client().query(&prepared, &[&""]).await?;
            let blind = lease.query(BLIND, &[&sql]).await?.pop();
            blind.map_or(Ok(prepared), |why| Err(Error::Refused(why.get(0))))
        };
        let tried = tried.await;
        lease.end("ROLLBACK").await?;
        let prepared = match tried {
            Err(error) if error.is_timeout() => return Err(Error::Busy(error.to_string())),
            Err(Error::Statement { message, hint: Some(hint), .. }) => {
                return Ok(Err(format!("{message}. {hint}")));
            }
            Err(Error::Statement { message, .. } | Error::Refused(message)) => {
                return Ok(Err(message));
            }
            other => other?,
        };
        let columns = prepared.columns().iter().map(async |column| {
            let (kind, sql_type) = super::read_only::of_type(&lease, column.type_()).await?;
            Ok::<_, Error>(Column { name: column.name().into(), kind, sql_type, collation: None })
        });
        Ok(Ok(Table {
            schema: Query::SCHEMA.into(),
            name: name.into(),
            layout: Layout { columns: try_join_all(Vec::from_iter(columns)).await? },
            primary_key: query.key.clone(),
            query: Some(query.clone()),
            ..Table::default()
        }))
    }

    /// The first column of `sql` with `input` as `$1`, printed as in a row, but in the time zone
    /// `zone`. A fault that the input may cause, or taking longer than `limit`, is an
    /// [`Error::Statement`]. One that any input would meet is an [`Error::Refused`]. The query may ask to keep its events
    /// [apart](watchword_engine::sources::apart).
    pub async fn compute(
        &self,
        sql: &str,
        input: &str,
        zone: &str,
        limit: Duration,
    ) -> Result<Texts, Error> {
        let (began, begin) = (Instant::now(), self.begin_within(limit));
        let (mut sql, mut answer) = (sql, self.compute_after(&begin, sql, input, zone).await);
        // A source that is only read need not let us use PL/pgSQL.
        let lacks_language = |error: &Error| {
            error.is(&SqlState::INSUFFICIENT_PRIVILEGE) || error.is(&SqlState::UNDEFINED_OBJECT)
        };
        if let Some(whole) = of_apart(sql).filter(|_| answer.as_ref().is_err_and(lacks_language)) {
            (sql, answer) = (whole, self.compute_after(&begin, whole, input, zone).await);
        }
        let answer = match answer {
            Ok(Answer { suspects: Some(why), .. }) => {
                let again =
                    self.compute_after(&format!("{begin}; {STRICTLY}"), sql, input, zone).await;
                again.map_err(|error| row_security::explain(error, why))
            }
            other => other,
        };
        Err(match answer {
            Ok(Answer { texts, has_errors, .. }) => {
                if has_errors {
                    self.check_sound(sql, limit).await?;
                }
                return Ok(texts);
            }
            Err(error) if error.is_timeout() && began.elapsed() < limit => {
                Error::Busy(error.to_string())
            }
            Err(Error::Statement { code, message, .. }) if code == DENIED => {
                Error::Refused(message)
            }
            Err(error @ Error::Statement { .. }) if !error.is_timeout() => {
                self.check_sound(sql, limit).await?;
                error
            }
            Err(other) => other,
        })
    }

    /// Refuses a query that any input would fail. A policy may fail as a row would, so an error's
    /// code does not tell.
    async fn check_sound(&self, sql: &str, limit: Duration) -> Result<(), Error> {
        self.describe_type(sql, limit).await.map(drop).map_err(|error| match error {
            Error::Statement { message, .. } => Error::Refused(message),
            other => other,
        })
    }

    async fn compute_after(
        &self,
        begin: &str,
        sql: &str,
        input: &str,
        zone: &str,
    ) -> Result<Answer, Error> {
        // A cast to text is not the output form, and IS NULL is true of a row of nulls.
        let query = format!(
            "SELECT CASE pg_catalog.num_nulls(q.v) WHEN 0 THEN pg_catalog.format('%s', q.v) END FROM {} q (v)",
            subquery(sql)?
        );
        let block = of_apart(sql)
            .map(|_| format!("DO {}", quote_text(&EACH_APART.replace("{query}", &query))));
        let mut lease = self.0.computing.get().await?;
        let (suspects, about): (_, Params) =
            (lease.prepared(HIDDEN_ROWS).await?, &[&sql, &NO_WRITES]);
        lease.unfinished = true;
        let client = lease.client();
        let run =
            async |sql: &str, text: &str| client.query_typed(sql, &[(&text, PgType::TEXT)]).await;
        let rows = async {
            let Some(block) = &block else { return run(&query, input).await };
            let (given, done, rows) = tokio::join!(
                biased;
                run(EACH_INPUT, input),
                client.batch_execute(block),
                run(EACH_ANSWER, ""),
            );
            given.and(done).and(rows)
        };
        // Requests are sent in the order of their first poll, so these share one round trip.
        let (begun, zoned, rows, suspect, ended) = tokio::join!(
            biased;
            client.batch_execute(begin),
            run(ZONE, zone),
            rows,
            client.query_opt(&suspects, about),
            client.batch_execute("ROLLBACK"),
        );
        lease.unfinished = ended.is_err();
        begun?;
        zoned?;
        let rows = rows?;
        Ok(Answer {
            texts: rows.iter().map(|row| row.get(0)).collect(),
            has_errors: block.is_some() && rows.first().is_some_and(|row| row.get(1)),
            suspects: suspect?.map(|row| row.get(0)),
        })
    }
}

/// Prepares a condition's query, unless a policy would hide rows from it.
async fn prepare(lease: &Lease, query: &str) -> Result<Statement, Error> {
    let prepare = || lease.client().prepare_typed(query, &[PgType::TEXT]);
    let prepared = prepare().await?;
    row_security::check(lease, query, prepare()).await?;
    // What a function reads shows only when it runs, so it is tried on an event of NULLs.
    let run = || lease.client().query(&prepared, &[&"[[]]"]);
    if row_security::calls_a_reader(lease, query).await? && run().await.is_ok() {
        row_security::check(lease, query, run()).await?;
    }
    Ok(prepared)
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

    /// See [`row_security::check`].
    pub(super) async fn check<T>(
        &self,
        sql: &str,
        again: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<(), Error> {
        row_security::check(&self.lease, sql, again).await
    }

    /// The name and the type's oid of each column of a `SELECT`, which is not run.
    pub async fn columns(&self, sql: &str) -> Result<Vec<(String, u32)>, Error> {
        let (client, sql) = (self.lease.client(), subquery(sql)?);
        let prepared = client.prepare(&sql).await?;
        self.check(&sql, client.prepare(&sql)).await?;
        Ok(prepared.columns().iter().map(|c| (c.name().to_owned(), c.type_().oid())).collect())
    }

    /// The rows of a `SELECT` whose columns are all text. It must limit their number itself.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Texts>, Error> {
        let mut rows = Vec::new();
        let keep = |row: &[Option<&str>]| {
            rows.push(row.iter().map(|text| text.map(String::from)).collect());
            Ok::<_, Error>(())
        };
        self.each_row(sql, keep).await?;
        Ok(rows)
    }

    /// Hands `take` each row of such a `SELECT` as it comes, so that there may be any number.
    pub async fn each_row<E: From<Error>>(
        &self,
        sql: &str,
        mut take: impl FnMut(&[Option<&str>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let left = self.deadline.saturating_duration_since(Instant::now()).as_millis().max(1);
        let client = self.lease.client();
        let limit = format!("SET LOCAL statement_timeout = {left}");
        client.batch_execute(&limit).await.map_err(Error::from)?;
        let sql = subquery(sql)?;
        let run = || client.query_typed_raw(&sql, None::<(i32, PgType)>);
        let mut rows = pin!(run().await.map_err(Error::from)?);
        while let Some(row) = rows.try_next().await.map_err(Error::from)? {
            let texts = (0..row.len()).map(|at| row.try_get(at)).collect::<Result<Vec<_>, _>>();
            take(&texts.map_err(|error| Error::unreadable("a row", error))?)?;
        }
        let again = async { run().await?.try_for_each(|_| std::future::ready(Ok(()))).await };
        Ok(self.check(&sql, again).await?)
    }

    /// Has the queries that follow work times out in this zone.
    pub async fn set_zone(&self, zone: &str) -> Result<(), Error> {
        self.lease.client().query_typed(ZONE, &[(&zone, PgType::TEXT)]).await?;
        Ok(())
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
