//! Our own secrets: the key that they are stored under, and who gets them back.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{Database, Launch, Receiver, SECRET, Server, TOKEN, eventually};

const FIRST: &str = "the first key, which is long enough";
const SECOND: &str = "the second key, which is as long as that";

/// A database with the webhook `hook`.
struct World {
    database: Database,
    receiver: Receiver,
}

impl World {
    async fn new(variables: &[(&str, &str)]) -> (World, Server) {
        let (database, receiver) = (Database::migrated().await, Receiver::start(&[]).await);
        let world = World { database, receiver };
        let server = world.start(variables).await;
        server.put("/v1/actions/hook", world.hook()).await.expect(201);
        (world, server)
    }

    fn hook(&self) -> Value {
        json!({"kind": "webhook", "url": self.receiver.url, "secret": SECRET,
            "headers": {"X-Key": "hunter2"}, "retry": {"attempts": 1}})
    }

    async fn start(&self, variables: &[(&str, &str)]) -> Server {
        let launch = Launch::on(&self.database.url);
        let launch = variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
        let mut server = launch.start().await;
        // With no token given, the database's own is used.
        let stored = format!(
            "INSERT INTO watchword.tokens VALUES ('test', 1, 'admin', sha256('{TOKEN}!')) ON CONFLICT DO NOTHING"
        );
        self.database.execute(&stored).await;
        server.token = format!("{TOKEN}!");
        server
    }

    async fn restart(&self, server: &mut Server, variables: &[(&str, &str)]) {
        server.stop().await;
        *server = self.start(variables).await;
    }

    /// Queues a delivery, and returns once a claim has come after it.
    async fn queue(&self, server: &Server, action: &str) -> Value {
        let insert = format!(
            "INSERT INTO watchword.deliveries (id, action, args) VALUES (gen_random_uuid(), '{action}', '[]')"
        );
        self.database.execute(&insert).await;
        server.put("/v1/actions/later", json!({"kind": "sql", "sql": "SELECT 1"})).await;
        server.post("/v1/actions/later/invoke", json!({})).await;
        let idle = async || server.list("/v1/deliveries?action=later&state=pending").await;
        eventually("a claim", async || idle().await.is_empty().then_some(())).await;
        server.list(&format!("/v1/deliveries?action={action}")).await.pop().unwrap()
    }

    async fn waits(&self, server: &Server, action: &str) -> Value {
        let delivery = self.queue(server, action).await;
        assert_eq!((&delivery["state"], &delivery["attempts"]), (&json!("pending"), &json!(0)));
        delivery
    }

    /// One more is sent, which makes `count` in all.
    async fn sends(&self, server: &Server, count: usize) {
        server.post("/v1/actions/hook/invoke", json!({})).await;
        let sent = self.receiver.wait_for(count).await;
        assert!(sent.iter().all(|it| it.verified && it.headers["x-key"] == "hunter2"));
        assert_eq!((sent.len(), attention(server, "wrong_key").await), (count, None));
    }
}

async fn attention(server: &Server, kind: &str) -> Option<Value> {
    let status = server.get("/v1/status").await.expect(200);
    status["attention"].as_array().unwrap().iter().find(|item| item["kind"] == kind).cloned()
}

#[track_caller]
fn says(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "{words} is not in {text}");
}

