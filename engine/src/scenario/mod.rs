//! Scenarios: tables, a rule, rows at times and the firings expected, run on a virtual clock with
//! no database. `docs/scenarios.md` describes the format.

mod clock;
mod expect;
mod play;
mod schema;
mod script;
mod tables;
mod tahs;

use std::sync::Arc;

pub use schema::Schema;

use crate::diagnostic::{Diagnostic, Fault};
use crate::zone::ZoneData;

/// Runs the scenarios of a file. `load` gives the text of each file that it names.
pub fn run(
    source: &str,
    load: &mut Load<'_>,
    zones: ZoneData,
    mode: Mode,
) -> Result<Vec<Outcome>, Box<Failure>> {
    let file = File { name: None, text: source.into() };
    let outcomes = script::read(&file, load, zones)?.into_iter().map(|scenario| Outcome {
        line: Fault::new("", scenario.span, "").locate(source).line,
        failures: play::play(&scenario, &file, mode).err().unwrap_or_default(),
        name: scenario.name,
    });
    Ok(outcomes.collect())
}

/// Gives the text of a file by the name that a scenario calls it, or why there is none.
pub type Load<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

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

/// Something that is wrong, and where.
#[derive(Debug)]
pub struct Failure {
    /// The name of the loaded file that it is in, if it is not in the scenario's own.
    pub file: Option<String>,
    /// That file's text, for [`Diagnostic::render`].
    pub source: Arc<str>,
    /// What is wrong.
    pub diagnostic: Diagnostic,
}

#[derive(Clone)]
struct File {
    name: Option<String>,
    text: Arc<str>,
}

impl File {
    fn failure(&self, diagnostic: Diagnostic) -> Failure {
        Failure { file: self.name.clone(), source: Arc::clone(&self.text), diagnostic }
    }

    fn fault(&self, fault: Fault) -> Failure {
        self.failure(fault.locate(&self.text))
    }
}
