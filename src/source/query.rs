//! A `DEFINE QUERY` as a source. Each run is one item, which holds the whole result.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::{sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use watchword_engine::limits::QUERY_ROWS;
use watchword_engine::row::{Layout, Row, Table, literals};
use watchword_engine::sources::query_at;
use watchword_engine::syntax::quote_name;
use watchword_engine::{Plan, Time};

use super::{Batch, Content, Demand, Item, Position, Source, Sources, Watermark};
use crate::postgres::Error;
use crate::task::{lock, spawn};

/// A barrier waits so long for a run that has just begun, and no longer.
const MOMENT: Duration = Duration::from_secs(1);

/// All that decides what a run gives, and when the next is due.
#[derive(Clone, PartialEq)]
pub struct Query {
    sql: String,
    layout: Arc<Layout>,
    zone: &'static str,
    period: Duration,
    timeout: Duration,
}

/// What a run gave, or why it failed.
pub type Outcome = Arc<Result<Vec<Row>, String>>;

#[derive(Clone)]
struct Run {
    began: Instant,
    time: Time,
    outcome: Outcome,
}

/// Whoever holds the lock runs the query, so runs never overlap.
type Latest = tokio::sync::Mutex<Option<Run>>;

/// The last run of each query that this process has, for all the rules that share it.
#[derive(Default)]
pub(super) struct Shared(Mutex<Vec<(Query, Weak<Latest>)>>);

pub(super) struct Results {
    sources: Sources,
    name: Arc<str>,
    query: Option<(Query, Arc<Latest>)>,
    /// Only a run that began later is new to this reader.
    seen: Instant,
    due: Instant,
    running: Option<AbortOnDropHandle<Result<Run, Error>>>,
    ended: Option<Result<Run, Error>>,
}

impl Query {
    /// `None` for a table that is no query.
    pub fn of(table: &Table, plan: &Plan) -> Option<Query> {
        let query = table.query.as_ref()?;
        let columns = table.layout.columns.iter().map(|it| format!("q.{}", quote_name(&it.name)));
        let (columns, most) = (Vec::from_iter(columns).join(", "), QUERY_ROWS + 1);
        // As one value, since a message for each row would cost both sides more than the query does.
        let sql = format!(
            "SELECT pg_catalog.string_agg(ROW({columns})::text, '') FROM (SELECT * FROM {} q LIMIT {most}) q",
            query.select
        );
        let duration = |micros: i64| Duration::from_micros(micros.unsigned_abs());
        Some(Query {
            sql: query_at(table.source.as_deref(), &sql),
            layout: Arc::new(table.layout.clone()),
            zone: plan.zone(),
            period: duration(query.period),
            timeout: duration(plan.timeout(query)),
        })
    }

    async fn run(&self, sources: &Sources) -> Result<Vec<Row>, String> {
        let texts = sources.compute_within(&self.sql, "", self.zone, self.timeout).await;
        let texts = texts.map_err(|error| match error.is_timeout() {
            true => format!(
                "took longer than its timeout of {} seconds; make it quicker, or raise the timeout with USING",
                self.timeout.as_secs_f64()
            ),
            false => format!("failed: {error}"),
        })?;
        let text = texts.into_iter().next().flatten().unwrap_or_default();
        let literals = Vec::from_iter(literals(&text));
        if literals.len() > QUERY_ROWS {
            return Err(format!(
                "gave more than {QUERY_ROWS} rows; have its WHERE keep only those that the rule is about"
            ));
        }
        let rows = literals.into_iter().map(|text| Row::parse(self.layout.clone(), text));
        rows.collect::<Result<_, _>>()
            .map_err(|error| format!("gave a row that cannot be read: {error}"))
    }
}

impl Shared {
    fn latest(&self, query: &Query) -> Arc<Latest> {
        let mut all = lock(&self.0);
        all.retain(|(_, latest)| latest.strong_count() > 0);
        let known = all.iter().filter(|(other, _)| other == query).find_map(|(_, it)| it.upgrade());
        known.unwrap_or_else(|| {
            let new = Arc::default();
            all.push((query.clone(), Arc::downgrade(&new)));
            new
        })
    }
}

impl Source for Results {
    fn next<'a>(&'a mut self, demand: &'a Demand) -> BoxFuture<'a, Result<Batch, Error>> {
        Box::pin(self.read(demand))
    }

    fn changed(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            match (&self.query, &self.running) {
                (None, _) => std::future::pending().await,
                (_, None) => sleep_until(self.due.into()).await,
                _ => self.wait().await,
            }
        })
    }

    fn rewind(&mut self, _: &Position) {
        self.due = Instant::now();
    }
}

impl Results {
    pub fn new(sources: &Sources, name: &str) -> Self {
        let (sources, now) = (sources.clone(), Instant::now());
        Self {
            sources,
            name: name.into(),
            query: None,
            seen: now,
            due: now,
            running: None,
            ended: None,
        }
    }

    async fn read(&mut self, demand: &Demand) -> Result<Batch, Error> {
        let (as_of, wanted) = (Instant::now(), demand.interest.queries.get(&self.name));
        if wanted != self.query.as_ref().map(|(query, _)| query) {
            let query = wanted.map(|query| (query.clone(), self.sources.queries.latest(query)));
            *self = Self { query, seen: as_of, due: as_of, ..Self::new(&self.sources, &self.name) };
        }
        let mut now = self.sources.home().clock().await?.max(demand.watermark);
        if self.running.is_none() && self.ended.is_none() && self.due <= Instant::now() {
            self.start();
            let _ = timeout(MOMENT, self.wait()).await;
        }
        let mut batch = Batch::default();
        if let Some(Run { began, time, outcome }) = self.ended.take().transpose()? {
            let period = self.query.as_ref().map(|(query, _)| query.period).unwrap_or_default();
            (self.seen, self.due) = (began, began + period);
            // Another run may be due already, and must come before time passes.
            now = time.max(demand.watermark);
            let content = Content::Result(self.name.clone(), outcome);
            batch.end = Some(Position::Query);
            batch.items.push_back(Item { time: now, seq: 0, is_boundary: true, content });
        } else if self.running.is_some() {
            // What falls due during a run is judged by its result.
            now = demand.watermark;
        }
        batch.watermark = Some(Watermark { time: now, error: 0, as_of: Some(as_of) });
        Ok(batch)
    }

    fn start(&mut self) {
        let Some((query, latest)) = self.query.clone() else { return };
        let (sources, seen) = (self.sources.clone(), self.seen);
        self.running = Some(AbortOnDropHandle::new(spawn(async move {
            let mut latest = latest.lock().await;
            let is_new = |run: &&Run| run.began > seen && run.began.elapsed() < query.period;
            if let Some(run) = latest.as_ref().filter(is_new) {
                return Ok(run.clone());
            }
            let (began, time) = (Instant::now(), sources.home().clock().await?);
            let outcome = Arc::new(query.run(&sources).await);
            Ok(latest.insert(Run { began, time, outcome }).clone())
        })));
    }

    /// It is safe to cancel.
    async fn wait(&mut self) {
        let Some(running) = &mut self.running else { return };
        let ended = running.await.unwrap_or_else(|error| Err(Error::Refused(error.to_string())));
        (self.running, self.ended) = (None, Some(ended));
    }
}
