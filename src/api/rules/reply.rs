//! Rules, and what is wrong with them, as the API shows them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use watchword_engine::compile::{Compiled, Relaxed};
use watchword_engine::row::Table;
use watchword_engine::syntax::{Outline, outline, quote_name};

use crate::catalog::hierarchy::Generated;
use crate::catalog::warning;
use crate::store::rules::StoredRule;

/// An error or a warning, with its place in the text.
#[derive(Clone, Serialize, ToSchema)]
pub struct Diagnostic {
    /// A stable name for its kind.
    code: String,
    message: String,
    /// What to write instead.
    hint: Option<String>,
    /// From 1.
    line: usize,
    /// In characters, from 1.
    column: usize,
    /// In characters.
    length: usize,
}

pub fn shown(
    diagnostics: impl IntoIterator<Item = watchword_engine::Diagnostic>,
) -> Vec<Diagnostic> {
    let show = |watchword_engine::Diagnostic { code, message, hint, line, column, length }| {
        Diagnostic { code, message, hint, line, column, length }
    };
    diagnostics.into_iter().map(show).collect()
}

/// A term, and the exact condition that stands for it.
#[derive(Serialize, ToSchema)]
struct Term {
    term: String,
    tah: String,
    tah_version: i32,
    exact: String,
    /// The part of the TAH's counted rows that it covers, from 0 to 1, if that is known.
    share: Option<f64>,
}

fn terms(terms: Vec<Relaxed>) -> Vec<Term> {
    let show = |Relaxed { term, tah, tah_version, exact, share, .. }| Term {
        term,
        tah,
        tah_version,
        exact,
        share,
    };
    terms.into_iter().map(show).collect()
}

