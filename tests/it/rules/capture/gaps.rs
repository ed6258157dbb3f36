//! An absence is withheld if its answer could have been missed, and a table that can be read again is.

use super::*;

in_both_places! {
    while_capture_is_off_absences_are_withheld_and_timers_are_read_from_their_table,
}

const ANSWERED: &str = "INSERT INTO ask VALUES (1), (2); INSERT INTO answer VALUES (1)";

/// One transaction each, on tables of its own. `...` stands for [`ANSWERED`].
const MISSES: [(&str, &str); 8] = [
    ("dropped", "SELECT on_triggers('answer', 'DROP TRIGGER %I ON %s'); ..."),
    (
        "remade",
        "CREATE TEMP TABLE made AS SELECT pg_get_triggerdef(oid) AS sql FROM pg_trigger WHERE tgrelid = 'answer'::regclass;
         SELECT on_triggers('answer', 'DROP TRIGGER %I ON %s'); ...; SELECT run(sql) FROM made;
         SELECT on_triggers('answer', 'ALTER TABLE %2$s ENABLE ALWAYS TRIGGER %1$I')",
    ),
    ("disabled", "ALTER TABLE answer DISABLE TRIGGER USER; ...; ALTER TABLE answer ENABLE TRIGGER USER"),
    ("replaced", "ALTER TABLE answer RENAME TO answer_old; CREATE TABLE answer (k int); ..."),
    ("renamed", "ALTER TABLE answer RENAME k TO key; ..."),
    ("renamed_briefly", "ALTER TABLE answer RENAME k TO key; ...; ALTER TABLE answer RENAME key TO k"),
    (
        "skipped",
        "INSERT INTO ask VALUES (1), (2); SET LOCAL watchword.capture = off; INSERT INTO answer VALUES (1)",
    ),
    (
        "lost",
        "INSERT INTO ask VALUES (1), (2); SET LOCAL search_path = pg_catalog;
         SELECT watchword.log_write(id, 'u', 'I', NULL, NULL, NULL, '54000') FROM watchword.watched WHERE table_name = 'answer'",
    ),
];

const TOOLS: &str =
    "CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; END';
    CREATE FUNCTION on_triggers(t regclass, sql text) RETURNS SETOF void LANGUAGE sql AS
        'SELECT run(format(sql, tgname, t)) FROM pg_trigger WHERE tgrelid = t'";

fn own(name: &str, text: &str) -> String {
    text.replace("ask", &format!("{name}_a")).replace("answer", &format!("{name}_b"))
}

impl World {
    /// The key and `withheld` of the rule's firings, once there are `count`.
    async fn fates(&self, rule: &str, count: usize) -> Value {
        let firings = self.wait_for(rule, count).await;
        firings.iter().map(|firing| json!([firing["key"][0], firing["withheld"]])).collect()
    }
}

#[tokio::test]
async fn an_absence_is_withheld_however_its_answer_was_missed_and_before_a_check_has_noticed() {
    let world = World::new(TOOLS).await;
    let others = ["open", "heard", "parted"];
    for name in MISSES.iter().map(|(name, _)| *name).chain(others) {
        let parts = if name == "parted" { "PARTITION BY LIST (k)" } else { "" };
        let tables = format!("CREATE TABLE ask (k int); CREATE TABLE answer (k int) {parts}");
        world.database.execute(&own(name, &tables)).await;
        let rule =
            "ON INSERT ON ask FOLLOWED-BY NOT INSERT ON answer FOR 300 ms PER k DO hook[ask.k]";
        world.rule(name, &own(name, rule)).await;
    }
    world.rule("emptied", "ON TRUNCATE ON parted_b").await;
    // Every check of the triggers begins with a write to this table.
    let (blocker, open) = (world.database.connect().await, world.database.connect().await);
    blocker.batch_execute("BEGIN; LOCK watchword.capture_gaps IN SHARE MODE").await.unwrap();

    let unheard = "BEGIN; ALTER TABLE open_b DISABLE TRIGGER USER; INSERT INTO open_b VALUES (1)";
    open.batch_execute(unheard).await.unwrap();
    world.database.execute("INSERT INTO open_a VALUES (1), (2)").await;
    for (name, sql) in MISSES {
        world.database.execute(&own(name, &sql.replace("...", ANSWERED))).await;
    }
    // A new partition lacks only the triggers for TRUNCATE, and a trigger of the first step is no answer's.
    let harmless = "CREATE TABLE part PARTITION OF parted_b DEFAULT;
        SELECT on_triggers('heard_a', 'ALTER TABLE %2$s ENABLE TRIGGER %1$I')";
    world.database.execute(harmless).await;
    for name in ["heard", "parted"] {
        world.database.execute(&own(name, ANSWERED)).await;
        assert_eq!(world.fates(name, 1).await, json!([[2, null]]), "{name}");
    }
    for name in MISSES.iter().map(|(name, _)| *name).chain(["open"]) {
        assert_eq!(world.fates(name, 2).await, json!([[1, "gap"], [2, "gap"]]), "{name}");
    }
    open.batch_execute("ROLLBACK").await.unwrap();
    blocker.batch_execute("ROLLBACK").await.unwrap();

    world.error("remade", "was made again").await;
    for name in ["dropped", "disabled", "replaced"] {
        world.error(name, "may have been missed").await;
    }
    for name in ["dropped", "remade", "disabled", "replaced", "skipped", "open"] {
        world.database.execute(&own(name, "INSERT INTO ask VALUES (3)")).await;
        assert_eq!(world.fates(name, 3).await[2], json!([3, null]), "{name}");
    }
    assert_eq!(world.server.list("/v1/deliveries").await.len(), 2 + 6);
}

