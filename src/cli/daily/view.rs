//! Replies as people read them: many in a table, or one with a line for each member.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::cli::client::{items, plain, safe};

/// The most characters in a cell. The last column has room for a sentence.
const WIDEST: usize = 200;
const WIDEST_LAST: usize = 1000;

/// A title, the JSON pointer of a member, and how that is written.
pub struct Column(pub &'static str, pub &'static str, pub fn(&Value) -> String);

impl Column {
    fn of(&self, item: &Value) -> String {
        item.pointer(self.1).filter(|value| !value.is_null()).map(self.2).unwrap_or_default()
    }
}

pub fn row(columns: &[Column], item: &Value) -> Vec<String> {
    let cell = |(at, column): (usize, &Column)| {
        cut(&safe(&column.of(item)), if at + 1 == columns.len() { WIDEST_LAST } else { WIDEST })
    };
    columns.iter().enumerate().map(cell).collect()
}

pub fn table(columns: &[Column], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, columns.iter().map(|column| column.0.to_uppercase()).collect());
    let width = |at: usize| rows.iter().map(|row| row[at].width()).fold(0, usize::max);
    let widths = Vec::from_iter((0..columns.len()).map(width));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let cells = cells.map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        String::from_iter(cells).trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(line)).join("\n")
}

/// A list within a reply, as a table.
pub fn inner(columns: &[Column], list: &Value) -> String {
    match items(list) {
        [] => String::new(),
        all => table(columns, all.iter().map(|item| row(columns, item)).collect()),
    }
}

/// Each member that has a value, in full, beside its title.
pub fn details(columns: &[&[Column]], item: &Value) -> String {
    let columns = || columns.iter().copied().flatten();
    let width = columns().map(|column| column.0.len()).fold(0, usize::max);
    let mut lines = Vec::new();
    for column in columns() {
        for (at, line) in column.of(item).lines().enumerate() {
            let title = if at == 0 { column.0 } else { "" };
            lines.push(format!("{title:width$}  {}", safe(line)).trim_end().to_owned());
        }
    }
    lines.join("\n")
}

/// A text as it is, and anything else as JSON.
pub fn value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// The start of a text that `show` gives in full.
pub fn brief(text: &Value) -> String {
    cut(&value(text), 80)
}

/// A time in UTC, to the second.
pub fn time(time: &Value) -> String {
    plain(time).replace('T', " ").chars().take(19).collect()
}

/// A key as `--key` takes it, or the arguments of a call.
pub fn parts(list: &Value) -> String {
    Vec::from_iter(items(list).iter().map(Value::to_string)).join(", ")
}

/// A line for each item.
pub fn lines(list: &Value, line: fn(&Value) -> String) -> String {
    Vec::from_iter(items(list).iter().map(|item| safe(&line(item)))).join("\n")
}

pub fn counted(count: &Value, [one, many]: [&str; 2]) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn cut(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const COLUMNS: &[Column] = &[Column("Name", "/name", value), Column("Key", "/key", parts)];

    #[test]
    fn columns_line_up_and_no_text_drives_the_terminal() {
        let all = json!([
            {"name": "東京", "key": ["a\u{9b}2J", 7]},
            {"name": "x\u{1b}[0m\n\u{202e}y", "key": null},
        ]);
        assert_eq!(inner(COLUMNS, &all), "NAME      KEY\n東京      \"a 2J\", 7\nx [0m  y");
        assert_eq!(details(&[COLUMNS], &all[1]), "Name  x [0m\n       y");
    }
}
