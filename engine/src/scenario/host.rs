//! What scenarios need from outside: files, and a database for those that cannot do without.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use super::sql::{Rejected, Sql};
use crate::change::Change;
use crate::compile::{NoTable, Refusal, SourceFacts, TableName};
use crate::detect::{Database, Interrupted, NoDatabase, Recent};
use crate::plan::Plan;
use crate::row::{Row, Table, Type};
use crate::time::Time;

/// Where scenarios are run. A function from a file's name to its text is one, with no databases.
pub trait Host {
    /// What a scenario calls by this name, or why there is nothing.
    fn load(&mut self, name: &str) -> Result<Loaded, String>;

    /// Without any, a scenario that needs one fails.
    fn databases(&mut self) -> Option<&mut dyn Databases> {
        None
    }
}

impl<F: FnMut(&str) -> Result<String, String>> Host for F {
    fn load(&mut self, name: &str) -> Result<Loaded, String> {
        self(name).map(Loaded::File)
    }
}

/// What a name in a scenario stands for.
pub enum Loaded {
    /// Its text.
    File(String),
    /// The name and the text of each migration, in the order in which they run.
    Folder(Vec<(String, String)>),
}

/// Makes databases.
pub trait Databases {
    /// One that holds what these statements make, and that no rule has watched. The error has the
    /// place of the statement that is at fault, if one is.
    fn open(&mut self, schema: &[Arc<Sql>]) -> Result<Arc<dyn Private>, (Option<usize>, Rejected)>;
}

/// What `SET` has said of the writer: `session_user`, `current_user` and settings.
pub type Session = BTreeMap<String, String>;

/// One scenario's database. It stands for every source, and answers as one would.
pub trait Private: Debug + Send + Sync {
    /// What a name stands for in a rule. With `only_rows`, any table or view will do. Why a table is
    /// unwatchable may be followed by a line that says what to do.
    fn describe(&self, name: &TableName, only_rows: bool) -> Result<Table, NoTable>;

    /// The answer to a question with these words.
    fn facts(&self, words: &[String]) -> Result<SourceFacts, String>;

    /// The type of a query's first column, with its name in SQL.
    fn describe_type(&self, sql: &str) -> Result<(Type, String), Refusal>;

    /// Captures what a plan needs from now on.
    fn watch(&self, plan: &Plan) -> Result<(), String>;

    /// Sets what `now()` gives.
    fn set_clock(&self, now: Time) -> Result<(), String>;

    /// Runs a statement in a time zone, and gives the changes that the watching plan would be given.
    fn write(&self, sql: &str, session: &Session, zone: &str) -> Result<Vec<Change>, Rejected>;

    /// The rows that a table holds.
    fn rows(&self, table: &Table, recent: Option<Recent>) -> Result<Vec<Row>, String>;

    /// See [`Database::compute`].
    fn compute(&self, sql: &str, input: &str, zone: &str) -> Answer;
}

/// Parts the two lines that [`Private::describe`] may give.
pub(super) fn with_remedy(why: &str) -> (String, Option<String>) {
    why.rsplit_once('\n')
        .map_or((why.into(), None), |(why, remedy)| (why.into(), Some(remedy.into())))
}

type Answer = Result<Result<Vec<Option<String>>, String>, Interrupted>;

/// A scenario's database, if it has one, at a time.
pub(super) struct At<'a>(pub Option<&'a dyn Private>, pub Time);

impl Database for At<'_> {
    fn compute(&mut self, sql: &str, input: &str, zone: &str) -> Answer {
        let Some(database) = self.0 else { return NoDatabase.compute(sql, input, zone) };
        database.set_clock(self.1).map_err(Interrupted)?;
        database.compute(&super::rewrite::for_database(sql), input, zone)
    }
}
