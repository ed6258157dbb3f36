//! What became of each event.

use serde_json::{Value, json};

use super::World;
use crate::harness::{Launch, Server, eventually};

const SHOP: &str = "CREATE TABLE orders (id int PRIMARY KEY, shop text DEFAULT 'north', customer int DEFAULT 1,
        total int DEFAULT 5, note text, api_token text DEFAULT 'MARK', pin text DEFAULT 'PIN', at timestamptz DEFAULT now());
    CREATE TABLE payments (id int PRIMARY KEY, shop text DEFAULT 'north', customer int DEFAULT 1, total int)";

const PAID: &str = "DEFINE EVENT ordered AS INSERT ON orders IF total > 100;
    DEFINE EVENT paid AS INSERT ON payments IF total >= ordered.total;
    ON ordered FOLLOWED-BY paid";

async fn trace(server: &Server, path: &str) -> Value {
    server.get(&format!("/v1/rules/{path}")).await.expect(200)
}

/// Each item's outcome and sentence, newest first, with `T` for each time.
fn told(trace: &Value) -> Vec<String> {
    let line = |item: &Value| {
        let line = format!(
            "{}: {}",
            item["outcome"].as_str().unwrap(),
            item["sentence"].as_str().unwrap()
        );
        let untimed = |word: &str| match word.split_once('Z') {
            Some((time, rest)) if time.starts_with("20") => format!("T{rest}"),
            _ => word.into(),
        };
        Vec::from_iter(line.split(' ').map(untimed)).join(" ")
    };
    trace["items"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn assert_notes(trace: &Value, text: &str) {
    assert!(trace["notes"].to_string().contains(text), "{trace}");
}

impl World {
    async fn told(&self, path: &str) -> Vec<String> {
        told(&trace(&self.server, path).await)
    }

    async fn newest(&self, path: &str) -> String {
        self.told(path).await.remove(0)
    }
}

#[tokio::test]
async fn each_event_gets_its_true_reason() {
    let world = World::new(SHOP).await;
    world.rule("big", "ON INSERT ON orders IF total > 100 AND note <> '' DO hook[id]").await;
    world.rule("paid", &format!("{PAID} WITHIN 1 hour PER (shop, customer)")).await;
    world.rule("quick", &format!("{PAID} WITHIN 50 ms PER customer")).await;
    world.rule("rises", "ON INSERT ON orders IF total > PREV(total) PER customer").await;
    world.rule("alert", "ALERT orders WHILE total > 100 PER customer").await;
    let asks = "ON INSERT ON orders IF EXISTS (SELECT FROM payments) AND 10 / (total - 5) > 0";
    world.rule("asks", asks).await;
    let alike = "ON (INSERT ON orders IF total > 100) FOLLOWED-BY (INSERT ON orders IF total < 0)";
    world.rule("alike", alike).await;
    world.rule("due", "ON orders DUE at + interval '1 day'").await;
    world
        .rule(
            "sorted",
            "ON 2 TIMES (INSERT ON orders OCCURS AT at) PER customer USING (lateness = '1 hour')",
        )
        .await;
    world
        .write(
            "INSERT INTO payments VALUES (1, 'north', 1, 500);
INSERT INTO orders (id, total, note) VALUES (1, 200, '');
INSERT INTO orders (id, note) VALUES (2, 'x');
INSERT INTO orders (id, customer, total, note) VALUES (3, 2, 300, 'x')",
        )
        .await;
    let is_any =
        async || world.told("quick/trace?key=1").await.iter().any(|it| it.starts_with("expired"));
    eventually("the window's end", async || is_any().await.then_some(())).await;
    world.write("INSERT INTO payments VALUES (2, 'north', 1, 150);\nINSERT INTO payments VALUES (3, 'north', 1, 200)").await;
    let is_sent =
        async || Some(world.told("big/trace").await).filter(|it| it[0].contains("succeeded"));
    eventually("the delivery", is_sent).await;
    for case in include_str!("trace.txt").split("\n\n") {
        let (path, expected) = case.split_once('\n').unwrap();
        assert_eq!(world.told(path).await, Vec::from_iter(expected.lines()), "{path}");
    }

    let failed =
        json!([{"step": "orders", "text": "total > 100", "result": false, "values": {"total": 5}}]);
    let item = &trace(&world.server, "big/trace?key=2").await["items"][0];
    assert_eq!(
        (&item["failed"], &item["event"]["new"]["api_token"]),
        (&failed, &json!("[hidden]"))
    );
    assert_eq!(world.told("paid/trace?key=[\"*\",2]").await.len(), 1);
    let partly = world.server.get("/v1/rules/paid/trace?key=north").await.expect(422);
    assert!(partly["detail"].as_str().unwrap().contains("2 parts (shop, customer)"), "{partly}");
    let waiting = world.list("sorted", "waiting").await;
    assert_eq!((waiting.len(), &waiting[0]["event"]["new"]["api_token"]), (3, &json!("[hidden]")));

    // A row is told of by the rule as it was, and a firing by what became of it.
    world.server.post("/v1/rules/big/pause", json!({})).await.expect(200);
    world.rule("big", "ON INSERT ON orders IF total > 1 DO hook[id]").await;
    world.write("INSERT INTO orders (id) VALUES (4)").await;
    assert!(world.newest("big/trace?key=2").await.contains("`total > 100` was false"));
    assert_eq!(
        world.newest("big/trace").await,
        "withheld: The insert on orders (id 4) met the rule's condition. The rule fired. \
         The firing was withheld and ran no action, as the rule was paused."
    );
    // An edit of another rule leaves it as it was.
    world.rule("rises", "ON INSERT ON orders IF EXISTS (SELECT FROM payments)").await;
    world.write("INSERT INTO orders (id) VALUES (5)").await;
    assert_eq!(world.told("big/trace").await.len(), 5);
    let trial = json!({"table": "orders", "row": {"total": 2}});
    assert_eq!(world.server.post("/v1/rules/big/try", trial).await.expect(200)["fires"], true);
}

#[tokio::test]
async fn what_the_record_lacks_is_said_and_replayed_in_any_process() {
    let mut world = World::new(SHOP).await;
    let mut api = Launch::on(&world.database.url).agents("action").start().await;
    world.rule("big", "ON INSERT ON orders IF total > 100").await;
    world.rule("paid", &format!("{PAID} WITHIN 1 hour PER customer")).await;
    world
        .write("INSERT INTO orders (id, customer) SELECT n, n FROM generate_series(1, 300) n")
        .await;
    let filtered = trace(&api, "big/trace?key=7").await;
    assert_eq!(
        told(&filtered),
        [
            "failed: Replayed from the table: The insert on orders (id 7) did not meet the rule's \
             condition: `total > 100` was false, as total was 5.",
            "filtered: The trigger on orders passed over 300 rows of one large statement, which \
             met no rule's condition. Their values were not recorded."
        ]
    );
    let alone = trace(&api, "paid/trace?key=8").await;
    assert!(told(&alone)[0].contains("(id 8) did not meet the condition of ordered"), "{alone}");
    assert_notes(&alone, "The pattern cannot be replayed");

    let viewer = world.server.put("/v1/tokens/v", json!({"role": "viewer"})).await.expect(201);
    let admin = std::mem::replace(&mut api.token, viewer["token"].as_str().unwrap().into());
    let limited = trace(&api, "big/trace?key=7").await;
    assert_eq!(told(&limited).len(), 1);
    assert_notes(&limited, "With the role operator");
    api.get("/v1/rules/big/trace?replay=true").await.expect(403);
    api.token = admin;

    // Wide rows, and more than the record holds.
    let twice = "ON 2 TIMES (INSERT ON orders IF total > 100 OCCURS AT at) WITHIN 1 hour PER customer \
                 USING (order = arrival)";
    world.rule("twice", twice).await;
    world.rule("wide", "ON INSERT ON orders IF note = 'x'").await;
    world.write("INSERT INTO orders (id, customer, total) VALUES (400, 400, 500), (401, 400, 500), (402, 402, 500)").await;
    world.write("BEGIN; INSERT INTO orders (id, note) SELECT n, repeat('w', 20000) FROM generate_series(1000, 2200) n; COMMIT").await;
    let wide = trace(&api, "wide/trace?limit=1000").await;
    assert_eq!(wide["items"][999]["event"]["new"]["id"], 1201);
    assert_eq!(wide["items"][0]["event"]["new"]["note"], "[too long to keep]");
    assert!(told(&wide)[0].ends_with("`note = 'x'` read a value that was too long to keep."));
    assert_notes(&wide, "may be too old");

    world.server.stop().await;
    assert_notes(&trace(&api, "twice/trace").await, "No trigger agent runs the rule");
    world.server.restart().await;
    world.sync().await;
    let after = trace(&api, "twice/trace?key=400").await;
    assert_notes(&after, "begins anew");
    let items = after["items"].as_array().unwrap().iter();
    let items = Value::from_iter(items.map(|it| json!([it["outcome"], it["replayed"]])));
    assert_eq!(items, json!([["fired", false], ["fired", true], ["began", true]]), "{after}");
    let far = trace(&api, "twice/trace?around=2001-01-01T00:00:00Z&key=402").await;
    assert_notes(&far, "gave no such event");
    assert!(told(&after)[1].ends_with("The rule would have fired."), "{after}");

    // A rule without PER finds its stored firings by their rows.
    let stored = told(&trace(&api, "big/trace?key=402&replay=false").await);
    let fired = "fired: The rule fired, at a time that the record does not reach back to.";
    assert_eq!(stored, [fired]);

    // The order that came first is older than the record.
    world.write("INSERT INTO payments (id, customer, total) VALUES (1, 8, 5)").await;
    let unmatched = told(&trace(&api, "paid/trace?key=8").await).join("\n");
    assert!(unmatched.contains("(id 8) did not meet the condition of ordered"), "{unmatched}");
    assert!(unmatched.contains("as `total >= ordered.total` depends on more"), "{unmatched}");
    assert_eq!(told(&trace(&api, "paid/trace?since=2999-01-01T00:00:00Z").await), [""; 0]);
}

#[tokio::test]
async fn an_alert_is_told_with_its_for_and_its_until() {
    let (id, shouted) =
        ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11");
    let world = World::new(&format!(
        "CREATE TABLE readings (sensor uuid DEFAULT '{id}', value int); INSERT INTO readings (value) VALUES (1)"
    ))
    .await;
    world.rule("slow", "ALERT readings WHILE value > 8 PER sensor FOR 1 hour").await;
    world.rule("sticky", "ALERT readings WHILE value > 8 UNTIL value < 7 PER sensor").await;
    let replayed = world.told("slow/trace?replay=true").await.join("\n");
    assert!(!replayed.contains(" met "), "{replayed}");
    assert!(replayed.contains("`value > 8` was false, as value was 1"), "{replayed}");
    world.write("INSERT INTO readings (value) VALUES (9)").await;
    world.write("INSERT INTO readings (value) VALUES (8)").await;
    let slow = world.told(&format!("slow/trace?key={shouted}")).await;
    assert!(slow[0].ends_with("while it was pending, so it did not fire."), "{slow:?}");
    assert!(slow[1].ends_with("which fires once it has held for 1 hour."), "{slow:?}");
    let sticky = world.newest("sticky/trace").await;
    assert!(
        sticky.ends_with("UNTIL did not hold: `value < 7` was false, as value was 8."),
        "{sticky}"
    );
}

#[tokio::test]
async fn hidden_values_are_in_no_sentence_and_find_no_row() {
    let world = World::new(SHOP).await;
    world.rule("token", "ON INSERT ON orders IF api_token = 'x' PER api_token").await;
    world.rule("pin", "ON INSERT ON orders IF pin = PREV(pin) || 'x' PER ()").await;
    world.write("INSERT INTO orders (id) VALUES (1), (2)").await;
    let both = trace(&world.server, "token/trace?replay=true").await;
    assert!(!both.to_string().contains("MARK"), "{both}");
    assert_eq!(told(&both).iter().filter(|it| it.ends_with("api_token was [hidden].")).count(), 4);
    assert_eq!(world.told("token/trace?key=MARK").await, [""; 0]);

    assert!(world.newest("pin/trace").await.contains("'PIN'"));
    world
        .server
        .put("/v1/sources/default", json!({"hide_columns": ["orders.pin"]}))
        .await
        .expect(200);
    let later = trace(&world.server, "pin/trace?replay=true").await;
    assert!(!later.to_string().contains("PIN"), "{later}");
    assert_notes(&later, "before a column was hidden");
    assert_eq!(later["items"][0]["event"]["new"]["pin"], "[hidden]", "{later}");
}
