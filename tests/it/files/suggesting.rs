//! Rules that are suggested from the data.

use serde_json::{Value, json};

use super::Dir;
use crate::backtests;
use crate::harness::{Database, Server, eventually, real_data};

const SHOP: &str = include_str!("shop.sql");
/// Each planted fault, and how often its rule would have fired. Nothing else is worth a rule.
const FAULTS: [(&str, u64); 8] = [
    ("orders_without_payments", 72),
    ("exports_stuck_status_0", 4),
    ("orders_stuck_packing", 19),
    ("readings_fridge_silent", 1),
    ("tills_last_seen_at_silent", 1),
    ("invoices_due_at", 22),
    ("readings_unusual_celsius", 1),
    ("orders_extreme_total", 14),
];

async fn serve(sql: &str) -> (Database, Server) {
    let database = Database::migrated().await;
    database.execute(sql).await;
    let server = Server::start(&database).await;
    (database, server)
}

async fn suggest(server: &Server, body: Value) -> Vec<Value> {
    let found = server.post("/v1/suggestions", body).await.expect(200);
    assert_eq!(found["skipped"], json!([]));
    found["items"].as_array().unwrap().clone()
}

fn counts(items: &[Value]) -> Vec<(&str, u64)> {
    items.iter().map(|it| (it["name"].as_str().unwrap(), it["count"].as_u64().unwrap())).collect()
}

/// Each is a valid rule with no warning, and a backtest of it fires as often as it says.
async fn hold_to_backtests(server: &Server, items: &[Value]) {
    for item in items {
        let Value::Object(it) = item else { unreachable!() };
        let checked = server.post("/v1/check", json!({"source": it["source"]})).await.expect(200);
        let codes = checked["warnings"].as_array().unwrap().iter().map(|it| &it["code"]);
        assert_eq!(codes.filter(|code| *code != "uneven_keys").count(), 0, "{checked}");
        let body = json!({"source": it["source"], "from": it["from"], "to": it["to"]});
        let (done, _) = backtests::run(server, body).await;
        let figure = |name: &str| done[name].as_u64().unwrap();
        let fired = match it["source"].as_str().unwrap().starts_with("ALERT") {
            true => figure("alert_count"),
            false => figure("count") - figure("throttled"),
        };
        assert_eq!(it["count"], fired, "{item:#}");
    }
}

#[tokio::test]
async fn each_fault_of_a_shop_is_found_and_nothing_that_fires_all_the_time() {
    let (database, server) = serve(SHOP).await;
    let items = suggest(&server, json!({})).await;
    assert_eq!(counts(&items), FAULTS, "{items:#?}");
    assert_eq!(
        items[0]["why"],
        "Of 2,879 rows in orders, 97.5% got a row in payments within 30 minutes, half of them \
         within 11 minutes, and 72 did not."
    );
    let written = "SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'watchword%'";
    assert_eq!((database.count(written).await, server.list("/v1/tahs").await.len()), (0, 0));
    hold_to_backtests(&server, &items).await;

    let of_payments = suggest(&server, json!({"table": "payments"})).await;
    assert_eq!(counts(&of_payments), FAULTS[..1]);
    let refused = server.post("/v1/suggestions", json!({"table": "order"})).await.expect(422);
    assert!(refused["detail"].as_str().unwrap().contains("orders"), "{refused}");
}

#[tokio::test]
async fn a_value_is_unusual_on_its_keys_first_weekend_too() {
    let readings = "CREATE TABLE readings (id bigserial PRIMARY KEY, fridge text, celsius float8, created_at timestamptz NOT NULL);
        INSERT INTO readings (fridge, celsius, created_at)
        SELECT 'fridge ' || f, CASE WHEN (f, at) = (5, saturday) THEN 19 ELSE 4 + n % 5 / 10.0 END, at
        FROM (SELECT date_trunc('week', now() - interval '123 hours', 'UTC') + interval '122 hours') last (saturday),
             generate_series(saturday - interval '96 hours', now(), '20 minutes') WITH ORDINALITY times (at, n), generate_series(1, 6) f
        ORDER BY at";
    let (_database, server) = serve(readings).await;
    let items = suggest(&server, json!({})).await;
    assert!(counts(&items).contains(&("readings_unusual_celsius", 1)), "{items:#?}");
}

