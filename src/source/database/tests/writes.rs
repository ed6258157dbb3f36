//! The application's writes succeed and are captured faithfully.

use watchword_engine::row::Type;

use super::*;

#[tokio::test]
async fn odd_names_are_exact() {
    let (a, b) = (format!("{}ab", "x".repeat(61)), format!("{}é", "x".repeat(61)));
    let setup = format!(
        r#"CREATE TABLE "Order Items" ("createdAt" int, "select" text, new int, changed int, item int, r int);
        CREATE TABLE {a} (n int); CREATE TABLE "{b}" ()"#
    );
    let mut db = Db::new(&setup, &["Order Items", &a, &b]).await;
    db.run(&format!(
        r#"INSERT INTO "Order Items" VALUES (1, 'a)"(\', 2, 3, 4, NULL), (1, '', 2, 3, 4, 5);
        INSERT INTO {a} VALUES (NULL); INSERT INTO "{b}" DEFAULT VALUES"#
    ))
    .await;
    let expected = [
        r#"Order Items I createdAt=1 select=a)"(\ new=2 changed=3 item=4 r=NULL"#,
        "Order Items I createdAt=1 select= new=2 changed=3 item=4 r=5",
        &format!("{a} I n=NULL"),
        &format!("{b} I "),
    ];
    assert_eq!(db.changes().await, expected);
}

#[tokio::test]
async fn awkward_values_flow_and_no_cast_runs() {
    let setup = r#"CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN d AS int NOT NULL;
        CREATE FUNCTION bad(mood) RETURNS json LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END';
        CREATE CAST (mood AS json) WITH FUNCTION bad;
        CREATE TABLE t (j json, p point, f float8, b date, m mood, ms mood[], d d, r int4range, c citext,
            s varchar(3) COLLATE "C")"#;
    let mut db = Db::new(setup, &["t"]).await;
    db.run(
        r#"INSERT INTO t VALUES ('["\u0000",1e1000000]', '(1,2)', 'NaN', '0044-03-15 BC', 'ok', '{ok}', 1,
        '[1,3)', 'Ab', 's'); UPDATE t SET j = 'null'"#,
    )
    .await;
    let rest = "p=(1,2) f=NaN b=0044-03-15 BC m=ok ms={ok} d=1 r=[1,3) c=Ab s=s";
    let old = format!(r#"j=["\u0000",1e1000000] {rest}"#);
    assert_eq!(db.changes().await, [format!("t I {old}"), format!("t U {old} > j=null {rest}")]);
    // The writer and the catalog describe the table alike, so the log holds only a key.
    let by_key = "SELECT count(*) FROM watchword.log JOIN watchword.layouts ON key = layout";
    assert_eq!(db.number(by_key).await, 2);
    let described = db.source.describe(&[(None, "t")]).await.unwrap();
    let Described::Table(t) = &described[0] else { panic!("{described:?}") };
    let kinds = Vec::from_iter(t.layout.columns[5..].iter().map(|c| c.kind.clone()));
    let moods = Type::Array(Type::Enum(vec!["ok".into()]).into());
    assert_eq!(kinds, [moods, Type::Int4, Type::Other, Type::Other, Type::Text]);
}

#[tokio::test]
async fn a_writers_rights_and_settings_change_nothing() {
    let setup = "CREATE TABLE t (at timestamptz, f float8, i interval, b bytea);
        GRANT ALL ON t TO PUBLIC";
    let mut db = Db::new(setup, &["t"]).await;
    let write = "CREATE ROLE writer; SET ROLE writer; SET search_path = ''; SET DateStyle = German;
        SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -9; SET IntervalStyle = iso_8601;
        SET bytea_output = escape; SET standard_conforming_strings = off; SET watchword.depth = '9e99';
        INSERT INTO public.t VALUES ('2020-01-02 03:04Z', 0.1::float8 + 0.2, '1 day', 'a')";
    db.admin.batch_execute(write).await.unwrap();
    let row = r"t I at=2020-01-02 03:04:00+00 f=0.30000000000000004 i=1 day b=\x61";
    assert_eq!(db.changes().await, [row]);
    assert!(db.admin.batch_execute("TABLE watchword.log").await.is_err());

    db.run("GRANT USAGE ON SCHEMA watchword TO writer").await;
    let imitate =
        "CREATE TEMP TABLE own (f int); CREATE TRIGGER own AFTER INSERT ON own FOR EACH ROW
        EXECUTE FUNCTION watchword.capture_1(); INSERT INTO own VALUES (1)";
    db.admin.batch_execute(imitate).await.unwrap();
    db.run("SET LOCAL watchword.depth = 3; DELETE FROM t").await;
    assert_eq!(
        Vec::from_iter(db.entries().await.iter().map(|e| (e.op, e.depth))),
        [(Op::Delete, 3)]
    );
}

