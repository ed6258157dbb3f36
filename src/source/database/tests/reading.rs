//! Every committed change is read once, readers are woken, and the log stays small.

use std::time::Duration;

use tokio::time::timeout;
use watchword_engine::row::Type;

use super::*;

const T: &str = "CREATE TABLE t (a text)";

#[tokio::test]
async fn late_commits_are_read_and_rollbacks_are_not() {
    let mut db = Db::new(T, &["t"]).await;
    let slow = client(&db.url).await;
    slow.batch_execute("BEGIN; INSERT INTO t VALUES (1)").await.unwrap();
    let mark = db.source.mark().await.unwrap();
    db.run("INSERT INTO t VALUES (2)").await;
    assert!(matches!(&db.entries().await[..], [entry] if entry.seq > mark));
    db.run("BEGIN; INSERT INTO t VALUES (3); ROLLBACK").await;
    slow.batch_execute("SAVEPOINT s; INSERT INTO t VALUES (4); ROLLBACK TO s; COMMIT")
        .await
        .unwrap();
    assert_eq!(db.changes().await, ["t I a=1"]);
    assert!(!db.source.read(&db.cursor, &[]).await.unwrap().is_new());
}

#[tokio::test]
async fn a_transaction_that_is_open_or_rolled_back_costs_a_read_nothing() {
    let mut db = Db::new(T, &["t"]).await;
    let touched = async |db: &Db| {
        let (reader, Cursor { epoch, done, .. }) = (client(&db.url).await, &db.cursor);
        let read = format!(
            "BEGIN; SET enable_seqscan = off; SELECT FROM watchword.log_unread({epoch}, '{done}')"
        );
        reader.batch_execute(&read).await.unwrap();
        let sql = "SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid))::int8
            FROM pg_index JOIN pg_inherits ON inhrelid = indrelid WHERE inhparent = 'watchword.log'::regclass";
        reader.query_one(sql, &[]).await.unwrap().get::<_, i64>(0)
    };
    let slow = client(&db.url).await;
    db.run("INSERT INTO t VALUES (1)").await;
    let many = "INSERT INTO t VALUES (0);".repeat(200);
    slow.batch_execute(&format!("BEGIN; {many}")).await.unwrap();
    assert!((1..20).contains(&touched(&db).await));
    db.run("INSERT INTO t VALUES (2)").await;
    assert!((2..20).contains(&touched(&db).await));
    assert_eq!(db.changes().await, ["t I a=1", "t I a=2"]);
    assert!(touched(&db).await < 20);
    slow.batch_execute("ROLLBACK").await.unwrap();
    assert!(touched(&db).await < 20);
}

#[tokio::test]
async fn a_big_batch_resumes_from_any_page() {
    let mut db = Db::new(T, &["t"]).await;
    db.run("INSERT INTO t SELECT repeat('x', 1000) || i FROM generate_series(1, 9000) i").await;
    let mut batch = db.source.read(&db.cursor, &[table("t")]).await.unwrap();
    let page = batch.next_page(1).await.unwrap().unwrap();
    assert!(!page.last);
    drop(batch);
    db.cursor = serde_json::from_value(serde_json::to_value(page.cursor).unwrap()).unwrap();
    db.run("INSERT INTO t VALUES ('later')").await;
    let rows = |e: &Entry| if let Change::Rows { new, .. } = &e.change { new.len() } else { 0 };
    let rest = db.entries().await;
    assert_eq!(page.entries.iter().chain(&rest).map(rows).sum::<usize>(), 9001);
    assert!(page.entries.iter().chain(&rest).is_sorted_by(|a, b| a.seq < b.seq));

    let (mut scan, mut pages) = (db.source.scan(&table("t"), None).await.unwrap(), Vec::new());
    while let Some(rows) = scan.next_page().await.unwrap() {
        pages.push(rows.len());
    }
    assert_eq!((pages.len(), pages.iter().sum::<usize>()), (5, 9001));
}

#[tokio::test]
async fn a_scan_gives_way_to_a_migration_even_while_nobody_takes_its_pages() {
    let db = Db::new(T, &["t"]).await;
    db.run("INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 9000)").await;
    let mut scan = db.source.scan(&table("t"), None).await.unwrap();
    scan.next_page().await.unwrap().unwrap();
    let migration =
        "SET application_name = 'migration'; SET lock_timeout = '1min'; ALTER TABLE t ADD more int";
    client(&db.url).await.batch_execute(migration).await.unwrap();
    let mut next = scan.next_page().await;
    while let Ok(Some(_)) = next {
        next = scan.next_page().await;
    }
    assert!(next.unwrap_err().to_string().contains("gave way"));
}

