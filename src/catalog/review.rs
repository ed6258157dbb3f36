//! What a stored rule would be refused for if it were new. It goes on running, and says so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use watchword_engine::Diagnostic;
use watchword_engine::compile::{
    Catalog, Need, NotCompiled, SourceZone, TableName, ZoneQuestion, compile,
};
use watchword_engine::row::Table;
use watchword_engine::sources::HOME;

use crate::postgres::PgPool;
use crate::source::Sources;
use crate::source::database::{Check, Level};
use crate::store::clock;
use crate::store::rules::{self, Definition, StoredRule, Watched};

/// A source that is down must not hold up a look at its rules.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same for a question that every look asks.
const GLANCE: Duration = Duration::from_millis(500);

/// Reviews any number of rules, and asks each source each thing once.
pub struct Review<'a> {
    sources: &'a Sources,
    zones: BTreeMap<ZoneQuestion, SourceZone>,
}

impl<'a> Review<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, zones: BTreeMap::new() }
    }

    pub async fn objections(&mut self, rule: &Definition) -> Vec<Diagnostic> {
        let now = Some(clock::now().timestamp_micros());
        let mut catalog =
            Catalog { now, source_zones: Some(BTreeMap::new()), ..rule.known.catalog() };
        loop {
            let question = match compile(&rule.exact, &catalog) {
                Ok(compiled) => return compiled.objections.into_iter().map(as_stored).collect(),
                Err(NotCompiled::Needs(mut needs)) => match needs.pop() {
                    Some(Need::Zone(question)) => question,
                    _ => return Vec::new(),
                },
                Err(NotCompiled::Refused(_)) => return Vec::new(),
            };
            let zone = self.zone(&question).await;
            catalog.source_zones.get_or_insert_default().insert(question, zone);
        }
    }

    /// The tables of these rules as they are now, by their full names, as far as their sources say so at once.
    pub async fn tables(&self, rules: &[StoredRule]) -> BTreeMap<String, Table> {
        let names = rules.iter().flat_map(|rule| rule.definition.known.tables()).map(|table| {
            let (source, name) = (table.source.clone(), table.name.clone());
            TableName { source, schema: Some(table.schema.clone()), name }
        });
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        let groups = names.chunk_by(|a, b| a.source == b.source);
        let answers = groups.map(|names| timeout(GLANCE, self.sources.describe(names, true)));
        let found = join_all(answers).await.into_iter().flatten().flatten().flatten().flatten();
        found.map(|table| (table.full_name(), table)).collect()
    }

    /// A rule whose exact form has no zone is in UTC, whatever its source has come to say since.
    async fn zone(&mut self, question: &ZoneQuestion) -> SourceZone {
        if !self.zones.contains_key(question) {
            let answer = timeout(PATIENCE, self.sources.zone(question)).await;
            let mut zone = answer.ok().and_then(Result::ok).unwrap_or_default();
            if let Some(given) = zone.given.take() {
                zone.database = Some(given).filter(|given| !given.eq_ignore_ascii_case("UTC"));
            }
            self.zones.insert(question.clone(), zone);
        }
        self.zones[question].clone()
    }

    /// What `doctor` says of one source's zone, and of the rules on it.
    pub async fn checks(mut self, pool: &PgPool, source: &str) -> sqlx::Result<Vec<Check>> {
        let mut checks = Vec::new();
        let path = (source != HOME).then(|| source.to_owned());
        let zone = self.sources.zone(&ZoneQuestion { source: path, words: Vec::new() }).await;
        if let Ok(SourceZone { given: None, database: Some(zone), .. }) = zone {
            let message = format!(
                "the database is in {zone} and the source gives no zone, so SQL actions run in UTC, \
                 and each rule that depends on a zone has to give one"
            );
            let hint = format!(r#"set "zone" to "{zone}" or "UTC" at /v1/sources/{source}"#);
            checks.push(Check::new(Level::Warning, "zone", &message, &hint));
        }
        for rule in rules::list(pool, None, i64::MAX).await? {
            if !rule.definition.is_on(source) {
                continue;
            }
            let tables = Vec::from_iter(rule.definition.watches.iter().map(Watched::full_name));
            let on = if tables.is_empty() {
                String::new()
            } else {
                format!(" on {}", tables.join(", "))
            };
            for Diagnostic { message, hint, .. } in self.objections(&rule.definition).await {
                let message = format!("the rule {:?}{on}: {message}", rule.name);
                checks.push(Check::new(
                    Level::Warning,
                    "rules",
                    &message,
                    &hint.unwrap_or_default(),
                ));
            }
        }
        Ok(checks)
    }
}

/// Its place is one in the exact form, which means nothing in the rule's own text.
fn as_stored(objection: Diagnostic) -> Diagnostic {
    let meanwhile = if objection.code == "needs_zone" { "; it goes on in UTC" } else { "" };
    let hint = objection.hint.unwrap_or_default();
    super::warning(&objection.code, objection.message + meanwhile, &hint)
}
