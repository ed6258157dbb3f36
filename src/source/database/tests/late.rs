//! What a process writes after others have taken over changes nothing.

use super::*;
use crate::store::filters::Need;

const T: &str = "CREATE TABLE t (a int)";

#[tokio::test]
async fn an_earlier_copy_of_a_cursor_is_no_loss() {
    let db = Db::new(T, &["t"]).await;
    db.run("INSERT INTO t VALUES (1)").await;
    let later = db.source.cursor_now().await.unwrap();
    db.source.secure("r", &db.cursor).await.unwrap();
    assert_eq!(db.source.recall("r", &later).await, Ok(Some(db.cursor.clone())));
    for cursor in [&later, &db.cursor] {
        db.source.secure("r", cursor).await.unwrap();
        assert_eq!(db.source.recall("r", &later).await, Ok(None));
        assert_eq!(db.source.recall("r", &db.cursor).await, Ok(None));
    }
}

#[tokio::test]
async fn a_copy_from_within_a_batch_skips_none_of_it() {
    let db = Db::new(T, &["t"]).await;
    db.run("INSERT INTO t VALUES (1)").await;
    db.source.secure("r", &db.source.cursor_now().await.unwrap()).await.unwrap();
    let read = db.source.read(&db.cursor, &[table("t")]).await.unwrap();
    let within = read.partly().secured();
    assert_eq!(db.source.recall("r", &within).await, Ok(Some(db.cursor.clone())));
    db.source.secure("r", &read.end()).await.unwrap();
    assert_eq!(db.source.recall("r", &within).await, Ok(None));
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
    db.source.secure("r", &db.cursor).await.unwrap();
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
