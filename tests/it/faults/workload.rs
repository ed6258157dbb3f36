//! An application in each place, a mix of rules on them, and what their committed rows imply.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use rand::prelude::*;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_postgres::{Client, NoTls};
use tokio_util::sync::CancellationToken;

use crate::harness::{Answer, Database, Receiver, Server, eventually};

const SCHEMA: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, writer int, total int, paid bool DEFAULT false);
    CREATE INDEX ON orders (writer, id) WHERE NOT paid;
    CREATE TABLE payments (order_id int PRIMARY KEY);
    CREATE TABLE clicks (id serial PRIMARY KEY, writer int);
    CREATE TABLE batches (id int, line int);
    CREATE SEQUENCE batch;
    CREATE TABLE loads (id serial, line int);
    CREATE TABLE effects (rule text, id int)";

pub const HOME: &str = "default";
pub const EAST: &str = "east";
pub const PLANT: &str = "plant";

/// So that every rule fires, however short the run.
const FIRST_ROWS: &str = "
    INSERT INTO orders (total) VALUES (10), (80); UPDATE orders SET paid = true; INSERT INTO payments VALUES (1), (2);
    INSERT INTO clicks (writer) SELECT 0 FROM generate_series(1, 7);
    INSERT INTO batches VALUES (nextval('batch'), 1); INSERT INTO loads (line) VALUES (77)";

const ORDERS: &str = "SELECT id FROM orders";
const PAYMENTS: &str = "SELECT order_id FROM payments";

/// Where a rule on one place runs, its name, its event with `@` for that place, the id that it hands
/// to its actions, and a query for the ids that it must have fired for.
const LOCAL_RULES: [(&[&str], [&str; 4]); 8] = [
    (
        &[HOME, PLANT],
        ["big", "INSERT ON @orders PER id IF total > 70", "id", "SELECT id FROM orders WHERE total > 70"],
    ),
    (
        &[HOME, EAST, PLANT],
        [
            "paid",
            "(INSERT ON @orders PER id) FOLLOWED-BY (INSERT ON @payments PER order_id) WITHIN {window}",
            "orders.id",
            PAYMENTS,
        ],
    ),
    (
        &[HOME],
        [
            "marked",
            "UPDATE OF paid ON @orders PER id IF total < 30",
            "id",
            "SELECT id FROM orders WHERE paid AND total < 30",
        ],
    ),
    (
        &[HOME, EAST, PLANT],
        [
            "timer",
            "1 second AFTER (INSERT ON @orders IF total < 20) PER id",
            "orders.id",
            "SELECT id FROM orders WHERE total < 20",
        ],
    ),
    (
        &[HOME, EAST],
        [
            "asks",
            "INSERT ON @payments PER order_id IF (SELECT total % 2 = 0 FROM orders WHERE id = NEW.order_id)",
            "order_id",
            "SELECT id FROM orders JOIN payments ON order_id = id WHERE total % 2 = 0",
        ],
    ),
    (
        &[HOME, EAST, PLANT],
        [
            "seventh",
            "7 TIMES INSERT ON @clicks PER writer",
            "clicks.id",
            "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY writer ORDER BY id) AS n FROM clicks) c
             WHERE n % 7 = 0",
        ],
    ),
    (
        &[HOME, EAST],
        [
            "batch",
            "INSERT ON @batches FOR EACH STATEMENT",
            "(SELECT min(id) FROM INSERTED)",
            "SELECT DISTINCT id FROM batches",
        ],
    ),
    (
        &[HOME, EAST],
        ["loaded", "INSERT ON @loads PER id IF line = 77", "id", "SELECT id FROM loads WHERE line = 77"],
    ),
];

type Pair = (&'static str, &'static str);

