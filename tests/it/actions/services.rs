//! Slack and PagerDuty against what they document, and Alertmanager against the real server.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use super::{AWKWARD, World, assert_dead, with};
use crate::harness::Answer::{Header, Status, Text};
use crate::harness::{Receiver, eventually, free_port, http};

const CONSOLE: &str = "https://ww.example.com/ops";

async fn world() -> World {
    World::with(|launch| launch.env("WATCHWORD_PUBLIC_URL", format!("{CONSOLE}/"))).await
}

#[tokio::test]
async fn slack_gets_text_that_mentions_nobody_and_fits() {
    let (world, slack) = (world().await, Receiver::start(&[]).await);
    let action = json!({"kind": "slack", "url": slack.url});
    assert_eq!(world.action("slack", action.clone()).await["rate_limit"], "1 per second");
    world.action("slack", with(action, json!({"rate_limit": "100 per second"}))).await;
    world.rule("r", "ON INSERT ON t PER k DO slack[note]").await;
    let notes = ["'<!channel> <@U1> & <http://a|b>'", "repeat('é<', 30000)", "NULL"];
    let mut texts = Vec::new();
    for note in notes {
        world.write(&format!("INSERT INTO t VALUES (1, 2, {note})")).await;
        let body = slack.wait_for(texts.len() + 1).await.pop().unwrap().json;
        let (text, link) = body["text"].as_str().unwrap().rsplit_once('\n').unwrap();
        let firing = world.server.list("/v1/firings").await.pop().unwrap();
        assert_eq!(
            link,
            format!("<{CONSOLE}/#/firings/{}|Open in Watchword>", firing["id"].as_str().unwrap())
        );
        assert!(text.len() + link.len() < 4000 && !text.contains(['<', '>']), "{text}");
        texts.push(text.to_owned());
    }
    assert_eq!(texts[0], "&lt;!channel&gt; &lt;@U1&gt; &amp; &lt;http://a|b&gt;");
    assert!(texts[1].ends_with("é…") || texts[1].ends_with("&lt;…"), "{}", texts[1]);
    assert_eq!(texts[2], "r fired for 1\ninsert public.t: k = 1, n = 2, note = null");
}

#[tokio::test]
async fn what_piles_up_for_slack_is_folded_and_its_errors_are_heeded() {
    let script = [
        Header(429, "retry-after", "3600"),
        Text(200, "ok"),
        Text(200, "ok"),
        Text(400, "invalid_payload"),
    ];
    let (world, slack) = (world().await, Receiver::start(&script).await);
    world.action("slack", json!({"kind": "slack", "url": slack.url})).await;
    world.rule("r", "ON INSERT ON t DO slack['row :(k)']").await;
    world.write("INSERT INTO t VALUES (0)").await;
    world.until(1, "watchword.attempts").await;
    for first in [1, 501] {
        world.write(&format!("INSERT INTO t SELECT generate_series({first}, {first} + 499)")).await;
    }
    world.post("actions/slack/resume").await;
    let got = slack.wait_for(3).await;
    let text = got[2].json["text"].as_str().unwrap();
    assert!(
        got[1].text == got[0].text && text.starts_with("1000 firings of r\n• row 1\n• row 2\n"),
        "{text}"
    );
    assert!(
        text.ends_with(&format!(
            "row 100\n… and 900 more\n<{CONSOLE}/#/firings?rule=r|Open in Watchword>"
        )),
        "{text}"
    );

    let refused = world.invoke("slack", json!([])).await;
    assert_eq!(
        json!([refused["state"], refused["history"][0]["reply"]]),
        json!(["dead", "invalid_payload"])
    );
    slack.answers(Text(410, "channel_is_archived"));
    assert_dead(&world.invoke("slack", json!([])).await, "410");
    assert_eq!(world.server.get("/v1/actions/slack").await.json["paused"], true);
}

