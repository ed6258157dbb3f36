//! Nothing is lost or repeated when the agent dies, freezes or loses its connections.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Server, eventually};

#[tokio::test]
async fn a_kill_between_the_halves_of_a_sequence_loses_and_repeats_nothing() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", &format!("{SEQUENCE} DO hook")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2);\nINSERT INTO b VALUES (1, 3)").await;
    world.server.kill();
    world.database.execute("INSERT INTO a VALUES (3, 4)").await;
    world.server.restart().await;
    world.write("INSERT INTO b VALUES (1, 5), (2, 6), (3, 7)").await;
    world.server.kill();
    world.server.restart().await;
    world.write("INSERT INTO b VALUES (2, 8)").await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 3], [2, 6], [4, 7]]));
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 3);
}

#[tokio::test]
async fn kills_in_the_middle_of_a_large_transaction_lose_and_repeat_nothing() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", &format!("{SEQUENCE} IF b.n % 100 = 0")).await;
    world
        .database
        .execute(
            "INSERT INTO a SELECT n, n FROM generate_series(1, 20000) n;
             INSERT INTO b SELECT n, n FROM generate_series(1, 20000) n",
        )
        .await;
    for (step, least) in [(0, 1), (1, 1)] {
        world
            .wait_until("pair", |rule| rule["stats"]["steps"][step]["seen"].as_u64() >= Some(least))
            .await;
        world.server.kill();
        world.server.restart().await;
    }
    world.sync().await;
    let expected: Vec<_> = (1..=200).map(|n| [n * 100; 2]).collect();
    assert_eq!(world.fired("pair", "n").await, json!(expected));
    let stats = world.get("pair").await["stats"].clone();
    assert_eq!(
        (&stats["partial_matches"], &stats["steps"][1]["seen"]),
        (&json!(19800), &json!(20000))
    );
}

#[tokio::test]
async fn an_occurrence_count_survives_a_crash() {
    let mut world = World::new(PAIR).await;
    world.rule("third", "DEFINE EVENT e AS INSERT ON a; ON e{3}").await;
    world.write("INSERT INTO a VALUES (0, 1), (0, 2)").await;
    world.server.kill();
    world.server.restart().await;
    world.write("INSERT INTO a VALUES (0, 3), (0, 4), (0, 5), (0, 6)").await;
    assert_eq!(world.fired("third", "n").await, json!([[3]]));
}

#[tokio::test]
async fn a_frozen_agent_is_replaced_and_commits_nothing_when_it_thaws() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    let standby = Server::start(&world.database).await;
    let frozen = std::mem::replace(&mut world.server, standby);
    frozen.signal(Signal::SIGSTOP);
    world.write("INSERT INTO b VALUES (1, 3)").await;
    frozen.signal(Signal::SIGCONT);
    world.write("INSERT INTO b VALUES (2, 4)").await;
    frozen.post("/v1/sync", json!({})).await.expect(200);
    assert_eq!(world.fired("pair", "n").await, json!([[1, 3], [2, 4]]));
}

#[tokio::test]
async fn cut_connections_lose_nothing() {
    let world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.rule("asks", "ON INSERT ON b IF EXISTS (SELECT FROM a WHERE a.k = NEW.k)").await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world
        .database
        .execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND pid <> pg_backend_pid();
             INSERT INTO b VALUES (1, 2)",
        )
        .await;
    eventually("a sync", async || {
        (world.server.post("/v1/sync", json!({})).await.status == 200).then_some(())
    })
    .await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
    assert_eq!(world.fired("asks", "n").await, json!([[2]]));
    assert_eq!(world.get("asks").await["stats"]["errors"], 0);
}

#[tokio::test]
async fn a_restart_keeps_its_checkpoint_and_does_not_write_it_again() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a SELECT n, n FROM generate_series(1, 3000) n").await;
    world.write("INSERT INTO a VALUES (0, 0)").await;
    let checkpoint = "SELECT min(n) FROM watchword.rule_state WHERE is_checkpoint";
    let before = world.database.count(checkpoint).await;
    world.server.stop().await;
    world.server.restart().await;
    world.write("INSERT INTO b VALUES (7, 0)").await;
    assert_eq!(world.fired("pair", "n").await, json!([[7, 0]]));
    assert_eq!(world.database.count(checkpoint).await, before);
}

#[tokio::test]
async fn a_large_state_is_replaced_by_ranges_and_outlives_a_kill() {
    let mut world = World::new(&format!("{PAIR}; ALTER TABLE a ADD padding text")).await;
    world.rule("pair", SEQUENCE).await;
    // After its version, a checkpoint has the byte 1 and the first and last bucket of its range.
    let oldest_is_of_some_keys = "SELECT count(*) \
        FROM (SELECT blob FROM watchword.rule_state ORDER BY n LIMIT 1) oldest \
        WHERE get_byte(blob, 1) = 1 AND get_byte(blob, 3) - get_byte(blob, 2) < 255";
    let mut keys = 0;
    while world.database.count(oldest_is_of_some_keys).await == 0 {
        assert!(keys < 10_000, "no range has replaced the whole checkpoint");
        let rows =
            format!("n + {keys}, n + {keys}, repeat('x', 8000) FROM generate_series(1, 200) n");
        world.write(&format!("INSERT INTO a SELECT {rows}")).await;
        keys += 200;
    }
    world.server.kill();
    world.server.restart().await;
    world.write(&format!("INSERT INTO b VALUES (1, 0), ({keys}, 0)")).await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 0], [keys, 0]]));
    assert_eq!(world.get("pair").await["stats"]["partial_matches"], keys - 2);
}
