//! Maintenance, backfills and odd encodings lose nothing and invent nothing.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// The server that came with `pg_repack`, which has `pg_partman` too.
async fn with_extensions(schema: &str) -> (Cluster, World) {
    let program = Path::new(option_env!("PG_REPACK").unwrap_or_default());
    let bin_dir = program.parent().filter(|dir| dir.join("initdb").exists()).map(Path::to_owned);
    let (cluster, database) = cluster(Options { bin_dir, ..Options::default() });
    database.execute(schema).await;
    let url = database.url.clone();
    (cluster, World::at(Place::Home, database, &url).await)
}

#[tokio::test]
#[cfg_attr(not(pg_repack), ignore = "needs pg_repack")]
async fn no_rewrite_of_a_table_loses_a_change() {
    let schema = "CREATE EXTENSION pg_repack; CREATE TABLE t (id int PRIMARY KEY)";
    let (_cluster, mut world) = with_extensions(schema).await;
    world.rule("each", "ON INSERT ON t").await;
    let is_done = AtomicBool::new(false);
    let write = async {
        let (steady, mut count) = (world.database.connect().await, 0);
        while !is_done.load(Ordering::Relaxed) {
            // A new session plans the trigger anew, and an old one does not.
            let fresh = world.database.connect().await;
            for client in [&steady, &fresh] {
                count +=
                    client.execute(&format!("INSERT INTO t VALUES ({count})"), &[]).await.unwrap();
            }
            steady.batch_execute("SELECT pg_sleep(0.05)").await.unwrap();
        }
        count
    };
    let maintain = async {
        let place = "SELECT current_setting('unix_socket_directories')";
        let (host, port) =
            (text(&world.database, place).await, text(&world.database, "SHOW port").await);
        let args = ["--no-kill-backend", "-h", &host, "-p", &port, "-U", "postgres", "postgres"];
        tool(&world.database, "pg_repack", &args).await.unwrap();
        for sql in [
            "UPDATE watchword.capture SET epoch = epoch; UPDATE watchword.watched SET ops = ops",
            "VACUUM FULL watchword.capture, watchword.capture_origin, watchword.capture_run, watchword.log, pg_depend",
            "CLUSTER watchword.capture USING capture_pkey",
        ] {
            world.database.execute(sql).await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    let (count, ()) = tokio::join!(write, maintain);
    world.server.stop().await;
    world.database.execute("UPDATE watchword.capture SET epoch = epoch").await;
    world.database.execute("INSERT INTO t VALUES (-1)").await;
    world.server.restart().await;
    world.sync().await;
    let stats = &world.get("each").await["stats"];
    assert_eq!((&stats["firings"], &stats["errors"]), (&json!(count + 1), &json!(0)));
    assert!(world.server.get("/metrics").await.text.contains("\nwatchword_restored 0\n"));
    assert_eq!(world.database.count("SELECT epoch::int8 FROM watchword.capture").await, 1);
}

#[tokio::test]
#[cfg_attr(not(pg_repack), ignore = "needs pg_repack and pg_partman")]
async fn rows_that_pg_partman_moves_are_no_events() {
    let (_cluster, world) = with_extensions(
        "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         CREATE TABLE t (id bigint NOT NULL, note text) PARTITION BY RANGE (id);
         DO $$BEGIN PERFORM partman.create_parent(p_parent_table := 'public.t', p_control := 'id', p_interval := '10000',
             p_type := CASE WHEN extversion < '5' THEN 'native' ELSE 'range' END)
         FROM pg_extension WHERE extname = 'pg_partman'; END$$;
         INSERT INTO t SELECT n, 'old' FROM generate_series(100000, 115000) n",
    )
    .await;
    world.rule("each", "ON INSERT OR UPDATE OR DELETE ON t").await;
    world
        .write(
            "CALL partman.partition_data_proc('public.t', p_wait := 0);
             SELECT partman.run_maintenance();
             INSERT INTO t VALUES (120001, 'new')",
        )
        .await;
    assert_eq!(world.database.count("SELECT count(*) FROM t_default").await, 0);
    assert_eq!(world.fired("each", "note").await, json!([["new"]]));
    assert_eq!(world.get("each").await["stats"]["errors"], 0);
}

#[tokio::test]
async fn only_a_tables_owner_can_set_capture_off() {
    let world = World::new(
        "CREATE ROLE backfills LOGIN; CREATE ROLE sneaks LOGIN; CREATE TABLE t (id int PRIMARY KEY);
         ALTER TABLE t OWNER TO backfills; GRANT ALL ON t TO sneaks; GRANT sneaks TO backfills",
    )
    .await;
    world.rule("each", "ON INSERT OR UPDATE OR TRUNCATE ON t").await;
    let (owner, other) =
        (as_role(&world.database, "backfills"), as_role(&world.database, "sneaks"));
    let off = "SET LOCAL watchword.capture = off";
    owner
        .execute(&format!(
            "BEGIN; {off}; TRUNCATE t; INSERT INTO t VALUES (1), (2); UPDATE t SET id = -id; COMMIT;
             INSERT INTO t VALUES (3); {off}; SET LOCAL ROLE sneaks; INSERT INTO t VALUES (4)"
        ))
        .await;
    other.execute(&format!("{off}; INSERT INTO t VALUES (5)")).await;
    world.sync().await;
    assert_eq!(world.fired("each", "id").await, json!([[3], [4], [5]]));
    assert_eq!(world.get("each").await["stats"]["errors"], 0);
}

#[tokio::test]
async fn timers_and_intervals_catch_up_with_a_backfill() {
    let world =
        World::new("CREATE TABLE t (id int PRIMARY KEY, ends timestamptz, is_hot bool)").await;
    world.rule("due", "ON t DUE ends").await;
    world.rule("hot", "DEFINE INTERVAL hot AS t WHILE is_hot PER id; ON hot LASTS 2 seconds").await;
    let backfill = "SET LOCAL watchword.capture = off; DELETE FROM t; \
        INSERT INTO t VALUES (2, now() + interval '3 seconds', true), (3, now() - interval '1 day', false)";
    let first = "BEGIN; INSERT INTO t VALUES (1, now() + interval '2 seconds', true); COMMIT";
    world.database.execute(&format!("{first}; {backfill}")).await;
    for rule in ["due", "hot"] {
        world.wait_for(rule, 1).await;
        assert_eq!(world.firings(rule).await.len(), 1);
        assert_eq!(world.firings(rule).await[0]["events"][0]["new"]["id"], 2);
    }
}

#[tokio::test]
async fn no_character_stalls_a_shard() {
    let (utf8, legacy) = (Database::new().await, Database::new().await);
    let name = legacy.url.rsplit_once('/').unwrap().1;
    utf8.execute(&format!("DROP DATABASE {name}")).await;
    utf8.execute(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING WIN1252")).await;
    for database in [&utf8, &legacy] {
        database
            .execute("CREATE TABLE notes (id int PRIMARY KEY, body text, at timestamptz)")
            .await;
    }
    legacy.execute(r"INSERT INTO notes VALUES (0, E'\x81', now() + interval '1 day')").await;
    let world = World::at(Place::Home, legacy.clone(), &legacy.url).await;
    world.server.put("/v1/sources/east", json!({"url": utf8.url})).await.expect(201);
    world.rule("each", "ON INSERT ON notes DO hook[body]").await;
    world.rule("failing", "ON INSERT ON notes IF body::int > 0").await;
    world.rule("due", "ON notes DUE at").await;
    let poll = json!({"poll": {"shown": {"column": "id"}}});
    legacy.execute("CREATE VIEW shown AS TABLE notes").await;
    world.server.put("/v1/sources/default", poll).await.expect(200);
    world.rule("polled", "ON INSERT ON shown").await;
    world.rule("far", "ON INSERT ON east:notes DO hook[body]").await;
    utf8.execute("INSERT INTO notes VALUES (1, '風🌀')").await;
    world.write("INSERT INTO notes VALUES (1, 'é' || E'\\x9d' || '€');\nINSERT INTO notes VALUES (2, '7')").await;
    assert_eq!(world.fired("each", "body").await, json!([["é\u{fffd}€"], ["7"]]));
    assert_eq!(world.fired("polled", "body").await, json!([["é\u{9d}€"], ["7"]]));
    assert_eq!(world.fired("failing", "id").await, json!([[2]]));
    assert_eq!(world.fired("far", "body").await, json!([["風🌀"]]));
    assert_eq!(world.get("due").await["state"], "active");
    world.until("SELECT count(*) = 3 FROM watchword.deliveries WHERE state = 'delivered'").await;
}

#[tokio::test]
async fn a_row_can_be_explained_whatever_columns_are_left_out() {
    let world = World::new("CREATE TABLE t (secret text, n int)").await;
    world
        .server
        .put("/v1/sources/default", json!({"exclude_columns": ["t.secret"]}))
        .await
        .expect(200);
    world.rule("positive", "ON INSERT ON t IF n > 0").await;
    for (n, fires) in [(1, true), (0, false)] {
        let trial = json!({"table": "t", "row": {"n": n}});
        let answer = world.server.post("/v1/rules/positive/explain", trial).await.expect(200);
        assert_eq!(answer["fires"], fires, "{answer}");
    }
}
