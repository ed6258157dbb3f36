//! What the routes for rules and events accept, refuse and say.

use reqwest::Method;
use serde_json::{Value, json};

use super::{PAIR, SEQUENCE, World};
use crate::harness::eventually;

const WEATHER: &str =
    "CREATE TABLE weather (wind_speed float8); CREATE VIEW calm AS SELECT * FROM weather;
    INSERT INTO weather SELECT generate_series(1, 100)";

#[tokio::test]
async fn a_misspelling_is_located_and_installs_nothing() {
    let world = World::new(WEATHER).await;
    let cases = [
        ("ON INSERT ON wether DO hook", "unknown_table", (1, 14, 6), "did you mean weather?"),
        (
            "ON INSERT ON weather\n  IF wind_sped > 3",
            "unknown_column",
            (2, 6, 9),
            "did you mean wind_speed?",
        ),
        (
            "ON INSERT ON weather IF wind_speed IS \"very hihg\"",
            "unknown_term",
            (1, 39, 11),
            "did you mean \"very high\"?",
        ),
        (
            "ON INSERT ON weather IF wind_speed IS \"high\" DO hok",
            "unknown_action",
            (1, 49, 3),
            "did you mean hook?",
        ),
    ];
    for (source, code, (line, column, length), hint) in cases {
        for reply in [
            world.server.put("/v1/rules/r", json!({"source": source})).await,
            world.server.post("/v1/check", json!({"source": source})).await,
        ] {
            let found = &reply.expect(422)["diagnostics"][0];
            let place = json!([found["code"], found["line"], found["column"], found["length"]]);
            assert_eq!(place, json!([code, line, column, length]), "{source}");
            assert!(found["hint"].as_str().unwrap().starts_with(hint), "{found}");
        }
    }
    let view =
        world.server.put("/v1/rules/r", json!({"source": "ON INSERT ON calm"})).await.expect(422);
    assert!(view["detail"].as_str().unwrap().contains("is a view"), "{view}");
    let mistyped = json!({"source": "ON INSERT ON weather IF wind_speed ~ 'x'"});
    let mistyped = world.server.put("/v1/rules/r", mistyped).await.expect(422);
    assert_eq!(
        mistyped["diagnostics"][0]["message"],
        "operator does not exist: double precision ~ unknown"
    );

    assert_eq!(world.triggers().await, 0);
    assert_eq!(world.server.list("/v1/rules").await, [] as [Value; 0]);
    assert_eq!(world.server.list("/v1/tahs").await, [] as [Value; 0]);
}

#[tokio::test]
async fn check_gives_the_exact_form_and_stores_nothing() {
    let world = World::new(WEATHER).await;
    let source = json!({"source": "on insert on WEATHER if Wind_Speed is 'Medium'"});
    let checked = world.server.post("/v1/check", source).await.expect(200);
    assert_eq!(checked["exact"], "ON INSERT ON weather IF wind_speed >= 26 AND wind_speed < 76");
    assert_eq!((world.triggers().await, world.server.list("/v1/tahs").await.len()), (0, 0));
    assert_eq!(
        world.rule("exact", checked["exact"].as_str().unwrap()).await["exact"],
        checked["exact"]
    );
}

#[tokio::test]
async fn a_rule_is_put_got_and_deleted_by_the_conventions() {
    let world = World::new(PAIR).await;
    let source = format!("{SEQUENCE} DO hook");
    let put = async |(name, value): (&str, &str), body: &str| {
        world
            .server
            .send(Method::PUT, "/v1/rules/pair", |put| {
                put.header(name, value).body(body.to_owned())
            })
            .await
    };
    let created = put(("content-type", "text/plain"), &source).await;
    let etag = created.headers["etag"].to_str().unwrap().to_owned();
    let created = created.expect(201);
    assert_eq!(
        (&created["version"], &created["state"], &created["problem"]),
        (&json!(1), &json!("active"), &Value::Null)
    );
    assert_eq!(world.server.put("/v1/rules/pair", created.clone()).await.expect(200), created);
    world.server.put("/v1/rules/pair", json!({"sorce": source})).await.expect(422);

    assert_eq!(put(("if-match", &etag), &format!("{source}[1]")).await.expect(200)["version"], 2);
    put(("if-match", &etag), &source).await.expect(412);
    let in_use = world.server.delete("/v1/actions/hook").await.expect(409);
    assert_eq!(in_use["users"], json!([{"kind": "rule", "name": "pair"}]));

    world.server.delete("/v1/rules/pair").await.expect(204);
    world.server.get("/v1/rules/pair").await.expect(404);
    assert_eq!(world.triggers().await, 0);
    world.server.delete("/v1/actions/hook").await.expect(204);
    world.write("INSERT INTO a VALUES (1, 1)").await;
}

#[tokio::test]
async fn a_busy_table_delays_its_own_rule_and_no_other_edit() {
    let world = World::new(PAIR).await;
    let writer = world.database.connect().await;
    writer.batch_execute("BEGIN; INSERT INTO a VALUES (0, 1)").await.unwrap();
    let others = async {
        let sql = "SELECT count(*) FROM pg_locks WHERE relation = 'a'::regclass AND NOT granted";
        eventually("a wait for the table", async || {
            (world.database.count(sql).await > 0).then_some(())
        })
        .await;
        world.rule("other", "ON INSERT ON b").await;
        writer.batch_execute("COMMIT").await.unwrap();
    };
    tokio::join!(world.rule("busy", "ON INSERT ON a"), others);
    world.write("INSERT INTO a VALUES (0, 2)").await;
    assert_eq!(world.fired("busy", "n").await, json!([[2]]));
}

#[tokio::test]
async fn rules_share_an_event_and_change_with_it() {
    let world = World::new(PAIR).await;
    let put =
        async |source: &str| world.server.put("/v1/events/big", json!({"source": source})).await;
    put("DEFINE EVENT bog AS INSERT ON a").await.expect(422);
    put("DEFINE EVENT big[$least$] AS INSERT ON a IF m > $least$").await.expect(422);
    put("DEFINE EVENT big[$least$] AS INSERT ON a IF n > $least$").await.expect(201);
    world.rule("shared", "ON big[10]").await;
    world.rule("local", "DEFINE EVENT big AS INSERT ON a IF n = 5; ON big").await;
    world.write("INSERT INTO a VALUES (0, 5), (0, 10), (0, 11)").await;

    put("DEFINE EVENT big[$least$] AS INSERT ON a IF n >= $least$").await.expect(200);
    assert_eq!(
        world.get("shared").await["exact"],
        "DEFINE EVENT big AS INSERT ON a IF n >= 10;\nON big"
    );
    world.write("INSERT INTO a VALUES (0, 10)").await;
    assert_eq!(world.fired("shared", "n").await, json!([[11], [10]]));
    assert_eq!(world.fired("local", "n").await, json!([[5]]));

    assert_eq!(put("DEFINE EVENT big AS INSERT ON a").await.expect(409)["rule"], "shared");
    world.server.delete("/v1/events/big").await.expect(409);
    world.server.delete("/v1/rules/shared").await.expect(204);
    world.server.delete("/v1/events/big").await.expect(204);
}
