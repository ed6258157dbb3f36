//! The change set, which is the one way in which definitions are written.
//!
//! A `PUT` or a `DELETE` is a change set of one, and an `apply` one of many. Each goes through the
//! same steps, and only the result has to be sound:
//!
//! 1. [`plan`] works out what to store, and [`check`] compiles it. Both may be slow, so no lock is
//!    held meanwhile.
//! 2. Under the definitions lock, [`write`] stores what the compiler reads. [`link`] then checks
//!    each definition against the result, with those that it touches, and records who uses what.
//! 3. [`commit`] refuses to delete what is in use and to leave anything [`broken`], hands the rules
//!    to their shards, and commits.
//!
//! A new kind of definition is a variant of [`Kind`] and of [`Change`]. The compiler then asks for
//! its part in each step.

mod broken;
mod check;
mod commit;
mod link;
mod plan;
mod write;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use watchword_engine::Diagnostic;

use super::action::Staged;
use super::kind::{Key, Kind, Versions};
use super::stored::Stored;
use super::{Error, stream, tah};
use crate::catalog::hierarchy::Generated;
use crate::catalog::hierarchy::concept::Meaning;
use crate::catalog::hierarchy::query::Controls;
use crate::source::{self, site::Install};
use crate::store::named::Version;

/// What is asked for one definition.
#[derive(Clone)]
pub enum Change {
    Source(Box<source::Definition>),
    /// The lists of a source that exists.
    Columns(source::columns::Lists),
    /// As it was sent, since the secrets that it leaves out are the stored ones.
    Action(Map<String, Value>),
    Profile(Controls),
    Tah(tah::Change),
    Concept(Meaning),
    Event(String),
    Stream(stream::Settings),
    Rule(String),
    /// A broken rule with the text that it has, which stays as it is unless that compiles again.
    BrokenRule(String),
    /// A part of a parent's rule.
    Part(Install),
    /// Pauses a rule, or resumes it.
    Pause(bool),
    Delete(Kind),
}

impl Change {
    pub fn kind(&self) -> Kind {
        match self {
            Change::Source(_) | Change::Columns(_) => Kind::Source,
            Change::Action(_) => Kind::Action,
            Change::Profile(_) => Kind::Profile,
            Change::Tah(_) => Kind::Tah,
            Change::Concept(_) => Kind::Concept,
            Change::Event(_) => Kind::Event,
            Change::Stream(_) => Kind::Stream,
            Change::Rule(_) | Change::BrokenRule(_) | Change::Part(_) | Change::Pause(_) => {
                Kind::Rule
            }
            Change::Delete(kind) => *kind,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Store nothing.
    pub dry_run: bool,
    /// Allow partial matches to be discarded.
    pub reset: bool,
    /// Allow an action to take another number of arguments than rules give it.
    pub force: bool,
}

/// What a change may replace, as tags of versions or `*` for any.
#[derive(Clone, Default)]
pub struct Precondition {
    /// With any, the resource must exist.
    pub one_of: Vec<String>,
    pub none_of: Vec<String>,
}

impl Precondition {
    pub fn check(&self, current: Option<Version>) -> Result<(), Error> {
        let is_in = |tags: &[String]| {
            current
                .is_some_and(|current| tags.iter().any(|tag| tag == "*" || *tag == current.tag()))
        };
        Err(Error::OtherVersion(match current {
            _ if is_in(&self.none_of) => "it exists already, and If-None-Match was sent",
            _ if self.one_of.is_empty() || is_in(&self.one_of) => return Ok(()),
            Some(_) => "it has changed since the version in If-Match; get it again",
            None => "If-Match was sent, but it does not exist",
        }))
    }
}

/// Changes that are made all or none.
#[derive(Default)]
pub(super) struct ChangeSet {
    pub changes: BTreeMap<Key, Change>,
    pub options: Options,
    pub precondition: Precondition,
    /// The export that the changes were worked out from, which must still be true.
    pub basis: Option<Versions>,
}

/// What a change set has done, or would do.
#[derive(Default)]
pub struct Outcome {
    /// Whether it has stored a definition under a new name.
    pub has_created: bool,
    /// The definitions that were put or generated, as they now are. Rules are not among them, nor
    /// are the actions that a dry run would change.
    pub stored: Stored,
    /// The rules that were relaxed again because something that they use has changed.
    pub refreshed: Vec<Refreshed>,
    /// The TAHs that rules needed.
    pub generated: Vec<Generated>,
    pub warnings: Vec<Warning>,
    pub(super) changed_actions: Staged,
    /// The text and the exact form of each.
    pub(super) changed_rules:
        BTreeMap<String, (String, String, Vec<watchword_engine::compile::Relaxed>)>,
    pub(super) deleted: Vec<Key>,
}

/// A rule's exact form before and after something that it uses changed.
#[derive(Serialize, ToSchema)]
pub struct Refreshed {
    pub rule: String,
    pub before: String,
    pub after: String,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = DefinitionWarning)]
pub struct Warning {
    #[serde(flatten)]
    pub of: Key,
    message: String,
    /// The same with its `code`, its `hint`, and for a rule its place in the text.
    #[schema(value_type = Option<Object>)]
    pub diagnostic: Option<Diagnostic>,
}

impl Warning {
    pub(super) fn plain(of: &Key, message: String) -> Warning {
        Warning { of: of.clone(), message, diagnostic: None }
    }

    fn new(of: &Key, diagnostic: Diagnostic) -> Warning {
        let message = diagnostic.message.clone();
        Warning { of: of.clone(), message, diagnostic: Some(diagnostic) }
    }
}
