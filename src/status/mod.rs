//! How the whole installation is doing. All of it comes from the database, so every process gives
//! the same answer.

mod attention;
pub mod doctor;
mod metrics;
pub mod presence;
pub mod restore;

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

pub use attention::withheld_firings;
pub use metrics::metrics;

use watchword_engine::sources::HOME;

use crate::definitions::Error;
use crate::notification;
use crate::postgres::PgPool;
use crate::source::Position;
use crate::source::database::{self, CaptureProblem, Gap, SourceHealth};
use crate::store::sources::Standing;
use crate::store::{self, agents, needs, shards};
use crate::task::boxed;
use attention::Attention;

/// How long late events, errors and drops stay on the list of what needs attention.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

/// What ends a deadline's wait for a transaction.
pub const ENDS_WAIT: &str =
    "the rule goes on when that ends, or else after its max_wait with firings that are a maybe";

/// How the installation is doing.
#[derive(Serialize, ToSchema)]
pub struct Status {
    /// Of the process that answers.
    version: &'static str,
    /// The running processes.
    agents: Vec<Agent>,
    sources: Vec<Database>,
    shards: Vec<Shard>,
    rules: RuleCounts,
    deliveries: DeliveryCounts,
    /// What is wrong, errors first. Empty when all is well.
    attention: Vec<Attention>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AgentStatus)]
struct Agent {
    id: String,
    /// `trigger`, `action` or both.
    kinds: Vec<String>,
    host: String,
    version: String,
    started_at: DateTime<Utc>,
    seen_at: DateTime<Utc>,
    /// The ids of the shards that it runs.
    shards: Vec<i32>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = SourceStatus)]
struct Database {
    name: String,
    /// The age of the oldest change that some shard has yet to read.
    lag_seconds: f64,
    log_bytes: i64,
    /// The size at which its log stops growing if nobody reads it. Null if it has no log.
    max_log_bytes: Option<i64>,
    /// `on`, `off` while it is switched off, `broken` while some table's changes are not captured, or
    /// `unreachable`.
    capture: &'static str,
    /// Up to 100 times of the last week in which changes may have been missed, newest first.
    gaps: Vec<Gap>,
    #[serde(skip)]
    problems: Vec<CaptureProblem>,
    /// Why it, or a table of it that is polled, cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ShardStatus)]
struct Shard {
    id: i32,
    /// False for the shard of one rule that reads more than the home log, or has proved slow.
    shared: bool,
    /// The id of the agent that runs it.
    agent: Option<String>,
    /// How many rules it has.
    rules: i64,
    /// Its rule, if it has only one.
    rule: Option<String>,
    /// The age of the oldest change that it has yet to read.
    lag_seconds: f64,
}

#[derive(Serialize, ToSchema)]
struct RuleCounts {
    active: usize,
    paused: usize,
    broken: usize,
}

#[derive(Serialize, ToSchema)]
struct DeliveryCounts {
    pending: i64,
    dead: i64,
}

/// All that is read for one answer.
struct Facts {
    /// Why the database is held as a copy.
    held_because: Option<String>,
    agents: Vec<agents::Agent>,
    unmet: Vec<needs::Unmet>,
    sources: Vec<Database>,
    shards: Vec<Shard>,
    rules: Vec<store::status::Rule>,
    queues: Vec<store::status::Queue>,
    held: Vec<store::holds::Held>,
    /// The streams that have lately gone on without messages.
    gapped_streams: Vec<String>,
}

impl Facts {
    #[boxed]
    async fn read(pool: &PgPool, home: &database::Database) -> Result<Facts, Error> {
        let merging = store::feeds::lags(pool).await?;
        let logs = store::feeds::of_source(pool, HOME).await?.into_iter();
        let logs = logs.filter(|(shard, ..)| merging.iter().all(|lag| lag.shard != *shard));
        let (ids, cursors): (Vec<_>, Vec<_>) = logs
            .filter_map(|(shard, _, position)| match position {
                Position::Log(log) => Some((shard, log.cursor)),
                _ => None,
            })
            .unzip();
        let lags: HashMap<_, _> = ids.into_iter().zip(home.lags(&cursors).await?).collect();
        let SourceHealth { capturing, log_bytes, max_log, gaps, problems, .. } =
            home.health().await?;
        let conn = &mut *pool.acquire().await?;
        let rules = store::status::rules(&mut *conn, RECENT).await?;
        let shards = shards::survey(&mut *conn).await?.into_iter().map(|shard| Shard {
            id: shard.id,
            shared: shard.is_shared,
            agent: shard.holder,
            rules: shard.rules,
            rule: shard.rule,
            lag_seconds: (lags.get(&shard.id).copied())
                .or_else(|| Some(merging.iter().find(|lag| lag.shard == shard.id)?.seconds))
                .unwrap_or(0.0),
        });
        let unread = |source: &str| {
            merging.iter().filter(|lag| lag.source == source).find_map(|lag| lag.problem.clone())
        };
        let mut of_rules = rules.iter().filter_map(|rule| rule.capture_problem.as_deref());
        let is_broken = of_rules.any(|problem| notification::source_of(problem) == HOME);
        let source = Database {
            name: HOME.into(),
            lag_seconds: lags.values().copied().fold(0.0, f64::max),
            log_bytes,
            max_log_bytes: Some(max_log),
            capture: match (capturing, is_broken) {
                (false, _) => "off",
                (true, true) => "broken",
                (true, false) => "on",
            },
            gaps,
            problems,
            problem: unread(HOME),
        };
        let mut others = store::sources::list(&mut *conn, None, i64::MAX).await?;
        others.retain(|other| other.name != source.name);
        let others = others.into_iter().map(|other| {
            let lags = merging.iter().filter(|lag| lag.source == other.name).map(|lag| lag.seconds);
            let Standing { problem, log_bytes, max_log_bytes, is_switched_off, .. } =
                other.standing.0;
            let problem = problem.or_else(|| unread(&other.name));
            Database {
                lag_seconds: lags.fold(0.0, f64::max),
                name: other.name,
                log_bytes: log_bytes.unwrap_or(0),
                max_log_bytes,
                capture: match (&problem, is_switched_off) {
                    (Some(_), _) => "unreachable",
                    (None, true) => "off",
                    (None, false) => "on",
                },
                gaps: Vec::new(),
                problems: Vec::new(),
                problem,
            }
        });
        let agents = agents::live(&mut *conn).await?;
        Ok(Facts {
            held_because: store::home::held_because(&mut *conn).await?,
            unmet: needs::unmet(needs::all(&mut *conn).await?, &agents),
            agents,
            sources: [source].into_iter().chain(others).collect(),
            gapped_streams: store::streams::with_gaps(&mut *conn, RECENT).await?,
            shards: shards.collect(),
            rules,
            held: store::holds::all(&mut *conn).await?,
            queues: store::status::queues(conn).await?,
        })
    }

