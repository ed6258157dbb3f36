//! What the compiler knows of the world, as plain data, and what it finds missing there.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use watchword_tah::{Groups, Tah};

use crate::diagnostic::{Fault, Span};
use crate::row::{Query, Table, Type};
use crate::sources::{HOME, qualified_name};
use crate::syntax::{Kind, ast, tokens};
use crate::time::Time;
use crate::zone::ZoneData;

/// Tables, types and default TAHs start empty: the compiler asks for those that it needs.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// What each name that a rule uses turned out to be.
    pub tables: BTreeMap<TableName, Result<Table, NoTable>>,
    /// The type of each query's first column, with its name in SQL.
    pub types: BTreeMap<String, Result<(Type, String), Refusal>>,
    /// Every TAH that a term may mean.
    pub tahs: Vec<NamedTah>,
    /// The groups of TAHs, by name and version. With `None` they are not asked for, and a plan that
    /// needs some cannot run.
    pub groups: Option<BTreeMap<TahVersion, Result<Arc<Grouped>, String>>>,
    /// Every TAH that has parameters.
    pub templates: Vec<Template>,
    /// Every concept.
    pub concepts: Vec<Concept>,
    /// Why no default TAH could be made, by the name that it would have had.
    pub failed_tahs: BTreeMap<String, String>,
    /// The text of each shared event.
    pub events: BTreeMap<String, String>,
    /// The names of the actions; `None` lets every name pass.
    pub actions: Option<Vec<String>>,
    /// The sources' answers. With `None` they are not asked, and a rule that gives no zone is in UTC.
    pub source_facts: Option<BTreeMap<SourceQuestion, SourceFacts>>,
    /// Where the clock changes of zones come from.
    pub zone_data: ZoneData,
    /// When the rule would start, if that is known.
    pub now: Option<Time>,
}

/// What the compiler asks of a source besides tables and types.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceQuestion {
    /// The source, unless it is the home database.
    pub source: Option<String>,
    /// Words that may be names of its tables, columns and functions.
    pub words: Vec<String>,
}

/// The answer to a [`SourceQuestion`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceFacts {
    /// The source's `zone`.
    pub given: Option<String>,
    /// The zone that its database gives to those who write to it, unless that is UTC.
    pub database: Option<String>,
    /// The columns among the words that hold times, in the tables among them, each with its SQL type.
    pub columns: Vec<(String, String)>,
    /// The views and functions among the words.
    pub definitions: Vec<Definition>,
    /// If there are no words, what the rules on its tables should know.
    pub warnings: Vec<TableWarning>,
}

/// A view or a function of the user's, with all that it uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Its schema.
    pub schema: String,
    /// Its name.
    pub name: String,
    /// Whether it is a view.
    pub is_view: bool,
    /// Its text, and that of each view and function that it uses.
    pub bodies: Vec<String>,
    /// Whether a function among them takes or gives a time.
    pub passes_times: bool,
    /// Whether one of them builds SQL as it runs, or is in a language that we cannot read.
    pub is_opaque: bool,
    /// Whether one of them reads the session.
    pub reads_session: bool,
}

/// A warning for every rule on a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableWarning {
    /// The table's schema.
    pub schema: String,
    /// Its name.
    pub table: String,
    /// A stable name for the warning's kind.
    pub code: String,
    /// What may go wrong.
    pub message: String,
    /// What to do about it.
    pub hint: String,
}

impl SourceFacts {
    /// The views that `sql` reads and the functions that it calls.
    pub(crate) fn used_by(&self, sql: &str) -> impl Iterator<Item = &Definition> {
        let tokens = tokens(sql).unwrap_or_default();
        self.definitions.iter().filter(move |it| {
            let text = |at: Option<usize>| match &tokens.get(at?)?.kind {
                Kind::Word(text) | Kind::Quoted(text) | Kind::Symbol(text) => Some(text.as_str()),
                _ => None,
            };
            (0..tokens.len()).any(|at| {
                let is_qualified = text(at.checked_sub(1)) == Some(".");
                text(Some(at)) == Some(&it.name)
                    && (text(Some(at + 1)) == Some("(")) != it.is_view
                    && (!is_qualified || text(at.checked_sub(2)) == Some(&it.schema))
            })
        })
    }
}

impl std::fmt::Display for Definition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = qualified_name(&self.schema, &self.name);
        if self.is_view { write!(f, "the view {name}") } else { write!(f, "{name}()") }
    }
}

/// A table's name as a rule has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The source, unless it is the home database.
    pub source: Option<String>,
    /// The schema, if one was written.
    pub schema: Option<String>,
    /// The table.
    pub name: String,
    /// If the name is that of a `DEFINE QUERY`, that query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<Query>,
}

