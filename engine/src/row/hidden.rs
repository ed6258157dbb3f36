//! Takes credentials out of rows, values and messages on their way to being stored or shown.

use chrono::{DateTime, NaiveDate, NaiveDateTime};
use serde_json::Value;

use super::credential::is_credential;
use super::json::parse_json;
use super::layout::{Column, Table, Type};

/// What stands in place of a hidden value.
pub const HIDDEN: &str = "[hidden]";

/// How often JSON may stand as a string inside JSON, and still be looked into.
const MOST_WRAPPINGS: usize = 3;
/// A shorter text is found in any message.
const SHORTEST: usize = 4;

impl Table {
    /// Whether a column's values are hidden.
    pub fn hides(&self, column: &Column) -> bool {
        let is_guessed = || column.may_hold_a_credential() && is_credential(&column.name);
        !self.reveals(&column.name) && (self.listed.hidden.contains(&column.name) || is_guessed())
    }

    /// Whether a column is listed as one to show whole, with any keys in it.
    pub fn reveals(&self, name: &str) -> bool {
        self.listed.revealed.iter().any(|revealed| revealed == name)
    }

    /// The columns whose values are hidden.
    pub fn hidden_columns(&self) -> impl Iterator<Item = &Column> {
        self.layout.columns.iter().filter(|column| self.hides(column))
    }

    /// Whether a column of this name is hidden, or left out of capture.
    pub fn withholds(&self, name: &str) -> bool {
        self.listed.excluded.iter().any(|excluded| excluded == name)
            || self.column(name).is_some_and(|column| self.hides(column))
    }
}

impl Column {
    /// Whether its type could: a number, a time, a boolean or an enum's label is none.
    pub fn may_hold_a_credential(&self) -> bool {
        let plain = ["time with time zone", "time without time zone", "money"];
        self.kind.may_hold_a_credential() && !plain.contains(&self.sql_type.as_str())
    }
}

impl Type {
    pub(crate) fn may_hold_a_credential(&self) -> bool {
        match self {
            Type::Array(item) => item.may_hold_a_credential(),
            Type::Text | Type::Uuid | Type::Json | Type::Hstore | Type::Other => true,
            other => matches!(other, Type::Composite(_)),
        }
    }
}

/// Whether SQL may read a hidden value: it names a hidden column of these tables, or something
/// else that is called like a credential.
pub fn may_read_hidden(sql: &str, tables: &[&Table]) -> bool {
    let words = || sql.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|w| !w.is_empty());
    std::iter::once("").chain(words()).zip(words()).any(|(before, word)| {
        let lower = word.to_lowercase();
        let is_table = ["from", "join"].iter().any(|it| before.eq_ignore_ascii_case(it));
        tables.iter().any(|table| table.withholds(word) || table.withholds(&lower))
            || !is_table && is_credential(word) && tables.iter().all(|it| it.column(word).is_none())
    })
}

/// A message of PostgreSQL's without the values that it quotes.
pub fn without_quoted(message: &str) -> String {
    let ends = message.split_once('"').and_then(|(a, rest)| Some((a, rest.rsplit_once('"')?.1)));
    ends.map_or_else(|| message.into(), |(before, after)| format!("{before}\"{HIDDEN}\"{after}"))
}

/// Hides values, and remembers them so as to hide their copies too.
#[derive(Default)]
pub struct Hider {
    taken: Vec<String>,
}

impl Hider {
    /// Whether it has hidden anything.
    pub fn has_hidden(&self) -> bool {
        !self.taken.is_empty()
    }

