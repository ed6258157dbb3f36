//! The constructs of CoSent (Chu, Yang and Mao, 1998), on the situations that its authors use.

use serde_json::json;

use super::World;

#[tokio::test]
async fn a_rise_of_ten_percent_followed_by_a_buy_recommendation() {
    let world = World::new("CREATE TABLE stocks (symbol text, price numeric); CREATE TABLE advice (symbol text, says text)").await;
    let rule = "DEFINE EVENT up AS UPDATE OF price ON stocks IF NEW.price >= OLD.price * 1.1;
        DEFINE EVENT buy AS INSERT ON advice IF says = 'buy';
        ON up FOLLOWED-BY buy WITHIN 1 day PER symbol";
    world.rule("tip", rule).await;
    world
        .write(
            "INSERT INTO stocks VALUES ('UP', 100), ('FLAT', 100);
             INSERT INTO advice VALUES ('UP', 'buy');
             UPDATE stocks SET price = CASE symbol WHEN 'UP' THEN 110 ELSE 109 END;
             UPDATE stocks SET price = 90;
             INSERT INTO advice VALUES ('UP', 'hold'), ('FLAT', 'buy'), ('UP', 'buy')",
        )
        .await;
    // The rise counts as it was when it happened, though the price has fallen since.
    assert_eq!(world.fired("tip", "price").await, json!([[110, null]]));
}

#[tokio::test]
async fn operators_modifiers_and_named_events() {
    let world = World::new("CREATE TABLE t (n serial, kind text)").await;
    let defines = "DEFINE EVENT Esub1 AS INSERT ON t IF kind = 'x'
        DEFINE EVENT Esub2 AS INSERT ON t IF kind = 'y'
        DEFINE EVENT other AS INSERT ON t IF kind = 'z'
        DEFINE EVENT E1 AS Esub1 FOLLOWED-BY Esub2
        DEFINE EVENT E2 As Esub1 AND Esub2";
    let cases = [
        ("E1", json!([[2, 4], [6, 8], [9, 10]])),
        ("E2", json!([[1, 2], [4, 6], [7, 8], [9, 10]])),
        ("E1{2} OR other{2-}", json!([[5], [6, 8]])),
        ("Esub1 IMMEDIATE-FOLLOWED-BY Esub2", json!([[7, 8], [9, 10]])),
        ("other IMMEDIATE-FOLLOWED-BY Esub1+ IMMEDIATE-FOLLOWED-BY Esub2", json!([[5, 6, 7, 8]])),
        (
            "other IMMEDIATE-FOLLOWED-BY Esub1* IMMEDIATE-FOLLOWED-BY Esub2",
            json!([[3, 4], [5, 6, 7, 8]]),
        ),
        ("other IMMEDIATE-FOLLOWED-BY Esub1? IMMEDIATE-FOLLOWED-BY Esub2", json!([[3, 4]])),
        ("(INSERT ON t){1, 3-4, 8-}", json!([[1], [3], [4], [8], [9], [10]])),
    ];
    for (index, (pattern, _)) in cases.iter().enumerate() {
        world.rule(&format!("r{index}"), &format!("{defines} ON {pattern}")).await;
    }
    world.rule("later", &format!("{defines} ON 1 second AFTER other")).await;
    world.write("INSERT INTO t (kind) SELECT regexp_split_to_table('yxzyzxxyxy', '')").await;
    for (index, (pattern, expected)) in cases.iter().enumerate() {
        assert_eq!(world.fired(&format!("r{index}"), "n").await, *expected, "{pattern}");
    }
    world.wait_for("later", 2).await;
    assert_eq!(world.fired("later", "n").await, json!([[3], [5]]));
}

