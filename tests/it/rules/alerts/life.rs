//! Firing, reminding, escalating and resolving, and all that can come between.

use serde_json::{Value, json};
use tokio::process::Command;

use super::World;
use crate::harness::{Answer, Receiver, TOKEN, eventually};

const READINGS: &str = "CREATE TABLE readings (id bigserial PRIMARY KEY, sensor text, value numeric, api_key text DEFAULT 'shh')";
const WARM: &str = "ALERT readings WHILE value > 8 UNTIL value < 7 PER sensor
    DO hook[':(sensor) is at :(value)', alert.id] ON RESOLVE DO hook[':(sensor) is back to :(value)']";

fn reading(sensor: &str, value: f64) -> String {
    format!("INSERT INTO readings (sensor, value) VALUES ('{sensor}', {value})")
}

#[tokio::test]
async fn an_alert_is_listed_and_its_end_never_overtakes_its_start() {
    let mut world = World::new(&format!("{READINGS}; {}", reading("a", 9.0))).await;
    let receiver = Receiver::start(&[Answer::Status(500); 2]).await;
    let mut hook = receiver.action();
    hook["retry"]["first_delay"] = json!("500 ms");
    world.server.put("/v1/actions/hook", hook).await.expect(200);
    assert_eq!(world.rule("warm", WARM).await["warnings"], json!([]));
    world.write(&reading("a", 7.5)).await;
    let open = world.alerts("").await;
    let [alert] = &open[..] else { panic!("{open:?}") };
    assert_eq!(
        ["rule", "key", "state", "acknowledged", "silenced"].map(|name| &alert[name]),
        [&json!("warm"), &json!(["a"]), &json!("firing"), &Value::Null, &json!(false)]
    );
    assert_eq!(alert["row"]["value"], 7.5);
    assert!(!alert.to_string().contains("shh"));
    world.write(&reading("a", 6.0)).await;

    let sent = receiver.wait_for(4).await;
    let types = Vec::from_iter(sent.iter().map(|it| it.json["type"].as_str().unwrap()));
    assert_eq!(
        types,
        ["fired", "fired", "fired", "resolved"].map(|it| format!("watchword.alert.{it}"))
    );
    let (fired, resolved) = (&sent[2].json["data"], &sent[3].json["data"]);
    assert_eq!(fired["args"], json!(["a is at 9", alert["id"]]));
    assert_eq!(resolved["args"], json!(["a is back to 6"]));
    assert_eq!([&fired["alert"]["id"], &resolved["alert"]["id"]], [&alert["id"]; 2]);
    assert_eq!(
        [&fired["alert"]["reason"], &resolved["alert"]["reason"]],
        [&Value::Null, &json!("recovered")]
    );
    let path = format!("/v1/alerts/{}", alert["id"].as_str().unwrap());
    let whole = world.server.get(&path).await.expect(200);
    assert_eq!(
        (&whole["state"], &whole["firings"]),
        (&json!("resolved"), &json!(world.firings("warm").await))
    );
    world.server.post(&format!("{path}/ack"), json!({})).await.expect(409);
    world.server.get("/v1/alerts/nothing").await.expect(404);
    world.server.get("/v1/alerts?state=open").await.expect(400);

    let replay = format!("firings/{}/replay", fired["id"].as_str().unwrap());
    world.post(&replay).await;
    assert_eq!(receiver.wait_for(5).await[4].json["data"]["args"], fired["args"]);

    world.write(&format!("{};\n{}", reading("a", 9.0), reading("b", 9.0))).await;
    let again = world.alerts("key=a").await;
    assert!(again.len() == 1 && again[0]["id"] != alert["id"]);
    world.server.kill();
    world.server.restart().await;
    world.write("DELETE FROM readings WHERE sensor = 'b'").await;
    assert_eq!(world.alerts("limit=1").await, again);
    assert_eq!(world.alerts("state=resolved&key=b").await[0]["reason"], "row_gone");
    let metrics = world.server.get("/metrics").await.text;
    assert!(metrics.contains("watchword_alerts{rule=\"warm\",state=\"firing\"} 1\n"), "{metrics}");
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    let listed = command.args(["alerts", "--url", &world.server.url]).env("WATCHWORD_TOKEN", TOKEN);
    let listed = String::from_utf8(listed.output().await.unwrap().stdout).unwrap();
    assert!(listed.lines().nth(1).unwrap().starts_with("firing  warm  \"a\"  20"), "{listed}");
}

