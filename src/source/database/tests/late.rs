//! What a process writes after others have taken over changes nothing.

use super::*;
use crate::store::filters::Need;

const T: &str = "CREATE TABLE t (a int)";

fn reader() -> Reader {
    Reader::new("r".into())
}

/// Where a reader that starts from these goes back to.
async fn recalled(db: &Db, reader: &Reader, cursor: &Cursor) -> Option<Cursor> {
    let mut cursor = cursor.clone();
    db.source.recall(&mut reader.clone(), &mut cursor).await.unwrap().then_some(cursor)
}

/// Reads a new row as a shard would, short of its commit.
async fn read_on(db: &Db, reader: &mut Reader, cursor: &mut Cursor) {
    db.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(db.source.recall(reader, cursor).await, Ok(false));
    let end = db.source.read(cursor, &[table("t")]).await.unwrap().end();
    db.source.secure(reader, &end).await.unwrap();
    *cursor = end.secured();
}

#[tokio::test]
async fn an_earlier_copy_of_a_cursor_is_no_loss() {
    let (db, mut reader) = (Db::new(T, &["t"]).await, reader());
    db.run("INSERT INTO t VALUES (1)").await;
    let later = db.source.cursor_now().await.unwrap();
    db.source.secure(&mut reader, &db.cursor).await.unwrap();
    assert_eq!(recalled(&db, &reader, &later).await, Some(db.cursor.clone()));
    for cursor in [&later, &db.cursor] {
        db.source.secure(&mut reader, cursor).await.unwrap();
        assert_eq!(recalled(&db, &reader, &later).await, None);
        assert_eq!(recalled(&db, &reader, &db.cursor).await, None);
    }
}

#[tokio::test]
async fn a_copy_from_within_a_batch_skips_none_of_it() {
    let (db, mut reader) = (Db::new(T, &["t"]).await, reader());
    db.run("INSERT INTO t VALUES (1)").await;
    db.source.secure(&mut reader, &db.source.cursor_now().await.unwrap()).await.unwrap();
    let read = db.source.read(&db.cursor, &[table("t")]).await.unwrap();
    let within = read.partly().secured();
    assert_eq!(recalled(&db, &reader, &within).await, Some(db.cursor.clone()));
    db.source.secure(&mut reader, &read.end()).await.unwrap();
    assert_eq!(recalled(&db, &reader, &within).await, None);
}

#[tokio::test]
async fn a_loss_is_found_again_until_going_back_is_committed() {
    // A copy of the files of a database that was shut down keeps its run.
    for recovery in ["SELECT", "SELECT watchword.capture_begin_run(false)"] {
        let (db, mut stored) = (Db::new(T, &["t"]).await, reader());
        let mut kept = db.cursor.clone();
        db.source.secure(&mut stored, &kept).await.unwrap();
        read_on(&db, &mut stored, &mut kept).await;
        db.run("INSERT INTO t VALUES (2)").await;
        let lost = db.source.cursor_now().await.unwrap();
        db.run(recovery).await;

        let (mut reader, mut cursor) = (stored.clone(), lost.clone());
        assert_eq!(db.source.recall(&mut reader, &mut cursor).await, Ok(true));
        read_on(&db, &mut reader, &mut cursor).await;
        db.source.keep_readers(&[stored.clone()], db.edits().await).await.unwrap();
        assert_eq!(recalled(&db, &stored, &lost).await, Some(kept));
        assert_eq!(recalled(&db, &reader, &cursor).await, None);
    }
}

#[tokio::test]
async fn a_cursor_is_recalled_for_one_run() {
    let (db, mut reader) = (Db::new(T, &["t"]).await, reader());
    let mut cursor = db.cursor.clone();
    db.source.secure(&mut reader, &cursor).await.unwrap();
    assert_eq!(db.source.recall(&mut reader, &mut cursor).await, Ok(false));
    db.run("SELECT watchword.capture_begin_run(false)").await;
    assert!(matches!(db.source.read(&cursor, &[]).await, Err(Error::Connection(_))));
    read_on(&db, &mut reader, &mut cursor).await;
}

#[tokio::test]
async fn upkeep_from_before_an_edit_undoes_none_of_it() {
    let mut db = Db::new(T, &["t"]).await;
    let earlier = db.edits().await;
    // The triggers are in place, so only the count shows this edit.
    db.source.watch(&db.watches, Database::PATIENCE).await.unwrap();
    let (schema_name, table_name) = ("public".into(), "t".into());
    let need = Need { schema_name, table_name, op: 'I', test: None, columns: Vec::new() };
    db.source.keep_all_rows(&[need]).await.unwrap();
    db.source.secure(&mut reader(), &db.cursor).await.unwrap();
    db.run("INSERT INTO t VALUES (1)").await;

    let pin = db.source.pin(List::Exclude, "t.a", &[]).await.unwrap();
    assert!(db.source.exclude(&[pin], earlier).await.is_err());
    let remove_all = async |db: &Db, edits| {
        db.source.set_filters(&[].into(), edits).await.unwrap();
        db.source.keep_readers(&[], edits).await.unwrap();
        for _ in 0..3 {
            db.source.prune(&[], edits).await.unwrap();
        }
        let left = "SELECT (SELECT count(*) FROM watchword.capture_filters)
            + (SELECT count(*) FROM watchword.capture_readers) + (SELECT count(*) FROM watchword.log)";
        (db.source.reconcile(&[], edits).await.is_ok(), db.number(left).await)
    };
    assert_eq!(remove_all(&db, earlier).await, (false, 3));
    db.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(db.changes().await, ["t I a=1", "t I a=2"]);
    assert_eq!(remove_all(&db, db.edits().await).await, (true, 0));
}
