//! The off switch, `doctor`, `uninstall`, grants, and what the docs tell an operator to run.

use super::*;
use crate::harness::TOKEN;

in_both_places! {
    the_off_switch_works_while_stopped_and_its_gap_is_reported,
    uninstall_removes_all_of_ours_and_nothing_else,
    the_documented_grants_are_enough_and_a_missing_one_is_named,
    the_application_can_be_dumped_without_watchword_or_as_a_schema_alone,
    a_publication_of_all_tables_is_refused_until_acknowledged,
}

/// The block of docs/operations.md that holds `words`.
fn documented(words: &str) -> &'static str {
    let mut blocks = include_str!("../../../../docs/operations.md").split("```").skip(1).step_by(2);
    blocks.find(|block| block.contains(words)).unwrap().split_once('\n').unwrap().1
}

async fn the_off_switch_works_while_stopped_and_its_gap_is_reported(place: Place) {
    let mut world = World::placed(place, PAIR).await;
    world.rule("any", "ON INSERT ON a").await;
    world.server.stop().await;
    let (writer, logged) =
        (world.database.connect().await, "SELECT count(new_rows) FROM watchword.log");
    writer.batch_execute("BEGIN; INSERT INTO a VALUES (0, 1)").await.unwrap();
    let advice = says(&world.database, &["doctor"], 0, "no trigger agent has run since").await;
    assert!(advice.contains("SELECT watchword.switch_off()"), "{advice}");
    world.database.execute(documented("switch_off")).await;
    writer.batch_execute("INSERT INTO a VALUES (0, 2); COMMIT").await.unwrap();
    world.database.execute("INSERT INTO a VALUES (0, 3)").await;
    assert_eq!(world.database.count(logged).await, 1);

    world.server.restart().await;
    let rule = world.wait_until("any", |rule| rule["state"] == "broken").await;
    let advice = says(&world.database, &["doctor"], 1, "capture is switched off").await;
    assert!(advice.contains(remedy(rule["problem"].as_str().unwrap())));
    let status = async || world.server.get("/v1/status").await.expect(200);
    let needs = |status: &Value, kind: &str| {
        status["attention"].as_array().unwrap().iter().any(|item| item["kind"] == kind)
    };
    let source = |status: &Value| {
        let mut sources = status["sources"].as_array().unwrap().iter();
        sources.find(|source| source["name"] == place.source()).unwrap().clone()
    };
    let off = status().await;
    assert_eq!(source(&off)["capture"], "off", "{off}");
    assert!(
        needs(&off, if place == Place::Home { "capture_problem" } else { "broken_rule" }),
        "{off}"
    );
    world.write(remedy(rule["problem"].as_str().unwrap())).await;
    world.write("INSERT INTO a VALUES (0, 4)").await;
    assert_eq!(world.fired("any", "n").await, json!([[1], [4]]));
    world.error("any", "capture was switched off; changes to any table from").await;
    world.wait_until("any", |rule| rule["state"] == "active").await;
    let on = status().await;
    assert!(!needs(&on, "capture_problem"), "{on}");
    // The status lists the gaps of the home database alone.
    if place == Place::Home {
        assert!(needs(&on, "capture_gap"), "{on}");
        assert_eq!(source(&on)["gaps"][0]["cause"], "capture was switched off");
    }
    says(&world.database, &["doctor"], 0, "gap: capture was switched off").await;
}

