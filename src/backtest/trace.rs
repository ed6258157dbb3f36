//! A short backtest that tells what became of each row, for what a rule's record lacks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use watchword_engine::compile::{Replayable, replayable};
use watchword_engine::detect::trace::Item;
use watchword_engine::row::Column;
use watchword_engine::{Plan, Time};

use super::tracer::Tracer;
use super::{Backtests, Summary, Task, job};
use crate::catalog::{self, Resolver};
use crate::definitions::Error;
use crate::store::clock;
use crate::task::lock;

const LONGEST: Duration = Duration::from_secs(5);
/// How far to each side of a moment rows are read, beyond the rule's own windows.
const MARGIN: Time = 3_600_000_000;

/// What a replay found.
pub struct Replayed {
    /// Oldest first.
    pub items: Vec<Item>,
    /// Whether the rows had times.
    pub is_timed: bool,
    /// Whether each row was judged alone, as the pattern cannot be replayed.
    pub is_alone: bool,
}

impl Backtests {
    /// Replays a rule over the rows of a key, or those around a moment. The inner error says why it cannot.
    pub async fn trace(
        &self,
        exact: &str,
        key: Option<Vec<Value>>,
        around: Option<Time>,
    ) -> Result<Result<Replayed, String>, Error> {
        let (rule, is_alone) = match self.replayable_or_alone(exact).await? {
            Ok(found) => found,
            Err(why) => return Ok(Err(why)),
        };
        let plan = Arc::clone(&rule.compiled.plan);
        let is_timed = rule.times.iter().all(|times| !times.is_empty());
        let around = around.filter(|_| is_timed);
        let (now, reach) = (clock::now().timestamp_micros(), plan.stated_span() + MARGIN);
        let to = around.map_or(now, |moment| now.min(moment + reach));
        let only = |table| key.as_ref().map_or(Vec::new(), |key| only(&plan, table, key, is_alone));
        let only = (0..plan.tables().len()).map(only).collect();
        let task = Arc::new(Task {
            id: String::new(),
            rule,
            from: around.map(|moment| (moment - reach).min(to - 1)),
            to: Some(to).filter(|_| is_timed),
            tracer: Some(Tracer { key, around, is_alone, only, told: Mutex::default() }),
        });
        let cancel = self.stop.child_token();
        // It also stops when nobody waits for it any more.
        let _stop = cancel.clone().drop_guard();
        let progress = watch::Sender::new(Summary::default());
        let replay = self.jobs.spawn(job::replay(self.clone(), task.clone(), progress, cancel));
        Ok(match tokio::time::timeout(LONGEST, replay).await {
            Ok(Ok(Ok(()))) => {
                let told = task.tracer.iter().flat_map(|it| std::mem::take(&mut lock(&it.told).1));
                Ok(Replayed { items: told.collect(), is_timed, is_alone })
            }
            Ok(Ok(Err(error))) => Err(task.discreet(error.to_string())),
            Ok(Err(_)) => Err("Watchword failed while running it".into()),
            Err(_) => Err(format!(
                "it took more than {} seconds; an index on the key's columns or on the time would help",
                LONGEST.as_secs()
            )),
        })
    }

    /// Where a pattern cannot be replayed, the rows of the tables that it watches for inserts can still be judged.
    async fn replayable_or_alone(
        &self,
        exact: &str,
    ) -> Result<Result<(Replayable, bool), String>, Error> {
        let mut resolver = Resolver::stored(&self.pool, &self.sources).await?;
        resolver.catalog.actions = None;
        let why = match resolver.resolve(|catalog| replayable(exact, catalog)).await {
            Ok(rule) if rule.times.is_empty() => return Ok(Err("the rule reads no table".into())),
            Ok(rule) if rule.has_no_past() => "the alert has no OCCURS AT".into(),
            Ok(rule) => return Ok(Ok((rule, false))),
            Err(catalog::Error::Refused(diagnostics)) => catalog::summary(&diagnostics),
            Err(other) => return Ok(Err(Error::from(other).to_string())),
        };
        let Ok(compiled) = resolver.compile(exact).await else { return Ok(Err(why)) };
        let tables = compiled.plan.tables();
        let has_inserts = |table: &watchword_engine::Watched| {
            compiled.plan.steps_on(&table.name, watchword_engine::Op::Insert).next().is_some()
        };
        if tables.iter().any(|it| it.table.query.is_some()) || !tables.iter().any(has_inserts) {
            return Ok(Err(why));
        }
        let times = vec![Vec::new(); tables.len()];
        Ok(Ok((Replayable { compiled, times, zone: "UTC" }, true)))
    }
}

/// The values by which the database can leave out the rows of other keys.
fn only(plan: &Plan, table: usize, key: &[Value], is_alone: bool) -> Vec<(Column, String)> {
    let (mut columns, table) = (plan.key_columns(table), &plan.tables()[table].table);
    if plan.key_names().is_empty() && (is_alone || plan.is_stateless()) {
        let column = |name: &String| table.column(name).filter(|it| !table.hides(it));
        columns = table.primary_key.iter().map(column).collect();
    }
    let text = |value: &Value| match value {
        Value::String(text) if text != "*" => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let pairs = columns.into_iter().zip(key);
    pairs.filter_map(|(column, value)| Some((column?.clone(), text(value)?))).collect()
}
