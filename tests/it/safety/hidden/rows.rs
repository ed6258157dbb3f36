//! What is hidden in a row, and what can still be done with it.

use serde_json::{Value, json};

use super::{HIDDEN, USERS, World, assert_unmarked};
use crate::harness::{Database, Launch, Nats, Receiver, eventually};

fn shown_row(id: i32) -> Value {
    json!({"id": id, "email": "ada@example.com", "encrypted_password": HIDDEN, "apiKey": HIDDEN,
        "reset_token": null, "tokens_used": 3, "ssn": "078-05",
        "settings": {"theme": "dark", "smtp": {"host": "h", "password": HIDDEN}},
        "at": "2026-01-02T00:00:00+00:00"})
}

#[tokio::test]
async fn a_condition_reads_a_credential_and_only_an_argument_sends_it() {
    let (world, receiver) = tokio::join!(World::new(""), Receiver::start(&[]));
    world.put("actions/hook", receiver.action()).await;
    let mut template = receiver.action();
    template["body"] = json!("[{{ events[0].new.encrypted_password }}, {{ args[0] }}]");
    world.put("actions/template", template).await;
    let source = "ON INSERT ON users IF encrypted_password LIKE '%-password' \
        DO hook[email], template[encrypted_password]";
    let hidden = json!([
        "public.users.\"apiKey\"",
        "public.users.encrypted_password",
        "public.users.reset_token"
    ]);
    assert_eq!(world.rule("r", source).await["hidden_columns"], hidden);
    world.write("INSERT INTO users VALUES (1); INSERT INTO users VALUES (2, 'b', 'other')").await;

    assert_eq!(world.rows("r").await, [shown_row(1)]);
    let mut sent = receiver.wait_for(2).await;
    sent.sort_by_key(|it| it.json.is_array());
    assert_eq!(sent[0].json["data"]["events"][0]["new"], shown_row(1));
    assert_eq!(sent[1].json, json!([HIDDEN, "MARK-password"]));
    world.settle().await;
    let kept = "SELECT count(*) FROM watchword.deliveries d WHERE d::text LIKE '%MARK%'";
    assert_eq!(world.database.count(kept).await, 0);

    world.write("ALTER TABLE users ADD otp_secret text; INSERT INTO users VALUES (3)").await;
    assert_eq!(world.get("rules/r").await["hidden_columns"][2], "public.users.otp_secret");
}

