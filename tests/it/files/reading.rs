//! Files as people save them.

use super::{Dir, export, serve};

const RULE: &str = "-- Café\nON INSERT ON readings\nIF note = 'é' DO hook[id]\n";
const HOOK: &str = "{\n\"kind\": \"webhook\",\n\"url\": \"http://127.0.0.1:9/é\"\n}\n";

#[tokio::test]
async fn however_they_are_saved_they_say_the_same() {
    let (_database, server) = serve().await;
    Dir::with(&[("rules/café.ww", RULE), ("actions/hook.json", HOOK)])
        .run(&server, "apply")
        .await
        .ok();
    let savers: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("{}  \n\n", text.trim_end()).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for save in savers {
        let beside = ["Rules/.DS_Store", "Rules/Thumbs.db", "Rules/café.ww~", "Rules/a.scenario"];
        let dir = Dir::with(&beside.map(|path| (path, "?")));
        dir.write("Rules/cafe\u{301}.WW", save(RULE));
        dir.write("ACTIONS/hook.Json", save(HOOK));
        assert_eq!(dir.run(&server, "apply --prune").await.ok().out, "");
    }
}

#[tokio::test]
async fn a_slip_is_named_with_its_file_and_line() {
    let (_database, server) = serve().await;
    let nothing = export(&server).await;
    let concept = br#"{"table": "readings", "subject": "s", "term": "t",
        "means": "levle > 1"}"#;
    for (path, bytes, message) in [
        ("rules/a.ww", &b"ON INSERT\nON caf\xe9"[..], "a.ww: line 2 is not UTF-8"),
        ("rules/a.ww", b"", "a.ww"),
        ("rules/a.ww.txt", b"", "a.ww.txt: files in rules/ end in .ww"),
        ("rules/old/r.ww", b"", "both define the rule \"r\""),
        (
            "actions/a.json",
            b"{\n\"kind\": \"sql\",\n}",
            "a.json:3: this is not JSON: trailing comma",
        ),
        ("actions/a.json", b"{\"kind\": \"sql\",\n\"SQL\": \"SELECT\"}", "a.json:2: "),
        ("rules/a.ww", b"ON INSERT ON alerts DO hook", "add the file actions/hook.json"),
        (
            "profiles/p.json",
            b"{\n\"relaxation_level\": 1.0}",
            "p.json:2: relaxation_level: invalid type: floating point `1.0`, expected a whole number",
        ),
        ("concepts/c.json", concept, "c.json:2: means: "),
        ("events/e.ww", b"DEFINE EVENT f AS INSERT ON alerts", "e.ww:1:14"),
        ("watchword.json", b"{}", "it must hold {\"format\": 1}"),
    ] {
        let dir = Dir::with(&[("rules/r.ww", "ON INSERT ON alerts")]);
        dir.write(path, bytes);
        dir.run(&server, "apply").await.fails(message);
    }
    assert_eq!(export(&server).await, nothing);
}

#[tokio::test]
async fn a_term_is_the_same_however_its_accents_are_stored() {
    let (_database, server) = serve().await;
    let tah = r#"{"table": "readings", "column": "level", "generate": {"terms": ["calme", "agite\u0301"]}}"#;
    let concept = r#"{"table": "readings", "subject": "mer", "term": "démontée", "means": "level IS \"agité\""}"#;
    let rule = "ON INSERT ON readings IF mer IS \"DE\u{301}monte\u{301}e\"";
    let dir = Dir::with(&[("tahs/t.json", tah), ("concepts/c.json", concept), ("r.ww", rule)]);
    dir.run(&server, "apply").await.ok();
    assert_eq!(super::rule(&server, "r").await["exact"], "ON INSERT ON readings IF level >= 51");
}