/// Rules over two places, which fire for the ids that both queries give. None depends on the order of
/// writes at different places, which no clock can tell for sure.
const JOINING_RULES: [(&str, &str, [Pair; 2]); 3] = [
    (
        "two_sources",
        "(INSERT ON orders PER id) AS x AND (INSERT ON east:payments PER order_id) WITHIN {window}",
        [(HOME, ORDERS), (EAST, PAYMENTS)],
    ),
    (
        "rows_of_a_site",
        "(INSERT ON orders PER id) AS x AND (INSERT ON plant:payments PER order_id) WITHIN {window}",
        [(HOME, ORDERS), (PLANT, PAYMENTS)],
    ),
    (
        "matches_of_a_site",
        "(INSERT ON east:orders PER id) AS x AND
         ((INSERT ON plant:orders PER id) FOLLOWED-BY (INSERT ON plant:payments PER order_id) WITHIN {window}){1-}
         WITHIN {window}",
        [(EAST, ORDERS), (PLANT, PAYMENTS)],
    ),
];

struct Rule {
    name: String,
    event: String,
    id: &'static str,
    /// A query in each of its places. It must have fired for the ids that all of them give.
    queries: Vec<(&'static str, &'static str)>,
}

fn every_rule() -> impl Iterator<Item = Rule> {
    let local = LOCAL_RULES.into_iter().flat_map(|(places, [name, event, id, sql])| {
        places.iter().map(move |&place| {
            let prefix = if place == HOME { String::new() } else { format!("{place}:") };
            let (name, event) = (format!("{place}_{name}"), event.replace('@', &prefix));
            Rule { name, event, id, queries: vec![(place, sql)] }
        })
    });
    local.chain(JOINING_RULES.map(|(name, event, queries)| Rule {
        name: name.into(),
        event: event.into(),
        id: "x.id",
        queries: queries.into(),
    }))
}

pub struct Workload {
    places: BTreeMap<&'static str, Database>,
    rules: Vec<Rule>,
    receiver: Receiver,
    digests: Receiver,
    /// How long an order waits for its payment.
    window: &'static str,
    stop: CancellationToken,
    writers: JoinSet<()>,
}

impl Workload {
    /// Puts the rules whose places are all given, by their names as sources.
    pub async fn new(
        places: BTreeMap<&'static str, Database>,
        server: &Server,
        window: &'static str,
    ) -> Self {
        for database in places.values() {
            database.execute(SCHEMA).await;
        }
        let receiver = Receiver::start(&[]).await;
        let retry = json!({"attempts": 50, "first_delay": "20 ms"});
        let mut hook = receiver.action();
        (hook["retry"], hook["ordered"]) = (retry.clone(), json!(true));
        let apply =
            json!({"kind": "sql", "sql": "INSERT INTO effects VALUES ($1, $2)", "retry": retry});
        server.put("/v1/actions/hook", hook).await.expect(201);
        server.put("/v1/actions/apply", apply).await.expect(201);
        let (digests, mut sum) =
            (Receiver::start(&[Answer::Status(500); 3]).await, json!({"retry": retry}));
        (sum["kind"], sum["url"]) = (json!("webhook"), json!(digests.url));
        sum["digest"] = json!({"window": "700 ms", "max": 10_000});
        server.put("/v1/actions/sum", sum).await.expect(201);
        let (stop, writers) = (CancellationToken::new(), JoinSet::new());
        let fits = |rule: &Rule| rule.queries.iter().all(|(place, _)| places.contains_key(place));
        let rules = every_rule().filter(fits).collect();
        let workload = Self { places, rules, receiver, digests, window, stop, writers };
        for (n, rule) in workload.rules.iter().enumerate() {
            let (path, body) = workload.rule(n, 0);
            let reply = server.put(&path, body).await.expect(201);
            if let Some(sends) = rule.name.strip_suffix("_of_a_site") {
                assert_eq!(reply["split"][0]["sends"], sends);
            }
        }
        for database in workload.places.values() {
            database.execute(FIRST_ROWS).await;
        }
        workload
    }

    pub fn home(&self) -> &Database {
        &self.places[HOME]
    }

    /// A rule's path and body. Its editions differ, and fire alike.
    pub fn rule(&self, n: usize, edition: usize) -> (String, Value) {
        let Rule { name, event, id, .. } = &self.rules[n % self.rules.len()];
        let event = event.replace("{window}", self.window);
        let source = format!(
            "ON {event} DO hook['{name}', {id}, {edition}], apply['{name}', {id}], sum['{name}', {id}]"
        );
        (format!("/v1/rules/{name}"), json!({"source": source}))
    }

