//! A `kill -9` on either side of each commit, and between sending and recording.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Launch, Server, eventually};

const AGENTS_COMMITS: [&str; 6] = ["claim", "query", "record", "shard", "split", "sql"];
const SIDES: [&str; 2] = ["before_commit", "after_commit"];

fn armed(world: &World, failpoint: &str) -> Launch {
    Launch::on(&world.database.url).env("WATCHWORD_FAILPOINT", format!("{failpoint}:kill"))
}

/// Stops the server, writes, lets the agents that start next die at the failpoint, and starts again.
async fn die_at(world: &mut World, failpoint: &str, writes: &str) {
    world.server.stop().await;
    world.database.execute(writes).await;
    let count = if failpoint.starts_with("split") { 2 } else { 1 };
    let victims: Vec<Server> = (0..count).map(|_| armed(world, failpoint).spawn()).collect();
    let has_reached = |victim: &Server| victim.log().contains("reached the failpoint");
    let find = async || victims.iter().position(has_reached);
    let reached = eventually(failpoint, find).await;
    assert_eq!(victims.into_iter().nth(reached).unwrap().exit().await.code(), None);
    world.server.restart().await;
}

async fn all_delivered(world: &World, count: usize) {
    let delivered = async || world.server.list("/v1/deliveries?state=delivered").await.len();
    eventually("the deliveries", async || (delivered().await >= count).then_some(())).await;
    assert_eq!(world.server.list("/v1/deliveries").await.len(), count);
}

async fn survives(failpoint: String) {
    let mut world =
        World::new(&format!("{PAIR}; CREATE TABLE c (n int); CREATE TABLE done (n int)")).await;
    let add = json!({"kind": "sql", "sql": "INSERT INTO done VALUES ($1)"});
    let find = json!({"kind": "query", "table": "a", "where": "k = $k$", "then": "hook"});
    world.server.put("/v1/actions/add", add).await.expect(201);
    world.server.put("/v1/actions/find", find).await.expect(201);
    world.rule("pair", &format!("{SEQUENCE} DO hook, add[b.n], find[b.k]")).await;
    world.rule("twice", "ON 2 TIMES INSERT ON c WITHIN 1 hour").await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO c VALUES (3)").await;
    die_at(&mut world, &failpoint, "INSERT INTO b VALUES (1, 10)").await;

    world.write("INSERT INTO b VALUES (1, 20), (2, 30); INSERT INTO c VALUES (4)").await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 10], [2, 30]]), "{failpoint}");
    assert_eq!(world.fired("twice", "n").await, json!([[3, 4]]), "{failpoint}");
    all_delivered(&world, 8).await;
    assert_eq!(world.database.count("SELECT sum(n) FROM done").await, 40, "{failpoint}");
    let ids: BTreeSet<_> =
        world.receiver.wait_for(4).await.into_iter().map(|hook| hook.id).collect();
    assert_eq!(ids.len(), 4, "{failpoint}");
}

#[tokio::test]
async fn a_kill_before_any_commit_of_an_agent_loses_and_repeats_nothing() {
    join_all(AGENTS_COMMITS.map(|commit| survives(format!("{commit}.{}", SIDES[0])))).await;
}

#[tokio::test]
async fn a_kill_after_any_commit_of_an_agent_loses_and_repeats_nothing() {
    join_all(AGENTS_COMMITS.map(|commit| survives(format!("{commit}.{}", SIDES[1])))).await;
}

#[tokio::test]
async fn a_kill_while_a_rule_moves_loses_and_repeats_nothing() {
    let survives = async |side| {
        let mut world = World::new(PAIR).await;
        let slow = "(INSERT ON b IF (SELECT true FROM pg_sleep(n / 100.0)))";
        world.rule("slow", &format!("ON INSERT ON a FOLLOWED-BY {slow} WITHIN 1 hour PER k")).await;
        world.rule("pair", SEQUENCE).await;
        world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
        die_at(&mut world, &format!("move.{side}"), "INSERT INTO b VALUES (1, 10)").await;
        world.write("INSERT INTO b VALUES (1, 0), (2, 0)").await;
        for rule in ["slow", "pair"] {
            assert_eq!(world.fired(rule, "n").await, json!([[1, 10], [2, 0]]), "{side}");
        }
    };
    join_all(SIDES.map(survives)).await;
}