#[tokio::test]
async fn nothing_that_is_given_outright_is_stored_in_plain_text() {
    let (world, mut server) = World::new(&[]).await;
    let source = json!({"url": format!("{}?password=hunter2", Database::new().await.url), "read_only": true});
    for (path, body) in [
        ("sources/other", source),
        (
            "actions/slack",
            json!({"kind": "webhook", "url": "https://hunter2.example/hunter2?hunter2", "previous_secret": SECRET}),
        ),
        (
            "actions/bus",
            json!({"kind": "nats", "url": "nats://hunter2.example", "subject": "s", "password": "hunter2"}),
        ),
        (
            "actions/mail",
            json!({"kind": "email", "url": "smtp://hunter2.example", "username": "u", "password": "hunter2", "from": "a@y.z", "to": ["b@y.z"]}),
        ),
    ] {
        let path = format!("/v1/{path}");
        server.put(&path, body.clone()).await.expect(201);
        assert_eq!(server.put(&path, body).await.expect(200)["version"], 1, "{path}");
    }
    let all = "SELECT string_agg(definition, '') FROM (SELECT definition FROM watchword.actions
        UNION ALL SELECT definition FROM watchword.sources ORDER BY 1) stored";
    let client = world.database.connect().await;
    let read = async || client.query_one(all, &[]).await.unwrap().get::<_, String>(0);
    let stored = read().await;
    assert!(!["hunter2", "whsec_", "://"].iter().any(|it| stored.contains(it)), "{stored}");
    world.restart(&mut server, &[]).await;
    assert_eq!(read().await, stored, "a restart writes nothing");

    let one = "SELECT definition::json ->> 'password' FROM watchword.actions WHERE name = 'bus'";
    let sealed: Value =
        client.query_one(one, &[]).await.unwrap().get::<_, &str>(0).parse().unwrap();
    for (path, body) in [
        ("/v1/actions/hook", json!({"kind": "webhook", "url": sealed})),
        ("/v1/sources/other", json!({"url": sealed})),
    ] {
        says(&server.put(path, body).await.expect(422)["detail"], "cannot be put");
    }
}

