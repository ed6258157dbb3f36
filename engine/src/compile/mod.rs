//! From a rule's text to its plan and its exact form, in four passes:
//!
//! 1. `expand` copies shared events in and fills in parameters.
//! 2. `lower` finds the steps and the tree over them, as a `draft`.
//! 3. `bind` compiles what they say. For each expression `relax` replaces the terms, `scope`
//!    resolves the names, and `typing` gives it to the engine or to the source.
//! 4. `assemble` builds the matchers, once `lint` has found nothing to refuse.
//!
//! A rule that `zone` finds its sources' zone for goes through them again, with that written in.
//! `split` and `replay` use the passes to compile a site's part and a backtest. `written` and
//! `confine` judge a text before any of them, for a caller who may not read everything.

mod alert;
mod assemble;
mod bind;
mod catalog;
mod confine;
mod draft;
mod exact;
mod expand;
mod lint;
mod lower;
mod never;
mod options;
mod query;
mod relax;
mod replay;
mod scope;
mod split;
mod start;
mod typing;
mod writer;
mod written;
mod zone;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use catalog::{
    Catalog, Concept, Grouped, NamedTah, Need, NoTable, Refusal, SourceFacts, SourceQuestion,
    TableName, TableWarning, TahVersion, Template, no_such_column, no_such_table,
};
pub use confine::{Open, not_built_in, withheld};
pub use expand::{fill_query, query_parameters};
pub use relax::{Ladder, Question, Rungs, check_concept, condition_parameters, ladder, same_term};
pub use replay::{ROW, Replayable, replayable};
pub use split::{Part, Sends, part, unfiltered};
pub use written::Written;
pub use zone::check_zone;
pub(crate) use zone::{find as find_zone, words};

use self::draft::Draft;
use crate::diagnostic::{Diagnostic, Fallible, Fault, Span, locate_all};
use crate::plan::{IntervalEvent, Options, Plan, Steps, Watched};
use crate::syntax::{self, ast};

/// A rule that can run.
#[derive(Debug)]
pub struct Compiled {
    /// What the detector runs.
    pub plan: Arc<Plan>,
    /// The rule with its definitions and terms filled in. It is itself a rule with the same plan.
    pub exact: String,
    /// What each term was relaxed to.
    pub terms: Vec<Relaxed>,
    /// The TAHs that `USE-TAH` names.
    pub tahs: Vec<String>,
    /// The shared events that it uses.
    pub events: Vec<String>,
    /// What is allowed but probably not meant.
    pub warnings: Vec<Diagnostic>,
    /// What a new rule is refused for. One that is stored goes on running, with these as warnings.
    pub objections: Vec<Diagnostic>,
    /// The terms that are one cut for several keys, each with the warning for if it falls on them unevenly.
    pub spreads: Vec<(Spread, Diagnostic)>,
}

/// A term on a step with a key, in SQL over the table's columns.
#[derive(Debug, PartialEq)]
pub struct Spread {
    /// The step's table.
    pub table: crate::row::Table,
    /// The parts of its key.
    pub key: Vec<String>,
    /// What the term stands for.
    pub condition: String,
}

impl Compiled {
    /// Itself, if it may be a new rule.
    pub fn admitted(self) -> Result<Compiled, NotCompiled> {
        if self.objections.is_empty() {
            Ok(self)
        } else {
            Err(NotCompiled::Refused(self.objections))
        }
    }
}

/// A term and the exact condition that replaced it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relaxed {
    /// The term as it was written.
    pub term: String,
    /// The TAH or concept that gave it a meaning.
    pub tah: String,
    /// Its version.
    pub tah_version: i32,
    /// Whether that is a concept.
    pub is_concept: bool,
    /// The exact condition.
    pub exact: String,
    /// The part of the TAH's counted rows that it covers, from 0 to 1, if that is known.
    #[serde(default)]
    pub share: Option<f64>,
    /// The step whose condition it is in, if it is in one.
    pub step: Option<usize>,
}

impl Relaxed {
    /// To four digits, so that a share neither shows noise nor comes to nothing.
    fn rounded(share: f64) -> f64 {
        format!("{share:.3e}").parse().unwrap_or(share)
    }
}

