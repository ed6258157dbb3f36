//! Rules move between shards by what they are measured to cost, and miss and repeat nothing.

use std::time::Duration;

use serde_json::{Value, json};

use super::{PAIR, SEQUENCE, World};
use crate::harness::eventually;

const SHARDS: &str = "SELECT count(*) FROM watchword.shards";

impl World {
    /// Waits until a rule's shard is of a class.
    async fn comes_to_be(&self, rule: &str, class: &str) {
        let sql = format!(
            "{SHARDS} s JOIN watchword.rules r ON r.shard = s.id WHERE name = '{rule}' AND class = '{class}'"
        );
        eventually(class, async || (self.database.count(&sql).await == 1).then_some(())).await;
    }
}

#[tokio::test]
async fn a_rule_is_apart_while_it_is_slow_and_comes_back_as_its_table_is_written() {
    let world = World::new(PAIR).await;
    let slow = "(INSERT ON b IF k > 0 AND (SELECT true FROM pg_sleep(n / 100.0)))";
    world.rule("slow", &format!("ON INSERT ON a FOLLOWED-BY {slow} WITHIN 1 hour PER k")).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2)").await;
    assert_eq!(world.database.count(SHARDS).await, 1);
    world.write("INSERT INTO b VALUES (1, 20)").await;
    world.comes_to_be("slow", "alone").await;
    world.comes_to_be("pair", "quick").await;

    let writer = world.database.connect().await;
    let write = async {
        loop {
            writer.batch_execute("INSERT INTO b VALUES (0, 0)").await.unwrap();
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    };
    let is_one = async || (world.database.count(SHARDS).await == 1).then_some(());
    tokio::select! { () = write => {}, () = eventually("one shard", is_one) => {} }
    writer.batch_execute("INSERT INTO b VALUES (2, 0)").await.unwrap();
    world.sync().await;
    let written = world.database.count("SELECT count(*) FROM b").await;
    for rule in ["slow", "pair"] {
        assert_eq!(world.fired(rule, "n").await, json!([[1, 20], [2, 0]]));
        assert_eq!(world.get(rule).await["stats"]["steps"][1]["seen"], written, "{rule}");
    }
    let trace = world.server.get("/v1/rules/slow/trace?key=1").await.expect(200).to_string();
    assert!(trace.contains("The rule fired"), "its trace has moved with it: {trace}");
}

#[tokio::test]
async fn rules_that_are_slow_only_together_leave_together() {
    let world = World::new(PAIR).await;
    let rule = |n| {
        let source = format!("ON INSERT ON a IF (SELECT NEW.k = {n} FROM pg_sleep(0.003))");
        (format!("r{n}"), json!({"source": source}))
    };
    let rules = Value::Object((0..12).map(rule).collect());
    world.server.post("/v1/apply", json!({"rules": rules})).await.expect(200);
    world.rule("each", "ON INSERT ON b").await;
    world.write("INSERT INTO a SELECT generate_series(0, 11), 0").await;
    assert_eq!(world.database.count("SELECT count(*) FROM watchword.firings").await, 12);
    let with_it = "SELECT count(*) FROM watchword.rules
        WHERE shard = (SELECT shard FROM watchword.rules WHERE name = 'each')";
    assert!(world.database.count(with_it).await < 13);
    assert!(world.database.count(SHARDS).await < 12);
}

#[tokio::test]
async fn a_flood_leaves_with_its_rules_and_is_committed_in_pieces_that_outlast_a_kill() {
    const ROWS: i64 = 6000;
    let mut world = World::new(&format!("{PAIR}; CREATE TABLE wide (n int, pad text)")).await;
    world.rule("flood", "ON INSERT ON wide USING (max_rate = none)").await;
    world.rule("each", "ON INSERT ON a").await;
    let flood =
        format!("INSERT INTO wide SELECT n, repeat('x', 400) FROM generate_series(1, {ROWS}) n");
    world.database.execute(&flood).await;
    world.wait_for("flood", 1).await;
    world.server.kill();
    assert_eq!(world.database.count(SHARDS).await, 2);
    world.server.restart().await;
    world.write("INSERT INTO a VALUES (1, 1)").await;

    let in_order = "SELECT count(*) FROM (
            SELECT body::jsonb #>> '{events,0,new,n}' AS n, row_number() OVER (ORDER BY seq)
            FROM watchword.firings WHERE rule = 'flood') f
        WHERE n = row_number::text";
    assert_eq!(world.database.count(in_order).await, ROWS);
    assert_eq!(world.get("flood").await["stats"]["firings"], ROWS);
    let largest =
        "SELECT count(*) FROM watchword.firings GROUP BY xmin::text ORDER BY 1 DESC LIMIT 1";
    assert!(world.database.count(largest).await <= 450);
    assert_eq!(world.fired("each", "n").await, json!([[1]]));
}

#[tokio::test]
async fn among_many_queries_one_that_a_migration_breaks_is_noticed_with_no_row() {
    let function = "CREATE FUNCTION fits(int) RETURNS bool LANGUAGE sql AS 'SELECT true'";
    let world = World::new(&format!("{PAIR}; {function}")).await;
    for n in 0..6 {
        world.rule(&format!("r{n}"), &format!("ON INSERT ON a IF md5(n::text) = '{n}'")).await;
    }
    world.rule("fits", "ON INSERT ON a IF fits(n)").await;
    let has_asked = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE '%capture_column(%' AND pid <> pg_backend_pid()
          AND query_start > (SELECT max(updated_at) FROM watchword.rules)";
    eventually("a check", async || (world.database.count(has_asked).await > 0).then_some(())).await;
    world.database.execute("DROP FUNCTION fits").await;
    world.wait_until("fits", |rule| rule["state"] == "broken").await;
    world.database.execute(function).await;
    world.wait_until("fits", |rule| rule["state"] == "active").await;
}

#[tokio::test]
async fn queries_are_checked_one_at_a_time_so_that_rules_do_not_wait_for_connections() {
    let world = World::new(PAIR).await;
    for n in 0..20 {
        let source = format!("ON INSERT ON a IF EXISTS (SELECT FROM b WHERE b.n = {n})");
        world.rule(&format!("r{n}"), &source).await;
    }
    let migration = world.database.connect().await;
    migration.batch_execute("CREATE TABLE c (); BEGIN; LOCK b").await.unwrap();
    world.wait_for_locks(1).await;
    world.sync().await;
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'b'::regclass AND NOT granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    // One that has been given up may still be there.
    assert!(world.database.count(waiting).await <= 2);
}