#[tokio::test]
async fn prismas_names_enums_and_zone_give_the_same_rules() {
    let (database, server) = serve(SHOP).await;
    let prisma = r#"
        ALTER TABLE ar_internal_metadata RENAME TO _prisma_migrations;
        CREATE TYPE "Step" AS ENUM ('packing', 'shipped', 'cancelled');
        ALTER TABLE orders ALTER status TYPE "Step" USING status::"Step";
        ALTER TABLE orders RENAME TO "Order"; ALTER TABLE payments RENAME TO "Payment";
        DO $$ DECLARE c record; BEGIN
            FOR c IN SELECT * FROM information_schema.columns WHERE table_schema = 'public' AND column_name ~ '_' LOOP
                EXECUTE format('ALTER TABLE %I RENAME %I TO %I', c.table_name, c.column_name,
                    left(c.column_name, 1) || substr(replace(initcap(c.column_name), '_', ''), 2));
            END LOOP;
            EXECUTE format('ALTER DATABASE %I SET TimeZone = ''America/Denver''', current_database());
        END $$"#;
    database.execute(prisma).await;
    let items = suggest(&server, json!({})).await;
    let mut found = Vec::from_iter(counts(&items).into_iter().map(|(_, count)| count));
    found.sort();
    assert_eq!(found, [1, 1, 1, 4, 14, 19, 22, 72], "{items:#?}");
    assert_eq!(
        items[0]["source"],
        r#"DEFINE EVENT parent AS INSERT ON "Order" OCCURS AT "createdAt" PER id;
DEFINE EVENT child AS INSERT ON "Payment" OCCURS AT "createdAt" PER "orderId";
ON parent FOLLOWED-BY NOT child FOR 30 minutes
USING (order = arrival, zone = 'UTC')"#
    );
    hold_to_backtests(&server, &items).await;
}

#[tokio::test]
async fn the_written_rules_apply_and_alert_and_no_edit_is_lost() {
    let (_database, server) = serve(SHOP).await;
    let edited = "ALERT orders WHILE status = 'packing' AND id = 150";
    let dir = Dir::with(&[("rules/mine/orders_stuck_packing.ww", edited)]);
    let ran = dir.run(&server, "suggest --write").await.ok();
    assert!(ran.out.contains("-- It would have fired 72 times from "), "{}", ran.out);
    assert!(
        ran.err.contains("Reading table 1 of ") && ran.err.contains("left as it is"),
        "{}",
        ran.err
    );
    assert_eq!(dir.files()["rules/mine/orders_stuck_packing.ww"], edited);
    assert_eq!(dir.files().len(), FAULTS.len());

    dir.run(&server, "apply").await.ok();
    let expected = json!([
        ["exports_stuck_status_0", [500]],
        ["exports_stuck_status_0", [1000]],
        ["exports_stuck_status_0", [1500]],
        ["exports_stuck_status_0", [2000]],
        ["orders_stuck_packing", [150]],
        ["readings_fridge_silent", ["fridge 3"]],
        ["tills_last_seen_at_silent", [4]],
    ]);
    let firing = eventually("the alerts", async || {
        Some(server.list("/v1/alerts?state=firing").await).filter(|all| all.len() >= 7)
    });
    let mut firing = Vec::from_iter(firing.await.iter().map(|it| json!([it["rule"], it["key"]])));
    firing.sort_by_key(|it| (it[0].to_string(), it[1][0].as_u64()));
    assert_eq!(json!(firing), expected);

    let again = dir.run(&server, "suggest --json --write").await.ok();
    assert_eq!(serde_json::from_str::<Value>(&again.out).unwrap()["items"], json!([]));
}

