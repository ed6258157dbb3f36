//! `watchword demo`, `check` and `test`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{PAIR, World};
use crate::harness::TOKEN;

fn watchword(folder: &tempfile::TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_watchword"));
    command.current_dir(folder.path()).kill_on_drop(true);
    command
}

#[tokio::test]
async fn the_demo_shows_its_rules_and_fires_each_and_ones_own_insert() {
    let folder = tempfile::tempdir().unwrap();
    let mut demo = watchword(&folder)
        .args(["demo", "--seconds", "60"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut wanted = vec![
        "is generated",
        "IS \"very high\"",
        "wind_speed >= ",
        "fired gale_in_fog",
        "fired storm_delay",
        "fired bad_run",
        "fired rough",
        "resolved rough",
        "YOU: wind 60",
    ];
    while !wanted.is_empty() {
        let line = lines
            .next_line()
            .await
            .unwrap()
            .unwrap_or_else(|| panic!("it never printed {wanted:?}"));
        wanted.retain(|text| !line.contains(text));
        if line.contains("INSERT INTO") {
            assert!(
                Command::new("sh")
                    .args(["-c", &line])
                    .stdout(Stdio::null())
                    .status()
                    .await
                    .unwrap()
                    .success()
            );
        }
    }
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(demo.id().unwrap().cast_signed()),
        nix::sys::signal::SIGINT,
    )
    .unwrap();
    assert!(demo.wait().await.unwrap().success());
    assert!(
        watchword(&folder)
            .args(["demo", "--seconds", "0"])
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn check_prints_the_exact_form_or_points_at_the_fault() {
    let (world, folder) = (World::new(PAIR).await, tempfile::tempdir().unwrap());
    let check = async |text: &[u8], flags: &[&str]| {
        std::fs::write(folder.path().join("r.ww"), text).unwrap();
        let mut command = watchword(&folder);
        command
            .args(["check", "r.ww"])
            .args(flags)
            .env("WATCHWORD_URL", &world.server.url)
            .env("WATCHWORD_TOKEN", TOKEN);
        let output = command.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    };
    let windows: Vec<u8> =
        "\u{feff}on insert on a\r\nif n>1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(check(&windows, &[]).await, (0, "ON INSERT ON a IF n > 1\n".into(), String::new()));

    let (code, stdout, stderr) = check(b"ON INSERT ON a\nIF nn > 1", &[]).await;
    assert_eq!((code, stdout.as_str()), (1, ""));
    assert!(
        stderr.contains("r.ww:2:4") && stderr.contains("^^") && stderr.contains("did you mean n?"),
        "{stderr}"
    );
    let (code, stdout, _) = check(b"ON INSERT ON a\nIF nn > 1", &["--json"]).await;
    assert_eq!(
        (
            code,
            &serde_json::from_str::<serde_json::Value>(&stdout).unwrap()["diagnostics"][0]["line"]
        ),
        (1, &2.into())
    );
    assert_eq!(check(b"ON INSERT ON a\nIF nn > 1", &["--syntax-only"]).await.0, 0);
    assert_eq!(check(b"", &["--no-such-flag"]).await.0, 2);
}

#[tokio::test]
async fn test_passes_the_examples_and_fails_a_scenario_that_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    assert!(watchword(&folder).args(["test", examples]).output().await.unwrap().status.success());
    let unexpected = "CREATE TABLE a (n int); RULE $$ON INSERT ON a$$; SCENARIO 'quiet'; INSERT INTO a VALUES (1);";
    std::fs::write(folder.path().join("a.scenario"), unexpected).unwrap();
    let output = watchword(&folder).args(["test", "a.scenario"]).output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(1) && text.contains("quiet"), "{text}");
}