    fn rule_counts(&self) -> RuleCounts {
        let broken = self.rules.iter().filter(|rule| is_broken(rule)).count();
        let paused = self.rules.iter().filter(|rule| rule.paused && !is_broken(rule)).count();
        RuleCounts { active: self.rules.len() - broken - paused, paused, broken }
    }

    /// How many processes run an agent of this kind.
    fn running(&self, kind: &str) -> usize {
        self.agents.iter().flat_map(|agent| &agent.identity.kinds).filter(|it| *it == kind).count()
    }
}

fn is_broken(rule: &store::status::Rule) -> bool {
    rule.problem.is_some() || rule.capture_problem.is_some()
}

pub async fn status(pool: &PgPool, home: &database::Database) -> Result<Status, Error> {
    let facts = Facts::read(pool, home).await?;
    let (rules, attention) = (facts.rule_counts(), attention::shortened(attention::list(&facts)));
    let Facts { agents, sources, shards, queues, .. } = facts;
    let agents = agents.into_iter().map(|agents::Agent { identity, seen_at, .. }| {
        let agents::Identity { id, kinds, host, version, started_at, .. } = identity;
        let held = shards.iter().filter(|shard| shard.agent.as_ref() == Some(&id));
        let shards = held.map(|shard| shard.id).collect();
        Agent { id, kinds, host, version, started_at, seen_at, shards }
    });
    Ok(Status {
        version: env!("CARGO_PKG_VERSION"),
        agents: agents.collect(),
        sources,
        shards,
        rules,
        deliveries: DeliveryCounts {
            pending: queues.iter().map(|queue| queue.pending).sum(),
            dead: queues.iter().map(|queue| queue.dead).sum(),
        },
        attention,
    })
}
