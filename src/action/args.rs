//! A delivery's arguments: computing those that need a query, and keeping them out of its errors.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;
use sqlx::AssertSqlSafe;

use watchword_engine::row::{HIDDEN, Hider, may_read_hidden, parse_json, without_quoted};
use watchword_engine::sources::of_query;

use super::connections::{self, Connections};
use super::message::{Failure, TAKEN, unreadable};
use crate::definitions::action::Suspects;
use crate::period::Period;
use crate::postgres::PgPool;
use crate::source::database::row_security::STRICTLY;
use crate::store::deliveries::ArgQuery;
use crate::store::queue::{self, Claim};
use crate::store::reason;

/// The delivery's arguments as a JSON array. Results are stored before anything is sent, so that
/// every attempt sends the same.
pub async fn complete<'a>(
    connections: &Connections,
    claim: &'a Claim,
    limit: Period,
) -> Result<Cow<'a, str>, Failure> {
    let Some(queries) = &claim.queries else { return Ok(Cow::Borrowed(&claim.args)) };
    let queries: Vec<ArgQuery> = serde_json::from_str(queries).map_err(unreadable)?;
    let mut args: Vec<Box<RawValue>> = serde_json::from_str(&claim.args).map_err(unreadable)?;

    let _turn = connections.turn(&claim.action).await;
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
            let is_quiet = !why.is_passing && may_read_hidden(&query.sql, &[]);
            let reason = if is_quiet { without_quoted(&why.reason) } else { why.reason.clone() };
            Failure { reason: failed(&reason), ..why }
        })?;
        *args.get_mut(query.position).ok_or_else(|| failed("the call has no such argument"))? =
            RawValue::from_string(json.unwrap_or_else(|| "null".into()))
                .map_err(|_| failed("the result is not JSON"))?;
    }
    let args = serde_json::to_string(&args).map_err(unreadable)?;
    match queue::keep_args(&connections.pool, &claim.lease, &args).await {
        Ok(true) => Ok(Cow::Owned(args)),
        Ok(false) => Err(TAKEN.to_owned().into()),
        Err(error) => {
            Err(format!("cannot store the computed arguments: {}", reason(&error)).into())
        }
    }
}

/// Why an attempt failed, without the arguments that its firing does not show.
pub fn discreet(claim: &Claim, reason: &str) -> String {
    let Some(firing) = claim.firing.as_ref().filter(|firing| firing.contains(HIDDEN)) else {
        return reason.into();
    };
    let queries = claim.queries.as_deref().and_then(|it| serde_json::from_str(it).ok());
    let queries: Vec<ArgQuery> = queries.unwrap_or_default();
    let is_hidden = |text: &str| !firing.contains(Value::from(text).to_string().trim_matches('"'));
    let mut hider = Hider::default();
    for json in queries.iter().map(|query| &query.input).chain([&claim.args]) {
        hider.remember(&parse_json(json).unwrap_or_default(), &is_hidden);
    }
    hider.message(reason)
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
