//! What is wrong with a stored rule now, such as what a new one would be refused for. It goes on
//! running, and says so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use watchword_engine::Diagnostic;
use watchword_engine::compile::{
    Catalog, Need, NotCompiled, SourceFacts, SourceQuestion, TableName, TableWarning, compile,
};
use watchword_engine::row::Table;

use crate::maps::IntoMap;
use crate::source::Sources;
use crate::store::clock;
use crate::store::rules::{Definition, StoredRule};
use crate::task::boxed;

/// A source that is down must not hold up a look at its rules.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same for a question that every look asks.
const GLANCE: Duration = Duration::from_millis(500);

/// Reviews any number of rules, and asks each source each thing once.
pub struct Review<'a> {
    sources: &'a Sources,
    facts: BTreeMap<SourceQuestion, SourceFacts>,
    of_tables: BTreeMap<Option<String>, Vec<TableWarning>>,
}

impl<'a> Review<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, facts: BTreeMap::new(), of_tables: BTreeMap::new() }
    }

    /// Its objections, and what its sources say of its tables.
    #[boxed]
    pub async fn warnings(&mut self, rule: &Definition) -> Vec<Diagnostic> {
        let mut all = self.objections(rule).await;
        for table in rule.known.tables().filter(|table| table.is_logged()) {
            if !self.of_tables.contains_key(&table.source) {
                let said = timeout(GLANCE, self.sources.warnings(table.source.clone())).await;
                let said = said.ok().and_then(Result::ok).unwrap_or_default();
                self.of_tables.insert(table.source.clone(), said);
            }
            for it in &self.of_tables[&table.source] {
                let warning = super::warning(&it.code, it.message.clone(), &it.hint);
                let is_its = (&it.schema, &it.table) == (&table.schema, &table.name);
                all.extend(Some(warning).filter(|warning| is_its && !all.contains(warning)));
            }
        }
        all
    }

    pub async fn objections(&mut self, rule: &Definition) -> Vec<Diagnostic> {
        let now = Some(clock::now().timestamp_micros());
        let mut catalog =
            Catalog { now, source_facts: Some(BTreeMap::new()), ..rule.known.catalog() };
        loop {
            let needs = match compile(&rule.exact, &catalog) {
                Ok(compiled) => return compiled.objections.into_iter().map(as_stored).collect(),
                Err(NotCompiled::Needs(needs)) => needs,
                Err(NotCompiled::Refused(_)) => return Vec::new(),
            };
            for need in needs {
                match need {
                    Need::Facts(question) => {
                        let facts = self.facts(&question).await;
                        catalog.source_facts.get_or_insert_default().insert(question, facts);
                    }
                    // The release that stored it may have worded its queries otherwise.
                    Need::Type(sql) => {
                        let found = timeout(PATIENCE, self.sources.describe_type(&sql)).await;
                        let Ok(Ok(found)) = found else { return Vec::new() };
                        catalog.types.insert(sql, Ok(found));
                    }
                    _ => return Vec::new(),
                }
            }
        }
    }

    /// The tables of these rules as they are now, by their full names, as far as their sources say so at once.
    #[boxed]
    pub async fn tables(&self, rules: &[StoredRule]) -> BTreeMap<String, Table> {
        let tables = rules.iter().flat_map(|rule| rule.definition.known.tables());
        let names = tables.filter(|table| table.query.is_none()).map(|table| {
            let (source, name) = (table.source.clone(), table.name.clone());
            TableName { source, schema: Some(table.schema.clone()), name, query: None }
        });
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        let groups = names.chunk_by(|a, b| a.source == b.source);
        let answers = groups.map(|names| timeout(GLANCE, self.sources.describe(names, true)));
        let found = join_all(answers).await.into_iter().flatten().flatten().flatten().flatten();
        found.map(|table| (table.full_name(), table)).into_map()
    }

    /// A rule whose exact form has no zone is in UTC, whatever its source has come to say since.
    async fn facts(&mut self, question: &SourceQuestion) -> SourceFacts {
        if !self.facts.contains_key(question) {
            let answer = timeout(PATIENCE, self.sources.facts(question)).await;
            let mut zone = answer.ok().and_then(Result::ok).unwrap_or_default();
            if let Some(given) = zone.given.take() {
                zone.database = Some(given).filter(|given| !given.eq_ignore_ascii_case("UTC"));
            }
            self.facts.insert(question.clone(), zone);
        }
        self.facts[question].clone()
    }
}

/// Its place is one in the exact form, which means nothing in the rule's own text.
fn as_stored(objection: Diagnostic) -> Diagnostic {
    let meanwhile = if objection.code == "needs_zone" { "; it goes on in UTC" } else { "" };
    let hint = objection.hint.unwrap_or_default();
    super::warning(&objection.code, objection.message + meanwhile, &hint)
}
