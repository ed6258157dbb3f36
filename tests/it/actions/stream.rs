//! Firings as server-sent events, and `watchword tail`.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::World;
use crate::harness::{Launch, TOKEN};

struct Events {
    response: reqwest::Response,
    text: String,
}

impl Events {
    async fn open(world: &World, token: &str, query: &str, last: &str) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .timeout(std::time::Duration::from_secs(60))
            .build()
            .unwrap();
        let request = http.get(format!("{}/v1/firings/stream?{query}", world.server.url));
        let response =
            request.bearer_auth(token).header("last-event-id", last).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, text: String::new() }
    }

    /// The next event's id and firing, or nothing at the stream's end.
    async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            while let Some(end) = self.text.find("\n\n") {
                let event: String = self.text.drain(..end + 2).collect();
                let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
                if let Some(data) = field("data: ") {
                    return Some((
                        field("id: ").unwrap().into(),
                        serde_json::from_str(data).unwrap(),
                    ));
                }
            }
            self.text
                .push_str(std::str::from_utf8(&self.response.chunk().await.unwrap()?).unwrap());
        }
    }

    async fn number(&mut self) -> Value {
        self.next().await.unwrap().1["events"][0]["new"]["n"].clone()
    }
}

#[tokio::test]
async fn a_stream_resumes_without_a_gap_and_ends_with_its_token_or_the_server() {
    let mut world = World::new().await;
    world.rule("all", "ON INSERT ON t PER k").await;
    world.rule("other", "ON INSERT ON t IF n > 400").await;
    world.write("INSERT INTO t VALUES (0, 0)").await;
    let viewer = world.put("/v1/tokens/v", json!({"role": "viewer"})).await;
    let mut live = Events::open(&world, viewer["token"].as_str().unwrap(), "rule=all", "").await;
    world.write("INSERT INTO t VALUES (1, 1)").await;
    let (id, firing) = live.next().await.unwrap();
    assert_eq!(firing, world.server.list("/v1/firings").await[1]);
    world.server.delete("/v1/tokens/v").await.expect(204);
    world.write("INSERT INTO t SELECT n, n FROM generate_series(2, 450) n").await;
    assert_eq!(live.next().await, None);

    let mut resumed = Events::open(&world, TOKEN, "rule=all", &id).await;
    for n in 2..=450 {
        assert_eq!(resumed.number().await, n);
    }
    assert_eq!(
        Events::open(&world, TOKEN, "key=7", firing["id"].as_str().unwrap()).await.number().await,
        7
    );
    world.server.get("/v1/firings/stream?after=nonsense").await.expect(400);
    world.server.stop().await;
    assert_eq!(resumed.next().await, None);
    assert!(!world.server.log().contains("cut short"));
}

#[tokio::test]
async fn tail_goes_on_across_a_restart_and_misses_nothing() {
    let mut world = World::new().await;
    world.rule("r", "ON INSERT ON t PER k").await;
    world.write("INSERT INTO t VALUES (0, 0, E'\\x1b[2J\\n')").await;
    let url = world.server.url.clone();
    let tail = |args: &str| {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_watchword"));
        command.args(args.split(' ')).envs([
            ("WATCHWORD_URL", &*url),
            ("WATCHWORD_TOKEN", TOKEN),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    let oldest = String::from_utf8(
        tail("tail --after 0 --count 1").wait_with_output().await.unwrap().stdout,
    )
    .unwrap();
    let summary = r#"  r  [0]  insert public.t {"k":0,"n":0,"note":"\u001b[2J\n"}"#;
    assert!(oldest.ends_with(&format!("{summary}\n")), "{oldest}");
    assert_eq!(tail("tail --after nonsense").wait().await.unwrap().code(), Some(1));

    let mut follower = tail("tail --json --count 2");
    let mut notes = BufReader::new(follower.stderr.take().unwrap()).lines();
    assert!(notes.next_line().await.unwrap().unwrap().starts_with("Following"));
    world.server.stop().await;
    world.database.execute("INSERT INTO t VALUES (1, 1), (2, 2)").await;
    world.server = Launch::on(&world.database.url)
        .env("WATCHWORD_LISTEN", &url["http://".len()..])
        .start()
        .await;
    let output = follower.wait_with_output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let printed =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(printed, world.server.list("/v1/firings").await[1..]);
    assert!(output.status.success() && printed.len() == 2);
}
