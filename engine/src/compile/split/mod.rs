//! Splits a rule among sites. A part is itself a rule, in the site's own names.
//!
//! A rule whose tables are all at one site runs there whole. A derived event that holds all of a
//! site's steps runs there too. Otherwise the site forwards the rows that can matter: which matches
//! of a pattern in place count depends on what the rest of the rule uses up.

mod derived;

use serde::{Deserialize, Serialize};

use super::{Catalog, Compiler, NotCompiled, expand, refused, writer};
use crate::change::Op;
use crate::plan::{Plan, Source, StepId, Watched};
use crate::sources::{self, qualified_name, table_at};
use crate::syntax::{self, join, quote_text};
use crate::time::Duration;

/// What one site does for a rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The site.
    pub site: String,
    /// What it sends its parent.
    pub sends: Sends,
    /// The rule that runs there.
    pub text: String,
}

/// What a site makes of its part's firings, from the least that it can do to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sends {
    /// The row of each.
    Rows,
    /// Each as [a match](crate::detect::Firing::as_match) of a derived event.
    Matches,
    /// The firings themselves, as the part is the whole rule.
    Firings,
}

/// The part of `site` in an exact rule. It does no more than `most` there.
pub fn part(exact: &str, catalog: &Catalog, site: &str, most: Sends) -> Result<Part, NotCompiled> {
    let rule = syntax::parse_rule(exact).map_err(|faults| refused(faults, exact))?;
    let expanded = expand::expand(rule, catalog).map_err(|fault| refused(vec![fault], exact))?;
    let mut compiler = Compiler::new(catalog, &expanded.rule);
    let plan = compiler.plan().map_err(|_| refused(compiler.faults.clone(), exact))?;
    // Only the parent has the cuts of groups.
    let most = if plan.has_groups() { Sends::Rows } else { most };
    // The parent lists alerts, and resolves them when their rule goes.
    if most == Sends::Firings
        && !plan.is_alert()
        && plan.tables.iter().all(|table| is_at(table, site))
    {
        let text = relocate(exact, compiler.qualifiers);
        return Ok(Part { site: site.into(), sends: Sends::Firings, text });
    }
    let at_site = plan.steps_at(site).collect();
    if most >= Sends::Matches
        && let Some(derived) = derived::rule_of(exact, catalog, &compiler, &plan, at_site)
    {
        return Ok(Part {
            sends: Sends::Matches,
            ..part(&derived, catalog, site, Sends::Firings)?
        });
    }
    Ok(Part { site: site.into(), sends: Sends::Rows, text: forwarding(&[&plan], site, true) })
}

/// A part that forwards every row that any of these plans watches at `site`.
pub fn unfiltered(plans: &[&Plan], site: &str) -> Part {
    Part { site: site.into(), sends: Sends::Rows, text: forwarding(plans, site, false) }
}

fn is_at(watched: &Watched, site: &str) -> bool {
    // A query is run by asking the site, which needs no part for that.
    let source = watched.table.source.as_deref().filter(|_| watched.table.query.is_none());
    source.is_some_and(|source| sources::first(source).0 == site)
}

/// Takes the site's name out of each `source:`.
fn relocate(exact: &str, mut qualifiers: Vec<(usize, usize, String)>) -> String {
    qualifiers.sort();
    qualifiers.dedup();
    let mut text = exact.to_owned();
    for (start, end, source) in qualifiers.into_iter().rev() {
        text.replace_range(start..end, &table_at(sources::first(&source).1, ""));
    }
    text
}

fn forwarding(plans: &[&Plan], site: &str, filters: bool) -> String {
    let mut steps = Vec::new();
    for plan in plans {
        for (index, watched) in
            plan.tables.iter().enumerate().filter(|(_, watched)| is_at(watched, site))
        {
            let table = &watched.table;
            let source = table.source.as_deref().and_then(|source| sources::first(source).1);
            let name = table_at(source, &qualified_name(&table.schema, &table.name));
            let step = |ops: &[Op], rest: &str| {
                let ops = join(ops.iter().map(|op| op.name().to_uppercase()), " OR ");
                format!("({ops} ON {name}{rest})")
            };
            match plan.forwarded(index).filter(|_| filters) {
                Some(all) => {
                    steps.extend(all.iter().map(|(ops, test)| step(ops, &format!(" IF {test}"))))
                }
                None => steps.push(step(&watched.ops, "")),
            }
            // A forwarded row has only the facts about its writer that the part asks for.
            let asking = watched.writer.iter().map(|fact| format!(" IF {}", writer::asking(fact)));
            steps.extend(asking.map(|test| step(&watched.ops, &test)));
            if !watched.statements.is_empty() {
                steps.push(step(&watched.statements, " FOR EACH STATEMENT"));
            }
        }
    }
    steps.sort();
    steps.dedup();
    let options = plans.last().map(|plan| plan.options.clone()).unwrap_or_default();
    format!(
        "ON {} USING (report = each, zone = {}, max_wait = '{}')",
        steps.join(" OR "),
        quote_text(options.zone.name()),
        Duration(options.max_wait)
    )
}

impl Plan {
    /// The places in [`Plan::step_names`] of the steps on a site's tables.
    pub fn steps_at(&self, site: &str) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(move |id| match self.steps[*id].source {
            Source::Rows { table, .. } | Source::Due { table, .. } => {
                is_at(&self.tables[table], site)
            }
            _ => false,
        })
    }

    /// For each step on a table, its operations and a condition that needs no step's name. A row
    /// that meets none of them changes nothing. `None` if every row counts.
    pub(crate) fn forwarded(&self, table: usize) -> Option<Vec<(&[Op], String)>> {
        let mut filters = Vec::new();
        for (id, step) in self.steps.iter().enumerate() {
            match &step.source {
                Source::Rows { table: watched, ops, statement: false } if *watched == table => {
                    filters.push((ops.as_slice(), self.row_condition(id)?));
                }
                Source::Rows { table: watched, .. } | Source::Due { table: watched, .. }
                    if *watched == table =>
                {
                    return None;
                }
                _ => {}
            }
        }
        Some(filters)
    }

    fn row_condition(&self, id: StepId) -> Option<String> {
        let step = &self.steps[id];
        let needs_groups = |part: &crate::plan::Expr| matches!(part, crate::plan::Expr::InGroup(_));
        let parts = step.conditions[..step.plain].iter().filter(|it| !it.expr.has(&needs_groups));
        let parts = parts.filter_map(|condition| {
            let mut expr = syntax::parse_expr(&condition.text, None).ok()?;
            super::scope::drop_step_names(&mut expr);
            Some(format!("({expr})"))
        });
        Some(join(parts, " AND ")).filter(|text| !text.is_empty() && !self.counts_failing_rows(id))
    }
}
