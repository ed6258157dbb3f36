//! An agent that wakes after its lease or its lock has gone undoes nothing in another database or at a site.

use futures_util::{FutureExt, StreamExt};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{Hub, triggers};
use crate::harness::{Database, Launch, Nats, Server, eventually};

/// A hub that runs no trigger agent, and its source.
async fn hub_without_an_agent() -> (Hub, Database) {
    let hub = Hub::with(|launch| launch.agents("action")).await;
    let east = hub.add_database("east").await;
    (hub, east)
}

fn freezing_at(hub: &Hub, failpoint: &str) -> Server {
    Launch::on(&hub.home.url).env("WATCHWORD_FAILPOINT", format!("{failpoint}:freeze")).spawn()
}

async fn frozen_without_its_lock(hub: &mut Hub, failpoint: &str) -> Server {
    let stale = freezing_at(hub, failpoint);
    stale.logs("reached the failpoint").await;
    hub.home.end_sessions().await;
    hub.server.restart().await;
    stale
}

#[tokio::test]
async fn a_reader_that_wakes_after_its_successor_has_no_row_judged_twice() {
    let (hub, east) = hub_without_an_agent().await;
    hub.rule("r", "ON INSERT ON east:a").await;
    east.execute("INSERT INTO a VALUES (1, 1)").await;
    let stale = freezing_at(&hub, "log.before_copy");
    stale.logs("reached the failpoint").await;
    let mut successor = Server::start(&hub.home).await;
    for n in 2..=3 {
        hub.sync().await;
        east.execute(&format!("INSERT INTO a VALUES (1, {n})")).await;
    }
    hub.sync().await;
    successor.stop().await;

    stale.signal(Signal::SIGCONT);
    assert_eq!(hub.fired("r").await, json!([[1], [2], [3]]));
    assert_eq!(hub.errors("r").await, [""; 0]);
}

#[tokio::test]
async fn upkeep_that_wakes_after_an_edit_leaves_the_new_triggers() {
    upkeep_wakes_at("upkeep.before_triggers").await;
}

#[tokio::test]
async fn upkeep_that_wakes_after_an_edit_leaves_the_new_position() {
    upkeep_wakes_at("upkeep.before_log").await;
}

async fn upkeep_wakes_at(failpoint: &str) {
    let (mut hub, east) = hub_without_an_agent().await;
    hub.server.stop().await;
    let stale = frozen_without_its_lock(&mut hub, failpoint).await;
    hub.rule("r", "ON INSERT ON east:a").await;
    east.execute("INSERT INTO a VALUES (1, 1)").await;
    let installed = triggers(&east).await;

    stale.signal(Signal::SIGCONT);
    stale.logs("a source cannot be maintained").await;
    assert_eq!(triggers(&east).await, installed);
    east.execute("INSERT INTO a VALUES (2, 2)").await;
    assert_eq!(hub.fired("r").await, json!([[1], [2]]));
    assert_eq!(hub.errors("r").await, [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn upkeep_that_wakes_after_an_edit_leaves_the_new_part() {
    let (nats, mut hub) = (Nats::start().await, Hub::with(|launch| launch.agents("action")).await);
    let east = hub.add_site("east", &nats).await;
    let rule = |n: i32| format!("ON (INSERT ON east:a IF n = {n}) OR INSERT ON b");
    hub.rule("r", &rule(1)).await;
    // The site sends all rows until the shard has passed an edit. Upkeep then narrows its part.
    hub.rule("r", &rule(2)).await;
    hub.server.stop().await;
    let stale = frozen_without_its_lock(&mut hub, "upkeep.before_part").await;
    hub.rule("r", &rule(3)).await;

    stale.signal(Signal::SIGCONT);
    stale.logs("a source cannot be maintained").await;
    east.home.execute("INSERT INTO a VALUES (1, 3)").await;
    assert_eq!(hub.fired("r").await, json!([[3]]));
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_reader_that_wakes_after_a_restored_site_got_its_part_again_leaves_that() {
    let (nats, mut hub) = (Nats::start().await, Hub::new().await);
    let mut east = hub.add_site("east", &nats).await;
    hub.rule("r", "ON INSERT ON east:a").await;
    east.home.execute("INSERT INTO a VALUES (1, 1)").await;
    hub.sync().await;
    east.server.stop().await;
    east.home
        .execute("UPDATE watchword.shards SET sent = 0; DELETE FROM watchword.dispatches")
        .await;
    hub.server.stop().await;
    east.server.restart().await;
    let stale = frozen_without_its_lock(&mut hub, "part.before_remove").await;
    let is_afresh = async || hub.errors("r").await.concat().contains("afresh").then_some(());
    eventually("the new part", is_afresh).await;
    let made =
        async || east.server.list("/v1/rules").await.pop().map(|it| it["created_at"].clone());
    let installed = made().await.unwrap();

    let nats = nats.jetstream().await.client();
    let mut heard = nats.subscribe(">").await.unwrap();
    nats.flush().await.unwrap();
    stale.signal(Signal::SIGCONT);
    let mut inbox = None;
    eventually("the answer to the removal", async || {
        loop {
            let message = heard.next().now_or_never()??;
            if message.payload.starts_with(br#"{"remove""#) {
                inbox = message.reply;
            } else if Some(message.subject) == inbox {
                return Some(());
            }
        }
    })
    .await;
    assert_eq!(made().await, Some(installed));
    east.home.execute("INSERT INTO a VALUES (2, 2)").await;
    assert_eq!(hub.fired("r").await, json!([[1], [2]]));
}