#[derive(Serialize, ToSchema)]
pub struct RuleReply {
    name: String,
    /// Rises whenever `source` or `exact` changes.
    version: i64,
    source: String,
    /// The rule with its definitions and terms filled in, itself a valid rule.
    exact: String,
    state: RuleState,
    /// Why it is broken.
    problem: Option<String>,
    warnings: Vec<Diagnostic>,
    terms: Vec<Term>,
    /// The columns of its tables whose values are shown as `[hidden]`, as a source's lists write them.
    hidden_columns: Vec<String>,
    /// The TAHs that this request generated and stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    generated_tahs: Vec<String>,
    /// What each site runs of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    split: Vec<SitePart>,
    stats: Stats,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RuleState {
    Active,
    Paused,
    Broken,
}

impl RuleState {
    pub fn of(rule: &StoredRule) -> Self {
        match (&rule.problem, rule.paused) {
            (Some(_), _) => Self::Broken,
            (None, true) => Self::Paused,
            (None, false) => Self::Active,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct SitePart {
    site: String,
    /// `firings` if the whole rule runs there, `matches` if a derived event does, or else `rows`.
    #[schema(value_type = String)]
    sends: watchword_engine::compile::Sends,
    /// In the site's own names.
    rule: String,
}

#[derive(Serialize, ToSchema)]
struct Stats {
    firings: i64,
    /// Firings that are withheld as `gap`, and were neither replayed nor dismissed.
    withheld: i64,
    partial_matches: i64,
    /// Events that wait for the rule's clock.
    waiting_events: i64,
    /// Keys that `UNUSUAL` has seen and cannot judge yet.
    learning_keys: i64,
    /// Keys that `PREV` or a count such as `E{3}` remembers.
    remembered_keys: i64,
    /// Events that were set aside.
    late: i64,
    /// Evaluations that failed, and changes that may have been missed.
    errors: i64,
    /// Partial matches and remembered keys that were dropped at `max_partial`.
    dropped: i64,
    steps: Vec<StepStats>,
}

#[derive(Serialize, ToSchema)]
struct StepStats {
    step: String,
    seen: u64,
    /// Those that met the part of its condition that reads no other step.
    passed: u64,
}

impl RuleReply {
    /// A table that is not in `tables`, by its full name, is taken to be as it was when the rule was put.
    pub fn new(rule: StoredRule, tables: &BTreeMap<String, Table>) -> Self {
        let tables =
            rule.definition.known.tables().map(|it| tables.get(&it.full_name()).unwrap_or(it));
        let hidden_columns = hidden_columns(tables);
        let split = crate::source::site::split(&rule).into_iter().map(|part| SitePart {
            site: part.site,
            sends: part.sends,
            rule: part.text,
        });
        let (split, state) = (split.collect(), RuleState::of(&rule));
        let StoredRule { name, version, definition, problem, created_at, updated_at, .. } = rule;
        let StoredRule { firings, partial_matches, waiting_events, late, errors, dropped, .. } =
            rule;
        let counts = rule.counts.0.into_iter().chain(std::iter::repeat((0, 0)));
        let steps = definition.steps.into_iter().zip(counts);
        let steps = steps.map(|(step, (seen, passed))| StepStats { step, seen, passed }).collect();
        let mut warnings = definition.warnings.0;
        for (source, why) in rule.unreachable.0 {
            warnings.push(if source.starts_with(crate::store::shards::WAITING) {
                warning("waiting", why, "it fires late once its query is answered")
            } else {
                let hint = "the rule waits for it, up to max_wait if it has another source";
                warning("unreachable_source", why, hint)
            });
        }
        if let Some(whom) = rule.waits_for {
            let message = format!("a deadline waits for {whom}");
            warnings.push(warning("open_transaction", message, crate::status::ENDS_WAIT));
        }
        let withheld = rule.in_gaps;
        if withheld > 0 {
            let (message, hint) = crate::status::withheld_firings(&name, withheld);
            warnings.push(warning("withheld_firings", message, &hint));
        }
        if late > 0 {
            let hint = "see the rule's /late; raise lateness, or set late = accept";
            let message = format!("{late} events were set aside for their time");
            warnings.push(warning("late_events", message, hint));
        }
        if dropped > 0 {
            let or_keys = if rule.remembered_keys > 0 { " or remembered keys" } else { "" };
            let message = format!(
                "max_partial was reached, and {dropped} partial matches{or_keys} were dropped"
            );
            warnings.push(warning("max_partial", message, "shorten WITHIN, or raise max_partial"));
        }
        RuleReply {
            hidden_columns,
            name,
            version,
            source: definition.source,
            exact: definition.exact,
            state,
            problem,
            warnings: shown(warnings),
            terms: terms(definition.terms.0),
            generated_tahs: Vec::new(),
            split,
            stats: Stats {
                firings,
                withheld,
                partial_matches,
                waiting_events,
                learning_keys: rule.learning_keys,
                remembered_keys: rule.remembered_keys,
                late,
                errors,
                dropped,
                steps,
            },
            created_at,
            updated_at,
        }
    }

    pub fn announce(&mut self, generated: &[Generated]) {
        self.generated_tahs = generated.iter().map(|tah| tah.named.name.clone()).collect();
        self.warnings.extend(tah_warnings(generated));
    }
}

fn hidden_columns<'t>(tables: impl Iterator<Item = &'t Table>) -> Vec<String> {
    let names = tables.flat_map(|table| {
        let columns = table.hidden_columns();
        columns.map(|column| format!("{}.{}", table.full_name(), quote_name(&column.name)))
    });
    BTreeSet::from_iter(names).into_iter().collect()
}

fn tah_warnings(generated: &[Generated]) -> Vec<Diagnostic> {
    shown(generated.iter().flat_map(|Generated { named, .. }| {
        let hint = format!("look at /v1/tahs/{}, and move its cuts if they do not fit", named.name);
        let warnings = named.tree.warnings().iter();
        warnings.map(move |why| warning("generated_tah", format!("{}: {why}", named.name), &hint))
    }))
}

#[derive(Serialize, ToSchema)]
pub struct Checked {
    exact: String,
    /// The pattern of `exact` as a tree of `{"kind", "text", "name", "clauses", "parts"}`. The kinds
    /// are `step`, `sequence`, `or`, `and`, `not`, `times`, `after` and `group`.
    #[schema(value_type = Option<Object>)]
    pattern: Option<Outline>,
    /// Always empty: a rule with errors is a 422.
    diagnostics: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    terms: Vec<Term>,
    /// The TAHs that putting the rule would generate.
    generated_tahs: Vec<String>,
}

impl Checked {
    pub fn new(compiled: Compiled, generated: &[Generated]) -> Self {
        Self {
            pattern: outline(&compiled.exact),
            exact: compiled.exact,
            diagnostics: Vec::new(),
            warnings: shown(compiled.warnings).into_iter().chain(tah_warnings(generated)).collect(),
            terms: terms(compiled.terms),
            generated_tahs: generated.iter().map(|tah| tah.named.name.clone()).collect(),
        }
    }
}