/// Only at home: it also examines Watchword's own tables, and `doctor --url` asks about no other.
#[tokio::test]
async fn doctor_names_each_fault_and_changes_nothing() {
    let database = Database::new().await;
    database.execute(PAIR).await;
    says(&database, &["doctor"], 0, "not installed yet").await;
    assert_eq!(database.count("SELECT count(to_regnamespace('watchword'))").await, 0);
    let missing = Database { url: format!("{}_missing", database.url) };
    says(&missing, &["doctor"], 1, "does not exist").await;

    let url = database.url.clone();
    let mut world = World::at(Place::Home, database, &url).await;
    world.rule("pair", SEQUENCE).await;
    let mut asking = Command::new(env!("CARGO_BIN_EXE_watchword"));
    asking.args(["doctor", "--json", "--url", &world.server.url]).env_remove("DATABASE_URL");
    let output = asking.env("WATCHWORD_TOKEN", TOKEN).output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["ok"]), (Some(0), &json!(true)));
    assert!(report.to_string().contains("the triggers of 2 tables are in place"), "{report}");
    assert!(report.to_string().contains("a superuser"), "{report}");

    world.server.stop().await;
    for (fault, words) in [
        (
            "ALTER TABLE a DISABLE TRIGGER USER",
            r#"a had been disabled (watched by the rule "pair")"#,
        ),
        ("DROP TABLE b", "table public.b does not exist"),
        (
            "INSERT INTO watchword.migrations VALUES (9999, '', now(), true, '', 0)",
            "a newer Watchword",
        ),
        ("UPDATE watchword.capture SET format = 3", "has format 3"),
    ] {
        world.database.execute(fault).await;
        says(&world.database, &["doctor"], 1, words).await;
    }
    let (code, log) = Launch::on(&url).refused().await;
    assert!(code == Some(1) && log.contains("has format 3") && log.contains("upgrade"), "{log}");
    assert_eq!(
        world.database.count("SELECT count(*) FROM pg_trigger WHERE tgenabled = 'D'").await,
        2
    );
}

async fn uninstall_removes_all_of_ours_and_nothing_else(place: Place) {
    let database = Database::new().await;
    database.execute(PAIR).await;
    let objects = "SELECT count(*) FROM pg_depend";
    let (before, url) = (database.count(objects).await, database.url.clone());
    let mut world = World::at(place, database, &url).await;
    world.rule("pair", SEQUENCE).await;
    says(&world.database, &["uninstall"], 1, "Watchword is running").await;
    world.server.stop().await;

    let database = &world.database;
    database
        .execute("CREATE VIEW mine AS TABLE watchword.watched; CREATE TABLE watchword.own ()")
        .await;
    says(database, &["uninstall"], 1, "also drop table watchword.own, view public.mine;").await;
    database.execute("DROP VIEW mine; DROP TABLE watchword.own").await;
    says(database, &["uninstall", "--dry-run"], 0, "the triggers on public.a, public.b").await;
    assert_eq!(world.triggers().await, 4);

    let reader = database.connect().await;
    reader.batch_execute("BEGIN; TABLE b").await.unwrap();
    says(database, &["uninstall", "--wait", "0"], 1, "is using the table public.b").await;
    database.execute("INSERT INTO b VALUES (1, 1)").await;
    assert_eq!(database.count("SELECT count(new_rows) FROM watchword.log").await, 0);
    reader.batch_execute("COMMIT").await.unwrap();
    says(database, &["uninstall"], 0, "Removed").await;
    assert_eq!(database.count(objects).await, before);
    database.execute("INSERT INTO a VALUES (1, 1)").await;
    says(database, &["uninstall"], 0, "not installed").await;
}

