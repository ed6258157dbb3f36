//! SQL actions. At home the statement and the end of its delivery commit together, so it applies once.

use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use super::connections::{self, Connections};
use super::failure::{Failure, taken, unreadable};
use super::message::Message;
use crate::definitions::action::{Sql, Statement, Suspects};
use crate::failpoint::failpoint;
use crate::period::Period;
use crate::source::database::row_security::STRICTLY;
use crate::store::no_answer;
use crate::store::queue::{self, Claim, Outcome};
use crate::store::sources::SET_HOME_ZONE;

/// How long past its own time limit the database may keep silent.
const SILENCE: Duration = Duration::from_secs(30);

impl Sql {
    pub(super) async fn run(
        &self,
        connections: &Connections,
        claim: &Claim,
        message: &Message,
        limit: Period,
    ) -> Result<(), Failure> {
        let (args, _turn) = (message.only_args()?, connections.turn(&claim.lease.action).await);
        let (started, patience) = (Instant::now(), limit.duration() + SILENCE);
        let Connections { pool, sources, .. } = connections;
        let (pool, zone) = match self.elsewhere() {
            Some(name) => {
                let (pool, zone) = sources.writable(name).await?;
                // A source's zone has been checked, and holds no quote.
                (pool, zone.map_or(String::new(), |zone| format!("SET LOCAL TimeZone = '{zone}'")))
            }
            None => (pool.clone(), SET_HOME_ZONE.into()),
        };
        let attempt = async {
            let settings = format!("SET LOCAL watchword.depth = {}; {zone}", claim.depth + 1);
            let mut tx = connections::begin(&pool, limit, &settings).await?;
            let mut done = self.execute(&mut tx, args, None).await;
            if let Ok(Some(suspects)) = done {
                tx.rollback().await?;
                tx = connections::begin(&pool, limit, &format!("{settings}; {STRICTLY}")).await?;
                done = self.execute(&mut tx, args, Some(suspects)).await;
            }
            if let Err(failure) = done {
                // The tables may have changed since the statement was prepared on this connection.
                let _ = tx.clear_cached_statements().await;
                return Err(failure);
            }
            // Deferred triggers run now, so the delivery's row is locked only for the commit.
            sqlx::raw_sql("SET CONSTRAINTS ALL IMMEDIATE").execute(&mut *tx).await?;
            let outcome =
                Outcome::delivered(&claim.lease, started.elapsed(), message.lasting_args());
            if self.elsewhere().is_none() && queue::record(&mut tx, &[outcome]).await? == 0 {
                return Err(taken());
            }
            failpoint!("sql.before_commit");
            tx.commit().await?;
            failpoint!("sql.after_commit");
            Ok(())
        };
        timeout(patience, attempt).await.map_err(|_| no_answer(patience))?
    }

    /// Gives the tables whose rows a policy may have hidden. With those, it is the run that tells.
    async fn execute(
        &self,
        conn: &mut PgConnection,
        args: &str,
        suspects: Option<Suspects>,
    ) -> Result<Option<Suspects>, Failure> {
        let args: Vec<&RawValue> = serde_json::from_str(args).map_err(unreadable)?;
        let explain = |error| match &suspects {
            Some(suspects) => suspects.explain(error),
            None => error,
        };
        let statement = Statement::prepare(conn, &self.sql).await.map_err(explain)?;
        let (wanted, given) = (statement.type_names.len(), args.len());
        if wanted != given {
            let why = format!("the statement has {wanted} parameters, and the call gave {given}");
            return Err(why.into());
        }
        statement.execute(conn, &args).await.map_err(explain)?;
        Ok(Suspects::of(conn, &self.sql, &self.writes).await?)
    }
}