#[tokio::test]
async fn parameters_and_valid_intervals() {
    let world = World::new("CREATE TABLE troop_info (troop text, location text); CREATE TABLE weather_info (n serial, location text, weather text)").await;
    let rule = "
        DEFINE EVENT troop_move_in[$trp$, $loc$] AS
        INSERT ON troop_info FOR EACH ROW IF (INSERTED.troop = $trp$ AND INSERTED.location = '$loc$')
        DEFINE EVENT troop_move_out[$trp$, $loc$] AS
        DELETE ON troop_info FOR EACH ROW IF (DELETED.troop = $trp$ AND DELETED.location = '$loc$')
        DEFINE EVENT weather_bad_for_troop[$trp$, $loc$] AS
        INSERT ON weather_info FOR EACH ROW
        VALID FROM troop_move_in[$trp$, $loc$] TO troop_move_out[$trp$, $loc$]
        IF (INSERTED.weather = 'BAD' AND INSERTED.location = $loc$)
        ON weather_bad_for_troop['first', 'Martha''s Vineyard'] DO hook[$trp$, 'Bad weather at $loc$']";
    world.rule("exposed", rule).await;
    let report = "INSERT INTO weather_info (location, weather) VALUES ('Martha''s Vineyard', 'BAD'), ('Boston', 'BAD')";
    let enter = |troop| format!("INSERT INTO troop_info VALUES ('{troop}', 'Martha''s Vineyard')");
    let steps =
        [&enter("second"), report, &enter("first"), report, "DELETE FROM troop_info", report];
    world.write(&steps.join(";\n")).await;
    assert_eq!(world.fired("exposed", "n").await, json!([[3]]));
    assert_eq!(
        world.receiver.wait_for(1).await[0].json["data"]["args"],
        json!(["first", "Bad weather at Martha's Vineyard"])
    );
}

#[tokio::test]
async fn subqueries_over_seven_days_bound_by_a_condition_on_the_pattern() {
    let world = World::new(
        "CREATE TABLE ac_departure (date date, ac_type text, departure_num int);
         CREATE TABLE ac_problem (date date, ac_type text, problem text, problem_num int);
         INSERT INTO ac_departure VALUES ('1998-09-01', 'C-5', 50), ('1998-09-05', 'C-5', 1)",
    )
    .await;
    let rule = "
        DEFINE EVENT departure_rate[$aircraft$, $days$, $most$] AS INSERT ON ac_departure FOR EACH ROW
        IF (SELECT SUM(d.departure_num) FROM ac_departure d
            WHERE INSERTED.ac_type = $aircraft$ AND d.ac_type = INSERTED.ac_type
              AND INSERTED.date - d.date >= 0 AND INSERTED.date - d.date < $days$) <= $most$
        DEFINE EVENT aircraft_problem[aircraft, days, problem, least] AS INSERT ON ac_problem FOR EACH ROW
        IF (SELECT SUM(p.problem_num) FROM ac_problem p
            WHERE INSERTED.ac_type = $aircraft$ AND p.ac_type = INSERTED.ac_type AND INSERTED.problem = $problem$
              AND INSERTED.date - p.date >= 0 AND INSERTED.date - p.date < $days$) >= $least$
        ON departure_rate['C-5', 7, 6] AND ON aircraft_problem['C-5', 7, 'filter problem', 35]
        IF departure_rate.INSERTED.date = aircraft_problem.INSERTED.date
        DO hook['Air Force', 'Few departures in the $days$ days to :(departure_rate.INSERTED.date)']";
    world.rule("grounded", rule).await;
    for day in ["1998-09-07", "1998-09-08"] {
        let problem =
            format!("INSERT INTO ac_problem VALUES ('{day}', 'C-5', 'filter problem', 40)");
        world
            .write(&format!("{problem};\nINSERT INTO ac_departure VALUES ('{day}', 'C-5', 1)"))
            .await;
    }
    assert_eq!(world.fired("grounded", "date").await, json!([["1998-09-08", "1998-09-08"]]));
    let args = json!(["Air Force", "Few departures in the 7 days to 1998-09-08"]);
    assert_eq!(world.receiver.wait_for(1).await[0].json["data"]["args"], args);
}