#[tokio::test]
async fn hidden_values_and_odd_text_stay_where_they_are() {
    let (database, server) = serve(
        r#"CREATE TABLE "jobs; DROP" (id int PRIMARY KEY, "my ""status""" text, api_secret_state text, at timestamptz);
           INSERT INTO "jobs; DROP" SELECT n, CASE WHEN n % 50 = 0 THEN 'it''s waiting --' ELSE 'done' END,
               CASE WHEN n % 50 = 0 THEN 'pending-s3cret' ELSE 'x' END, now() - n * n * interval '1 minute'
           FROM generate_series(1, 200) n;
           INSERT INTO "jobs; DROP" VALUES (0, NULL, NULL, '-infinity'), (-1, NULL, NULL, 'infinity'), (-2, NULL, NULL, NULL)"#,
    )
    .await;
    server
        .put("/v1/sources/default", json!({"hide_columns": ["\"jobs; DROP\".api_secret_state"]}))
        .await
        .expect(200);
    let items = suggest(&server, json!({})).await;
    assert_eq!(counts(&items), [("jobs_drop_stuck_my_status_it_s_waiting", 4)]);
    assert!(!json!(items).to_string().contains("s3cret"));
    assert_eq!(database.count(r#"SELECT count(*) FROM "jobs; DROP""#).await, 203);

    let operator = server.put("/v1/tokens/o", json!({"role": "operator"})).await.expect(201);
    let mut server = server;
    server.token = operator["token"].as_str().unwrap().into();
    server.post("/v1/suggestions", json!({})).await.expect(403);
}

#[tokio::test]
async fn of_large_tables_only_a_part_is_read_and_no_child_seems_to_be_missing() {
    let (database, server) = serve(
        "CREATE UNLOGGED TABLE parcels (id int, created_at timestamptz);
         CREATE TABLE scans (parcel_id int, created_at timestamptz) PARTITION BY HASH (parcel_id);
         CREATE TABLE scans_0 PARTITION OF scans FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE scans_1 PARTITION OF scans FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO parcels SELECT n, now() - n * interval '1 minute' FROM generate_series(130000, 1, -1) n;
         INSERT INTO scans SELECT id, created_at + s * interval '10 seconds' FROM parcels, generate_series(1, 2) s
         WHERE id % 1000 <> 0;
         ALTER TABLE parcels SET LOGGED",
    )
    .await;
    let items = suggest(&server, json!({})).await;
    let [missing] = &items[..] else { panic!("{items:#?}") };
    let from = missing["from"].as_str().unwrap();
    let since = format!("SELECT count(*) FROM parcels WHERE created_at >= '{from}'");
    assert!((30_000..=50_100).contains(&database.count(&since).await), "{missing}");
    assert_eq!(missing["count"], database.count(&format!("{since} AND id % 1000 = 0")).await);
}

#[tokio::test]
async fn it_gives_way_to_a_migration_and_names_what_it_could_not_read() {
    let (database, server) = serve(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE FUNCTION slowly(mood) RETURNS text LANGUAGE sql AS $$SELECT 'calm' FROM pg_sleep(100)$$;
         CREATE CAST (mood AS text) WITH FUNCTION slowly;
         CREATE TABLE slow AS SELECT 'calm'::mood AS mood, now() AS at;
         CREATE TABLE quick AS SELECT now() AS at",
    )
    .await;
    let migrate = async {
        let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
        eventually("the sample", async || (database.count(sleepers).await == 1).then_some(()))
            .await;
        database.execute("SET lock_timeout = '8s'; ALTER TABLE slow ADD note text").await;
    };
    let (found, ()) = tokio::join!(server.post("/v1/suggestions", json!({})), migrate);
    let found = found.expect(200);
    assert_eq!((&found["tables"], &found["skipped"][0]["table"]), (&json!(1), &json!("slow")));
    assert!(found["skipped"][0]["reason"].as_str().unwrap().contains("gave way"), "{found}");
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn on_real_data_each_is_valid_and_fires_as_it_says() {
    let (database, server) =
        serve(&std::fs::read_to_string(real_data("schema.sql")).unwrap()).await;
    for (table, file) in [
        ("weather", "weather_nyc_2013.csv"),
        ("flights", "flights_nyc_2013_02.csv"),
        ("departures", "departures_daily_nyc_2013.csv"),
        ("planes", "planes.csv"),
        ("buoys", "buoys_2012.csv"),
        ("buoy_stations", "buoy_stations.csv"),
        ("airports", "airports_us.csv"),
        ("office", "occupancy_2015.csv"),
    ] {
        database.copy_real_data(table, file).await;
    }
    let items = suggest(&server, json!({})).await;
    let names = Vec::from_iter(counts(&items).into_iter().map(|(name, _)| name));
    for expected in [
        "buoys_station_silent",
        "office_silent",
        "weather_unusual_wind_speed",
        "flights_extreme_dep_delay",
    ] {
        assert!(names.contains(&expected), "{expected} is not among {names:?}");
    }
    hold_to_backtests(&server, &items).await;
}
