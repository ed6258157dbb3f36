//! `watchword tah`.

use tokio::process::Command;

use super::{READINGS, assert_says, cuts, put_rule, serve};
use crate::harness::Server;

/// The exit code, standard output and standard error. The editor turns 81 into 77.
async fn tah(server: &Server, args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    command
        .arg("tah")
        .args(args)
        .env("WATCHWORD_URL", &server.url)
        .env("WATCHWORD_TOKEN", &server.token);
    command.env("VISUAL", "sed -i -e 's/: 96,/: 77,/'").env("NO_PROXY", "127.0.0.1");
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[tokio::test]
async fn a_tah_is_generated_shown_and_edited() {
    let (database, server) = serve(READINGS).await;
    let stored = async || cuts(&server.get("/v1/tahs/readings.level").await.expect(200));
    let (code, drawn, _) = tah(&server, &["generate", "readings.level"]).await;
    assert_eq!((code, stored().await.as_str()), (0, "6 26 76 96"));
    let top = drawn.lines().find(|line| line.contains("very high")).unwrap();
    assert!(top.contains(">= 96") && top.contains('█'), "{drawn}");
    assert_eq!(tah(&server, &["show", "readings.level"]).await.1, drawn);
    assert_eq!(tah(&server, &["show"]).await.1, "readings.level, version 1, of readings (level)\n");

    put_rule(&server, "high", r#"ON INSERT ON readings IF level IS "very high""#).await;
    let (_, shown, note) =
        tah(&server, &["edit", "readings.level", "--cut", "very high", "90", "--dry-run"]).await;
    assert!(
        shown.contains("\n+ ON INSERT ON readings IF level >= 90") && note.contains("dry run"),
        "{shown}"
    );
    assert_eq!(tah(&server, &["edit", "readings.level"]).await.0, 0);
    assert_eq!(stored().await, "6 26 76 77");
    let (code, _, error) =
        tah(&server, &["edit", "readings.level", "--rename", "very high", "wild"]).await;
    assert!(code == 1 && error.contains("would break the rule \"high\""), "{error}");

    database.execute("UPDATE readings SET level = level * 2").await;
    let json = tah(&server, &["generate", "readings.level", "--json"]).await.1;
    assert_eq!(cuts(&serde_json::from_str(&json).unwrap()), "12 52 152 192");
    assert_says(&tah(&server, &["generate", "nothing"]).await.2.into(), "--table");

    let make = ["generate", "own", "--table", "readings", "--column", "level", "--profile", "p"];
    assert_eq!(tah(&server, &make).await.0, 0);
    let json = tah(&server, &["generate", "own", "--terms", "a,b", "--json"]).await.1;
    let own: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!((cuts(&own).as_str(), &own["profile"]), ("102", &"p".into()));
    server.post("/v1/tahs/own/rollback?version=9", serde_json::json!({})).await.expect(422);
}

#[tokio::test]
async fn long_generation_shows_its_stage() {
    let (_database, server) = serve(READINGS).await;
    let slow = "SELECT level FROM readings, pg_sleep(4)";
    let (code, _, stages) =
        tah(&server, &["generate", "slow", "--query", slow, "--terms", "a, b"]).await;
    assert!(code == 0 && stages.contains("slow: reading the rows"), "{stages}");
}
