//! What an action agent does beside its attempts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::alertmanager::{self, REPEAT_EVERY};
use super::attempt::Runner;
use crate::postgres::PgPool;
use crate::store::deliveries::front::{self, Rest};
use crate::store::{self, holds};
use crate::task::repeat;

/// How many deliveries of a queue a turn moves. The smaller number takes a core for about 2 ms.
const AT_LEISURE: u32 = 50;
const IN_A_HURRY: u32 = 2000;
/// After so many, their actions rest until all have been moved.
const FLOOD: u64 = 2000;
/// How often a whole flood is searched for a delivery that waits in its midst.
const LOOK_EVERY: Duration = Duration::from_secs(15);
/// It ends before an action's rest would.
const LONGEST_BREAK: Duration = Duration::from_millis(200);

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
        let (mut flooded, mut moved, mut at_once) = (BTreeSet::new(), 0, AT_LEISURE);
        let [mut began, mut looks_again] = [Instant::now(); 2];
        let (mut rest, mut is_awaited_within) = (Rest::new(), false);
        while holds::has_paused_rules(pool).await?
            && let Some(turn) = holds::follow_rules(pool, at_once).await?
        {
            moved += u64::from(at_once) * turn.flooded.len() as u64;
            let is_flood = moved > FLOOD && !turn.flooded.is_empty();
            if is_flood && looks_again <= Instant::now() {
                is_awaited_within = holds::is_awaited_within(pool, &turn.flooded).await?;
                looks_again = Instant::now() + LOOK_EVERY;
            }
            if is_flood {
                rest.keep(pool, &turn.flooded).await?;
            }
            flooded.extend(turn.flooded);
            // A flood takes many turns, which leave the database to the other actions unless someone waits behind it.
            let is_awaited = turn.is_awaited_at_an_end || is_awaited_within;
            at_once = if is_awaited { IN_A_HURRY } else { AT_LEISURE };
            if !is_awaited {
                sleep((4 * began.elapsed()).min(LONGEST_BREAK)).await;
            }
            began = Instant::now();
        }
        front::clear(pool, &Vec::from_iter(flooded), moved).await
    };
    follow.await.map_err(|error| store::reason(&error))
}
