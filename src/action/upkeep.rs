//! What an action agent does beside its attempts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::alertmanager::{self, REPEAT_EVERY};
use super::attempt::Runner;
use crate::postgres::PgPool;
use crate::store::deliveries::front;
use crate::store::{self, holds};
use crate::task::repeat;

/// It is less than the rest that a turn gives its actions.
const LONGEST_BREAK: Duration = Duration::from_millis(300);

/// Runs for as long as it is polled. Any number of agents may do so at once.
pub async fn run(pool: PgPool, runner: Arc<Runner>) {
    let rules =
        repeat(Duration::from_secs(1), "cannot hold the deliveries of paused rules", || {
            follow_rules(&pool)
        });
    let alerts = repeat(REPEAT_EVERY, "cannot send open alerts again", || {
        alertmanager::repeat_all(&runner.connections, &runner.http, &pool)
    });
    tokio::join!(rules, alerts);
}

async fn follow_rules(pool: &PgPool) -> Result<(), String> {
    let follow = async {
        let (mut began, mut flooded, mut moved) = (Instant::now(), BTreeSet::new(), 0);
        while holds::has_paused_rules(pool).await?
            && let Some(turn) = holds::follow_rules(pool).await?
        {
            moved += u64::from(holds::FRONT) * turn.flooded.len() as u64;
            flooded.extend(turn.flooded);
            // A flood takes many turns, which leave the database to the other actions unless someone waits behind it.
            if !turn.is_awaited {
                sleep((4 * began.elapsed()).min(LONGEST_BREAK)).await;
            }
            began = Instant::now();
        }
        front::clear(pool, &Vec::from_iter(flooded), moved).await
    };
    follow.await.map_err(|error| store::reason(&error))
}
