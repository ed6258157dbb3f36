//! Time zones, clocks, schedules, and the shapes of values.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::harness::{Database, Launch, Nats, Receiver, Server, eventually};

async fn database_in(zone: &str, schema: &str) -> Database {
    let database = Database::migrated().await;
    move_to(&database, zone).await;
    database.execute(schema).await;
    database
}

async fn move_to(database: &Database, zone: &str) {
    let name = database.url.rsplit('/').next().unwrap();
    database.execute(&format!("ALTER DATABASE {name} SET timezone = '{zone}'")).await;
}

async fn put(server: &Server, name: &str, source: &str) -> Value {
    let reply = server.put(&format!("/v1/rules/{name}"), json!({"source": source})).await;
    assert!(matches!(reply.status, 200 | 201), "{source}\n{}", reply.text);
    reply.json
}

async fn get(server: &Server, path: &str) -> Value {
    server.get(&format!("/v1/rules/{path}")).await.expect(200)
}

/// The one diagnostic of a rule that must be refused with `code`.
async fn refused(server: &Server, code: &str, source: &str) -> Value {
    let problem = server.put("/v1/rules/bad", json!({"source": source})).await.expect(422);
    assert_eq!(codes(&problem["diagnostics"]), [code], "{source}\n{problem}");
    problem["diagnostics"][0].clone()
}

