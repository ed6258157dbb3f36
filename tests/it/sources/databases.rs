//! Other databases, read through their logs.

use serde_json::json;

use super::{Hub, as_role, database, let_pass, of_events, triggers};
use crate::harness::{Database, Launch, eventually};

#[tokio::test]
async fn a_rule_joins_the_events_of_three_databases_and_survives_a_crash() {
    let mut hub = Hub::new().await;
    let (east, west) = (hub.add_database("east").await, hub.add_database("west").await);
    let rule = "ON INSERT ON east:a FOLLOWED-BY INSERT ON b FOLLOWED-BY (INSERT ON west:a) AS w WITHIN 1 hour PER k";
    hub.rule("r", rule).await;
    east.execute("INSERT INTO a VALUES (1, 10), (2, 20)").await;
    hub.sync().await;
    hub.server.kill();
    hub.home.execute("INSERT INTO b VALUES (1, 11)").await;
    let_pass(&west, "300 ms").await;
    west.execute("INSERT INTO a VALUES (1, 12), (2, 22)").await;
    let_pass(&west, "300 ms").await;
    hub.home.execute("INSERT INTO b VALUES (2, 21)").await;
    hub.server.restart().await;

    assert_eq!(hub.fired("r").await, json!([[10, 11, 12]]));
    let firing = &hub.firings("r").await[0];
    assert_eq!(of_events(firing, "/source"), json!(["east", "default", "west"]));
    assert_eq!(of_events(firing, "/table"), json!(["public.a", "public.b", "public.a"]));

    hub.server.delete("/v1/sources/east").await.expect(409);
    hub.server.delete("/v1/rules/r").await.expect(204);
    hub.server.delete("/v1/sources/east").await.expect(204);
    assert_eq!(triggers(&east).await, 0);
    Hub::new().await.add("east", json!({"url": east.url})).await;
}

#[tokio::test]
async fn terms_subqueries_timers_and_actions_use_the_source_of_their_table() {
    let hub = Hub::new().await;
    let east = hub.add_database("east").await;
    east.execute(
        "CREATE TABLE vip (k int, name text); INSERT INTO vip VALUES (1, 'Ada'); CREATE TABLE seen (name text);
         CREATE TABLE trial (n int PRIMARY KEY, ends timestamptz);
         INSERT INTO a SELECT 0, n FROM generate_series(1, 100) n",
    )
    .await;
    let action = json!({"kind": "sql", "source": "east", "sql": "INSERT INTO seen VALUES ($1)"});
    hub.server.put("/v1/actions/note", action).await.expect(201);
    east.execute("INSERT INTO trial VALUES (7, now() + '4 s')").await;
    hub.rule("due", "ON east:trial DUE ends").await;
    let rule = r#"ON INSERT ON east:a IF n IS "very high" AND k IN (SELECT k FROM vip)
        DO note[(SELECT v.name FROM vip v WHERE v.k = a.k)]"#;
    assert_eq!(hub.rule("r", rule).await["terms"][0]["tah"], "east.a.n");
    east.execute("INSERT INTO a VALUES (1, 99), (2, 98), (1, 5)").await;

    assert_eq!(hub.fired("r").await, json!([[99]]));
    let noted = "SELECT count(*) FROM seen WHERE name = 'Ada'";
    eventually("the action", async || (east.count(noted).await == 1).then_some(())).await;
    eventually("the timer", async || (hub.fired("due").await == json!([[7]])).then_some(())).await;
    let query = json!({"table": "east:a", "where": "n = 99"});
    assert_eq!(
        hub.server.post("/v1/query", query).await.expect(200)["rows"].as_array().unwrap().len(),
        2
    );
}

