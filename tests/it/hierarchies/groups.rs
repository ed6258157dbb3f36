//! `FOR ITS`, shares, and what becomes of old versions.

use serde_json::{Value, json};

use super::{READINGS, assert_says, cuts, fired, firings, levels, put_rule, serve, with};
use crate::harness::{Server, eventually};

/// A kiosk takes 1 to 200, a jeweller a hundred times as much, and a stall has only ten rows.
const PAYMENTS: &str = r#"
    CREATE TABLE payments (id bigserial PRIMARY KEY, "shopId" text, amount numeric(10, 2), api_key text);
    INSERT INTO payments ("shopId", amount, api_key)
    SELECT shop, n * scale, 'mark-' || shop
    FROM (VALUES ('kiosk', 1, 200), ('jeweller/''1''', 100, 200), (NULL, 10, 200), ('stall', 1, 10)) s (shop, scale, rows),
         generate_series(1, rows) n"#;
const RULE: &str = r#"ON INSERT ON payments IF amount IS "very high" FOR ITS "shopId""#;
const TAH: &str = "/v1/tahs/payments.amount%20by%20shopId";

async fn groups(server: &Server) -> Vec<String> {
    let show = |group: &Value| format!("{} {} {}", group["key"], group["origin"], cuts(group));
    server.list(&format!("{TAH}/groups?limit=2")).await.iter().map(show).collect()
}

