//! Plants marks in rows and in our own secrets, uses everything, and looks for them everywhere.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use async_nats::jetstream::stream::Config;
use mail_parser::MessageParser;
use reqwest::Method;
use serde_json::{Value, json};

use super::{USERS, World};
use crate::harness::{Answer, Database, Nats, Receiver, SECRET, Security, Smtp, TOKEN, http};

const PREVIOUS: &str = "whsec_cHJldmlvdXMtcHJldmlvdXMtcHJldmlvdXMtcHJl";

const RULES: [(&str, &str); 9] = [
    (
        "names",
        "ON INSERT ON users DO chat[\"apiKey\"], page[\"apiKey\"], told[key => \"apiKey\", settings], summed[\"apiKey\"]",
    ),
    (
        "sends",
        "ON INSERT OR UPDATE OR DELETE ON users DO hook[email], mail[email], bus[email], whole, find[id]",
    ),
    ("far", "ON INSERT ON other:users DO hook"),
    ("waits", "ON INSERT ON users FOLLOWED-BY DELETE ON users WITHIN 1 day PER \"apiKey\""),
    (
        "lasts",
        "DEFINE INTERVAL busy AS users WHILE tokens_used > 0 PER \"apiKey\"; ON busy LASTS 1 day",
    ),
    ("alert", "ALERT users WHILE id = 1 PER \"apiKey\""),
    ("late", "ON 9 TIMES (INSERT ON users OCCURS AT at) PER (settings -> 'smtp' ->> 'password')"),
    ("fails", "ON INSERT ON users IF encrypted_password::int > 0"),
    ("fails_in_json", "ON INSERT ON users IF (settings -> 'smtp' ->> 'password')::int > 0"),
];

const BACKTEST: &str = "ON INSERT ON users PER \"apiKey\"";

/// The body for a route that takes one.
fn body(route: &str) -> Value {
    match route {
        "/v1/check" => json!({"source": "ON INSERT ON users IF id IS \"high\""}),
        "/v1/backtests" => json!({"source": "ON INSERT ON users"}),
        "/v1/query" => json!({"table": "users", "where": "id = 1", "at_least": 3}),
        "/v1/rules/{name}/try" | "/v1/rules/{name}/explain" => {
            json!({"table": "users", "row": {"id": 0, "at": "2030-01-01T00:00:00Z",
            "settings": {"smtp": {"password": "MARK-json"}}}})
        }
        "/v1/tahs/{name}" => {
            json!({"table": "users", "column": "id", "per": ["email"], "context": "spare", "generate": {}})
        }
        "/v1/tahs/{name}/edit" | "/v1/tahs/{name}/groups/{key}/edit" => {
            json!({"edits": [{"move_cut": {"node": "very high", "to": 29}}]})
        }
        "/v1/tahs/{name}/groups/{key}" => {
            json!({"root": {"children": [{"term": "a", "max": 5}, {"term": "very high", "min": 5}]}})
        }
        "/v1/silences/{name}" => json!({"key": ["nobody"], "for": "1 hour"}),
        "/v1/concepts/{name}" => {
            json!({"table": "users", "subject": "user_", "term": "new", "means": "id > 9"})
        }
        "/v1/firings/replay" => json!({"rule": "sends", "withheld": "paused"}),
        "/v1/firings/dismiss" => json!({"rule": "sends", "withheld": "gap"}),
        _ => json!({}),
    }
}

struct Search {
    world: World,
    http: reqwest::Client,
    marks: Vec<String>,
    /// The places that hold a mark, each with a text in which it was found.
    found: BTreeSet<(String, String)>,
}

impl Search {
    fn look(&mut self, place: &str, text: &str) {
        let lines = text.lines().filter(|line| self.marks.iter().any(|mark| line.contains(mark)));
        self.found.extend(lines.take(1).map(|line| (place.into(), line.into())));
    }

