//! The same transactions give the same firings, whichever way their tables are laid out.

use rand::prelude::*;

use super::*;

const KINDS: [&str; 4] = ["plain", "partitioned", "audited", "inherited"];

const TABLES: &str = "CREATE TABLE orders (id int, region int, total int,
        doubled int GENERATED ALWAYS AS (total * 2) STORED, UNIQUE (id, region)) {orders};
    CREATE TABLE payments (id int UNIQUE, amount int) {payments};
    CREATE TABLE lines (id int REFERENCES payments (id) ON DELETE CASCADE) {payments}";

const RULES: [&str; 9] = [
    "ON INSERT ON @orders",
    "ON UPDATE OF region ON @orders",
    "ON DELETE ON @orders",
    "ON UPDATE ON @orders IF total > OLD.total",
    "ON INSERT ON @orders FOLLOWED-BY INSERT ON @payments WITHIN 1 hour PER id",
    "ON INSERT ON @payments FOLLOWED-BY INSERT ON @orders WITHIN 1 hour PER id",
    "ON DELETE ON @lines FOLLOWED-BY DELETE ON @payments WITHIN 1 hour PER id",
    "ON INSERT OR UPDATE ON @payments IF amount > PREV(amount) PER ()",
    "ON INSERT OR UPDATE ON @orders FOR EACH STATEMENT IF (SELECT count(*) FROM INSERTED) > 1",
];

fn schema(kind: &str) -> String {
    let (orders, payments, more) = match kind {
        "partitioned" => (
            "PARTITION BY LIST (region)",
            "PARTITION BY HASH (id)",
            "CREATE TABLE orders_rest PARTITION OF orders DEFAULT;
             CREATE TABLE orders_0 PARTITION OF orders FOR VALUES IN (0);
             CREATE TABLE payments_0 PARTITION OF payments FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE payments_1 PARTITION OF payments FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             CREATE TABLE lines_0 PARTITION OF lines FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        ),
        "audited" => (
            "",
            "",
            "CREATE TABLE audit (what text); CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
             CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON payments FOR EACH ROW EXECUTE FUNCTION audit();
             CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON lines FOR EACH ROW EXECUTE FUNCTION audit()",
        ),
        "inherited" => ("", "", "CREATE TABLE orders_0 () INHERITS (orders); CREATE TABLE payments_0 () INHERITS (payments)"),
        _ => ("", "", ""),
    };
    let tables = TABLES.replace("{orders}", orders).replace("{payments}", payments);
    format!("CREATE SCHEMA {kind}; SET search_path = {kind}; {tables}; {more}")
}

/// Each is a transaction. None changes what the tables hold.
fn maintenance(kind: &str, round: i32) -> Vec<String> {
    let take = |from| {
        format!(
            "CREATE TEMP TABLE moving (id int, region int, total int) ON COMMIT DROP;
             WITH m AS (DELETE FROM {from} WHERE region = {round} RETURNING id, region, total) INSERT INTO moving TABLE m"
        )
    };
    let mut steps = match kind {
        "partitioned" => vec![format!(
            "{}; CREATE TABLE orders_{round} PARTITION OF orders FOR VALUES IN ({round}); INSERT INTO orders TABLE moving",
            take("orders_rest")
        )],
        "inherited" => vec![
            format!("CREATE TABLE orders_{round} () INHERITS (orders)"),
            format!("{}; INSERT INTO orders_{round} TABLE moving", take("ONLY orders")),
        ],
        _ => vec!["CLUSTER orders USING orders_id_region_key".into()],
    };
    steps.push("VACUUM FULL ANALYZE orders, payments".into());
    steps
}

