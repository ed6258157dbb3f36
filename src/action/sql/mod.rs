//! SQL actions. At home the statement and the end of its delivery commit together, so it applies once.

mod check;
mod statement;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlx::{Connection, PgConnection};
use utoipa::ToSchema;

use watchword_engine::sources::HOME;

use super::connections::{self, Connections};
use crate::failpoint::failpoint;
use crate::period::Period;
use crate::source::Sources;
use crate::store::queue::{self, Claim, Outcome};
use crate::store::{no_answer, reason};
pub use check::Write;
use statement::Statement;

/// How long past its own time limit the database may keep silent.
const SILENCE: Duration = Duration::from_secs(30);

/// One statement, with the call's arguments as `$1`, `$2` and so on.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    pub sql: String,
    /// The database to run it in. In any but `default`, it may run more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    /// The types that PostgreSQL gives the parameters.
    #[serde(default)]
    #[schema(read_only)]
    pub(super) parameters: Vec<String>,
    /// What the statement changes itself. What its functions and triggers change is not seen.
    #[serde(default)]
    #[schema(read_only)]
    pub writes: Vec<Write>,
}

impl Sql {
    /// Its source, unless that is the home database.
    pub fn elsewhere(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| *source != HOME)
    }

    pub(super) async fn run(
        &self,
        (connections, sources): (&Connections, &Sources),
        claim: &Claim,
        args: &str,
        limit: Period,
    ) -> Result<(), String> {
        let _turn = connections.turn(&claim.action).await;
        let (started, patience) = (Instant::now(), limit.duration() + SILENCE);
        let pool = match self.elsewhere() {
            Some(name) => sources.writable(name).await.map_err(|error| error.to_string())?,
            None => connections.pool.clone(),
        };
        let attempt = async {
            let depth = format!("SET LOCAL watchword.depth = {}", claim.depth + 1);
            let mut tx = connections::begin(&pool, limit, &depth).await?;
            if let Err(failure) = self.execute(&mut tx, args).await {
                // The tables may have changed since the statement was prepared on this connection.
                let _ = tx.clear_cached_statements().await;
                return Err(failure);
            }
            // Deferred triggers run now, so the delivery's row is locked only for the commit.
            sqlx::raw_sql("SET CONSTRAINTS ALL IMMEDIATE").execute(&mut *tx).await?;
            if self.elsewhere().is_none()
                && queue::record(&mut tx, &[Outcome::delivered(claim, started.elapsed())]).await?
                    == 0
            {
                return Err(Refusal("another agent has taken the delivery".into()));
            }
            failpoint!("sql.before_commit");
            tx.commit().await?;
            failpoint!("sql.after_commit");
            Ok(())
        };
        let result = tokio::time::timeout(patience, attempt).await;
        result.unwrap_or_else(|_| Err(no_answer(patience).into())).map_err(|Refusal(reason)| reason)
    }

    async fn execute(&self, conn: &mut PgConnection, args: &str) -> Result<(), Refusal> {
        let args: Vec<&RawValue> = serde_json::from_str(args)
            .map_err(|error| Refusal(format!("cannot read the delivery's arguments: {error}")))?;
        let statement = Statement::prepare(conn, &self.sql).await?;
        let (wanted, given) = (statement.type_names.len(), args.len());
        if wanted != given {
            return Err(Refusal(format!(
                "the statement has {wanted} parameters, and the call gave {given}"
            )));
        }
        Ok(statement.execute(conn, &args).await?)
    }
}

struct Refusal(String);

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Self(reason(&error))
    }
}
