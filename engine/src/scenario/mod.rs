//! Scenarios: tables, a rule, rows at times and the firings expected, run on a virtual clock. Tables
//! are held in memory, or else in a database that the [`Host`] provides. `docs/scenarios.md` describes
//! the format.

mod clock;
mod expect;
mod file;
mod host;
mod play;
mod rewrite;
mod rule;
mod schema;
mod script;
mod sql;
mod tables;
mod tahs;
mod writing;

pub use clock::START;
pub use file::Failure;
pub use host::{Databases, Host, Loaded, Private, Session};
pub use schema::Schema;
pub use sql::{Rejected, Sql};

use self::file::{File, NEEDS_DATABASE};
use crate::diagnostic::Fault;
use crate::zone::ZoneData;

/// Runs the scenarios of a file. Each runs in memory if it can.
pub fn run(
    source: &str,
    host: &mut dyn Host,
    zones: ZoneData,
    mode: Mode,
) -> Result<Vec<Outcome>, Box<Failure>> {
    let file = File { name: None, text: source.into() };
    let has_databases = host.databases().is_some();
    let is_for_database =
        |failure: &Failure| has_databases && failure.diagnostic.code == NEEDS_DATABASE;
    let play = |scenario: script::Scenario, host: &mut dyn Host| Outcome {
        line: Fault::new("", scenario.span, "").locate(source).line,
        failures: play::play(&scenario, &file, host, mode).err().unwrap_or_default(),
        name: scenario.name,
    };
    let in_memory = match script::read(&file, host, Schema::new(zones)) {
        Err(failure) if is_for_database(&failure) => Vec::new(),
        read => read?,
    };
    let settled = in_memory.into_iter().map(|scenario| {
        Some(play(scenario, host)).filter(|outcome| !outcome.failures.iter().any(is_for_database))
    });
    let settled = Vec::from_iter(settled);
    if !settled.is_empty() && settled.iter().all(Option::is_some) {
        return Ok(settled.into_iter().flatten().collect());
    }
    let (mut settled, all) =
        (settled.into_iter(), script::read(&file, host, Schema::new(zones).in_a_database())?);
    Ok(all
        .into_iter()
        .map(|it| settled.next().flatten().unwrap_or_else(|| play(it, host)))
        .collect())
}

/// How the detector is run. The results must not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is saved and restored only where the scenario says so.
    Plain,
    /// It is saved and restored after every statement.
    Restoring,
}

/// How one scenario went.
#[derive(Debug)]
pub struct Outcome {
    /// Its name.
    pub name: String,
    /// The line that it starts on.
    pub line: usize,
    /// Empty if it passed.
    pub failures: Vec<Failure>,
}
