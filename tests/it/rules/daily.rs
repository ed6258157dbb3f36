//! The commands for daily work.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::Command;

use super::World;
use crate::harness::{Answer, TOKEN, eventually};

const DISKS: &str = "CREATE TABLE disks (host text, slot int, used int)";
/// Clears the screen in two ways, and turns the line round.
const HOSTILE: &str = "\u{1b}[2J\u{9b}2J\u{202e}";

impl World {
    fn program(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
        command.args(args.split(' ')).env("WATCHWORD_URL", &self.server.url);
        command.env("WATCHWORD_TOKEN", TOKEN);
        command
    }

    /// The exit code, and stdout followed by stderr.
    pub(super) async fn run(&self, args: &str) -> (i32, String) {
        let output = self.program(args).output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{args}: {text:?}");
        (output.status.code().unwrap(), text)
    }

    /// Runs each command, which must end with its code and print its words, however they are spaced.
    async fn expect(&self, cases: &[(&str, i32, &str)]) {
        for (args, code, words) in cases {
            let (ended, text) = self.run(args).await;
            let spaced = Vec::from_iter(text.split_whitespace()).join(" ");
            assert!(ended == *code && spaced.contains(words), "{args} gave {ended}:\n{text}");
        }
    }

    /// One member of each item of a list.
    async fn listed(&self, args: &str, member: &str) -> Vec<Value> {
        let (code, text) = self.run(&format!("{args} --json")).await;
        assert_eq!(code, 0, "{args}: {text}");
        let list: Value = serde_json::from_str(&text).unwrap();
        list["items"].as_array().unwrap().iter().map(|item| item[member].clone()).collect()
    }

    async fn id(&self, args: &str) -> String {
        self.listed(args, "id").await[0].as_str().unwrap().into()
    }
}

