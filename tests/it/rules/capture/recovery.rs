//! The database restarts, crashes, fails over, or is restored from a dump.

use std::os::unix::fs::symlink;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

in_both_places! {
    a_restart_a_crash_and_a_failover_lose_nothing,
    a_dump_restored_into_a_new_cluster_goes_on_where_it_was,
}

/// A reader is asleep and has told writers to wake it.
const LISTENING: &str = "SELECT pid FROM pg_locks, watchword.capture
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND (classid::int8 << 32 | objid::int8) = bell";

fn kept_in(folder: &tempfile::TempDir, name: &str) -> Options {
    Options { data_dir: Some(folder.path().join(name)), ..Options::default() }
}

fn open_folder() -> tempfile::TempDir {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    tempfile::Builder::new().permissions(permissions).tempdir_in("/tmp").unwrap()
}

/// A cluster, and a URL that leads to whichever is the primary, as a DNS name would.
async fn first_primary(folder: &tempfile::TempDir) -> (Cluster, Database, String) {
    let (primary, database) = cluster(kept_in(folder, "one"));
    database.execute(PAIR).await;
    symlink("one/run", folder.path().join("primary")).unwrap();
    let url = database.url.replace("one%2Frun", "primary");
    (primary, database, url)
}

/// Makes the files of the second cluster.
async fn back_up(folder: &tempfile::TempDir, database: &Database, flags: &str) {
    let copy = folder.path().join("two/postgres");
    std::fs::create_dir(folder.path().join("two")).unwrap();
    let backup = [flags, "-c", "fast", "-D", copy.to_str().unwrap(), "-d", &database.url];
    tool(database, "pg_basebackup", &backup).await.unwrap();
}

/// A source with the rule "each", whose second cluster lacks all that is written from now on.
async fn source_backed_up_after_one_row(folder: &tempfile::TempDir) -> (Cluster, World) {
    let (primary, database, url) = first_primary(folder).await;
    let world = World::at(Place::Elsewhere, Database { url: url.clone() }, &url).await;
    world.rule("each", "ON INSERT ON a").await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    back_up(folder, &database, "-N").await;
    (primary, world)
}

fn fail_over(folder: &tempfile::TempDir) {
    let link = folder.path().join("primary");
    std::fs::remove_file(&link).unwrap();
    symlink("two/run", link).unwrap();
}

/// A write that waits for the database to be back.
async fn write_when_up(database: &Database, sql: &str) {
    let connect = async || tokio_postgres::connect(&database.url, tokio_postgres::NoTls).await.ok();
    let (client, connection) = eventually("the database", connect).await;
    tokio::spawn(connection);
    client.batch_execute(sql).await.unwrap();
}

async fn a_restart_a_crash_and_a_failover_lose_nothing(place: Place) {
    let folder = open_folder();
    let (primary, database, url) = first_primary(&folder).await;
    let world = World::at(place, Database { url: url.clone() }, &url).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a SELECT k, k FROM generate_series(1, 5) k").await;
    let back = async |k: i32| {
        write_when_up(&world.database, &format!("INSERT INTO b VALUES ({k}, 0)")).await;
        world.recovered().await;
        world.until(&format!("EXISTS ({LISTENING})")).await;
    };

    world.until(&format!("SELECT count(pg_terminate_backend(pid)) > 0 FROM ({LISTENING}) l")).await;
    back(1).await;

    primary.stop().unwrap();
    let (primary, _) = cluster(kept_in(&folder, "one"));
    back(2).await;

    // The death of one of its processes makes the server recover as from a crash.
    let (victim, driver) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    let driver = tokio::spawn(driver);
    let bystander = world.database.connect().await;
    let pid = victim.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    let _ = driver.await;
    eventually("the crash", async || bystander.is_closed().then_some(())).await;
    back(3).await;
    assert_eq!(world.get("pair").await["stats"]["errors"], 0);

    back_up(&folder, &database, "-RN").await;
    let options = kept_in(&folder, "two");
    let starting = tokio::task::spawn_blocking(move || cluster(options));
    let standby = Database { url: database.url.replace("one%2Frun", "two%2Frun") };
    write_when_up(&standby, "").await;
    says(&standby, &["doctor"], 1, "is a standby").await;
    world.database.execute("INSERT INTO b VALUES (4, 0)").await;
    eventually("replay", async || {
        (standby.count("SELECT count(*) FROM b").await == 4).then_some(())
    })
    .await;
    primary.stop().unwrap();
    fail_over(&folder);
    standby.execute("SELECT pg_promote()").await;
    let _promoted = starting.await.unwrap();
    back(5).await;

    assert_eq!(world.fired("pair", "n").await, json!([[1, 0], [2, 0], [3, 0], [4, 0], [5, 0]]));
    world.error("pair", "the database failed over").await;
}

#[tokio::test]
async fn a_source_that_fails_over_to_a_standby_that_lags_is_reported_and_read_on() {
    fail_over_to_a_standby_that_lags(false).await;
}

#[tokio::test]
async fn a_reader_that_wakes_after_a_failover_does_not_hide_it_from_its_successor() {
    fail_over_to_a_standby_that_lags(true).await;
}