impl TableName {
    /// Reads `[source:][schema.]table` with PostgreSQL's folding and quoting.
    pub fn parse(text: &str) -> Option<TableName> {
        crate::syntax::parse_table(text).as_ref().map(TableName::of)
    }

    pub(crate) fn of(written: &ast::TableName) -> TableName {
        let text = |name: &Option<ast::Name>| name.as_ref().map(|name| name.text.clone());
        let source = text(&written.source).filter(|source| source != HOME);
        TableName {
            source,
            schema: text(&written.schema),
            name: written.name.text.clone(),
            query: None,
        }
    }
}

/// Why a name is no table that can be watched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoTable {
    /// Nothing has the name. These tables exist, named as a rule would write them.
    Missing(Vec<String>),
    /// It is something else, such as a sequence, or a query that PostgreSQL refuses.
    Unwatchable(String),
    /// It has rows but no triggers, as a view does. With why, and the column that is likely its key.
    OnlyRows(String, String),
    /// No source has the name. These exist.
    NoSource(Vec<String>),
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
    /// Its table's name, as [`Table::full_name`] writes it.
    pub table: Option<String>,
    /// Its columns, unquoted, or the text of expressions.
    pub columns: Vec<String>,
    /// What it has a tree for each of, written as its columns are.
    pub per: Vec<String>,
    /// The zone in which those were worked out, unless that is UTC.
    pub zone: Option<String>,
    /// The kind of user that it is for.
    pub profile: Option<String>,
    /// The situation that it is for.
    pub context: Option<String>,
    /// The tree.
    pub tree: Arc<Tah>,
}

/// A TAH's name, and one of its versions.
pub type TahVersion = (String, i32);

/// A version of a TAH that has a tree for each group. A group's key is a JSON array of texts and nulls.
#[derive(Debug)]
pub struct Grouped {
    /// The tree of all rows.
    pub all: Tah,
    /// The others.
    pub groups: Groups,
}

/// A TAH that is generated from a query with parameters, once for each set of arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// Its name.
    pub name: String,
    /// Its parameters, without dollars, in the order of `USE-TAH`'s arguments.
    pub parameters: Vec<String>,
    /// What its maker needs to generate a tree. The compiler only hands it back.
    pub definition: String,
}

/// A term over a whole row.
#[derive(Clone, Debug, PartialEq)]
pub struct Concept {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: i32,
    /// Its table's name, as [`Table::full_name`] writes it.
    pub table: String,
    /// What the term is said of, written like a column.
    pub subject: String,
    /// The term.
    pub term: String,
    /// The kind of user that it is for.
    pub profile: Option<String>,
    /// The situation that it is for.
    pub context: Option<String>,
    /// The condition that it stands for.
    pub means: String,
}

/// Something to add to the catalog before compiling again.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// An entry in `tables`.
    Table(TableName),
    /// An entry in `types` for this query.
    Type(String),
    /// An entry in `source_facts`.
    Facts(SourceQuestion),
    /// A TAH with the default terms, in `tahs`, or else an entry in `failed_tahs`.
    DefaultTah {
        /// The name that it should have.
        name: String,
        /// The table to generate it from.
        table: Table,
        /// The column to generate it from.
        column: String,
        /// See [`NamedTah::per`].
        per: Vec<String>,
        /// See [`NamedTah::zone`].
        zone: Option<String>,
    },
    /// An entry in `groups`.
    Groups {
        /// The TAH.
        name: String,
        /// Its version.
        version: i32,
    },
    /// A TAH with two classes and for no table, of a column with too few values for the
    /// default terms. It serves to measure nearness.
    ScaleTah {
        /// The name that it should have.
        name: String,
        /// The table to generate it from.
        table: Table,
        /// The column to generate it from.
        column: String,
    },
    /// A template's tree for one set of arguments, in `tahs` or else in `failed_tahs`.
    InstanceTah {
        /// The name that it should have.
        name: String,
        /// The template.
        template: Template,
        /// The arguments, as [`fill_query`](super::fill_query) takes them.
        arguments: String,
    },
}

/// Says that none of these tables has the name, and which may be meant.
pub fn no_such_table(name: &str, known: &[String]) -> String {
    let fault = Fault::new("unknown_table", Span::default(), format!("no table is called {name}"));
    in_one_line(fault.suggest(name, "tables", known))
}

/// Says that the table has no such column, and which may be meant.
pub fn no_such_column(table: &Table, name: &str) -> String {
    let message = format!("{} has no column {name}", table.name);
    let known = table.layout.columns.iter().map(|column| &column.name);
    in_one_line(
        Fault::new("unknown_column", Span::default(), message).suggest(name, "columns", known),
    )
}

pub(super) fn in_one_line(fault: Fault) -> String {
    crate::syntax::join([fault.message].into_iter().chain(fault.hint), "; ")
}
