//! A delivery's message, with the arguments computed that need a query.

use serde_json::value::RawValue;
use sqlx::AssertSqlSafe;
use watchword_engine::row::{may_read_hidden, without_quoted};
use watchword_engine::sources::of_query;

use super::connections::{self, Connections};
use super::failure::{Cause, Failure, taken, unreadable};
use super::message::Message;
use crate::definitions::action::Suspects;
use crate::period::Period;
use crate::postgres::PgPool;
use crate::source::database::row_security::STRICTLY;
use crate::store::deliveries::{self, ArgQuery, Item};
use crate::store::queue::{self, Claim};
use crate::store::reason;

/// Gives a claim's message all that it lacks. Results are stored before anything is sent, so that
/// every attempt sends the same.
pub async fn complete(
    connections: &Connections,
    claim: &Claim,
    message: &mut Message,
    limit: Period,
) -> Result<(), Failure> {
    let (pool, lease, mut numbers) = (&connections.pool, &claim.lease, Vec::new());
    if lease.digest_size.is_some() {
        let _turn = connections.turn(&lease.action).await;
        let listed = deliveries::digested(pool, lease.seq).await?;
        // Only a delivered or discarded digest lists none, so this attempt has lost its lease.
        if listed.is_empty() {
            return Err(taken());
        }
        (numbers, message.items) = listed.into_iter().map(|it| (it.number, it.item)).unzip();
    }
    for (at, item) in message.items.iter_mut().enumerate().filter(|(_, it)| it.queries.is_some()) {
        let _turn = connections.turn(&lease.action).await;
        item.args = compute(connections, item, limit).await?;
        let is_kept = match numbers.get(at) {
            Some(number) => {
                deliveries::keep_digested_args(pool, (lease.seq, *number), &item.args).await
            }
            None => queue::keep_args(pool, lease, &item.args).await,
        };
        if !is_kept
            .map_err(|error| format!("cannot store the computed arguments: {}", reason(&error)))?
        {
            return Err(taken());
        }
    }
    Ok(())
}

/// All of its arguments, as a JSON array.
async fn compute(connections: &Connections, item: &Item, limit: Period) -> Result<String, Failure> {
    let queries = item.queries.as_deref().unwrap_or("[]");
    let queries: Vec<ArgQuery> = serde_json::from_str(queries).map_err(unreadable)?;
    let mut args: Vec<Box<RawValue>> = serde_json::from_str(&item.args).map_err(unreadable)?;
    for query in &queries {
        let failed = |why: &str| format!("cannot compute argument {}: {why}", query.position + 1);
        let json = match of_query(&query.sql) {
            (None, _) => run(&connections.pool, query, limit).await,
            _ => match connections.sources.compute(&query.sql, &query.input, "UTC").await {
                Ok(texts) => Ok(texts.into_iter().next().flatten()),
                Err(error) => Err(error.into()),
            },
        };
        let json = json.map_err(|why| {
            let is_quiet = why.cause != Cause::Passing && may_read_hidden(&query.sql, &[]);
            let reason = if is_quiet { without_quoted(&why.reason) } else { why.reason.clone() };
            Failure { reason: failed(&reason), ..why }
        })?;
        *args.get_mut(query.position).ok_or_else(|| failed("the call has no such argument"))? =
            RawValue::from_string(json.unwrap_or_else(|| "null".into()))
                .map_err(|_| failed("the result is not JSON"))?;
    }
    Ok(serde_json::to_string(&args).map_err(unreadable)?)
}

async fn run(pool: &PgPool, query: &ArgQuery, limit: Period) -> Result<Option<String>, Failure> {
    let mut tx = connections::begin(pool, limit, "SET TRANSACTION READ ONLY").await?;
    // The text is a rule's own, and the row's values are bound.
    let ask = || {
        sqlx::query_scalar(AssertSqlSafe(query.sql.as_str())).persistent(false).bind(&query.input)
    };
    let result = ask().fetch_one(&mut *tx).await?;
    if let Some(why) = Suspects::of(&mut tx, &query.sql, &[]).await? {
        sqlx::raw_sql(STRICTLY).execute(&mut *tx).await?;
        ask().fetch_one(&mut *tx).await.map_err(|error| why.explain(error))?;
    }
    // Rolling back also undoes any setting that the query changed.
    tx.rollback().await?;
    Ok(result)
}