    /// Hides values in a firing that was put into words elsewhere. What its key was made of is not
    /// known, so those parts go that are among the values.
    pub fn firing<'t>(&mut self, firing: &mut Value, table_of: impl Fn(&Value) -> &'t Table) {
        for event in firing.get_mut("events").and_then(Value::as_array_mut).into_iter().flatten() {
            self.event(table_of(event), event);
        }
        let key = firing.get_mut("key").filter(|_| self.has_hidden());
        for part in key.and_then(Value::as_array_mut).into_iter().flatten() {
            let text = part.as_str().map_or_else(|| part.to_string(), String::from);
            if self.is_quoted_by(&text) { self.whole(part) } else { self.keys(part) }
        }
    }

    /// Hides what an event of a firing holds in `old` and `new`.
    pub fn event(&mut self, table: &Table, event: &mut Value) {
        for side in ["old", "new"] {
            event.get_mut(side).into_iter().for_each(|row| self.row(table, row));
        }
    }

    /// Hides the columns of a row, and the keys inside its other columns. The row may be older or
    /// newer than `table`.
    pub fn row(&mut self, table: &Table, row: &mut Value) {
        let Value::Object(row) = row else { return };
        let is_in_step = row.keys().eq(table.layout.columns.iter().map(|column| &column.name));
        // A column that the table lacks may then be that one under another name.
        let lacks_one = !is_in_step && table.hidden_columns().any(|it| !row.contains_key(&it.name));
        let listed = &table.listed;
        for (at, (name, value)) in row.iter_mut().enumerate() {
            match if is_in_step { table.layout.columns.get(at) } else { table.column(name) } {
                _ if table.reveals(name) => {}
                Some(column) if table.hides(column) => self.whole(value),
                Some(_) => self.keys(value),
                None if lacks_one || listed.hidden.contains(name) || table.withholds(name) => {
                    self.whole(value)
                }
                None => self.member(name, value, 0),
            }
        }
    }

    /// The same for the value of one column.
    pub fn column(&mut self, table: &Table, name: &str, value: &mut Value) {
        match table.withholds(name) {
            true => self.whole(value),
            false if table.reveals(name) => {}
            false => self.keys(value),
        }
    }

    /// Hides a value, unless it is null.
    pub fn whole(&mut self, value: &mut Value) {
        if !value.is_null() && value != HIDDEN {
            self.remember(&std::mem::replace(value, HIDDEN.into()), &|_| true);
            // Even if it was empty.
            self.taken.extend(self.taken.is_empty().then(String::new));
        }
    }

    /// Hides the members of a JSON value that are called like credentials, at any depth.
    pub fn keys(&mut self, value: &mut Value) {
        self.walk(value, 0);
    }

    fn walk(&mut self, value: &mut Value, wrappings: usize) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item, wrappings)),
            Value::Object(members) => {
                members.iter_mut().for_each(|(name, value)| self.member(name, value, wrappings));
            }
            // JSON that is kept as text, as frameworks do and as we do with what is nested deeply.
            Value::String(text)
                if text.starts_with(['{', '[']) && text.split('"').any(is_credential) =>
            {
                let (Ok(mut inner), before) = (parse_json(text), self.taken.len()) else { return };
                if wrappings == MOST_WRAPPINGS {
                    return self.whole(value);
                }
                self.walk(&mut inner, wrappings + 1);
                if self.taken.len() > before {
                    *text = inner.to_string();
                }
            }
            _ => {}
        }
    }

    fn member(&mut self, name: &str, value: &mut Value, wrappings: usize) {
        if is_credential(name) && has_text(value) {
            self.whole(value);
        } else {
            self.walk(value, wrappings);
        }
    }

    /// Takes the strings and numbers of a value that pass a test as hidden ones.
    pub fn remember(&mut self, value: &Value, is_hidden: &dyn Fn(&str) -> bool) {
        let text = match value {
            Value::String(text) => text,
            Value::Number(number) => number.as_str(),
            Value::Array(items) => return items.iter().for_each(|it| self.remember(it, is_hidden)),
            Value::Object(all) => return all.values().for_each(|it| self.remember(it, is_hidden)),
            Value::Null | Value::Bool(_) => return,
        };
        self.taken.extend(is_hidden(text).then(|| text.into()));
    }

    /// A message without the hidden values, or the pieces of them that it quotes.
    pub fn message(&self, message: &str) -> String {
        let mut long = Vec::from_iter(self.taken.iter().filter(|it| it.len() >= SHORTEST));
        long.sort_by_key(|it| std::cmp::Reverse(it.len()));
        let message = long.iter().fold(message.to_owned(), |text, it| text.replace(*it, HIDDEN));
        let pieces = message.split('"').enumerate().map(|(at, piece)| {
            if at % 2 == 1 && self.is_quoted_by(piece) { HIDDEN } else { piece }
        });
        Vec::from_iter(pieces).join("\"")
    }

    fn is_quoted_by(&self, piece: &str) -> bool {
        let piece = piece.to_lowercase();
        let mut taken = self.taken.iter().filter(|it| !it.is_empty()).map(|it| it.to_lowercase());
        taken.any(|it| it == piece || piece.len() >= SHORTEST && it.contains(&piece))
    }
}