/// `fresh` and the two numbers after it are ids that no row has had.
fn statement(random: &mut StdRng, fresh: i32, can_merge: bool) -> String {
    let (old, region, n) =
        (random.gen_range(0..fresh), random.gen_range(0..4), random.gen_range(0..100));
    let orders = format!(
        "INSERT INTO orders SELECT id, {region}, {n} FROM generate_series({fresh}, {fresh} + 2) id"
    );
    let payments = format!("INSERT INTO payments VALUES ({fresh}, {n})");
    match random.gen_range(0..11) {
        0 => orders,
        1 => format!("WITH o AS ({orders} RETURNING id) INSERT INTO payments SELECT id, {n} FROM o"),
        2 => format!("WITH p AS ({payments} RETURNING id) INSERT INTO orders SELECT id, {region}, {n} FROM p"),
        3 => format!("{payments}; {orders}; INSERT INTO lines VALUES ({fresh})"),
        4 => format!("{orders}; {payments}; INSERT INTO lines VALUES ({fresh})"),
        5 => format!("UPDATE orders SET region = {region}, total = {n} WHERE id BETWEEN {old} AND {old} + 9"),
        6 => format!("DELETE FROM orders WHERE id BETWEEN {old} AND {old} + 2"),
        7 => format!("DELETE FROM payments WHERE id BETWEEN {old} AND {old} + 9"),
        8 => format!(
            "{payments}; INSERT INTO payments VALUES ({fresh} + 1, 50), ({fresh}, 100 - {n}), ({fresh} + 2, 9)
             ON CONFLICT (id) DO UPDATE SET amount = excluded.amount"
        ),
        9 if can_merge => format!(
            "MERGE INTO orders o USING (SELECT generate_series({fresh} - 9, {fresh} + 2) id) s ON o.id = s.id
             WHEN MATCHED AND s.id % 3 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET region = {region}
             WHEN NOT MATCHED AND s.id >= {fresh} THEN INSERT VALUES (s.id, {region}, {n})"
        ),
        9 => format!("DELETE FROM orders WHERE id >= {fresh} - 9 AND id % 3 = 0; {orders}"),
        _ => format!("SAVEPOINT s; {orders}; UPDATE orders SET region = {region}; ROLLBACK TO s"),
    }
}

impl World {
    /// Sorted, as the order in which a statement visits rows is its plan's.
    async fn rows_fired(&self, rule: &str) -> Vec<String> {
        let mut firings = Vec::from_iter(self.firings(rule).await.iter().map(|firing| {
            let events = firing["events"].as_array().unwrap().iter();
            Value::from_iter(events.map(|it| json!([it["op"], it["old"], it["new"]]))).to_string()
        }));
        firings.sort();
        firings
    }
}

#[tokio::test]
async fn plain_partitioned_audited_and_inherited_tables_give_the_same_firings() {
    let world = World::new(&KINDS.map(schema).join(";")).await;
    let mut clients = Vec::new();
    for kind in KINDS {
        for (at, rule) in RULES.iter().enumerate() {
            world.rule(&format!("{kind}_{at}"), &rule.replace('@', &format!("{kind}."))).await;
        }
        let client = world.database.connect().await;
        client.batch_execute(&format!("SET search_path = {kind}")).await.unwrap();
        clients.push((kind, client));
    }
    let version = world.database.count("SELECT current_setting('server_version_num')::int8").await;
    let (mut random, mut fresh) = (StdRng::seed_from_u64(1), 0);
    for round in 1..4 {
        for _ in 0..20 {
            let statements = Vec::from_iter((0..random.gen_range(1..4)).map(|_| {
                fresh += 3;
                statement(&mut random, fresh, version >= 150_000)
            }));
            let end = if random.gen_ratio(1, 10) { "ROLLBACK" } else { "COMMIT" };
            for (_, client) in &clients {
                client
                    .batch_execute(&format!("BEGIN; {}; {end}", statements.join(";")))
                    .await
                    .unwrap();
            }
        }
        for (kind, client) in &clients {
            for step in maintenance(kind, round) {
                client.batch_execute(&step).await.unwrap();
                world.sync().await;
            }
        }
    }
    for (at, rule) in RULES.iter().enumerate() {
        let mut all = Vec::new();
        for kind in KINDS {
            all.push(world.rows_fired(&format!("{kind}_{at}")).await);
        }
        assert!(all[0].len() > 2, "{rule}");
        for (kind, firings) in KINDS.iter().zip(&all) {
            assert_eq!(*firings, all[0], "{kind}: {rule}");
        }
    }
}

/// The first has every change logged, for the sake of [`GREEDY`].
const SPARING: [(&str, &str); 4] = [
    ("whole", ""),
    ("plain", ""),
    (
        "partitioned",
        "PARTITION BY HASH (id); CREATE TABLE t_0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t_1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
    ),
    ("inherited", "; CREATE TABLE t_0 () INHERITS (t)"),
];
const GREEDY: &str =
    "ON (INSERT OR UPDATE ON whole.t IF id < 0) IMMEDIATE-FOLLOWED-BY INSERT ON whole.t";