#[tokio::test]
async fn twenty_idle_sources_are_all_maintained_and_leave_connections_for_the_rest() {
    let hub = Hub::new().await;
    let mut sources = Vec::new();
    for n in 0..20 {
        sources.push(hub.add_database(&format!("s{n}")).await);
    }
    // Edits of all of them are under way, so the next round has to wait for each.
    let holder = hub.home.connect().await;
    let locks = "BEGIN; SELECT pg_advisory_xact_lock(x'77777374'::int, hashtext('source/s' || n))
        FROM generate_series(0, 19) n";
    holder.batch_execute(locks).await.unwrap();
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    eventually("the next round", async || (hub.home.count(waiting).await >= 3).then_some(())).await;
    hub.home.execute("UPDATE watchword.sources SET standing = '{}'").await;
    hub.rule("r", "ON INSERT ON a").await;
    hub.home.execute("INSERT INTO a VALUES (1, 1)").await;
    assert_eq!(hub.fired("r").await, json!([[1]]));

    holder.batch_execute("COMMIT").await.unwrap();
    let standings = eventually("a look at every source", async || {
        let all = hub.server.list("/v1/sources").await;
        let seen = all.iter().filter(|it| it["standing"]["clock_offset_seconds"].is_number());
        (seen.count() == sources.len()).then_some(all)
    });
    for source in standings.await {
        assert!(source["standing"]["problem"].is_null(), "{source}");
    }
    assert!(!hub.server.log().contains("no connection became free"));
}

#[tokio::test]
async fn a_rule_over_two_sources_and_a_polled_view_is_backtested() {
    let hub = Hub::new().await;
    let (east, west) = (hub.add_database("east").await, database().await);
    west.execute("CREATE VIEW v AS TABLE b; INSERT INTO b VALUES (1, 3, '2026-01-01 09:30Z')")
        .await;
    hub.add("west", json!({"url": west.url, "read_only": true, "poll": {"v": {"column": "n"}}}))
        .await;
    // Enough rows for several pages of each table. Every hundredth order goes unpaid.
    let orders = "INSERT INTO a SELECT n, 1, '2026-01-01 09:00Z'::timestamptz + n * interval '1 s' FROM generate_series(1, 1000) n";
    hub.home.execute(orders).await;
    east.execute(&format!(
        "{orders}; INSERT INTO b SELECT k, 2, at + '1 minute' FROM a WHERE k % 100 > 0"
    ))
    .await;
    let backtest = async |pattern: &str| {
        let source = format!(
            "DEFINE EVENT placed AS INSERT ON a OCCURS AT at PER k;
             DEFINE EVENT paid AS INSERT ON east:b OCCURS AT at PER k; {pattern}"
        );
        let started = hub.server.post("/v1/backtests", json!({"source": source})).await.expect(202);
        let path = format!("/v1/backtests/{}", started["id"].as_str().unwrap());
        let ended = eventually("the backtest to end", async || {
            Some(hub.server.get(&path).await.expect(200)).filter(|now| now["state"] != "running")
        });
        let ended = ended.await;
        assert_eq!(ended["state"], "done", "{ended}");
        hub.server.list(&format!("{path}/firings")).await
    };

    let unpaid = backtest("ON placed FOLLOWED-BY NOT paid FOR 10 minutes").await;
    let keys = Vec::from_iter(unpaid.iter().map(|firing| firing["key"][0].as_i64().unwrap()));
    assert_eq!(keys, Vec::from_iter((100..=1000).step_by(100)));
    let all = backtest(
        "DEFINE EVENT shipped AS INSERT ON west:v OCCURS AT at PER k;
         ON placed FOLLOWED-BY paid FOLLOWED-BY shipped WITHIN 1 hour",
    );
    let [firing] = &all.await[..] else { panic!("one order was shipped") };
    assert_eq!(of_events(firing, "/new/n"), json!([1, 2, 3]));
    assert_eq!(of_events(firing, "/source"), json!(["default", "east", "west"]));
    assert_eq!(firing["certainty"], "yes");
}

#[tokio::test]
async fn a_locked_table_neither_holds_up_a_start_nor_breaks_a_rule() {
    let mut hub = Hub::new().await;
    hub.server
        .put("/v1/actions/note", json!({"kind": "sql", "sql": "SELECT $1::int"}))
        .await
        .expect(201);
    hub.rule("plain", "ON INSERT ON a").await;
    hub.rule("on_locked", "ON INSERT ON b DO note[(SELECT max(other.n) FROM b other)]").await;
    hub.rule("mixed", "ON INSERT ON a OR (INSERT ON b IF n IN (SELECT other.n FROM b other))")
        .await;
    hub.home.execute("INSERT INTO b VALUES (1, 1)").await;
    hub.sync().await;
    hub.server.stop().await;
    hub.home.execute("INSERT INTO a VALUES (1, 1)").await;
    let migration = hub.home.connect().await;
    migration.batch_execute("BEGIN; LOCK b").await.unwrap();

    hub.server.restart().await;
    for (rule, count) in [("plain", 1), ("mixed", 2)] {
        eventually(rule, async || (hub.firings(rule).await.len() == count).then_some(())).await;
    }
    for rule in hub.server.list("/v1/rules").await {
        assert_eq!(rule["state"], "active", "{rule}");
    }
    migration.batch_execute("COMMIT").await.unwrap();
    assert_eq!(hub.fired("plain").await, json!([[1]]));
}

