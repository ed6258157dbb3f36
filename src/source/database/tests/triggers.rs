//! Triggers are installed, repaired and removed.

use super::*;

#[tokio::test]
async fn partitions_are_seen_once_under_their_parent() {
    let setup = "CREATE TABLE t (k int, v text) PARTITION BY LIST (k);
        CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two (v text, k int)";
    let mut db = Db::new(setup, &["t"]).await;
    db.run("INSERT INTO one VALUES (1, 'a'); ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)")
        .await;
    db.run("UPDATE t SET k = 2; TRUNCATE t").await;
    assert_eq!(db.changes().await, ["t I k=1 v=a", "t U k=1 v=a > v=a k=2", "t T Truncate"]);

    db.watches.push(all("one"));
    db.watches[0].statement_ends.insert(Op::Insert);
    assert!(matches!(db.reconcile().await[..], [Finding::Gap(..)]));
    assert_eq!(db.reconcile().await, []);
    db.run("INSERT INTO t VALUES (1, 'b'); TRUNCATE two").await;
    let expected = ["t I k=1 v=b", "one I k=1 v=b", "t I StatementEnd", "t T Truncate"];
    assert_eq!(db.changes().await, expected);
}

#[tokio::test]
async fn a_new_child_and_an_applications_trigger_get_row_triggers() {
    let setup = "CREATE TABLE t (a int); CREATE TABLE u (a int);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE u SET a = 2; RETURN NULL; END'";
    let mut db = Db::new(setup, &["t", "u"]).await;
    db.run("CREATE TABLE c (b int) INHERITS (t); CREATE TRIGGER a AFTER INSERT ON u FOR EACH ROW EXECUTE FUNCTION f()")
        .await;
    assert!(matches!(&db.reconcile().await[..], [Finding::Gap(t, _)] if t.name == "t"));
    db.run("INSERT INTO c VALUES (1, 2); DELETE FROM t; INSERT INTO u VALUES (1)").await;
    assert_eq!(db.changes().await, ["t I a=1 b=2", "t D a=1 b=2", "u I a=1", "u U a=1 > a=2"]);
}

