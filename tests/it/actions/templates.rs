//! What a webhook sends, how it is signed, and where it may go.

use serde_json::{Value, json};

use super::{AWKWARD, World, assert_dead, with};
use crate::harness::{Answer, Receiver, SECRET, TOKEN};

/// Those that version 0.1.0 gave for the two services.
const SLACK: &str = r#"{"text": "{{ rule | slack }}: {{ args[0] | slack }}", "mrkdwn": false}"#;
const PAGERDUTY: &str = r#"{"routing_key": {{ env('WATCHWORD_SECRET_PAGERDUTY') }}, "event_action": "trigger",
    "dedup_key": {{ delivery_id }}, "payload": {"summary": "{{ (args[0] | string)[:1024] }}", "source": "watchword",
    "severity": "critical", "timestamp": {{ fired_at or timestamp }}, "custom_details": {"events": {{ events }} } } }"#;

fn recipe(body: &str, receiver: &Receiver) -> Value {
    with(receiver.action(), json!({"body": body}))
}

#[tokio::test]
async fn named_arguments_reach_bodies_templates_and_sql() {
    let (world, receiver) =
        (World::new().await, Receiver::start(&[Answer::Text(500, "not now")]).await);
    world.action("plain", with(receiver.action(), json!({"concurrency": 1}))).await;
    world.action("own", recipe("[{{ params.noteText }}]", &receiver)).await;
    world
        .action("store", json!({"kind": "sql", "sql": "INSERT INTO t (k, n) VALUES ($1, $2)"}))
        .await;
    let args = "[k => k, 7, noteText => (SELECT upper(NEW.note))]";
    world
        .rule("r", &format!("ON INSERT ON t IF k = 1 DO plain{args}, store[b => 2, a => 3]"))
        .await;
    world.write("INSERT INTO t VALUES (1, 1, 'x')").await;
    let sent = receiver.wait_for(2).await.remove(1);
    assert_eq!(sent.json["data"]["params"], json!({"k": 1, "noteText": "X"}));
    world.until(1, "t WHERE k = 2 AND n = 3").await;

    let shown = world.deliveries("action=plain&state=delivered", 1).await.remove(0);
    assert_eq!((&shown["args"], &shown["body"]), (&json!([1, 7, "X"]), &json!(sent.text)));
    assert_eq!(
        (&shown["history"][0]["reply"], &shown["history"][1]["reply"]),
        (&json!("not now"), &Value::Null)
    );
    let invoked =
        world.server.post("/v1/actions/own/invoke", json!({"params": {"noteText": "y"}})).await;
    assert_eq!(receiver.wait_for(3).await[2].json, json!(["y"]), "{}", invoked.text);
    let made = shown["created_at"].as_str().unwrap();
    for (query, count) in [(format!("since={made}"), 1), (format!("until={made}"), 0)] {
        assert_eq!(world.deliveries(&format!("action=plain&{query}"), 0).await.len(), count);
    }
}

#[tokio::test]
async fn a_template_that_does_not_render_is_dead_at_once() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("a", recipe("{{ args[0] + 1 }}", &receiver)).await;
    let delivery = world.invoke("a", json!(["one"])).await;
    assert_dead(&delivery, "the template fails");
    assert_eq!(delivery["attempts"], 1);
}

#[tokio::test]
async fn row_text_stays_text_in_every_body_and_in_the_recipes() {
    let world =
        World::with(|launch| launch.env("WATCHWORD_SECRET_PAGERDUTY", "PAGERDUTY_KEY")).await;
    let mut receivers = Vec::new();
    for _ in 0..4 {
        receivers.push(Receiver::start(&[]).await);
    }
    world.action("plain", receivers[0].action()).await;
    let form = json!({"headers": {"Content-Type": "application/x-www-form-urlencoded"}, "body": "a={{ args[0] }}&rule={{ rule }}"});
    world.action("form", with(receivers[1].action(), form)).await;
    world.action("slack", recipe(SLACK, &receivers[2])).await;
    world.action("page", recipe(PAGERDUTY, &receivers[3])).await;
    world
        .rule(
            "r",
            "ON INSERT ON t PER k DO plain['<:(note)>'], form[note], slack[note], page[note]",
        )
        .await;
    world.insert_awkward().await;

    let mut got = Vec::new();
    for receiver in &receivers {
        got.push(receiver.wait_for(1).await.remove(0));
    }
    assert!(got.iter().all(|webhook| !webhook.headers.contains_key("bcc")));
    let firing = &got[0].json["data"];
    assert_eq!(firing["args"], json!([format!("<{AWKWARD}>")]));
    let pairs = Vec::from_iter(url::form_urlencoded::parse(got[1].text.as_bytes()));
    assert_eq!(pairs, [("a".into(), AWKWARD.into()), ("rule".into(), "r".into())]);
    let escaped = AWKWARD.replace("<b>&", "&lt;b&gt;&amp;");
    assert_eq!(got[2].json, json!({"text": format!("r: {escaped}"), "mrkdwn": false}));
    let payload = json!({"summary": AWKWARD, "source": "watchword", "severity": "critical",
        "timestamp": firing["fired_at"], "custom_details": {"events": firing["events"]}});
    let event = json!({"routing_key": "PAGERDUTY_KEY", "event_action": "trigger", "dedup_key": got[3].id, "payload": payload});
    assert_eq!(got[3].json, event);
}

