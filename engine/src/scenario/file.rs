//! The files that scenarios are read from, and the places in them where something is wrong.

use std::sync::Arc;

use crate::diagnostic::{Diagnostic, Fault, Span};

/// The code of a fault that has its scenario run again, in a database.
pub(super) const NEEDS_DATABASE: &str = "needs_database";

pub(super) fn needs_database(span: Span, to_do: &str) -> Fault {
    Fault::new(NEEDS_DATABASE, span, format!("only a database can {to_do}"))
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

#[derive(Clone, Debug)]
pub(super) struct File {
    pub name: Option<String>,
    pub text: Arc<str>,
}

impl File {
    pub fn failure(&self, diagnostic: Diagnostic) -> Failure {
        Failure { file: self.name.clone(), source: Arc::clone(&self.text), diagnostic }
    }

    pub fn fault(&self, fault: Fault) -> Failure {
        self.failure(fault.locate(&self.text))
    }
}