/// Whether it holds a string that is no time.
fn has_text(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            DateTime::parse_from_rfc3339(text).is_err()
                && text.parse::<NaiveDateTime>().is_err()
                && !(text.len() == 10 && text.parse::<NaiveDate>().is_ok())
        }
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(members) => members.values().any(has_text),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::row::{Layout, Listed};

    fn table(columns: &[(&str, Type)], listed: Listed) -> Table {
        let column = |(name, kind): &(&str, Type)| Column {
            name: name.to_string(),
            kind: kind.clone(),
            sql_type: String::new(),
            collation: None,
        };
        let layout = Layout { columns: columns.iter().map(column).collect() };
        Table { layout, listed, ..Table::default() }
    }

    fn shown(table: &Table, mut row: Value) -> Value {
        Hider::default().row(table, &mut row);
        row
    }

    #[test]
    fn lists_go_before_names_and_names_before_nothing_but_types() {
        let columns =
            [("salt", Type::Int4), ("token", Type::Text), ("pin", Type::Int4), ("otp", Type::Text)];
        let row = json!({"salt": 1, "token": "t", "pin": 2, "otp": null});
        let guessed = json!({"salt": 1, "token": HIDDEN, "pin": 2, "otp": null});
        assert_eq!(shown(&table(&columns, Listed::default()), row.clone()), guessed);
        let (hidden, revealed) = (vec!["pin".into()], vec!["token".into()]);
        let listed = table(&columns, Listed { hidden, revealed, ..Listed::default() });
        assert_eq!(
            shown(&listed, row),
            json!({"salt": 1, "token": "t", "pin": HIDDEN, "otp": null})
        );
    }

    #[test]
    fn a_row_from_before_or_after_a_rename_keeps_its_column_hidden() {
        let users = table(&[("id", Type::Int4), ("password", Type::Text)], Listed::default());
        assert_eq!(shown(&users, json!({"id": 1, "pw": "x"})), json!({"id": 1, "pw": HIDDEN}));
        let added = json!({"id": 1, "password": "x", "city": "Oslo", "api_key": "y"});
        let expected = json!({"id": 1, "password": HIDDEN, "city": "Oslo", "api_key": HIDDEN});
        assert_eq!(shown(&users, added), expected);
    }

    #[test]
    fn keys_are_hidden_at_any_depth_and_inside_text() {
        let plain = json!({"tokens": {"in": 5}, "otp": true, "token": "2026-01-01T00:00:00Z",
            "text": "{\"token\":  1}", "array": "{token,secret}"});
        let mut value = json!({"a": [{"apiKey": "x", "credentials": {"user": "u"}}], "plain": plain,
            "text": "{\"secret\": \"s\", \"n\": 1.50}"});
        Hider::default().keys(&mut value);
        assert_eq!(value["a"], json!([{"apiKey": HIDDEN, "credentials": HIDDEN}]));
        assert_eq!(value["text"], "{\"secret\":\"[hidden]\",\"n\":1.50}");
        assert_eq!(value["plain"], plain);
        for depth in [130, 1000] {
            let (open, close) = ("[".repeat(depth), "]".repeat(depth));
            let mut deep = parse_json(&format!(r#"{open}{{"token": "MARK"}}{close}"#)).unwrap();
            Hider::default().keys(&mut deep);
            assert!(!deep.to_string().contains("MARK"), "{depth}");
        }
    }

    #[test]
    fn a_message_loses_hidden_values_and_pieces_of_them() {
        let mut hider = Hider::default();
        hider.whole(&mut json!(["hunter2-x", 42]));
        let said = r#"no hunter2-x in "users": "HUNTER2", "42" at 42"#;
        assert_eq!(hider.message(said), r#"no [hidden] in "users": "[hidden]", "[hidden]" at 42"#);
        assert_eq!(without_quoted(r#"bad: "a "b" c" here"#), r#"bad: "[hidden]" here"#);
    }
}
