//! The engine's conditions against PostgreSQL's, on random expressions and rows.
//!
//! `WATCHWORD_TEST_SEEDS=100000` tries that many expressions in place of the usual few.

mod expressions;
mod operators;
mod values;
mod windows;

use std::collections::HashSet;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tokio_postgres::Client;
use watchword_engine::compile::{Catalog, Compiled, NotCompiled, TableName};
use watchword_engine::detect::NoDatabase;
use watchword_engine::row::{Column, Layout, Row, Table, Type};
use watchword_engine::{Change, Detector, Filter, Op, compile};

use crate::harness::Database;

const ROWS: i32 = 600;
const ZONES: [&str; 4] = ["UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"];

/// `answer` gives an expression's JSON in UTC, or NULL if PostgreSQL finds fault with the data.
const SETUP: &str = "
    SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC;
    SET extra_float_digits = 3; SET bytea_output = hex;
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'very glad');
    CREATE TYPE pair AS (n numeric, \"the words\" text[], at timestamptz);
    CREATE FUNCTION answer(expression text, zone text, id int) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE result record;
    BEGIN
        PERFORM set_config('TimeZone', zone, true);
        EXECUTE format('SELECT %s AS v FROM t WHERE id = $1', expression) INTO result USING id;
        PERFORM set_config('TimeZone', 'UTC', true);
        RETURN to_jsonb(result) -> 'v';
    EXCEPTION WHEN data_exception OR feature_not_supported THEN RETURN NULL;
    END $$";

#[tokio::test]
async fn listed_expressions_give_postgresqls_answer() {
    let Sample { client, catalog, rows } = Sample::new().await;
    let sql = "SELECT answer($1, $2, id) FROM unnest($3::int[]) id";
    let statement = client.prepare(sql).await.unwrap();
    let seeds = std::env::var("WATCHWORD_TEST_SEEDS").map_or(1500, |n| n.parse().unwrap());
    let version = client.query_one("SELECT current_setting('server_version_num')::int", &[]).await;
    let lacks_infinite_intervals = version.unwrap().get::<_, i32>(0) < 170_000;
    let (mut listed, mut failures, mut outcomes) = (Vec::new(), Vec::new(), [0; 3]);
    for seed in 0..seeds {
        let mut rng = StdRng::seed_from_u64(seed);
        let (expression, zone) = (expressions::any(&mut rng), ZONES[rng.gen_range(0..4)]);
        let ids: Vec<i32> = (0..10).map(|_| rng.gen_range(0..ROWS)).collect();
        let chosen: Vec<_> = ids.iter().map(|id| &rows[*id as usize]).collect();
        let Some(ours) = evaluate(&catalog, &expression, zone, &chosen) else { continue };
        let theirs = match client.query(&statement, &[&expression, &zone, &ids]).await {
            Ok(answers) => answers,
            Err(error) => {
                failures.push(format!("{expression}: {}", error.as_db_error().unwrap().message()));
                continue;
            }
        };
        let differing = ours.iter().zip(theirs).zip(chosen).find_map(|((ours, theirs), row)| {
            let theirs: Option<Value> = theirs.get::<_, Option<&str>>(0).map(json);
            outcomes[theirs.as_ref().map_or(0, |value| 1 + usize::from(value.is_null()))] += 1;
            // The engine follows the versions that have them. The others refuse to make one.
            if lacks_infinite_intervals
                && theirs.is_none()
                && may_make_infinite_interval(&expression, row)
            {
                return None;
            }
            let shown = |value: Option<&Value>| value.map_or("an error".into(), Value::to_string);
            let (ours, theirs) = (shown(ours.as_ref()), shown(theirs.as_ref()));
            let inputs = || inputs(&expression, row);
            (ours != theirs)
                .then(|| format!("{expression} [{zone}{}]: {ours}, not {theirs}", inputs()))
        });
        failures.extend(differing);
        listed.push(expression);
    }
    failures.sort_by_key(String::len);
    let shortest = failures[..failures.len().min(80)].join("\n");
    assert!(failures.is_empty(), "{} disagreements; the shortest:\n{shortest}", failures.len());
    assert!(outcomes.iter().all(|count| *count > 300), "errors, values, NULLs: {outcomes:?}");
    for form in expressions::forms() {
        let word = form
            .split(['@', '#'])
            .enumerate()
            .map(|(n, part)| &part[n.min(1)..])
            .max_by_key(|part| part.len())
            .unwrap();
        assert!(listed.iter().any(|text| text.contains(word)), "{form} was never listed");
    }
}

#[tokio::test]
async fn a_filter_keeps_every_row_that_its_rule_takes() {
    let Sample { client, catalog, rows } = Sample::new().await;
    let insert =
        |row: &Row| Arc::new(Change::of_row("public.t".into(), 0, None, Some(row.clone())));
    let changes = Vec::from_iter(rows.iter().map(insert));
    let (mut filters, mut exact) = (0, 0);
    for seed in 0..400 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (condition, zone) = (expressions::simple(&mut rng), ZONES[rng.gen_range(0..4)]);
        let rule = format!("ON INSERT ON t PER id IF {condition} USING (zone = '{zone}')");
        let Ok(Compiled { plan, .. }) = compile(&rule, &catalog) else { continue };
        let Some(Filter { test, .. }) = plan.filter(0, Op::Insert) else { continue };
        let sql = format!("SELECT id FROM t r WHERE {test}");
        let kept = client.query(&sql, &[]).await.unwrap_or_else(|why| panic!("{sql}: {why:?}"));
        let kept: HashSet<i64> = kept.iter().map(|row| row.get::<_, i32>(0).into()).collect();
        let mut detector = Detector::new(plan.clone(), 0);
        detector.push(&changes, &mut NoDatabase).unwrap();
        let firings = detector.take_output().firings;
        for firing in &firings {
            let id = firing.key(&plan)[0].as_i64().unwrap();
            assert!(kept.contains(&id), "{rule} takes row {id}, which {test} drops");
        }
        (filters, exact) = (filters + 1, exact + usize::from(firings.len() == kept.len()));
    }
    assert!(filters > 150 && exact > filters * 9 / 10, "{filters} filters, {exact} of them exact");
}

