//! The cases of the CoSent paper, from end to end.

use serde_json::{Value, json};

use super::{
    PORTS, assert_says, column, cuts, fired, firings, put_ports, put_rule, put_sizes, serve,
    serve_real,
};

#[tokio::test]
async fn very_bad_weather_differs_for_a_pilot_and_a_captain() {
    let (database, server) =
        serve("CREATE TABLE reports (id int, wind float8, visibility float8, waves float8)").await;
    for (column, profile, [below, above], cut) in [
        ("wind", json!("pilot"), ["calm", "very strong"], 8.35),
        ("wind", json!("captain"), ["calm", "very strong"], 15.45),
        ("visibility", Value::Null, ["very poor", "fine"], 10.0),
        ("waves", Value::Null, ["flat", "very high"], 5.0),
    ] {
        let root = json!({"children": [{"term": below, "max": cut}, {"term": above, "min": cut}]});
        let body = json!({"table": "reports", "column": column, "profile": profile, "root": root});
        let name =
            format!("{column}{}", profile.as_str().map_or(String::new(), |p| format!("_{p}")));
        server.put(&format!("/v1/tahs/{name}"), body).await.expect(201);
    }
    for (profile, also) in
        [("pilot", r#"visibility IS "very poor""#), ("captain", r#"waves IS "very high""#)]
    {
        let means = format!(r#"wind IS "very strong" AND {also}"#);
        let body = json!({"table": "reports", "subject": "weather", "term": "very bad", "profile": profile, "means": means});
        server.put(&format!("/v1/concepts/bad_for_{profile}"), body).await.expect(201);
        let rule = format!(
            r#"ON INSERT ON reports IF weather IS "Very Bad" USING (profile = '{profile}')"#
        );
        put_rule(&server, profile, &rule).await;
    }
    database
        .execute("INSERT INTO reports VALUES (1, 9, 5, 6), (2, 16, 50, 6), (3, 16, 5, 6), (4, 3, 5, 6), (5, NULL, 5, 6)")
        .await;
    assert_eq!(fired(&server, "pilot", "id").await, json!([1, 3]));
    assert_eq!(fired(&server, "captain", "id").await, json!([2, 3]));
    let term =
        |term, tah, exact| json!({"term": term, "tah": tah, "tah_version": 1, "exact": exact});
    let expected = json!([
        term("very strong", "wind_pilot", "wind >= 8.35"),
        term("very poor", "visibility", "visibility < 10.0"),
        term("very bad", "bad_for_pilot", "wind >= 8.35 AND visibility < 10.0"),
    ]);
    assert_eq!(firings(&server, "pilot").await[0]["terms"], expected);

    let nobody = json!({"source": r#"ON INSERT ON reports IF weather IS "very bad""#});
    let refused = server.post("/v1/check", nobody).await.expect(422);
    assert_says(&refused["diagnostics"][0]["hint"], "profile = 'captain'");
}

#[tokio::test]
async fn large_suits() {
    let (database, server) = serve("CREATE TABLE suits (size text)").await;
    put_sizes(&server).await;
    put_rule(&server, "large", r#"ON INSERT ON suits IF size IS "large""#).await;
    put_rule(&server, "wider", r#"ON INSERT ON suits IF size IS "large" RELAXATION-LEVEL 1"#).await;
    put_rule(&server, "most", r#"ON INSERT ON suits IF size IS AT MOST "medium""#).await;
    put_rule(&server, "least", r#"ON INSERT ON suits IF size IS AT LEAST "medium""#).await;
    put_rule(&server, "about", "ON INSERT ON suits IF size APPROXIMATELY 'S'").await;
    database.execute("INSERT INTO suits SELECT unnest('{XS,S,M,L,XL,XXL,NULL}'::text[])").await;
    assert_eq!(fired(&server, "large", "size").await, json!(["L", "XL", "XXL"]));
    assert_eq!(fired(&server, "wider", "size").await, json!(["M", "L", "XL", "XXL"]));
    assert_eq!(fired(&server, "least", "size").await, json!(["M", "L", "XL", "XXL"]));
    assert_eq!(fired(&server, "most", "size").await, json!(["XS", "S", "M"]));
    assert_eq!(fired(&server, "about", "size").await, json!(["XS", "S"]));
}

#[tokio::test]
async fn near_bizerte_on_approximately_a_date() {
    let (database, server) = serve(&format!(
        "{PORTS}; CREATE TABLE forecasts (id int, port text, lat float8, lon float8, day date);
         INSERT INTO forecasts (day) SELECT date '1998-08-08' + i FROM generate_series(0, 49) i"
    ))
    .await;
    put_ports(&server).await;
    let days = json!({"table": "forecasts", "column": "day", "generate": {"method": "optimal"}});
    server.put("/v1/tahs/days", days).await.expect(201);
    let on = "AND day APPROXIMATELY '1998-09-01'";
    let by_name = put_rule(
        &server,
        "by_name",
        &format!("ON INSERT ON forecasts IF port NEAR-TO 'Bizerte' {on}"),
    )
    .await;
    let exact =
        "port IN ('Bizerte', 'Menzel') AND day BETWEEN date '1998-08-27' AND date '1998-09-06'";
    assert_says(&by_name["exact"], exact);
    put_rule(
        &server,
        "by_point",
        &format!("ON INSERT ON forecasts IF (lat, lon) NEAR-TO 'bizerte' {on}"),
    )
    .await;
    let given = "(lat, lon) NEAR-TO (37.27, 9.87) +- 40 miles AND day APPROXIMATELY '1998-09-01' +- 2 weeks";
    put_rule(&server, "given", &format!("ON INSERT ON forecasts IF {given}")).await;
    database
        .execute(
            "INSERT INTO forecasts SELECT id, name, lat, lon, day::date FROM ports JOIN (VALUES
                 (1, 'Bizerte', '1998-09-06'), (2, 'Menzel', '1998-08-27'), (3, 'Bizerte', '1998-09-07'),
                 (4, 'Tunis', '1998-09-01'), (5, 'Naples', '1998-09-01')) v (id, name, day) USING (name) ORDER BY id",
        )
        .await;
    assert_eq!(fired(&server, "by_name", "id").await, json!([1, 2]));
    assert_eq!(fired(&server, "by_point", "id").await, json!([1, 2]));
    assert_eq!(fired(&server, "given", "id").await, json!([1, 2, 3, 4]));
}

const AIRCRAFT: &str = r#"
DEFINE EVENT departure_rate[$aircraft$, $days$, $description$] AS
INSERT ON ac_departure FOR EACH ROW
IF (SELECT SUM(d.departure_num) FROM ac_departure d
    WHERE INSERTED.ac_type = $aircraft$ AND d.ac_type = INSERTED.ac_type AND
          INSERTED.date - d.date >= 0 AND INSERTED.date - d.date < $days$) = $description$
USE-TAH ac_departure_summary_tah($days$, $aircraft$)
DEFINE EVENT aircraft_problem[aircraft, days, problem, description] AS
INSERT ON ac_problem FOR EACH ROW
IF (SELECT SUM(p.departure_num) FROM ac_problem p
    WHERE INSERTED.ac_type = $aircraft$ AND p.ac_type = INSERTED.ac_type AND INSERTED.problem = $problem$ AND
          INSERTED.date - p.date >= 0 AND INSERTED.date - p.date < $days$) = $description$
USE-TAH ac_problem_summary_tah($days$, $aircraft$, $problem$)
ON departure_rate['C-5', 7, "significantly low"]
AND ON aircraft_problem['C-5', 7, 'filter problem', "extremely high"]
IF departure_rate.INSERTED.date = aircraft_problem.INSERTED.date"#;

#[tokio::test]
async fn the_aircraft_rule_gets_a_tree_for_each_set_of_arguments() {
    let (database, server) = serve(
        "CREATE TABLE ac_departure (ac_type text, date date, departure_num int);
         CREATE TABLE ac_problem (ac_type text, date date, problem text, departure_num int);
         INSERT INTO ac_departure SELECT kind, date '1998-01-01' + i, size * CASE WHEN i BETWEEN 40 AND 60 THEN 1 ELSE 10 END
         FROM generate_series(0, 99) i, (VALUES ('C-5', 1), ('C-17', 100)) v (kind, size);
         INSERT INTO ac_problem SELECT 'C-5', date '1998-01-01' + i, 'filter problem', CASE WHEN i BETWEEN 40 AND 60 THEN 9 ELSE 1 END
         FROM generate_series(0, 99) i",
    )
    .await;
    let sums = |table: &str, more: &str, terms: [&str; 2]| {
        let query = format!(
            "SELECT sum(b.departure_num) FROM {table} a JOIN {table} b USING (ac_type)
             WHERE ac_type = $aircraft$ {more} AND a.date - b.date BETWEEN 0 AND $days$ - 1 GROUP BY a.date"
        );
        json!({"query": query, "generate": {"terms": terms}})
    };
    let path = "/v1/tahs/ac_departure_summary_tah";
    let template = server
        .put(path, sums("ac_departure", "", ["significantly low", "usual"]))
        .await
        .expect(201);
    assert_eq!(
        (&template["parameters"], &template["root"]),
        (&json!(["aircraft", "days"]), &Value::Null)
    );
    assert_eq!(server.put(path, template).await.expect(200)["version"], 1);
    let problems = sums("ac_problem", "AND a.problem = '$problem$'", ["usual", "extremely high"]);
    server.put("/v1/tahs/ac_problem_summary_tah", problems).await.expect(201);
    put_rule(&server, "aircraft", AIRCRAFT).await;

    for (day, flights, faults) in
        [("04-11", 10, 1), ("06-01", 2, 1), ("07-01", 2, 60), ("08-01", 70, 60)]
    {
        let day = format!("'C-5', '1998-{day}'");
        database.execute(&format!("INSERT INTO ac_departure VALUES ({day}, {flights})")).await;
        database
            .execute(&format!("INSERT INTO ac_problem VALUES ({day}, 'filter problem', {faults})"))
            .await;
    }
    assert_eq!(fired(&server, "aircraft", "date").await, json!(["1998-07-01"]));
    let terms = &firings(&server, "aircraft").await[0]["terms"];
    assert_eq!(terms[0]["tah"], "ac_departure_summary_tah('C-5', 7)");
    assert_eq!(terms[1]["tah"], "ac_problem_summary_tah('C-5', 'filter problem', 7)");

    let other = |aircraft: &str| {
        format!(
            r#"ON INSERT ON ac_departure IF departure_num * 7 IS "usual" USE-TAH ac_departure_summary_tah('{aircraft}', 7)"#
        )
    };
    put_rule(&server, "other", &other("C-17")).await;
    let cut = async |aircraft: &str| {
        cuts(&server.get(&format!("{path}('{aircraft}', 7)")).await.expect(200))
    };
    assert_eq!((cut("C-5").await.as_str(), cut("C-17").await.as_str()), ("43", "4300"));
    let quoted = server.post("/v1/check", json!({"source": other("x'' OR ''a'' = ''a")})).await;
    assert_says(&quoted.expect(422)["detail"], "no rows");

    let renamed = server.put(path, sums("ac_departure", "", ["few", "usual"])).await;
    assert_eq!(renamed.expect(409)["rule"], "aircraft");
    let mut doubled = sums("ac_departure", "", ["significantly low", "usual"]);
    doubled["query"] = json!(doubled["query"].as_str().unwrap().replace("sum(", "2 * sum("));
    assert_eq!(server.put(path, doubled).await.expect(200)["rules"].as_array().unwrap().len(), 2);
    assert_says(&server.get("/v1/rules/other").await.expect(200)["exact"], ">= 8600");
    server.delete(path).await.expect(409);
    assert_says(
        &server.put(path, sums("nowhere", "", ["a", "b"])).await.expect(422)["detail"],
        "nowhere",
    );
}

#[tokio::test]
async fn ten_thousand_large_suits_from_depots_near_a_city() {
    let (_database, server) = serve(&format!(
        "{PORTS}; CREATE TABLE suits (id int PRIMARY KEY, depot text, size text, units int);
         INSERT INTO suits VALUES (1, 'Menzel', 'XL', 3000), (2, 'Bizerte', 'L', 2000), (3, 'Bizerte', 'M', 1000),
             (4, 'Tunis', 'XXL', 4500), (5, 'Genoa', 'L', 50000), (6, 'Bizerte', 'S', 9000)"
    ))
    .await;
    put_ports(&server).await;
    put_sizes(&server).await;
    let query = json!({
        "table": "suits", "where": r#"size IS "large" AND depot NEAR-TO $city$"#, "args": {"city": "Bizerte"},
        "at_least_sum": {"column": "units", "value": 10000}, "unacceptable_list": {"size": ["S", "XS"]},
    });
    let answer = server.post("/v1/query", query).await.expect(200);
    assert_eq!(column(&answer, "id"), json!([2, 1, 3, 4]), "{answer}");
    assert_eq!((&answer["sum"], &answer["satisfied"]), (&json!(10500), &json!(true)));
    assert_eq!(answer["steps"][0]["to"], "size IN ('M', 'L', 'XL', 'XXL')");
}

#[tokio::test]
#[cfg_attr(not(real_data), ignore = "needs WATCHWORD_TEST_DATA")]
async fn a_week_of_very_few_departures_is_found_in_a_year() {
    let (database, server) = serve_real(&[("departures", "departures_daily_nyc_2013.csv")]).await;
    database.execute("CREATE TABLE daily (day date, departed int)").await;
    let query = "SELECT total FROM (
            SELECT sum(sum(departed)) OVER w AS total, count(*) OVER w AS days FROM departures GROUP BY day
            WINDOW w AS (ORDER BY day ROWS $days$ - 1 PRECEDING)) sums
        WHERE days = $days$";
    server.put("/v1/tahs/sums", json!({"query": query, "generate": {}})).await.expect(201);
    let rule = r#"ON INSERT ON daily IF day >= '2013-01-07' AND
        (SELECT sum(d.departed) FROM daily d WHERE INSERTED.day - d.day BETWEEN 0 AND 6) IS "very low" USE-TAH sums(7)"#;
    put_rule(&server, "slump", rule).await;
    assert_eq!(cuts(&server.get("/v1/tahs/sums(7)").await.expect(200)), "5642 6139 6481 6595");
    database
        .execute(
            "INSERT INTO daily SELECT day, sum(departed) FROM departures GROUP BY 1 ORDER BY 1",
        )
        .await;
    let week: Value = (8..=14).map(|day| format!("2013-02-{day:02}")).collect();
    assert_eq!(fired(&server, "slump", "day").await, week);
}
