//! What a backtest makes of rows, and which rules it refuses.

use serde_json::{Value, json};

use super::{column, ended, run, serve, start};

/// Stored out of order. Order 2 is paid too late, 3 never, and 4 has no time.
const SHOP: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, shop text, placed_at timestamptz, shipped_at timestamptz);
    CREATE TABLE payments (id int, paid_at timestamptz);
    INSERT INTO orders VALUES (3, 'b', '2020-01-03 10:00Z', NULL), (4, 'b', NULL, NULL),
        (2, 'a', '2020-01-02 10:00Z', '2020-01-02 11:00Z'), (1, 'a', '2020-01-01 10:00Z', '2020-01-09 10:00Z');
    INSERT INTO payments VALUES (2, '2020-01-02 10:31Z'), (1, '2020-01-01 10:30Z')";

const UNPAID: &str = "DEFINE EVENT placed AS INSERT ON orders OCCURS AT placed_at;
    DEFINE EVENT paid AS INSERT ON payments OCCURS AT paid_at;
    ON placed FOLLOWED-BY NOT paid FOR 30 minutes PER id DO not_defined_yet[placed.id]";

fn fired_at(firings: &[Value]) -> Value {
    firings.iter().map(|firing| firing["fired_at"].clone()).collect()
}

#[tokio::test]
async fn rows_are_replayed_by_time_and_the_clock_runs_on() {
    let (database, server) = serve(SHOP).await;
    let (done, firings) = run(&server, json!({"source": UNPAID})).await;
    assert_eq!(column(&firings, "id"), json!([[2], [3]]));
    assert_eq!(fired_at(&firings), json!(["2020-01-02T10:30:00Z", "2020-01-03T10:30:00Z"]));
    assert_eq!(["rows", "count", "late"].map(|name| done[name].as_u64()), [6, 2, 1].map(Some));
    assert_eq!(done["notices"], json!(["placed: its OCCURS AT is NULL"]));
    assert_eq!(done["keys"], json!([{"key": [2], "count": 1}, {"key": [3], "count": 1}]));
    let timeline = done["timeline"].as_array().unwrap();
    assert_eq!((timeline.len(), &timeline[0]["start"]), (98, &json!("2020-01-01T10:00:00Z")));
    let busy = json!({"start": "2020-01-02T10:30:00Z", "end": "2020-01-02T11:00:00Z", "count": 1});
    assert_eq!(timeline[49], busy);
    let installed = "SELECT (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal)
        + (SELECT count(*) FROM watchword.rules) + (SELECT count(*) FROM watchword.firings)";
    assert_eq!(database.count(installed).await, 0);

    // The clock stops at `to`, as a payment may follow it.
    for (from, to, expected) in [
        (json!("2020-01-03T10:00:00Z"), json!(null), json!([[3]])),
        (json!(null), json!("2020-01-01T10:10:00Z"), json!([])),
        (json!("2020-01-02"), json!("2020-01-03T11:15:00+01:00"), json!([[2]])),
        (json!("2021-01-01"), json!(null), json!([])),
    ] {
        let (_, firings) = run(&server, json!({"source": UNPAID, "from": from, "to": to})).await;
        assert_eq!(column(&firings, "id"), expected, "{from} to {to}");
    }
}

#[tokio::test]
async fn every_kind_of_step_that_has_a_time() {
    let (_database, server) = serve(SHOP).await;
    let defines = "DEFINE EVENT placed AS INSERT ON orders OCCURS AT NEW.placed_at;
        DEFINE EVENT shipped AS INSERT ON orders OCCURS AT shipped_at;";
    let paid_at = "(SELECT max(paid_at) FROM payments p WHERE p.id = orders.id)";
    for (rule, ids, last) in [
        ("placed FOLLOWED-BY shipped PER id", json!([[2, 2], [1, 1]]), "01-09T10:00"),
        ("placed FOLLOWED-BY NOT shipped FOR 2 days PER id", json!([[1], [3]]), "01-05T10:00"),
        ("2 TIMES placed PER shop USING (order = arrival)", json!([[1, 2]]), "01-02T10:00"),
        ("placed IF PREV(id) = 2 PER ()", json!([[3]]), "01-03T10:00"),
        ("placed IF shop ~ '^a'", json!([[1], [2]]), "01-02T10:00"),
        ("placed FOLLOWED-BY EVERY DAY AT '09:00' PER id", json!([[1], [2], [3]]), "01-04T09:00"),
        ("placed FOLLOWED-BY EVERY 1 second PER shop", json!([[1], [2], [3]]), "01-03T10:00"),
        ("placed VALID FROM AT '2020-01-02' TO AT '2020-01-03'", json!([[2]]), "01-02T10:00"),
        ("orders DUE placed_at + interval '1 day' IF shop = 'a'", json!([[1], [2]]), "01-03T10:00"),
        (&format!("INSERT ON orders OCCURS AT {paid_at}"), json!([[1], [2]]), "01-02T10:31"),
    ] {
        let (done, firings) = run(&server, json!({"source": format!("{defines} ON {rule}")})).await;
        assert_eq!(column(&firings, "id"), ids, "{rule}: {done}");
        let at = firings.last().unwrap()["fired_at"].as_str().unwrap();
        assert!(at.starts_with(&format!("2020-{last}")), "{rule}: {at}");
    }
    let ticks = json!({"source": "ON EVERY 1 hour", "from": "2020-01-01", "to": "2020-01-02"});
    assert_eq!(run(&server, ticks).await.0["count"], 24);
    let throttled = format!("{defines} ON placed PER shop USING (throttle = '2 days')");
    let (done, _) = run(&server, json!({"source": throttled})).await;
    assert_eq!((&done["count"], &done["throttled"]), (&json!(3), &json!(1)));
}