#[tokio::test]
async fn pagerduty_hears_of_an_alerts_start_its_acknowledgement_and_its_end() {
    let (world, service) = (world().await, Receiver::start(&[Status(429), Status(500)]).await);
    service.answers(Text(202, r#"{"status":"success","message":"Event processed"}"#));
    let action = json!({"kind": "pagerduty", "routing_key": "R0UTINGKEY0123456789012345678901"});
    let stored = world.action("pager", action.clone()).await;
    assert_eq!(
        json!([stored["url"], stored["severity"], stored["hidden"]]),
        json!(["https://events.pagerduty.com/v2/enqueue", "critical", ["routing_key"]])
    );
    let local =
        json!({"url": service.url, "severity": "warning", "retry": {"first_delay": "10 ms"}});
    world.action("pager", with(stored, local)).await;
    world.rule("warm", "ALERT t WHILE n > 0 PER k DO pager[note]").await;
    world.insert_awkward().await;
    let trigger = service.wait_for(3).await.remove(2).json;
    let id = world.server.list("/v1/alerts").await[0]["id"].as_str().unwrap().to_owned();
    let event = |name: &str| json!({"routing_key": action["routing_key"], "event_action": name, "dedup_key": id});
    assert_eq!(with(trigger.clone(), event("trigger")), trigger);
    let payload = &trigger["payload"];
    assert_eq!(
        json!([payload["summary"], payload["severity"], payload["source"]]),
        json!([AWKWARD, "warning", "watchword"])
    );
    assert_eq!(trigger["links"][0]["href"], format!("{CONSOLE}/#/alerts/{id}"));

    world.post(&format!("alerts/{id}/ack")).await;
    world.write("INSERT INTO t VALUES (1, 0)").await;
    assert_eq!(
        Vec::from_iter(service.wait_for(5).await.drain(3..).map(|it| it.json)),
        ["acknowledge", "resolve"].map(event)
    );

    world.rule("big", "ON INSERT ON t IF k = 9 DO pager[note]").await;
    world.write("INSERT INTO t VALUES (9, 0, repeat('\"é', 400000))").await;
    let big = service.wait_for(6).await.remove(5);
    assert!(
        big.text.len() < 512_000 && big.json["payload"]["summary"].as_str().unwrap().len() <= 1024
    );
    assert_eq!(big.json["dedup_key"], big.id);
    service.answers(Text(400, r#"{"status":"invalid event"}"#));
    let refused = world.invoke("pager", json!([])).await;
    assert!(refused["attempts"] == 1 && !refused.to_string().contains("R0UTING"), "{refused}");
}

#[tokio::test]
async fn a_message_that_slack_fails_on_holds_up_no_other() {
    let (world, slack) = (world().await, Receiver::start(&[Status(500)]).await);
    let retry = json!({"first_delay": "1 hour"});
    world.action("slack", json!({"kind": "slack", "url": slack.url, "retry": retry})).await;
    world.rule("r", "ON INSERT ON t DO slack[k]").await;
    world.write("INSERT INTO t VALUES (1)").await;
    world.until(1, "watchword.attempts").await;
    world.write("INSERT INTO t VALUES (2)").await;
    assert_eq!(world.deliveries("state=delivered", 1).await[0]["args"], json!([2]));
}

#[tokio::test]
async fn neither_a_discard_nor_a_retry_leaves_an_incident_open() {
    let (world, service) = (world().await, Receiver::start(&[Status(400)]).await);
    world
        .action("pager", json!({"kind": "pagerduty", "routing_key": "k", "url": service.url}))
        .await;
    world.rule("warm", "ALERT t WHILE n > 0 PER k DO pager").await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    world.deliveries("state=dead", 1).await;
    world.post("actions/pager/pause").await;
    for row in ["1, 0", "2, 1", "2, 0"] {
        world.write(&format!("INSERT INTO t VALUES ({row})")).await;
    }
    world.deliveries("state=pending", 3).await;
    assert_eq!(world.post("deliveries/discard?state=pending&action=pager").await["discarded"], 2);
    world.post("actions/pager/resume").await;
    world.deliveries("state=delivered", 1).await;
    world.post("deliveries/retry").await;
    assert_dead(&world.deliveries("state=dead", 1).await[0], "its alert has resolved");
    let heard = service.wait_for(2).await.into_iter().map(|it| it.json["event_action"].clone());
    assert_eq!(Value::from_iter(heard), json!(["trigger", "resolve"]));
}

#[tokio::test]
async fn the_services_are_exported_without_secrets_and_their_slips_are_named() {
    let world = World::new().await;
    let url = "http://127.0.0.1:1/services/T024BE7LD/q8Zr3kT0vYw1mN5xLp7sD2fG";
    let server = json!({"kind": "alertmanager", "url": "http://127.0.0.1:1"});
    world.action("slack", json!({"kind": "slack", "url": url})).await;
    world
        .action(
            "pager",
            json!({"kind": "pagerduty", "url": "http://127.0.0.1:1", "routing_key": "q8Zr3kT0"}),
        )
        .await;
    world
        .action(
            "am",
            with(
                server.clone(),
                json!({"headers": {"Authorization": "q8Zr3kT0"}, "labels": {"team": "db"}}),
            ),
        )
        .await;
    let export = world.server.get("/v1/export").await;
    assert!(!export.text.contains("q8Zr3kT0"));
    assert_eq!(world.server.post("/v1/apply", export.json).await.expect(200)["changes"], json!([]));
    for (body, reason) in [
        (json!({"kind": "slack"}), "url"),
        (json!({"kind": "slack", "url": "#alerts"}), "url: must be an http"),
        (json!({"kind": "slack", "url": url, "channel": "#a"}), "unknown field `channel`"),
        (json!({"kind": "pagerduty"}), "routing_key: give the integration key"),
        (
            json!({"kind": "pagerduty", "routing_key": "k", "severity": "high"}),
            "`critical`, `error`",
        ),
        (with(server.clone(), json!({"labels": {"on-call": "a"}})), "write on_call"),
        (with(server.clone(), json!({"labels": {"alertname": "a"}})), "set by Watchword"),
        (with(server, json!({"labels": {"host": "{{ key[0] }}"}})), "is not a template"),
    ] {
        world.refuses(body, reason).await;
    }
}

/// It drops an alert with no end after three seconds.
async fn alertmanager(dir: &std::path::Path, port: u16) -> Child {
    let config =
        "global: {resolve_timeout: 3s}\nroute: {receiver: nobody}\nreceivers: [{name: nobody}]";
    std::fs::write(dir.join("alertmanager.yml"), config).unwrap();
    let mut server =
        Command::new(option_env!("PROMETHEUS_ALERTMANAGER").unwrap_or("prometheus-alertmanager"));
    server.args([
        "--config.file=alertmanager.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
    ]);
    server
        .args([format!("--web.listen-address=127.0.0.1:{port}"), "--web.route-prefix=/am".into()]);
    server.current_dir(dir).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
#[cfg_attr(not(prometheus_alertmanager), ignore = "needs prometheus-alertmanager")]
async fn alertmanager_has_an_alert_for_as_long_as_it_fires() {
    let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
    let (mut server, world) = tokio::join!(alertmanager(dir.path(), port), world());
    let url = format!("http://127.0.0.1:{port}/am/");
    let holds = async |names: &[&str]| {
        eventually(&format!("the alerts {names:?}"), async || {
            let mut all: Vec<Value> =
                http().get(format!("{url}api/v2/alerts")).send().await.ok()?.json().await.ok()?;
            all.sort_by_key(|it| it["labels"]["alertname"].to_string());
            all.iter().map(|it| &it["labels"]["alertname"]).eq(names).then_some(all)
        })
        .await
    };
    holds(&[]).await;
    world.action("am", json!({"kind": "alertmanager", "url": url, "labels": {"team": "db"}})).await;
    world
        .rule("warm", "ALERT t WHILE n > 0 PER (k, lower(note)) DO am['at :(n)', runbook => 'r1']")
        .await;
    world.rule("once", "ON INSERT ON t IF n > 0 DO am").await;
    world.write("INSERT INTO t VALUES (7, 9, 'Cellar')").await;
    let alert = holds(&["once", "warm"]).await.remove(1);
    assert_eq!(
        alert["labels"],
        json!({"alertname": "warm", "k": "7", "lower_note": "cellar", "team": "db"})
    );
    assert_eq!(alert["annotations"], json!({"summary": "at 9", "runbook": "r1"}));
    holds(&["warm"]).await;

    server.kill().await.unwrap();
    let _server = alertmanager(dir.path(), port).await;
    let again = holds(&["warm"]).await.remove(0);
    assert!(
        ["fingerprint", "annotations", "startsAt", "generatorURL"]
            .iter()
            .all(|it| again[it] == alert[it]),
        "{again}"
    );
    world.write("INSERT INTO t VALUES (7, 0, 'Cellar')").await;
    holds(&[]).await;
}