#[tokio::test]
async fn each_group_is_judged_by_its_own_cut_and_a_firing_says_which() {
    let (database, server) = serve(PAYMENTS).await;
    let rule = put_rule(&server, "large", RULE).await;
    assert_eq!(rule["generated_tahs"], json!(["payments.amount by shopId"]));
    assert!((rule["terms"][0]["share"].as_f64().unwrap() - 0.05).abs() < 0.001, "{rule}");
    put_rule(&server, "exact", rule["exact"].as_str().unwrap()).await;
    assert_eq!(server.get(TAH).await.expect(200)["per"], json!(["shopId"]));

    let rows = "('kiosk', 190), ('kiosk', 191), ('jeweller/''1''', 19000), ('jeweller/''1''', 19100),
                (NULL, 1900), (NULL, 1910), ('stall', 191), ('stall', 19999), ('new', 191), ('new', 19998)";
    database.execute(&format!(r#"INSERT INTO payments ("shopId", amount) VALUES {rows}"#)).await;
    let expected = json!([191.0, 19100.0, 1910.0, 19999.0, 19998.0]);
    let amounts = |all: Value| Value::from_iter(all.as_array().unwrap().iter().map(Value::as_f64));
    assert_eq!(amounts(fired(&server, "large", "amount").await), expected);
    assert_eq!(amounts(fired(&server, "exact", "amount").await), expected);
    let all = firings(&server, "large").await;
    let said = |at: usize| json!([all[at]["terms"][0]["exact"], all[at]["terms"][0]["group"]]);
    assert_eq!(said(0), json!(["amount >= 191", ["kiosk"]]));
    assert_eq!(said(3), json!(["amount >= 17100", null]));
}

#[tokio::test]
async fn an_edited_group_outlasts_regenerating_and_an_export() {
    let (database, mut server) = serve(PAYMENTS).await;
    put_rule(&server, "large", RULE).await;
    let made = groups(&server).await;
    assert_eq!(made.len(), 3, "{made:?}");
    let stall = server.get(&format!("{TAH}/groups/stall")).await.expect(200);
    assert_eq!(stall["origin"], "all_rows");

    let edit = json!({"edits": [{"move_cut": {"node": "very high", "to": 180}}]});
    let edited = server.post(&format!("{TAH}/groups/kiosk/edit"), edit).await.expect(200);
    assert_eq!((&edited["version"], &edited["rules"][0]["rule"]), (&json!(2), &json!("large")));
    let pay = r#"INSERT INTO payments ("shopId", amount) VALUES ('kiosk', 179), ('kiosk', 180)"#;
    database.execute(pay).await;
    assert_eq!(firings(&server, "large").await.len(), 1);

    database.execute("UPDATE payments SET amount = amount * 2").await;
    server.post(&format!("{TAH}/regenerate"), json!({})).await.expect(200);
    let again = groups(&server).await;
    assert!(again[1].contains("edited") && again[1].ends_with(&cuts(&edited)), "{again:?}");
    assert!(again[0] != made[0] && again[2] != made[2], "{again:?}");

    let export = server.get("/v1/export").await.expect(200);
    server.delete("/v1/rules/large").await.expect(204);
    server.delete(TAH).await.expect(204);
    server.post("/v1/apply", export).await.expect(200);
    assert_eq!(groups(&server).await, again);
    server.kill();
    server.restart().await;
    database.execute(pay).await;
    assert_eq!(firings(&server, "large").await.len(), 2);

    let reset = server.delete(&format!("{TAH}/groups/kiosk")).await.expect(200);
    assert_eq!(reset["origin"], "generated");
    database.execute(pay).await;
    assert_eq!(firings(&server, "large").await.len(), 2);
}

#[tokio::test]
async fn a_group_may_be_an_expression_in_the_rules_zone() {
    let (database, server) = serve(
        "CREATE TABLE weather (origin text, at timestamptz, temp real);
         INSERT INTO weather SELECT 'JFK', make_timestamptz(2013, month, 15, 0, 0, 0, 'UTC'), month * 10 + n / 100.0
         FROM unnest('{1,2}'::int[]) month, generate_series(1, 200) n",
    )
    .await;
    let rule = r#"ON INSERT ON weather IF temp IS "extremely high" FOR ITS (origin, extract(month FROM at))
                  USING (zone = 'America/New_York')"#;
    put_rule(&server, "hot", rule).await;
    let rows = "('JFK', '2014-02-01 03:00Z', 12), ('JFK', '2014-02-01 06:00Z', 13), ('JFK', '2014-01-05', 11.99)";
    database.execute(&format!("INSERT INTO weather VALUES {rows}")).await;
    assert_eq!(fired(&server, "hot", "temp").await, json!([12]));
}

#[tokio::test]
async fn a_group_is_its_value_however_that_is_written_and_its_edit_counts_in_the_share() {
    let (_database, server) = serve(
        "CREATE TABLE t AS SELECT round(1, n % 3) AS rate, true AS paid, timestamptz '2026-01-01Z' AS day, n
         FROM generate_series(1, 200) n",
    )
    .await;
    let rule =
        put_rule(&server, "r", r#"ON INSERT ON t IF n IS "high" FOR ITS (rate, paid, day)"#).await;
    let groups = format!("/v1/tahs/{}/groups", rule["terms"][0]["tah"].as_str().unwrap());
    let group = format!(r#"{groups}/[1.0,"true","2026-01-01T01:00:00+01:00"]"#);
    assert_eq!(server.get(&group).await.expect(200)["root"]["rows"], 200);
    let tree = json!({"children": [{"term": "low", "max": 101}, {"term": "high", "min": 101}]});
    server.put(&group, json!({"root": tree})).await.expect(200);
    assert_eq!(server.list(&groups).await.len(), 1);
    assert_eq!(server.get("/v1/rules/r").await.json["terms"][0]["share"], 0.5);
    let unfit = server.get(&format!(r#"{groups}/["abc",true,null]"#)).await.expect(422);
    assert_says(&unfit["detail"], "invalid input syntax for type numeric");
}

#[tokio::test]
async fn bad_groups_are_refused_with_their_cause() {
    let (_database, server) = serve(&format!("{PAYMENTS}; {READINGS}")).await;
    let of =
        |more: Value| with(json!({"table": "payments", "column": "amount", "generate": {}}), more);
    for (body, cause) in [
        (of(json!({"per": ["shop"]})), "shop"),
        (of(json!({"per": []})), "per"),
        (of(json!({"per": ["id"], "column": "shopId"})), "numeric column"),
        (of(json!({"per": ["id"], "generate": {"method": "disc"}})), "per"),
        (of(json!({"per": ["id"], "zone": "Mars"})), "Mars"),
        (of(json!({"per": ["api_key"]})), "hidden"),
    ] {
        assert_says(&server.put("/v1/tahs/t", body).await.expect(422)["detail"], cause);
    }
    server.put("/v1/tahs/t", levels()).await.expect(201);
    assert_says(&server.get("/v1/tahs/t/groups").await.expect(422)["detail"], "has no groups");
}

#[tokio::test]
async fn a_check_gives_shares_and_says_what_is_probably_not_meant() {
    let (_database, server) = serve(&format!(
        "{PAYMENTS}; CREATE TABLE orders AS SELECT n % 2 AS shop, n AS total, (n % 10 = 0)::int AS refunds
         FROM generate_series(1, 1000) n"
    ))
    .await;
    let check = async |rule: &str| {
        let found = server.post("/v1/check", json!({"source": rule})).await.expect(200);
        (found["terms"][0]["share"].as_f64().unwrap(), found["warnings"].clone())
    };
    let (_, uneven) = check(r#"ON INSERT ON payments PER "shopId" IF amount IS "very high""#).await;
    assert_eq!(uneven[0]["code"], "uneven_keys");
    assert_says(&uneven[0]["hint"], r#"amount IS "very high" FOR ITS "shopId""#);
    assert_eq!(
        check(r#"ON INSERT ON orders PER shop IF total IS "very high""#).await,
        (0.05, json!([]))
    );
    assert_eq!(check(r#"ON INSERT ON orders IF refunds IS NOT "high""#).await, (0.9, json!([])));
    let (share, empty) = check(r#"ON INSERT ON orders IF refunds IS "low""#).await;
    assert_eq!((share, &empty[0]["code"]), (0.0, &json!("empty_term")));
    let (_, alone) = check(r#"ON INSERT ON orders IF total IS "high" FOR ITS (total % 100)"#).await;
    assert_eq!(alone[0]["code"], "no_groups");
}

#[tokio::test]
async fn old_versions_go_unless_a_rule_or_a_firing_needs_them() {
    let (database, server) = serve(PAYMENTS).await;
    let first = put_rule(&server, "large", RULE).await;
    put_rule(&server, "pinned", &first["exact"].as_str().unwrap().replace("very high", "low"))
        .await;
    let regenerate = async || {
        database.execute("UPDATE payments SET amount = amount + 1").await;
        server.post(&format!("{TAH}/regenerate"), json!({})).await.expect(200);
    };
    regenerate().await;
    database.execute(r#"INSERT INTO payments ("shopId", amount) VALUES ('kiosk', 500)"#).await;
    assert_eq!(firings(&server, "large").await[0]["terms"][0]["tah_version"], 2);
    for _ in 0..5 {
        regenerate().await;
    }
    let are_kept = async |versions: Value, rows: i64| {
        server.post("/v1/sync", json!({})).await.expect(200);
        eventually("old versions to go", async || {
            let all = server.list(&format!("{TAH}/versions")).await;
            let kept = Value::from_iter(all.iter().map(|it| it["version"].clone()));
            let stored = database.count("SELECT count(*) FROM watchword.tah_groups").await;
            (kept == versions && stored == rows).then_some(())
        })
        .await;
    };
    are_kept(json!([1, 2, 5, 6, 7]), 15).await;
    let back = server.post(&format!("{TAH}/rollback"), json!({"version": 3})).await.expect(422);
    assert_says(&back["detail"], "was pruned");

    server.delete("/v1/rules/pinned").await.expect(204);
    database.execute("DELETE FROM watchword.firings").await;
    are_kept(json!([5, 6, 7]), 9).await;
}
