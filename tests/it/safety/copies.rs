//! A copy of the home database sends nothing until it is confirmed, and the original is never held.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::embedded::{Cluster, Options};
use crate::harness::{Database, Launch, Nats, Receiver, Security, Server, Smtp, TOKEN, eventually};

const SCHEMA: &str =
    "CREATE TABLE orders (id int); CREATE TABLE payments (id int); CREATE TABLE done (id int)";

/// Clusters, each in a folder of its own.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let open = std::fs::Permissions::from_mode(0o755);
        Self(tempfile::Builder::new().permissions(open).tempdir_in("/tmp").unwrap())
    }

    async fn start(&self, name: &str) -> (Cluster, Database) {
        let (data_dir, settings) = (self.0.path().join(name), vec![("fsync".into(), "off".into())]);
        let options = Options { data_dir: Some(data_dir), settings, ..Options::default() };
        let cluster = tokio::task::spawn_blocking(move || Cluster::start(&options)).await;
        let cluster = cluster.unwrap().unwrap();
        let database = Database { url: cluster.url() };
        (cluster, database)
    }

    /// Another address for a cluster, as a name in DNS or a pooler would be.
    fn point(&self, alias: &str, name: &str) -> Database {
        let link = self.0.path().join(alias);
        let _ = std::fs::remove_file(&link);
        symlink(format!("{name}/run"), &link).unwrap();
        let host = link.to_str().unwrap().replace('/', "%2F");
        Database { url: format!("postgres://postgres@{host}/postgres") }
    }

    async fn back_up(&self, database: &Database, name: &str, flags: &str) {
        std::fs::create_dir(self.0.path().join(name)).unwrap();
        let to = self.0.path().join(name).join("postgres");
        let args = [flags, "-c", "fast", "-D", to.to_str().unwrap(), "-d", &database.url];
        run(database, "pg_basebackup", &args).await;
    }
}

async fn run(database: &Database, tool: &str, args: &[&str]) {
    let sql = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let bin: String = database.connect().await.query_one(sql, &[]).await.unwrap().get(0);
    let output = Command::new(PathBuf::from(bin).join(tool)).args(args).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn restore(from: &Database, to: &Database) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let file = file.path().to_str().unwrap();
    run(from, "pg_dump", &["-Fc", "-f", file, &from.url]).await;
    run(from, "pg_restore", &["-d", &to.url, file]).await;
}

async fn put(server: &Server, path: &str, body: Value) {
    server.put(&format!("/v1/{path}"), body).await.expect(201);
}

async fn until(database: &Database, condition: &str) {
    let sql = format!("SELECT coalesce(({condition})::int, 0)::int8");
    let is_true = async || {
        let (client, driver) =
            tokio_postgres::connect(&database.url, tokio_postgres::NoTls).await.ok()?;
        tokio::spawn(driver);
        (client.query_one(&sql, &[]).await.ok()?.get::<_, i64>(0) == 1).then_some(())
    };
    eventually(condition, is_true).await;
}

/// What the status says of a hold, which the metrics must agree with.
async fn held(server: &Server) -> Option<String> {
    let status = server.get("/v1/status").await.expect(200);
    let item = status["attention"].as_array().unwrap().iter().find(|it| it["kind"] == "restored");
    let gauge = format!("\nwatchword_restored {}\n", u8::from(item.is_some()));
    assert!(server.get("/metrics").await.text.contains(&gauge));
    item.inspect(|item| assert_eq!(item["level"], "error")).map(|item| item["message"].to_string())
}

async fn ids(receiver: &Receiver, count: usize) -> Vec<i64> {
    let hooks = receiver.wait_for(count).await;
    let mut ids = Vec::from_iter(hooks.iter().filter_map(|it| it.json["data"]["args"][0].as_i64()));
    ids.sort_unstable();
    ids
}

/// A rule that calls a webhook and writes to its own database.
async fn define(server: &Server, receiver: &Receiver) {
    put(server, "actions/hook", receiver.action()).await;
    let note = json!({"kind": "sql", "sql": "INSERT INTO done VALUES ($1)"});
    put(server, "actions/note", note).await;
    put(server, "rules/placed", json!({"source": "ON INSERT ON orders DO hook[id], note[id]"}))
        .await;
}

