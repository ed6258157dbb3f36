//! Email actions.

use mail_parser::MessageParser;
use serde_json::{Value, json};

use super::{AWKWARD, World, assert_dead, with};
use crate::harness::{Security, Smtp};

fn email(smtp: &Smtp, more: Value) -> Value {
    let action = json!({"kind": "email", "url": smtp.url, "username": "ops", "password": "hunter2",
        "from": "Watchword <ww@example.com>", "to": ["ops@example.com"], "retry": {"attempts": 2, "first_delay": "1 ms"}});
    with(action, more)
}

async fn trusting(smtp: &Smtp) -> World {
    World::with(|launch| launch.env("SSL_CERT_FILE", smtp.certificate.path())).await
}

#[tokio::test]
async fn a_mail_goes_over_tls_and_row_text_changes_no_header() {
    for security in [Security::StartTls, Security::Tls] {
        let smtp = Smtp::start(security).await;
        let world = trusting(&smtp).await;
        let stored = world.action("mail", email(&smtp, json!({"subject": "{{ args[0] }}"}))).await;
        assert!(!stored.to_string().contains("hunter2"));
        assert_eq!(world.action("mail", stored.clone()).await, stored);
        world.rule("r", "ON INSERT ON t DO mail[note]").await;
        world.insert_awkward().await;
        let delivery = &world.deliveries("state=delivered", 1).await[0];
        assert_eq!(delivery["history"][0]["status"], 250);

        let encoded = "=?utf-8?b?aGk=?= and =?utf-8?q?=0D?=";
        let html = json!({"html": true, "body": "<p>{{ args[1] }}</p>"});
        world.action("mail", with(stored, html)).await;
        world.invoke("mail", json!([encoded, "<i>"])).await;

        let mails = smtp.received();
        assert_eq!(mails[0].recipients, ["ops@example.com"]);
        let [first, second] =
            [0, 1].map(|index| MessageParser::default().parse(&mails[index].data).unwrap());
        assert_eq!(first.subject().unwrap(), AWKWARD.replace("\r\n", "  "));
        assert_eq!(
            first.message_id().unwrap(),
            format!("{}@example.com", delivery["id"].as_str().unwrap())
        );
        let text = first.body_text(0).unwrap();
        assert!(
            first.bcc().is_none() && text.starts_with(AWKWARD) && text.contains("insert public.t"),
            "{text}"
        );
        assert_eq!(second.subject(), Some(encoded));
        assert_eq!(second.body_html(0).unwrap().trim(), "<p>&lt;i&gt;</p>");
    }
}

#[tokio::test]
async fn a_refused_recipient_is_named_and_stops_no_other() {
    let smtp = Smtp::start(Security::StartTls).await;
    let world = trusting(&smtp).await;
    let to = ["nobody", "ops", "crowded"].map(|name| format!("{name}@example.com"));
    world.action("mail", email(&smtp, json!({"to": to}))).await;
    let delivery = world.invoke("mail", json!(["hello"])).await;
    assert_eq!((&delivery["state"], &delivery["attempts"]), (&json!("delivered"), &json!(2)));
    let said = |at: usize| delivery["history"][at]["error"].as_str().unwrap();
    assert!(
        said(0).contains("crowded@example.com was refused") && said(0).contains("552"),
        "{delivery}"
    );
    assert!(
        said(1).starts_with("nobody@example.com was refused") && !said(1).contains("crowded"),
        "{delivery}"
    );
    let mails = smtp.received();
    assert_eq!(Vec::from_iter(mails.iter().map(|mail| mail.recipients.join(" "))), to[1..]);
    assert_eq!(*mails[0].sender, nix::unistd::gethostname().unwrap());

    world.action("mail", email(&smtp, json!({"digest": {"window": "1 ms", "max": 2}}))).await;
    world.rule("r", "ON INSERT ON t DO mail[note]").await;
    world.write("INSERT INTO t (note) VALUES ('one'), ('two'), ('three')").await;
    world.deliveries("state=delivered", 2).await;
    let sent = smtp.received().remove(2).data;
    let mail = MessageParser::default().parse(&sent).unwrap();
    let text = mail.body_text(0).unwrap();
    assert_eq!(mail.subject(), Some("Watchword: 3 firings of r"));
    assert!(
        text.contains("two") && !text.contains("three") && text.contains("And 1 more."),
        "{text}"
    );
}

#[tokio::test]
async fn nothing_is_sent_without_trusted_tls_unless_asked() {
    let (trusted, stranger, plain) = tokio::join!(
        Smtp::start(Security::StartTls),
        Smtp::start(Security::StartTls),
        Smtp::start(Security::None)
    );
    let world = trusting(&trusted).await;
    for (action, reason) in [
        (email(&stranger, json!({})), "certificate"),
        (email(&plain, json!({})), "STARTTLS"),
        (email(&trusted, json!({"password": "wrong"})), "535"),
    ] {
        world.action("mail", action).await;
        assert_dead(&world.invoke("mail", json!([])).await, reason);
    }
    assert!([&trusted, &stranger, &plain].iter().all(|smtp| smtp.received().is_empty()));

    let open =
        json!({"plaintext": true, "username": null, "password": null, "to": ["{{ args[0] }}"]});
    world.action("mail", email(&plain, open)).await;
    for (to, reason, attempts) in [
        ("a@example.com, b@example.com", "not one mail address", 1),
        ("a@example.com>\r\nRCPT TO:<b@example.com", "not one mail address", 1),
        ("busy@example.com", "452", 2),
        ("nobody@example.com", "550", 1),
    ] {
        let delivery = world.invoke("mail", json!([to])).await;
        assert_dead(&delivery, reason);
        assert_eq!(delivery["attempts"], attempts);
    }
    world.invoke("mail", json!(["a@example.com"])).await;
    assert_eq!(
        Vec::from_iter(plain.received().into_iter().flat_map(|mail| mail.recipients)),
        ["a@example.com"]
    );

    for (more, reason) in [
        (json!({"url": "smtp://ops:hunter2@127.0.0.1"}), "url: must look like smtp://"),
        (json!({"from": "nobody"}), "from: "),
        (json!({"to": []}), "to: "),
        (json!({"subject": "{% if"}), "subject: "),
        (json!({"plaintext": true}), "only over TLS"),
        (json!({"username": null}), "give both"),
    ] {
        world.refuses(email(&plain, more), reason).await;
    }
}
