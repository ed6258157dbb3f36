//! Stops rules that set themselves off, in the transaction that stores their firings.
//!
//! A stopped firing is still stored, and its deliveries are made dead, so a stop that was wrong
//! loses nothing.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor};
use watchword_engine::Diagnostic;
use watchword_engine::detect::NoticeKind;

use super::NewFiring;
use super::brake::{Brake, DEEP, MaxRate, Timing, Verdict};
use crate::store::locks;
use crate::store::progress::{self, NewNotice};

/// Why a firing's actions are not run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Depth,
    Size,
    Rate,
    Loop,
}

impl Stop {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Depth => "stopped at max_depth: a cascade of rules and SQL actions went too deep",
            Self::Size => {
                "stopped short of max_depth: a deep cascade of rules and SQL actions grew too large"
            }
            Self::Rate => "stopped at max_rate: the rule fired faster than its rate limit",
            Self::Loop => {
                "stopped by the rate limit max_rate = auto: the rule's actions kept setting it off, in a loop"
            }
        }
    }

    fn warning(self) -> Diagnostic {
        let (code, advice) = match self {
            Self::Depth => {
                ("max_depth", "give the rule a condition that ends the cascade, or raise max_depth")
            }
            Self::Size => (
                "max_depth",
                "give the rule a condition that ends the cascade, raise max_depth, or set max_rate",
            ),
            Self::Rate => ("max_rate", "raise max_rate, unless the rule is in a loop"),
            Self::Loop => {
                ("max_rate", "give the rule a condition that ends the loop, or set max_rate = none")
            }
        };
        let hint = format!(
            "{advice}. What was stopped is in /v1/deliveries?state=dead; put the rule again to clear this"
        );
        Diagnostic {
            code: code.into(),
            message: self.reason().into(),
            hint: Some(hint),
            line: 1,
            column: 1,
            length: 1,
        }
    }
}

/// Judges each firing, holds the deliveries of rules that are being tried, and tells each rule what
/// was stopped. Only the holder of a rule's shard gets here, so its brake has one writer.
pub async fn judge(
    tx: &mut PgConnection,
    firings: &[NewFiring],
) -> sqlx::Result<Vec<Option<Stop>>> {
    let mut stops = vec![None; firings.len()];
    let mut limited = BTreeMap::<&str, Vec<usize>>::new();
    for (index, firing) in firings.iter().enumerate().filter(|(_, firing)| !firing.calls.is_empty())
    {
        match firing.limits.max_rate {
            _ if firing.depth >= firing.limits.max_depth => stops[index] = Some(Stop::Depth),
            MaxRate::None => {}
            // What our own SQL actions cause is counted exactly, by its depth.
            MaxRate::Auto if (1..DEEP).contains(&firing.depth) => {}
            MaxRate::Auto | MaxRate::Fixed(..) => {
                limited.entry(&firing.rule).or_default().push(index)
            }
        }
    }
    if !limited.is_empty() {
        let rules = Vec::from_iter(limited.keys().copied());
        let mut states = Vec::new();
        for ((now, state), indexes) in load(tx, &rules).await?.into_iter().zip(limited.values()) {
            let mut brake: Brake =
                state.and_then(|state| serde_json::from_str(&state).ok()).unwrap_or_default();
            let outside = indexes.iter().map(|index| &firings[*index]).rfind(|firing| {
                firing.depth == 0 && matches!(firing.limits.max_rate, MaxRate::Auto)
            });
            let is_loop = match outside {
                Some(last) => round(tx, &mut brake, now, last).await? == Verdict::Stop,
                None => false,
            };
            for &index in indexes {
                let NewFiring { depth, limits, .. } = firings[index];
                stops[index] = match limits.max_rate {
                    MaxRate::Fixed(count, per) => {
                        (!brake.admit(now, count, per)).then_some(Stop::Rate)
                    }
                    _ if depth == 0 => is_loop.then_some(Stop::Loop),
                    _ => (!brake.admit_deep(now, limits.max_depth)).then_some(Stop::Size),
                };
            }
            states.push(
                serde_json::to_string(&brake).map_err(|error| sqlx::Error::Encode(error.into()))?,
            );
        }
        save(tx, &rules, &states).await?;
    }

    let mut counts = BTreeMap::<_, usize>::new();
    for stopped in
        firings.iter().zip(&stops).filter_map(|(firing, stop)| Some((&firing.rule, (*stop)?)))
    {
        *counts.entry(stopped).or_default() += 1;
    }
    for ((rule, stop), count) in counts {
        report(tx, rule, stop, count).await?;
    }
    Ok(stops)
}

