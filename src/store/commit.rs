//! A shard's usual commit, as one statement.

use serde::Serialize;
use sqlx::{FromRow, PgExecutor};
use watchword_engine::detect::Save;

use super::firings::{self, NewFiring};
use super::progress::{self, Update};
use super::queue::{Claim, LEASE};
use super::shards::{Advance, Lease};
use super::{locks, state};

/// Claims wait for a commit that leases, so a larger one leaves that to them.
const MOST_TO_LEASE: usize = 64;

/// All that such a commit holds.
pub struct Usual<'a, P> {
    pub lease: Lease,
    /// The shard's count of changes, as it was when its rules were loaded.
    pub changes: i64,
    pub advance: &'a Advance<P>,
    pub updates: &'a [Update],
    pub state: &'a [(i64, Save)],
    pub firings: Vec<NewFiring<'a>>,
}

impl<P: Serialize> Usual<'_, P> {
    /// Gives the deliveries that it has leased for an agent with these `holdings`. With `None`, it has
    /// written nothing: the lease is lost, the rules have changed, or an action has digests.
    pub async fn write(
        self,
        db: impl PgExecutor<'_>,
        holdings: Option<&[String]>,
    ) -> sqlx::Result<Option<Vec<Claim>>> {
        let (firings, deliveries) = firings::rows(&self.firings)?;
        let holdings = holdings.filter(|_| deliveries.len() <= MOST_TO_LEASE);
        let rows = query!(
            "SELECT * FROM watchword.commit_shard($1, $2, $3, $4, $5, $6, $7, $8, $9, make_interval(secs => $10))",
            self.advance.row(self.lease),
            progress::rows(self.updates),
            self.changes,
            state::rows(self.state),
            firings,
            deliveries,
            locks::APPEND,
            locks::CLAIM,
            holdings,
            LEASE.as_secs_f64()
        );
        let rows = rows.fetch_all(db).await?;
        rows.split_first()
            .map(|(_, leased)| leased.iter().map(Claim::from_row).collect())
            .transpose()
    }
}