#[tokio::test]
async fn rows_have_the_json_of_to_jsonb() {
    let Sample { client, rows, .. } = Sample::new().await;
    let expected = client.query("SELECT to_jsonb(t)::text FROM t ORDER BY id", &[]).await.unwrap();
    assert_eq!(expected.len(), ROWS as usize);
    for (row, expected) in rows.iter().zip(expected) {
        let (ours, theirs) = (row.to_json(), json(expected.get(0)));
        for (name, value) in theirs.as_object().unwrap() {
            assert_eq!(ours[name], *value, "{name}");
        }
        assert_eq!(ours, theirs);
    }
}

fn may_make_infinite_interval(expression: &str, row: &Row) -> bool {
    let text = format!("{expression}{}", inputs(expression, row));
    (text.contains(" - ") && text.contains("infinity"))
        || (text.contains(" * ") && text.contains("Infinity"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The engine's value for each row, `None` for an error. `None` in all if it is not listed.
fn evaluate(
    catalog: &Catalog,
    expression: &str,
    zone: &str,
    rows: &[&Row],
) -> Option<Vec<Option<Value>>> {
    let rule = format!("ON INSERT ON t USING (zone = '{zone}') DO f[{expression}]");
    // Each report holds its whole row as JSON, so the table keeps only the columns that are named.
    let mut catalog = catalog.clone();
    let table = catalog.tables.values_mut().flatten().next().unwrap();
    table.layout.columns.retain(|column| expression.contains(&column.name));
    let layout = Arc::new(table.layout.clone());
    let narrow = |row: &Row| {
        let field = |column: &Column| row.field(row.layout().position(&column.name).unwrap());
        Row::from_fields(layout.clone(), layout.columns.iter().map(field)).unwrap()
    };
    let plan = match compile(&rule, &catalog) {
        Ok(compiled) => compiled.plan,
        Err(NotCompiled::Needs(_)) => return None,
        Err(NotCompiled::Refused(why)) => panic!("{rule}\n{why:?}"),
    };
    let insert = |row: &&Row| Change::of_row("public.t".into(), 0, None, Some(narrow(row)));
    let changes: Vec<_> = rows.iter().map(insert).map(Arc::new).collect();
    let mut detector = Detector::new(plan.clone(), 0);
    detector.push(&changes, &mut NoDatabase).unwrap();
    let firings = detector.take_output().firings;
    assert_eq!(firings.len(), rows.len());
    let reports = firings.iter().map(|firing| firing.report(&plan));
    Some(reports.map(|r| r.errors.is_empty().then(|| r.calls[0].args[0].clone())).collect())
}

/// The fields that an expression names.
fn inputs(expression: &str, row: &Row) -> String {
    let fields = row.layout().columns.iter().zip(row.fields());
    let named = fields.filter(|(column, _)| expression.contains(&column.name));
    named.map(|(column, text)| format!(", {} = {}", column.name, text.unwrap_or("NULL"))).collect()
}

/// A table with two columns of each type, and its rows in PostgreSQL's own text form.
struct Sample {
    client: Client,
    catalog: Catalog,
    rows: Vec<Row>,
}

impl Sample {
    async fn connect() -> Client {
        Database::new().await.connect().await
    }

    async fn new() -> Sample {
        let pair = |(name, sql, kind): (&str, &str, Type)| {
            ["a", "b"].map(|n| values::column(&format!("{name}_{n}"), sql, kind.clone()))
        };
        let field = |name: &str, rng: &mut StdRng| match rng.gen_bool(0.07) {
            true => "NULL".into(),
            false => values::literal(&name[..name.len() - 2], rng),
        };
        let columns = values::types().into_iter().flat_map(pair).collect();
        Sample::of(Sample::connect().await, columns, ROWS, field).await
    }

    /// A table with an `id` and other columns. `field` gives a literal for a column's name.
    async fn of(
        client: Client,
        mut columns: Vec<Column>,
        count: i32,
        field: fn(&str, &mut StdRng) -> String,
    ) -> Sample {
        columns.insert(0, values::column("id", "int PRIMARY KEY", Type::Int4));
        let declared =
            columns.iter().map(|Column { name, sql_type, collation, .. }| match collation {
                Some(collation) => format!("{name} {sql_type} COLLATE {collation}"),
                None => format!("{name} {sql_type}"),
            });
        let mut rng = StdRng::seed_from_u64(0);
        let row = |id| {
            let fields = columns[1..].iter().map(|column| field(&column.name, &mut rng));
            format!("({id}, {})", fields.collect::<Vec<_>>().join(", "))
        };
        let sql = format!(
            "{SETUP}; CREATE TABLE t ({}); INSERT INTO t VALUES {}",
            declared.collect::<Vec<_>>().join(", "),
            (0..count).map(row).collect::<Vec<_>>().join(", ")
        );
        client.batch_execute(&sql).await.unwrap();

        let layout = Arc::new(Layout { columns });
        let texts = client.query("SELECT t::text FROM t ORDER BY id", &[]).await.unwrap();
        let rows = texts.iter().map(|text| Row::parse(layout.clone(), text.get(0)).unwrap());
        let (rows, layout, primary_key) = (rows.collect(), (*layout).clone(), Vec::new());
        let table = Table {
            schema: "public".into(),
            name: "t".into(),
            layout,
            primary_key,
            ..Table::default()
        };
        let mut catalog = Catalog::default();
        catalog.tables.insert(
            TableName { source: None, schema: None, name: "t".into(), query: None },
            Ok(table),
        );
        Sample { client, catalog, rows }
    }
}