#[tokio::test]
async fn an_edit_keeps_partial_matches_and_a_move_to_another_source_asks_first() {
    let hub = Hub::new().await;
    let east = hub.add_database("east").await;
    let rule = |source: &str, test: &str| {
        format!(
            "ON INSERT ON {source}a FOLLOWED-BY (INSERT ON {source}b IF {test}) WITHIN 1 hour PER k"
        )
    };
    hub.rule("r", &rule("east:", "n > 100")).await;
    east.execute("INSERT INTO a VALUES (1, 1), (2, 2); INSERT INTO b VALUES (1, 50)").await;
    hub.sync().await;
    hub.rule("r", &rule("east:", "n > 10")).await;
    east.execute("INSERT INTO b VALUES (1, 51)").await;
    assert_eq!(hub.fired("r").await, json!([[1, 51]]));

    let at_home = json!({"source": rule("", "n > 10")});
    hub.server.put("/v1/rules/r", at_home.clone()).await.expect(409);
    hub.server.put("/v1/rules/r?reset=true", at_home).await.expect(200);
    hub.home.execute("INSERT INTO b VALUES (2, 52); INSERT INTO a VALUES (3, 3); INSERT INTO b VALUES (3, 53)").await;
    assert_eq!(hub.fired("r").await, json!([[1, 51], [3, 53]]));
}

#[tokio::test]
async fn a_rule_that_cannot_be_installed_everywhere_is_installed_nowhere() {
    let hub = Hub::new().await;
    let (east, west) = (hub.add_database("east").await, database().await);
    let url = as_role(&west, "GRANT CREATE ON DATABASE TO ROLE; GRANT SELECT ON a TO ROLE").await;
    hub.add("west", json!({"url": url})).await;
    let why = hub.refusal("ON INSERT ON a OR INSERT ON east:a OR INSERT ON west:a").await;
    assert!(why.contains("TRIGGER"), "{why}");
    assert_eq!([triggers(&hub.home).await, triggers(&east).await, triggers(&west).await], [0; 3]);
    hub.server.get("/v1/rules/bad").await.expect(404);
}

#[tokio::test]
async fn mistakes_in_a_source_are_named_and_its_password_stays_secret() {
    let hub = Hub::new().await;
    let east = database().await;
    let url = east.url.replace("postgres@", "postgres:hunter2@");
    let reply = hub.add("east", json!({"url": url, "exclude_columns": ["a.n"]})).await;
    assert_eq!(
        hub.server.put("/v1/sources/east", reply.clone()).await.expect(200)["version"],
        reply["version"]
    );
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (name, definition, says) in [
        ("again", json!({"url": url}), "is the source east already"),
        ("home", json!({"url": hub.home.url}), "is the home of a Watchword"),
        (
            "gone",
            json!({"url": format!("postgres://me:hunter2@{closed}/db")}),
            "cannot connect to PostgreSQL",
        ),
        ("other", json!({"url": "mysql://me:hunter2@db/db"}), "url: must look like postgres://"),
        ("none", json!({}), "url: must be given"),
        ("a.b", json!({"url": url}), "letters, digits"),
        ("east", json!({"poll": {"a": {"column": "nn"}}}), "a has no column nn"),
    ] {
        let reply = hub.server.put(&format!("/v1/sources/{name}"), definition).await;
        assert!(reply.status == 422 && reply.text.contains(says), "{name}: {}", reply.text);
        assert!(!reply.text.contains("hunter2"));
    }
    assert!(hub.refusal("ON INSERT ON eats:a").await.contains("east"));
    assert!(hub.refusal("ON INSERT ON east:a IF n = 1").await.contains("no column n"));
    assert!(!(hub.server.get("/v1/sources").await.text + &hub.server.log()).contains("hunter2"));
    assert!(Launch::on(&east.url).refused().await.1.contains("is a source of another Watchword"));
}

