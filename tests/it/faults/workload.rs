//! An application, a mix of rules on it, and what its committed rows imply.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_postgres::{Client, NoTls};
use tokio_util::sync::CancellationToken;

use crate::harness::{Database, Receiver, Server, eventually};

const SCHEMA: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, writer int, total int, paid bool DEFAULT false);
    CREATE INDEX ON orders (writer, id) WHERE NOT paid;
    CREATE TABLE payments (order_id int PRIMARY KEY);
    CREATE TABLE clicks (id serial PRIMARY KEY, writer int);
    CREATE TABLE batches (id int, line int);
    CREATE SEQUENCE batch;
    CREATE TABLE loads (id serial, line int);
    CREATE TABLE effects (rule text, id int)";

/// A rule's name, its event, the id that it hands to its actions, and a query for the ids that it
/// must have fired for.
const RULES: [[&str; 4]; 8] = [
    ["big", "INSERT ON orders PER id IF total > 70", "id", "SELECT id FROM orders WHERE total > 70"],
    [
        "paid",
        "(INSERT ON orders PER id) FOLLOWED-BY (INSERT ON payments PER order_id) WITHIN {window}",
        "orders.id",
        "SELECT order_id FROM payments",
    ],
    [
        "marked",
        "UPDATE OF paid ON orders PER id IF total < 30",
        "id",
        "SELECT id FROM orders WHERE paid AND total < 30",
    ],
    [
        "timer",
        "1 second AFTER (INSERT ON orders IF total < 20) PER id",
        "orders.id",
        "SELECT id FROM orders WHERE total < 20",
    ],
    [
        "asks",
        "INSERT ON payments PER order_id IF (SELECT total % 2 = 0 FROM orders WHERE id = NEW.order_id)",
        "order_id",
        "SELECT id FROM orders JOIN payments ON order_id = id WHERE total % 2 = 0",
    ],
    [
        "seventh",
        "7 TIMES INSERT ON clicks PER writer",
        "clicks.id",
        "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY writer ORDER BY id) AS n FROM clicks) c
         WHERE n % 7 = 0",
    ],
    [
        "batch",
        "INSERT ON batches FOR EACH STATEMENT",
        "(SELECT min(id) FROM INSERTED)",
        "SELECT DISTINCT id FROM batches",
    ],
    ["loaded", "INSERT ON loads PER id IF line = 77", "id", "SELECT id FROM loads WHERE line = 77"],
];

pub struct Workload {
    pub database: Database,
    receiver: Receiver,
    /// How long an order waits for its payment.
    window: &'static str,
    stop: CancellationToken,
    writers: JoinSet<()>,
}

impl Workload {
    pub async fn new(database: Database, server: &Server, window: &'static str) -> Self {
        database.execute(SCHEMA).await;
        let receiver = Receiver::start(&[]).await;
        let retry = json!({"attempts": 50, "first_delay": "20 ms"});
        let mut hook = receiver.action();
        (hook["retry"], hook["ordered"]) = (retry.clone(), json!(true));
        let apply =
            json!({"kind": "sql", "sql": "INSERT INTO effects VALUES ($1, $2)", "retry": retry});
        server.put("/v1/actions/hook", hook).await.expect(201);
        server.put("/v1/actions/apply", apply).await.expect(201);
        let (stop, writers) = (CancellationToken::new(), JoinSet::new());
        let workload = Self { database, receiver, window, stop, writers };
        for n in 0..RULES.len() {
            let (path, body) = workload.rule(n, 0);
            server.put(&path, body).await.expect(201);
        }
        workload
    }

    /// A rule's path and body. Its editions differ, and fire alike.
    pub fn rule(&self, n: usize, edition: usize) -> (String, Value) {
        let [name, event, id, _] = RULES[n % RULES.len()];
        let event = event.replace("{window}", self.window);
        let source =
            format!("ON {event} DO hook['{name}', {id}, {edition}], apply['{name}', {id}]");
        (format!("/v1/rules/{name}"), json!({"source": source}))
    }

    /// Starts three writers, each of which pauses for up to `pause` between transactions.
    pub fn start(&mut self, seed: u64, pause: Duration) {
        for writer in 0..3 {
            let (url, random) = (self.database.url.clone(), StdRng::seed_from_u64(seed + writer));
            self.writers.spawn(write(url, writer, random, pause, self.stop.clone()));
        }
    }