#[tokio::test]
async fn rules_and_firings_are_listed_shown_and_changed() {
    let world = World::new(DISKS).await;
    world
        .expect(&[("rules", 0, "There are no rules"), ("firings", 0, "No firing was found.")])
        .await;
    assert!(world.listed("firings list", "id").await.is_empty());
    world.rule("full", "ON INSERT ON disks IF used > 90 PER (host, slot) DO hook[used]").await;
    world.rule("other", "ON DELETE ON disks DO hook").await;
    world
        .expect(&[
            ("actions pause hook", 0, "The action hook is paused."),
            (
                "rules pause full gone other",
                1,
                "The rule other is paused. error: gone: there is no",
            ),
            ("rules resume other", 0, "The rule other is active."),
            ("rules", 0, "ATTENTION full paused 1 0 0 0 other active"),
            ("rules show full", 0, "Source ON INSERT ON disks IF used > 90"),
            ("rules show gone", 1, "error: there is no rule \"gone\""),
            ("rules --state asleep", 2, "active, paused, broken"),
            ("rules pause", 2, "<NAMES>"),
        ])
        .await;
    assert_eq!(world.listed("rules list --state paused", "name").await, ["full"]);

    world.write("INSERT INTO disks SELECT 'db', n, 95 FROM generate_series(1, 1001) n").await;
    world.write(&format!("INSERT INTO disks VALUES ('{HOSTILE}', 1, 99)")).await;
    let keys = world.listed("firings --rule full --since 2h", "key").await;
    assert_eq!(
        (keys.len(), &keys[0], &keys[1001]),
        (1002, &json!([HOSTILE, 1]), &json!(["db", 1]))
    );
    assert_eq!(world.listed("firings --limit 2", "key").await, keys[..2]);
    assert_eq!(world.run("firings").await.1.lines().count(), 102);
    let id = world.id("firings --limit 1").await;
    world
        .expect(&[
            ("firings list", 0, "These are the newest 100."),
            ("firings --key db,7 --state paused", 0, r#"full "db", 7 paused"#),
            ("firings --until 2h", 0, "No firing was found."),
            ("firings --rule ful", 1, "there is no rule \"ful\""),
            ("deliveries retry --action hok", 1, "there is no action \"hok\""),
            ("rules why full --since 2h --limit 1", 0, "withheld"),
            ("firings --since yesterday", 1, "say how long ago, such as 2h"),
            (&format!("firings show {id}"), 0, r#""slot":1,"used":99}"#),
            (&format!("firings replay {id}"), 0, "Replayed."),
            (&format!("firings replay {id} --since 2h"), 2, "cannot be used with"),
            ("firings --key db,7 replay --rule full", 2, "write the filters after the verb"),
            ("firings replay --rule full --key db,7", 0, "1 firing replayed."),
            ("firings dismiss --rule full --dry-run", 0, "1000 firings would be dismissed."),
            ("rules delete full --discard", 0, "is deleted. 2 deliveries discarded."),
            ("rules --json delete other", 0, "{}"),
        ])
        .await;

    // A reader that has gone is no failure, and hides none.
    for (args, code) in [("firings", 0), ("firings --json", 0), ("actions resume hook gone", 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let ended = world.program(args).stdout(closed).stderr(Stdio::null()).status().await;
        assert_eq!(ended.unwrap().code(), Some(code), "{args}");
    }
}

#[tokio::test]
async fn actions_are_tested_and_deliveries_retried_and_discarded() {
    let world = World::new(DISKS).await;
    world.rule("full", "ON INSERT ON disks PER slot DO hook[used]").await;
    world
        .expect(&[
            ("actions", 0, "hook webhook active 1"),
            ("actions show hook", 0, "url: \"http://127.0.0.1"),
            ("actions test hook -1 text --param total=[2]", 0, "State delivered"),
            ("actions test gone", 1, "there is no action"),
        ])
        .await;
    let sent = &world.receiver.wait_for(1).await[0].json["data"];
    assert_eq!(
        (&sent["args"], &sent["params"]),
        (&json!([-1, "text", [2]]), &json!({"total": [2]}))
    );

    world.receiver.answers(Answer::Text(422, "no such\u{1b}[2J disk"));
    world.expect(&[("actions test hook", 1, "its delivery is discarded")]).await;
    world.write("INSERT INTO disks SELECT 'db', n, 95 FROM generate_series(1, 4) n").await;
    let count = async |state: &str, count: usize| {
        let path = format!("/v1/deliveries?state={state}");
        eventually(state, async || (world.server.list(&path).await.len() == count).then_some(()))
            .await
    };
    count("dead", 4).await;
    world.receiver.answers(Answer::Status(200));
    let (first, second) =
        (world.id("deliveries --key 1").await, world.id("deliveries --key 2").await);
    world
        .expect(&[
            ("deliveries --state dead --action hook --rule full", 0, "dead hook full 4 5"),
            ("deliveries list --action hook --until 2h", 0, "No delivery was found."),
            ("deliveries list --action other", 1, "there is no action"),
            (&format!("deliveries show {first}"), 0, "no such [2J disk"),
            ("deliveries discard", 2, "discard --state dead"),
            ("deliveries discard . ..", 1, "2 of 2 failed"),
            (&format!("deliveries discard {first} --key 2"), 2, "cannot be used with"),
            (&format!("deliveries retry {first}"), 0, "is retried."),
            (&format!("deliveries discard {second}"), 0, "is discarded."),
            ("deliveries discard --key 3", 0, "1 delivery discarded."),
            ("deliveries retry --action hook --since 1h", 0, "1 delivery retried."),
        ])
        .await;
    count("delivered", 3).await;
    assert_eq!(world.listed("deliveries --rule full", "key").await, [json!([4]), json!([1])]);
    world
        .expect(&[
            (&format!("deliveries retry {first}"), 1, "already been delivered"),
            ("actions pause hook", 0, "is paused."),
            ("actions --state active", 0, "No action is active."),
            ("actions test hook", 1, "paused"),
            ("deliveries --state pending", 0, "No delivery was found."),
        ])
        .await;
}

#[tokio::test]
async fn alerts_are_acknowledged_and_silences_and_tokens_made_and_deleted() {
    let world = World::new(DISKS).await;
    world.rule("full", "ALERT disks WHILE used > 90 PER (host, slot) DO hook").await;
    world.write("INSERT INTO disks VALUES ('db', 7, 95), ('web', 7, 95)").await;
    let id = world.id("alerts --key db,7 --since 1h").await;
    world
        .expect(&[
            (&format!("alerts ack {id} --comment mine{HOSTILE}"), 0, "is acknowledged."),
            ("alerts list --rule full", 0, &format!("{id} admin")),
            (&format!("alerts show {id}"), 0, "Comment mine"),
            (&format!("alerts unack {id}"), 0, "is not acknowledged."),
            ("alerts --state resolved", 0, "No alert is resolved."),
            ("silences create work --rule f* --key db,7 --for 2h", 0, "covers 1 open alert."),
            ("silences create --key *,7 --for 1h", 0, "covers 2 open alerts."),
            ("silences create typo --rule ful --for 1h", 0, "warning: no rule is called ful"),
            ("silences create --rule full", 2, "--for"),
            ("silences create --rule full --for soon", 1, "not a duration"),
            ("silences show work", 0, r#"State active Rule f* Key "db", "7""#),
        ])
        .await;
    assert_eq!(world.listed("silences --rule full --key web,7", "key").await, [json!(["*", "7"])]);
    world.expect(&[("silences delete work typo", 0, "The silence typo is deleted.")]).await;
    assert_eq!(world.listed("silences --state active", "name").await.len(), 1);

    let made = world.program("tokens create grafana --role viewer").output().await.unwrap();
    let token = String::from_utf8(made.stdout).unwrap();
    let code = async |args: &str| {
        world.program(args).env("WATCHWORD_TOKEN", &token).output().await.unwrap().status.code()
    };
    assert_eq!((code("rules").await, code("rules pause full").await), (Some(0), Some(1)));
    world
        .expect(&[
            ("tokens create grafana --role admin", 1, "there is a token \"grafana\" already"),
            ("tokens", 0, "grafana viewer"),
            ("tokens delete grafana", 0, "The token grafana is deleted."),
        ])
        .await;
    assert_eq!(code("rules").await, Some(1));
}

#[tokio::test]
async fn a_rule_says_why_it_did_not_fire() {
    let world = World::new(DISKS).await;
    world.rule("full", "ON INSERT ON disks IF used > 90 PER (host, slot) DO hook").await;
    world.write(&format!("INSERT INTO disks VALUES ('{HOSTILE}', 1, 95);\nINSERT INTO disks VALUES ('web', 2, 40)")).await;
    assert_eq!(world.listed("rules why full", "outcome").await, ["failed", "fired"]);
    let why = world.listed("rules why full --key web,2", "sentence").await;
    let why = why[0].as_str().unwrap();
    assert!(why.contains("used > 90") && why.contains("40"), "{why}");
    world
        .expect(&[
            ("rules why full", 0, &format!(r#""web", 2 failed {why}"#)),
            ("rules why gone", 1, "there is no rule"),
        ])
        .await;
}
