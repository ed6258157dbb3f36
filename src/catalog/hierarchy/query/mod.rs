//! Cooperative queries: widen a condition step by step until it has enough rows, and rank them.

mod request;
mod steps;

use std::time::Duration;

use serde::Serialize;
use serde_json::Number;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use watchword_engine::compile::{Ladder, Question, condition_parameters, ladder};
use watchword_engine::qualified_name;
use watchword_engine::row::{Hider, Table, parse_json};
use watchword_engine::syntax::quote_name;

pub use request::{Controls, Query};

use self::request::Goal;
use self::steps::Stage;
use super::{Error, decode, names};
use crate::catalog::Resolver;
use crate::postgres::PgPool;
use crate::source::{Reading, Sources};
use crate::store::profiles;
use crate::task::boxed;

/// For all the steps of one query together.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// What a query found, and how.
#[derive(Serialize, ToSchema)]
#[schema(as = QueryAnswer)]
pub struct Answer {
    /// The best first: by the step that let each in, then by nearness.
    #[schema(value_type = Vec<Object>)]
    pub rows: Vec<Box<RawValue>>,
    /// For each row, why it stands where it does.
    pub ranks: Vec<Rank>,
    /// The steps that were taken. There are none if the exact condition was enough.
    pub steps: Vec<Step>,
    /// The condition before any step.
    pub exact: String,
    /// How many rows meet the last condition. Past `limit`, they are not all in `rows`.
    pub count: u64,
    /// Their sum, for `at_least_sum`.
    #[schema(value_type = Option<f64>)]
    pub sum: Option<Number>,
    /// Whether that is enough. If not, nothing more could be widened.
    pub satisfied: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = QueryRank)]
pub struct Rank {
    /// The step that let the row in; 0 if it meets the exact condition.
    pub step: usize,
    /// How far it is from each target in the condition: in kilometres, seconds or the column's unit.
    pub distances: Vec<Option<f64>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = QueryStep)]
pub struct Step {
    /// The columns of the part that was widened.
    pub columns: Vec<String>,
    /// That part before the step.
    pub from: String,
    /// That part after it.
    pub to: String,
    /// How many rows then met the whole condition.
    pub rows: u64,
    /// Their sum, for `at_least_sum`.
    #[schema(value_type = Option<f64>)]
    pub sum: Option<Number>,
}

/// Checks a query without running it. While it has open parameters, the condition is only parsed.
pub async fn check(pool: &PgPool, resolver: Resolver, query: &Query) -> Result<(), Error> {
    let is_complete = query.open_parameters()?.is_empty();
    let mut asked = Asked::new(pool, resolver, query).await?;
    let mut sql = format!("SELECT FROM {}", asked.from);
    if is_complete {
        let exact = steps::stages(&asked.ladder(false).await?, &asked.controls).remove(0);
        sql = asked.totals(&exact);
    }
    let reading = asked.reading().await?;
    reading.columns(&sql).await?;
    Ok(reading.end().await?)
}

/// Runs a query, read-only and under a time limit.
#[boxed]
pub async fn run(pool: &PgPool, sources: &Sources, query: &Query) -> Result<Answer, Error> {
    let mut asked = Asked::new(pool, Resolver::stored(pool, sources).await?, query).await?;
    // Widening may need TAHs to be generated, so first see whether it is called for.
    let mut answer = asked.answer(false).await;
    if answer.as_ref().is_ok_and(|it| !it.satisfied) && asked.controls.relaxation_level != Some(0) {
        answer = asked.answer(true).await;
    }
    answer.map_err(|error| error.discreet(&query.condition, &[&asked.table]))
}

/// The columns that a query reads besides those of its condition, as it or its profile writes them.
pub async fn columns_of_controls(pool: &PgPool, query: &Query) -> Result<Vec<String>, Error> {
    let written = query.columns_read(defaults(pool, query).await?);
    Ok(written.into_iter().flat_map(|name| [names::folded(&name), name]).collect())
}

async fn defaults(pool: &PgPool, query: &Query) -> Result<Controls, Error> {
    let Some(profile) = &query.profile else { return Ok(Controls::default()) };
    let stored = profiles::get(pool, profile).await?;
    Ok(stored.map(|stored| decode(&stored.controls)).transpose()?.unwrap_or_default())
}

impl Query {
    /// The `$parameters$` of its condition that `args` leaves open, in order of first use.
    pub fn open_parameters(&self) -> Result<Vec<String>, Error> {
        let names = condition_parameters(&self.condition);
        let mut names = names.map_err(|fault| Error::Refused(vec![fault]))?;
        names.retain(|name| !self.args.keys().any(|given| given.eq_ignore_ascii_case(name)));
        Ok(names)
    }
}

/// A query with its names looked up.
struct Asked<'a> {
    query: &'a Query,
    table: Table,
    from: String,
    controls: Controls,
    goal: Goal,
    resolver: Resolver,
}

