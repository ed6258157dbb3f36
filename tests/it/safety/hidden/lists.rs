//! A source's lists of columns.

use serde_json::{Value, json};

use super::{HIDDEN, World, assert_unmarked};
use crate::harness::eventually;

fn lists(source: &Value) -> Value {
    json!([source["exclude_columns"], source["hide_columns"], source["reveal_columns"]])
}

#[tokio::test]
async fn the_lists_correct_the_guess_also_in_what_is_stored() {
    let world = World::new("").await;
    world.rule("r", "ON INSERT ON users PER ssn").await;
    world
        .put(
            "sources/default",
            json!({"reveal_columns": ["users.settings", "users.encrypted_password"]}),
        )
        .await;
    world.write("INSERT INTO users VALUES (1)").await;
    let row = &world.rows("r").await[0];
    assert_eq!(
        [&row["encrypted_password"], &row["settings"]["smtp"]["password"], &row["apiKey"]],
        ["MARK-password", "MARK-json", HIDDEN]
    );
    let backtest = world.backtest("ON INSERT ON users PER ssn").await;

    world.put("sources/default", json!({"hide_columns": ["users.ssn", "users.tokens_used"]})).await;
    world.write("INSERT INTO users VALUES (2)").await;
    for row in world.rows("r").await {
        assert_eq!(
            [&row["ssn"], &row["tokens_used"], &row["email"]],
            [HIDDEN, HIDDEN, "ada@example.com"]
        );
    }
    for path in
        ["firings".into(), format!("backtests/{backtest}"), format!("backtests/{backtest}/firings")]
    {
        let shown = world.get(&path).await;
        assert_unmarked(&shown);
        assert!(!shown.to_string().contains("078-05"), "{shown}");
    }

    for (body, why) in [
        (json!({"hide_columns": ["users.sn"]}), "users has no column sn"),
        (json!({"reveal_columns": ["users.apiKey"]}), "write apiKey in double quotes"),
        (json!({"hide_columns": ["ssn"]}), "write table.column"),
        (json!({"hide_columns": ["users.ssn"], "reveal_columns": ["public.users.ssn"]}), "in both"),
    ] {
        let reply = world.server.put("/v1/sources/default", body).await;
        assert!(reply.status == 422 && reply.text.contains(why), "{}", reply.text);
    }
}

#[tokio::test]
async fn a_renamed_column_stays_hidden_or_excluded_also_while_we_are_stopped() {
    let mut world = World::new(
        "ALTER TABLE users ADD scan text DEFAULT 'MARK-scan', ALTER ssn SET DEFAULT 'MARK-ssn'",
    )
    .await;
    let listed = json!({"exclude_columns": ["users.scan"], "hide_columns": ["users.ssn"]});
    world.put("sources/default", listed.clone()).await;
    world.rule("r", "ON INSERT ON users").await;
    let rename = |names: [&str; 3], to: char, id: i32| {
        let each = names
            .iter()
            .zip(1..)
            .map(|(it, n)| format!("ALTER TABLE users RENAME {it} TO {to}{n};"));
        format!("{} INSERT INTO users VALUES ({id})", String::from_iter(each))
    };
    world.write(&rename(["scan", "ssn", "encrypted_password"], 'a', 1)).await;
    let follows = async |world: &World, to: char| {
        let expected =
            json!([[format!("public.users.{to}1")], [format!("public.users.{to}2")], []]);
        let now = async || lists(&world.get("sources/default").await);
        eventually("the new names", async || (now().await == expected).then_some(())).await;
    };
    follows(&world, 'a').await;

    world.server.stop().await;
    world.database.execute(&rename(["a1", "a2", "a3"], 'b', 2)).await;
    let logged = "SELECT count(*) FROM watchword.log l WHERE l::text LIKE '%MARK-scan%'";
    assert_eq!(world.database.count(logged).await, 0);
    world.server.restart().await;
    follows(&world, 'b').await;
    // A script that still has the first names changes nothing.
    world.put("sources/default", listed).await;
    world.write("INSERT INTO users VALUES (3)").await;

    let rows = world.rows("r").await;
    assert_unmarked(&json!(rows));
    assert_eq!(
        json!([rows[0]["a2"], rows[1]["b3"], rows[2]["b2"], rows[2]["b3"]]),
        json!([HIDDEN, HIDDEN, HIDDEN, HIDDEN])
    );
    assert_eq!((rows[2].get("b1"), &rows[2]["email"]), (None, &json!("ada@example.com")));
    let answer = world.server.post("/v1/query", json!({"table": "users", "where": "id = 3"})).await;
    assert_eq!(answer.expect(200)["rows"][0], rows[2]);
}

#[tokio::test]
async fn the_lists_go_from_one_server_to_another_with_export_and_apply() {
    let (from, to) = tokio::join!(World::new(""), World::new(""));
    let listed = json!({"exclude_columns": ["users.settings"], "hide_columns": ["users.ssn"],
        "reveal_columns": ["users.reset_token"]});
    let source = from.put("sources/default", listed).await;
    from.rule("r", "ON INSERT ON users").await;
    let mut export = from.get("export").await;
    assert_eq!(lists(&export["sources"]["default"]), lists(&source));

    to.put("sources/default", json!({"zone": "Europe/Oslo"})).await;
    let apply = async |query: &str, body: &Value| {
        to.server.post(&format!("/v1/apply{query}"), body.clone()).await
    };
    assert_eq!(apply("?dry_run=true", &export).await.expect(200)["changes"][0]["kind"], "source");
    assert_eq!(lists(&to.get("sources/default").await), json!([[], [], []]));
    apply("", &export).await.expect(200);
    assert_eq!(apply("", &export).await.expect(200)["changes"], json!([]));
    apply("?prune=true", &json!({"rules": export["rules"]})).await.expect(200);
    let applied = to.get("sources/default").await;
    assert_eq!((lists(&applied), &applied["zone"]), (lists(&source), &json!("Europe/Oslo")));
    to.write("INSERT INTO users (id, reset_token) VALUES (1, 'plain')").await;
    let row = &to.rows("r").await[0];
    assert_eq!(
        (json!([row["ssn"], row["reset_token"]]), row.get("settings")),
        (json!([HIDDEN, "plain"]), None)
    );

    // Its rules are compiled against the lists that come with them.
    export["rules"]["r"]["source"] = json!("ON INSERT ON users IF email IS NULL");
    apply("", &export).await.expect(200);
    export["sources"]["default"]["exclude_columns"] = json!(["users.email"]);
    apply("", &export).await.expect(422);
    export["rules"]["r"]["source"] = json!("ON INSERT ON users");
    apply("", &export).await.expect(200);
    let unknown = apply("", &json!({"sources": {"billing": {}}})).await;
    assert!(unknown.status == 422 && unknown.text.contains("put it first"), "{}", unknown.text);
}
