//! What a table's columns are for, as far as their types and names tell.

use std::collections::HashMap;

use watchword_engine::row::{Column, Table, Type};

use crate::source::database::{Outline, Reference};

/// No more are read of a table.
const MOST: usize = 40;

const CREATED: &[&str] = &["created", "inserted", "creation", "placed", "occurred", "joined"];
const CHANGED: &[&str] = &["updated", "modified", "changed"];
const DUE: &[&str] = &[
    "due",
    "deadline",
    "expires",
    "expire",
    "expiry",
    "expiration",
    "ends",
    "end",
    "until",
    "renews",
    "renewal",
];
const SEEN: &[&str] = &["seen", "heartbeat", "ping", "contact", "reported", "checkin", "synced"];
/// Times that say nothing of when a row came about.
const OTHER_TIMES: &[&str] = &["birth", "birthday", "born", "dob", "deleted", "last", "next"];
const STATUS: &[&str] = &["status", "state", "stage", "phase"];
/// The last words of numbers that name something.
const NAMING: &[&str] = &["id", "no", "nr", "num", "number", "code", "key"];
/// Those of numbers of which none is higher than another.
const PLACING: &[&str] = &[
    "zip",
    "year",
    "month",
    "day",
    "hour",
    "version",
    "position",
    "port",
    "flight",
    "dir",
    "lat",
    "lon",
    "lng",
    "latitude",
    "longitude",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// When the row came about. A table has at most one.
    Clock,
    Changed,
    /// When a device or a worker was last heard of.
    Seen,
    Due,
    OtherTime,
    /// Tells the rows apart.
    Identity,
    Status,
    Flag,
    /// Anything else that rows may be grouped by.
    Label,
    Measure,
}

impl Role {
    pub fn is_time(self) -> bool {
        matches!(self, Role::Clock | Role::Changed | Role::Seen | Role::Due | Role::OtherTime)
    }
}

pub struct Chosen {
    pub column: Column,
    pub role: Role,
    pub reference: Option<Reference>,
    /// Whether another table refers to it.
    pub is_key: bool,
}

/// The words of a name in `snake_case` or `camelCase`.
pub fn words_of(name: &str) -> Vec<String> {
    let (mut spaced, mut is_lower) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((is_lower && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
        is_lower = letter.is_lowercase();
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

pub fn has_word(name: &str, of: &[&str]) -> bool {
    words_of(name).iter().any(|word| of.contains(&word.as_str()))
}

/// The columns that are worth reading. Hidden ones are never read.
pub fn choose(
    table: &Table,
    references: &[Reference],
    is_key: impl Fn(&str) -> bool,
) -> Vec<Chosen> {
    let shown = table.layout.columns.iter().filter(|column| !table.withholds(&column.name));
    let mut chosen = Vec::from_iter(shown.filter_map(|column| {
        let reference = references.iter().find(|it| it.column == column.name).cloned();
        let is_key = is_key(&column.name);
        let role = match role(column)? {
            role if role.is_time() => role,
            _ if is_key || table.primary_key == [column.name.as_str()] => Role::Identity,
            Role::Measure if reference.is_some() => Role::Label,
            role => role,
        };
        let is_needed = role != Role::Identity || is_key || reference.is_some();
        is_needed.then(|| Chosen { column: column.clone(), role, reference, is_key })
    }));
    let may_be_clock =
        |it: &&mut Chosen| it.role == Role::OtherTime && !has_word(&it.column.name, OTHER_TIMES);
    let doubt =
        |it: &&mut Chosen| (!has_word(&it.column.name, CREATED), it.column.kind == Type::Date);
    if let Some(clock) = chosen.iter_mut().filter(may_be_clock).min_by_key(doubt) {
        clock.role = Role::Clock;
    }
    chosen.sort_by_key(|it| {
        matches!(it.role, Role::Label | Role::Measure | Role::Flag) && it.reference.is_none()
    });
    chosen.truncate(MOST);
    chosen
}

fn role(Column { name, kind, .. }: &Column) -> Option<Role> {
    let ends_in = |of: &[&str]| words_of(name).last().is_some_and(|it| of.contains(&it.as_str()));
    let is_integer = matches!(kind, Type::Int2 | Type::Int4 | Type::Int8);
    Some(match kind {
        Type::Timestamptz | Type::Timestamp | Type::Date => match () {
            () if has_word(name, CHANGED) => Role::Changed,
            () if has_word(name, DUE) => Role::Due,
            () if has_word(name, &["last"]) && has_word(name, SEEN) => Role::Seen,
            () => Role::OtherTime,
        },
        Type::Bool => Role::Flag,
        Type::Enum(_) => Role::Status,
        _ if (is_integer || *kind == Type::Text) && ends_in(STATUS) => Role::Status,
        Type::Text | Type::Uuid => Role::Label,
        _ if is_integer && ends_in(NAMING) => Role::Label,
        _ if ends_in(PLACING) => return None,
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric | Type::Float4 | Type::Float8 => {
            Role::Measure
        }
        _ => return None,
    })
}

/// Takes `order_id` to refer to `orders.id`, where no foreign key says what it refers to.
pub fn guess_references(outlines: &mut [Outline]) {
    let named = outlines.iter().map(|it| {
        let key = (it.name.schema.clone(), words_of(&it.name.name).concat());
        (key, (it.name.name.clone(), it.columns.clone()))
    });
    let tables = HashMap::<_, _>::from_iter(named);
    for Outline { name, columns, references, .. } in outlines {
        for column in columns.iter() {
            let words = words_of(column);
            let Some((_, stem)) = words.split_last().filter(|(last, _)| *last == "id") else {
                continue;
            };
            let stem = stem.concat();
            let ies = format!("{}ies", stem.trim_end_matches('y'));
            let found =
                [format!("{stem}s"), format!("{stem}es"), ies, stem].into_iter().find_map(|it| {
                    let (table, keys) = tables.get(&(name.schema.clone(), it))?;
                    let key = keys.iter().find(|key| *key == "id" || *key == column)?.clone();
                    let (column, schema, table) =
                        (column.clone(), name.schema.clone(), table.clone());
                    (table != name.name).then_some(Reference { column, schema, table, key })
                });
            if references.iter().all(|it| it.column != *column) {
                references.extend(found);
            }
        }
    }
}
