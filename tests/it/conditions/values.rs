//! Values of each type: ordinary ones, and those at its edges.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use watchword_engine::row::{Column, Type};

/// The stem of each type's column names, the type in SQL, and what the engine makes of it.
pub fn types() -> Vec<(&'static str, &'static str, Type)> {
    let array = |kind| Type::Array(Box::new(kind));
    let pair = Type::Composite(vec![
        column("n", "numeric", Type::Numeric),
        column("the words", "text[]", array(Type::Text)),
        column("at", "timestamptz", Type::Timestamptz),
    ]);
    vec![
        ("flag", "boolean", Type::Bool),
        ("i2", "smallint", Type::Int2),
        ("i4", "integer", Type::Int4),
        ("i8", "bigint", Type::Int8),
        ("num", "numeric", Type::Numeric),
        ("f4", "real", Type::Float4),
        ("f8", "double precision", Type::Float8),
        ("word", "text", Type::Text),
        ("name", "varchar(30)", Type::Text),
        ("uid", "uuid", Type::Uuid),
        ("day", "date", Type::Date),
        ("ts", "timestamp", Type::Timestamp),
        ("tz", "timestamptz", Type::Timestamptz),
        ("span", "interval", Type::Interval),
        ("mood", "mood", Type::Enum(["sad", "ok", "very glad"].map(String::from).to_vec())),
        ("doc", "jsonb", Type::Json),
        ("floats", "float8[]", array(Type::Float8)),
        ("words", "text[]", array(Type::Text)),
        ("pair", "pair", pair.clone()),
        ("pairs", "pair[]", array(pair)),
        ("padded", "char(30)", Type::Other),
        ("bytes", "bytea", Type::Other),
        ("range", "tstzrange", Type::Other),
    ]
}

pub fn column(name: &str, sql_type: &str, kind: Type) -> Column {
    Column { name: name.into(), kind, sql_type: sql_type.into(), collation: None }
}

/// One of a list with bars between its items.
pub fn one_of<'l>(list: &'l str, rng: &mut StdRng) -> &'l str {
    list.split('|').choose(rng).unwrap()
}

/// A quoted literal of the type whose columns are named `stem`.
pub fn literal(stem: &str, rng: &mut StdRng) -> String {
    let ordinary = if rng.gen_bool(0.6) { ordinary(stem, rng) } else { None };
    let text = ordinary.unwrap_or_else(|| one_of(edges(stem), rng).into());
    format!("'{}'", text.replace('\'', "''"))
}

fn ordinary(stem: &str, rng: &mut StdRng) -> Option<String> {
    let mut below = |end: i64| rng.gen_range(0..end);
    let sign = if below(3) == 0 { "-" } else { "" };
    Some(match stem {
        "i2" | "i4" | "i8" => {
            let end = [4, 30, 30_000][below(3) as usize];
            format!("{sign}{}", below(end))
        }
        "num" | "f4" | "f8" => {
            let digits = 1 + below(if stem == "num" { 18 } else { 9 });
            format!("{sign}{}e{}", below(10_i64.pow(digits as u32)), below(9) - digits - 2)
        }
        "day" | "ts" | "tz" => {
            let year = if below(8) == 0 { 1800 + below(900) } else { 2023 + below(3) };
            let (month, day, hour, minute) = (1 + below(12), 1 + below(28), below(24), below(60));
            format!(
                "{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{:02}.{}",
                below(60),
                below(9)
            )
        }
        "span" => {
            let parts = [("years", 3), ("months", 14), ("days", 40), ("hours", 30), ("ms", 99_999)];
            let part = |(unit, end)| match below(5) {
                0 => format!("-{} {unit} ", below(end)),
                1 | 2 => format!("{} {unit} ", below(end)),
                _ => String::new(),
            };
            Some(parts.map(part).concat()).filter(|text| !text.is_empty())?
        }
        _ => return None,
    })
}

fn edges(stem: &str) -> &'static str {
    match stem {
        "flag" => "t|false",
        "i2" => "0|1|-1|2|32767|-32768",
        "i4" => "0|1|-1|2|32768|16777217|2147483647|-2147483648",
        "i8" => "0|1|-1|2147483648|9007199254740993|9223372036854775807|-9223372036854775808",
        "num" => {
            "0|0.000|1|-1|0.5|-0.5|2.5|1.50|0.1|9999|10000|0.0001|1e-50|1e40|1e310|32767.5|\
             -2147483648.5|9223372036854775807.4|NaN|Infinity|-Infinity"
        }
        "f4" => {
            "0|-0|1|-1|0.1|0.5|2.5|1e6|123456.5|16777216|2147483648|3.4e38|1e-45|1e-5|NaN|Infinity|\
             -Infinity"
        }
        "f8" => {
            "0|-0|1|-1|0.1|0.5|-2.5|1e15|1e23|2147483647.5|9223372036854775808|1.7e308|5e-324|\
             1e-5|NaN|Infinity|-Infinity"
        }
        "word" | "name" | "padded" => {
            r#"|a|A|ab|abab|a b|a | |é|e\u|a%|a_b|50%|"q"|it's|(a,b)|NULL|日本語|🙂|\|1|t"#
        }
        "uid" => {
            "00000000-0000-0000-0000-000000000000|A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12"
        }
        // Before version 16, the difference of times any further apart wraps around.
        "day" | "ts" | "tz" => {
            "1970-01-01|2024-01-31|2024-02-29|2024-03-09 02:30|2024-03-10 02:30|2024-03-10 07:00Z|\
             2024-11-03 01:30|2024-11-02 05:30:00+00|2024-04-07 01:45|2024-10-06T02:15:00|\
             2024-06-01 12:00:00.000001-05:30|1969-12-31 23:59:59.999999|0001-01-01|0044-03-15 BC|\
             4713-01-01 BC|9999-07-01|287000-12-01|infinity|-infinity"
        }
        "span" => {
            "00:00|1 day|24 hours|-1 day|1 mon|30 days|1 year|1 us|-00:00:01|1.5 hours|1 day -01:00|\
             -1 mon +2 days|2 weeks|90 min|100000 years|1000000 days|100000:00"
        }
        "mood" => "sad|ok|very glad",
        "doc" => r#"null|1.50|"a\"b"|[]|{"a": [1e30, null], "": {"é": true}}"#,
        "floats" => "{}|{1.5,NULL,NaN}|{{1,2},{1e100,-0}}|[0:1]={1e-7,-Infinity}",
        "words" => r#"{}|{""}|{NULL,"NULL"}|{"a b","\"","\\","{,}"}|{{a},{é}}"#,
        "pair" => r#"(,,)|(1.0,{},infinity)|(NaN,"{""a b"",NULL}","0044-03-15 12:00+00 BC")"#,
        "pairs" => r#"{}|{NULL,"(,,)"}|{"(1,\"{a,b}\",\"2024-01-01 00:00+00\")"}"#,
        "bytes" => r"|\x00ff",
        _ => "empty|[2024-01-01,)",
    }
}
