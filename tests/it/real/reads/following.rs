//! `DUE` and `WHILE` follow the rows that a name has, however they come and go.

use serde_json::json;

use super::World;
use crate::harness::{Database, Launch, Nats, eventually};

const TRIALS: &str =
    "CREATE TABLE trials (id int PRIMARY KEY, ends timestamptz) PARTITION BY RANGE (id);
    CREATE TABLE t0 PARTITION OF trials FOR VALUES FROM (0) TO (10);
    CREATE TABLE t1 PARTITION OF trials FOR VALUES FROM (10) TO (20);
    CREATE TABLE t2 PARTITION OF trials FOR VALUES FROM (20) TO (30);
    CREATE TABLE t3 PARTITION OF trials FOR VALUES FROM (30) TO (40);
    CREATE TABLE t4 (LIKE trials INCLUDING ALL)";

/// Rows that fall due in so many seconds.
fn due(table: &str, rows: &[(i32, i32)]) -> String {
    let row = |(id, seconds): &(i32, i32)| format!("({id}, now() + interval '{seconds} s')");
    format!("INSERT INTO {table} VALUES {};", Vec::from_iter(rows.iter().map(row)).join(", "))
}

impl World {
    /// The rows of a rule's timers or open intervals.
    async fn held(&self, rule: &str) -> Vec<i64> {
        self.ids(&format!("/v1/rules/{rule}/partial")).await
    }

    async fn comes_to_hold(&self, rule: &str, ids: &[i64]) {
        eventually("other rows", async || (self.held(rule).await == ids).then_some(())).await;
    }
}

#[tokio::test]
async fn timers_follow_partitions_also_while_watchword_is_stopped() {
    let mut world = World::new(TRIALS).await;
    world.rule("r", "ON trials DUE ends").await;
    world.sync().await;
    world.write(&due("trials", &[(1, -5), (2, 999), (11, 999), (21, 999), (31, 999)])).await;
    assert_eq!(world.fired("r").await, [1]);

    // Written and dropped in one go, and due a moment later.
    let (rows, full) =
        (due("trials", &[(12, 1), (22, 1)]), due("t4", &[(40, -5), (41, 2), (42, 999)]));
    let ddl = "DROP TABLE t1; ALTER TABLE trials DETACH PARTITION t2;
        ALTER TABLE trials ATTACH PARTITION t4 FOR VALUES FROM (40) TO (50)";
    world.write(&format!("{rows} {full} {ddl}")).await;
    assert_eq!(world.fired_by("r", 41).await, [1, 41]);
    assert_eq!(world.held("r").await, [2, 31, 42]);

    world.write("TRUNCATE t3").await;
    assert_eq!(world.held("r").await, [2, 42]);

    world.server.stop().await;
    world.database.execute(&due("trials", &[(3, 1), (43, 1)])).await;
    world.database.execute("DROP TABLE t4; SELECT pg_sleep(1.1)").await;
    world.database.execute(&due("trials", &[(4, -5)])).await;
    world.server.restart().await;
    world.sync().await;
    assert_eq!((world.fired("r").await, world.held("r").await), (vec![1, 3, 4, 41], vec![2]));

    world.database.execute("SELECT watchword.switch_off()").await;
    world
        .database
        .execute(&format!("DELETE FROM trials WHERE id = 2; {}", due("t0", &[(5, 999)])))
        .await;
    world.write("SELECT watchword.switch_on()").await;
    assert_eq!((world.fired("r").await, world.held("r").await), (vec![1, 3, 4, 41], vec![5]));
}

#[tokio::test]
async fn timers_follow_a_table_that_is_swapped_or_made_again() {
    let create = |name| format!("CREATE TABLE {name} (id int PRIMARY KEY, ends timestamptz);");
    let world = World::new(&create("trials")).await;
    world.rule("r", "ON trials DUE ends").await;
    world.sync().await;
    world.write(&due("trials", &[(1, -5), (2, 999)])).await;

    let copy = "INSERT INTO next SELECT * FROM trials;";
    let (old, new) = (due("trials", &[(3, 1), (4, 1)]), due("next", &[(4, 999), (5, 2)]));
    let away = "ALTER TABLE trials RENAME TO old";
    world.database.execute(&format!("{} {copy} {old} {new} {away}", create("next"))).await;
    world.database.execute("ALTER TABLE next RENAME TO trials").await;
    // The new table has no triggers yet.
    world.database.execute(&due("trials", &[(6, 2)])).await;
    assert_eq!(world.fired_by("r", 6).await, [1, 5, 6]);
    assert_eq!(world.held("r").await, [2, 4]);

    world.write(&format!("{} DROP TABLE trials", due("trials", &[(7, 1)]))).await;
    world.becomes("r", "broken").await;
    world.database.execute(&(create("trials") + &due("trials", &[(8, 1), (9, 999)]))).await;
    assert_eq!(world.fired_by("r", 8).await, [1, 5, 6, 8]);
    world.comes_to_hold("r", &[9]).await;
}

