//! Several trigger agents.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Launch, Server};

impl World {
    /// Waits until the agents, oldest first, run this many shards each.
    async fn spread_as(&self, counts: Value) -> Value {
        self.status_when(|status| {
            let agents = status["agents"].as_array().unwrap().iter();
            agents.map(|agent| agent["shards"].as_array().unwrap().len()).collect::<Value>()
                == counts
        })
        .await
    }
}

#[tokio::test]
async fn shards_spread_over_a_new_agent_and_come_back_when_it_dies() {
    let world = World::new(&format!("{PAIR}; CREATE TABLE c (k int, n int)")).await;
    world.rule("pair", SEQUENCE).await;
    world.rule("each", "ON INSERT ON b").await;
    world.rule("twice", "ON 2 TIMES INSERT ON c WITHIN 1 hour").await;
    world.rule("low_b", "ON INSERT ON b IF k < 3").await;
    world.rule("low_c", "ON INSERT ON c IF k < 3").await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO c VALUES (1, 3)").await;
    world.spread_as(json!([1])).await;

    let mut second = Server::start(&world.database).await;
    world.spread_as(json!([1, 1])).await;
    world.rule("joins", "ON DELETE ON b").await;
    let together =
        "SELECT count(DISTINCT shard) FROM watchword.rules WHERE name IN ('pair', 'each', 'joins')";
    assert_eq!(world.database.count(together).await, 1, "the rules of a table share a shard");
    let long =
        "SELECT count(*) FROM watchword.shards WHERE lease_until > clock_timestamp() + '8 s'";
    assert_eq!(world.database.count(long).await, 0, "a lease ends in time for a takeover");
    world.write("INSERT INTO b VALUES (1, 4); INSERT INTO c VALUES (1, 5), (9, 6)").await;

    second.kill();
    world.write("INSERT INTO b VALUES (2, 7); INSERT INTO c VALUES (9, 8)").await;
    world.spread_as(json!([1])).await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 4], [2, 7]]));
    assert_eq!(world.fired("twice", "n").await, json!([[3, 5], [6, 8]]));
    assert_eq!(world.fired("low_b", "n").await, json!([[4], [7]]));
    assert_eq!(world.fired("low_c", "n").await, json!([[3], [5]]));
}

#[tokio::test]
async fn an_agent_that_loses_its_lease_in_mid_turn_commits_nothing() {
    let world = World::new(PAIR).await;
    world.rule("each", "ON INSERT ON a").await;
    world.sync().await;
    let rival = world.database.connect().await;
    let take = "BEGIN; UPDATE watchword.shards
        SET epoch = epoch + 1, owner = 'rival', owner_pid = pg_backend_pid(), lease_until = 'infinity'";
    rival.batch_execute(take).await.unwrap();
    world.database.execute("INSERT INTO a VALUES (1, 1)").await;
    world.wait_for_locks(1).await;
    rival.batch_execute("COMMIT").await.unwrap();
    // This waits behind the agent's commit, which already has the table's lock.
    world.database.execute("BEGIN; LOCK watchword.shards; COMMIT").await;
    assert_eq!(world.fired("each", "n").await, json!([]));
    drop(rival);
    world.sync().await;
    assert_eq!(world.fired("each", "n").await, json!([[1]]));
}

#[tokio::test]
async fn an_agent_that_freezes_inside_its_commit_is_replaced_and_adds_nothing() {
    // A budget makes the commit a transaction of several statements.
    tokio::join!(freezes_with(""), freezes_with("USING (max_rate = '9 per minute')"));
}

async fn freezes_with(options: &str) {
    let freeze = |launch: Launch| launch.env("WATCHWORD_FAILPOINT", "shard.before_commit:freeze");
    let mut world = World::with(PAIR, freeze).await;
    world.rule("each", &format!("ON INSERT ON a {options} DO hook")).await;
    world.database.execute("INSERT INTO a VALUES (1, 1)").await;
    world.server.logs("reached the failpoint").await;
    let standby = Server::start(&world.database).await;
    let mut frozen = std::mem::replace(&mut world.server, standby);
    world.receiver.wait_for(1).await;
    frozen.signal(Signal::SIGCONT);
    world.write("INSERT INTO a VALUES (2, 2)").await;
    frozen.stop().await;
    assert_eq!(world.fired("each", "n").await, json!([[1], [2]]));
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 2);
}

#[tokio::test]
async fn rules_in_different_shards_switch_at_one_point() {
    let world =
        World::new(&format!("{PAIR}; CREATE TABLE d (id int PRIMARY KEY, ends date)")).await;
    let define = |least: u32| format!("DEFINE EVENT big AS INSERT ON a IF n > {least}");
    world.server.put("/v1/events/big", json!({"source": define(100)})).await.expect(201);
    world.rule("shared", "ON big").await;
    world.rule("apart", "ON big OR d DUE ends").await;
    world.write("INSERT INTO a VALUES (1, 20)").await;

    let editor = Launch::on(&world.database.url).agents("action");
    let editor = editor.env("WATCHWORD_FAILPOINT", "edit.before_commit:freeze").start().await;
    let edit =
        editor.send(Method::PUT, "/v1/events/big", |put| put.json(&json!({"source": define(10)})));
    let write = async {
        editor.logs("reached the failpoint").await;
        world.database.execute("INSERT INTO a VALUES (2, 30)").await;
        // Both shards, and the check of the triggers.
        world.wait_for_locks(3).await;
        editor.signal(Signal::SIGCONT);
    };
    tokio::join!(edit, write).0.expect(200);
    world.sync().await;
    assert_eq!(world.fired("shared", "n").await, json!([[30]]));
    assert_eq!(world.fired("apart", "n").await, json!([[30]]));
}