#[tokio::test]
async fn a_hidden_key_tells_rows_apart_and_errors_quote_no_hidden_argument() {
    let world = World::new("").await;
    let fail = json!({"kind": "sql", "sql": "SELECT $1::text::int", "retry": {"attempts": 1}});
    world.put("actions/fail", fail).await;
    let source =
        r#"ON 2 TIMES (INSERT ON users) PER "apiKey" DO fail[encrypted_password], fail[email]"#;
    world.rule("twice", source).await;
    let rows = "(1, 'MARK-a'), (2, 'MARK-b'), (3, 'MARK-a')";
    world.write(&format!(r#"INSERT INTO users (id, "apiKey") VALUES {rows}"#)).await;
    let firings = world.get("firings").await["items"].clone();
    let ids = [0, 1].map(|at| &firings[0]["events"][at]["new"]["id"]);
    assert_eq!(json!([firings[0]["key"], ids, firings[1]]), json!([[HIDDEN], [1, 3], null]));
    world.settle().await;
    let deliveries = world.get("deliveries").await;
    assert_unmarked(&deliveries);
    for quoted in [HIDDEN, "ada@example.com"] {
        assert!(deliveries.to_string().contains(&format!("integer: \\\"{quoted}")), "{deliveries}");
    }
}

#[tokio::test]
async fn what_an_earlier_release_stored_is_hidden_before_it_is_shown_or_sent() {
    let (database, receiver) = (Database::new().await, Receiver::start(&[]).await);
    database.execute(include_str!("../../../fixtures/0.1.0.sql")).await;
    let plant = r#"UPDATE watchword.firings SET body = replace(replace(body,
            '"new":{', '"new":{"api_key":"MARK-old",'), '"key":[1]', '"key":["MARK-old"]');
        UPDATE watchword.deliveries SET error = 'no "MARK-old" here', attempts = 1 WHERE action = 'hook';
        INSERT INTO watchword.attempts SELECT seq, 1, now(), 1, NULL, error FROM watchword.deliveries WHERE attempts = 1"#;
    database.execute(plant).await;
    let mut launch = Launch::on(&database.url).env("WATCHWORD_RETENTION", "36500 days");
    launch.command.arg("--confirm-restore");
    let server = launch.env("WATCHWORD_SECRET_URL", &receiver.url).start().await;
    let world = World { database, server };

    let firing = world.get("firings?rule=pair").await["items"][0].clone();
    assert_eq!(firing["events"][0]["new"], json!({"api_key": HIDDEN, "k": 1, "n": 1}));
    assert_eq!(firing["key"], json!([HIDDEN]));
    let sent = receiver.wait_for(2).await;
    assert!(sent.iter().any(|it| it.json["data"]["events"] == firing["events"]));
    let deliveries = world.get("deliveries").await;
    assert!(deliveries.to_string().contains(r#"no \"[hidden]\" here"#), "{deliveries}");
    assert_unmarked(&deliveries);
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_site_hides_by_its_own_lists_what_it_judges_and_what_its_parent_does() {
    let nats = Nats::start().await;
    let at_site = |launch: Launch| {
        launch.env("WATCHWORD_SITE", "east").env("WATCHWORD_PARENT", nats.login_url())
    };
    let (hub, site) = tokio::join!(World::new(""), World::with("", at_site));
    site.put("sources/default", json!({"hide_columns": ["users.ssn"]})).await;
    hub.put("sources/east", json!({"url": nats.login_url()})).await;
    let refused =
        hub.server.put("/v1/sources/east", json!({"hide_columns": ["users.email"]})).await;
    assert!(refused.status == 422 && refused.text.contains("at the site"), "{}", refused.text);
    hub.rule("there", "ON INSERT ON east:users").await;
    let both = "DEFINE EVENT far AS INSERT ON east:users; DEFINE EVENT near AS INSERT ON users; \
        ON far AND near PER encrypted_password";
    hub.rule("here", both).await;
    site.database.execute("INSERT INTO users VALUES (1)").await;
    hub.sync().await;
    hub.write("INSERT INTO users VALUES (2)").await;
    let mut expected = shown_row(1);
    expected["ssn"] = HIDDEN.into();
    for rule in ["there", "here"] {
        let rows = eventually(rule, async || hub.rows(rule).await.pop()).await;
        assert_eq!(rows, expected, "{rule}");
    }
    assert_unmarked(&hub.get("firings").await);
}

#[tokio::test]
async fn a_polled_table_of_a_read_only_source_is_hidden_too() {
    let (world, other) = tokio::join!(World::new(""), Database::new());
    other.execute(USERS).await;
    let source = json!({"url": other.url, "read_only": true, "hide_columns": ["users.ssn"],
        "poll": {"users": {"column": "id", "overlap": 10}}});
    world.put("sources/other", source).await;
    world.rule("r", "ON INSERT ON other:users").await;
    world.sync().await;
    other.execute("ALTER TABLE users RENAME ssn TO number; INSERT INTO users VALUES (1)").await;
    let polled = eventually("a poll", async || world.rows("r").await.pop()).await;
    let query = json!({"table": "other:users", "where": "id = 1"});
    let answer = world.server.post("/v1/query", query).await.expect(200);
    for row in [&polled, &answer["rows"][0]] {
        assert_eq!(
            [&row["number"], &row["apiKey"], &row["tokens_used"]],
            [&json!(HIDDEN), &json!(HIDDEN), &json!(3)]
        );
    }
}
