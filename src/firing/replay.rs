//! Runs the actions of stored firings now, as their rule calls them today.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use watchword_engine::detect::{Evaluated, Record};
use watchword_engine::row::parse_json;
use watchword_engine::{Plan, compile};

use super::Firing;
use crate::maps::IntoMap;
use crate::postgres::PgPool;
use crate::store::deliveries::{ArgQuery, Call};
use crate::store::firings::{self, Body, Filter, OfAlert, Replayable};
use crate::store::rules::StoredRule;
use crate::task::boxed;

/// So many firings are replayed in one transaction.
const BATCH: i64 = 500;

/// Replays one rule's firings.
pub struct Replayer(Arc<Plan>);

#[derive(Default)]
pub struct Replayed {
    pub count: u64,
    /// The ids of the last batch's new deliveries.
    pub deliveries: Vec<String>,
    /// How many were left as they are, as they lack what an argument reads.
    pub failed: u64,
    /// The id of the first of those, and what it lacks.
    pub failure: Option<(String, String)>,
}

impl Replayer {
    /// It asks no source anything, so it also serves a rule that is broken.
    pub fn of(rule: &StoredRule) -> Result<Replayer, String> {
        let (name, definition) = (&rule.name, &rule.definition);
        let compiled = compile(&definition.exact, &definition.known.catalog());
        let plan = compiled.map_err(|_| format!("the rule {name:?} must be put again first"))?.plan;
        if plan.actions().next().is_none() {
            return Err(format!("the rule {name:?} has no DO, so there is nothing to run"));
        }
        Ok(Replayer(plan))
    }

    /// Replays the filter's firings, oldest first. Only one that is asked for by its id is replayed
    /// a second time, so a call that was cut short can be repeated.
    #[boxed]
    pub async fn run(
        &self,
        pool: &PgPool,
        filter: &Filter<'_>,
        is_dry_run: bool,
    ) -> sqlx::Result<Replayed> {
        // The actions may cause more firings that fit the filter.
        let (mut after, last) = (0, firings::newest(pool).await?);
        let mut replayed = Replayed::default();
        loop {
            let mut tx = pool.begin().await?;
            let batch = firings::to_replay(&mut tx, filter, (after, last), BATCH).await?;
            let Some(end) = batch.last() else { return Ok(replayed) };
            after = end.seq;
            let mut called = Vec::new();
            for firing in &batch {
                match self.calls(firing) {
                    Ok(calls) => called.push((firing, calls)),
                    Err(why) => {
                        replayed.failed += 1;
                        replayed.failure.get_or_insert((firing.id.clone(), why));
                    }
                }
            }
            replayed.count += called.len() as u64;
            if !is_dry_run {
                replayed.deliveries = firings::replay(&mut tx, &called).await?;
            }
            tx.commit().await?;
        }
    }

    fn calls(&self, firing: &Replayable) -> Result<Vec<Call>, String> {
        let unreadable = |error| format!("it cannot be read: {error}");
        let body: Body = serde_json::from_str(&firing.body).map_err(unreadable)?;
        let events = body.events.iter().map(|event| parse_json(event.get()));
        let events = events.collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
        let read = |text: &String| serde_json::from_str::<BTreeMap<_, _>>(text).ok();
        let kept = firing.kept.iter().chain(&firing.pending).filter_map(read).flatten().into_map();
        let record = Record {
            events: &events,
            intervals: &body.intervals,
            end: body.span[1].timestamp_micros(),
            kept: &kept,
            alert: body.alert.as_ref().map(|alert| (alert.id.as_str(), alert.occasion())),
        };
        let occasion = body.alert.as_ref().map(OfAlert::occasion);
        Ok(super::signed(self.0.recall(&record)?.into_iter().map(call), &self.0, occasion))
    }
}

fn call((action, args): (&str, Vec<Evaluated>)) -> Call {
    let mut queries = Vec::new();
    let args = args.into_iter().enumerate().map(|(position, argument)| match argument {
        Evaluated::Value(value) => value,
        Evaluated::Query { sql, input } => {
            queries.push(ArgQuery { position, sql, input });
            Value::Null
        }
    });
    let call = Call::new(action.into(), args.collect());
    Call { queries, ..call }
}

/// JSON of a firing's arguments for a replay: those that are kept `for_good`, or else the others.
pub(super) fn to_keep(Firing { plan, calls, body, .. }: &Firing, for_good: bool) -> Option<String> {
    let occasion = body.alert.as_ref().map(OfAlert::occasion);
    let places = calls.iter().flat_map(|call| (0..call.args.len()).map(move |at| (call, at)));
    let wanted =
        plan.arguments(occasion).zip(places).filter(|((_, is_lasting), _)| *is_lasting == for_good);
    let kept = BTreeMap::from_iter(wanted.map(|((text, _), (call, at))| {
        let evaluated = match call.queries.iter().find(|query| query.position == at).cloned() {
            Some(ArgQuery { sql, input, .. }) => Evaluated::Query { sql, input },
            None => Evaluated::Value(call.args[at].clone()),
        };
        (text, evaluated)
    }));
    Some(kept).filter(|kept| !kept.is_empty()).and_then(|kept| serde_json::to_string(&kept).ok())
}
