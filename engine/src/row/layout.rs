//! Tables, columns and types as plain data. Layouts are stored with partial matches, so variants
//! and fields are only ever added at the end.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::sources::{qualified_name, table_at};

/// A table that a rule can watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// The schema's name, unquoted.
    pub schema: String,
    /// The table's name, unquoted.
    pub name: String,
    /// Its columns today.
    pub layout: Layout,
    /// The columns of its primary key; empty if it has none.
    pub primary_key: Vec<String>,
    /// The source that has it, unless that is the home database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// If it has no triggers and is polled for new rows, what that can miss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polled: Option<String>,
    /// If it is the result of a `DEFINE QUERY`, that query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<Query>,
    /// What its source lists of its columns.
    #[serde(default, skip_serializing_if = "Listed::is_empty")]
    pub listed: Listed,
}

/// A `SELECT` that is run again and again, and whose result stands for a table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Query {
    /// In brackets.
    pub select: String,
    /// In microseconds.
    pub period: i64,
    /// The columns that tell its rows apart.
    pub key: Vec<String>,
}

/// The names of the columns that are not left to the guess of which are credentials.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listed {
    /// Their values are not shown.
    pub hidden: Vec<String>,
    /// Theirs are, whatever they are called.
    pub revealed: Vec<String>,
    /// They are left out of capture, and so of the layout.
    pub excluded: Vec<String>,
}

impl Listed {
    fn is_empty(&self) -> bool {
        *self == Listed::default()
    }
}

impl Query {
    /// The schema in the name that a query's rows carry.
    pub const SCHEMA: &str = "query";
}

impl Table {
    /// The column that most likely says when a row came about.
    pub(crate) fn time_column(&self) -> Option<&Column> {
        let is_creation =
            |name: String| name.starts_with("created") || name.starts_with("inserted");
        let times = self.layout.columns.iter().filter(|column| column.kind.is_time());
        times.min_by_key(|it| (!is_creation(it.name.to_lowercase()), it.kind == Type::Date))
    }

    /// Whether its changes are captured by triggers.
    pub fn is_logged(&self) -> bool {
        self.polled.is_none() && self.query.is_none()
    }

    /// The column of this name.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.layout.columns.iter().find(|column| column.name == name)
    }

    /// The name that its changes carry, such as `public.weather` or `east:public.orders`.
    pub fn full_name(&self) -> String {
        table_at(self.source.as_deref(), &qualified_name(&self.schema, &self.name))
    }

    /// How the name of one of its default TAHs starts.
    pub(crate) fn short_name(&self) -> String {
        let source =
            self.source.as_ref().map_or(String::new(), |name| name.replace('/', ".") + ".");
        let schema = if self.schema == "public" { "" } else { &format!("{}.", self.schema) };
        format!("{source}{schema}{}", self.name)
    }
}

/// A table's columns at one time, in the order of a row's fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
// Every row counts a reference to it. That count gets a cache line of its own, or the thread that
// makes rows would keep evicting the columns from under the one that reads them.
#[repr(align(64))]
pub struct Layout {
    /// The columns, less dropped ones.
    pub columns: Vec<Column>,
}

impl Layout {
    /// Where the column called `name` stands.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// Whether it has each of another's columns, by name and type.
    pub fn has_all_of(&self, other: &Layout) -> bool {
        let has = |wanted: &Column| {
            self.columns
                .iter()
                .any(|own| own.name == wanted.name && own.sql_type == wanted.sql_type)
        };
        other.columns.iter().all(has)
    }
}

/// A column of a table or of a composite type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// The name, unquoted.
    pub name: String,
    /// How its text is read. A domain has its base type's.
    pub kind: Type,
    /// The type as SQL, fit to follow `::`. A domain has its base type's.
    pub sql_type: String,
    /// Its collation as SQL, fit to follow `COLLATE`, unless that is the database's default.
    pub collation: Option<String>,
}

impl Column {
    /// The type that gives its values their shape in JSON.
    pub(crate) fn json_kind(&self) -> Cow<'_, Type> {
        match self.sql_type.rsplit('.').next() {
            Some("hstore") if self.kind == Type::Other => Cow::Owned(Type::Hstore),
            Some("hstore[]") => Cow::Owned(Type::Array(Type::Hstore.into())),
            _ => Cow::Borrowed(&self.kind),
        }
    }
}

/// The types that the engine tells apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// `boolean`.
    Bool,
    /// `smallint`.
    Int2,
    /// `integer`.
    Int4,
    /// `bigint`.
    Int8,
    /// `numeric`.
    Numeric,
    /// `real`.
    Float4,
    /// `double precision`.
    Float8,
    /// `text` or `varchar` under a deterministic collation.
    Text,
    /// `uuid`.
    Uuid,
    /// `date`.
    Date,
    /// `timestamp without time zone`.
    Timestamp,
    /// `timestamp with time zone`.
    Timestamptz,
    /// `interval`.
    Interval,
    /// `json` or `jsonb`.
    Json,
    /// An enum with its labels in order.
    Enum(Vec<String>),
    /// An array whose elements are separated by commas.
    Array(Box<Type>),
    /// A composite type.
    Composite(Vec<Column>),
    /// Anything else, `char(n)` and `citext` among them: only the source can compute with it.
    Other,
    /// `hstore`, while it is shaped as JSON. A layout has `Other` for it.
    Hstore,
}