/// Deletes the brakes of rules that are gone, and with them their holds.
pub async fn prune_brakes(db: impl PgExecutor<'_>) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM watchword.brakes WHERE rule NOT IN (SELECT name FROM watchword.rules)")
        .execute(db)
        .await
        .map(drop)
}

/// For each rule, the database's time and the stored brake.
async fn load(tx: &mut PgConnection, rules: &[&str]) -> sqlx::Result<Vec<(i64, Option<String>)>> {
    sqlx::query_as(
        "SELECT (extract(epoch FROM statement_timestamp()) * 1e6)::int8,
                (SELECT state FROM watchword.brakes b WHERE b.rule = t.rule)
         FROM unnest($1::text[]) WITH ORDINALITY AS t (rule, n) ORDER BY n",
    )
    .bind(rules)
    .fetch_all(tx)
    .await
}

async fn save(tx: &mut PgConnection, rules: &[&str], states: &[String]) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO watchword.brakes (rule, state) SELECT * FROM unnest($1::text[], $2::text[])
         ON CONFLICT (rule) DO UPDATE SET state = excluded.state",
    )
    .bind(rules)
    .bind(states)
    .execute(tx)
    .await
    .map(drop)
}

/// Shows the brake a round that ends with `last`, and starts or ends the hold that it asks for.
async fn round(
    tx: &mut PgConnection,
    brake: &mut Brake,
    now: i64,
    last: &NewFiring,
) -> sqlx::Result<Verdict> {
    let timing = match brake.is_watching(now) {
        true => Some(Timing {
            written: written(last, now),
            busy_until: busy_until(tx, &last.rule).await?,
        }),
        false => None,
    };
    let verdict = brake.round(now, timing);
    let change = match verdict {
        Verdict::Go | Verdict::Stop => return Ok(verdict),
        Verdict::Hold(end) => sqlx::query(
            "INSERT INTO watchword.holds (rule, until) VALUES ($1, to_timestamp($2::int8 / 1e6))
             ON CONFLICT (rule) DO UPDATE SET until = excluded.until, idle_since = NULL",
        )
        .bind(&last.rule)
        .bind(end),
        Verdict::Release => {
            sqlx::query("DELETE FROM watchword.holds WHERE rule = $1").bind(&last.rule)
        }
    };
    // Before the row, as everyone takes it who goes on to wait for a claim.
    locks::append(tx).await?;
    change.execute(tx).await?;
    Ok(verdict)
}

/// When a firing's last event happened. A sender may give a message any time, so one that is not
/// recent counts as now.
fn written(firing: &NewFiring, now: i64) -> i64 {
    const RECENT: i64 = 60_000_000;
    #[derive(Deserialize)]
    struct Body {
        span: [DateTime<Utc>; 2],
    }
    let end = serde_json::from_str(&firing.body).map(|body: Body| body.span[1].timestamp_micros());
    end.ok().filter(|end| (now - RECENT..now).contains(end)).unwrap_or(now)
}

/// When the rule's attempts last ended. Outside a hold, one that waits its turn counts as under way.
async fn busy_until(tx: &mut PgConnection, rule: &str) -> sqlx::Result<i64> {
    sqlx::query_scalar(
        "SELECT (extract(epoch FROM coalesce(
             (SELECT coalesce(idle_since, statement_timestamp()) FROM watchword.holds
              WHERE rule = $1 AND until > statement_timestamp()),
             (SELECT max(CASE WHEN state = 'pending' AND (lease IS NOT NULL OR failures = 0)
                              THEN statement_timestamp() ELSE finished_at END)
              FROM watchword.deliveries
              WHERE firing = ANY (ARRAY(SELECT seq FROM watchword.firings WHERE rule = $1 ORDER BY seq DESC LIMIT 16))),
             'epoch')) * 1e6)::int8",
    )
    .bind(rule)
    .fetch_one(tx)
    .await
}

/// Adds a warning that stays until the rule is put again, and an entry to its errors.
async fn report(tx: &mut PgConnection, name: &str, stop: Stop, count: usize) -> sqlx::Result<()> {
    let id: Option<i64> = sqlx::query_scalar(
        "WITH warned AS (
             UPDATE watchword.rules SET warnings = warnings || $2 WHERE name = $1 AND NOT warnings @> $2)
         SELECT id FROM watchword.rules WHERE name = $1",
    )
    .bind(name)
    .bind(Json([stop.warning()]))
    .fetch_optional(&mut *tx)
    .await?;
    let Some(rule) = id else { return Ok(()) };
    let message = format!("{} (firings stopped: {count})", stop.reason());
    progress::add_notices(
        tx,
        &[NewNotice { rule, kind: NoticeKind::Error, step: None, message, event: None }],
    )
    .await?;
    progress::count_error(tx, rule).await
}