    /// Calls each route that the OpenAPI document opens to one of `roles`, for all that it can name.
    async fn call_all(
        &mut self,
        methods: &[&str],
        roles: &[&str],
        tokens: &[&str],
        backtest: &str,
    ) {
        let document = self.world.server.get("/openapi.json").await.expect(200);
        let mut routes = Vec::from_iter(document["paths"].as_object().unwrap());
        // A part of a resource is called before the resource is deleted.
        routes.sort_by_key(|(route, _)| route.matches('{').count() < 2);
        for &method in methods {
            for &(route, item) in &routes {
                if !roles.iter().any(|role| item[method]["x-role"] == *role) {
                    continue;
                }
                self.world.settle().await;
                let mut has_worked = false;
                for path in self.paths(route, backtest).await {
                    for token in tokens {
                        let (status, text) = self.call(method, &path, &body(route), token).await;
                        assert!(status < 500, "{method} {path}: {text}");
                        has_worked |= status < 300;
                        self.look(&format!("{method} {route}"), &text);
                    }
                    if method == "post" && route == "/v1/actions/{name}/pause" {
                        self.call(method, &path.replace("pause", "resume"), &json!({}), TOKEN)
                            .await;
                    }
                }
                if !has_worked {
                    self.found.insert((
                        format!("{method} {route} never worked"),
                        "give it what it needs".into(),
                    ));
                }
            }
        }
    }

    async fn paths(&self, route: &str, backtest: &str) -> Vec<String> {
        let Some((list, rest)) = route.split_once("/{") else { return vec![route.into()] };
        let (field, rest) = rest.split_once('}').unwrap();
        let rest = rest.replace("{key}", "a");
        let items = match list {
            "/v1/backtests" => vec![json!({"id": backtest})],
            _ => self.world.server.list(list).await,
        };
        // The rows of one statement fire alike.
        let step = if field == "id" { items.len().div_ceil(8).max(1) } else { 1 };
        let is_odd = |item: &Value| item["state"] == "dead" || item["paused"] == true;
        let items = items.iter().enumerate().filter(|(at, item)| at % step == 0 || is_odd(item));
        items.map(|(_, item)| format!("{list}/{}{rest}", item[field].as_str().unwrap())).collect()
    }

    async fn call(&self, method: &str, path: &str, body: &Value, token: &str) -> (u16, String) {
        let is_stream = path.ends_with("/stream");
        let url =
            format!("{}{path}{}", self.world.server.url, if is_stream { "?after=0" } else { "" });
        let method: Method = method.to_uppercase().parse().unwrap();
        let request = self.http.request(method, url).bearer_auth(token).json(body);
        let mut response = request.send().await.unwrap();
        let firings =
            if is_stream { self.world.server.list("/v1/firings").await.len() } else { usize::MAX };
        let mut text = String::new();
        while text.matches("\"rule_version\"").count() < firings
            && let Some(chunk) = response.chunk().await.unwrap()
        {
            text += &String::from_utf8_lossy(&chunk);
        }
        (response.status().as_u16(), text)
    }
}

/// Our schema, less the rows that rules have yet to judge or hold in a partial match.
async fn dump(database: &Database) -> String {
    let bin = "SELECT setting FROM pg_config WHERE name = 'BINDIR'";
    let bin: String = database.connect().await.query_one(bin, &[]).await.unwrap().get(0);
    let mut dump = Command::new(Path::new(&bin).join("pg_dump"));
    for table in ["log_?", "rule_state", "timer_rows", "\"message:\"*"] {
        dump.arg(format!("--exclude-table-data=watchword.{table}"));
    }
    let dump = dump.args(["--schema=watchword", &database.url]).output().unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    String::from_utf8(dump.stdout).unwrap()
}

