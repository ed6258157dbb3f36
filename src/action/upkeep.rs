//! What an action agent does beside its attempts.

use std::sync::Arc;
use std::time::Duration;

use super::alertmanager::{self, REPEAT_EVERY};
use super::attempt::Runner;
use crate::postgres::PgPool;
use crate::store::{self, holds};
use crate::task::repeat;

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
        while holds::has_paused_rules(pool).await? && holds::follow_rules(pool).await? {}
        Ok(())
    };
    follow.await.map_err(|error| store::reason(&error))
}
