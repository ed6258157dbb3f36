//! NATS actions.

use async_nats::jetstream::stream::Config;
use serde_json::{Value, json};

use super::{AWKWARD, World, assert_dead, with};
use crate::harness::{Identity, Nats};

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_stream_stores_each_delivery_once_through_repeats_and_an_outage() {
    let (world, mut nats) = tokio::join!(World::new(), Nats::start());
    let action = json!({"kind": "nats", "url": nats.url, "subject": "alerts.t", "username": "ops", "password": "hunter2",
        "retry": {"attempts": 1}});
    for (more, reason) in
        [(json!({"password": "wrong"}), "authorization"), (json!({}), "no JetStream stream")]
    {
        world.action("out", with(action.clone(), more)).await;
        assert_dead(&world.invoke("out", json!([])).await, reason);
    }
    let config =
        Config { name: "alerts".into(), subjects: vec!["alerts.>".into()], ..Config::default() };
    nats.jetstream().await.create_stream(config).await.unwrap();
    let patient = json!({"timeout": "1 second", "retry": {"first_delay": "20 ms"}});
    assert!(!world.action("out", with(action, patient)).await.to_string().contains("hunter2"));
    world.rule("r", "ON INSERT ON t DO out[note]").await;
    world.insert_awkward().await;
    let id = world.deliveries("state=delivered", 1).await[0]["id"].clone();

    // As if the agent had died before it could record the attempt.
    let forget = "UPDATE watchword.deliveries SET state = 'pending', due_at = now(), finished_at = NULL WHERE state = 'delivered'";
    world.database.execute(forget).await;
    world.until(1, "watchword.deliveries WHERE state = 'delivered' AND attempts > 1").await;
    nats.kill().await;
    world.write("INSERT INTO t VALUES (2)").await;
    world.until(1, "watchword.deliveries WHERE state = 'pending' AND failures > 0").await;
    nats.restart().await;
    world.deliveries("state=delivered", 2).await;

    let stream = nats.jetstream().await.get_stream("alerts").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 2);
    let message = stream.get_raw_message(1).await.unwrap();
    assert_eq!(id, message.headers.get("Nats-Msg-Id").unwrap().as_str());
    assert_eq!(
        serde_json::from_slice::<Value>(&message.payload).unwrap()["data"]["args"],
        json!([AWKWARD])
    );
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn a_credentials_file_logs_in_over_tls_and_a_body_over_the_limit_is_dead_at_once() {
    let identity = Identity::new();
    let (nats, credentials) = Nats::with_operator(&identity).await;
    let options = async_nats::ConnectOptions::with_credentials(&credentials).unwrap();
    let client =
        options.add_root_certificates(identity.certificate.path().into()).connect(&nats.url).await;
    let config = Config { name: "out".into(), max_message_size: 5000, ..Config::default() };
    let mut stream =
        async_nats::jetstream::new(client.unwrap()).create_stream(config).await.unwrap();

    let action =
        json!({"kind": "nats", "url": nats.url, "subject": "out", "credentials": credentials});
    let once = with(action.clone(), json!({"retry": {"attempts": 1}}));
    let stranger = World::new().await;
    stranger.action("out", once.clone()).await;
    assert_dead(&stranger.invoke("out", json!([])).await, "certificate");
    let world =
        World::with(|launch| launch.env("SSL_CERT_FILE", identity.certificate.path())).await;
    world.action("out", with(once, json!({"credentials": null}))).await;
    assert_dead(&world.invoke("out", json!([])).await, "authorization");

    // The second is the file as an editor on Windows saves it.
    for text in [credentials.clone(), format!("\u{feff}{}", credentials.replace('\n', "\r\n"))] {
        world.action("out", with(action.clone(), json!({"credentials": text}))).await;
        assert_eq!(world.invoke("out", json!([1])).await["state"], "delivered");
    }
    assert_eq!(stream.info().await.unwrap().state.messages, 2);
    for size in [10_000, 100_000] {
        assert_dead(&world.invoke("out", json!(["x".repeat(size)])).await, "size");
    }
}

#[tokio::test]
async fn a_bad_nats_action_is_refused_with_the_reason() {
    let world = World::new().await;
    for (more, reason) in [
        (json!({"url": "http://127.0.0.1"}), "url: must look like nats://"),
        (json!({"subject": "alerts.*"}), "subject: "),
        (json!({"subject": "a.{{rule}}"}), "subject: "),
        (json!({"credentials": "x"}), ".creds"),
        (json!({"body": "{"}), "not JSON"),
    ] {
        world
            .refuses(
                with(json!({"kind": "nats", "url": "nats://127.0.0.1", "subject": "a"}), more),
                reason,
            )
            .await;
    }
}