#[tokio::test]
async fn a_burst_is_appended_in_pieces_that_outlast_a_kill() {
    const ROWS: i64 = 1100;
    let survives = async |side| {
        let mut world = World::new(&format!(
            "{PAIR}; CREATE TABLE trials (n int PRIMARY KEY, ends timestamptz)"
        ))
        .await;
        let mut digest = world.receiver.action();
        digest["digest"] = json!({"window": "1 hour"});
        world.server.put("/v1/actions/digest", digest).await.expect(201);
        world.server.post("/v1/actions/hook/pause", json!({})).await.expect(200);
        world.rule("each", "ON INSERT ON a").await;
        world.rule("ended", "ON trials DUE ends DO hook[n], digest[n]").await;
        let trials = format!(
            "INSERT INTO trials SELECT generate_series(1, {ROWS}), now() + interval '1 second'"
        );
        die_at(&mut world, &format!("piece.{side}"), &trials).await;
        world.sync().await;

        let count =
            async |from: &str| world.database.count(&format!("SELECT count(*) FROM {from}")).await;
        let in_order = "(SELECT d.args, row_number() OVER (ORDER BY f.seq)
                FROM watchword.firings f LEFT JOIN watchword.deliveries d ON d.firing = f.seq AND d.action = 'hook') f
            WHERE args = format('[%s]', row_number)";
        for from in [in_order, "watchword.firings", "watchword.digested"] {
            assert_eq!(count(from).await, ROWS, "{side}: {from}");
        }
        assert_eq!(
            count("watchword.firings GROUP BY xmin::text ORDER BY 1 DESC LIMIT 1").await,
            250
        );
        assert_eq!(count(&format!("watchword.deliveries WHERE digest_size = {ROWS}")).await, 1);
        assert_eq!(count("watchword.staged").await, 0);
    };
    join_all(SIDES.map(survives)).await;
}

#[tokio::test]
async fn a_webhook_that_was_sent_and_not_recorded_is_sent_again_as_the_same() {
    let mut world = World::new(PAIR).await;
    world.rule("each", "ON INSERT ON a DO hook").await;
    die_at(&mut world, "record.before_commit", "INSERT INTO a VALUES (1, 1)").await;
    all_delivered(&world, 1).await;
    let sent = world.receiver.wait_for(2).await;
    assert_eq!((sent.len(), &sent[0].id, &sent[0].text), (2, &sent[1].id, &sent[1].text));
}

#[tokio::test]
async fn an_edit_that_is_killed_applies_whole_or_not_at_all() {
    let world = World::new(PAIR).await;
    for (side, fired) in SIDES.into_iter().zip([json!([]), json!([[1]])]) {
        let mut editor = armed(&world, &format!("edit.{side}")).agents("action").start().await;
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let put = http.put(format!("{}/v1/rules/each", editor.url)).bearer_auth(&editor.token);
        assert!(put.body("ON INSERT ON a").send().await.is_err());
        assert_eq!(editor.exit().await.code(), None);
        world.write("INSERT INTO a VALUES (1, 1)").await;
        assert_eq!(world.fired("each", "n").await, fired);
    }
}

#[tokio::test]
async fn an_edit_that_freezes_until_the_database_ends_it_is_to_be_tried_again() {
    let world = World::new(PAIR).await;
    world.rule("each", "ON INSERT ON a").await;
    let launch = Launch::on(&world.database.url).agents("action");
    let editor = launch.env("WATCHWORD_FAILPOINT", "edit.before_commit:freeze").start().await;
    let edit = || editor.put("/v1/rules/each", json!({"source": "ON INSERT ON a IF n > 1"}));
    let wake = async {
        editor.logs("reached the failpoint").await;
        world.database.execute("BEGIN; LOCK watchword.shards; COMMIT").await;
        editor.signal(Signal::SIGCONT);
    };
    tokio::join!(edit(), wake).0.expect(503);
    assert_eq!(edit().await.expect(200)["version"], 2);
}

#[tokio::test]
async fn a_post_that_is_killed_can_be_repeated() {
    let world = World::new(PAIR).await;
    world.server.put("/v1/streams/s", json!({})).await.expect(201);
    world.rule("each", "ON MESSAGE ON s").await;
    for (side, (seq, repeated)) in SIDES.into_iter().zip([(1, 0), (2, 1)]) {
        let mut victim = armed(&world, &format!("stream.{side}")).agents("action").start().await;
        let (path, list) =
            ("/v1/streams/s/messages", json!([{"source": "x", "seq": seq, "kind": "data"}]));
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let post = http.post(format!("{}{path}", victim.url)).bearer_auth(&victim.token);
        assert!(post.json(&list).send().await.is_err());
        assert_eq!(victim.exit().await.code(), None);
        assert_eq!(world.server.post(path, list).await.expect(200)["repeated"], repeated);
    }
    world.sync().await;
    assert_eq!(world.fired("each", "seq").await, json!([[1], [2]]));
}

#[test]
fn every_failpoint_is_exercised() {
    fn collect(path: &Path, names: &mut BTreeSet<String>) {
        if path.is_dir() {
            path.read_dir().unwrap().for_each(|entry| collect(&entry.unwrap().path(), names));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(path).unwrap();
            let rests = text.split("failpoint!(\"").skip(1);
            names.extend(rests.map(|rest| rest.split('"').next().unwrap().to_owned()));
        }
    }
    let mut names = BTreeSet::new();
    collect(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut names);
    // The tests of sites use this one.
    assert!(names.remove("dispatch.after_send"));
    // The tests of processes that wake late use these.
    for name in [
        "log.before_copy",
        "log.before_read",
        "part.before_remove",
        "upkeep.before_log",
        "upkeep.before_part",
        "upkeep.before_triggers",
    ] {
        assert!(names.remove(name), "{name}");
    }
    let commits = AGENTS_COMMITS.into_iter().chain(["edit", "move", "piece", "stream"]);
    assert_eq!(
        names,
        commits.flat_map(|commit| SIDES.map(|side| format!("{commit}.{side}"))).collect()
    );
}