#[tokio::test]
async fn pruning_under_writers_loses_nothing() {
    let mut db = Db::new(T, &["t"]).await;
    let writers = [(); 3].map(|()| {
        let url = db.url.clone();
        tokio::spawn(async move {
            let client = client(&url).await;
            for _ in 0..200 {
                client
                    .batch_execute("INSERT INTO t VALUES (1); SELECT pg_sleep(0.002)")
                    .await
                    .unwrap();
            }
        })
    });
    let mut seen = 0;
    while !writers.iter().all(|writer| writer.is_finished()) {
        seen += db.changes().await.len();
        db.source.prune(std::slice::from_ref(&db.cursor), db.edits().await).await.unwrap();
    }
    assert_eq!(seen + db.changes().await.len(), 600);
    let behind = db.cursor.clone();
    db.run("INSERT INTO t VALUES (1)").await;
    db.entries().await;
    for (cursors, empty) in
        [(vec![db.cursor.clone(), behind], false), (vec![db.cursor.clone()], true)]
    {
        for _ in 0..3 {
            db.source.prune(&cursors, db.edits().await).await.unwrap();
        }
        assert_eq!(db.number("SELECT count(*) FROM watchword.log").await == 0, empty);
    }
}

#[tokio::test]
async fn the_doorbell_wakes_two_processes_and_survives_cut_connections() {
    let db = Db::new(T, &["t"]).await;
    let rival = Database::connect(&db.url).await.unwrap();
    let follow = async |source: &Database| {
        let (mut bell, mut cursor, mut seen) = (source.doorbell(), db.cursor.clone(), 0);
        while seen < 60 {
            bell.wait(Duration::from_secs(3600)).await;
            let read = async { source.read(&cursor, &[table("t")]).await?.next_page(1).await };
            if let Ok(Some(page)) = read.await {
                seen += page.entries.len();
                cursor = page.cursor;
            }
        }
    };
    let write = async {
        for i in 0..60 {
            db.run(&format!("INSERT INTO t VALUES (1); SELECT pg_sleep(0.00{})", i % 10)).await;
            if i == 30 {
                let cut = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                    WHERE datname = current_database() AND application_name = 'watchword'";
                assert!(db.number(cut).await > 0);
            }
        }
    };
    let all = async { tokio::join!(follow(&db.source), follow(&db.source), follow(&rival), write) };
    timeout(Duration::from_secs(60), all).await.unwrap();
}

#[tokio::test]
async fn a_restore_drains_the_old_epoch_then_reads_the_new() {
    let mut db = Db::new(T, &["t"]).await;
    db.run("INSERT INTO t VALUES ('read')").await;
    db.entries().await;
    db.run("INSERT INTO t VALUES ('unread')").await;
    db.cursor = serde_json::from_value(serde_json::to_value(&db.cursor).unwrap()).unwrap();
    // As a restore does, take away both signs that the database is the same.
    db.run("UPDATE watchword.capture SET format = format; UPDATE watchword.capture_origin SET origin = ''").await;
    client(&db.url).await.batch_execute("INSERT INTO t VALUES ('new')").await.unwrap();
    db.source = Database::connect(&db.url).await.unwrap();
    assert_eq!(db.changes().await, ["t I a=unread", "t I a=new"]);
    assert_eq!(db.cursor.epoch, 2);
}

#[tokio::test]
async fn users_sql_is_typed_and_run_read_only() {
    let db = Db::new(
        "CREATE TABLE t (a bool); INSERT INTO t VALUES (true), (NULL); CREATE SEQUENCE s",
        &[],
    )
    .await;
    let typed = db.source.describe_type("SELECT $1::numeric(3, 1)", Duration::from_secs(5)).await;
    assert_eq!(typed, Ok((Type::Numeric, "numeric".into())));
    assert!(matches!(
        db.source.describe_type("SELECT b FROM t", Duration::from_secs(5)).await,
        Err(Error::Statement { .. })
    ));
    assert!(matches!(
        db.source.compute("SELECT nextval('s')", "", "UTC", Duration::from_secs(5)).await,
        Err(Error::Statement { .. })
    ));
    assert_eq!(
        db.source.compute("SELECT a FROM t;", "", "UTC", Duration::from_secs(5)).await,
        Ok(vec![Some("t".into()), None])
    );
    let local = db
        .source
        .compute(
            "SELECT $1::timestamptz",
            "2020-01-01 00:00Z",
            "Asia/Kolkata",
            Duration::from_secs(5),
        )
        .await;
    assert_eq!(local, Ok(vec![Some("2020-01-01 05:30:00+05:30".into())]));
}

#[tokio::test]
async fn every_call_can_run_in_a_spawned_task() {
    let Db { source, cursor, watches, url, .. } = Db::new(T, &["t"]).await;
    let task = tokio::spawn(async move {
        Database::connect(&url).await?;
        source.watch(&watches, Database::PATIENCE).await?;
        source.reconcile(&watches, source.edits().await?).await?;
        source.describe(&[(None, "t")]).await?;
        source.describe_type("SELECT 1", Duration::from_secs(5)).await?;
        source.scan(&table("t"), None).await?.next_page().await?;
        source.read(&cursor, &[]).await?.next_page(1).await?;
        source.prune(&[cursor], source.edits().await?).await?;
        source.doorbell().wait(Duration::ZERO).await;
        source.compute("SELECT $1", "x", "UTC", Duration::from_secs(5)).await
    });
    assert_eq!(task.await.unwrap(), Ok(vec![Some("x".into())]));
}