    /// Stops the writers, and fails if any write was refused.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.writers).join_all().await;
    }

    /// Compares firings, SQL actions and webhooks with the committed rows, and gives a summary.
    pub async fn verify(&self, server: &Server) -> String {
        let client = self.database.connect().await;
        let implied = RULES.map(|[name, .., sql]| format!("SELECT '{name}', * FROM ({sql}) q"));
        let implied = pairs(&client, &implied.join(" UNION ALL ")).await;
        self.settle(server).await;
        assert_same("SQL actions", pairs(&client, "SELECT * FROM effects").await, &implied);

        let mut by_id = HashMap::new();
        let webhooks = self.receiver.wait_for(0).await;
        for webhook in &webhooks {
            let first = by_id.entry(&webhook.id).or_insert(webhook);
            assert_eq!(first.text, webhook.text, "a repeat is the same");
        }
        let sent = by_id.values().map(|webhook| &webhook.json["data"]["args"]);
        let sent = sent.map(|args| (args[0].as_str().unwrap().into(), args[1].as_i64().unwrap()));
        assert_same("webhooks", sent.collect(), &implied);

        for [name, ..] in RULES {
            let wanted = implied.iter().filter(|(rule, _)| rule == name).count();
            let stored = format!("SELECT count(*) FROM watchword.firings WHERE rule = '{name}'");
            assert_eq!(self.database.count(&stored).await, wanted as i64, "firings of {name}");
            let stats = &server.get(&format!("/v1/rules/{name}")).await.expect(200)["stats"];
            assert!(wanted > 0 && stats["firings"] == wanted, "{name}: {wanted} and {stats}");
        }
        let deliveries = self.database.count("SELECT count(*) FROM watchword.deliveries").await;
        assert_eq!(deliveries, 2 * implied.len() as i64);
        format!("{} firings, {} repeated webhooks", implied.len(), webhooks.len() - by_id.len())
    }

    async fn settle(&self, server: &Server) {
        let sync = async || (server.post("/v1/sync", json!({})).await.status == 200).then_some(());
        eventually("a sync", sync).await;
        let left = "SELECT (SELECT count(*) FROM watchword.deliveries WHERE state = 'pending') + partial_matches
            FROM watchword.rule_progress p JOIN watchword.rules r ON r.id = p.rule WHERE name = 'timer'";
        let mut last = i64::MAX;
        while last > 0 {
            let fewer = async || Some(self.database.count(left).await).filter(|now| *now < last);
            last = eventually("timers and deliveries", fewer).await;
        }
    }
}

async fn pairs(client: &Client, sql: &str) -> Vec<(String, i64)> {
    let rows = client.query(sql, &[]).await.unwrap();
    rows.iter().map(|row| (row.get(0), row.get::<_, i32>(1).into())).collect()
}

fn assert_same(what: &str, found: Vec<(String, i64)>, implied: &[(String, i64)]) {
    let mut excess = BTreeMap::<_, i32>::new();
    found.iter().for_each(|pair| *excess.entry(pair).or_default() += 1);
    implied.iter().for_each(|pair| *excess.entry(pair).or_default() -= 1);
    excess.retain(|_, count| *count != 0);
    assert!(excess.is_empty(), "{what}, too many (+) and too few (-): {excess:?}");
}

/// Only the end of its own connection, which only a crash causes, may fail a write.
async fn write(
    url: String,
    writer: u64,
    mut random: StdRng,
    pause: Duration,
    stop: CancellationToken,
) {
    while !stop.is_cancelled() {
        let Ok((client, connection)) = tokio_postgres::connect(&url, NoTls).await else {
            tokio::time::sleep(pause).await;
            continue;
        };
        tokio::spawn(connection);
        while !stop.is_cancelled() {
            if let Err(error) = client.batch_execute(&transaction(writer, &mut random)).await {
                assert!(
                    error.code().is_none_or(|code| code.code().starts_with("57P0")),
                    "{error:?}"
                );
                break;
            }
            tokio::time::sleep(pause.mul_f64(random.r#gen())).await;
        }
    }
}

fn transaction(writer: u64, random: &mut StdRng) -> String {
    // A crash may take back one writer's commits after they were visible.
    let mut sql = format!("BEGIN; SET LOCAL synchronous_commit = {};", writer != 0);
    for _ in 0..random.gen_range(1..4) {
        let statement = match random.gen_range(0..11) {
            0..3 => format!("INSERT INTO orders (writer, total) VALUES ({writer}, {})", random.gen_range(0..100)),
            3..6 => format!(
                "WITH marked AS (
                     UPDATE orders SET paid = true
                     WHERE id = (SELECT max(id) FROM orders WHERE writer = {writer} AND NOT paid) RETURNING id)
                 INSERT INTO payments SELECT id FROM marked"
            ),
            6..8 => format!(
                "INSERT INTO clicks (writer) SELECT {writer} FROM generate_series(1, {})",
                random.gen_range(1..6)
            ),
            8 => format!(
                "INSERT INTO batches SELECT (SELECT nextval('batch')), generate_series(1, {})",
                if random.gen_bool(0.02) { 6000 } else { 3 }
            ),
            9 => "INSERT INTO loads (line) SELECT generate_series(1, 150)".into(),
            // Later transactions commit meanwhile.
            _ => "SELECT pg_sleep(0.05)".into(),
        };
        sql += &match random.gen_bool(0.1) {
            true => format!("SAVEPOINT s; {statement}; ROLLBACK TO s;"),
            false => format!("{statement};"),
        };
    }
    sql + if random.gen_bool(0.1) { "ROLLBACK" } else { "COMMIT" }
}