const SELECTIVE: [&str; 6] = [
    "ON UPDATE OF status ON @t IF id % 8 = 0",
    "ON UPDATE OF price, doc ON @t IF id % 8 = 1",
    "ON 2 TIMES (UPDATE OF status ON @t IF status IS NOT NULL AND id % 4 = 0) WITHIN 1 hour PER id",
    "ON (INSERT ON @t IF n = 1) FOLLOWED-BY UPDATE OF price ON @t WITHIN 1 hour PER id",
    "ON (INSERT ON @t IF n = 2) FOLLOWED-BY NOT (UPDATE OF status ON @t) FOLLOWED-BY DELETE ON @t WITHIN 1 hour PER id",
    "ON INSERT ON @t IF n = 3",
];

#[tokio::test]
async fn what_triggers_leave_out_or_log_at_once_changes_no_firing() {
    let schema = |(kind, more): (&str, &str)| {
        format!(
            "CREATE SCHEMA {kind}; SET search_path = {kind};
             CREATE TABLE t (id int PRIMARY KEY, spare int, status text, price numeric, doc jsonb, n int, body text) {more};"
        )
    };
    let world = World::new(&SPARING.map(schema).concat()).await;
    world.rule("greedy", GREEDY).await;
    let mut clients = Vec::new();
    for (kind, _) in SPARING {
        for (at, rule) in SELECTIVE.iter().enumerate() {
            world.rule(&format!("{kind}_{at}"), &rule.replace('@', &format!("{kind}."))).await;
        }
        let client = world.database.connect().await;
        client.batch_execute(&format!("SET search_path = {kind}")).await.unwrap();
        clients.push(client);
    }
    let (mut random, mut fresh) = (StdRng::seed_from_u64(1), 0);
    for turn in 0..120 {
        let old = random.gen_range(0..=fresh);
        let some = format!("id BETWEEN {old} AND {old} + 40");
        let mut pick = |all: &[&'static str]| *all.choose(&mut random).unwrap();
        let statement = match turn % 6 {
            _ if turn == 40 => "ALTER TABLE t DROP spare".into(),
            _ if turn == 80 => "ALTER TABLE t ALTER status TYPE varchar(9)".into(),
            0 => {
                let first = fresh + 1;
                fresh += if turn % 30 == 0 { 120 } else { 1 + turn % 4 };
                format!(
                    "INSERT INTO t (id, price, n, body) SELECT id, 1.0, id % 17, repeat('\"a\", ', (id % 24 = 0)::int * 2000)
                     FROM generate_series({first}, {fresh}) id"
                )
            }
            1 if turn % 12 == 1 => format!("DELETE FROM t WHERE {some}"),
            _ => {
                let change = pick(&[
                    "n = n + 20",
                    "status = status",
                    "status = 'a'",
                    "status = 'b', n = n + 20",
                    "status = NULL",
                    "price = price * 1.0",
                    "price = price + 1",
                    "doc = '[1.0]'",
                    "doc = '[1.00]'",
                    "id = id + 10001",
                ]);
                format!("UPDATE t SET {change} WHERE {some}")
            }
        };
        let ends = pick(&["", "", "", "COMMIT", "COMMIT", "ROLLBACK"]);
        let ends = if statement.starts_with("ALTER") { "" } else { ends };
        for client in &clients {
            for message in [if ends.is_empty() { "" } else { "BEGIN" }, &statement, ends] {
                client.batch_execute(message).await.unwrap();
            }
        }
    }
    world.sync().await;
    for (at, rule) in SELECTIVE.iter().enumerate() {
        let expected = world.rows_fired(&format!("whole_{at}")).await;
        assert!(!expected.is_empty(), "{rule}");
        for (kind, _) in &SPARING[1..] {
            assert_eq!(world.rows_fired(&format!("{kind}_{at}")).await, expected, "{kind}: {rule}");
        }
    }
    let seen = async |rule| world.get(rule).await["stats"]["steps"][0]["seen"].as_u64().unwrap();
    for rule in ["plain_0", "partitioned_0", "inherited_0"] {
        assert!(seen(rule).await < seen("whole_0").await, "{rule}");
    }
}