    /// Starts three writers in each place, each of which pauses for up to `pause` between transactions.
    pub fn start(&mut self, seed: u64, pause: Duration) {
        let mut seeds = StdRng::seed_from_u64(seed);
        for database in self.places.values() {
            for writer in 0..3 {
                let (url, random) = (database.url.clone(), StdRng::seed_from_u64(seeds.r#gen()));
                self.writers.spawn(write(url, writer, random, pause, self.stop.clone()));
            }
        }
    }

    /// Stops the writers, and fails if any write was refused.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.writers).join_all().await;
    }

    /// Compares firings, SQL actions and webhooks with the committed rows, and gives a summary.
    pub async fn verify(&self, server: &Server) -> String {
        let (client, implied) = (self.home().connect().await, self.implied().await);
        self.settle(server).await;
        assert_same("SQL actions", pairs(&client, "SELECT * FROM effects").await, &implied);

        let pair =
            |it: &Value| (it["args"][0].as_str().unwrap().into(), it["args"][1].as_i64().unwrap());
        let (sent, repeats) = each_once(&self.receiver).await;
        assert_same("webhooks", sent.iter().map(pair).collect(), &implied);
        let (digests, _) = each_once(&self.digests).await;
        let listed = digests.iter().flat_map(|it| it["firings"].as_array().unwrap());
        assert_same("digests", listed.map(pair).collect(), &implied);
        assert_eq!(
            digests.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(),
            implied.len() as u64
        );

        for Rule { name, .. } in &self.rules {
            let wanted = implied.iter().filter(|(rule, _)| rule == name).count();
            let stored = format!("SELECT count(*) FROM watchword.firings WHERE rule = '{name}'");
            assert_eq!(self.home().count(&stored).await, wanted as i64, "firings of {name}");
            let stats = &server.get(&format!("/v1/rules/{name}")).await.expect(200)["stats"];
            assert!(wanted > 0 && stats["firings"] == wanted, "{name}: {wanted} and {stats}");
        }
        let deliveries = self
            .home()
            .count("SELECT count(*) FROM watchword.deliveries WHERE action IN ('hook', 'apply')")
            .await;
        assert_eq!(deliveries, 2 * implied.len() as i64);
        format!(
            "{} firings in {} digests, {repeats} repeated webhooks",
            implied.len(),
            digests.len()
        )
    }

    /// Each rule's name with each id that it must have fired for.
    async fn implied(&self) -> Vec<(String, i64)> {
        let mut implied = Vec::new();
        for Rule { name, queries, .. } in &self.rules {
            let mut answers = Vec::new();
            for (place, sql) in queries {
                let sql = format!("SELECT '{name}', * FROM ({sql}) q");
                answers.push(HashSet::<_>::from_iter(
                    pairs(&self.places[place].connect().await, &sql).await,
                ));
            }
            implied.extend(answers.into_iter().reduce(|all, next| &all & &next).unwrap());
        }
        implied
    }

    async fn settle(&self, server: &Server) {
        // Every timer is due by then, so the sync covers it.
        self.home().execute("SELECT pg_sleep(1.5)").await;
        let is_synced = async || server.post("/v1/sync", json!({})).await.json["synced"] == true;
        eventually("a sync", async || is_synced().await.then_some(())).await;
        let left = "SELECT (SELECT count(*) FROM watchword.deliveries WHERE state = 'pending') + sum(partial_matches)::int8
            FROM watchword.rule_progress p JOIN watchword.rules r ON r.id = p.rule WHERE name LIKE '%_timer'";
        let mut last = i64::MAX;
        while last > 0 {
            let fewer = async || Some(self.home().count(left).await).filter(|now| *now < last);
            last = eventually("timers and deliveries", fewer).await;
        }
    }
}

/// The `data` of each delivery that has arrived, and how many came again.
async fn each_once(receiver: &Receiver) -> (Vec<Value>, usize) {
    let (webhooks, mut by_id) = (receiver.wait_for(0).await, HashMap::new());
    for webhook in &webhooks {
        let first = by_id.entry(&webhook.id).or_insert(webhook);
        assert_eq!(first.text, webhook.text, "a repeat is the same");
    }
    (by_id.values().map(|it| it.json["data"].clone()).collect(), webhooks.len() - by_id.len())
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
