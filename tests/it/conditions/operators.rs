//! The JSON operators, `date_trunc`, case and casts from text. Of some rows the engine is unsure, and
//! asks. Wherever it does not, it has to give PostgreSQL's answer.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use tokio_postgres::Client;
use tokio_postgres::types::Type as PgType;
use watchword_engine::compile::{Catalog, Need, NotCompiled};
use watchword_engine::detect::{self, Interrupted};
use watchword_engine::row::{Column, Row, Type};
use watchword_engine::{Change, Detector, Plan, compile};

use super::values::{column, literal, one_of};
use super::{Sample, inputs, json};

const ROWS: i32 = 300;
/// Some skip midnight, or repeat it.
const ZONES: &str =
    "UTC|America/New_York|Asia/Kathmandu|Australia/Lord_Howe|America/Havana|America/Santiago";
/// Each server has some of them.
const COLLATIONS: &str = "{C,C.utf8,en-x-icu,tr-x-icu,lt-x-icu,el-x-icu,pg_c_utf8,pg_unicode_fast}";

/// They need no database. A letter after `$` stands for one of its `choices`.
const LISTED: &[&str] = &[
    "doc -> $k",
    "doc ->> $k",
    "doc -> $i",
    "doc ->> $i",
    "doc -> $k -> $i ->> $k",
    "doc #> $p",
    "doc #>> $p",
    "doc -> $k IS NULL",
    "doc ->> $k = 'a'",
    "doc ? $k",
    "doc ?| $p",
    "doc ?& $p",
    "doc @> $j",
    "doc -> $k @> $j::jsonb",
    "date_trunc($u, ts)",
    "date_trunc($u, tz)",
];
const MOSTLY_SURE: &[&str] = &[
    "(raw -> $k)::text",
    "raw ->> $k",
    "raw ->> $i",
    "raw #>> $p",
    "(doc -> $k)::$n",
    "(doc -> $i)::boolean",
    "(doc ->> $k)::$n",
    "given::smallint",
    "given::bigint",
    "given::numeric",
    "given::real",
    "given::float8",
    "given::boolean",
    "given::uuid",
    "moment::date",
    "moment::timestamp",
    "moment::timestamptz",
    "lower(doc ->> $k)",
];
/// For a column of each collation.
const OF_CASE: &[&str] = &["lower(@)", "upper(@)", "@ ILIKE $l", "@ NOT ILIKE $l"];

fn choices(letter: char) -> &'static str {
    match letter {
        'k' => r#"'a'|'a'|'b'|'0'|''|'é"'"#,
        'i' => "0|0|1|2|-1|-2",
        'p' => {
            r#"'{}'|'{a}'|'{0}'|'{-1}'|'{a,b}'|'{ a , 0}'|'{" 1",a}'|'{a,""}'::text[]|ARRAY['é"']|ARRAY['b', 'a']"#
        }
        'j' => {
            r#"'{}'|'[]'|'1'|'"a"'|'null'|'[1e0]'|'["a", true]'|'[[]]'|'[{}]'|'[[1], 1]'|'{"a": 1.0}'|'{"a": []}'|'{"a": {}}'|'{"a": 2, "a": "a"}'|'{"a": ["a"]}'|'[{"a": 1}]'|'{"b": null}'"#
        }
        'u' => {
            "'microseconds'|'milliseconds'|'second'|'minute'|'HOUR'|'hour'|'day'|'days'|'week'|'month'|'quarter'|'year'"
        }
        'n' => "smallint|int|bigint|numeric|real|float8",
        _ => r"'%a%'|'A%'|'_'|'%I%'|'%é%'|'%É%'|'%ß%'|'%\%%'|'__%'|'%ж'|'%Σ'",
    }
}

fn filled(form: &str, rng: &mut StdRng) -> String {
    let fill = |(at, part): (usize, &str)| match part.chars().next().filter(|_| at > 0) {
        Some(letter) => format!("{}{}", one_of(choices(letter), rng), &part[1..]),
        None => part.to_owned(),
    };
    form.split('$').enumerate().map(fill).collect()
}