#[tokio::test]
async fn an_acknowledgement_withholds_reminders_and_escalations_and_not_the_end() {
    let world = World::new(READINGS).await;
    let pager = Receiver::start(&[]).await;
    world.server.put("/v1/actions/pager", pager.action()).await.expect(201);
    let rule = |lasts: &str| {
        format!(
            "ALERT readings WHILE value > 8 PER sensor FOR {lasts} DO hook REMIND EVERY 1 second
         ESCALATE AFTER 1500 ms DO pager ON RESOLVE DO hook, pager"
        )
    };
    world.rule("warm", &rule("1 hour")).await;
    world
        .write(&format!("{};\n{};\n{}", reading("a", 9.0), reading("c", 9.0), reading("c", 1.0)))
        .await;
    let pending = world.alerts("state=pending").await;
    assert_eq!((pending.len(), world.alerts("state=resolved").await.len()), (1, 0));
    let id = pending[0]["id"].as_str().unwrap();

    let mut tokens = Vec::new();
    for role in ["viewer", "operator"] {
        let made = world.server.put(&format!("/v1/tokens/{role}_ada"), json!({"role": role})).await;
        tokens.push(made.expect(201)["token"].as_str().unwrap().to_owned());
    }
    let ack = async |token: &str| {
        let url = format!("{}/v1/alerts/{id}/ack", world.server.url);
        let request = crate::harness::http().post(url).bearer_auth(token);
        request.json(&json!({"comment": "on my way"})).send().await.unwrap()
    };
    assert_eq!(ack(&tokens[0]).await.status(), 403);
    let acknowledged = &ack(&tokens[1]).await.json::<Value>().await.unwrap()["acknowledged"];
    assert_eq!([&acknowledged["by"], &acknowledged["comment"]], ["operator_ada", "on my way"]);

    world.rule("warm", &rule("1 ms")).await;
    world.wait_for("warm", 3).await;
    assert_eq!(
        world.events("warm").await[..3],
        ["fired", "reminded acknowledged", "escalated acknowledged"]
    );
    assert_eq!(world.post(&format!("alerts/{id}/unack")).await["acknowledged"], Value::Null);
    assert_eq!(world.receiver.wait_for(2).await[1].json["type"], "watchword.alert.reminded");
    ack(&tokens[1]).await;
    world.write(&reading("a", 1.0)).await;
    assert_eq!(world.events("warm").await.last().unwrap(), "resolved");
    assert!(world.server.list("/v1/deliveries?action=pager").await.is_empty(), "it was never told");

    world.write(&reading("b", 9.0)).await;
    pager.wait_for(1).await;
    world.write(&reading("b", 1.0)).await;
    assert_eq!(pager.wait_for(2).await[1].json["type"], "watchword.alert.resolved");
}

#[tokio::test]
async fn a_pause_delays_what_still_holds_and_hides_what_came_and_went() {
    let world = World::new(READINGS).await;
    world.rule("warm", WARM).await;
    world.write(&reading("told", 9.0)).await;
    world.post("rules/warm/pause").await;
    let writes = [("brief", 9.0), ("lasting", 9.0), ("brief", 1.0), ("told", 1.0)];
    world.write(&writes.map(|(sensor, value)| reading(sensor, value)).join(";\n")).await;
    assert_eq!(world.alerts("").await[0]["withheld"], "paused");
    world.post("rules/warm/resume").await;
    let sent = world.receiver.wait_for(3).await;
    let mut texts =
        Vec::from_iter(sent.iter().map(|it| it.json["data"]["args"][0].as_str().unwrap()));
    texts.sort();
    assert_eq!(texts, ["lasting is at 9", "told is at 9", "told is back to 1"]);
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 3);
    assert_eq!(world.post("firings/replay?rule=warm&withheld=paused").await["count"], 0);
}

#[tokio::test]
async fn an_edit_keeps_alerts_and_a_reset_or_a_deletion_resolves_them() {
    let world = World::new(READINGS).await;
    world.rule("warm", WARM).await;
    let writes = [("a", 20.0), ("b", 9.0), ("c", 5.0)];
    world.write(&writes.map(|(sensor, value)| reading(sensor, value)).join(";\n")).await;
    let id = world.alerts("key=a").await[0]["id"].clone();
    world.rule("warm", &WARM.replace("value > 8 UNTIL value < 7", "value > 10 OR value < 6")).await;
    world.firing("warm", json!(["a", "c"])).await;
    assert_eq!(world.alerts("key=a").await[0]["id"], id);

    let by_row = json!({"source": WARM.replace("PER sensor", "")});
    world.server.put("/v1/rules/warm", by_row.clone()).await.expect(409);
    let reset = world.server.put("/v1/rules/warm?reset=true", by_row).await.expect(200);
    assert_eq!(reset["warnings"][0]["code"], "alert_per_row");
    assert!(reset["warnings"][0]["hint"].as_str().unwrap().contains("PER sensor"));
    world.firing("warm", json!([1, 2])).await;
    world.server.delete("/v1/rules/warm").await.expect(204);
    assert!(world.alerts("").await.is_empty());
    let mut reasons = eventually("every end to be sent", async || {
        let sent = world.receiver.wait_for(0).await;
        let reason = |it: &Value| Some(it["data"]["alert"]["reason"].as_str()?.to_owned());
        Some(Vec::from_iter(sent.iter().filter_map(|it| reason(&it.json))))
            .filter(|all| all.len() == 5)
    })
    .await;
    reasons.sort();
    assert_eq!(reasons, ["recovered", "rule_deleted", "rule_deleted", "rule_reset", "rule_reset"]);
}

#[tokio::test]
async fn reminders_that_fall_in_downtime_come_as_one() {
    let mut world = World::new(&format!("{READINGS}; {}", reading("a", 9.0))).await;
    world
        .rule("warm", "ALERT readings WHILE value > 8 PER sensor DO hook REMIND EVERY 1 second")
        .await;
    world.wait_for("warm", 1).await;
    world.server.stop().await;
    world.database.execute("SELECT pg_sleep(4)").await;
    let before = world.database.count("SELECT count(*) FROM watchword.firings").await as usize;
    world.server.restart().await;
    let firings = world.wait_for("warm", before + 1).await;
    let [last, next] = [before - 1, before].map(|at| {
        firings[at]["span"][1].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap()
    });
    assert!((next - last).num_seconds() >= 3, "{last} and {next}");
}