impl<'a> Asked<'a> {
    async fn new(pool: &PgPool, resolver: Resolver, query: &'a Query) -> Result<Asked<'a>, Error> {
        let table = names::table(resolver.sources(), &query.table).await?;
        let from = qualified_name(&table.schema, &table.name);
        let of_table =
            resolver.catalog.concepts.iter().filter(|concept| concept.table == table.full_name());
        let subjects: Vec<_> = of_table.map(|concept| concept.subject.as_str()).collect();
        let controls = query.controls(&table, &subjects, defaults(pool, query).await?)?;
        Ok(Asked { query, goal: query.goal(&table)?, table, from, controls, resolver })
    }

    async fn reading(&self) -> Result<Reading, Error> {
        Ok(self.resolver.sources().reading(self.table.source.as_deref(), TIME_LIMIT).await?)
    }

    async fn ladder(&mut self, widen: bool) -> Result<Ladder, Error> {
        let Asked { query, table, controls, resolver, .. } = self;
        let question = Question {
            table: &table.full_name(),
            condition: &query.condition,
            values: &query.args,
            tahs: &query.use_tah,
            audience: (&query.profile, &query.context),
            widens: &|columns| widen && controls.allow(columns),
        };
        resolver.resolve(|catalog| ladder(&question, catalog)).await
    }

    async fn answer(&mut self, widen: bool) -> Result<Answer, Error> {
        let ladder = self.ladder(widen).await?;
        let mut stages = steps::stages(&ladder, &self.controls);
        stages.truncate(if widen { usize::MAX } else { 1 });
        let reading = self.reading().await?;
        // A policy that is meant for the application may fail for us, and say nothing of the cure.
        reading.columns(&format!("SELECT FROM {}", self.from)).await?;
        let (mut steps, mut count, mut sum) = (Vec::new(), 0, None);
        for stage in &stages {
            let totals = reading.rows(&self.totals(stage)).await?.concat();
            count = totals[0].as_ref().and_then(|count| count.parse().ok()).unwrap_or(0);
            sum = totals[1].as_ref().and_then(|sum| sum.parse().ok());
            if let Some((columns, from, to)) = stage.change.clone() {
                steps.push(Step { columns, from, to, rows: count, sum: sum.clone() });
            }
            if self.goal.is_met(count, sum.as_ref()) {
                break;
            }
        }
        let (rows, ranks) = self.ranked(&reading, &ladder, &stages[..=steps.len()]).await?;
        reading.end().await?;
        let (exact, satisfied) =
            (stages.swap_remove(0).condition, self.goal.is_met(count, sum.as_ref()));
        Ok(Answer { rows, ranks, steps, exact, count, sum, satisfied })
    }

    fn totals(&self, stage: &Stage) -> String {
        let sum = self.goal.sum.as_ref().map_or("NULL".into(), |(column, _)| {
            format!("coalesce(sum({}), 0)", quote_name(column))
        });
        format!("SELECT count(*)::text, {sum}::text FROM {} WHERE {}", self.from, stage.condition)
    }

    async fn ranked(
        &self,
        reading: &Reading,
        ladder: &Ladder,
        stages: &[Stage],
    ) -> Result<(Vec<Box<RawValue>>, Vec<Rank>), Error> {
        let arms =
            (0..).zip(stages).map(|(step, stage)| format!(" WHEN {} THEN {step}", stage.condition));
        let distances = ladder.parts.iter().filter_map(|part| part.distance.as_ref());
        let mut keys = vec![format!("CASE{} END", arms.collect::<String>())];
        keys.extend(distances.map(|distance| format!("({distance})::float8")));
        let shown =
            keys.iter().map(|key| format!(", {key}::text AS \"$rank\"")).collect::<String>();
        keys.extend(self.table.primary_key.iter().map(|column| quote_name(column)));
        let sql = format!(
            "SELECT to_jsonb({}.*)::text AS \"$row\"{shown} FROM {} WHERE {} ORDER BY {} LIMIT {}",
            quote_name(&self.table.name),
            self.from,
            stages.last().map_or("false", |stage| &stage.condition),
            keys.join(", "),
            self.goal.limit,
        );
        let found = reading.rows(&sql).await?.into_iter().map(|row| {
            let mut numbers = row[1..].iter().map(|text| text.as_ref()?.parse::<f64>().ok());
            let step = numbers.next().flatten().unwrap_or(0.0) as usize;
            let rank = Rank { step, distances: numbers.collect() };
            Ok((self.shown(row[0].as_deref().unwrap_or("null"))?, rank))
        });
        found.collect()
    }

    /// A row without the columns that are left out, and with its credentials hidden.
    fn shown(&self, row: &str) -> sqlx::Result<Box<RawValue>> {
        let mut row = parse_json(row).map_err(|error| sqlx::Error::Decode(error.into()))?;
        if let Some(columns) = row.as_object_mut() {
            columns.retain(|name, _| !self.table.listed.excluded.contains(name));
        }
        Hider::default().row(&self.table, &mut row);
        decode(&row.to_string())
    }
}