async fn the_documented_grants_are_enough_and_a_missing_one_is_named(place: Place) {
    let (_cluster, admin) = cluster(Options::default());
    admin
        .execute(
            "CREATE ROLE app LOGIN; CREATE ROLE poor LOGIN; GRANT CREATE ON SCHEMA public TO app",
        )
        .await;
    let (app, ours) = (as_role(&admin, "app"), as_role(&admin, "watchword"));
    app.execute("CREATE TABLE orders (k int PRIMARY KEY, n int, ships timestamptz) PARTITION BY LIST (k); CREATE TABLE b (n int)").await;
    let why = place.refusal(&as_role(&admin, "poor").url).await;
    assert_eq!(remedy(&why), "GRANT CREATE ON DATABASE postgres TO poor");

    admin.execute(documented("CREATE ROLE watchword")).await;
    let mut world = World::at(place, app, &ours.url).await;
    world.rule("all", "ON INSERT OR TRUNCATE ON orders DO hook").await;
    world.rule("due", "ON orders DUE ships").await;
    world.rule("asks", "ON INSERT ON orders IF (SELECT count(*) FROM orders) > 0").await;
    // The application has no right in our schema, and can still add a partition.
    world
        .write("CREATE TABLE one PARTITION OF orders DEFAULT;\nINSERT INTO one VALUES (1, 1)")
        .await;
    world.receiver.wait_for(1).await;
    assert_eq!(world.fired("asks", "n").await, json!([[1]]));
    world.error("all", "on public.one was missing").await;
    assert!(world.database.connect().await.batch_execute("TABLE watchword.log").await.is_err());

    let on_b = world.body("ON INSERT ON b");
    let refusal = world.server.put("/v1/rules/b", on_b.clone()).await.expect(422);
    world.database.execute(remedy(refusal["detail"].as_str().unwrap())).await;
    world.server.put("/v1/rules/b", on_b).await.expect(201);
    let advice = says(&ours, &["doctor"], 0, "run: GRANT SELECT ON public.b TO watchword").await;
    assert!(advice.contains("pg_dump as app fails") && !advice.contains("superuser"), "{advice}");

    // Only a table's owner can have its triggers fire for a replica's writes.
    world.wait_until("b", |rule| rule["warnings"][0]["code"] == "unseen_writes").await;
    let cure = advice.lines().find(|line| line.contains("public.b ENABLE ALWAYS")).unwrap();
    world.write(remedy(cure)).await;
    assert_eq!(world.get("b").await["warnings"], json!([]));

    world.write("ALTER TABLE b DISABLE TRIGGER USER").await;
    world.error("b", "had been disabled").await;
    world.write("ALTER TABLE b DISABLE TRIGGER USER; ALTER TABLE b ENABLE TRIGGER USER").await;
    world.error("b", "may have been disabled for a time").await;
    world.write("INSERT INTO b VALUES (2)").await;
    assert_eq!(world.fired("b", "n").await, json!([[2]]));

    world.server.stop().await;
    says(&world.database, &["uninstall"], 1, "belongs to watchword").await;
    says(&ours, &["uninstall"], 0, "Removed").await;
    assert_eq!(world.triggers().await, 0);
}

async fn the_application_can_be_dumped_without_watchword_or_as_a_schema_alone(place: Place) {
    let world = World::placed(place, PAIR).await;
    world.rule("pair", SEQUENCE).await;
    world.write("INSERT INTO a VALUES (1, 1)").await;
    let (source, copy, folder) =
        (&world.database, Database::new().await, tempfile::tempdir().unwrap());
    let bin = text(source, "SELECT setting FROM pg_config WHERE name = 'BINDIR'").await;
    let recipe = Command::new("sh")
        .args(["-ec", documented("--exclude-schema")])
        .envs([("DATABASE_URL", &source.url), ("COPY_URL", &copy.url)])
        .env("PATH", format!("{bin}:/usr/bin:/bin"))
        .current_dir(&folder)
        .output()
        .await;
    assert!(recipe.as_ref().unwrap().status.success(), "{recipe:?}");
    copy.execute("INSERT INTO a VALUES (2, 2)").await;
    assert_eq!(copy.count("SELECT count(*) FROM a").await, 2);
    says(&copy, &["uninstall"], 0, "not installed").await;

    let (bare, file) = (Database::new().await, folder.path().join("schema.dump"));
    let file = file.to_str().unwrap();
    tool(source, "pg_dump", &["-Fc", "--schema-only", "-f", file, &source.url]).await.unwrap();
    tool(source, "pg_restore", &["-d", &bare.url, file]).await.unwrap();
    bare.execute("INSERT INTO a VALUES (1, 1)").await;
    assert_eq!(bare.count("SELECT count(*) FROM watchword.log").await, 0);
    says(&bare, &["doctor"], 0, "sets it up afresh").await;
    says(&bare, &["uninstall"], 0, "Removed").await;
}

async fn a_publication_of_all_tables_is_refused_until_acknowledged(place: Place) {
    let database = Database::new().await;
    database.execute("CREATE PUBLICATION everything FOR ALL TABLES").await;
    let why = place.refusal(&database.url).await;
    assert!(why.contains("publication everything is FOR ALL TABLES"), "{why}");
    assert_eq!(database.count("SELECT count(to_regnamespace('watchword'))").await, 0);
    database.execute(remedy(&why)).await;
    let mut server = World::at(place, database.clone(), &database.url).await.server;
    says(&database, &["doctor"], 0, "").await;

    database.execute("CREATE PUBLICATION later FOR ALL TABLES").await;
    server.stop().await;
    server.restart().await;
    says(&database, &["doctor"], 1, "publication later").await;
}