async fn fail_over_to_a_standby_that_lags(has_stale_reader: bool) {
    let folder = open_folder();
    let (primary, mut world) = source_backed_up_after_one_row(&folder).await;
    let mut stale = None;
    if has_stale_reader {
        world.server.stop().await;
        let launch = Launch::on(&world.home().url)
            .env("WATCHWORD_SECRET_SOURCE", &world.database.url)
            .env("WATCHWORD_FAILPOINT", "log.before_read:freeze");
        stale.insert(launch.spawn()).logs("reached the failpoint").await;
        world.home().end_sessions().await;
        world.server.restart().await;
    }
    world.write("INSERT INTO a VALUES (2, 2)").await;
    world.server.stop().await;

    primary.stop().unwrap();
    fail_over(&folder);
    let _promoted = cluster(kept_in(&folder, "two"));
    // These take the transaction ids of what was lost, and go past them.
    let writes =
        "DO 'BEGIN FOR n IN 3..200 LOOP INSERT INTO a VALUES (n, n); COMMIT; END LOOP; END'";
    write_when_up(&world.database, writes).await;
    if let Some(mut stale) = stale {
        // It reads for as long as it does not learn that its lease has gone.
        let holder = world.home().connect().await;
        holder.batch_execute("BEGIN; LOCK watchword.shards").await.unwrap();
        stale.signal(Signal::SIGCONT);
        let asks = "SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event = 'relation' AND query ~ 'shard_changes|SET changes'";
        let has_asked = async || (world.home().count(asks).await > 0).then_some(());
        eventually("the reader to ask for its lease", has_asked).await;
        stale.kill();
    }
    world.server.restart().await;
    world.recovered().await;
    assert_eq!(world.fired("each", "n").await, Value::from_iter((1..=200).map(|n| json!([n]))));
    world.error("each", "has lost transactions").await;
}

#[tokio::test]
async fn the_log_keeps_rows_that_a_reader_has_yet_to_go_back_for() {
    let folder = open_folder();
    let (primary, mut world) = source_backed_up_after_one_row(&folder).await;
    let lost =
        "DO 'BEGIN FOR i IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'";
    world.database.execute(lost).await;
    world.write("INSERT INTO a VALUES (2, 2)").await;
    world.server.stop().await;

    primary.stop().unwrap();
    fail_over(&folder);
    let _promoted = cluster(kept_in(&folder, "two"));
    // The stored cursor has seen this row's transaction id.
    write_when_up(&world.database, "INSERT INTO a VALUES (3, 3)").await;
    let slot =
        async || world.database.count("SELECT last_value::int8 FROM watchword.log_slot").await;
    let turn_from = async |old| {
        eventually("the log to turn", async || Some(slot().await).filter(|new| *new != old)).await
    };
    let first = slot().await;
    let stalled = world.launch().env("WATCHWORD_FAILPOINT", "log.before_read:hang");
    let mut upkeep = stalled.start().await;
    let second = turn_from(first).await;
    // Before upkeep turns the log again, it tries to empty the first slot.
    world.database.execute("INSERT INTO a VALUES (4, 4)").await;
    turn_from(second).await;
    upkeep.kill();
    world.server.restart().await;
    world.recovered().await;
    assert_eq!(world.fired("each", "n").await, json!([[1], [2], [3], [4]]));
}

async fn a_dump_restored_into_a_new_cluster_goes_on_where_it_was(place: Place) {
    let database = Database::new().await;
    database.execute(PAIR).await;
    // The old cluster's transaction ids are far ahead of the new one's.
    database
        .execute(
            "DO 'BEGIN FOR i IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'",
        )
        .await;
    let only_trigger = |launch: Launch| launch.agents("trigger");
    let mut world = World::at_with(place, database.clone(), &database.url, only_trigger).await;
    world.rule("pair", &format!("{SEQUENCE} DO hook[a.k]")).await;
    let absence = |length| format!("ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR {length} PER k");
    world.rule("absence", &absence("1 hour")).await;
    world.write("INSERT INTO a VALUES (1, 1), (2, 2), (3, 3);\nINSERT INTO b VALUES (1, 4)").await;
    world.server.stop().await;
    world
        .database
        .execute("INSERT INTO b VALUES (2, 5); INSERT INTO a VALUES (4, 6), (5, 0)")
        .await;

    let ((_cluster, restored), file) =
        (cluster(Options::default()), tempfile::NamedTempFile::new().unwrap());
    let file = file.path().to_str().unwrap();
    tool(&restored, "pg_dump", &["-Fc", "-f", file, &world.database.url]).await.unwrap();
    tool(&restored, "pg_restore", &["-d", &restored.url, file]).await.unwrap();
    restored.execute("INSERT INTO b VALUES (3, 7)").await;
    says(&restored, &["doctor"], 0, "was restored from a dump").await;

    world.database = restored;
    world.server = world.launch().start().await;
    let confirmed = world.server.post("/v1/restore/confirm", json!({})).await.expect(200);
    assert_eq!(
        confirmed["confirmed"],
        place == Place::Home,
        "a source that is restored holds nothing"
    );
    world.write("INSERT INTO b VALUES (4, 8), (1, 9)").await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 4], [2, 5], [3, 7], [6, 8]]));
    let hooks = world.receiver.wait_for(4).await;
    let mut keys =
        Vec::from_iter(hooks.iter().filter_map(|hook| hook.json["data"]["args"][0].as_i64()));
    keys.sort();
    assert_eq!(keys, [1, 2, 3, 4]);
    world.error("pair", "restored from a dump").await;
    world.rule("absence", &absence("1 second")).await;
    assert_eq!(world.wait_for("absence", 1).await[0]["withheld"], "gap");
    world.until("NOT EXISTS (SELECT FROM watchword.log WHERE epoch = 1)").await;
}
