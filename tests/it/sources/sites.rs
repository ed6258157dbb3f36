//! Sites, joined to their parents through a real `nats-server`.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use rand::prelude::*;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Hub, database, of_events, triggers, with_login};
use crate::harness::{Launch, Nats, Receiver, eventually};

/// The way from a site to the broker, which carries nothing while it is sent `false`.
async fn link(nats: &Nats) -> (String, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, broker) =
        (format!("nats://{}", listener.local_addr().unwrap()), nats.url.replace("nats://", ""));
    let (switch, is_up) = watch::channel(true);
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut is_up, broker) = (is_up.clone(), broker.clone());
            tokio::spawn(async move {
                let Ok(mut far) = TcpStream::connect(broker).await else { return };
                tokio::select! {
                    biased;
                    _ = is_up.wait_for(|is_up| !is_up) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (url, switch)
}

/// None depends on the order of two writes at different places, which no clock can tell for sure.
/// Under `report = once`, the pairs that an `AND` makes would.
const RULES: &[&str] = &[
    "ON (INSERT ON east:a IF n % 3 = 0) AND (INSERT ON west:b IF n % 2 = 0) WITHIN 1 hour PER k \
     USING (report = all)",
    "ON (INSERT ON east:a IF n % 2 = 0) FOLLOWED-BY (INSERT ON east:b IF n > a.n) WITHIN 1 hour PER k",
    "ON (INSERT ON east:a) AS x FOLLOWED-BY NOT INSERT ON east:b FOLLOWED-BY (INSERT ON west:a IF n % 2 = 1) AS y \
     WITHIN 5 minutes PER k OCCURS AT at USING (lateness = '1 hour', max_wait = '1 hour')",
    "ON (2 TIMES (UPDATE ON west:a IF old.n % 2 = 0)) AND (INSERT ON east:b IF k > PREV(k)) WITHIN 1 hour PER () \
     USING (report = all)",
    "ON (INSERT ON east:a FOR EACH STATEMENT IF (SELECT count(*) FROM INSERTED) > 1) OR (DELETE ON west:b IF k = 1)",
    "ON (INSERT ON east:a FOLLOWED-BY (INSERT ON east:b IF n > a.n + 3) WITHIN 1 hour){2-} AND (INSERT ON west:b IF n % 5 = 0) \
     WITHIN 1 hour PER k USING (report = all)",
    "ON (3 TIMES INSERT ON east:a WITHIN 1 hour PER k){1, 3-} OR (INSERT ON west:a AND DELETE ON west:b WITHIN 1 hour PER k){1-}",
];

/// Each firing as its sorted events, without times and numbers of our own.
async fn outcome(hub: &Hub, rule: usize) -> Vec<BTreeSet<String>> {
    let event = |it: &Value| {
        json!([it["source"], it["table"], it["op"], it["new"], it["old"], it["rows"]]).to_string()
    };
    let firings = hub.firings(&format!("r{rule}")).await;
    let mut all = Vec::from_iter(
        firings.iter().map(|it| it["events"].as_array().unwrap().iter().map(event).collect()),
    );
    all.sort();
    all
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn sites_and_plain_sources_give_the_same_firings_whatever_goes_down() {
    let (mut nats, mut parent, plain) = (Nats::start().await, Hub::new().await, Hub::new().await);
    let (through, switch) = link(&nats).await;
    let east = Hub::site("east", database().await, &through).await;
    parent.add("east", json!({"url": with_login(&nats.url)})).await;
    let mut west = parent.add_site("west", &nats).await;
    let twins = [plain.add_database("east").await, plain.add_database("west").await];
    for (index, rule) in RULES.iter().enumerate() {
        plain.rule(&format!("r{index}"), rule).await;
        let split = parent.rule(&format!("r{index}"), rule).await["split"].clone();
        let sends = Vec::from_iter(split.as_array().unwrap().iter().map(|part| &part["sends"]));
        let expected: &[&str] = match index {
            1 => &["firings"],
            5 => &["matches", "rows"],
            6 => &["matches", "matches"],
            _ => &["rows", "rows"],
        };
        assert_eq!(sends, expected, "{rule}");
    }
    let writers = [
        [east.home.connect().await, twins[0].connect().await],
        [west.home.connect().await, twins[1].connect().await],
    ];
    let (mut random, mut n) = (StdRng::seed_from_u64(10), 0);
    let mut write = async |count| {
        for _ in 0..count {
            let (table, k) = (["a", "b"].choose(&mut random).unwrap(), random.gen_range(0..4));
            let (rows, first) = (random.gen_range(1..3), n + 1);
            n += rows;
            let sql = match random.gen_range(0..8) {
                0 => format!("UPDATE a SET n = n + 1 WHERE n = (SELECT max(n) FROM a WHERE k = {k})"),
                1 => format!("DELETE FROM b WHERE k = {k}"),
                _ => format!(
                    "INSERT INTO {table} SELECT {k}, n, '2020-01-01Z'::timestamptz + n * interval '7 s'
                     FROM generate_series({first}, {n}) n"
                ),
            };
            for writer in writers.choose(&mut random).unwrap() {
                writer.batch_execute(&sql).await.unwrap();
            }
        }
    };
    write(40).await;
    switch.send_replace(false);
    write(40).await;
    switch.send_replace(true);
    parent.sync().await;
    write(20).await;
    nats.kill().await;
    write(40).await;
    nats.restart().await;
    write(20).await;
    west.server.kill();
    write(40).await;
    west.server.restart().await;
    write(20).await;
    parent.server.kill();
    write(40).await;
    parent.server.restart().await;
    parent.sync().await;
    plain.sync().await;
    for writer in &writers[0] {
        writer.batch_execute("INSERT INTO a VALUES (9, 1, '2020-01-02Z')").await.unwrap();
    }
    parent.sync().await;
    plain.sync().await;

    for (rule, text) in RULES.iter().enumerate() {
        let expected = outcome(&plain, rule).await;
        assert!(expected.len() > 2, "{text}");
        assert_eq!(outcome(&parent, rule).await, expected, "{text}");
        assert_eq!(parent.errors(&format!("r{rule}")).await, [""; 0]);
    }
    let mut stream = nats.jetstream().await.get_stream("watchword_east").await.unwrap();
    eventually("the stream to be emptied", async || {
        (stream.info().await.unwrap().state.messages == 0).then_some(())
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_whole_rule_runs_at_its_site_with_the_parents_terms_and_actions() {
    let (nats, parent, receiver) =
        (Nats::start().await, Hub::new().await, Receiver::start(&[]).await);
    let east = parent.add_site("east", &nats).await;
    east.home.execute("INSERT INTO a SELECT 0, n FROM generate_series(1, 100) n").await;
    parent.server.put("/v1/actions/hook", receiver.action()).await.expect(201);
    let rule = |bound: &str| {
        format!(
            r#"ON (INSERT ON east:a IF n IS "very high") FOLLOWED-BY (INSERT ON east:b IF 10 / n {bound}) WITHIN 1 hour PER k
               DO hook[(SELECT count(*) FROM public.b)]"#
        )
    };
    let reply = parent.rule("r", &rule("> 99")).await;
    assert!(
        reply["split"][0]["rule"].as_str().unwrap().starts_with("ON (INSERT ON a IF n >= "),
        "{reply}"
    );
    east.home.execute("INSERT INTO a VALUES (1, 99); INSERT INTO b VALUES (1, 0)").await;
    parent.sync().await;
    assert_eq!(parent.server.get("/v1/rules/r").await.json["stats"]["partial_matches"], 1);
    let error = parent.errors("r").await.concat();
    assert!(
        error.starts_with("at the site east: ") && error.contains("division by zero"),
        "{error}"
    );

    parent.rule("r", &rule("> 1")).await;
    east.home.execute("INSERT INTO b VALUES (1, 2)").await;
    let data = receiver.wait_for(1).await[0].json["data"].clone();
    assert_eq!(json!([data["rule"], data["rule_version"], data["args"]]), json!(["r", 2, [2]]));
    assert_eq!(
        json!([data["terms"][0]["tah"], of_events(&data, "/source")]),
        json!(["east.a.n", ["east", "east"]])
    );

    parent.server.delete("/v1/rules/r").await.expect(204);
    eventually("the site's triggers to go", async || {
        (triggers(&east.home).await == 0).then_some(())
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_derived_event_runs_at_its_site_and_keeps_its_partial_matches_there() {
    let (nats, parent) = (Nats::start().await, Hub::new().await);
    let east = parent.add_site("east", &nats).await;
    let rule = |test: &str| {
        format!(
            "DEFINE EVENT pair AS (INSERT ON east:a) AS x FOLLOWED-BY (INSERT ON east:b IF {test}) WITHIN 1 hour;
             ON INSERT ON a FOLLOWED-BY pair{{1-}} WITHIN 1 hour PER k"
        )
    };
    assert_eq!(parent.rule("r", &rule("n > 99")).await["split"][0]["sends"], "matches");
    // The pauses keep the order of writes at two places from being a close call.
    east.home.execute("INSERT INTO a VALUES (1, 1); SELECT pg_sleep(0.3)").await;
    parent.home.execute("SELECT pg_sleep(0.3); INSERT INTO a VALUES (1, 2), (2, 3)").await;
    east.home.execute("SELECT pg_sleep(0.6); INSERT INTO a VALUES (2, 4)").await;
    parent.home.execute("SELECT pg_sleep(0.3); INSERT INTO a VALUES (3, 5)").await;
    parent.sync().await;
    let stats = parent.server.get("/v1/rules/r").await.json["stats"].clone();
    assert_eq!(json!([stats["partial_matches"], stats["steps"][1]["seen"]]), json!([5, 2]));

    let moves_home = parent.server.put("/v1/rules/r", json!({"source": rule("n > PREV(n)")})).await;
    assert!(moves_home.text.contains("reset=true"), "{}", moves_home.text);
    parent.rule("r", &rule("n > x.n")).await;
    east.home.execute("INSERT INTO b VALUES (1, 6), (2, 7)").await;
    // The pair of key 1 began before the row that it would have to follow.
    assert_eq!(parent.fired("r").await, json!([[3, 4, 7]]));
    let firing = &parent.firings("r").await[0];
    assert_eq!(of_events(firing, "/source"), json!(["default", "east", "east"]));
    assert_eq!(json!([firing["key"], firing["certainty"]]), json!([[2], "yes"]));
    assert_eq!(parent.errors("r").await, [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn sites_nest_and_only_rows_that_can_matter_travel() {
    let (nats, parent) = (Nats::start().await, Hub::new().await);
    let east = parent.add_site("east", &nats).await;
    let plant = east.add_site("plant", &nats).await;
    plant.home.execute("ALTER TABLE a ADD note text").await;
    let rule = |test: &str| format!(r#"ON (INSERT ON "east/plant":a IF {test}) OR INSERT ON b"#);
    parent.rule("rows", &rule("n = 7")).await;
    parent.rule("whole", r#"ON INSERT ON "east/plant":a IF n = 8 AND lower(note) IS NULL"#).await;
    plant.home.execute("INSERT INTO a SELECT 1, n, NULL, CASE n WHEN 7 THEN repeat('é', 1000000) END FROM generate_series(1, 100) n").await;
    assert_eq!(parent.fired("rows").await, json!([[7]]));
    assert_eq!(parent.fired("whole").await, json!([[8]]));
    for rule in ["rows", "whole"] {
        assert_eq!(of_events(&parent.firings(rule).await[0], "/source"), json!(["east/plant"]));
    }
    assert_eq!(parent.server.get("/v1/rules/rows").await.json["stats"]["steps"][0]["seen"], 1);

    parent.rule("rows", &rule("n = 9")).await;
    plant.home.execute("INSERT INTO a VALUES (1, 7), (1, 9)").await;
    assert_eq!(parent.fired("rows").await, json!([[7], [9]]));

    parent.rule("rows", &rule("n > 0 AND upper(current_setting('app.who', true)) = 'ADA'")).await;
    plant
        .home
        .execute("INSERT INTO a VALUES (1, 1); SET app.who = ada; INSERT INTO a VALUES (1, 2)")
        .await;
    assert_eq!(parent.fired("rows").await, json!([[7], [9], [2]]));
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn what_a_site_or_the_broker_loses_is_reported_and_the_rule_goes_on() {
    let (nats, mut parent) = (Nats::start().await, Hub::new().await);
    let absent = parent.server.put("/v1/sources/east", json!({"url": with_login(&nats.url)})).await;
    assert!(
        absent.expect(422)["detail"].as_str().unwrap().contains("no Watchword with `--site east`")
    );
    let east = parent.add_site("east", &nats).await;
    parent.rule("r", "ON INSERT ON east:a").await;
    parent.server.stop().await;
    east.home.execute("INSERT INTO a VALUES (1, 1)").await;
    let mut stream = nats.jetstream().await.get_stream("watchword_east").await.unwrap();
    eventually("the dispatch", async || {
        (stream.info().await.unwrap().state.messages == 1).then_some(())
    })
    .await;
    stream.purge().await.unwrap();
    parent.server.restart().await;
    parent.sync().await;
    assert_eq!(parent.errors("r").await, ["the broker has lost results of the site east"]);

    let part = east.server.list("/v1/rules").await[0]["name"].as_str().unwrap().to_owned();
    east.server.delete(&format!("/v1/rules/{part}")).await.expect(204);
    eventually("the part", async || {
        parent.errors("r").await.concat().contains("afresh").then_some(())
    })
    .await;
    east.home.execute("INSERT INTO a VALUES (2, 2)").await;
    assert_eq!(parent.fired("r").await, json!([[2]]));
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_pause_holds_for_when_rows_were_written_and_a_namesake_gets_no_say() {
    let (nats, parent) = (Nats::start().await, Hub::new().await);
    let mut east = parent.add_site("east", &nats).await;
    let namesake = Hub::site("east", database().await, &nats.url).await;
    parent.rule("r", "ON INSERT ON east:a").await;
    east.server.kill();
    for (n, then) in ["pause", "resume", "resume"].into_iter().enumerate() {
        east.home
            .execute(&format!(
                "SELECT pg_sleep(0.5); INSERT INTO a VALUES (0, {n}); SELECT pg_sleep(0.5)"
            ))
            .await;
        parent.server.post(&format!("/v1/rules/r/{then}"), json!({})).await.expect(200);
    }
    east.server.restart().await;
    assert_eq!(parent.fired("r").await, json!([[0], [1], [2]]));
    assert_eq!(
        Vec::from_iter(parent.firings("r").await.iter().map(|it| &it["paused"])),
        [false, true, false]
    );
    assert_eq!((parent.errors("r").await.len(), triggers(&namesake.home).await), (0, 0));
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_site_that_is_killed_around_its_commit_or_its_send_loses_and_repeats_nothing() {
    let (nats, parent) = (Nats::start().await, Hub::new().await);
    let mut east = parent.add_site("east", &nats).await;
    parent.rule("r", "ON INSERT ON east:a").await;
    east.server.stop().await;
    for (n, failpoint) in
        ["dispatch.after_send", "shard.before_commit", "shard.after_commit"].into_iter().enumerate()
    {
        east.home.execute(&format!("INSERT INTO a VALUES (0, {n})")).await;
        let launch = Launch::on(&east.home.url)
            .env("WATCHWORD_SITE", "east")
            .env("WATCHWORD_PARENT", with_login(&nats.url));
        let mut victim = launch.env("WATCHWORD_FAILPOINT", format!("{failpoint}:kill")).spawn();
        assert_eq!(victim.exit().await.code(), None);
    }
    east.server.restart().await;
    assert_eq!(parent.fired("r").await, json!([[0], [1], [2]]));
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_broker_that_crashes_with_an_empty_stream_loses_nothing() {
    let (mut nats, parent) = (Nats::start().await, Hub::new().await);
    let east = parent.add_site("east", &nats).await;
    parent.rule("r", "ON INSERT ON east:a").await;
    for n in 0..3 {
        east.home.execute(&format!("INSERT INTO a VALUES (0, {n})")).await;
        parent.sync().await;
    }
    let mut stream = nats.jetstream().await.get_stream("watchword_east").await.unwrap();
    eventually("the stream to be emptied", async || {
        (stream.info().await.unwrap().state.messages == 0).then_some(())
    })
    .await;
    // Frozen, the parent meets no error that would have it look at the stream afresh.
    parent.server.signal(Signal::SIGSTOP);
    nats.kill().await;
    nats.restart().await;
    parent.server.signal(Signal::SIGCONT);
    east.home.execute("INSERT INTO a VALUES (0, 3)").await;
    assert_eq!(parent.fired("r").await, json!([[0], [1], [2], [3]]));
    assert_eq!(parent.errors("r").await, [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_deadline_at_home_waits_for_a_transaction_that_is_open_at_a_site() {
    let (hub, nats) = (Hub::new().await, Nats::start().await);
    let east = hub.add_site("east", &nats).await;
    let plant = east.add_database("plant").await;
    let rules = [
        ("rows", "INSERT ON east:b"),
        ("deeper", r#"INSERT ON "east/plant":b"#),
        ("matches", "(INSERT ON east:a FOLLOWED-BY INSERT ON east:b WITHIN 1 hour)"),
    ];
    for (name, answer) in rules {
        let source = format!("ON INSERT ON a FOLLOWED-BY NOT {answer} FOR 2 seconds PER k");
        let sends = if name == "matches" { name } else { "rows" };
        assert_eq!(hub.rule(name, &source).await["split"][0]["sends"], sends);
    }
    let (home, slow) =
        (hub.home.connect().await, [east.home.connect().await, plant.connect().await]);
    home.batch_execute("INSERT INTO a VALUES (1, 1), (2, 2); SELECT pg_sleep(0.2)").await.unwrap();
    for client in &slow {
        let answer = "BEGIN; INSERT INTO a VALUES (1, 3); INSERT INTO b VALUES (1, 4)";
        client.batch_execute(answer).await.unwrap();
    }
    for (name, place) in [("rows", "east"), ("deeper", "east/plant"), ("matches", "east")] {
        let words = format!("in {place} and is still open");
        let rule = async || hub.server.get(&format!("/v1/rules/{name}")).await.text;
        eventually(&words, async || rule().await.contains(&words).then_some(())).await;
    }
    for client in &slow {
        client.batch_execute("COMMIT").await.unwrap();
    }
    for (name, _) in rules {
        let firing = eventually("a firing", async || hub.firings(name).await.pop()).await;
        assert_eq!((hub.fired(name).await, &firing["certainty"]), (json!([[2]]), &json!("yes")));
    }
}
