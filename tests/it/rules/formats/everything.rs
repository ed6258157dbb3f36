//! The fixture with every kind of thing in it: a home database, the source `east` and the site `plant`.
//!
//! In the tables `a` and `b` of each, the fixture has judged the rows 1, 2, 3 and 11, and has the rows 4,
//! 5 and 12 unread, with an edit between 4 and 5. The rows 6, 13 and 14 come after it is opened.

use std::path::Path;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{FIXTURES, PAIR, PROGRAM, VERSION, World, fixtures, launch, write_dump};
use crate::harness::{Answer, Database, Launch, Nats, Receiver, SECRET, Server, eventually};

const SCHEMA: &str = "CREATE TABLE c (k int, n int); CREATE TABLE done (n int);
    CREATE TABLE d (k int PRIMARY KEY, n int, due timestamptz); CREATE TABLE doors (k int PRIMARY KEY, n int);
    CREATE TABLE polled (n int); CREATE TABLE tokens (token text)";

const PAIRS: &str = "[[1, 11], [2, 12], [3, 13], [4, 14]]";
const EVERY_A: &str = "[[1], [2], [3], [4], [5], [6]]";

/// Each with the `n` of the rows that it has fired for in the end.
const RULES: [(&str, &str, &str); 17] = [
    ("edited_tah", r#"ON INSERT ON c IF n IS "very high""#, "[[46], [47], [48]]"),
    ("shared_event", "ON small", "[[44], [43], [42]]"),
    ("paused", "ON INSERT ON a DO hook[n]", EVERY_A),
    ("throttled", "ON INSERT ON a PER () USING (throttle = '36500 days') DO hook[n]", EVERY_A),
    ("limited", "ON INSERT ON a USING (max_rate = '100 per minute') DO add[n]", EVERY_A),
    ("revised", "ON INSERT ON a IF n % 2 = 0", "[[2], [4], [5]]"),
    ("timers", "ON d DUE due", "[[1], [2]]"),
    ("closes", "DEFINE INTERVAL ajar AS doors WHILE n > 0 PER k; ON END OF ajar", "[[1, 0]]"),
    ("failing", "ON INSERT ON done IF n < 0 DO retrying[n], dead[n]", "[[-1]]"),
    (
        "east_pair",
        "ON INSERT ON east:a FOLLOWED-BY INSERT ON east:b WITHIN 36500 days PER k DO note[b.n]",
        PAIRS,
    ),
    ("east_revised", "ON INSERT ON east:a IF n % 2 = 0", "[[2], [4], [5]]"),
    ("east_timers", "ON east:d DUE due", "[[1], [2]]"),
    ("east_polled", "ON INSERT ON east:polled", "[[1], [2], [3]]"),
    ("two_sources", "ON INSERT ON a FOLLOWED-BY INSERT ON east:b WITHIN 36500 days PER k", PAIRS),
    (
        "plant_firings",
        "ON INSERT ON plant:a FOLLOWED-BY INSERT ON plant:b WITHIN 36500 days PER k",
        PAIRS,
    ),
    ("plant_rows", "ON INSERT ON a FOLLOWED-BY INSERT ON plant:b WITHIN 36500 days PER k", PAIRS),
    (
        "plant_matches",
        "ON (2 TIMES INSERT ON plant:a WITHIN 36500 days){1-} OR (INSERT ON tokens IF token IS NULL)",
        "[[1, 2], [3, 4], [5, 6]]",
    ),
];

/// The three databases, and what they reach each other and the outside by.
struct Setting {
    home: Database,
    east: Database,
    plant: Database,
    nats: Nats,
}

impl Setting {
    async fn new() -> Self {
        let (home, east, plant) =
            (Database::new().await, Database::new().await, Database::new().await);
        Self { home, east, plant, nats: Nats::start().await }
    }

    fn databases(&self) -> [(&str, &Database); 3] {
        [("home", &self.home), ("east", &self.east), ("plant", &self.plant)]
    }

    fn parent(&self, program: &str, receiver: &Receiver) -> Launch {
        launch(program, &self.home)
            .env("WATCHWORD_SECRET_URL", &receiver.url)
            .env("WATCHWORD_SECRET_EAST", &self.east.url)
            .env("WATCHWORD_SECRET_BROKER", self.nats.login_url())
    }

    async fn site(&self, program: &str) -> Server {
        let site = launch(program, &self.plant).env("WATCHWORD_SITE", "plant");
        site.env("WATCHWORD_PARENT", self.nats.login_url()).start().await
    }

    /// Writes to all three. The pauses keep the order of two such writes from being a close call.
    async fn write(&self, sql: &str) {
        let sql = format!("SELECT pg_sleep(0.3); {sql}; SELECT pg_sleep(0.3)");
        join_all(self.databases().map(|(_, database)| database.execute(&sql))).await;
    }
}

async fn sync(server: &Server) {
    let is_synced = async || server.post("/v1/sync", json!({})).await.expect(200)["synced"] == true;
    eventually("every source to be read", async || is_synced().await.then_some(())).await;
}

async fn count_is(database: &Database, sql: &str, count: i64) {
    eventually(sql, async || (database.count(sql).await == count).then_some(())).await;
}

fn message(seq: i32) -> Value {
    json!([{"source": "x", "seq": seq, "kind": "data", "data": {"n": seq}}])
}

fn move_cut(to: i32) -> Value {
    json!({"edits": [{"move_cut": {"node": "very high", "to": to}}]})
}

/// Writes this version's, with the program in `WATCHWORD_TEST_PROGRAM` or else the one just built.
#[tokio::test]
#[ignore = "writes a folder in tests/fixtures"]
async fn write_the_fixture() {
    let program = &std::env::var("WATCHWORD_TEST_PROGRAM").unwrap_or(PROGRAM.into());
    let mut setting = Setting::new().await;
    setting
        .write(&format!(
            "{PAIR}; {SCHEMA}; INSERT INTO c SELECT n, n FROM generate_series(1, 50) n"
        ))
        .await;
    let failing = Receiver::start(&[Answer::Status(500); 100]).await;
    let mut site = setting.site(program).await;
    let server = setting.parent(program, &failing).start().await;
    let (database, receiver) = (setting.home.clone(), Receiver::start(&[]).await);
    let mut world = World { database, separate_home: None, server, receiver };
    define(&world).await;

    // Deliveries that have failed, and after them no action runs.
    world.write("INSERT INTO done VALUES (-1)").await;
    count_is(&setting.home, "SELECT count(*) FROM watchword.deliveries WHERE failures > 0", 2)
        .await;
    world.server.stop().await;
    world.server = setting.parent(program, &failing).agents("trigger").start().await;
    setting
        .write(
            "INSERT INTO a VALUES (1, 1), (2, 2), (3, 3); INSERT INTO c VALUES (1, 44), (50, 46)",
        )
        .await;
    setting.write("INSERT INTO b VALUES (1, 11); INSERT INTO polled VALUES (1); INSERT INTO doors VALUES (1, 1)").await;
    for seq in [1, 3] {
        world.server.post("/v1/streams/s/messages", message(seq)).await.expect(200);
    }
    setting.write("INSERT INTO d VALUES (1, 1, now() + '20 seconds'), (2, 2, '2200-01-01')").await;
    sync(&world.server).await;
    world.server.stop().await;
    let timers = "SELECT count(*) FROM watchword.firings WHERE rule LIKE '%timers'";
    assert_eq!(
        setting.home.count(timers).await,
        0,
        "the first timer falls due while all is stopped"
    );

    // Results that the site could not send.
    setting.nats.kill().await;
    setting.write("INSERT INTO b VALUES (2, 12)").await;
    sync(&site).await;
    assert!(setting.plant.count("SELECT count(*) FROM watchword.dispatches").await >= 2);
    site.kill();

    // Unread rows on both sides of revisions that no shard has reached.
    let editor = setting.parent(program, &failing).agents("action");
    world.server = editor.env("WATCHWORD_FAILPOINT", "claim.before_commit:hang").start().await;
    setting.write("INSERT INTO a VALUES (4, 4); INSERT INTO c VALUES (2, 43), (50, 47)").await;
    world.rule("revised", "ON INSERT ON a IF n % 2 = 1").await;
    world.rule("east_revised", "ON INSERT ON east:a IF n % 2 = 1").await;
    setting.write("INSERT INTO a VALUES (5, 5); INSERT INTO polled VALUES (2)").await;
    world.server.kill();

    std::fs::create_dir_all(format!("{FIXTURES}/{VERSION}")).unwrap();
    for (name, database) in setting.databases() {
        write_dump(database, &format!("{FIXTURES}/{VERSION}/{name}.sql")).await;
    }
}

async fn define(world: &World) {
    let webhook = |retry: Value| json!({"kind": "webhook", "url": {"env": "WATCHWORD_SECRET_URL"}, "secret": SECRET, "retry": retry});
    let add = "INSERT INTO done VALUES ($1)";
    for (path, body) in [
        (
            "sources/east",
            json!({"url": {"env": "WATCHWORD_SECRET_EAST"}, "poll": {"polled": {"column": "n"}}}),
        ),
        ("sources/plant", json!({"url": {"env": "WATCHWORD_SECRET_BROKER"}})),
        ("actions/hook", webhook(json!({}))),
        ("actions/retrying", webhook(json!({"first_delay": "5 seconds"}))),
        ("actions/dead", webhook(json!({"attempts": 1}))),
        (
            "actions/add",
            json!({"kind": "sql", "sql": add, "ordered": true, "rate_limit": "100 per second"}),
        ),
        ("profiles/pilot", json!({"not_relaxable": ["k"]})),
        ("tahs/c.k", json!({"table": "c", "column": "k", "generate": {}})),
        (
            "concepts/tiny",
            json!({"table": "c", "subject": "thing", "term": "tiny", "means": "k IS \"very low\""}),
        ),
        (
            "events/small",
            json!({"source": r#"DEFINE EVENT small AS INSERT ON c IF thing IS "tiny""#}),
        ),
        ("streams/s", json!({"keep": "36500 days", "max_wait": "1 hour"})),
        ("rules/messages", json!({"source": "ON MESSAGE ON s"})),
    ] {
        world.server.put(&format!("/v1/{path}"), body).await.expect(201);
    }
    let note = json!({"kind": "sql", "source": "east", "sql": add});
    world
        .server
        .post("/v1/apply", json!({"format": 1, "actions": {"note": note}}))
        .await
        .expect(200);
    let made = world.server.put("/v1/tokens/reader", json!({"role": "viewer"})).await.expect(201);
    let token = made["token"].as_str().unwrap();
    world.database.execute(&format!("INSERT INTO tokens VALUES ('{token}')")).await;
    for (name, source, _) in RULES {
        let rule = world.rule(name, source).await;
        if let Some(sends) = name.strip_prefix("plant_") {
            assert_eq!(rule["split"][0]["sends"], sends);
        }
    }
    world.server.post("/v1/tahs/c.n/edit", move_cut(45)).await.expect(200);
    world.server.post("/v1/rules/paused/pause", json!({})).await.expect(200);
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn the_fixture_of_every_version_opens_whole() {
    let own = Path::new(FIXTURES).join(VERSION);
    assert!(own.exists(), "run: cargo test --test it write_the_fixture -- --ignored");
    for folder in fixtures(Path::is_dir) {
        let (setting, receiver) = (Setting::new().await, Receiver::start(&[]).await);
        for (name, database) in setting.databases() {
            database
                .execute(&std::fs::read_to_string(folder.join(format!("{name}.sql"))).unwrap())
                .await;
        }
        let _site = setting.site(PROGRAM).await;
        let server = setting.parent(PROGRAM, &receiver).start().await;
        let mut world =
            World { database: setting.home.clone(), separate_home: None, server, receiver };
        rules_go_on(&world, &setting).await;
        deliveries_are_made(&world, &setting).await;
        definitions_are_kept(&mut world).await;
    }
}

async fn rules_go_on(world: &World, setting: &Setting) {
    sync(&world.server).await;
    for rule in ["timers", "east_timers"] {
        assert_eq!(world.fired(rule, "n").await, json!([[1]]), "{rule}");
        assert_eq!(world.list(rule, "partial").await.len(), 1, "{rule}");
    }
    setting
        .write("INSERT INTO b VALUES (3, 13), (4, 14); INSERT INTO c VALUES (2, 42), (50, 48)")
        .await;
    setting
        .write("INSERT INTO a VALUES (6, 6); INSERT INTO polled VALUES (3); UPDATE doors SET n = 0")
        .await;
    setting.write("UPDATE d SET due = now() WHERE k = 2").await;
    world.server.post("/v1/streams/s/messages", message(2)).await.expect(200);
    sync(&world.server).await;

    assert_eq!(world.fired("messages", "seq").await, json!([[1], [2], [3]]));
    for (name, _, fired) in RULES {
        let (mut fired, found) = (fired.parse::<Value>().unwrap(), world.fired(name, "n").await);
        // Clocks drift, so in a fixture of some age another database's row 4 may be later than the edit.
        if name == "east_revised" && found[1] != fired[1] {
            fired.as_array_mut().unwrap().remove(1);
        }
        assert_eq!(found, fired, "{name}");
        let rule = world.get(name).await;
        assert_eq!(rule["state"], if name == "paused" { "paused" } else { "active" }, "{name}");
        assert_eq!(rule["stats"]["firings"], fired.as_array().unwrap().len(), "{name}");
        for error in world.list(name, "errors").await {
            assert!(error.to_string().contains("restored from a dump"), "{name}: {error}");
        }
    }
    for (rule, field, expected) in [
        ("paused", "paused", json!([true, true, true, true, true, true])),
        ("throttled", "throttled", json!([false, true, true, true, true, true])),
        ("paused", "withheld", Value::from(["paused"; 6])),
        (
            "throttled",
            "withheld",
            json!([null, "throttled", "throttled", "throttled", "throttled", "throttled"]),
        ),
        ("revised", "rule_version", json!([1, 1, 2])),
    ] {
        let firings = world.firings(rule).await;
        assert_eq!(
            Value::from_iter(firings.iter().map(|it| it[field].clone())),
            expected,
            "{rule}"
        );
    }
}

async fn deliveries_are_made(world: &World, setting: &Setting) {
    world.status_when(|status| status["deliveries"]["pending"] == 0).await;
    assert_eq!(setting.home.count("SELECT sum(n) FROM done WHERE n > 0").await, 21);
    assert_eq!(setting.east.count("SELECT sum(n) FROM done").await, 50);
    let retried = world.server.list("/v1/deliveries?action=retrying").await;
    assert!(retried[0]["state"] == "delivered" && retried[0]["attempts"] != 1, "{retried:?}");
    let dead = world.server.list("/v1/deliveries?state=dead").await;
    assert!(dead.len() == 1 && dead[0]["action"] == "dead", "{dead:?}");
    world.server.post("/v1/deliveries/retry", json!({"action": "dead"})).await.expect(200);

    let webhooks = world.receiver.wait_for(3).await;
    assert!(webhooks.iter().all(|webhook| webhook.verified));
    let mut sent = Vec::from_iter(webhooks.iter().map(|it| it.json["data"]["args"][0].as_i64()));
    sent.sort();
    assert_eq!(sent, [-1, -1, 1].map(Some));
}

async fn definitions_are_kept(world: &mut World) {
    let server = &world.server;
    assert_eq!(server.get("/v1/profiles/pilot").await.expect(200)["not_relaxable"], json!(["k"]));
    assert_eq!(server.get("/v1/tahs/c.n").await.expect(200)["version"], 2);
    server.post("/v1/tahs/c.n/rollback", json!({})).await.expect(200);
    // Only the default method of later versions has "extremely" terms. It puts at most 5% in "very high".
    let is_centred = |tah: Value| tah["root"].to_string().contains("extremely");
    let stored = is_centred(server.get("/v1/tahs/c.k").await.expect(200));
    let cut = if stored { 49 } else { 41 };
    assert_eq!(world.get("edited_tah").await["exact"], format!("ON INSERT ON c IF n >= {cut}"));
    let again = server.post("/v1/tahs/c.k/regenerate", json!({})).await.expect(200);
    assert_eq!(is_centred(again), stored);
    for used in
        ["tahs/c.k", "concepts/tiny", "events/small", "streams/s", "actions/note", "sources/plant"]
    {
        assert_eq!(server.delete(&format!("/v1/{used}")).await.status, 409, "{used}");
    }
    for (name, ..) in RULES.iter().filter(|(_, source, _)| source.contains("east:")) {
        server.delete(&format!("/v1/rules/{name}")).await.expect(204);
    }

    let client = world.database.connect().await;
    let token = client.query_one("TABLE tokens", &[]).await.unwrap().get(0);
    let admin = std::mem::replace(&mut world.server.token, token);
    world.server.get("/v1/rules").await.expect(200);
    world.server.delete("/v1/rules/paused").await.expect(403);
    world.server.token = admin;
    assert_eq!(
        world.server.delete("/v1/sources/east").await.status,
        409,
        "the action note uses it"
    );
}
