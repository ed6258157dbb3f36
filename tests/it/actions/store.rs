//! What the store promises about firings, deliveries and uses, when others work at the same time.

use serde_json::{Value, json};

use super::{World, assert_dead, with};
use crate::harness::{Answer, Launch, Receiver};

const WAITING: &str =
    "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
const NEW_FIRING: &str = "INSERT INTO watchword.firings (id, rule, key_hash, fired_at, depth, body)
                          VALUES ('by hand', 'by_hand', '', now(), 0, $1)";

#[tokio::test]
async fn appends_commit_in_order_and_are_found_by_the_value_of_their_key() {
    let world = World::new().await;
    world.database.execute("CREATE TABLE u (k numeric)").await;
    world.rule("number", "ON INSERT ON u PER k").await;
    world.rule("text", "ON INSERT ON t PER note IF k IS NULL").await;
    world.rule("pair", "ON INSERT ON t PER (k, n) IF k = 1").await;

    // Stands for another shard that has numbered a firing and not yet committed.
    let mut client = world.database.connect().await;
    let first = client.transaction().await.unwrap();
    let append_lock = (i64::from(i32::from_be_bytes(*b"wwst")) << 32) + 2;
    first.execute("SELECT pg_advisory_xact_lock($1)", &[&append_lock]).await.unwrap();
    first.execute(NEW_FIRING, &[&r#"{"rule":"by_hand"}"#]).await.unwrap();
    let rows = "INSERT INTO u VALUES (1.0); INSERT INTO t (note) VALUES ('JFK'); INSERT INTO t VALUES (1, 2)";
    world.database.execute(rows).await;
    world.until(1, WAITING).await;
    assert!(world.server.list("/v1/firings").await.is_empty());
    first.commit().await.unwrap();
    world.write("").await;

    for (query, rules, next) in [
        ("limit=2", json!(["by_hand", "number"]), json!("2")),
        ("after=2", json!(["text", "pair"]), Value::Null),
        ("order=desc&after=3", json!(["number", "by_hand"]), Value::Null),
        ("key=1.00", json!(["number"]), Value::Null),
        ("key=JFK&rule=text", json!(["text"]), Value::Null),
        ("key=[1,2e0]", json!(["pair"]), Value::Null),
        ("rule=other", json!([]), Value::Null),
        ("since=2999-01-01T00:00:00+01:00", json!([]), Value::Null),
    ] {
        let page = world.server.get(&format!("/v1/firings?{query}")).await.expect(200);
        let found = page["items"].as_array().unwrap().iter().map(|firing| firing["rule"].clone());
        assert_eq!((Value::from_iter(found), &page["next"]), (rules, &next), "{query}");
    }
}

#[tokio::test]
async fn a_delete_sees_a_use_that_is_under_way() {
    let world = World::with(|launch| launch.agents("action")).await;
    world.action("a", Receiver::start(&[]).await.action()).await;
    // Within one process, changes queue up where the database does not see them.
    let other = Launch::on(&world.database.url).agents("action").start().await;
    let mut client = world.database.connect().await;
    let obstacle = client.transaction().await.unwrap();
    obstacle.batch_execute("LOCK watchword.uses IN EXCLUSIVE MODE").await.unwrap();
    let delete = async {
        world.until(1, WAITING).await;
        other.delete("/v1/actions/a").await.expect(409)
    };
    let (_, refusal, ()) =
        tokio::join!(world.rule("user", "ON INSERT ON t DO a, a"), delete, async {
            world.until(2, WAITING).await;
            obstacle.commit().await.unwrap();
        });
    assert_eq!(refusal["detail"].as_str().unwrap().matches("user").count(), 1, "{refusal}");
}

#[tokio::test]
async fn a_call_of_an_action_that_is_gone_is_dead() {
    let world = World::with(|launch| launch.agents("action")).await;
    world.action("gone", Receiver::start(&[]).await.action()).await;
    world.rule("r", "ON INSERT ON t DO gone").await;
    world.database.execute("INSERT INTO t VALUES (1)").await;
    world.rule("r", "ON INSERT ON t").await;
    world.server.delete("/v1/actions/gone").await.expect(204);
    let _trigger = Launch::on(&world.database.url).agents("trigger").start().await;
    assert_dead(&world.deliveries("rule=r", 1).await[0], "deleted");
}

#[tokio::test]
async fn odd_json_arrives_as_it_is_and_arguments_are_computed_once() {
    let (world, receiver) = (World::new().await, Receiver::start(&[Answer::Status(502); 2]).await);
    let handling = json!({"timeout": "2 s", "retry": {"attempts": 2, "first_delay": "1 ms"}});
    world.action("a", with(receiver.action(), handling)).await;
    world.database.execute("INSERT INTO t VALUES (1); CREATE SEQUENCE s").await;

    let members =
        format!(r#""a":"\u0000","b":1e1000000,"c":{}{}"#, "[".repeat(50_000), "]".repeat(50_000));
    let client = world.database.connect().await;
    client.execute(NEW_FIRING, &[&format!("{{{members}}}")]).await.unwrap();
    let cases = [
        ("SELECT to_json(ARRAY[$1, random()::text])::text FROM t", "502"),
        ("SELECT nextval('s')::text", "read-only"),
        ("SELECT pg_sleep(60)::text", "statement timeout"),
    ];
    for (sql, cause) in cases {
        let queries = json!([{"position": 1, "sql": sql, "input": "it's"}]).to_string();
        let insert = "INSERT INTO watchword.deliveries (id, firing, action, args, queries)
                      VALUES ($1, 1, 'a', '[7,null]', $2)";
        client.execute(insert, &[&cause, &queries]).await.unwrap();
    }
    for (delivery, (_, cause)) in world.deliveries("state=dead", 3).await.iter().zip(cases) {
        assert_dead(delivery, cause);
    }
    let received = receiver.wait_for(2).await;
    assert!(received[0].text.contains(&format!(r#""data":{{{members},"args":[7,["it's","#)));
    assert!(received.len() == 2 && received[1].text == received[0].text);
    assert!(world.server.get("/v1/firings").await.text.contains(&members));
}
