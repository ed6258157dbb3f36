//! Concepts: finding the table of one, and compiling its condition.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use watchword_engine::compile::{Compiled, Concept, check_concept};

use super::{Error, names};
use crate::catalog::Resolver;
use crate::source::Sources;

/// A term over a whole row.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Concept, examples(json!({"table": "weather", "subject": "weather", "term": "very bad",
    "profile": "pilot", "means": "wind_speed IS \"very high\" AND visib IS \"very low\""})))]
pub struct Meaning {
    /// The table whose rows it is about.
    pub table: String,
    /// What the term is said of. Rules write it like a column.
    subject: String,
    term: String,
    /// The kind of user that it is for.
    profile: Option<String>,
    /// The situation that it is for.
    context: Option<String>,
    /// A condition on the row. It may use terms and other concepts.
    pub means: String,
}

impl Meaning {
    pub(super) fn named(self, name: String, version: i32, table: String) -> Concept {
        let Meaning { subject, term, profile, context, means, .. } = self;
        let subject = names::folded(&subject);
        Concept { name, version, table, subject, term, profile, context, means }
    }
}

/// The concept as the compiler wants it, once its table has been found.
pub async fn locate(sources: &Sources, name: &str, meaning: &Meaning) -> Result<Concept, Error> {
    for (field, text) in [("subject", &meaning.subject), ("term", &meaning.term)] {
        if text.trim().is_empty() || text.contains(char::is_control) {
            return Err(Error::Invalid(format!(
                "{field}: it is blank or holds a control character"
            )));
        }
    }
    let table = names::table(sources, &meaning.table).await?.full_name();
    Ok(meaning.clone().named(name.into(), 1, table))
}

/// A concept for everyone may use terms that only some profiles have, so one of those will do.
pub async fn compile(resolver: &mut Resolver, concept: &Concept) -> Result<Compiled, Error> {
    let as_given = resolver.resolve(|catalog| check_concept(concept, catalog)).await;
    if !matches!(as_given, Err(Error::Refused(_))) {
        return as_given;
    }
    let tahs = resolver.catalog.tahs.iter().map(|tah| (&tah.profile, &tah.context));
    let others = resolver.catalog.concepts.iter().map(|other| (&other.profile, &other.context));
    let narrower = tahs.chain(others).map(|(profile, context)| {
        (concept.profile.clone().or(profile.clone()), concept.context.clone().or(context.clone()))
    });
    for (profile, context) in narrower.collect::<BTreeSet<_>>() {
        let trial = Concept { profile, context, ..concept.clone() };
        if let Ok(compiled) = resolver.resolve(|catalog| check_concept(&trial, catalog)).await {
            return Ok(compiled);
        }
    }
    as_given
}