async fn while_capture_is_off_absences_are_withheld_and_timers_are_read_from_their_table(
    place: Place,
) {
    let schema = format!(
        "{PAIR}; CREATE TABLE c (k int); CREATE TABLE trials (k int PRIMARY KEY, ends timestamptz);
         CREATE TABLE doors (k int PRIMARY KEY, is_open bool)"
    );
    let mut world = World::placed(place, &schema).await;
    let doors = |length: &str| {
        let table = if place == Place::Home { "doors" } else { "east:doors" };
        format!("DEFINE INTERVAL ajar AS {table} WHILE is_open PER k; ON ajar LASTS {length}")
    };
    let between =
        "ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOLLOWED-BY INSERT ON c WITHIN 1 hour PER k";
    let absence =
        |length: &str| format!("ON INSERT ON a FOLLOWED-BY NOT INSERT ON b FOR {length} PER k");
    world.rule("between", between).await;
    world.rule("plain", "ON INSERT ON a FOLLOWED-BY INSERT ON c WITHIN 1 hour PER k").await;
    world.rule("absence", &absence("1 hour")).await;
    world.rule("due", "ON trials DUE ends PER k").await;
    world.rule("lasts_in_it", &doors("1 hour")).await;
    world.rule("lasts_beyond", &doors("1 hour")).await;
    let began = std::time::Instant::now();
    let until_now = || format!("{} ms", began.elapsed().as_millis());
    world
        .write("INSERT INTO a VALUES (1), (2); INSERT INTO doors VALUES (1, true), (2, true)")
        .await;

    // The timers fall due in the gap.
    let client = world.database.connect().await;
    let trials = "INSERT INTO trials SELECT generate_series(1, 2), now() + '1 second'";
    client.batch_execute(trials).await.unwrap();
    let unheard = "SELECT watchword.switch_off(); DELETE FROM trials WHERE k = 1;
        INSERT INTO b VALUES (1); UPDATE doors SET is_open = false WHERE k = 1";
    client.batch_execute(unheard).await.unwrap();
    assert_eq!(world.fates("due", 1).await, json!([[2, null]]));
    // A shorter wait applies to the matches that there are, which brings their deadlines into the gap.
    world.rule("absence", &absence(&until_now())).await;
    world.rule("lasts_in_it", &doors(&until_now())).await;
    for rule in ["absence", "lasts_in_it"] {
        assert_eq!(world.fates(rule, 2).await, json!([[1, "gap"], [2, "gap"]]), "{rule}");
    }

    world.write("SELECT watchword.switch_on()").await;
    world.rule("lasts_beyond", &doors(&until_now())).await;
    assert_eq!(world.fates("lasts_beyond", 1).await, json!([[2, null]]));
    // The rules remember the gap by themselves.
    world.server.stop().await;
    world
        .database
        .execute(
            "DELETE FROM watchword.capture_gaps; SELECT setval('watchword.capture_resumed', 1)",
        )
        .await;
    world.server.restart().await;
    world.write("INSERT INTO a VALUES (3);\nINSERT INTO c VALUES (1), (3)").await;
    assert_eq!(world.fates("between", 2).await, json!([[1, "gap"], [3, null]]));
    assert_eq!(world.fates("plain", 2).await, json!([[1, null], [3, null]]));

    // The switch is not rolled back with the row that records it.
    world.write("INSERT INTO a VALUES (4)").await;
    client.batch_execute("BEGIN; SELECT watchword.switch_off()").await.unwrap();
    world.database.execute("INSERT INTO b VALUES (4)").await;
    client.batch_execute("SELECT watchword.switch_on(); ROLLBACK").await.unwrap();
    world.write("INSERT INTO c VALUES (4)").await;
    assert_eq!(world.fates("between", 3).await[2], json!([4, "gap"]));
    world.until("EXISTS (SELECT FROM watchword.capture_gaps)").await;
}