#[tokio::test]
async fn timers_follow_a_column_that_is_swapped_or_rewritten() {
    let world =
        World::new("CREATE TABLE trials (id int PRIMARY KEY, ends timestamptz, next timestamptz)")
            .await;
    world.rule("r", "ON trials DUE ends").await;
    let later = "now() + interval '1 day'";
    world.write(&format!("INSERT INTO trials VALUES (1, {later}, NULL), (2, NULL, {later})")).await;
    world.comes_to_hold("r", &[1]).await;
    world
        .write("ALTER TABLE trials RENAME ends TO old; ALTER TABLE trials RENAME next TO ends")
        .await;
    world.comes_to_hold("r", &[2]).await;
    world.write("ALTER TABLE trials ALTER ends TYPE timestamptz USING old").await;
    world.comes_to_hold("r", &[1]).await;
}

#[tokio::test]
async fn intervals_follow_partitions_and_those_that_agree_go_on() {
    let world = World::new(
        "CREATE TABLE readings (id int PRIMARY KEY, sensor text, value int, at timestamptz DEFAULT now())
             PARTITION BY RANGE (id);
         CREATE TABLE r0 PARTITION OF readings FOR VALUES FROM (0) TO (10);
         CREATE TABLE r1 PARTITION OF readings FOR VALUES FROM (10) TO (20);
         CREATE TABLE r2 (LIKE readings INCLUDING ALL)",
    )
    .await;
    let warm = "DEFINE INTERVAL warm AS readings WHILE value > 8 PER sensor;";
    world.rule("starts", &format!("{warm} ON START OF warm")).await;
    world.rule("ends", &format!("{warm} ON END OF warm")).await;
    world.rule("lasts", &format!("{warm} ON warm LASTS 1 hour")).await;
    world.rule("dated", &format!("{warm} ON warm LASTS 1 hour OCCURS AT at")).await;
    world.sync().await;
    world.write("INSERT INTO readings VALUES (1, 'gone', 9), (2, 'stays', 9), (11, 'stays', 9), (12, 'cools', 9)").await;
    world.comes_to_hold("dated", &[1, 2, 12]).await;

    let ddl =
        "INSERT INTO r2 VALUES (21, 'cools', 0), (22, 'new', 9), (23, 'cold', 0); DROP TABLE r0;
        ALTER TABLE readings ATTACH PARTITION r2 FOR VALUES FROM (20) TO (30)";
    world.write(ddl).await;
    assert_eq!(world.held("lasts").await, [2, 22]);
    world.comes_to_hold("dated", &[2, 22]).await;

    world.write("TRUNCATE r2").await;
    world.comes_to_hold("lasts", &[2, 12]).await;
    world.write("DELETE FROM readings WHERE id = 11").await;
    assert_eq!(world.held("lasts").await, [12]);
    assert_eq!(world.fired_by("ends", 2).await, [1, 2, 12, 22]);
    assert_eq!(world.fired("starts").await, [1, 2, 12, 12, 22]);
}

#[tokio::test]
async fn timers_follow_partitions_in_another_database_and_at_a_site() {
    let (world, nats) = (World::new("CREATE TABLE stop (id int)").await, Nats::start().await);
    let (other, plant) = (Database::new().await, Database::migrated().await);
    let broker = nats.url.replace("://", "://ops:hunter2@");
    let site =
        Launch::on(&plant.url).env("WATCHWORD_SITE", "site").env("WATCHWORD_PARENT", &broker);
    let _site = site.start().await;
    for (name, database, url) in [("other", &other, &other.url), ("site", &plant, &broker)] {
        database.execute(&format!("{TRIALS}; {}", due("trials", &[(1, 999), (11, 999)]))).await;
        world.server.put(&format!("/v1/sources/{name}"), json!({"url": url})).await.expect(201);
        world.rule(name, &format!("ON ({name}:trials DUE ends) OR INSERT ON stop")).await;
        world.comes_to_hold(name, &[1, 11]).await;
        world.sync().await;
        let attach = "ALTER TABLE trials ATTACH PARTITION t4 FOR VALUES FROM (40) TO (50)";
        database.execute(&format!("{} DROP TABLE t1; {attach}", due("t4", &[(41, 999)]))).await;
        world.comes_to_hold(name, &[1, 41]).await;
    }
}