#[tokio::test]
async fn a_restored_dump_holds_all_that_would_leave_it_and_then_loses_nothing() {
    let (home, east, copy) = (Database::new().await, Database::new().await, Database::new().await);
    let (receiver, smtp) = (Receiver::start(&[]).await, Smtp::start(Security::None).await);
    home.execute(SCHEMA).await;
    east.execute(SCHEMA).await;
    let mut server = Launch::on(&home.url).agents("trigger").start().await;
    define(&server, &receiver).await;
    put(&server, "sources/east", json!({"url": east.url})).await;
    let once = json!({"attempts": 1});
    let far = json!({"kind": "sql", "source": "east", "sql": "INSERT INTO done VALUES ($1)", "retry": once});
    put(&server, "actions/far", far).await;
    let mail = json!({"kind": "email", "url": smtp.url, "plaintext": true, "from": "a@example.com", "to": ["b@example.com"]});
    put(&server, "actions/mail", mail).await;
    put(&server, "rules/more", json!({"source": "ON INSERT ON orders DO far[id], mail"})).await;
    let paid = "ON INSERT ON orders FOLLOWED-BY INSERT ON east:payments WITHIN 1 hour PER id \
        USING (max_wait = '1 second')";
    put(&server, "rules/paid", json!({"source": paid})).await;
    home.execute("INSERT INTO orders VALUES (1)").await;
    server.post("/v1/sync", json!({})).await.expect(200);
    server.stop().await;
    restore(&home, &copy).await;

    let name = east.url.rsplit('/').next().unwrap();
    let visits = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}'");
    until(&copy, &format!("({visits}) = 0")).await;
    let mut server = Server::start(&copy).await;
    server.logs("was restored from a dump, so webhooks").await;
    server.stop().await;
    let (server, other) = (Server::start(&copy).await, Server::start(&copy).await);
    copy.execute("INSERT INTO orders VALUES (2)").await;
    until(&copy, "SELECT count(*) = 2 FROM done").await;
    assert!(held(&other).await.unwrap().contains("restored from a dump"));
    assert_eq!(server.post("/v1/sync", json!({})).await.expect(200)["synced"], false);
    let refused = server.put("/v1/rules/new", json!({"source": "ON INSERT ON east:orders"})).await;
    assert!(refused.text.contains("watchword restore confirm"), "{}", refused.text);
    let tried = "SELECT count(*) FROM watchword.deliveries WHERE action <> 'note' AND attempts > 0";
    assert_eq!((copy.count(tried).await, copy.count(&visits).await), (0, 0));
    assert!(receiver.wait_for(0).await.is_empty() && smtp.received().is_empty());

    east.execute("INSERT INTO payments VALUES (1), (2)").await;
    let mut confirm = Command::new(env!("CARGO_BIN_EXE_watchword"));
    confirm.args(["restore", "confirm", "--url", &other.url]).env("WATCHWORD_TOKEN", TOKEN);
    assert!(
        confirm
            .env("NO_PROXY", "127.0.0.1")
            .output()
            .await
            .unwrap()
            .stdout
            .starts_with(b"Confirmed")
    );
    server.logs("the database is confirmed").await;
    assert_eq!(ids(&receiver, 2).await, [1, 2]);
    until(&copy, "SELECT bool_and(state = 'delivered') FROM watchword.deliveries").await;
    until(&copy, "SELECT count(*) = 2 FROM watchword.firings WHERE rule = 'paid'").await;
    assert_eq!((east.count("SELECT sum(id) FROM done").await, smtp.received().len()), (3, 2));
    assert!(!server.get("/v1/rules/paid/errors").await.text.contains("max_wait"));
    assert_eq!(held(&server).await, None);
    assert_eq!(server.post("/v1/restore/confirm", json!({})).await.expect(200)["confirmed"], false);
}

