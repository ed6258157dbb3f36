//! What one build stores, later builds open whole and earlier ones leave alone.

mod alerting;
mod everything;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{PAIR, SEQUENCE, World};
use crate::harness::{Database, Launch, Receiver, SECRET};

#[tokio::test]
async fn newer_detector_state_is_refused_and_nothing_is_lost() {
    let mut world = World::new(PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    world.server.stop().await;
    let shift = |by: i32| {
        format!(
            "UPDATE watchword.rule_state SET blob = set_byte(blob, 0, get_byte(blob, 0) + {by})"
        )
    };
    world.database.execute(&format!("{}; INSERT INTO b VALUES (1, 2)", shift(1))).await;
    let older = Launch::on(&world.database.url).spawn();
    older.logs("and this version of Watchword reads only").await;
    drop(older);
    world.database.execute(&shift(-1)).await;
    world.server.restart().await;
    world.sync().await;
    assert_eq!(world.fired("pair", "n").await, json!([[1, 2]]));
}

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAM: &str = env!("CARGO_BIN_EXE_watchword");

const SCHEMA: &str = "CREATE TABLE c (k int, n int);
    CREATE TABLE d (k int PRIMARY KEY, n int, due timestamptz); CREATE TABLE done (n int)";

/// One for each kind of state, with the `n` of the rows that it has fired for in the end. The
/// fixture has the firings of the rows up to 3, and rows 4 and 5 unread in its log.
const RULES: [(&str, &str, &str); 7] = [
    (
        "pair",
        "ON INSERT ON a FOLLOWED-BY INSERT ON b WITHIN 36500 days PER k DO hook, add[b.n]",
        "[[1, 3], [2, 4], [5, 6]]",
    ),
    ("third", "DEFINE EVENT e AS INSERT ON a; ON e{3}", "[[5]]"),
    ("previous", "ON INSERT ON b PER () IF n = PREV(n) + 1", "[[4]]"),
    ("window", "ON INSERT ON b PER () IF sum(n) OVER 36500 days = 13", "[[6]]"),
    ("asks", "ON 3 TIMES (INSERT ON b IF EXISTS (SELECT FROM a WHERE a.k = NEW.k))", "[[3, 4, 6]]"),
    ("words", "ON INSERT ON c IF n IS \"very high\"", "[[1000]]"),
    ("due", "ON d DUE due", "[[7]]"),
];

/// Writes the fixture of this version. Once a version is released, its fixture never changes.
#[tokio::test]
#[ignore = "writes a file in tests/fixtures"]
async fn write_the_fixture() {
    let mut world =
        World::with(&format!("{PAIR}; {SCHEMA}"), |launch| launch.agents("trigger")).await;
    let hook = json!({"kind": "webhook", "url": {"env": "WATCHWORD_SECRET_URL"}, "secret": SECRET});
    world.server.put("/v1/actions/hook", hook).await.expect(200);
    let add = json!({"kind": "sql", "sql": "INSERT INTO done VALUES ($1)"});
    world.server.put("/v1/actions/add", add).await.expect(201);
    world.write("INSERT INTO c SELECT 0, generate_series(1, 50); INSERT INTO d VALUES (1, 7, '2200-01-01')").await;
    for (name, source, _) in RULES {
        world.rule(name, source).await;
    }
    world.write("INSERT INTO a VALUES (1, 1), (2, 2);\nINSERT INTO b VALUES (1, 3)").await;
    world.server.stop().await;
    world.database.execute("INSERT INTO b VALUES (2, 4); INSERT INTO a VALUES (3, 5)").await;

    write_dump(&world.database, &format!("{FIXTURES}/{VERSION}.sql")).await;
}

/// It replaces no file, as that may be a released version's.
async fn write_dump(database: &Database, path: &str) {
    let bin = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let bin: String = database.connect().await.query_one(bin, &[]).await.unwrap().get(0);
    let mut dump = Command::new(Path::new(&bin).join("pg_dump"));
    let dump = dump.args(["--inserts", "--no-owner", &database.url]).output().unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    let dump = String::from_utf8(dump.stdout).unwrap();
    // Only psql, or only some versions of PostgreSQL, would take these lines.
    let is_portable = |line: &&str| {
        !["\\restrict", "\\unrestrict", "SET transaction_timeout"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let dump: String = dump.split_inclusive('\n').filter(is_portable).collect();
    std::fs::File::create_new(path).unwrap().write_all(dump.as_bytes()).unwrap();
}

/// The files or the folders in `tests/fixtures`.
fn fixtures(is_wanted: fn(&Path) -> bool) -> impl Iterator<Item = PathBuf> {
    let all = std::fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    all.filter(move |path| is_wanted(path))
}

/// However old a fixture grows, its firings stay.
fn launch(program: &str, database: &Database) -> Launch {
    let mut launch = Launch::program(program).env("DATABASE_URL", &database.url);
    // A fixture is a dump. The program that writes one may be too old to know this flag.
    launch.command.args((program == PROGRAM).then_some("--confirm-restore"));
    launch.env("WATCHWORD_RETENTION", "36500 days")
}

#[tokio::test]
async fn the_fixture_of_every_version_opens_whole() {
    let own = format!("{FIXTURES}/{VERSION}.sql");
    assert!(Path::new(&own).exists(), "run: cargo test --test it write_the_fixture -- --ignored");
    for fixture in fixtures(Path::is_file) {
        let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
        database.execute(&std::fs::read_to_string(fixture).unwrap()).await;
        let server = launch(PROGRAM, &database).env("WATCHWORD_SECRET_URL", &receiver.url);
        let world = World { server: server.start().await, database, separate_home: None, receiver };
        world.sync().await;
        assert_eq!(world.list("due", "partial").await.len(), 1, "its timer is kept");
        world.write("INSERT INTO b VALUES (3, 6); INSERT INTO c VALUES (0, 1), (0, 1000)").await;
        world.write("UPDATE d SET due = now()").await;
        world.wait_for("due", 1).await;
        for (name, _, fired) in RULES {
            assert_eq!(world.fired(name, "n").await, fired.parse::<Value>().unwrap(), "{name}");
        }
        let status = world.status_when(|status| status["deliveries"]["pending"] == 0).await;
        assert_eq!(status["rules"]["active"], RULES.len());
        let webhooks = world.receiver.wait_for(3).await;
        assert!(webhooks.len() == 3 && webhooks.iter().all(|webhook| webhook.verified));
        assert_eq!(world.database.count("SELECT sum(n) FROM done").await, 13);
    }
}

#[tokio::test]
async fn the_secrets_of_the_first_release_are_encrypted_and_sign_as_before() {
    const SHORT: &str = "whsec_c2hvcnQ=";
    let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
    database.execute(&std::fs::read_to_string(format!("{FIXTURES}/0.1.0.sql")).unwrap()).await;
    // What that release stores for a URL and a header that are given outright, and other secrets.
    let (url, other) = (format!("{}/hunter2", receiver.url), Database::new().await.url);
    let outright = format!(
        r#"UPDATE watchword.actions SET definition = replace(replace(definition,
               '{{"env":"WATCHWORD_SECRET_URL"}}', '"{url}"'), '"headers":{{}}', '"headers":{{"X-Key":"hunter2"}}');
           INSERT INTO watchword.actions (name, definition, concurrency, ordered)
           SELECT new, replace(definition, '"secret":"{SECRET}",', secret), concurrency, ordered
           FROM watchword.actions, (VALUES ('unsigned', ''), ('short', '"secret":"{SHORT}",')) v (new, secret)
           WHERE name = 'hook';
           INSERT INTO watchword.sources (name, definition)
           VALUES ('other', '{{"url":"{other}?password=hunter2","read_only":true}}');
           ANALYZE watchword.actions, watchword.sources"#
    );
    database.execute(&outright).await;
    let plain = "SELECT count(*) FROM (SELECT a::text FROM watchword.actions a
        UNION ALL SELECT s::text FROM watchword.sources s
        UNION ALL SELECT p::text FROM pg_stats p WHERE schemaname = 'watchword') t (row)
        WHERE row ~ 'hunter2|whsec_|127.0.0.1'";
    assert_eq!(database.count(plain).await, 6);

    let server = launch(PROGRAM, &database).start().await;
    assert_eq!(database.count(plain).await, 0);
    let pending = receiver.wait_for(2).await;
    assert!(pending.iter().all(|it| it.verified && it.headers["x-key"] == "hunter2"));
    server.get("/v1/sources/other/doctor").await.expect(200);
    for (name, version) in [("hook", 2), ("unsigned", 1), ("short", 1)] {
        let path = format!("/v1/actions/{name}");
        let action = server.get(&path).await.expect(200);
        assert_eq!((&action["version"], &action["url"]), (&json!(version), &json!(url)));
        assert_eq!(server.put(&path, action.clone()).await.expect(200), action);
    }
    let mut rotating = server.get("/v1/actions/short").await.expect(200);
    (rotating["secret"], rotating["previous_secret"]) = (SECRET.into(), SHORT.into());
    server.put("/v1/actions/short", rotating).await.expect(200);
    for name in ["unsigned", "short"] {
        let count = receiver.wait_for(0).await.len();
        server.post(&format!("/v1/actions/{name}/invoke"), json!({})).await;
        let sent = &receiver.wait_for(count + 1).await[count];
        let short = standardwebhooks::Webhook::new(SHORT).unwrap();
        let is_signed = short.verify(sent.text.as_bytes(), &sent.headers).is_ok();
        assert_eq!(
            [is_signed, sent.headers.contains_key("webhook-signature")],
            [name == "short"; 2]
        );
    }
}