/// Where marks are found. Without hiding, every column is revealed and an admin looks too.
async fn search(is_hiding: bool) -> BTreeSet<(String, String)> {
    let (nats, smtp, receiver, other) = tokio::join!(
        Nats::start(),
        Smtp::start(Security::StartTls),
        Receiver::start(&[]),
        Database::new()
    );
    // It is meant to get credentials, and repeats all that it gets.
    let echo = Receiver::start(&[]).await;
    echo.answers(Answer::Echo);
    let world = World::with("INSERT INTO users SELECT generate_series(1, 30)", |launch| {
        let launch = launch.env("SSL_CERT_FILE", smtp.certificate.path());
        launch.env("WATCHWORD_LOG", "watchword=trace").env("WATCHWORD_SECRET_WORD", "MARK-variable")
    })
    .await;
    other.execute(USERS).await;
    let config = Config { name: "out".into(), subjects: vec!["out".into()], ..Config::default() };
    let mut bus = nats.jetstream().await.create_stream(config).await.unwrap();

    world.put("streams/field", json!({})).await;
    let columns = [
        "users.encrypted_password",
        "users.\"apiKey\"",
        "users.settings",
        "watchword.\"message:field\".data",
    ];
    let revealed = |count: usize| &columns[..if is_hiding { 0 } else { count }];
    let url = other.url.replace("postgres@", "postgres:MARK-source@");
    let login = |mut action: Value| {
        (action["username"], action["password"]) = ("ops".into(), "hunter2".into());
        action
    };
    for (path, body) in [
        ("sources/default", json!({"reveal_columns": revealed(4)})),
        ("sources/other", json!({"url": url, "reveal_columns": revealed(3)})),
        (
            "actions/hook",
            json!({"kind": "webhook", "url": format!("{}/MARK-path?MARK-query", receiver.url),
            "secret": SECRET, "previous_secret": PREVIOUS,
            "headers": {"X-Given": "MARK-header", "X-Read": {"env": "WATCHWORD_SECRET_WORD"}}}),
        ),
        ("actions/whole", json!({"kind": "webhook", "url": receiver.url, "body": "[{{ data }}]"})),
        (
            "actions/mail",
            login(
                json!({"kind": "email", "url": smtp.url, "from": "a@example.com", "to": ["b@example.com"]}),
            ),
        ),
        ("actions/bus", login(json!({"kind": "nats", "url": nats.url, "subject": "out"}))),
        (
            "actions/refused",
            json!({"kind": "nats", "url": nats.url, "subject": "out", "password": "MARK-token", "retry": {"attempts": 1}}),
        ),
        (
            "actions/find",
            json!({"kind": "query", "table": "users", "where": "id = $id$", "then": "hook"}),
        ),
        ("tahs/ids", json!({"table": "users", "column": "id", "generate": {}})),
        (
            "tahs/keys",
            json!({"table": "users", "column": "apiKey", "root": {"children": [
            {"term": "a", "values": ["a"]}, {"term": "b", "values": ["b"]}]}}),
        ),
        (
            "tahs/each",
            json!({"table": "users", "column": "id", "per": ["email"], "generate": {"min_rows": 2}}),
        ),
        ("silences/quiet", body("/v1/silences/{name}")),
        ("actions/chat", json!({"kind": "slack", "url": format!("{}/MARK-slack-path", echo.url)})),
        (
            "actions/page",
            json!({"kind": "pagerduty", "url": echo.url, "routing_key": "MARK-routing"}),
        ),
        (
            "actions/told",
            json!({"kind": "webhook", "url": echo.url, "headers": {"X-Key": "Bearer MARK-echoed"},
            "body": "[{{ args }}, {{ env('WATCHWORD_SECRET_WORD') }}]"}),
        ),
        (
            "actions/summed",
            json!({"kind": "webhook", "url": echo.url, "digest": {"window": "1 ms"}}),
        ),
        ("concepts/new", body("/v1/concepts/{name}")),
        ("profiles/ops", json!({})),
        ("events/joined", json!({"source": "DEFINE EVENT joined AS INSERT ON users"})),
    ] {
        world.put(path, body).await;
    }
    for (name, source) in RULES {
        world.rule(name, source).await;
    }
    let (viewer, operator) = (world.token("viewer").await, world.token("operator").await);
    let made = world.get("actions/whole/secret").await["secret"].as_str().unwrap().to_owned();

    other.execute("INSERT INTO users VALUES (1)").await;
    world.write("INSERT INTO users VALUES (31); UPDATE users SET email = 'b' WHERE id = 1").await;
    world.settle().await;
    world.server.post("/v1/rules/sends/pause", json!({})).await.expect(200);
    world.write("INSERT INTO users (id, at) VALUES (32, '2001-01-01Z'); DELETE FROM users WHERE id = 31").await;
    let message =
        json!([{"source": "x", "seq": 1, "kind": "discrete", "data": {"token": "MARK-message"}}]);
    world.server.post("/v1/streams/field/messages", message).await.expect(200);
    world.server.post("/v1/actions/refused/invoke", json!({})).await;
    world.settle().await;
    let backtest = world.backtest(BACKTEST).await;

    let secrets = [SECRET, PREVIOUS, &made].map(|secret| secret.trim_start_matches("whsec_"));
    let marks = secrets.into_iter().chain(["MARK", "hunter2", TOKEN, &viewer, &operator]);
    let mut search = Search {
        world,
        http: http(),
        marks: marks.map(String::from).collect(),
        found: BTreeSet::new(),
    };
    search.look("dump", &dump(&search.world.database).await);
    if !is_hiding {
        search.call_all(&["get"], &["admin"], &[TOKEN], &backtest).await;
    }
    // The second look sees what the writes have led to.
    let methods = ["get", "put", "post", "get", "delete"];
    let methods = &methods[..if is_hiding { 5 } else { 3 }];
    search.call_all(methods, &["viewer", "operator"], &[&viewer, &operator], &backtest).await;
    search.world.settle().await;

    for sent in receiver.wait_for(7).await {
        let is_query = sent.json["data"]["args"][0].is_array();
        let kind = if sent.json.is_array() {
            "template"
        } else if is_query {
            "query action"
        } else {
            "webhook"
        };
        search.look(kind, &sent.text);
    }
    for mail in smtp.received() {
        search.look(
            "mail",
            &MessageParser::default().parse(&mail.data).unwrap().body_text(0).unwrap(),
        );
    }
    for number in 1..=bus.info().await.unwrap().state.messages {
        let message = bus.get_raw_message(number).await.unwrap();
        search.look("nats", &String::from_utf8_lossy(&message.payload));
    }
    search.look("dump", &dump(&search.world.database).await);
    search.look("log", &search.world.server.log());
    search.found
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn no_mark_is_in_any_reply_body_log_export_or_dump() {
    assert_eq!(search(true).await, BTreeSet::new());
}

#[tokio::test]
#[cfg_attr(not(nats_server), ignore = "needs nats-server")]
async fn the_same_search_finds_the_marks_without_hiding() {
    let found = BTreeSet::from_iter(search(false).await.into_iter().map(|(place, _)| place));
    let expected = [
        "dump",
        "get /v1/actions/{name}/secret",
        "get /v1/alerts",
        "get /v1/alerts/{id}",
        "get /v1/backtests/{id}",
        "get /v1/backtests/{id}/firings",
        "get /v1/deliveries",
        "get /v1/deliveries/{id}",
        "get /v1/firings",
        "get /v1/firings/stream",
        "get /v1/firings/{id}",
        "get /v1/rules/{name}/errors",
        "get /v1/rules/{name}/late",
        "get /v1/rules/{name}/partial",
        "get /v1/rules/{name}/trace",
        "get /v1/status",
        "get /v1/streams/{name}/messages",
        "get /v1/tahs/{name}/values",
        "mail",
        "nats",
        "post /v1/alerts/{id}/ack",
        "post /v1/alerts/{id}/unack",
        "post /v1/query",
        "post /v1/rules/{name}/explain",
        "post /v1/rules/{name}/try",
        "query action",
        "template",
        "webhook",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}