#[tokio::test]
async fn damage_is_repaired_and_reported() {
    let mut db = Db::new("CREATE TABLE t (a int)", &["t"]).await;
    for (damage, words) in [
        ("ALTER TABLE t DISABLE TRIGGER USER", "disabled"),
        ("ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE t ENABLE TRIGGER USER", "disabled"),
        (r#"DROP TRIGGER "!watchword_1_insert" ON t"#, "missing"),
        ("DROP TABLE t; CREATE TABLE t (a int)", "replaced"),
    ] {
        db.run(damage).await;
        let found = db.reconcile().await;
        assert!(matches!(&found[..], [Finding::Gap(_, why)] if why.contains(words)), "{found:?}");
        assert_eq!(db.reconcile().await, []);
        db.run("INSERT INTO t VALUES (1)").await;
        assert_eq!(db.changes().await, ["t I a=1"]);
    }
}

#[tokio::test]
async fn a_busy_table_is_not_waited_for() {
    let mut db =
        Db::new("CREATE TABLE t (a int); CREATE TABLE u (); CREATE TABLE s ()", &["t"]).await;
    let holder = client(&db.url).await;
    holder.batch_execute("BEGIN; LOCK t, u IN ROW EXCLUSIVE MODE").await.unwrap();
    assert_eq!(
        Database::connect(&db.url).await.unwrap().watch(&db.watches, Database::PATIENCE).await,
        Ok(vec![])
    );
    assert!(matches!(
        db.source.watch(&[all("s"), all("u")], Database::PATIENCE).await,
        Err(Error::Busy(_))
    ));
    assert_eq!(db.number("SELECT count(*) FROM watchword.watched").await, 1);
    assert!(matches!(
        db.source.reconcile(&[], db.edits().await).await.unwrap()[..],
        [Finding::Problem(..)]
    ));
    db.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(db.entries().await, []);
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(db.source.reconcile(&[], db.edits().await).await, Ok(vec![]));
    assert_eq!(db.number("SELECT count(*) FROM pg_trigger").await, 0);
}

#[tokio::test]
async fn refusals_name_their_cause() {
    let db = Db::new("CREATE VIEW v AS SELECT 1", &[]).await;
    db.admin.batch_execute("CREATE TABLE t (a int)").await.unwrap();
    let found = db.source.describe(&[(None, "v"), (None, "log")]).await.unwrap();
    assert!(matches!(&found[0], Described::Pollable(_, why) if why.contains("view")));
    assert_eq!(found[1], Described::Missing { existing: vec!["t".into()] });
    let refusal = db.source.watch(&[all("t")], Database::PATIENCE).await.unwrap_err().to_string();
    db.admin.batch_execute(refusal.split_once("run: ").unwrap().1).await.unwrap();
    assert_eq!(db.source.watch(&[all("t")], Database::PATIENCE).await, Ok(vec![]));
    assert_eq!(db.source.reconcile(&[], db.edits().await).await, Ok(vec![]));
    db.run("UPDATE watchword.capture SET format = 3").await;
    assert!(Database::connect(&db.url).await.err().unwrap().to_string().contains("format 3"));
}

#[tokio::test]
async fn many_tables_are_checked_again_after_any_change_to_them_and_after_no_other() {
    let setup = "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (moods mood[]); CREATE DOMAIN both_ AS pair;
        CREATE COLLATION plain FROM \"C\"; CREATE TABLE other (a int); CREATE TABLE t (a int, p both_, s text COLLATE plain);
        CREATE TABLE u (k int) PARTITION BY LIST (k); CREATE TABLE part PARTITION OF u DEFAULT PARTITION BY LIST (k);
        CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE c (); CREATE TABLE d (); CREATE TABLE e (); CREATE TABLE f ()";
    let tables = ["t", "u", "a", "b", "c", "d", "e", "f"];
    let (db, names) = (Db::new(setup, &tables).await, tables.map(|name| (None, name)));
    let stamp =
        async || stamp::Stamp::of(&db.source.0.quick.get().await.unwrap(), &names).await.unwrap();
    let before = stamp().await;
    for unrelated in ["INSERT INTO t VALUES (1)", "VACUUM ANALYZE", "ALTER TABLE other ADD b int"] {
        db.run(unrelated).await;
        assert!(db.reconcile().await.is_empty() && stamp().await == before, "{unrelated}");
    }
    for (change, is_damage) in [
        ("ALTER TABLE t RENAME a TO b", false),
        ("REVOKE ALL ON FUNCTION watchword.log_is_open FROM PUBLIC", false),
        ("ALTER TABLE t ADD PRIMARY KEY (b)", false),
        ("ALTER TYPE mood ADD VALUE 'sad'", false),
        ("ALTER TYPE pair RENAME ATTRIBUTE moods TO all_moods", false),
        ("ALTER COLLATION plain RENAME TO simple", false),
        ("CREATE TABLE leaf PARTITION OF part DEFAULT", true),
        ("ALTER TABLE t DISABLE TRIGGER USER; ALTER TABLE t ENABLE TRIGGER USER", true),
        (
            "CREATE OR REPLACE FUNCTION watchword.capture_1() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
            true,
        ),
        ("DROP TABLE f; CREATE TABLE f (a int)", true),
        ("CREATE SCHEMA AUTHORIZATION CURRENT_USER CREATE TABLE a (b int)", false),
    ] {
        assert_eq!(db.reconcile().await, []);
        db.source.describe(&names).await.unwrap();
        let before = stamp().await;
        db.run(change).await;
        assert!(stamp().await != before, "{change}");
        let now = describe::describe(&db.source.0.quick.get().await.unwrap(), &names).await;
        assert_eq!(db.source.describe(&names).await.unwrap(), now.unwrap(), "{change}");
        assert_eq!(matches!(db.reconcile().await[..], [Finding::Gap(..)]), is_damage, "{change}");
    }
}