#[tokio::test]
async fn with_the_wrong_key_all_waits_until_the_old_one_is_given() {
    let (world, mut server) = World::new(&[("WATCHWORD_KEY", FIRST)]).await;
    let other = Database::new().await;
    other.execute("CREATE TABLE t (n int); CREATE TABLE done (n int)").await;
    server.put("/v1/sources/other", json!({"url": other.url})).await.expect(201);
    let note = json!({"kind": "sql", "source": "other", "sql": "INSERT INTO done VALUES (1)"});
    server.put("/v1/actions/note", note).await.expect(201);
    server
        .put("/v1/rules/far", json!({"source": "ON INSERT ON other:t DO hook"}))
        .await
        .expect(201);

    world.restart(&mut server, &[("WATCHWORD_KEY", SECOND)]).await;
    other.execute("INSERT INTO t VALUES (1)").await;
    says(&world.waits(&server, "hook").await["error"], "WATCHWORD_OLD_KEY");
    world.waits(&server, "note").await;
    let item = attention(&server, "wrong_key").await.unwrap();
    says(&item["message"], r#"the action "hook", the source "other""#);
    says(&item["hint"], "WATCHWORD_OLD_KEY");
    assert!(server.get("/metrics").await.text.contains(r#"{kind="wrong_key",level="error"} 1"#));
    assert!(server.get("/v1/sources/default/doctor").await.text.contains("WATCHWORD_OLD_KEY"));
    server.logs("WATCHWORD_OLD_KEY").await;
    server.get("/v1/actions/hook/secret").await.expect(409);
    // An edit meanwhile keeps what it cannot read.
    let mut export = server.get("/v1/export").await.expect(200);
    export["actions"]["hook"]["concurrency"] = json!(3);
    let applied = server.post("/v1/apply", json!({"actions": {"hook": export["actions"]["hook"]}}));
    assert_eq!(applied.await.expect(200)["warnings"][0]["diagnostic"]["code"], "wrong_key");

    world.restart(&mut server, &[("WATCHWORD_KEY", SECOND), ("WATCHWORD_OLD_KEY", FIRST)]).await;
    world.sends(&server, 3).await;
    let done = async || other.count("SELECT count(*) FROM done").await == 1;
    eventually("the statement", async || done().await.then_some(())).await;
    world.restart(&mut server, &[("WATCHWORD_KEY", SECOND)]).await;
    world.sends(&server, 4).await;
}

#[tokio::test]
async fn after_a_lost_key_what_is_put_again_sends_what_waited() {
    let (world, mut server) = World::new(&[("WATCHWORD_KEY", FIRST)]).await;
    let other = Database::new().await;
    other.execute("CREATE TABLE t (n int, notes text)").await;
    let source = json!({"url": other.url, "exclude_columns": ["t.notes"]});
    server.put("/v1/sources/other", source.clone()).await.expect(201);
    server
        .put("/v1/rules/far", json!({"source": "ON INSERT ON other:t DO hook"}))
        .await
        .expect(201);
    world.restart(&mut server, &[("WATCHWORD_KEY", SECOND)]).await;
    other.execute("INSERT INTO t VALUES (1)").await;

    let url_alone = json!({"kind": "webhook", "url": world.receiver.url});
    let reply = server.put("/v1/actions/hook", url_alone).await.expect(200);
    assert_eq!(reply["warnings"][0]["code"], "wrong_key");
    world.waits(&server, "hook").await;
    assert_eq!(
        server.put("/v1/actions/hook", world.hook()).await.expect(200)["warnings"],
        json!([])
    );
    server.put("/v1/sources/other", source).await.expect(200);
    world.sends(&server, 3).await;
}

#[tokio::test]
async fn a_changed_token_needs_the_old_one_once_and_a_key_of_its_own_takes_over() {
    let (world, mut server) = World::new(&[("WATCHWORD_TOKEN", "short")]).await;
    world.restart(&mut server, &[]).await;
    world.waits(&server, "hook").await;
    world.restart(&mut server, &[("WATCHWORD_OLD_KEY", "short")]).await;
    world.sends(&server, 2).await;
    server.token = "short".into();
    server.get("/v1/actions").await.expect(401);

    world.restart(&mut server, &[("WATCHWORD_KEY", FIRST)]).await;
    world.restart(&mut server, &[("WATCHWORD_KEY", FIRST), ("WATCHWORD_TOKEN", "another")]).await;
    world.sends(&server, 3).await;
}

#[tokio::test]
async fn with_no_variable_the_key_is_a_file_that_lasts() {
    let dir = tempfile::tempdir().unwrap();
    let (data, file) = (dir.path().join("data"), dir.path().join("data/key"));
    let (data, no_token) =
        (("WATCHWORD_DATA_DIR", data.to_str().unwrap()), ("WATCHWORD_TOKEN", ""));
    let (world, mut server) = World::new(&[data, no_token]).await;
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    // A shell that has the token for the commands takes nothing from the next one that lacks it.
    world.restart(&mut server, &[data]).await;
    world.sends(&server, 1).await;
    world.restart(&mut server, &[data, no_token]).await;
    world.sends(&server, 2).await;
    world.restart(&mut server, &[data, ("WATCHWORD_KEY", FIRST)]).await;
    std::fs::remove_file(&file).unwrap();
    world.restart(&mut server, &[data, ("WATCHWORD_KEY", FIRST)]).await;
    world.sends(&server, 3).await;
    assert!(!file.exists());

    let launch = || Launch::on(&world.database.url).env("WATCHWORD_TOKEN", "");
    let in_container = launch().env("WATCHWORD_DATA_NEEDS_VOLUME", "1");
    std::fs::write(&file, "").unwrap();
    for (launch, cause) in [
        (in_container.env("WATCHWORD_DATA_DIR", "/no-volume"), "lost with this container"),
        (launch().env("WATCHWORD_DATA_DIR", file.join("below")), "set WATCHWORD_KEY"),
        (launch().env(data.0, data.1), "is empty"),
    ] {
        let (code, output) = launch.refused().await;
        assert!(code == Some(1) && output.contains(cause), "{output}");
    }
}

#[tokio::test]
async fn a_webhook_is_signed_unless_it_says_otherwise() {
    let (World { receiver, .. }, server) = World::new(&[]).await;
    let (path, mut body) = ("/v1/actions/a", json!({"kind": "webhook", "url": receiver.url}));
    let secret = async || server.get("/v1/actions/a/secret").await.expect(200)["secret"].clone();
    let changes = async || {
        let export = server.get("/v1/export").await.expect(200);
        server.post("/v1/apply", export).await.expect(200)["changes"].clone()
    };
    let first = server.put(path, body.clone()).await.expect(201);
    let made = secret().await;
    assert!(first["signed"] == true && !first.to_string().contains("whsec_"));
    assert_eq!(server.put(path, body.clone()).await.expect(200), first);
    assert_eq!((changes().await, secret().await), (json!([]), made.clone()));
    server.post("/v1/actions/a/invoke", json!({})).await;
    let sent = &receiver.wait_for(1).await[0];
    let verifier = standardwebhooks::Webhook::new(made.as_str().unwrap()).unwrap();
    verifier.verify(sent.text.as_bytes(), &sent.headers).unwrap();

    body["secret"] = Value::Null;
    let unsigned = server.put(path, body.clone()).await.expect(200);
    assert_eq!(server.put(path, unsigned.clone()).await.expect(200), unsigned);
    assert_eq!((changes().await, secret().await), (json!([]), Value::Null));
    server.post("/v1/actions/a/invoke", json!({})).await;
    assert!(!receiver.wait_for(2).await[1].headers.contains_key("webhook-signature"));

    for field in ["secret", "previous_secret"] {
        body[field] = format!("whsec_{}AAA=", "AAAA".repeat(7)).into();
        says(&server.put(path, body.clone()).await.expect(422)["detail"], "24 bytes, and holds 23");
        body[field] = format!("whsec_{}", "AAAA".repeat(8)).into();
        server.put(path, body.clone()).await.expect(200);
    }
}

#[tokio::test]
async fn only_an_admin_gets_the_path_of_a_url_and_no_file_gets_a_credential() {
    let (world, mut server) = World::new(&[]).await;
    let url = "https://chat.example/services/T0/q8Zr3kT0vYw1mN5x";
    server.put("/v1/actions/chat", json!({"kind": "webhook", "url": url})).await.expect(201);
    let other = format!("{}?application_name=q8Zr3kT0vYw1mN5x", Database::new().await.url);
    server.put("/v1/sources/other", json!({"url": other, "read_only": true})).await.expect(201);
    let export = server.get("/v1/export").await.expect(200);
    assert_eq!(export["actions"]["chat"]["url"], "https://chat.example/********");
    assert_eq!(export["actions"]["hook"]["url"], world.receiver.url);

    let made = server.put("/v1/tokens/op", json!({"role": "operator"})).await.expect(201);
    let admin = std::mem::replace(&mut server.token, made["token"].as_str().unwrap().into());
    let mut seen = Vec::new();
    for path in ["actions/chat", "sources/other", "export", "actions", "sources"] {
        let reply = server.get(&format!("/v1/{path}")).await;
        assert!(!reply.text.contains("q8Zr") && !reply.text.contains("/hook"), "{}", reply.text);
        seen.push(reply.expect(200));
    }
    server.token = admin;
    for (path, reply, url) in [("actions/chat", &seen[0], url), ("sources/other", &seen[1], &other)]
    {
        let kept = server.put(&format!("/v1/{path}"), reply.clone()).await.expect(200);
        assert_eq!((&kept["url"], &kept["version"]), (&json!(url), &json!(1)));
    }
    for export in [&export, &seen[2]] {
        assert_eq!(
            server.post("/v1/apply", export.clone()).await.expect(200)["changes"],
            json!([])
        );
    }
    let moved = json!({"kind": "webhook", "url": "https://elsewhere.example/********"});
    says(&server.put("/v1/actions/chat", moved).await.expect(422)["detail"], "give it whole");
    server.delete("/v1/actions/chat").await.expect(204);
    says(&server.post("/v1/apply", export).await.expect(422)["detail"], "no export holds the url");
}

#[tokio::test]
async fn deliveries_wait_for_an_agent_that_has_their_variables() {
    let (header, word) = (("WATCHWORD_SECRET_HEADER", "hunter2"), ("WATCHWORD_SECRET_WORD", "w"));
    let (world, mut server) = World::new(&[(header.0, " ")]).await;
    let mut hook = world.hook();
    hook["headers"]["X-Key"] = json!({"env": header.0});
    hook["body"] = json!("{{ env( 'WATCHWORD_SECRET_WORD' ) }}");
    let reply = server.put("/v1/actions/hook", hook.clone()).await.expect(200);
    for (at, (name, _)) in [header, word].into_iter().enumerate() {
        assert_eq!(reply["warnings"][at]["code"], "unset_variable");
        says(&reply["warnings"][at]["message"], name);
    }
    says(&world.waits(&server, "hook").await["error"], "is not set");
    says(&attention(&server, "unset_variable").await.unwrap()["hint"], header.0);

    let other = world.start(&[header, word]).await;
    world.sends(&server, 2).await;
    server.stop().await;
    assert_eq!(attention(&other, "unset_variable").await, None);
    assert_eq!(other.put("/v1/actions/hook", hook).await.expect(200)["warnings"], json!([]));
}