#[tokio::test]
async fn rows_keep_their_layout_across_migrations() {
    let mut db = Db::new("CREATE TABLE t (a int, b int)", &["t"]).await;
    db.run("INSERT INTO t VALUES (1, 2); UPDATE t SET a = 2").await;
    let old = client(&db.url).await;
    old.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    db.run("ALTER TABLE t DROP a, ADD c text DEFAULT 'x'; UPDATE t SET b = 3; DELETE FROM t").await;
    old.batch_execute("INSERT INTO t VALUES (4, 'y'); COMMIT").await.unwrap();
    db.run("ALTER TABLE t RENAME b TO z; ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (5)")
        .await;
    let expected = [
        "t I a=1 b=2",
        "t U a=1 b=2 > a=2 b=2",
        "t U b=2 c=x > b=3 c=x",
        "t D b=3 c=x",
        "t I b=4 c=y",
        "t I z=5 c=x",
    ];
    assert_eq!(db.changes().await, expected);
    assert!(matches!(db.reconcile().await[..], [Finding::Problem(..)]));
    db.run(
        "ALTER TABLE u RENAME TO t; ALTER TABLE t ALTER z TYPE text; INSERT INTO t VALUES ('a')",
    )
    .await;
    assert_eq!(db.reconcile().await, []);
    let Change::Rows { new, .. } = &db.entries().await[0].change else { panic!() };
    assert_eq!(new[0].layout().columns[0].kind, Type::Text);
}

#[tokio::test]
async fn prepared_serializable_and_nested_transactions_commit() {
    let cluster = cluster(&[("max_prepared_transactions", "2")]);
    let mut db = Db::on(&cluster, "CREATE TABLE t (a int)", &["t"]).await;
    let other = client(&db.url).await;
    let begin = "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO t VALUES (1)";
    db.run(begin).await;
    other.batch_execute(begin).await.unwrap();
    db.run(&"SAVEPOINT s; INSERT INTO t VALUES (2);".repeat(1000)).await;
    db.run("PREPARE TRANSACTION 'p'").await;
    other.batch_execute("INSERT INTO t VALUES (3); COMMIT").await.unwrap();
    assert_eq!(db.changes().await, ["t I a=1", "t I a=3"]);
    db.run("COMMIT PREPARED 'p'").await;
    assert_eq!(db.changes().await.len(), 1001);
}

#[tokio::test]
async fn every_kind_of_statement_is_seen() {
    let setup = "CREATE TABLE p (k int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE t (k int UNIQUE REFERENCES p ON DELETE CASCADE, v int)";
    let mut db = Db::new(setup, &["t"]).await;
    let mut copy = std::pin::pin!(db.app.copy_in("COPY t FROM STDIN").await.unwrap());
    futures_util::SinkExt::send(&mut copy, &b"1\t0\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    db.run("INSERT INTO t VALUES (1, 1), (2, 1) ON CONFLICT (k) DO UPDATE SET v = 9").await;
    db.run("DELETE FROM p WHERE k = 1; TRUNCATE t; TRUNCATE t").await;
    let rows = ["t I k=1 v=0", "t U k=1 v=0 > k=1 v=9", "t I k=2 v=1", "t D k=1 v=9"];
    assert_eq!(db.changes().await, [&rows[..], &["t T Truncate"; 2]].concat());
    if db.number("SELECT current_setting('server_version_num')::bigint").await >= 150_000 {
        db.run("MERGE INTO t USING p ON t.k = p.k WHEN NOT MATCHED THEN INSERT VALUES (p.k, 5)")
            .await;
        assert_eq!(db.changes().await, ["t I k=2 v=5"]);
    }
}

#[tokio::test]
async fn a_virtual_column_is_left_out_and_not_taken_for_null() {
    let mut db =
        Db::new("CREATE TABLE t (a int, s int GENERATED ALWAYS AS (a + 1) STORED)", &["t"]).await;
    if db.number("SELECT current_setting('server_version_num')::bigint").await >= 180_000 {
        db.run("ALTER TABLE t ADD v int GENERATED ALWAYS AS (a * 2) VIRTUAL").await;
    }
    assert_eq!(db.reconcile().await, []);
    db.run("INSERT INTO t VALUES (1); UPDATE t SET a = 2").await;
    assert_eq!(db.changes().await, ["t I a=1 s=2", "t U a=1 s=2 > a=2 s=3"]);
    let described = db.source.describe(&[(None, "t")]).await.unwrap();
    assert!(matches!(&described[0], Described::Table(t) if t.layout.columns.len() == 2));
}
