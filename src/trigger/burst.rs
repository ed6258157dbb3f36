//! Appends the firings that a shard's rules have [staged](staged).

use std::time::Instant;

use super::Pulse;
use crate::failpoint::failpoint;
use crate::postgres::PgPool;
use crate::source::SILENCE;
use crate::store::{staged, within};

/// A rule with more firings in one commit stages them, so many to a piece.
pub(super) const BURST: usize = 1000;
pub(super) const PIECE: usize = 250;

/// An agent that freezes must not keep the others from appending.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '6s'";

/// It needs no lease: a piece is appended by whoever deletes it, and only the first is ever taken.
pub(super) async fn append_staged(pool: &PgPool, shard: i32, pulse: &Pulse) -> sqlx::Result<()> {
    while let Some(piece) = within(SILENCE, staged::first(pool, shard)).await? {
        let mut tx = within(SILENCE, pool.begin_with(BEGIN)).await?;
        within(SILENCE, staged::append(&mut tx, piece)).await?;
        failpoint!("piece.before_commit");
        within(SILENCE, tx.commit()).await?;
        failpoint!("piece.after_commit");
        pulse.set(Ok(Instant::now()));
    }
    Ok(())
}
