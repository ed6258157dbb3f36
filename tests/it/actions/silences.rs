//! Silences.

use serde_json::{Value, json};

use super::{World, with};
use crate::harness::Receiver;

impl World {
    /// The key of each of a rule's firings, with its event and why it was withheld.
    async fn fates(&self, rule: &str) -> Vec<String> {
        let show = |it: &Value| {
            let words =
                [&it["alert"]["event"], &it["withheld"]].into_iter().filter_map(Value::as_str);
            words.fold(it["key"][0].to_string(), |text, word| format!("{text} {word}"))
        };
        self.server.list(&format!("/v1/firings?rule={rule}")).await.iter().map(show).collect()
    }
}

#[tokio::test]
async fn a_silence_withholds_what_it_names_and_starts_no_throttle() {
    let (mut world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("hook", receiver.action()).await;
    for name in ["disk_full", "cpu"] {
        world.rule(name, "ON INSERT ON t PER (k, note) USING (throttle = '1 day') DO hook").await;
    }
    let body = json!({"rule": "d*_f*", "key": ["1", "*"], "for": "1 hour", "comment": "new disks"});
    let put = world.put("/v1/silences/disks", body).await;
    assert_eq!(json!([put["state"], put["by"], put["alerts"]]), json!(["active", "admin", 0]));
    assert_eq!(world.put("/v1/silences/disks", put.clone()).await["until"], put["until"]);
    world
        .put(
            "/v1/silences/later",
            json!({"rule": "*", "from": "2999-01-01T00:00:00Z", "for": "1 day"}),
        )
        .await;
    world.write("INSERT INTO t VALUES (1), (2)").await;
    world.server.delete("/v1/silences/disks").await.expect(204);
    world.write("INSERT INTO t VALUES (1)").await;
    assert_eq!(world.fates("disk_full").await, ["1 silenced", "2", "1"]);
    assert_eq!(world.fates("cpu").await, ["1", "2", "1 throttled"]);
    assert_eq!(world.post("firings/replay?rule=disk_full&withheld=silenced").await["count"], 1);

    // What is written in a silence stays silent, though it is judged after its end.
    world.put("/v1/silences/works", json!({"rule": "cpu", "for": "1 hour"})).await;
    world.server.stop().await;
    for sql in [
        "INSERT INTO t VALUES (3)",
        "UPDATE watchword.silences SET ends_at = now() WHERE name = 'works'",
        "INSERT INTO t VALUES (4)",
    ] {
        world.database.execute(sql).await;
    }
    world.server.restart().await;
    world.write("").await;
    assert_eq!(world.fates("cpu").await[3..], ["3 silenced", "4"]);
}

#[tokio::test]
async fn an_alert_that_outlasts_its_silence_is_told_once_and_escalates_from_then() {
    let (world, receiver) = (World::new().await, Receiver::start(&[]).await);
    world.action("hook", receiver.action()).await;
    let rule =
        |more: &str| format!("ALERT t WHILE n > 0 PER k DO hook[n] ON RESOLVE DO hook {more}");
    world.rule("warm", &rule("")).await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    assert_eq!(
        world.put("/v1/silences/s", json!({"rule": "warm", "for": "1 hour"})).await["alerts"],
        1
    );
    assert_eq!(world.server.list("/v1/alerts").await[0]["silenced"], true);
    for (k, n) in [(1, 0), (2, 1), (2, 0), (3, 1), (3, 5)] {
        world.write(&format!("INSERT INTO t VALUES ({k}, {n})")).await;
    }
    world.rule("warm", &rule("ESCALATE AFTER 100 ms DO hook")).await;
    world.put("/v1/silences/s", json!({"rule": "warm", "for": "1 second"})).await;
    let got = receiver.wait_for(4).await;
    assert_eq!(
        (&got[2].json["type"], &got[2].json["data"]["args"]),
        (&json!("watchword.alert.fired"), &json!([5]))
    );
    world.write("INSERT INTO t VALUES (3, 6)").await;
    let fates = [
        "1 fired",
        "1 resolved",
        "2 fired silenced",
        "2 resolved silenced",
        "3 fired silenced",
        "3 fired",
        "3 escalated",
    ];
    assert_eq!(world.fates("warm").await, fates);
    assert_eq!(world.server.list("/v1/alerts").await[0]["silenced"], false);
}

#[tokio::test]
async fn a_bad_silence_is_refused_and_an_ended_one_goes_with_the_retention() {
    let world = World::with(|launch| launch.env("WATCHWORD_RETENTION", "1 second")).await;
    let good = json!({"rule": "r", "for": "1 ms"});
    for (more, reason) in [
        (json!({"rule": null}), "name a `rule` or a `key`"),
        (json!({"for": null}), "must end"),
        (json!({"until": "2999-01-01T00:00:00Z"}), "not both"),
        (json!({"for": null, "until": "2001-01-01T00:00:00Z"}), "has ended"),
        (json!({"for": null, "until": "tomorrow"}), "RFC 3339"),
        (json!({"for": "99999999999 weeks"}), "a year at most"),
        (json!({"key": "db-1"}), r#"write ["db-1"]"#),
        (json!({"comment": "\0"}), "no NUL"),
    ] {
        let refusal =
            world.server.put("/v1/silences/s", with(good.clone(), more)).await.expect(422);
        assert!(refusal["detail"].as_str().unwrap().contains(reason), "{refusal}");
    }
    assert_eq!(world.put("/v1/silences/s", good).await["warnings"], json!(["no rule is called r"]));
    world.until(0, "watchword.silences").await;
    world.rule("r", "ON INSERT ON t PER (k, n)").await;
    let warnings = async |key: Value| {
        world.put("/v1/silences/s", json!({"key": key, "for": "1 hour"})).await["warnings"].clone()
    };
    assert!(warnings(json!([1])).await[0].as_str().unwrap().ends_with("that of r is (k, n)"));
    assert_eq!(warnings(json!([1, "*"])).await, Value::Null);
}