fn document(depth: u32, rng: &mut StdRng) -> String {
    let scalars =
        r#"1|1|1.00|-2.5|1e2|40000|1e40|"a"|"a"|"A É"|"7"|" 1.5"|""|"]\"\\"|"\n"|true|false|null"#;
    let (shape, space) = (rng.gen_range(0..5), one_of("| |\n ", rng));
    if depth == 0 || shape == 0 {
        return if rng.gen_bool(0.02) { r#""\u00e9\u0001""# } else { one_of(scalars, rng) }.into();
    }
    let part = |_| {
        let key = one_of(r#""a":|"a" :|"b":|"0":|"":|"é\"":|"longer":"#, rng);
        let value = document(rng.gen_range(0..depth), rng);
        format!("{space}{}{value}{space}", if shape > 2 { key } else { "" })
    };
    let parts =
        Vec::from_iter((0..[0, 1, 2, 3, 3, 4][depth as usize + shape % 2]).map(part)).join(",");
    if shape > 2 { format!("{space}{{{parts}}}") } else { format!("[{parts}]{space}") }
}

fn pieces(list: &str, most: u32, rng: &mut StdRng) -> String {
    (0..rng.gen_range(1..=most)).map(|_| one_of(list, rng)).collect()
}

fn field(name: &str, rng: &mut StdRng) -> String {
    let changes = "2024-03-10 05:30Z|2024-11-03 04:30Z|2024-11-03 05:30Z|2024-09-08 04:30Z|\
                   2024-04-07 03:30Z|2024-04-06 15:10Z|2024-10-05 15:40Z|4714-11-25 BC";
    let text = match name {
        _ if rng.gen_bool(0.04) => return "NULL".into(),
        "doc" | "raw" if rng.gen_bool(0.05) => one_of("[]|{}|[[]]|{\"a\": {}}", rng).into(),
        "doc" | "raw" => document(3, rng),
        "tz" if rng.gen_bool(0.3) => one_of(changes, rng).into(),
        "ts" | "tz" => return literal(name, rng),
        "moment" => return literal("tz", rng),
        "given" if rng.gen_bool(0.1) => return literal("uid", rng),
        "given" => pieces(
            "1|1|0|7|25|32768|9223372036854775807|-|+|.|.5|e|E-|e3| |\t|_|0x|0b|f|t|On|of|yes|n|NaN|inf|kg|é|,|",
            3,
            rng,
        ),
        _ if rng.gen_bool(0.7) => pieces("a|A|b|I|i|J|%| |é|É|Ж|ж|ÿ|日|🙂|€", 3, rng),
        _ => pieces("A|I|i|İ|ı|ß|Σ|σ|ά|Ά|\u{301}|\u{307}|Ì|Į|ǅ|ŉ|µ|ẞ|\u{212a}|ﬁ|א", 3, rng),
    };
    format!("'{text}'")
}

/// Tells the engine about letters, and notes when it asks about a row.
struct Source<'c> {
    client: &'c Client,
    was_asked: bool,
}

impl detect::Database for Source<'_> {
    fn compute(
        &mut self,
        sql: &str,
        _: &str,
        _: &str,
    ) -> Result<Result<Vec<Option<String>>, String>, Interrupted> {
        if sql.contains("$1") {
            self.was_asked = true;
            return Ok(Ok(vec![None]));
        }
        let rows = block_in_place(|| Handle::current().block_on(self.client.query(sql, &[])));
        Ok(Ok(rows.unwrap().iter().map(|row| row.get(0)).collect()))
    }
}

async fn plan(client: &Client, mut catalog: Catalog, rule: &str) -> Arc<Plan> {
    loop {
        let sql = match compile(rule, &catalog) {
            Ok(compiled) => return compiled.plan,
            Err(NotCompiled::Needs(ref needs)) if let [Need::Type(sql), ..] = &needs[..] => {
                sql.clone()
            }
            Err(other) => panic!("{rule}\n{other:?}"),
        };
        let prepared = client.prepare(&sql).await.unwrap_or_else(|why| panic!("{rule}: {why:?}"));
        let kind = match *prepared.columns()[0].type_() {
            PgType::BOOL => Type::Bool,
            PgType::INT2 => Type::Int2,
            PgType::INT4 => Type::Int4,
            PgType::INT8 => Type::Int8,
            PgType::NUMERIC => Type::Numeric,
            PgType::FLOAT4 => Type::Float4,
            PgType::FLOAT8 => Type::Float8,
            PgType::UUID => Type::Uuid,
            PgType::DATE => Type::Date,
            PgType::TIMESTAMP => Type::Timestamp,
            PgType::TIMESTAMPTZ => Type::Timestamptz,
            _ => Type::Text,
        };
        catalog.types.insert(sql, Ok((kind, String::new())));
    }
}

