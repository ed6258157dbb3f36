//! Looks into a rule's state, from any process, without changing it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::task::block_in_place;
use utoipa::ToSchema;
use watchword_engine::compile::Sends;
use watchword_engine::detect::trace::Item;
use watchword_engine::row::Row;
use watchword_engine::syntax::quote_name;
use watchword_engine::{Change, Detector, Op, Watched};

use watchword_engine::sources::{of_table, query_at};

use super::listing::Listing;
use super::questions;
use crate::catalog::Resolver;
use crate::definitions::Error;
use crate::postgres::{self, PgPool};
use crate::source::Evaluator;
use crate::source::site::PART;
use crate::source::{Position, SILENCE, SitePosition, Sources};
use crate::store::feeds::{self, Feed};
use crate::store::rules::{Definition, StoredRule};
use crate::store::shelf::Shelf;
use crate::store::state;
use crate::task::boxed;

/// A row to try a rule on.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// One of the rule's tables, with or without its schema.
    table: String,
    /// The row after, or before for a delete. Columns that are left out are NULL.
    #[schema(value_type = Object)]
    row: Map<String, Value>,
    /// `insert`, `update` or `delete`. By default, the first of these that the rule watches.
    op: Option<String>,
    /// For an update, the columns that had other values before it.
    #[schema(value_type = Option<Object>)]
    old: Option<Map<String, Value>>,
}

/// Refuses a rule that a site runs.
pub async fn check_is_here(pool: &PgPool, rule: &StoredRule) -> Result<(), Error> {
    if let [
        (Feed::Site { source, sends: Sends::Firings }, Position::Site(SitePosition { part, .. })),
    ] = &feeds::of_shard(pool, rule.shard).await?[..]
    {
        return Err(Error::Conflict(format!(
            "the site {source} runs this rule and holds its partial matches; ask it about its rule {PART}{part}"
        )));
    }
    Ok(())
}

/// A page of what a rule holds. A large state is restored for that only if no agent can give it.
#[boxed]
pub async fn list(
    pool: &PgPool,
    sources: &Sources,
    rule: &StoredRule,
    listing: Listing,
) -> Result<Vec<Value>, Error> {
    let answer = match state::is_small(pool, rule.id).await? {
        true => None,
        false => questions::list(pool, &rule.name, listing.clone()).await?,
    };
    let page = match answer {
        Some(page) => page,
        None => {
            let detector = detector(pool, sources, rule).await?;
            block_in_place(move || listing.of(&detector))
                .map_err(|error| Error::Unavailable(error.to_string()))?
        }
    };
    Ok(if let Value::Array(items) = page { items } else { Vec::new() })
}

/// The same for a listing of the events that wait.
pub async fn waiting(
    pool: &PgPool,
    sources: &Sources,
    rule: &StoredRule,
    listing: Listing,
) -> Result<Vec<Item>, Error> {
    let items = list(pool, sources, rule, listing).await?;
    serde_json::from_value(items.into()).map_err(|error| Error::Unavailable(error.to_string()))
}

/// A copy of the rule's detector as of its shard's last commit.
#[boxed]
async fn detector(pool: &PgPool, sources: &Sources, rule: &StoredRule) -> Result<Detector, Error> {
    check_is_here(pool, rule).await?;
    let Definition { exact, known, .. } = &rule.definition;
    let plan = match Resolver::new(sources.clone()).compile(exact).await.map_err(Error::from) {
        // A broken rule goes on with the plan that it had.
        Err(refused @ (Error::Refused(_) | Error::Source(_))) => {
            crate::catalog::compile_stored(pool, exact, known).await?.map_err(|_| refused)?.plan
        }
        other => other?.plan,
    };
    match state::restore(pool, rule.id, Arc::clone(&plan), SILENCE).await? {
        Ok(Some((mut detector, _))) => {
            detector.set_shelf(Arc::new(Shelf::to_read(pool, rule.id, SILENCE)));
            Ok(detector)
        }
        // State of another shape is about to be discarded.
        Ok(None) | Err(watchword_engine::detect::StateError::OtherShape) => {
            Ok(Detector::new(plan, rule.updated_at.timestamp_micros()))
        }
        Err(error) => Err(Error::Conflict(format!("the rule {:?} is broken: {error}", rule.name))),
    }
}

/// Why a made-up row would or would not fire a rule now.
#[boxed]
pub async fn try_row(
    pool: &PgPool,
    sources: &Sources,
    rule: &StoredRule,
    trial: Trial,
) -> Result<Value, Error> {
    let detector = detector(pool, sources, rule).await?;
    let plan = Arc::clone(detector.plan());
    let is_meant = |watched: &&Watched| {
        let table = &watched.table;
        [&*watched.name, &table.name, &format!("{}.{}", table.schema, table.name)]
            .contains(&trial.table.as_str())
    };
    let watched = plan.tables().iter().find(is_meant).ok_or_else(|| {
        let names: Vec<_> = plan.tables().iter().map(|watched| &*watched.name).collect();
        Error::Invalid(format!(
            "the rule does not watch {:?}; its tables are: {}",
            trial.table,
            names.join(", ")
        ))
    })?;
    let op = [Op::Insert, Op::Update, Op::Delete].into_iter().find(|op| match &trial.op {
        Some(name) => op.name().eq_ignore_ascii_case(name),
        None if trial.old.is_some() => *op == Op::Update,
        None => watched.ops.contains(op),
    });
    let op = op.ok_or_else(|| Error::Invalid("op must be insert, update or delete".into()))?;
    let mut before = trial.row.clone();
    before.extend(trial.old.unwrap_or_default());
    let old = if op == Op::Insert { None } else { Some(row(sources, watched, before).await?) };
    let new = if op == Op::Delete { None } else { Some(row(sources, watched, trial.row).await?) };
    let change = Change::of_row(
        watched.name.clone(),
        crate::store::clock::now().timestamp_micros(),
        old,
        new,
    );
    block_in_place(|| detector.try_row(change, &mut Evaluator::new(sources.clone())))
        .map_err(|error| Error::Unavailable(error.to_string()))
}

/// PostgreSQL reads the values, so they mean what they would in the table.
async fn row(
    sources: &Sources,
    watched: &Watched,
    values: Map<String, Value>,
) -> Result<Row, Error> {
    let layout = &watched.table.layout;
    if let Some(unknown) = values.keys().find(|name| layout.position(name).is_none()) {
        let known: Vec<_> = layout.columns.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::Invalid(format!(
            "{} has no column {unknown:?}; its columns are: {}",
            watched.name,
            known.join(", ")
        )));
    }
    let (source, table) = of_table(&watched.name);
    // The table may have columns that are left out of capture.
    let columns = layout.columns.iter().map(|column| format!("r.{}", quote_name(&column.name)));
    let sql = format!(
        "SELECT ROW({}) FROM json_populate_record(NULL::{table}, $1::json) r",
        Vec::from_iter(columns).join(", ")
    );
    let sql = query_at(source, &sql);
    let texts = match sources.compute(&sql, &Value::Object(values).to_string(), "UTC").await {
        Err(postgres::Error::Statement { message, .. }) => {
            return Err(Error::Invalid(format!("row: {message}")));
        }
        other => other?,
    };
    let text = texts.into_iter().flatten().next().unwrap_or_default();
    Row::parse(Arc::new(layout.clone()), &text)
        .map_err(|error| Error::Unavailable(error.to_string()))
}
