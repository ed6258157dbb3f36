//! Excluded columns, writers in flight, crashes, replication, and locks that we wait for.

use std::time::Duration;

use super::*;
use crate::store::feeds::{self, Feed};
use crate::store::{Store, shards};

impl Db {
    async fn exclude(&self, names: &[&str]) {
        let (known, mut pins) = (self.source.excluded().await.unwrap(), Vec::new());
        for name in names {
            pins.push(self.source.pin(List::Exclude, name, &known).await.unwrap());
        }
        let pins = self.source.follow(&pins, &mut []).await.unwrap();
        self.source.exclude(&pins, self.source.count_edit().await.unwrap()).await.unwrap();
    }

    async fn until(&self, condition: &str) {
        let sql = format!("SELECT ({condition})::int::int8");
        let wait = async {
            while self.number(&sql).await == 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), wait).await.expect(condition);
    }
}

#[tokio::test]
async fn excluded_columns_stay_out_through_migrations_and_partitions() {
    let setup = r#"CREATE TABLE t (r int, "it's \{id}" text, kept int); CREATE TABLE lone (x text);
        CREATE TABLE p (k int, x text) PARTITION BY LIST (k); CREATE TABLE one PARTITION OF p DEFAULT"#;
    let mut db = Db::new(setup, &["t", "lone", "p"]).await;
    db.exclude(&[r#"t."it's \{id}""#, "lone.x", "public.one.x"]).await;
    db.run("SET standard_conforming_strings = off").await;
    db.run(
        "INSERT INTO t VALUES (1, 'no', 2); UPDATE t SET kept = 3; ALTER TABLE t DROP r, ADD z int",
    )
    .await;
    db.run("DELETE FROM t; INSERT INTO lone VALUES ('no'); INSERT INTO p VALUES (1, 'no')").await;
    let expected = [
        "t I r=1 kept=2",
        "t U r=1 kept=2 > r=1 kept=3",
        "t D kept=3 z=NULL",
        "lone I ",
        "p I k=1",
    ];
    assert_eq!(db.changes().await, expected);
    assert_eq!(db.reconcile().await, []);
    let rows = db.source.scan(&table("p"), None).await.unwrap().next_page().await.unwrap().unwrap();
    assert_eq!(rows[0].to_json(), serde_json::json!({"k": 1}));

    db.run("ALTER TABLE lone RENAME x TO y; ALTER TABLE p RENAME x TO z").await;
    db.run("INSERT INTO lone VALUES ('no'); INSERT INTO p VALUES (1, 'no')").await;
    assert_eq!(db.changes().await, ["lone I ", "p I k=1"]);
    assert!(db.source.health().await.unwrap().problems.is_empty());

    db.run("ALTER TABLE lone DROP y, ADD y text; ALTER TABLE p RENAME z TO x").await;
    let problems = db.source.health().await.unwrap().problems;
    assert!(
        matches!(&problems[..], [one] if one.message.contains("public.lone.x")),
        "{problems:?}"
    );
    db.exclude(&["public.lone.x", "lone.y"]).await;
    db.run("INSERT INTO lone VALUES ('no'); INSERT INTO p VALUES (2, 'yes')").await;
    assert_eq!(db.changes().await, ["lone I ", "p I k=2 x=yes"]);
}

#[tokio::test]
async fn writers_in_flight_are_found_by_their_table() {
    let setup =
        "CREATE TABLE t (a int) PARTITION BY LIST (a); CREATE TABLE one PARTITION OF t DEFAULT;
        CREATE TABLE u (a int)";
    let db = Db::new(setup, &["t", "u"]).await;
    let count = async |name| {
        let (_, running) = db.source.running_writers().await.unwrap();
        running.iter().filter(|(_, written, _)| *written == table(name)).count()
    };
    db.run("BEGIN; DELETE FROM t; TABLE u").await;
    assert_eq!(count("t").await, 0);
    db.run("ROLLBACK; BEGIN; INSERT INTO one VALUES (1); TABLE u").await;
    assert_eq!((count("t").await, count("u").await), (1, 0));
    db.run("COMMIT").await;
    assert_eq!(count("t").await, 0);
}

#[tokio::test]
async fn a_cursor_from_before_a_recovery_is_neither_used_nor_stored() {
    let mut db = Db::new("CREATE TABLE t (a int)", &["t"]).await;
    let mut conn =
        Store::open(&Address::parse(&db.url).unwrap()).await.unwrap().pool.acquire().await.unwrap();
    let store = &mut *conn;
    let id = shards::create(store, true, &[(Feed::home_log(), &db.cursor)], None).await.unwrap();
    let epoch = db.number("SELECT epoch FROM watchword.shards").await;
    let lease = shards::Lease { id, epoch, is_shared: true };
    let to = |cursor: &Cursor| shards::Advance {
        moved: vec![(Feed::home_log(), cursor.clone())],
        run: cursor.run(),
        judged_until: 0,
        barrier: 0,
        unreachable: Default::default(),
    };
    db.entries().await;
    assert!(shards::advance(store, lease, &to(&db.cursor), &[]).await.unwrap().is_some());
    // A commit that was on its way while the shard was loaded again comes too late.
    let mut commit = async |changes, is_loaded_again| {
        if is_loaded_again {
            shards::take_up(&mut *store, lease).await.unwrap();
        }
        let (advance, updates, state, firings) = (&to(&db.cursor), &[], &[], Vec::new());
        let usual =
            crate::store::commit::Usual { lease, changes, advance, updates, state, firings };
        usual.write(&mut *store, None).await.unwrap().is_some()
    };
    assert_eq!(
        [commit(0, false).await, commit(0, true).await, commit(1, false).await],
        [true, false, true]
    );
    db.run("INSERT INTO t VALUES (1)").await;
    db.entries().await;

    // Recovery empties unlogged tables.
    db.run("TRUNCATE watchword.capture_run").await;
    db.source = Database::connect(&db.url).await.unwrap();
    assert!(matches!(db.source.read(&db.cursor, &[]).await, Err(Error::Connection(_))));
    assert_eq!(shards::advance(store, lease, &to(&db.cursor), &[]).await.unwrap(), None);
    db.cursor = feeds::of_shard(&mut *store, id).await.unwrap().remove(0).1;
    assert_eq!(db.changes().await, ["t I a=1"]);
}

#[tokio::test]
async fn rows_that_logical_replication_writes_are_captured() {
    let cluster = cluster(&[("wal_level", "logical"), ("wal_retrieve_retry_interval", "100ms")]);
    let setup = "CREATE TABLE t (a int PRIMARY KEY)";
    let (origin, mut db) =
        (Db::on(&cluster, setup, &[]).await, Db::on(&cluster, setup, &["t"]).await);
    origin.run("CREATE PUBLICATION p FOR TABLE t").await;
    let slot = "SELECT pg_create_logical_replication_slot('s', 'pgoutput')";
    origin.admin.batch_execute(slot).await.unwrap();
    let name = origin.url.rsplit_once('/').unwrap().1;
    let url = format!("{}{name}", cluster.url().strip_suffix("postgres").unwrap());
    let subscribe = format!(
        "CREATE SUBSCRIPTION s CONNECTION '{url}' PUBLICATION p WITH (create_slot = false, copy_data = false)"
    );
    db.admin.batch_execute(&subscribe).await.unwrap();
    assert!(matches!(db.reconcile().await[..], [Finding::Gap(..)]));
    origin.run("INSERT INTO t VALUES (1), (2); UPDATE t SET a = 3 WHERE a = 2; DELETE FROM t WHERE a = 1").await;
    db.until("EXISTS (SELECT FROM t)").await;
    assert_eq!(db.changes().await, ["t I a=1", "t I a=2", "t U a=2 > a=3", "t D a=1"]);
    assert_eq!(db.source.facts(&[]).await.unwrap().warnings, []);

    db.run("CREATE TABLE whole (a int PRIMARY KEY) PARTITION BY LIST (a)").await;
    db.source.watch(&[all("whole")], Duration::from_secs(60)).await.unwrap();
    db.run("ALTER TABLE whole ATTACH PARTITION t DEFAULT").await;
    let [warning] = &db.source.facts(&[]).await.unwrap().warnings[..] else { panic!() };
    assert_eq!((&*warning.table, &*warning.code), ("whole", "replicated_moves"));
}

#[tokio::test]
async fn writers_pass_while_we_wait_for_their_table() {
    let db = Db::new("CREATE TABLE t (a int)", &[]).await;
    let holder = client(&db.url).await;
    holder.batch_execute("BEGIN; INSERT INTO t VALUES (0)").await.unwrap();
    let write = async {
        db.until("EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted)")
            .await;
        // This would wait for the holder if our request stayed in the queue.
        db.run("SET lock_timeout = '20s'; INSERT INTO t VALUES (1)").await;
        holder.batch_execute("COMMIT").await.unwrap();
    };
    let watches = [all("t")];
    assert_eq!(
        tokio::join!(db.source.watch(&watches, Duration::from_secs(60)), write).0,
        Ok(vec![])
    );
}

#[tokio::test]
async fn a_row_that_is_too_long_is_written_and_logged_as_lost() {
    let mut db = Db::new("CREATE TABLE t (a text)", &["t"]).await;
    db.run("INSERT INTO t VALUES (repeat('x', 129 << 20)), ('small')").await;
    let lost = r#"t I Lost("a row's text is longer than 128 MB")"#;
    assert_eq!(db.changes().await, [lost, "t I a=small"]);
}

#[tokio::test]
async fn a_condition_that_runs_too_long_is_stopped() {
    let db = Db::new("", &[]).await;
    let limit = std::time::Duration::from_millis(100);
    let slow = db.source.compute("SELECT pg_sleep(60)::text", "", "UTC", limit).await;
    assert!(matches!(&slow, Err(Error::Statement { code, .. }) if code == "57014"), "{slow:?}");
}