#[tokio::test]
async fn local_times_are_read_in_the_rules_zone_and_rows_stay_in_utc() {
    let (_database, server) = serve(
        r#"CREATE TABLE "odd ""t" (at timestamp, place int, rows timestamptz); CREATE INDEX ON "odd ""t" (at);
           INSERT INTO "odd ""t" VALUES ('2020-07-01 09:00', 2, '2020-01-01Z'), ('2020-01-01 09:00', 1, '2020-01-01Z'),
               ('-infinity', 0, NULL), ('infinity', 3, NULL)"#,
    )
    .await;
    let rule =
        r#"ON 1 hour AFTER (INSERT ON "odd ""t" OCCURS AT at) USING (zone = 'America/New_York')"#;
    let (done, firings) = run(&server, json!({"source": rule})).await;
    assert_eq!(fired_at(&firings), json!(["2020-01-01T15:00:00Z", "2020-07-01T14:00:00Z"]));
    assert_eq!(firings[0]["events"][0]["new"]["rows"], "2020-01-01T00:00:00+00:00");
    assert_eq!(done["errors"], 2);
}

#[tokio::test]
async fn a_rule_that_judges_rows_alone_needs_no_time_and_only_the_first_firings_are_stored() {
    let (_database, server) =
        serve("CREATE TABLE t AS SELECT generate_series(1, 51000) AS n").await;
    let path =
        start(&server, json!({"source": "ON INSERT ON t IF 9 / (n - 1) >= 0 PER n % 2"})).await;
    let done = ended(&server, &path).await;
    let counts = ["count", "stored", "errors"].map(|name| done[name].as_u64());
    assert_eq!(counts, [50_999, 50_000, 1].map(Some));
    assert_eq!(done["keys"], json!([{"key": [0], "count": 25_500}, {"key": [1], "count": 25_499}]));
    assert_eq!((&done["timeline"], &done["warnings"][0]["code"]), (&json!([]), &json!("no_time")));
    let last = server.get(&format!("{path}/firings?after=49999")).await.expect(200);
    assert_eq!(column(last["items"].as_array().unwrap(), "n"), json!([[50_001]]));
}

#[tokio::test]
async fn what_cannot_be_replayed_is_refused_with_the_reason() {
    let (database, server) = serve(SHOP).await;
    let timed = "ON INSERT ON orders OCCURS AT placed_at";
    for (body, reason) in [
        (json!({"source": "ON UPDATE ON orders OCCURS AT placed_at"}), "updates and deletes"),
        (json!({"source": "ON DELETE ON orders"}), "updates and deletes"),
        (json!({"source": "ON INSERT ON orders FOR EACH STATEMENT"}), "which statement"),
        (json!({"source": "ON 2 TIMES INSERT ON orders"}), "no OCCURS AT"),
        (json!({"source": "ON INSERT ON orders IF placed_at < now()"}), "no OCCURS AT"),
        (json!({"source": "ON INSERT ON orders USING (throttle = '1h')"}), "no OCCURS AT"),
        (json!({"source": "ON INSERT ON orders OCCURS AT now()"}), "now()"),
        (json!({"source": "ON INSERT ON ordres"}), "did you mean orders"),
        (json!({"source": "ON EVERY 1 hour"}), "needs `from`"),
        (
            json!({"source": "ON INSERT ON orders", "to": "2020-01-01"}),
            "need a rule with OCCURS AT",
        ),
        (json!({"source": timed, "from": "2020-01-02", "to": "2020-01-01"}), "before `to`"),
        (json!({"source": timed, "from": "2020-01-02 10:00"}), "a time with its zone"),
        (json!({"source": timed, "since": "2020-01-02"}), "since"),
    ] {
        let problem = server.post("/v1/backtests", body.clone()).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(reason), "{body}: {problem}");
    }
    assert_eq!(database.count("SELECT count(*) FROM watchword.backtests").await, 0);
}

#[tokio::test]
async fn it_cannot_write_and_says_why_it_failed() {
    let (database, server) = serve(&format!(
        "{SHOP}; CREATE FUNCTION wipe(t timestamptz) RETURNS timestamptz LANGUAGE sql
             AS 'DELETE FROM payments; SELECT t'"
    ))
    .await;
    let path =
        start(&server, json!({"source": "ON INSERT ON orders OCCURS AT wipe(placed_at)"})).await;
    let failed = ended(&server, &path).await;
    assert_eq!(failed["state"], "failed");
    let why = "cannot read public.orders: cannot execute DELETE in a read-only transaction";
    assert_eq!(failed["problem"], why);
    let (done, _) =
        run(&server, json!({"source": "ON INSERT ON orders IF wipe(placed_at) IS NULL"})).await;
    assert_eq!(done["errors"], 4);
    assert_eq!(database.count("SELECT count(*) FROM payments").await, 2);
}

#[tokio::test]
async fn a_dry_run_of_a_tah_gives_the_rules_to_compare() {
    let (_database, server) = serve(
        "CREATE TABLE t AS SELECT n, timestamptz '2020-01-01Z' + n * interval '1 hour' AS at
         FROM generate_series(1, 100) n",
    )
    .await;
    let source = r#"ON INSERT ON t OCCURS AT at IF n IS "very high""#;
    server.put("/v1/rules/high", json!({"source": source})).await.expect(201);
    let edits = json!({"edits": [{"move_cut": {"node": "very high", "to": 81}}]});
    let trial = server.post("/v1/tahs/t.n/edit?dry_run=true", edits).await.expect(200);
    for (side, count) in [("before", 5), ("after", 20)] {
        assert_eq!(
            run(&server, json!({"source": trial["rules"][0][side]})).await.0["count"],
            count
        );
    }
    assert_eq!(run(&server, json!({"source": source})).await.0["count"], 5);
}