/// Keeps Watchword out of a database or lets it in again, from a connection to another.
async fn set_reachable(database: &Database, from: &Database, is_reachable: bool) {
    let name = database.url.rsplit('/').next().unwrap();
    from.execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {is_reachable}")).await;
    let ours =
        format!("datname = '{name}' AND application_name = 'watchword' AND NOT {is_reachable}");
    from.execute(&format!(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {ours}"
    ))
    .await;
}

#[tokio::test]
async fn a_source_that_is_down_holds_back_only_its_own_rules_and_raises_no_false_absence() {
    let hub = Hub::new().await;
    let east = hub.add_database("east").await;
    let unanswered = "ON INSERT ON a FOLLOWED-BY NOT INSERT ON east:b FOR 3 seconds PER k";
    hub.rule("patient", unanswered).await;
    hub.rule("hasty", &format!("{unanswered} USING (max_wait = '1 second')")).await;
    hub.rule("local", "ON INSERT ON a").await;
    let writer = east.connect().await;
    set_reachable(&east, &hub.home, false).await;
    hub.home.execute("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    writer.batch_execute("SELECT pg_sleep(0.2); INSERT INTO b VALUES (1, 9)").await.unwrap();

    let synced = hub.server.post("/v1/sync", json!({})).await.expect(200);
    assert!(synced["unreachable"]["east"].is_string() && synced["synced"] == false, "{synced}");
    assert_eq!(hub.firings("local").await.len(), 2);
    eventually("the hasty rule to go on", async || {
        (hub.firings("hasty").await.len() == 2).then_some(())
    })
    .await;
    assert!(hub.errors("hasty").await[0].contains("east has been silent for max_wait"));
    assert_eq!(hub.firings("patient").await.len(), 0);
    eventually("the status", async || {
        hub.server.get("/v1/status").await.text.contains("unreachable_source").then_some(())
    })
    .await;

    set_reachable(&east, &hub.home, true).await;
    eventually("the true absence", async || hub.firings("patient").await.pop()).await;
    assert_eq!(hub.fired("patient").await, json!([[2]]));
    let withheld = hub.server.list("/v1/firings?withheld=gap").await;
    assert_eq!(Vec::from_iter(withheld.iter().map(|firing| &firing["rule"])), ["hasty"; 2]);
}

#[tokio::test]
async fn a_source_that_has_forgotten_a_reader_is_reported_once_and_read_on() {
    let mut hub = Hub::new().await;
    let east = hub.add_database("east").await;
    hub.rule("r", "ON INSERT ON east:a").await;
    east.execute("INSERT INTO a VALUES (1, 1)").await;
    hub.sync().await;
    hub.server.stop().await;
    east.execute("DELETE FROM watchword.capture_readers; INSERT INTO a VALUES (2, 2)").await;
    hub.server.restart().await;
    assert_eq!(hub.fired("r").await, json!([[1], [2]]));
    let errors = hub.errors("r").await;
    assert!(errors.len() == 1 && errors[0].contains("has lost transactions"), "{errors:?}");
}

#[tokio::test]
async fn a_source_that_was_deleted_while_down_is_cleaned_when_it_is_registered_again() {
    let hub = Hub::new().await;
    let east = hub.add_database("east").await;
    hub.rule("r", "ON INSERT ON east:a").await;
    set_reachable(&east, &hub.home, false).await;
    hub.server.delete("/v1/rules/r").await.expect(204);
    hub.server.delete("/v1/sources/east").await.expect(204);
    set_reachable(&east, &hub.home, true).await;
    hub.add("other", json!({"url": east.url})).await;
    eventually("the triggers to go", async || (triggers(&east).await == 0).then_some(())).await;
}

#[tokio::test]
async fn a_source_that_no_rule_reads_any_more_keeps_one_connection() {
    let hub = Hub::new().await;
    let east = hub.add_database("east").await;
    hub.rule("r", "ON INSERT ON east:a IF (SELECT n > 0)").await;
    east.execute("INSERT INTO a VALUES (1, 1)").await;
    assert_eq!(hub.fired("r").await, json!([[1]]));
    let ours = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'watchword'";
    assert!(east.count(ours).await >= 3);
    hub.server.delete("/v1/rules/r").await.expect(204);
    eventually("idle connections to close", async || (east.count(ours).await == 1).then_some(()))
        .await;
}
