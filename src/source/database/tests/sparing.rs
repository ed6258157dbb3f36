//! What the triggers leave out or log more cheaply loses nothing, and fails no write or migration.

use std::time::Duration;

use super::*;

const PARTS: &str = "PARTITION BY HASH (id); CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)";

fn updates_of(columns: &[&str]) -> Watch {
    let updated = Some(columns.iter().map(ToString::to_string).collect());
    let details = Details { updated, ..Details::default() };
    Watch { ops: [Op::Update].into(), details, ..all("t") }
}

impl Db {
    async fn watching(setup: &str, watch: Watch) -> Db {
        let mut db = Db::new(setup, &[]).await;
        db.watches.push(watch);
        assert_eq!(db.reconcile().await, []);
        db
    }

    async fn logged(&mut self, sql: &str) -> usize {
        self.run(sql).await;
        self.changes().await.len()
    }
}

#[tokio::test]
async fn an_update_is_logged_if_it_changes_a_named_column_or_one_has_gone() {
    for parts in ["", PARTS] {
        let setup = format!(
            r#"CREATE TABLE t (id int, first int, "it's {{id}}" json, count text, n int) {parts}; INSERT INTO t VALUES (1, 1, '1', NULL, 0);
            CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.count := NEW.n; RETURN NEW; END';
            CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.n = 7) EXECUTE FUNCTION f()"#
        );
        let mut db = Db::watching(&setup, updates_of(&["it's {id}", "count"])).await;
        for (sql, logged) in [
            ("UPDATE t SET n = 1, count = count", 0),
            (r#"UPDATE t SET "it's {id}" = '2'"#, 1),
            ("UPDATE t SET n = 7", 1),
            ("UPDATE t SET n = 2, count = NULL", 1),
            ("ALTER TABLE t DROP first; UPDATE t SET n = 3", 0),
            ("ALTER TABLE t RENAME count TO other; UPDATE t SET n = 4", 1),
            ("ALTER TABLE t ADD count text; UPDATE t SET count = '1'", 1),
            ("ALTER TABLE t ALTER count TYPE int USING 1; UPDATE t SET count = 2", 1),
        ] {
            assert_eq!(db.logged(sql).await, logged, "{parts}: {sql}");
        }
        assert_eq!(db.reconcile().await, []);
        assert_eq!(db.logged("UPDATE t SET n = 5, other = 'x'").await, 0, "{parts}");
        assert_eq!(db.logged("ALTER TABLE t DROP count; UPDATE t SET n = 6").await, 1, "{parts}");
        db.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn more_columns_wait_for_a_transaction_that_has_left_an_update_out() {
    for parts in ["", PARTS] {
        let setup = format!(
            "CREATE TABLE t (id int, a int, b int) {parts}; INSERT INTO t VALUES (1, 0, 0)"
        );
        let mut db = Db::watching(&setup, updates_of(&["a"])).await;
        db.run("BEGIN; UPDATE t SET b = 1").await;
        let add = async |db: &Db, watch| db.source.watch(&[watch], Duration::ZERO).await;
        assert_eq!(add(&db, updates_of(&["a"])).await, Ok(vec![]));
        assert!(matches!(add(&db, updates_of(&["b"])).await, Err(Error::Busy(_))));
        db.run("COMMIT").await;
        assert_eq!(add(&db, updates_of(&["b"])).await, Ok(vec![]));
        assert_eq!(add(&db, Watch { ops: [Op::Insert].into(), ..all("t") }).await, Ok(vec![]));
        let each = "UPDATE t SET a = a + 1; UPDATE t SET b = b + 1; UPDATE t SET id = id + 1";
        assert_eq!(db.logged(each).await, 2);
        assert_eq!(add(&db, all("t")).await, Ok(vec![]));
        assert_eq!(db.logged(each).await, 3);
        assert_eq!(db.reconcile().await, []);
        assert_eq!(db.logged(each).await, 1);
    }
}

#[tokio::test]
async fn a_writer_needs_no_right_of_its_own_and_a_dump_has_each_trigger_on_one_line() {
    let setup = "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (0, 0);
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF p DEFAULT;
        GRANT ALL ON t, p TO PUBLIC";
    let mut db = Db::watching(setup, updates_of(&["a"])).await;
    db.watches
        .push(Watch { details: Details { is_ordered: true, ..Details::default() }, ..all("p") });
    assert_eq!(db.reconcile().await, []);
    db.run("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA watchword FROM PUBLIC").await;
    assert_eq!(db.reconcile().await, []);
    for sql in [
        "CREATE ROLE stranger; SET ROLE stranger; SET search_path = ''; SET standard_conforming_strings = off",
        "UPDATE public.t SET b = 1; UPDATE public.t SET a = 1",
        "INSERT INTO public.p VALUES (1), (2)",
        "RESET ROLE",
    ] {
        db.admin.batch_execute(sql).await.unwrap();
    }
    assert_eq!(db.changes().await, ["t U a=0 b=1 > a=1 b=1", "p I id=1", "p I id=2"]);
    let broken =
        "SELECT count(*) FROM pg_trigger WHERE strpos(pg_get_triggerdef(oid), chr(10)) > 0";
    assert_eq!(db.number(broken).await, 0);
}

#[tokio::test]
async fn a_long_value_that_an_update_leaves_is_logged_once() {
    let setup = r#"CREATE TYPE pair AS (a text, b text); CREATE TABLE t (o text, n int, body text, r pair, e text, tail text);
        INSERT INTO t VALUES ('=', 1, repeat('é",\)', 4000), (NULL, NULL), '', NULL)"#;
    let mut db = Db::new(setup, &["t"]).await;
    let text = async |db: &Db| -> String {
        db.app.query_one("SELECT t::text FROM t", &[]).await.unwrap().get(0)
    };
    for (change, is_kept) in [
        ("n = NULL", true),
        ("o = '(,)', e = NULL, tail = ''", true),
        ("o = NULL, n = 2, r = ('\"', '=')", true),
        ("body = body || 'x'", false),
        ("body = NULL", false),
    ] {
        let before = text(&db).await;
        db.run(&format!("UPDATE t SET {change}")).await;
        let entries = db.entries().await;
        let [Entry { change: Change::Rows { old, new }, .. }] = &entries[..] else { panic!() };
        for (row, expected) in [(&old[0], before), (&new[0], text(&db).await)] {
            let expected =
                watchword_engine::row::Row::parse(row.layout().clone(), &expected).unwrap();
            assert!(row.fields().eq(expected.fields()), "{change}");
        }
        let bytes =
            "SELECT octet_length(old_rows)::int8 FROM watchword.log ORDER BY seq DESC LIMIT 1";
        assert_eq!(db.number(bytes).await < 100, is_kept, "{change}");
    }
}

#[tokio::test]
async fn an_insert_into_a_partitioned_table_is_logged_whole_and_each_row_once() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (100);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (100) TO (200);
        CREATE FUNCTION run(sql text) RETURNS text LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; RETURN NULL; END';
        CREATE VIEW twice AS TABLE t;
        CREATE RULE twice AS ON INSERT TO twice DO INSTEAD (INSERT INTO t VALUES (NEW.id); INSERT INTO high VALUES (NEW.id + 100))";
    let mut db = Db::new(setup, &["t"]).await;
    let mut copy = std::pin::pin!(db.app.copy_in("COPY t FROM STDIN (FORMAT csv)").await.unwrap());
    futures_util::SinkExt::send(&mut copy, &b"1,\"a\nb\"\n101,c\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    assert_eq!(db.changes().await, ["t I id=1 v=a\nb", "t I id=101 v=c"]);
    assert!(db.app.batch_execute("INSERT INTO t VALUES (2), (1)").await.is_err());
    db.run("CREATE TABLE late PARTITION OF t DEFAULT").await;
    // With the number of entries that hold the rows.
    for (sql, ids, entries) in [
        ("INSERT INTO high VALUES (102), (103)", &[102, 103][..], 2),
        ("/* a */ -- b\n insert into t select generate_series(199, 201);", &[199, 200, 201], 1),
        ("INSERT INTO t VALUES (2)", &[2], 1),
        ("INSERT INTO t VALUES (3), (4) ON CONFLICT DO NOTHING", &[3, 4], 1),
        (
            "INSERT INTO t VALUES (4), (5), (6) ON CONFLICT (id) DO UPDATE SET v = 'x'",
            &[4, 5, 6],
            2,
        ),
        (
            "INSERT INTO t VALUES (7, ''), (8, run('INSERT INTO late VALUES (202), (203)'))",
            &[202, 203, 7, 8],
            3,
        ),
        (
            "INSERT INTO t VALUES (9, ''), (10, run('INSERT INTO t VALUES (11), (12)')), (104, '')",
            &[11, 12, 9, 10, 104],
            3,
        ),
        (
            "INSERT INTO t VALUES (13, ''), (14, run('RESET ALL') || run('DISCARD SEQUENCES'))",
            &[13, 14],
            1,
        ),
        ("INSERT INTO t VALUES (15)", &[15], 1),
        ("INSERT INTO twice VALUES (16), (17)", &[16, 17, 116, 117], 3),
        (
            "WITH h AS (INSERT INTO high VALUES (105)) INSERT INTO t VALUES (18), (19)",
            &[18, 19, 105],
            3,
        ),
        (
            "INSERT INTO t VALUES (20), (21); WITH h AS (INSERT INTO high VALUES (106)) INSERT INTO t VALUES (22)",
            &[20, 21, 22, 106],
            4,
        ),
    ] {
        db.run(sql).await;
        let logged = db.entries().await;
        let rows = logged.iter().flat_map(|entry| match &entry.change {
            Change::Rows { new, .. } => new,
            other => panic!("{other:?}"),
        });
        let found = Vec::from_iter(rows.map(|row| row.to_json()["id"].as_i64().unwrap()));
        assert_eq!((&found[..], logged.len()), (ids, entries), "{sql}");
    }
    for sql in [
        "BEGIN",
        "DELETE FROM t WHERE id IN (2, 3)",
        "INSERT INTO t VALUES (2), (3), (23)",
        "COMMIT",
    ] {
        db.run(sql).await;
    }
    assert_eq!(db.changes().await, ["t I v=NULL id=23"]);

    db.reconcile().await;
    db.run(r#"DROP TRIGGER "!watchword_1_rows" ON t"#).await;
    assert!(matches!(&db.reconcile().await[..], [Finding::Gap(_, why)] if why.contains("missing")));
    // Now a foreign table could become a partition, so no trigger may have a transition table.
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey").await;
    assert_eq!(db.reconcile().await, []);
    assert_eq!(db.number("SELECT count(tgnewtable) FROM pg_trigger").await, 0);
    db.run("ALTER TABLE t ADD PRIMARY KEY (id)").await;
    assert_eq!(db.reconcile().await, []);
    assert_eq!(db.logged("INSERT INTO t VALUES (24), (25)").await, 2);
}

#[tokio::test]
async fn a_new_session_finds_its_layout_by_shape_only_while_that_is_the_tables() {
    let mut db =
        Db::new("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (m mood, s text)", &["t"]).await;
    let by_shape = "SELECT count(*) FROM watchword.log l JOIN watchword.layouts ON key = l.layout
        WHERE key <> watchword.capture_key(columns)";
    for (done, change) in (1..).zip([
        "ALTER TABLE t ADD n int",
        "ALTER TABLE t RENAME n TO k",
        r#"ALTER TABLE t ALTER s TYPE text COLLATE "C""#,
        "ALTER TYPE mood ADD VALUE 'sad'",
        "ALTER TABLE t DROP k",
    ]) {
        let old = client(&db.url).await;
        old.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
        db.run(change).await;
        // An old snapshot has always had an enum's old labels.
        let insert = "INSERT INTO t VALUES ('ok'); COMMIT";
        old.batch_execute(if change.starts_with("ALTER TYPE") { "COMMIT" } else { insert })
            .await
            .unwrap();
        client(&db.url).await.batch_execute("INSERT INTO t VALUES ('ok')").await.unwrap();
        assert_eq!(db.reconcile().await, []);
        client(&db.url).await.batch_execute("INSERT INTO t VALUES ('ok')").await.unwrap();
        let described = db.source.describe(&[(None, "t")]).await.unwrap();
        let Described::Table(table) = &described[0] else { panic!("{described:?}") };
        for entry in db.entries().await {
            let Change::Rows { new, .. } = entry.change else { panic!("{entry:?}") };
            assert_eq!(new[0].layout().columns, table.layout.columns, "{change}");
        }
        assert!(db.number(by_shape).await >= done, "{change}");
    }
}