#[tokio::test]
async fn a_bad_webhook_is_refused_with_the_reason() {
    let world = World::new().await;
    for (more, reason) in [
        (json!({"url": "ftp://127.0.0.1/"}), "url: must start with http"),
        (json!({"url": "nowhere"}), "url: must be"),
        (json!({"url": "http://token@127.0.0.1/"}), "url: must hold no password or user"),
        (json!({"url": "http://127.0.0.1/{{ args[0] }}"}), "url: is not a template"),
        (json!({"headers": {"X-Id": "{{ id }}"}}), "headers.X-Id: is not a template"),
        (json!({"body": {"text": "hi"}}), "body: must be a template in a string; write"),
        (json!({"body": "{{ args"}), "body: the template fails on line 1"),
        (json!({"body": "{{ row }}"}), "no value called row"),
        (json!({"body": "Hello {{ rule }}"}), "not JSON"),
        (json!({"body": "", "headers": {"content-type": "text/csv"}}), "text/csv"),
        (json!({"secret": null, "previous_secret": SECRET}), "needs a secret"),
        (json!({"rate_limit": "0 per second"}), "rate_limit: "),
        (json!({"rate_limit": "1 per week"}), "at least 1 per day"),
    ] {
        world
            .refuses(with(json!({"kind": "webhook", "url": "http://127.0.0.1/"}), more), reason)
            .await;
    }
}

#[tokio::test]
async fn both_secrets_sign_during_a_rotation_and_neither_is_shown() {
    const NEW: &str = "whsec_bmV3LXNlY3JldC1uZXctc2VjcmV0LW5ldw==";
    let world = World::with(|launch| launch.env("WATCHWORD_LOG", "watchword=trace")).await;
    let receiver = Receiver::start(&[]).await;
    let rotating = world
        .action("a", with(receiver.action(), json!({"secret": NEW, "previous_secret": SECRET})))
        .await;
    assert_eq!(rotating["hidden"], json!(["secret", "previous_secret"]));
    assert_eq!(world.action("a", rotating.clone()).await, rotating);
    world.invoke("a", json!([])).await;
    world.action("a", with(rotating, json!({"previous_secret": null}))).await;
    world.invoke("a", json!([])).await;

    let new = standardwebhooks::Webhook::new(NEW).unwrap();
    let got = receiver.wait_for(2).await;
    let verdicts =
        got.iter().map(|w| (w.verified, new.verify(w.text.as_bytes(), &w.headers).is_ok()));
    assert_eq!(Vec::from_iter(verdicts), [(true, true), (false, true)]);
    let shown = [
        world.server.get("/v1/actions").await.text,
        world.server.get("/v1/deliveries").await.text,
        world.server.log(),
    ];
    assert!(!shown.concat().contains("whsec_"));
}

#[tokio::test]
async fn the_operators_networks_hold_for_names_and_for_the_environment() {
    let receiver = Receiver::start(&[]).await;
    let world = World::with(|launch| {
        launch
            .env("WATCHWORD_WEBHOOK_DENY", "127.0.0.0/8,::1")
            .env("WATCHWORD_SECRET_URL", &receiver.url)
    })
    .await;
    world.refuses(receiver.action(), "may not reach 127.0.0.0/8").await;
    for url in [
        json!(receiver.url.replace("127.0.0.1", "localhost")),
        json!({"env": "WATCHWORD_SECRET_URL"}),
    ] {
        world.action("a", json!({"kind": "webhook", "url": url, "retry": {"attempts": 1}})).await;
        assert_dead(&world.invoke("a", json!([])).await, "may not reach");
    }
    assert!(receiver.wait_for(0).await.is_empty());
}

#[tokio::test]
async fn a_single_recipient_is_told_to_be_a_list() {
    let mail = json!({"kind": "email", "url": "smtp://127.0.0.1", "from": "a@y.z", "to": "x@y.z"});
    World::new().await.refuses(mail, "to: must be a list; write [").await;
}

#[tokio::test]
async fn a_secret_header_is_kept_when_left_out_and_no_trigger_holds_a_secret() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    let headers = json!({"headers": {"X-Key": "hunter2", "Accept": "text/plain"}});
    let first = world.action("a", with(receiver.action(), headers)).await;
    assert_eq!(first["hidden"], json!(["secret", "headers.X-Key"]));
    assert_eq!(world.action("a", receiver.action()).await["headers"], json!({"X-Key": "********"}));
    world.rule("r", "ON INSERT ON t DO a").await;
    world.write("INSERT INTO t VALUES (1)").await;
    assert_eq!(receiver.wait_for(1).await[0].headers["x-key"], "hunter2");

    let all = "SELECT count(*) FROM (SELECT pg_get_triggerdef(oid) FROM pg_trigger UNION ALL
               SELECT pg_get_functiondef(oid) FROM pg_proc WHERE prokind = 'f' AND oid >= 16384) d (text)";
    assert!(
        world.database.count(&format!("{all} WHERE text ~ 'TRIGGER.* ON public.t '")).await > 0
    );
    for secret in ["hunter2", &SECRET["whsec_".len()..], TOKEN] {
        assert_eq!(
            world.database.count(&format!("{all} WHERE strpos(text, '{secret}') > 0")).await,
            0
        );
    }
    let cleared = world.action("a", with(receiver.action(), json!({"headers": null}))).await;
    assert_eq!(cleared["hidden"], json!(["secret"]));
}
