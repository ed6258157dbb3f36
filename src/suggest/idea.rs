//! A rule that a sample speaks for, before and after it has been checked.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use watchword_engine::Time;
use watchword_engine::compile::NamedTah;
use watchword_engine::syntax::quote_text;

use super::columns::words_of;
use super::sample::Sample;

/// Has a live rule go by when rows are written, so that no row is set aside as late. Its `OCCURS AT`
/// then only serves a backtest.
pub const BY_ARRIVAL: &str = "order = arrival";
/// Well within the limit on the name of a rule, and on that of a file.
const LONGEST_NAME: usize = 150;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = SuggestionKind)]
pub enum Kind {
    Missing,
    Stuck,
    Silent,
    Due,
    Unusual,
    Extreme,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    /// A name for the rule that no stored one has.
    pub name: String,
    pub kind: Kind,
    /// The table that it is about, as a rule writes it.
    pub table: String,
    /// The rule's text. It has no `DO`, so it only records its firings.
    pub source: String,
    /// What the rows show, in words.
    pub why: String,
    /// How often it would have fired from `from` up to `to`.
    pub count: u64,
    /// Whether that was worked out from a part of the rows of that period.
    pub is_estimate: bool,
    /// Null if the table has no times.
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
}

pub struct Idea {
    pub name: String,
    pub kind: Kind,
    pub table: String,
    /// The rule up to its `USING`.
    pub rule: String,
    pub options: Vec<String>,
    pub why: String,
    pub count: f64,
    pub is_estimate: bool,
    /// The first and the last moment that were counted.
    pub period: Option<(Time, Time)>,
    /// The sample's own tree, which saves reading the whole table to check the rule.
    pub tah: Option<NamedTah>,
}

impl Idea {
    /// Its name is made of the table's and of these.
    pub fn new(kind: Kind, sample: &Sample, name: &[&str], rule: String, why: String) -> Idea {
        let table = sample.written();
        let words = [table.as_str()].into_iter().chain(name.iter().copied()).flat_map(words_of);
        let mut name = Vec::from_iter(words).join("_");
        name.truncate(name.floor_char_boundary(LONGEST_NAME));
        let (options, count, is_estimate, period, tah) = Default::default();
        Idea { name, kind, table, rule, options, why, count, is_estimate, period, tah }
    }

    pub fn using(mut self, option: &str) -> Idea {
        self.options.push(option.into());
        self
    }

    pub fn set_zone(&mut self, zone: &str) {
        self.options.push(format!("zone = {}", quote_text(zone)));
        self.why += &format!(" Its times are taken to be in {zone}.");
    }

    pub fn source(&self) -> String {
        match self.options.join(", ") {
            options if options.is_empty() => self.rule.clone(),
            options => format!("{}\nUSING ({options})", self.rule),
        }
    }
}

impl From<Idea> for Suggestion {
    fn from(idea: Idea) -> Suggestion {
        let source = idea.source();
        let Idea { name, kind, table, why, count, is_estimate, period, .. } = idea;
        let from = period.and_then(|(first, _)| DateTime::from_timestamp_micros(first));
        let to = period.and_then(|(_, last)| DateTime::from_timestamp_micros(last + 1));
        let count = count.round() as u64;
        Suggestion { name, kind, table, source, why, count, is_estimate, from, to }
    }
}