/// Why there is no plan.
#[derive(Debug)]
pub enum NotCompiled {
    /// The rule is wrong.
    Refused(Vec<Diagnostic>),
    /// The catalog lacks something.
    Needs(Vec<Need>),
}

/// Compiles a rule.
pub fn compile(source: &str, catalog: &Catalog) -> Result<Compiled, NotCompiled> {
    let rule = syntax::parse_rule(source).map_err(|faults| refused(faults, source))?;
    compile_rule(rule, source, catalog, |_| true)
}

/// Checks a shared definition as far as it can be without a rule around it, and gives the shared
/// events that it uses.
pub fn check_event(
    name: &str,
    source: &str,
    catalog: &Catalog,
) -> Result<Vec<String>, NotCompiled> {
    let define =
        syntax::parse_define(source, None).map_err(|fault| refused(vec![fault], source))?;
    if define.name.text != name {
        let message = format!("this defines {}, but is being saved as {name}", define.name);
        let kind = define.event.kind();
        let fault = Fault::new("name_mismatch", define.name.span, message)
            .hint(format!("write DEFINE {kind} {}", syntax::quote_name(name)));
        return Err(refused(vec![fault], source));
    }
    let has_params = !define.params.is_empty();
    // A rule may supply the earlier steps, the key and the arguments that are missing here.
    let counts = |fault: &Fault| match fault.code {
        "unknown_step" | "needs_key" | "empty_pattern" | "key_mismatch" => false,
        "unknown_table" | "unwatchable_table" | "unknown_column" | "unknown_event" | "cycle"
        | "limit" | "query_writes" | "unknown_parameter" | "duplicate" | "arguments" => true,
        _ => !has_params,
    };
    let rule = expand::trial_rule(define);
    let events = expand::expand(rule.clone(), catalog).map(|expanded| expanded.shared);
    match compile_rule(rule, source, catalog, counts) {
        Err(NotCompiled::Refused(faults)) if faults.is_empty() => Ok(events.unwrap_or_default()),
        other => other.map(|compiled| compiled.events),
    }
}

/// Refuses a shared definition for every fault, also those that a rule around it would mend. What
/// differs between two catalogs is what one of them does to it.
pub fn try_event(source: &str, catalog: &Catalog) -> Result<(), NotCompiled> {
    let define =
        syntax::parse_define(source, None).map_err(|fault| refused(vec![fault], source))?;
    compile_rule(expand::trial_rule(define), source, catalog, |_| true).map(drop)
}

fn refused(faults: Vec<Fault>, source: &str) -> NotCompiled {
    NotCompiled::Refused(locate_all(faults, source))
}

fn compile_rule(
    rule: ast::Rule,
    source: &str,
    catalog: &Catalog,
    counts: impl Fn(&Fault) -> bool,
) -> Result<Compiled, NotCompiled> {
    let refuse = |faults: Vec<Fault>| refused(faults.into_iter().filter(&counts).collect(), source);
    let written = catalog.source_facts.as_ref().map(|_| rule.clone());
    let expanded = expand::expand(rule, catalog).map_err(|fault| refuse(vec![fault]))?;
    let mut compiler = Compiler::new(catalog, &expanded.rule);
    let plan = compiler.plan();
    let plan = compiler.record(plan);
    let Compiler {
        faults, mut warnings, objections, needs, terms, tahs, source_zone, spreads, ..
    } = compiler;
    if let (Some(value), Some(mut rule)) = (source_zone, written) {
        let (name, span) = (ast::Name::new("zone", Span::default()), rule.event.pattern.span);
        rule.options.push(ast::Setting { name, value, quoted: true, span });
        return compile_rule(rule, source, catalog, counts);
    }
    // Generating a TAH is slow, so a rule that is wrong anyway does not get one.
    let is_hopeless = faults.iter().any(&counts);
    let is_cheap = |need: &Need| matches!(need, Need::Table(_) | Need::Type(_));
    let needs: Vec<_> = needs.into_iter().filter(|need| !is_hopeless || is_cheap(need)).collect();
    if !needs.is_empty() {
        return Err(NotCompiled::Needs(needs));
    }
    let Some(plan) = plan.filter(|_| faults.is_empty()) else { return Err(refuse(faults)) };
    warnings.extend(expanded.warnings);
    Ok(Compiled {
        plan: Arc::new(plan),
        exact: exact::print(expanded.rule).map_err(|fault| refuse(vec![fault]))?,
        terms,
        tahs,
        events: expanded.shared,
        warnings: locate_all(warnings, source),
        objections: locate_all(objections, source),
        spreads: spreads
            .into_iter()
            .map(|(spread, fault)| (spread, fault.locate(source)))
            .collect(),
    })
}