fn codes(diagnostics: &Value) -> Vec<&str> {
    diagnostics.as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

async fn sync(server: &Server) {
    server.post("/v1/sync", json!({})).await.expect(200);
}

async fn firings(server: &Server, rule: &str) -> Vec<Value> {
    server.list(&format!("/v1/firings?rule={rule}")).await
}

async fn wait_for(server: &Server, rule: &str, count: usize) -> Vec<Value> {
    let enough = async || Some(firings(server, rule).await).filter(|all| all.len() >= count);
    eventually("firings", enough).await
}

/// When the first row of a `DUE` rule falls due.
async fn deadline(server: &Server, rule: &str) -> Value {
    sync(server).await;
    server.list(&format!("/v1/rules/{rule}/partial")).await[0]["deadline"].clone()
}

const TRIALS: &str = "CREATE TABLE trials (id int PRIMARY KEY, ends timestamp, at timestamptz);
    INSERT INTO trials VALUES (1, '2099-01-01 12:00', '2099-01-01 12:00Z')";

#[tokio::test]
async fn a_zone_is_never_guessed_and_a_source_gives_it_to_every_rule() {
    let schema = format!(
        "{TRIALS}; CREATE TABLE notes (made timestamp DEFAULT now(), at timestamptz DEFAULT now())"
    );
    let database = database_in("Etc/UTC", &schema).await;
    let server = Server::start(&database).await;
    const DUE: &str = "ON trials DUE ends";
    assert_eq!(put(&server, "old", DUE).await["warnings"], json!([]));

    move_to(&database, "Europe/Berlin").await;
    let hint = refused(&server, "needs_zone", DUE).await["hint"].to_string();
    assert!(hint.contains("zone = 'Europe/Berlin'") && hint.contains("zone = 'UTC'"), "{hint}");
    let recent = |column| {
        format!("ON INSERT ON trials IF EXISTS (SELECT FROM notes WHERE notes.{column} > now())")
    };
    refused(&server, "needs_zone", &recent("made")).await;
    for (route, body) in [("check", json!({"source": DUE})), ("backtests", json!({"source": DUE}))]
    {
        let problem = server.post(&format!("/v1/{route}"), body).await.expect(422);
        assert_eq!(codes(&problem["diagnostics"]), ["needs_zone"]);
    }
    put(&server, "recent", &recent("at")).await;
    put(&server, "own", "ON trials DUE ends USING (zone = 'Asia/Tokyo')").await;

    // The stored rule goes on, says so, and can be applied as it is.
    assert_eq!(codes(&put(&server, "old", DUE).await["warnings"]), ["needs_zone"]);
    let export = server.get("/v1/export").await.expect(200);
    assert_eq!(server.post("/v1/apply", export).await.expect(200)["changes"], json!([]));
    assert_eq!(deadline(&server, "old").await, "2099-01-01T12:00:00Z");
    let doctor = async || server.get("/v1/sources/default/doctor").await.text;
    assert!(doctor().await.contains(r#"the rule \"old\" on public.trials"#));
    let mut offline = tokio::process::Command::new(env!("CARGO_BIN_EXE_watchword"));
    let offline = offline.args(["doctor", "--database-url", &database.url]).output().await.unwrap();
    assert!(
        String::from_utf8_lossy(&offline.stdout).contains(r#"the rule "old" on public.trials"#)
    );

    let set = async |body| server.put("/v1/sources/default", body).await;
    assert!(set(json!({"zone": "Berlin"})).await.expect(422).to_string().contains("Europe/Berlin"));
    assert_eq!(set(json!({"zone": "Europe/Berlin"})).await.expect(200)["zone"], "Europe/Berlin");
    assert_eq!(get(&server, "old").await["warnings"], json!([]));
    assert_eq!(deadline(&server, "old").await, "2099-01-01T11:00:00Z");
    assert_eq!(deadline(&server, "own").await, "2099-01-01T03:00:00Z");
    assert!(!doctor().await.contains("zone"));
    set(json!({})).await.expect(409);

    let note = json!({"kind": "sql", "sql": "INSERT INTO notes DEFAULT VALUES"});
    server.put("/v1/actions/note", note).await.expect(201);
    put(&server, "new", "ON trials DUE ends DO note").await;
    database.execute("INSERT INTO trials VALUES (2, now() + interval '200 ms')").await;
    let local = "SELECT count(*) FROM notes WHERE made = at AT TIME ZONE 'Europe/Berlin'";
    eventually("the note", async || (database.count(local).await == 1).then_some(())).await;
}

#[tokio::test]
async fn each_source_and_site_has_its_own_zone() {
    let (home, east) = (database_in("UTC", TRIALS).await, database_in("Asia/Tokyo", TRIALS).await);
    let billing = Database::new().await;
    let name = billing.url.rsplit('/').next().unwrap();
    billing
        .execute(&format!(
            "{TRIALS}; CREATE ROLE app_{name} LOGIN; GRANT INSERT ON trials TO app_{name};
             ALTER ROLE app_{name} IN DATABASE {name} SET timezone = 'America/Chicago'"
        ))
        .await;
    let (server, nats) = (Server::start(&home).await, Nats::start().await);
    let broker = nats.login_url();
    let site = Launch::on(&east.url).env("WATCHWORD_SITE", "east").env("WATCHWORD_PARENT", &broker);
    let site = site.start().await;
    server.put("/v1/sources/east", json!({"url": broker})).await.expect(201);
    server.put("/v1/sources/billing", json!({"url": billing.url})).await.expect(201);

    for (source, zone) in [("east", "Asia/Tokyo"), ("billing", "America/Chicago")] {
        let fault = refused(&server, "needs_zone", &format!("ON {source}:trials DUE ends")).await;
        assert!(fault["message"].as_str().unwrap().ends_with(zone), "{fault}");
    }
    site.put("/v1/sources/default", json!({"zone": "Asia/Tokyo"})).await.expect(200);
    server.put("/v1/sources/billing", json!({"zone": "America/Chicago"})).await.expect(200);
    let far = put(&server, "far", "ON east:trials DUE ends").await;
    assert_eq!(far["split"][0]["rule"], "ON trials DUE ends USING (zone = 'Asia/Tokyo')");
    let both = |column| format!("ON (billing:trials DUE ends) OR (trials DUE {column})");
    refused(&server, "needs_zone", &both("ends")).await;
    put(&server, "both", &both("at")).await;
    let mut due = server.list("/v1/rules/both/partial").await;
    assert_eq!(due.pop().unwrap()["deadline"], "2099-01-01T18:00:00Z");
}

#[tokio::test]
async fn the_machines_zone_data_is_used_unless_it_is_older() {
    let (database, folder) = (database_in("UTC", TRIALS).await, tempfile::tempdir().unwrap());
    // TZif for a zone that is always one hour ahead.
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let ahead = [b"TZif", &[0; 16][..], &counts, &3600_i32.to_be_bytes(), b"\0\0ONE\0"].concat();
    std::fs::create_dir(folder.path().join("America")).unwrap();
    std::fs::write(folder.path().join("America/Vancouver"), ahead).unwrap();
    let release = |name| {
        std::fs::write(folder.path().join("tzdata.zi"), format!("# version {name}\n")).unwrap()
    };
    release("2025b");
    let mut server = Launch::on(&database.url).env("TZDIR", folder.path()).start().await;
    put(&server, "due", "ON trials DUE ends USING (zone = 'America/Vancouver')").await;
    assert_eq!(deadline(&server, "due").await, "2099-01-01T19:00:00Z");
    server.stop().await;
    release("2098a");
    server.restart().await;
    assert_eq!(deadline(&server, "due").await, "2099-01-01T11:00:00Z");
}

#[tokio::test]
async fn a_row_dated_ahead_moves_nothing_and_a_reset_resets_the_clock() {
    let schema = "CREATE TABLE orders (id int, at timestamptz DEFAULT now()); CREATE TABLE payments (LIKE orders INCLUDING ALL)";
    let database = database_in("UTC", schema).await;
    let mut server = Server::start(&database).await;
    const UNPAID: &str = "ON INSERT ON orders FOLLOWED-BY NOT INSERT ON payments FOR 30 minutes
        PER id OCCURS AT at USING (lateness = '1 minute')";
    let write = async |server: &Server, sql| {
        database.execute(sql).await;
        sync(server).await;
        let stats = get(server, "unpaid").await["stats"].take();
        let held =
            stats["partial_matches"].as_i64().unwrap() + stats["waiting_events"].as_i64().unwrap();
        json!([stats["firings"], stats["late"], held])
    };
    put(&server, "unpaid", UNPAID).await;
    let ahead = "INSERT INTO orders SELECT generate_series(1, 100);
        INSERT INTO orders VALUES (101, now() + interval '5 hours')";
    assert_eq!(write(&server, ahead).await, json!([0, 0, 101]));
    server.stop().await;
    server.restart().await;
    assert_eq!(write(&server, "INSERT INTO orders VALUES (102)").await, json!([0, 0, 102]));

    let export = server.get("/v1/export").await.expect(200);
    server.post("/v1/apply?reset=true", export).await.expect(200);
    assert_eq!(write(&server, "").await, json!([0, 0, 102]));
    put(&server, "unpaid?reset=true", UNPAID).await;
    let history = "INSERT INTO orders VALUES (1, '2013-01-01'), (2, '2013-01-02')";
    assert_eq!(write(&server, history).await, json!([1, 0, 1]));
}

#[tokio::test]
async fn ticks_fire_for_each_valid_key_and_missed_ones_that_read_tables_fire_once() {
    let database = database_in("UTC", "CREATE TABLE incidents (id text, is_open bool)").await;
    let mut server = Server::start(&database).await;
    refused(&server, "never_fires", "ON AT '2020-01-01'").await;
    let nag = "ON EVERY 200 ms VALID FROM (INSERT ON incidents) TO (UPDATE OF is_open ON incidents) PER id";
    put(&server, "nag", nag).await;
    database.execute("INSERT INTO incidents VALUES ('a', true), ('b', true)").await;
    let first = wait_for(&server, "nag", 2).await;
    assert_eq!([&first[0]["key"], &first[1]["key"]], [&json!(["a"]), &json!(["b"])]);

    put(&server, "plain", "ON EVERY 200 ms").await;
    put(&server, "reading", "ON EVERY 200 ms IF EXISTS (SELECT FROM incidents)").await;
    server.stop().await;
    let client = database.connect().await;
    let clock = async |wait| {
        let sql = format!("SELECT clock_timestamp() FROM pg_sleep({wait})");
        client.query_one(&sql, &[]).await.unwrap().get::<_, DateTime<Utc>>(0)
    };
    let down = clock(0).await..clock(1).await;
    server.restart().await;
    sync(&server).await;
    let missed = async |rule| {
        let time = |firing: &Value| firing["span"][0].as_str().unwrap().parse::<DateTime<Utc>>();
        let all = firings(&server, rule).await;
        all.iter().filter(|firing| down.contains(&time(firing).unwrap())).count()
    };
    assert!(missed("plain").await >= 5 && missed("reading").await <= 1);
}

#[tokio::test]
async fn a_subquery_reads_the_events_row_by_its_tables_name() {
    let schema = "CREATE TABLE payments (merchant_id int, amount int);
        INSERT INTO payments VALUES (1, 10), (1, 20), (2, 1000), (2, 2000)";
    let database = database_in("UTC", schema).await;
    let server = Server::start(&database).await;
    let above = "ON INSERT ON payments
        IF amount > (SELECT avg(p.amount) FROM payments p WHERE p.merchant_id = payments.merchant_id)";
    put(&server, "above", above).await;
    database.execute("INSERT INTO payments VALUES (1, 100), (2, 900)").await;
    sync(&server).await;
    let rows = firings(&server, "above").await.into_iter().map(|it| it["events"][0]["new"].clone());
    assert_eq!(Vec::from_iter(rows), [json!({"merchant_id": 1, "amount": 100})]);
}

#[tokio::test]
async fn hstore_and_deep_json_have_the_shape_of_to_jsonb_and_are_delivered() {
    let schema = "CREATE EXTENSION hstore; CREATE TABLE copies (tags hstore, more hstore[]);
        CREATE TABLE items (LIKE copies, doc jsonb)";
    let database = database_in("UTC", schema).await;
    let (server, receiver) = (Server::start(&database).await, Receiver::start(&[]).await);
    let mut hook = receiver.action();
    (hook["body"], hook["ordered"]) = ("[{{ events[0].new }}, {{ args[0] }}]".into(), true.into());
    server.put("/v1/actions/hook", hook).await.expect(201);
    let copy = json!({"kind": "sql", "sql": "INSERT INTO copies VALUES ($1, $2)"});
    server.put("/v1/actions/copy", copy).await.expect(201);
    put(&server, "items", "ON INSERT ON items DO hook[tags], copy[tags, more]").await;
    database
        .execute(
            r#"INSERT INTO items SELECT tags, ARRAY[tags, '', NULL], (repeat('{"a":[', n) || '1.10' || repeat(']}', n))::jsonb
               FROM hstore(ARRAY['a', 'q"\', '', 'NULL'], ARRAY['1', 'x", "y"=>', '', NULL]) tags,
                   unnest(ARRAY[62, 100, 2000]) n"#,
        )
        .await;
    let (client, sent) = (database.connect().await, receiver.wait_for(3).await);
    let is_a_row =
        "SELECT count(*) FROM items i WHERE jsonb_build_array(i, tags) = $1::text::jsonb";
    for webhook in &sent[..2] {
        let count: i64 = client.query_one(is_a_row, &[&webhook.text]).await.unwrap().get(0);
        assert_eq!(count, 1, "{}", webhook.text);
    }
    assert!(sent[2].text.contains("1.10"));
    let copied = "SELECT count(*) FROM copies WHERE (tags, more) IN (SELECT tags, more FROM items)";
    eventually("the copies", async || (database.count(copied).await == 3).then_some(())).await;
}

#[tokio::test]
async fn a_zone_is_needed_for_what_views_and_functions_do() {
    let schema = "CREATE TABLE t (id int, at timestamptz, made timestamp);
        CREATE VIEW today AS SELECT id FROM t WHERE at::date = current_date;
        CREATE VIEW recent AS SELECT id FROM t WHERE at > now() - interval '1 hour';
        CREATE FUNCTION is_stale(n int) RETURNS boolean LANGUAGE plpgsql
            AS 'BEGIN RETURN EXISTS (SELECT FROM t WHERE id = n AND made < at); END';
        CREATE FUNCTION is_new(n int) RETURNS boolean RETURN n IN (TABLE today);
        CREATE FUNCTION hour_of(timestamptz) RETURNS int LANGUAGE sql AS 'SELECT extract(hour FROM $1)';
        CREATE FUNCTION twice(n int) RETURNS int LANGUAGE plpgsql AS 'DECLARE m int := n; BEGIN RETURN 2 * m; END'";
    let server = Server::start(&database_in("Europe/Berlin", schema).await).await;
    for test in
        ["id IN (SELECT v.id FROM today v)", "is_stale(id)", "is_new(id)", "hour_of(at) = 9"]
    {
        refused(&server, "needs_zone", &format!("ON INSERT ON t IF {test}")).await;
    }
    put(&server, "r", "ON INSERT ON t IF twice(id) IN (SELECT v.id FROM recent v)").await;
}
