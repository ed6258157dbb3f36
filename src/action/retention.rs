//! Removes old firings, deliveries, alerts and silences. What is pending or dead stays, with its firing.

use std::time::Duration;

use crate::period::Period;
use crate::postgres::PgPool;
use crate::store::{self, alerts, deliveries, firings, silences};

const DAY: u64 = 24 * 60 * 60;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// Sweeps for as long as it is polled. Any number of agents may do so at once.
pub async fn run(pool: PgPool, keep: Option<Period>) {
    let keep = keep.unwrap_or(Period::seconds(30 * DAY)).duration();
    loop {
        tokio::time::sleep(SWEEP_EVERY.min(keep)).await;
        if let Err(error) = sweep(&pool, keep).await {
            tracing::warn!(
                reason = store::reason(&error),
                "old firings were not removed; trying again later"
            );
        }
    }
}

async fn sweep(pool: &PgPool, keep: Duration) -> sqlx::Result<()> {
    let mut after = 0;
    while let Some(last) = deliveries::prune(pool, keep, after).await? {
        after = last;
    }
    after = 0;
    while let Some(last) = firings::prune(pool, keep, after).await? {
        after = last;
    }
    while alerts::prune(pool, keep).await? {}
    silences::prune(pool, keep).await?;
    store::progress::prune_tallies(pool).await?;
    firings::prune_budgets(pool).await
}

pub fn parse(text: &str) -> Result<Period, String> {
    let keep = Period::try_from(text.to_owned())?;
    match (1..=36_500 * DAY).contains(&keep.duration().as_secs()) {
        true => Ok(keep),
        false => Err("must be from 1 second to 36500 days".into()),
    }
}