struct Compiler<'a> {
    catalog: &'a Catalog,
    rule: &'a ast::Rule,
    options: Options,
    tables: Vec<Watched>,
    /// The sources of those, each of which has a clock of its own.
    clocks: BTreeSet<String>,
    /// Where each `source:` starts and ends in the text, and the source.
    qualifiers: Vec<(usize, usize, String)>,
    steps: Vec<Draft<'a>>,
    /// Where each step stands in the text, once they have been assembled.
    spans: Vec<Span>,
    /// The interval events that have been assembled.
    intervals: Vec<IntervalEvent>,
    /// The steps that a condition reads every event of.
    folded: Steps,
    /// The steps whose rows are those of a `WHILE`.
    readings: Steps,
    terms: Vec<Relaxed>,
    spreads: Vec<(Spread, Fault)>,
    tahs: Vec<String>,
    concepts: relax::Expansion<'a>,
    faults: Vec<Fault>,
    warnings: Vec<Fault>,
    objections: Vec<Fault>,
    /// The parts that are worked out in the rule's zone, and what that is to the one at hand.
    zoned: Vec<zone::Zoned>,
    stake: Cell<Option<zone::Stake>>,
    /// The zone that the rule takes from its sources.
    source_zone: Option<String>,
    needs: Vec<Need>,
}

/// The code of a fault that only stops work: its cause is reported, or asked for, elsewhere.
const FOLLOW_ON: &str = "follow_on";

/// Whether `word` is one of a list that has spaces between its words.
pub(crate) fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

fn follow_on() -> Fault {
    Fault::new(FOLLOW_ON, Span::default(), "")
}

impl<'a> Compiler<'a> {
    fn new(catalog: &'a Catalog, rule: &'a ast::Rule) -> Compiler<'a> {
        Compiler {
            catalog,
            rule,
            options: Options::default(),
            tables: Vec::new(),
            clocks: BTreeSet::new(),
            qualifiers: Vec::new(),
            steps: Vec::new(),
            spans: Vec::new(),
            intervals: Vec::new(),
            folded: Steps::NONE,
            readings: Steps::NONE,
            terms: Vec::new(),
            spreads: Vec::new(),
            tahs: Vec::new(),
            concepts: relax::Expansion::default(),
            faults: Vec::new(),
            warnings: Vec::new(),
            objections: Vec::new(),
            zoned: Vec::new(),
            stake: Cell::new(None),
            source_zone: None,
            needs: Vec::new(),
        }
    }

    fn plan(&mut self) -> Fallible<Plan> {
        let order = self.read_options();
        let mut root = self.lower()?;
        self.options.order = order.unwrap_or_else(|| self.default_order());
        let calls = self.bind(&mut root);
        self.lint(&root);
        self.warn_of_idle_sensitivity();
        if !self.faults.is_empty() || !self.needs.is_empty() {
            return Err(follow_on());
        }
        self.check_start(&root)?;
        self.source_zone = self.zone_of_sources();
        self.objections.extend(self.shortest(&root).err());
        Ok(self.assemble(root, calls))
    }

    /// Keeps a fault and carries on, so that one reply can name them all.
    fn record<T>(&mut self, result: Fallible<T>) -> Option<T> {
        result.map_err(|fault| self.faults.extend(Some(fault).filter(|f| f.code != FOLLOW_ON))).ok()
    }

    fn ask_source(&mut self, source: Option<&str>, words: Vec<String>) -> Option<&'a SourceFacts> {
        let question = SourceQuestion { source: source.map(Into::into), words };
        let known = self.catalog.source_facts.as_ref()?.get(&question);
        if known.is_none() {
            self.need(Need::Facts(question));
        }
        known
    }

    fn need(&mut self, need: Need) -> Fault {
        if !self.needs.contains(&need) {
            self.needs.push(need);
        }
        follow_on()
    }
}
