//! Any bytes are split and decoded with no panic, and any fields come back as PostgreSQL printed them.
#![no_main]

use std::sync::Arc;

use watchword_engine::row::{Column, Layout, Row, Type, literals};

fn column(kind: Type) -> Column {
    Column { name: "c".into(), kind, sql_type: String::new(), collation: None }
}

/// The type that a byte stands for. Its high bits nest it in arrays and composites.
fn kind(byte: u8) -> Type {
    use Type::*;
    let plain = [
        Bool, Int2, Int4, Int8, Numeric, Float4, Float8, Text, Uuid, Date, Timestamp, Timestamptz,
        Interval, Json, Other, Enum(vec!["a".into()]),
    ];
    match byte >> 4 {
        0..8 => plain[usize::from(byte & 15)].clone(),
        8..12 => Array(kind(byte & 15).into()),
        12 | 13 => Composite(vec![column(kind(byte & 15)), column(kind(byte & 0x8f))]),
        _ => Array(kind(byte & 0xcf).into()),
    }
}

/// As `record_out` does.
fn print(fields: &[Option<&str>]) -> String {
    let field = |text: &str| {
        let is_special = |c: char| "\"\\(),\x0b".contains(c) || c.is_ascii_whitespace();
        match text.is_empty() || text.contains(is_special) {
            true => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\"\"")),
            false => text.to_owned(),
        }
    };
    let printed = fields.iter().map(|text| text.map(field).unwrap_or_default());
    format!("({})", Vec::from_iter(printed).join(","))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [first, second, bytes @ ..] = input else { return };
    let layout = Arc::new(Layout { columns: vec![column(kind(*first)), column(kind(*second))] });
    let decode = |literal| Row::parse(layout.clone(), literal).ok();
    let text = &*String::from_utf8_lossy(bytes);

    assert_eq!(String::from_iter(literals(text)), text);
    literals(text).filter_map(decode).for_each(|row| drop(row.to_json()));

    // PostgreSQL's text holds no NUL, so here that ends a field.
    let fields = Vec::from_iter(text.split('\0').map(|field| (field != "N").then_some(field)));
    let rows = fields.as_chunks::<2>().0;
    let printed = String::from_iter(rows.iter().map(|row| print(row)));
    let decoded = Vec::from_iter(literals(&printed).map(decode));
    assert_eq!(decoded.len(), rows.len());
    for (row, fields) in decoded.into_iter().zip(rows) {
        let row = row.unwrap();
        assert_eq!(Vec::from_iter(row.fields()), fields);
        row.to_json();
    }
});