#[tokio::test]
async fn a_physical_copy_is_held_at_another_address_and_a_failover_at_the_same_is_not() {
    let (machine, receiver) = (Machine::new(), Receiver::start(&[]).await);
    let (primary, direct) = machine.start("one").await;
    let (named, pooled) = (machine.point("db", "one"), machine.point("pooler", "one"));
    direct.execute(SCHEMA).await;
    let mut server = Server::start(&named).await;
    define(&server, &receiver).await;
    let sends = async |database: &Database, id: usize| {
        until(database, "true").await;
        database.execute(&format!("INSERT INTO orders VALUES ({id})")).await;
        assert_eq!(ids(&receiver, id).await.len(), id);
        until(database, "SELECT bool_and(state = 'delivered') FROM watchword.deliveries").await;
    };

    // A crash, under a running process.
    let (victim, driver) =
        tokio_postgres::connect(&direct.url, tokio_postgres::NoTls).await.unwrap();
    let (driver, bystander) = (tokio::spawn(driver), direct.connect().await);
    let pid = victim.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    let _ = driver.await;
    eventually("the crash", async || bystander.is_closed().then_some(())).await;
    sends(&direct, 1).await;
    server.stop().await;

    // A new address for the same server, which is still good after maintenance and a restart.
    let mut second = Server::start(&pooled).await;
    assert_eq!(held(&second).await, None);
    second.stop().await;
    direct
        .execute(
            "VACUUM FULL watchword.capture, watchword.capture_origin, watchword.home, pg_depend",
        )
        .await;
    primary.stop().unwrap();
    let (primary, _) = machine.start("one").await;
    second.restart().await;
    sends(&direct, 2).await;
    second.stop().await;

    direct.execute("INSERT INTO orders VALUES (3)").await;
    machine.back_up(&direct, "staging", "-N").await;
    machine.back_up(&direct, "two", "-RN").await;
    let (_staging, staging) = machine.start("staging").await;
    let mut copy = Server::start(&staging).await;
    until(&staging, "SELECT count(*) = 3 FROM done").await;
    assert!(held(&copy).await.unwrap().contains("/pooler:5432/postgres"));
    assert_eq!(ids(&receiver, 0).await, [1, 2]);
    copy.stop().await;
    let mut confirming = Launch::on(&staging.url);
    confirming.command.arg("--confirm-restore");
    let mut copy = confirming.start().await;
    assert_eq!(ids(&receiver, 3).await, [1, 2, 3]);
    copy.stop().await;

    primary.stop().unwrap();
    let promote = async {
        let standby = machine.point("db", "two");
        until(&standby, "pg_promote()").await;
    };
    let (_promoted, ()) = tokio::join!(machine.start("two"), promote);
    server.restart().await;
    assert_eq!((held(&server).await, ids(&receiver, 4).await), (None, vec![1, 2, 3, 3]));
}

#[tokio::test]
async fn a_template_and_a_dump_of_the_first_release_are_copies_too() {
    let (home, old, receiver) =
        (Database::new().await, Database::new().await, Receiver::start(&[]).await);
    home.execute(SCHEMA).await;
    let mut server = Server::start(&home).await;
    define(&server, &receiver).await;
    server.stop().await;
    let name = home.url.rsplit('/').next().unwrap();
    old.execute(&format!("CREATE DATABASE {name}_staging TEMPLATE {name}")).await;
    let staging = Server::start(&Database { url: format!("{}_staging", home.url) }).await;
    assert!(held(&staging).await.unwrap().contains("a copy of another"));

    // The same tables as the release left them in production, and then as its dump.
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0.sql");
    let (production, fixture) = (Database::new().await, std::fs::read_to_string(fixture).unwrap());
    production.execute(&fixture).await;
    production.execute("UPDATE watchword.capture SET xid = pg_current_xact_id(), epoch = 3").await;
    old.execute(&fixture).await;
    let start =
        async |database: &Database| Launch::on(&database.url).agents("action").start().await;
    assert_eq!(held(&start(&production).await).await, None);
    assert!(held(&start(&old).await).await.unwrap().contains("restored from a dump"));
}

#[tokio::test]
async fn a_copy_of_a_site_keeps_away_from_its_parent() {
    let (nats, parent) = (Nats::start().await, Server::start(&Database::migrated().await).await);
    let (plant, copy) = (Database::new().await, Database::new().await);
    let site = async |database: &Database| {
        let launch = Launch::on(&database.url).env("WATCHWORD_SITE", "plant");
        launch.env("WATCHWORD_PARENT", nats.login_url()).start().await
    };
    plant.execute(SCHEMA).await;
    let mut original = site(&plant).await;
    put(&parent, "sources/plant", json!({"url": nats.login_url()})).await;
    put(&parent, "rules/placed", json!({"source": "ON INSERT ON plant:orders"})).await;
    original.stop().await;
    restore(&plant, &copy).await;

    let server = site(&copy).await;
    copy.execute("INSERT INTO orders VALUES (1)").await;
    until(&copy, "SELECT count(*) > 0 FROM watchword.dispatches").await;
    assert_eq!(parent.post("/v1/sync", json!({})).await.expect(200)["synced"], false);
    let mut stream = nats.jetstream().await.get_stream("watchword_plant").await.unwrap();
    assert_eq!(stream.info().await.unwrap().state.messages, 0);
    server.post("/v1/restore/confirm", json!({})).await.expect(200);
    eventually("the firing", async || parent.list("/v1/firings").await.pop()).await;
}
