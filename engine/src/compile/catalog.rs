//! What the compiler knows of the world, as plain data, and what it finds missing there.

use std::collections::BTreeMap;
use std::sync::Arc;

use watchword_tah::Tah;

use crate::row::{Table, Type};

/// Tables, types and default TAHs start empty: the compiler asks for those that it needs.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// What each name that a rule uses turned out to be.
    pub tables: BTreeMap<TableName, Result<Table, NoTable>>,
    /// The type of each query's first column, with its name in SQL.
    pub types: BTreeMap<String, Result<(Type, String), Refusal>>,
    /// Every TAH that a term may mean.
    pub tahs: Vec<NamedTah>,
    /// Why no default TAH could be made, by the name that it would have had.
    pub failed_tahs: BTreeMap<String, String>,
    /// The text of each shared event.
    pub events: BTreeMap<String, String>,
    /// The names of the actions; `None` lets every name pass.
    pub actions: Option<Vec<String>>,
}

/// A table's name as a rule has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// The schema, if one was written.
    pub schema: Option<String>,
    /// The table.
    pub name: String,
}

/// Why a name is no table that can be watched.
#[derive(Clone, Debug, PartialEq)]
pub enum NoTable {
    /// Nothing has the name. These tables exist, named as a rule would write them.
    Missing(Vec<String>),
    /// It is something else, such as a view.
    Unwatchable(String),
}

/// PostgreSQL's reason for refusing a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// Its message.
    pub message: String,
    /// Its hint.
    pub hint: Option<String>,
}

/// A version of a TAH, and what it is a hierarchy of.
#[derive(Clone, Debug)]
pub struct NamedTah {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: i32,
    /// Its table's name, as [`qualified_name`](crate::qualified_name) writes it.
    pub table: Option<String>,
    /// Its columns, unquoted, or the text of expressions.
    pub columns: Vec<String>,
    /// The kind of user that it is for.
    pub profile: Option<String>,
    /// The situation that it is for.
    pub context: Option<String>,
    /// The tree.
    pub tree: Arc<Tah>,
}

/// Something to add to the catalog before compiling again.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// An entry in `tables`.
    Table(TableName),
    /// An entry in `types` for this query.
    Type(String),
    /// A TAH with the default terms, in `tahs`, or else an entry in `failed_tahs`.
    DefaultTah {
        /// The name that it should have.
        name: String,
        /// The table to generate it from.
        table: Table,
        /// The column to generate it from.
        column: String,
    },
}