/// A row's key, or `None` for an error. `None` in all if the source was asked.
fn evaluate(plan: &Arc<Plan>, row: &Row, client: &Client) -> Option<Option<Value>> {
    let (mut detector, mut source) =
        (Detector::new(plan.clone(), 0), Source { client, was_asked: false });
    let insert = Change::of_row("public.t".into(), 0, None, Some(row.clone()));
    detector.push(&[insert.into()], &mut source).unwrap();
    let key = detector.take_output().firings.pop().map(|firing| firing.key(plan).remove(0));
    (!source.was_asked).then_some(key)
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_engine_is_sure_of_is_postgresqls_answer() {
    let client = Sample::connect().await;
    let sql = "SELECT oid::regcollation::text FROM pg_collation WHERE collname = ANY ($1::text::name[]) ORDER BY 1";
    let collations = client.query(sql, &[&COLLATIONS]).await.unwrap();
    let collations = collations.iter().map(|row| Some(row.get(0))).chain([None]);
    let texts = collations.enumerate().map(|(n, collation)| Column {
        collation,
        ..column(&format!("text{n}"), "text", Type::Text)
    });
    let mut columns = Vec::from_iter(texts);
    let of_case =
        columns.iter().flat_map(|it| OF_CASE.iter().map(|form| form.replace('@', &it.name)));
    let forms = LISTED.iter().chain(MOSTLY_SURE).map(|form| form.to_string());
    let forms = Vec::from_iter(forms.chain(of_case));
    columns.extend([
        column("doc", "jsonb", Type::Json),
        column("raw", "json", Type::Json),
        column("given", "text", Type::Text),
        column("moment", "text", Type::Text),
        column("ts", "timestamp", Type::Timestamp),
        column("tz", "timestamptz", Type::Timestamptz),
    ]);
    let Sample { client, catalog, rows } = Sample::of(client, columns, ROWS, field).await;

    let sql = "SELECT answer($1, $2, id) FROM unnest($3::int[]) id";
    let statement = client.prepare(sql).await.unwrap();
    let seeds = std::env::var("WATCHWORD_TEST_SEEDS").map_or(1500, |n| n.parse::<usize>().unwrap());
    let (mut failures, mut outcomes) = (Vec::new(), [0; 4]);
    for (number, form) in forms.iter().enumerate() {
        let (mut rng, mut sure) = (StdRng::seed_from_u64(number as u64), 0);
        let tries = if form.contains('$') { seeds / 250 } else { seeds / 750 };
        for _ in 0..tries {
            let (expression, zone) = (filled(form, &mut rng), one_of(ZONES, &mut rng));
            let rule = format!("ON INSERT ON t PER ({expression}) USING (zone = '{zone}')");
            let plan = plan(&client, catalog.clone(), &rule).await;
            assert_eq!(plan.asks_source(), number >= LISTED.len(), "{rule}");
            let ids = Vec::from_iter((0..20).map(|_| rng.gen_range(0..ROWS)));
            let answers = client.query(&statement, &[&expression, &zone, &ids]).await;
            for (id, theirs) in
                ids.iter().zip(answers.unwrap_or_else(|why| panic!("{rule}: {why:?}")))
            {
                let (row, theirs) =
                    (&rows[*id as usize], theirs.get::<_, Option<&str>>(0).map(json));
                let Some(ours) = evaluate(&plan, row, &client) else {
                    outcomes[3] += 1;
                    continue;
                };
                sure += 1;
                outcomes[theirs.as_ref().map_or(0, |value| 1 + usize::from(value.is_null()))] += 1;
                if ours != theirs {
                    let inputs = inputs(&expression, row);
                    failures
                        .push(format!("{expression} [{zone}{inputs}]: {ours:?}, not {theirs:?}"));
                }
            }
        }
        assert!(sure >= 3 * tries, "the engine was sure of {form} only {sure} times");
    }
    failures.sort_by_key(String::len);
    failures.dedup();
    let shortest = failures[..failures.len().min(60)].join("\n");
    assert!(failures.is_empty(), "{} disagreements; the shortest:\n{shortest}", failures.len());
    assert!(
        outcomes.iter().all(|count| *count > 100),
        "errors, values, NULLs, asked: {outcomes:?}"
    );
}
