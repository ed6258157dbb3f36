//! What is exported can be applied: here, on another database, and by a later release.

use std::path::Path;

use serde_json::{Value, json};

use super::{Dir, export, files_in, rule, serve};
use crate::harness::{Receiver, SECRET, Server};

async fn exacts(server: &Server) -> Vec<[Value; 2]> {
    let rules = server.list("/v1/rules").await;
    rules.iter().map(|rule| ["name", "exact"].map(|field| rule[field].clone())).collect()
}

#[tokio::test]
async fn an_export_means_the_same_on_a_database_with_other_rows() {
    let (_database, server) = serve().await;
    let of =
        |what: &str, columns: Value| json!({"table": "readings", what: columns, "generate": {}});
    let text = |source: &str| json!({"source": source});
    for (path, body) in [
        ("actions/log", json!({"kind": "sql", "sql": "SELECT $1::int", "timeout": "90 seconds"})),
        ("profiles/pilot", json!({"not_relaxable": ["note"]})),
        ("tahs/places", of("columns", json!(["lat", "lon"]))),
        ("tahs/pairs", of("columns", json!(["id", "level"]))),
        ("tahs/notes", of("column", json!("note"))),
        ("tahs/times", json!({"query": "SELECT level * $n$ FROM readings", "generate": {}})),
        (
            "concepts/bad",
            json!({"table": "readings", "subject": "day", "term": "bad", "means": "level IS \"high\""}),
        ),
        ("events/bad", text("DEFINE EVENT bad AS INSERT ON readings IF day IS \"bad\"")),
        ("rules/Bad", text("ON bad DO log[id]")),
        ("rules/bad", text("-- Near enough\nON bad IF level APPROXIMATELY 95\n")),
        (
            "rules/..%2F%C3%A9%20%3F",
            text("ON INSERT ON readings IF level * 2 IS \"low\" USE-TAH times(2)"),
        ),
    ] {
        server.put(&format!("/v1/{path}"), body).await.expect(201);
    }
    let edits = json!({"edits": [{"move_cut": {"node": "medium", "to": 77}}]});
    server.post("/v1/tahs/times(2)/edit", edits).await.expect(200);

    let dir = Dir::with(&[]);
    dir.run(&server, "export --dry-run").await.ok();
    assert!(dir.files().is_empty());
    dir.run(&server, "export").await.ok();
    assert_eq!(dir.files()["rules/%42ad.ww"], "ON bad DO log[id]");
    assert!(dir.files().contains_key("rules/%2E.%2Fé %3F.ww"));
    assert_eq!(dir.run(&server, "apply --prune").await.ok().out, "");
    assert_eq!(dir.run(&server, "export").await.ok().out, "");

    let (database, other) = serve().await;
    database.execute("TRUNCATE readings").await;
    dir.run(&other, "apply").await.ok();
    assert_eq!(exacts(&other).await, exacts(&server).await);
    assert_eq!(dir.run(&other, "apply --prune").await.ok().out, "");
    let again = Dir::with(&[]);
    again.run(&other, "export").await.ok();
    assert_eq!(again.files(), dir.files());

    // A tree that was exported before its template changed does not come back.
    dir.write(
        "tahs/times.json",
        r#"{"query": "SELECT level * $n$ + 1000 FROM readings", "generate": {}}"#,
    );
    assert!(dir.run(&server, "apply").await.ok().out.contains("update tah times(2)"));
    let stale = dir.run(&server, "apply --prune").await.ok();
    assert!(stale.out.is_empty() && stale.err.contains("times has changed"), "{}", stale.out);
}

#[tokio::test]
async fn no_secret_is_exported_and_none_is_lost() {
    let ((_database, server), receiver) = (serve().await, Receiver::start(&[]).await);
    let mut hook = receiver.action();
    hook["headers"] =
        json!({"Authorization": "Bearer hunter2", "X-Key": {"env": "WATCHWORD_SECRET_K"}});
    server.put("/v1/actions/hook", hook).await.expect(201);
    let dir = Dir::with(&[]);
    assert!(dir.run(&server, "export").await.ok().err.contains("without its secret"));
    let text = dir.files()["actions/hook.json"].clone();
    assert!(!text.contains(SECRET) && !text.contains("hunter2") && text.contains("SECRET_K"));

    let mut edited: Value = serde_json::from_str(&text).unwrap();
    edited["headers"].as_object_mut().unwrap().shift_remove("X-Key");
    dir.write("actions/hook.json", edited.to_string());
    let applied = dir.run(&server, "apply").await.ok();
    assert!(applied.out == "update action hook\n" && !applied.err.contains("warning"));
    server.post("/v1/actions/hook/invoke", json!({})).await;
    let webhook = &receiver.wait_for(1).await[0];
    assert!(webhook.verified && webhook.headers["authorization"] == "Bearer hunter2");

    edited["secret"] = "whsec_bmV3LXNlY3JldC1uZXctc2VjcmV0LW5ldy1zZWNyZXQ=".into();
    dir.write("actions/hook.json", edited.to_string());
    let shown = dir.run(&server, "apply --dry-run").await.ok().out;
    assert_eq!(shown, "update action hook\n    a secret changes\n");

    dir.write("actions/hook.json", &text);
    server.delete("/v1/actions/hook").await.expect(204);
    let warned = dir.run(&server, "apply").await.ok().err;
    assert!(warned.contains("signs with a new secret") && warned.contains("headers.Authorization"));
    assert!(export(&server).await["actions"]["hook"]["headers"]["Authorization"].is_null());
}

#[tokio::test]
async fn an_export_writes_each_file_where_it_is_and_prunes_on_request() {
    let (_database, server) = serve().await;
    let dir = Dir::with(&[("Rules/team/a.ww", "ON INSERT ON alerts"), ("README.md", "Ours")]);
    dir.run(&server, "apply").await.ok();
    server.put("/v1/rules/a", json!({"source": "ON INSERT ON alerts IF id > 1"})).await.expect(200);
    server.put("/v1/rules/b", json!({"source": "ON DELETE ON alerts"})).await.expect(201);
    let written = dir.run(&server, "export").await.ok().out;
    assert_eq!(written, "update ./Rules/team/a.ww\ncreate ./Rules/b.ww\n");
    server.delete("/v1/rules/a").await.expect(204);
    assert_eq!(dir.run(&server, "export").await.ok().out, "");
    dir.run(&server, "export --prune").await.ok();
    assert_eq!(
        Vec::from_iter(dir.files().into_keys()),
        ["README.md", "Rules/b.ww", "watchword.json"]
    );
}

/// The folder is as the first release exported it. Never change it; add one for a new format.
#[tokio::test]
async fn format_1_opens() {
    let (_database, server) = serve().await;
    let dir = Dir::with(&[]);
    let kept = files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/files/format-1"));
    kept.iter().for_each(|(path, text)| dir.write(path, text));
    assert!(!dir.run(&server, "apply").await.ok().err.contains("left out"));
    let exact = rule(&server, "alarm").await["exact"].as_str().unwrap().to_owned();
    assert!(exact.contains("level >= 50") && exact.contains("level * 2 >= 102"), "{exact}");
    let stored = export(&server).await;
    let kinds = ["actions", "profiles", "tahs", "concepts", "events", "rules"];
    assert_eq!(kinds.map(|kind| stored[kind].as_object().unwrap().len()), [5, 1, 4, 1, 1, 1]);

    dir.write("watchword.json", r#"{"format": 99}"#);
    for command in ["apply", "export"] {
        dir.run(&server, command).await.fails("in format 99");
    }
}
