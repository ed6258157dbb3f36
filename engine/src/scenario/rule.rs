//! Compiles a scenario's rule against what has been declared.

use std::sync::Arc;

use super::file::{Failure, NEEDS_DATABASE};
use super::host::{Private, with_remedy};
use super::rewrite;
use super::schema::Schema;
use super::script::RuleText;
use crate::compile::{Compiled, Need, NotCompiled, Refusal, words};
use crate::diagnostic::{Diagnostic, Fault};
use crate::plan::Plan;
use crate::row::Type;

/// What is known of a query's type.
type Answer = Result<(Type, String), Refusal>;

pub(super) fn plan_of(rule: &RuleText, schema: &Schema) -> Result<Arc<Plan>, Vec<Failure>> {
    let text = &rule.file.text[rule.span.start..rule.span.end];
    let (compiled, code) = match &schema.database {
        Some(database) => (compile(text, schema, &|sql| prepare(sql, schema, &**database)), "sql"),
        None => (in_memory(text, schema), NEEDS_DATABASE),
    };
    let origin = Fault::new("", rule.span, "").locate(&rule.file.text);
    let placed = |fault: Diagnostic| {
        let column = fault.column + if fault.line == 1 { origin.column - 1 } else { 0 };
        let code = if fault.code == "sql" { code.into() } else { fault.code };
        rule.file.failure(Diagnostic { code, line: fault.line + origin.line - 1, column, ..fault })
    };
    compiled.map_err(|faults| faults.into_iter().map(placed).collect())
}

/// The rule may ask the database nothing until its actions run.
fn in_memory(text: &str, schema: &Schema) -> Result<Arc<Plan>, Vec<Diagnostic>> {
    let refusal = Refusal { message: "only a database can compute this".into(), hint: None };
    match compile(text, schema, &|_| Ok((Type::Other, String::new()))) {
        Ok(plan) if !plan.asks_source() => Ok(plan),
        _ => compile(text, schema, &|_| Err(refusal.clone())),
    }
}

/// The type of a query that keeps to the virtual clock, as do the functions that it calls.
fn prepare(sql: &str, schema: &Schema, database: &dyn Private) -> Answer {
    // Names are looked for as in a rule, where there is no `$1`.
    let named = sql.replace("$1", "NULL");
    let facts = schema.facts(&words(&named)).map_err(|message| Refusal { message, hint: None })?;
    let bodies = facts.used_by(&named).flat_map(|used| {
        used.bodies.iter().map(move |body| (body.as_str(), format!(" in {used}")))
    });
    for (text, place) in [(sql, String::new())].into_iter().chain(bodies) {
        if let Some(literal) = rewrite::stray_literal(text) {
            return Err(Refusal {
                message: format!(
                    "{literal}{place} may read the machine's clock, and not the scenario's"
                ),
                hint: Some(format!(
                    "give it its type: {literal}::timestamptz or {literal}::date, or else {literal}::text"
                )),
            });
        }
    }
    database.describe_type(&rewrite::for_database(sql))
}

fn compile(
    text: &str,
    schema: &Schema,
    answer: &dyn Fn(&str) -> Answer,
) -> Result<Arc<Plan>, Vec<Diagnostic>> {
    let mut schema = schema.clone();
    loop {
        let needs = match schema.compile(text).and_then(Compiled::admitted) {
            Ok(compiled) => return Ok(compiled.plan),
            Err(NotCompiled::Needs(needs)) => needs,
            Err(NotCompiled::Refused(mut faults)) => {
                faults.iter_mut().for_each(in_a_scenario);
                return Err(faults);
            }
        };
        for need in needs {
            match need {
                Need::Type(sql) => drop(schema.catalog.types.insert(sql.clone(), answer(&sql))),
                Need::DefaultTah { name, .. }
                | Need::ScaleTah { name, .. }
                | Need::InstanceTah { name, .. } => {
                    let why = "a scenario has no data to generate a TAH from".into();
                    schema.catalog.failed_tahs.insert(name, why);
                }
                Need::Groups { name, version } => {
                    let why = Err("the scenario declares no such TAH with PER".into());
                    schema.catalog.groups.get_or_insert_default().insert((name, version), why);
                }
                Need::Table(_) | Need::Facts(_) => {}
            }
        }
    }
}

/// A scenario has no API to send people to.
fn in_a_scenario(fault: &mut Diagnostic) {
    if fault.code == "unwatchable_table" {
        let (why, remedy) = with_remedy(&fault.message);
        (fault.message, fault.hint) = (why, remedy.or(fault.hint.take()));
    }
    if fault.hint.as_ref().is_some_and(|hint| hint.contains("PUT /v1/tahs")) {
        let example = match fault.hint.as_ref().is_some_and(|hint| hint.contains(" by ")) {
            true => "PER (key) CUTS (1, 2, 3, 4) GROUP ('a') CUTS (5, 6, 7, 8)",
            false => "CUTS (1, 2, 3, 4)",
        };
        fault.hint = Some(format!("declare one: CREATE TAH ON table (column) {example};"));
    }
}
